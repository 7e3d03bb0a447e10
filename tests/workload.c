/* A program that knows nothing of cuptie, for the tests of `cuptie stat`, `hotspots` and `trace`.
 * Its arguments are steps, each NAME or NAME:VALUE. A block has 8 warps of 32 * 100 FMAs. */
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "gpu.h"

#define QUOTED(name) #name
#define DRIVER(function, ...)                                                     \
    do {                                                                          \
        if (((__typeof__(function) *)gpu_symbol(QUOTED(function)))(__VA_ARGS__)) { \
            fprintf(stderr, #function " failed\n");                               \
            exit(EXIT_FAILURE);                                                   \
        }                                                                         \
    } while (0)

CUresult cuProfilerStart(void), cuProfilerStop(void);

/* With `beside`, a kernel of that many blocks also runs during the capture. */
static void run_a_graph(int blocks, int beside, int launches)
{
    int fmas = 100;
    CUstream stream;
    CUgraph graph;
    CUgraphExec executable;
    DRIVER(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    gpu_kernel("fma32");
    DRIVER(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    gpu_launch("fma32", blocks, 256, stream, (void *[]){&fmas});
    if (beside)
        gpu_fma32(beside, 256, 100);
    DRIVER(cuStreamEndCapture, stream, &graph);
    DRIVER(cuGraphInstantiate, &executable, graph, 0);
    while (launches--)
        DRIVER(cuGraphLaunch, executable, stream);
}

static CUstream begin_capture(void)
{
    CUstream stream;
    DRIVER(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    DRIVER(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    return stream;
}

static void move_memory(void)
{
    static char host[4096];
    CUdeviceptr memory;
    DRIVER(cuMemAlloc, &memory, 8192);
    DRIVER(cuMemsetD32, memory, 0, 16);
    DRIVER(cuMemcpyHtoD, memory, host, sizeof host);
}

/* The host and the GPU each touch a page that the other has. */
static void move_pages(void)
{
    CUdeviceptr memory;
    DRIVER(cuMemAllocManaged, &memory, 4096, CU_MEM_ATTACH_GLOBAL);
    *(volatile int *)memory = 0;
    gpu_launch("set_flag", 1, 1, NULL, (void *[]){&memory});
    gpu_synchronize();
    printf("%d\n", *(volatile int *)memory);
}

/* Through a domain and a registered string, as C++ programs and libraries do. */
static void range_in_a_domain(const char *name)
{
    nvtxDomainHandle_t domain = nvtxDomainCreateW(L"biblioth\u00e8que");
    nvtxEventAttributes_t attributes = {.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    attributes.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    attributes.message.registered = nvtxDomainRegisterStringA(domain, name);
    nvtxDomainRangePushEx(domain, &attributes);
    gpu_fma32(7, 256, 100);
    nvtxDomainRangePop(domain);
}

static void copy_to_the_gpu(size_t megabytes)
{
    CUdeviceptr memory;
    void *host = calloc(megabytes, 1000000);
    DRIVER(cuMemAlloc, &memory, megabytes * 1000000);
    DRIVER(cuMemcpyHtoD, memory, host, megabytes * 1000000);
    free(host);
}

/* Modules come and go at one address, with a kernel of 1 block or of 2. */
static void reload_modules(int count)
{
    for (int index = 0; index < count; index++) {
        char name[16], ptx[128];
        CUmodule module;
        CUfunction function;
        snprintf(name, sizeof name, "empty_%d", index % 2);
        snprintf(ptx, sizeof ptx, ".version 7.0\n.target sm_60\n.address_size 64\n.visible .entry %s() { ret; }", name);
        DRIVER(cuModuleLoadData, &module, ptx);
        DRIVER(cuModuleGetFunction, &function, module, name);
        DRIVER(cuLaunchKernel, function, 1 + index % 2, 1, 1, 256, 1, 1, 0, NULL, NULL, NULL);
        gpu_synchronize();
        DRIVER(cuModuleUnload, module);
    }
}

static const char *source = "gather.cu";

/* A module that is unloaded after its one launch. The kernel has two instructions on line 1 of `source`, a load
 * on line 2, two FMAs on line 3, and `more` moves on line 4. Its store and its return are on line 5. */
static void gather(int blocks, int more)
{
    CUdeviceptr memory;
    char *ptx;
    size_t size;
    CUmodule module;
    CUfunction function;
    FILE *text = open_memstream(&ptx, &size);
    fprintf(text,
            ".version 7.0\n.target sm_60\n.address_size 64\n.file 1 \"%s\"\n"
            ".visible .entry _Z6gatherPf(.param .u64 values) {\n.reg .u64 at; .reg .f32 x, y;\n"
            ".loc 1 1 0\nld.param.u64 at, [values];\nmov.f32 y, 0.5;\n"
            ".loc 1 2 0\nld.global.f32 x, [at];\n"
            ".loc 1 3 0\nfma.rn.f32 x, x, y, y;\nfma.rn.f32 x, x, y, y;\n.loc 1 4 0\n",
            source);
    while (more--)
        fputs("mov.f32 y, x;\n", text);
    fputs(".loc 1 5 0\nst.global.f32 [at], x;\nret;\n}\n", text);
    fclose(text);
    DRIVER(cuMemAlloc, &memory, sizeof(float));
    DRIVER(cuModuleLoadData, &module, ptx);
    DRIVER(cuModuleGetFunction, &function, module, "_Z6gatherPf");
    DRIVER(cuLaunchKernel, function, blocks, 1, 1, 256, 1, 1, 0, NULL, (void *[]){&memory}, NULL);
    gpu_synchronize();
    DRIVER(cuModuleUnload, module);
    free(ptx);
}

/* A kernel of one thread that runs for this long. */
static void spin(int milliseconds)
{
    CUdeviceptr flag;
    unsigned long long nanoseconds = milliseconds * 1000000ull;
    DRIVER(cuMemAlloc, &flag, sizeof(int));
    DRIVER(cuMemsetD32, flag, 0, 1);
    gpu_launch("wait_for_flag", 1, 1, NULL, (void *[]){&flag, &nanoseconds});
}

static void launch_in_three_dimensions(int shared_bytes)
{
    int fmas = 100;
    DRIVER(cuLaunchKernel, gpu_kernel("fma64"), 2, 3, 5, 16, 8, 2, shared_bytes, NULL, (void *[]){&fmas}, NULL);
}

static void launch_too_many_threads(void)
{
    int fmas = 1;
    __typeof__(cuLaunchKernel) *launch = gpu_symbol("cuLaunchKernel");
    if (launch(gpu_kernel("fma32"), 1, 1, 1, 4096, 1, 1, 0, NULL, (void *[]){&fmas}, NULL) == CUDA_SUCCESS)
        abort();
}

static void *capture_and_launch(void *rounds)
{
    int fmas = 100;
    CUstream stream;
    CUgraph graph;
    gpu_select(0);
    DRIVER(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    for (int round = 0; round < *(int *)rounds; round++) {
        DRIVER(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
        gpu_launch("fma64", 1, 256, stream, (void *[]){&fmas});
        usleep(50);
        DRIVER(cuStreamEndCapture, stream, &graph);
        gpu_launch("fma32", 1, 256, stream, (void *[]){&fmas});
    }
    return NULL;
}

/* Each of three threads launches a block after each of its captures. */
static void capture_on_three_threads(int rounds)
{
    pthread_t threads[3];
    gpu_kernel("fma32"), gpu_kernel("fma64");
    for (int index = 0; index < 3; index++)
        pthread_create(&threads[index], NULL, capture_and_launch, &rounds);
    for (int index = 0; index < 3; index++)
        pthread_join(threads[index], NULL);
}

/* A waiter gives up after this long, which is taken for a hang. */
static unsigned long long hang_nanoseconds = 20e9;

static void fail_after_a_hang(time_t began)
{
    gpu_synchronize();
    if (time(NULL) - began >= 19) {
        fprintf(stderr, "a kernel was not released\n");
        exit(EXIT_FAILURE);
    }
}

/* Each step's waiter is launched before the last one is released, so GPU 0 is never idle. The
 * releases run on `releasing_gpu`. */
static void stay_ahead(int steps, int releasing_gpu)
{
    CUdeviceptr flags[4];
    CUstream waiting, releasing;
    time_t began = time(NULL);
    DRIVER(cuStreamCreate, &waiting, CU_STREAM_NON_BLOCKING);
    DRIVER(cuStreamCreate, &releasing, CU_STREAM_NON_BLOCKING);
    for (int index = 0; index < 4; index++)
        DRIVER(cuMemAlloc, &flags[index], sizeof(int));
    for (int step = 0; step <= steps; step++, usleep(1000)) {
        gpu_select(0);
        DRIVER(cuMemsetD32, flags[step % 4], 0, 1);
        if (step < steps)
            gpu_launch("wait_for_flag", 1, 1, waiting, (void *[]){&flags[step % 4], &hang_nanoseconds});
        gpu_select(releasing_gpu);
        if (step > 0)
            gpu_launch("set_flag", 1, 1, releasing, (void *[]){&flags[(step - 1) % 4]});
    }
    gpu_select(0);
    fail_after_a_hang(began);
}

static void *release_from_gpu_1(void *flag)
{
    gpu_select(1);
    usleep(100000);
    nvtxRangePushA("allreduce");
    gpu_launch("set_flag", 1, 1, NULL, (void *[]){flag});
    nvtxRangePop();
    return NULL;
}

/* Kernels on two GPUs meet, as in a collective. */
static void meet(void)
{
    CUdeviceptr flag;
    pthread_t thread;
    time_t began = time(NULL);
    DRIVER(cuMemAlloc, &flag, sizeof(int));
    pthread_create(&thread, NULL, release_from_gpu_1, &flag);
    nvtxRangePushA("allreduce");
    gpu_launch("wait_for_flag", 1, 1, NULL, (void *[]){&flag, &hang_nanoseconds});
    nvtxRangePop();
    pthread_join(thread, NULL);
    fail_after_a_hang(began);
}

/* A kernel polls a flag that the host sets once the launch has returned. */
static void release_from_the_host(void)
{
    void *flag;
    CUstream stream;
    time_t began = time(NULL);
    DRIVER(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    DRIVER(cuMemAllocHost, &flag, sizeof(int));
    DRIVER(cuMemsetD32, (CUdeviceptr)flag, 0, 1);
    gpu_synchronize();
    gpu_launch("wait_for_flag", 1, 1, stream, (void *[]){&flag, &hang_nanoseconds});
    __atomic_store_n((int *)flag, 1, __ATOMIC_RELEASE);
    fail_after_a_hang(began);
}

/* A kernel waits for a later one in another stream. */
static void release_from_a_kernel(void)
{
    CUdeviceptr flag;
    CUstream streams[2];
    time_t began = time(NULL);
    for (int index = 0; index < 2; index++)
        DRIVER(cuStreamCreate, &streams[index], CU_STREAM_NON_BLOCKING);
    DRIVER(cuMemAlloc, &flag, sizeof(int));
    /* Loading a kernel would wait for the GPU. */
    gpu_launch("set_flag", 1, 1, NULL, (void *[]){&flag});
    DRIVER(cuMemsetD32, flag, 0, 1);
    gpu_synchronize();
    gpu_launch("wait_for_flag", 1, 1, streams[0], (void *[]){&flag, &hang_nanoseconds});
    gpu_launch("set_flag", 1, 1, streams[1], (void *[]){&flag});
    gpu_synchronize();
    fail_after_a_hang(began);
}

static void end_range(void *range)
{
    nvtxRangeEnd(*(nvtxRangeId_t *)range);
}

/* A function of tests/linked_tracer.c, or only its loading. Unless CUPTI is loaded, the command names it. */
static void call_tracer(const char *function)
{
    void *cupti = dlopen("libcupti.so.13", RTLD_NOW | RTLD_GLOBAL | RTLD_NOLOAD);
    if (!cupti)
        cupti = dlopen(getenv("PAPI_CUDA_CUPTI"), RTLD_NOW | RTLD_GLOBAL);
    void *tracer = cupti ? dlopen("liblinked_tracer.so", RTLD_NOW) : NULL;
    if (!tracer) {
        fprintf(stderr, "%s\n", dlerror());
        exit(EXIT_FAILURE);
    }
    char name[32];
    snprintf(name, sizeof name, "tracer_%s", function);
    if (strcmp(function, "load") != 0)
        ((void (*)(void))dlsym(tracer, name))();
}

/* Each range has a name of its own, and a launch of one block. */
static void number_ranges(int count, int ends_them)
{
    for (int index = 0; index < count; index++) {
        char name[32];
        snprintf(name, sizeof name, "aten::neg_, seq = %d", index);
        nvtxRangePushA(name);
        gpu_fma32(1, 256, 100);
        if (ends_them)
            nvtxRangePop();
    }
}

/* Loops forever: keeps the GPU busy for this long, synchronises, and at once goes on. Each round has one
 * warp, and prints a line. */
static void work_in_rounds(int milliseconds)
{
    CUdeviceptr flag;
    unsigned long long nanoseconds = milliseconds * 1000000ull;
    DRIVER(cuMemAlloc, &flag, sizeof(int));
    DRIVER(cuMemsetD32, flag, 0, 1);
    for (;;) {
        nvtxRangePushA("round");
        gpu_launch("wait_for_flag", 1, 1, NULL, (void *[]){&flag, &nanoseconds});
        nvtxRangePop();
        gpu_synchronize();
        puts("round"), fflush(stdout);
    }
}

static void copy_words(int copies)
{
    CUdeviceptr word;
    DRIVER(cuMemAlloc, &word, sizeof copies);
    while (copies--)
        DRIVER(cuMemcpyHtoD, word, &copies, sizeof copies);
}

static void print_peak_kib(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("%ld\n", usage.ru_maxrss);
}

static void exit_at_once(int status)
{
    _exit(status);
}

static void *start_tracer_after(void *milliseconds)
{
    usleep(1000 * (long)milliseconds);
    call_tracer("subscribe");
    call_tracer("record");
    return NULL;
}

/* Another thread starts a tracer, while this one launches seven kernels of 20 ms. */
static void race_a_tracer(long milliseconds)
{
    pthread_t thread;
    call_tracer("load");
    pthread_create(&thread, NULL, start_tracer_after, (void *)milliseconds);
    for (int launch = 0; launch < 7; launch++)
        spin(20);
    gpu_synchronize();
    pthread_join(thread, NULL);
}

/* As NCCL does, it ends a range of NVTX's core through the payload extension. */
static void range_with_a_payload(int blocks)
{
    nvtxDomainHandle_t domain = nvtxDomainCreateA("library");
    nvtxEventAttributes_t range = {NVTX_VERSION, sizeof range, .messageType = NVTX_MESSAGE_TYPE_ASCII, .message.ascii = "init"};
    nvtxPayloadData_t payload = {NVTX_PAYLOAD_ENTRY_TYPE_INT32, sizeof blocks, &blocks};
    nvtxDomainRangePushEx(domain, &range);
    nvtxRangePushPayload(domain, &payload, 1);
    gpu_fma32(blocks, 256, 100);
    nvtxRangePopPayload(domain, &payload, 1);
    gpu_fma32(blocks, 256, 100);
    nvtxRangePopPayload(domain, &payload, 1);
}

static void call_cuptie(const char *function, const char *argument)
{
    ((int (*)(const char *))dlsym(dlopen("libcuptie.so.1", RTLD_NOW), function))(argument);
}

static void tell_of_signal(int number)
{
    (void)number;
    if (write(STDOUT_FILENO, "caught\n", 7) < 0)
        abort();
}

static void take_step(const char *step, const char *text, int number);

static void take(char *word)
{
    char *step = strsep(&word, ":");
    take_step(step, word, word ? atoi(word) : 0);
}

static void *take_soon(void *word)
{
    usleep(300000);
    take(word);
    return NULL;
}

static char *step_at_exit;

static void take_at_exit(void)
{
    take(step_at_exit);
}

/* Launches an FP64 block in each of these contexts, which it makes and destroys. */
static void *use_contexts(void *count)
{
    for (long index = 0; index < (long)count; index++) {
        CUcontext context;
        DRIVER(cuCtxCreate, &context, NULL, 0, 0);
        gpu_fma64(1, 256, 100);
        DRIVER(cuCtxDestroy, context);
    }
    return NULL;
}

/* Launches blocks beside `use_contexts`, and prints how many both have launched. */
static void launch_beside_contexts(long count)
{
    pthread_t thread;
    pthread_create(&thread, NULL, use_contexts, (void *)count);
    for (; pthread_tryjoin_np(thread, NULL); count++)
        gpu_fma32(1, 256, 100);
    printf("%ld\n", count);
}

static void take_step(const char *step, const char *text, int number)
{
    static nvtxRangeId_t range;
    static CUstream captured;
    CUcontext context;
#define ON(name) else if (strcmp(step, name) == 0)
    if (strcmp(step, "gpu") == 0) gpu_select(number);
    ON("context") DRIVER(cuCtxCreate, &context, NULL, 0, number);
    ON("reset") DRIVER(cuDevicePrimaryCtxReset, 0);
    ON("fma32") gpu_fma32(number, 256, 100);
    ON("fma64") gpu_fma64(number, 256, 100);
    ON("many") while (number--) gpu_fma32(1, 256, 100);
    ON("shaped") launch_in_three_dimensions(number);
    ON("graphs") run_a_graph(10, 0, number);
    ON("graph") run_a_graph(number, 0, 1);
    ON("beside") run_a_graph(1, number, 1);
    ON("memory") move_memory();
    ON("copies") copy_words(number);
    ON("copy") copy_to_the_gpu(number);
    ON("reload") reload_modules(number);
    ON("source") source = text;
    ON("gather") gather(number, 0);
    ON("gathers") while (number--) gather(1, 0);
    ON("long-gather") gather(1, number);
    ON("spin") spin(number);
    ON("fail") ((void (*)(const char *))gpu_symbol("sim_fail_function"))(text);
    ON("refused") launch_too_many_threads();
    ON("captures") capture_on_three_threads(number);
    ON("ahead") stay_ahead(number, 0);
    ON("across") stay_ahead(number, 1);
    ON("meet") meet();
    ON("polled") release_from_the_host();
    ON("paired") release_from_a_kernel();
    ON("tracer") call_tracer(text);
    ON("race") race_a_tracer(number);
    ON("payload") range_with_a_payload(number);
    ON("begin") call_cuptie("cuptie_region_begin", text);
    ON("end") call_cuptie("cuptie_region_end", text);
    ON("hook") call_cuptie("InitializeInjection", NULL);
    ON("wrap") ((void (*)(int))gpu_symbol("sim_wrap_correlation_ids"))(number);
    ON("pages") move_pages();
    ON("wait") gpu_synchronize();
    ON("start") DRIVER(cuProfilerStart);
    ON("stop") DRIVER(cuProfilerStop);
    ON("push") nvtxRangePushA(text);
    ON("pop") nvtxRangePop();
    ON("open") range = nvtxRangeStartA(text);
    ON("close") nvtxRangeEnd(range);
    ON("close-later") DRIVER(cuLaunchHostFunc, NULL, end_range, &range);
    ON("domain") range_in_a_domain(text);
    ON("numbered") number_ranges(number, 1);
    ON("unended") number_ranges(number, 0);
    ON("rounds") work_in_rounds(number);
    ON("capture") captured = begin_capture();
    ON("captured") DRIVER(cuStreamEndCapture, captured, &(CUgraph){NULL});
    ON("drop") ((void (*)(int))gpu_symbol("sim_drop_records"))(1);
    ON("slow-stops") ((void (*)(int))gpu_symbol("sim_set_stop_microseconds"))(1000 * number);
    ON("incomplete") ((void (*)(void))gpu_symbol("sim_leave_records_incomplete"))();
    ON("say") puts(text), fflush(stdout);
    ON("read") getchar();
    ON("sleep") usleep(1000 * number);
    ON("catch") signal(number, tell_of_signal);
    ON("raise") raise(number);
    ON("kill-job") kill(0, SIGKILL);
    ON("peak") print_peak_kib();
    ON("contexts") launch_beside_contexts(number);
    ON("soon") pthread_create(&(pthread_t){0}, NULL, take_soon, (void *)text);
    ON("at-exit") step_at_exit = (char *)text, atexit(take_at_exit);
    ON("exit") exit(number);
    ON("_exit") _exit(number);
    ON("_Exit") _Exit(number);
    ON("quick_exit") quick_exit(number);
    ON("_exit-at") signal(number, exit_at_once);
    else abort();
}

int main(int argc, char **argv)
{
    for (int index = 1; index < argc; index++)
        take(argv[index]);
    return EXIT_SUCCESS;
}
