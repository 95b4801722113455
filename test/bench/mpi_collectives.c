/* Times and checks MPI's collectives with plain MPI calls, so that it builds with any mpicc:
 *   mpicc -O3 -o mpi_collectives mpi_collectives.c
 * contrib/compare runs it on Weft and on its peers. */
#include "mpi_hosts.h"

#include <time.h>
#include <unistd.h>

enum { EVERYONE = -1 };

static const char usage[] =
    "Usage: mpi_collectives [OPTION]...\n"
    "Prints, as CSV, the time of a call on the slowest rank. A wrong result ends the job.\n"
    "  -c NAME,...    collectives, such as allreduce,alltoallv (all)\n"
    "  -s BYTES,...   rising sizes of one block; k and M are powers of 1024 (8 to 64M)\n"
    "  -l BYTES       the limit for a buffer: blocks shrink to fit (64M)\n"
    "  -b BUFFERS     unchanged: calls back to back, of which the last is checked;\n"
    "                 rewritten: new input, a common start, one timed call, a check (both)\n"
    "  -t MILLISECONDS   the time for each row, or else one call (4)\n"
    "  -f             floors: the quickest of some bare methods takes the place of MPI's calls.\n"
    "                 The ranks need a CPU each, and each host as many, adjacent ones.\n";

typedef struct options {
    const char *collectives, *buffers;
    sizes_t sizes;
    size_t limit;
    double seconds;
    bool is_bare;
} options_t;

static void through_mpi(const call_t *c)
{
    MPI_Datatype type = MPI_FLOAT;
    float *in = c->input, *out = c->output;
    switch (c->kind) {
    case BARRIER:
        MPI_Barrier(WORLD);
        break;
    case BCAST:
        MPI_Bcast(me == ROOT ? in : out, c->block, type, ROOT, WORLD);
        break;
    case REDUCE:
        MPI_Reduce(in, out, c->block, type, MPI_SUM, ROOT, WORLD);
        break;
    case ALLREDUCE:
        MPI_Allreduce(in, out, c->block, type, MPI_SUM, WORLD);
        break;
    case REDUCE_SCATTER_BLOCK:
        MPI_Reduce_scatter_block(in, out, c->block, type, MPI_SUM, WORLD);
        break;
    case REDUCE_SCATTER:
        MPI_Reduce_scatter(in, out, c->sent, type, MPI_SUM, WORLD);
        break;
    case GATHER:
        MPI_Gather(in, c->block, type, out, c->block, type, ROOT, WORLD);
        break;
    case GATHERV:
        MPI_Gatherv(in, c->sent[ROOT], type, out, c->received, c->received_at, type, ROOT, WORLD);
        break;
    case SCATTER:
        MPI_Scatter(in, c->block, type, out, c->block, type, ROOT, WORLD);
        break;
    case SCATTERV:
        MPI_Scatterv(in, c->sent, c->sent_at, type, out, c->received[ROOT], type, ROOT, WORLD);
        break;
    case ALLGATHER:
        MPI_Allgather(in, c->block, type, out, c->block, type, WORLD);
        break;
    case ALLGATHERV:
        MPI_Allgatherv(in, c->sent[me], type, out, c->received, c->received_at, type, WORLD);
        break;
    case ALLTOALL:
        MPI_Alltoall(in, c->block, type, out, c->block, type, WORLD);
        break;
    case ALLTOALLV:
        MPI_Alltoallv(in, c->sent, c->sent_at, type, out, c->received, c->received_at, type, WORLD);
        break;
    }
}

/* An input is this plus its rank: a small whole number, so that any order of addition is exact. */
static int noise(uint32_t round, uint32_t index)
{
    return (int)((index + round * 7919) * 2654435761U >> 20);
}

static void write_input(call_t *c)
{
    c->round++;
    for (int i = 0; i < c->input_count; i++)
        c->input[i] = (float)(noise(c->round, i) + me);
}

/* Enough that a call which does nothing fails, and too little to change what the caches hold. */
static void spoil_output(const call_t *c)
{
    for (int i = c->output_count - 1; i >= 0; i -= 1021)
        c->output[i] = -1;
}

static void check_block(const call_t *c, int from)
{
    int rank = from == EVERYONE ? ROOT : from, start = start_between(c, rank, me), wrong = 0;
    float scale = from == EVERYONE ? ranks : 1;
    float shift = from == EVERYONE ? ranks * (ranks - 1) / 2.0 : from;
    const float *block = c->output + c->received_at[rank];
    for (int i = 0; i < c->received[rank]; i++)
        wrong += block[i] != scale * (float)noise(c->round, start + i) + shift;
    if (wrong) {
        fprintf(stderr, "mpi_collectives: %s of %zu bytes: rank %d has %d wrong in block %d\n",
                collectives[c->kind].name, c->block * sizeof(float), me, wrong, rank);
        MPI_Abort(WORLD, 1);
    }
}

static void check_output(const call_t *c)
{
    for (int from = 0; c->output_count && from < (c->flow & COLLECTS ? ranks : 1); from++)
        check_block(c, c->flow & SUMS ? EVERYONE : c->flow & FROM_ROOT ? ROOT : from);
}

