/* A ring of records from one process to another, with no locked instruction on either side.
 *
 * A record is a mark and then a message. The mark holds the record's own position, so the reader
 * tells a new record from what earlier laps left, and never writes a mark. Positions count
 * bytes for ever. A record that starts near the end runs on into slack instead of wrapping, and
 * as much at the start goes unused.
 *
 * A stream of long records is half as fast again in a large ring, but each page that was ever used
 * stays in memory. So at a fork, a quarter of the way round, all other traffic turns back.
 * Short answers, of which few are ever under way, turn back much sooner.
 * And the first lap is only a porch, which shares its page with the rest of the connection. */
#ifndef UCT_SHM_RING_H
#define UCT_SHM_RING_H

#include "ucs/clock.h"
#include "ucs/cpu.h"

#include <stdatomic.h>

enum {
    RING_SIZE = 1 << 19,
    RING_FORK = RING_SIZE / 4,
    RING_EARLY_FORK = RING_FORK / 4,
    RING_PORCH = 1408,
    RING_MAX_MESSAGE = 16384 - 8,
    RING_ALIGN = 32, /* so that a small record never straddles two cache lines */
    RING_CREDIT_BATCH = RING_FORK / 8,
    RING_TURN = 0xffffff, /* in place of a length: the next record is at the start */
    RING_PADDED = 0x80,   /* with the id: the next record starts a cache line */
    RING_STREAMING =
        0x40, /* with the id: many came before with no wait between, or are likely to follow */
    RING_STREAM_LENGTH = 512,
    RING_STREAM_LAP = 500 * UCS_USEC,
    RING_CLAIM_AHEAD = 2048,
    RING_READ_AHEAD = 512,
    RING_WIPE = 32768,
    RING_LEAST_TIMED = RING_WIPE / 2,
    RING_DISTANT_RATE = 72, /* most bytes wiped in a nanosecond, from another die */
    RING_WIPE_REST = 4 * RING_SIZE
};

/* Lines are 128 bytes apart, since processors fetch them in pairs. */
typedef struct {
    _Alignas(128) _Atomic uint64_t consumed; /* written by the reader */
    _Alignas(128) char porch[RING_PORCH];    /* by the writer, as the laps are */
} ring_t;

typedef struct {
    _Alignas(128) char data[RING_SIZE + RING_MAX_MESSAGE + 8];
} ring_laps_t;

typedef struct {
    char *data; /* the porch, or the laps */
    uint64_t position;
    uint64_t limit; /* at most `room`, and the next fork */
    uint64_t room;  /* the reader has left the ring up to here, and RING_CLAIM_AHEAD beyond */
    uint64_t lap;   /* the start of the one whose fork comes next */
    uint64_t fork_time;
    uint64_t wiped;     /* the end of the last wipe */
    uint64_t next_wipe; /* the position from which one may pay again */
    bool is_distant;    /* the last that was timed was slow, as those from another die are */
    bool is_long;       /* it has gone past a fork */
    ring_t *ring;
    ring_laps_t *laps;
} ring_writer_t;

typedef struct {
    char *data;
    uint64_t position;
    uint64_t credited;
    ring_t *ring;
    ring_laps_t *laps;
} ring_reader_t;

typedef struct {
    unsigned id;
    unsigned flags; /* RING_PADDED and RING_STREAMING, among other bits */
    size_t length;  /* the writer's word: not yet compared with RING_MAX_MESSAGE */
    const void *data;
} ring_record_t;

UCS_INLINE ring_writer_t ring_writer(ring_t *ring, ring_laps_t *laps)
{
    return (ring_writer_t){ ring->porch, .limit = RING_PORCH, .ring = ring, .laps = laps };
}

UCS_INLINE ring_reader_t ring_reader(ring_t *ring, ring_laps_t *laps)
{
    return (ring_reader_t){ ring->porch, .ring = ring, .laps = laps };
}

UCS_INLINE _Atomic uint64_t *ring_mark(char *data, uint64_t position)
{
    return (_Atomic uint64_t *)&data[position % RING_SIZE];
}

/* The low half of a mark. It is odd, so zeroed memory holds no record. */
UCS_INLINE uint32_t ring_stamp(uint64_t position)
{
    return (uint32_t)position + 1;
}

