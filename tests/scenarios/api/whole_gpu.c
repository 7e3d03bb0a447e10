/* :scope=gpu, and MPS. */
#include <sys/mman.h>

#include "controls.h"
#include "newcomer.h"

#define ALL_WARPS WARPS ":scope=gpu"
#define ALL_BYTES "dram__bytes_read.sum:scope=gpu"

enum { MEMBERS = 4 };

/* In memory that forked children share. */
static struct team {
    pthread_barrier_t barrier;
    atomic_llong sum, readers;
} *team;

static void form_team(void)
{
    pthread_barrierattr_t between_processes;
    require_auto();
    team = mmap(NULL, sizeof *team, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    OK(pthread_barrierattr_init(&between_processes));
    OK(pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED));
    OK(pthread_barrier_init(&team->barrier, &between_processes, MEMBERS));
}

/* Twice, as another member may be the reader the second time. */
static void *take_part(void *unused)
{
    OK(cuptie_init());
    cuptie_control_t control = CREATED(ALL_WARPS, ALL_BYTES);
    for (int round = 0; round < 2; round++) {
        OK(cuptie_control_start(control));
        gpu_select(0);
        for (int kernel = 0; kernel < 20; kernel++) {
            launch_warps(800);
            OK(try_read(control));
        }
        gpu_synchronize();
        pthread_barrier_wait(&team->barrier);
        OK(cuptie_control_stop(control));
        team->sum += value(control);
        team->readers += value(control) > 0;
        pthread_barrier_wait(&team->barrier);
    }
    return unused;
}

static void check_sum(void)
{
    CHECK_EQUAL(team->sum, 2 * MEMBERS * 16000);
    CHECK_EQUAL(team->readers, 2);
}

SCENARIO(with_scope_gpu_the_sum_over_threads_is_the_truth, ANYWHERE)
{
    pthread_t threads[MEMBERS];
    form_team();
    for (int member = 0; member < MEMBERS; member++)
        OK(pthread_create(&threads[member], NULL, take_part, NULL));
    for (int member = 0; member < MEMBERS; member++)
        OK(pthread_join(threads[member], NULL));
    check_sum();
}

SCENARIO(with_scope_gpu_the_sum_over_processes_is_the_truth, FULL_SPEED)
{
    pid_t children[MEMBERS];
    form_team();
    for (int member = 0; member < MEMBERS; member++)
        if ((children[member] = fork()) == 0)
            exit(take_part(NULL) != NULL);
    for (int member = 0; member < MEMBERS; member++)
        await_child(children[member]);
    check_sum();
}

SCENARIO(with_scope_gpu_reads_after_no_work_of_ours_see_another_processes, FULL_SPEED)
{
    require_auto();
    struct newcomer newcomer = new_newcomer();
    set_up();
    cuptie_control_t control = STARTED(ALL_WARPS);
    CHECK_EQUAL(value(control) + value(control), 0);
    newcomer_arrives(newcomer);
    await_work(newcomer);
    dismiss(newcomer);
    CHECK(value(control) >= 8000 && value(control) % 8000 == 0);
}

static int lifeline[2];

static void leave_a_child_behind(void)
{
    set_up();
    STARTED(ALL_WARPS);
    if (fork() == 0)
        _exit(close(lifeline[1]) || read(lifeline[0], &(char){0}, 1));
}

SCENARIO(a_dead_readers_child_leaves_no_set_reading_zero, FULL_SPEED)
{
    require_auto();
    OK(pipe(lifeline));
    in_child(leave_a_child_behind);
    set_up();
    cuptie_control_t control = CREATED(ALL_WARPS);
    /* The child may keep the driver from freeing the counters. */
    if (cuptie_control_start(control) == CUPTIE_OK) {
        launch_warps(8);
        CHECK_EQUAL(value(control), 8);
    } else {
        CHECK(strstr(last_error(), "in use by another process"));
    }
}

SCENARIO(scope_gpu_is_refused_where_a_zero_or_a_count_would_mislead, ANYWHERE)
{
    cuptie_control_t control;
    require_auto();
    set_up();
    REFUSED(TRY_CREATE(&control, ALL_WARPS, BLOCKS), CUPTIE_ECNFLCT, "need the same scope");
    REFUSED(TRY_CREATE(&control, FMAS ":scope=gpu"), CUPTIE_ENOSUPP, "patching kernels");
    REFUSED(cuptie_control_create_multiplexed(NAMES(ALL_WARPS), &control), CUPTIE_ENOSUPP, "cannot be multiplexed");
    control = STARTED(ALL_WARPS);
    REFUSED(cuptie_control_start(CREATED(WARPS)), CUPTIE_ECNFLCT, "with and without :scope=gpu");
    REFUSED(cuptie_control_start(CREATED(ALL_WARPS, ALL_BYTES)), CUPTIE_ECNFLCT, "the same events");
    cuptie_control_t other = STARTED(BLOCKS ":scope=gpu");
    launch_warps(800);
    CHECK(value(control) == 800 && value(other) == 100);
}

SCENARIO(under_mps_a_start_beside_another_client_is_refused_unless_it_is_for_the_whole_gpu, SIMULATOR | FULL_SPEED)
{
    require_auto();
    setenv("SIM_MPS", "1", 1);
    struct newcomer client = new_newcomer();
    newcomer_arrives(client);
    await_work(client);
    OK(cuptie_init());
    cuptie_control_t control = CREATED(WARPS);
    REFUSED(cuptie_control_start(control), CUPTIE_ECNFLCT, "through MPS with another client");
    gpu_select(0);
    REFUSED(cuptie_control_start(control), CUPTIE_ECNFLCT, ":scope=gpu");
    cuptie_control_t whole = STARTED(ALL_WARPS);
    launch_warps(8);
    dismiss(client);
    CHECK_EQUAL(value(whole) % 8000, 8);
    OK(cuptie_control_destroy(&whole));
    check_counts(control);
}

SCENARIO(under_mps_a_client_that_comes_and_goes_between_two_reads_is_reported, SIMULATOR | FULL_SPEED)
{
    setenv("SIM_MPS", "1", 1);
    struct newcomer client = new_newcomer();
    set_up();
    cuptie_control_t control = STARTED(WARPS);
    launch_warps(800);
    CHECK_EQUAL(value(control), 800);
    newcomer_arrives(client);
    await_work(client);
    usleep(500000);
    dismiss(client);
    launch_warps(8);
    REFUSED(try_read(control), CUPTIE_ECLOST, "through MPS with another client");
    OK(cuptie_control_reset(control));
    launch_warps(80);
    CHECK_EQUAL(value(control), 80);
}
