/* A term is an element as it enters the tree: wide, and scaled. */
#include "ucc/gpu/numbers.cuh"
#include "ucc/stream/average.h"

extern "C" __global__ void __launch_bounds__(UCC_GPU_THREADS) weft_average(const ucc_average_t job)
{
    using namespace ucc_gpu;
    const Rule rule = rule_of(UCC_OP_AVG, job.ranks);
    with_kind(job.datatype, [&](auto kind) {
        using Kind = decltype(kind);
        auto *elements = (typename Kind::Stored *)job.elements;
        auto *terms = (typename Kind::Value *)job.terms;
        const Crew crew = whole_grid();
#pragma unroll 1
        for (size_t i = crew.thread; i < job.bytes / sizeof *elements; i += crew.threads) {
            if (job.begins)
                terms[i] = Kind::enter(elements[i], rule);
            else
                elements[i] = Kind::leave(terms[i], rule);
        }
    });
}
