/* A tool that starts counting as it is loaded, while the dynamic linker holds its lock. */
#include <stddef.h>

#include "cuptie.h"

static cuptie_control_t control;

__attribute__((constructor)) static void initialize(void)
{
    const char *name = "sm__warps_launched.sum";
    if (cuptie_init() == CUPTIE_OK && cuptie_control_create_from_names(&name, 1, NULL, &control) == CUPTIE_OK)
        cuptie_control_start(control);
}

int eager_tool_read(long long *warps)
{
    return cuptie_control_read(control, warps);
}
