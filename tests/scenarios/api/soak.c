/* Long runs: every reading is exact, and memory stays flat. */
#include "controls.h"

static size_t free_gpu_bytes(void)
{
    size_t available, total;
    OK(DRIVER(cuMemGetInfo)(&available, &total));
    return available;
}

static void soak(cuptie_control_t control, int reads, long long per_kernel)
{
    enum { WARM_UP = 200, READS_PER_RESET = 50 };
    double host_before = 0;
    size_t gpu_before = 0;
    for (int read = 0; read < WARM_UP + reads; read++) {
        if (read == WARM_UP) {
            host_before = resident_mebibytes();
            gpu_before = free_gpu_bytes();
        }
        if (read % READS_PER_RESET == 0)
            OK(cuptie_control_reset(control));
        launch_warps(8);
        CHECK_EQUAL(value(control), (read % READS_PER_RESET + 1) * per_kernel);
    }
    double host_growth = resident_mebibytes() - host_before;
    printf("%d reads: host memory grew by %.2f MiB, GPU memory by %zd bytes\n", reads, host_growth,
           gpu_before - free_gpu_bytes());
    fflush(stdout);
    CHECK(host_growth < 1 && free_gpu_bytes() == gpu_before);
}

SCENARIO(soak_of_a_sass_counter, REAL_GPU | ON_REQUEST)
{
    set_up();
    soak(STARTED(FMAS), 100000, 8 * FMAS_PER_WARP);
}

SCENARIO(soak_of_five_metrics, REAL_GPU | ON_REQUEST)
{
    set_up();
    soak(STARTED(FIVE_METRICS), 3000, 8);
}
