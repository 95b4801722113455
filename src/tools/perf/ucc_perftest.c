/* Times and checks collectives through the public UCC interface. */
#include "tools/perf/cli.h"
#include "tools/perf/job.h"
#include "tools/perf/team.h"
#include "ucs/clock.h"
#include "ucs/settings.h"

#include <ctype.h>
#include <dlfcn.h>
#include <inttypes.h>
#include <stdlib.h>

enum { OUT_OF_PLACE, IN_PLACE, PLACES };
enum { ROUTE = PERF_LONG_ONLY, CPUS };

static struct {
    /* What all ranks must agree on. */
    struct {
        uint64_t collectives, types, operators, places; /* one bit for each row of the table */
        uint64_t root;
        bool persistent, triggered;
        perf_timing_t timing;
    } test;
    perf_sizes_t sizes;

    size_t first, last, step; /* SIZE_MAX unless given */
    double factor;
    uint64_t ranks;
    ucs_memory_type_t memory;
    const char *algorithm, *cpus;
    bool csv;
} settings;

static struct {
    uint64_t wrong, unsupported, cells;
    double bus_bandwidth;
} totals;

static const char *const place_names[] = { "out", "in" };
static const char *const route_names[] = { UCS_GPU_ROUTE_NAMES };

static const char usage[] =
    "Usage: ucc_perftest [-n RANKS] [OPTION]...\n"
    "       mpirun|srun ... ucc_perftest [OPTION]...\n"
    "       ucc_perftest [OPTION]... IP:PORT RANK NRANKS     (rank 0 listens at IP:PORT)\n"
    "Times collectives and checks every element of their results.\n"
    "Exit status: 1 for a wrong element or a failure, 2 for a bad argument,\n"
    "3 if the library does not support a call.\n";

static const perf_option_t options[] = {
    { 'n', "ranks", "N", "start N ranks on this host (2)", .count = &settings.ranks, 1,
      PERF_MAX_LOCAL_RANKS },
    { 'c',
      "collective",
      "LIST",
      "all, or some of: allgather[v], allreduce (default),\nalltoall[v], barrier, bcast, fanin, "
      "fanout,\ngather[v], reduce, reduce_scatter[v], scatter[v]",
      .choices = &settings.test.collectives,
      { PERF_ROWS(perf_collectives) } },
    { 'd',
      "type",
      "LIST",
      "all, or some of: [u]int8 to [u]int128, [b]float16,\nfloat32 (default), float64, float128, "
      "and those\nthree with _complex",
      .choices = &settings.test.types,
      { PERF_ROWS(perf_types) } },
    { 'o',
      "operator",
      "LIST",
      "all, or some of: sum (default), prod, max, min, land,\nlor, lxor, band, bor, bxor, maxloc, "
      "minloc, avg",
      .choices = &settings.test.operators,
      { PERF_ROWS(perf_operators) } },
    { 'm', "memory", "TYPE", "host (default), cuda[-managed] or rocm[-managed]" },
    { 'b', "min", "SIZE", "smallest block, in bytes (8)", .bytes = &settings.first },
    { 'e', "max", "SIZE", "largest block (16M)", .bytes = &settings.last },
    { 'f', "factor", "F", "multiply the size by F at each step (2)" },
    { 'i', "step", "SIZE", "add SIZE at each step instead", .bytes = &settings.step },
    { 0, "sizes", "LIST", "in place of those four: 8,100,1k:1M,2M:64M:x4,1k:8k:+1k",
      .sizes = &settings.sizes },
    { 'a', "algorithm", "NAME", "the library's algorithm, by name or number",
      .text = &settings.algorithm },
    { ROUTE, "route", "NAME",
      "post on a GPU stream, by a route of UCC_GPU_ROUTE, or by its\nnumber there; 0 is auto" },
    { 'r', "root", "RANK", "the root, where there is one (0)", .count = &settings.test.root, 0,
      PERF_MAX_RANKS - 1 },
    { 0,
      "place",
      "LIST",
      "out, in, or all (default)",
      .choices = &settings.test.places,
      { PERF_ROWS(place_names) } },
    { 'p', "persistent", NULL, "initialise once; time only post and wait",
      &settings.test.persistent },
    { 0, "rewrite", NULL, "write the input again before each call, untimed",
      &settings.test.timing.rewrite },
    { 'N', "iterations", "N", "timed calls of each size (as many as fill --time)",
      .count = &settings.test.timing.iterations, 1, PERF_MAX_ITERATIONS },
    { 't', "time", "SECONDS", "how long to time each size (0.04)",
      .nanoseconds = &settings.test.timing.budget },
    { 'w', "warmup", "N", "untimed calls before them (2)", .count = &settings.test.timing.warmup, 0,
      PERF_MAX_ITERATIONS },
    { CPUS, "cpus", "LIST", "a CPU for each local rank, or none (a core each)" },
    { 0, "csv", NULL, "write CSV, and the description to standard error", &settings.csv },
    { 0 }
};

