/* Any collective, as one letter from each rank that sends. A letter has a cell for each other rank,
 * or one for all. It lies in the sender's slot if it fits, and else passes through the sender's
 * stage, a piece of every cell at a time. Receivers copy their cell out, or reduce it in place.
 *
 * A call is one round, whatever its size. A rank waits only for those that send to it, and for room
 * to write in. */
#include "ucc/shm/costs.h"

#define EVERYONE UINT32_MAX

/* Readers of a root can start after so much. Shorter pieces cost more than they let overlap. */
#define ROOTED_PIECE (32 << 10)

#define PREFETCH_BYTES 512

/* The start of the next call's piece, after which the processor's own prefetching does better. */
#define HINTED_BYTES 4096

/* Starts a slot's data, unless the receivers know it all: the cells are in the slot, and the
 * call is not pairwise. Cells may lie over the fields that only the stage needs. */
typedef struct {
    uint32_t stride; /* from one cell to the next */
    uint32_t pieces;
    uint64_t first; /* counts all pieces that the sender has staged */
} header_t;

/* In a pairwise call, each cell of the first piece starts with the length of its block. */
UCS_INLINE size_t prefix_of(const ucc_call_t *call)
{
    return call->kind & UCC_PAIRWISE ? sizeof(uint64_t) : 0;
}

UCS_INLINE unsigned cells_of(const ucc_call_t *call, unsigned ranks)
{
    return call->kind & UCC_SCATTERS ? ranks - 1 : 1;
}

UCS_INLINE bool is_staged(const ucc_letter_t *letter, size_t stride)
{
    return stride * letter->cells > UCC_SLOT_BYTES;
}

/* The part of a block that a piece holds. */
UCS_INLINE ucc_range_t part_of(const ucc_letter_t *letter, ucc_range_t block, size_t stride,
                               size_t piece)
{
    size_t length = block.length >= letter->limit ? 0 : block.length;
    ucc_range_t part = ucc_slice(length, stride - letter->prefix, piece);
    part.offset += block.offset;
    return part;
}

UCS_INLINE char *cells_at(const ucc_shm_t *shm, unsigned sender, size_t stride, size_t piece)
{
    const ucc_letter_t *letter = &shm->letter;
    ucc_slot_t *slot = ucc_shm_slot(shm, letter->round, sender);
    size_t bytes = stride * letter->cells;
    if (bytes <= UCC_PAIRED_BYTES - letter->prefix)
        return slot->data + letter->prefix;
    if (bytes <= UCC_SLOT_BYTES)
        return slot->data + UCC_NEAR_BYTES;
    uint64_t first = sender == shm->rank ? letter->first : ((const header_t *)slot->data)->first;
    return ucc_shm_region(shm, sender, (first + piece) % UCC_REGIONS);
}

/* Where the call is not pairwise, all ranks arrive at the same length. */
UCS_INLINE size_t longest_staged(const ucc_call_t *call, const ucc_shm_t *shm, size_t limit)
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

UCS_INLINE void begin(const ucc_request_t *request, const ucc_call_t *call, size_t limit)
{
    ucc_shm_t *shm = request->team->shm;
    ucc_letter_t *letter = &shm->letter;
    bool is_root = shm->rank == call->root;
    letter->round = shm->posted + 1;
    letter->first = shm->staged;
    letter->limit = limit;
    letter->prefix = prefix_of(call);
    letter->cells = cells_of(call, shm->size);
    letter->sends = !(call->kind & (is_root ? UCC_TO_ROOT : UCC_FROM_ROOT));
    letter->receives = !(call->kind & (is_root ? UCC_FROM_ROOT : UCC_TO_ROOT));
    letter->pieces = 1;
    letter->written = letter->read = letter->copied = 0;
    size_t longest = letter->prefix && !letter->sends ? 0 : longest_staged(call, shm, limit);
    size_t received = call->kind & UCC_GATHERS ? call->bytes : call->received.length;
    for (unsigned rank = 0; letter->prefix && call->received.table && rank < shm->size; rank++)
        received += call->received.table[rank].length;
    letter->streams = ucc_shm_streams(shm, received);
    letter->stride = longest + letter->prefix;
    if (is_staged(letter, letter->stride)) {
        size_t wanted = call->kind & UCC_ROOTED ? ucs_max(longest / 4, ROOTED_PIECE) : longest;
        wanted = ucs_align_up(ucs_min(wanted, longest) + letter->prefix, UCS_CACHE_LINE);
        letter->stride =
            ucs_min(wanted, shm->region_bytes / letter->cells / UCS_CACHE_LINE * UCS_CACHE_LINE);
        letter->pieces = (ucs_max(longest, 1) - 1) / (letter->stride - letter->prefix) + 1;
    }
}

