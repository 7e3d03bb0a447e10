/* Each backend's names for the same things, so that one scenario serves them all. */
#ifndef BACKENDS_H
#define BACKENDS_H

struct backend {
    /* As CUPTIE_BACKEND takes it. */
    const char *name;
    /* Compute capabilities, times ten. */
    int oldest_gpu, newest_gpu;
    int counts_one_context;
    const char *warps, *blocks;
    /* Fits one pass with `warps`, and needs other hardware counters. */
    const char *companion;
    /* An amount of work, and the same for each second. */
    const char *amount, *rate;
    const char *multi_pass;
};

extern const struct backend auto_backend, range_backend, profiler_backend, events_backend, sampled_backend;

/* The one in use. The default's names also serve the Profiler API. */
extern const struct backend *backend;

/* Call before CUDA is loaded. The simulator gets a GPU and a CUPTI that suit the backend. */
void use_backend(const struct backend *chosen);

/* Also skips if the GPU is of another generation, or if CUPTIE_BACKEND names another backend. */
void require_backend(const struct backend *chosen);

#endif
