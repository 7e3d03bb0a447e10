// The simulated libcupti: the part of PM sampling that lays out an image.
#include <cupti_pmsampling.h>

#include "image.h"

using namespace sim;

struct CUpti_PmSampling_Object {
    Device *device;
    Mask measured = 0;
};

CUptiResult cuptiPmSamplingEnable(CUpti_PmSampling_Enable_Params *params)
{
    CUPTI_ENTER(CUpti_PmSampling_Enable_Params, params);
    if (is_permission_denied())
        return CUPTI_ERROR_INSUFFICIENT_PRIVILEGES;
    auto *sampler = new CUpti_PmSampling_Object{device(params->deviceIndex)};
    // Releases before 12.8 claim the counters only when they configure them.
    if (api_version() >= 26 && !sampler->device->claim(sampler)) {
        delete sampler;
        return CUPTI_ERROR_HARDWARE_BUSY;
    }
    params->pPmSamplingObject = sampler;
    objects++;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingDisable(CUpti_PmSampling_Disable_Params *params)
{
    CUPTI_ENTER(CUpti_PmSampling_Disable_Params, params);
    params->pPmSamplingObject->device->release(params->pPmSamplingObject);
    delete params->pPmSamplingObject;
    objects--;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingGetCounterDataSize(CUpti_PmSampling_GetCounterDataSize_Params *params)
{
    CUPTI_ENTER(CUpti_PmSampling_GetCounterDataSize_Params, params);
    params->counterDataSize = Image::size_for(params->maxSamples);
    bool is_known = counters_of(params->pMetricNames, params->numMetrics, params->pPmSamplingObject->measured);
    return is_known ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_METRIC_NAME;
}

CUptiResult cuptiPmSamplingCounterDataImageInitialize(CUpti_PmSampling_CounterDataImage_Initialize_Params *params)
{
    CUPTI_ENTER(CUpti_PmSampling_CounterDataImage_Initialize_Params, params);
    Image::clear(params->pCounterData, params->counterDataSize, params->pPmSamplingObject->measured | OF_THE_SAMPLER);
    return CUPTI_SUCCESS;
}
