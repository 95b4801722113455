/* What this machine allows a collective between hosts, each of which has as many adjacent ranks.
 *
 * Most methods take a rank as a number whose lowest digit is its place on its host. They have a
 * round for each digit, among the ranks that differ only there. The host is either one digit, or
 * several binary ones. A digit is named by its `unit`. */
#ifndef BENCH_MPI_HOSTS_H
#define BENCH_MPI_HOSTS_H

#include "mpi_pipes.h"

/* Floats by which hosts_open() moves the buffers on. Some of AMD's processors copy slowly between
 * nearly the same offsets in two pages, and a socket's buffers start at 0, and malloc's at 16. */
enum { SKEW = 256 };
enum { MOST_MERGED = 1024 };                   /* floats */
enum { TURN = LONGEST_WRITE / sizeof(float) }; /* the floats of a block that move at a time */

static struct {
    bool is_binary;
    float *memory, *inbox, *work;
} net;

static runs_t plain(float *at, int count)
{
    return (runs_t){ at, count, 1 };
}

static int radix(int unit)
{
    if (unit < bare.neighbours)
        return bare.neighbours;
    return net.is_binary && ranks / unit % 2 == 0 ? 2 : ranks / unit;
}

/* The rank whose digit is so much higher, counted around. */
static int mate(int unit, int higher)
{
    int digit = me / unit % radix(unit);
    return me + ((digit + higher) % radix(unit) - digit) * unit;
}

/* Every block goes straight to its rank. */
static void straight(const call_t *c)
{
    float *own = c->input + c->sent_at[me];
    int count = c->received[me];
    for (int i = 1, rank; rank = (me + ranks - i) % ranks, i < ranks; i++) {
        if (gives_to(c, me, rank))
            give(rank, plain(c->input + c->sent_at[rank], c->sent[rank]));
        float *place = c->flow & SUMS && i > 1 ? net.inbox + (ptrdiff_t)(i - 2) * count
                                               : c->output + c->received_at[rank];
        if (gives_to(c, rank, me))
            take(rank, plain(place, c->received[rank]));
    }
    finish_messages();
    for (int i = 1; c->flow & SUMS && c->output_count && i < ranks; i++)
        add(c->output, c->output, i > 1 ? net.inbox + (ptrdiff_t)(i - 2) * count : own, count);
    if (!(c->flow & SUMS) && gives_to(c, me, me))
        copy(c->output + c->received_at[me], own, count);
}

/* A rank hangs from the first of its host, and that of host h from rank h - 1. So no rank has more
 * than one child on another host. */
static int parent_of(int rank)
{
    return rank % bare.neighbours ? rank - rank % bare.neighbours : rank / bare.neighbours - 1;
}

static void by_tree(const call_t *c)
{
    for (int at = 0; at < c->block; at += TURN) {
        int count = least(c->block - at, TURN);
        float *held = (me == ROOT || c->flow & SUMS ? c->input : c->output) + at;
        float *sum = me == ROOT ? c->output + at : net.work;
        if (me != ROOT && c->flow & FROM_ROOT)
            take(parent_of(me), plain(held, count));
        finish_messages();
        for (int child = me + 1; child < ranks; child++) {
            if (parent_of(child) == me && c->flow & FROM_ROOT) {
                give(child, plain(held, count));
            } else if (parent_of(child) == me) {
                take(child, plain(net.inbox, count));
                finish_messages();
                add(sum, held, net.inbox, count);
                held = sum;
            }
        }
        if (me != ROOT && c->flow & TO_ROOT)
            give(parent_of(me), plain(held, count));
        finish_messages();
    }
}

/* In each round a rank sends all that it has summed. A barrier sends one float. */
static void by_wholes(const call_t *c)
{
    int count = c->block ? c->block : 1;
    for (int unit = 1; unit < ranks; unit *= radix(unit)) {
        float *held = unit == 1 ? c->input : c->output;
        for (int i = 1; i < radix(unit); i++) {
            give(mate(unit, i), plain(held, count));
            take(mate(unit, radix(unit) - i), plain(net.inbox + (ptrdiff_t)(i - 1) * count, count));
        }
        finish_messages();
        for (int i = 1; i < radix(unit); i++, held = c->output)
            add(c->output, held, net.inbox + (ptrdiff_t)(i - 1) * count, count);
    }
}

/* The same `count` floats of each block of a buffer. */
typedef struct turn {
    int block, at, count;
} turn_t;

/* Those of the blocks whose numbers end in the same digits as `rank`, below `period`. */
static runs_t share(float *buffer, const turn_t *turn, int rank, int period)
{
    return (runs_t){ buffer + (ptrdiff_t)(rank % period) * turn->block + turn->at, turn->count,
                     ranks / period, period * turn->block };
}

