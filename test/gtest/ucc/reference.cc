#include "ucc/reference.h"

#include <cfloat>
#include <cmath>
#include <cstring>
#include <random>

namespace test
{
namespace
{

using Wide = unsigned __int128;
using Groups = std::vector<std::vector<size_t>>; /* the ranks of each host */

enum Class { SIGNED, UNSIGNED, REAL, COMPLEX };

struct Type {
    Class kind;
    unsigned size;
    int fraction_bits; /* of the floats of 8 and 16 bits */
};

Type describe(ucc_datatype_t type)
{
    static const Type types[] = {
        { SIGNED, 1 },   { SIGNED, 2 },   { SIGNED, 4 },   { SIGNED, 8 },   { SIGNED, 16 },
        { UNSIGNED, 1 }, { UNSIGNED, 2 }, { UNSIGNED, 4 }, { UNSIGNED, 8 }, { UNSIGNED, 16 },
        { REAL, 2, 10 }, { REAL, 4 },     { REAL, 8 },     { REAL, 2, 7 },  { REAL, 16 },
        { COMPLEX, 8 },  { COMPLEX, 16 }, { COMPLEX, 32 }, { REAL, 1, 3 },  { REAL, 1, 2 }
    };
    return types[type >> UCC_DATATYPE_SHIFT];
}

float decode_half(unsigned bits, int fraction_bits)
{
    int top = (1 << (15 - fraction_bits)) - 1, exponent = int(bits & 0x7fff) >> fraction_bits;
    int fraction = int(bits) & ((1 << fraction_bits) - 1);
    double size = exponent == top ? (fraction ? NAN : INFINITY)
                                  : ldexp(fraction + (exponent ? 1 << fraction_bits : 0),
                                          std::max(exponent, 1) - top / 2 - fraction_bits);
    return float(bits & 0x8000 ? -size : size);
}

uint16_t encode_half(float value, int fraction_bits)
{
    int top = (1 << (15 - fraction_bits)) - 1, bits = top << fraction_bits;
    if (std::isnan(value))
        return bits | 1 << (fraction_bits - 1);
    if (!std::isinf(value)) {
        double size = std::fabs(value);
        int exponent = size == 0 ? 1 : std::max(ilogb(size) + top / 2, 1);
        int units = int(nearbyint(ldexp(size, fraction_bits + top / 2 - exponent)));
        bits = std::min(bits, ((exponent - 1) << fraction_bits) + units);
    }
    return bits | (std::signbit(value) ? 0x8000 : 0);
}

/* E5M2 is the upper half of a float16. */
float decode_byte(unsigned bits, int fraction_bits)
{
    if (fraction_bits == 2)
        return decode_half(bits << 8, 10);
    int exponent = int(bits) >> 3 & 15;
    double size = (bits & 0x7f) == 0x7f
                      ? NAN
                      : ldexp((bits & 7) + (exponent ? 8 : 0), std::max(exponent, 1) - 10);
    return float(bits & 0x80 ? -size : size);
}

/* The nearest finite one, and of two the even. */
uint8_t encode_byte(float value, int fraction_bits)
{
    if (std::isnan(value))
        return fraction_bits == 2 ? 0x7e : 0x7f;
    unsigned bits = 0, largest = fraction_bits == 2 ? 0x7b : 0x7e;
    for (unsigned step = 64; step; step /= 2) {
        unsigned next = bits + step;
        float middle =
            (decode_byte(next - 1, fraction_bits) + decode_byte(next, fraction_bits)) / 2;
        if (next <= largest && (next % 2 ? std::fabs(value) > middle : std::fabs(value) >= middle))
            bits = next;
    }
    return bits | (std::signbit(value) ? 0x80 : 0);
}

template <typename T>
T load(const uint8_t *at, const Type &type)
{
    if (type.size == 1)
        return decode_byte(*at, type.fraction_bits);
    if (type.fraction_bits)
        return decode_half(at[0] | at[1] << 8, type.fraction_bits);
    T value;
    memcpy(&value, at, sizeof value);
    return value;
}

template <typename T>
void store(uint8_t *at, const Type &type, T value)
{
    uint16_t half = type.size == 2 ? encode_half(float(value), type.fraction_bits) : 0;
    if (type.size == 1)
        *at = encode_byte(float(value), type.fraction_bits);
    else if (type.size == 2)
        memcpy(at, &half, 2);
    else
        memcpy(at, &value, sizeof value == 16 && LDBL_MANT_DIG == 64 ? 10 : sizeof value);
}

template <typename T, typename Combine>
T tree(std::vector<T> values, Combine combine)
{
    for (size_t width = 1; width < values.size(); width *= 2)
        for (size_t i = 0; i + width < values.size(); i += 2 * width)
            values[i] = combine(values[i], values[i + width]);
    return values[0];
}

template <typename T>
struct Number {
    T real, imaginary;
};

template <typename T>
Number<T> combine_floats(ucc_reduction_op_t op, bool complex, Number<T> a, Number<T> b)
{
    if (op == UCC_OP_SUM || op == UCC_OP_AVG)
        return { a.real + b.real, a.imaginary + b.imaginary };
    if (complex)
        return { a.real * b.real - a.imaginary * b.imaginary,
                 a.real * b.imaginary + a.imaginary * b.real };
    if (op == UCC_OP_PROD)
        return { a.real * b.real };
    if (std::isnan(a.real) || std::isnan(b.real))
        return { NAN };
    return (op == UCC_OP_MAX ? b.real > a.real : b.real < a.real) ? b : a;
}

template <typename T>
void reduce_floats(const Type &type, ucc_reduction_op_t op, const std::vector<Bytes> &inputs,
                   const Groups &groups, size_t at, uint8_t *out)
{
    bool complex = type.kind == COMPLEX;
    auto combine = [&](Number<T> a, Number<T> b) { return combine_floats(op, complex, a, b); };
    T scale = op == UCC_OP_AVG ? T(exp2(-ceil(log2(double(inputs.size()))))) : 1;
    std::vector<Number<T>> hosts;
    for (const auto &ranks : groups) {
        std::vector<Number<T>> values;
        for (size_t rank : ranks) {
            const uint8_t *in = &inputs[rank][at];
            values.push_back(
                { load<T>(in, type) * scale, complex ? load<T>(in + sizeof(T), type) * scale : 0 });
        }
        hosts.push_back(tree(values, combine));
        if (type.fraction_bits && op != UCC_OP_AVG && ranks.size() > 1) {
            store(out, type, hosts.back().real);
            hosts.back().real = load<T>(out, type);
        }
    }
    Number<T> result = tree(hosts, combine);
    T divisor = op == UCC_OP_AVG ? T(inputs.size()) * scale : 1;
    T real = result.real / divisor, imaginary = result.imaginary / divisor;
    store<T>(out, type, std::isnan(real) ? NAN : real);
    if (complex)
        store<T>(out + sizeof(T), type, std::isnan(imaginary) ? NAN : imaginary);
}

/* Sums quotients and remainders apart, so that nothing overflows. */
Wide average(const std::vector<Wide> &values, bool is_signed)
{
    auto n = __int128(values.size());
    Wide quotient = 0;
    __int128 rest = 0;
    for (Wide value : values) {
        quotient += is_signed ? Wide(__int128(value) / n) : value / n;
        rest += is_signed ? __int128(value) % n : __int128(value % n);
    }
    quotient += rest / n;
    rest %= n;
    if (is_signed && __int128(quotient) > 0 && rest < 0)
        return quotient - 1;
    return quotient + (is_signed && __int128(quotient) < 0 && rest > 0);
}

Wide combine_integers(ucc_reduction_op_t op, bool is_signed, Wide a, Wide b)
{
    bool less = is_signed ? __int128(a) < __int128(b) : a < b;
    const Wide results[] = { a + b,  a * b,    less ? b : a, less ? a : b, a && b,
                             a || b, !a != !b, a & b,        a | b,        a ^ b };
    return results[op];
}

Wide load_integer(const uint8_t *at, const Type &type)
{
    Wide value = type.kind == SIGNED && at[type.size - 1] & 0x80 ? ~Wide(0) : 0;
    memcpy(&value, at, type.size);
    return value;
}

/* Minloc and maxloc. `read` gives a number that is ordered like the element. */
template <typename Read>
const uint8_t *locate(const Type &type, ucc_reduction_op_t op, const std::vector<Bytes> &inputs,
                      size_t at, Read read)
{
    std::vector<const uint8_t *> pairs;
    pairs.reserve(inputs.size());
    for (const Bytes &input : inputs)
        pairs.push_back(&input[at]);
    return tree(pairs, [&](const uint8_t *a, const uint8_t *b) {
        auto x = read(a), y = read(b);
        if constexpr (std::is_floating_point_v<decltype(x)>)
            if (std::isnan(x) != std::isnan(y))
                return std::isnan(x) ? a : b;
        if (x < y || y < x)
            return (x < y) == (op == UCC_OP_MINLOC) ? a : b;
        return read(b + type.size) < read(a + type.size) ? b : a;
    });
}

template <typename T>
void locate_floats(const Type &type, ucc_reduction_op_t op, const std::vector<Bytes> &inputs,
                   size_t at, uint8_t *out)
{
    auto read = [&](const uint8_t *element) { return load<T>(element, type); };
    const uint8_t *pair = locate(type, op, inputs, at, read);
    for (size_t half : { 0u, type.size })
        store<T>(out + half, type, std::isnan(read(pair + half)) ? NAN : read(pair + half));
}

void reduce_pairs(const Type &type, ucc_reduction_op_t op, const std::vector<Bytes> &inputs,
                  size_t at, uint8_t *out)
{
    auto read = [&](const uint8_t *element) {
        return load_integer(element, type) ^ Wide(type.kind == SIGNED) << 127;
    };
    if (type.kind < REAL)
        memcpy(out, locate(type, op, inputs, at, read), size_t(2) * type.size);
    else if (type.size <= 4)
        locate_floats<float>(type, op, inputs, at, out);
    else if (type.size == 8)
        locate_floats<double>(type, op, inputs, at, out);
    else
        locate_floats<long double>(type, op, inputs, at, out);
}

void reduce_integers(const Type &type, ucc_reduction_op_t op, const std::vector<Bytes> &inputs,
                     size_t at, uint8_t *out)
{
    bool is_signed = type.kind == SIGNED;
    std::vector<Wide> values;
    values.reserve(inputs.size());
    for (const Bytes &input : inputs)
        values.push_back(load_integer(&input[at], type));
    auto combine = [&](Wide a, Wide b) { return combine_integers(op, is_signed, a, b); };
    Wide result = op == UCC_OP_AVG ? average(values, is_signed) : tree(values, combine);
    memcpy(out, &result, type.size);
}

template <typename T>
T random_float(std::mt19937_64 &random)
{
    using Limits = std::numeric_limits<T>;
    const T extremes[] = { 0, Limits::infinity(), T(nan("7")), Limits::max(),
                           Limits::denorm_min() };
    uint64_t bits = random();
    T size = bits % 16 ? T(bits >> 12) / T(1ull << (48 + bits % 7)) : extremes[bits / 16 % 5];
    return bits & 2048 ? -size : size;
}

void random_part(const Type &type, size_t size, std::mt19937_64 &random, uint8_t *at)
{
    bool is_integer = type.kind < REAL;
    if (is_integer || (size <= 2 && random() % 4 == 0)) {
        Wide bits = Wide(random()) << 64 | random(), top = Wide(1) << (8 * size - 1);
        const Wide values[] = { 0, 0, ~Wide(0), top, top - 1, 1, bits, bits, bits, bits };
        memcpy(at, &values[random() % 10], size);
    } else if (size <= 4) {
        store(at, type, random_float<float>(random));
    } else if (size == 8) {
        store(at, type, random_float<double>(random));
    } else {
        store(at, type, random_float<long double>(random));
    }
}

size_t part_size(const Type &type)
{
    return type.kind == COMPLEX ? type.size / 2 : type.size;
}

} // namespace

size_t size_of(ucc_datatype_t type)
{
    return describe(type).size;
}

bool applies(ucc_datatype_t type, ucc_reduction_op_t op)
{
    if (op == UCC_OP_SUM || op == UCC_OP_PROD || op == UCC_OP_AVG)
        return true;
    if (op == UCC_OP_MAX || op == UCC_OP_MIN || takes_pairs(op))
        return describe(type).kind != COMPLEX;
    return describe(type).kind < REAL;
}

Bytes random_elements(ucc_datatype_t datatype, size_t count, uint64_t seed)
{
    Type type = describe(datatype);
    std::mt19937_64 random(seed);
    Bytes bytes(count * type.size);
    for (size_t at = 0; at < bytes.size(); at += part_size(type))
        random_part(type, part_size(type), random, &bytes[at]);
    return bytes;
}

Bytes reference(ucc_datatype_t datatype, ucc_reduction_op_t op, const std::vector<Bytes> &inputs,
                const std::vector<int> &hosts)
{
    if (inputs.size() == 1)
        return inputs[0];
    Groups groups;
    for (size_t rank = 0; rank < inputs.size(); rank++) {
        size_t group = 0;
        while (group < groups.size() && !hosts.empty() && hosts[groups[group][0]] != hosts[rank])
            group++;
        groups.resize(std::max(groups.size(), group + 1));
        groups[group].push_back(rank);
    }
    Type type = describe(datatype);
    Bytes out(inputs[0].size());
    for (size_t at = 0; at < out.size(); at += type.size << takes_pairs(op))
        if (takes_pairs(op))
            reduce_pairs(type, op, inputs, at, &out[at]);
        else if (type.kind < REAL)
            reduce_integers(type, op, inputs, at, &out[at]);
        else if (part_size(type) <= 4)
            reduce_floats<float>(type, op, inputs, groups, at, &out[at]);
        else if (part_size(type) == 8)
            reduce_floats<double>(type, op, inputs, groups, at, &out[at]);
        else
            reduce_floats<long double>(type, op, inputs, groups, at, &out[at]);
    return out;
}

} // namespace test
