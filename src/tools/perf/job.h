/* The ranks of a benchmark: how they start, where they run, and their out-of-band channel, which
 * uses neither UCP nor UCC. A process is one rank. The loss of any rank ends all. */
#ifndef PERF_JOB_H
#define PERF_JOB_H

#include "ucs/base.h"

#include <ucs/memory/memory_type.h>

#include <stdio.h>

#define PERF_MAX_RANKS 65536
#define PERF_MAX_LOCAL_RANKS 512
#define PERF_MAX_THREADS 64

typedef struct perf_job {
    unsigned rank, size; /* 0 before this process has joined */
    /* If set, called while this rank waits for the others. Returns whether to go on spinning. */
    bool (*progress)(void);
    /* Where a rank that reports puts the lines that describe the run; NULL in the others. */
    FILE *notes;
} perf_job_t;

typedef struct perf_timing {
    uint64_t iterations; /* 0 for as many as fill `budget` */
    uint64_t budget;     /* nanoseconds */
    uint64_t warmup;
    bool rewrite;
} perf_timing_t;

/* The same on all ranks. Without iterations, nothing was measured. */
typedef struct perf_result {
    uint64_t iterations, wrong;
    double nanoseconds; /* for one operation, on the slowest rank */
    double percentile;  /* of those, where it is asked for */
} perf_result_t;

extern perf_job_t perf_job;

/* Three ways to become a rank. The first returns only in its children; the parent watches them,
 * and exits with the status of the first that fails. */
void perf_job_fork(unsigned size);
/* Rank 0 listens at `host`, and admits the ranks that name the same `protocol`. */
void perf_job_connect(const char *protocol, const char *host, const char *port, unsigned rank,
                      unsigned size);
/* Open MPI 5 may fail or hang if it starts after this, so MPI_Init has to come first. */
void perf_job_join_pmix(void);
/* What that ends with: rank 0 has booked the ticket. */
struct ucs_star_ticket;
void perf_job_meet(const struct ucs_star_ticket *ticket, unsigned rank, unsigned size);

/* Pins this rank and, for GPU memory, selects its GPU; notes where every rank is. `cpus` is NULL
 * for a core for each thread if there are enough, "none", or a list with one CPU for each. */
void perf_job_place(const char *cpus, unsigned threads, ucs_memory_type_t memory);
/* Refuses a list that perf_job_place() could not read. */
void perf_check_cpus(const char *cpus);

/* One all-gather at a time. Its test is called until it returns true; with `nap` it may sleep, for
 * a millisecond at most. */
void perf_job_allgather_start(const void *mine, void *all, size_t size);
bool perf_job_allgather_test(bool nap);
void perf_job_allgather(const void *mine, void *all, size_t size);
void perf_job_barrier(void);
uint64_t perf_job_max(uint64_t value);
uint64_t perf_job_sum(uint64_t value);
/* Every rank gets a copy of `root`'s bytes, to free. `size` is read at the root, set elsewhere. */
void *perf_job_broadcast(unsigned root, const void *data, size_t *size);

/* How many iterations fill `budget` nanoseconds. `run` returns the time that this rank took; it is
 * called alike on all ranks, with growing counts, which also warms them up. */
uint64_t perf_job_calibrate(uint64_t (*run)(void *, uint64_t), void *argument, uint64_t budget);
/* Runs `work` in `count` threads, this one first, which start together with those of the other
 * ranks. Returns the greatest of their results. */
uint64_t perf_job_in_threads(unsigned count, uint64_t (*work)(void *, unsigned), void *argument);

void perf_note(const char *format, ...) UCS_F_PRINTF(1, 2);
/* Notes which file defines `symbol` in this process. */
void perf_note_library(const char *symbol, const char *version);
/* Leaves the job, and returns `status` unless the report could not be written. */
int perf_job_finish(int status);

#endif
