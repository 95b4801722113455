/* Everything round a timed loop: new data and poison before it, and the check after it. */
#include "tools/perf/traffic.h"

#include "tools/perf/cli.h"

#include <stdlib.h>

/* What the slots of a spread run may fill, and how large a message still gets two. */
enum { SPREAD_BYTES = 2 << 20, LARGEST_PAIR = 64 << 20, MAX_MATCH_BYTES = 1 << 30 };
enum { MOST_SAMPLES = 1 << 16 };

static bool is_atomic(const perf_test_t *test)
{
    return test->operation >= PERF_ADD;
}

const char *perf_test_objection(const perf_test_t *test, const perf_traffic_options_t *options,
                                size_t size)
{
    bool polls_memory = test->operation == PERF_PUT && test->pattern == PERF_PING_PONG;
    if (is_atomic(test) && size != 4 && size != 8)
        return "an atomic operation has 4 or 8 bytes";
    if (size == 0 && (polls_memory || test->operation == PERF_STREAM))
        return "its messages need at least one byte";
    if (test->pattern == PERF_MATCH && size > MAX_MATCH_BYTES / options->depth)
        return "its receives would take more than 1 GiB";
    if (test->operation >= PERF_PUT && (options->iov[PERF_SEND] || options->iov[PERF_RECEIVE]))
        return "-D iov is for two-sided tests";
    if (test->pattern == PERF_STARTUP &&
        (options->link.memory[PERF_SEND] || options->link.memory[PERF_RECEIVE]))
        return "its processes could not use a GPU that this one has started";
    if (test->pattern >= PERF_MATCH && (options->threads > 1 || options->percentile))
        return "-T and -R are for latencies and streams";
    if (polls_memory && options->sleep)
        return "nothing would wake it from -E sleep";
    if (options->timing.rewrite && (test->operation >= PERF_GET || test->pattern >= PERF_MATCH))
        return "it has no send buffer for --rewrite to write";
    return NULL;
}

static uint64_t features_of(const perf_test_t *test)
{
    static const uint64_t features[] = {
        [PERF_TAG] = UCP_FEATURE_TAG, [PERF_TAG_SYNC] = UCP_FEATURE_TAG,
        [PERF_AM] = UCP_FEATURE_AM,   [PERF_STREAM] = UCP_FEATURE_STREAM,
        [PERF_PUT] = UCP_FEATURE_RMA, [PERF_GET] = UCP_FEATURE_RMA
    };
    return is_atomic(test) ? UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64 : features[test->operation];
}

static unsigned slots_for(const perf_traffic_t *traffic, size_t size)
{
    if (traffic->test->pattern == PERF_MATCH)
        return traffic->options->depth;
    if (is_atomic(traffic->test) || size > LARGEST_PAIR)
        return 1;
    return ucs_min((size_t)traffic->window, ucs_max(SPREAD_BYTES / ucs_max(size, 1), 2));
}

static bool open_thread(perf_traffic_t *traffic, size_t largest)
{
    const perf_traffic_options_t *options = traffic->options;
    const perf_test_t *test = traffic->test;
    traffic->window =
        options->window && test->pattern != PERF_PING_PONG ? options->window : test->window;
    traffic->initiates = perf_job.rank == perf_job.size - 1;
    traffic->responds = perf_job.rank == 0;
    if (test->pattern == PERF_STARTUP)
        return true;

    perf_link_options_t link = options->link;
    link.features = features_of(test);
    link.capacity = ucs_max(slots_for(traffic, largest) * largest,
                            ucs_max(2 * ucs_min(largest, LARGEST_PAIR), SPREAD_BYTES));
    if (!perf_link_open(&traffic->link, &link))
        return false;
    traffic->header = perf_alloc(options->header, 1);
    for (size_t at = 0; at < options->header; at++)
        traffic->header[at] = perf_mix(0, at);
    perf_loops_open(traffic);
    return true;
}

perf_traffic_t *perf_traffic_open(const perf_test_t *test, const perf_traffic_options_t *options,
                                  size_t largest)
{
    perf_traffic_t *all = perf_alloc(options->threads, sizeof(*all));
    for (unsigned i = 0; i < options->threads; i++) {
        all[i].test = test;
        all[i].options = options;
        all[i].round = i;
        if (!open_thread(&all[i], largest)) {
            perf_traffic_close(all);
            return NULL;
        }
    }
    return all;
}

void perf_traffic_close(perf_traffic_t *all)
{
    for (perf_traffic_t *traffic = all + all->options->threads; traffic-- > all;) {
        if (traffic->link.ep)
            perf_link_close(&traffic->link);
        for (unsigned side = 0; side < PERF_SIDES; side++)
            free(traffic->sides[side].iov);
        free(traffic->header);
    }
    free(all);
}

