/* Tools that trace CUDA and read counters from their callbacks, as Score-P and TAU do. */
#include <cupti.h>

#include "controls.h"

static cuptie_control_t watched;
static long long taken, taken_at_launch;
static int other_calls;

/* As TAU does, at every call that it sees. */
static void read_and_reset(const char *function)
{
    if (!watched)
        return;
    taken += value(watched);
    OK(cuptie_control_reset(watched));
    if (strcmp(function, "cuLaunchKernel") == 0)
        taken_at_launch = taken;
    else
        other_calls++;
}

static void check_reads_in_callbacks(void)
{
    for (int round = 1; round <= 20; round++) {
        launch_warps(800);
        CHECK_EQUAL(taken_at_launch, 800 * round);
        read_and_reset("cuLaunchKernel");
        CHECK_EQUAL(taken, 800 * round);
    }
    tracer_unsubscribe();
}

SCENARIO(reads_from_callbacks_that_our_own_calls_fire_count_nothing_twice, ANYWHERE)
{
    set_up();
    launch_warps(8);
    CHECK(tracer_take_slot(read_and_reset));
    watched = STARTED(WARPS);
    check_reads_in_callbacks();
    CHECK(other_calls > 0);
}

SCENARIO(a_tracer_that_comes_after_init_sees_none_of_our_calls, ANYWHERE)
{
    set_up();
    launch_warps(8);
    watched = STARTED(WARPS);
    CHECK(tracer_subscribe(read_and_reset));
    check_reads_in_callbacks();
    CHECK_EQUAL(other_calls, 0);
    CHECK_EQUAL(tracer_launches(), 20);
}

static void count_call(const char *function)
{
    (void)function;
    other_calls++;
}

/* Score-P crashes in any callback on a thread that it has not set up yet. */
static void check_quiet_start(const char *event, long long per_warp)
{
    OK(cuptie_init());
    CHECK(tracer_subscribe(count_call));
    tracer_watch_all_calls(1);
    cuptie_control_t control = STARTED(event);
    CHECK_EQUAL(value(control), 0);
    OK(cuptie_control_reset(control));
    CHECK_EQUAL(other_calls, 0);
    CHECK(!is_primary_active(0));
    gpu_select(0);
    launch_warps(800);
    CHECK_EQUAL(value(control), 800 * per_warp);
    CHECK_EQUAL(tracer_launches(), 1);
}

SCENARIO(adding_and_starting_fire_no_callback_and_make_no_context, ANYWHERE)
{
    check_quiet_start(WARPS, 1);
}

SCENARIO(adding_and_starting_sass_events_fire_no_callback_and_make_no_context, ANYWHERE)
{
    check_quiet_start(FMAS, FMAS_PER_WARP);
}

SCENARIO(a_tracer_gets_only_what_it_has_enabled_and_cannot_switch_our_callbacks_off, FULL_SPEED)
{
    set_up();
    cuptie_control_t control = STARTED(WARPS);
    CHECK(tracer_subscribe(NULL));
    CHECK(!tracer_subscribe(NULL));
    for (int round = 1; round <= 4; round++) {
        tracer_watch_all_calls(round % 2);
        launch_warps(8);
        CHECK_EQUAL(value(control), 8 * round);
        int calls = hardware_calls();
        CHECK_EQUAL(value(control), 8 * round);
        CHECK_EQUAL(hardware_calls(), calls);
    }
    CHECK_EQUAL(tracer_launches(), 2);
    OK(cuptie_control_destroy(&control));
    tracer_watch_all_calls(1);
    launch_warps(8);
    CHECK_EQUAL(tracer_launches(), 3);
    tracer_unsubscribe();
    CHECK(is_slot_free());
}

SCENARIO(counting_goes_on_after_a_tracer_has_left, ANYWHERE)
{
    set_up();
    cuptie_control_t control = STARTED(WARPS);
    for (int round = 1; round <= 3; round++) {
        CHECK(tracer_subscribe(NULL));
        launch_warps(8);
        tracer_unsubscribe();
        CHECK_EQUAL(value(control), 88 * round - 80);
        launch_warps(80);
        CHECK_EQUAL(value(control), 88 * round);
    }
    CHECK_EQUAL(tracer_launches(), 3);
}

static int kernel_records;

static void lend(uint8_t **buffer, size_t *size, size_t *max_records)
{
    *buffer = malloc(*size = 1 << 20), *max_records = 0;
}

static void count_kernels(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size, size_t filled)
{
    (void)context, (void)stream, (void)size;
    for (CUpti_Activity *record = NULL; CUPTI(cuptiActivityGetNextRecord)(buffer, filled, &record) == CUPTI_SUCCESS;)
        kernel_records += record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
    free(buffer);
}

static void trace_kernels(void)
{
    OK(CUPTI(cuptiActivityRegisterCallbacks)(lend, count_kernels));
    OK(CUPTI(cuptiActivityEnable)(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
}

/* Score-P aborts at the Range Profiler's own kernels, whose timestamps are out of order. */
SCENARIO(a_tracers_records_have_only_the_programs_kernels, ANYWHERE)
{
    use_ranges();
    set_up();
    trace_kernels();
    cuptie_control_t control = STARTED(WARPS);
    for (int round = 1; round <= 5; round++) {
        launch_warps(8);
        CHECK_EQUAL(value(control), 8 * round);
    }
    OK(cuptie_control_destroy(&control) || CUPTI(cuptiActivityFlushAll)(1));
    CHECK_EQUAL(kernel_records, 5);
}

SCENARIO(sass_events_are_refused_at_the_start_while_kernels_are_traced, ANYWHERE)
{
    set_up();
    trace_kernels();
    REFUSED(cuptie_control_start(CREATED("flops_fp32")), CUPTIE_ECNFLCT, "which flops_fp32 would not see");
    CHECK_EQUAL(stderr_count("another tool traces concurrent kernels"), 1);
}

static void read_if_watching(void)
{
    if (watched)
        OK(try_read(watched));
}

static void read_under_the_tools_lock(const char *function)
{
    under_the_tools_lock(function, read_if_watching);
}

static void *launch_some(void *unused)
{
    gpu_select(0);
    for (int kernel = 0; kernel < 200; kernel++)
        launch_warps(8);
    return unused;
}

static void check_tools_lock(int (*subscribe)(void (*on_call)(const char *function)))
{
    pthread_t launcher;
    set_up();
    CHECK(subscribe(read_under_the_tools_lock));
    cuptie_control_t own = STARTED(FMAS);
    watched = STARTED(FMAS);
    int earlier_launches = tracer_launches();
    OK(pthread_create(&launcher, NULL, launch_some, NULL));
    for (int read = 0; read < 400; read++)
        OK(try_read(own));
    OK(pthread_join(launcher, NULL));
    tracer_unsubscribe();
    CHECK_EQUAL(tracer_launches() - earlier_launches, 200);
}

SCENARIO(a_tracers_own_lock_causes_no_deadlock, ANYWHERE)
{
    check_tools_lock(tracer_subscribe);
}

SCENARIO(the_lock_of_a_tracer_that_came_first_causes_no_deadlock, ANYWHERE)
{
    check_tools_lock(tracer_take_slot);
}
