/* What the numbers mean. */
#include "controls.h"

SCENARIO(idle_reads_add_nothing, ANYWHERE)
{
    set_up();
    launch_warps(80);
    cuptie_control_t control = STARTED(WARPS, BLOCKS);
    CHECK_EQUAL(value(control), 0);
    launch_warps(32768);
    CHECK_EQUAL(value(control), 32768);
    CHECK_EQUAL(value(control), 32768);
    launch_warps(8);
    CHECK_EQUAL(value(control), 32776);
    CHECK_EQUAL(value_at(control, 1), 32776 / WARPS_PER_BLOCK);
}

static void check_resets(const char *event, long long per_warp)
{
    cuptie_control_t control = STARTED(event);
    for (int resets = 1; resets <= 4; resets++) {
        for (int reset = 0; reset < resets; reset++) {
            launch_warps(32768);
            OK(cuptie_control_reset(control));
        }
        launch_warps(800);
        CHECK_EQUAL(value(control), 800 * per_warp);
    }
    OK(cuptie_control_reset(control));
    CHECK_EQUAL(value(control), 0);
    OK(cuptie_control_destroy(&control));
}

SCENARIO(reset_discards_everything_before_it, ANYWHERE)
{
    set_up();
    check_resets(WARPS, 1);
    check_resets(FMAS, FMAS_PER_WARP);
}

SCENARIO(reset_after_hundreds_of_reads, ANYWHERE)
{
    set_up();
    cuptie_control_t control = STARTED(FMAS);
    for (int read = 1; read <= 600; read++) {
        launch_warps(8);
        CHECK_EQUAL(value(control), read * 8LL * FMAS_PER_WARP);
    }
    OK(cuptie_control_reset(control));
    launch_warps(16);
    CHECK_EQUAL(value(control), 16 * FMAS_PER_WARP);
}

SCENARIO(reads_in_between_change_no_total, ANYWHERE)
{
    enum { KERNELS = 50, EXACT = 4, EVENTS = 8 };
    set_up();
    cuptie_control_t control = CREATED(
        WARPS, "sm__warps_launched.avg", "smsp__inst_executed.sum", "smsp__average_inst_executed_per_warp.ratio",
        "sm__cycles_active.avg", "sm__cycles_active.min", "sm__cycles_active.max", OCCUPANCY);
    const int kernels_per_read[] = {KERNELS + 1, KERNELS / 2 + 1, 1};
    double totals[3][EVENTS];
    launch_warps(8);
    for (int run = 0; run < 3; run++) {
        OK(cuptie_control_start(control));
        for (int kernel = 1; kernel <= KERNELS; kernel++) {
            /* Unequal kernels, so that a mean of readings would differ from the whole. */
            gpu_fma32(kernel % 2 ? 8448 : 2113, kernel % 2 ? 256 : 64, 2000);
            if (kernel % kernels_per_read[run] == 0)
                OK(try_read(control));
        }
        OK(cuptie_control_read_double(control, totals[run]));
        OK(cuptie_control_stop(control));
        CHECK_EQUAL(totals[run][0], KERNELS / 2 * (8448 * 8 + 2113 * 2));
        for (int event = 0; event < EVENTS; event++) {
            CHECK(totals[run][event] > 0);
            CHECK_NEAR(totals[run][event], totals[0][event], event < EXACT || is_simulated() ? 1e-12 : 0.03);
        }
    }
}

SCENARIO(counts_are_exact_past_32_bits, ANYWHERE)
{
    set_up();
    cuptie_control_t control = STARTED(FMAS, DOUBLE_FMAS);
    for (int kernel = 1; kernel <= 2; kernel++) {
        gpu_fma32(1023, 255, 20001);
        CHECK_EQUAL(value(control), kernel * 1023LL * 255 * 20001);
    }
    CHECK_EQUAL(value_at(control, 1), 0);
}

SCENARIO(values_are_scaled_and_then_rounded_to_nearest, ANYWHERE)
{
    int sms;
    set_up();
    OK(DRIVER(cuDeviceGetAttribute)(&sms, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0));
    cuptie_control_t control = STARTED("sm__ctas_launched.avg", "sm__ctas_launched.avg:scale=1000", BLOCKS ":scale=0.25");
    int blocks = 6 * sms - 1;
    launch_warps(blocks * WARPS_PER_BLOCK);
    double exact[3];
    OK(cuptie_control_read_double(control, exact));
    CHECK_NEAR(exact[0], 6 - 1.0 / sms, 1e-12);
    CHECK_NEAR(exact[2], blocks / 4.0, 1e-12);
    CHECK_EQUAL(value_at(control, 0), 6);
    CHECK_EQUAL(value_at(control, 1), llround(6000 - 1000.0 / sms));
}

SCENARIO(a_value_that_no_integer_holds_is_an_error, ANYWHERE)
{
    set_up();
    cuptie_control_t control = STARTED(WARPS ":scale=1e18");
    launch_warps(800);
    REFUSED(try_read(control), CUPTIE_EINVAL, "smaller :scale");
}

SCENARIO(a_ratio_over_no_work_is_zero, ANYWHERE)
{
    set_up();
    cuptie_control_t control = STARTED(OCCUPANCY, "smsp__average_inst_executed_per_warp");
    double values[2] = {-1, -1};
    OK(cuptie_control_read_double(control, values));
    CHECK(values[0] == 0 && values[1] == 0);
}

SCENARIO(missing_data_is_an_error_for_that_control_alone, SIMULATOR)
{
    set_up();
    cuptie_control_t sound = STARTED(WARPS), lacking = STARTED(BLOCKS, "nvlrx__bytes.sum");
    launch_warps(800);
    long long values[2] = {-1, -1};
    REFUSED(cuptie_control_read(lacking, values), CUPTIE_ECLOST, "no data for nvlrx__bytes.sum");
    CHECK(values[0] == -1 && values[1] == -1);
    CHECK_EQUAL(value(sound), 800);
}

SCENARIO(rate_times_time_is_the_count, ANYWHERE)
{
    set_up();
    cuptie_control_t control = CREATED(WARPS, WARPS ".per_second", "gpu__time_duration.sum");
    double values[3], began = seconds();
    OK(cuptie_control_start(control));
    for (int step = 0; step < 3; step++) {
        launch_warps(800);
        usleep(20000);
        OK(cuptie_control_read_double(control, values));
    }
    CHECK(values[2] * 1e-9 >= 0.059 && values[2] * 1e-9 <= seconds() - began);
    CHECK_NEAR(values[1] * values[2] * 1e-9, 2400, 1e-6);
}

SCENARIO(totals_end_at_the_stop_and_restart_from_zero, ANYWHERE)
{
    set_up();
    cuptie_control_t control = CREATED(WARPS);
    REFUSED(try_read(control), CUPTIE_ENOTRUN, "not been started");
    REFUSED(cuptie_control_stop(control), CUPTIE_ENOTRUN, "not running");
    for (int round = 1; round <= 5; round++) {
        OK(cuptie_control_start(control));
        REFUSED(cuptie_control_start(control), CUPTIE_EISRUN, "already running");
        launch_warps(80 * round);
        OK(cuptie_control_stop(control));
        launch_warps(8000);
        if (round == 1 || round == 5)
            CHECK_EQUAL(value(control), 80 * round);
    }
    OK(cuptie_control_reset(control));
    CHECK_EQUAL(value(control), 0);
}
