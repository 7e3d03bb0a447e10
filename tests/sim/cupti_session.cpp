// The simulated libcupti: the older Profiler API, on top of the simulated Range Profiler.
//
// SIM_MAX_RANGES makes it keep only that many ranges of a pass, and report none as dropped.
#include <cupti_range_profiler.h>

#include <cstdlib>
#include <map>

#include "image.h"

using namespace sim;

struct Session {
    CUpti_RangeProfiler_Object *profiler;
    CUpti_Profiler_BeginSession_Params begun;
    bool is_enabled;
};

static Session &session_of(CUcontext context)
{
    static std::mutex lock;
    // Never destroyed, because exit handlers still count.
    static auto &sessions = *new std::map<CUcontext, Session>;
    std::lock_guard<std::mutex> held(lock);
    return sessions[context];
}

// Calls the Range Profiler's function for the session of params->ctx, after the given statements.
#define FORWARD(Name, ...)                                             \
    [&] {                                                              \
        CUpti_RangeProfiler_##Name##_Params range{};                   \
        range.pRangeProfilerObject = session_of(params->ctx).profiler; \
        __VA_ARGS__;                                                   \
        return cuptiRangeProfiler##Name(&range);                       \
    }()

CUptiResult cuptiProfilerCounterDataImageCalculateSize(CUpti_Profiler_CounterDataImage_CalculateSize_Params *params)
{
    CUPTI_ENTER(CUpti_Profiler_CounterDataImage_CalculateSize_Params, params);
    SIM_OVERRUN_NESTED(params->pOptions, 1);
    params->counterDataImageSize = Image::size_for(params->pOptions->maxNumRanges);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerCounterDataImageInitialize(CUpti_Profiler_CounterDataImage_Initialize_Params *params)
{
    CUPTI_ENTER(CUpti_Profiler_CounterDataImage_Initialize_Params, params);
    SIM_OVERRUN_NESTED(params->pOptions, 1);
    Mask counters = *reinterpret_cast<const Mask *>(params->pOptions->pCounterDataPrefix);
    Image::clear(params->pCounterDataImage, params->counterDataImageSize, counters);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerCounterDataImageCalculateScratchBufferSize(CUpti_Profiler_CounterDataImage_CalculateScratchBufferSize_Params *params)
{
    CUPTI_ENTER(CUpti_Profiler_CounterDataImage_CalculateScratchBufferSize_Params, params);
    params->counterDataScratchBufferSize = 1;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerCounterDataImageInitializeScratchBuffer(CUpti_Profiler_CounterDataImage_InitializeScratchBuffer_Params *params)
{
    CUPTI_ENTER(CUpti_Profiler_CounterDataImage_InitializeScratchBuffer_Params, params);
    *params->pCounterDataScratchBuffer = 0;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerBeginSession(CUpti_Profiler_BeginSession_Params *params)
{
    CUPTI_ENTER(CUpti_Profiler_BeginSession_Params, params);
    CUpti_RangeProfiler_Enable_Params enable{};
    enable.ctx = params->ctx;
    enable.pPriv = params;
    CUptiResult result = cuptiRangeProfilerEnable(&enable);
    session_of(params->ctx) = {enable.pRangeProfilerObject, *params, false};
    if (result == CUPTI_SUCCESS && !device(reinterpret_cast<Context *>(params->ctx)->device)->claim(enable.pRangeProfilerObject)) {
        FORWARD(Disable, );
        return hardware_busy();
    }
    return result;
}

CUptiResult cuptiProfilerEndSession(CUpti_Profiler_EndSession_Params *params)
{
    CUPTI_ENTER(CUpti_Profiler_EndSession_Params, params);
    return FORWARD(Disable, );
}

CUptiResult cuptiProfilerSetConfig(CUpti_Profiler_SetConfig_Params *params)
{
    CUPTI_ENTER(CUpti_Profiler_SetConfig_Params, params);
    auto &begun = session_of(params->ctx).begun;
    const char *limit = getenv("SIM_MAX_RANGES");
    return FORWARD(SetConfig, range.pConfig = params->pConfig; range.pCounterDataImage = begun.pCounterDataImage; range.range = begun.range;
                   range.maxRangesPerPass = limit ? atoi(limit) : begun.maxRangesPerPass);
}

CUptiResult cuptiProfilerUnsetConfig(CUpti_Profiler_UnsetConfig_Params *params)
{
    CUPTI_ENTER(CUpti_Profiler_UnsetConfig_Params, params);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerBeginPass(CUpti_Profiler_BeginPass_Params *params)
{
    CUPTI_ENTER(CUpti_Profiler_BeginPass_Params, params);
    return FORWARD(Start, );
}

CUptiResult cuptiProfilerEndPass(CUpti_Profiler_EndPass_Params *params)
{
    CUPTI_ENTER(CUpti_Profiler_EndPass_Params, params);
    return session_of(params->ctx).is_enabled ? CUPTI_ERROR_INVALID_OPERATION : FORWARD(Stop, );
}

CUptiResult cuptiProfilerEnableProfiling(CUpti_Profiler_EnableProfiling_Params *params)
{
    CUPTI_ENTER(CUpti_Profiler_EnableProfiling_Params, params);
    session_of(params->ctx).is_enabled = true;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerDisableProfiling(CUpti_Profiler_DisableProfiling_Params *params)
{
    CUPTI_ENTER(CUpti_Profiler_DisableProfiling_Params, params);
    session_of(params->ctx).is_enabled = false;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerPushRange(CUpti_Profiler_PushRange_Params *params)
{
    CUPTI_ENTER(CUpti_Profiler_PushRange_Params, params);
    if (!session_of(params->ctx).is_enabled)
        return CUPTI_ERROR_INVALID_OPERATION;
    return FORWARD(PushRange, range.pRangeName = params->pRangeName);
}

CUptiResult cuptiProfilerPopRange(CUpti_Profiler_PopRange_Params *params)
{
    CUPTI_ENTER(CUpti_Profiler_PopRange_Params, params);
    return FORWARD(PopRange, );
}

CUptiResult cuptiProfilerFlushCounterData(CUpti_Profiler_FlushCounterData_Params *params)
{
    CUPTI_ENTER(CUpti_Profiler_FlushCounterData_Params, params);
    return FORWARD(DecodeData, );
}
