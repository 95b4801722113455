/* Times and checks NCCL's calls on floats. One binary runs on any libnccl.so.2. */
#include <cuda.h>
#include <nccl.h>

#include <dlfcn.h>
#include <err.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static const char usage[] =
    "usage: nccl_bench [OPTION]...   A LIST has commas, and every combination is timed.\n"
    "  -n RANKS    2; rank N uses GPU N, modulo their number\n"
    "  -t          ranks are threads, not processes\n"
    "  -c LIST     allreduce (default), reduce, reducescatter, broadcast, allgather, gather,\n"
    "              scatter, alltoall, sendrecv (a ring)\n"
    "  -s LIST     bytes of the longer buffer: 1k,256M\n"
    "  -b LIST     buffers: plain (default), registered, window\n"
    "  -l LIST     launches: eager (default), graph\n"
    "  -i CALLS    the most that are queued back to back: 1000\n"
    "  -T SECONDS  that such a batch should take: 0.05\n"
    "  -C COUNT    communicators that are made, and timed: 1\n"
    "A time is the median of five batches, each as long as its slowest rank took.\n";

enum { MAX_RANKS = 64, MAX_LIST = 64, BATCHES = 5, CALLS_IN_GRAPH = 20, PERIOD = 1021 };

enum { ALLREDUCE, REDUCE, REDUCESCATTER, BROADCAST, ALLGATHER, GATHER, SCATTER, ALLTOALL, RING };
static const char *const kind_names[] = { "allreduce", "reduce", "reducescatter", "broadcast",
                                          "allgather", "gather", "scatter",       "alltoall",
                                          "sendrecv",  NULL };
enum { PLAIN, REGISTERED, WINDOW };
static const char *const buffer_names[] = { "plain", "registered", "window", NULL };
static const char *const launch_names[] = { "eager", "graph", NULL };

typedef struct {
    unsigned count;
    size_t items[MAX_LIST];
} list_t;

static int ranks = 2, most_calls = 1000, communicators = 1;
static bool as_threads;
static double batch_seconds = 0.05;
static list_t kinds = { 1 }, buffers = { 1 }, launches = { 1 }, sizes = { 2, { 1 << 10, 1 << 28 } };

static struct {
    pthread_barrier_t barrier;
    ncclUniqueId id;
    double values[MAX_RANKS];
    bool any_wrong;
} * board;

typedef struct {
    int index;
    ncclComm_t comm;
    CUstream stream;
    float *src, *dst, *host;
    /* The call that is being timed. */
    size_t kind, count;
    CUgraphExec graph;
} rank_t;

static void check_cuda(CUresult error, const char *call)
{
    const char *text = "unknown error";
    if (error) {
        cuGetErrorString(error, &text);
        errx(1, "%s: %s", call, text);
    }
}

static void check_nccl(ncclResult_t error, const char *call)
{
    if (error)
        errx(1, "%s: %s: %s", call, ncclGetErrorString(error), ncclGetLastError(NULL));
}

#define CUDA(call) check_cuda(call, #call)
#define NCCL(call) check_nccl(call, #call)

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void meet(void)
{
    pthread_barrier_wait(&board->barrier);
}

static double greatest(const rank_t *rank, double value)
{
    board->values[rank->index] = value;
    meet();
    for (int other = 0; other < ranks; other++)
        value = board->values[other] > value ? board->values[other] : value;
    meet();
    return value;
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, ascending);
    return values[count / 2];
}

/* --- One call --- */

static bool sends_to_each(size_t kind)
{
    return kind == REDUCESCATTER || kind == SCATTER || kind == ALLTOALL;
}

static bool receives_from_each(size_t kind)
{
    return kind == ALLGATHER || kind == GATHER || kind == ALLTOALL;
}

