#include "ucc/mirror.h"

/* Lays uneven blocks end to end in `table`. Returns the bytes of all blocks. */
static size_t close_up(ucc_blocks_t *blocks, unsigned ranks, ucc_range_t *table)
{
    if (!blocks->table)
        return blocks->stride * (ranks - 1) + blocks->length;
    size_t bytes = 0;
    for (unsigned rank = 0; rank < ranks; bytes += table[rank++].length)
        table[rank] = (ucc_range_t){ bytes, blocks->table[rank].length };
    blocks->table = table;
    return bytes;
}

bool ucc_mirror_lay_out(const ucc_team_t *team, ucc_call_t *call, ucc_range_t *tables,
                        char *(*allocate)(void *state, size_t bytes), void *state)
{
    call->memory = UCC_MEMORY_TYPE_HOST;
    if (!(call->kind & UCC_GATHERS & UCC_SCATTERS))
        call->in_place = ucc_call_flows(call, team->rank, team->rank);
    size_t sent = close_up(&call->sent, team->size, tables);
    size_t received = close_up(&call->received, team->size, tables + team->size);
    size_t src = 0, dst = call->in_place ? 0 : ucs_align_up(sent, UCS_CACHE_LINE);
    if (call->in_place && !(call->kind & UCC_SCATTERS))
        src = ucc_block(&call->received, team->rank).offset;
    if (call->in_place && !(call->kind & UCC_GATHERS))
        dst = ucc_block(&call->sent, team->rank).offset;
    char *room = allocate(state, ucs_max(src + sent, dst + received));
    call->src = ucc_at(room, src);
    call->dst = ucc_at(room, dst);
    return room;
}

int ucc_pass_run(const ucc_pass_t *pass,
                 int (*move)(void *state, char *to, const char *from, size_t length), void *state)
{
    const ucc_call_t *call = pass->call;
    unsigned count = ucc_side_is_divided(call, pass->side) ? pass->team->size : 1;
    /* A root in place that only sends keeps its buffer as it is. */
    if (pass->side == UCC_DST && call->in_place && call->kind & UCC_FROM_ROOT)
        return 0;

    char *to = NULL, *from = NULL;
    size_t length = 0;
    for (unsigned rank = 0; rank < count; rank++) {
        ucc_range_t block = ucc_block(ucc_side_blocks(call, pass->side), rank);
        if (block.length <= pass->piece.offset)
            continue;
        char *theirs = ucc_at(ucc_side_buffer(call, pass->side), block.offset + pass->piece.offset);
        char *ours = ucc_at(pass->copy, ucc_block(&pass->places, rank).offset);
        char *next_to = pass->side == UCC_SRC ? ours : theirs;
        char *next_from = pass->side == UCC_SRC ? theirs : ours;
        if (next_to != ucc_at(to, length) || next_from != ucc_at(from, length)) {
            int error = length ? move(state, to, from, length) : 0;
            if (error)
                return error;
            to = next_to, from = next_from, length = 0;
        }
        length += ucs_min(block.length - pass->piece.offset, pass->piece.length);
    }
    return length ? move(state, to, from, length) : 0;
}
