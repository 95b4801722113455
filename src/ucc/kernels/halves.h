/* Floats of 16 bits, to and from float32. */
#ifndef UCC_KERNELS_HALVES_H
#define UCC_KERNELS_HALVES_H

#include "ucc/kernels/loops.h"

enum {
    SIGN = 1u << 15,
    HALF_REBIAS = (127 - 15) << 23,
    HALF_LEAST_NORMAL = (127 - 14) << 23,
    HALF_TOO_LARGE = (127 + 16) << 23,
};

UCS_INLINE float from_float16(uint32_t half)
{
    uint32_t size = half & ~SIGN, bits = (size << 13) + HALF_REBIAS;
    bits = ucc_pick(size >= 0x7c00, bits | UCC_FLOAT_INFINITY, bits);
    bits = ucc_pick(size < 0x400, ucc_as_bits((float)(int32_t)size * 0x1p-24f), bits);
    return ucc_as_float(bits | (half & SIGN) << 16);
}

UCS_INLINE uint32_t to_float16(float value)
{
    uint32_t sign = ucc_as_bits(value) >> 16 & SIGN, size = ucc_as_bits(value) & INT32_MAX;
    uint32_t half = (size - HALF_REBIAS + 0xfff + (size >> 13 & 1)) >> 13;
    /* The last place of 0.5f is a subnormal's, so the addition does the rounding. */
    half = ucc_pick(size < HALF_LEAST_NORMAL,
                    ucc_as_bits(ucc_as_float(size) + 0.5f) - ucc_as_bits(0.5f), half);
    half = ucc_pick(size >= HALF_TOO_LARGE, 0x7c00, half);
    return ucc_pick(size > UCC_FLOAT_INFINITY, 0x7e00, half | sign);
}

UCS_INLINE float from_bfloat16(uint32_t half)
{
    return ucc_as_float(half << 16);
}

#ifdef HAS_F16C
/* Compilers do not choose these instructions. They differ from the above only in which NaN they
 * give, and every reduction makes that the one. */
static TARGET void widen_float16(void *out, const void *in, size_t length, unsigned divisor)
{
    (void)divisor;
    size_t i = 0, count = length / sizeof(u16);
    for (; i + 8 <= count; i += 8)
        _mm256_storeu_ps((void *)((f32 *)out + i),
                         _mm256_cvtph_ps(_mm_loadu_si128((const void *)((const u16 *)in + i))));
    for (; i < count; i++)
        ((f32 *)out)[i] = from_float16(((const u16 *)in)[i]);
}

static TARGET void narrow_float16(void *out, const void *in, size_t length, unsigned divisor)
{
    (void)divisor;
    size_t i = 0, count = length / sizeof(u16);
    for (; i + 8 <= count; i += 8)
        _mm_storeu_si128((void *)((u16 *)out + i),
                         _mm256_cvtps_ph(_mm256_loadu_ps((const void *)((const f32 *)in + i)),
                                         _MM_FROUND_TO_NEAREST_INT));
    for (; i < count; i++)
        ((u16 *)out)[i] = to_float16(((const f32 *)in)[i]);
}
#else
CONVERT(widen_float16, u16, u16, f32, from_float16(x), PUT)
CONVERT(narrow_float16, u16, f32, u16, to_float16(x), PUT)
#endif
CONVERT(widen_bfloat16, u16, u16, f32, from_bfloat16(x), PUT)
CONVERT(narrow_bfloat16, u16, f32, u16, ucc_bfloat16_round(x), PUT)

#endif
