/* The algorithms over messages and the hierarchy, on real teams and in the simulator. */
#include "ucc/case.h"

extern "C" {
#include "ucc/context.h"
#include "ucc/sim/sim.h"
#include "ucc/steps/steps.h"
#include "ucc/team.h"
}

#include <deque>
#include <numeric>

using namespace test;

namespace
{

using Hosts = std::vector<int>;

const Hosts uneven[] = {
    { 1, 1, 2 }, { 1, 2, 2, 2, 3 }, { 7, 3, 7, 9, 3, 7, 7, 4 }, { 1, 1, 2, 2 }
};

Hosts apart(unsigned ranks)
{
    Hosts hosts(ranks);
    std::iota(hosts.begin(), hosts.end(), 1);
    return hosts;
}

std::string chosen(Job &job, Case &call)
{
    ucc_coll_req_h request = nullptr;
    EXPECT_UCC(ucc_collective_init(&call.args(0), &request, job.teams[0]));
    std::string name = reinterpret_cast<ucc_request_t *>(request)->algorithm->name;
    EXPECT_UCC(ucc_collective_finalize(request));
    return name;
}

class Plan : public testing::TestWithParam<const ucc_algorithm_t *>
{
protected:
    /* The kinds that it serves there: partial results need a plain tree, or the hierarchy. */
    unsigned kinds_on(const Hosts &hosts) const
    {
        size_t count = std::set(hosts.begin(), hosts.end()).size();
        bool flat = count == 1 || count == hosts.size();
        if (tells_hosts_apart())
            return flat ? kinds & (count > 1 ? UCC_FROM_ROOT : 0) : kinds;
        return flat || GetParam() == &ucc_ucp_slices ? kinds : kinds & ~UCC_REDUCES;
    }

    static bool tells_hosts_apart()
    {
        return GetParam() == &ucc_hierarchy || GetParam() == &ucc_carriers;
    }

    void check(Job &job, const Hosts &hosts, const Shape &shape) const
    {
        if (GetParam() == &ucc_carriers && shape.op == UCC_OP_AVG)
            return;
        Case call(hosts.size(), shape, hosts);
        EXPECT_EQ(hosts.size() > 1 ? GetParam()->name : "self", chosen(job, call));
        call.check(job);
    }

