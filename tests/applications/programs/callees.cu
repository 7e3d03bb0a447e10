// For `cuptie hotspots`: kernels that spend their time in code which the host does not launch.
#include "common.cuh"

constexpr int BLOCKS = 1024, THREADS = 256, STEPS = 400000;
// A line's part of pow follows from the few instructions around its call. On an H100, this many calls give each of
// those about 150 samples.
constexpr int CALLS = 100000;

__global__ void powers(double *values, double exponent, int steps)
{
    double sum = 0;
    // The lines take turns. A line that ran last would have fewer warps beside it, and so more samples for each call.
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
        sum += pow(step + 1.5 + threadIdx.x, exponent); // one call
#pragma unroll 1
        for (int turn = 0; turn < 3; turn++)
            sum += pow(step + turn + 2.5 + threadIdx.x, exponent); // three calls
    }
    values[threadIdx.x] = sum;
}

#ifdef __CUDACC_RDC__
__global__ void child(double *values, int steps)
{
    double value = values[threadIdx.x];
    for (int step = 0; step < steps; step++)
        value = value * value + 0.1; // the child's work
    values[threadIdx.x] = value;
}

__global__ void parent(double *values) { child<<<BLOCKS, THREADS>>>(values, STEPS); }
#endif

int main()
{
    double *values;
    CHECK(cudaMalloc(&values, THREADS * sizeof *values));
    powers<<<BLOCKS, THREADS>>>(values, 0.3, CALLS);
#ifdef __CUDACC_RDC__
    parent<<<1, 1>>>(values);
#endif
    CHECK(cudaDeviceSynchronize());
}
