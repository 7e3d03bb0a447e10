/* Multiplexed controls. */
#include "controls.h"

#define MULTIPLEXED(...) multiplexed(NAMES(__VA_ARGS__))
#define INSTRUCTIONS "smsp__inst_executed.sum"

static cuptie_control_t multiplexed(const char **names, unsigned count)
{
    cuptie_control_t control;
    OK(cuptie_control_create_multiplexed(names, count, &control));
    return control;
}

static cuptie_estimate_t estimate_at(cuptie_control_t control, int index)
{
    cuptie_estimate_t estimates[CUPTIE_MAX_EVENTS];
    OK(cuptie_control_estimates(control, estimates));
    return estimates[index];
}

static double real_at(cuptie_control_t control, int index)
{
    double values[CUPTIE_MAX_EVENTS];
    OK(cuptie_control_read_double(control, values));
    return values[index];
}

static void launch_often(int launches, int warps)
{
    for (int launch = 0; launch < launches; launch++)
        launch_warps(warps);
}

static void finish(cuptie_control_t control)
{
    OK(cuptie_control_destroy(&control) || cuptie_shutdown());
    if (is_simulated())
        CHECK_EQUAL(DRIVER(sim_subscribers)(), 0);
}

SCENARIO(multiplexing_scales_each_launch_size_by_its_own_launches, FULL_SPEED)
{
    set_up();
    cuptie_control_t control = started(MULTIPLEXED(WARPS, FMAS, "flops_fp32:scale=0.5"));
    for (int round = 0; round < 500; round++) {
        launch_warps(800);
        launch_often(3, 8);
    }
    CHECK_EQUAL(value(control), 500 * 824);
    CHECK_EQUAL(value_at(control, 1), 500LL * 824 * FMAS_PER_WARP);
    CHECK_EQUAL(value_at(control, 2), 500LL * 824 * FMAS_PER_WARP);
    for (int index = 0; index < 2; index++) {
        cuptie_estimate_t estimate = estimate_at(control, index);
        CHECK_EQUAL(estimate.launches, 2000);
        CHECK(estimate.measured >= 4 && estimate.measured < 1000 && estimate.left_out == 0);
    }
    OK(cuptie_control_stop(control));
    launch_warps(800);
    CHECK_EQUAL(value(control), 500 * 824);
    finish(control);
}

SCENARIO(multiplexing_sets_the_counters_up_once, SIMULATOR)
{
    int word = 0;
    CUdeviceptr memory;
    set_up();
    OK(DRIVER(cuMemAlloc_v2)(&memory, sizeof word));
    cuptie_control_t control = started(MULTIPLEXED(WARPS, FMAS, "lts__t_sector_hit_rate.pct"));
    for (int warps = 8; warps <= 160; warps += 8) {
        launch_warps(warps);
        OK(DRIVER(cuMemcpyHtoD_v2)(memory, &word, sizeof word) || DRIVER(cuMemsetD32_v2)(memory, 0, 1));
    }
    for (int round = 1; round < 30; round++)
        for (int warps = 8; warps <= 160; warps += 8)
            launch_warps(warps);
    CHECK_EQUAL(value(control), 30 * 1680);
    CHECK_EQUAL(value_at(control, 1), 30LL * 1680 * FMAS_PER_WARP);
    CHECK(estimate_at(control, 2).left_out == 0);
    CHECK_EQUAL(DRIVER(sim_calls)("cuptiRangeProfilerEnable"), 1);
    finish(control);
}

SCENARIO(few_of_many_multiplexed_reads_stop_the_counters, SIMULATOR | FULL_SPEED)
{
    set_up();
    cuptie_control_t control = started(MULTIPLEXED(WARPS, FMAS));
    for (long long launches = 1; launches <= 1000; launches++) {
        launch_warps(800);
        CHECK_EQUAL(value(control), 800 * launches);
    }
    CHECK_EQUAL(value_at(control, 1), 1000LL * 800 * FMAS_PER_WARP);
    /* A collection stops each of the two passes. */
    CHECK(DRIVER(sim_calls)("cuptiRangeProfilerStop") < 2 * 100);
    finish(control);
}