static void apply(void *unused, int key, const char *value)
{
    (void)unused;
    if (key == 'm') {
        settings.memory = perf_parse_memory(value);
    } else if (key == 'f') {
        settings.factor = perf_parse_real(value, 1.001, 1e6);
    } else if (key == CPUS) {
        perf_check_cpus(settings.cpus = value);
    } else {
        settings.test.triggered = true;
        unsigned route = isdigit((unsigned char)*value)
                             ? perf_parse_count(value, 0, PERF_COUNT_OF(route_names) - 1)
                             : perf_parse_name(value, PERF_NAMES(route_names));
        setenv("UCC_GPU_ROUTE", route_names[route], 1);
    }
}

static void choose_sizes(void)
{
    bool steps = settings.step != SIZE_MAX;
    if (settings.sizes.count &&
        (steps || settings.factor || (settings.first & settings.last) != SIZE_MAX))
        perf_refuse("--sizes cannot be combined with -b, -e, -f or -i");
    if (steps && (settings.factor || !settings.step))
        perf_refuse("give the step as a factor (-f) or in bytes above 0 (-i), not both");
    if (settings.sizes.count)
        return;
    /* A limit that was not given makes way for the one that was. */
    size_t first = settings.first != SIZE_MAX ? settings.first : ucs_min(8, settings.last);
    size_t last = settings.last != SIZE_MAX ? settings.last : ucs_max(first, 16 << 20);
    double factor = settings.factor ? settings.factor : steps ? 1 : 2;
    perf_sizes_add(&settings.sizes, first, last, factor, steps ? settings.step : 0);
}

/* Among several, pairs of type and operator that mean nothing are left out. */
static uint64_t operators_on(const perf_type_t *type)
{
    uint64_t defined = 0;
    ucs_for_each_bit (op, settings.test.operators)
        defined |= (uint64_t)(perf_operators[op].kinds >> type->kind & 1) << op;
    return defined;
}

static void check_operators(void)
{
    ucs_for_each_bit (type, settings.test.types)
        if (operators_on(&perf_types[type]))
            return;
    perf_refuse("the operator %s is not defined on the type %s",
                perf_operators[__builtin_ctzll(settings.test.operators)].name,
                perf_types[__builtin_ctzll(settings.test.types)].name);
}

/* Upstream would apply UCC_TUNE to all its components, which then reject each other's names. */
static const char *tune_setting(void)
{
    void *library = dlopen("libucc.so.1", RTLD_LAZY | RTLD_NOLOAD);
    return library && dlsym(library, "weft_ucc_context_create") ? "UCC_TUNE" : "UCC_TL_UCP_TUNE";
}

static void choose_algorithm(void)
{
    char tune[256];
    if (!*settings.algorithm || strpbrk(settings.algorithm, ":#@, "))
        perf_refuse("-a/--algorithm: '%s' is not a name or number", settings.algorithm);
    if (__builtin_popcountll(settings.test.collectives) != 1)
        perf_refuse("-a/--algorithm needs exactly one collective");
    snprintf(tune, sizeof(tune), "%s:@%.200s",
             perf_collectives[__builtin_ctzll(settings.test.collectives)].name, settings.algorithm);
    setenv(tune_setting(), tune, 1);
}

static void check_root(unsigned ranks)
{
    if (settings.test.root >= ranks)
        perf_refuse("-r/--root: there is no rank %" PRIu64 " among %u", settings.test.root, ranks);
}

static void join_by_address(char **operands)
{
    char *host = operands[0], *colon = strrchr(host, ':');
    if (!colon || colon == host)
        perf_refuse("'%s' is not IP:PORT", host);
    perf_parse_operand("PORT", colon + 1, 1, UINT16_MAX);
    unsigned size = perf_parse_operand("NRANKS", operands[2], 1, PERF_MAX_RANKS);
    unsigned rank = perf_parse_operand("RANK", operands[1], 0, size - 1);
    char *name = strndup(host, colon - host);
    perf_job_connect("weft ucc_perftest 1", name, colon + 1, rank, size);
    free(name);
}

