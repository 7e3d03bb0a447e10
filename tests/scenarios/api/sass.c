/* What sass counters cannot see gives an error, and never a count that is too low. */
#include <cupti.h>

#include "controls.h"

#define TRACED CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL

static void check_fmas_after_a_reset(cuptie_control_t control)
{
    OK(cuptie_control_reset(control));
    launch_warps(16);
    CHECK_EQUAL(value(control), 16 * FMAS_PER_WARP);
}

SCENARIO(sass_counters_count_where_the_range_profiler_loses_them, SIMULATOR)
{
    setenv("SIM_CUPTI", "130202", 1);
    unsetenv("CUPTIE_BACKEND");
    set_up();
    check_fmas_after_a_reset(STARTED(FMAS));
}

SCENARIO(a_range_profiler_that_loses_sass_counters_is_refused, SIMULATOR)
{
    setenv("SIM_CUPTI", "130301", 1);
    setenv("CUPTIE_BACKEND", "range", 1);
    CHECK(cuptie_init() != CUPTIE_OK);
    CHECK(strstr(cuptie_disabled_reason(), "reads 0 for sass counters in CUPTI 13.2 and 13.3"));
    CHECK(strstr(cuptie_disabled_reason(), "Unset CUPTIE_BACKEND to use the Profiler API"));
}

SCENARIO(sass_reads_fail_after_a_graph_that_hardware_counters_count, ANYWHERE)
{
    set_up();
    CUgraphExec graph = new_graph(80);
    cuptie_control_t control = STARTED(FMAS);
    check_fmas_after_a_reset(control);
    launch_graph(graph);
    REFUSED(try_read(control), CUPTIE_ECLOST, "a CUDA graph was launched");
    CHECK(strstr(last_error(), "Hardware counters"));
    check_fmas_after_a_reset(control);
    launch_graph(graph);
    REFUSED(cuptie_control_stop(control), CUPTIE_ECLOST, "a CUDA graph was launched");
    OK(cuptie_control_destroy(&control));
    control = STARTED(WARPS);
    launch_graph(graph);
    CHECK_EQUAL(value(control), 80);
}

SCENARIO(sass_counts_of_a_graph_built_meanwhile_reach_no_other_set, ANYWHERE)
{
    set_up();
    cuptie_control_t before = STARTED(FMAS), during = STARTED(FMAS);
    launch_warps(8);
    CUgraphExec graph = new_graph(80);
    launch_warps(8);
    CHECK_EQUAL(value(during), 16 * FMAS_PER_WARP);
    OK(cuptie_control_stop(before));
    launch_graph(graph);
    REFUSED(try_read(during), CUPTIE_ECLOST, "graph");
    CHECK_EQUAL(value(before), 16 * FMAS_PER_WARP);
}

SCENARIO(sass_reads_without_the_slot_fail_once_there_is_a_graph, ANYWHERE)
{
    set_up();
    CHECK(tracer_take_slot(NULL));
    cuptie_control_t control = STARTED(FMAS);
    check_fmas_after_a_reset(control);
    launch_graph(new_graph(80));
    REFUSED(try_read(control), CUPTIE_ECLOST, "has CUDA graphs");
}

SCENARIO(sass_reads_without_the_slot_know_of_a_graph_from_before_init, ANYWHERE)
{
    setenv("CUPTIE_CALLBACKS", "off", 1);
    gpu_select(0);
    CUgraphExec graph = new_graph(80);
    set_up();
    cuptie_control_t control = STARTED(FMAS);
    launch_graph(graph);
    REFUSED(try_read(control), CUPTIE_ECLOST, "has CUDA graphs");
}

static void lend(uint8_t **buffer, size_t *size, size_t *max_records)
{
    static _Alignas(8) uint8_t memory[1 << 20];
    *buffer = memory, *size = sizeof memory, *max_records = 0;
}

static void take_back(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size, size_t filled)
{
    (void)context, (void)stream, (void)buffer, (void)size, (void)filled;
}

SCENARIO(sass_reads_fail_under_a_tracer_that_came_first_until_it_stops, ANYWHERE)
{
    set_up();
    CHECK(tracer_take_slot(NULL));
    OK(CUPTI(cuptiActivityRegisterCallbacks)(lend, take_back));
    cuptie_control_t control = STARTED("flops_fp32");
    int earlier_launches = tracer_launches();
    OK(CUPTI(cuptiActivityEnable)(TRACED));
    for (int read = 0; read < 3; read++) {
        launch_warps(800);
        REFUSED(try_read(control), CUPTIE_ECLOST, "traces concurrent kernels");
        OK(cuptie_control_reset(control));
    }
    CHECK_EQUAL(stderr_count("traces concurrent kernels"), 1);
    /* The tracer's records have no kernel of cuptie's. */
    CHECK_EQUAL(tracer_launches() - earlier_launches, 3);
    OK(CUPTI(cuptiActivityDisable)(TRACED));
    OK(cuptie_control_reset(control));
    launch_warps(8);
    CHECK_EQUAL(value(control), 2 * 8 * FMAS_PER_WARP);
}

SCENARIO(sass_reads_fail_after_tracing_between_two_of_them, ANYWHERE)
{
    set_up();
    cuptie_control_t control = STARTED(FMAS);
    check_fmas_after_a_reset(control);
    OK(CUPTI(cuptiActivityRegisterCallbacks)(lend, take_back));
    OK(CUPTI(cuptiActivityEnable)(TRACED));
    launch_warps(800);
    OK(CUPTI(cuptiActivityDisable)(TRACED));
    launch_warps(8);
    REFUSED(try_read(control), CUPTIE_ECLOST, "traces concurrent kernels");
    check_fmas_after_a_reset(control);
}

SCENARIO(sass_reads_fail_under_a_tracer_that_looked_cupti_up_early, ANYWHERE)
{
    set_up();
    __auto_type enable = CUPTI(cuptiActivityEnable);
    OK(CUPTI(cuptiActivityRegisterCallbacks)(lend, take_back));
    cuptie_control_t control = STARTED("flops_fp16");
    launch_warps(8);
    OK(try_read(control));
    OK(enable(TRACED));
    launch_warps(8);
    REFUSED(try_read(control), CUPTIE_ECLOST, "traces concurrent kernels");
}

SCENARIO(sass_counters_are_blamed_for_a_kernels_fault, SIMULATOR)
{
    set_up();
    cuptie_control_t control = STARTED(FMAS);
    launch_warps(8);
    DRIVER(sim_fault_context)();
    REFUSED(try_read(control), CUPTIE_ESYS, "patching is the likely cause");
}
