/* A mesh: the ranks of a team whose kernels can all run at once, each with an arena of GPU memory
 * that all others have mapped. C, CUDA and HIP include this.
 *
 * In a collective, every rank's kernel sends every other a letter that says what it was called
 * with, and waits for theirs. So no rank is ever two calls ahead, and calls use the two halves of
 * an arena in turn. A graph freezes arguments, so the arena counts the calls. */
#ifndef UCC_STREAM_MESH_H
#define UCC_STREAM_MESH_H

#include "ucc/stream/desk.h"

#include <weft/channel.h>

#define UCC_MESH_RANKS 16
#define UCC_MESH_BLOCKS 384u       /* in the grid of a collective */
#define UCC_MESH_DATA (352u << 10) /* bytes that the packets of a half carry */
#define UCC_MESH_PACKERS                                                                           \
    224u                    /* threads of a block that move packets; one warp is left for letters */
#define UCC_MESH_TILE 8192u /* bytes, of all ranks, that a block reduces at a time */

/* A message is cut into lanes, each with a block on either side, and those into chunks. */
#define UCC_MESH_LANES 128u         /* of all peers together */
#define UCC_MESH_DEPTH 4u           /* chunks that a lane has under way */
#define UCC_MESH_SLOTS (512u << 10) /* bytes for short messages, of all peers together */

typedef struct ucc_mesh_letter {
    weft_packet_t words[3];
} __attribute__((aligned(64))) ucc_mesh_letter_t;

/* Peers write all of it. */
typedef struct ucc_half {
    ucc_mesh_letter_t letters[UCC_MESH_RANKS];
    uint32_t farewells[UCC_MESH_BLOCKS][UCC_MESH_RANKS]; /* done with this rank's buffers */
    weft_packet_t packets[UCC_MESH_DATA / 8];
} ucc_half_t;

typedef struct ucc_lane {
    ucc_mesh_letter_t offers[UCC_MESH_DEPTH]; /* by the peer: its chunks */
    uint32_t taken_there;                     /* by the peer */
    uint32_t sent, taken;
} ucc_lane_t;

/* It starts as zeros. */
typedef struct ucc_arena {
    unsigned long long calls; /* in the high half; the low one counts blocks that have begun */
    uint32_t ended_blocks;
    uint32_t has_quit[UCC_MESH_RANKS]; /* by each rank: trust nothing that it has left here */
    uint32_t greetings[UCC_MESH_RANKS];
    uint64_t looked[UCC_MESH_RANKS];
    ucc_gpu_job_t job; /* for lead.c */
    ucc_lane_t lanes[UCC_MESH_LANES];
    ucc_half_t halves[2];
    char slots[UCC_MESH_SLOTS];
} ucc_arena_t;

/* In pinned host memory: what a rank's kernels and its host tell each other, by peer. */
typedef struct ucc_mesh_notes {
    weft_notice_t notices[UCC_MESH_RANKS];
    uint32_t is_proved[UCC_MESH_RANKS];
    uint32_t has_rival; /* publishes one of the following */
    struct ucc_rival {
        uint64_t ours, theirs; /* the words of two collectives, or the lengths of a message */
        uint32_t is_message, is_set;
    } rivals[UCC_MESH_RANKS];
} ucc_mesh_notes_t;

/* The start of each kernel's argument. */
typedef struct ucc_mesh {
    unsigned rank, ranks;
    bool is_one_gpu;
    ucc_mesh_notes_t *notes;
    ucc_arena_t *arenas[UCC_MESH_RANKS];
} ucc_mesh_t;

/* Its steps wait for nothing, and the ranks' hosts meet between them. */
#define UCC_GREET_KERNEL "weft_greet"
enum { UCC_GREET_CLEARS, UCC_GREET_WRITES, UCC_GREET_READS };
typedef struct ucc_greeting {
    ucc_mesh_t mesh;
    unsigned step;
} ucc_greeting_t;

/* One piece of a collective. With no bytes, the ranks only compare their calls. */
#define UCC_MESH_KERNEL "weft_mesh"
typedef enum { UCC_MESH_ONE_SHOT, UCC_MESH_TWO_SHOT, UCC_MESH_DIRECT } ucc_mesh_method_t;
typedef struct ucc_mesh_call {
    ucc_mesh_t mesh;
    ucc_mesh_method_t method;
    bool is_sliced; /* each rank works on a slice of the piece, not on all of it */
    unsigned tile;  /* bytes of each rank; a multiple of 32 */
    ucc_stream_word_t word;
    ucc_datatype_t datatype;
    size_t piece, slice;
    const char *src;
    char *dst;
    uint64_t seen[UCC_MESH_RANKS][2]; /* if direct: where each rank has those two */
} ucc_mesh_call_t;

/* All sends and receives of a group. A link is the way to a peer, or back. */
#define UCC_MESSAGES_KERNEL "weft_messages"
#define UCC_LINK(peer, sends) ((peer)*2 + (sends))
#define UCC_INLINE_MESSAGES 32

typedef struct ucc_message {
    char *buffer;
    uint64_t seen; /* of a long send: where the receiver has the buffer, or else the rings */
    uint64_t length : 48, link : 8, is_mapped : 8;
} ucc_message_t;

typedef struct ucc_mesh_messages {
    ucc_mesh_t mesh;
    unsigned lanes, busy_lanes; /* of each link: that it has, and that the grid has blocks for */
    unsigned slot, chunk;       /* bytes of a chunk in the arena, and in the rings */
    char *rings;                /* for long sends that their receivers have not mapped */
    uint8_t links[2 * UCC_MESH_RANKS]; /* those that the grid has blocks for */
    size_t count;
    const ucc_message_t *more; /* those after the first few, in GPU memory */
    ucc_message_t first[UCC_INLINE_MESSAGES];
} ucc_mesh_messages_t;

/* A short message is sent to the receiver's arena, and need not wait for it. */
UCC_TREE_FUNCTION bool ucc_message_is_short(const ucc_mesh_messages_t *all, uint64_t length)
{
    return length <= all->slot;
}

UCC_TREE_FUNCTION unsigned ucc_message_lanes(const ucc_mesh_messages_t *all, uint64_t length)
{
    uint64_t wanted = ucc_message_is_short(all, length) ? 1 : length / all->slot;
    return wanted < all->lanes ? (unsigned)wanted : all->lanes;
}

#endif