SCENARIO(multiplexing_notices_a_change_of_work_without_any_read, ANYWHERE | FULL_SPEED)
{
    setenv("SIM_FMA_NANOSECONDS", "1", 1);
    set_up();
    cuptie_control_t control = started(MULTIPLEXED(FMAS));
    for (int launch = 0; launch < 2000; launch++)
        gpu_fma32(10, 32, launch < 200 ? 5000 : 20000);
    CHECK_NEAR(real_at(control, 0), 320.0 * (200 * 5000 + 1800 * 20000), 0.1);
    finish(control);
}

SCENARIO(multiplexing_counts_no_instructions_of_its_own_tracing, ANYWHERE)
{
    set_up();
    cuptie_control_t exact = STARTED(INSTRUCTIONS);
    launch_warps(800);
    long long each = value(exact);
    OK(cuptie_control_destroy(&exact));
    cuptie_control_t control = started(MULTIPLEXED(INSTRUCTIONS, FMAS));
    launch_often(100, 800);
    CHECK(each > 800 * 100);
    CHECK_EQUAL(value(control), 100 * each);
    finish(control);
}

static void check_inside(cuptie_control_t control, int index, double truth)
{
    double error = fabs(real_at(control, index) - truth);
    CHECK(error <= estimate_at(control, index).uncertainty && estimate_at(control, index).left_out == 0);
}

SCENARIO(a_kernel_that_ran_too_seldom_for_a_sample_is_extrapolated, ANYWHERE)
{
    set_up();
    cuptie_control_t control = started(MULTIPLEXED(FMAS, WARPS));
    CHECK(real_at(control, 0) == 0);
    launch_warps(800);
    check_inside(control, 0, 800.0 * FMAS_PER_WARP);
    CHECK(estimate_at(control, 0).measured == 0 && stderr_count("is rough") == 1);
    CHECK_EQUAL(value_at(control, 1), 800);
    CHECK(estimate_at(control, 1).uncertainty == 0);
    launch_often(3, 800);
    CHECK_EQUAL(value(control), 4 * 800 * FMAS_PER_WARP);
    cuptie_estimate_t estimate = estimate_at(control, 0);
    CHECK(estimate.measured > 0 && estimate.uncertainty > 0 && estimate.uncertainty < 0.1 * value(control));
    finish(control);
}

SCENARIO(a_read_has_the_sass_sample_that_came_just_before_it, ANYWHERE)
{
    setenv("SIM_FMA_NANOSECONDS", "10", 1);
    set_up();
    cuptie_control_t control = started(MULTIPLEXED(FMAS, WARPS));
    for (int launch = 0; launch < 3; launch++)
        gpu_fma32(100, 256, 100);
    check_inside(control, 0, 25600.0 * 300);
    gpu_fma32(100, 256, 20000);
    check_inside(control, 0, 25600.0 * 20300);
    finish(control);
}

SCENARIO(a_first_sample_still_counts_where_times_cannot_tell_launches_apart, SIMULATOR)
{
    setenv("SIM_FMA_NANOSECONDS", "10", 1);
    set_up();
    cuptie_control_t control = MULTIPLEXED(FMAS, WARPS);
    for (int round = 0; round < 4; round++) {
        OK(cuptie_control_start(control));
        gpu_fma32(1000, 256, 100);
        gpu_fma32(1, 256, 3000);
        gpu_fma32(1000, 256, 1);
        OK(cuptie_control_stop(control));
        check_inside(control, 0, 256.0 * (1000 * 101 + 3000));
    }
    finish(control);
}

SCENARIO(a_reset_to_the_last_read_keeps_the_uncertainty_of_that_read, ANYWHERE)
{
    set_up();
    cuptie_control_t control = started(MULTIPLEXED(FMAS, WARPS));
    for (int round = 0; round < 5; round++) {
        gpu_fma32(100, 256, 1000);
        check_inside(control, 0, 25600.0 * 1000);
        OK(cuptie_control_reset_to_last_read(control));
    }
    finish(control);
}

SCENARIO(each_start_of_a_multiplexed_set_has_its_own_work, ANYWHERE)
{
    set_up();
    cuptie_control_t control = MULTIPLEXED(FMAS);
    for (int fmas = 100; fmas <= 10000; fmas *= 10) {
        OK(cuptie_control_start(control));
        for (int launch = 0; launch < 100; launch++)
            gpu_fma32(1, 256, fmas);
        OK(cuptie_control_stop(control));
        check_inside(control, 0, 100.0 * 256 * fmas);
        CHECK_NEAR(real_at(control, 0), 100.0 * 256 * fmas, 0.05);
    }
    finish(control);
}

