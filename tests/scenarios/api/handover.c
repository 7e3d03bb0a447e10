/* The sampler hands over to ranges when another process arrives, or a set needs other events. */
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/wait.h>

#include "controls.h"
#include "files.h"
#include "newcomer.h"

#define DOUBT "may hold another process's kernels"

static int reads_meanwhile;

/* Launches until the newcomer has worked for a while. Returns the warps. */
static long long work_beside(struct newcomer newcomer, cuptie_control_t control)
{
    long long warps = 0;
    newcomer_arrives(newcomer);
    for (int later_kernels = 0; later_kernels < 10; later_kernels += has_worked(newcomer), usleep(500)) {
        launch_warps(800);
        warps += 800;
        if (reads_meanwhile)
            CHECK_EQUAL(value(control), warps);
    }
    return warps;
}

static void count_while_a_process_arrives(void)
{
    struct newcomer newcomer = new_newcomer();
    set_up();
    launch_warps(8);
    int set_ups = SAMPLER_SET_UPS();
    cuptie_control_t control = STARTED(WARPS, "dram__bytes_read.sum");
    CHECK_EQUAL(SAMPLER_SET_UPS(), set_ups + 1);
    long long warps = work_beside(newcomer, control);
    CHECK_EQUAL(value(control), warps);
    dismiss(newcomer);
}

static void check_arrivals(int rounds)
{
    log_set_ups();
    for (int round = 0; round < rounds; round++) {
        reads_meanwhile = round % 2;
        OK(ftruncate(STDERR_FILENO, 0) || lseek(STDERR_FILENO, 0, SEEK_SET));
        in_child(count_while_a_process_arrives);
    }
}

SCENARIO(a_process_that_arrives_adds_and_takes_no_warp, FULL_SPEED)
{
    check_arrivals(2);
}

SCENARIO(soak_of_forty_arrivals_with_and_without_reads, FULL_SPEED | ON_REQUEST)
{
    check_arrivals(40);
}

SCENARIO(a_process_that_arrives_beside_a_tracer_is_kept_out_by_the_next_read, FULL_SPEED)
{
    log_set_ups();
    struct newcomer newcomer = new_newcomer();
    set_up();
    CHECK(tracer_take_slot(NULL));
    launch_warps(8);
    reads_meanwhile = 1;
    work_beside(newcomer, STARTED(WARPS));
    CHECK(SAMPLER_SET_UPS() == 1 && RANGE_SET_UPS() == 1);
    dismiss(newcomer);
}

static void check_doubt_and_recovery(cuptie_control_t control)
{
    REFUSED(try_read(control), CUPTIE_ECLOST, DOUBT);
    OK(cuptie_control_reset(control));
    launch_warps(800);
    usleep(20000);
    CHECK_EQUAL(value(control), 800);
}

static void check_late_read(void)
{
    log_set_ups();
    setenv("CUPTIE_CALLBACKS", "off", 1);
    struct newcomer newcomer = new_newcomer();
    set_up();
    cuptie_control_t control = STARTED(WARPS);
    newcomer_arrives(newcomer);
    await_work(newcomer);
    check_doubt_and_recovery(control);
    dismiss(newcomer);
}

SCENARIO(a_process_that_works_before_a_handover_is_possible_is_reported, FULL_SPEED)
{
    check_late_read();
}

SCENARIO(a_process_that_works_first_is_reported_on_a_chip_that_counts_no_switches, SIMULATOR | FULL_SPEED)
{
    setenv("SIM_GPUS", "GA100", 1);
    check_late_read();
}

SCENARIO(a_process_that_arrives_during_a_long_kernel_is_reported, FULL_SPEED)
{
    log_set_ups();
    struct newcomer newcomer = new_newcomer();
    set_up();
    struct rendezvous rendezvous = new_rendezvous();
    cuptie_control_t control = STARTED(WARPS);
    launch_waiter(&rendezvous, 30);
    newcomer_arrives(newcomer);
    await_work(newcomer);
    launch_releaser(&rendezvous);
    check_doubt_and_recovery(control);
    dismiss(newcomer);
}

static void count_while_suspended(void)
{
    set_up();
    cuptie_control_t control = STARTED(WARPS);
    raise(SIGSTOP);
    launch_warps(8);
    REFUSED(try_read(control), CUPTIE_ECLOST, "while this process was suspended");
}

SCENARIO(a_process_that_came_and_went_during_a_suspension_is_reported, FULL_SPEED)
{
    log_set_ups();
    int status;
    struct newcomer newcomer = new_newcomer();
    pid_t child = fork();
    if (child == 0) {
        count_while_suspended();
        exit(EXIT_SUCCESS);
    }
    CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    newcomer_arrives(newcomer);
    await_work(newcomer);
    dismiss(newcomer);
    usleep(300000);
    OK(kill(child, SIGCONT));
    await_child(child);
}

static struct newcomer outsider;

