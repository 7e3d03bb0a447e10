/* The presets' codes. From PAPI 7.2 on, papi.h includes this file. */
#ifndef CUPTIE_PRESET_CODES_H
#define CUPTIE_PRESET_CODES_H

/* As many as PAPI's own component reserves, so that compiled programs keep their codes. */
#define PAPI_MAX_cuda_PRESETS 128

#define CUPTIE_PRESET_CODE(index) (PAPI_PRESET_MASK | (PAPI_cuda_PRESET_OFFSET + (index)))

#define PAPI_CUDA_FP16_FMA CUPTIE_PRESET_CODE(0)
#define PAPI_CUDA_BF16_FMA CUPTIE_PRESET_CODE(1)
#define PAPI_CUDA_FP32_FMA CUPTIE_PRESET_CODE(2)
#define PAPI_CUDA_FP64_FMA CUPTIE_PRESET_CODE(3)
#define PAPI_CUDA_FP_FMA CUPTIE_PRESET_CODE(4)
#define PAPI_CUDA_FP8_OPS CUPTIE_PRESET_CODE(5)

#endif