SCENARIO(multiplexed_arithmetic_follows_the_threads_in_each_warp, ANYWHERE)
{
    set_up();
    cuptie_control_t control = started(MULTIPLEXED(FMAS, BLOCKS));
    for (int launch = 0; launch < 5; launch++)
        gpu_fma32(1, 1, 1000);
    for (int launch = 0; launch < 200; launch++)
        gpu_fma32(launch < 100 ? 128 : 4, launch < 100 ? 32 : 1024, 1000);
    check_inside(control, 0, 1000.0 * (5 + 200 * 4096));
    CHECK_NEAR(real_at(control, 0), 1000.0 * 200 * 4096, 0.05);
    CHECK_EQUAL(value_at(control, 1), 5 + 100 * 128 + 100 * 4);
    finish(control);
}

SCENARIO(a_multiplexed_read_has_new_work_after_many_reads, SIMULATOR)
{
    set_up();
    cuptie_control_t control = started(MULTIPLEXED("dram__bytes_read.sum"));
    CUgraphExec small = new_graph(8), large = new_graph(8000);
    for (int round = 0; round < 2000; round++) {
        launch_graph(small);
        OK(try_read(control));
    }
    launch_graph(large);
    CHECK_EQUAL(value(control), 32 * (2000 + 1000));
    CHECK(DRIVER(sim_calls)("cuptiRangeProfilerStop") < 1000);
    finish(control);
}

SCENARIO(a_kernel_whose_records_were_dropped_keeps_its_share_of_the_bulk_count, SIMULATOR)
{
    set_up();
    cuptie_control_t control = started(MULTIPLEXED("dram__bytes_read.sum"));
    launch_often(20, 8);
    DRIVER(sim_drop_records)(1);
    for (int launch = 0; launch < 5; launch++)
        gpu_fma64(1000, 32, 1);
    CHECK(try_read(control));
    CHECK_EQUAL(value(control), 32 * (20 + 5000));
    finish(control);
}

SCENARIO(launches_without_a_callback_are_in_the_bulk_count, SIMULATOR)
{
    set_up();
    cuptie_control_t control = started(MULTIPLEXED(WARPS, BLOCKS));
    launch_often(20, 8);
    DRIVER(sim_hide_launches)();
    for (int launch = 0; launch < 20; launch++)
        gpu_fma64(100, 32, 100);
    OK(cuptie_control_stop(control));
    CHECK_EQUAL(value_at(control, 0), 20 * 108);
    CHECK_EQUAL(value_at(control, 1), 20 * 101);
    CHECK(estimate_at(control, 1).launches == 40 && estimate_at(control, 1).uncertainty == 0);
    finish(control);
}

SCENARIO(samples_outlast_the_unloading_of_a_module, SIMULATOR)
{
    set_up();
    cuptie_control_t control = started(MULTIPLEXED(WARPS, FMAS));
    for (int round = 0; round < 200; round++) {
        CUmodule module;
        launch_often(2, 800);
        OK(DRIVER(cuModuleLoadData)(&module, ".visible .entry empty_0() { ret; }") || DRIVER(cuModuleUnload)(module));
    }
    CHECK_EQUAL(value_at(control, 1), 400LL * 800 * FMAS_PER_WARP);
    CHECK(estimate_at(control, 0).measured < 40);
    finish(control);
}

SCENARIO(multiplexed_samples_last_from_one_start_to_the_next, ANYWHERE)
{
    set_up();
    cuptie_control_t control = MULTIPLEXED(WARPS, FMAS);
    for (int round = 0; round < 4; round++) {
        OK(cuptie_control_start(control));
        launch_warps(800);
        OK(cuptie_control_stop(control));
    }
    CHECK_EQUAL(value(control), 800);
    CHECK_EQUAL(value_at(control, 1), 800 * FMAS_PER_WARP);
    OK(cuptie_control_start(control));
    launch_often(5, 800);
    OK(cuptie_control_reset(control));
    launch_often(2, 800);
    CHECK_EQUAL(value(control), 1600);
    if (is_simulated())
        CHECK_EQUAL(DRIVER(sim_calls)("cuptiRangeProfilerEnable"), 1);
    finish(control);
}

