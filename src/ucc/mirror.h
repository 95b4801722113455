/* The two buffers of a call, block by block, and copies of them in other memory. */
#ifndef UCC_MIRROR_H
#define UCC_MIRROR_H

#include "ucc/team.h"

typedef enum { UCC_SRC, UCC_DST, UCC_SIDES } ucc_side_t;

UCS_INLINE char *ucc_side_buffer(const ucc_call_t *call, ucc_side_t side)
{
    return side == UCC_SRC ? (char *)call->src : call->dst;
}

UCS_INLINE const ucc_blocks_t *ucc_side_blocks(const ucc_call_t *call, ucc_side_t side)
{
    return side == UCC_SRC ? &call->sent : &call->received;
}

/* Whether the side has a block for each rank, on the ranks that use it. */
UCS_INLINE bool ucc_side_is_divided(const ucc_call_t *call, ucc_side_t side)
{
    return call->kind & (side == UCC_SRC ? UCC_SCATTERS : UCC_GATHERS);
}

/* Makes `call` the same call on host memory, without gaps, and in place where other ranks need not
 * know. It then points into `tables`, of two ranges for each rank, and into what `allocate` gives.
 * False if that is NULL. */
bool ucc_mirror_lay_out(const ucc_team_t *team, ucc_call_t *call, ucc_range_t *tables,
                        char *(*allocate)(void *state, size_t bytes), void *state);

/* One pass over a side of the program's call: from its source, or to its destination. */
typedef struct ucc_pass {
    const ucc_team_t *team;
    const ucc_call_t *call;
    ucc_side_t side;
    ucc_range_t piece; /* the part of each block */
    char *copy;        /* has those parts where `places` has its blocks */
    ucc_blocks_t places;
} ucc_pass_t;

/* The pass over all of a side, between a call and its mirror. */
UCS_INLINE ucc_pass_t ucc_pass_whole(const ucc_team_t *team, const ucc_call_t *call,
                                     const ucc_call_t *mirror, ucc_side_t side)
{
    ucc_pass_t pass = { team,
                        call,
                        side,
                        { 0, SIZE_MAX },
                        ucc_side_buffer(mirror, side),
                        *ucc_side_blocks(mirror, side) };
    return pass;
}

/* Calls `move` for each stretch of bytes that adjoin both in the buffer and in the copy, until it
 * returns other than 0, and returns that. */
int ucc_pass_run(const ucc_pass_t *pass,
                 int (*move)(void *state, char *to, const char *from, size_t length), void *state);

#endif
