/* Forks, exits, signals and repeated initialisation. */
#include <signal.h>
#include <sys/time.h>

#include "controls.h"

static cuptie_control_t control;

SCENARIO(counting_works_again_after_each_shutdown, ANYWHERE)
{
    gpu_select(0);
    for (int round = 0; round < 3; round++) {
        cuptie_control_t stale = control;
        OK(cuptie_init());
        control = STARTED(WARPS);
        CHECK_EQUAL(try_read(stale), CUPTIE_EINVAL);
        launch_warps(800);
        CHECK_EQUAL(value(control), 800);
        OK(cuptie_shutdown());
        REFUSED(try_read(control), CUPTIE_ENOINIT, "cuptie_init");
        launch_warps(8);
    }
}

SCENARIO(one_users_shutdown_leaves_anothers_controls, ANYWHERE)
{
    set_up();
    control = CREATED(WARPS);
    OK(cuptie_init() || cuptie_shutdown());
    check_counts(control);
}

static void use_the_inherited_control(void)
{
    REFUSED(try_read(control), CUPTIE_ENOSUPP, "forked");
    CHECK_EQUAL(cuptie_init(), CUPTIE_ENOSUPP);
    CHECK(strstr(cuptie_disabled_reason(), "forked"));
    OK(cuptie_control_stop(control) || cuptie_control_destroy(&control) || cuptie_shutdown());
}

static void say_goodbye(void)
{
    fputs("the program's exit handler ran\n", stderr);
}

SCENARIO(a_forked_child_survives_and_leaves_the_parents_counts_alone, NO_LEAK_CHECK)
{
    atexit(say_goodbye);
    setenv("CUPTIE_CALLBACKS", "on", 1);
    set_up();
    control = STARTED(WARPS);
    launch_warps(800);
    in_child(use_the_inherited_control);
    CHECK_EQUAL(stderr_count("exit handler ran"), 1);
    launch_warps(8);
    CHECK_EQUAL(value(control), 808);
}

static atomic_int is_done;

static void *read_until_done(void *unused)
{
    while (!is_done)
        OK(try_read(control));
    return unused;
}

SCENARIO(a_child_forked_during_a_read_does_not_hang, FULL_SPEED)
{
    pthread_t reader;
    set_up();
    control = STARTED(FMAS);
    launch_warps(8);
    OK(pthread_create(&reader, NULL, read_until_done, NULL));
    for (int child = 0; child < 10; child++)
        in_child(use_the_inherited_control);
    is_done = 1;
    OK(pthread_join(reader, NULL));
    CHECK_EQUAL(value(control), 8 * FMAS_PER_WARP);
}

static int handlers_run;

static void finish_after_cuda(void)
{
    CHECK_EQUAL(handlers_run, 1);
    CHECK_EQUAL(value(control), 808);
    OK(cuptie_control_stop(control));
    CHECK_EQUAL(value(control), 808);
    CHECK_EQUAL(cuptie_control_start(control), CUPTIE_ENOSUPP);
    OK(cuptie_control_destroy(&control) || cuptie_shutdown());
}

static void work_before_cuda_ends(void)
{
    launch_warps(8);
    handlers_run++;
}

static void exit_with_handlers(void)
{
    atexit(finish_after_cuda);
    set_up();
    launch_warps(8);
    atexit(work_before_cuda_ends);
    control = STARTED(WARPS);
    launch_warps(800);
}

SCENARIO(exit_handlers_get_the_right_totals, ANYWHERE)
{
    in_child(exit_with_handlers);
    setenv("CUPTIE_CALLBACKS", "on", 1);
    in_child(exit_with_handlers);
}

static void report_the_missing_counts(void)
{
    REFUSED(try_read(control), CUPTIE_ECLOST, "exiting");
    OK(cuptie_control_stop(control) || cuptie_control_destroy(&control) || cuptie_shutdown());
}

enum { ENDLESS_SECONDS = 20 };

static void exit_during_an_endless_kernel(void)
{
    atexit(report_the_missing_counts);
    set_up();
    struct rendezvous rendezvous = new_rendezvous();
    control = STARTED(WARPS);
    launch_waiter(&rendezvous, ENDLESS_SECONDS);
}

SCENARIO(exit_does_not_wait_for_an_endless_kernel, FULL_SPEED)
{
    double began = seconds();
    in_child(exit_during_an_endless_kernel);
    CHECK(seconds() - began < ENDLESS_SECONDS);
}

static void finish_in_destructor(void *own)
{
    CHECK_EQUAL(value(own), 800);
    OK(cuptie_control_stop(own));
    REFUSED(cuptie_control_stop(own), CUPTIE_ENOTRUN, "not running");
    OK(cuptie_control_destroy(&own));
    /* The driver has forgotten this thread too. */
    gpu_select(0);
    own = STARTED(WARPS);
    launch_warps(80);
    CHECK_EQUAL(value(own), 80);
    OK(cuptie_control_destroy(&own));
    handlers_run++;
}

static void *count_until_the_thread_ends(void *key)
{
    gpu_select(0);
    OK(pthread_setspecific(*(pthread_key_t *)key, STARTED(WARPS)));
    launch_warps(800);
    return NULL;
}

SCENARIO(a_thread_destructor_gets_the_right_totals, ANYWHERE)
{
    pthread_key_t key;
    setenv("SIM_CUPTI", "130501", 0);
    set_up();
    OK(pthread_key_create(&key, finish_in_destructor));
    in_thread(count_until_the_thread_ends, &key);
    CHECK_EQUAL(handlers_run, 1);
}

static volatile sig_atomic_t handler_reads, reads_behind;
static volatile long long taken_in_handler;

static void read_in_handler(int signal)
{
    int is_behind;
    (void)signal;
    taken_in_handler += value(control);
    OK(cuptie_control_is_behind(control, &is_behind) || cuptie_control_reset(control));
    handler_reads++;
    reads_behind += is_behind;
}

/* As TAU's sampling does. The timer catches the thread in cuptie, in the driver and in malloc. */
static void check_reads_from_a_timer(const char *event, long long per_warp)
{
    sigset_t alarm;
    long long launched = 0;
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    /* The driver's threads inherit the mask, which leaves the signal to this one. */
    OK(pthread_sigmask(SIG_BLOCK, &alarm, NULL));
    set_up();
    launch_warps(8);
    control = STARTED(event);
    OK(pthread_sigmask(SIG_UNBLOCK, &alarm, NULL));
    OK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = read_in_handler, .sa_flags = SA_RESTART}, NULL));
    raise(SIGALRM);
    CHECK(handler_reads == 1 && reads_behind == 0);

    OK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL));
    while (reads_behind < 500) {
        for (int kernel = 0; kernel < 50; kernel++, launched += 8) {
            void *volatile memory = malloc(4096);
            launch_warps(8);
            free(memory);
        }
        OK(try_read(control));
    }
    OK(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL));
    CHECK_EQUAL(taken_in_handler + value(control), launched * per_warp);
}

SCENARIO(reads_and_resets_from_a_signal_handler_lose_nothing, FULL_SPEED)
{
    check_reads_from_a_timer(WARPS, 1);
}

SCENARIO(reads_and_resets_from_a_signal_handler_lose_no_sass_count, FULL_SPEED)
{
    check_reads_from_a_timer(FMAS, FMAS_PER_WARP);
}
