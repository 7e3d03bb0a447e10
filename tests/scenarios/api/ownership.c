/* The lock that keeps processes from claiming and releasing one GPU's counters at the same time. */
#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "backends.h"
#include "controls.h"
#include "rival.h"

static int pci_part(CUdevice_attribute attribute)
{
    int number;
    OK(DRIVER(cuDeviceGetAttribute)(&number, attribute, 0));
    return number;
}

static char folder[64];

/* Tests that run side by side would lock the same device, so they take turns until their exit. */
static void use_real_pci_addresses(void)
{
    if (!getenv("SIM_PCI_DOMAIN"))
        flock(open("/sys/bus/pci/devices", O_RDONLY), LOCK_EX);
    setenv("SIM_PCI_DOMAIN", "0", 1);
}

static int set_up_with_folder(void)
{
    use_real_pci_addresses();
    set_up();
    snprintf(folder, sizeof folder, "/sys/bus/pci/devices/%04x:%02x:%02x.0", pci_part(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID),
             pci_part(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID), pci_part(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID));
    int descriptor = open(folder, O_RDONLY);
    if (descriptor < 0)
        skip("/sys has no such PCI device");
    return descriptor;
}

static int can_lock(int descriptor, int access)
{
    return flock(descriptor, access | LOCK_NB) == 0 && flock(descriptor, LOCK_UN) == 0;
}

SCENARIO(the_lock_refuses_a_start_and_is_held_as_long_as_the_counters, ANYWHERE)
{
    int other = set_up_with_folder();
    cuptie_control_t control = CREATED(WARPS);
    OK(flock(other, LOCK_EX | LOCK_NB));
    REFUSED(cuptie_control_start(control), CUPTIE_ECNFLCT, folder);
    OK(flock(other, LOCK_UN));
    OK(cuptie_control_start(control));
    CHECK(!can_lock(other, LOCK_EX));
    OK(cuptie_control_destroy(&control));
    CHECK(can_lock(other, LOCK_EX));
}

SCENARIO(the_lock_is_not_left_to_a_forked_child, FULL_SPEED)
{
    int other = set_up_with_folder();
    cuptie_control_t control = STARTED(WARPS);
    pid_t child = fork();
    CHECK(child >= 0);
    while (child == 0)
        pause();
    OK(cuptie_control_destroy(&control));
    CHECK(can_lock(other, LOCK_EX));
    CHECK(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
}

static void check_sharing(const char *cupti, const struct backend *chosen, int is_shared)
{
    pid_t child = fork();
    if (child == 0) {
        setenv("SIM_CUPTI", cupti, 1);
        use_backend(chosen);
        int other = set_up_with_folder();
        STARTED(WARPS);
        CHECK_EQUAL(can_lock(other, LOCK_SH), is_shared);
        exit(EXIT_SUCCESS);
    }
    await_child(child);
}

SCENARIO(the_lock_is_shared_only_where_processes_can_count_at_once, SIMULATOR | FULL_SPEED)
{
    if (access("/sys/bus/pci/devices/0000:00:00.0", R_OK) != 0)
        skip("/sys has no such PCI device");
    check_sharing("24", &range_backend, 0);
    check_sharing("26", &range_backend, 1);
    check_sharing("26", &sampled_backend, 0);
    check_sharing("130001", &range_backend, 0);
    setenv("SIM_MIG", "1g.10gb", 1);
    check_sharing("130001", &range_backend, 1);
}

/* As another tool would have the counters. */
static void drop_the_lock(int other)
{
    struct stat wanted, found;
    OK(fstat(other, &wanted));
    for (int descriptor = 0; descriptor < 1024; descriptor++)
        if (fstat(descriptor, &found) == 0 && found.st_dev == wanted.st_dev && found.st_ino == wanted.st_ino)
            OK(flock(descriptor, LOCK_UN));
}

SCENARIO(without_the_lock_cupti_itself_refuses_a_second_owner, ANYWHERE)
{
    /* The second process takes the lock too. */
    use_real_pci_addresses();
    struct rival rival = new_rival();
    int other = set_up_with_folder();
    cuptie_control_t control = STARTED(WARPS);
    drop_the_lock(other);
    CHECK_EQUAL(rival_start(rival), CUPTIE_ECNFLCT);
    CHECK_EQUAL(stderr_count("failed with CUPTI_ERROR"), 1);
    OK(cuptie_control_destroy(&control));
    OK(rival_start(rival));
    rival_finish(rival);
}

static void compete(void)
{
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
            CHECK(backend->counts_one_context ? value(control) == 800 : value(control) >= 800);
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
    /* Any GPU that the default serves, the other two serve as well. */
    require_backend(&range_backend);
    const struct backend *const backends[] = {&range_backend, &range_backend, &profiler_backend, &sampled_backend};
    pid_t children[4];
    for (int index = 0; index < 4; index++) {
        if ((children[index] = fork()) == 0) {
            use_backend(backends[index]);
            compete();
            exit(EXIT_SUCCESS);
        }
    }
    for (int index = 0; index < 4; index++)
        await_child(children[index]);
}
