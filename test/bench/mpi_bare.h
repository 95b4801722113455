/* What one host allows a collective on private buffers, with no library in the way: no
 * requests, no checks, no order of addition, and all ranks know what comes. MPI only introduces
 * them to each other. */
#ifndef BENCH_MPI_BARE_H
#define BENCH_MPI_BARE_H

#include "mpi_call.h"

#include <err.h>
#include <stdatomic.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

#ifdef __x86_64__
#define WIDEST_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#define RELAX() __builtin_ia32_pause()
#else
#define WIDEST_VECTORS
#define RELAX() (void)0
#endif

/* In bytes, and then in floats. */
enum { RING = 2 << 20, CACHED = 256 << 10, LINE = 64 };
enum { IN_FIRST_LINE = 14, PIECE = 8 << 10, KERNEL_PIECE = 64 << 10, MOST_BARE_RANKS = 256 };

typedef struct slot {
    _Atomic uint64_t step;
    float data[];
} slot_t;

/* Each rank writes only its own. At each step, its ring has a slot in each lane. */
typedef struct desk {
    _Alignas(128) _Atomic uint64_t met;
    _Alignas(128) _Atomic uint64_t taken; /* the step up to which it has read everyone's slots */
    _Alignas(128) pid_t pid;
    float *input, *output;
    _Alignas(4096) char ring[RING];
} desk_t;

typedef struct way {
    method_t *run;
    int parts;  /* into which a block is cut at least, so that two copies overlap */
    bool swaps; /* each pair has just two slots, and a rank next writes the one that it has read */
    bool is_binary; /* see mpi_hosts.h */
    bool merges;    /* see mpi_pipes.h */
} way_t;

static struct {
    MPI_Win window;
    desk_t *desks; /* one for each rank of this host */
    int neighbours;
    uint64_t meetings, step, free_until;
    bool swaps;
    int piece, depth, lanes, stride;
    int gap; /* floats before a slot's data: a long piece is aligned */
    float scratch[KERNEL_PIECE];
} bare;

static int least(int a, int b)
{
    return a < b ? a : b;
}

static bool gives_to(const call_t *c, int from, int to)
{
    return (!(c->flow & FROM_ROOT) || from == ROOT) && (!(c->flow & TO_ROOT) || to == ROOT) &&
           (c->kind != BCAST || to != ROOT);
}

WIDEST_VECTORS static void add(float *sum, const float *a, const float *b, int count)
{
#pragma GCC ivdep
    for (int i = 0; i < count; i++)
        sum[i] = a[i] + b[i];
}

static void copy(float *to, const float *from, int count)
{
    if (count > 0)
        memcpy(to, from, count * sizeof(float));
}

static void meet(const call_t *unused)
{
    (void)unused;
    atomic_store_explicit(&bare.desks[me].met, ++bare.meetings, memory_order_release);
    for (int late = 1; late; late ? RELAX() : (void)0) {
        late = 0;
        for (int rank = 0; rank < ranks; rank++)
            late |= bare.desks[rank].met < bare.meetings;
    }
}

/* --- Two copies, through rings --- */

static slot_t *slot_of(int rank, int lane, uint64_t step)
{
    bool is_swapped = bare.swaps && step & 1;
    size_t index = bare.swaps
                       ? (size_t)(is_swapped ? rank : lane)
                       : (step & (bare.depth - 1)) * bare.lanes + (bare.lanes > 1 ? lane : 0);
    return (slot_t *)(bare.desks[is_swapped ? lane : rank].ring + index * bare.stride);
}

static float *data_of(int rank, int lane, uint64_t step)
{
    return slot_of(rank, lane, step)->data + bare.gap;
}

/* The line that the reader watches is written last. */
static void put(int lane, uint64_t step, const float *data, int count)
{
    while (!bare.swaps && step > bare.free_until) {
        bare.free_until = UINT64_MAX;
        for (int rank = 0; rank < ranks; rank++) {
            uint64_t until = bare.desks[rank].taken + bare.depth;
            bare.free_until = until < bare.free_until ? until : bare.free_until;
        }
    }
    float *to = data_of(me, lane, step);
    int head = IN_FIRST_LINE - bare.gap;
    copy(to + head, data + head, count - head);
    copy(to, data, least(count, head));
    atomic_store_explicit(&slot_of(me, lane, step)->step, step, memory_order_release);
}

/* Watches the first `senders` ranks at once, so that their lines travel together. */
static void await(int senders, bool own_lanes, uint64_t step)
{
    for (int late = 1; late; late ? RELAX() : (void)0) {
        late = 0;
        for (int rank = 0; rank < senders; rank++)
            late |= rank != me && slot_of(rank, own_lanes ? rank : me, step)->step != step;
    }
}

static void finish_step(void)
{
    if ((++bare.step & (bare.depth / 4 - 1)) == 0 && !bare.swaps)
        atomic_store_explicit(&bare.desks[me].taken, bare.step, memory_order_release);
}

