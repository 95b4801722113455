/* MPI's collectives, blocking and not, on several communicators, and what surrounds them. */
#include "mpi_check.h"

#include <complex.h>

enum { MOST_RANKS = 16 };

/* The communicator under test, and whether its calls block. */
static MPI_Comm comm;
static int rank, size;
static bool blocking;

#define CALL(name, nonblocking_name, ...)                                                          \
    do {                                                                                           \
        MPI_Request request = MPI_REQUEST_NULL;                                                    \
        blocking ? MPI_##name(__VA_ARGS__, comm)                                                   \
                 : MPI_##nonblocking_name(__VA_ARGS__, comm, &request);                            \
        MPI_Wait(&request, MPI_STATUS_IGNORE);                                                     \
    } while (0)

/* Element `index` of what one rank has for another. */
static int value(int from, int to, int index)
{
    return (from + 1) * (index % 1009 + 1) + to * 100000;
}

static int sum(int to, int index)
{
    return size * (size + 1) / 2 * (index % 1009 + 1) + size * to * 100000;
}

/* A buffer with a block for each rank. Uneven ones have an empty block, and lie in reverse, at
 * negative displacements. */
typedef struct blocks {
    int *memory, *data, counts[MOST_RANKS], starts[MOST_RANKS];
} blocks_t;

static blocks_t make_blocks(int count, bool uneven, int turn)
{
    blocks_t blocks = { zeroed(sizeof(int) * 2 * count * size) };
    blocks.data = blocks.memory + (uneven ? 2 * count * (size - 1) : 0);
    for (int peer = 0; peer < size; peer++) {
        blocks.counts[peer] = uneven ? count * ((peer + turn) % 3) : count;
        blocks.starts[peer] = uneven ? -2 * count * peer : count * peer;
    }
    return blocks;
}

static int *put(int *data, int count, int from, int to)
{
    for (int i = 0; i < count; i++)
        data[i] = value(from, to, i);
    return data;
}

/* These clear what they have checked. */
static void expect(int *data, int count, int from, int to)
{
    for (int i = 0; i < count; data[i++] = 0)
        CHECK(data[i] == value(from, to, i));
}

static void expect_sum(int *data, int count, int to)
{
    for (int i = 0; i < count; data[i++] = 0)
        CHECK(data[i] == sum(to, i));
}

static void expect_from_each(const blocks_t *blocks, int to)
{
    for (int peer = 0; peer < size; peer++)
        expect(blocks->data + blocks->starts[peer], blocks->counts[peer], peer, to);
}

static void reduce(int count, bool in_place)
{
    int *in = zeroed(sizeof(int) * 2 * count * size), *out = zeroed(sizeof(int) * 2 * count * size);
    int *input = in_place ? out : in, root = size - 1;
    const void *source = in_place ? MPI_IN_PLACE : in;

    put(input, count, rank, 0);
    CALL(Allreduce, Iallreduce, source, out, count, MPI_INT, MPI_SUM);
    expect_sum(out, count, 0);

    put(input, count, rank, 0);
    CALL(Reduce, Ireduce, rank == root ? source : input, rank == root ? out : NULL, count, MPI_INT,
         MPI_SUM, root);
    expect_sum(out, rank == root ? count : 0, 0);

    for (int peer = 0; peer < size; peer++)
        put(input + peer * count, count, rank, peer);
    CALL(Reduce_scatter_block, Ireduce_scatter_block, source, out, count, MPI_INT, MPI_SUM);
    expect_sum(out, count, rank);

#ifdef MPICH /* it keeps the next call in place to itself, and aborts where blocks overlap */
    source = input = in;
#endif
    int counts[MOST_RANKS];
    for (int peer = 0, start = 0; peer < size; start += counts[peer++])
        put(input + start, counts[peer] = count * (peer % 3), rank, peer);
    int *share = counts[rank] || source == MPI_IN_PLACE ? out : NULL;
    CALL(Reduce_scatter, Ireduce_scatter, source, share, counts, MPI_INT, MPI_SUM);
    expect_sum(out, counts[rank], rank);
    free(in);
    free(out);
}

