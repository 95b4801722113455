/* Boxes. Each pair of ranks has two boxes in each set, and at any time holds one each. After a
 * round that followed their writes, both swap. So a rank next writes the very lines that it has
 * just read, a line moves once for each message, and no call needs a closing barrier. */
#ifndef UCC_SHM_BOXES_H
#define UCC_SHM_BOXES_H

#include "ucc/shm/shm.h"

/* The box of the pair with `peer` that this rank holds now. */
UCS_INLINE char *ucc_shm_box(const ucc_shm_t *shm, unsigned set, unsigned peer)
{
    size_t row = shm->swapped[set] ? peer : shm->rank, column = peer + shm->rank - row;
    return shm->boxes +
           ((set * shm->size + row) * shm->size + column) * (shm->box_bytes + UCC_BOX_GAP);
}

/* ucc_shm_test(), and on success a swap of all the set's boxes. */
UCS_INLINE ucc_status_t ucc_shm_test_and_swap(ucc_request_t *request, uint64_t round, unsigned set)
{
    ucc_status_t status = ucc_shm_test(request, round);
    request->team->shm->swapped[set] ^= status == UCC_OK;
    return status;
}

/* Copies into a box, as part of `total` bytes that this rank writes before its next round. */
UCS_INLINE void ucc_shm_fill(char *box, const void *data, size_t length, size_t total)
{
    ucs_copy_steadily(box, data, length);
    if (total <= UCC_OFFER_BYTES)
        ucs_cache_offer(box, length);
}

/* Empties `out` bytes of a box into `to`, and then fills it with `in` bytes, as ucc_shm_fill(). */
UCS_INLINE void ucc_shm_trade(const ucc_request_t *request, char *box, char *to, size_t out,
                              const char *from, size_t in, size_t total, bool streams)
{
    size_t both = streams ? ucs_min(in, out) : 0;
    if (both)
        request->context->stream(to, box, from, both);
    ucc_shm_deliver(request, ucc_at(to, both), box + both, out - both, streams);
    ucc_shm_fill(box + both, ucc_at(from, both), in - both, total);
}

/* Makes the operands those of a reduction of `own` with the boxes just received. */
UCS_INLINE void ucc_shm_take_operands(ucc_shm_t *shm, unsigned set, const void *own, size_t length)
{
    for (unsigned rank = 0; rank < shm->size; rank++) {
        shm->operands[rank] = rank == shm->rank ? own : ucc_shm_box(shm, set, rank);
        if (rank != shm->rank && length <= shm->claim_bytes)
            ucs_cache_claim(shm->operands[rank], length);
        else if (rank != shm->rank)
            ucs_cache_fetch((const char *)shm->operands[rank], ucs_min(length, 4 * UCS_CACHE_LINE));
    }
}

#endif
