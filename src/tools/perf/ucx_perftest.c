/* Times and checks point-to-point operations through the public UCP interface. */
#include "tools/perf/batch.h"
#include "tools/perf/cli.h"
#include "tools/perf/traffic.h"
#include "ucs/clock.h"

#include <argz.h>
#include <inttypes.h>
#include <stdlib.h>

enum { MAX_WINDOW = 1 << 16, MAX_DEPTH = 1 << 20, MAX_HEADER = 1 << 20 };
enum { MAX_BATCHES = 8, MAX_RUNS = 1 << 16 };

static struct {
    uint64_t tests; /* one bit for each row of the table */
    perf_traffic_options_t traffic;
    perf_sizes_t sizes;
    const char *name, *server, *cpus, *port, *listen, *batches[MAX_BATCHES + 1];
    unsigned batch_count;
    bool local, loopback, ipv6, csv, unused;
} settings;

static perf_words_t runs[MAX_RUNS];
static size_t run_count;

static const char *const layouts[] = { "contig", "iov" };
static const char *const stream_modes[] = { "recv", "recv_data" };
static const char *const wait_modes[] = { "poll", "sleep" };
/* In the order of ucs_thread_mode_t. */
static const char *const thread_modes[] = { "single", "serialized", "multi" };

static const char usage[] =
    "Usage: ucx_perftest --local -t TEST [OPTION]...    both sides on this host\n"
    "       ucx_perftest [-p PORT] [-c CPU]             a server, for one client\n"
    "       ucx_perftest SERVER -t TEST [OPTION]...     the client, which prints the results\n"
    "Times point-to-point operations and checks their data.\n"
    "Exit status: 1 for wrong data or a failure, 2 for a bad argument,\n"
    "3 if the library does not support a test.\n";

static const perf_option_t options[] = {
    { 't',
      "test",
      "LIST",
      "all, or some of:\n"
      "tag_lat, tag_sync_lat, ucp_am_lat, stream_lat,\n"
      "  ucp_put_lat: half a round trip\n"
      "tag_bw, tag_sync_bw, ucp_am_bw, stream_bw,\n"
      "  ucp_put_bw, ucp_add: a stream in one direction\n"
      "ucp_get, ucp_fadd, ucp_swap, ucp_cswap: one at a time\n"
      "tag_match: a match among many masked receives\n"
      "ucp_startup: creating a context and a worker",
      .choices = &settings.tests,
      { PERF_ROWS(perf_tests) } },
    { 0, "local", NULL, "start both sides on this host", &settings.local },
    { 'l', "loopback", NULL, "one process, connected to itself", &settings.loopback },
    { 'b', "batch", "FILE",
      "run each line: a name, then options. With several\nfiles, every combination of their "
      "lines" },
    { 's', "size", "PIECES", "the message (8), or its pieces: 16,48 or 1k:16" },
    { 0, "sizes", "LIST", "several sizes: 8,100,1k:1M,2M:64M:x4,1k:8k:+1k",
      .sizes = &settings.sizes },
    { 'm', "memory", "SEND[,RECV]", "host (default), cuda[-managed] or rocm[-managed]" },
    { 0, "mapped", NULL, "buffers come from ucp_mem_map, not from malloc",
      &settings.traffic.link.mapped },
    { 'z', "registered", NULL, "register the buffers and pass their handles",
      &settings.traffic.link.registered },
    { 0, "rewrite", NULL, "write each message before it is sent, timed",
      &settings.traffic.timing.rewrite },
    { 'n', "iterations", "N", "timed iterations (as many as fill --time)",
      .count = &settings.traffic.timing.iterations, 1, PERF_MAX_ITERATIONS },
    { 0, "time", "SECONDS", "how long to time each size (0.1)",
      .nanoseconds = &settings.traffic.timing.budget },
    { 'w', "warmup", "N", "untimed iterations (a tenth of -n, at most 10000)",
      .count = &settings.traffic.timing.warmup, 0, PERF_MAX_ITERATIONS },
    { 'R', "percentile", "RANK", "also show this percentile of the iterations' times" },
    { 'T', "threads", "N", "on each side, with a worker each (1)",
      .count = &settings.traffic.threads, 1, PERF_MAX_THREADS },
    { 'O', "window", "N", "operations in flight (128 in a stream)",
      .count = &settings.traffic.window, 0, MAX_WINDOW },
    { 0, "depth", "N", "receives that tag_match posts (8192)", .count = &settings.traffic.depth, 1,
      MAX_DEPTH },
    { 'D', "layout", "SEND[,RECV]", "contig (default) or iov" },
    { 'C', "wildcard", NULL, "receive any tag", &settings.traffic.wildcard },
    { 'U', "unexpected", NULL, "probe for each tagged message before receiving it",
      &settings.traffic.probe },
    { 'r', "receive", "MODE", "for streams: recv (default), or recv_data in place",
      .choice = &settings.traffic.borrow, .names = { PERF_ROWS(stream_modes) } },
    { 'H', "header", "SIZE", "the header of an active message (0)",
      .bytes = &settings.traffic.header },
    { 'y', "copy", NULL, "copy what arrives in place into the receive buffer",
      &settings.traffic.copy },
    { 'M', "thread-mode", "MODE", "single (default), serialized or multi",
      .choice = &settings.traffic.link.thread_mode, .names = { PERF_ROWS(thread_modes) } },
    { 'E', "wait", "MODE", "poll (default) or sleep", .choice = &settings.traffic.sleep,
      .names = { PERF_ROWS(wait_modes) } },
    { 'I', "wakeup", NULL, "ask for the wake-up feature", &settings.traffic.link.wakeup },
    { 'e', "error-handling", NULL, "ask for the handling of peer failure",
      &settings.traffic.link.error_handling },
    { 'c', "cpus", "LIST", "a CPU for each local thread, or none (a core each)" },
    { 'p', "port", "PORT", "the server's port (13337)" },
    { '6', "ipv6", NULL, "the server listens on IPv6", &settings.ipv6 },
    { 0, "listen", "ADDRESS", "the server listens on this address alone",
      .text = &settings.listen },
    { 'v', "csv", NULL, "write CSV, and the description to standard error", &settings.csv },
    { 'f', "final", NULL, "no effect: only final figures are printed", &settings.unused },
    { 'N', "numeric", NULL, "no effect: digits are never grouped", &settings.unused },
    { 0 }
};

