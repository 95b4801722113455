/* The rules of docs/numbers.md. */
#include "ucc/job.h"

extern "C" {
#include "ucc/context.h"
}

#include <cfenv>
#include <cfloat>
#include <cmath>
#include <numeric>

using namespace test;

namespace
{

class Kernels : public testing::TestWithParam<ucs_simd_t>
{
protected:
    void SetUp() override
    {
        if (GetParam() > ucs_cpu_simd())
            GTEST_SKIP() << "this processor lacks the instructions";
    }

    const ucc_kernel_t *kernel(ucc_datatype_t type, ucc_reduction_op_t op)
    {
        return ucc_kernel_find(ucc_kernels_for(GetParam()), type >> UCC_DATATYPE_SHIFT, op);
    }

    /* The result takes the place of an operand. */
    void check(ucc_datatype_t type, ucc_reduction_op_t op, const std::vector<Bytes> &inputs,
               const Bytes &expected)
    {
        std::vector<Guarded> buffers;
        std::vector<const void *> operands;
        buffers.reserve(inputs.size());
        operands.reserve(inputs.size());
        for (const Bytes &input : inputs)
            operands.push_back(buffers.emplace_back(input, 5 * operands.size()).data());
        ucc_reduce(kernel(type, op), buffers[1].data(), operands.data(), inputs.size(),
                   expected.size());
        EXPECT_TRUE(buffers[1].holds(expected))
            << inputs.size() << " of type " << (type >> UCC_DATATYPE_SHIFT) << ", op " << op;
    }