UCS_INLINE uint64_t ring_after(uint64_t position, size_t length, bool is_padded)
{
    const uint64_t last = position + sizeof(uint64_t) + length - 1;

    return (last | (RING_ALIGN - 1) | (is_padded ? RING_ALIGN : 0)) + 1;
}

/* Whether the reader has returned room since the writer last looked. */
UCS_INLINE bool ring_refresh(ring_writer_t *writer)
{
    /* Pairs with ring_credit(): the reader is done with those bytes. */
    uint64_t consumed = atomic_load_explicit(&writer->ring->consumed, memory_order_acquire);
    uint64_t room = ucs_max(consumed, RING_SIZE) + RING_SIZE - RING_CLAIM_AHEAD;
    bool grew = room != writer->room;
    writer->room = room;
    return grew;
}

UCS_INLINE void ring_publish(ring_writer_t *writer, unsigned id, size_t length, uint64_t after)
{
    char *data = writer->data;
    uint64_t position = writer->position;
    _Atomic uint64_t *next = ring_mark(data, after);

    /* An old message may spell the next mark by chance. Reading it, rather than always clearing
     * it, leaves that line in the reader's cache. */
    uint32_t stale = (uint32_t)atomic_load_explicit(next, memory_order_relaxed);
    if (ucs_unlikely(stale == ring_stamp(after)))
        atomic_store_explicit(next, 0, memory_order_relaxed);

    /* Publishes the message to the acquire load in ring_peek(). */
    atomic_store_explicit(ring_mark(data, position),
                          (uint64_t)length << 40 | (uint64_t)id << 32 | ring_stamp(position),
                          memory_order_release);
    writer->position = after;
}

/* Whether a record can go at the position now. The next record's mark must be free as well, since
 * ring_publish() may clear it. */
UCS_INLINE bool ring_fits(const ring_writer_t *writer, size_t length)
{
    return ring_after(writer->position, length, true) < writer->limit;
}

/* For a record that does not fit: looks for room, and passes a fork. Unless it `may_stream`, it
 * turns back there whenever it can. */
UCS_INLINE bool ring_make_room(ring_writer_t *writer, size_t length, bool may_stream,
                               bool is_answer)
{
    if (!writer->lap) {
        writer->lap = RING_SIZE;
        ring_publish(writer, 0, RING_TURN, writer->lap);
        writer->data = writer->laps->data;
    }
    ring_refresh(writer);
    const bool may_turn = ring_after(writer->lap + RING_SIZE, length, true) < writer->room;
    const bool turns_early = may_turn && is_answer && length < RING_STREAM_LENGTH;
    const uint64_t after = ring_after(writer->position, length, true);
    if (after >= writer->lap + (turns_early ? RING_EARLY_FORK : RING_FORK) &&
        after < writer->room) {
        uint64_t now = ucs_now();
        bool streams =
            may_stream && length >= RING_STREAM_LENGTH && now - writer->fork_time < RING_STREAM_LAP;
        writer->fork_time = now;
        writer->lap += RING_SIZE;
        if (!streams && may_turn) {
            ring_publish(writer, 0, RING_TURN, writer->lap);
            ucs_cache_claim(writer->data, RING_CLAIM_AHEAD);
        } else {
            writer->is_long = true;
        }
    }
    const bool is_early =
        ring_after(writer->position, length, true) < writer->lap + RING_EARLY_FORK;
    writer->limit = ucs_min(writer->room, writer->lap + (is_early ? RING_EARLY_FORK : RING_FORK));
    return ring_fits(writer, length);
}

UCS_INLINE void *ring_body(const ring_writer_t *writer)
{
    return (void *)(ring_mark(writer->data, writer->position) + 1);
}

UCS_INLINE void ring_commit(ring_writer_t *writer, unsigned id, size_t length, bool is_padded)
{
    ring_publish(writer, id | is_padded * RING_PADDED, length,
                 ring_after(writer->position, length, is_padded));
}

/* After the commit of a record of `size` bytes: takes as many from the reader's cache, so that
 * later stores need not wait for them. It spares the line that the reader polls. */
UCS_INLINE void ring_claim_ahead(const ring_writer_t *writer, size_t size)
{
    uint64_t from =
        writer->position + RING_CLAIM_AHEAD - ucs_min(size, RING_CLAIM_AHEAD - UCS_CACHE_LINE);

    if (size <= UCS_CACHE_LINE || from + size < writer->room + RING_CLAIM_AHEAD)
        ucs_cache_claim(&writer->data[from % RING_SIZE], size);
}