static const char *const lacking[] = {
    "dxWA: there are no UCT tests; UCX_TLS and UCX_NET_DEVICES choose transports and devices",
    "aLFY: there are no tests that kernels start; CUDA_VISIBLE_DEVICES chooses the GPU",
    "gGK: the sides meet only over TCP, and use no daemon",
    "oBi: the target always progresses, mapping always blocks, and pieces are adjacent",
    "Xq: errors are always printed, and UCX_STATS=y shows what carried the data",
    NULL
};

static void parse_pieces(perf_traffic_options_t *traffic, const char *text)
{
    char *copy, *words[PERF_MAX_PIECES];
    traffic->piece_count = traffic->piece_total = 0;
    for (size_t i = 0, count = perf_split(text, ',', &copy, words, PERF_MAX_PIECES); i < count;
         i++) {
        size_t bytes = perf_parse_bytes(strsep(&words[i], ":"));
        for (size_t left = words[i] ? perf_parse_count(words[i], 1, PERF_MAX_PIECES) : 1; left > 0;
             left--) {
            traffic->piece_total += bytes;
            if (traffic->piece_count == PERF_MAX_PIECES || traffic->piece_total > PERF_MAX_BYTES)
                perf_refuse("a message has at most %d pieces and 1024G bytes", PERF_MAX_PIECES);
            traffic->pieces[traffic->piece_count++] = bytes;
        }
    }
    free(copy);
}

/* One word stands for both sides. */
static void parse_sides(perf_traffic_options_t *traffic, int key, const char *text)
{
    char *copy, *words[PERF_SIDES];
    size_t count = perf_split(text, ',', &copy, words, PERF_SIDES);
    for (size_t side = 0; side < PERF_SIDES; side++) {
        const char *word = words[ucs_min(side, count - 1)];
        if (key == 'm')
            traffic->link.memory[side] = perf_parse_memory(word);
        else
            traffic->iov[side] = perf_parse_name(word, PERF_NAMES(layouts));
    }
    free(copy);
}

static void apply(void *unused, int key, const char *value)
{
    (void)unused;
    if (key == 's')
        parse_pieces(&settings.traffic, value);
    else if (key == 'm' || key == 'D')
        parse_sides(&settings.traffic, key, value);
    else if (key == 'R')
        settings.traffic.percentile = perf_parse_real(value, 0.001, 100);
    else if (key == 'c')
        perf_check_cpus(settings.cpus = value);
    else if (key == 'p')
        perf_parse_count(settings.port = value, 1, UINT16_MAX);
    else if (settings.batch_count < MAX_BATCHES)
        settings.batches[settings.batch_count++] = value;
    else
        perf_refuse("more than %d files", MAX_BATCHES);
}

