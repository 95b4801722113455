/* The transport seam. A transport is one table; an empty slot means "cannot".
 *
 * A memory domain (md) belongs to a context and may be used from any thread. An interface
 * (iface) and its endpoints belong to a worker and are used by one thread at a time. No
 * operation waits for a peer: UCS_ERR_NO_RESOURCE means "busy", and the caller tries again. */
#ifndef UCT_H
#define UCT_H

#include "ucs/bypass.h"
#include "ucs/memory.h"
#include "ucs/segment.h"
#include "ucs/settings.h"
#include "ucs/strbuf.h"

#include <sys/uio.h>

#define UCT_MESSAGE_IDS 32
#define UCT_MESSAGE_MIN 12288 /* every transport carries messages of this length */
#define UCT_ADDRESS_MAX 255
#define UCT_TAIL_RUNS 64
#define UCT_KEY_MAX 120
/* A peer borrows a buffer for one bounded copy, so only a stopped one takes this long. */
#define UCT_BORROW_PATIENCE (UCS_SEC / 2)

/* Positions in uct_transports[]. They are on the wire, so new ones go last. */
typedef enum {
    UCT_SELF,
    UCT_SHM,
    UCT_CMA,
    UCT_TCP,
    UCT_CUDA_COPY,
    UCT_CUDA_IPC,
    UCT_VERBS,
    UCT_ROCM_COPY,
    UCT_ROCM_IPC,
    UCT_TRANSPORTS
} uct_index_t;

typedef uint16_t uct_map_t; /* a set of transports, or of their memory domains */

/* How far a transport reaches, and how far away a peer is. */
typedef enum { UCT_REACH_LOCAL, UCT_REACH_WORKER, UCT_REACH_HOST, UCT_REACH_NETWORK } uct_reach_t;

/* The time of an operation on n bytes is `fixed + n * per_byte` nanoseconds. */
typedef struct uct_cost {
    double fixed, per_byte;
} uct_cost_t;

/* Who a worker is. It heads the worker's address, and opens each connection. */
typedef struct uct_identity {
    uint64_t worker, host;
    uint32_t pid; /* for messages to people only: it may be of another namespace */
    uct_map_t transports;
    uint16_t sleeps; /* nonzero if the worker may wait on its event descriptor */
} uct_identity_t;

/* With what a device's atomics are atomic. */
typedef enum { UCT_ATOMICS_NONE, UCT_ATOMICS_DEVICE, UCT_ATOMICS_GLOBAL } uct_atomics_t;

typedef struct uct_transport uct_transport_t;

/* Each transport's own md, iface and ep begin with these. */
typedef struct uct_md {
    const uct_transport_t *transport;
    const ucs_settings_t *settings; /* outlive the md */
    const char *device;             /* "memory", "eth0", "cuda" */
    const char *details;            /* whole lines about its devices, for people; or NULL */
    uint64_t memory_types;          /* those that it can register, one bit each */
    bool segments_only;             /* it registers only regions that have a segment */
    bool overwrites;                /* its messages are best written in long copies */
    bool bypasses;                  /* its longest may be quickest with ucs_cache_bypass() */
    uct_cost_t message;             /* one message, from reserve to its handler */
    uct_cost_t direct;              /* put, get, or a copy through an attached mapping */
    double registration;            /* nanoseconds to register and attach a buffer for one use */
    size_t max_message;             /* at least UCT_MESSAGE_MIN, if it carries messages */
    size_t fragment;                /* the best length for the pieces of a long message */
    double pinning;                 /* nanoseconds a byte, on top of `registration` */
    /* Put and get take an unregistered local buffer, and that is the cheaper up to this length. */
    size_t max_unregistered;
    uct_atomics_t atomics;
} uct_md_t;

typedef struct uct_ep {
    const uct_transport_t *transport;
    void *owner; /* the layer above sets it after connect, or in `accepted` */
} uct_ep_t;

/* `data` is aligned to 8 bytes and is valid during the call. It is the peer's word: check it. */
typedef void (*uct_handler_t)(void *ep_owner, const void *data, size_t length);

