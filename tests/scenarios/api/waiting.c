/* Waits for the GPU: which calls wait, which threads that blocks, and where it is refused. */
#include "controls.h"
#include "files.h"

/* A kernel that is not released ends after this long, which the scenarios take for a hang. */
enum { HANG_SECONDS = 20 };

static atomic_int answers;

static void read_in_host_function(void *control)
{
    /* The main thread is in its own read by then, and waits for this function. */
    usleep(20000);
    int is_behind;
    CHECK(value(control) <= 8 * (answers + 1));
    OK(cuptie_control_is_behind(control, &is_behind));
    CHECK(is_behind);
    answers++;
}

static void check_host_functions(void)
{
    set_up();
    cuptie_control_t control = STARTED(WARPS), other = STARTED(WARPS);
    for (int round = 1; round <= 4; round++) {
        launch_warps(8);
        OK(DRIVER(cuLaunchHostFunc)(NULL, read_in_host_function, round % 2 ? control : other));
        CHECK_EQUAL(value(control), 8 * round);
        CHECK_EQUAL(answers, round);
    }
    CHECK_EQUAL(value(other), 32);
}

SCENARIO(a_read_in_a_host_function_is_answered_and_loses_nothing, ANYWHERE)
{
    check_host_functions();
}

SCENARIO(a_read_in_a_host_function_is_answered_with_the_slot_too, ANYWHERE)
{
    setenv("CUPTIE_CALLBACKS", "on", 1);
    check_host_functions();
}

static void check_release_behind(void (*begin_waiting)(struct rendezvous *))
{
    use_ranges();
    set_up();
    struct rendezvous rendezvous = new_rendezvous();
    cuptie_control_t control = STARTED(WARPS);
    OK(cuptie_control_stop(control));
    double began = seconds();
    begin_waiting(&rendezvous);
    OK(cuptie_control_destroy(&control));
    while (seconds() - began < 1)
        usleep(1000);
    CHECK(!is_slot_free());
    launch_releaser(&rendezvous);
    while (!is_slot_free() && seconds() - began < HANG_SECONDS)
        usleep(10000);
    CHECK(seconds() - began < HANG_SECONDS);
}

static void wait_in_a_kernel(struct rendezvous *rendezvous)
{
    launch_waiter(rendezvous, HANG_SECONDS);
}

static void wait_for_a_value(struct rendezvous *rendezvous)
{
    OK(DRIVER(cuStreamWaitValue32)(rendezvous->waiting, rendezvous->flag, 1, CU_STREAM_WAIT_VALUE_GEQ));
}

SCENARIO(the_release_waits_for_no_kernel_and_follows_its_end, FULL_SPEED)
{
    check_release_behind(wait_in_a_kernel);
}

SCENARIO(the_release_leaves_a_stream_alone_that_waits_for_a_value, FULL_SPEED)
{
    check_release_behind(wait_for_a_value);
}

static void *release_soon(void *rendezvous)
{
    gpu_select(0);
    usleep(100000);
    launch_releaser(rendezvous);
    return NULL;
}

SCENARIO(a_read_lets_another_thread_write_the_value_that_a_stream_waits_for, FULL_SPEED)
{
    pthread_t thread;
    setenv("CUPTIE_CALLBACKS", "on", 1);
    set_up();
    struct rendezvous rendezvous = new_rendezvous();
    cuptie_control_t control = STARTED(WARPS);
    wait_for_a_value(&rendezvous);
    OK(pthread_create(&thread, NULL, release_soon, &rendezvous));
    CHECK_EQUAL(value(control), 1);
    OK(pthread_join(thread, NULL));
}

SCENARIO(a_long_wait_says_what_it_is_for, FULL_SPEED)
{
    set_up();
    struct rendezvous rendezvous = new_rendezvous();
    cuptie_control_t control = STARTED(WARPS);
    launch_waiter(&rendezvous, 11);
    CHECK_EQUAL(value(control), 1);
    CHECK_EQUAL(stderr_count("a read has waited 10 s for all work on GPU 0"), 1);
    CHECK_EQUAL(stderr_count("cuptie"), 1);
}

static atomic_int is_over, captures;

static void *capture_again_and_again(void *unused)
{
    gpu_select(0);
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    while (!is_over) {
        begin_capture(stream);
        usleep(100);
        OK(end_capture(stream));
        captures++;
        usleep(100);
    }
    return unused;
}

SCENARIO(reads_go_between_another_threads_captures, FULL_SPEED)
{
    pthread_t thread;
    setenv("CUPTIE_CALLBACKS", "on", 1);
    set_up();
    gpu_kernel("fma32");
    cuptie_control_t control = STARTED(WARPS);
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    OK(pthread_create(&thread, NULL, capture_again_and_again, NULL));
    for (int read = 1, fmas = 1; read <= 50 || captures < 20; read++) {
        gpu_launch("fma32", 1, 32, stream, (void *[]){&fmas});
        CHECK_EQUAL(value(control), read);
    }
    is_over = 1;
    OK(pthread_join(thread, NULL));
}

static void *release_from_the_second_gpu(void *rendezvous)
{
    gpu_select(1);
    usleep(100000);
    OK(cuptie_region_begin("allreduce"));
    launch_releaser(rendezvous);
    OK(cuptie_region_end("allreduce"));
    return NULL;
}

SCENARIO(a_region_that_waits_for_one_gpu_holds_up_no_other, SIMULATOR)
{
    pthread_t thread;
    enter_scratch_folder();
    setenv("SIM_GPUS", "GH100,GH100", 1);
    setenv("CUPTIE_EVENTS", WARPS, 1);
    gpu_select(0);
    struct rendezvous rendezvous = new_rendezvous();
    OK(cuptie_region_begin("allreduce"));
    double began = seconds();
    launch_waiter(&rendezvous, HANG_SECONDS);
    OK(pthread_create(&thread, NULL, release_from_the_second_gpu, &rendezvous));
    OK(cuptie_region_end("allreduce"));
    OK(pthread_join(thread, NULL));
    CHECK(seconds() - began < HANG_SECONDS);
    OK(cuptie_region_write("regions.csv"));
    CHECK(csv_number("regions.csv", 0, "value") == 1 && csv_number("regions.csv", 1, "value") == 1);
}
