/* The loops that vector instructions help. The including file defines TARGET and the name TABLE. */
#include "ucc/kernels/halves.h"

INTEGER_LOOPS(i8, u8)
INTEGER_LOOPS(i16, u16)
INTEGER_LOOPS(i32, u32)
INTEGER_LOOPS(i64, u64)
FLOAT_LOOPS(f32, PUT_FLOAT)
FLOAT_LOOPS(f64, PUT_FLOAT)

/* Of whole numbers, toward zero, without the slow division: the nearest whole number to the
 * product with the inverse is that or the next. */
UCS_INLINE double quotient(double sum, unsigned divisor)
{
    double size = fabs(sum), near = size * (1.0 / divisor) + 0x1p52 - 0x1p52;
    return copysign(near + (near * divisor > size ? -1.0 : 0.0), sum);
}

/* Up to 2^20 of these add up exactly. */
EXACT_AVERAGE(i8, i32, quotient)
EXACT_AVERAGE(u8, i32, quotient)
EXACT_AVERAGE(i16, f64, quotient)
EXACT_AVERAGE(u16, f64, quotient)
EXACT_AVERAGE(i32, f64, quotient)
EXACT_AVERAGE(u32, f64, quotient)

/* FROM and TO convert `x`. */
#define SHORT_LOOPS(T, Bits, FROM, TO)                                                             \
    CONVERT(scale_##T, Bits, Bits, f32, (FROM)*scale, PUT)                                         \
    CONVERT(divide_##T, Bits, f32, Bits, (x /= (float)divisor * scale, TO), PUT)

#define FLOAT8_LOOPS(T, format)                                                                    \
    CONVERT(widen_##T, u8, u8, f32, ucc_float8_widen(x, format), PUT)                              \
    CONVERT(narrow_##T, u8, f32, u8, ucc_float8_round(x, format), PUT)                             \
    SHORT_LOOPS(T, u8, ucc_float8_widen(x, format), ucc_float8_round(x, format))

#define SHORT_ENTRIES(T, growth)                                                                   \
    [UCC_OP_SUM] = WIDENED(sum_f32, widen_##T, narrow_##T, growth),                                \
    [UCC_OP_PROD] = WIDENED(prod_f32, widen_##T, narrow_##T, growth),                              \
    [UCC_OP_MAX] = WIDENED(max_f32, widen_##T, narrow_##T, growth),                                \
    [UCC_OP_MIN] = WIDENED(min_f32, widen_##T, narrow_##T, growth),                                \
    [UCC_OP_AVG] = AVERAGE(sum_f32, scale_##T, divide_##T, growth)

#define HALF_ENTRIES(T)                                                                            \
    SHORT_ENTRIES(T, 2), [UCC_OP_MAXLOC] = WIDENED(maxloc_f32, widen_##T, narrow_##T, 2),          \
                         [UCC_OP_MINLOC] = WIDENED(minloc_f32, widen_##T, narrow_##T, 2)

SHORT_LOOPS(float16, u16, from_float16(x), to_float16(x))
SHORT_LOOPS(bfloat16, u16, from_bfloat16(x), ucc_bfloat16_round(x))
FLOAT8_LOOPS(e4m3, UCC_E4M3)
FLOAT8_LOOPS(e5m2, UCC_E5M2)

// clang-format off
const ucc_kernels_t TABLE = { {
    TYPE(INT8) = { INTEGER_ENTRIES(i8, u8), EXACT_AVERAGE_ENTRY(i8, u32) },
    TYPE(UINT8) = { INTEGER_ENTRIES(u8, u8), EXACT_AVERAGE_ENTRY(u8, u32) },
    TYPE(INT16) = { INTEGER_ENTRIES(i16, u16), EXACT_AVERAGE_ENTRY(i16, f64) },
    TYPE(UINT16) = { INTEGER_ENTRIES(u16, u16), EXACT_AVERAGE_ENTRY(u16, f64) },
    TYPE(INT32) = { INTEGER_ENTRIES(i32, u32), EXACT_AVERAGE_ENTRY(i32, f64) },
    TYPE(UINT32) = { INTEGER_ENTRIES(u32, u32), EXACT_AVERAGE_ENTRY(u32, f64) },
    TYPE(INT64) = { INTEGER_ENTRIES(i64, u64) },
    TYPE(UINT64) = { INTEGER_ENTRIES(u64, u64) },
    TYPE(FLOAT16) = { HALF_ENTRIES(float16) },
    TYPE(BFLOAT16) = { HALF_ENTRIES(bfloat16) },
    TYPE(FLOAT8_E4M3) = { SHORT_ENTRIES(e4m3, 4) },
    TYPE(FLOAT8_E5M2) = { SHORT_ENTRIES(e5m2, 4) },
    TYPE(FLOAT32) = { FLOAT_ENTRIES(f32) },
    TYPE(FLOAT64) = { FLOAT_ENTRIES(f64) },
    TYPE(FLOAT32_COMPLEX) = { SUM_ENTRIES(f32) },
    TYPE(FLOAT64_COMPLEX) = { SUM_ENTRIES(f64) },
} };
// clang-format on
