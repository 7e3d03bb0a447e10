/* The presets' names, in the order of their codes. From PAPI 7.2 on, its core includes this file. */
#ifndef CUPTIE_PRESETS_H
#define CUPTIE_PRESETS_H

#define CUPTIE_PRESET(name, label, description)                       \
    {.symbol = name, .short_descr = label, .long_descr = description, \
     .event_type = PAPI_PRESET_BIT_MSC}

hwi_presets_t _cuda_presets[PAPI_MAX_cuda_PRESETS] = {
    CUPTIE_PRESET("PAPI_CUDA_FP16_FMA", "GPU 16-bit FMAs",
                  "16-bit fused multiply-adds of GPU threads, FP16 and BF16 together"),
    CUPTIE_PRESET("PAPI_CUDA_BF16_FMA", "GPU 16-bit FMAs",
                  "16-bit fused multiply-adds of GPU threads, the same count as PAPI_CUDA_FP16_FMA"),
    CUPTIE_PRESET("PAPI_CUDA_FP32_FMA", "GPU FP32 FMAs", "32-bit fused multiply-adds of GPU threads"),
    CUPTIE_PRESET("PAPI_CUDA_FP64_FMA", "GPU FP64 FMAs", "64-bit fused multiply-adds of GPU threads"),
    CUPTIE_PRESET("PAPI_CUDA_FP_FMA", "GPU FMAs", "Fused multiply-adds of GPU threads, of any width"),
    CUPTIE_PRESET("PAPI_CUDA_FP8_OPS", "GPU FP8 operations", "Tensor core operations on FP8 inputs"),
};

#endif