static void count_in_a_container(void)
{
    OK(mount("proc", "/proc", "proc", 0, NULL));
    set_up();
    cuptie_control_t control = STARTED(WARPS);
    launch_warps(800);
    CHECK(value(control) == 800 && SAMPLER_SET_UPS() == 1);
    newcomer_arrives(outsider);
    await_work(outsider);
    launch_warps(8);
    long long warps;
    /* Whether its memory shows before its first kernel depends on the timing. */
    if (cuptie_control_read(control, &warps) == CUPTIE_OK)
        CHECK_EQUAL(warps, 808);
    else
        CHECK(strstr(cuptie_last_error(), DOUBT));
    OK(cuptie_control_destroy(&control));
    check_counts(CREATED(WARPS));
    CHECK_EQUAL(SAMPLER_SET_UPS(), 1);
}

static int prepare_a_container(void)
{
    return unshare(CLONE_NEWPID | CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL);
}

static void enter_a_container(void)
{
    OK(prepare_a_container());
    in_child(count_in_a_container);
    _exit(EXIT_SUCCESS);
}

SCENARIO(a_process_outside_our_container_is_noticed, FULL_SPEED)
{
    log_set_ups();
    pid_t trial = fork();
    int status;
    if (trial == 0)
        _exit(prepare_a_container());
    if (waitpid(trial, &status, 0) != trial || status != 0)
        skip("needs the right to make a PID namespace");
    outsider = new_newcomer();
    in_child(enter_a_container);
    dismiss(outsider);
}

SCENARIO(every_form_of_a_metric_goes_on_through_a_handover, FULL_SPEED)
{
    enum { AT_WARPS, AT_RATE, AT_TIME, AT_OCCUPANCY, AT_RESIDENT, AT_PEAK, AT_ACTIVITY, AT_ACTIVE, AT_ELAPSED, AT_CLOCK, COUNT };
    double values[COUNT], began = seconds();
    log_set_ups();
    set_up();
    cuptie_control_t control =
        STARTED(WARPS, WARPS ".per_second", "gpu__time_duration.sum", OCCUPANCY, "sm__warps_active.avg",
                "sm__warps_active.avg.peak_sustained_active", "sm__cycles_active.avg.pct_of_peak_sustained_elapsed",
                "sm__cycles_active.avg", "sm__cycles_elapsed.avg", "sm__cycles_elapsed.avg.per_second");
    gpu_fma32(4224, 256, 10000);
    usleep(50000);
    CHECK_EQUAL(SAMPLER_SET_UPS(), 1);
    STARTED("sm__warps_launched.max");
    gpu_fma32(132, 32, 100000);
    usleep(10000);
    OK(cuptie_control_read_double(control, values));
    CHECK_EQUAL(RANGE_SET_UPS(), 1);
    CHECK_EQUAL(values[AT_WARPS], 4224 * 8 + 132);
    CHECK(values[AT_TIME] >= 0.059e9 && values[AT_TIME] * 1e-9 <= seconds() - began);
    CHECK_NEAR(values[AT_RATE] * values[AT_TIME] * 1e-9, values[AT_WARPS], 1e-6);
    CHECK_NEAR(values[AT_CLOCK] * values[AT_TIME] * 1e-9, values[AT_ELAPSED], 1e-6);
    CHECK_NEAR(values[AT_OCCUPANCY], 100 * values[AT_RESIDENT] / values[AT_PEAK], 1e-6);
    /* The simulator has one peak for all counters. */
    CHECK_NEAR(values[AT_ACTIVITY] * (is_simulated() ? 64 : 1), 100 * values[AT_ACTIVE] / values[AT_ELAPSED], 1e-6);
}

#define REGIONS_FILE "regions.csv"

static void mark_regions_while_a_process_arrives(void)
{
    struct newcomer newcomer = new_newcomer();
    gpu_select(0);
    launch_warps(8);
    OK(cuptie_region_begin("all"));
    newcomer_arrives(newcomer);
    long long calls = 0;
    for (int later_calls = 0; later_calls < 10; later_calls += has_worked(newcomer), calls++, usleep(500)) {
        OK(cuptie_region_begin("step"));
        launch_warps(8);
        OK(cuptie_region_end("step"));
    }
    OK(cuptie_region_end("all"));
    dismiss(newcomer);
    fprintf(stderr, "made %lld calls\n", calls);
}

SCENARIO(regions_go_on_while_a_process_arrives, FULL_SPEED)
{
    char line[64];
    log_set_ups();
    enter_scratch_folder();
    setenv("CUPTIE_EVENTS", WARPS, 1);
    setenv("CUPTIE_OUTPUT", REGIONS_FILE, 1);
    in_child(mark_regions_while_a_process_arrives);
    long long warps = csv_number(REGIONS_FILE, 1, "value");
    snprintf(line, sizeof line, "made %lld calls", warps / 8);
    CHECK(warps % 8 == 0 && stderr_count(line) == 1);
    CHECK_EQUAL(csv_number(REGIONS_FILE, 0, "value"), warps);
    CHECK(SAMPLER_SET_UPS() == 1 && RANGE_SET_UPS() == 1);
}
