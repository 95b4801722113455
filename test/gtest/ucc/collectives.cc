/* All sixteen collectives in shared memory. */
#include "ucc/case.h"

extern "C" {
#include "common/cma.h"
#include "ucc/recipe.h"
#include "ucc/shm/stages.h"
}

#include <algorithm>
#include <deque>

#include <sys/mman.h>
#include <unistd.h>

using namespace test;

namespace
{

const ucc_algorithm_t *const in_shared_memory[] = { &ucc_shm_board,  &ucc_shm_swap,
                                                    &ucc_shm_slices, &ucc_shm_direct,
                                                    &ucc_shm_staged, &ucc_shm_timed,
                                                    &ucc_shm_tree };

class Collective : public testing::TestWithParam<const ucc_algorithm_t *>
{
protected:
    ScopedEnv quiet{ "UCC_LOG_LEVEL", "error" };
    Forced forced{ GetParam()->name };
    const unsigned kinds = GetParam()->collectives & ~UCC_COLL_TYPE_ALLREDUCE;
};

/* The blocks fit a flag's line, a slot, one piece, and more pieces than a stage holds. */
TEST_P(Collective, GivesEachRankItsBytesAndTouchesNoOthers)
{
    for (unsigned ranks : { 1, 2, 3, 5, 8 }) {
        Job job(ranks);
        for (size_t block : { 0, 1, 6, 7, 11, 36, 254, 257, 3001, 20003, int(300000 / ranks) })
            for_each_kind(kinds, [&](unsigned kind) {
                for (bool in_place : { false, true })
                    Case(ranks, { kind, block, unsigned(block + in_place) % ranks, in_place })
                        .check(job);
            });
    }
}

TEST_P(Collective, StreamsLargeResults)
{
    Job job(3);
    for (ucc_team_h team : job.teams)
        team->shm->stream_from = team->shm->reduced_stream_from = 1;
    for (size_t block : { 3, 5000, 70001 })
        for_each_kind(kinds, [&](unsigned kind) { Case(3, { kind, block, 1 }).check(job); });
}

TEST_P(Collective, ReducesEveryTypeByTheOneTree)
{
    Job job(5);
    for_each_reduction([&](ucc_datatype_t type, ucc_reduction_op_t op) {
        for_each_kind(kinds & UCC_REDUCES, [&](unsigned kind) {
            Case(5, { kind, 75, 3, false, type, op }).check(job);
        });
    });
}

INSTANTIATE_TEST_SUITE_P(, Collective, testing::ValuesIn(in_shared_memory),
                         [](const auto &test) { return test.param->name; });

/* The last group of a level is whole, short, or one part alone. All calls are posted before any
 * ends, so that leaves get as far ahead as they may. */
TEST(Tree, ClimbsAnyNumberOfLevels)
{
    Forced forced("shm_tree");
    for (unsigned ranks : { 6, 9, 18 }) {
        Job job(ranks);
        std::deque<Case> cases;
        const size_t blocks[] = { 1, 20, 256, 300, 5000 };
        for (unsigned i = 0; i < 50; i++) {
            cases.emplace_back(
                ranks, Shape{ UCC_COLL_TYPE_REDUCE, blocks[i % 5], i / 7 * 5 % ranks, i % 2 == 0 });
        }
        std::vector<ucc_coll_req_h> requests;
        for (unsigned rank = ranks; rank--;)
            for (Case &each : cases)
                requests.push_back(job.post(rank, each.args(rank)));
        for (ucc_coll_req_h request : requests)
            ASSERT_EQ(&ucc_shm_tree, reinterpret_cast<ucc_request_t *>(request)->algorithm);
        ASSERT_EQ(std::vector(requests.size(), UCC_OK), job.finish(requests));
        for (Case &each : cases)
            for (unsigned rank = 0; rank < ranks; rank++)
                ASSERT_TRUE(each.is_right(rank));
    }
}

/* Each rank posts all its calls at once, so that a sender gets as far ahead as it may. */
TEST(Collectives, WithARootMayFillTheLongBodiesOfTwoRanks)
{
    for (bool is_quick : { false, true })
        for_each_kind(UCC_ROOTED & ~UCC_NO_DATA, [&](unsigned kind) {
            Job job(2);
            for (ucc_team_h team : job.teams)
                team->shm->is_quick_pair = is_quick;
            std::deque<Case> cases;
            const size_t blocks[] = { 3, 256, 257, 700, 830, 1036, 1037, 1040, 1041 };
            for (unsigned i = 0; i < 120; i++)
                cases.emplace_back(2, Shape{ kind, blocks[i % 9], i / 60, i % 2 == 0 });
            std::vector<ucc_coll_req_h> requests;
            for (unsigned rank = 0; rank < 2; rank++)
                for (Case &each : cases)
                    requests.push_back(job.post(rank, each.args(rank)));
            ASSERT_EQ(std::vector(requests.size(), UCC_OK), job.finish(requests));
            for (Case &each : cases)
                ASSERT_TRUE(each.is_right(0) && each.is_right(1)) << kind;
            const char *bodies = job.teams[0]->shm->long_bodies->data;
            EXPECT_EQ(!is_quick,
                      std::all_of(bodies, bodies + 2 * UCC_SLOTS * sizeof(ucc_long_body_t),
                                  std::logical_not<>()))
                << kind;
        });
}

/* Costs decide whether the kernel or the boxes carry its long blocks. */
TEST(Alltoallv, MovesLongBlocksEitherWay)
{
    if (!has_cma())
        GTEST_SKIP() << kNoCma;
    for (double direct_byte : { 0.001, 100.0 })
        for (unsigned ranks : { 2, 5 }) {
            Job job(ranks);
            for (ucc_team_h team : job.teams)
                team->costs.direct_byte = direct_byte;
            for (size_t block : { 2, 30000, 7, 150001 })
                Case(ranks, { UCC_COLL_TYPE_ALLTOALLV, block }).check(job);
            EXPECT_EQ(direct_byte > 1, job.teams[0]->shm->swap.longest > 0);
        }
}

/* Mostly calls with a root, so that ranks get far ahead of each other. */
std::deque<Case> mixture(unsigned ranks, unsigned count)
{
    std::deque<Case> cases;
    const size_t blocks[] = { 1, 2, 100, 3, 900, 5, 9000, 7, 60000 };
    for (unsigned i = 0; i < count; i++) {
        uint64_t choice = ucc_mix(i + 1, ranks);
        unsigned kind = 1u << choice % UCC_KINDS;
        if (!(kind & UCC_ROOTED) && i % 3)
            kind = UCC_COLL_TYPE_BCAST;
        cases.emplace_back(ranks, Shape{ kind, blocks[choice / 16 % (i % 5 ? 7 : 9)],
                                         i / 25 % ranks, bool(choice >> 40 & 1) });
    }
    return cases;
}

TEST(Collectives, FollowEachOtherInProcesses)
{
    for (const char *transports : { "all", "^cma" })
        for (unsigned ranks : { 2, 3, 8 }) {
            ScopedEnv setting("UCX_TLS", transports);
            Channel channel(ranks);
            std::deque<Case> cases = mixture(ranks, 200);
            EXPECT_EQ(std::vector(ranks, 0), in_processes(ranks, [&](unsigned index) {
                          Rank rank;
                          ucc_team_h team = rank.make_team(with_channel(channel.oob(index)));
                          for (Case &each : cases)
                              ASSERT_UCC(rank.run(team, each.args(index)));
                          for (Case &each : cases)
                              ASSERT_TRUE(each.is_right(index));
                      }));
        }
}

void check_all_in_flight(Job &job)
{
    std::deque<Case> cases = mixture(3, 200);
    std::vector<ucc_coll_req_h> requests;
    for (unsigned rank : { 0, 2, 1 })
        for (Case &each : cases)
            requests.push_back(job.post(rank, each.args(rank)));
    ASSERT_EQ(std::vector(requests.size(), UCC_OK), job.finish(requests));
    for (Case &each : cases)
        for (unsigned rank : { 0, 1, 2 })
            ASSERT_TRUE(each.is_right(rank));
}

TEST(Collectives, MayAllBeInFlight)
{
    Job job(3);
    check_all_in_flight(job);
}

/* Slots and signatures hold only the low halves of those numbers. */
TEST(Collectives, GoOnPast32BitsOfRoundsAndCalls)
{
    const uint32_t leap = -2 * UCC_SLOTS;
    Job job(3);
    for (int i = 0; i < UCC_SLOTS; i++)
        Case(3, {}).check(job);
    for (ucc_team_h team : job.teams) {
        ucc_shm_t *shm = team->shm;
        for (unsigned round = 0; round < UCC_SLOTS; round++)
            ucc_shm_slot(shm, round, shm->rank)->stamp += leap;
        shm->posted += leap;
        shm->settled += leap;
        team->sequence += leap;
    }
    check_all_in_flight(job);
    EXPECT_GT(job.teams[0]->shm->posted, UINT32_MAX);
    EXPECT_LT(job.teams[0]->sequence, 200u);
}

TEST(Collectives, WaitOnlyForTheRanksThatSendToThem)
{
    for_each_kind(unsigned(UCC_ROOTED) | UCC_COLL_TYPE_BARRIER, [](unsigned kind) {
        SCOPED_TRACE(kind);
        Job job(3);
        Case(3, { kind, 5 }).check(job);
        Case call(3, { kind, 5 });
        std::vector<ucc_coll_req_h> requests = { job.post(1, call.args(1)) };
        EXPECT_EQ(kind & UCC_TO_ROOT ? UCC_OK : UCC_INPROGRESS, ucc_collective_test(requests[0]));
        requests.push_back(job.post(0, call.args(0)));
        job.progress();
        EXPECT_EQ(kind & UCC_ROOTED ? UCC_OK : UCC_INPROGRESS, ucc_collective_test(requests[0]));
        EXPECT_EQ(kind & UCC_FROM_ROOT ? UCC_OK : UCC_INPROGRESS, ucc_collective_test(requests[1]));
        requests.push_back(job.post(2, call.args(2)));
        EXPECT_EQ(std::vector(3, UCC_OK), job.finish(requests));
    });
}

TEST(Collectives, OfNoBytesWaitForNoOne)
{
    Job job(3);
    for (unsigned rank : { 1, 0, 2 })
        for (int i = 0; i < UCC_SLOTS; i++)
            for_each_kind(ucc_shm_empty.collectives & ~UCC_VARIES, [&](unsigned kind) {
                ucc_coll_req_h request = job.post(rank, Case(3, { kind, 0 }).args(rank));
                ASSERT_UCC(ucc_collective_test(request));
                ASSERT_UCC(ucc_collective_finalize(request));
            });
    Case(3, { UCC_COLL_TYPE_ALLTOALL, 5 }).check(job);
}

/* The root of a gatherv gets letters in slots and in stages, and blocks by the kernel, at once. */
TEST(Collectives, MixShortAndLongBlocks)
{
    Job job(4);
    uint32_t counts[] = { 70000, 3, 2000, 300000 }, starts[] = { 0, 70000, 70003, 72003 };
    std::vector<uint8_t> all(372003), gathered(all.size()), scattered(all.size());
    for (size_t i = 0; i < all.size(); i++)
        all[i] = ucc_mix(i, 1);
    for (unsigned root = 0; root < 4; root++) {
        std::vector<ucc_coll_req_h> requests;
        for (unsigned rank = 0; rank < 4; rank++) {
            ucc_coll_args_t in = { 0, UCC_COLL_TYPE_GATHERV }, out = { 0, UCC_COLL_TYPE_SCATTERV };
            in.root = out.root = root;
            in.src.info = { &all[starts[rank]], counts[rank], UCC_DT_UINT8 };
            in.dst.info_v = { gathered.data(), (uint64_t *)counts, (uint64_t *)starts,
                              UCC_DT_UINT8 };
            out.src.info_v = { all.data(), (uint64_t *)counts, (uint64_t *)starts, UCC_DT_UINT8 };
            out.dst.info = { &scattered[starts[rank]], counts[rank], UCC_DT_UINT8 };
            requests.insert(requests.end(), { job.post(rank, in), job.post(rank, out) });
        }
        ASSERT_EQ(std::vector(8, UCC_OK), job.finish(requests));
        EXPECT_TRUE(all == gathered && all == scattered) << root;
        std::reverse(all.begin(), all.end());
    }
}

TEST(Collectives, MapTheirPagesTogetherOnceInUse)
{
    Forced forced("shm_staged");
    Job job(2);
    const ucc_shm_t *shm = job.teams[0]->shm;
    auto page_of = [](void *at) { return static_cast<char *>(at) - uintptr_t(at) % getpagesize(); };
    if (madvise(page_of(shm->slots), 1, 22 /* MADV_POPULATE_READ */) != 0)
        GTEST_SKIP() << "this takes Linux 5.14";
    auto exists = [&](void *at) {
        unsigned char resident = 0;
        return mincore(page_of(at), 1, &resident) == 0 && resident & 1;
    };
    for (int i = 0; i < UCC_FIRST_HISTORY; i++)
        Case(2, { UCC_COLL_TYPE_BCAST, 1000 }).check(job);
    EXPECT_TRUE(exists(ucc_shm_body(shm, 0, 1, UCC_SLOT_BYTES)));
    EXPECT_FALSE(exists(ucc_shm_body(shm, 1, 1, UCC_LONG_SLOT_BYTES)));
    EXPECT_TRUE(exists(ucc_shm_region(shm, 0, UCC_REGIONS - 1)));
}

TEST(Collectives, ThatTakeTurnsEachKeepTheirRequest)
{
    Job job(1);
    int values[3] = {};
    ucc_coll_req_h handles[4];
    for (int i = 0; i < 4; i++) {
        handles[i] = job.post(0, allreduce(nullptr, values, 1 + i % 2));
        ASSERT_UCC(ucc_collective_finalize(handles[i]));
    }
    EXPECT_NE(handles[0], handles[1]);
    EXPECT_TRUE(handles[0] == handles[2] && handles[1] == handles[3]);
}

TEST(Collectives, MayBePersistentOnManyRanks)
{
    constexpr unsigned ranks = UCC_FEW_RANKS + 3;
    Job job(ranks);
    for_each_kind(UCC_ALL_KINDS, [&](unsigned kind) {
        Case call(ranks, { kind, 700, 4 });
        std::vector<ucc_coll_req_h> requests(ranks);
        for (unsigned rank = 0; rank < ranks; rank++)
            ASSERT_UCC(ucc_collective_init(&call.args(rank), &requests[rank], job.teams[rank]));
        for (int i = 0; i < 3; i++)
            for (ucc_coll_req_h request : requests) {
                eventually([&] { return job.progress(), request->status != UCC_INPROGRESS; });
                ASSERT_UCC(ucc_collective_post(request));
            }
        ASSERT_EQ(std::vector(ranks, UCC_OK), job.finish(requests));
        for (unsigned rank = 0; rank < ranks; rank++)
            ASSERT_TRUE(call.is_right(rank));
    });
}

/* The blocks are too long for a sender to leave behind. */
TEST(Collectives, TimeOutWaitingForTheRankThatNeverCalls)
{
    Job job(2);
    for (unsigned root : { 0, 1 })
        for_each_kind(UCC_ALL_KINDS & ~UCC_NO_DATA, [&](unsigned kind) {
            job.teams = job.make_teams();
            Case(2, { kind, 5, root }).check(job);
            Case call(2, { kind, 1000000, root });
            call.args(0).flags |= UCC_COLL_ARGS_FLAG_TIMEOUT;
            call.args(0).timeout = 0.002;
            std::string log = log_of([&] {
                EXPECT_EQ(UCC_ERR_TIMED_OUT, job.ranks[0]->run(job.teams[0], call.args(0))) << kind;
                EXPECT_LT(job.finish({ job.post(1, call.args(1)) })[0], 0) << kind;
            });
            EXPECT_CONTAINS(log, "waiting for rank 1 (");
        });
}

/* A team's first call by the kernel tries a byte that each rank names. Here a fresh page stands for
 * what the program has since put at that address. */
TEST(Collectives, LeaveAloneTheMemoryOfARankThatHasLeft)
{
    if (!has_cma())
        GTEST_SKIP() << kNoCma;
    Forced forced("shm_direct");
    Job job(2);
    Case call(2, { UCC_COLL_TYPE_ALLGATHER, 5000 });
    call.check(job); /* connects the ranks */
    job.teams = job.make_teams();
    const ucc_shm_t *shm = job.teams[1]->shm;
    void *page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    call.args(0).flags |= UCC_COLL_ARGS_FLAG_TIMEOUT;
    call.args(0).timeout = 0.002;
    log_of([&] {
        EXPECT_EQ(UCC_ERR_TIMED_OUT, job.ranks[0]->run(job.teams[0], call.args(0)));
        EXPECT_UCC(ucc_team_destroy(job.teams[0]));
        memcpy(ucc_shm_slot(shm, shm->posted + 1, 0)->data, &page, sizeof page);
        EXPECT_LT(job.ranks[1]->run(job.teams[1], call.args(1)), 0);
    });
    unsigned char touched = 1;
    EXPECT_EQ(0, mincore(page, 1, &touched));
    EXPECT_EQ(0, touched & 1);
    munmap(page, 1);
}

TEST(Collectives, StayRightWhileTheTeamTimesItsAlgorithms)
{
    ScopedEnv quiet("UCC_LOG_LEVEL", "error");
    Forced forced("shm_timed");
    Job job(2);
    for (ucc_team_h team : job.teams) { /* so that estimates are close, on any processor */
        team->costs.handed_byte = team->costs.posted_byte = 0.1;
        team->costs.read_byte = team->costs.local_byte = team->costs.direct_byte = 0.1;
    }
    unsigned trials = 0;
    for_each_kind(ucc_shm_timed.collectives, [&](unsigned kind) {
        uint64_t before = job.teams[0]->shm->posted;
        for (size_t i = 0; i < 32; i++)
            Case(2, { kind, 20000 + i, 1 }).check(job);
        uint64_t between = job.teams[0]->shm->posted;
        for (size_t i = 0; i < 32; i++)
            Case(2, { kind, 20000 + i, 1 }).check(job);
        trials += job.teams[0]->shm->posted - between > between - before;
    });
    EXPECT_GT(trials, 0u);
}

TEST(Collectives, ShareSlowArithmeticSoonerThanQuick)
{
    Job job(2);
    ucc_team_t *team = job.teams[0];
    team->costs.round = 500;
    team->costs.handed_byte = team->costs.read_byte = 0.04;
    for (ucc_coll_type_t kind : { UCC_COLL_TYPE_ALLREDUCE, UCC_COLL_TYPE_REDUCE }) {
        const auto is_sliced = [&](ucc_datatype_t type, ucc_reduction_op_t op) {
            ucc_call_t call{};
            call.kind = kind, call.bytes = 32000, call.datatype = type, call.op = op;
            return ucc_shm_slices.cost(team, &call) <
                   (kind == UCC_COLL_TYPE_REDUCE ? ucc_shm_staged : ucc_shm_swap).cost(team, &call);
        };
        EXPECT_FALSE(is_sliced(UCC_DT_FLOAT32, UCC_OP_AVG));
        EXPECT_FALSE(is_sliced(UCC_DT_INT64, UCC_OP_SUM));
        EXPECT_TRUE(is_sliced(UCC_DT_INT64, UCC_OP_AVG));
        EXPECT_TRUE(is_sliced(UCC_DT_FLOAT128, UCC_OP_SUM));
    }
}

/* The estimate of shm_staged is twice that of shm_slices, which is 60 us. */
TEST(Collectives, TryAnUnlikelyAlgorithmOnlyOnceItCouldPayOff)
{
    ScopedEnv tune("UCC_TUNE", "@shm_direct:0");
    Job job(2);
    for (ucc_team_h team : job.teams) {
        team->costs.round = 100;
        team->costs.handed_byte = 3;
        team->costs.read_byte = team->costs.local_byte = 6;
    }
    Case call(2, { UCC_COLL_TYPE_REDUCE, 5000 });
    for (bool is_late : { false, true }) {
        for (int i = 0; i < 150; i++)
            ASSERT_EQ(std::vector(2, UCC_OK),
                      job.finish({ job.post(1, call.args(1)), job.post(0, call.args(0)) }));
        EXPECT_EQ(is_late, job.teams[1]->shm->staged > 0);
    }
}

/* Every page of the buffer is the same few, so that it takes little memory. */
class Huge
{
public:
    static constexpr size_t PAGES = 4 << 20, BYTES = (size_t(1) << 32) + 2 * PAGES;
    Huge() : data(static_cast<uint8_t *>(map(nullptr, BYTES, MAP_PRIVATE | MAP_ANONYMOUS, -1)))
    {
        int file = memfd_create("huge", MFD_CLOEXEC);
        EXPECT_EQ(0, ftruncate(file, PAGES));
        for (size_t at = 0; at + PAGES < BYTES; at += PAGES)
            map(data + at, PAGES, MAP_SHARED | MAP_FIXED | MAP_POPULATE, file);
        close(file);
    }
    Huge(const Huge &) = delete;
    ~Huge() { munmap(data, BYTES); }
    uint8_t *const data; /* its last pages are its own */

private:
    static void *map(void *at, size_t length, int flags, int file)
    {
        return mmap(at, length, PROT_READ | PROT_WRITE, flags | MAP_NORESERVE, file, 0);
    }
};

TEST(Collectives, TakeCountsPast32Bits)
{
    Huge buffers[2];
    uint64_t count = Huge::BYTES - 1, none = 0;
    for (const char *algorithm : { "shm_staged", "shm_direct" }) {
        Forced forced(algorithm);
        Job job(2);
        uint64_t counts[] = { 0, count }, starts[] = { 0, 0 };
        ucc_coll_args_t sender = { UCC_COLL_ARGS_FIELD_FLAGS, UCC_COLL_TYPE_GATHERV };
        sender.flags = UCC_COLL_ARGS_FLAG_COUNT_64BIT | UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT;
        ucc_coll_args_t root = sender;
        sender.src.info = { buffers[1].data, count, UCC_DT_UINT8 };
        root.src.info = { nullptr, none, UCC_DT_UINT8 };
        root.dst.info_v = { buffers[0].data, counts, starts, UCC_DT_UINT8 };
        uint8_t last = ++buffers[1].data[count - 1];
        buffers[1].data[count] = 9;
        EXPECT_EQ(std::vector(2, UCC_OK), job.finish({ job.post(0, root), job.post(1, sender) }));
        EXPECT_EQ(last, buffers[0].data[count - 1]);
        EXPECT_EQ(0, buffers[0].data[count]);
    }
}

/* Rank 2 makes the odd call. One that only sends may learn of it at its next, which is a barrier.
 */
std::string log_of_disagreement(const Shape &usual, const Shape &odd)
{
    Job job(3);
    Case calls(3, usual), odd_call(3, odd), barrier(3, {});
    return log_of([&] {
        auto statuses = job.finish({ job.post(0, calls.args(0)), job.post(1, calls.args(1)),
                                     job.post(2, odd_call.args(2)), job.post(0, barrier.args(0)),
                                     job.post(1, barrier.args(1)), job.post(2, barrier.args(2)) });
        EXPECT_EQ(std::vector(3, UCC_ERR_INVALID_PARAM),
                  std::vector(statuses.begin() + 3, statuses.end()));
    });
}

TEST(Disagreement, IsFoundInEveryCollective)
{
    for (size_t block : { 10, 50000 })
        for_each_kind(UCC_ALL_KINDS & ~UCC_NO_DATA, [&](unsigned kind) {
            SCOPED_TRACE(testing::Message() << kind << " of " << block);
            std::string log = log_of_disagreement({ kind, block }, { kind, block + 1 });
            EXPECT_CONTAINS(log, kind & UCC_PAIRWISE ? "must describe the same bytes"
                                                     : "must make the same call");
        });
}

TEST(Disagreement, IsFoundWhereSomeRanksPassNoBytes)
{
    for (size_t block : { 0, 10 })
        for_each_kind(ucc_shm_empty.collectives & ~UCC_VARIES, [&](unsigned kind) {
            SCOPED_TRACE(testing::Message() << kind << " of " << block);
            EXPECT_CONTAINS(log_of_disagreement({ kind, block }, { kind, 10 - block }), " of 0 ");
        });
    EXPECT_CONTAINS(log_of_disagreement({ UCC_COLL_TYPE_BCAST, 0 }, { UCC_COLL_TYPE_GATHER, 0 }),
                    "made another call");
}

TEST(Disagreement, NamesKindsRootsAndPlaces)
{
    const struct {
        Shape usual, odd;
        const char *one, *other;
    } cases[] = {
        { { UCC_COLL_TYPE_BCAST, 4, 0 },
          { UCC_COLL_TYPE_BCAST, 4, 2 },
          "bcast of 16 bytes with root 0",
          "bcast of 16 bytes with root 2" },
        { { UCC_COLL_TYPE_GATHER, 4, 2 },
          { UCC_COLL_TYPE_GATHER, 4, 0 },
          "gather of 48 bytes in all with root 2",
          "with root 0" },
        { { UCC_COLL_TYPE_FANIN, 0, 2 },
          { UCC_COLL_TYPE_FANOUT, 0, 2 },
          "fanin with",
          "fanout with" },
        { { UCC_COLL_TYPE_BARRIER },
          { UCC_COLL_TYPE_SCATTER, 90000, 2 },
          "barrier (by",
          "scatter of" },
        { { UCC_COLL_TYPE_ALLTOALL, 4 },
          { UCC_COLL_TYPE_ALLTOALL, 4, 0, true },
          "in all (by",
          "in all, in place" },
        { { UCC_COLL_TYPE_REDUCE, 4 },
          { UCC_COLL_TYPE_REDUCE, 4, 0, false, UCC_DT_INT32 },
          "4 float32 with root 0 (sum",
          "4 int32 with root 0 (sum" },
    };
    for (const auto &each : cases) {
        std::string log = log_of_disagreement(each.usual, each.odd);
        EXPECT_CONTAINS(log, each.one);
        EXPECT_CONTAINS(log, each.other);
    }
}

TEST(Disagreement, IsFoundBetweenRootsThatNeverWait)
{
    Job job(2);
    Case mine(2, { UCC_COLL_TYPE_BCAST, 1, 0 }), yours(2, { UCC_COLL_TYPE_BCAST, 1, 1 });
    std::vector<ucc_status_t> statuses;
    std::string log = log_of([&] {
        for (int i = 0; i < 2 * UCC_SLOTS; i++)
            statuses = job.finish({ job.post(0, mine.args(0)), job.post(1, yours.args(1)) });
    });
    EXPECT_EQ(std::vector(2, UCC_ERR_INVALID_PARAM), statuses);
    EXPECT_CONTAINS(log, "bcast #1: ");
}

TEST(Disagreement, OverMessagesIsFoundInSharedMemory)
{
    ScopedEnv tune("UCC_TUNE", "bcast:@ucp_tree");
    Job job(2);
    Case mine(2, { UCC_COLL_TYPE_BCAST, 1, 0 }), yours(2, { UCC_COLL_TYPE_BCAST, 1, 1 });
    Case barrier(2, {});
    std::string log = log_of([&] {
        job.finish({ job.post(0, mine.args(0)), job.post(1, yours.args(1)) });
        EXPECT_EQ(std::vector(2, UCC_ERR_INVALID_PARAM),
                  job.finish({ job.post(0, barrier.args(0)), job.post(1, barrier.args(1)) }));
    });
    EXPECT_CONTAINS(log, "made another call");
}

} // namespace
