/* Times one use of any libpapi from 7.0 on, which it loads by path.
 *
 *   papi_bench LIBPAPI MEASURE METRIC_SET ROUNDS */
#include <dlfcn.h>
#include <papi.h>
#include <pthread.h>
#include <unistd.h>

#include "bench.h"

#define FUNCTIONS(X) \
    X(library_init) X(thread_init) X(create_eventset) X(cleanup_eventset) X(add_named_event) \
    X(start) X(stop) X(read) X(reset)
#define MEMBER(name) __typeof__(PAPI_##name) *name;
static struct {
    FUNCTIONS(MEMBER)
} papi;

#define CALL(name, ...) require(papi.name(__VA_ARGS__) == PAPI_OK, "PAPI_" #name)

static const struct metrics *metrics;
static _Thread_local int set = PAPI_NULL;
static _Thread_local long long values[MAX_METRICS];
static double resident_before_papi;

/* Stock 7.2 takes only base.submetric:stat=S, and earlier releases only base.S.submetric. */
static void add(const char *metric)
{
    char name[PAPI_2MAX_STR_LEN];
    spell_for_papi_7_2(metric, name, sizeof name);
    if (papi.add_named_event(set, name) == PAPI_OK)
        return;
    snprintf(name, sizeof name, "cuda:::%s:device=0", metric);
    CALL(add_named_event, set, name);
}

static void add_from(int first)
{
    for (int index = first; index < metrics->count; index++)
        add(metrics->list[index]);
}

static void set_up(const char *libpapi)
{
    resident_before_papi = resident_mebibytes();
    void *library = dlopen(libpapi, RTLD_NOW);
    require(library != NULL, "loading libpapi");
#define RESOLVE(name) *(void **)&papi.name = dlsym(library, "PAPI_" #name);
    FUNCTIONS(RESOLVE)

    double began = milliseconds();
    int minor = 0;
    while (papi.library_init(PAPI_VERSION_NUMBER(7, minor, 0, 0)) < 0)
        require(++minor < 10, "PAPI_library_init");
    CALL(create_eventset, &set);
    add(metrics->list[0]);
    report("init_ms", milliseconds() - began);
    add_from(1);
}

static void measure_reads(int rounds)
{
    double resident_when_warm = 0;
    int exact = 0;
    CALL(start, set);
    for (int round = 1; round <= rounds; round++) {
        small_kernel();
        double began = milliseconds();
        CALL(read, set, values);
        report("ms", milliseconds() - began);
        exact += values[0] == (long long)round * KERNEL_WARPS;
        if (round == 20)
            resident_when_warm = resident_mebibytes();
    }
    report("exact", exact);
    report("added_mib", resident_when_warm - resident_before_papi);
    report("growth_mib", resident_mebibytes() - resident_when_warm);
    CALL(stop, set, values);
}

static void measure_reads_and_resets(int rounds)
{
    CALL(start, set);
    for (int round = 0; round < rounds; round++) {
        small_kernel();
        double began = milliseconds();
        CALL(read, set, values);
        CALL(reset, set);
        report("ms", milliseconds() - began);
    }
    CALL(stop, set, values);
}

/* A round is as many calls as fit 2 ms, and at least one. Returns a call's mean time. */
static double time_idle_calls(int with_reset)
{
    int calls = 0;
    double began = milliseconds(), passed;
    do {
        CALL(read, set, values);
        if (with_reset)
            CALL(reset, set);
        calls++;
    } while ((passed = milliseconds() - began) < 2);
    return 1000 * passed / calls;
}

static void measure_idle_calls(int rounds, int with_reset)
{
    CALL(start, set);
    small_kernel();
    CALL(read, set, values);
    for (int round = 0; round < rounds; round++)
        report("us", time_idle_calls(with_reset));
    CALL(stop, set, values);
}

static void measure_idle_reads(int rounds)
{
    measure_idle_calls(rounds, 0);
}

static void measure_idle_reads_and_resets(int rounds)
{
    measure_idle_calls(rounds, 1);
}

enum { READERS = 16 };
static pthread_barrier_t readers;

