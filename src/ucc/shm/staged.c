/* Any collective, as one letter from each rank that sends. A letter has a cell for each other rank,
 * or one for all. It passes through the sender's stage, a piece of every cell at a time. Receivers
 * copy their cell out, or reduce it in place.
 *
 * A call is one round, whatever its size. A rank waits only for those that send to it, and for room
 * to write in. */
#include "ucc/shm/costs.h"
#include "ucc/shm/letters.h"
#include "ucc/shm/stages.h"

/* Readers of a root can start after so much. Shorter pieces cost more than they let overlap. */
#define ROOTED_PIECE (32 << 10)

#define PREFETCH_BYTES 512

/* The start of the next call's piece, after which the processor's own prefetching does better. */
#define HINTED_BYTES 4096

/* The part of a block that a piece holds. */
UCS_INLINE ucc_range_t part_of(const ucc_letter_t *letter, ucc_range_t block, size_t stride,
                               size_t piece)
{
    size_t length = block.length >= letter->limit ? 0 : block.length;
    ucc_range_t part = ucc_slice(length, stride - letter->prefix, piece);
    part.offset += block.offset;
    return part;
}

static void begin(const ucc_call_t *call, ucc_shm_t *shm, size_t limit)
{
    ucc_letter_t *letter = &shm->letter;
    letter->first = shm->staged;
    letter->limit = limit;
    letter->prefix = call->kind & UCC_PAIRWISE ? UCC_LENGTH_BYTES : 0;
    letter->cells = ucc_letter_cells(call, shm->size);
    letter->sends = ucc_call_sends(call, shm->rank);
    letter->receives = ucc_call_receives(call, shm->rank);
    letter->written = letter->read = letter->copied = 0;
    size_t longest = ucc_letter_longest(call, shm, limit);
    size_t received = call->kind & UCC_GATHERS ? call->bytes : call->received.length;
    for (unsigned rank = 0; letter->prefix && call->received.table && rank < shm->size; rank++)
        received += call->received.table[rank].length;
    letter->streams = ucc_shm_streams(shm, received);

    size_t wanted = call->kind & UCC_ROOTED ? ucs_max(longest / 4, ROOTED_PIECE) : longest;
    letter->stride = ucs_align_up(ucs_min(wanted, longest) + letter->prefix, UCS_CACHE_LINE);
    if (letter->stride * letter->cells > shm->region_bytes)
        letter->stride = shm->region_bytes / letter->cells / UCS_CACHE_LINE * UCS_CACHE_LINE;
    size_t room = letter->stride - letter->prefix;
    letter->pieces = longest > room ? (longest - 1) / room + 1 : 1;
    letter->sends &= letter->stride != 0;
}

/* Writes the next piece; the first one also posts the round. False if there is no room yet. */
UCS_INLINE bool write_piece(ucc_request_t *request, const ucc_call_t *call, ucc_shm_t *shm)
{
    ucc_letter_t *letter = &shm->letter;
    if (letter->sends) {
        if (!ucc_shm_has_room(request))
            return false;
        size_t bytes = letter->stride * letter->cells;
        char *cells = ucc_shm_piece(shm, shm->rank, shm->staged, bytes), *cell = cells;
        for (unsigned i = 0; i < letter->cells; i++, cell += letter->stride) {
            ucc_range_t block = ucc_letter_block(call, shm, i);
            ucc_range_t part = part_of(letter, block, letter->stride, letter->written);
            if (letter->prefix)
                memcpy(cell, &block.length, UCC_LENGTH_BYTES);
            ucs_copy_for_reader(cell + letter->prefix, ucc_at(call->src, part.offset), part.length);
        }
        if (ucc_shm_offers(shm, call, bytes))
            ucs_cache_offer(cells, bytes);
        ucc_shm_add_piece(shm, call->kind & UCC_TO_ROOT ? call->root : UCC_EVERYONE);
    }
    if (letter->written++) { /* pairs with has_come() */
        __atomic_store_n(&shm->presence[shm->rank].staged, shm->staged, __ATOMIC_RELEASE);
        return true;
    }
    ucc_header_t header = { letter->stride, letter->sends ? letter->pieces : 0, letter->first };
    ucc_shm_post(request, &header, sizeof header);
    if (!letter->sends)
        letter->written = letter->pieces;
    return true;
}

