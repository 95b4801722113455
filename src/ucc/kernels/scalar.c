/* The loops that are built once: types that vector units lack, averages of long integers, and
 * complex products, which compilers fuse where the instruction set lets them. */
#define TARGET
#define EACH(i, T, length) for (size_t i = 0; (i) < (length) / sizeof(T); (i)++)
#include "ucc/kernels/loops.h"

#include <float.h>

UNALIGNED(i128, __int128);
UNALIGNED(u128, unsigned __int128);
UNALIGNED(f128, long double);

/* An x87 number leaves six of its bytes unused. */
static void put_long_double(void *place, long double value)
{
    size_t used = LDBL_MANT_DIG == 64 ? 10 : sizeof value;
    PUT_FLOAT(*(f128 *)place, value);
    memset((char *)place + used, 0, sizeof value - used);
}
#define PUT_LONG(place, value) put_long_double(&(place), value)
#define PUT_LONG_PAIR(place, pair)                                                                 \
    (PUT_LONG((place).value, (pair).value), PUT_LONG((place).index, (pair).index))

INTEGER_LOOPS(i128, u128)
FLOAT_LOOPS(f128, PUT_LONG)

// NOLINTBEGIN(bugprone-macro-parentheses)
#define COMPLEX_PRODUCT(C, T, STORE)                                                               \
    typedef struct {                                                                               \
        T real, imaginary;                                                                         \
    } C;                                                                                           \
    static C multiply_##C(C a, C b)                                                                \
    {                                                                                              \
        return (C){ a.real * b.real - a.imaginary * b.imaginary,                                   \
                    a.real * b.imaginary + a.imaginary * b.real };                                 \
    }                                                                                              \
    static void put_##C(C *place, C value)                                                         \
    {                                                                                              \
        STORE(place->real, value.real);                                                            \
        STORE(place->imaginary, value.imaginary);                                                  \
    }                                                                                              \
    COMBINE(prod_##C, C, multiply_##C, PUT_##C)
// NOLINTEND(bugprone-macro-parentheses)

#define PUT_c32(place, value) put_c32(&(place), value)
#define PUT_c64(place, value) put_c64(&(place), value)
#define PUT_c128(place, value) put_c128(&(place), value)
COMPLEX_PRODUCT(c32, f32, PUT_FLOAT)
COMPLEX_PRODUCT(c64, f64, PUT_FLOAT)
COMPLEX_PRODUCT(c128, f128, PUT_LONG)

/* Most sums fit 64 bits, whose division is several times as quick. */
#define LONG_QUOTIENT(x, divisor) ((x) == (int64_t)(x) ? (int64_t)(x) / (divisor) : (x) / (divisor))

EXACT_AVERAGE(i64, i128, LONG_QUOTIENT)
EXACT_AVERAGE(u64, i128, LONG_QUOTIENT)

/* high * 2^64 + low. The two are summed apart, as 128-bit integers. */
typedef struct {
    i128 high, low;
} halves_t;

CONVERT(widen_i128, i128, i128, halves_t, ((halves_t){ x >> 64, (uint64_t)x }), PUT)
CONVERT(widen_u128, u128, u128, halves_t, ((halves_t){ x >> 64, (uint64_t)x }), PUT)
CONVERT(divide_128, u128, halves_t, u128, ucc_tree_divide_halves(x.high, x.low, divisor), PUT)

// clang-format off
const ucc_kernels_t ucc_kernels_scalar = { {
    TYPE(INT64) = { EXACT_AVERAGE_ENTRY(i64, u128) },
    TYPE(UINT64) = { EXACT_AVERAGE_ENTRY(u64, u128) },
    TYPE(INT128) = { INTEGER_ENTRIES(i128, u128),
                     [UCC_OP_AVG] = AVERAGE(sum_u128, widen_i128, divide_128, 2) },
    TYPE(UINT128) = { INTEGER_ENTRIES(u128, u128),
                      [UCC_OP_AVG] = AVERAGE(sum_u128, widen_u128, divide_128, 2) },
    TYPE(FLOAT128) = { FLOAT_ENTRIES(f128) },
    TYPE(FLOAT32_COMPLEX)[UCC_OP_PROD] = PLAIN(prod_c32),
    TYPE(FLOAT64_COMPLEX)[UCC_OP_PROD] = PLAIN(prod_c64),
    TYPE(FLOAT128_COMPLEX) = { SUM_ENTRIES(f128), [UCC_OP_PROD] = PLAIN(prod_c128) },
} };
// clang-format on