/* Lets a transport read the data of a long message straight into its place, in the handler's stead.
 * The data follows a head of at most 24 bytes, which is the peer's word too. */
typedef struct uct_lander {
    size_t head_length;
    /* Where the data goes from byte `done` on, valid during this poll: a run of at least one byte,
     * which may be longer or shorter than the rest. If its base is NULL at first, the handler gets
     * the message; if later, the rest is lost. */
    struct iovec (*place)(void *ep_owner, const void *head, size_t length, size_t done);
    void (*placed)(void *ep_owner, const void *head, size_t length);
} uct_lander_t;

/* What an interface tells the layer above, only ever from inside its poll. These may call any
 * operation but poll, disconnect and iface_close. */
typedef struct uct_upcalls {
    /* A peer connected. Unless it returns UCS_OK, the transport drops the endpoint. */
    ucs_status_t (*accepted)(void *iface_owner, uct_ep_t *ep, const uct_identity_t *peer,
                             uint64_t pair);
    /* Once, after the last message: the peer disconnected or died (UCS_ERR_CONNECTION_RESET),
     * could not be reached, or broke the format. The owner still has to disconnect. */
    void (*ended)(void *ep_owner, uct_ep_t *ep, ucs_status_t why);
    /* Where a peer's put goes, for transports that place it in software. NULL: drop the data.
     * The place is valid during this poll, so a later poll asks again for what is left. */
    void *(*locate)(void *ep_owner, uint64_t id, uint64_t address, size_t length);
    uct_handler_t handlers[UCT_MESSAGE_IDS]; /* by message id; a NULL one is a broken format */
    /* Whether a peer may write, or read, this range of host memory now; else the error for it. */
    ucs_status_t (*admit)(void *ep_owner, uint64_t id, uint64_t address, size_t length,
                          bool writes);
    const uct_lander_t *landers[UCT_MESSAGE_IDS]; /* by message id; most are NULL */
} uct_upcalls_t;

typedef struct uct_iface {
    uct_md_t *md;
    const uct_upcalls_t *upcalls;
    void *owner;
    uct_identity_t identity;
    int event_fd; /* readable when an armed interface needs a poll; -1 if it never does */
    uint8_t address_length;
    uint8_t address[UCT_ADDRESS_MAX]; /* what a peer needs besides the identity */
} uct_iface_t;

/* `done` runs from poll, once for each operation that returned UCS_INPROGRESS with it. If the
 * endpoint ends or is disconnected first, the transport forgets it and `done` does not run. */
typedef struct uct_completion {
    void (*done)(struct uct_completion *self, ucs_status_t status);
} uct_completion_t;

typedef struct uct_region {
    void *address;
    size_t length;
    ucs_memory_t memory;
    const ucs_segment_t *segment; /* the shareable memory that holds it, or NULL */
    /* For transports whose keys enforce them. */
    bool bars_reads, bars_writes; /* by peers */
    bool is_source;               /* it is only read, here too */
    bool is_brief;                /* it is registered for one operation */
} uct_region_t;

/* What a peer needs to reach a registered region. */
typedef struct uct_key {
    uint8_t length;
    uint8_t bytes[UCT_KEY_MAX];
} uct_key_t;

/* One piece of a put or get. */
typedef struct uct_transfer {
    void *buffer;
    size_t length;
    void *registration; /* of `buffer` on this transport, or NULL */
    uint64_t address;   /* at the peer */
    uint64_t id;        /* for the peer's `locate` or `admit` */
    const uct_key_t *key;
    ucs_memory_t memory; /* of `buffer`, or of the memory for which that is a stage */
    bool is_lent;        /* part of a message, not of a one-sided operation */
} uct_transfer_t;

/* A peer's region, as this process sees it. */
typedef struct uct_mapping {
    void *address; /* of the region's first byte */
    void *state;   /* the transport's; NULL before the first call of attach */
    /* The caller's wish that it be kept after detach, for as long as the owner allows. */
    bool is_kept;
} uct_mapping_t;

struct uct_transport {
    const char *name;
    uct_reach_t reach;
    /* Set if this transport has no interface: its put and get take that one's endpoints, and are
     * covered by that one's settle. */
    const uct_transport_t *carrier;

