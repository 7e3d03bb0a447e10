/* TAU wraps pthread_create to give each thread a profile, and crashes if one is made at exit. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>

#include "controls.h"

static atomic_int wrapped_threads;

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*body)(void *), void *argument)
{
    __typeof__(pthread_create) *create = dlsym(RTLD_NEXT, "pthread_create");
    wrapped_threads++;
    return create(thread, attributes, body, argument);
}

static int threads(void)
{
    DIR *tasks = opendir("/proc/self/task");
    int count = 0;
    for (struct dirent *task; (task = readdir(tasks));)
        count += task->d_name[0] != '.';
    OK(closedir(tasks));
    return count;
}

static void check_after_our_exit_handler(void)
{
    if (wrapped_threads != 0)
        _exit(EXIT_FAILURE);
}

static void count_until_exit(void)
{
    atexit(check_after_our_exit_handler);
    set_up();
    cuptie_control_t control = STARTED(WARPS);
    launch_warps(800);
    CHECK_EQUAL(value(control), 800);
    CHECK(threads() > 1);
}

SCENARIO(a_wrapper_of_pthread_create_sees_none_of_our_threads, SIMULATOR)
{
    in_child(count_until_exit);
}
