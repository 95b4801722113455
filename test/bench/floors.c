/* What this machine allows two processes with no library in the way: no matching, no requests,
 * and both know what comes. A row is the time of the quickest method. */
#include "tools/perf/buffer.h"
#include "tools/perf/cli.h"
#include "tools/perf/job.h"
#include "ucs/clock.h"
#include "ucs/cpu.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

enum { RING = 256 << 10, PIECE = 16 << 10, BURST = 64 << 10, MOST_MERGED = 128 };

typedef struct line {
    _Alignas(128) _Atomic uint64_t value;
} line_t;

/* Each rank writes only its own. A slot of the ring starts with the number of its piece. */
static struct {
    line_t taken, halves;
    pid_t pid;
    _Alignas(4096) char ring[RING];
} * shared;

static const char *const transports[] = { "shm", "tcp" };
static perf_sizes_t sizes;
static uint64_t budget = 10 * UCS_MSEC;
static unsigned over_tcp;
static bool one_sided;

static unsigned me;
static int connection;
static char *out, *in; /* at the same addresses in both ranks */
static char *mapped;   /* shared, and holds what `out` does */
static size_t size;

/* Each of these moves `count` messages, all from one rank or from the two in turns. */
typedef void method_t(uint64_t count, bool alternates);

static bool receives(uint64_t message, bool alternates)
{
    return me != (alternates && message % 2);
}

typedef struct cursor {
    char *ring;
    size_t at, stride;
    uint64_t pieces, limit; /* so far, and before the other rank must be asked or told */
} cursor_t;

static _Atomic uint64_t *next_slot(cursor_t *cursor)
{
    char *slot = cursor->ring + cursor->at;
    cursor->at = cursor->at + 2 * cursor->stride > RING ? 0 : cursor->at + cursor->stride;
    cursor->pieces++;
    return (_Atomic uint64_t *)slot;
}

/* Two copies, one by each core, in pieces that overlap. A short message is part of a cache line. */
static void through_ring(uint64_t count, bool alternates)
{
    size_t length = size, piece = ucs_min(length, ucs_min(ucs_max(length / 4, 1024), PIECE));
    size_t stride = ucs_align_up(sizeof(uint64_t) + piece, alternates || piece > 24 ? 64 : 16);
    uint64_t slots = RING / stride;
    cursor_t writer = { shared[me].ring, 0, stride }, reader = { shared[!me].ring, 0, stride };
    for (uint64_t i = 0; i < count; i++)
        for (size_t at = 0; at == 0 || at < length; at += ucs_max(piece, 1))
            if (receives(i, alternates)) {
                _Atomic uint64_t *slot = next_slot(&reader);
                while (atomic_load_explicit(slot, memory_order_acquire) != reader.pieces)
                    ucs_cpu_relax();
                memcpy(in + at, slot + 1, ucs_min(piece, length - at));
                if (reader.pieces > reader.limit) {
                    atomic_store_explicit(&shared[me].taken.value, reader.pieces,
                                          memory_order_release);
                    reader.limit = reader.pieces + slots / 4;
                }
            } else {
                while (writer.pieces == writer.limit)
                    writer.limit = atomic_load(&shared[!me].taken.value) + slots;
                _Atomic uint64_t *slot = next_slot(&writer);
                memcpy(slot + 1, out + at, ucs_min(piece, length - at));
                atomic_store_explicit(slot, writer.pieces, memory_order_release);
            }
}

/* One copy by the kernel, half on each core. */
static void by_halves(uint64_t count, bool alternates)
{
    for (uint64_t i = 0; i < count; i++) {
        bool reads = receives(i, alternates);
        size_t start = reads ? size / 2 : 0, length = reads ? size - start : size / 2;
        struct iovec from = { out + start, length }, to = { in + start, length };
        if ((reads ? process_vm_readv(shared[!me].pid, &to, 1, &from, 1, 0)
                   : process_vm_writev(shared[!me].pid, &from, 1, &to, 1, 0)) < 0)
            perf_die("cannot copy between processes: %s", strerror(errno));
        atomic_store_explicit(&shared[me].halves.value, i + 1, memory_order_release);
        while (alternates && atomic_load(&shared[!me].halves.value) <= i)
            ucs_cpu_relax();
    }
}

/* Short messages of a stream share a system call, and long ones go in pieces that overlap. */
static void through_socket(uint64_t count, bool alternates)
{
    size_t each = ucs_max(size, 1);
    uint64_t merged = alternates ? 1 : ucs_max(ucs_min(BURST / each, MOST_MERGED), 1);
    for (uint64_t i = 0; i < count; i += merged)
        for (size_t at = 0, length = ucs_min(merged, count - i) * each; at < length;) {
            ssize_t done =
                receives(i, alternates)
                    ? recv(connection, in + at, length - at, MSG_DONTWAIT)
                    : send(connection, out + at, ucs_min(length - at, 4 * BURST), MSG_DONTWAIT);
            if (done == 0 || (done < 0 && errno != EAGAIN))
                perf_die("the connection failed");
            at += ucs_max(done, 0);
        }
}

/* In these two, rank 1 works alone on memory that both have mapped. */
static void from_mapping(uint64_t count, bool alternates)
{
    (void)alternates;
    for (uint64_t i = 0; me && i < count; i++) {
        memcpy(in, mapped, size);
        atomic_signal_fence(memory_order_seq_cst);
    }
}

