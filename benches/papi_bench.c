/* Times one use of any libpapi from 7.0 on, which it loads by path.
 *
 *   papi_bench LIBPAPI MEASURE METRIC_SET ROUNDS */
#include <dlfcn.h>
#include <papi.h>
#include <unistd.h>

#include "bench.h"

#define FUNCTIONS(X) X(library_init) X(create_eventset) X(add_named_event) X(start) X(stop) X(read) X(reset)
#define MEMBER(name) __typeof__(PAPI_##name) *name;
static struct {
    FUNCTIONS(MEMBER)
} papi;

#define CALL(name, ...) require(papi.name(__VA_ARGS__) == PAPI_OK, "PAPI_" #name)

static const struct metrics *metrics;
static int set = PAPI_NULL;
static long long values[MAX_METRICS];
static double resident_before_papi;

static double resident_mebibytes(void)
{
    long size, resident;
    FILE *file = fopen("/proc/self/statm", "r");
    require(file && fscanf(file, "%ld %ld", &size, &resident) == 2, "reading /proc/self/statm");
    fclose(file);
    return resident * sysconf(_SC_PAGESIZE) / 1048576.0;
}

/* Stock 7.2 takes only base.submetric:stat=S, and earlier releases only base.S.submetric. */
static void add(const char *metric)
{
    char name[PAPI_2MAX_STR_LEN];
    const char *stat = strchr(metric, '.') + 1, *submetric = stat + strcspn(stat, ".");
    snprintf(name, sizeof name, "cuda:::%.*s%s:stat=%.*s:device=0", (int)(stat - 1 - metric), metric,
             submetric, (int)(submetric - stat), stat);
    if (papi.add_named_event(set, name) == PAPI_OK)
        return;
    snprintf(name, sizeof name, "cuda:::%s:device=0", metric);
    CALL(add_named_event, set, name);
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
    for (int index = 1; index < metrics->count; index++)
        add(metrics->list[index]);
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

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(int rounds);
    } measures[] = {
        {"init", NULL},
        {"read", measure_reads},
        {"read_reset", measure_reads_and_resets},
        {"restart", measure_restarts},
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
