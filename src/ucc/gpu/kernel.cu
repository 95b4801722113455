/* All kernels, in one translation unit. kernel.h says what they do. */
#include "ucc/gpu/job.cuh"
#include "ucc/gpu/signal.cuh"
#include "ucc/stream/average.cuh"
#include "ucc/stream/lead.cuh"
#include "ucc/stream/mesh_calls.cuh"
#include "ucc/stream/mesh_messages.cuh"

extern "C" __global__ void __launch_bounds__(UCC_GPU_THREADS, 4)
    weft_perform(const ucc_gpu_job_t job)
{
    ucc_gpu_perform(job);
}

extern "C" __global__ void __launch_bounds__(UCC_GPU_THREADS, 4)
    weft_scale(const ucc_gpu_scaling_t job)
{
    using namespace ucc_gpu;
    with_kind(job.datatype, [&](auto kind) {
        using Kind = decltype(kind);
        constexpr Rule rule = { UCC_OP_PROD, 2 };
        typename Kind::Stored factor = job.factor;
        if (job.factor_on_gpu)
            memcpy(&factor, job.factor_on_gpu, sizeof factor);
        Lanes<Kind> factors, lanes;
        for (auto &value : factors.value)
            value = Kind::enter(factor, rule);
        for_each_pack(job.rows, job.bytes, [&](unsigned row, size_t at, unsigned bytes) {
            lanes.enter(lanes.read(job.src + row * job.src_stride + at, bytes), rule);
            Kind::combine(factors.value, lanes.value, rule.op);
            lanes.write(job.dst + row * job.dst_stride + at, lanes.leave(rule), bytes);
        });
    });
}