static void add_slots(float *sum, const float *own, uint64_t step, int count)
{
    for (int i = 1; i < ranks; i++)
        add(sum, i == 1 ? own : sum, data_of((me + i) % ranks, me, step), count);
}

static void put_piece(const call_t *c, uint64_t step, int at)
{
    for (int i = 1; i < ranks; i++) {
        int to = me + i - (me + i < ranks ? 0 : ranks);
        if (gives_to(c, me, to)) {
            put(to, step, c->input + c->sent_at[to] + at, least(c->sent[to] - at, bare.piece));
            if (bare.lanes == 1)
                return;
        }
    }
}

static void get_piece(const call_t *c, uint64_t step, int at)
{
    const float *own = c->input + c->sent_at[me] + at;
    int senders = c->flow & FROM_ROOT ? 1 : ranks;
    await(senders, false, step);
    if (c->flow & SUMS)
        add_slots(c->output + at, own, step, least(c->received[me] - at, bare.piece));
    for (int from = 0; !(c->flow & SUMS) && from < senders; from++)
        copy(c->output + c->received_at[from] + at, from == me ? own : data_of(from, me, step),
             least(c->received[from] - at, bare.piece));
}

static int longest_block(const call_t *c)
{
    return c->block + (c->flow & UNEVEN ? c->block / 4 : 0);
}

/* Everyone publishes what it gives, in a ring a piece ahead of reading what it gets. */
static void by_slots(const call_t *c)
{
    int ahead = !bare.swaps;
    if (ahead)
        put_piece(c, bare.step + 1, 0);
    for (int at = 0, end = longest_block(c); at < end; at += bare.piece) {
        if (at + ahead * bare.piece < end)
            put_piece(c, bare.step + 1 + ahead, at + ahead * bare.piece);
        if (c->output_count)
            get_piece(c, bare.step + 1, at);
        finish_step();
    }
}

/* Each rank sums one slice of everyone's input, and publishes that. */
static void by_slices(const call_t *c)
{
    for (int at = 0; at < c->block; at += ranks * bare.piece) {
        int left = c->block - at, slice = least((left + ranks - 1) / ranks, bare.piece);
        int own = me * slice, count = least(left - own, slice);
        for (int i = 1, to; to = (me + i) % ranks, i < ranks; i++)
            put(to, bare.step + 1, c->input + at + (ptrdiff_t)to * slice,
                least(left - to * slice, slice));
        await(ranks, false, bare.step + 1);
        add_slots(c->output + at + own, c->input + at + own, bare.step + 1, count);
        if (bare.swaps)
            finish_step();
        for (int to = 0; to < ranks; to++)
            if (bare.swaps ? to != me : to == me)
                put(to, bare.step + 1, c->output + at + own, count);
        if (c->output_count)
            await(ranks, !bare.swaps, bare.step + 1);
        for (int i = 1, from; from = (me + i) % ranks, c->output_count && i < ranks; i++)
            copy(c->output + at + (ptrdiff_t)from * slice,
                 data_of(from, bare.swaps ? me : from, bare.step + 1),
                 least(left - from * slice, slice));
        finish_step();
    }
}

static void shape_rings(const call_t *c, const way_t *way)
{
    bool is_sliced = way->run == by_slices;
    int parts = way->parts * (is_sliced ? ranks : 1);
    bare.piece =
        least((longest_block(c) + parts - 1) / parts, least(PIECE / way->parts, 8 * PIECE / ranks));
    bare.swaps = way->swaps;
    bare.gap = bare.piece > 256 ? IN_FIRST_LINE : 0;
    bare.lanes = is_sliced || bare.swaps || c->flow & SPREADS ? ranks : 1;
    bare.stride =
        (int)(sizeof(slot_t) + (bare.gap + bare.piece) * sizeof(float) + LINE - 1) / LINE * LINE;
    bare.depth = 4;
    while (bare.depth < 256 && 2 * bare.depth * bare.lanes * bare.stride <= CACHED)
        bare.depth *= 2;
    meet(c);
    memset(bare.desks[me].ring, 0, (size_t)bare.depth * bare.lanes * bare.stride);
    bare.desks[me].taken = bare.step = bare.free_until = 0;
    meet(c);
}

/* --- One copy, by the kernel --- */

static void cross(bool reads, float *here, int rank, float *there, int count)
{
    struct iovec local = { here, count * sizeof(float) }, remote = { there, local.iov_len };
    pid_t pid = bare.desks[rank].pid;
    if (count > 0 &&
        (reads ? process_vm_readv : process_vm_writev)(pid, &local, 1, &remote, 1, 0) < 0)
        err(1, "cannot copy between processes");
}

