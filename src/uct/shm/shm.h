/* Shared memory between processes of one host and user.
 *
 * A connection is a Unix socket and a segment with a ring for each direction. The connecting side
 * makes the segment, passes it with its hello and may send at once; the kernel holds both until
 * the other side polls. After that the socket only carries wake-ups, and tells of the peer's end.
 */
#ifndef UCT_SHM_H
#define UCT_SHM_H

#include "ucs/list.h"
#include "ucs/pool.h"
#include "ucs/vigil.h"
#include "uct/shm/ring.h"
#include "uct/shm/stay.h"
#include "uct/uct.h"

#include <sys/types.h>

#define SHM_VERSION 0x346d687374666577ull /* "weftshm4" */

/* Of a long message, so that its reader starts soon. */
#define SHM_FRAGMENT 8192

/* Anyone can list the names of the sockets, so it is the address's `secret` that shows a peer. */
typedef struct {
    uint64_t version, secret, pair;
    uct_identity_t from;
} shm_hello_t;

/* What one side says of itself. Only that side writes these, but the other clears `asleep` and
 * changes `taken` in a recall. */
typedef struct {
    _Alignas(128) _Atomic uint32_t asleep;
    _Atomic uint32_t closed;
    _Atomic uint32_t is_refused; /* by the kernel, when it tried to copy for an errand */
    _Alignas(128) _Atomic uint32_t borrowing;
    _Alignas(128) _Atomic uint64_t taken;  /* of the other side's errands */
    _Alignas(128) _Atomic uint64_t passed; /* those that it has done, or found recalled */
} shm_side_t;

/* Index 0 belongs to the side that connected. */
typedef struct {
    shm_side_t sides[2];
    ring_t rings[2];
    ring_laps_t laps[2];
} shm_shared_t;

_Static_assert(offsetof(shm_shared_t, laps) <= 4096, "a quiet connection touches one page");

enum {
    SHM_ERRAND = UCT_MESSAGE_IDS, /* the first id of records that are errands */
    SHM_ERRANDS_LOCKED = 1,       /* the low bit of `taken` */
    SHM_ERRAND_STEP = 2           /* between their numbers */
};

typedef enum {
    SHM_DIALLING,  /* ours, and the hello is not sent yet */
    SHM_ANSWERING, /* accepted from the kernel, and the hello has not come yet */
    SHM_OPEN,
    SHM_HUNG_UP, /* the ring may still hold messages */
    SHM_ENDED
} shm_state_t;

typedef struct shm_iface shm_iface_t;

typedef struct {
    uct_ep_t base;
    ring_writer_t writer;
    ring_reader_t reader;
    shm_state_t state;
    bool peer_sleeps;
    bool blocked; /* a reserve found no room */
    bool pads;    /* the last record was a long answer, and so may the one after the next be */
    bool heard;   /* a message came since the last tick */
    unsigned index;
    shm_iface_t *iface;
    shm_side_t *mine, *theirs;
    ucs_segment_t segment;
    int socket;
    pid_t pid;           /* the peer's, in our namespace; 0 if it has none there */
    uint64_t seen_alive; /* coarse time */
    uint64_t peer, secret, pair;
    ucs_vigil_t vigil;
    struct {
        ucs_list_t open, answered; /* ours, in order, until they are reported */
        ucs_list_t link;           /* on the interface's list */
        uint64_t posted, seen;     /* ours and the peer's, counted as in `taken` */
        uint64_t recalled;         /* the same, or 0 once the peer has passed those */
        uint64_t deadline;         /* for the next answer; 0 until a poll has found none */
        unsigned halves;           /* of those that are open */
        unsigned copies;           /* by the kernel, since the last recall */
        unsigned lone;             /* transfers in a row that found no errand open */
        bool hold_up_a_message;    /* so there are no more halves until those are done */
        bool has_failed;           /* our half of one did, so there are no more */
        bool are_lost;             /* the connection ended while some were open */
    } errands;
} shm_ep_t;

