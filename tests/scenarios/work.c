/* What a program does with CUDA while it is being counted. */
#include "scenario.h"

void launch_warps(int warps)
{
    CHECK(warps % WARPS_PER_BLOCK == 0);
    gpu_fma32(warps / WARPS_PER_BLOCK, 32 * WARPS_PER_BLOCK, FMAS_PER_WARP / 32);
}

void use_ranges(void)
{
    setenv("CUPTIE_BACKEND", "range", 0);
}

int hardware_calls(void)
{
    const char *names[] = {"cuptiRangeProfilerPushRange", "cuptiRangeProfilerPopRange", "cuptiRangeProfilerStop",
                           "cuptiProfilerPushRange", "cuptiProfilerPopRange", "cuptiProfilerEndPass"};
    /* cuptie's own thread cuts too, ten times a second. */
    int calls = is_simulated() ? DRIVER(sim_cuts_by_the_program)() : 0;
    for (size_t index = 0; index < sizeof names / sizeof *names && is_simulated(); index++)
        calls += DRIVER(sim_calls)(names[index]);
    return calls;
}

CUcontext current_context(void)
{
    CUcontext context;
    OK(DRIVER(cuCtxGetCurrent)(&context));
    return context;
}

CUcontext new_context(int device)
{
    CUcontext context;
    CHECK(gpu_count() > device);
    OK(DRIVER(cuCtxCreate)(&context, NULL, 0, device));
    return context;
}

int is_primary_active(int device)
{
    unsigned flags;
    int is_active;
    OK(DRIVER(cuDevicePrimaryCtxGetState)(device, &flags, &is_active));
    return is_active;
}

void reset_device(int device)
{
    OK(DRIVER(cuDevicePrimaryCtxReset)(device));
}

CUstream new_stream(unsigned flags)
{
    CUstream stream;
    OK(DRIVER(cuStreamCreate)(&stream, flags));
    return stream;
}

void begin_capture(CUstream stream)
{
    int fmas = 1;
    OK(DRIVER(cuStreamBeginCapture)(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    gpu_launch("fma32", 1, 32, stream, (void *[]){&fmas});
}

CUresult end_capture(CUstream stream)
{
    CUgraph graph;
    return DRIVER(cuStreamEndCapture)(stream, &graph);
}

CUgraphExec new_graph(int warps)
{
    int fmas = FMAS_PER_WARP / 32;
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUgraph graph;
    CUgraphExec executable;
    gpu_kernel("fma32");
    OK(DRIVER(cuStreamBeginCapture)(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    gpu_launch("fma32", warps / WARPS_PER_BLOCK, 32 * WARPS_PER_BLOCK, stream, (void *[]){&fmas});
    OK(DRIVER(cuStreamEndCapture)(stream, &graph));
    OK(DRIVER(cuGraphInstantiate)(&executable, graph, 0));
    return executable;
}

void launch_graph(CUgraphExec graph)
{
    OK(DRIVER(cuGraphLaunch)(graph, NULL));
}

/* Runs both kernels once, because loading one waits for the GPU. */
struct rendezvous new_rendezvous(void)
{
    struct rendezvous rendezvous = {0, new_stream(CU_STREAM_NON_BLOCKING), new_stream(CU_STREAM_NON_BLOCKING)};
    OK(DRIVER(cuMemAlloc)(&rendezvous.flag, sizeof(int)));
    launch_releaser(&rendezvous);
    launch_waiter(&rendezvous, 0);
    gpu_synchronize();
    OK(DRIVER(cuMemsetD32)(rendezvous.flag, 0, 1));
    gpu_synchronize();
    return rendezvous;
}

void launch_waiter(struct rendezvous *rendezvous, double timeout_seconds)
{
    unsigned long long timeout = timeout_seconds * 1e9;
    gpu_launch("wait_for_flag", 1, 1, rendezvous->waiting, (void *[]){&rendezvous->flag, &timeout});
}

void launch_releaser(struct rendezvous *rendezvous)
{
    gpu_launch("set_flag", 1, 1, rendezvous->releasing, (void *[]){&rendezvous->flag});
}