/* The settings point into the words. */
static void parse(perf_words_t words)
{
    perf_traffic_options_t *traffic = &settings.traffic;
    memset(&settings, 0, sizeof(settings));
    traffic->timing = (perf_timing_t){ .budget = 100 * UCS_MSEC, .warmup = UINT64_MAX };
    traffic->depth = 8192;
    traffic->threads = 1;
    parse_pieces(traffic, "8");
    settings.port = "13337";

    int argc = argz_count(words.text, words.size);
    char **argv = perf_alloc(argc + 1, sizeof(*argv));
    argz_extract(words.text, words.size, argv);
    int operand = perf_parse(&(perf_cli_t){ usage, options, apply, lacking }, NULL, argc, argv);
    if (argc - operand + settings.local + settings.loopback > 1)
        perf_refuse("unexpected '%s': give one of a server, --local and -l",
                    operand < argc ? argv[argc - 1] : "-l");
    settings.name = argv[0];
    settings.server = argv[operand];
    free(argv);

    if (traffic->header > MAX_HEADER)
        perf_refuse("-H/--header: %zu is above 1M", traffic->header);
    if (traffic->timing.warmup == UINT64_MAX)
        traffic->timing.warmup = ucs_min(traffic->timing.iterations / 10, 10000);
    if (settings.sizes.count == 0)
        perf_sizes_add(&settings.sizes, traffic->piece_total, traffic->piece_total, 2, 0);
    traffic->link.wakeup |= traffic->sleep;
    /* The first thread drives every worker between the loops. */
    if (traffic->threads > 1)
        traffic->link.thread_mode = ucs_max(traffic->link.thread_mode, UCS_THREAD_MODE_SERIALIZED);
}

/* The largest size at which the test can run, or SIZE_MAX with the reason in `why`. */
static size_t largest_size(const perf_test_t *test, const char **why)
{
    size_t largest = SIZE_MAX;
    for (size_t i = 0; i < settings.sizes.count; i++) {
        size_t size = settings.sizes.bytes[i];
        *why = perf_test_objection(test, &settings.traffic, size);
        if (!*why && (largest == SIZE_MAX || size > largest))
            largest = size;
    }
    return largest;
}

static void check_tests(void)
{
    const char *why = NULL;
    if (!settings.tests)
        perf_refuse("name a test with -t, such as -t tag_lat; see --help");
    ucs_for_each_bit (row, settings.tests)
        if (largest_size(&perf_tests[row], &why) != SIZE_MAX)
            return;
    perf_refuse("%s cannot run: %s", perf_tests[63 - __builtin_clzll(settings.tests)].name, why);
}

static void add_run(perf_words_t words)
{
    parse(words);
    check_tests();
    if (run_count == MAX_RUNS)
        perf_refuse("more than %d combinations", MAX_RUNS);
    runs[run_count++] = words;
}

/* The server learns the runs from the client. */
static void receive_runs(void)
{
    run_count = perf_job_max(run_count);
    if (run_count > MAX_RUNS)
        perf_die("the client announced %zu runs; the limit is %d", run_count, MAX_RUNS);
    for (size_t i = 0; i < run_count; i++) {
        char *text = perf_job_broadcast(1, runs[i].text, &runs[i].size);
        if (runs[i].size == 0 || text[runs[i].size - 1] != '\0')
            perf_die("the client sent no command line");
        free(runs[i].text);
        runs[i].text = text;
    }
}

static void start_ranks(perf_words_t words)
{
    const char *server = settings.server, *port = settings.port;
    unsigned local_ranks = settings.local ? 2 : settings.loopback;
    if (server || local_ranks) {
        const char *batches[MAX_BATCHES + 1]; /* each run is parsed into the settings */
        perf_batch_expand(words, memcpy(batches, settings.batches, sizeof(batches)), add_run);
    } else {
        if (settings.tests || settings.batch_count)
            perf_warn("this is a server, whose client names the test; --local runs both sides");
        server = settings.listen ? settings.listen : settings.ipv6 ? "::" : "0.0.0.0";
    }
    if (local_ranks) {
        perf_job_fork(local_ranks);
    } else {
        perf_job_connect("weft ucx_perftest 2", server, port, run_count > 0, 2);
        receive_runs();
    }
}

static void print_heading(void)
{
    bool has_percentile = settings.traffic.percentile;
    if (settings.csv)
        printf(
            "test,send_memory,receive_memory,bytes,time_us,gb_s,million_per_s,wrong,iterations%s\n",
            has_percentile ? ",percentile_us" : "");
    else
        printf("%-14s %11s %11s %13s %10s %10s %7s%s\n", "# test", "bytes", "iterations", "time us",
               "GB/s", "M/s", "wrong", has_percentile ? " percentile us" : "");
}

