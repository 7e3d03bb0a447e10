/* Shorthand for scenarios that use PAPI alone. */
#ifndef SETS_H
#define SETS_H

#include <papi.h>

#include "scenario.h"

#define CUDA "cuda:::"
#define SET_OF(...) set_of((const char *[]){__VA_ARGS__, NULL})

static inline void init_papi(void)
{
    CHECK_EQUAL(PAPI_library_init(PAPI_VER_CURRENT), PAPI_VER_CURRENT);
}

static inline void set_up(void)
{
    gpu_select(0);
    init_papi();
}

static inline int set_of(const char **names)
{
    int set = PAPI_NULL;
    OK(PAPI_create_eventset(&set));
    for (; *names; names++)
        OK(PAPI_add_named_event(set, *names));
    return set;
}

/* Counts one kernel of 800 warps, and returns one of the set's values. */
static inline long long count_kernel(int set, int index)
{
    long long values[16];
    OK(PAPI_start(set));
    launch_warps(800);
    OK(PAPI_stop(set, values));
    return values[index];
}

static inline void dispose(int set)
{
    OK(PAPI_cleanup_eventset(set));
    OK(PAPI_destroy_eventset(&set));
}

#endif