static void cut_into_pieces(const perf_traffic_t *traffic, perf_side_t *side)
{
    const perf_traffic_options_t *options = traffic->options;
    free(side->iov);
    side->count = options->piece_count;
    side->first = side->iov = perf_alloc(traffic->slots * side->count, sizeof(*side->iov));
    for (size_t i = 0, start = 0, sum = 0; i < side->count; i++) {
        sum += options->pieces[i];
        size_t end = sum == options->piece_total
                         ? traffic->size
                         : (unsigned __int128)traffic->size * sum / options->piece_total;
        for (size_t slot = 0; slot < traffic->slots; slot++)
            side->iov[slot * side->count + i] =
                (ucp_dt_iov_t){ side->region->buffer.data + slot * traffic->size + start,
                                end - start };
        start = end;
    }
    side->param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
    side->param.datatype = ucp_dt_make_iov();
}

static void describe_buffers(perf_traffic_t *traffic)
{
    for (unsigned index = 0; index < PERF_SIDES; index++) {
        perf_side_t *side = &traffic->sides[index];
        side->region = &traffic->link.regions[index];
        side->first = side->region->buffer.data;
        side->count = traffic->size;
        if (traffic->options->iov[index]) {
            cut_into_pieces(traffic, side);
        } else if (traffic->options->link.registered && !is_atomic(traffic->test)) {
            side->param.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
            side->param.memh = side->region->memh;
        }
    }
    ucp_request_param_t *param = &traffic->sides[PERF_SEND].param;
    if (is_atomic(traffic->test)) {
        param->op_attr_mask |=
            UCP_OP_ATTR_FIELD_DATATYPE |
            (traffic->test->operation != PERF_ADD ? UCP_OP_ATTR_FIELD_REPLY_BUFFER : 0);
        param->datatype = ucp_dt_make_contig(traffic->size);
        param->reply_buffer = &traffic->reply;
    }
}

static unsigned slots_used(const perf_traffic_t *traffic, uint64_t count)
{
    if (traffic->test->pattern == PERF_MATCH)
        return traffic->slots;
    return ucs_min(traffic->spread ? traffic->slots : 1, count);
}

static void prepare_messages(perf_traffic_t *traffic, uint64_t count)
{
    for (unsigned index = 0; index < PERF_SIDES; index++) {
        perf_side_t *side = &traffic->sides[index];
        unsigned author = index == PERF_SEND ? perf_job.rank : perf_job.size - 1 - perf_job.rank;
        char poison = index == PERF_SEND ? 0 : ~0;
        for (size_t at = 0; at < PERF_TILE; at++)
            side->tile[at] = side->tile[PERF_TILE + at] =
                perf_mix(traffic->round + author, at) ^ poison;
        for (unsigned slot = 0; slot < slots_used(traffic, count); slot++)
            perf_buffer_fill(&side->region->buffer, slot * traffic->size, traffic->size,
                             perf_slot_tile(side, slot), PERF_TILE);
        for (size_t at = 0; at < sizeof(side->tile); at++)
            side->tile[at] ^= poison;
        side->slot = 0;
    }
}

/* Counts wrong bytes. */
static uint64_t check_messages(perf_traffic_t *traffic, uint64_t count)
{
    const perf_test_t *test = traffic->test;
    bool receives = test->pattern == PERF_PING_PONG ||
                    (test->operation == PERF_GET ? traffic->initiates : traffic->responds);
    bool is_lent =
        test->operation == PERF_AM || (test->operation == PERF_STREAM && traffic->options->borrow);
    if (!receives || (is_lent && !traffic->checking && !traffic->options->copy))
        return 0;
    perf_side_t *side = &traffic->sides[PERF_RECEIVE];
    size_t size = traffic->size, slots = slots_used(traffic, count);
    const char *found = perf_buffer_read(&side->region->buffer, 0, slots * size);
    uint64_t wrong = 0;
    for (size_t slot = 0; slot < slots; slot++) {
        const char *tile = perf_slot_tile(side, slot);
        for (size_t length, at = 0; at < size; at += length, found += length) {
            length = ucs_min(size - at, PERF_TILE);
            for (size_t i = memcmp(found, tile, length) != 0 ? 0 : length; i < length; i++)
                wrong += found[i] != tile[i];
        }
    }
    return wrong;
}

/* The target word starts as `round`. Additions add `other`, and swaps store it: a compare-and-swap
 * only the first time. Words are cut from the front, so this takes a little-endian machine. */
static uint64_t other(const perf_traffic_t *traffic)
{
    return ~traffic->round | 1;
}