static void sum_by_kernel(const call_t *c)
{
    bool spreads = c->flow & SPREADS;
    int slice = (c->block + ranks - 1) / ranks, start = spreads ? c->sent_at[me] : me * slice;
    int end = spreads ? start + c->sent[me] : least(start + slice, c->block);
    for (int at = start; at < end; at += KERNEL_PIECE) {
        int count = least(end - at, KERNEL_PIECE);
        float *sum = c->output + at - (spreads ? start : 0);
        for (int i = 1, from; from = (me + i) % ranks, i < ranks; i++) {
            cross(true, i == 1 ? sum : bare.scratch, from, bare.desks[from].input + at, count);
            add(sum, sum, i == 1 ? c->input + at : bare.scratch, count);
        }
        for (int i = 1, to; to = (me + i) % ranks, !spreads && i < ranks; i++)
            if (gives_to(c, me, to))
                cross(false, sum, to, bare.desks[to].output + at, count);
    }
}

/* A root that has nothing else to do copies its share of a broadcast. */
static void copy_by_kernel(const call_t *c)
{
    int share = c->kind == BCAST ? c->block / ranks : 0;
    if (gives_to(c, me, me))
        copy(c->output + c->received_at[me], c->input + c->sent_at[me], c->sent[me]);
    for (int i = 1, rank; rank = (me + i) % ranks, i < ranks; i++) {
        const desk_t *desk = &bare.desks[rank];
        if (gives_to(c, me, rank))
            cross(false, c->input, rank, desk->output + place_between(c, me, rank),
                  c->flow & TO_ROOT ? c->sent[rank] : share);
        if (gives_to(c, rank, me) && !(c->flow & TO_ROOT))
            cross(true, c->output + c->received_at[rank] + share, rank,
                  desk->input + start_between(c, rank, me) + share, c->received[rank] - share);
    }
}

static void by_kernel(const call_t *c)
{
    meet(c);
    (c->flow & SUMS ? sum_by_kernel : copy_by_kernel)(c);
    meet(c);
}

/* --- What the benchmark calls --- */

/* Gives the ranks of each host their desks. */
static void bare_open(call_t *c)
{
    MPI_Comm host;
    int place, unit;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &bare.neighbours);
    MPI_Comm_rank(host, &place);
    int first = me, count = bare.neighbours;
    MPI_Bcast(&first, 1, MPI_INT, 0, host);
    MPI_Bcast(&count, 1, MPI_INT, 0, WORLD);
    int is_odd = count != bare.neighbours || me != first + place;
    MPI_Allreduce(MPI_IN_PLACE, &is_odd, 1, MPI_INT, MPI_LOR, WORLD);
    if (ranks < 2 || ranks > MOST_BARE_RANKS || is_odd)
        quit(2, "mpi_collectives: -f needs 2 to %d ranks, and on each host as many, adjacent\n",
             MOST_BARE_RANKS);
    char *base;
    MPI_Aint size = (MPI_Aint)((count + 1) * sizeof(desk_t));
    MPI_Win_allocate_shared(place ? 0 : size, 1, MPI_INFO_NULL, host, &base, &bare.window);
    MPI_Win_shared_query(bare.window, 0, &size, &unit, &base);
    MPI_Comm_free(&host);
    bare.desks = (desk_t *)(base + -(uintptr_t)base % _Alignof(desk_t));
    desk_t *own = memset(&bare.desks[place], 0, sizeof *own);
    own->pid = getpid();
    own->input = c->input;
    own->output = c->output;
    prctl(PR_SET_PTRACER, getppid()); /* under Yama, lets the other ranks copy */
    MPI_Barrier(WORLD);
}

static const way_t bare_ways[] = {
    { meet },
    { by_kernel },
    { by_slots, 1 },
    { by_slots, 4 },
    { by_slots, 1, true },
    { by_slices, 1 },
    { by_slices, 1, true },
};

/* Whether it can carry the call, and has a chance of being the quickest. */
static bool suits(const call_t *c, const way_t *way)
{
    bool is_sum = (c->flow & (SUMS | SPREADS)) == SUMS, has_root = c->flow & (FROM_ROOT | TO_ROOT);
    if (c->flow & EMPTY)
        return way->run == meet;
    if ((way->swaps && has_root) || (way->parts > 1 && (!has_root || c->block <= 512)))
        return false;
    if (way->run == by_slots)
        return !is_sum || ranks == 2 || c->block <= PIECE;
    if (way->run == by_slices)
        return is_sum && c->block >= 2 * ranks;
    return way->run == by_kernel && c->block >= 2048;
}

/* Makes `way` carry the call from now on, if it suits. */
static bool bare_choose(call_t *c, const way_t *way)
{
    if (!suits(c, way))
        return false;
    c->run = way->run;
    if (way->parts)
        shape_rings(c, way);
    return true;
}

static void bare_close(void)
{
    if (bare.desks)
        MPI_Win_free(&bare.window);
}

#endif
