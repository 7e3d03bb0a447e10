/* Processes that claim and release one GPU's counters at the same time. */
#include <fcntl.h>
#include <sys/file.h>

#include "controls.h"

static int pci_part(CUdevice_attribute attribute)
{
    int number;
    OK(DRIVER(cuDeviceGetAttribute)(&number, attribute, 0));
    return number;
}

static int gpu_folder;
static atomic_int is_locked;

static void set_up_with_folder(void)
{
    char path[64];
    setenv("SIM_PCI_DOMAIN", "0", 1);
    set_up();
    snprintf(path, sizeof path, "/sys/bus/pci/devices/%04x:%02x:%02x.0", pci_part(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID),
             pci_part(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID), pci_part(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID));
    if ((gpu_folder = open(path, O_RDONLY)) < 0)
        skip("/sys has no such PCI device");
}

static void *unlock_soon(void *unused)
{
    usleep(500000);
    is_locked = 0;
    OK(flock(gpu_folder, LOCK_UN));
    return unused;
}

static pthread_t play_another_process(void)
{
    pthread_t thread;
    OK(flock(gpu_folder, LOCK_EX | LOCK_NB));
    is_locked = 1;
    OK(pthread_create(&thread, NULL, unlock_soon, NULL));
    return thread;
}

SCENARIO(a_claim_and_a_release_wait_for_those_of_another_process, FULL_SPEED)
{
    set_up_with_folder();
    cuptie_control_t control = CREATED(WARPS);
    pthread_t other = play_another_process();
    OK(cuptie_control_start(control));
    CHECK(!is_locked);
    OK(pthread_join(other, NULL));
    other = play_another_process();
    OK(cuptie_control_destroy(&control));
    CHECK(!is_locked);
    OK(pthread_join(other, NULL));
}

SCENARIO(a_process_suspended_during_its_claim_blocks_no_other, FULL_SPEED)
{
    set_up_with_folder();
    OK(flock(gpu_folder, LOCK_EX));
    check_counts(CREATED(WARPS));
    OK(cuptie_shutdown());
}

static void compete(const char *backend)
{
    setenv("CUPTIE_BACKEND", backend, 1);
    set_up();
    double began = seconds();
    for (int wins = 0; wins < 4; usleep(10000)) {
        CHECK(seconds() - began < 20);
        cuptie_control_t control = CREATED(WARPS);
        int code = cuptie_control_start(control);
        if (code == CUPTIE_OK) {
            launch_warps(800);
            gpu_synchronize();
            /* Samples include the kernels with which the others set their contexts up. */
            CHECK(strcmp(backend, "sampled") == 0 ? value(control) >= 800 : value(control) == 800);
            wins++;
        } else {
            CHECK_EQUAL(code, CUPTIE_ECNFLCT);
        }
        OK(cuptie_control_destroy(&control));
    }
    OK(cuptie_shutdown());
}

SCENARIO(processes_that_keep_competing_all_get_their_counts, FULL_SPEED)
{
    const char *const backends[] = {"range", "range", "profiler", "sampled"};
    pid_t children[4];
    for (int index = 0; index < 4; index++) {
        if ((children[index] = fork()) == 0) {
            compete(backends[index]);
            exit(EXIT_SUCCESS);
        }
    }
    for (int index = 0; index < 4; index++)
        await_child(children[index]);
}
