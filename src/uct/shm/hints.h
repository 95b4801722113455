/* Guesses what an interface will write and read next, so that those lines of its rings change cores
 * ahead of need. Only speed depends on them. */
#ifndef UCT_SHM_HINTS_H
#define UCT_SHM_HINTS_H

#include "uct/shm/shm.h"

enum {
    MOST_ANSWERS = 2,  /* a confirmation, and a reply */
    MAX_CACHED = 8448, /* bytes of a record past which it may have bypassed the caches */
    MAX_CLAIM = 66560, /* bytes of an answer in fragments, up to which the next is prepared */
    MAX_ABREAST = 576, /* bytes of a record; see goes_abreast() */
    LEAST_WIPED = 192, /* the same; see extends_run() */
    MAX_WIPED = 3584,  /* likewise */
    LEAST_RUN = 4,     /* of such records, before the first wipe */
    RUN_END = 12,      /* the last of them, which no reader pauses for */
    CLAIM_STEP = 1024  /* bytes claimed in one empty poll */
};

/* Where rings are quick, the few lines of a short answer change hands side by side, in about the
 * time of one. Its reader polls them all, so its writer claims them only once it has the question.
 */
UCS_INLINE bool goes_abreast(const shm_iface_t *iface, size_t size)
{
    return iface->overwrites && size <= MAX_ABREAST;
}

/* If the peer is probably waiting for this record, idle() will prepare for another as long. In a
 * stream that would only slow the writer. True if nothing further ahead is to be claimed: after an
 * answer that goes abreast, or any answer's later fragment. */
UCS_INLINE bool note_answer(shm_ep_t *ep, const void *record, size_t size, bool is_overwritten)
{
    shm_iface_t *iface = ep->iface;

    if (size <= UCS_CACHE_LINE || (is_overwritten && size > MAX_CACHED / 2))
        return false;
    if (iface->answers) {
        if (size < SHM_FRAGMENT)
            ucs_cache_offer(record, size);
        iface->answered = ep;
        iface->answer_size = size;
        iface->is_abreast = iface->answers == MOST_ANSWERS && goes_abreast(iface, size);
        return iface->is_abreast;
    }
    if (iface->answered != ep || iface->burst == 1 || iface->answer_size < SHM_FRAGMENT ||
        iface->answer_size + size > MAX_CLAIM)
        return false;
    iface->answer_size += size;
    return true;
}

/* Counts a message, and says if it is well into a run: long ones on one quick ring, with no wait or
 * answer between. The longest need no wipe, since their own copy does as much. */
UCS_INLINE bool extends_run(const shm_ep_t *ep, size_t size)
{
    shm_iface_t *iface = ep->iface;

    if (!iface->overwrites || size < LEAST_WIPED || size > MAX_WIPED)
        return false;
    if (iface->streamed != ep || iface->burst == 1 || iface->answers) {
        iface->last_run = iface->run;
        iface->run = 0;
        iface->streamed = ep;
    }
    return ++iface->run > LEAST_RUN;
}

/* For a reader on another die, a run passes for a stream. But its pause is not to hold up the end,
 * which is likely to come where the last run's did. */
UCS_INLINE bool has_long_to_run(const shm_ep_t *ep)
{
    return ep->writer.is_distant && ep->iface->run + RUN_END < ep->iface->last_run;
}

/* While waiting for the reply to an answer, it prepares for the next one, of the same size. */
UCS_INLINE void claim_while_idle(const shm_iface_t *iface)
{
    if (!iface->answered || iface->is_abreast)
        return;
    size_t offset = iface->idle_polls * CLAIM_STEP % ucs_align_up(iface->answer_size, CLAIM_STEP);
    ring_claim_next(&iface->answered->writer, offset,
                    ucs_min(CLAIM_STEP, iface->answer_size - offset));
}

/* Whether the next record is a short one after a long one of ours. The peer's own long one
 * is then probably to come, and until that has, we write nothing. */
UCS_INLINE bool only_confirms(const shm_ep_t *ep)
{
    ring_record_t record;

    return ep->iface->answered && ep->iface->answer_size > 2 * UCS_CACHE_LINE &&
           ring_peek(&ep->reader, &record) && record.length < RING_ALIGN;
}

/* Our reply's lines can be on their way while the caller makes that reply. If both sides connected
 * at once, it goes on the other connection. In a mesh this gains only for a line that our last
 * record is in. The mark's line is asked for last, or the peer would take it back while our stores
 * wait for the others. */
UCS_INLINE void claim_for_reply(const shm_ep_t *ep)
{
    const shm_iface_t *iface = ep->iface;
    const shm_ep_t *last = iface->last;

    if (!last || last->peer != ep->peer || only_confirms(ep) ||
        (iface->has_mesh && !(last->writer.position % UCS_CACHE_LINE)))
        return;
    if (iface->answered == last && iface->is_abreast)
        ring_claim_next(&last->writer, 0, iface->answer_size - UCS_CACHE_LINE);
    ucs_cache_claim(ring_body(&last->writer), 1);
}

/* The next answer is likely to be as long as the one just read. */
UCS_INLINE void expect_another(const shm_ep_t *ep, size_t size)
{
    if (size > UCS_CACHE_LINE && goes_abreast(ep->iface, size))
        ep->iface->awaited =
            (uct_region_t){ (char *)ring_mark(ep->reader.data, ep->reader.position) +
                                UCS_CACHE_LINE,
                            size - UCS_CACHE_LINE };
}

#endif