/* Leaves each rank with its own block of the sum, or of the root's buffer. */
static void deal_shares(const call_t *c, const turn_t *turn, float *buffer)
{
    for (int unit = 1, period; period = unit * radix(unit), unit < ranks; unit = period) {
        float *held = unit == 1 ? c->input : buffer;
        runs_t own = share(held, turn, me, period), sum = share(buffer, turn, me, period);
        runs_t in = { net.inbox, own.count, own.runs, own.count };
        if (period == ranks && c->flow & SPREADS)
            sum.at = c->output + turn->at;
        for (int i = 1; i < radix(unit); i++, in.at += (ptrdiff_t)in.runs * in.step) {
            int to = mate(unit, i), from = mate(unit, radix(unit) - i);
            if (c->flow & SUMS || me < unit)
                give(to, share(held, turn, to, period));
            if (c->flow & SUMS || from < unit)
                take(from, c->flow & SUMS ? in : sum);
        }
        finish_messages();
        for (ptrdiff_t i = 0; c->flow & SUMS && net.inbox + i * in.step < in.at; i++) {
            ptrdiff_t at = i % own.runs * own.step;
            add(sum.at + at, (i < own.runs ? own : sum).at + at, net.inbox + i * in.step, in.count);
        }
    }
}

static bool lacks_shares(const call_t *c, int rank, int unit)
{
    return c->flow & TO_ROOT ? rank < unit : !(c->flow & FROM_ROOT) || rank >= unit;
}

/* The way back, from the highest digit down to that of `unit`. */
static void collect_shares(const call_t *c, const turn_t *turn, float *buffer, int unit)
{
    int period = unit * radix(unit);
    if (period < ranks)
        collect_shares(c, turn, buffer, period);
    for (int i = 1; i < radix(unit); i++) {
        int to = mate(unit, i), from = mate(unit, radix(unit) - i);
        if (lacks_shares(c, to, unit))
            give(to, share(buffer, turn, me, period));
        if (lacks_shares(c, me, unit))
            take(from, share(buffer, turn, from, period));
    }
    finish_messages();
}

/* The last block of a cut buffer may reach into the room behind it. */
static void by_shares(const call_t *c)
{
    turn_t turn = { c->flow & (SPREADS | COLLECTS) ? c->block : (c->block + ranks - 1) / ranks };
    float *buffer = c->flow & SPREADS ? net.work : c->output;
    if (c->flow & FROM_ROOT && me == ROOT)
        buffer = c->input;
    for (; turn.count = least(turn.block - turn.at, TURN), turn.count > 0; turn.at += TURN) {
        if (c->flow & COLLECTS)
            copy(share(buffer, &turn, me, ranks).at, c->input + turn.at, turn.count);
        else
            deal_shares(c, &turn, buffer);
        if (!(c->flow & SPREADS))
            collect_shares(c, &turn, buffer, 1);
    }
}

/* An all-to-all. In each round, a block goes to the rank that has its receiver's digit. */
static void by_relay(const call_t *c)
{
    float *held = c->input;
    for (int unit = 1, period; period = unit * radix(unit), unit < ranks; unit = period) {
        float *next = period == ranks ? c->output : held == net.work ? net.inbox : net.work;
        const turn_t turn = { unit * c->block, 0, unit * c->block };
        for (int i = 0; i < radix(unit); i++) {
            int peer = mate(unit, i);
            runs_t out = share(held, &turn, peer / unit, radix(unit));
            runs_t in = share(next, &turn, peer / unit, radix(unit));
            in.runs = out.runs = ranks / period;
            for (ptrdiff_t run = 0; i == 0 && run < in.runs; run++)
                copy(in.at + run * in.step, out.at + run * in.step, in.count);
            if (i > 0) {
                give(peer, out);
                take(peer, in);
            }
        }
        finish_messages();
        held = next;
    }
}

static void hosts_open(call_t *c, size_t room)
{
    c->input += SKEW;
    c->output += SKEW;
    /* Each holds a buffer, or a turn of each rank. */
    size_t each = room / LINE * LINE / sizeof(float) + (size_t)ranks * TURN;
    net.memory = malloc((SKEW + 2 * each) * sizeof(float));
    if (!net.memory)
        errx(1, "no memory for the floors");
    net.inbox = net.memory + SKEW;
    net.work = net.inbox + each;
    connect_hosts();
}

static const way_t hosts_ways[] = {
    { straight },
    { by_tree },
    { straight, .merges = true },
    { by_tree, .merges = true },
    { by_wholes },
    { by_wholes, .is_binary = true },
    { by_shares },
    { by_shares, .is_binary = true },
    { by_relay },
    { by_relay, .is_binary = true },
};

static bool suits_hosts(const call_t *c, const way_t *way)
{
    int hosts = ranks / bare.neighbours;
    bool is_cut = !(c->flow & (SPREADS | COLLECTS | EMPTY));
    if (way->is_binary && (hosts == 2 || hosts % 2))
        return false;
    if (way->merges && (!(c->flow & (FROM_ROOT | TO_ROOT)) || c->block > MOST_MERGED))
        return false;
    if (way->run == straight)
        return !(c->flow & EMPTY) && (!is_cut || ranks == 2 || c->block <= PIECE);
    if (way->run == by_tree)
        return c->kind == BCAST || c->kind == REDUCE;
    if (way->run == by_wholes)
        return c->kind == BARRIER || (c->kind == ALLREDUCE && c->block <= TURN);
    if (way->run == by_shares)
        return is_cut ? c->block >= ranks : c->kind == ALLGATHER || c->kind == REDUCE_SCATTER_BLOCK;
    return c->kind == ALLTOALL && ranks > 2 && c->block <= TURN;
}

/* Makes `way` carry the call from now on, if it suits. */
static bool hosts_choose(call_t *c, const way_t *way)
{
    if (!suits_hosts(c, way))
        return false;
    c->run = way->run;
    net.is_binary = way->is_binary;
    set_merging(way->merges);
    return true;
}

#endif
