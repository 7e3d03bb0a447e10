/* Seeded random calls on several controls, checked against plain integers. */
#include "controls.h"

enum { SETS = 4 };

static const struct {
    const char *name;
    /* In one block. */
    long long count;
} EVENTS[] = {{WARPS, WARPS_PER_BLOCK}, {BLOCKS, 1}, {WARPS ":scale=3", 3 * WARPS_PER_BLOCK}, {FMAS, WARPS_PER_BLOCK * FMAS_PER_WARP}};
enum { SASS_EVENT = 3 };

struct set {
    cuptie_control_t control;
    int event, is_running, has_started;
    long long total, accumulated, expected_accumulated;
};

static void start(struct set *sets, struct set *set)
{
    int expected = set->is_running ? CUPTIE_EISRUN : CUPTIE_OK;
    for (struct set *other = sets; other < sets + SETS; other++)
        if (other->is_running && (other->event == SASS_EVENT) != (set->event == SASS_EVENT))
            expected = CUPTIE_ECNFLCT;
    CHECK_EQUAL(cuptie_control_start(set->control), expected);
    if (expected == CUPTIE_EISRUN)
        return;
    set->is_running = set->has_started = expected == CUPTIE_OK;
    set->total = 0;
}

static void step(struct set *sets, unsigned *seed)
{
    struct set *set = &sets[rand_r(seed) % SETS];
    int choice = rand_r(seed) % 20;
    if (!set->control || choice == 0) {
        OK(cuptie_control_destroy(&set->control));
        *set = (struct set){.event = rand_r(seed) % (sizeof EVENTS / sizeof *EVENTS)};
        set->control = CREATED(EVENTS[set->event].name);
    } else if (choice < 4) {
        start(sets, set);
    } else if (choice < 7) {
        CHECK_EQUAL(cuptie_control_stop(set->control), set->is_running ? CUPTIE_OK : CUPTIE_ENOTRUN);
        set->is_running = 0;
    } else if (choice < 14) {
        int blocks = 1 + rand_r(seed) % 100;
        launch_warps(blocks * WARPS_PER_BLOCK);
        for (struct set *each = sets; each < sets + SETS; each++)
            each->total += each->is_running * blocks * EVENTS[each->event].count;
    } else if (!set->has_started) {
        CHECK_EQUAL(try_read(set->control), CUPTIE_ENOTRUN);
    } else if (choice < 18) {
        CHECK_EQUAL(value(set->control), set->total);
    } else {
        /* PAPI_accum is a read and then a reset. */
        if (choice == 19) {
            set->accumulated += value(set->control);
            set->expected_accumulated += set->total;
            CHECK_EQUAL(set->accumulated, set->expected_accumulated);
        }
        OK(cuptie_control_reset(set->control));
        set->total = 0;
    }
}

static void follow_the_model(void)
{
    gpu_select(0);
    for (unsigned run = 1; run <= (is_simulated() ? 20 : 1); run++) {
        struct set sets[SETS] = {0};
        unsigned seed = run;
        OK(cuptie_init());
        for (int steps = 0; steps < 250; steps++)
            step(sets, &seed);
        OK(cuptie_shutdown());
    }
}

SCENARIO(random_calls_on_several_controls_follow_a_plain_model, ANYWHERE)
{
    const char *const modes[] = {"auto", "on", "off"};
    for (int mode = 0; mode < 3; mode++) {
        setenv("CUPTIE_CALLBACKS", modes[mode], 1);
        in_child(follow_the_model);
    }
}