    /* --- Memory domain --- */

    /* UCS_ERR_NO_DEVICE, not logged, if this machine or build lacks it; `why` then says so. */
    ucs_status_t (*md_open)(const ucs_settings_t *settings, uct_md_t **md, const char **why);
    void (*md_close)(uct_md_t *md);
    /* The region is of a type in `memory_types`. UCS_ERR_UNSUPPORTED, not logged, if this one
     * cannot be registered all the same. Empty: such regions need no registration or key. */
    ucs_status_t (*reg)(uct_md_t *md, const uct_region_t *region, void **registration,
                        uct_key_t *key);
    void (*dereg)(uct_md_t *md, void *registration);
    /* The nanoseconds that attach and detach would take for each use of this region: 0 if the
     * mapping can be kept, INFINITY if there can be none. Empty: `registration` says it all. */
    double (*open_cost)(uct_md_t *md, const uct_region_t *region);
    /* Maps the peer's region `remote`, whose address is the peer's. `local` is the memory that
     * will be copied to or from it, which picks the GPU; if it is the host's, the caller's current
     * GPU is taken. Call again while UCS_INPROGRESS. After any result the mapping is detached. */
    ucs_status_t (*attach)(uct_md_t *md, const uct_region_t *remote, const uct_key_t *key,
                           ucs_memory_t local, uct_mapping_t *mapping);
    /* May outlive the md. */
    void (*detach)(uct_mapping_t *mapping);
    /* Copies within this process, between memory of this md's types and any other. */
    ucs_status_t (*copy)(ucs_memory_t gpu, void *to, const void *from, size_t length);

    /* --- Messages: reliable and in order, on connections that carry both directions --- */

    /* `base` is filled in up to `identity`; the transport copies it and sets the rest. */
    ucs_status_t (*iface_open)(const uct_iface_t *base, uct_iface_t **iface);
    /* Lets peers connect, and sets `address`; comes before each use of that, from any thread.
     * Empty: iface_open has done both. */
    ucs_status_t (*listen)(uct_iface_t *iface);
    /* Its endpoints are disconnected already. */
    void (*iface_close)(uct_iface_t *iface);
    /* Delivers what has arrived, and returns the number of events. */
    unsigned (*poll)(uct_iface_t *iface);
    /* Before sleeping on `event_fd`: UCS_ERR_BUSY if there is something to poll now. The
     * descriptor also fires when an endpoint that was busy has room again. */
    ucs_status_t (*arm)(uct_iface_t *iface);
    /* A quick look for a caller that will not sleep yet. It may overlook what arm would find, and
     * gives peers no reason to ring. Empty: arm is as cheap. */
    ucs_status_t (*glance)(uct_iface_t *iface);
    /* The peer's `accepted` gets `pair`. If both sides connect with one pair at once, a transport
     * may give them two connections, or join them into one and call neither `accepted`. */
    ucs_status_t (*connect)(uct_iface_t *iface, const uct_identity_t *peer, const void *address,
                            size_t address_length, uint64_t pair, uct_ep_t **ep);
    /* Frees the endpoint. What was handed over still arrives. Afterwards the peer no longer
     * reads or writes this process's memory through it. */
    void (*disconnect)(uct_ep_t *ep);
    /* Room for one message of up to `length` bytes, aligned to 8; NULL if busy or ended. */
    void *(*reserve)(uct_ep_t *ep, size_t length);
    /* Sends the first `length` reserved bytes. UCS_OK: handed over, so that it arrives even if
     * this process makes no further call. UCS_INPROGRESS: held, and flush tells until when. */
    ucs_status_t (*commit)(uct_ep_t *ep, unsigned id, size_t length);
    /* The same, for a message that goes on with up to UCT_TAIL_RUNS runs of the caller's memory.
     * Room is reserved for those too, but nothing need be copied there. A message with none may be
     * held until the next, which has to follow as soon as there is room. Empty: a copy is no loss.
     */
    ucs_status_t (*commit_from)(uct_ep_t *ep, unsigned id, size_t length, const struct iovec *tail,
                                size_t runs);
    /* Completes when all that was given so far is handed over. Empty: commit holds nothing. */
    ucs_status_t (*flush)(uct_ep_t *ep, uct_completion_t *completion);

