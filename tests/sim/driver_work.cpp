// The simulated libcuda: memory, graphs, and the kernels of examples/gpu.c.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "driver.h"

using namespace sim;

namespace {

const char *const KERNELS[] = {"fma32", "fma64", "set_flag", "wait_for_flag", "cuptie_canary", "empty_0", "empty_1",
                               "ncclDevKernel_wait", "_Z6gatherPf"};

bool is_empty(const char *kernel) { return strncmp(kernel, "empty", 5) == 0; }

bool is_waiter(const char *kernel) { return strstr(kernel, "wait"); }

// What an auto range, serial tracing, or both add to a kernel's time on GH100.
uint64_t padding_in(const Context &context)
{
    if (strcmp(device(context.device)->chip, "GH100") != 0)
        return 0;
    bool is_serial = tracing.kinds[CUPTI_ACTIVITY_KIND_KERNEL];
    return context.isolate ? (is_serial ? 2400 : 1250) : (is_serial ? 1800 : 0);
}

// In nanoseconds, unless the kernel is patched.
uint64_t duration_of(const Launch &launch)
{
    static const char *each = getenv("SIM_FMA_NANOSECONDS");
    return 1000 + (each ? launch.fmas * atoi(each) : 0);
}

// Work takes a microsecond, and the clock ticks once a nanosecond.
template <class Record> void trace(Record record, CUpti_ActivityKind kind, Context &context, CUstream stream,
                                   uint64_t duration = 1000)
{
    record.kind = kind;
    record.start = nanoseconds();
    if (tracing.kinds[kind] && (kind == CUPTI_ACTIVITY_KIND_KERNEL || kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)) {
        // A stream's kernels follow one another, though they take no time here.
        uint64_t &last_end = context.last_kernel_ends[stream];
        record.start = std::max(record.start, last_end);
        last_end = record.start + duration;
    } else if (kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
        // So do a context's copies.
        record.start = std::max(record.start, context.last_copy_end.load());
        context.last_copy_end = record.start + duration;
    }
    record.end = record.start + duration;
    record.deviceId = context.device;
    record.contextId = context.id;
    record.streamId = stream_id(stream);
    record.correlationId = correlation();
    tracing.add(record);
}

constexpr int KERNEL_REGISTERS = 16;

void trace_kernel(Context &context, CUstream stream, const Launch &launch, const Graph *graph)
{
    CUpti_ActivityKernel10 record{};
    // CUPTI keeps the name of the first kernel at an address, and these come and go at one.
    record.name = is_empty(launch.kernel) ? "empty_0" : launch.kernel;
    record.gridX = launch.grid[0], record.gridY = launch.grid[1], record.gridZ = launch.grid[2];
    record.blockX = launch.block[0], record.blockY = launch.block[1], record.blockZ = launch.block[2];
    record.dynamicSharedMemory = launch.shared_bytes;
    // Not measured, but patching may well take registers.
    record.registersPerThread = context.is_patching ? 2 * KERNEL_REGISTERS : KERNEL_REGISTERS;
    uint64_t duration = duration_of(launch);
    // Serial tracing has one record for a whole graph, and does not keep a kernel from being patched.
    if (!graph || &launch == graph->launches)
        trace(record, CUPTI_ACTIVITY_KIND_KERNEL, context, stream,
              duration * (context.is_patching ? 64 : 1) + padding_in(context));
    trace(record, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, context, stream, duration);
}

void run(Context &context, CUstream stream, const Launch &launch, const Graph *graph = nullptr)
{
    std::lock_guard<std::mutex> held(context.lock);
    if (graph && context.isolate)
        crash("a graph was launched among automatic ranges, which spoils them");
    if (graph && tracing.kinds[CUPTI_ACTIVITY_KIND_KERNEL])
        tracing.had_serial_graph = true;
    uint64_t blocks = launch.grid[0] * launch.grid[1] * launch.grid[2];
    uint64_t threads = launch.block[0] * launch.block[1] * launch.block[2];
    uint64_t fmas = launch.fmas, warps = (threads + 31) / 32;
    // This tracing adds instructions, and takes the place of the sass counters' instrumentation.
    bool is_traced = tracing.kinds[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL];
    if (strcmp(launch.kernel, "set_flag") == 0) {
        *launch.flag = 1;
    } else if (launch.flag) {
        uint64_t deadline = keep_busy_until(context, launch.flag, launch.timeout);
        if (is_traced)
            tracing.awaited_until = deadline, tracing.awaited_flag = launch.flag;
    }
    // Blocks go round the SMs from where the last kernel ended, so minima do not simply add up.
    Counts work;
    for (uint64_t turn = 0; turn < SMS; turn++) {
        int sm = (context.next_sm + turn) % SMS;
        uint64_t share = blocks / SMS + (turn < blocks % SMS), cycles = share * (fmas + 1);
        work.values[CTAS][sm] = share;
        work.values[WARPS][sm] = share * warps;
        work.values[INSTRUCTIONS][sm] = share * warps * (4 * fmas + (is_traced ? 16 : 8)) + (is_traced && turn == 0 ? 40 : 0);
        work.values[strcmp(launch.kernel, "fma64") ? FMA_PIPE : FP64_PIPE][sm] = cycles * warps;
        work.values[DRAM_BYTES][sm] = share * 32;
        work.values[CYCLES_ACTIVE][sm] = cycles;
        work.values[BUSY_CYCLES][sm] = duration_of(launch) + padding_in(context);
        work.values[WARPS_ACTIVE][sm] = cycles * warps;
        uint64_t patched = is_traced || (graph && !graph->is_patched) ? 0 : share * threads * fmas;
        auto &sass = (graph ? context.misplaced : work).values;
        sass[SASS_INSTRUCTIONS][sm] += is_traced || (graph && !graph->is_patched) ? 0 : work.values[INSTRUCTIONS][sm];
        sass[FFMA][sm] += strcmp(launch.kernel, "fma64") ? patched : 0;
        sass[DFMA][sm] += strcmp(launch.kernel, "fma32") ? patched : 0;
    }
    context.next_sm = (context.next_sm + blocks) % SMS;
    context.counts.add(work);
    if (context.isolate) {
        while (context.is_busy_locked())
            usleep(100);
        break_captures(&context);
        context.isolate(work);
    }
    trace_kernel(context, stream, launch, graph);
    if (context.pc_sampler)
        context.pc_sampler->run(cubin_with(context, launch.kernel), launch.kernel, blocks);
    device(context.device)->load(context);
    device(context.device)->add(work);
}

// No data moves. One with the host runs beside the SMs, at 25 GB/s.
CUresult copy(CUpti_ActivityMemcpyKind kind, size_t bytes, CUstream stream, bool is_async)
{
    REQUIRE_LIVE(current());
    CUpti_ActivityMemcpy6 record{};
    record.copyKind = kind;
    record.srcKind = record.dstKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
    if (kind != CUPTI_ACTIVITY_MEMCPY_KIND_DTOD)
        (kind == CUPTI_ACTIVITY_MEMCPY_KIND_HTOD ? record.srcKind : record.dstKind) = CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;
    record.flags = is_async ? CUPTI_ACTIVITY_FLAG_MEMCPY_ASYNC : 0;
    record.bytes = bytes;
    trace(record, CUPTI_ACTIVITY_KIND_MEMCPY, *current(), stream, std::max<uint64_t>(bytes / 25, 1000));
    std::lock_guard<std::mutex> held(current()->lock);
    current()->has_copied = true;
    current()->counts.values[DRAM_BYTES][0] += bytes;
    device(current()->device)->shared().counts[DRAM_BYTES][0] += bytes;
    return CUDA_SUCCESS;
}

} // namespace