static void gather(int count, bool in_place, bool uneven)
{
    blocks_t all = make_blocks(count, uneven, 0);
    int own = all.counts[rank], root = size / 2, *in = zeroed(sizeof(int) * own);
    int *input = in_place ? all.data + all.starts[rank] : in;
    const void *source = in_place ? MPI_IN_PLACE : in;

    put(input, own, rank, 0);
    if (uneven)
        CALL(Allgatherv, Iallgatherv, source, own, MPI_INT, all.data, all.counts, all.starts,
             MPI_INT);
    else
        CALL(Allgather, Iallgather, source, own, MPI_INT, all.data, own, MPI_INT);
    expect_from_each(&all, 0);

    put(input, own, rank, 0);
    source = rank == root ? source : input;
    if (uneven)
        CALL(Gatherv, Igatherv, source, own, MPI_INT, all.data, all.counts, all.starts, MPI_INT,
             root);
    else
        CALL(Gather, Igather, source, own, MPI_INT, all.data, own, MPI_INT, root);
    if (rank == root)
        expect_from_each(&all, 0);
    free(all.memory);
    free(in);
}

static void scatter(int count, bool in_place, bool uneven)
{
    blocks_t out = make_blocks(count, uneven, rank), in = make_blocks(count, uneven, rank);
    int own = uneven ? count * (rank % 3) : count;
    for (int peer = 0; peer < size; peer++)
        put(in.data + in.starts[peer], in.counts[peer], rank, peer);

    bool stays = in_place && rank == 0;
    void *target = stays ? MPI_IN_PLACE : out.data;
    if (uneven)
        CALL(Scatterv, Iscatterv, in.data, in.counts, in.starts, MPI_INT, target, own, MPI_INT, 0);
    else
        CALL(Scatter, Iscatter, in.data, count, MPI_INT, target, own, MPI_INT, 0);
    expect(out.data, stays ? 0 : own, 0, rank);

    const void *source = in_place ? MPI_IN_PLACE : in.data;
    const blocks_t *to = in_place ? &in : &out;
    if (uneven)
        CALL(Alltoallv, Ialltoallv, source, in.counts, in.starts, MPI_INT, to->data, to->counts,
             to->starts, MPI_INT);
    else
        CALL(Alltoall, Ialltoall, source, count, MPI_INT, to->data, count, MPI_INT);
    expect_from_each(to, rank);

    put(out.data, rank == size - 1 ? count : 0, rank, 1);
    CALL(Bcast, Ibcast, out.data, count, MPI_INT, size - 1);
    expect(out.data, count, size - 1, 1);
    free(in.memory);
    free(out.memory);
}

