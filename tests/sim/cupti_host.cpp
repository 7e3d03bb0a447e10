// The simulated libcupti: the host API.
#include <vector>

#include "catalog.h"

using namespace sim;

static const char *COUNTER_SUFFIXES[] = {
    ".avg", ".max", ".min", ".sum", ".sum.peak_sustained", ".sum.per_second", ".avg.per_second",
    ".avg.peak_sustained_active", ".avg.pct_of_peak_sustained_active", ".avg.pct_of_peak_sustained_elapsed"};
static const char *RATIO_SUFFIXES[] = {".max_rate", ".pct", ".ratio"};
static const char *THROUGHPUT_SUFFIXES[] = {".avg.pct_of_peak_sustained_elapsed", ".max.pct_of_peak_sustained_elapsed"};

struct CUpti_Profiler_Host_Object {
    std::vector<const char *> names[CUPTI_METRIC_TYPE__COUNT];
    Configuration configuration{};
    Mask available;
    bool is_sampled;
};

bool sim::counters_of(const char *const *metrics, size_t count, Mask &counters)
{
    Configuration configuration{};
    bool is_known = add_metrics(configuration, metrics, count);
    counters |= configuration.counters;
    return is_known;
}

CUptiResult cuptiProfilerHostGetSupportedChips(CUpti_Profiler_Host_GetSupportedChips_Params *params)
{
    CUPTI_ENTER(CUpti_Profiler_Host_GetSupportedChips_Params, params);
    params->ppChipNames = CHIPS;
    params->numChips = std::size(CHIPS);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerHostInitialize(CUpti_Profiler_Host_Initialize_Params *params)
{
    CUPTI_ENTER(CUpti_Profiler_Host_Initialize_Params, params);
    std::string_view chip = params->pChipName;
    if (std::find(std::begin(CHIPS), std::end(CHIPS), chip) == std::end(CHIPS))
        return CUPTI_ERROR_INVALID_CHIP_NAME;
    bool is_sampled = params->profilerType == CUPTI_PROFILER_TYPE_PM_SAMPLING;
    params->pHostObject = new CUpti_Profiler_Host_Object;
    params->pHostObject->available = available_in(params->pCounterAvailabilityImage);
    params->pHostObject->is_sampled = is_sampled;
    std::string sampled_chip = (is_sampled ? "sampled " : "") + std::string(chip);
    for (auto &metric : METRICS) {
        bool is_on_chip = !metric.only_on || chip == metric.only_on || sampled_chip == metric.only_on;
        if (is_on_chip && !(is_sampled && (1 << metric.counter & SASS || strstr(metric.name, "_ops_path_"))))
            params->pHostObject->names[metric.type].push_back(metric.name);
    }
    objects++;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerHostDeinitialize(CUpti_Profiler_Host_Deinitialize_Params *params)
{
    CUPTI_ENTER(CUpti_Profiler_Host_Deinitialize_Params, params);
    delete params->pHostObject;
    objects--;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerHostGetBaseMetrics(CUpti_Profiler_Host_GetBaseMetrics_Params *params)
{
    CUPTI_ENTER(CUpti_Profiler_Host_GetBaseMetrics_Params, params);
    auto &names = params->pHostObject->names[params->metricType];
    params->ppMetricNames = names.data();
    params->numMetrics = names.size();
    return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerHostGetSubMetrics(CUpti_Profiler_Host_GetSubMetrics_Params *params)
{
    CUPTI_ENTER(CUpti_Profiler_Host_GetSubMetrics_Params, params);
    auto give = [&](auto &suffixes) {
        params->ppSubMetrics = suffixes;
        params->numOfSubmetrics = std::size(suffixes);
    };
    params->metricType == COUNTER ? give(COUNTER_SUFFIXES)
    : params->metricType == RATIO ? give(RATIO_SUFFIXES)
                                  : give(THROUGHPUT_SUFFIXES);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerHostGetMetricProperties(CUpti_Profiler_Host_GetMetricProperties_Params *params)
{
    CUPTI_ENTER(CUpti_Profiler_Host_GetMetricProperties_Params, params);
    Request request(params->pMetricName);
    if (!request.metric)
        return CUPTI_ERROR_INVALID_METRIC_NAME;
    params->pDescription = request.description();
    params->pDimUnit = request.unit();
    return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerHostConfigAddMetrics(CUpti_Profiler_Host_ConfigAddMetrics_Params *params)
{
    CUPTI_ENTER(CUpti_Profiler_Host_ConfigAddMetrics_Params, params);
    bool is_known = add_metrics(params->pHostObject->configuration, params->ppMetricNames, params->numMetrics);
    // The sampler's pass is tighter, as on GH100.
    auto has = [&](const char *base) {
        auto is_it = [&](const char *name) { return Request(name).metric && Request(name).metric->name == std::string_view(base); };
        return std::any_of(params->ppMetricNames, params->ppMetricNames + params->numMetrics, is_it);
    };
    if (params->pHostObject->is_sampled && has("smsp__inst_executed"))
        params->pHostObject->configuration.passes += has("sm__warps_launched") + has("sm__ctas_launched") + has("sm__inst_executed_pipe_alu");
    if (params->pHostObject->configuration.counters & ~params->pHostObject->available)
        return CUPTI_ERROR_UNKNOWN;
    return is_known ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_METRIC_NAME;
}

CUptiResult cuptiProfilerHostGetConfigImageSize(CUpti_Profiler_Host_GetConfigImageSize_Params *params)
{
    CUPTI_ENTER(CUpti_Profiler_Host_GetConfigImageSize_Params, params);
    params->configImageSize = sizeof(Configuration);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerHostGetConfigImage(CUpti_Profiler_Host_GetConfigImage_Params *params)
{
    CUPTI_ENTER(CUpti_Profiler_Host_GetConfigImage_Params, params);
    memcpy(params->pConfigImage, &params->pHostObject->configuration, sizeof(Configuration));
    return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerHostGetNumOfPasses(CUpti_Profiler_Host_GetNumOfPasses_Params *params)
{
    CUPTI_ENTER(CUpti_Profiler_Host_GetNumOfPasses_Params, params);
    params->numOfPasses = reinterpret_cast<Configuration *>(params->pConfigImage)->passes;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerHostEvaluateToGpuValues(CUpti_Profiler_Host_EvaluateToGpuValues_Params *params)
{
    CUPTI_ENTER(CUpti_Profiler_Host_EvaluateToGpuValues_Params, params);
    const Image *image = Image::at(params->pCounterDataImage);
    if (params->rangeIndex >= image->count)
        return CUPTI_ERROR_INVALID_PARAMETER;
    for (size_t index = 0; index < params->numMetrics; index++) {
        double value = Request(params->ppMetricNames[index]).evaluate(image->ranges()[params->rangeIndex]);
        params->pMetricValues[index] = image->describes_gpu ? value : NAN;
    }
    return CUPTI_SUCCESS;
}