/* This rank's cell in the piece of a sender that it reads next. */
UCS_INLINE const char *cell_from(ucc_shm_t *shm, unsigned sender, const ucc_header_t *header)
{
    size_t cells = shm->letter.cells;
    return ucc_shm_piece(shm, sender, header->first + shm->letter.read, header->stride * cells) +
           ucc_letter_index(shm, cells, sender) * header->stride;
}

/* Waits for the first pieces, and finds out how many follow. */
UCS_INLINE ucc_status_t open_letters(ucc_request_t *request, const ucc_call_t *call, ucc_shm_t *shm)
{
    ucc_letter_t *letter = &shm->letter;
    ucc_status_t status = ucc_shm_test_senders(request, call);
    unsigned senders = status == UCC_OK ? ucc_shm_senders(shm, call) : 0;
    letter->expected = 1;
    for (unsigned i = 0; i < senders; i++) {
        unsigned sender = ucc_shm_sender(shm, call, i);
        const ucc_header_t *header = ucc_letter_header(shm, sender);
        letter->expected = ucs_max(letter->expected, header->pieces);
        /* So that the cache misses of all cells overlap. */
        if (header->pieces && senders > 1)
            ucs_cache_fetch(cell_from(shm, sender, header),
                            ucs_min(header->stride, PREFETCH_BYTES));
    }
    for (unsigned i = 0; letter->prefix && status == UCC_OK && i < senders; i++) {
        unsigned sender = ucc_shm_sender(shm, call, i);
        const ucc_header_t *header = ucc_letter_header(shm, sender);
        if (header->pieces)
            status = ucc_letter_check(request, call, sender, cell_from(shm, sender, header));
    }
    return status;
}