/* Whether the readers of the region that comes next are done with it. */
static bool region_is_free(ucc_request_t *request, ucc_shm_t *shm)
{
    unsigned reader = shm->readers[shm->staged % UCC_REGIONS];
    for (unsigned rank = 0; rank < shm->size; rank++) {
        uint64_t *taken = &shm->taken[rank];
        if (rank == shm->rank || (reader != EVERYONE && rank != reader) ||
            *taken + UCC_REGIONS > shm->staged)
            continue;
        /* Pairs with release_piece(). */
        *taken = __atomic_load_n(&ucc_shm_pair(shm, rank, shm->rank)->taken, __ATOMIC_ACQUIRE);
        if (*taken + UCC_REGIONS <= shm->staged) {
            request->awaited = rank;
            return false;
        }
    }
    return true;
}

UCS_INLINE void fill_cells(const ucc_call_t *call, const ucc_shm_t *shm)
{
    const ucc_letter_t *letter = &shm->letter;
    char *cells = cells_at(shm, shm->rank, letter->stride, letter->written), *cell = cells;
    size_t bytes = letter->stride * letter->cells;
    for (unsigned i = 0; i < letter->cells; i++, cell += letter->stride) {
        unsigned to = call->kind & UCC_SCATTERS ? i + (i >= shm->rank) : call->root;
        ucc_range_t block = ucc_block(&call->sent, to);
        ucc_range_t part = part_of(letter, block, letter->stride, letter->written);
        if (letter->prefix)
            memcpy(cell, &block.length, sizeof block.length);
        ucs_copy(cell + letter->prefix, ucc_at(call->src, part.offset), part.length);
    }
    /* The flag's line is yet to be written, so it stays. */
    size_t near = bytes + letter->prefix <= UCC_PAIRED_BYTES ? UCC_NEAR_BYTES - letter->prefix : 0;
    if (bytes > near && ucc_shm_offers(shm, call, bytes))
        ucs_cache_offer(cells + near, bytes - near);
}

/* Writes the next piece; the first one also posts the round. False if there is no room yet. */
UCS_INLINE bool write_piece(ucc_request_t *request, const ucc_call_t *call, ucc_shm_t *shm)
{
    ucc_letter_t *letter = &shm->letter;
    bool staged = letter->sends && is_staged(letter, letter->stride);
    if (staged && !region_is_free(request, shm))
        return false;
    if (letter->sends)
        fill_cells(call, shm);
    /* It shares the flag's line, so it comes last; see ucc_shm_post(). */
    header_t header = { letter->stride, letter->pieces, letter->first };
    char *data = ucc_shm_slot(shm, letter->round, shm->rank)->data;
    if (!letter->written && staged)
        memcpy(data, &header, sizeof header);
    else if (letter->prefix && !staged)
        memcpy(data, &header, offsetof(header_t, first));
    if (staged) {
        shm->readers[shm->staged % UCC_REGIONS] = call->kind & UCC_TO_ROOT ? call->root : EVERYONE;
        shm->staged++;
    }
    if (letter->written++) /* pairs with has_come() */
        __atomic_store_n(&shm->presence[shm->rank].staged, shm->staged, __ATOMIC_RELEASE);
    else
        ucc_shm_publish(request);
    if (!letter->sends)
        letter->written = letter->pieces;
    return true;
}

UCS_INLINE const header_t *header_of(const ucc_shm_t *shm, unsigned sender)
{
    return (const header_t *)ucc_shm_slot(shm, shm->letter.round, sender)->data;
}

