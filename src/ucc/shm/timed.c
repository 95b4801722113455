/* Where estimates are close, the clock decides. Which way of copying wins depends on what the
 * program has left in the caches, and on what else runs on the host.
 *
 * A team follows the estimates until it has often made calls of about one size. Then, and now and
 * again later, it lets each contender serve a few of them. All ranks learn each call's time on the
 * slowest rank, and so choose alike. */
#include "ucc/select.h"
#include "ucc/shm/costs.h"
#include "ucs/clock.h"

#define LEAST_TIME 4000 /* nanoseconds; estimates of shorter calls are good enough */
#define CLOSE 2.5       /* a contender's estimate is within this factor of the best */

/* The first use of an algorithm maps its memory, which takes up to a millisecond. So until calls of
 * a size have taken this many nanoseconds, a contender must come closer. */
#define YOUTH 1e7
#define VERY_CLOSE 1.5

#define FIRST_TRIAL 32 /* calls; each next trial comes after 8 times as many, up to the period */
#define PERIOD 1024
#define RUNS 3 /* in a row; the first ones find the caches as another contender left them */

#define MARGIN                                                                                     \
    6 /* another must beat the best estimate by one part in so many, or it may be noise */

#define SIZES 88 /* two for each power of two */

typedef struct {
    uint64_t contenders; /* rows that the running trial has yet to finish */
    uint64_t best_time;
    uint32_t calls, next_trial;
    uint8_t row, favourite, runs; /* the favourite has the best estimate */
} record_t;

typedef enum { CHOOSE, RUN, MEET, RUN_TIMED, SHARE } step_t;

typedef struct {
    step_t step;
    const ucc_algorithm_t *running;
    record_t *record;
    uint64_t time;
    record_t records[UCC_KINDS + 2][SIZES]; /* the last are for slow arithmetic */
} timing_t;

static const ucc_attachment_t timing_attachment = { sizeof(timing_t) };

/* Gives the rows that contend after so many calls, none unless several do; and the one with the
 * best estimate. */
static uint64_t contenders_for(const ucc_team_t *team, const ucc_call_t *call, double calls,
                               uint8_t *best_row, double *best_cost)
{
    double costs[UCC_MOST_ALGORITHMS];
    *best_cost = INFINITY;
    for (unsigned row = 0; row < ucc_algorithm_count; row++) {
        const ucc_algorithm_t *algorithm = ucc_algorithms[row];
        bool allowed = algorithm->is_timed && algorithm->collectives & call->kind &&
                       ucc_select_score(team, row, call) >= UCC_SCORE_DEFAULT;
        costs[row] = allowed ? algorithm->cost(team, call) : INFINITY;
        if (costs[row] < *best_cost)
            *best_cost = costs[row], *best_row = row;
    }
    double limit = *best_cost * (calls * *best_cost < YOUTH ? VERY_CLOSE : CLOSE);
    uint64_t rows = 0;
    for (unsigned row = 0; row < ucc_algorithm_count; row++)
        rows |= (uint64_t)(costs[row] < limit) << row;
    return rows & (rows - 1) ? rows : 0;
}

static void choose(const ucc_request_t *request, timing_t *timing)
{
    size_t bytes = request->call.bytes | 2;
    unsigned octave = 63 - __builtin_clzll(bytes);
    unsigned kind = ucc_shm_surplus_time(request->team, &request->call, 1) > 0
                        ? UCC_KINDS + (request->call.kind == UCC_COLL_TYPE_REDUCE)
                        : (unsigned)__builtin_ctz(request->call.kind);
    record_t *record = timing->record =
        &timing->records[kind][2 * octave + (bytes >> (octave - 1) & 1)];
    if (!record->contenders && record->calls++ == record->next_trial) {
        double cost;
        uint64_t rows =
            contenders_for(request->team, &request->call, record->calls, &record->favourite, &cost);
        record->row = record->favourite;
        record->contenders = record->next_trial ? rows : 0;
        record->best_time = UINT64_MAX;
        record->next_trial += ucs_min(ucs_max(7 * record->next_trial, FIRST_TRIAL), PERIOD);
    }
    timing->running =
        ucc_algorithms[record->contenders ? __builtin_ctzll(record->contenders) : record->row];
    timing->step = record->contenders ? MEET : RUN;
}

/* Sizes within a record differ, so it is the time for a byte that counts. */
static void note(record_t *record, const ucc_request_t *request)
{
    const ucc_shm_t *shm = request->team->shm;
    uint64_t time = 0;
    for (unsigned rank = 0; rank < shm->size; rank++)
        time = ucs_max(time, (uintptr_t)shm->operands[rank]);
    time = (ucs_min(time, 1000 * UCS_SEC) << 20) / request->call.bytes;
    if (__builtin_ctzll(record->contenders) != record->favourite)
        time += time / MARGIN;
    if (time < record->best_time) {
        record->best_time = time;
        record->row = __builtin_ctzll(record->contenders);
    }
    if (++record->runs == RUNS) {
        record->runs = 0;
        record->contenders &= record->contenders - 1;
    }
}

static ucc_status_t timed_progress(ucc_request_t *request)
{
    timing_t *timing = ucc_team_attachment(request->team, &timing_attachment);
    ucc_status_t status;
    if (!timing)
        return UCC_ERR_NO_MEMORY;
    if (timing->step == CHOOSE)
        choose(request, timing);
    if (timing->step == MEET) {
        if ((status = ucc_shm_exchange(request, NULL, NULL, 0)) != UCC_OK)
            return status;
        timing->time = ucs_now();
        timing->step = RUN_TIMED;
    }
    if (timing->step != SHARE && (status = timing->running->progress(request)) != UCC_OK)
        return status;
    if (timing->step == RUN_TIMED) {
        timing->time = ucs_now() - timing->time;
        timing->step = SHARE;
    }
    if (timing->step == SHARE) {
        status = ucc_shm_exchange(request, &timing->time, request->team->shm->operands,
                                  sizeof timing->time);
        if (status != UCC_OK)
            return status;
        note(timing->record, request);
    }
    timing->step = CHOOSE;
    return UCC_OK;
}

static double timed_cost(const ucc_team_t *team, const ucc_call_t *call)
{
    uint8_t row;
    double cost;
    if (!team->shm || !call->bytes || ucc_call_trades_in_place(call))
        return INFINITY;
    uint64_t rows = contenders_for(team, call, INFINITY, &row, &cost);
    /* Where ranks take turns on the cores, even a call that copies nothing is long. */
    bool is_long = cost >= LEAST_TIME && cost >= 1.5 * team->costs.round;
    return rows && is_long ? 0.99 * cost : INFINITY;
}

const ucc_algorithm_t ucc_shm_timed = { .name = "shm_timed",
                                        .collectives =
                                            UCC_ALL_KINDS & ~(UCC_NO_DATA | UCC_PAIRWISE),
                                        .memories = UCC_HOST_MEMORY,
                                        .cost = timed_cost,
                                        .progress = timed_progress,
                                        .stop = ucc_shm_is_out_of_reach };
