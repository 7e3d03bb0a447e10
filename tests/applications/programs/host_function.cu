// Reads a PAPI set of the event in $EVENT from host functions, where no CUDA call may wait.
#include <papi.h>

#include "common.cuh"

constexpr int ROUNDS = 10, BLOCKS = 100, THREADS = 256;

int set = PAPI_NULL, calls, right_reads;

extern "C" __global__ void between_reads(unsigned *tally) { count_launch(tally); }

void CUDART_CB read_set(void *)
{
    long long value;
    calls++;
    // The stream runs no later kernel before this function returns.
    right_reads += set != PAPI_NULL && PAPI_read(set, &value) == PAPI_OK && value == calls * BLOCKS * THREADS / 32;
}

int main()
{
    create_context_and_wait_for_turn();
    cudaStream_t stream = new_stream();
    unsigned *tally = shared_words(1);
    const char *event = getenv("EVENT");
    if (event) {
        CHECK(PAPI_library_init(PAPI_VER_CURRENT) != PAPI_VER_CURRENT);
        CHECK(PAPI_create_eventset(&set));
        CHECK(PAPI_add_named_event(set, event));
        CHECK(PAPI_start(set));
    }
    for (int round = 0; round < ROUNDS; round++) {
        between_reads<<<BLOCKS, THREADS, 0, stream>>>(tally);
        CHECK(cudaLaunchHostFunc(stream, read_set, nullptr));
        // Every other read meets this thread's next launch.
        if (round % 2)
            CHECK(cudaStreamSynchronize(stream));
    }
    CHECK(cudaDeviceSynchronize());
    if (event) {
        long long value;
        CHECK(PAPI_stop(set, &value));
        figure("count", value);
        figure("right_reads", right_reads);
    }
    printf("%u kernels, %d host functions\n", *tally, calls);
    main_ends();
}
