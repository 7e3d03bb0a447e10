/* Other processes, and other tools in this one. */
#include "controls.h"
#include "rival.h"

#define SLOT_WARNING "subscriber slot is not free"

SCENARIO(counters_held_by_another_process_conflict_until_it_lets_go, ANYWHERE)
{
    struct rival rival = new_rival();
    set_up();
    cuptie_control_t control = CREATED(WARPS);
    OK(rival_start(rival));
    for (int attempt = 0; attempt < 2; attempt++)
        REFUSED(cuptie_control_start(control), CUPTIE_ECNFLCT, "dcgmi profile --pause");
    CHECK_EQUAL(stderr_count("dcgmi profile --pause"), 1);
    rival_finish(rival);
    check_counts(control);
}

SCENARIO(busy_counters_conflict_also_where_cupti_calls_that_unknown, SIMULATOR)
{
    setenv("SIM_CUPTI", "24", 1);
    struct rival rival = new_rival();
    set_up();
    cuptie_control_t control = CREATED(WARPS);
    OK(rival_start(rival));
    REFUSED(cuptie_control_start(control), CUPTIE_ECNFLCT, "dcgmi profile --pause");
    CHECK(strstr(cuptie_last_error(), "12.8 or later") && strstr(cuptie_last_error(), "= 999"));
    rival_finish(rival);
    check_counts(control);
}

SCENARIO(missing_permission_is_explained_once_and_listing_works, SIMULATOR)
{
    char chip[16];
    DRIVER(sim_deny_permission)(1);
    set_up();
    OK(cuptie_device_chip(0, chip, sizeof chip));
    CHECK(strcmp(chip, "GH100") == 0);
    cuptie_control_t control = CREATED(WARPS);
    for (int attempt = 0; attempt < 2; attempt++)
        REFUSED(cuptie_control_start(control), CUPTIE_EPERM, "NVreg_RestrictProfilingToAdminUsers");
    CHECK_EQUAL(stderr_count("NVreg_RestrictProfilingToAdminUsers"), 1);
    DRIVER(sim_deny_permission)(0);
    check_counts(control);
}

SCENARIO(the_log_can_be_silenced, ANYWHERE)
{
    setenv("CUPTIE_LOG", "off", 1);
    set_up();
    STARTED(WARPS);
    CHECK_EQUAL(cuptie_control_start(CREATED(FMAS)), CUPTIE_ECNFLCT);
    CHECK_EQUAL(stderr_count("cuptie"), 0);
}

SCENARIO(a_tracer_that_came_first_keeps_working, ANYWHERE)
{
    set_up();
    CHECK(tracer_subscribe(NULL));
    check_counts(CREATED(WARPS));
    OK(cuptie_shutdown());
    launch_warps(8);
    CHECK_EQUAL(tracer_launches(), 2);
    CHECK_EQUAL(stderr_count("cuptie"), 0);
}

SCENARIO(a_tracer_gets_the_slot_while_a_single_set_runs, ANYWHERE)
{
    set_up();
    cuptie_control_t control = CREATED(WARPS);
    check_counts(control);
    OK(cuptie_control_start(control));
    CHECK(tracer_subscribe(NULL));
    launch_warps(800);
    CHECK_EQUAL(value(control), 800);
    OK(cuptie_shutdown());
    launch_warps(8);
    CHECK_EQUAL(tracer_launches(), 2);
}

SCENARIO(auto_holds_the_slot_only_while_two_threads_count, ANYWHERE)
{
    use_ranges();
    set_up();
    STARTED(WARPS);
    STARTED(WARPS);
    CHECK(is_slot_free());
    cuptie_control_t other = started_on_another_thread(CREATED(WARPS));
    CHECK(!is_slot_free());
    OK(cuptie_control_stop(other));
    CHECK(is_slot_free());
}

SCENARIO(auto_warns_once_when_the_slot_is_taken, ANYWHERE)
{
    use_ranges();
    set_up();
    CHECK(tracer_subscribe(NULL));
    cuptie_control_t control = STARTED(WARPS);
    CHECK_EQUAL(stderr_count(SLOT_WARNING), 0);
    started_on_another_thread(CREATED(WARPS));
    started_on_another_thread(CREATED(WARPS));
    launch_warps(800);
    CHECK_EQUAL(value(control), 800);
    CHECK_EQUAL(stderr_count(SLOT_WARNING), 1);
}

SCENARIO(on_takes_the_slot_at_start_and_returns_it_at_shutdown, ANYWHERE)
{
    setenv("CUPTIE_CALLBACKS", " ON ", 1);
    set_up();
    cuptie_control_t control = CREATED(WARPS);
    CHECK(is_slot_free());
    OK(cuptie_control_start(control));
    CHECK(!is_slot_free());
    OK(cuptie_shutdown());
    CHECK(is_slot_free());
}

SCENARIO(off_never_takes_the_slot, ANYWHERE)
{
    setenv("CUPTIE_CALLBACKS", "off", 1);
    set_up();
    cuptie_control_t first = STARTED(WARPS), second = started_on_another_thread(CREATED(WARPS));
    CHECK(is_slot_free());
    OK(cuptie_control_stop(first) || cuptie_control_stop(second));
    CHECK(is_slot_free());
    CHECK_EQUAL(stderr_count("cuptie"), 0);
}

static cuptie_control_t watched;
static int reentries;
static long long reading_in_callback;

static void read_from_callback(const char *function)
{
    if (strcmp(function, "cuLaunchKernel") == 0) {
        reading_in_callback = value(watched);
    } else {
        REFUSED(try_read(watched), CUPTIE_ENOSUPP, "already inside");
        reentries++;
    }
}

SCENARIO(a_read_from_a_tracers_callback_returns, ANYWHERE)
{
    set_up();
    watched = STARTED(WARPS);
    launch_warps(8);
    CHECK(tracer_subscribe(read_from_callback));
    launch_warps(800);
    CHECK_EQUAL(reading_in_callback, 808);
    CHECK_EQUAL(value(watched), 808);
    CHECK(reentries > 0);
    tracer_unsubscribe();
}

/* As TAU does: every callback takes the tool's lock, and some read counters under it. */
static void read_under_the_tools_lock(const char *function)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static _Thread_local int holds_lock;
    if (holds_lock)
        return;
    pthread_mutex_lock(&lock);
    holds_lock = 1;
    if (strcmp(function, "cuLaunchKernel") == 0)
        OK(try_read(watched));
    holds_lock = 0;
    pthread_mutex_unlock(&lock);
}

static void *launch_some(void *unused)
{
    gpu_select(0);
    for (int kernel = 0; kernel < 200; kernel++)
        launch_warps(8);
    return unused;
}

SCENARIO(a_tracers_own_lock_causes_no_deadlock, ANYWHERE)
{
    pthread_t launcher;
    set_up();
    watched = STARTED(FMAS);
    cuptie_control_t own = STARTED(FMAS);
    CHECK(tracer_subscribe(read_under_the_tools_lock));
    OK(pthread_create(&launcher, NULL, launch_some, NULL));
    for (int read = 0; read < 400; read++)
        OK(try_read(own));
    OK(pthread_join(launcher, NULL));
    tracer_unsubscribe();
    CHECK_EQUAL(tracer_launches(), 200);
}