static void *read_beside_others(void *rounds)
{
    gpu_select(0);
    CALL(create_eventset, &set);
    add_from(0);
    CALL(start, set);
    /* Once all have started, and once all have read. */
    pthread_barrier_wait(&readers);
    CALL(read, set, values);
    pthread_barrier_wait(&readers);
    double times[*(int *)rounds];
    for (int round = 0; round < *(int *)rounds; round++)
        times[round] = time_idle_calls(0);
    pthread_barrier_wait(&readers);
    for (int round = 0; round < *(int *)rounds; round++)
        report("us", times[round]);
    CALL(stop, set, values);
    return NULL;
}

static void measure_idle_threads(int rounds)
{
    pthread_t threads[READERS];
    CALL(thread_init, pthread_self);
    pthread_barrier_init(&readers, NULL, READERS);
    for (int thread = 0; thread < READERS; thread++)
        require(pthread_create(&threads[thread], NULL, read_beside_others, &rounds) == 0, "pthread_create");
    for (int thread = 0; thread < READERS; thread++)
        pthread_join(threads[thread], NULL);
}

/* A tool reads at a function's entry and exit. Returns the warps between. */
static long long call_under_a_tool(void (*function)(void))
{
    CALL(read, set, values);
    long long at_entry = values[0];
    function();
    CALL(read, set, values);
    return values[0] - at_entry;
}

static void do_nothing(void)
{
}

/* A round is 20 kernels and 500 functions that leave the GPU alone. */
static void measure_tool(int rounds)
{
    CALL(start, set);
    for (int round = 0; round < rounds; round++) {
        long long in_kernels = 0, on_the_host = 0;
        double began = milliseconds();
        for (int kernel = 0; kernel < 20; kernel++) {
            in_kernels += call_under_a_tool(small_kernel);
            for (int function = 0; function < 25; function++)
                on_the_host += llabs(call_under_a_tool(do_nothing));
        }
        report("ms", milliseconds() - began);
        report("wrong_warps", llabs(in_kernels - 20 * KERNEL_WARPS) + on_the_host);
    }
    CALL(stop, set, values);
}

static double time_tiny_kernels(void)
{
    int (*launch)(void *, int, int, int, int, int, int, int, void *, void **, void **), fmas = 1;
    *(void **)&launch = gpu_symbol("cuLaunchKernel");
    void *kernel = gpu_kernel("fma32");
    double began = milliseconds();
    for (int launches = 0; launches < 100000; launches++)
        require(launch(kernel, 1, 1, 1, 32, 1, 1, 0, NULL, (void *[]){&fmas}, NULL) == 0, "a launch");
    gpu_synchronize();
    return milliseconds() - began;
}

static void measure_launches(int rounds)
{
    CALL(start, set);
    for (int round = 0; round < rounds; round++)
        report("ms", time_tiny_kernels());
    CALL(stop, set, values);
}

static void measure_restarts(int rounds)
{
    /* Round 0 pays for the first setup, and is not reported. */
    for (int round = 0; round <= rounds; round++) {
        double began = milliseconds();
        CALL(start, set);
        small_kernel();
        CALL(stop, set, values);
        if (round > 0)
            report("ms", milliseconds() - began);
    }
}

static void ignore_callback(void)
{
}

static void *cupti_symbol(const char *name)
{
    void *cupti = dlopen("libcupti.so.13", RTLD_NOW | RTLD_NOLOAD);
    if (!cupti)
        cupti = dlopen("libcupti.so.12", RTLD_NOW | RTLD_NOLOAD);
    require(cupti != NULL, "finding CUPTI");
    return dlsym(cupti, name);
}

/* A tracer has CUPTI's subscriber slot, and is called for every driver function. */
static void measure_traced_reads(int rounds)
{
    enum { DRIVER_API = 1 };
    void *subscriber;
    int (*subscribe)(void **, void (*)(void), void *) = cupti_symbol("cuptiSubscribe");
    int (*enable_domain)(unsigned, void *, int) = cupti_symbol("cuptiEnableDomain");
    require(subscribe(&subscriber, ignore_callback, NULL) == 0 && enable_domain(1, subscriber, DRIVER_API) == 0,
            "starting a tracer");
    measure_reads(rounds);
}

