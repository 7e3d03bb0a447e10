// The simulated libnvperf_host: the catalog of the older Profiler API.
//
// A request's index stands for its whole name, and so does a raw counter's name.
#include <nvperf_cuda_host.h>
#include <nvperf_host.h>

#include <string>
#include <vector>

#include "catalog.h"

using namespace sim;

struct NVPW_MetricsEvaluator {
    std::string names[NVPW_METRIC_TYPE__COUNT];
    std::vector<size_t> offsets[NVPW_METRIC_TYPE__COUNT];
    std::deque<std::string> requested;
    bool knows_gpu = false;

    Request at(size_t index) const { return Request(requested[index]); }
};

struct NVPA_RawMetricsConfig : Configuration {
    Mask available = available_in(nullptr);
};
struct NVPA_CounterDataBuilder : Configuration {};

template <class Params> static NVPA_Status add_raw(Configuration &configuration, Params *params)
{
    std::vector<const char *> names;
    for (size_t index = 0; index < params->numMetricRequests; index++)
        names.push_back(params->pRawMetricRequests[index].pMetricName);
    return add_metrics(configuration, names.data(), names.size()) ? NVPA_STATUS_SUCCESS : NVPA_STATUS_ERROR;
}

template <class Params, class Value> static NVPA_Status give(Params *params, const Value &value)
{
    params->bytesCopied = sizeof value;
    if (params->pBuffer)
        memcpy(params->pBuffer, &value, sizeof value);
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_GetSupportedChipNames(NVPW_GetSupportedChipNames_Params *params)
{
    NVPW_ENTER(params);
    params->ppChipNames = CHIPS;
    params->numChipNames = std::size(CHIPS);
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_CUDA_MetricsEvaluator_CalculateScratchBufferSize(NVPW_CUDA_MetricsEvaluator_CalculateScratchBufferSize_Params *params)
{
    NVPW_ENTER(params);
    params->scratchBufferSize = sizeof(NVPW_MetricsEvaluator);
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_CUDA_MetricsEvaluator_Initialize(NVPW_CUDA_MetricsEvaluator_Initialize_Params *params)
{
    NVPW_ENTER(params);
    auto *evaluator = params->pMetricsEvaluator = new (params->pScratchBuffer) NVPW_MetricsEvaluator;
    for (auto &metric : METRICS)
        if (!metric.only_on || strcmp(params->pChipName, metric.only_on) == 0) {
            evaluator->offsets[metric.type].push_back(evaluator->names[metric.type].size());
            evaluator->names[metric.type].append(metric.name).push_back('\0');
        }
    objects++;
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_MetricsEvaluator_Destroy(NVPW_MetricsEvaluator_Destroy_Params *params)
{
    NVPW_ENTER(params);
    params->pMetricsEvaluator->~NVPW_MetricsEvaluator();
    objects--;
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_MetricsEvaluator_GetMetricNames(NVPW_MetricsEvaluator_GetMetricNames_Params *params)
{
    NVPW_ENTER(params);
    auto &offsets = params->pMetricsEvaluator->offsets[params->metricType];
    params->pMetricNames = params->pMetricsEvaluator->names[params->metricType].data();
    params->pMetricNameBeginIndices = offsets.data();
    params->numMetrics = offsets.size();
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_MetricsEvaluator_GetSupportedSubmetrics(NVPW_MetricsEvaluator_GetSupportedSubmetrics_Params *params)
{
    NVPW_ENTER(params);
    static const std::vector<uint16_t> submetrics[] = {
        {NVPW_SUBMETRIC_NONE, NVPW_SUBMETRIC_PER_SECOND, NVPW_SUBMETRIC_PCT_OF_PEAK_SUSTAINED_ACTIVE,
         NVPW_SUBMETRIC_PCT_OF_PEAK_SUSTAINED_ELAPSED},
        {NVPW_SUBMETRIC_MAX_RATE, NVPW_SUBMETRIC_PCT, NVPW_SUBMETRIC_RATIO},
        {NVPW_SUBMETRIC_PCT_OF_PEAK_SUSTAINED_ELAPSED}};
    params->pSupportedSubmetrics = submetrics[params->metricType].data();
    params->numSupportedSubmetrics = submetrics[params->metricType].size();
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_MetricsEvaluator_ConvertMetricNameToMetricEvalRequest(NVPW_MetricsEvaluator_ConvertMetricNameToMetricEvalRequest_Params *params)
{
    NVPW_ENTER(params);
    SIM_OVERRUN_NESTED(params->pMetricEvalRequest, 1);
    auto &requested = params->pMetricsEvaluator->requested;
    const Metric *metric = Request(params->pMetricName).metric;
    if (!metric)
        return NVPA_STATUS_INVALID_ARGUMENT;
    size_t index = std::find(requested.begin(), requested.end(), params->pMetricName) - requested.begin();
    if (index == requested.size())
        requested.push_back(params->pMetricName);
    *params->pMetricEvalRequest = {index, uint8_t(metric->type), 0, 0};
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_MetricsEvaluator_GetCounterProperties(NVPW_MetricsEvaluator_GetCounterProperties_Params *params)
{
    NVPW_ENTER(params);
    params->pDescription = params->pMetricsEvaluator->at(params->counterIndex).description();
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_MetricsEvaluator_GetRatioMetricProperties(NVPW_MetricsEvaluator_GetRatioMetricProperties_Params *params)
{
    NVPW_ENTER(params);
    params->pDescription = params->pMetricsEvaluator->at(params->ratioMetricIndex).description();
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_MetricsEvaluator_GetThroughputMetricProperties(NVPW_MetricsEvaluator_GetThroughputMetricProperties_Params *params)
{
    NVPW_ENTER(params);
    params->pDescription = params->pMetricsEvaluator->at(params->throughputMetricIndex).description();
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_MetricsEvaluator_GetMetricDimUnits(NVPW_MetricsEvaluator_GetMetricDimUnits_Params *params)
{
    NVPW_ENTER(params);
    SIM_OVERRUN_NESTED(params->pMetricEvalRequest, 1);
    SIM_OVERRUN_NESTED(params->pDimUnits, params->numDimUnits);
    size_t index = params->pMetricEvalRequest->metricIndex;
    params->numDimUnits = *params->pMetricsEvaluator->at(index).unit() != '\0';
    if (params->pDimUnits)
        *params->pDimUnits = {uint32_t(index), 1};
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_MetricsEvaluator_DimUnitToString(NVPW_MetricsEvaluator_DimUnitToString_Params *params)
{
    NVPW_ENTER(params);
    params->pSingularName = params->pMetricsEvaluator->at(params->dimUnit).unit();
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_MetricsEvaluator_GetMetricRawDependencies(NVPW_MetricsEvaluator_GetMetricRawDependencies_Params *params)
{
    NVPW_ENTER(params);
    SIM_OVERRUN_NESTED(params->pMetricEvalRequests, params->numMetricEvalRequests);
    params->numRawDependencies = params->numMetricEvalRequests;
    for (size_t index = 0; params->ppRawDependencies && index < params->numRawDependencies; index++)
        params->ppRawDependencies[index] =
            params->pMetricsEvaluator->requested[params->pMetricEvalRequests[index].metricIndex].c_str();
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_MetricsEvaluator_SetDeviceAttributes(NVPW_MetricsEvaluator_SetDeviceAttributes_Params *params)
{
    NVPW_ENTER(params);
    params->pMetricsEvaluator->knows_gpu = Image::at(params->pCounterDataImage)->describes_gpu;
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_MetricsEvaluator_EvaluateToGpuValues(NVPW_MetricsEvaluator_EvaluateToGpuValues_Params *params)
{
    NVPW_ENTER(params);
    SIM_OVERRUN_NESTED(params->pMetricEvalRequests, params->numMetricEvalRequests);
    const Range &range = Image::at(params->pCounterDataImage)->ranges()[params->rangeIndex];
    for (size_t index = 0; index < params->numMetricEvalRequests; index++) {
        Request request = params->pMetricsEvaluator->at(params->pMetricEvalRequests[index].metricIndex);
        params->pMetricValues[index] = params->pMetricsEvaluator->knows_gpu ? request.evaluate(range) : NAN;
    }
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_CUDA_RawMetricsConfig_Create_V2(NVPW_CUDA_RawMetricsConfig_Create_V2_Params *params)
{
    NVPW_ENTER(params);
    params->pRawMetricsConfig = new NVPA_RawMetricsConfig{};
    objects++;
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_RawMetricsConfig_Destroy(NVPW_RawMetricsConfig_Destroy_Params *params)
{
    NVPW_ENTER(params);
    delete params->pRawMetricsConfig;
    objects--;
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_RawMetricsConfig_SetCounterAvailability(NVPW_RawMetricsConfig_SetCounterAvailability_Params *params)
{
    NVPW_ENTER(params);
    params->pRawMetricsConfig->available = available_in(params->pCounterAvailabilityImage);
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_RawMetricsConfig_BeginPassGroup(NVPW_RawMetricsConfig_BeginPassGroup_Params *params)
{
    NVPW_ENTER(params);
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_RawMetricsConfig_AddMetrics(NVPW_RawMetricsConfig_AddMetrics_Params *params)
{
    NVPW_ENTER(params);
    SIM_OVERRUN_NESTED(params->pRawMetricRequests, params->numMetricRequests);
    auto &configuration = *params->pRawMetricsConfig;
    NVPA_Status status = add_raw(configuration, params);
    return configuration.counters & ~configuration.available ? NVPA_STATUS_ERROR : status;
}

NVPA_Status NVPW_RawMetricsConfig_EndPassGroup(NVPW_RawMetricsConfig_EndPassGroup_Params *params)
{
    NVPW_ENTER(params);
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_RawMetricsConfig_GetNumPasses(NVPW_RawMetricsConfig_GetNumPasses_Params *params)
{
    NVPW_ENTER(params);
    params->numIsolatedPasses = params->pRawMetricsConfig->passes;
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_RawMetricsConfig_GenerateConfigImage(NVPW_RawMetricsConfig_GenerateConfigImage_Params *params)
{
    NVPW_ENTER(params);
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_RawMetricsConfig_GetConfigImage(NVPW_RawMetricsConfig_GetConfigImage_Params *params)
{
    NVPW_ENTER(params);
    return give(params, *params->pRawMetricsConfig);
}

NVPA_Status NVPW_CUDA_CounterDataBuilder_Create(NVPW_CUDA_CounterDataBuilder_Create_Params *params)
{
    NVPW_ENTER(params);
    params->pCounterDataBuilder = new NVPA_CounterDataBuilder{};
    objects++;
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_CounterDataBuilder_Destroy(NVPW_CounterDataBuilder_Destroy_Params *params)
{
    NVPW_ENTER(params);
    delete params->pCounterDataBuilder;
    objects--;
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_CounterDataBuilder_AddMetrics(NVPW_CounterDataBuilder_AddMetrics_Params *params)
{
    NVPW_ENTER(params);
    SIM_OVERRUN_NESTED(params->pRawMetricRequests, params->numMetricRequests);
    return add_raw(*params->pCounterDataBuilder, params);
}

NVPA_Status NVPW_CounterDataBuilder_GetCounterDataPrefix(NVPW_CounterDataBuilder_GetCounterDataPrefix_Params *params)
{
    NVPW_ENTER(params);
    return give(params, params->pCounterDataBuilder->counters);
}
