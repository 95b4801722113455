/* The point-to-point tests: what each sends, the loops that are timed, and the checks round them.
 * The last rank is the initiator: it sends, or issues the one-sided operations. */
#ifndef PERF_TRAFFIC_H
#define PERF_TRAFFIC_H

#include "tools/perf/job.h"
#include "tools/perf/link.h"

#define PERF_MAX_PIECES 1024
/* Data repeats after this many bytes: a prime, so that no usual block size hides a shift. */
#define PERF_TILE 8191

typedef enum {
    PERF_TAG,
    PERF_TAG_SYNC,
    PERF_AM,
    PERF_STREAM,
    PERF_PUT, /* from here on, one-sided */
    PERF_GET,
    PERF_ADD, /* from here on, atomic */
    PERF_FADD,
    PERF_SWAP,
    PERF_CSWAP
} perf_operation_t;

typedef enum { PERF_PING_PONG, PERF_ONE_WAY, PERF_MATCH, PERF_STARTUP } perf_pattern_t;

typedef struct perf_traffic perf_traffic_t;

typedef struct perf_test {
    const char *name;
    perf_operation_t operation;
    perf_pattern_t pattern;
    unsigned window; /* unless the user gives one */
    /* Runs this rank's part of `count` iterations, and returns the nanoseconds that it took. */
    uint64_t (*loop)(perf_traffic_t *traffic, uint64_t count);
} perf_test_t;

extern const perf_test_t perf_tests[17];

typedef struct perf_traffic_options {
    perf_link_options_t link; /* without the features and capacity that a test needs */
    perf_timing_t timing;
    uint64_t window, depth, threads;
    double percentile; /* 0 for none */
    size_t header;
    unsigned sleep, borrow, iov[PERF_SIDES];
    bool wildcard, probe, copy;
    /* A message of any size is cut in the proportions of these. */
    size_t piece_count, pieces[PERF_MAX_PIECES], piece_total;
} perf_traffic_options_t;

/* One direction. Its buffer holds `slots` messages, which a spread run uses in turn; any other run
 * uses the first alone. */
typedef struct perf_side {
    ucp_request_param_t param;
    int64_t outstanding; /* below 0 while active messages are early */
    void *first;         /* what an operation on the first slot is given: data, or its iov */
    size_t count;        /* bytes, or pieces */
    unsigned slot;
    perf_region_t *region;
    ucp_dt_iov_t *iov;
    char tile[2 * PERF_TILE];
} perf_side_t;

/* One thread's. Each has a link of its own. */
struct perf_traffic {
    perf_link_t link;
    const perf_test_t *test;
    const perf_traffic_options_t *options;
    size_t size;
    int64_t window;
    unsigned slots;
    bool initiates, responds, spread, checking;
    uint64_t round, wrong, count;
    uint64_t *stamp; /* if set, where the time at which the next iteration starts is noted */
    uint64_t operand, reply; /* of atomics */
    size_t stream_length, stream_used;
    char *stream_data; /* the library's, until all of it is used */
    char *header;
    perf_side_t sides[PERF_SIDES];
};

/* What slot `slot` holds is these PERF_TILE bytes, over and over. */
UCS_INLINE const char *perf_slot_tile(const perf_side_t *side, unsigned slot)
{
    return side->tile + slot * UINT64_C(131) % PERF_TILE;
}

/* Makes the loops' callbacks those of the test's operations. */
void perf_loops_open(perf_traffic_t *traffic);

/* Why the test cannot run with these options at this size, or NULL. */
const char *perf_test_objection(const perf_test_t *test, const perf_traffic_options_t *options,
                                size_t size);

/* Returns one for each thread, or NULL if the library does not support the test. Each later size is
 * at most `largest`. */
perf_traffic_t *perf_traffic_open(const perf_test_t *test, const perf_traffic_options_t *options,
                                  size_t largest);
void perf_traffic_close(perf_traffic_t *traffic);
/* The times are for one message, operation or match of one thread: half of a round trip. */
perf_result_t perf_traffic_measure(perf_traffic_t *traffic, size_t size);

#endif
