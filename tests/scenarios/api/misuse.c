/* Bad arguments. */
#include <stdint.h>

#include "controls.h"

SCENARIO(bad_handles_are_refused, ANYWHERE)
{
    set_up();
    cuptie_control_t destroyed = CREATED(WARPS), stale = destroyed;
    OK(cuptie_control_destroy(&destroyed) || cuptie_control_destroy(&destroyed));
    cuptie_control_t live = CREATED(WARPS);
    cuptie_control_t bad[] = {stale, &stale, (void *)1, (void *)0x100000001, (void *)-1,
                              (void *)((uintptr_t)live ^ 1), (void *)((uintptr_t)live ^ 1ull << 32)};
    for (size_t index = 0; index < sizeof bad / sizeof *bad; index++) {
        REFUSED(cuptie_control_start(bad[index]), CUPTIE_EINVAL, "not a control handle");
        CHECK_EQUAL(try_read(bad[index]), CUPTIE_EINVAL);
        CHECK_EQUAL(cuptie_control_reset(bad[index]), CUPTIE_EINVAL);
        CHECK_EQUAL(cuptie_control_stop(bad[index]), CUPTIE_EINVAL);
        CHECK_EQUAL(cuptie_control_destroy(&bad[index]), CUPTIE_EINVAL);
    }
    REFUSED(cuptie_control_stop(NULL), CUPTIE_EINVAL, "handle is null");
    check_counts(live);
}

SCENARIO(null_pointers_are_refused, ANYWHERE)
{
    char text[CUPTIE_TEXT_SIZE];
    cuptie_control_t control;
    REFUSED(TRY_CREATE(&control, WARPS), CUPTIE_ENOINIT, "cuptie_init");
    OK(cuptie_shutdown() || cuptie_init());
    REFUSED(TRY_CREATE(NULL, WARPS), CUPTIE_EINVAL, "pctl is null");
    REFUSED(TRY_CREATE(&control, WARPS, NULL), CUPTIE_EINVAL, "name is null");
    REFUSED(cuptie_control_create_from_names(NULL, 1, NULL, &control), CUPTIE_EINVAL, "names is null");
    REFUSED(cuptie_control_create(NULL, NULL, &control), CUPTIE_EINVAL, "event_names is null");
    REFUSED(cuptie_control_destroy(NULL), CUPTIE_EINVAL, "pctl is null");
    REFUSED(cuptie_control_read(CREATED(WARPS), NULL), CUPTIE_EINVAL, "values is null");
    REFUSED(cuptie_event_enum(NULL), CUPTIE_EINVAL, "is null");
    REFUSED(cuptie_event_name_to_descr(NULL, text), CUPTIE_EINVAL, "name is null");
    REFUSED(cuptie_event_name_to_descr(WARPS, NULL), CUPTIE_EINVAL, "buffer is null");
    REFUSED(cuptie_event_name(0, text, 0), CUPTIE_EINVAL, "no room");
    REFUSED(cuptie_event_text(WARPS, 99, text, sizeof text), CUPTIE_EINVAL, "CUPTIE_TEXT_");
    REFUSED(cuptie_device_count(NULL), CUPTIE_EINVAL, "count is null");
}

SCENARIO(bad_tables_and_names_are_refused, ANYWHERE)
{
    cuptie_control_t control;
    cuptiu_event_t record = {.name = WARPS};
    const struct {
        cuptiu_event_table_t table;
        const char *fault;
    } cases[] = {
        {{sizeof record, 1, 1, NULL, NULL}, "evts is null"},
        {{sizeof record, 2, 1, &record, NULL}, "exceeds capacity"},
        {{0, 1, 1, &record, NULL}, "sizeof_rec is 0"},
        {{256, 1, 1, &record, NULL}, "sizeof_rec is 256"},
    };
    OK(cuptie_init());
    for (size_t index = 0; index < sizeof cases / sizeof *cases; index++) {
        cuptiu_event_table_t table = cases[index].table;
        REFUSED(cuptie_control_create(&table, NULL, &control), CUPTIE_EINVAL, cases[index].fault);
        REFUSED(cuptie_event_enum(&table), CUPTIE_EINVAL, cases[index].fault);
    }
    cuptiu_event_table_t table = {sizeof record, 0, 1, &record, NULL};
    REFUSED(cuptie_control_create(&table, NULL, &control), CUPTIE_EINVAL, "at least one event");
    table.count = 1;
    memset(&record, 'x', sizeof record);
    REFUSED(cuptie_control_create(&table, NULL, &control), CUPTIE_EINVAL, "limit of 255 bytes");
    REFUSED(TRY_CREATE(&control, "sm__\xff\xfe"), CUPTIE_EINVAL, "not UTF-8");
}

SCENARIO(a_set_holds_256_events_and_no_more, ANYWHERE)
{
    const char *names[CUPTIE_MAX_EVENTS + 1];
    cuptie_control_t control;
    for (int index = 0; index <= CUPTIE_MAX_EVENTS; index++)
        names[index] = WARPS;
    set_up();
    REFUSED(cuptie_control_create_from_names(names, 257, NULL, &control), CUPTIE_ECOUNT, "limit of 256");
    REFUSED(cuptie_control_create_from_names(names, -1u, NULL, &control), CUPTIE_ECOUNT, "limit of 256");
    control = started(created(names, 256));
    launch_warps(800);
    CHECK_EQUAL(value_at(control, 255), 800);
}

static void *fail_differently(void *unused)
{
    CHECK(!*cuptie_last_error());
    REFUSED(cuptie_control_destroy(NULL), CUPTIE_EINVAL, "pctl");
    return unused;
}

SCENARIO(the_last_error_belongs_to_its_thread, ANYWHERE)
{
    OK(cuptie_init());
    CHECK(!*cuptie_disabled_reason());
    CHECK_EQUAL(cuptie_control_start(NULL), CUPTIE_EINVAL);
    in_thread(fail_differently, NULL);
    CHECK(strstr(cuptie_last_error(), "handle is null"));
}
