#ifdef __x86_64__
#include <immintrin.h>

#define TARGET __attribute__((target("avx2,f16c")))
#define HAS_F16C
#define TABLE ucc_kernels_avx2

#include "ucc/kernels/vector.h"
#endif
