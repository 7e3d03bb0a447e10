/* Counts two kernels through PAPI, and prints each count beside what their arithmetic predicts.
 * With --uncounted it only runs them, for another profiler to measure. */
#include <papi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu.h"

enum { BLOCKS = 100, THREADS = 256, WARP = 32, SINGLE_FMAS = 100, DOUBLE_FMAS = 30, EVENTS = 2 };

struct expectation {
    const char *event;
    long long count;
};

/* Instruction counters patch the kernel, and cannot share a set with hardware counters. */
static const struct expectation SETS[][EVENTS] = {
    {{"cuda:::sm__ctas_launched.sum", 2 * BLOCKS},
     {"cuda:::sm__warps_launched.sum", 2 * BLOCKS * THREADS / WARP}},
    {{"cuda:::smsp__sass_thread_inst_executed_op_ffma_pred_on.sum", BLOCKS * THREADS * SINGLE_FMAS},
     {"cuda:::smsp__sass_thread_inst_executed_op_dfma_pred_on.sum", BLOCKS * THREADS * DOUBLE_FMAS}},
};

static void work(void)
{
    gpu_fma32(BLOCKS, THREADS, SINGLE_FMAS);
    gpu_fma64(BLOCKS, THREADS, DOUBLE_FMAS);
    gpu_synchronize();
}

static void check(const char *what, int code)
{
    if (code < 0) {
        fprintf(stderr, "%s: %s. `cuptie doctor` can tell more.\n", what, PAPI_strerror(code));
        exit(EXIT_FAILURE);
    }
}

/* Returns the number of counts that differ from the arithmetic. */
static int measure(const struct expectation expected[EVENTS])
{
    int set = PAPI_NULL, wrong = 0;
    long long counts[EVENTS];
    check("PAPI_create_eventset", PAPI_create_eventset(&set));
    for (int i = 0; i < EVENTS; i++)
        check(expected[i].event, PAPI_add_named_event(set, expected[i].event));

    check("PAPI_start", PAPI_start(set));
    work();
    check("PAPI_stop", PAPI_stop(set, counts));

    for (int i = 0; i < EVENTS; i++) {
        printf("%-60s %9lld %9lld\n", expected[i].event, counts[i], expected[i].count);
        wrong += counts[i] != expected[i].count;
    }
    check("PAPI_cleanup_eventset", PAPI_cleanup_eventset(set));
    check("PAPI_destroy_eventset", PAPI_destroy_eventset(&set));
    return wrong;
}

int main(int argc, char **argv)
{
    if (gpu_count() == 0) {
        fprintf(stderr, "Counting needs a GPU.\n");
        return EXIT_FAILURE;
    }
    gpu_select(0);
    if (argc > 1 && strcmp(argv[1], "--uncounted") == 0) {
        work();
        return EXIT_SUCCESS;
    }
    check("PAPI_library_init", PAPI_library_init(PAPI_VER_CURRENT));
    printf("%-60s %9s %9s\n", "event", "measured", "expected");
    int wrong = 0;
    for (size_t set = 0; set < sizeof SETS / sizeof *SETS; set++)
        wrong += measure(SETS[set]);
    PAPI_shutdown();
    return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
