// The simulated libcupti: PM sampling, with the real one's traps.
#include <cupti_pmsampling.h>

#include <atomic>
#include <utility>

#include "image.h"

using namespace sim;

// A sample's size in the hardware buffer.
constexpr size_t RECORD_BYTES = 4096;

struct CUpti_PmSampling_Object {
    Device *device;
    Mask measured = 0;
    // The caller's memory, as in the real one.
    const Configuration *configuration = nullptr;
    uint64_t interval = 0, buffer_samples = 0, decoded_until = 0;
    bool is_started = false, has_overflowed = false, is_first_sample = true;
    std::deque<std::pair<uint64_t, Counts>> work{};
};

// As in 12.6.80, the first sampler brings an exit handler of its own.
static std::atomic<bool> are_samplers_freed;

#define SAMPLER_ENTER(Name)                                  \
    CUPTI_ENTER(CUpti_PmSampling_##Name##_Params, params);   \
    if (are_samplers_freed)                                  \
        crash("a sampler was used after its exit handler");  \
    auto &sampler = *params->pPmSamplingObject

// Releases before 12.8 find the counters busy only when they configure them.
static bool says_busy_late() { return api_version() < 26; }

CUptiResult cuptiPmSamplingEnable(CUpti_PmSampling_Enable_Params *params)
{
    CUPTI_ENTER(CUpti_PmSampling_Enable_Params, params);
    if (is_permission_denied())
        return CUPTI_ERROR_INSUFFICIENT_PRIVILEGES;
    [[maybe_unused]] static int is_registered = atexit([] { are_samplers_freed = true; });
    auto *sampler = new CUpti_PmSampling_Object{device(params->deviceIndex)};
    if (!says_busy_late() && !sampler->device->claim(sampler)) {
        delete sampler;
        return CUPTI_ERROR_HARDWARE_BUSY;
    }
    params->pPmSamplingObject = sampler;
    objects++;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingDisable(CUpti_PmSampling_Disable_Params *params)
{
    SAMPLER_ENTER(Disable);
    if (sampler.is_started)
        return CUPTI_ERROR_INVALID_OPERATION;
    sampler.device->release(&sampler);
    delete &sampler;
    objects--;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingSetConfig(CUpti_PmSampling_SetConfig_Params *params)
{
    SAMPLER_ENTER(SetConfig);
    if (says_busy_late() && !sampler.device->claim(&sampler))
        return CUPTI_ERROR_UNKNOWN;
    bool is_timed = params->triggerMode == CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL;
    sampler.configuration = reinterpret_cast<const Configuration *>(params->pConfig);
    if (sampler.configuration->passes > 1 || (is_timed && strcmp(sampler.device->chip, "GA100") == 0))
        return CUPTI_ERROR_NOT_SUPPORTED;
    // The clock idles at 250 MHz.
    sampler.interval = params->samplingInterval * (is_timed ? 1 : 4);
    sampler.buffer_samples = params->hardwareBufferSize / RECORD_BYTES;
    return CUPTI_SUCCESS;
}

static void set_started(CUpti_PmSampling_Object &sampler, bool is_started)
{
    std::lock_guard<std::mutex> held(sampler.device->lock);
    sampler.device->work_log = is_started ? &sampler.work : nullptr;
    sampler.is_started = is_started;
    sampler.decoded_until = nanoseconds();
}

CUptiResult cuptiPmSamplingStart(CUpti_PmSampling_Start_Params *params)
{
    SAMPLER_ENTER(Start);
    set_started(sampler, true);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingStop(CUpti_PmSampling_Stop_Params *params)
{
    SAMPLER_ENTER(Stop);
    set_started(sampler, false);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingGetCounterDataSize(CUpti_PmSampling_GetCounterDataSize_Params *params)
{
    SAMPLER_ENTER(GetCounterDataSize);
    params->counterDataSize = Image::size_for(params->maxSamples);
    bool is_known = counters_of(params->pMetricNames, params->numMetrics, sampler.measured);
    return is_known ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_METRIC_NAME;
}

CUptiResult cuptiPmSamplingCounterDataImageInitialize(CUpti_PmSampling_CounterDataImage_Initialize_Params *params)
{
    SAMPLER_ENTER(CounterDataImage_Initialize);
    Image::clear(params->pCounterData, params->counterDataSize, sampler.measured);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingDecodeData(CUpti_PmSampling_DecodeData_Params *params)
{
    SAMPLER_ENTER(DecodeData);
    Image &image = *Image::at(params->pCounterDataImage);
    std::lock_guard<std::mutex> held(sampler.device->lock);
    uint64_t finished = (nanoseconds() - sampler.decoded_until) / sampler.interval;
    sampler.has_overflowed |= finished > sampler.buffer_samples;
    if ((params->overflow = sampler.has_overflowed))
        return CUPTI_ERROR_OUT_OF_MEMORY;
    params->decodeStopReason = CUPTI_PM_SAMPLING_DECODE_STOP_REASON_OTHER;
    for (Range lost{}; finished > 0; finished--) {
        // Samples that do not fit are lost, and what an image still holds is added to.
        Range &sample = image.count < image.capacity ? image.ranges()[image.count++] : lost;
        if (image.count == image.capacity)
            params->decodeStopReason = CUPTI_PM_SAMPLING_DECODE_STOP_REASON_COUNTER_DATA_FULL;
        sample.begin = std::exchange(sampler.is_first_sample, false) ? 0 : sampler.decoded_until;
        sample.end = sampler.decoded_until += sampler.interval;
        for (; !sampler.work.empty() && sampler.work.front().first < sample.end; sampler.work.pop_front())
            sample.counts.add(sampler.work.front().second);
        sample.counts.values[NANOSECONDS].fill(sampler.interval);
        sample.filled = image.counters & sampler.configuration->counters & ~(1 << ABSENT);
        image.describes_gpu = true;
    }
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingGetCounterDataInfo(CUpti_PmSampling_GetCounterDataInfo_Params *params)
{
    CUPTI_ENTER(CUpti_PmSampling_GetCounterDataInfo_Params, params);
    const Image &image = *Image::at(params->pCounterDataImage);
    params->numTotalSamples = image.capacity;
    params->numPopulatedSamples = params->numCompletedSamples = image.count;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingCounterDataGetSampleInfo(CUpti_PmSampling_CounterData_GetSampleInfo_Params *params)
{
    CUPTI_ENTER(CUpti_PmSampling_CounterData_GetSampleInfo_Params, params);
    const Range &sample = Image::at(params->pCounterDataImage)->ranges()[params->sampleIndex];
    params->startTimestamp = sample.begin;
    params->endTimestamp = sample.end;
    return CUPTI_SUCCESS;
}