static void prepare_atomics(perf_traffic_t *traffic)
{
    bool compares = traffic->test->operation == PERF_CSWAP;
    traffic->operand = compares ? traffic->round : other(traffic);
    traffic->reply = compares ? other(traffic) : traffic->round ^ 1;
    perf_buffer_fill(&traffic->link.regions[PERF_RECEIVE].buffer, 0, traffic->size, &traffic->round,
                     traffic->size);
}

static bool is_word_after(const perf_traffic_t *traffic, const void *word, uint64_t count)
{
    uint64_t right = traffic->round + count * other(traffic);
    if (count > 0 && traffic->test->operation >= PERF_SWAP)
        right = other(traffic);
    return memcmp(word, &right, traffic->size) == 0;
}

/* Counts wrong words. Of several operations in flight, any may be the last to write its reply. */
static uint64_t check_atomics(perf_traffic_t *traffic, uint64_t count)
{
    const char *word =
        perf_buffer_read(&traffic->link.regions[PERF_RECEIVE].buffer, 0, traffic->size);
    bool has_reply = traffic->initiates && traffic->test->operation != PERF_ADD &&
                     (traffic->window == 1 || count == 1);
    return (traffic->responds && !is_word_after(traffic, word, count)) +
           (has_reply && !is_word_after(traffic, &traffic->reply, count - 1));
}

static uint64_t run_loop(void *all, unsigned thread)
{
    perf_traffic_t *traffic = (perf_traffic_t *)all + thread;
    return traffic->test->loop(traffic, traffic->count);
}

static uint64_t run(void *argument, uint64_t count)
{
    perf_traffic_t *all = argument, *end = all + all->options->threads;
    const perf_test_t *test = all->test;
    if (test->pattern == PERF_STARTUP)
        return test->loop(all, count);

    for (perf_traffic_t *traffic = all; traffic < end; traffic++) {
        traffic->count = count;
        traffic->round = perf_mix(traffic->round, traffic->size);
        traffic->checking = all->checking;
        traffic->spread = traffic->checking || traffic->options->timing.rewrite;
        if (is_atomic(test))
            prepare_atomics(traffic);
        else
            prepare_messages(traffic, count);
    }
    uint64_t time = perf_job_in_threads(end - all, run_loop, all);
    end[-1].link.serving = test->operation >= PERF_PUT && !all->initiates;
    perf_job_barrier();
    end[-1].link.serving = false;
    for (perf_traffic_t *traffic = all; traffic < end; traffic++)
        all->wrong +=
            is_atomic(test) ? check_atomics(traffic, count) : check_messages(traffic, count);
    return time;
}

static int ascending(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

/* From a run of its own, since reading the clock slows each iteration. The first thread's count. */
static uint64_t percentile(perf_traffic_t *all, uint64_t iterations)
{
    size_t count = ucs_min(iterations, MOST_SAMPLES);
    uint64_t *times = all->stamp = perf_alloc(count + 1, sizeof(*times));
    run(all, count + 1);
    all->stamp = NULL;
    for (size_t i = 0; i < count; i++)
        times[i] = times[i + 1] - times[i];
    qsort(times, count, sizeof(*times), ascending);
    uint64_t time = times[(size_t)((count - 1) * all->options->percentile / 100)];
    free(times);
    return perf_job_max(all->initiates ? time : 0);
}

perf_result_t perf_traffic_measure(perf_traffic_t *all, size_t size)
{
    const perf_traffic_options_t *options = all->options;
    perf_pattern_t pattern = all->test->pattern;
    for (perf_traffic_t *traffic = all; traffic < all + options->threads; traffic++) {
        traffic->size = size;
        traffic->slots = slots_for(traffic, size);
        traffic->wrong = 0;
        describe_buffers(traffic);
    }

    /* A window of different messages shows their order as well. */
    all->checking = true;
    run(all, pattern == PERF_ONE_WAY ? all->slots : 1);
    all->checking = false;

    perf_result_t result = { options->timing.iterations };
    if (result.iterations == 0)
        result.iterations = perf_job_calibrate(run, all, options->timing.budget);
    if (options->timing.warmup)
        run(all, options->timing.warmup);
    double parts = pattern == PERF_MATCH       ? all->slots
                   : pattern == PERF_PING_PONG ? perf_job.size
                                               : 1;
    result.nanoseconds = perf_job_max(run(all, result.iterations)) / parts / result.iterations;
    if (options->percentile)
        result.percentile = percentile(all, result.iterations) / parts;
    for (unsigned i = 0; i < options->threads; i++)
        result.wrong += perf_job_sum(all[i].wrong);
    return result;
}
