// The simulator's configuration and counter data images.
#pragma once

#include <cstring>

#include "machine.h"
#include "overrun.h"

namespace sim {

// A set of counters, one bit each.
using Mask = uint32_t;
// Marks the counters of the sampler's images, which cannot be added to those of ranges.
constexpr Mask OF_THE_SAMPLER = 1 << COUNTERS;

// Metrics that were added in one call.
struct PassGroup {
    Mask counters;
    uint32_t passes;

    Mask counters_of_pass(uint32_t pass) const
    {
        Mask counted = 0;
        for (uint32_t counter = 0, seen = 0; counter < COUNTERS; counter++)
            if (counters >> counter & 1 && seen++ % passes == pass)
                counted |= 1 << counter;
        return counted;
    }
};

// Its own counters and passes are those of all groups.
struct Configuration : PassGroup {
    PassGroup groups[16];
    uint32_t group_count;

    // Each stop moves a profiler on to the next pass.
    PassGroup group_after(uint32_t stops, uint32_t &pass) const
    {
        const PassGroup *group = groups;
        for (pass = stops % passes; pass >= group->passes; group++)
            pass -= group->passes;
        return *group;
    }
};

struct Range {
    char name[16];
    // The counters that hold data.
    Mask filled;
    // Decoding into a range again averages the two.
    uint32_t collections;
    Counts counts;
};

struct Image {
    Mask counters;
    uint32_t capacity, count;
    // Only decoding puts the GPU's unit counts into an image.
    uint32_t describes_gpu;

    Range *ranges() const { return reinterpret_cast<Range *>(const_cast<Image *>(this) + 1); }
    static size_t size_for(size_t capacity) { return sizeof(Image) + capacity * sizeof(Range); }
    static Image *at(const uint8_t *bytes) { return reinterpret_cast<Image *>(const_cast<uint8_t *>(bytes)); }

    static void clear(uint8_t *bytes, size_t size, Mask counters)
    {
        memset(bytes, 0, size);
        *at(bytes) = {counters, uint32_t((size - sizeof(Image)) / sizeof(Range)), 0, 0};
    }
};

// The counters behind these metrics. False if one is unknown.
bool counters_of(const char *const *metrics, size_t count, Mask &counters);

// Those that this MIG instance shares with others. They can be configured, and give NaN.
Mask shared_counters();

// The simulator's counter availability image. Without one, every counter passes for available.
inline Mask available_in(const uint8_t *image) { return image ? *reinterpret_cast<const Mask *>(image) : ~Mask(0); }

uint32_t api_version();
// What this release answers when others have the counters.
CUptiResult hardware_busy();

// cuptiProfilerInitialize fails from then on, unless it came first.
void note_use_of_events();

// A call before cuptiProfilerInitialize fails, and one after CUPTI's exit handler crashes.
CUptiResult profiler_state();

#define CUPTI_ENTER(Params, params)                        \
    SIM_OVERRUN(params);                                   \
    SIM_ENTER(CUPTI_ERROR_UNKNOWN);                        \
    if (CUptiResult state = sim::profiler_state())         \
        return state;                                      \
    if (params->structSize > Params##_STRUCT_SIZE)         \
    return CUPTI_ERROR_INVALID_PARAMETER

#define NVPW_ENTER(params) \
    SIM_OVERRUN(params);   \
    SIM_ENTER(NVPA_STATUS_ERROR)

} // namespace sim
