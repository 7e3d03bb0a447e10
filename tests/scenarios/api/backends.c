#include "backends.h"

#include <sys/wait.h>

#include "scenario.h"

#define NSIGHT_NAMES WARPS, BLOCKS, "dram__bytes_read.sum", WARPS, WARPS ".per_second", "sm__throughput"

enum { ANY_GPU = 255 };

const struct backend auto_backend = {"auto", 75, ANY_GPU, 1, NSIGHT_NAMES},
                     range_backend = {"range", 75, ANY_GPU, 1, NSIGHT_NAMES},
                     profiler_backend = {"profiler", 70, ANY_GPU, 1, NSIGHT_NAMES},
                     sampled_backend = {"sampled", 75, ANY_GPU, 0, NSIGHT_NAMES},
                     events_backend = {"events", 0, 72, 1, "warps_launched", "sm_cta_launched", "dram_read_bytes",
                                       "dram_read_bytes", "dram_read_throughput", "flop_sp_efficiency"};

const struct backend *backend = &range_backend;

void use_backend(const struct backend *chosen)
{
    backend = chosen;
    setenv("CUPTIE_BACKEND", chosen->name, 1);
    if (chosen == &events_backend) {
        setenv("SIM_GPUS", "GP100", 1);
        setenv("SIM_CUPTI", "24", 1);
    }
}

/* Asked in a child, so that the scenario can still fork. */
static int capability(void)
{
    int major, minor, status;
    pid_t child = fork();
    if (child == 0) {
        CHECK(gpu_count() > 0);
        OK(DRIVER(cuDeviceGetAttribute)(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
        OK(DRIVER(cuDeviceGetAttribute)(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0));
        _exit(10 * major + minor);
    }
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) != EXIT_FAILURE);
    return WEXITSTATUS(status);
}

void require_backend(const struct backend *chosen)
{
    const char *named = getenv("CUPTIE_BACKEND");
    if (named && *named && strcmp(named, chosen->name) != 0)
        skip("CUPTIE_BACKEND names another backend");
    use_backend(chosen);
    if (is_simulated())
        return;
    int found = capability();
    if (found < chosen->oldest_gpu || found > chosen->newest_gpu)
        skip("this GPU is of a generation that the backend does not serve");
}
