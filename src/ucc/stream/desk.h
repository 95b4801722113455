/* What streams, the leader's kernel and host threads tell each other. It lies in pinned host
 * memory, so that the host can end any wait without queuing work. C, CUDA and HIP include this.
 *
 * A graph freezes the values that a stream writes and awaits, so none of them counts. A rank's
 * stream fills in a desk, sets its state to ask for service, and awaits SERVED. The next request
 * overwrites that. */
#ifndef UCC_STREAM_DESK_H
#define UCC_STREAM_DESK_H

#include "ucc/gpu/kernel.h"

/* A desk's `turn`. Streams write its low half, and hosts its high one, which ends waits for good.
 */
#define UCC_FOR_LEADER 1ull
#define UCC_FOR_PROXY 2ull
#define UCC_SERVED 4ull
#define UCC_FREES_RANK (1ull << 32)
#define UCC_FREES_LEADER (2ull << 32)

/* What ranks must agree on, in one word: each that a stream writes takes 0.7 us. */
typedef union ucc_stream_word {
    struct {
        uint64_t block : 43, kind : 4, type : 5, op : 4, root : 6, is_scaled : 1;
        uint64_t is_staged : 1; /* may differ: the blocks lie a piece apart, not a block */
    };
    uint64_t bits;
} ucc_stream_word_t;

#define UCC_STREAM_MAX_BLOCK ((1ull << 43) - 1)

/* A desk's words. The leader gets the rank's addresses as it has them mapped. */
enum { UCC_DESK_CALL, UCC_DESK_SRC, UCC_DESK_DST, UCC_DESK_WORDS, UCC_DESK_ORDER = UCC_DESK_SRC };

typedef struct ucc_desk {
    uint64_t words[UCC_DESK_WORDS];
    uint64_t turn;
} __attribute__((aligned(64))) ucc_desk_t;

/* The first two go with a rank's slots, and the leader serves only the first. */
enum { UCC_GROUP_DESK = 2, UCC_DESKS };

/* Why a team cannot go on. All but the last also say why a rank is gone. */
enum { UCC_CAUSE_LEFT = 1, UCC_CAUSE_FAILED, UCC_CAUSE_LOST, UCC_CAUSE_DISAGREES };

#define UCC_ALARM(cause, rank) ((cause) << 8 | (rank))

/* One for each rank. */
typedef struct ucc_counter {
    ucc_desk_t desks[UCC_DESKS];
    /* A cause, set before any of the rank's waits is ended: by itself, or if it is lost by the
     * leader's host. */
    uint32_t gone;

    /* Only the leader's are used. Whoever finds that a call has failed raises the alarm. */
    uint32_t alarm;
    uint32_t served;    /* counts the kernel's reads of the desks */
    uint32_t has_held;  /* the kernel's own */
    uint64_t rivals[2]; /* the leader's word and the culprit's, written before they disagree */
} ucc_counter_t;

/* The leader's kernel has two steps. One block can take both at once; but each block that reads
 * host memory adds a microsecond, so for more of them the job passes through GPU memory. */
#define UCC_LEAD_KERNEL "weft_lead"
enum { UCC_LEAD_READS = 1, UCC_LEAD_PERFORMS = 2 };

typedef struct ucc_lead {
    unsigned steps, ranks;
    char *counters; /* the first rank's; the next is `counter_stride` further on */
    size_t counter_stride;
    uint64_t words[UCC_DESK_WORDS]; /* the leader's own */
    ucc_datatype_t datatype;
    size_t piece; /* the bytes of each block that this launch takes */
    ucc_gpu_job_t *job;
} ucc_lead_t;

#endif
