/* What the estimates of the algorithms in shared memory have in common. */
#ifndef UCC_SHM_COSTS_H
#define UCC_SHM_COSTS_H

#include "ucc/shm/shm.h"

/* The mean length of the blocks between two ranks, for costs. */
UCS_INLINE double ucc_shm_block_bytes(const ucc_team_t *team, const ucc_call_t *call)
{
    return (double)call->bytes / (call->kind & (UCC_GATHERS | UCC_SCATTERS) ? team->size : 1);
}

/* For a root to read a block of each other rank. */
UCS_INLINE double ucc_shm_collect_time(const ucc_team_t *team, double block)
{
    return fmax(1, 0.6 * (team->size - 1)) * block * team->costs.read_byte;
}

/* The least that arithmetic adds to the copying of a byte: without vector units, and with
 * conversions. */
UCS_INLINE double ucc_shm_arithmetic_byte(const ucc_call_t *call)
{
    switch (call->datatype) {
    case UCC_DT_FLOAT128:
    case UCC_DT_FLOAT128_COMPLEX:
        return 0.12;
    case UCC_DT_INT64:
    case UCC_DT_UINT64:
    case UCC_DT_INT128:
    case UCC_DT_UINT128:
        return call->op == UCC_OP_AVG ? 0.12 : 0;
    case UCC_DT_INT8:
    case UCC_DT_UINT8:
    case UCC_DT_INT16:
    case UCC_DT_UINT16:
    case UCC_DT_INT32:
    case UCC_DT_UINT32:
        return call->op == UCC_OP_AVG ? 0.025 : 0;
    case UCC_DT_FLOAT16:
    case UCC_DT_BFLOAT16:
    case UCC_DT_FLOAT8_E4M3:
    case UCC_DT_FLOAT8_E5M2:
        return 0.025;
    default:
        return 0;
    }
}

/* For one rank to combine so many whole inputs with its own, where each could have done a slice. */
UCS_INLINE double ucc_shm_surplus_time(const ucc_team_t *team, const ucc_call_t *call,
                                       double inputs)
{
    if (!(call->kind & (UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_REDUCE)))
        return 0;
    return (inputs - 1 + 1.0 / team->size) * call->bytes * ucc_shm_arithmetic_byte(call);
}

/* A line that many ranks read is slow to reach them, and to get back: like so many more bytes. */
UCS_INLINE double ucc_shm_crowd_bytes(const ucc_team_t *team)
{
    return (team->size - 2) * 2.0 * UCS_CACHE_LINE;
}

/* For how long a copy by the kernel keeps others from the same page table. It has a margin,
 * since one rank that overruns holds up all after it, which then overrun too. */
UCS_INLINE double ucc_shm_turn_time(const ucc_team_t *team, double length)
{
    double alone = 0.4 * team->costs.direct_call +
                   fmin(length, UCC_PAGE_TABLE_BYTES) * team->costs.pinned_byte;
    return alone * fmin(1 + team->size / 32.0, 2);
}

#endif
