// The simulated machine, which lives in libcuda and is shared by the other two libraries.
#pragma once

#include <cupti.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <utility>

namespace sim {

constexpr int SMS = 6;

enum Counter {
    WARPS, CTAS, INSTRUCTIONS, DRAM_BYTES, CYCLES_ACTIVE, WARPS_ACTIVE, NANOSECONDS, BUSY_CYCLES,
    FMA_PIPE, FP64_PIPE, FFMA, DFMA, HFMA, SASS_INSTRUCTIONS, TENSOR, SWITCH_CYCLES, ABSENT, COUNTERS
};

// Raw counters, for each SM.
struct Counts {
    std::array<std::array<uint64_t, SMS>, COUNTERS> values{};

    void add(const Counts &other, int sign = 1)
    {
        for (int counter = 0; counter < COUNTERS; counter++)
            for (int sm = 0; sm < SMS; sm++)
                values[counter][sm] += sign * other.values[counter][sm];
    }
};

// What all processes on a GPU share.
struct SharedState {
    std::atomic<uint64_t> counts[COUNTERS][SMS], loaded_context;
    std::atomic<int> sampling_process;
};

struct Context;

struct Device {
    const char *chip;
    int major, minor;
    std::mutex lock;
    std::once_flag is_mapped;
    SharedState *state;
    int state_file;
    // Of this process.
    std::atomic<int> contexts;
    // Who has the counters, and the file lock that tells other processes.
    const void *owner;
    int lock_file;

    bool claim(const void *claimant);
    void release(const void *claimant);

    size_t index() const;
    SharedState &shared();
    void count_contexts(int change);
    // Another process with a context: -1 if there is none, and 0 if it is in another PID namespace.
    int other_user();
    // Switches the GPU to this context.
    void load(const Context &context);
    void add(const Counts &work);
    // The work of all contexts and processes so far.
    Counts counts_of_all();
};

// What the driver tells PC sampling, under the context's lock.
struct Cubin {
    std::string bytes;
    uint64_t crc;
    // CUPTI knows the functions that the host does not launch.
    bool is_known;
};

struct PcSampler {
    virtual ~PcSampler() = default;
    virtual void run(const Cubin &cubin, const char *kernel, uint64_t blocks) = 0;
    // A module is loaded after another was unloaded.
    virtual void flush() = 0;
};

struct Context {
    std::atomic<uint64_t> id;
    int device;
    // Launches take this lock, and so do the profiler calls that wait for the GPU.
    std::mutex lock;
    Counts counts;
    int next_sm;
    bool is_faulted, has_profiler;
    // The legacy stream's events then go to the copy engine.
    std::atomic<bool> has_copied;
    // A range of sass counters is open, which patches the graphs that are instantiated.
    std::atomic<bool> is_patching;
    // The sass counts of patched graphs, which turn up in the first range that is decoded.
    Counts misplaced;
    // While a profiler makes a range of each kernel.
    std::function<void(const Counts &kernel)> isolate;
    std::map<CUstream, uint64_t> last_kernel_ends;
    std::atomic<uint64_t> last_copy_end;
    // It outlives a context that is destroyed while it is enabled.
    PcSampler *pc_sampler;
    // Whether CUPTI_ACTIVITY_KIND_FUNCTION is on, and whether it was when eager loading took place.
    std::atomic<bool> learns_functions, learnt_at_creation;
    std::atomic<bool> has_unloaded;
    // Kernels that are waiting for a flag.
    struct Waiter {
        const std::atomic<int> *flag;
        uint64_t deadline;
    } waiters[8];

    // Of the last cuStreamWaitValue32, which is among the waiters.
    const std::atomic<int> *awaited_value;
    bool waits_for_value_locked();
    bool is_busy_locked();
    // Waits for the GPU as CUPTI does, keeping launches out. False if that broke a capture.
    bool wait_holding(std::unique_lock<std::mutex> &held);
};

Device *device(size_t ordinal);
// In the machine's order, which is that of the PCI addresses.
Device *installed_device(size_t index);
uint32_t pci_domain();
bool has_driver_started();
bool is_permission_denied();
bool are_callbacks_preempted();
bool are_records_dropped();
bool are_records_incomplete();
bool is_exit_under_way();
int stop_microseconds();
uint64_t nanoseconds();

extern std::atomic<int> objects, cuts_by_the_program;

// Counts a call, and says whether it is to fail.
bool must_fail(const char *function, const void *caller);
#define SIM_ENTER(failure) \
    if (sim::must_fail(__func__, __builtin_return_address(0))) \
    return failure

// Where the real libraries segfault or misbehave for the rest of the process.
[[noreturn]] void crash(const char *why);

// There is room for a second subscriber only if both allow that.
struct Subscriber {
    std::atomic<CUpti_CallbackFunc> callback;
    void *data;
    bool allows_others;
    std::atomic<bool> resources, modules, creations, driver[4096];
};
extern Subscriber subscribers[2];
// Gives a cubin the number by which PC samples name it.
extern std::atomic<void (*)(const void *cubin, size_t size, uint64_t *crc)> compute_crc;
// Once the profiler is initialised, launches look subscribers up even with no callback on.
extern std::atomic<bool> are_subscribers_looked_up, is_subscriber_table_missing;
const char *driver_callback_name(uint32_t id);
uint32_t graph_id(CUgraph graph);

// Activity records.
struct Tracing {
    std::atomic<bool> kinds[CUPTI_ACTIVITY_KIND_COUNT];
    std::atomic<void (*)(const void *record)> deliver;
    bool has_system_thread_ids;
    // A graph has run under serial tracing, which is a fatal error from CUPTI 13.3.
    std::atomic<bool> had_serial_graph;
    // The latest traced kernel that waits. Its record is incomplete until it ends.
    std::atomic<const std::atomic<int> *> awaited_flag;
    std::atomic<uint64_t> awaited_until;

    bool has_work_in_flight()
    {
        auto *flag = awaited_flag.load();
        return flag && !*flag && nanoseconds() <= awaited_until;
    }

    template <class Record> void add(const Record &record)
    {
        if (kinds[record.kind])
            deliver.load()(&record);
    }
};
extern Tracing tracing;

// A kernel that CUPTI launches for itself, which is traced like the program's.
void trace_internal_kernel(Context &context);

} // namespace sim