static ncclResult_t call(const rank_t *rank)
{
    float *src = rank->src, *dst = rank->dst;
    size_t count = rank->count;
    switch (rank->kind) {
    case ALLREDUCE:
        return ncclAllReduce(src, dst, count, ncclFloat, ncclSum, rank->comm, rank->stream);
    case REDUCE:
        return ncclReduce(src, dst, count, ncclFloat, ncclSum, 0, rank->comm, rank->stream);
    case REDUCESCATTER:
        return ncclReduceScatter(src, dst, count, ncclFloat, ncclSum, rank->comm, rank->stream);
    case BROADCAST:
        return ncclBroadcast(src, dst, count, ncclFloat, 0, rank->comm, rank->stream);
    case ALLGATHER:
        return ncclAllGather(src, dst, count, ncclFloat, rank->comm, rank->stream);
    case GATHER:
        return ncclGather(src, dst, count, ncclFloat, 0, rank->comm, rank->stream);
    case SCATTER:
        return ncclScatter(src, dst, count, ncclFloat, 0, rank->comm, rank->stream);
    case ALLTOALL:
        return ncclAlltoAll(src, dst, count, ncclFloat, rank->comm, rank->stream);
    default:
        NCCL(ncclGroupStart());
        NCCL(ncclSend(src, count, ncclFloat, (rank->index + 1) % ranks, rank->comm, rank->stream));
        NCCL(ncclRecv(dst, count, ncclFloat, (rank->index + ranks - 1) % ranks, rank->comm,
                      rank->stream));
        return ncclGroupEnd();
    }
}

static size_t input(size_t rank, size_t at)
{
    return at % PERIOD * (rank + 1) + rank;
}

static size_t expected(const rank_t *rank, size_t at)
{
    size_t from = rank->kind == RING ? (rank->index + ranks - 1) % ranks : 0, sum = 0;
    if (receives_from_each(rank->kind)) {
        from = at / rank->count;
        at %= rank->count;
    }
    if (sends_to_each(rank->kind))
        at += rank->index * rank->count;
    if (rank->kind > REDUCESCATTER)
        return input(from, at);
    for (int each = 0; each < ranks; each++)
        sum += input(each, at);
    return sum;
}

static size_t count_wrong(const rank_t *rank)
{
    size_t count = rank->count * (receives_from_each(rank->kind) ? ranks : 1), wrong = 0;
    if (rank->index && (rank->kind == REDUCE || rank->kind == GATHER))
        return 0;
    CUDA(cuMemcpyDtoH(rank->host, (CUdeviceptr)rank->dst, count * sizeof(float)));
    for (size_t start = 0; start < count; start += rank->count) {
        const float *block = rank->host + start;
        bool repeats = rank->count > PERIOD &&
                       memcmp(block, block + PERIOD, (rank->count - PERIOD) * sizeof *block) == 0;
        for (size_t at = 0; at < (repeats ? PERIOD : rank->count); at++)
            wrong += block[at] != (float)expected(rank, start + at);
    }
    return wrong;
}

/* --- One row --- */

/* Returns the seconds for one of `count` calls or graphs. */
static double batch(const rank_t *rank, int count)
{
    meet();
    double start = now();
    for (int i = 0; i < count; i++)
        if (rank->graph)
            CUDA(cuGraphLaunch(rank->graph, rank->stream));
        else
            NCCL(call(rank));
    CUDA(cuStreamSynchronize(rank->stream));
    return greatest(rank, now() - start) / count;
}

static int how_many(double seconds_each, int most)
{
    double fitting = batch_seconds / seconds_each;
    return fitting < 1 || most < 1 ? 1 : fitting > most ? most : (int)fitting;
}

