/* portable.h: what lets one header serve C11, C++ and CUDA device code. */
#pragma once

#ifdef __cplusplus
#define PL_BEGIN_C extern "C" {
#define PL_END_C }
#else
#define PL_BEGIN_C
#define PL_END_C
#endif

#ifdef __CUDACC__
#define PL_INLINE static inline __host__ __device__
#else
#define PL_INLINE static inline
#endif

#define PL_PRINTF(format_index, first_index) __attribute__((format(printf, format_index, first_index)))
#define PL_COUNT(array) (sizeof(array) / sizeof((array)[0]))
/* These evaluate their arguments twice. */
#define PL_MIN(a, b) ((a) < (b) ? (a) : (b))
#define PL_MAX(a, b) ((a) > (b) ? (a) : (b))