static void every_collective_on(MPI_Comm chosen)
{
    comm = chosen;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    CHECK(size <= MOST_RANKS);
    static const int counts[] = { 0, 1, 777, 70001 };
    for (int i = 0; i < 4 * COUNT(counts); i++) {
        bool in_place = i & 1;
        blocking = i & 2;
        reduce(counts[i / 4], in_place);
        for (int uneven = 0; uneven < 2; uneven++) {
            gather(counts[i / 4], in_place, uneven);
            scatter(counts[i / 4], in_place, uneven);
        }
        MPI_Request request = MPI_REQUEST_NULL;
        blocking ? MPI_Barrier(comm) : MPI_Ibarrier(comm, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

static void on_the_world(void)
{
    every_collective_on(WORLD);
}

/* Disjoint groups get the same id, and so does the next split. */
static void on_split_communicators(void)
{
    for (int round = 0; round < 2; round++) {
        MPI_Comm part;
        MPI_Comm_split(WORLD, round ? me < 2 : me % 2, -me, &part);
        every_collective_on(part);
        MPI_Comm_free(&part);
    }
}

/* Ranks may start and finish the calls of different communicators in different orders. */
static void many_in_flight(void)
{
    enum { CALLS = 40 };
    MPI_Comm comms[2];
    MPI_Request requests[2 * CALLS];
    int sums[2 * CALLS];
    MPI_Comm_dup(WORLD, &comms[0]);
    MPI_Comm_idup(WORLD, &comms[1], requests);
    MPI_Wait(requests, MPI_STATUS_IGNORE);
    for (int i = 0; i < 2 * CALLS; i++) {
        int which = (i / CALLS + me) % 2, call = which * CALLS + i % CALLS;
        sums[call] = call;
        MPI_Iallreduce(MPI_IN_PLACE, &sums[call], 1, MPI_INT, MPI_SUM, comms[which], &requests[i]);
    }
    /* What is pending on a communicator that is freed still completes. */
    MPI_Comm_free(&comms[0]);
    MPI_Comm_free(&comms[1]);
    MPI_Waitall(2 * CALLS, requests, MPI_STATUSES_IGNORE);
    for (int call = 0; call < 2 * CALLS; call++)
        CHECK(sums[call] == call * ranks);
}

/* Open MPI makes collectives of its own for a duplicate, whenever a rank happens to be waiting. */
static void sum_while_duplicating(MPI_Comm parent, int addends)
{
    MPI_Comm copy;
    MPI_Request request;
    MPI_Comm_idup(parent, &copy, &request);
    for (int call = 0; call < 8; call++) {
        int total, done;
        for (int poll = 0; call % ranks == me && poll < 20; poll++)
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        MPI_Allreduce(&call, &total, 1, MPI_INT, MPI_SUM, parent);
        CHECK(total == call * addends);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Barrier(copy);
    MPI_Comm_free(&copy);
}

static void beside_duplication(void)
{
    MPI_Comm half, both;
    sum_while_duplicating(WORLD, ranks);
    MPI_Comm_split(WORLD, me % 2, me, &half);
    MPI_Intercomm_create(half, 0, WORLD, 1 - me % 2, 0, &both);
    sum_while_duplicating(both, (ranks + me % 2) / 2);
    MPI_Comm_free(&both);
    MPI_Comm_free(&half);
}

/* Open MPI's own calls for the duplicate have these operators, and this count and type. */
static void extremes_while_duplicating(void)
{
    int on_stack[4], *on_heap = zeroed(sizeof on_stack);
    for (int round = 0; round < 60; round++) {
        MPI_Comm copy;
        MPI_Request requests[5];
        int own = 1000 + me, *extremes = (round / 2 + me) % 3 ? on_stack : on_heap, done;
        extremes[0] = extremes[1] = 0;
        extremes[2] = extremes[3] = own;
        MPI_Comm_idup(WORLD, &copy, &requests[4]);
        for (int i = 0; i < 4; i++) {
            for (int poll = (round + me) % ranks ? 0 : round * round; poll > 0; poll--)
                MPI_Test(&requests[4], &done, MPI_STATUS_IGNORE);
            MPI_Iallreduce(i < 2 ? &own : MPI_IN_PLACE, &extremes[i], 1, MPI_INT,
                           i % 2 ? MPI_MIN : MPI_MAX, WORLD, &requests[i]);
        }
        MPI_Waitall(5, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < 4; i++)
            CHECK(extremes[i] == 1000 + (i % 2 ? 0 : ranks - 1));
        MPI_Barrier(copy);
        MPI_Comm_free(&copy);
    }
    free(on_heap);
}

/* A collective goes on while its rank waits for a message that depends on it. */
static void among_messages(void)
{
    int count = LARGEST / 4, *data = zeroed(sizeof(int) * count), token = 0;
    MPI_Request request;
    data[count - 1] = 1;
    MPI_Iallreduce(MPI_IN_PLACE, data, count, MPI_INT, MPI_SUM, WORLD, &request);
    if (me > 0)
        MPI_Recv(&token, 1, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (next > 0)
        MPI_Send(&token, 1, MPI_INT, next, 0, WORLD);
    CHECK(data[count - 1] == ranks);
    free(data);
}

/* The last two stay with Open MPI, on all ranks alike. */
static void other_types(void)
{
    long double wide = me + 0.5L;
    double complex turn = I;
    unsigned char bits = 1 << me % 8, all_bits = (1 << (ranks < 8 ? ranks : 8)) - 1;
    int truth = me + 2;
    bool any = me == 0;
    struct {
        double value;
        int index;
    } largest = { me, me };
    MPI_Allreduce(MPI_IN_PLACE, &wide, 1, MPI_LONG_DOUBLE, MPI_MAX, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &turn, 1, MPI_C_DOUBLE_COMPLEX, MPI_SUM, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &bits, 1, MPI_BYTE, MPI_BOR, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &truth, 1, MPI_INT, MPI_LAND, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &any, 1, MPI_C_BOOL, MPI_LOR, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &largest, 1, MPI_DOUBLE_INT, MPI_MAXLOC, WORLD);
    CHECK(wide == ranks - 0.5L && turn == ranks * I && bits == all_bits && truth == 1);
    CHECK(any && largest.index == ranks - 1);
}

/* Where nothing is reduced, ranks may describe the same bytes by different types. */
static void derived_type_at_the_root(void)
{
    int data[4] = { 0 };
    MPI_Datatype four;
    MPI_Type_contiguous(4, MPI_INT, &four);
    MPI_Type_commit(&four);
    put(data, me == 0 ? 4 : 0, 0, 0);
    MPI_Bcast(data, me == 0 ? 1 : 4, me == 0 ? four : MPI_INT, 0, WORLD);
    expect(data, 4, 0, 0);
    MPI_Type_free(&four);
}

/* Each rank starts, and sees the end of, another one first. */
static void duplicates_of_two_parents(void)
{
    MPI_Comm parents[2], copies[2];
    MPI_Request requests[2];
    MPI_Comm_dup(WORLD, &parents[0]);
    MPI_Comm_dup(WORLD, &parents[1]);
    for (int round = 0; round < 10; round++) {
        for (int i = me; i < me + 2; i++)
            MPI_Comm_idup(parents[i % 2], &copies[i % 2], &requests[i % 2]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        for (int i = 0, total; i < 2; i++) {
            MPI_Allreduce(&round, &total, 1, MPI_INT, MPI_SUM, copies[i]);
            CHECK(total == round * ranks);
            MPI_Comm_free(&copies[i]);
        }
    }
    MPI_Comm_free(&parents[0]);
    MPI_Comm_free(&parents[1]);
}

/* Open MPI's calls for them pass each other, which its own collectives do not always survive. */
static void duplicate_several(int most_polls)
{
    enum { COPIES = 4 };
    MPI_Comm copies[COPIES];
    MPI_Request requests[COPIES];
    for (int round = 0; round < 20; round++) {
        for (int i = 0, done; i < COPIES; i++) {
            MPI_Comm_idup(WORLD, &copies[i], &requests[i]);
            for (int poll = (round + 3 * me + i) * 7 % (most_polls + 1); poll > 0; poll--)
                MPI_Test(&requests[i], &done, MPI_STATUS_IGNORE);
        }
        MPI_Waitall(COPIES, requests, MPI_STATUSES_IGNORE);
        for (int i = 0, total; i < COPIES; i++) {
            MPI_Allreduce(&i, &total, 1, MPI_INT, MPI_SUM, copies[i]);
            CHECK(total == i * ranks);
            MPI_Comm_free(&copies[i]);
        }
    }
}

/* At different paces; and then where the ranks have different ids free, and need several tries. */
static void duplicates_of_one_parent(void)
{
    MPI_Comm own[8];
    duplicate_several(29);
    for (int i = 0; i < 8; i++)
        MPI_Comm_dup(MPI_COMM_SELF, &own[i]);
    for (int i = me % 2; i < 8; i += 2)
        MPI_Comm_free(&own[i]);
    duplicate_several(0);
    for (int i = 1 - me % 2; i < 8; i += 2)
        MPI_Comm_free(&own[i]);
}

/* An argument says that all collectives are handed over, with which the last test would hang. */
int main(int argc, char **argv)
{
    (void)argv;
    start(MPI_THREAD_SINGLE);
    RUN(on_the_world);
    RUN(on_split_communicators);
    RUN(many_in_flight);
    RUN(beside_duplication);
    RUN(extremes_while_duplicating);
    RUN(duplicates_of_two_parents);
    RUN(duplicates_of_one_parent);
    RUN(among_messages);
    RUN(other_types);
    if (argc == 1)
        RUN(derived_type_at_the_root);
    return MPI_Finalize();
}