    Forced forced{ GetParam()->name };
    const unsigned kinds = GetParam()->collectives;
};

TEST_P(Plan, GivesEachRankItsBytesAndTouchesNoOthers)
{
    std::vector<Hosts> layouts(std::begin(uneven), std::end(uneven));
    for (unsigned ranks : { 1, 2, 3, 5, 8 })
        layouts.push_back(apart(ranks));
    layouts.emplace_back(6, 1);
    for (const Hosts &hosts : layouts) {
        Job job(hosts.size(), hosts);
        for_each_kind(kinds_on(hosts), [&](unsigned kind) {
            for (unsigned root = 0; root < (kind & UCC_ROOTED ? hosts.size() : 1); root++)
                for (size_t block : { 0, 1, 37, root < 2 ? 5003 : 130 })
                    for (bool in_place : { false, true })
                        check(job, hosts, { kind, block, root, in_place });
        });
    }
}

TEST_P(Plan, WorksInChunks)
{
    Hosts hosts = tells_hosts_apart() ? Hosts{ 1, 2, 1 } : apart(3);
    Job job(3, hosts);
    for_each_kind(kinds & (unsigned{ UCC_REDUCES } | UCC_COLL_TYPE_BCAST), [&](unsigned kind) {
        size_t block = kind & UCC_SCATTERS ? 190001 : 550001;
        check(job, hosts, { kind, block, 2, kind != UCC_COLL_TYPE_REDUCE_SCATTER });
        check(job, hosts, { kind, block, 1, false, UCC_DT_INT8, UCC_OP_AVG });
    });
}

TEST_P(Plan, ReducesEveryTypeByTheOneTree)
{
    for (const Hosts &hosts : { apart(6), uneven[2] }) {
        Job job(hosts.size(), hosts);
        for_each_kind(kinds_on(hosts) & UCC_REDUCES, [&](unsigned kind) {
            for_each_reduction([&](ucc_datatype_t type, ucc_reduction_op_t op) {
                check(job, hosts, { kind, 41, 5, false, type, op });
            });
        });
    }
}

/* Rounding it would make it the largest finite number, which the first rank's input cancels. */
TEST_P(Plan, KeepsTheInfinityOfALoneRank)
{
    for (const Hosts &hosts : { apart(2), uneven[0] }) {
        if (!(kinds_on(hosts) & UCC_COLL_TYPE_ALLREDUCE))
            continue;
        Job job(hosts.size(), hosts);
        Bytes values(hosts.size());
        values.front() = 0xfb;
        values.back() = 0x7c;
        std::vector<ucc_coll_req_h> requests;
        for (uint8_t &value : values)
            requests.push_back(
                job.post(requests.size(), allreduce(nullptr, &value, 1, UCC_DT_FLOAT8_E5M2)));
        EXPECT_EQ(std::vector(hosts.size(), UCC_OK), job.finish(requests));
        EXPECT_EQ(Bytes(hosts.size(), 0x7b), values);
    }
}

ucc_outcome_t simulate(const Hosts &hosts, unsigned kind, size_t bytes, unsigned root = 0)
{
    Rank rank;
    std::vector<unsigned> numbers(hosts.begin(), hosts.end());
    ucc_layout_t layout = { unsigned(numbers.size()), numbers.data() };
    ucc_trial_t trial = { ucc_coll_type_t(kind), bytes, root };
    ucc_outcome_t outcome = {};
    EXPECT_UCC(ucc_simulate(rank.context, &layout, &trial, &outcome));
    return outcome;
}

Hosts dealt(unsigned ranks, unsigned count)
{
    Hosts hosts(ranks);
    for (unsigned rank = 0; rank < ranks; rank++)
        hosts[rank] = int(rank % count);
    return hosts;
}

TEST_P(Plan, IsRightInTheSimulatorForEveryCountOfRanks)
{
    for (unsigned ranks = 2; ranks <= 67; ranks += ranks < 20 ? 1 : 47) {
        Hosts hosts = tells_hosts_apart() ? dealt(ranks + 1, ranks / 3 + 2) : apart(ranks);
        for_each_kind(kinds_on(hosts), [&](unsigned kind) {
            EXPECT_STREQ(GetParam()->name, simulate(hosts, kind, 700, ranks * 5 / 7).algorithm);
        });
    }
}

INSTANTIATE_TEST_SUITE_P(, Plan,
                         testing::Values(&ucc_ucp_slices, &ucc_ucp_ring, &ucc_ucp_direct,
                                         &ucc_ucp_tree, &ucc_ucp_bruck, &ucc_ucp_doubling,
                                         &ucc_ucp_halving, &ucc_hierarchy, &ucc_carriers),
                         [](const auto &test) { return test.param->name; });

TEST(Simulator, FindsSmallCallsOnThousandsOfRanksToTakeTwelveSteps)
{
    const unsigned kinds =
        UCC_ALL_KINDS & ~UCC_VARIES & ~(UCC_SCATTERS & ~UCC_ROOTED) & ~UCC_COLL_TYPE_ALLGATHER;
    for (unsigned ranks : { 4096, 2049, 3001 })
        for_each_kind(kinds, [&](unsigned kind) {
            unsigned steps = simulate(apart(ranks), kind, 4, ranks - 1).steps;
            EXPECT_LE(steps, 12u) << kind;
            EXPECT_GE(steps, 11u) << kind;
        });
    for (unsigned kind : { UCC_COLL_TYPE_ALLGATHER, UCC_COLL_TYPE_ALLTOALL })
        EXPECT_EQ(12u, simulate(apart(kind & UCC_SCATTERS ? 2051 : 4096), kind, 1).steps);
}

TEST(Simulator, FindsLongCallsToSendNoMoreThanTheyMust)
{
    const size_t bytes = 1 << 20;
    ucc_outcome_t flat = simulate(apart(64), UCC_COLL_TYPE_ALLREDUCE, bytes);
    EXPECT_EQ(2 * bytes * 63 / 64, flat.rank_bytes);
    EXPECT_EQ(64 * flat.rank_bytes, flat.network_bytes);
    ucc_outcome_t layered = simulate(dealt(64, 4), UCC_COLL_TYPE_ALLREDUCE, bytes);
    EXPECT_STREQ("hierarchy", layered.algorithm);
    EXPECT_EQ(2 * bytes * 3, layered.network_bytes);
    EXPECT_GT(4 * bytes, simulate(dealt(64, 4), UCC_COLL_TYPE_BCAST, bytes, 7).network_bytes);
}

TEST(Simulator, FindsEachBlockToCrossOnceToEachHost)
{
    const size_t bytes = 300000;
    for (unsigned kind : { UCC_COLL_TYPE_ALLGATHER, UCC_COLL_TYPE_REDUCE_SCATTER }) {
        ucc_outcome_t outcome = simulate(dealt(8, 4), kind, bytes);
        EXPECT_STREQ("carriers", outcome.algorithm);
        EXPECT_EQ(bytes * 8 * 3, outcome.network_bytes);
    }
    EXPECT_STREQ("lanes", simulate(dealt(8, 4), UCC_COLL_TYPE_ALLTOALL, 4000).algorithm);
    EXPECT_STREQ("carriers", simulate(dealt(15, 4), UCC_COLL_TYPE_ALLTOALL, 4000).algorithm);
    EXPECT_STREQ("ucp_direct", simulate(dealt(8, 4), UCC_COLL_TYPE_ALLTOALL, bytes).algorithm);
    Forced forced("hierarchy"); /* down a chain, and down a binary tree */
    for (unsigned hosts : { 4, 21 })
        EXPECT_EQ(
            4 * bytes * (hosts - 1),
            simulate(dealt(2 * hosts + 1, hosts), UCC_COLL_TYPE_BCAST, 4 * bytes, 6).network_bytes);
}

Hosts filled(unsigned count, unsigned each)
{
    Hosts hosts = dealt(count * each, count);
    std::sort(hosts.begin(), hosts.end());
    return hosts;
}

TEST(Simulator, FindsShortCallsToCrossInAsFewTurnsAsAmongLoneRanks)
{
    const unsigned kinds = UCC_ALL_KINDS & ~UCC_VARIES & ~UCC_COLL_TYPE_SCATTER;
    for (unsigned levels : { 1, 2, 3 })
        for (size_t bytes : { 8, 184, 388, 1000 })
            for_each_kind(kinds, [&](unsigned kind) {
                EXPECT_GE(levels, simulate(filled(1 << levels, 2), kind, bytes).turns)
                    << kind << " of " << bytes;
            });
    for (unsigned kind : { UCC_COLL_TYPE_ALLGATHER, UCC_COLL_TYPE_REDUCE_SCATTER })
        for (size_t bytes : { 1000, 3000 }) {
            ucc_outcome_t outcome = simulate(filled(4, 2), kind, bytes);
            EXPECT_STREQ("lanes", outcome.algorithm);
            EXPECT_EQ(2u, outcome.turns);
            EXPECT_EQ(bytes * 8 * 3, outcome.network_bytes);
        }
}

TEST(Simulator, FindsAReduceScatterToHalveOnlyOnce)
{
    for (unsigned ranks : { 4, 64 }) {
        ucc_outcome_t outcome = simulate(apart(ranks), UCC_COLL_TYPE_REDUCE_SCATTER, 184);
        EXPECT_EQ(ucc_levels(ranks), outcome.turns);
        EXPECT_EQ(184 * (ranks - 1), outcome.rank_bytes);
    }
}

TEST(Simulator, FindsEachCarriedSumToFitOneWrite)
{
    EXPECT_EQ(2u, simulate(filled(2, 2), UCC_COLL_TYPE_REDUCE_SCATTER, 2 * 252 << 10).turns);
    EXPECT_EQ(3u, simulate(filled(2, 2), UCC_COLL_TYPE_REDUCE_SCATTER, 512 << 10).turns);
}

TEST(Simulator, FindsEachRankToCarryItsShareOfAnAllReduce)
{
    EXPECT_EQ(2u, simulate(filled(2, 2), UCC_COLL_TYPE_ALLREDUCE, 4000).network_messages);
    ucc_outcome_t outcome = simulate(filled(2, 2), UCC_COLL_TYPE_ALLREDUCE, 16000);
    EXPECT_EQ(4u, outcome.network_messages);
    EXPECT_EQ(2 * 16000u, outcome.network_bytes);
}

TEST(Simulator, FindsShortBlocksOfARootToLeaveAHostTogether)
{
    for (unsigned kind : { UCC_COLL_TYPE_SCATTER, UCC_COLL_TYPE_GATHER }) {
        EXPECT_STREQ("ucp_tree", simulate({ 1, 1, 2, 2 }, kind, 1024).algorithm);
        EXPECT_STREQ("ucp_direct", simulate({ 1, 1, 2, 2 }, kind, 300000).algorithm);
    }
}

TEST(Simulator, FindsThatARootDoesBetterOnlyToReceive)
{
    EXPECT_STREQ("ucp_direct", simulate({ 1, 1, 2, 2 }, UCC_COLL_TYPE_GATHER, 16384).algorithm);
    EXPECT_STREQ("ucp_tree", simulate({ 1, 2 }, UCC_COLL_TYPE_REDUCE, 300000).algorithm);
}

TEST(Simulator, FindsABroadcastToOneHostToNeedNoHandshake)
{
    ScopedEnv transports("UCX_TLS", "tcp");
    for (size_t bytes : { 300000, 614000, 1400000 })
        EXPECT_STREQ("ucp_tree", simulate({ 1, 2 }, UCC_COLL_TYPE_BCAST, bytes).algorithm);
    EXPECT_STRNE("ucp_tree", simulate(apart(4), UCC_COLL_TYPE_BCAST, 1400000).algorithm);
}

TEST(Simulator, RunsTheHierarchyOnThousandsOfRanks)
{
    for (unsigned kind : { UCC_COLL_TYPE_BARRIER, UCC_COLL_TYPE_BCAST, UCC_COLL_TYPE_REDUCE,
                           UCC_COLL_TYPE_ALLREDUCE })
        EXPECT_STREQ("hierarchy", simulate(dealt(4096, 129), kind, 2000, 4000).algorithm);
    EXPECT_STREQ("hierarchy", simulate(dealt(1001, 33), UCC_COLL_TYPE_ALLGATHERV, 2).algorithm);
}

TEST(Hierarchy, GivesEachHostItsSharedMemory)
{
    Job job(8, uneven[2]);
    for (unsigned rank = 0; rank < 8; rank++) {
        const ucc_team_t *host = job.teams[rank]->parts[UCC_PART_HOST];
        EXPECT_EQ(std::count(uneven[2].begin(), uneven[2].end(), uneven[2][rank]), host->size);
        EXPECT_EQ(host->size > 1, host->shm != nullptr);
    }
}

TEST(Hierarchy, HasItsStagesThoughTheirCollectivesAreForbidden)
{
    ScopedEnv tune("UCC_TUNE", "@hierarchy#bcast,reduce:0");
    Job job(3, uneven[0]);
    Case(3, { UCC_COLL_TYPE_ALLREDUCE, 100 }, uneven[0]).check(job);
}

TEST(Hierarchy, HasSeveralLeadersOnEachHostForLongCalls)
{
    Forced forced("hierarchy");
    for (const Hosts &hosts : { Hosts{ 1, 1, 2, 2 }, Hosts{ 1, 2, 3, 3, 2, 1, 1, 2, 3, 2 } }) {
        Job job(hosts.size(), hosts);
        for_each_kind(unsigned{ UCC_REDUCES } | UCC_COLL_TYPE_BCAST, [&](unsigned kind) {
            for (unsigned floats : { 17001, 25003, 330001 })
                Case(hosts.size(),
                     { kind, floats / (kind & UCC_SCATTERS ? hosts.size() : 1),
                       floats % 7 % unsigned(hosts.size()), floats == 25003 },
                     hosts)
                    .check(job);
        });
        EXPECT_EQ(3u, job.teams[3]->parts[UCC_PART_LEADERS]->members[job.teams[3]->host]);
    }
}

TEST(Carriers, TakeLongBlocksInTurns)
{
    Forced forced("carriers");
    for (const Hosts &hosts : uneven) {
        Job job(hosts.size(), hosts);
        for_each_kind(ucc_carriers.collectives & ~UCC_COLL_TYPE_ALLTOALL, [&](unsigned kind) {
            size_t floats = kind & UCC_REDUCES ? 70001 : 270001;
            if (kind & UCC_REDUCES || hosts.size() == 3)
                Case(hosts.size(), { kind, floats, 0, hosts.size() % 2 == 1 }, hosts).check(job);
        });
    }
}

const Hosts even[] = { filled(2, 2), filled(4, 2), dealt(9, 3), { 5, 2, 2, 7, 5, 7 } };

TEST(Lanes, GiveEachRankItsBytesAndTouchNoOthers)
{
    Forced forced("lanes");
    for (const Hosts &hosts : even) {
        Job job(hosts.size(), hosts);
        for_each_kind(ucc_lanes.collectives, [&](unsigned kind) {
            for (size_t block : { 0, 1, 37, 1000, 12001 })
                for (bool in_place : { false, true }) {
                    Case call(hosts.size(), { kind, block, 0, in_place }, hosts);
                    EXPECT_EQ("lanes", chosen(job, call));
                    call.check(job);
                }
        });
    }
}

TEST(Lanes, ReduceEveryTypeByTheOneTree)
{
    Forced forced("lanes");
    for (const Hosts &hosts : { even[1], even[2] }) {
        Job job(hosts.size(), hosts);
        for_each_reduction([&](ucc_datatype_t type, ucc_reduction_op_t op) {
            if (op != UCC_OP_AVG)
                Case(hosts.size(), { UCC_COLL_TYPE_REDUCE_SCATTER, 42, 0, false, type, op }, hosts)
                    .check(job);
        });
    }
}

TEST(Lanes, AreOnlyForEvenHosts)
{
    for_each_kind(ucc_lanes.collectives, [&](unsigned kind) {
        EXPECT_STREQ("lanes", simulate(dealt(77, 11), kind, 700).algorithm);
        EXPECT_STRNE("lanes", simulate(dealt(78, 11), kind, 700).algorithm);
    });
}

/* From whom to whom. */
std::multiset<std::pair<unsigned, unsigned>> sends;

TEST(Bruck, AnswersShortMessagesOnTheirOwnConnections)
{
    Forced forced("ucp_bruck");
    Job job(8, apart(8));
    ucc_wire_t wire = ucc_wire_ucp;
    wire.send = [](ucc_team_t *team, unsigned to, const void *data, size_t length, ucp_tag_t tag,
                   bool waits) {
        sends.emplace(team->rank, to);
        return ucc_wire_ucp.send(team, to, data, length, tag, waits);
    };
    for (const auto &rank : job.ranks)
        rank->context->wire = &wire;
    for_each_kind(ucc_ucp_bruck.collectives, [&](unsigned kind) {
        for (size_t block : { 10, 2000 }) {
            sends.clear();
            Case(8, { kind, block }).check(job);
            size_t answered = 0;
            for (auto [from, to] : sends)
                answered += sends.count({ to, from });
            EXPECT_EQ(24u, sends.size());
            EXPECT_EQ(block == 10 || kind & UCC_NO_DATA ? 24u : 8u, answered) << kind;
        }
    });
    for (const auto &rank : job.ranks)
        rank->context->wire = &ucc_wire_ucp;
}

TEST(Hosts, TeamsShareTheMemoryOfLongPlans)
{
    Forced forced("ucp_slices");
    Job job(2, apart(2));
    std::set<const void *> rooms;
    for (int team = 0; team < 3; team++, job.teams = job.make_teams()) {
        job.check(Problem(2, 200000));
        rooms.insert(job.ranks[0]->context->runners);
    }
    EXPECT_EQ(1u, rooms.size());
    EXPECT_TRUE(*rooms.begin());
    EXPECT_LE(400000u, job.ranks[0]->context->runner_bytes);
}

TEST(Hierarchy, TakesMoreThanOneChunk)
{
    Forced forced("hierarchy");
    Job job(3, uneven[0]);
    Case(3, { UCC_COLL_TYPE_ALLREDUCE, (17 << 20) / 16, 0, true, UCC_DT_INT128 }, uneven[0])
        .check(job);
}

TEST(Hosts, RunAllCollectivesInFlightOverTcp)
{
    ScopedEnv transports("UCX_TLS", "tcp");
    for (const Hosts &hosts : { apart(3), uneven[1] }) {
        Job job(hosts.size(), hosts);
        std::deque<Case> cases;
        for (size_t block : { 2, 40001 })
            for_each_kind(UCC_ALL_KINDS, [&](unsigned kind) {
                cases.emplace_back(hosts.size(), Shape{ kind, block, 2 }, hosts);
            });
        std::vector<ucc_coll_req_h> requests;
        for (unsigned rank = 0; rank < hosts.size(); rank++)
            for (Case &each : cases)
                requests.push_back(job.post(rank, each.args(rank)));
        ASSERT_EQ(std::vector(requests.size(), UCC_OK), job.finish(requests));
        for (unsigned rank = 0; rank < hosts.size(); rank++)
            for (Case &each : cases)
                EXPECT_TRUE(each.is_right(rank));
    }
}

} // namespace