UCS_INLINE size_t stride_of(const ucc_shm_t *shm, unsigned sender)
{
    return shm->letter.prefix ? header_of(shm, sender)->stride : shm->letter.stride;
}

/* This rank's cell in a sender's piece. */
UCS_INLINE const char *cell_from(const ucc_shm_t *shm, unsigned sender, size_t stride)
{
    unsigned index = shm->letter.cells > 1 ? shm->rank - (shm->rank > sender) : 0;
    return cells_at(shm, sender, stride, shm->letter.read) + index * stride;
}

/* The ranks that send to this one, for i up to senders_of(). */
UCS_INLINE unsigned senders_of(const ucc_call_t *call, const ucc_shm_t *shm)
{
    return call->kind & UCC_FROM_ROOT ? 1 : shm->size - 1;
}

UCS_INLINE unsigned sender_at(const ucc_call_t *call, const ucc_shm_t *shm, unsigned i)
{
    return call->kind & UCC_FROM_ROOT ? call->root : ucc_shm_peer(shm, i + 1);
}

/* Waits for the first pieces, and finds out how many follow. */
UCS_INLINE ucc_status_t open_letters(ucc_request_t *request, const ucc_call_t *call, ucc_shm_t *shm)
{
    ucc_letter_t *letter = &shm->letter;
    unsigned first = sender_at(call, shm, 0);
    size_t likely = letter->prefix ? 2 * letter->prefix + ucc_call_received(call, first).length
                                   : letter->stride * letter->cells;
    ucc_shm_fetch_with_flag(shm, letter->round, first, likely);
    ucc_status_t status = call->kind & UCC_FROM_ROOT
                              ? ucc_shm_test_rank(request, letter->round, call->root)
                              : ucc_shm_test(request, letter->round);
    unsigned senders = status == UCC_OK && letter->stride ? senders_of(call, shm) : 0;
    letter->expected = letter->prefix ? 1 : letter->pieces;
    /* So that the cache misses of all cells overlap. */
    for (unsigned i = 0; senders > 1 && i < senders; i++) {
        unsigned sender = sender_at(call, shm, i);
        size_t stride = stride_of(shm, sender);
        ucc_prefetch(cell_from(shm, sender, stride), ucs_min(stride, PREFETCH_BYTES));
    }
    for (unsigned i = 0; letter->prefix && status == UCC_OK && i < senders; i++) {
        unsigned sender = sender_at(call, shm, i);
        size_t stride = stride_of(shm, sender), length;
        memcpy(&length, cell_from(shm, sender, stride), sizeof length);
        if (ucs_unlikely(length != ucc_call_received(call, sender).length))
            status = ucc_request_check_block(request, sender, length);
        if (is_staged(letter, stride))
            letter->expected = ucs_max(letter->expected, header_of(shm, sender)->pieces);
    }
    return status;
}

/* Whether a piece after the first is there from every sender that has one. */
UCS_INLINE bool has_come(ucc_request_t *request, const ucc_call_t *call, const ucc_shm_t *shm)
{
    size_t piece = shm->letter.read;
    for (unsigned i = 0; i < senders_of(call, shm); i++) {
        unsigned sender = request->awaited = sender_at(call, shm, i);
        const header_t *header = header_of(shm, sender);
        if (is_staged(&shm->letter, stride_of(shm, sender)) && piece < header->pieces &&
            __atomic_load_n(&shm->presence[sender].staged, __ATOMIC_ACQUIRE) <=
                header->first + piece)
            return false;
    }
    return true;
}

UCS_INLINE void release_piece(const ucc_shm_t *shm, unsigned sender)
{
    const header_t *header = header_of(shm, sender);
    if (shm->letter.read < header->pieces)
        __atomic_store_n(&ucc_shm_pair(shm, shm->rank, sender)->taken,
                         header->first + shm->letter.read + 1, __ATOMIC_RELEASE);
}