/* The time is one thread's, and the rates are those of all. */
static void print_row(const perf_test_t *test, size_t size, perf_result_t result)
{
    const ucs_memory_type_t *memory = settings.traffic.link.memory;
    char name[256];
    bool is_named = *settings.name,
         is_alone = is_named && __builtin_popcountll(settings.tests) == 1;
    snprintf(name, sizeof(name), "%.200s%s%s", settings.name, is_named && !is_alone ? "/" : "",
             is_alone ? "" : test->name);
    double time = result.nanoseconds, rate = settings.traffic.threads / time;
    if (settings.csv)
        printf("%s,%s,%s,%zu,%.6f,%.6g,%.6g,%" PRIu64 ",%" PRIu64, name,
               ucs_memory_type_name(memory[PERF_SEND]), ucs_memory_type_name(memory[PERF_RECEIVE]),
               size, time / 1000, size * rate, 1000 * rate, result.wrong, result.iterations);
    else
        printf("%-14s %11zu %11" PRIu64 " %13.4f %10.3f %10.3f %7" PRIu64, name, size,
               result.iterations, time / 1000, size * rate, 1000 * rate, result.wrong);
    if (settings.traffic.percentile)
        printf(settings.csv ? ",%.6f" : " %13.4f", result.percentile / 1000);
    printf("\n");
    fflush(stdout);
}

/* Returns the exit status that the test calls for. */
static int run_test(const perf_test_t *test)
{
    const char *why = NULL;
    size_t largest = largest_size(test, &why);
    if (largest == SIZE_MAX) {
        perf_note("%s is left out: %s", test->name, why);
        return EXIT_SUCCESS;
    }
    perf_traffic_t *traffic = perf_traffic_open(test, &settings.traffic, largest);
    if (!traffic) {
        if (perf_job.notes)
            perf_warn("not supported by this library: %s", test->name);
        return PERF_EXIT_UNSUPPORTED;
    }
    uint64_t wrong = 0;
    bool has_sizes = test->pattern != PERF_STARTUP;
    for (size_t i = 0; i < (has_sizes ? settings.sizes.count : 1); i++) {
        size_t size = has_sizes ? settings.sizes.bytes[i] : 0;
        if (perf_test_objection(test, &settings.traffic, size))
            continue;
        perf_result_t result = perf_traffic_measure(traffic, size);
        wrong += result.wrong;
        if (perf_job.notes)
            print_row(test, size, result);
    }
    perf_traffic_close(traffic);
    if (wrong && perf_job.notes)
        perf_warn("%s delivered wrong data", test->name);
    return wrong ? PERF_EXIT_FAILED : EXIT_SUCCESS;
}

static void place_and_describe(const char *cpus)
{
    const perf_link_options_t *link = &settings.traffic.link;
    perf_job_place(cpus, settings.traffic.threads,
                   ucs_max(link->memory[PERF_SEND], link->memory[PERF_RECEIVE]));
    perf_note("%s to %s memory, from %s%s", ucs_memory_type_name(link->memory[PERF_SEND]),
              ucs_memory_type_name(link->memory[PERF_RECEIVE]),
              link->mapped ? "ucp_mem_map" : "the system",
              settings.traffic.timing.rewrite ? ", rewritten" : "");
}

int main(int argc, char **argv)
{
    static perf_words_t own;
    own = perf_words_of(argc, argv);
    parse(own);
    /* Neither a batch file nor the client changes these. */
    const char *cpus = settings.cpus;
    bool csv = settings.csv;
    start_ranks(own);
    if (perf_job.rank == perf_job.size - 1)
        perf_job.notes = csv ? stderr : stdout;
    perf_note_library("ucp_worker_create", ucp_get_version_string());

    int status = EXIT_SUCCESS;
    for (size_t i = 0; i < run_count; i++) {
        perf_traffic_options_t last = settings.traffic;
        parse(runs[i]);
        settings.csv = csv;
        if (i == 0 || last.threads != settings.traffic.threads ||
            memcmp(last.link.memory, settings.traffic.link.memory, sizeof(last.link.memory)) != 0)
            place_and_describe(cpus);
        if (perf_job.notes && (i == 0 || !last.percentile != !settings.traffic.percentile))
            print_heading();
        ucs_for_each_bit (row, settings.tests) {
            int result = run_test(&perf_tests[row]);
            status = result == EXIT_SUCCESS || status == PERF_EXIT_FAILED ? status : result;
        }
    }
    return perf_job_finish(status);
}
