/* The hardware stays set up for a moment after a stop. */
#include "controls.h"
#include "rival.h"

static int collections(void)
{
    return DRIVER(sim_calls)("cuptiRangeProfilerStop");
}

SCENARIO(restarts_set_up_once_and_each_pair_of_calls_collects_once, SIMULATOR | FULL_SPEED)
{
    use_ranges();
    enum { ROUNDS = 20 };
    set_up();
    cuptie_control_t control = CREATED(FIVE_METRICS);
    for (int round = 0; round < ROUNDS; round++) {
        launch_warps(8000);
        check_counts(control);
    }
    CHECK_EQUAL(collections(), ROUNDS);
    OK(cuptie_control_start(control));
    for (int round = 0; round < ROUNDS; round++) {
        launch_warps(80);
        CHECK_EQUAL(value(control), 80);
        OK(cuptie_control_reset(control));
    }
    CHECK_EQUAL(collections(), 2 * ROUNDS);
    CHECK_EQUAL(DRIVER(sim_calls)("cuptiRangeProfilerEnable"), 1);
}

SCENARIO(the_hardware_and_the_slot_are_released_by_themselves, ANYWHERE)
{
    struct rival rival = new_rival();
    set_up();
    cuptie_control_t control = STARTED(WARPS);
    launch_warps(800);
    OK(cuptie_control_stop(control));
    for (double began = seconds(); !is_slot_free(); usleep(10000))
        CHECK(seconds() - began < 30);
    OK(rival_start(rival));
    CHECK_EQUAL(value(control), 800);
    rival_finish(rival);
}

static void check_released_by(void (*release)(cuptie_control_t))
{
    struct rival rival = new_rival();
    set_up();
    cuptie_control_t control = STARTED(WARPS);
    CHECK_EQUAL(rival_start(rival), CUPTIE_ECNFLCT);
    release(control);
    OK(rival_start(rival));
    rival_finish(rival);
}

static void stop_and_destroy(cuptie_control_t control)
{
    OK(cuptie_control_stop(control) || cuptie_control_destroy(&control));
    CHECK(is_slot_free());
}

static void stop_and_shut_down(cuptie_control_t control)
{
    OK(cuptie_control_stop(control) || cuptie_shutdown());
    CHECK(is_slot_free());
}

static void stop(cuptie_control_t control)
{
    OK(cuptie_control_stop(control));
}

SCENARIO(destroy_releases_at_once, ANYWHERE)
{
    check_released_by(stop_and_destroy);
}

SCENARIO(shutdown_releases_at_once, ANYWHERE)
{
    check_released_by(stop_and_shut_down);
}

SCENARIO(stop_releases_at_once_beside_a_tracer, ANYWHERE)
{
    struct rival rival = new_rival();
    set_up();
    CHECK(tracer_take_slot(NULL));
    stop(STARTED(WARPS));
    OK(rival_start(rival));
    rival_finish(rival);
}

SCENARIO(stop_releases_at_once_with_callbacks_off, ANYWHERE)
{
    setenv("CUPTIE_CALLBACKS", "off", 1);
    check_released_by(stop);
}

SCENARIO(the_release_harms_no_capture, ANYWHERE)
{
    set_up();
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    cuptie_control_t control = CREATED(WARPS);
    check_counts(control);
    begin_capture(stream);
    usleep(600000);
    OK(end_capture(stream));
    check_counts(control);
}

SCENARIO(the_release_keeps_no_kernel_from_its_partner, FULL_SPEED)
{
    enum { TIMEOUT = 10 };
    set_up();
    struct rendezvous rendezvous = new_rendezvous();
    check_counts(CREATED(WARPS));
    double began = seconds();
    launch_waiter(&rendezvous, TIMEOUT);
    usleep(600000);
    launch_releaser(&rendezvous);
    gpu_synchronize();
    CHECK(seconds() - began < TIMEOUT);
}

SCENARIO(a_reset_that_races_with_the_release_is_harmless, FULL_SPEED)
{
    set_up();
    cuptie_control_t control = CREATED(WARPS);
    for (int milliseconds = 394; milliseconds <= 414; milliseconds += 4) {
        check_counts(control);
        usleep(1000 * milliseconds);
        reset_device(0);
        gpu_select(0);
    }
    check_counts(control);
}
