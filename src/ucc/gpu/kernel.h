/* What the host passes to the kernels in kernel.cu. They wait for nothing, are right for a grid of
 * any size, and need no address or stride to be aligned. */
#ifndef UCC_GPU_KERNEL_H
#define UCC_GPU_KERNEL_H

#include "ucc/float8.h"

#define UCC_GPU_MAX_RANKS 64
#define UCC_GPU_THREADS 256 /* in a block */
#define UCC_GPU_PACK 16     /* bytes that a thread takes at a time */

/* One rank's. A stride is the distance between the blocks for, or from, consecutive ranks. What the
 * collective does not use on this rank may hold anything: a stride where there is one block, or the
 * destination of a rank that only sends. The root of a broadcast gets a copy like any other. */
typedef struct ucc_gpu_buffers {
    const char *src;
    char *dst;
    size_t src_stride, dst_stride;
} ucc_gpu_buffers_t;

/* A collective with data, but not a V form. Any of the ranks may be in place: the block that it
 * sends itself, or in an all-to-all every block, lies where it receives that rank's. */
#define UCC_GPU_KERNEL "weft_perform"
typedef struct ucc_gpu_job {
    ucc_coll_type_t kind;
    unsigned root, ranks;  /* from 1 to UCC_GPU_MAX_RANKS ranks */
    ucc_reduction_op_t op; /* this and the next count only in a reduction */
    ucc_datatype_t datatype;
    size_t bytes; /* of one block */
    ucc_gpu_buffers_t buffers[UCC_GPU_MAX_RANKS];
} ucc_gpu_job_t;

/* dst = src * factor, for `rows` rows of `bytes` each, which may be in place. The type is a real
 * one of at most 64 bits. Integers wrap, and floats are rounded once. */
#define UCC_GPU_SCALE_KERNEL "weft_scale"
typedef struct ucc_gpu_scaling {
    const char *src;
    char *dst;
    size_t src_stride, dst_stride, bytes;
    unsigned rows;
    ucc_datatype_t datatype;
    const void *factor_on_gpu; /* one element; if NULL, the low bytes of `factor` hold it */
    uint64_t factor;
} ucc_gpu_scaling_t;

/* The kernel reduces all that the host does, except that a GPU has no long double. */
static inline bool ucc_gpu_reduces(ucc_datatype_t datatype)
{
    return datatype != UCC_DT_FLOAT128 && datatype != UCC_DT_FLOAT128_COMPLEX;
}

/* A grid for `bytes`: those of a job's largest buffer, or of all rows. The most is enough to fill a
 * GPU, and few enough that each block has much to do for what it costs to start. */
static inline unsigned ucc_gpu_blocks(size_t bytes)
{
    size_t blocks = bytes / (UCC_GPU_THREADS * UCC_GPU_PACK) + 1;
    return blocks < 2112 ? (unsigned)blocks : 2112;
}

#endif
