/* What staged.c's letters look like; and the short ones of gatherv and scatterv, which lie in the
 * sender's slot. Only a sender knows whether its letter is short, so shm_board cannot serve. */
#ifndef UCC_SHM_LETTERS_H
#define UCC_SHM_LETTERS_H

#include "ucc/shm/shm.h"

/* In a pairwise call, each cell starts with the length of its block. */
#define UCC_LENGTH_BYTES sizeof(uint64_t)

/* Starts the slot's data. */
typedef struct ucc_header {
    uint32_t stride; /* from one cell to the next */
    uint32_t pieces; /* in the stage */
    uint64_t first;  /* the number of the first; a short letter's cells may lie over it */
} ucc_header_t;

#define UCC_SHORT_HEADER offsetof(ucc_header_t, first)

enum { UCC_LETTER_POSTED = 1, UCC_LETTER_BEGUN }; /* the request's phase */

UCS_INLINE const ucc_header_t *ucc_letter_header(const ucc_shm_t *shm, unsigned sender)
{
    return (const ucc_header_t *)ucc_shm_slot(shm, shm->posted, sender)->data;
}

UCS_INLINE unsigned ucc_letter_cells(const ucc_call_t *call, unsigned ranks)
{
    return call->kind & UCC_SCATTERS ? ranks - 1 : 1;
}

/* The block that goes in a cell of this rank's letter. */
UCS_INLINE ucc_range_t ucc_letter_block(const ucc_call_t *call, const ucc_shm_t *shm, unsigned cell)
{
    return ucc_block(&call->sent,
                     call->kind & UCC_SCATTERS ? cell + (cell >= shm->rank) : call->root);
}

/* Which cell of a sender's letter is for this rank. */
UCS_INLINE size_t ucc_letter_index(const ucc_shm_t *shm, unsigned cells, unsigned sender)
{
    return cells > 1 ? shm->rank - (shm->rank > sender) : 0;
}

/* The longest block under the limit. Where the call is not pairwise, all ranks get the same. */
UCS_INLINE size_t ucc_letter_longest(const ucc_call_t *call, const ucc_shm_t *shm, size_t limit)
{
    const ucc_blocks_t *blocks =
        call->kind == UCC_COLL_TYPE_ALLGATHERV ? &call->received : &call->sent;
    size_t longest = blocks->length;
    if (!(call->kind & UCC_VARIES))
        longest = ucs_max(longest, call->received.length);
    for (unsigned rank = 0; blocks->table && rank < shm->size; rank++) {
        size_t length = blocks->table[rank].length;
        if (length < limit && !(rank == shm->rank && call->kind & UCC_PAIRWISE))
            longest = ucs_max(longest, length);
    }
    return longest < limit ? longest : 0;
}

UCS_INLINE ucc_status_t ucc_letter_check(ucc_request_t *request, const ucc_call_t *call,
                                         unsigned sender, const char *cell)
{
    size_t length;
    memcpy(&length, cell, sizeof length);
    return ucs_likely(length == ucc_block(&call->received, sender).length)
               ? UCC_OK
               : ucc_request_check_block(request, sender, length);
}

/* Posts this rank's letter if it is short, and gives its bytes; otherwise 0. */
UCS_INLINE size_t ucc_letter_post(ucc_request_t *request, const ucc_call_t *call, size_t limit)
{
    const ucc_shm_t *shm = request->team->shm;
    size_t stride = UCC_LENGTH_BYTES + ucc_letter_longest(call, shm, limit);
    size_t cells = ucc_letter_cells(call, shm->size), bytes = UCC_SHORT_HEADER + cells * stride;
    if (bytes > ucc_shm_rooted_bytes(shm))
        return 0;
    ucc_slot_t *slot = shm->next;
    char *data = ucc_shm_data(shm, shm->posted + 1, shm->rank, bytes);
    for (size_t i = 0, at = UCC_SHORT_HEADER; i < cells; i++, at += stride) {
        ucc_range_t block = ucc_letter_block(call, shm, i);
        const char *from = ucc_at(call->src, block.offset);
        size_t length = block.length < limit ? block.length : 0;
        if (cells == 1 && bytes <= UCC_PAIRED_BYTES)
            ucc_slot_write(slot, UCC_SHORT_HEADER + UCC_LENGTH_BYTES, from, length);
        else
            ucs_copy(data + at + UCC_LENGTH_BYTES, from, length);
        memcpy(data + at, &block.length, UCC_LENGTH_BYTES);
    }
    memcpy(slot->data, &(ucc_header_t){ stride }, UCC_SHORT_HEADER);
    ucc_shm_seal(request, bytes);
    return bytes;
}