UCS_INLINE void deliver(const ucc_request_t *request, ucc_range_t part, const char *from)
{
    ucc_shm_deliver(request, ucc_at(request->call.dst, part.offset), from, part.length,
                    request->team->shm->letter.streams);
}

UCS_INLINE void read_piece(const ucc_request_t *request, const ucc_call_t *call, ucc_shm_t *shm)
{
    ucc_letter_t *letter = &shm->letter;
    bool reduces = call->kind & UCC_REDUCES;
    for (unsigned i = 0; letter->stride && i < senders_of(call, shm); i++) {
        unsigned sender = sender_at(call, shm, i);
        size_t stride = stride_of(shm, sender);
        const char *cell = shm->operands[sender] = cell_from(shm, sender, stride) + letter->prefix;
        if (reduces)
            continue;
        deliver(request, part_of(letter, ucc_block(&call->received, sender), stride, letter->read),
                cell);
        if (is_staged(letter, stride))
            release_piece(shm, sender);
    }
    if (reduces) {
        ucc_range_t in =
            part_of(letter, ucc_call_sent(call, shm->rank), letter->stride, letter->read);
        shm->operands[shm->rank] = ucc_at(call->src, in.offset);
        ucc_reduce(request->kernel, ucc_at(call->dst, letter->read * letter->stride), shm->operands,
                   shm->size, in.length);
        for (unsigned i = 1; is_staged(letter, letter->stride) && i < shm->size; i++)
            release_piece(shm, ucc_shm_peer(shm, i));
    }
    letter->read++;
}

/* Copies the own block up to the share that `done` pieces are of all. So it is read while it is in
 * the cache, and keeps no one waiting for long. */
UCS_INLINE void copy_own(const ucc_request_t *request, const ucc_call_t *call, ucc_shm_t *shm,
                         size_t done, size_t all)
{
    ucc_letter_t *letter = &shm->letter;
    if (call->in_place || call->kind & UCC_REDUCES)
        return;
    ucc_range_t own = ucc_call_received(call, shm->rank);
    size_t start = letter->copied, end = own.length;
    if (done < all)
        end = ucs_min(ucs_align_up(end / all, UCS_CACHE_LINE) * done, end);
    if (end > start)
        deliver(request, (ucc_range_t){ own.offset + start, end - start },
                ucc_at(call->src, ucc_call_sent(call, shm->rank).offset + start));
    letter->copied = ucs_max(start, end);
}

UCS_INLINE bool has_read_all(const ucc_letter_t *letter)
{
    return !letter->receives || (letter->read && letter->read == letter->expected);
}

/* In place, a piece must be written before it is read over. */
UCS_INLINE ucc_status_t await_piece(ucc_request_t *request, const ucc_call_t *call, ucc_shm_t *shm)
{
    const ucc_letter_t *letter = &shm->letter;
    if (has_read_all(letter) ||
        (letter->written < letter->pieces && letter->written <= letter->read))
        return UCC_INPROGRESS;
    if (!letter->read)
        return open_letters(request, call, shm);
    return has_come(request, call, shm) ? UCC_OK : UCC_INPROGRESS;
}

UCS_INLINE ucc_status_t write_and_read(ucc_request_t *request, const ucc_call_t *call,
                                       ucc_shm_t *shm)
{
    ucc_letter_t *letter = &shm->letter;
    for (;;) {
        bool wrote = letter->written < letter->pieces && write_piece(request, call, shm);
        if (wrote)
            copy_own(request, call, shm, letter->sends ? letter->written : 1, letter->pieces);
        ucc_status_t status = await_piece(request, call, shm);
        if (status < 0)
            return status;
        if (status == UCC_OK) {
            read_piece(request, call, shm);
            if (letter->expected > 1)
                copy_own(request, call, shm, letter->read + 1, letter->expected);
        }
        if (letter->written == letter->pieces && has_read_all(letter))
            return UCC_OK;
        if (!wrote && status != UCC_OK)
            return UCC_INPROGRESS;
        request->context->idle_polls = 0;
    }
}