static void start_ranks(int count, char **operands)
{
    if (count != 0 && (count != 3 || settings.ranks))
        perf_refuse("unexpected '%s': give either -n or IP:PORT RANK NRANKS", operands[0]);
    if (count == 3) {
        join_by_address(operands);
    } else if (!settings.ranks && getenv("PMIX_RANK")) {
        perf_job_join_pmix();
    } else {
        unsigned ranks = settings.ranks ? settings.ranks : 2;
        check_root(ranks);
        perf_job_fork(ranks);
    }
    check_root(perf_job.size);

    uint64_t digest = 0;
    for (size_t i = 0; i < sizeof(settings.test); i++)
        digest = perf_mix(digest, ((const uint8_t *)&settings.test)[i]);
    for (size_t i = 0; i < settings.sizes.count; i++)
        digest = perf_mix(digest, settings.sizes.bytes[i]);
    if (perf_job_max(digest) != ~perf_job_max(~digest)) {
        perf_job_finish(0); /* or a slower rank would report this one as lost */
        perf_refuse("the ranks were started with different options");
    }
}

static void print_heading(const perf_call_t *call, const char *title, unsigned places)
{
    perf_note("%s, %u ranks%s", title, perf_job.size, call->persistent ? ", persistent" : "");
    if (perf_collective_has_in_place(call->collective)) {
        printf("#%11s", "");
        ucs_for_each_bit (place, places)
            printf(place == IN_PLACE ? "  ---------------- in place ----------------"
                                     : "  -------------- out of place --------------");
        printf("\n");
    }
    printf("#%11s", "bytes");
    for (int left = __builtin_popcount(places); left > 0; left--)
        printf("  %12s %10s %10s %7s", "time us", "alg GB/s", "bus GB/s", "wrong");
    printf("\n");
}

static void report(const perf_call_t *call, const perf_result_t *result)
{
    const perf_collective_t *collective = call->collective;
    size_t bytes = call->block * perf_data_size(&call->data);
    double bandwidth = bytes * perf_collective_blocks(collective) / result->nanoseconds;
    double bus = bandwidth;
    if (collective->passes)
        bus *= collective->passes * (perf_job.size - 1.0) / perf_job.size;
    totals.wrong += result->wrong;
    totals.bus_bandwidth += bus;
    totals.cells++;
    if (perf_job.rank == 0 && settings.csv)
        printf("%s,%s,%s,%s,%u,%s,%zu,%.4f,%.6g,%.6g,%" PRIu64 ",%" PRIu64 "\n", collective->name,
               collective->input == PERF_NONE ? "" : call->data.type->name,
               call->data.op ? call->data.op->name : "", ucs_memory_type_name(settings.memory),
               perf_job.size, place_names[call->in_place], bytes, result->nanoseconds / 1000,
               bandwidth, bus, result->wrong, result->iterations);
    else if (perf_job.rank == 0)
        printf("  %12.2f %10.3f %10.3f %7" PRIu64, result->nanoseconds / 1000, bandwidth, bus,
               result->wrong);
}

/* One line of the table. Returns the places that the library refused. */
static unsigned run_size(perf_call_t model, const char *title, unsigned places, unsigned refused)
{
    perf_call_t calls[PLACES] = { model, model };
    perf_result_t results[PLACES] = { 0 };
    ucs_for_each_bit (place, places & ~refused) {
        calls[place].in_place = place == IN_PLACE;
        perf_call_open(&calls[place]);
        if (!perf_team_measure(&calls[place], &settings.test.timing, &results[place])) {
            refused |= 1u << place;
            totals.unsupported++;
            if (perf_job.rank == 0)
                perf_warn("not supported by this library: %s%s", title,
                          place == IN_PLACE ? ", in place" : "");
        }
        perf_call_close(&calls[place]);
    }

    bool prints = perf_job.rank == 0 && !settings.csv && refused != places;
    if (prints)
        printf("%12zu", model.block * perf_data_size(&model.data));
    ucs_for_each_bit (place, places) {
        if (results[place].iterations)
            report(&calls[place], &results[place]);
        else if (prints)
            printf("  %12s %10s %10s %7s", "-", "-", "-", "-");
    }
    if (prints)
        printf("\n");
    fflush(stdout);
    return refused;
}

