/* When the default backend takes the sampler, and that its values mean what those of ranges do. */
#include <signal.h>
#include <sys/wait.h>

#include "controls.h"
#include "newcomer.h"

#define INSTRUCTIONS "smsp__inst_executed.sum"

SCENARIO(auto_samples_sums_and_takes_twins_to_fit_them, ANYWHERE)
{
    log_set_ups();
    set_up();
    launch_warps(8);
    cuptie_control_t control = STARTED(WARPS, BLOCKS, INSTRUCTIONS, OCCUPANCY, "sm__cycles_active.sum");
    long long instructions = 0;
    /* More than an image of samples holds. */
    for (int step = 1; step <= 600; step++) {
        launch_warps(824);
        CHECK_EQUAL(value(control), 824 * step);
        CHECK_EQUAL(value_at(control, 1), 103 * step);
        instructions = instructions ? instructions : value_at(control, 2);
        CHECK_EQUAL(value_at(control, 2), instructions * step);
    }
    CHECK(instructions > 824 * FMAS_PER_WARP / 32);
    CHECK(SAMPLER_SET_UPS() == 1 && RANGE_SET_UPS() == 0);
}

static void check_in_ranges(cuptie_control_t control, const char *reason)
{
    check_counts(control);
    CHECK(SAMPLER_SET_UPS() == 0 && stderr_count(reason) > 0);
    OK(cuptie_control_destroy(&control));
}

SCENARIO(auto_takes_ranges_for_other_events_and_for_the_programs_own_context, FULL_SPEED)
{
    log_set_ups();
    set_up();
    check_in_ranges(CREATED(WARPS, "sm__warps_launched.max"), "sm__warps_launched.max is no sum");
    check_in_ranges(CREATED(WARPS, "sm__ops_path_tensor_src_fp64.sum"), "fp64.sum is not among");
    new_context(0);
    check_in_ranges(CREATED(WARPS), "own making");
}

SCENARIO(auto_takes_ranges_if_another_process_is_there, ANYWHERE)
{
    log_set_ups();
    struct newcomer newcomer = new_newcomer();
    newcomer_arrives(newcomer);
    await_work(newcomer);
    set_up();
    check_in_ranges(CREATED(WARPS), "another process uses the GPU");
    dismiss(newcomer);
}

static const char *reason;

static void count_in_ranges(void)
{
    set_up();
    check_in_ranges(CREATED(WARPS), reason);
}

static void check_setting(const char *variable, const char *setting, const char *expected)
{
    reason = expected;
    setenv(variable, setting, 1);
    in_child(count_in_ranges);
    unsetenv(variable);
    OK(ftruncate(STDERR_FILENO, 0) || lseek(STDERR_FILENO, 0, SEEK_SET));
}

SCENARIO(auto_takes_ranges_if_ranks_will_share_the_gpu_or_it_cannot_tell, SIMULATOR)
{
    log_set_ups();
    setenv("SIM_GPUS", "GH100,GH100", 1);
    check_setting("OMPI_COMM_WORLD_LOCAL_SIZE", "3", "more ranks than GPUs");
    check_setting("SLURM_STEP_TASKS_PER_NODE", "4(x2),1", "more ranks than GPUs");
    check_setting("SIM_NO_NVML", "1", "nvmlInit");
    check_setting("SIM_MIG", "3g.40gb", "MIG");
    /* Each rank sees one of the node's GPUs. */
    setenv("SLURM_STEP_TASKS_PER_NODE", "4(x2)", 1);
    setenv("SLURM_GPUS_ON_NODE", "4", 1);
    set_up();
    check_counts(CREATED(WARPS));
    CHECK_EQUAL(SAMPLER_SET_UPS(), 1);
}

SCENARIO(auto_takes_ranges_if_the_sampler_does_not_begin, SIMULATOR)
{
    log_set_ups();
    set_up();
    DRIVER(sim_fail_function)("NVPW_GPU_PeriodicSampler_StartSampling");
    check_in_ranges(CREATED(WARPS), "StartSampling failed");
}

SCENARIO(auto_samples_the_right_gpu_whatever_their_order, SIMULATOR)
{
    log_set_ups();
    setenv("SIM_GPUS", "GH100,GH100,GA100", 1);
    setenv("CUDA_VISIBLE_DEVICES", "2,0", 1);
    set_up();
    cuptie_control_t control = STARTED(WARPS, WARPS ":device=1");
    launch_warps(8);
    gpu_select(1);
    launch_warps(80);
    CHECK(value(control) == 8 && value_at(control, 1) == 80);
    CHECK(SAMPLER_SET_UPS() == 2 && RANGE_SET_UPS() == 0);
}