/* The next call is likely to be like this one. */
UCS_INLINE void prepare_next(const ucc_call_t *call, const ucc_shm_t *shm, bool waited)
{
    const ucc_letter_t *letter = &shm->letter;
    size_t bytes = letter->sends ? letter->stride * letter->cells : 0;
    ucc_shm_claim_ahead(shm, call, bytes > UCC_SLOT_BYTES ? 0 : bytes + letter->prefix);
    if (bytes > UCC_SLOT_BYTES)
        ucs_cache_claim(ucc_shm_region(shm, shm->rank, shm->staged % UCC_REGIONS),
                        call->kind & UCC_ROOTED ? bytes : ucs_min(bytes, HINTED_BYTES));
    if (waited || !letter->receives || !(call->kind & UCC_ROOTED))
        return;
    unsigned sender = sender_at(call, shm, 0);
    size_t stride = stride_of(shm, sender);
    const ucc_slot_t *later =
        ucc_shm_fetch_ahead(shm, call, stride * letter->cells + letter->prefix);
    if (later && is_staged(letter, stride) && letter->cells == 1)
        ucc_prefetch(
            ucc_shm_region(shm, sender, ((const header_t *)later->data)->first % UCC_REGIONS),
            ucs_min(stride, HINTED_BYTES));
}

UCS_INLINE ucc_status_t stage(ucc_request_t *request, ucc_call_t call, size_t limit)
{
    ucc_shm_t *shm = request->team->shm;
    bool waited = request->phase;
    if (!waited) {
        ucc_status_t status = call.kind & UCC_ROOTED ? ucc_shm_run_ahead(request) : UCC_OK;
        if (status != UCC_OK)
            return status;
        begin(request, &call, limit);
        request->phase = 1;
    }
    ucc_status_t status = write_and_read(request, &call, shm);
    if (status != UCC_OK)
        return status;
    prepare_next(&call, shm, waited);
    if (shm->letter.streams)
        ucc_stream_fence();
    return UCC_OK;
}

ucc_status_t ucc_shm_stage(ucc_request_t *request, size_t limit)
{
    /* These two come here however short they are. */
    if (request->call.kind == UCC_COLL_TYPE_GATHERV)
        return stage(request, ucc_call_as(&request->call, UCC_COLL_TYPE_GATHERV), limit);
    if (request->call.kind == UCC_COLL_TYPE_SCATTERV)
        return stage(request, ucc_call_as(&request->call, UCC_COLL_TYPE_SCATTERV), limit);
    return stage(request, request->call, limit);
}

static ucc_status_t staged_progress(ucc_request_t *request)
{
    return ucc_shm_stage(request, SIZE_MAX);
}

static double staged_cost(const ucc_team_t *team, const ucc_call_t *call)
{
    const ucc_costs_t *costs = &team->costs;
    if (!team->shm)
        return INFINITY;
    double block = ucc_shm_block_bytes(team, call), peers = team->size - 1;
    double out = cells_of(call, team->size) * block, time;
    /* Uneven blocks are likely to fit the flag's line if one and a half times their mean does. */
    if (out * (call->kind & UCC_VARIES ? 1.5 : 1) <= UCC_NEAR_BYTES)
        return 1.02 * costs->round;
    /* With a root, writing and reading run side by side. */
    if (call->kind & UCC_FROM_ROOT)
        time = out * costs->read_byte;
    else if (call->kind & UCC_TO_ROOT)
        time = fmax(1, 0.6 * peers) * block * costs->read_byte;
    else
        time = out * costs->posted_byte +
               (peers * block + ucc_shm_crowd_bytes(team)) * costs->read_byte;
    /* The root alone then waits for memory. */
    if (call->kind == UCC_COLL_TYPE_REDUCE && call->bytes > costs->cache)
        time *= 1.5;
    return 1.1 * costs->round + time;
}

/* An all-reduce is better served by shm_board and shm_swap. */
const ucc_algorithm_t ucc_shm_staged = { .name = "shm_staged",
                                         .collectives = UCC_ALL_KINDS & ~UCC_COLL_TYPE_ALLREDUCE,
                                         .memories = UCC_HOST_MEMORY,
                                         .cost = staged_cost,
                                         .progress = staged_progress,
                                         .is_timed = true };
