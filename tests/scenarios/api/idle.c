/* Calls that follow no GPU work touch no hardware, and every other one does. */
#include "controls.h"
#include "files.h"

static void make_harmless_calls(void)
{
    CUcontext context = current_context();
    OK(DRIVER(cuCtxPushCurrent)(context) || DRIVER(cuCtxPopCurrent)(&context));
    OK(DRIVER(cuDevicePrimaryCtxRetain)(&context, 0) || DRIVER(cuDevicePrimaryCtxRelease)(0));
    gpu_synchronize();
}

static void check_idle_calls(const char *event, long long per_warp)
{
    set_up();
    cuptie_control_t control = STARTED(event), other = CREATED(event);
    launch_warps(800);
    CHECK_EQUAL(value(control), 800 * per_warp);
    int calls = hardware_calls();
    for (int round = 0; round < 100; round++) {
        make_harmless_calls();
        CHECK_EQUAL(value(control), 800 * per_warp);
        OK(cuptie_control_start(other) || cuptie_control_reset(other));
        CHECK_EQUAL(value(other), 0);
        OK(cuptie_control_stop(other));
    }
    OK(cuptie_control_reset(control));
    CHECK_EQUAL(value(control), 0);
    OK(cuptie_control_stop(control) || cuptie_control_start(other));
    CHECK_EQUAL(hardware_calls(), calls);
    launch_warps(80);
    CHECK_EQUAL(value(other), 80 * per_warp);
    CHECK_EQUAL(value(control), 0);
    CHECK(hardware_calls() > calls || !is_simulated());
}

SCENARIO(idle_calls_touch_no_hardware, FULL_SPEED)
{
    check_idle_calls(WARPS, 1);
}

SCENARIO(idle_calls_touch_no_sass_counter, FULL_SPEED)
{
    check_idle_calls("flops_fp32", 2 * FMAS_PER_WARP);
}

SCENARIO(idle_reads_of_two_gpus_touch_no_hardware, SIMULATOR | FULL_SPEED)
{
    setenv("SIM_GPUS", "GH100,GH100", 1);
    set_up();
    cuptie_control_t control = STARTED(WARPS, WARPS ":device=1");
    gpu_select(1);
    launch_warps(80);
    CHECK_EQUAL(value_at(control, 1), 80);
    int calls = hardware_calls();
    CHECK_EQUAL(value_at(control, 1), 80);
    CHECK_EQUAL(hardware_calls(), calls);
    launch_warps(8);
    CHECK_EQUAL(value_at(control, 1), 88);
}

static void *launch_a_kernel(void *unused)
{
    gpu_select(0);
    launch_warps(8);
    return unused;
}

SCENARIO(work_between_idle_reads_is_in_the_next_one, ANYWHERE)
{
    set_up();
    CUgraphExec graph = new_graph(80);
    cuptie_control_t control = STARTED(WARPS), other = STARTED(WARPS);
    CHECK_EQUAL(value(control) + value(control), 0);
    launch_graph(graph);
    CHECK_EQUAL(value(control) + value(control), 2 * 80);
    in_thread(launch_a_kernel, NULL);
    /* This leaves the kernel's counts uncollected, with no work after it. */
    OK(cuptie_control_reset(other));
    CHECK_EQUAL(value(control), 88);
    CHECK_EQUAL(value(other), 0);
}

SCENARIO(a_call_of_a_later_driver_counts_as_work, SIMULATOR)
{
    const unsigned later_ids[] = {1000, 4000};
    set_up();
    cuptie_control_t control = STARTED(WARPS);
    for (int index = 0; index < 2; index++) {
        DRIVER(sim_launch_through)(later_ids[index]);
        CHECK_EQUAL(value(control) + value(control), 2 * 8 * index);
        launch_warps(8);
        CHECK_EQUAL(value(control), 8 * (index + 1));
    }
}

