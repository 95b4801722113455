/* Collectives, sends and receives, on streams and in graphs. */
#include "nccl/rank.h"

#include "common/network.h"

using namespace test;

namespace
{

struct Setting {
    const char *name;
    As kind;
    unsigned size;
    const char *variable; /* set to 1 */
};

void PrintTo(const Setting &setting, std::ostream *out)
{
    *out << setting.name;
}

class Calls : public WithGpu, public testing::WithParamInterface<Setting>
{
protected:
    void run(const std::function<void(Rank &)> &body, size_t room = 1 << 20)
    {
        ScopedEnv variable(GetParam().variable, "1"), pieces("UCC_GPU_STAGING", "2M");
        run_ranks(GetParam().kind, GetParam().size, [&](Member &member) {
            Rank rank(member, room);
            body(rank);
            rank.meet();
        });
    }
};

INSTANTIATE_TEST_SUITE_P(
    On, Calls,
    testing::Values(Setting{ "OneRank", As::threads, 1, "NCCL_LOCAL_REGISTER" },
                    Setting{ "FourThreads", As::threads, 4, "NCCL_LOCAL_REGISTER" },
                    Setting{ "TwoProcesses", As::processes, 2, "NCCL_MAX_CTAS" },
                    Setting{ "ThreeProcesses", As::processes, 3, "NCCL_LOCAL_REGISTER" },
                    Setting{ "ThroughHost", As::threads, 2, "NCCL_P2P_DISABLE" },
                    Setting{ "WithoutShm", As::threads, 2, "NCCL_SHM_DISABLE" }),
    testing::PrintToStringParamName());

const int REDUCED_TYPES = ON_ROCM ? ncclFloat8e4m3 : ncclNumTypes;

void every_collective(Rank &rank, const std::vector<size_t> &counts)
{
    unsigned seed = 0;
    for (Op kind : all_collectives)
        for (size_t count : counts)
            for (bool in_place : { false, true }) {
                seed++;
                ncclDataType_t type = seed % 3 ? ncclFloat32 : ncclInt8;
                rank.run({ kind, count, type, ncclSum, in_place && kind != Op::alltoall,
                           seed / 2 % rank.size, seed });
            }
}

/* All ranks send `length` bytes to the one `distance` on, in one group. */
void shift(Rank &rank, unsigned distance, size_t length, bool receives_first)
{
    unsigned to = (rank.index + distance) % rank.size;
    unsigned from = (rank.index + rank.size - distance) % rank.size;
    uint8_t *memory = rank.memory.data();
    rank.write(1, pattern(length, rank.index + length));
    rank.perform([&] {
        ASSERT_NCCL(ncclGroupStart());
        for (bool receives : { receives_first, !receives_first })
            EXPECT_NCCL(
                receives
                    ? ncclRecv(memory + length + 2, length, ncclUint8, from, rank.comm, rank.stream)
                    : ncclSend(memory + 1, length, ncclUint8, to, rank.comm, rank.stream));
        ASSERT_NCCL(ncclGroupEnd());
    });
    EXPECT_TRUE(same_bytes(pattern(length, from + length), rank.read(length + 2, length)));
}

TEST_P(Calls, EveryCollective)
{
    run([](Rank &rank) { every_collective(rank, { 0, 1, 3001 }); });
}

TEST_P(Calls, EveryCollectiveInRegisteredMemory)
{
    run([](Rank &rank) {
        void *handle;
        ASSERT_NCCL(ncclCommRegister(rank.comm, rank.memory.data(), rank.room, &handle));
        every_collective(rank, { 1001 });
        /* Ranks need not agree on that. */
        ASSERT_NCCL(ncclCommDeregister(rank.comm, rank.index % 2 ? handle : nullptr));
        every_collective(rank, { 77 });
    });
}

TEST_P(Calls, EveryTypeAndOperator)
{
    run([](Rank &rank) {
        unsigned seed = 0;
        for (int type = 0; type < REDUCED_TYPES; type++)
            for (int op = 0; op < ncclNumOps; op++, seed++)
                if (type < ncclFloat8e4m3 || op != ncclAvg || rank.size != 3)
                    rank.run({ Op(seed % 3), 131, ncclDataType_t(type), ncclRedOp_t(op),
                               seed % 2 == 0, seed % rank.size, seed });
    });
}

TEST_P(Calls, InSeveralPieces)
{
    run(
        [](Rank &rank) {
            size_t part = (2400 << 10) / rank.size + 1;
            rank.run({ Op::allreduce, 300001, ncclUint64, ncclSum, true });
            rank.run({ Op::reduce_scatter, part / 8, ncclUint64, ncclSum });
            rank.run({ Op::allgather, part, ncclUint8, ncclSum, true });
            rank.run({ Op::alltoall, part, ncclUint8 });
            shift(rank, 1 % rank.size, 4500001, true);
        },
        10 << 20);
}

TEST_P(Calls, PreMultipliedSums)
{
    run([](Rank &rank) {
        for (int number = 0; number < 2 * REDUCED_TYPES; number++) {
            Case call = { Op(number % 3), 67, ncclDataType_t(number / 2) };
            call.scaled = true;
            Bytes factor = encode(call.type, factor_of(rank.index));
            auto residence = ncclScalarResidence_t(number % 2);
            void *scalar = number % 2 ? factor.data() : rank.memory.data() + rank.room - 8;
            ASSERT_NCCL(
                ncclRedOpCreatePreMulSum(&call.op, scalar, call.type, residence, rank.comm));
            /* Each is read at the time that its residence says. */
            rank.write(rank.room - 8, factor);
            factor[0]++;
            rank.prepare(call);
            rank.perform([&] {
                ASSERT_NCCL(ncclGroupStart());
                EXPECT_NCCL(rank.enqueue(call, rank.stream));
                EXPECT_NCCL(ncclRedOpDestroy(call.op, rank.comm));
                ASSERT_NCCL(ncclGroupEnd());
            });
            rank.verify(call);
        }
    });
}

TEST_P(Calls, SendsInGroups)
{
    run([](Rank &rank) {
        for (unsigned distance = 0; distance < rank.size; distance++)
            for (size_t length : { 0, 1, 5003, 300000 })
                shift(rank, distance, length, (length + rank.index) % 2);
    });
}

/* On a real GPU, threads whose streams first get a kind of work at one moment can get one queue.
 * These calls give nothing, then a copy on the GPU, then signals, then copies by the host. */
TEST_P(Calls, EachKindOfWorkReachesANewStreamInACallOfItsOwn)
{
    run([](Rank &rank) {
        for (int round = 0; round < 20; round++) {
            const Stream fresh;
            uint8_t *memory = rank.memory.data();
            rank.write(0, pattern(8, rank.index + round));
            for (auto [length, step] : { std::pair(0u, 0u), { 8, 0 }, { 0, 1 }, { 8, 1 } }) {
                rank.meet();
                ASSERT_NCCL(ncclGroupStart());
                EXPECT_NCCL(ncclSend(memory, length, ncclUint8,
                                     (rank.index + rank.size - step) % rank.size, rank.comm,
                                     fresh));
                EXPECT_NCCL(ncclRecv(memory + 8, length, ncclUint8, (rank.index + step) % rank.size,
                                     rank.comm, fresh));
                ASSERT_NCCL(ncclGroupEnd());
                fresh.wait();
            }
            rank.meet();
            EXPECT_TRUE(
                same_bytes(pattern(8, (rank.index + 1) % rank.size + round), rank.read(8, 8)));
        }
    });
}

/* Among short ones, and in several chunks. */
TEST_P(Calls, LongMessagesInAGroupAndItsGraph)
{
    constexpr size_t lengths[] = { 2100001, 7, 2200000 }, total = 4300008;
    ScopedEnv few("NCCL_MAX_CTAS", "2"); /* a simulated block is slow to start */
    run(
        [&](Rank &rank) {
            auto trade = [&] {
                ASSERT_NCCL(ncclGroupStart());
                uint8_t *at = rank.memory.data();
                for (size_t length : lengths) {
                    for (unsigned step = 1; step < std::min(rank.size, 3u); step++) {
                        EXPECT_NCCL(ncclRecv(at + step * total, length, ncclUint8,
                                             (rank.index + step) % rank.size, rank.comm,
                                             rank.stream));
                        EXPECT_NCCL(ncclSend(at, length, ncclUint8,
                                             (rank.index + rank.size - step) % rank.size, rank.comm,
                                             rank.stream));
                    }
                    at += length;
                }
                ASSERT_NCCL(ncclGroupEnd());
            };
            Graph graph(rank.stream, trade);
            for (unsigned seed : { 0, 10, 20 }) {
                rank.meet();
                rank.write(0, pattern(total, seed + rank.index));
                rank.perform([&] { seed == 10 ? trade() : graph.launch(rank.stream); });
                for (unsigned step = 1; step < std::min(rank.size, 3u); step++)
                    EXPECT_TRUE(same_bytes(pattern(total, seed + (rank.index + step) % rank.size),
                                           rank.read(step * total, total)));
            }
        },
        3 * total);
}

/* The receive of each half lands on the other, which may not have left yet. */
TEST_P(Calls, AGroupSendsWhatItThenReceivesInto)
{
    constexpr size_t half = 2100000;
    ScopedEnv few("NCCL_MAX_CTAS", "2"); /* a simulated block is slow to start */
    run(
        [&](Rank &rank) {
            unsigned to = (rank.index + 1) % rank.size, from = (to + rank.size - 2) % rank.size;
            uint8_t *memory = rank.memory.data();
            rank.write(0, pattern(half, rank.index));
            rank.write(half, pattern(half, 10 + rank.index));
            rank.perform([&] {
                ASSERT_NCCL(ncclGroupStart());
                for (size_t at : { size_t(0), half }) {
                    EXPECT_NCCL(ncclSend(memory + at, half, ncclUint8, to, rank.comm, rank.stream));
                    EXPECT_NCCL(ncclRecv(memory + half - at, half, ncclUint8, from, rank.comm,
                                         rank.stream));
                }
                ASSERT_NCCL(ncclGroupEnd());
            });
            EXPECT_TRUE(same_bytes(pattern(half, 10 + from), rank.read(0, half)));
            EXPECT_TRUE(same_bytes(pattern(half, from), rank.read(half, half)));
        },
        2 * half);
}

/* Part 0 goes to the rank `distance` on, and lands in its part 1, which in turn goes to its own
 * part 0. Parts 2 and 3 are swapped, and part 4 moves up by a byte. */
void rotate(Rank &rank, unsigned distance, size_t length, const std::function<void()> &beside)
{
    unsigned to = (rank.index + distance) % rank.size;
    unsigned from = (rank.index + rank.size - distance) % rank.size;
    auto move = [&](size_t src, unsigned receiver, size_t dst, unsigned sender) {
        uint8_t *memory = rank.memory.data();
        EXPECT_NCCL(ncclSend(memory + src, length, ncclUint8, receiver, rank.comm, rank.stream));
        EXPECT_NCCL(ncclRecv(memory + dst, length, ncclUint8, sender, rank.comm, rank.stream));
    };
    auto part = [&](unsigned owner, unsigned index) { return pattern(length, 8 * owner + index); };
    for (unsigned index = 0; index < 5; index++)
        rank.write(index * length, part(rank.index, index));
    rank.perform([&] {
        ASSERT_NCCL(ncclGroupStart());
        move(0, to, length, from);
        move(length, rank.index, 0, rank.index);
        move(2 * length, rank.index, 3 * length, rank.index);
        move(3 * length, rank.index, 2 * length, rank.index);
        move(4 * length, rank.index, 4 * length + 1, rank.index);
        beside();
        ASSERT_NCCL(ncclGroupEnd());
    });
    EXPECT_TRUE(same_bytes(part(rank.index, 1), rank.read(0, length)));
    EXPECT_TRUE(same_bytes(part(from, 0), rank.read(length, length)));
    EXPECT_TRUE(same_bytes(part(rank.index, 3), rank.read(2 * length, length)));
    EXPECT_TRUE(same_bytes(part(rank.index, 2), rank.read(3 * length, length)));
    EXPECT_TRUE(same_bytes(part(rank.index, 4), rank.read(4 * length + 1, length)));
}

TEST_P(Calls, AGroupSendsWhatItThenReceivesIntoFromItself)
{
    ScopedEnv few("NCCL_MAX_CTAS", "2"); /* a simulated block is slow to start */
    run(
        [](Rank &rank) {
            for (size_t length : { 1001, 2100000 })
                rotate(rank, 1, length, [] {});
            Stream other;
            rank.prepare({}, 1, 2);
            rotate(rank, 1, 1001, [&] { EXPECT_NCCL(rank.enqueue({}, other, 1, 2)); });
            rank.verify({}, 1, 2);
        },
        11 << 20);
}

using Rccl = WithGpu;

TEST_F(Rccl, AllToAllsMoveEachBlockToItsPlace)
{
    run_ranks(As::processes, 3, [](Member &member) {
        Rank rank(member);
        uint8_t *src = rank.memory.data(), *dst = src + 8000;
        /* The blocks lie in reverse order, with gaps, and those of rank 0 are empty. */
        size_t me = rank.index, sent[3], received[3], offsets[] = { 1000, 500, 0 };
        Bytes expected(6000, 7), even;
        for (size_t peer = 0; peer < 3; peer++) {
            sent[peer] = me * (100 + peer), received[peer] = peer * (100 + me);
            Bytes theirs = pattern(6000, peer);
            std::copy_n(&theirs[4 * offsets[me]], 4 * received[peer], &expected[4 * offsets[peer]]);
            std::copy_n(&theirs[40 * me], 40, std::back_inserter(even));
        }
        rank.write(0, pattern(6000, me));
        rank.write(8000, Bytes(6000, 7));
        rank.perform([&] {
            ASSERT_NCCL(ncclAllToAllv(src, sent, offsets, dst, received, offsets, ncclInt32,
                                      rank.comm, rank.stream));
            ASSERT_NCCL(ncclAllToAll(src, dst + 8000, 10, ncclInt32, rank.comm, rank.stream));
        });
        EXPECT_TRUE(same_bytes(expected, rank.read(8000, 6000)));
        EXPECT_TRUE(same_bytes(even, rank.read(16000, 120)));
        rank.meet();
    });
}

TEST_F(Rccl, RefusesBadCallsAndGoesOn)
{
    run_ranks(As::threads, 1, [](Member &member) {
        Rank rank(member);
        uint8_t *data = rank.memory.data();
        size_t zero = 0, one = 1, far = SIZE_MAX / 2;
        auto trade = [&](void *dst, const size_t *count, const size_t *offset) {
            return ncclAllToAllv(data, &one, &one, dst, count, offset, ncclInt32, rank.comm,
                                 rank.stream);
        };
        EXPECT_REFUSED(ncclInvalidArgument, trade(data, nullptr, &zero), "counts or offsets");
        EXPECT_REFUSED(ncclInvalidArgument, trade(nullptr, &one, &one), "receive buffer is NULL");
        EXPECT_REFUSED(ncclInvalidArgument, trade(data, &one, &far), "is too large");
        EXPECT_EQ(ON_ROCM ? ncclInvalidArgument : ncclSuccess,
                  ncclAllReduce(data, data, 1, ncclFloat8e4m3, ncclSum, rank.comm, rank.stream));
        rank.run({ Op::allgather, 5, ncclFloat8e4m3 });
    });
}

TEST_P(Calls, SendsBetweenTwoRanksMatchInOrder)
{
    run([](Rank &rank) {
        constexpr size_t length = 1000, messages = 20;
        uint8_t *memory = rank.memory.data();
        rank.write(0, pattern(length * messages, rank.index));
        /* A pipeline: each rank passes on what it has received. */
        rank.perform([&] {
            for (size_t at = 0; at < length * messages; at += length) {
                if (rank.index) {
                    EXPECT_NCCL(ncclRecv(memory + at, length / 4, ncclFloat, rank.index - 1,
                                         rank.comm, rank.stream));
                }
                if (rank.index + 1 < rank.size) {
                    EXPECT_NCCL(ncclSend(memory + at, length / 4, ncclFloat, rank.index + 1,
                                         rank.comm, rank.stream));
                }
            }
        });
        EXPECT_TRUE(same_bytes(pattern(length * messages, 0), rank.read(0, length * messages)));
    });
}

TEST_P(Calls, BackToBackOnSeveralStreams)
{
    run([](Rank &rank) {
        constexpr unsigned slots = 16;
        auto nth = [&](unsigned n) {
            return Case{ .kind = Op(n % 8), .count = 500 + n, .root = n % rank.size, .seed = n };
        };
        Stream other;
        for (bool grouped : { false, true }) {
            for (unsigned slot = 0; slot < slots; slot++)
                rank.prepare(nth(slot), slot, slots);
            rank.perform([&] {
                EXPECT_NCCL(grouped ? ncclGroupStart() : ncclSuccess);
                for (unsigned slot = 0; slot < slots; slot++)
                    EXPECT_NCCL(rank.enqueue(
                        nth(slot), (slot + rank.index) % 3 ? rank.stream : other, slot, slots));
                EXPECT_NCCL(grouped ? ncclGroupEnd() : ncclSuccess);
                other.wait();
            });
            for (unsigned slot = 0; slot < slots; slot++)
                rank.verify(nth(slot), slot, slots);
        }
    });
}

TEST_P(Calls, AGraphOfTheFirstCallsReplaysAmongOthers)
{
    run(
        [](Rank &rank) {
            Case calls[] = { { Op::allreduce }, { Op::allgather, 40000 }, { Op::broadcast } };
            uint8_t *last = rank.memory.data() + rank.room - 16;
            Graph graph(rank.stream, [&] {
                for (unsigned slot = 0; slot < 3; slot++)
                    EXPECT_NCCL(rank.enqueue(calls[slot], rank.stream, slot, 3));
                ASSERT_NCCL(ncclGroupStart());
                EXPECT_NCCL(ncclSend(last, 8, ncclUint8, (rank.index + 1) % rank.size, rank.comm,
                                     rank.stream));
                EXPECT_NCCL(ncclRecv(last + 8, 8, ncclUint8,
                                     (rank.index + rank.size - 1) % rank.size, rank.comm,
                                     rank.stream));
                ASSERT_NCCL(ncclGroupEnd());
            });
            for (unsigned replay = 0; replay < 3; replay++) {
                for (unsigned slot = 0; slot < 3; slot++) {
                    calls[slot].seed = 16 * replay; /* new data at the same places */
                    rank.prepare(calls[slot], slot, 3);
                }
                rank.write(rank.room - 16, pattern(8, replay + rank.index));
                rank.perform([&] { graph.launch(rank.stream), graph.launch(rank.stream); });
                for (unsigned slot = 0; slot < 3; slot++)
                    rank.verify(calls[slot], slot, 3);
                EXPECT_EQ(pattern(8, replay + (rank.index + rank.size - 1) % rank.size),
                          rank.read(rank.room - 8, 8));
                rank.run({ Op::reduce_scatter });
            }
            rank.meet();
            /* On these ranks the graph outlives the communicator. */
            if (rank.index % 2 == 0) {
                EXPECT_NCCL(ncclCommDestroy(std::exchange(rank.comm, nullptr)));
            }
        },
        3 << 20);
}

TEST(Hosts, EveryCallCrossesTheNetwork)
{
    before_the_driver(
        { { "NCCL_SOCKET_IFNAME", "eth" }, { "NCCL_COMM_ID", "192.0.2.1:7000" } }, [] {
            if (!why_no_hosts().empty())
                GTEST_SKIP() << why_no_hosts();
            Hosts hosts(2);
            std::vector<pid_t> ranks;
            for (int index = 2; index >= 0; index--)
                ranks.push_back(start_child([&] {
                    hosts.enter(index / 2);
                    ASSERT_OK(ucs_gpu_select(DEVICE, index % ucs_gpu_count(DEVICE, nullptr)));
                    ncclComm_t first, comm, child;
                    ASSERT_NCCL(ncclCommInitRank(&first, 3, new_id(), index));
                    ASSERT_NCCL(ncclCommInitRank(&comm, 3, new_id(), index));
                    ASSERT_NCCL(ncclCommSplit(first, index % 2, -index, &child, nullptr));
                    ASSERT_NCCL(ncclCommDestroy(first));
                    Rank(child).run({});
                    Rank rank(
                        comm, [] {}, 10 << 20);
                    rank.hosts = { 0, 0, 1 };
                    every_collective(rank, { 1001 });
                    rank.run({ Op::allgather, 1500001, ncclUint8 });
                    shift(rank, 1, 3000001, false);
                }));
            for (pid_t pid : ranks)
                EXPECT_EQ(0, wait_child(pid));
        });
}

/* Two ranks on each of two hosts, which take turns. */
void on_two_hosts(const std::function<void(Rank &)> &body, const char *route = "auto")
{
    before_the_driver(
        { { "NCCL_SOCKET_IFNAME", "eth" },
          { "NCCL_COMM_ID", "192.0.2.1:7000" },
          { "UCC_COLL_TRACE", "info" },
          { "UCC_GPU_ROUTE", route },
          { "UCC_GPU_STAGING", "2M" } },
        [&] {
            if (!why_no_hosts().empty())
                GTEST_SKIP() << why_no_hosts();
            Hosts hosts(2);
            std::vector<pid_t> ranks(4);
            for (int index = 0; index < 4; index++)
                ranks[index] = start_child([&] {
                    hosts.enter(index % 2);
                    ASSERT_OK(ucs_gpu_select(DEVICE, index / 2 % ucs_gpu_count(DEVICE, nullptr)));
                    ncclComm_t comm;
                    log_of([&] { ASSERT_NCCL(ncclCommInitRank(&comm, 4, new_id(), index)); });
                    Rank rank(
                        comm, [] {}, 16 << 20);
                    rank.hosts = { 0, 1, 0, 1 };
                    body(rank);
                });
            for (pid_t pid : ranks)
                EXPECT_EQ(0, wait_child(pid));
        });
}

/* It is known by the calls of a rail, which has two ranks. */
void run_in_hierarchy(Rank &rank, const Case &call)
{
    std::string log = log_of([&] { rank.run(call); });
    EXPECT_CONTAINS(log, " of 2, call") << int(call.kind);
}

TEST(Hosts, LongCallsTakeTheHierarchy)
{
    on_two_hosts([](Rank &rank) {
        unsigned seed = 0;
        for (Op kind : all_collectives) {
            bool has_blocks = kind != Op::allreduce && kind != Op::reduce && kind != Op::broadcast;
            seed++;
            run_in_hierarchy(rank, { kind, has_blocks ? 100001ul : 300001ul, ncclUint64, ncclSum,
                                     seed % 2 == 0, seed % 4, seed });
        }
    });
}

TEST(Hosts, ItsAveragesAndSumsRoundAsOnTheHost)
{
    on_two_hosts(
        [](Rank &rank) {
            for (unsigned type = 0; type < unsigned(REDUCED_TYPES); type++)
                run_in_hierarchy(rank, { Op(type % 3), 1001, ncclDataType_t(type), ncclAvg,
                                         type % 2 == 0, type % 4, type });
            run_in_hierarchy(rank,
                             { Op::reduce_scatter, 33001, ncclInt64, ncclAvg }); /* two pieces */
            run_in_hierarchy(rank, { Op::allreduce, 4001, ncclFloat16 });
        },
        "hierarchy");
}

/* Only what leaves the host is relayed, if the host's ranks have a mesh. */
TEST(Hosts, AGroupsMessagesTakeTheShortestWay)
{
    on_two_hosts([](Rank &rank) {
        constexpr size_t each = 700001;
        uint8_t *out = rank.memory.data(), *in = out + 4 * each;
        for (unsigned peer = 0; peer < 4; peer++)
            rank.write(peer * each, pattern(each, 4 * rank.index + peer));
        Case beside = { Op::allgather };
        rank.prepare(beside, 1, 2);
        std::string log = log_of([&] {
            rank.perform([&] {
                ASSERT_NCCL(ncclGroupStart());
                for (int peer = 0; peer < 4; peer++) {
                    EXPECT_NCCL(
                        ncclRecv(in + peer * each, each, ncclUint8, peer, rank.comm, rank.stream));
                    EXPECT_NCCL(
                        ncclSend(out + peer * each, each, ncclUint8, peer, rank.comm, rank.stream));
                }
                EXPECT_NCCL(rank.enqueue(beside, rank.stream, 1, 2));
                ASSERT_NCCL(ncclGroupEnd());
            });
        });
        rank.verify(beside, 1, 2);
        for (unsigned peer = 0; peer < 4; peer++)
            EXPECT_TRUE(same_bytes(pattern(each, 4 * peer + rank.index),
                                   rank.read((4 + peer) * each, each)));
        EXPECT_EQ(ucs_gpu_count(DEVICE, nullptr) > 1 ? 5 : 7,
                  std::count(log.begin(), log.end(), '\n'))
            << log;
    });
}

TEST(Hosts, AGroupSendsWhatItThenReceivesIntoFromItself)
{
    on_two_hosts([](Rank &rank) {
        for (unsigned distance : { 1, 2 })
            log_of([&] { rotate(rank, distance, 100001, [] {}); });
    });
}

TEST(Hosts, RanksThatDisagreeOnTheRouteFail)
{
    on_two_hosts([](Rank &rank) {
        std::string log = log_of([&] {
            rank.run({}); /* so that no rank hears of the failure before it listens to the log */
            rank.enqueue({ Op::allreduce, rank.index == 3 ? 100ul : 1000000ul }, rank.stream);
            rank.stream.wait();
        });
        EXPECT_NE(ncclSuccess, state_of(rank.comm));
        EXPECT_NE(std::string::npos, log.find("weft error")) << log;
    });
}

} // namespace
