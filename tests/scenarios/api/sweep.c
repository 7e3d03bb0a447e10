/* Fails each CUDA and CUPTI call in turn. */
#include <sys/mman.h>

#include "backends.h"
#include "controls.h"
#include "rival.h"

static struct progress {
    int nth, was_reached, reported;
} *progress;

/* An error must name the call that was made to fail. */
static int succeeds(int code)
{
    const char *failed = DRIVER(sim_failed_function)();
    if (code != CUPTIE_OK && !(failed && strstr(cuptie_last_error(), failed)))
        fail(__FILE__, __LINE__, "call %d, %s, gave code %d", progress->nth, failed, code);
    progress->reported += code != CUPTIE_OK;
    return code == CUPTIE_OK;
}

/* A read fails or is exact. */
static int reads(cuptie_control_t control, long long expected)
{
    long long values[2];
    if (!succeeds(cuptie_control_read(control, values)))
        return 0;
    if (values[0] != expected)
        fail(__FILE__, __LINE__, "call %d, %s, gave the count %lld", progress->nth, DRIVER(sim_failed_function)(), values[0]);
    return 1;
}

static int launches(int warps)
{
    gpu_select(0);
    launch_warps(warps);
    /* With no context current, cuptie has to push one. */
    OK(DRIVER(cuCtxSetCurrent)(NULL));
    return 1;
}

static int resets_the_device(void)
{
    /* Without the subscriber slot, a device reset loses counts even if no call fails. */
    if (!DRIVER(sim_subscribers)())
        return 0;
    reset_device(0);
    return 1;
}

/* Stops at the first error. */
static int use_everything(cuptie_control_t *first, cuptie_control_t *second)
{
    char text[CUPTIE_TEXT_SIZE];
    return succeeds(cuptie_event_name_to_descr(backend->warps, text)) &&
           succeeds(TRY_CREATE(first, backend->warps)) && succeeds(cuptie_control_start(*first)) &&
           reads(*first, 0) && launches(8) && reads(*first, 8) &&
           launches(80) && succeeds(cuptie_control_reset(*first)) && launches(800) &&
           succeeds(TRY_CREATE(second, backend->blocks)) && succeeds(cuptie_control_start(*second)) &&
           launches(8000) && reads(*first, 8800) && succeeds(cuptie_control_stop(*first)) &&
           reads(*second, 1000) && succeeds(cuptie_control_stop(*second)) && reads(*second, 1000) &&
           succeeds(cuptie_control_start(*first)) && launches(8) &&
           resets_the_device() && launches(80) && reads(*first, 88);
}

static void fail_one_call(void)
{
    /* Only catalogs stay. The Event API has none, and `auto` loads the sampler's at its first start. */
    int catalogs = backend != &events_backend, spare_catalogs = backend == &auto_backend;
    cuptie_control_t first = NULL, second = NULL;
    /* A rival's context would keep `auto` from the sampler. */
    struct rival rival = backend == &auto_backend ? (struct rival){0} : new_rival();
    gpu_select(0);
    DRIVER(sim_fail_call)(progress->nth);
    int is_enabled = succeeds(cuptie_init());
    if (is_enabled) {
        use_everything(&first, &second);
        OK(cuptie_control_destroy(&first) || cuptie_control_destroy(&second) || cuptie_shutdown());
    }
    DRIVER(sim_fail_call)(0);
    progress->was_reached = DRIVER(sim_failed_function)() != NULL;
    int others = DRIVER(sim_objects)() - (is_enabled ? catalogs : 0);
    CHECK(others == 0 || others == spare_catalogs);
    if (rival.process) {
        OK(rival_start(rival));
        rival_finish(rival);
    }
    if (is_enabled) {
        set_up();
        check_counts(CREATED(backend->warps));
    }
}

static void sweep(void)
{
    progress = mmap(NULL, sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    setenv("CUPTIE_LOG", "off", 1);
    do {
        progress->nth++;
        in_child(fail_one_call);
    } while (progress->was_reached);
    /* The others were calls that give something back, which are tried again, or that made `auto` take ranges. */
    CHECK(progress->nth > 100 && progress->reported > progress->nth / (backend == &auto_backend ? 4 : 2));
}

SCENARIO(each_failing_call_is_named_and_leaks_nothing, SIMULATOR | FULL_SPEED)
{
    use_ranges();
    const char *const modes[] = {"auto", "on", "off"};
    for (int mode = 0; mode < 3; mode++) {
        setenv("CUPTIE_CALLBACKS", modes[mode], 1);
        sweep();
    }
}

SCENARIO(each_failing_call_of_the_sampler_is_named_and_leaks_nothing, SIMULATOR | FULL_SPEED)
{
    require_backend(&sampled_backend);
    sweep();
}

SCENARIO(each_failing_call_under_auto_is_named_or_leads_to_ranges, SIMULATOR | FULL_SPEED)
{
    require_backend(&auto_backend);
    sweep();
}

SCENARIO(each_failing_call_of_the_event_api_is_named_and_leaks_nothing, SIMULATOR | FULL_SPEED)
{
    require_backend(&events_backend);
    /* The sweep then goes on through a device reset. */
    setenv("CUPTIE_CALLBACKS", "on", 1);
    sweep();
}

SCENARIO(ranges_that_the_profiler_api_drops_unreported_are_a_loss, SIMULATOR)
{
    use_backend(&profiler_backend);
    setenv("SIM_MAX_RANGES", "1", 1);
    set_up();
    cuptie_control_t control = STARTED(WARPS);
    launch_warps(8);
    OK(cuptie_control_reset(control));
    launch_warps(8);
    REFUSED(try_read(control), CUPTIE_ECLOST, "delivered 1 of 2 ranges");
}

SCENARIO(a_reset_after_a_failed_call_counts_again, SIMULATOR)
{
    set_up();
    cuptie_control_t control = STARTED(WARPS), other = STARTED(WARPS);
    launch_warps(8);
    DRIVER(sim_fail_function)("cuEventSynchronize");
    REFUSED(try_read(control), CUPTIE_ESYS, "cuEventSynchronize");
    REFUSED(try_read(other), CUPTIE_ESYS, "cuEventSynchronize");
    OK(cuptie_control_reset(control));
    launch_warps(800);
    CHECK_EQUAL(value(control), 800);
}
