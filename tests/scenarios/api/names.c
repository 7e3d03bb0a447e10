/* Event names, listing and pass checks. */
#include "controls.h"

SCENARIO(all_spellings_name_the_same_event, ANYWHERE)
{
    set_up();
    cuptie_control_t control = STARTED(
        WARPS, "sm__warps_launched:stat=sum", "cuda:::" WARPS ":device=0", "sm__warps_launched:device=0:stat=sum",
        "sm__warps_launched.avg", "sm__warps_launched",
        OCCUPANCY, "sm__warps_active.pct_of_peak_sustained_active:stat=avg",
        "sm__warps_active:submetric=pct_of_peak_sustained_active:device=0:stat=avg",
        "smsp__average_inst_executed_per_warp.pct", "smsp__average_inst_executed_per_warp");
    const int same_as[] = {0, 0, 0, 0, 4, 4, 6, 6, 6, 9, 9};
    double values[11];
    launch_warps(800);
    OK(cuptie_control_read_double(control, values));
    CHECK_EQUAL(values[0], 800);
    CHECK(values[4] < 800);
    for (int event = 0; event < 11; event++)
        CHECK(values[event] > 0 && values[event] == values[same_as[event]]);
}

SCENARIO(bad_names_are_refused_with_a_hint, ANYWHERE)
{
    const char *const cases[][2] = {
        {"", "malformed"},
        {WARPS " ", "malformed"},
        {WARPS ":device=0x", ":device takes"},
        {WARPS ":device=99", "no device 99"},
        {WARPS ":stat=avg", "both .sum and :stat=avg"},
        {"sm__warp_launched.sum", "did you mean sm__warps_launched"},
        {"SM__WARPS_LAUNCHED", "did you mean sm__warps_launched"},
        {"sm__warps_launched.summ", "did you mean sum"},
        {WARPS ".per_secnod", "did you mean per_second"},
        {"sm__warps_launched:stat=pct", "statistics are avg, max, min, sum"},
    };
    OK(cuptie_init());
    for (size_t index = 0; index < sizeof cases / sizeof *cases; index++) {
        cuptie_control_t control = &control;
        REFUSED(TRY_CREATE(&control, WARPS, cases[index][0]), CUPTIE_ENOEVNT, cases[index][1]);
        CHECK(!control);
    }
}

SCENARIO(a_second_pass_is_refused_and_the_clash_is_named, ANYWHERE)
{
    cuptie_control_t control;
    OK(cuptie_init());
    REFUSED(TRY_CREATE(&control, FMAS, DOUBLE_FMAS, WARPS), CUPTIE_EMULPASS, WARPS " does not fit one pass with " FMAS ";");
    REFUSED(TRY_CREATE(&control, WARPS, "sm__throughput"), CUPTIE_EMULPASS,
            "sm__throughput.avg.pct_of_peak_sustained_elapsed needs");
}

SCENARIO(descriptions_say_what_a_bare_name_means_and_what_cannot_be_added, ANYWHERE)
{
    char text[CUPTIE_TEXT_SIZE + 1] = {[CUPTIE_TEXT_SIZE] = '!'};
    OK(cuptie_init());
    OK(cuptie_event_name_to_descr("dram__bytes_read", text));
    CHECK(strstr(text, "A bare name means avg.") && strstr(text, "byte") && !strstr(text, "Cannot"));
    OK(cuptie_event_name_to_descr("lts__t_sector_hit_rate", text));
    CHECK(strstr(text, "means pct.") && strstr(text, "needs 2 passes"));
    OK(cuptie_event_name_to_descr("sm__throughput", text));
    CHECK(strstr(text, "means avg.pct_of_peak_sustained_elapsed."));
    CHECK(text[CUPTIE_TEXT_SIZE] == '!');
    OK(cuptie_event_text("dram__bytes_read", CUPTIE_TEXT_UNIT, text, 3));
    CHECK(strcmp(text, "by") == 0);
    REFUSED(cuptie_event_name_to_descr("no__such", text), CUPTIE_ENOEVNT, "no metric");
}

