// What processes share of a simulated GPU, through a file in SIM_LOCKS.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "machine.h"

namespace sim {

SharedState &Device::shared()
{
    std::call_once(is_mapped, [this] {
        const char *folder = getenv("SIM_LOCKS");
        std::string path = std::string(folder ? folder : "") + "/state" + std::to_string(index());
        state_file = folder ? open(path.c_str(), O_CREAT | O_RDWR | O_CLOEXEC, 0600) : memfd_create("state", MFD_CLOEXEC);
        if (ftruncate(state_file, sizeof *state) != 0)
            crash("the GPU's state cannot be shared");
        state = static_cast<SharedState *>(mmap(nullptr, sizeof *state, PROT_READ | PROT_WRITE, MAP_SHARED, state_file, 0));
    });
    return *state;
}

// A process with a context holds a record lock, which ends with it and which no child inherits.
void Device::count_contexts(int change)
{
    shared();
    struct flock range {};
    range.l_type = (contexts += change) ? F_RDLCK : F_UNLCK;
    fcntl(state_file, F_SETLK, &range);
    // Making a context takes long, which matters only to a process that samples.
    if (int sampling = shared().sampling_process; change > 0 && sampling && sampling != getpid())
        usleep(400000);
}

int Device::other_user()
{
    shared();
    struct flock range {};
    range.l_type = F_WRLCK;
    fcntl(state_file, F_GETLK, &range);
    return range.l_type == F_UNLCK ? -1 : range.l_pid;
}

void Device::load(const Context &context)
{
    static const uint64_t process = nanoseconds() << 8;
    if (uint64_t own = process + context.id; shared().loaded_context.exchange(own) != own)
        shared().counts[SWITCH_CYCLES][0] += 100000;
}

void Device::add(const Counts &work)
{
    for (int counter = 0; counter < COUNTERS; counter++)
        for (int sm = 0; sm < SMS; sm++)
            shared().counts[counter][sm] += work.values[counter][sm];
}

Counts Device::counts_of_all()
{
    Counts all;
    for (int counter = 0; counter < COUNTERS; counter++)
        for (int sm = 0; sm < SMS; sm++)
            all.values[counter][sm] = shared().counts[counter][sm];
    all.values[NANOSECONDS].fill(nanoseconds());
    return all;
}

} // namespace sim