void sim::trace_internal_kernel(Context &context)
{
    trace_kernel(context, nullptr, {"WaitNs", {1, 1, 1}, {1, 1, 1}, 0, 0, nullptr, 0}, nullptr);
}

// Every allocation is one flag.
CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes)
{
    ENTER();
    static std::atomic<int> flags[64], used;
    TRACED(cuMemAlloc_v2, address) {
        CUpti_ActivityMemory4 record{};
        record.kind = CUPTI_ACTIVITY_KIND_MEMORY2;
        record.memoryOperationType = CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION;
        record.memoryKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
        record.address = *address = reinterpret_cast<CUdeviceptr>(&flags[used++ % 64]);
        record.bytes = bytes;
        record.timestamp = nanoseconds();
        tracing.add(record);
        return CUDA_SUCCESS;
    });
}

CUresult cuMemAllocHost(void **address, size_t bytes)
{
    return cuMemAlloc(reinterpret_cast<CUdeviceptr *>(address), bytes);
}

CUresult cuMemsetD32(CUdeviceptr address, unsigned value, size_t words)
{
    ENTER();
    TRACED(cuMemsetD32_v2, address) {
        *reinterpret_cast<std::atomic<int> *>(address) = value;
        CUpti_ActivityMemset4 record{};
        record.bytes = 4 * words;
        trace(record, CUPTI_ACTIVITY_KIND_MEMSET, *current(), nullptr);
        return CUDA_SUCCESS;
    });
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *, size_t bytes)
{
    ENTER();
    TRACED(cuMemcpyHtoD_v2, to) { return copy(CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, bytes, nullptr, false); });
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr, size_t bytes, CUstream stream)
{
    ENTER();
    TRACED(cuMemcpyDtoHAsync_v2, to) { return copy(CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, bytes, stream, true); });
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr, size_t bytes)
{
    ENTER();
    TRACED(cuMemcpyDtoD_v2, to) { return copy(CUPTI_ACTIVITY_MEMCPY_KIND_DTOD, bytes, nullptr, false); });
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule, const char *name)
{
    for (const char *kernel : KERNELS)
        if (strcmp(kernel, name) == 0) {
            *function = reinterpret_cast<CUfunction>(const_cast<char *>(kernel));
            return CUDA_SUCCESS;
        }
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **arguments,
                        void **)
{
    ENTER();
    cuLaunchKernel_params params{function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream, arguments, nullptr};
    TRACED(cuLaunchKernel, params) {
        REQUIRE_LIVE(current());
        auto *kernel = reinterpret_cast<const char *>(function);
        Launch launch{kernel, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, 0, nullptr, 0};
        if (strncmp(kernel, "fma", 3) == 0)
            launch.fmas = *static_cast<uint32_t *>(arguments[0]);
        else if (strcmp(kernel, "cuptie_canary") == 0)
            launch.fmas = 1;
        else if (!is_empty(kernel) && !strstr(kernel, "gather"))
            launch.flag = *static_cast<std::atomic<int> **>(arguments[0]);
        if (is_waiter(kernel))
            launch.timeout = *static_cast<uint64_t *>(arguments[1]);
        if (launch.block[0] > 1024)
            return CUDA_ERROR_INVALID_VALUE;
        if (capture_of(stream)) {
            Graph &graph = reinterpret_cast<Stream *>(stream)->graph;
            graph.launches[graph.size++] = launch;
        } else {
            run(*current(), stream, launch);
        }
        return CUDA_SUCCESS;
    });
}