SCENARIO(reads_are_real_under_a_driver_that_is_newer_than_cupti, SIMULATOR)
{
    setenv("SIM_DRIVER", "13010", 1);
    set_up();
    cuptie_control_t control = STARTED(WARPS);
    DRIVER(sim_hide_launches)();
    CHECK_EQUAL(value(control) + value(control), 0);
    launch_warps(8);
    CHECK_EQUAL(value(control), 8);
}

SCENARIO(idle_calls_are_skipped_on_request_under_a_newer_driver, SIMULATOR | FULL_SPEED)
{
    setenv("SIM_DRIVER", "13010", 1);
    setenv("CUPTIE_SKIP_IDLE_READS", "on", 1);
    check_idle_calls(WARPS, 1);
}

SCENARIO(only_the_first_lookup_of_a_kernel_counts_as_work, SIMULATOR | FULL_SPEED)
{
    CUfunction function;
    set_up();
    cuptie_control_t control = STARTED(WARPS);
    for (int round = 0; round < 4; round++) {
        CHECK_EQUAL(value(control), 0);
        int calls = hardware_calls();
        OK(DRIVER(cuKernelGetFunction)(&function, (CUkernel)gpu_kernel(round % 2 ? "fma32" : "fma64")));
        CHECK_EQUAL(value(control), 0);
        CHECK_EQUAL(hardware_calls() > calls, round < 2);
    }
}

/* The host's page faults take the pages off the GPU, with no driver call. */
static void check_managed_memory(int is_allocated_first)
{
    enum { BYTES = 256 << 20 };
    CUdeviceptr memory;
    set_up();
    if (is_allocated_first)
        OK(DRIVER(cuMemAllocManaged)(&memory, BYTES, CU_MEM_ATTACH_GLOBAL));
    cuptie_control_t control = STARTED("dram__bytes_read.sum");
    if (!is_allocated_first)
        OK(DRIVER(cuMemAllocManaged)(&memory, BYTES, CU_MEM_ATTACH_GLOBAL));
    if (!is_simulated())
        OK(DRIVER(cuMemsetD32)(memory, 1, BYTES / 4));
    long long before = value(control);
    int calls = hardware_calls();
    if (!is_simulated())
        memset((void *)memory, 0, BYTES);
    long long moved = value(control) - before;
    CHECK(is_simulated() ? hardware_calls() > calls : moved > BYTES / 2);
}

SCENARIO(memory_traffic_is_read_for_real_after_a_managed_allocation, ANYWHERE)
{
    check_managed_memory(0);
}

SCENARIO(memory_traffic_is_read_for_real_with_managed_memory_from_before_the_start, ANYWHERE)
{
    check_managed_memory(1);
}

SCENARIO(a_metric_that_advances_while_idle_is_read_for_real, ANYWHERE)
{
    set_up();
    cuptie_control_t control = STARTED(WARPS, "sm__cycles_elapsed.max");
    launch_warps(8);
    long long earlier = value_at(control, 1);
    for (int read = 0; read < 3; read++) {
        usleep(2000);
        long long later = value_at(control, 1);
        CHECK(later > earlier);
        earlier = later;
    }
}

SCENARIO(beside_a_tracer_reads_are_real, SIMULATOR)
{
    set_up();
    CHECK(tracer_take_slot(NULL));
    cuptie_control_t control = STARTED(WARPS);
    CHECK_EQUAL(value(control) + value(control), 0);
    launch_warps(8);
    CHECK_EQUAL(value(control), 8);
    launch_warps(80);
    CHECK_EQUAL(value(control), 88);
}

