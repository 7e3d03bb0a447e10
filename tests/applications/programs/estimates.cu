// Multiplexes work whose true counts follow from its arithmetic.
//
//   estimates unlike    a loop of unlike kernels, through one PAPI set
//   estimates varying   a kernel whose work depends on its data, with a new control for each seed
//
// It measures only if $MULTIPLEX is set.
#include <cuptie.h>
#include <papi.h>

#include <random>
#include <string>
#include <vector>

#include "common.cuh"

constexpr int THREADS = 256, WARP = 32;
// Arrays of 256 MiB, far larger than L2.
constexpr int ELEMENTS = 1 << 26;
constexpr int ROUNDS = 300, CHAIN_BLOCKS = 1000, CHAIN = 4000;
constexpr int SEEDS = 20, VARYING_LAUNCHES = 2000;

static const bool is_measured = getenv("MULTIPLEX");

__device__ unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

extern "C" {

__global__ void triad(float *to, const float *left, const float *right)
{
    to[thread_index()] = left[thread_index()] + 3 * right[thread_index()];
}

__global__ void copy(float *to, const float *from) { to[thread_index()] = from[thread_index()]; }

__global__ void chain(float *to, int length)
{
    if (float value = chain_of_fmas(length); value < 0)
        *to = value;
}

__global__ void varying_chain(float *to, const int *length) { to[thread_index()] = chain_of_fmas(*length); }
}

static float *new_array()
{
    float *array;
    CHECK(cudaMalloc(&array, ELEMENTS * sizeof *array));
    CHECK(cudaMemset(array, 0, ELEMENTS * sizeof *array));
    return array;
}

static void count_unlike_kernels()
{
    const char *events[] = {"cuda:::flops_fp32", "cuda:::dram__bytes.sum", "cuda:::sm__warps_launched.sum"};
    float *to = new_array(), *left = new_array(), *right = new_array(), *copied = new_array();
    int set = PAPI_NULL;
    if (is_measured) {
        CHECK(PAPI_library_init(PAPI_VER_CURRENT) != PAPI_VER_CURRENT);
        CHECK(PAPI_multiplex_init() || PAPI_create_eventset(&set));
        CHECK(PAPI_assign_eventset_component(set, PAPI_get_component_index("cuda")) || PAPI_set_multiplex(set));
        for (const char *event : events)
            CHECK(PAPI_add_named_event(set, event));
        CHECK(PAPI_start(set));
    }
    for (int round = 0; round < ROUNDS; round++) {
        triad<<<ELEMENTS / THREADS, THREADS>>>(to, left, right);
        chain<<<CHAIN_BLOCKS, THREADS>>>(to, CHAIN);
        copy<<<ELEMENTS / THREADS, THREADS>>>(copied, left);
        chain<<<1, THREADS>>>(to, CHAIN);
    }
    if (is_measured) {
        const double chains = (CHAIN_BLOCKS + 1) * THREADS;
        const double in_a_round[] = {2.0 * ELEMENTS + 2 * chains * CHAIN, 5.0 * sizeof(float) * ELEMENTS,
                                     (2 * ELEMENTS + chains) / WARP};
        long long values[3];
        CHECK(PAPI_stop(set, values));
        for (int index = 0; index < 3; index++) {
            figure(events[index], values[index]);
            figure((std::string("true ") + events[index]).c_str(), ROUNDS * in_a_round[index]);
        }
    }
}

// By the seed, the lengths are even, skewed, rising, or of two kinds.
static std::vector<int> draw_lengths(int seed)
{
    std::mt19937 random(seed);
    std::vector<int> lengths(VARYING_LAUNCHES);
    for (int launch = 0; launch < VARYING_LAUNCHES; launch++) {
        int even = random() % 1000;
        int drawn[] = {2 * even, even * even / 300, launch + even / 4, even < 800 ? 300 : 3000};
        lengths[launch] = 100 + drawn[seed % 4];
    }
    return lengths;
}

static void count_varying_kernel(int seed, float *to, int *on_gpu)
{
    const char *event = "flops_fp32";
    std::vector<int> lengths = draw_lengths(seed);
    CHECK(cudaMemcpy(on_gpu, lengths.data(), VARYING_LAUNCHES * sizeof *on_gpu, cudaMemcpyHostToDevice));
    cuptie_control_t control;
    if (is_measured)
        CHECK(cuptie_control_create_multiplexed(&event, 1, &control) || cuptie_control_start(control));
    double truth = 0, value;
    for (int launch = 0; launch < VARYING_LAUNCHES; launch++) {
        varying_chain<<<CHAIN_BLOCKS, THREADS>>>(to, on_gpu + launch);
        truth += 2.0 * CHAIN_BLOCKS * THREADS * lengths[launch];
    }
    if (is_measured) {
        cuptie_estimate_t estimate;
        CHECK(cuptie_control_stop(control) || cuptie_control_read_double(control, &value));
        CHECK(cuptie_control_estimates(control, &estimate) || cuptie_control_destroy(&control));
        figure(("error " + std::to_string(seed)).c_str(), value / truth - 1);
        figure(("uncertainty " + std::to_string(seed)).c_str(), estimate.uncertainty / truth);
    }
}

int main(int, char **arguments)
{
    create_context_and_wait_for_turn();
    if (std::string(arguments[1]) == "unlike") {
        count_unlike_kernels();
    } else {
        float *to = new_array();
        int *lengths = reinterpret_cast<int *>(new_array());
        CHECK(is_measured && cuptie_init());
        for (int seed = 0; seed < SEEDS; seed++)
            count_varying_kernel(seed, to, lengths);
    }
    CHECK(cudaDeviceSynchronize());
    main_ends();
}