// It lasts until its stream is captured again.
CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long)
{
    ENTER();
    TRACED(cuGraphInstantiateWithFlags, executable) {
        reinterpret_cast<Graph *>(graph)->is_patched = current()->is_patching;
        *executable = reinterpret_cast<CUgraphExec>(graph);
        return CUDA_SUCCESS;
    });
}

uint32_t sim::next_graph_id()
{
    static std::atomic<uint32_t> last;
    return ++last;
}

uint32_t sim::graph_id(CUgraph graph) { return reinterpret_cast<Graph *>(graph)->id; }

CUresult cuGraphCreate(CUgraph *graph, unsigned)
{
    *graph = reinterpret_cast<CUgraph>(new Graph{next_graph_id(), false, 0, {}});
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph)
{
    delete reinterpret_cast<Graph *>(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream)
{
    ENTER();
    cuGraphLaunch_params params{executable, stream};
    TRACED(cuGraphLaunch, params) {
        REQUIRE_LIVE(current());
        auto &graph = *reinterpret_cast<Graph *>(executable);
        for (int index = 0; index < graph.size; index++)
            run(*current(), stream, graph.launches[index], &graph);
        return CUDA_SUCCESS;
    });
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction)
{
    ENTER();
    *value = attribute == CU_FUNC_ATTRIBUTE_NUM_REGS ? KERNEL_REGISTERS : 0;
    return CUDA_SUCCESS;
}

CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel)
{
    ENTER();
    cuKernelGetFunction_params params{function, kernel};
    TRACED(cuKernelGetFunction, params) {
        *function = reinterpret_cast<CUfunction>(kernel);
        return CUDA_SUCCESS;
    });
}

// As the real one, it maps a file of the driver's.
static CUdeviceptr managed_memory;

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned)
{
    ENTER();
    TRACED(cuMemAllocManaged, address) {
        int file = memfd_create("nvidia-uvm", 0);
        if (ftruncate(file, off_t(bytes)) != 0)
            abort();
        *address = managed_memory = CUdeviceptr(mmap(nullptr, bytes, PROT_NONE, MAP_SHARED, file, 0));
        close(file);
        return CUDA_SUCCESS;
    });
}

CUresult cuPointerGetAttribute(void *answer, CUpointer_attribute, CUdeviceptr address)
{
    ENTER();
    *static_cast<int *>(answer) = address == managed_memory;
    return CUDA_SUCCESS;
}