    /* 67 elements, so that vector loops and their remainders both run. */
    template <typename T>
    void expect(T result, ucc_datatype_t type, ucc_reduction_op_t op, const std::vector<T> &values)
    {
        auto spread = [](T value) {
            Bytes bytes(67 * sizeof value);
            for (size_t at = 0; at < bytes.size(); at += sizeof value)
                memcpy(&bytes[at], &value, sizeof value);
            return bytes;
        };
        std::vector<Bytes> inputs(values.size());
        std::transform(values.begin(), values.end(), inputs.begin(), spread);
        check(type, op, inputs, spread(result));
    }
};

TEST_P(Kernels, ExistJustWhereTheOperatorApplies)
{
    for (int type = 0; type < UCC_DT_PREDEFINED_LAST; type++)
        for (int op = 0; op < UCC_OP_LAST; op++)
            EXPECT_EQ(applies(UCC_PREDEFINED_DT(type), ucc_reduction_op_t(op)),
                      kernel(UCC_PREDEFINED_DT(type), ucc_reduction_op_t(op)) != nullptr);
}

TEST_P(Kernels, MatchTheReference)
{
    for_each_reduction([&](ucc_datatype_t type, ucc_reduction_op_t op) {
        for (auto [ranks, count] :
             { std::pair(2, 1099), { 3, 1 }, { 4, 203 }, { 5, 1099 }, { 8, 77 }, { 23, 45 } }) {
            Problem problem(ranks, count, type, op);
            check(type, op, problem.inputs, problem.result);
        }
    });
}

TEST_P(Kernels, ConvertEveryShortFloat)
{
    std::vector<uint16_t> all(1 << 16);
    std::iota(all.begin(), all.end(), 0);
    auto *first = reinterpret_cast<uint8_t *>(all.data());
    for (ucc_datatype_t type : { UCC_DT_FLOAT16, UCC_DT_BFLOAT16 }) {
        std::vector<Bytes> inputs = { Bytes(first, first + (2 << 16)),
                                      random_elements(type, 1 << 16, 1) };
        for (ucc_reduction_op_t op : { UCC_OP_SUM, UCC_OP_PROD })
            check(type, op, inputs, reference(type, op, inputs));
    }
}

TEST_P(Kernels, CombineEveryTwoFloatsOfEightBits)
{
    std::vector<Bytes> inputs(2, Bytes(1 << 15));
    for (unsigned i = 0; i < inputs[0].size(); i++)
        inputs[0][i] = i, inputs[1][i] = i >> 8;
    for (ucc_datatype_t type : { UCC_DT_FLOAT8_E4M3, UCC_DT_FLOAT8_E5M2 }) {
        for (ucc_reduction_op_t op : { UCC_OP_SUM, UCC_OP_PROD })
            check(type, op, inputs, reference(type, op, inputs));
        for (ucc_reduction_op_t op : { UCC_OP_SUM, UCC_OP_MAX, UCC_OP_MIN, UCC_OP_AVG }) {
            Problem problem(5, 1099, type, op);
            check(type, op, problem.inputs, problem.result);
        }
    }
}

TEST_P(Kernels, SaturateFloatsOfEightBits)
{
    /* 448 + 448, and then also - 448; infinity + 1. */
    expect<uint8_t>(0x7e, UCC_DT_FLOAT8_E4M3, UCC_OP_SUM, { 0x7e, 0x7e });
    expect<uint8_t>(0x7e, UCC_DT_FLOAT8_E4M3, UCC_OP_SUM, { 0x7e, 0x7e, 0xfe });
    expect<uint8_t>(0x7b, UCC_DT_FLOAT8_E5M2, UCC_OP_SUM, { 0x7c, 0x3c });
}

TEST_P(Kernels, LocateAsTheReferenceDoes)
{
    for (int number = 0; number < UCC_DT_PREDEFINED_LAST; number++)
        for (ucc_reduction_op_t op : { UCC_OP_MINLOC, UCC_OP_MAXLOC })
            if (applies(UCC_PREDEFINED_DT(number), op)) {
                Problem problem(5, 200, UCC_PREDEFINED_DT(number), op);
                check(problem.type, op, problem.inputs, problem.result);
            }
}

TEST_P(Kernels, CombineNeighboursFirst)
{
    expect<float>(0x1p24f + 2, UCC_DT_FLOAT32, UCC_OP_SUM, { 0x1p24f, 0, 1, 1 });
    expect<float>(0x1p24f, UCC_DT_FLOAT32, UCC_OP_SUM, { 0x1p24f, 1, 1 });
}

TEST_P(Kernels, RoundShortFloatsOnce)
{
    /* 2048 + 1 + 1, and 256 + 1 + 1: rounding each sum would lose both ones. */
    expect<uint16_t>(0x6801, UCC_DT_FLOAT16, UCC_OP_SUM, { 0x6800, 0x3c00, 0x3c00 });
    expect<uint16_t>(0x4381, UCC_DT_BFLOAT16, UCC_OP_SUM, { 0x4380, 0x3f80, 0x3f80 });
}

TEST_P(Kernels, PropagateOneNaN)
{
    for (ucc_reduction_op_t op : { UCC_OP_MIN, UCC_OP_MAX, UCC_OP_SUM })
        for (int place = 0; place < 4; place++) {
            std::vector<float> values = { 1, 2, 3, 4 };
            values[place] = -nanf("5");
            expect<float>(NAN, UCC_DT_FLOAT32, op, values);
        }
}

TEST_P(Kernels, WrapIntegersAndTruncateTheirAverages)
{
    expect<int32_t>(INT32_MIN, UCC_DT_INT32, UCC_OP_SUM, { INT32_MAX, 1 });
    expect<uint16_t>(1, UCC_DT_UINT16, UCC_OP_PROD, { UINT16_MAX, UINT16_MAX });
    expect<int8_t>(-1, UCC_DT_INT8, UCC_OP_AVG, { -1, -2 });
    expect<__int128>(-1, UCC_DT_INT128, UCC_OP_AVG, { -1, -2 });
}

/* The inverse of most numbers of ranks is inexact, and may be too small or too large. */
TEST_P(Kernels, AverageIntegersExactlyNextToWholeQuotients)
{
    for (unsigned ranks = 2; ranks < 110; ranks++)
        for (int32_t value : { 1, -1, 1000003, INT32_MAX, INT32_MIN + 1 }) {
            std::vector<int32_t> inputs(ranks, value);
            expect<int32_t>(value, UCC_DT_INT32, UCC_OP_AVG, inputs);
            int32_t nearer = inputs[0] -= value > 0 ? 1 : -1;
            expect<int32_t>(nearer, UCC_DT_INT32, UCC_OP_AVG, inputs);
        }
}

TEST_P(Kernels, AverageWithoutOverflow)
{
    expect<int64_t>(INT64_MAX, UCC_DT_INT64, UCC_OP_AVG, { INT64_MAX, INT64_MAX, INT64_MAX });
    expect<uint16_t>(0x7bff, UCC_DT_FLOAT16, UCC_OP_AVG, { 0x7bff, 0x7bff, 0x7bff });
    for (size_t ranks = 2; ranks < 40; ranks++) {
        std::vector<Bytes> inputs(ranks, { 0xff, 0xff, 0x7f, 0x7f });
        std::vector<const void *> operands(ranks, inputs[0].data());
        float result;
        ucc_reduce(kernel(UCC_DT_FLOAT32, UCC_OP_AVG), &result, operands.data(), ranks, 4);
        EXPECT_TRUE(std::isfinite(result) && result > FLT_MAX * 0.9999f) << ranks;
    }
}

TEST_P(Kernels, IgnoreAndKeepTheCallersRounding)
{
    Problem problem(3, 100);
    fesetround(FE_UPWARD);
    check(problem.type, problem.op, problem.inputs, problem.result);
    volatile float one = 1, sum = one + 0x1p-30f;
    fesetround(FE_TONEAREST);
    EXPECT_GT(sum, one);
}

TEST_P(Kernels, StreamAnyRange)
{
    for (size_t length : { 0, 1, 63, 64, 200, 4099 })
        for (size_t offset : { 0, 1, 48 }) {
            Bytes held = pattern(length, 1), next = pattern(length + 1, 2);
            Guarded out(Bytes(length), offset), box(held, 0);
            ucs_streamer_for(GetParam())(out.data(), box.data(), next.data(), length);
            ucs_stream_fence();
            next.pop_back();
            EXPECT_TRUE(out.holds(held));
            EXPECT_TRUE(box.holds(next));
        }
}

TEST(Bypass, CopiesAPartOfAWholeOfAnySize)
{
    for (size_t length : { 0, 9, 2048, 2049, 70001 })
        for (size_t whole : { length, size_t(1) << 20, SIZE_MAX })
            for (size_t offset : { 0, 1, 48 }) {
                const Bytes data = pattern(length, 1);
                Guarded to(Bytes(length), offset), from(data, 3);
                ucs_copy_part(to.data(), from.data(), length, whole);
                EXPECT_TRUE(to.holds(data));
            }
}

TEST(SteadyCopy, IsRightAtEveryDistanceThatTakesSteps)
{
    for (size_t length : { 2047, 2048, 3071, 3072, 20001 })
        for (size_t distance = 0; distance <= 32; distance++) {
            Bytes all = pattern(1 << 16, distance), expected = all;
            const size_t to = (1 << 15) + distance;
            std::copy_n(all.begin(), length, expected.begin() + long(to));
            ucs_copy_steadily(&all[to], all.data(), length);
            EXPECT_TRUE(all == expected) << length << " bytes, at a distance of " << distance;
        }
}

TEST(Bypass, CountsOnLessCacheForMoreProcessesButAlwaysOnSome)
{
    EXPECT_LE(ucs_cpu_near_cache(2), ucs_cpu_near_cache(1));
    EXPECT_LE(ucs_cpu_near_cache(64), ucs_cpu_near_cache(2));
    EXPECT_GE(ucs_cpu_near_cache(64), 4096u);
}

const char *const simd_names[] = { "base", "avx2", "avx512" };

TEST_P(Kernels, AreChosenBySetting)
{
    ScopedEnv simd("UCC_SIMD", simd_names[GetParam()]);
    Job job(3);
    EXPECT_EQ(ucc_kernels_for(GetParam()), job.ranks[0]->context->kernels);
    job.check(Problem(3, 5000));
}

INSTANTIATE_TEST_SUITE_P(, Kernels, testing::Values(UCS_SIMD_BASE, UCS_SIMD_AVX2, UCS_SIMD_AVX512),
                         [](const auto &test) { return simd_names[test.param]; });

} // namespace
