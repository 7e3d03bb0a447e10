/* Resets, forks, exits and unloading, as PAPI's users meet them. */
#include <dlfcn.h>

#include "cuptie.h"
#include "sets.h"

static int set;

SCENARIO(counting_works_again_after_each_shutdown, ANYWHERE)
{
    /* PAPI skips the component's init after a run that did not use it. */
    init_papi();
    PAPI_shutdown();
    for (int round = 0; round < 3; round++) {
        set_up();
        set = SET_OF(CUDA WARPS);
        CHECK_EQUAL(count_kernel(set, 0), 800);
        OK(PAPI_start(set));
        PAPI_shutdown();
        launch_warps(8);
    }
}

/* PAPI offers such a preset's event to its uncore component, whose table the shutdown has freed. */
SCENARIO(a_second_init_survives_a_cpu_preset_whose_event_is_missing, ANYWHERE)
{
    init_papi();
    const PAPI_component_info_t *core = PAPI_get_component_info(PAPI_get_component_index("perf_event"));
    const PAPI_component_info_t *uncore = PAPI_get_component_info(PAPI_get_component_index("perf_event_uncore"));
    if (!core || core->disabled || !uncore || uncore->disabled)
        skip("needs the CPU's core and uncore counters");
    char path[] = "/tmp/cuptie-presets-XXXXXX";
    int presets = mkstemp(path);
    CHECK(presets >= 0);
    for (int pmu = 0; pmu < PAPI_PMU_MAX && core->pmu_names[pmu]; pmu++)
        dprintf(presets, "CPU,%s\n", core->pmu_names[pmu]);
    dprintf(presets, "PRESET,PAPI_TOT_CYC,NOT_DERIVED,NO_SUCH_EVENT\n");
    PAPI_shutdown();

    setenv("PAPI_CSV_EVENT_FILE", path, 1);
    init_papi();
    OK(unlink(path) || close(presets));
    CHECK(PAPI_query_event(PAPI_TOT_CYC) != PAPI_OK);
    gpu_select(0);
    CHECK_EQUAL(count_kernel(SET_OF(CUDA WARPS), 0), 800);
}

SCENARIO(after_an_unseen_reset_while_running_the_set_can_be_stopped_and_cleaned_up, ANYWHERE)
{
    use_ranges();
    setenv("CUPTIE_CALLBACKS", "off", 1);
    long long value;
    set_up();
    set = SET_OF(CUDA WARPS);
    OK(PAPI_start(set));
    launch_warps(800);
    OK(PAPI_read(set, &value));
    reset_device(0);
    CHECK_EQUAL(PAPI_stop(set, &value), PAPI_ECLOST);
    OK(PAPI_stop(set, &value));
    CHECK_EQUAL(value, 800);
    CHECK_EQUAL(stderr_count("totals stay as last read"), 1);
    REFUSED(PAPI_start(set), PAPI_ECLOST, "reset or destroyed");
    dispose(set);
    PAPI_shutdown();
}

SCENARIO(after_a_failed_stop_the_set_can_be_stopped_and_restarted, SIMULATOR)
{
    use_ranges();
    long long value;
    setenv("CUPTIE_CALLBACKS", "off", 1);
    set_up();
    set = SET_OF(CUDA WARPS);
    OK(PAPI_start(set));
    DRIVER(sim_fail_function)("cuptiRangeProfilerPopRange");
    CHECK_EQUAL(PAPI_stop(set, &value), PAPI_ESYS);
    OK(PAPI_stop(set, &value));
    CHECK_EQUAL(count_kernel(set, 0), 800);
    PAPI_shutdown();
}

static void use_papi_in_child(void)
{
    long long value;
    int own = PAPI_NULL;
    CHECK_EQUAL(PAPI_read(set, &value), PAPI_ENOSUPP);
    init_papi();
    OK(PAPI_create_eventset(&own));
    REFUSED(PAPI_add_named_event(own, CUDA WARPS), PAPI_ENOSUPP, "forked");
}

/* PAPI itself leaks when a child initialises it again, so not under valgrind. */
SCENARIO(a_forked_child_survives_and_leaves_the_parents_counts_alone, FULL_SPEED)
{
    long long value;
    set_up();
    set = SET_OF(CUDA WARPS);
    OK(PAPI_start(set));
    launch_warps(800);
    in_child(use_papi_in_child);
    launch_warps(8);
    OK(PAPI_stop(set, &value));
    CHECK_EQUAL(value, 808);
}

static void finish_like_score_p(void)
{
    long long value;
    OK(PAPI_stop(set, &value));
    CHECK_EQUAL(value, 800);
    dispose(set);
    PAPI_shutdown();
}

static void count_until_exit(void)
{
    atexit(finish_like_score_p);
    init_papi();
    set = SET_OF(CUDA WARPS);
    OK(PAPI_start(set));
    gpu_select(0);
    launch_warps(800);
    /* As the CUDA runtime does at exit. */
    OK(DRIVER(cuDevicePrimaryCtxRelease)(0));
}

SCENARIO(a_tool_starts_before_cuda_and_finishes_at_exit, ANYWHERE)
{
    in_child(count_until_exit);
}

SCENARIO(a_library_can_start_counting_in_its_constructor, ANYWHERE)
{
    long long warps;
    gpu_select(0);
    void *tool = dlopen("libeager_tool.so", RTLD_NOW);
    CHECK(tool);
    int (*read_warps)(long long *) = dlsym(tool, "eager_tool_read");
    launch_warps(800);
    OK(read_warps(&warps));
    CHECK_EQUAL(warps, 800);
}

/* Here, because the other scenarios are linked to the library. */
SCENARIO(dlclose_with_a_thread_and_callbacks_alive_is_harmless, ANYWHERE)
{
#define CUPTIE(function) ((__typeof__(function) *)dlsym(library, #function))
    const char *name = WARPS;
    cuptie_control_t control;
    long long value;
    gpu_select(0);
    void *library = dlopen("libcuptie.so.1", RTLD_NOW);
    CHECK(library);
    OK(CUPTIE(cuptie_init)() || CUPTIE(cuptie_control_create_from_names)(&name, 1, NULL, &control));
    OK(CUPTIE(cuptie_control_start)(control));
    launch_warps(800);
    OK(CUPTIE(cuptie_control_stop)(control));
    OK(dlclose(library));
    launch_warps(8);
    usleep(600000);
    library = dlopen("libcuptie.so.1", RTLD_NOW);
    OK(CUPTIE(cuptie_control_read)(control, &value));
    CHECK_EQUAL(value, 800);
}
