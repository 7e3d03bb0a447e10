// For `cuptie hotspots`: slow_load long|graph SECONDS. Prints the peak of resident KiB after the first fifth
// of the time and at its end.
#include <sys/resource.h>

#include <chrono>
#include <string>

#include "common.cuh"

// 512 MiB of them are far more than the caches hold.
constexpr unsigned WORDS = 1 << 27;
constexpr int BLOCKS = 512, THREADS = 256, BATCH = 10;

// A generator of full period, so that each thread wanders over the whole table.
__global__ void fill(unsigned *next)
{
    for (unsigned at = blockIdx.x * blockDim.x + threadIdx.x; at < WORDS; at += gridDim.x * blockDim.x)
        next[at] = (at * 1664525u + 1013904223u) % WORDS;
}

// A warp waits where it uses a value, and here the next load's address is the first use.
__global__ void chase(const unsigned *next, unsigned *ends, int steps)
{
    unsigned thread = blockIdx.x * blockDim.x + threadIdx.x, at = thread * 1021;
    float value = chain_of_fmas(steps);
    for (int step = 0; step < steps; step++)
        at = next[at]; // the slow load
    ends[thread] = at + unsigned(value);
}

static double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

static long peak_kib()
{
    rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

int main(int argc, char **argv)
{
    CHECK(argc != 3);
    std::string mode = argv[1];
    double seconds = atof(argv[2]);
    unsigned *next, *ends;
    CHECK(cudaMalloc(&next, WORDS * sizeof *next));
    CHECK(cudaMalloc(&ends, BLOCKS * THREADS * sizeof *ends));
    cudaStream_t stream = new_stream();
    fill<<<BLOCKS, THREADS, 0, stream>>>(next);
    auto launch_chase = [&] { chase<<<BLOCKS, THREADS, 0, stream>>>(next, ends, 1000); };

    cudaGraphExec_t executable = nullptr;
    if (mode == "graph") {
        cudaGraph_t graph;
        CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
        launch_chase();
        CHECK(cudaStreamEndCapture(stream, &graph));
        CHECK(cudaGraphInstantiate(&executable, graph, 0));
    }
    auto run_batch = [&] {
        for (int index = 0; index < BATCH; index++) {
            if (executable)
                CHECK(cudaGraphLaunch(executable, stream));
            else
                launch_chase();
        }
        CHECK(cudaGetLastError());
        CHECK(cudaStreamSynchronize(stream));
    };

    run_batch();
    long early_kib = 0;
    double began = now();
    while (now() - began < seconds) {
        run_batch();
        if (!early_kib && now() - began > seconds / 5)
            early_kib = peak_kib();
    }
    printf("%ld %ld\n", early_kib, peak_kib());
}