SCENARIO(a_metric_of_several_passes_is_multiplexed, ANYWHERE)
{
    set_up();
    cuptie_control_t control = started(MULTIPLEXED("lts__t_sector_hit_rate.pct", WARPS));
    launch_often(100, 800);
    double rate = real_at(control, 0);
    /* The simulator's is a block's 32 bytes over its 8 warps' 408 instructions each. */
    if (is_simulated())
        CHECK_NEAR(rate, 100.0 * 32 / (8 * 408), 1e-9);
    CHECK(rate > 0 && estimate_at(control, 0).measured > 0);
    CHECK_EQUAL(value_at(control, 1), 80000);
    finish(control);
}

SCENARIO(a_multiplexed_graph_has_its_arithmetic_from_the_pipes, ANYWHERE)
{
    set_up();
    cuptie_control_t control = started(MULTIPLEXED(WARPS, FMAS, INSTRUCTIONS));
    CUgraphExec large = new_graph(800), small = new_graph(80);
    for (int round = 0; round < 50; round++) {
        launch_graph(large);
        launch_graph(small);
        /* Another graph leaves what is known of these two. */
        if (round == 48)
            new_graph(8);
    }
    CHECK_EQUAL(value(control), 50 * 880);
    check_inside(control, 1, 50.0 * 880 * FMAS_PER_WARP);
    CHECK(real_at(control, 2) > 50 * 880 * 100);
    launch_often(50, 8);
    CHECK_EQUAL(value(control), 50 * 888);
    check_inside(control, 1, 50.0 * 888 * FMAS_PER_WARP);
    CHECK_NEAR(real_at(control, 1), 50.0 * 888 * FMAS_PER_WARP, 0.05);
    finish(control);
}

SCENARIO(captured_and_refused_launches_are_not_multiplexed, FULL_SPEED)
{
    int fmas = 1;
    set_up();
    cuptie_control_t control = started(MULTIPLEXED(WARPS, FMAS));
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    for (int round = 0; round < 10; round++) {
        launch_warps(800);
        begin_capture(stream);
        OK(end_capture(stream));
        CHECK(DRIVER(cuLaunchKernel)(gpu_kernel("fma32"), 1, 1, 1, 2048, 1, 1, 0, NULL, (void *[]){&fmas}, NULL));
    }
    CHECK_EQUAL(value(control), 8000);
    CHECK_EQUAL(value_at(control, 1), 8000 * FMAS_PER_WARP);
    CHECK_EQUAL(estimate_at(control, 0).launches, 10);
    finish(control);
}

/* A measured waiter would hold the thread for its whole timeout. */
static void check_waiters_are_released(const char *kernel)
{
    unsigned long long timeout = 20e9;
    set_up();
    struct rendezvous rendezvous = new_rendezvous();
    cuptie_control_t control = started(MULTIPLEXED(WARPS, FMAS));
    double began = seconds();
    for (int round = 0; round < 3; round++) {
        gpu_launch(kernel, 1, 1, rendezvous.waiting, (void *[]){&rendezvous.flag, &timeout});
        launch_releaser(&rendezvous);
        gpu_synchronize();
        OK(DRIVER(cuMemsetD32)(rendezvous.flag, 0, 1));
        gpu_synchronize();
    }
    CHECK(seconds() - began < 20);
    /* The waiter's and the releaser's. */
    CHECK_EQUAL(value(control), 3 * 2);
    launch_often(100, 800);
    CHECK(!try_read(control) && estimate_at(control, 1).measured > 0);
    finish(control);
}

SCENARIO(a_measured_kernel_that_waits_for_a_later_one_costs_only_its_sample, ANYWHERE)
{
    check_waiters_are_released("wait_for_flag");
}

SCENARIO(multiplexing_never_measures_the_kernels_of_nccl, SIMULATOR)
{
    check_waiters_are_released("ncclDevKernel_wait");
}

SCENARIO(multiplexing_never_measures_the_kernels_that_the_user_names, ANYWHERE)
{
    setenv("CUPTIE_MULTIPLEX_EXCLUDE", "other, Wait_For", 1);
    check_waiters_are_released("wait_for_flag");
}

static void *launch_from_a_thread(void *warps)
{
    gpu_select(0);
    launch_often(300, *(int *)warps);
    return NULL;
}

