// The simulated libnvperf_host: the combiner.
#include <nvperf_host.h>
#include <nvperf_target.h>

#include "image.h"

using namespace sim;

struct NVPA_CounterDataCombiner {
    Image *image;
};

NVPA_Status NVPW_InitializeHost(NVPW_InitializeHost_Params *params)
{
    NVPW_ENTER(params);
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_CounterData_GetNumRanges(NVPW_CounterData_GetNumRanges_Params *params)
{
    NVPW_ENTER(params);
    params->numRanges = Image::at(params->pCounterDataImage)->count;
    return NVPA_STATUS_SUCCESS;
}

// A prefix is the set of counters.
NVPA_Status NVPW_CounterData_ExtractCounterDataPrefix(NVPW_CounterData_ExtractCounterDataPrefix_Params *params)
{
    NVPW_ENTER(params);
    params->counterDataPrefixSize = sizeof(Mask);
    if (params->pCounterDataPrefix)
        memcpy(params->pCounterDataPrefix, &Image::at(params->pCounterDataSrc)->counters, sizeof(Mask));
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_CounterData_CalculateCounterDataImageCopySize(NVPW_CounterData_CalculateCounterDataImageCopySize_Params *params)
{
    NVPW_ENTER(params);
    params->copyDataImageCounterSize = Image::size_for(params->maxNumRanges);
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_CounterData_InitializeCounterDataImageCopy(NVPW_CounterData_InitializeCounterDataImageCopy_Params *params)
{
    NVPW_ENTER(params);
    Mask counters = *reinterpret_cast<const Mask *>(params->pCounterDataPrefix);
    Image::clear(params->pCounterDataDst, Image::size_for(params->maxNumRanges), counters);
    Image::at(params->pCounterDataDst)->describes_gpu = Image::at(params->pCounterDataSrc)->describes_gpu;
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_CounterDataCombiner_Create(NVPW_CounterDataCombiner_Create_Params *params)
{
    NVPW_ENTER(params);
    params->pCounterDataCombiner = new NVPA_CounterDataCombiner{Image::at(params->pCounterDataDst)};
    objects++;
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_CounterDataCombiner_Destroy(NVPW_CounterDataCombiner_Destroy_Params *params)
{
    NVPW_ENTER(params);
    delete params->pCounterDataCombiner;
    objects--;
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_CounterDataCombiner_CreateRange(NVPW_CounterDataCombiner_CreateRange_Params *params)
{
    NVPW_ENTER(params);
    Image &image = *params->pCounterDataCombiner->image;
    if (image.count == image.capacity)
        return NVPA_STATUS_INSUFFICIENT_SPACE;
    params->rangeIndexDst = image.count++;
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_CounterDataCombiner_SumIntoRange(NVPW_CounterDataCombiner_SumIntoRange_Params *params)
{
    NVPW_ENTER(params);
    Image &sums = *params->pCounterDataCombiner->image, &source = *Image::at(params->pCounterDataSrc);
    if (params->rangeIndexDst >= sums.count || params->rangeIndexSrc >= source.count ||
        ((sums.counters ^ source.counters) & OF_THE_SAMPLER))
        return NVPA_STATUS_INVALID_ARGUMENT;
    Range &sum = sums.ranges()[params->rangeIndexDst], &range = source.ranges()[params->rangeIndexSrc];
    Mask shared = sums.counters & range.filled;
    for (int counter = 0; counter < COUNTERS; counter++)
        for (int sm = 0; sm < SMS && (shared >> counter & 1); sm++)
            sum.counts.values[counter][sm] += range.counts.values[counter][sm] / std::max(range.collections, 1u);
    sum.filled |= shared;
    return NVPA_STATUS_SUCCESS;
}