struct shm_iface {
    uct_iface_t base; /* its event_fd is an epoll set of all the sockets */
    /* Each poll reads the rings of the first `hot` endpoints, and a few of the others in turn. */
    shm_ep_t **eps;
    unsigned hot, hot_reads, count, capacity, cursor;
    unsigned unanswered; /* messages that came since our last one, to whichever peer */
    unsigned answers;    /* how many of our next messages count as such: one may confirm first */
    unsigned idle_polls; /* in a row, since our last message */
    unsigned untimed_polls, dialling, answering;
    unsigned long_rings; /* those that we write, and have used past their fork */
    unsigned patience;   /* idle polls until the next look at the sockets */
    uint64_t tick;  /* the coarse time at which the sockets were last looked at; 0 forces a look */
    shm_ep_t *last; /* where our last message went, or NULL */
    shm_ep_t *answered; /* where the last answer longer than a cache line went, if lately */
    unsigned answer_size;
    bool is_abreast;      /* that answer was; see hints.h */
    uct_region_t awaited; /* past the mark's line, of such an answer to us; only ever prefetched */
    const shm_ep_t *streamed; /* where the last `run` long records went; only ever compared */
    unsigned run, last_run;
    uint64_t burst;     /* our messages since the last empty poll */
    uint64_t caught_up; /* when the last poll reached the end of a stream; 0 once we send */
    stay_t stay;
    bool overwrites, bypasses; /* the md's */
    bool has_mesh;             /* the processor's */
    ucs_list_t with_errands;   /* endpoints */
    ucs_pool_t errands;
    int listener;
    uint64_t secret;
    uint64_t next_accept; /* coarse time */
};

/* md.c */
ucs_status_t shm_md_open(const ucs_settings_t *settings, uct_md_t **md, const char **why);
ucs_status_t shm_reg(uct_md_t *md, const uct_region_t *region, void **registration, uct_key_t *key);
void shm_dereg(uct_md_t *md, void *registration);
ucs_status_t shm_attach(uct_md_t *md, const uct_region_t *remote, const uct_key_t *key,
                        ucs_memory_t local, uct_mapping_t *mapping);
void shm_detach(uct_mapping_t *mapping);

/* cma.c: always by the kernel. */
ucs_status_t cma_copy(shm_ep_t *ep, const uct_transfer_t *transfer, bool writes);
/* What that costs for one byte, in nanoseconds. */
double cma_call_time(void);

/* errands.c */
void shm_errands_open(shm_iface_t *iface);
/* The put or get of cma. */
ucs_status_t shm_errand_or_copy(shm_ep_t *ep, uct_transfer_t *transfer, bool writes,
                                uct_completion_t *completion);
/* Consumes the ring's next record, and errands that follow it. UCS_ERR_NO_RESOURCE: it must stay
 * for now. Any other error: it is no errand. */
ucs_status_t shm_errands_serve(shm_ep_t *ep);
ucs_status_t shm_settle(uct_ep_t *ep, uct_completion_t *completion);
/* Takes the answers out of the ring, as must be done before their room is used again. */
void shm_errands_collect(shm_ep_t *ep);
/* Both run completions, so they belong in a poll, and return their number. */
unsigned shm_errands_report(shm_ep_t *ep);
unsigned shm_errands_poll(shm_iface_t *iface);
void shm_errands_forget(shm_ep_t *ep);

/* messages.c: for a record that does not fit the writer's limit. */
bool shm_make_room(shm_ep_t *ep, size_t length);

/* connection.c */
ucs_status_t shm_iface_open(const uct_iface_t *base, uct_iface_t **iface);
void shm_iface_close(uct_iface_t *iface);
ucs_status_t shm_connect(uct_iface_t *iface, const uct_identity_t *peer, const void *address,
                         size_t address_length, uint64_t pair, uct_ep_t **ep);
void shm_disconnect(uct_ep_t *ep);
bool shm_borrow(uct_ep_t *ep);
bool shm_give_back(uct_ep_t *ep);
/* Accepts, dials again, drops silent callers, and notices peers that have gone. Returns the number
 * of events. */
unsigned shm_attend_sockets(shm_iface_t *iface);
/* Whether the peer held its socket at some time during the current tick. */
bool shm_peer_is_alive(shm_ep_t *ep);
/* Tells the owner, once. */
void shm_end(shm_ep_t *ep, ucs_status_t why);
void shm_set_hot(shm_ep_t *ep, bool hot);

#endif
