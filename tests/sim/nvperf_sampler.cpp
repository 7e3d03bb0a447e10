// The simulated libnvperf_host: the periodic sampler, with the real one's traps.
#include <nvperf_target.h>
#include <unistd.h>


#include "image.h"

using namespace sim;

// No header that comes with CUPTI has these.
struct Params {
    size_t size;
    void *reserved;
    size_t device;
};
struct BeginParams : Params {
    size_t ranges;
    const uint32_t *sources;
    size_t source_count;
    uint64_t interval;
    size_t buffer_bytes;
    uint32_t keeps_latest;
};
struct ConfigParams : Params {
    const Configuration *configuration;
    size_t bytes, pass;
};
struct DecodeParams : Params {
    uint8_t *image;
    size_t image_bytes, bytes_to_read;
    uint64_t from, to;
    uint32_t reason;
    size_t merged, consumed;
};
struct AcknowledgeParams : Params {
    size_t bytes;
};
struct StatusParams : Params {
    uint8_t asks[4];
    size_t total, unread;
    uint8_t has_overflowed;
    size_t offsets[2];
};

namespace {

constexpr size_t SAMPLE_BYTES = 5600;
// Instruction counters write a byte of records for this many instructions, whenever those run.
constexpr uint64_t INSTRUCTIONS_A_BYTE = 4096;
constexpr uint32_t IMAGE_FULL = 3, END_OF_RECORDS = 4;

// The records up to a trigger, or those since the last one.
struct Records {
    Counts counts;
    size_t bytes;
    bool ends_a_sample;
};

struct Session {
    Device *device;
    size_t buffer_bytes;
    // The caller's memory, as in the real one.
    const Configuration *configuration = nullptr;
    bool is_started = false, has_overflowed = false;
    size_t used_bytes = 0;
    Counts recorded{};
    std::deque<Records> records{};

    void record(bool is_trigger)
    {
        Counts now = device->counts_of_all(), fresh = now;
        fresh.add(std::exchange(recorded, now), -1);
        size_t bytes = is_trigger ? SAMPLE_BYTES : 0;
        for (uint64_t instructions : fresh.values[INSTRUCTIONS])
            bytes += configuration->counters & 1 << INSTRUCTIONS ? instructions / INSTRUCTIONS_A_BYTE : 0;
        has_overflowed |= (used_bytes += bytes) > buffer_bytes;
        if (!has_overflowed)
            records.push_back({fresh, bytes, is_trigger});
    }
};

Session *sessions[8];

} // namespace

#define SESSION_ENTER()                          \
    NVPW_ENTER(params);                          \
    if (!sessions[params->device])               \
        return NVPA_STATUS_INVALID_CONTEXT_STATE; \
    Session &session = *sessions[params->device]

extern "C" {

// In the machine's order, whatever CUDA_VISIBLE_DEVICES says.
NVPA_Status NVPW_GetDeviceCount(NVPW_GetDeviceCount_Params *params)
{
    NVPW_ENTER(params);
    for (params->numDevices = 0; installed_device(params->numDevices);)
        params->numDevices++;
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_Device_GetPciBusIds(NVPW_Device_GetPciBusIds_Params *params)
{
    NVPW_ENTER(params);
    for (uint16_t index = 0; index < params->numDevices; index++)
        params->pBusIds[index] = {pci_domain(), 0, index};
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_GPU_PeriodicSampler_BeginSession_V2(BeginParams *params)
{
    NVPW_ENTER(params);
    if (params->source_count != 1 || *params->sources != 1 || params->keeps_latest)
        return NVPA_STATUS_INVALID_ARGUMENT;
    auto *session = new Session{installed_device(params->device), params->buffer_bytes};
    if (!session->device->claim(session)) {
        delete session;
        return NVPA_STATUS_RESOURCE_UNAVAILABLE;
    }
    session->device->shared().sampling_process = getpid();
    session->device->shared().loaded_context = 0;
    sessions[params->device] = session;
    objects++;
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_GPU_PeriodicSampler_EndSession(Params *params)
{
    SESSION_ENTER();
    session.device->shared().sampling_process = 0;
    session.device->release(&session);
    delete std::exchange(sessions[params->device], nullptr);
    objects--;
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_GPU_PeriodicSampler_SetConfig(ConfigParams *params)
{
    SESSION_ENTER();
    if (params->configuration->passes > 1)
        crash("a sampler got a configuration of several passes, with which no sample completes");
    session.configuration = params->configuration;
    return NVPA_STATUS_SUCCESS;
}

// The first sample has all that the GPU has ever done.
NVPA_Status NVPW_GPU_PeriodicSampler_StartSampling(Params *params)
{
    SESSION_ENTER();
    session.is_started = true;
    session.recorded.values[INSTRUCTIONS] = session.device->counts_of_all().values[INSTRUCTIONS];
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_GPU_PeriodicSampler_StopSampling(Params *params)
{
    SESSION_ENTER();
    return std::exchange(session.is_started, false) ? NVPA_STATUS_SUCCESS : NVPA_STATUS_INVALID_CONTEXT_STATE;
}

NVPA_Status NVPW_GPU_PeriodicSampler_CpuTrigger(Params *params)
{
    SESSION_ENTER();
    session.record(true);
    char thread[16];
    pthread_getname_np(pthread_self(), thread, sizeof thread);
    cuts_by_the_program += strcmp(thread, "cuptie") != 0;
    if (stop_microseconds())
        usleep(stop_microseconds());
    return NVPA_STATUS_SUCCESS;
}

// What came after the last trigger goes into the next sample, which is not complete yet.
NVPA_Status NVPW_GPU_PeriodicSampler_DecodeCounters_V3(DecodeParams *params)
{
    SESSION_ENTER();
    Image &image = *Image::at(params->image);
    session.record(false);
    params->merged = params->consumed = 0;
    for (; !session.records.empty() && image.count < image.capacity; session.records.pop_front()) {
        const Records &records = session.records.front();
        Range &sample = image.ranges()[image.count];
        sample.counts.add(records.counts);
        sample.filled = image.counters & session.configuration->counters & ~(1 << ABSENT);
        // The way to the first kernel and from the last keeps the GPU busy too.
        for (auto &cycles : sample.counts.values[BUSY_CYCLES])
            cycles += records.ends_a_sample && cycles ? 1750 : 0;
        params->consumed += records.bytes;
        image.count += records.ends_a_sample;
        image.describes_gpu = true;
    }
    params->reason = image.count == image.capacity ? IMAGE_FULL : END_OF_RECORDS;
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_GPU_PeriodicSampler_AcknowledgeRecordBuffer(AcknowledgeParams *params)
{
    SESSION_ENTER();
    if (params->bytes > session.used_bytes)
        crash("more records were acknowledged than were written");
    session.used_bytes -= params->bytes;
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_GPU_PeriodicSampler_GetRecordBufferStatus_V2(StatusParams *params)
{
    SESSION_ENTER();
    params->has_overflowed = params->asks[1] && session.has_overflowed;
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_PeriodicSampler_CounterData_GetInfo(NVPW_PeriodicSampler_CounterData_GetInfo_Params *params)
{
    NVPW_ENTER(params);
    params->numCompletedRanges = Image::at(params->pCounterDataImage)->count;
    return NVPA_STATUS_SUCCESS;
}

} // extern "C"