/* The Range Profiler keeps CUPTI's subscriber slot from a tracer as long as the hardware, and the slot can be polled. */
static void measure_releases(int rounds)
{
    void *subscriber;
    int (*subscribe)(void **, void (*)(void), void *) = cupti_symbol("cuptiSubscribe");
    int (*unsubscribe)(void *) = cupti_symbol("cuptiUnsubscribe");
    for (int round = 0; round < rounds; round++) {
        CALL(start, set);
        small_kernel();
        CALL(stop, set, values);
        double began = milliseconds();
        while (subscribe(&subscriber, ignore_callback, NULL) != 0)
            usleep(1000);
        report("ms", milliseconds() - began);
        unsubscribe(subscriber);
    }
}

/* A step is a kernel that issues instructions at the full rate for about 1 ms, and a read. */
static void measure_steps(int rounds)
{
    CALL(start, set);
    for (int round = 0; round < rounds; round++) {
        double began = milliseconds();
        gpu_fma32(4224, 256, 20000);
        CALL(read, set, values);
        report("ms", milliseconds() - began);
    }
    CALL(stop, set, values);
}

/* A round is a second of such kernels, in which nobody reads. Only other threads' time is reported. */
static void measure_busy_background(int rounds)
{
    long long launches = 0;
    CALL(start, set);
    for (int round = 0; round < rounds; round++) {
        double began = milliseconds();
        double others_began = milliseconds_on(CLOCK_PROCESS_CPUTIME_ID) - milliseconds_on(CLOCK_THREAD_CPUTIME_ID);
        for (; milliseconds() - began < 1000; launches++) {
            gpu_fma32(4224, 256, 20000);
            gpu_synchronize();
        }
        double others = milliseconds_on(CLOCK_PROCESS_CPUTIME_ID) - milliseconds_on(CLOCK_THREAD_CPUTIME_ID);
        report("core_percent", 100 * (others - others_began) / (milliseconds() - began));
    }
    CALL(stop, set, values);
    report("missing_warps", launches * 4224 * 8 - values[0]);
}

static void time_programs(const char *long_name, const char *tiny_name)
{
    double began = milliseconds();
    for (int kernel = 0; kernel < 4; kernel++)
        gpu_fma32(8448, 256, 200000);
    gpu_synchronize();
    report(long_name, milliseconds() - began);
    report(tiny_name, time_tiny_kernels());
}

/* Counted and uncounted runs alternate, so that drift affects both. */
static void measure_slowdown(int rounds)
{
    for (int round = 0; round < rounds; round++) {
        CALL(start, set);
        time_programs("long_counted_ms", "tiny_counted_ms");
        CALL(stop, set, values);
        /* Releases the hardware. */
        CALL(cleanup_eventset, set);
        add_from(0);
        time_programs("long_uncounted_ms", "tiny_uncounted_ms");
    }
}

/* A round is a second, in which nobody reads. */
static void measure_background(int rounds)
{
    CALL(start, set);
    for (int round = 0; round < rounds; round++) {
        double began = milliseconds(), cpu_began = milliseconds_on(CLOCK_PROCESS_CPUTIME_ID);
        small_kernel();
        sleep(1);
        double cpu = milliseconds_on(CLOCK_PROCESS_CPUTIME_ID) - cpu_began;
        report("core_percent", 100 * cpu / (milliseconds() - began));
        report("added_mib", resident_mebibytes() - resident_before_papi);
    }
    CALL(stop, set, values);
    report("missing_warps", (double)rounds * KERNEL_WARPS - values[0]);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(int rounds);
    } measures[] = {
        {"init", NULL},
        {"read", measure_reads},
        {"read_traced", measure_traced_reads},
        {"read_reset", measure_reads_and_resets},
        {"idle", measure_idle_reads},
        {"idle_reset", measure_idle_reads_and_resets},
        {"idle_threads", measure_idle_threads},
        {"tool", measure_tool},
        {"launches", measure_launches},
        {"restart", measure_restarts},
        {"release", measure_releases},
        {"step", measure_steps},
        {"slowdown", measure_slowdown},
        {"background", measure_background},
        {"busy_background", measure_busy_background},
    };
    require(argc == 5, "reading LIBPAPI MEASURE METRIC_SET ROUNDS");
    size_t chosen = 0;
    while (strcmp(measures[chosen].name, argv[2]) != 0)
        require(++chosen < sizeof measures / sizeof *measures, "finding that measure");
    metrics = metrics_named(argv[3]);
    gpu_select(0);
    small_kernel();
    set_up(argv[1]);
    if (measures[chosen].run)
        measures[chosen].run(atoi(argv[4]));
    return EXIT_SUCCESS;
}