/* cuptie cannot intercept a tool that looked cuptiSubscribe up before cuptie was loaded. */
SCENARIO(a_tracer_that_gives_no_notice_is_kept_out_only_by_a_run_of_reads, FULL_SPEED)
{
    gpu_select(0);
    load_cupti_first();
    CHECK(is_slot_free());
    set_up();
    cuptie_control_t control = CREATED(WARPS);
    CHECK(is_slot_free());
    OK(cuptie_control_start(control));
    CHECK(is_slot_free());
    launch_warps(8);
    CHECK_EQUAL(value(control), 8);
    CHECK(is_slot_free());
    CHECK_EQUAL(value(control), 8);
    /* Reads that touch no hardware keep the slot too. */
    int calls = hardware_calls();
    for (int read = 0; read < 30; read++, usleep(50000))
        CHECK_EQUAL(value(control), 8);
    CHECK_EQUAL(hardware_calls(), calls);
    CHECK(!is_slot_free());
    for (double began = seconds(); !is_slot_free(); usleep(10000))
        CHECK(seconds() - began < 30);
    launch_warps(80);
    CHECK_EQUAL(value(control), 88);
}

static void check_empty_regions(const char *event, long long per_warp)
{
    enter_scratch_folder();
    setenv("CUPTIE_EVENTS", event, 1);
    gpu_select(0);
    OK(cuptie_region_begin("outer"));
    int calls = hardware_calls();
    OK(cuptie_region_begin("inner"));
    CHECK_EQUAL(hardware_calls(), calls);
    launch_warps(800);
    OK(cuptie_region_end("inner"));
    calls = hardware_calls();
    OK(cuptie_region_end("outer"));
    for (int round = 0; round < 100; round++)
        OK(cuptie_region_begin("empty") || cuptie_region_end("empty"));
    OK(cuptie_region_begin("inner"));
    CHECK_EQUAL(hardware_calls(), calls);
    launch_warps(80);
    OK(cuptie_region_end("inner"));
    calls = hardware_calls();
    OK(cuptie_region_begin("empty") || cuptie_region_end("empty"));
    CHECK_EQUAL(hardware_calls(), calls);
    launch_warps(8);
    OK(cuptie_region_begin("empty") || cuptie_region_end("empty"));

    OK(cuptie_region_write("regions.csv"));
    const long long warps[] = {800, 880, 0};
    for (int row = 0; row < 3; row++)
        CHECK_EQUAL(csv_number("regions.csv", row, "value"), warps[row] * per_warp);
    CHECK_EQUAL(csv_number("regions.csv", 2, "calls"), 102);
}

SCENARIO(edges_of_regions_with_no_work_between_share_one_cut, FULL_SPEED)
{
    check_empty_regions(WARPS, 1);
}

SCENARIO(edges_of_sass_regions_with_no_work_between_share_one_cut, FULL_SPEED)
{
    check_empty_regions(FMAS, FMAS_PER_WARP);
}

SCENARIO(a_kernel_after_a_sass_region_is_outside_any_range, SIMULATOR)
{
    enter_scratch_folder();
    setenv("CUPTIE_EVENTS", FMAS, 1);
    setenv("CUPTIE_BACKEND", "range", 1);
    gpu_select(0);
    OK(cuptie_region_begin("empty") || cuptie_region_end("empty"));
    CHECK_EQUAL(DRIVER(sim_calls)("cuptiRangeProfilerPushRange"), DRIVER(sim_calls)("cuptiRangeProfilerPopRange") + 1);
    launch_warps(8);
    CHECK_EQUAL(DRIVER(sim_calls)("cuptiRangeProfilerPushRange"), DRIVER(sim_calls)("cuptiRangeProfilerPopRange"));
}

SCENARIO(regions_with_work_between_them_cost_one_range_each, SIMULATOR)
{
    enum { CALLS = 30 };
    enter_scratch_folder();
    setenv("CUPTIE_EVENTS", WARPS, 1);
    setenv("CUPTIE_BACKEND", "range", 1);
    gpu_select(0);
    for (int call = 0; call < CALLS; call++) {
        OK(cuptie_region_begin("kernel"));
        launch_warps(8);
        OK(cuptie_region_end("kernel"));
        if (call % 2 == 0)
            launch_warps(8);
    }
    CHECK_EQUAL(DRIVER(sim_calls)("cuptiRangeProfilerPushRange"), CALLS + 1);
}