    /* --- Access to a peer's memory --- */

    /* Complete when the local buffer is free, or filled. Messages committed after that arrive
     * after the data. UCS_ERR_UNSUPPORTED: nothing goes this way to this peer; take another.
     * Of a transfer with an id that is longer than UCT_MESSAGE_MIN it may take only the front, and
     * cuts `length` to that. Those of cma complete in order. */
    ucs_status_t (*put)(uct_ep_t *ep, uct_transfer_t *transfer, uct_completion_t *completion);
    ucs_status_t (*get)(uct_ep_t *ep, uct_transfer_t *transfer, uct_completion_t *completion);
    /* Adds `value` to the peer's 64-bit word, or with `compare` swaps it in if the word equals
     * that. The word's old value goes to the buffer, which is unregistered host memory or NULL. */
    ucs_status_t (*atomic)(uct_ep_t *ep, const uct_transfer_t *transfer, uint64_t value,
                           const uint64_t *compare, uct_completion_t *completion);
    /* The same swap on a registered word of this process, by the device that serves the peers'.
     * `*word_was` holds the value to compare with, and gets the old one. */
    ucs_status_t (*swap_own)(uct_md_t *md, void *registration, uint64_t *word, uint64_t value,
                             uint64_t *word_was);
    /* Completes when each put, get and atomic so far has taken effect, with no help from the peer.
     * Empty: they have when they complete, or on a network when the peer has polled. */
    ucs_status_t (*settle)(uct_ep_t *ep, uct_completion_t *completion);
    /* Bracket direct access to a buffer that the peer lent for one message. In between, the peer's
     * disconnect waits. Each returns false if the peer has taken its buffers back. */
    bool (*borrow)(uct_ep_t *ep);
    bool (*give_back)(uct_ep_t *ep);
};

extern const uct_transport_t uct_self, uct_shm, uct_cma, uct_tcp, uct_verbs;
extern const uct_transport_t *const uct_transports[UCT_TRANSPORTS];
/* uct_transports[index], for tools: only functions can be exported. */
const uct_transport_t *uct_transport_at(uct_index_t index);

/* The transports that UCX_TLS asks for. Names that only upstream has select nothing; any other
 * unknown name is refused. */
ucs_status_t uct_select(const ucs_names_t *list, uct_map_t *map);

/* Appends "shm,cma", or "none". */
void uct_map_print(uct_map_t map, ucs_strbuf_t *text);

/* Hands one message to its handler; false if there is none for `id`. */
UCS_INLINE bool uct_deliver(const uct_upcalls_t *upcalls, const uct_ep_t *ep, unsigned id,
                            const void *data, size_t length)
{
    if (ucs_unlikely(id >= UCT_MESSAGE_IDS || !upcalls->handlers[id]))
        return false;
    upcalls->handlers[id](ep->owner, data, length);
    return true;
}

/* Fills reserved room. The peer may be polling its first cache line, and would take that back
 * between two stores. So it is written last, and the caller's header straight after. */
UCS_INLINE void uct_copy_to_message(void *room, const void *from, size_t length)
{
    const size_t front = ucs_min(length, UCS_CACHE_LINE - 16);

    if (length >= UCS_LEAST_OVERWRITE) {
        ucs_cache_overwrite(room, from, length);
        return;
    }
    if (length > front)
        memcpy((char *)room + front, (const char *)from + front, length - front);
    ucs_copy(room, from, front);
}

/* For a put. memcpy may store a short value twice, and the second store could undo the target's
 * answer to the first. */
UCS_INLINE void uct_copy_once(void *to, const void *from, size_t length)
{
    if (length == 8)
        memcpy(to, from, 8);
    else if (length == 4)
        memcpy(to, from, 4);
    else if (length == 2)
        memcpy(to, from, 2);
    else
        ucs_copy_part(to, from, length, length);
}

/* For md_open: a copy of `model` on the heap, which uct_md_free closes. */
ucs_status_t uct_md_clone(const uct_md_t *model, uct_md_t **md);
void uct_md_free(uct_md_t *md);

#endif