/* Delivers the short letters among those that have come. */
UCS_INLINE ucc_status_t ucc_letters_take(ucc_request_t *request, const ucc_call_t *call,
                                         size_t limit, bool *is_long)
{
    const ucc_shm_t *shm = request->team->shm;
    unsigned senders = ucc_shm_senders(shm, call), cells = ucc_letter_cells(call, shm->size);
    for (unsigned i = 0; senders > 1 && i < senders; i++) {
        unsigned sender = ucc_shm_sender(shm, call, i);
        const ucc_header_t *header = ucc_letter_header(shm, sender);
        if (!header->pieces)
            ucc_shm_fetch_far(shm, shm->posted, sender, UCC_SHORT_HEADER + header->stride);
    }
    for (unsigned i = 0; i < senders; i++) {
        unsigned sender = ucc_shm_sender(shm, call, i);
        const ucc_header_t *header = ucc_letter_header(shm, sender);
        if (header->pieces) {
            *is_long = true;
            continue;
        }
        const char *cell = ucc_shm_data(shm, shm->posted, sender,
                                        UCC_SHORT_HEADER + (size_t)cells * header->stride) +
                           UCC_SHORT_HEADER + ucc_letter_index(shm, cells, sender) * header->stride;
        ucc_range_t block = ucc_block(&call->received, sender);
        ucc_status_t status = ucc_letter_check(request, call, sender, cell);
        if (status != UCC_OK)
            return status;
        ucs_copy(ucc_at(call->dst, block.offset), cell + UCC_LENGTH_BYTES,
                 block.length < limit ? block.length : 0);
    }
    return UCC_OK;
}

/* Does a gatherv or scatterv as far as its letters are short. If one `is_long`, this rank has done
 * nothing, or else, in phase UCC_LETTER_POSTED, all but read the long ones. */
UCS_INLINE ucc_status_t ucc_letters_pass(ucc_request_t *request, ucc_coll_type_t kind, size_t limit,
                                         bool *is_long)
{
    ucc_shm_t *shm = request->team->shm;
    const ucc_call_t call = ucc_call_as(&request->call, kind);
    bool is_root = shm->rank == call.root, sends = ucc_call_sends(&call, shm->rank);
    bool waited = request->phase;
    size_t bytes = 0;
    if (!waited) {
        if (!sends)
            ucc_shm_publish(request);
        else if (!(bytes = ucc_letter_post(request, &call, limit)))
            return UCC_OK;
        if (is_root)
            ucc_shm_copy_own(request, &call);
        request->phase = UCC_LETTER_POSTED;
    }
    *is_long = false;
    if (!sends) {
        unsigned first = ucc_shm_sender(shm, &call, 0);
        size_t likely =
            UCC_SHORT_HEADER + UCC_LENGTH_BYTES + ucc_block(&call.received, first).length;
        ucc_shm_fetch_with_flag(shm, shm->posted, first, likely);
        ucc_status_t status = ucc_shm_test_senders(request, &call);
        if (status == UCC_OK)
            status = ucc_letters_take(request, &call, limit, is_long);
        if (status != UCC_OK || *is_long)
            return status;
        if (!waited)
            ucc_shm_fetch_ahead(shm, &call, likely);
    }
    ucc_shm_claim_ahead(shm, &call, bytes);
    return UCC_OK;
}

#endif
