/* What Open MPI does not say through UCC's interface. */
#ifndef UCC_OPEN_MPI_H
#define UCC_OPEN_MPI_H

#include <ucc/api/ucc.h>

#include <stdbool.h>

/* The calls of the MPI library, whose handles are pointers. */
typedef struct ucc_open_mpi_calls {
    void *(*from_fortran)(int);
    int (*group_of)(void *, void **);
    int (*pick)(void *, int, const int *, void **);
    int (*compare)(void *, void *, int *);
    int (*release)(void **);
    const void *iallreduce, *iallreduce_c, *progress; /* not called, but looked for on the stack */
} ucc_open_mpi_calls_t;

/* A zeroed one has yet to look them up, which takes longer than making a team. */
typedef struct ucc_open_mpi {
    bool is_known;
    ucc_open_mpi_calls_t calls;
    bool has_seen_programs; /* a call that ucc_open_mpi_is_programs() is true of */
} ucc_open_mpi_t;

/* Whether the map is of a communicator with processes of several jobs, as after MPI_Comm_spawn.
 * It then gives each process's rank in that process's own job, which names the wrong peers and
 * may look sound on some ranks. The answer is the same on all. For contexts of Open MPI's only. */
bool ucc_open_mpi_spans_jobs(ucc_open_mpi_t *mpi, const ucc_ep_map_t *map, unsigned world_size);

/* Whether the call may be one by which Open MPI agrees on a new communicator's id. For
 * MPI_Comm_idup it makes those in the background, so each rank has them in another place among the
 * program's calls, and a team's one order cannot hold them. The answer is the same on all ranks. */
bool ucc_open_mpi_may_be_unordered(const ucc_coll_args_t *args);

/* Whether such an all-reduce, which this thread is making, is the program's MPI_Iallreduce after
 * all. In an agreement's queue, the two would take each other's results. It is called
 * under the context's lock. */
bool ucc_open_mpi_is_programs(ucc_open_mpi_t *mpi, const ucc_coll_args_t *args);

/* Tells apart the stages of an agreement, given such an all-reduce. Where several are under way,
 * each rank has the calls of one stage in the order in which those of the stage before ended. */
uint64_t ucc_open_mpi_stage(const ucc_coll_args_t *args);

#endif