/* MPI_Wtime() may count from another moment in each rank. */
static double host_time(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* A barrier lets ranks go in an order of its own, which would halve or double their wait for a
 * root. So the ranks of a host start by its clock; those of several, as after a barrier. */
static double start_together(void)
{
    double own = host_time(), last, notice = (5 + ranks / 2.0) * 1e-6;
    MPI_Allreduce(&own, &last, 1, MPI_DOUBLE, MPI_MAX, WORLD);
    own = host_time();
    for (double start = (last < own ? last : own) + notice; own < start;)
        own = host_time();
    return own;
}

/* Each returns the seconds that this rank spent in the calls. */
static double run_unchanged(void *argument, int calls)
{
    const call_t *c = argument;
    double start = start_together();
    for (int i = 0; i < calls; i++)
        c->run(c);
    return host_time() - start;
}

static double run_rewritten(void *c, int calls)
{
    double seconds = 0;
    for (int i = 0; i < calls; i++) {
        write_input(c);
        seconds += run_unchanged(c, 1);
        check_output(c);
    }
    return seconds;
}

static timing_t measure(call_t *c, bool rewrites, double seconds)
{
    run_rewritten(c, 1); /* faults pages in and makes connections */
    spoil_output(c);
    timing_t timing = time_calls(rewrites ? run_rewritten : run_unchanged, c, seconds);
    check_output(c);
    return timing;
}

static timing_t measure_floor(call_t *c, bool rewrites, double seconds)
{
    timing_t best = { .calls = 0 };
    bool is_one_host = bare.neighbours == ranks;
    for (int i = 0; i < (is_one_host ? COUNT(bare_ways) : COUNT(hosts_ways)); i++)
        if (is_one_host ? bare_choose(c, &bare_ways[i]) : hosts_choose(c, &hosts_ways[i])) {
            timing_t timing = measure(c, rewrites, seconds);
            best = !best.calls || timing.seconds < best.seconds ? timing : best;
        }
    return best;
}

static void print_row(call_t *c, const char *buffers, const options_t *options)
{
    bool rewrites = strcmp(buffers, "rewritten") == 0;
    timing_t best = options->is_bare ? measure_floor(c, rewrites, options->seconds)
                                     : measure(c, rewrites, options->seconds);
    if (me == 0)
        printf("%s,%d,%s,%zu,%.4f,%d\n", collectives[c->kind].name, ranks, buffers,
               c->block * sizeof(float), best.seconds * 1e6, best.calls);
}

static void sweep(call_t *c, kind_t kind, const options_t *options)
{
    unsigned flow = collectives[kind].flow;
    size_t most = flow & EMPTY ? 0 : options->limit / (flow & (SPREADS | COLLECTS) ? ranks : 1);
    for (size_t i = 0, bytes = 0; i == 0 || (i < (size_t)options->sizes.count && bytes < most);
         i++) {
        bytes = options->sizes.bytes[i] < most ? options->sizes.bytes[i] : most;
        lay_out(c, kind, (int)((bytes + sizeof(float) - 1) / sizeof(float)));
        if (listed(options->buffers, "unchanged"))
            print_row(c, "unchanged", options);
        if (listed(options->buffers, "rewritten") && !(flow & EMPTY))
            print_row(c, "rewritten", options);
    }
    fflush(stdout);
}

static options_t parse(int argc, char **argv)
{
    char sizes[] = "8,100,1000,4k,20000,64k,300000,1M,5000000,16M,64M";
    options_t options = { .sizes = parse_sizes(sizes, 1), .limit = 64 << 20, .seconds = 4e-3 };
    opterr = me == 0;
    for (int option; (option = getopt(argc, argv, "c:s:l:b:t:fh")) != -1;) {
        if (option == 'c')
            options.collectives = strcmp(optarg, "all") ? optarg : NULL;
        else if (option == 's')
            options.sizes = parse_sizes(optarg, 1);
        else if (option == 'l')
            options.limit = parse_number(optarg, 1);
        else if (option == 'b')
            options.buffers = strcmp(optarg, "both") ? optarg : NULL;
        else if (option == 't')
            options.seconds = (double)parse_number(optarg, 1) * 1e-3;
        else if (option == 'f')
            options.is_bare = true;
        else
            quit(option == 'h' ? 0 : 2, "%s", usage);
    }
    if (optind < argc)
        quit(2, "mpi_collectives: '%s' is not an option\n", argv[optind]);
    int known = 0;
    for (int kind = 0; kind < COUNT(collectives); kind++)
        known += listed(options.collectives, collectives[kind].name);
    require_all_known(options.collectives, known);
    require_all_known(options.buffers,
                      listed(options.buffers, "unchanged") + listed(options.buffers, "rewritten"));
    return options;
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &me);
    MPI_Comm_size(WORLD, &ranks);
    options_t options = parse(argc, argv);
    if (ranks > MOST_RANKS)
        quit(2, "mpi_collectives: sums are exact for at most %d ranks\n", MOST_RANKS);

    /* Rounding up and uneven blocks add to the limit. */
    size_t room = (options.limit + ranks * sizeof(float)) * 5 / 4;
    static call_t call;
    call.run = through_mpi;
    float *input = call.input = malloc(room + SKEW * sizeof(float));
    float *output = call.output = malloc(room + SKEW * sizeof(float));
    if (!call.input || !call.output) {
        fprintf(stderr, "mpi_collectives: no memory for two buffers of %zu bytes\n", room);
        MPI_Abort(WORLD, 1);
    }
    if (options.is_bare)
        bare_open(&call);
    if (options.is_bare && bare.neighbours < ranks)
        hosts_open(&call, room);
    note_libraries();
    if (me == 0)
        puts("collective,ranks,buffers,bytes,time_us,calls");
    for (int kind = 0; kind < COUNT(collectives); kind++)
        if (listed(options.collectives, collectives[kind].name))
            sweep(&call, kind, &options);
    bare_close();
    free(net.memory);
    free(input);
    free(output);
    MPI_Finalize();
    return 0;
}