SCENARIO(multiplexing_keeps_the_launches_of_threads_apart, ANYWHERE)
{
    int warps[] = {8, 80, 800};
    pthread_t threads[3];
    set_up();
    gpu_kernel("fma32");
    cuptie_control_t control = started(MULTIPLEXED(WARPS, FMAS));
    for (int index = 0; index < 3; index++)
        OK(pthread_create(&threads[index], NULL, launch_from_a_thread, &warps[index]));
    for (long long last = 0, reads = 0; reads < 20; reads++) {
        long long now = value(control);
        CHECK(now >= last);
        last = now;
    }
    for (int index = 0; index < 3; index++)
        OK(pthread_join(threads[index], NULL));
    /* A thread may have ended while no launch could be measured. */
    for (double began = seconds(); !try_read(control) && estimate_at(control, 1).left_out > 0;) {
        CHECK(seconds() - began < 60);
        for (int index = 0; index < 3; index++)
            launch_warps(warps[index]);
    }
    long long rounds = estimate_at(control, 0).launches / 3;
    CHECK(rounds >= 300);
    CHECK_EQUAL(value(control), rounds * 888);
    CHECK_EQUAL(value_at(control, 1), rounds * 888 * FMAS_PER_WARP);
    finish(control);
}

static atomic_int may_launch = 1;

static void *launch_until_told(void *unused)
{
    gpu_select(0);
    for (int launch = 0; may_launch; launch++)
        launch_warps(8 + 8 * (launch % 500));
    return unused;
}

SCENARIO(multiplexing_starts_and_stops_while_another_thread_launches, FULL_SPEED)
{
    pthread_t thread;
    set_up();
    gpu_kernel("fma32");
    cuptie_control_t control = MULTIPLEXED(WARPS, FMAS);
    OK(pthread_create(&thread, NULL, launch_until_told, NULL));
    for (int round = 0; round < 20; round++) {
        OK(cuptie_control_start(control));
        usleep(2000);
        OK(cuptie_control_stop(control));
    }
    may_launch = 0;
    OK(pthread_join(thread, NULL));
    finish(control);
}

SCENARIO(multiplexed_sets_share_a_gpu_and_exclude_exact_ones, ANYWHERE)
{
    set_up();
    cuptie_control_t exact = STARTED(WARPS), both = MULTIPLEXED(WARPS, FMAS);
    cuptie_control_t part = MULTIPLEXED(FMAS), other = MULTIPLEXED(BLOCKS);
    REFUSED(cuptie_control_start(both), CUPTIE_ECNFLCT, "an exact event set");
    REFUSED(cuptie_control_estimates(exact, (cuptie_estimate_t[1]){0}), CUPTIE_EINVAL, "not multiplexed");
    OK(cuptie_control_stop(exact) || cuptie_control_start(both));
    REFUSED(cuptie_control_start(exact), CUPTIE_ECNFLCT, "multiplexing");
    REFUSED(cuptie_control_start(other), CUPTIE_ECNFLCT, "multiplexing other events");
    launch_often(10, 800);
    OK(cuptie_control_start(part));
    launch_often(5, 800);
    CHECK_EQUAL(value(both), 15 * 800);
    CHECK_EQUAL(value(part), 5 * 800 * FMAS_PER_WARP);
    OK(cuptie_control_stop(both) || cuptie_control_stop(part) || cuptie_control_start(other));
    launch_often(10, 800);
    CHECK_EQUAL(value(other), 1000);
    CHECK_EQUAL(value(both), 15 * 800);
    OK(cuptie_control_stop(other));
    check_counts(exact);
    finish(both);
}

static cuptie_control_t latecomer;
static int latecomers_code;

static void *start_latecomer(void *unused)
{
    gpu_select(0);
    latecomers_code = cuptie_control_start(latecomer);
    return unused;
}

static void start_latecomer_on_another_thread(void)
{
    in_thread(start_latecomer, NULL);
}

/* `second` is started in the middle of the start of `first`, at its call of `function`. */
static void check_race(cuptie_control_t first, const char *function, cuptie_control_t second)
{
    latecomer = second;
    latecomers_code = CUPTIE_OK;
    DRIVER(sim_interrupt_function)(function, start_latecomer_on_another_thread);
    OK(cuptie_control_start(first));
    CHECK_EQUAL(latecomers_code, CUPTIE_ECNFLCT);
    OK(cuptie_control_stop(first));
}