static void capture(rank_t *rank, int calls)
{
    CUgraph graph;
    CUDA(cuStreamBeginCapture(rank->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    for (int i = 0; i < calls; i++)
        NCCL(call(rank));
    CUDA(cuStreamEndCapture(rank->stream, &graph));
    CUDA(cuGraphInstantiateWithFlags(&rank->graph, graph, 0));
    CUDA(cuGraphDestroy(graph));
}

static void report(const rank_t *rank, const char *kind, const char *buffer, const char *launch,
                   size_t bytes, double seconds, double wrong)
{
    if (rank->index)
        return;
    printf("%5d %-9s %-13s %-10s %-6s %10zu %12.2f %6.0f\n", ranks,
           as_threads ? "threads" : "processes", kind, buffer, launch, bytes, seconds * 1e6, wrong);
    fflush(stdout);
    board->any_wrong |= wrong != 0;
}

static void time_row(rank_t *rank, size_t buffer, bool in_graph, size_t bytes)
{
    size_t blocks = sends_to_each(rank->kind) || receives_from_each(rank->kind) ? ranks : 1;
    rank->count = bytes / sizeof(float) / blocks;
    batch(rank, 1);
    int calls = in_graph ? how_many(batch(rank, 2), CALLS_IN_GRAPH) : 1;
    if (in_graph)
        capture(rank, calls);
    batch(rank, 1);
    int count = how_many(batch(rank, in_graph ? 1 : 4), most_calls / calls);
    CUDA(cuMemsetD8Async((CUdeviceptr)rank->dst, 0xff, bytes, rank->stream));
    CUDA(cuStreamSynchronize(rank->stream));

    double times[BATCHES];
    for (int i = 0; i < BATCHES; i++)
        times[i] = batch(rank, count) / calls;
    ncclResult_t state;
    NCCL(ncclCommGetAsyncError(rank->comm, &state));
    NCCL(state);
    if (in_graph)
        CUDA(cuGraphExecDestroy(rank->graph));
    rank->graph = NULL;
    report(rank, kind_names[rank->kind], buffer_names[buffer], launch_names[in_graph],
           rank->count * blocks * sizeof(float), median(times, BATCHES),
           greatest(rank, (double)count_wrong(rank)));
}

/* --- One rank --- */

static void *take(const rank_t *rank, size_t buffer, size_t bytes, void **handle)
{
    void *memory = NULL;
    CUdeviceptr plain;
    if (buffer == PLAIN) {
        CUDA(cuMemAlloc(&plain, bytes));
        return (void *)plain;
    }
    NCCL(ncclMemAlloc(&memory, bytes));
    if (buffer == REGISTERED)
        NCCL(ncclCommRegister(rank->comm, memory, bytes, handle));
    else
        NCCL(ncclCommWindowRegister(rank->comm, memory, bytes, (ncclWindow_t *)handle,
                                    NCCL_WIN_COLL_SYMMETRIC));
    return memory;
}

static void give_back(const rank_t *rank, size_t buffer, void *memory, void *handle)
{
    if (buffer == PLAIN) {
        CUDA(cuMemFree((CUdeviceptr)memory));
        return;
    }
    NCCL(buffer == REGISTERED ? ncclCommDeregister(rank->comm, handle)
                              : ncclCommWindowDeregister(rank->comm, handle));
    NCCL(ncclMemFree(memory));
}

static void time_buffers(rank_t *rank, size_t buffer)
{
    size_t room = 0, unit = NCCL_WIN_REQUIRED_ALIGNMENT;
    for (unsigned i = 0; i < sizes.count; i++)
        if (room < sizes.items[i])
            room = (sizes.items[i] + unit - 1) / unit * unit;
    void *handles[2] = { NULL };
    rank->src = take(rank, buffer, room, &handles[0]);
    rank->dst = take(rank, buffer, room, &handles[1]);
    rank->host = malloc(room);
    if (!rank->host)
        err(1, "cannot allocate %zu bytes", room);
    for (size_t at = 0; at < room / sizeof(float); at++)
        rank->host[at] = at < PERIOD ? (float)input(rank->index, at) : rank->host[at - PERIOD];
    CUDA(cuMemcpyHtoDAsync((CUdeviceptr)rank->src, rank->host, room, rank->stream));
    CUDA(cuStreamSynchronize(rank->stream));

    for (unsigned kind = 0; kind < kinds.count; kind++)
        for (unsigned launch = 0; launch < launches.count; launch++)
            for (unsigned size = 0; size < sizes.count; size++) {
                rank->kind = kinds.items[kind];
                time_row(rank, buffer, launches.items[launch], sizes.items[size]);
            }
    give_back(rank, buffer, rank->src, handles[0]);
    give_back(rank, buffer, rank->dst, handles[1]);
    free(rank->host);
}

/* From before the id is made, with the driver and its context started. */
static double make_communicator(rank_t *rank)
{
    meet();
    double start = now();
    if (!rank->index)
        NCCL(ncclGetUniqueId(&board->id));
    meet();
    NCCL(ncclCommInitRank(&rank->comm, ranks, board->id, rank->index));
    return greatest(rank, now() - start);
}

static void *run_rank(void *index)
{
    rank_t rank = { (int)(intptr_t)index };
    int gpus;
    CUdevice device;
    CUcontext context;
    CUDA(cuInit(0));
    CUDA(cuDeviceGetCount(&gpus));
    CUDA(cuDeviceGet(&device, rank.index % gpus));
    CUDA(cuDevicePrimaryCtxRetain(&context, device));
    CUDA(cuCtxSetCurrent(context));
    CUDA(cuStreamCreate(&rank.stream, CU_STREAM_NON_BLOCKING));

    double times[MAX_LIST];
    report(&rank, "create", "-", "first", 0, make_communicator(&rank), 0);
    for (int i = 1; i < communicators; i++) {
        NCCL(ncclCommDestroy(rank.comm));
        times[i - 1] = make_communicator(&rank);
    }
    if (communicators > 1)
        report(&rank, "create", "-", "later", 0, median(times, communicators - 1), 0);
    for (unsigned i = 0; i < buffers.count; i++)
        time_buffers(&rank, buffers.items[i]);
    meet();
    NCCL(ncclCommDestroy(rank.comm));
    return NULL;
}

/* --- Starting --- */

static size_t parse_number(const char *text, size_t most)
{
    const char *units = "kMG";
    char *end;
    size_t number = strtoull(text, &end, 10);
    const char *unit = *end ? strchr(units, *end) : NULL;
    unsigned shift = unit ? 10 * (unit - units + 1) : 0;
    if (end[unit != NULL] || !number || number > most >> shift)
        errx(2, "'%s' is not a number from 1 to %zu", text, most);
    return number << shift;
}

/* Of sizes, if there are no names. */
static list_t parse_list(char *text, const char *const *names)
{
    list_t list = { 0 };
    for (char *word; (word = strsep(&text, ","));) {
        size_t item = names ? 0 : parse_number(word, 1ull << 36);
        while (names && names[item] && strcmp(names[item], word) != 0)
            item++;
        if ((names && !names[item]) || list.count == MAX_LIST)
            errx(2, "'%s' is unknown, or one too many\n%s", word, usage);
        list.items[list.count++] = item;
    }
    return list;
}

static void parse_options(int argc, char **argv)
{
    for (int option; (option = getopt(argc, argv, "n:tc:s:b:l:i:T:C:h")) != -1;)
        if (option == 'n')
            ranks = (int)parse_number(optarg, MAX_RANKS);
        else if (option == 't')
            as_threads = true;
        else if (option == 'c')
            kinds = parse_list(optarg, kind_names);
        else if (option == 's')
            sizes = parse_list(optarg, NULL);
        else if (option == 'b')
            buffers = parse_list(optarg, buffer_names);
        else if (option == 'l')
            launches = parse_list(optarg, launch_names);
        else if (option == 'i')
            most_calls = (int)parse_number(optarg, 1 << 20);
        else if (option == 'C')
            communicators = (int)parse_number(optarg, MAX_LIST);
        else if (option != 'T' || !((batch_seconds = strtod(optarg, NULL)) > 0))
            exit((fputs(usage, option == 'h' ? stdout : stderr), option == 'h' ? 0 : 2));
    if (optind < argc)
        errx(2, "'%s' is no option\n%s", argv[optind], usage);
}

static void run_threads(void)
{
    pthread_t threads[MAX_RANKS];
    for (intptr_t index = 0; index < ranks; index++)
        if (pthread_create(&threads[index], NULL, run_rank, (void *)index))
            errx(1, "cannot start a thread");
    for (int index = 0; index < ranks; index++)
        pthread_join(threads[index], NULL);
}

/* The first rank that fails ends this process, and with it the others. */
static void run_processes(void)
{
    for (intptr_t index = 0; index < ranks; index++) {
        pid_t pid = fork();
        if (pid < 0)
            err(1, "cannot start a process");
        if (pid == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            run_rank((void *)index);
            exit(0);
        }
    }
    for (int status; wait(&status) > 0;)
        if (status)
            errx(1, "a rank has failed");
}

int main(int argc, char **argv)
{
    parse_options(argc, argv);
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (board == MAP_FAILED)
        err(1, "cannot map memory");
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&board->barrier, &shared, ranks);

    Dl_info library = { "unknown" };
    int version;
    dladdr(dlsym(RTLD_DEFAULT, "ncclGetVersion"), &library);
    NCCL(ncclGetVersion(&version));
    printf("# library: %s (version %d)\n%5s %-9s %-13s %-10s %-6s %10s %12s %6s\n",
           library.dli_fname, version, "ranks", "as", "call", "buffers", "launch", "bytes", "us",
           "wrong");
    fflush(stdout);
    (as_threads ? run_threads : run_processes)();
    return board->any_wrong;
}
