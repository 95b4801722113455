/* A context: one UCP worker, the peers that it knows, and the teams that it drives. */
#ifndef UCC_CONTEXT_H
#define UCC_CONTEXT_H

#include "ucc/open_mpi.h"
#include "ucc/reduce.h"
#include "ucc/team.h"
#include "ucs/bypass.h"
#include "ucs/hash.h"
#include "ucs/inspect.h"
#include "ucs/pool.h"

#include <pthread.h>
#include <sched.h>

/* What a context tells the others about itself. Plain data, for the wire. */
typedef struct ucc_card {
    uint64_t id;     /* random; 0 if the sender could not make its context */
    uint64_t nonce;  /* fresh each time that the card is sent */
    uint64_t host;   /* equal where memory can be shared */
    uint64_t thread; /* that made the context; contexts of one thread need only one core */
    uint64_t rank;   /* that the sender has in the channel */
    uint64_t cache;  /* the bytes of those that its cores share */
    uint32_t pid, quota;
    uint16_t mesh, overwrites; /* see ucs/cpu.h */
    uint32_t address_length;
    uct_cost_t near, far; /* of a message within the host, and to another */
    cpu_set_t cpus;
    char host_name[32];
    char address[512];
} ucc_card_t;

struct ucc_peer {
    ucs_hash_node_t node; /* by card.id */
    ucs_list_t link;
    ucp_ep_h ep;      /* NULL until first used */
    bool is_needed;   /* for ucc_peers_prune() */
    bool lost;        /* the endpoint failed to open or was cut */
    uint64_t renewal; /* the context's count when the endpoint last replaced a failed one, or 0 */
    ucc_card_t card;
};

/* How the ranks of a host compare with its processors. Later ones are worse. */
typedef enum { UCC_LOAD_FITS, UCC_LOAD_OVER_QUOTA, UCC_LOAD_CROWDED } ucc_load_t;

#define UCC_SPARES 32

struct ucc_context {
    ucs_list_t busy_teams; /* those with requests in their queue */
    ucs_list_t finished;   /* requests whose callback has yet to run */
    ucs_pool_t requests;
    ucc_request_t *spares[UCC_SPARES]; /* finalized, and still out of the pool; see recipe.h */
    const ucc_kernels_t *kernels;
    ucs_streamer_t stream;
    bool threaded, expects_threads; /* it takes its lock; its library was told of threads */
    bool traces, under_mpi, under_open_mpi;
    ucc_load_t load;
    unsigned idle_polls; /* algorithms zero it when they get further */
    uint64_t last_watch; /* on the coarse clock */
    uint64_t wait_report, join_timeout;
    uint64_t renewals;
    unsigned withheld; /* the kinds of collective that it declines */
    bool has_prefix;   /* this and the next two are as in its settings */
    ucs_offer_t offer;
    ucs_on_error_t on_error;

    ucp_context_h ucp;
    ucp_worker_h worker;
    const struct ucc_wire *wire;
    ucs_list_t notices; /* that have come on the control path, and are unread */
    struct ucc_tune *tune;
    uint64_t warned_rows;       /* those that it asked for in vain */
    struct ucc_runner *runners; /* idle ones, for whichever teams next follow plans */
    size_t runner_bytes;        /* of their working memory */
    void *scratch;              /* for use within one call of an algorithm; NULL until then */

    ucs_list_t teams, peers, groups;
    ucs_hash_t teams_by_key, peers_by_id, groups_by_key;
    ucc_peer_t *self;
    ucc_peer_t **world; /* by rank in the context's channel */
    unsigned world_size, abandoned_teams;
    unsigned peers_until_pruning;
    ucc_context_type_t type;
    ucs_subject_t subject;
    ucc_open_mpi_t open_mpi;
    ucs_count_t ended[UCC_KINDS][UCC_MOST_ALGORITHMS]; /* counted only if it `traces` */

    /* Guards all of the context, its teams and its requests, if `threaded`. The program's
     * callbacks and channels are never called under it. */
    pthread_mutex_t lock;
};

UCS_INLINE void ucc_context_lock(ucc_context_t *context)
{
    if (context->threaded)
        pthread_mutex_lock(&context->lock);
}

UCS_INLINE void ucc_context_unlock(ucc_context_t *context)
{
    if (context->threaded)
        pthread_mutex_unlock(&context->lock);
}

/* After an error each rank of an MPI would go on by itself: both libraries retry a blocking call
 * with their own algorithms, and Open MPI reports success for any other. */
UCS_INLINE bool ucc_context_exits_on_error(const ucc_context_t *context)
{
    return context->on_error == UCS_ON_ERROR_AUTO ? context->under_mpi
                                                  : context->on_error == UCS_ON_ERROR_EXIT;
}

/* NULL if there is none with that key. */
UCS_INLINE ucc_team_t *ucc_team_find(const ucc_context_t *context, uint64_t key)
{
    ucs_hash_node_t *node = ucs_hash_find(&context->teams_by_key, key);
    return node ? ucs_container_of(node, ucc_team_t, node) : NULL;
}

/* inspect.c */
void ucc_context_describe(ucs_report_t *report, const ucs_subject_t *subject);

/* trace.c */
void ucc_context_tally(const ucs_subject_t *subject);

/* peer.c */

/* Makes `self`. */
ucc_status_t ucc_peers_open(ucc_context_t *context);
void ucc_peers_close(ucc_context_t *context);

/* Finds or adds the peer with this card. NULL if out of memory. */
ucc_peer_t *ucc_peer_for(ucc_context_t *context, const ucc_card_t *card);

/* Now and then forgets the peers that are in no team and have no live endpoint. */
void ucc_peers_prune(ucc_context_t *context);

/* The load that `peers` put on `host`, from there or from another container on its cores. */
ucc_load_t ucc_peers_load(ucc_peer_t *const *peers, unsigned count, uint64_t host);

/* ucc_team_ep(), by peer. */
ucp_ep_h ucc_peer_ep(ucc_context_t *context, ucc_peer_t *peer);

/* Ends every transfer with the peer, for all teams that exist now. */
void ucc_peer_cut(ucc_peer_t *peer);

/* Lets a peer whose endpoint has failed have a new one. That serves notices and later teams: the
 * present ones may have lost messages. */
void ucc_peer_renew(ucc_context_t *context, ucc_peer_t *peer);
/* The same for each rank of a team that is being made. */
void ucc_team_renew_peers(ucc_team_t *team);

#endif