/* Whether a piece after the first is there from every sender that has one. */
UCS_INLINE bool has_come(ucc_request_t *request, const ucc_call_t *call, const ucc_shm_t *shm)
{
    size_t piece = shm->letter.read;
    for (unsigned i = 0; i < ucc_shm_senders(shm, call); i++) {
        unsigned sender = request->awaited = ucc_shm_sender(shm, call, i);
        const ucc_header_t *header = ucc_letter_header(shm, sender);
        if (piece < header->pieces && __atomic_load_n(&shm->presence[sender].staged,
                                                      __ATOMIC_ACQUIRE) <= header->first + piece)
            return false;
    }
    return true;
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
    for (unsigned i = 0; i < ucc_shm_senders(shm, call); i++) {
        unsigned sender = ucc_shm_sender(shm, call, i);
        const ucc_header_t *header = ucc_letter_header(shm, sender);
        if (letter->read >= header->pieces)
            continue;
        const char *cell = shm->operands[sender] = cell_from(shm, sender, header) + letter->prefix;
        if (reduces)
            continue;
        ucc_range_t block = ucc_block(&call->received, sender);
        deliver(request, part_of(letter, block, header->stride, letter->read), cell);
        ucc_shm_release_piece(shm, sender, header->first + letter->read);
    }
    if (reduces && letter->stride) {
        ucc_range_t in =
            part_of(letter, ucc_call_sent(call, shm->rank), letter->stride, letter->read);
        shm->operands[shm->rank] = ucc_at(call->src, in.offset);
        ucc_reduce(request->kernel, ucc_at(call->dst, letter->read * letter->stride), shm->operands,
                   shm->size, in.length);
        for (unsigned i = 1; i < shm->size; i++) {
            unsigned sender = ucc_shm_peer(shm, i);
            ucc_shm_release_piece(shm, sender,
                                  ucc_letter_header(shm, sender)->first + letter->read);
        }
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
UCS_INLINE void prepare_next(const ucc_call_t *call, ucc_shm_t *shm, bool waited)
{
    const ucc_letter_t *letter = &shm->letter;
    size_t bytes = letter->sends ? letter->stride * letter->cells : 0;
    ucc_shm_claim_ahead(shm, call, 0);
    if (letter->stride <= shm->claim_stride)
        ucs_cache_claim(ucc_shm_region(shm, shm->rank, shm->staged),
                        call->kind & UCC_ROOTED ? bytes : ucs_min(bytes, HINTED_BYTES));
    if (waited || !letter->receives || !(call->kind & UCC_ROOTED))
        return;
    const ucc_slot_t *later = ucc_shm_fetch_ahead(shm, call, SIZE_MAX);
    const ucc_header_t *header = later ? (const ucc_header_t *)later->data : NULL;
    if (!header || !header->pieces || letter->cells > 1)
        return;
    const char *piece = ucc_shm_region(shm, ucc_shm_sender(shm, call, 0), header->first);
    /* Into the second cache, which takes more requests at once. */
    for (size_t at = 0; at < ucs_min(header->stride, HINTED_BYTES); at += UCS_CACHE_LINE)
        __builtin_prefetch(piece + at, 0, 2);
}

static __attribute__((noinline)) ucc_status_t stage(ucc_request_t *request, size_t limit)
{
    const ucc_call_t *call = &request->call;
    ucc_shm_t *shm = request->team->shm;
    bool waited = request->phase == UCC_LETTER_BEGUN;
    if (!waited) {
        begin(call, shm, limit);
        if (request->phase == UCC_LETTER_POSTED) { /* all is done but the reading */
            shm->letter.written = shm->letter.pieces;
            shm->letter.copied = SIZE_MAX;
        }
        request->phase = UCC_LETTER_BEGUN;
    }
    ucc_status_t status = write_and_read(request, call, shm);
    if (status != UCC_OK)
        return status;
    prepare_next(call, shm, waited);
    if (shm->letter.streams)
        ucs_stream_fence();
    return UCC_OK;
}

ucc_status_t ucc_shm_stage(ucc_request_t *request, size_t limit)
{
    unsigned kind = request->call.kind;
    ucc_status_t status =
        !request->phase && kind & UCC_ROOTED ? ucc_shm_run_ahead(request) : UCC_OK;
    if (status != UCC_OK)
        return status;
    bool is_long = true;
    if (kind == UCC_COLL_TYPE_GATHERV && request->phase != UCC_LETTER_BEGUN)
        status = ucc_letters_pass(request, UCC_COLL_TYPE_GATHERV, limit, &is_long);
    else if (kind == UCC_COLL_TYPE_SCATTERV && request->phase != UCC_LETTER_BEGUN)
        status = ucc_letters_pass(request, UCC_COLL_TYPE_SCATTERV, limit, &is_long);
    return status == UCC_OK && is_long ? stage(request, limit) : status;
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
    double out = ucc_letter_cells(call, team->size) * block, time;
    /* With a root, writing and reading run side by side. */
    if (call->kind & UCC_FROM_ROOT)
        time = out * costs->read_byte;
    else if (call->kind & UCC_TO_ROOT)
        time = ucc_shm_collect_time(team, block);
    else
        time = out * costs->posted_byte +
               (peers * block + ucc_shm_crowd_bytes(team)) * costs->read_byte;
    /* The root alone then waits for memory. */
    if (call->kind == UCC_COLL_TYPE_REDUCE && call->bytes > costs->cache)
        time *= 1.5;
    return 1.1 * costs->round + time + ucc_shm_surplus_time(team, call, peers);
}

/* An all-reduce is better served by shm_board and shm_swap. */
const ucc_algorithm_t ucc_shm_staged = { .name = "shm_staged",
                                         .collectives = UCC_ALL_KINDS & ~UCC_COLL_TYPE_ALLREDUCE,
                                         .memories = UCC_HOST_MEMORY,
                                         .cost = staged_cost,
                                         .progress = staged_progress,
                                         .is_timed = true };
