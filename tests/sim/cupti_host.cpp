// The simulated libcupti: a small catalog, its passes and its formulas.
#include <cupti_profiler_host.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string_view>
#include <vector>

#include "image.h"

using namespace sim;

namespace {

constexpr auto COUNTER = CUPTI_METRIC_TYPE_COUNTER, RATIO = CUPTI_METRIC_TYPE_RATIO,
               THROUGHPUT = CUPTI_METRIC_TYPE_THROUGHPUT;
constexpr Mask SASS = 1 << FFMA | 1 << DFMA | 1 << HFMA;

const struct Metric {
    const char *name;
    CUpti_MetricType type;
    Counter counter;
    // Of a ratio.
    Counter divisor = ABSENT;
    uint32_t passes = 1;
    const char *only_on = nullptr;
} METRICS[] = {
    {"dram__bytes_read", COUNTER, DRAM_BYTES},
    {"gpu__time_duration", COUNTER, NANOSECONDS},
    {"nvlrx__bytes", COUNTER, ABSENT},
    {"sm__ctas_launched", COUNTER, CTAS},
    {"sm__cycles_active", COUNTER, CYCLES_ACTIVE},
    {"sm__cycles_elapsed", COUNTER, NANOSECONDS},
    {"sm__ops_path_tensor_src_fp8", COUNTER, TENSOR, ABSENT, 1, "GH100"},
    {"sm__sass_thread_inst_executed_op_dfma_pred_on", COUNTER, DFMA},
    {"sm__sass_thread_inst_executed_op_ffma_pred_on", COUNTER, FFMA},
    {"sm__sass_thread_inst_executed_op_hfma_pred_on", COUNTER, HFMA},
    {"sm__warps_active", COUNTER, WARPS_ACTIVE},
    {"sm__warps_launched", COUNTER, WARPS},
    {"smsp__inst_executed", COUNTER, INSTRUCTIONS},
    {"smsp__sass_thread_inst_executed_op_dfma_pred_on", COUNTER, DFMA},
    {"smsp__sass_thread_inst_executed_op_ffma_pred_on", COUNTER, FFMA},
    {"TPC.Triage.sm__ctas_launched", COUNTER, CTAS},
    {"lts__t_sector_hit_rate", RATIO, DRAM_BYTES, INSTRUCTIONS, 2},
    {"smsp__average_inst_executed_per_warp", RATIO, INSTRUCTIONS, WARPS},
    {"sm__throughput", THROUGHPUT, CYCLES_ACTIVE, ABSENT, 8},
};

const char *const CHIPS[] = {"GV100", "GA100", "GH100"};

const char *COUNTER_SUFFIXES[] = {
    ".avg", ".max", ".min", ".sum", ".sum.per_second",
    ".avg.pct_of_peak_sustained_active", ".avg.pct_of_peak_sustained_elapsed"};
const char *RATIO_SUFFIXES[] = {".max_rate", ".pct", ".ratio"};
const char *THROUGHPUT_SUFFIXES[] = {".avg.pct_of_peak_sustained_elapsed", ".max.pct_of_peak_sustained_elapsed"};

struct Request {
    const Metric *metric = nullptr;
    std::string_view suffix;

    explicit Request(std::string_view name)
    {
        for (auto &candidate : METRICS)
            if (size_t length = strlen(candidate.name); name.substr(0, length) == candidate.name && name[length] == '.') {
                metric = &candidate;
                suffix = name.substr(length);
            }
    }

    bool has(const char *part) const { return suffix.find(part) != suffix.npos; }

    Counter divisor() const
    {
        return has("_active") ? CYCLES_ACTIVE : has("_elapsed") || has("per_second") ? NANOSECONDS : metric->divisor;
    }

    Mask counters() const { return 1 << metric->counter | (divisor() == ABSENT ? 0 : 1 << divisor()); }

    double statistic(const Range &range, Counter counter, bool is_divisor) const
    {
        auto &values = range.counts.values[counter];
        double sum = std::accumulate(values.begin(), values.end(), 0.0);
        double value = !is_divisor && has(".min")   ? *std::min_element(values.begin(), values.end())
                       : !is_divisor && has(".max") ? *std::max_element(values.begin(), values.end())
                       : has(".sum") && counter != NANOSECONDS ? sum
                                                               : sum / SMS;
        return value / std::max(range.collections, 1u);
    }

    double evaluate(const Range &range) const
    {
        if (counters() & ~range.filled)
            return NAN;
        double value = statistic(range, metric->counter, false);
        if (divisor() == ABSENT)
            return value;
        double factor = has("per_second") ? 1e9 : has("pct_of_peak") ? 100.0 / 64 : has(".pct") ? 100 : 1;
        double below = statistic(range, divisor(), true);
        return below == 0 ? 0 : factor * value / below;
    }
};

} // namespace

struct CUpti_Profiler_Host_Object {
    std::vector<const char *> names[CUPTI_METRIC_TYPE__COUNT];
    Configuration configuration{0, 1};
};

bool sim::counters_of(const char *const *metrics, size_t count, Mask &counters)
{
    for (size_t index = 0; index < count; index++) {
        Request request(metrics[index]);
        if (!request.metric)
            return false;
        counters |= request.counters();
    }
    return true;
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
    for (auto &metric : METRICS)
        if ((!metric.only_on || chip == metric.only_on) && !(is_sampled && (1 << metric.counter & SASS)))
            params->pHostObject->names[metric.type].push_back(metric.name);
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
    // Some real metrics have no description either.
    params->pDescription = request.metric->counter == TENSOR ? "" : "a simulated metric";
    params->pDimUnit = request.has("pct") ? "percent" : request.metric->counter == DRAM_BYTES ? "byte" : "";
    return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerHostConfigAddMetrics(CUpti_Profiler_Host_ConfigAddMetrics_Params *params)
{
    CUPTI_ENTER(CUpti_Profiler_Host_ConfigAddMetrics_Params, params);
    auto &configuration = params->pHostObject->configuration;
    if (!counters_of(params->ppMetricNames, params->numMetrics, configuration.counters))
        return CUPTI_ERROR_INVALID_METRIC_NAME;
    for (size_t index = 0; index < params->numMetrics; index++)
        configuration.passes = std::max(configuration.passes, Request(params->ppMetricNames[index]).metric->passes);
    if ((configuration.counters & SASS) && (configuration.counters & ~SASS))
        configuration.passes++;
    return CUPTI_SUCCESS;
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
