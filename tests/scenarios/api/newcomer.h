/* A second process that uses the GPU without cuptie. Make it before this one touches CUDA. */
#ifndef NEWCOMER_H
#define NEWCOMER_H

#include <sys/types.h>

struct newcomer {
    pid_t process;
    int socket;
};

struct newcomer new_newcomer(void);
/* It makes its context, and then launches kernels until it is dismissed. */
void newcomer_arrives(struct newcomer newcomer);
/* Whether one of its kernels has ended. */
int has_worked(struct newcomer newcomer);
void await_work(struct newcomer newcomer);
void dismiss(struct newcomer newcomer);

/* Skips unless the default backend counts. */
void require_auto(void);
/* Logs each set-up, so that the two below can tell. Call before cuptie_init. */
void log_set_ups(void);
#define SAMPLER_SET_UPS() stderr_count("the sampler counts")
#define RANGE_SET_UPS() stderr_count(" counts, as ")

#endif