SCENARIO(enumeration_fills_a_table_once_and_keeps_what_it_held, ANYWHERE)
{
    unsigned listed;
    OK(cuptie_init());
    OK(cuptie_event_count(&listed));

    cuptiu_event_table_t fresh = {0};
    for (int call = 0; call < 2; call++) {
        OK(cuptie_event_enum(&fresh));
        CHECK(fresh.count == listed && fresh.sizeof_rec == sizeof *fresh.evts && !fresh.htable);
    }
    for (unsigned index = 0; index < listed; index++)
        CHECK(fresh.evts[index].evt_code == index && fresh.evts[index].desc[0]);
    free(fresh.evts);

    cuptiu_event_table_t used = {sizeof *used.evts, 2, 2, calloc(2, sizeof *used.evts), &used};
    strcpy(used.evts[0].name, WARPS);
    strcpy(used.evts[1].name, "sm__warps_launched");
    OK(cuptie_event_enum(&used));
    CHECK(used.count == listed + 1 && used.htable == &used && strcmp(used.evts[0].name, WARPS) == 0);
    free(used.evts);
}

SCENARIO(a_control_copies_the_names_of_a_table, ANYWHERE)
{
    struct {
        cuptiu_event_t event;
        char more[16];
    } records[2] = {{.event.name = BLOCKS}, {.event.name = WARPS}};
    cuptiu_event_table_t table = {sizeof *records, 2, 2, &records->event, NULL};
    cuptie_control_t control;
    set_up();
    OK(cuptie_control_create(&table, NULL, &control));
    memset(records, 0, sizeof records);
    OK(cuptie_control_start(control));
    launch_warps(800);
    CHECK_EQUAL(value_at(control, 0), 100);
    CHECK_EQUAL(value_at(control, 1), 800);
}

SCENARIO(a_named_chip_lists_and_plans_but_does_not_start, ANYWHERE)
{
    char chip[16];
    cuptie_control_t control;
    setenv("CUPTIE_CHIP", "ga100", 1);
    setenv("SIM_GPUS", "none", 1);
    OK(cuptie_init());
    OK(cuptie_device_chip(0, chip, sizeof chip));
    CHECK(strcmp(chip, "GA100") == 0);
    CHECK_EQUAL(TRY_CREATE(&control, WARPS, FMAS), CUPTIE_EMULPASS);
    control = CREATED(WARPS, FMAS ":device=3");
    REFUSED(cuptie_control_start(control), CUPTIE_ENOSUPP, "CUPTIE_CHIP");
    OK(cuptie_control_destroy(&control));
}

/* What a board lacks, it lacks for a whole hardware unit, so each unit's first event stands for it. */
SCENARIO(a_listed_event_of_each_unit_counts_or_says_why_not, REAL_GPU)
{
    cuptiu_event_table_t table = {0};
    int failures = 0;
    set_up();
    OK(cuptie_event_enum(&table));
    for (unsigned index = 0; index < table.count; index++) {
        const char *name = table.evts[index].name;
        if (index > 0 && strncmp(name, table.evts[index - 1].name, strstr(name, "__") - name + 2) == 0)
            continue;
        cuptie_control_t control;
        char description[CUPTIE_TEXT_SIZE];
        OK(cuptie_event_name_to_descr(name, description));
        int code = TRY_CREATE(&control, name);
        CHECK_EQUAL(code, strstr(description, "Cannot be added") ? CUPTIE_EMULPASS : CUPTIE_OK);
        /* The first is what PAPI's own tests count when they are given none. */
        CHECK(control || index > 0);
        if (control) {
            OK(cuptie_control_start(control));
            launch_warps(800);
            code = try_read(control);
        }
        /* CUPTI 13.5 lists counters for Nsight Compute's triage that it does not fill. */
        int may_be_absent = strstr(description, "link is not connected") || strstr(name, ".Triage");
        if (control && code != CUPTIE_OK && !(code == CUPTIE_ECLOST && may_be_absent)) {
            fprintf(stderr, "%s: %s\n", name, cuptie_last_error());
            failures++;
        }
        OK(cuptie_control_destroy(&control));
    }
    free(table.evts);
    CHECK_EQUAL(failures, 0);
}