static void run_sizes(perf_call_t model)
{
    bool has_data = model.collective->input != PERF_NONE;
    char title[128];
    snprintf(title, sizeof(title), has_data ? "%s of %s%s%s in %s memory" : "%s",
             model.collective->name, model.data.type->name, model.data.op ? " by " : "",
             model.data.op ? model.data.op->name : "", ucs_memory_type_name(settings.memory));
    unsigned refused = 0, places = perf_collective_has_in_place(model.collective)
                                       ? settings.test.places
                                       : 1u << OUT_OF_PLACE;
    if (perf_job.rank == 0 && !settings.csv)
        print_heading(&model, title, places);

    /* A size is rounded up to whole elements; sizes that become equal run once. */
    size_t size = perf_data_size(&model.data), previous = SIZE_MAX;
    for (size_t i = 0; i < settings.sizes.count; previous = model.block, i++) {
        model.block = has_data ? (settings.sizes.bytes[i] + size - 1) / size : 0;
        if (model.block != previous)
            refused = run_size(model, title, places, refused);
    }
}

static void run_type(perf_call_t model, const perf_type_t *type)
{
    bool reduces = model.collective->flags & PERF_REDUCES;
    model.data.type = type;
    ucs_for_each_bit (op, reduces ? operators_on(type) : 1) {
        model.data.op = reduces ? &perf_operators[op] : NULL;
        run_sizes(model);
    }
}

static void run_collective(const perf_collective_t *collective)
{
    size_t capacity = ucs_align_up(settings.sizes.largest, PERF_MAX_ELEMENT) *
                          perf_collective_blocks(collective) +
                      PERF_GUARD;
    perf_buffer_t source = perf_buffer_alloc(settings.memory, capacity);
    perf_buffer_t destination = perf_buffer_alloc(settings.memory, capacity);
    perf_call_t model = { .collective = collective,
                          .data.ranks = perf_job.size,
                          .root = settings.test.root,
                          .persistent = settings.test.persistent,
                          .source = &source,
                          .destination = &destination };
    ucs_for_each_bit (type, collective->input == PERF_NONE ? 1 : settings.test.types)
        run_type(model, &perf_types[type]);
    /* A peer may have this memory open until its own call has ended. */
    perf_job_barrier();
    perf_buffer_free(&source);
    perf_buffer_free(&destination);
}

int main(int argc, char **argv)
{
    settings.first = settings.last = settings.step = SIZE_MAX;
    settings.test.timing = (perf_timing_t){ .budget = 40 * UCS_MSEC, .warmup = 2 };
    settings.test.collectives = perf_parse_names("allreduce", PERF_NAMES(perf_collectives));
    settings.test.types = perf_parse_names("float32", PERF_NAMES(perf_types));
    settings.test.operators = perf_parse_names("sum", PERF_NAMES(perf_operators));
    settings.test.places = 1 << OUT_OF_PLACE | 1 << IN_PLACE;
    int operand = perf_parse(&(perf_cli_t){ usage, options, apply }, NULL, argc, argv);
    choose_sizes();
    check_operators();
    if (settings.test.triggered && (settings.memory == UCS_MEMORY_TYPE_HOST || settings.algorithm))
        perf_refuse("--route needs GPU memory (-m), and cannot be combined with -a");
    if (settings.algorithm)
        choose_algorithm();

    start_ranks(argc - operand, argv + operand);
    if (perf_job.rank == 0)
        perf_job.notes = settings.csv ? stderr : stdout;
    perf_note_library("ucc_context_create", ucc_get_version_string());
    perf_job_place(settings.cpus, 1, settings.memory);
    perf_team_open();
    if (settings.test.triggered)
        perf_team_use_stream(settings.memory);
    if (perf_job.rank == 0 && settings.csv)
        puts("collective,type,operator,memory,ranks,place,bytes,time_us,algorithm_gb_s,bus_gb_s,"
             "wrong,iterations");
    ucs_for_each_bit (row, settings.test.collectives)
        run_collective(&perf_collectives[row]);
    perf_team_close();

    if (totals.cells)
        perf_note("average bus bandwidth: %.3f GB/s; wrong elements: %" PRIu64,
                  totals.bus_bandwidth / totals.cells, totals.wrong);
    if (totals.wrong && perf_job.rank == 0)
        perf_warn("%" PRIu64 " elements were wrong", totals.wrong);
    return perf_job_finish(totals.wrong         ? PERF_EXIT_FAILED
                           : totals.unsupported ? PERF_EXIT_UNSUPPORTED
                                                : EXIT_SUCCESS);
}
