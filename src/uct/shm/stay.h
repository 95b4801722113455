/* Whether the first empty poll after a send should stay a moment for the answer.
 *
 * Any caller's loop takes a while to come round. So as long as answers come within a few polls, the
 * first one watches the busy rings for that long. Once that is in vain, many have to be as prompt
 * again, which bounds what a caller with other work can lose.
 *
 * MPICH yields the processor after each poll, so an answer that just misses one is late by a
 * system call. Now and then we time how long a caller stays away after such a poll. If that is a
 * dear way to wait, but too short to be work of its own, later polls stay for a round trip. The
 * first that stays in vain ends this, as when the peer needs our core. */
#ifndef UCT_SHM_STAY_H
#define UCT_SHM_STAY_H

#include "ucs/base.h"

enum {
    STAY_WATCH_POLLS = 32,
    STAY_LEAST_ABSENCE = 250, /* nanoseconds */
    STAY_MOST_ABSENCE = 1500,
    STAY_SPAN = 3000, /* a round trip, with such an absence of the peer's in it */
    STAY_REST = 32    /* waits between two trials */
};

typedef struct {
    uint64_t left_at; /* nonzero while an absence is being timed */
    unsigned span;    /* how long to stay: STAY_SPAN, or 0 */
    unsigned rest;
    unsigned doubt; /* prompt answers until it watches again */
} stay_t;

UCS_INLINE bool stay_watches(const stay_t *stay)
{
    return !stay->doubt;
}

UCS_INLINE void stay_watch_in_vain(stay_t *stay)
{
    stay->doubt = STAY_REST;
}

/* An answer has come after so many empty polls. */
UCS_INLINE void stay_note_answer(stay_t *stay, unsigned polls)
{
    if (stay->doubt && polls <= STAY_WATCH_POLLS)
        stay->doubt--;
}

/* Counts a wait that begins, and says whether to ask for its deadline. */
UCS_INLINE bool stay_is_due(stay_t *stay)
{
    return !stay->rest || !--stay->rest;
}

/* Until when to stay. */
UCS_INLINE uint64_t stay_deadline(stay_t *stay, uint64_t now)
{
    if (!stay->span)
        stay->left_at = now;
    return now + stay->span;
}

/* The deadline has passed. */
UCS_INLINE void stay_give_up(stay_t *stay)
{
    stay->span = 0;
    stay->rest = STAY_REST;
}

/* For the next poll after `left_at` was set. */
UCS_INLINE void stay_learn(stay_t *stay, uint64_t now)
{
    const uint64_t absence = now - stay->left_at;

    stay->left_at = 0;
    if (absence >= STAY_LEAST_ABSENCE && absence <= STAY_MOST_ABSENCE) {
        stay->span = STAY_SPAN;
        stay->rest = 0;
    }
}

#endif
