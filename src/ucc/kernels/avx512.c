#ifdef __x86_64__
#include <immintrin.h>

#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,f16c")))
#define HAS_F16C
#define TABLE ucc_kernels_avx512

#include "ucc/kernels/vector.h"
#endif
