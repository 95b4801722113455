/* A communicator: a stream team on a UCC context of its own.
 *
 * One thread at a time makes calls on it, but any may ask for its state or abort it. So that such
 * a thread finds an error and not freed memory, the structs are only ever reused, and late. */
#ifndef NCCL_COMM_H
#define NCCL_COMM_H

#include "nccl/id.h"
#include "ucc/stream/stream.h"
#include "ucc/twin.h"

#include <pthread.h>

typedef enum {
    NCCL_COMM_FREE,
    NCCL_COMM_STARTING, /* its thread owns all below `gpu` */
    NCCL_COMM_STILLBORN,
    NCCL_COMM_READY,
    NCCL_COMM_FINALIZED,
    NCCL_COMM_REVOKED,
    NCCL_COMM_CLOSING
} nccl_state_t;

typedef struct ncclComm {
    ucs_list_t link; /* among the free ones */
    /* Held while the stream team is given work, and for `handles`. It comes before `lock`. */
    pthread_mutex_t calling;
    /* Held briefly, to change what follows and to use `stream` otherwise. */
    pthread_mutex_t lock;
    pthread_cond_t changed;

    _Atomic uint64_t life; /* counts how often it was freed */
    _Atomic nccl_state_t state;
    _Atomic bool aborted;
    ncclResult_t failure; /* of a stillborn one */
    unsigned children;    /* that are starting, and so keep it from closing */
    /* How often each set of its ranks has met to make a child; all in the set count alike. */
    struct nccl_circle {
        uint64_t members, meetings;
    } * circles;
    unsigned circle_count;

    nccl_options_t options;
    const ucs_gpu_runtime_t *runtime; /* NULL if there is no GPU */
    ucs_memory_t gpu;

    unsigned rank, size;
    uint64_t key; /* the same on all its ranks */
    /* By rank: a standing booking, at which a child meets whose first rank that is. */
    ucs_star_ticket_t *tickets;
    ucc_twin_t ranks;
    ucc_stream_team_t *stream;

    ucs_list_t handles; /* see handles.c */
    ucs_hash_t handles_by_key;
} nccl_comm_t;

/* Names one life of a communicator. */
typedef struct nccl_ref {
    nccl_comm_t *comm;
    uint64_t life;
} nccl_ref_t;

/* comm.c */

/* In the starting state; NULL if out of memory. */
nccl_comm_t *nccl_comm_new(ucs_memory_t gpu, const nccl_options_t *options);
/* Frees what lies below `gpu`, even half built. */
void nccl_comm_tear_down(nccl_comm_t *comm);
/* Frees it, unless another thread has. */
void nccl_comm_close(nccl_ref_t ref, bool abort);
/* Why a communicator in this state cannot serve `function`. */
ncclResult_t nccl_comm_refuse(const char *function, nccl_comm_t *comm) __attribute__((cold));
/* Refuses one that has never been ready, or is gone. */
ncclResult_t nccl_comm_check(const char *function, nccl_comm_t *comm);
/* Stops its calls as ncclCommRevoke does, without waiting. */
void nccl_comm_revoke(nccl_comm_t *comm);
/* Waits until it has started, and its calls have ended if it takes no more. */
ncclResult_t nccl_comm_wait(nccl_ref_t ref);

/* group.c. The first two go inside a group, which they open themselves if need be. */

/* Submits a valid call. */
ncclResult_t nccl_group_call(nccl_comm_t *comm, const char *function,
                             const ucc_stream_call_t *call);
/* Waits for a communicator if it is a blocking one. One that was `made` into a place of the
 * program's is freed if it fails, and one that is `temporary` in any case. */
ncclResult_t nccl_group_wait(nccl_ref_t ref, bool blocking, ncclComm_t *made, bool temporary);
/* Returns `result`. An error spoils the thread's open group. */
ncclResult_t nccl_group_note(ncclResult_t result);
bool nccl_group_has_calls(const nccl_comm_t *comm);
/* Takes a communicator out of the thread's open group. */
void nccl_group_forget(const nccl_comm_t *comm);

/* handles.c */

/* Looks up an operator that the program has made. */
ncclResult_t nccl_factor_find(const char *function, nccl_comm_t *comm, ncclRedOp_t op,
                              ncclDataType_t type, ucc_stream_factor_t *factor);
void nccl_handles_close(nccl_comm_t *comm);

/* calls.c: 0 for what is no type. */
size_t nccl_type_size(ncclDataType_t type);

#endif
