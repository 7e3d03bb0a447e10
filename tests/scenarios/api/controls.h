/* Shorthand for scenarios that use cuptie.h. */
#ifndef CONTROLS_H
#define CONTROLS_H

#include "cuptie.h"
#include "scenario.h"

#define NAMES(...) (const char *[]){__VA_ARGS__}, sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *)
#define TRY_CREATE(control, ...) cuptie_control_create_from_names(NAMES(__VA_ARGS__), NULL, control)
#define CREATED(...) created(NAMES(__VA_ARGS__))
#define STARTED(...) started(CREATED(__VA_ARGS__))

static inline void set_up(void)
{
    gpu_select(0);
    OK(cuptie_init());
}

static inline cuptie_control_t created(const char **names, unsigned count)
{
    cuptie_control_t control;
    OK(cuptie_control_create_from_names(names, count, NULL, &control));
    return control;
}

static inline cuptie_control_t started(cuptie_control_t control)
{
    OK(cuptie_control_start(control));
    return control;
}

/* Reads the control, and returns one of its values. */
static inline long long value_at(cuptie_control_t control, int index)
{
    long long values[CUPTIE_MAX_EVENTS];
    OK(cuptie_control_read(control, values));
    return values[index];
}

static inline long long value(cuptie_control_t control)
{
    return value_at(control, 0);
}

static inline int try_read(cuptie_control_t control)
{
    long long values[CUPTIE_MAX_EVENTS];
    return cuptie_control_read(control, values);
}

/* Starts a control whose first event is WARPS, checks one kernel's count, and stops it. */
static inline void check_counts(cuptie_control_t control)
{
    OK(cuptie_control_start(control));
    launch_warps(800);
    CHECK_EQUAL(value(control), 800);
    OK(cuptie_control_stop(control));
}

static inline void *start_control(void *control)
{
    return started(control);
}

static inline cuptie_control_t started_on_another_thread(cuptie_control_t control)
{
    in_thread(start_control, control);
    return control;
}

#endif
