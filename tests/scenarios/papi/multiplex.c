/* Sets whose events need several passes. */
#include "sets.h"

enum { ROUNDS = 40, WARPS_PER_ROUND = 800 + 80 };

static void run_unlike_kernels(int rounds)
{
    for (int round = 0; round < rounds; round++) {
        launch_warps(800);
        gpu_fma64(10, 256, 7);
    }
}

static void check_flops_and_warps(int set)
{
    long long values[3];
    OK(PAPI_start(set));
    run_unlike_kernels(ROUNDS);
    OK(PAPI_stop(set, values));
    CHECK_EQUAL(values[0], ROUNDS * WARPS_PER_ROUND);
    CHECK_EQUAL(values[1], ROUNDS * 800LL * FMAS_PER_WARP * 2);
    CHECK_EQUAL(values[2], ROUNDS * 10 * 256 * 7 * 2);
    CHECK_EQUAL(stderr_count("is a guess"), 0);
}

SCENARIO(a_multiplexed_set_counts_flops_and_warps_together, ANYWHERE)
{
    set_up();
    OK(PAPI_multiplex_init());
    int set = SET_OF(CUDA WARPS);
    CHECK_EQUAL(PAPI_add_named_event(set, CUDA "flops_fp32"), PAPI_EMULPASS);
    OK(PAPI_set_multiplex(set));
    CHECK_EQUAL(PAPI_get_multiplex(set), 1);
    OK(PAPI_add_named_event(set, CUDA "flops_fp32") || PAPI_add_named_event(set, CUDA "flops_fp64"));
    check_flops_and_warps(set);
    check_flops_and_warps(set);
    dispose(set);
    PAPI_shutdown();
}

SCENARIO(an_empty_set_can_be_multiplexed, ANYWHERE)
{
    const char *names[] = {CUDA WARPS, CUDA "flops_fp32", CUDA "flops_fp64"};
    int set = PAPI_NULL;
    set_up();
    OK(PAPI_multiplex_init() || PAPI_create_eventset(&set));
    OK(PAPI_assign_eventset_component(set, PAPI_get_component_index("cuda")) || PAPI_set_multiplex(set));
    for (int index = 0; index < 3; index++)
        OK(PAPI_add_named_event(set, names[index]));
    check_flops_and_warps(set);
    PAPI_shutdown();
}

SCENARIO(papi_multiplex_applies_to_sets_that_need_it, ANYWHERE)
{
    setenv("PAPI_MULTIPLEX", "1", 1);
    set_up();
    check_flops_and_warps(SET_OF(CUDA WARPS, CUDA "flops_fp32", CUDA "flops_fp64"));
    /* Alike by their size, so only an exact set can tell them apart. */
    int exact = SET_OF(CUDA FMAS);
    long long fmas;
    OK(PAPI_start(exact));
    for (int launch = 0; launch < 100; launch++)
        gpu_fma32(1, 32, launch == 77 ? 2 : 1);
    OK(PAPI_stop(exact, &fmas));
    CHECK_EQUAL(fmas, 101 * 32);
    PAPI_shutdown();
}

SCENARIO(papi_multiplex_of_zero_is_off, ANYWHERE)
{
    setenv("PAPI_MULTIPLEX", "0", 1);
    set_up();
    CHECK_EQUAL(PAPI_add_named_event(SET_OF(CUDA WARPS), CUDA "flops_fp32"), PAPI_EMULPASS);
    PAPI_shutdown();
}

SCENARIO(accumulating_a_multiplexed_set_makes_up_for_its_first_guesses, ANYWHERE)
{
    long long sums[2] = {0};
    setenv("PAPI_MULTIPLEX", "1", 1);
    set_up();
    int set = SET_OF(CUDA WARPS, CUDA "flops_fp32");
    OK(PAPI_start(set));
    for (int round = 0; round < 20; round++) {
        launch_warps(800);
        OK(PAPI_accum(set, sums));
    }
    CHECK_EQUAL(sums[0], 20 * 800);
    CHECK_EQUAL(sums[1], 20 * 800LL * FMAS_PER_WARP * 2);
    CHECK_EQUAL(stderr_count("flops_fp32 is rough"), 1);
    OK(PAPI_stop(set, NULL));
    PAPI_shutdown();
}

SCENARIO(a_reading_warns_once_if_it_may_be_far_off, SIMULATOR)
{
    long long values[2];
    setenv("PAPI_MULTIPLEX", "1", 1);
    set_up();
    int set = SET_OF(CUDA WARPS, CUDA "flops_fp32");
    OK(PAPI_start(set));
    for (int round = 0; round < 3; round++) {
        /* No sass counter sees a graph's kernels. */
        CUgraphExec graph = new_graph(800);
        for (int launch = 0; launch < 200; launch++)
            round == 0 ? launch_warps(800) : launch_graph(graph);
        OK(PAPI_read(set, values));
        CHECK_EQUAL(values[1], (round + 1) * 200 * 800LL * FMAS_PER_WARP * 2);
        CHECK_EQUAL(stderr_count("is rough (± "), round > 0);
    }
    OK(PAPI_stop(set, NULL));
    PAPI_shutdown();
}