SCENARIO(auto_leaves_its_cuts_out_of_elapsed_time, SIMULATOR | FULL_SPEED)
{
    enum { READS = 10, CUT_MICROSECONDS = 50000 };
    double values[3];
    log_set_ups();
    set_up();
    cuptie_control_t control = STARTED(WARPS, "gpu__time_duration.sum", WARPS ".per_second");
    DRIVER(sim_set_stop_microseconds)(CUT_MICROSECONDS);
    double began = seconds();
    OK(cuptie_control_reset(control));
    for (int read = 0; read < READS; read++) {
        launch_warps(8);
        usleep(1000);
        OK(cuptie_control_read_double(control, values));
    }
    CHECK(values[1] >= READS * 0.999e6 && values[1] * 1e-9 <= seconds() - began - READS * CUT_MICROSECONDS * 1e-6);
    CHECK_NEAR(values[2] * values[1] * 1e-9, 8 * READS, 1e-6);
    CHECK_EQUAL(RANGE_SET_UPS(), 0);
}

SCENARIO(auto_loses_nothing_in_a_device_reset_that_it_does_not_see, FULL_SPEED)
{
    log_set_ups();
    setenv("CUPTIE_CALLBACKS", "off", 1);
    set_up();
    cuptie_control_t control = STARTED(WARPS);
    launch_warps(800);
    gpu_synchronize();
    reset_device(0);
    CHECK_EQUAL(value(control), 800);
    gpu_select(0);
    gpu_fma32(10, 256, 1000000);
    CHECK_EQUAL(value(control), 880);
    OK(cuptie_control_stop(control));
    check_counts(control);
    CHECK_EQUAL(stderr_count("second CUDA context") + RANGE_SET_UPS(), 0);
}

SCENARIO(auto_takes_its_own_context_for_no_other_after_a_copy, FULL_SPEED)
{
    static char host[1 << 20];
    CUdeviceptr memory;
    setenv("CUPTIE_CALLBACKS", "off", 1);
    log_set_ups();
    set_up();
    OK(DRIVER(cuMemAlloc)(&memory, sizeof host));
    OK(DRIVER(cuMemcpyHtoD)(memory, host, sizeof host));
    gpu_synchronize();
    cuptie_control_t control = STARTED(WARPS);
    launch_warps(800);
    CHECK_EQUAL(value(control), 800);
    CHECK(SAMPLER_SET_UPS() == 1 && stderr_count("second CUDA context") == 0);
}

static long long count_beside_a_second_context(void)
{
    log_set_ups();
    set_up();
    CUcontext primary = current_context();
    cuptie_control_t control = STARTED(WARPS);
    launch_warps(8);
    new_context(0);
    launch_warps(8000);
    gpu_synchronize();
    OK(DRIVER(cuCtxSetCurrent)(primary));
    launch_warps(80);
    return value(control);
}

SCENARIO(auto_keeps_a_second_context_out, FULL_SPEED)
{
    CHECK_EQUAL(count_beside_a_second_context(), 88);
    CHECK(SAMPLER_SET_UPS() == 1 && stderr_count("second CUDA context") == 0);
}

SCENARIO(auto_says_that_it_has_counted_a_second_context_without_the_slot, FULL_SPEED)
{
    setenv("CUPTIE_CALLBACKS", "off", 1);
    CHECK_EQUAL(count_beside_a_second_context(), 8088);
    CHECK_EQUAL(stderr_count("second CUDA context"), 1);
}

/* About 10 ms at the full issue rate. Returns its warps. */
static int launch_busy_kernel(void)
{
    gpu_fma32(4224, 256, 200000);
    return 4224 * 8;
}

SCENARIO(auto_hands_over_once_decoding_costs_more_than_reads_save, FULL_SPEED)
{
    log_set_ups();
    set_up();
    cuptie_control_t control = STARTED(FIVE_METRICS);
    long long warps = 0;
    for (double began = seconds(); RANGE_SET_UPS() == 0; usleep(is_simulated() ? 50000 : 0)) {
        warps += launch_busy_kernel();
        gpu_synchronize();
        CHECK(seconds() - began < 30);
    }
    warps += launch_busy_kernel();
    CHECK_EQUAL(value(control), warps);
    CHECK_EQUAL(SAMPLER_SET_UPS(), 1);
}

static void count_across_suspensions(void)
{
    set_up();
    cuptie_control_t control = STARTED(FIVE_METRICS);
    launch_warps(800);
    raise(SIGSTOP);
    launch_warps(8);
    CHECK_EQUAL(value(control), 808);

    gpu_fma32(4224, 256, 30000000);
    raise(SIGSTOP);
    REFUSED(try_read(control), CUPTIE_ECLOST, "overflowed");
    OK(cuptie_control_reset(control));
    launch_warps(80);
    CHECK_EQUAL(value(control), 80);
}

SCENARIO(auto_survives_a_suspension_and_reports_an_overflow_in_one, FULL_SPEED)
{
    log_set_ups();
    pid_t child = fork();
    if (child == 0) {
        count_across_suspensions();
        exit(EXIT_SUCCESS);
    }
    for (int round = 1, status; round <= 2; round++) {
        CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
        usleep(600000 * round);
        OK(kill(child, SIGCONT));
    }
    await_child(child);
}