static void add_in_mapping(uint64_t count, bool alternates)
{
    (void)alternates;
    for (uint64_t i = 0; me && i < count; i++)
        if (atomic_fetch_add(&shared[0].halves.value, 1) != i)
            perf_die("an atomic addition is wrong");
}

typedef struct trial {
    method_t *method;
    bool alternates;
} trial_t;

static uint64_t run(void *argument, uint64_t count)
{
    const trial_t *trial = argument;
    memset(shared[me].ring, 0, RING);
    shared[me].taken.value = shared[me].halves.value = 0;
    perf_job_barrier();
    uint64_t since = ucs_now();
    trial->method(count << trial->alternates, trial->alternates);
    uint64_t time = ucs_now() - since;
    perf_job_barrier();
    return time;
}

static double measure(trial_t trial)
{
    memset(in, 0, size);
    bool is_long = size > 16 << 20;
    uint64_t count = is_long ? 1 : perf_job_calibrate(run, &trial, budget / 2), time = UINT64_MAX;
    for (int left = is_long ? 1 : 3; left > 0; left--) {
        uint64_t own = perf_job_max(run(&trial, count));
        time = ucs_min(time, own);
    }
    if ((me || trial.alternates) && memcmp(in, out, size) != 0)
        perf_die("a message of %zu bytes is wrong", size);
    return (double)time / (count << trial.alternates);
}

static void report(const char *test, size_t bytes, double time)
{
    if (me)
        printf("%s,%zu,%.6f\n", test, bytes, time / 1e3);
}

/* Of private buffers. The kernel needs no word from their owner, and a ring or socket does. */
static double measure_private(bool alternates, double request)
{
    double time =
        request + measure((trial_t){ over_tcp ? through_socket : through_ring, alternates });
    double other = over_tcp || size < 4096 ? time : measure((trial_t){ by_halves, alternates });
    return ucs_min(time, other);
}

static void report_one_sided(void)
{
    size = 0;
    const double request = measure_private(true, 0);
    if (!over_tcp)
        report("atomic", sizeof(uint64_t), measure((trial_t){ add_in_mapping }));
    for (size_t i = 0; i < sizes.count; i++) {
        size = sizes.bytes[i];
        report("fetch", size, measure_private(true, request));
        if (!over_tcp)
            report("copy", size, measure((trial_t){ from_mapping }));
    }
}

static bool spin(void)
{
    return true;
}

static void connect_ranks(int listener)
{
    struct sockaddr_in address;
    getsockname(listener, (struct sockaddr *)&address, &(socklen_t){ sizeof address });
    connection = me ? socket(AF_INET, SOCK_STREAM, 0) : accept(listener, NULL, NULL);
    if (connection < 0 || (me && connect(connection, (struct sockaddr *)&address, sizeof address)))
        perf_die("cannot connect: %s", strerror(errno));
    setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    setsockopt(connection, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno")); /* never paces */
}

int main(int argc, char **argv)
{
    static const perf_option_t options[] = {
        { 'x', "transport", "NAME", "shm (default) or tcp", .choice = &over_tcp,
          .names = { PERF_ROWS(transports) } },
        { 's', "sizes", "LIST", "as in ucx_perftest (8)", .sizes = &sizes },
        { 'm', "time", "SECONDS", "how long to time each method (0.01)", .nanoseconds = &budget },
        { '1', "one-sided", NULL, "also a fetch, and a copy and an atomic in mapped memory",
          .flag = &one_sided },
        { 0 }
    };
    if (perf_parse(&(perf_cli_t){ "Usage: floors [OPTION]...\n", options }, NULL, argc, argv) <
        argc)
        perf_refuse("unexpected '%s'", argv[argc - 1]);
    if (!sizes.count)
        perf_sizes_add(&sizes, 8, 8, 2, 0);
    struct sockaddr_in loopback = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    shared =
        mmap(NULL, 2 * sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    mapped =
        mmap(NULL, sizes.largest + 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED || mapped == MAP_FAILED ||
        bind(listener, (struct sockaddr *)&loopback, sizeof loopback) || listen(listener, 1))
        perf_die("cannot prepare the ranks' meeting: %s", strerror(errno));
    perf_buffer_t source = perf_buffer_alloc(UCS_MEMORY_TYPE_HOST, sizes.largest + 2 * BURST);
    perf_buffer_t target = perf_buffer_alloc(UCS_MEMORY_TYPE_HOST, source.size);
    /* Some of AMD's processors copy slowly between nearly the same offsets in two pages, and the
     * kernel's buffers start at 0. */
    out = (char *)source.data + 1024;
    in = (char *)target.data + 1024;

    perf_job_fork(2);
    perf_job_place(NULL, 1, UCS_MEMORY_TYPE_HOST);
    perf_job.progress = spin;
    shared[me = perf_job.rank].pid = getpid();
    prctl(PR_SET_PTRACER, getppid()); /* under Yama, lets the other rank copy */
    perf_buffer_fill(&source, 0, source.size, "Seventeen letters", 17);
    if (one_sided && !me)
        memcpy(mapped, out, sizes.largest);
    connect_ranks(listener);
    if (me)
        puts("test,bytes,time_us");
    for (size_t i = 0; i < 2 * sizes.count; i++) {
        bool alternates = i < sizes.count;
        size = sizes.bytes[i % sizes.count];
        report(alternates ? "latency" : "stream", size, measure_private(alternates, 0));
    }
    if (one_sided)
        report_one_sided();
    perf_buffer_free(&source);
    perf_buffer_free(&target);
    return perf_job_finish(EXIT_SUCCESS);
}
