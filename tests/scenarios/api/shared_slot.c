/* From CUPTI 13.3 and driver 610, tools that allow it are subscribers at once. */
#include "controls.h"

static void set_up_for_sharing(void)
{
    setenv("SIM_CUPTI", "130300", 1);
    setenv("SIM_DRIVER", "13030", 1);
    set_up();
}

static void check_cheap_reads_beside_the_tracer(cuptie_control_t control)
{
    launch_warps(800);
    CHECK_EQUAL(value(control), 800);
    CHECK_EQUAL(DRIVER(sim_subscribers)(), 2);
    int calls = hardware_calls();
    CHECK_EQUAL(value(control), 800);
    CHECK_EQUAL(hardware_calls(), calls);
    reset_device(0);
    gpu_select(0);
    launch_warps(80);
    CHECK_EQUAL(value(control), 880);
    CHECK_EQUAL(tracer_launches(), 2);
    CHECK_EQUAL(stderr_count("cuptie"), 0);
}

SCENARIO(the_slot_is_shared_with_a_tracer_that_came_first, SIMULATOR | FULL_SPEED)
{
    set_up_for_sharing();
    CHECK(tracer_subscribe_beside_others(NULL));
    check_cheap_reads_beside_the_tracer(STARTED(WARPS));
}

SCENARIO(the_slot_is_shared_with_a_tracer_that_comes_while_it_is_needed, SIMULATOR | FULL_SPEED)
{
    setenv("CUPTIE_CALLBACKS", "on", 1);
    set_up_for_sharing();
    cuptie_control_t control = STARTED(WARPS);
    CHECK(!is_slot_free());
    CHECK(tracer_subscribe_beside_others(NULL));
    CHECK_EQUAL(DRIVER(sim_subscribers)(), 2);
    check_cheap_reads_beside_the_tracer(control);
}

SCENARIO(the_slot_is_not_shared_with_a_tracer_that_wants_it_alone, SIMULATOR)
{
    set_up_for_sharing();
    CHECK(tracer_take_slot(NULL));
    check_counts(CREATED(WARPS));
    CHECK_EQUAL(DRIVER(sim_subscribers)(), 1);
}

static cuptie_control_t watched;
static _Thread_local long long readings[2], calls_seen;

static void take_a_reading(void)
{
    readings[calls_seen++ % 2] = value(watched);
}

static void read_around_launches(const char *function)
{
    under_the_tools_lock(function, take_a_reading);
}

static void check_reads_around_launches(void)
{
    for (int kernel = 0; kernel < 3; kernel++) {
        launch_warps(8);
        CHECK_EQUAL(readings[0], 8 * kernel);
        CHECK_EQUAL(readings[1], 8 * (kernel + 1));
    }
}

SCENARIO(a_sharing_tracer_whose_callbacks_run_first_reads_each_kernel, SIMULATOR)
{
    set_up_for_sharing();
    CHECK(tracer_subscribe_beside_others(read_around_launches));
    watched = STARTED(WARPS);
    check_reads_around_launches();
}

SCENARIO(a_sharing_tracer_whose_callbacks_run_last_reads_each_kernel, SIMULATOR)
{
    set_up_for_sharing();
    DRIVER(sim_reverse_subscribers)();
    CHECK(tracer_subscribe_beside_others(read_around_launches));
    watched = STARTED(WARPS);
    check_reads_around_launches();
}

static void *launch_some(void *unused)
{
    gpu_select(0);
    for (int kernel = 0; kernel < 100; kernel++)
        launch_warps(8);
    return unused;
}

SCENARIO(a_sharing_tracers_own_lock_causes_no_deadlock, SIMULATOR | FULL_SPEED)
{
    pthread_t launcher;
    set_up_for_sharing();
    CHECK(tracer_subscribe_beside_others(read_around_launches));
    watched = STARTED(WARPS);
    cuptie_control_t own = STARTED(WARPS, "sm__cycles_elapsed.max");
    OK(pthread_create(&launcher, NULL, launch_some, NULL));
    for (int read = 0; read < 200; read++)
        OK(try_read(own));
    OK(pthread_join(launcher, NULL));
    CHECK_EQUAL(tracer_launches(), 100);
    CHECK_EQUAL(value(watched), 800);
}