/* In place of ring_claim_ahead(), for a stream in a quick ring: takes many lines at once by filling
 * them with zeros, which spell no mark. From another die that is three times as fast as fetching
 * them, but within one it is slower, since the writer waits for it. So it is timed. False if the
 * lines ahead are still to be claimed. */
UCS_INLINE bool ring_wipe_ahead(ring_writer_t *writer, size_t size)
{
    if (writer->position + 2 * size + RING_CLAIM_AHEAD <= writer->wiped)
        return true;
    if (writer->position < writer->next_wipe || !writer->fork_time)
        return false;

    const uint64_t from =
        ucs_max(writer->wiped, ucs_align_up(writer->position + 1, UCS_CACHE_LINE));
    const uint64_t end = ucs_min(writer->limit, ucs_align_up(from + 1, RING_SIZE));
    if (end < from + (writer->is_distant ? RING_LEAST_TIMED / 2 : RING_LEAST_TIMED))
        return writer->position < writer->wiped;

    const size_t length = ucs_min(end - from, RING_WIPE) / UCS_CACHE_LINE * UCS_CACHE_LINE;
    const uint64_t start = ucs_now();
    ucs_cache_wipe(&writer->data[from % RING_SIZE], length);
    writer->wiped = from + length;
    if (length >= RING_LEAST_TIMED)
        writer->is_distant = (ucs_now() - start) * RING_DISTANT_RATE >= length;
    if (!writer->is_distant)
        writer->next_wipe = writer->wiped + RING_WIPE_REST;
    return true;
}

/* A reader that has caught up with a stream has fetched past its end, which undid those claims. So
 * the lines that are to be written a record or two later are claimed once more. */
UCS_INLINE void ring_claim_again(const ring_writer_t *writer, size_t size)
{
    const size_t lead = ucs_min(2 * size, 4 * UCS_CACHE_LINE);

    ucs_cache_claim(&writer->data[(writer->position + lead) % RING_SIZE], size);
}

/* ring_claim_ahead() where whole lines are better not fetched. If the next record is as long, it
 * ends in a part of one line, and another holds the mark after it. */
UCS_INLINE void ring_claim_end(const ring_writer_t *writer, size_t size)
{
    const uint64_t end = writer->position + ucs_align_up(size, UCS_CACHE_LINE);

    if (end < writer->room)
        ucs_cache_claim(&writer->data[(end - UCS_CACHE_LINE) % RING_SIZE], 2 * UCS_CACHE_LINE);
}

/* Takes back a part of where the next record will go. The reader's processor fetches ahead of
 * each record that it reads, which undoes an earlier claim. */
UCS_INLINE void ring_claim_next(const ring_writer_t *writer, size_t offset, size_t length)
{
    const size_t at = writer->position % RING_SIZE + UCS_CACHE_LINE + offset;

    if (at + length <= sizeof writer->laps->data)
        ucs_cache_claim(&writer->data[at], length);
}

UCS_INLINE bool ring_peek(const ring_reader_t *reader, ring_record_t *record)
{
    _Atomic uint64_t *place = ring_mark(reader->data, reader->position);
    uint64_t mark = atomic_load_explicit(place, memory_order_acquire);

    const unsigned flags = mark >> 32;

    *record =
        (ring_record_t){ flags % RING_STREAMING, flags, mark >> 40, (const void *)(place + 1) };
    return (uint32_t)mark == ring_stamp(reader->position);
}

UCS_INLINE void ring_consume(ring_reader_t *reader, const ring_record_t *record)
{
    reader->position = ring_after(reader->position, record->length, record->flags & RING_PADDED);
}

UCS_INLINE void ring_turn(ring_reader_t *reader)
{
    reader->position += RING_SIZE - reader->position % RING_SIZE;
    reader->data = reader->laps->data;
}

/* Returns room to the writer, in batches; true if it did. */
UCS_INLINE bool ring_credit(ring_reader_t *reader)
{
    if (ucs_likely(reader->position - reader->credited < RING_CREDIT_BATCH))
        return false;
    reader->credited = reader->position;
    atomic_store_explicit(&reader->ring->consumed, reader->position, memory_order_release);
    return true;
}

#endif
