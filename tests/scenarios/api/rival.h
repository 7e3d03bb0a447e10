/* A second process that wants the GPU's counters. Make it before this one touches CUDA. */
#ifndef RIVAL_H
#define RIVAL_H

#include <sys/types.h>

struct rival {
    pid_t process;
    int socket;
};

struct rival new_rival(void);
/* Returns what its start gave. After a success it checks a count, and holds the counters. */
int rival_start(struct rival rival);
void rival_finish(struct rival rival);

#endif