SCENARIO(of_an_exact_and_a_multiplexed_set_started_at_once_only_one_starts, SIMULATOR)
{
    set_up();
    cuptie_control_t exact = CREATED(INSTRUCTIONS), estimated = MULTIPLEXED(INSTRUCTIONS, FMAS);
    check_race(exact, "cuDevicePrimaryCtxGetState", estimated);
    check_race(estimated, "cuptiActivityRegisterCallbacks", exact);
    OK(cuptie_control_destroy(&exact));
    finish(estimated);
}

SCENARIO(multiplexing_is_refused_without_the_slot, ANYWHERE)
{
    set_up();
    cuptie_control_t control = MULTIPLEXED(WARPS, FMAS);
    CHECK(tracer_take_slot(NULL));
    REFUSED(cuptie_control_start(control), CUPTIE_ECNFLCT, "multiplexing needs CUPTI's subscriber slot");
    tracer_unsubscribe();
    check_counts(control);
    finish(control);
}

SCENARIO(multiplexing_follows_each_gpu, SIMULATOR)
{
    setenv("SIM_GPUS", "GH100,GA100", 1);
    set_up();
    cuptie_control_t control = started(MULTIPLEXED(WARPS, FMAS, WARPS ":device=1", FMAS ":device=1"));
    for (int round = 0; round < 30; round++)
        for (int device = 0; device < 2; device++) {
            gpu_select(device);
            launch_warps(device ? 80 : 800);
        }
    CHECK_EQUAL(value_at(control, 0), 30 * 800);
    CHECK_EQUAL(value_at(control, 1), 30 * 800 * FMAS_PER_WARP);
    CHECK_EQUAL(value_at(control, 2), 30 * 80);
    CHECK_EQUAL(value_at(control, 3), 30 * 80 * FMAS_PER_WARP);
    finish(control);
}

SCENARIO(multiplexing_survives_a_device_reset, ANYWHERE)
{
    set_up();
    cuptie_control_t control = started(MULTIPLEXED(WARPS, FMAS));
    launch_often(2, 800);
    reset_device(0);
    gpu_select(0);
    launch_often(20, 80);
    CHECK_EQUAL(value(control), 3200);
    CHECK_EQUAL(value_at(control, 1), 3200 * FMAS_PER_WARP);
    finish(control);
}

SCENARIO(a_multiplexed_start_is_refused_without_permission, SIMULATOR)
{
    DRIVER(sim_deny_permission)(1);
    OK(cuptie_init());
    REFUSED(cuptie_control_start(MULTIPLEXED(WARPS, FMAS)), CUPTIE_EPERM, "NVreg_RestrictProfilingToAdminUsers");
}

SCENARIO(a_multiplexed_read_reports_counters_that_cannot_be_had, SIMULATOR)
{
    set_up();
    cuptie_control_t control = started(MULTIPLEXED(WARPS, FMAS));
    DRIVER(sim_deny_permission)(1);
    launch_often(10, 800);
    CHECK_EQUAL(try_read(control), CUPTIE_EPERM);
    CHECK(isnan(real_at(control, 1)));
    OK(cuptie_control_stop(control));
    finish(control);
}

SCENARIO(multiplexing_follows_a_kernel_whose_work_changes, ANYWHERE | FULL_SPEED)
{
    setenv("SIM_FMA_NANOSECONDS", "1", 1);
    set_up();
    cuptie_control_t control = started(MULTIPLEXED(WARPS, FMAS));
    double fmas = 0;
    for (int launch = 0; launch < 4000; launch++) {
        int each = launch < 1000 ? 10000 : 40000;
        gpu_fma32(10, 32, each);
        fmas += 320.0 * each;
        if (launch % 100 == 99)
            OK(try_read(control));
    }
    double error = fabs(real_at(control, 1) - fmas);
    CHECK_NEAR(real_at(control, 1), fmas, 0.05);
    CHECK(error <= estimate_at(control, 1).uncertainty);
    finish(control);
}

SCENARIO(a_multiplexed_set_may_run_into_the_exit, ANYWHERE | NO_LEAK_CHECK)
{
    set_up();
    cuptie_control_t control = started(MULTIPLEXED(WARPS, FMAS));
    launch_often(2, 800);
    CHECK_EQUAL(value(control), 1600);
    launch_warps(8);
}
