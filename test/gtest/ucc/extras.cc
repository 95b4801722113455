/* Teams of a parent, execution engines and mapped memory. */
#include "ucc/case.h"

#include <algorithm>
#include <numeric>

using namespace test;

namespace
{

/* Rank 1 stays out, and the others are numbered backwards. */
std::vector<ucc_team_h> split(const std::vector<ucc_team_h> &parents)
{
    std::vector<ucc_team_h> teams(parents.size());
    for (unsigned rank = 0; rank < teams.size(); rank++)
        EXPECT_UCC(ucc_team_create_from_parent(100 - rank, rank != 1, parents[rank], &teams[rank]));
    auto is_ready = [](ucc_team_h team) { return ucc_team_create_test(team) == UCC_OK; };
    EXPECT_TRUE(eventually([&] {
        return size_t(std::count_if(teams.begin(), teams.end(), is_ready)) == teams.size();
    }));
    return teams;
}

TEST(Split, MakesATeamOfTheIncludedInTheirOrder)
{
    for (const std::vector<int> &hosts : { std::vector{ 1, 1 }, { 1, 1, 1 }, { 1, 2, 1, 3, 3 } }) {
        Job job(hosts.size(), hosts);
        std::vector<ucc_team_h> parents = job.teams, first = split(parents);
        job.teams = split(parents);
        for (ucc_team_h team : parents)
            EXPECT_UCC(ucc_team_destroy(team));

        int value = 0;
        EXPECT_EQ(UCC_ERR_NOT_SUPPORTED,
                  job.ranks[1]->run(first[1], allreduce(nullptr, &value, 1)));
        EXPECT_UCC(ucc_team_destroy(first[1]));
        job.teams.erase(job.teams.begin() + 1);
        std::reverse(job.teams.begin(), job.teams.end());
        Case(job.teams.size(), { UCC_COLL_TYPE_ALLGATHER, 300 }).check(job);
    }
}

TEST(Engine, StartsACollectiveOnItsEvent)
{
    Job job(2);
    ucc_ee_h ee;
    ucc_ee_params_t params = { UCC_EE_CPU_THREAD };
    ASSERT_UCC(ucc_ee_create(job.teams[0], &params, &ee));
    int values[2] = { 0, 2 };
    ucc_coll_args_t args = allreduce(nullptr, &values[0], 1);
    ucc_ev_t event = { UCC_EVENT_COMPUTE_COMPLETE }, *posted = nullptr;
    ASSERT_UCC(ucc_collective_init(&args, &event.req, job.teams[0]));
    ASSERT_UCC(ucc_collective_triggered_post(ee, &event));
    ucc_coll_req_h other = job.post(1, allreduce(nullptr, &values[1], 1));
    job.progress();
    EXPECT_EQ(UCC_INPROGRESS, ucc_collective_test(event.req));
    EXPECT_EQ(UCC_ERR_NOT_FOUND, ucc_ee_get_event(ee, &posted));
    log_of([&] {
        EXPECT_EQ(UCC_ERR_INVALID_PARAM, ucc_ee_destroy(ee));
        EXPECT_EQ(UCC_ERR_INVALID_PARAM, ucc_team_destroy(job.teams[0]));
    });

    values[0] = 5;
    ASSERT_UCC(ucc_ee_set_event(ee, &event));
    ucc_ev_t copy;
    ASSERT_UCC(ucc_ee_wait(ee, &copy));
    EXPECT_EQ(UCC_EVENT_COLLECTIVE_POST, copy.ev_type);
    EXPECT_EQ(std::vector(2, UCC_OK), job.finish({ copy.req, other }));
    EXPECT_EQ(7, values[1]);
    log_of([&] { EXPECT_EQ(UCC_ERR_NOT_FOUND, ucc_ee_wait(ee, &copy)); });
    EXPECT_UCC(ucc_ee_destroy(ee));
}

TEST(Mapping, GivesHandlesThatPeersCanImport)
{
    Job job(2);
    int data[4];
    ucc_mem_map_t segment = { data, sizeof data };
    ucc_mem_map_params_t params = { &segment, 1 };
    ucc_mem_map_mem_h exported = nullptr;
    size_t size = 0;
    ASSERT_UCC(
        ucc_mem_map(job.ranks[0]->context, UCC_MEM_MAP_MODE_EXPORT, &params, &size, &exported));
    Bytes copy(static_cast<uint8_t *>(exported), static_cast<uint8_t *>(exported) + size);
    ucc_mem_map_mem_h imported = copy.data();
    auto import = [&] {
        return ucc_mem_map(job.ranks[1]->context, UCC_MEM_MAP_MODE_IMPORT, &params, &size,
                           &imported);
    };
    EXPECT_UCC(import());
    EXPECT_UCC(ucc_mem_unmap(&imported));
    EXPECT_UCC(ucc_mem_unmap(&exported));
    EXPECT_EQ(nullptr, exported);
    copy[0]++;
    EXPECT_CONTAINS(log_of([&] { EXPECT_EQ(UCC_ERR_INVALID_PARAM, import()); }), "not one of");
}

TEST(Selection, SaysOnceThatTuneAsksInVain)
{
    Forced forced("shm_slices");
    Job job(2);
    EXPECT_EQ("", log_of([&] { job.check(Problem(2, 5)); }));
    EXPECT_CONTAINS(log_of([&] {
                        Case(2, { UCC_COLL_TYPE_BCAST, 5 }).check(job);
                    }),
                    "asks for shm_slices, which cannot serve bcast of 20 bytes");
    EXPECT_EQ("", log_of([&] { Case(2, { UCC_COLL_TYPE_GATHER, 5 }).check(job); }));
}

TEST(Arguments, BadOnesOfOtherCollectivesAreRefused)
{
    using Args = ucc_coll_args_t;
    const struct {
        unsigned kind;
        void (*spoil)(Args &);
        const char *text;
    } cases[] = {
        { UCC_COLL_TYPE_BCAST, [](Args &args) { args.root = 3; }, "has no root 3" },
        { UCC_COLL_TYPE_ALLGATHER, [](Args &args) { args.dst.info.count--; }, "do not divide" },
        { UCC_COLL_TYPE_GATHER, [](Args &args) { args.src.info.count--; }, "own block has" },
        { UCC_COLL_TYPE_ALLTOALL, [](Args &args) { args.src = args.dst; }, "overlap" },
        { UCC_COLL_TYPE_ALLTOALLV, [](Args &args) { args.src = args.dst; }, "coincide" },
        { UCC_COLL_TYPE_GATHERV, [](Args &args) { args.dst.info_v.counts = nullptr; }, "are NULL" },
        { UCC_COLL_TYPE_SCATTERV, [](Args &args) { args.src.info_v.buffer = nullptr; }, "is NULL" },
        { UCC_COLL_TYPE_REDUCE_SCATTERV, [](Args &args) { args.src.info.count++; }, "add up to" },
        { UCC_COLL_TYPE_REDUCE, [](Args &args) { args.op = UCC_OP_MINLOC; }, "a count is odd" },
    };
    Job job(3);
    for (const auto &bad : cases) {
        Case call(3, { bad.kind, 5 });
        Args args = call.args(0);
        bad.spoil(args);
        EXPECT_CONTAINS(log_of([&] {
                            EXPECT_EQ(UCC_ERR_INVALID_PARAM, job.ranks[0]->run(job.teams[0], args));
                        }),
                        bad.text);
        call.check(job);
    }
}

TEST(Arguments, AnEmptyShareOfAReduceScatterNeedsNoBuffer)
{
    Job job(2);
    uint32_t counts[] = { 0, 2 };
    int inputs[][2] = { { 1, 2 }, { 10, 20 } }, share[2] = {};
    auto args = [&](unsigned rank, int *output) {
        ucc_coll_args_t call = { 0, UCC_COLL_TYPE_REDUCE_SCATTERV };
        call.src.info = { inputs[rank], 2, UCC_DT_INT32 };
        call.dst.info_v = { output, reinterpret_cast<ucc_count_t *>(counts), nullptr,
                            UCC_DT_INT32 };
        return call;
    };
    EXPECT_CONTAINS(log_of([&] {
                        EXPECT_EQ(UCC_ERR_INVALID_PARAM,
                                  job.ranks[1]->run(job.teams[1], args(1, nullptr)));
                    }),
                    "a buffer of 2 elements is NULL");
    ASSERT_EQ(std::vector(2, UCC_OK),
              job.finish({ job.post(0, args(0, nullptr)), job.post(1, args(1, share)) }));
    EXPECT_EQ(11, share[0]);
    EXPECT_EQ(22, share[1]);
}

/* As with MPI_BOTTOM. Of each buffer, one block is on the heap and one far away on the stack. */
TEST(Arguments, DisplacementsInANullBufferAreAddresses)
{
    constexpr size_t most = 20000;
    Job job(2);
    ucc_generic_dt_ops_t ops = { UCC_GENERIC_DT_OPS_FIELD_FLAGS, UCC_GENERIC_DT_OPS_FLAG_CONTIG,
                                 sizeof(int) };
    ucc_datatype_t own;
    EXPECT_UCC(ucc_dt_create_generic(&ops, nullptr, &own));
    for (auto [count, type] : { std::pair<uint64_t, ucc_datatype_t>{ 3, UCC_DT_INT32 },
                                { most, UCC_DT_INT32 },
                                { 500, own } }) {
        int stack[2][2][most];
        std::vector<int> heap[2][2];
        uint64_t counts[] = { count, count }, places[2][2][2];
        auto block = [&](unsigned rank, bool is_dst, unsigned peer) {
            return peer == is_dst ? stack[rank][is_dst] : heap[rank][is_dst].data();
        };
        std::vector<ucc_coll_req_h> requests;
        for (unsigned rank = 0; rank < 2; rank++) {
            for (bool is_dst : { false, true }) {
                heap[rank][is_dst].resize(most);
                for (unsigned peer = 0; peer < 2; peer++) {
                    int *data = block(rank, is_dst, peer);
                    std::iota(data, data + count, (is_dst * 4 + rank * 2 + peer) * most);
                    places[rank][is_dst][peer] = uintptr_t(data) / sizeof(int);
                }
            }
            ucc_coll_args_t args = { UCC_COLL_ARGS_FIELD_FLAGS, UCC_COLL_TYPE_ALLTOALLV };
            args.flags = UCC_COLL_ARGS_FLAG_COUNT_64BIT | UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT;
            args.src.info_v = { nullptr, counts, places[rank][0], type, UCC_MEMORY_TYPE_CUDA };
            args.dst.info_v = { nullptr, counts, places[rank][1], type, UCC_MEMORY_TYPE_UNKNOWN };
            EXPECT_CONTAINS(log_of([&] {
                                EXPECT_EQ(UCC_ERR_INVALID_PARAM,
                                          job.ranks[rank]->run(job.teams[rank], args));
                            }),
                            "only a call on host memory");
            args.src.info_v.mem_type = UCC_MEMORY_TYPE_HOST;
            requests.push_back(job.post(rank, args));
        }
        ASSERT_EQ(std::vector(2, UCC_OK), job.finish(requests));
        for (unsigned rank = 0; rank < 2; rank++)
            for (unsigned peer = 0; peer < 2; peer++)
                EXPECT_EQ(0, memcmp(block(peer, false, rank), block(rank, true, peer),
                                    count * sizeof(int)));
    }
    ucc_dt_destroy(own);
}

/* The arguments are the same bytes each time, but what they point to is not. */
TEST(Repeat, SeesEachDisplacementOfAnyNumberOfRanks)
{
    for (unsigned ranks = 1; ranks <= 5; ranks++) {
        Job job(ranks);
        std::vector<uint32_t> counts(ranks, 1), places(ranks), all(ranks + 1), own(ranks);
        for (unsigned rank = 0; rank < ranks; rank++)
            places[rank] = all[rank] = rank;
        all[ranks] = ranks;
        for (unsigned turn = 0; turn < 2 * ranks; turn++) {
            places[turn / 2] = turn % 2 ? ranks : turn / 2;
            std::vector<ucc_coll_req_h> requests;
            for (unsigned rank = 0; rank < ranks; rank++) {
                ucc_coll_args_t args;
                memset(&args, 0, sizeof args);
                args.coll_type = UCC_COLL_TYPE_SCATTERV;
                args.src.info_v = { all.data(), reinterpret_cast<ucc_count_t *>(counts.data()),
                                    reinterpret_cast<ucc_aint_t *>(places.data()), UCC_DT_UINT32 };
                args.dst.info = { &own[rank], 1, UCC_DT_UINT32 };
                requests.push_back(job.post(rank, args));
            }
            ASSERT_EQ(std::vector(ranks, UCC_OK), job.finish(requests));
            EXPECT_EQ(places, own);
        }
    }
}

/* Only the ranks of a long block have the kernel copy it. */
TEST(Repeat, ServesShortBlocksBesideLongOnes)
{
    Job job(3);
    for (uint32_t length : { 2, 600, 1 << 20 }) {
        uint32_t counts[] = { 1, 2, length }, places[] = { 0, 1, 3 };
        std::vector<int> all(3 + length), own[3];
        for (int turn = 0; turn < 4; turn++) {
            std::iota(all.begin(), all.end(), turn);
            std::vector<ucc_coll_req_h> requests;
            for (unsigned rank = 0; rank < 3; rank++) {
                ucc_coll_args_t args;
                memset(&args, 0, sizeof args);
                own[rank].resize(counts[rank]);
                args.coll_type = UCC_COLL_TYPE_SCATTERV;
                args.src.info_v = { all.data(), reinterpret_cast<ucc_count_t *>(counts),
                                    reinterpret_cast<ucc_aint_t *>(places), UCC_DT_INT32 };
                args.dst.info = { own[rank].data(), counts[rank], UCC_DT_INT32 };
                requests.push_back(job.post(rank, args));
            }
            ASSERT_EQ(std::vector(3, UCC_OK), job.finish(requests));
            for (unsigned rank = 0; rank < 3; rank++)
                EXPECT_TRUE(std::equal(own[rank].begin(), own[rank].end(), &all[places[rank]]));
        }
    }
}

TEST(Repeat, SeesNewCountsDisplacementsAndTeams)
{
    Job job(2);
    int sent[2][2] = { { 1, 2 }, { 3, 4 } };
    uint32_t counts[2], places[2];
    std::vector<int> received[2];
    auto gather = [&](uint32_t first_count, uint32_t second_place) {
        counts[0] = first_count, counts[1] = 2;
        places[0] = 0, places[1] = second_place;
        std::vector<ucc_coll_req_h> requests;
        for (unsigned rank = 0; rank < 2; rank++) {
            ucc_coll_args_t args;
            memset(&args, 0, sizeof args);
            received[rank].assign(5, 0);
            args.coll_type = UCC_COLL_TYPE_ALLGATHERV;
            args.src.info.buffer = sent[rank];
            args.src.info.count = counts[rank];
            args.dst.info_v.buffer = received[rank].data();
            args.dst.info_v.counts = reinterpret_cast<ucc_count_t *>(counts);
            args.dst.info_v.displacements = reinterpret_cast<ucc_aint_t *>(places);
            args.src.info.datatype = args.dst.info_v.datatype = UCC_DT_INT32;
            requests.push_back(job.post(rank, args));
        }
        EXPECT_EQ(std::vector(2, UCC_OK), job.finish(requests));
        EXPECT_EQ(received[0], received[1]);
        return received[1];
    };
    EXPECT_EQ((std::vector{ 1, 2, 3, 4, 0 }), gather(2, 2));
    EXPECT_EQ((std::vector{ 1, 2, 3, 4, 0 }), gather(2, 2));
    EXPECT_EQ((std::vector{ 1, 2, 0, 3, 4 }), gather(2, 3));
    EXPECT_EQ((std::vector{ 1, 0, 0, 3, 4 }), gather(1, 3));
    for (ucc_team_h team : job.teams)
        EXPECT_UCC(ucc_team_destroy(team));
    job.teams = job.make_teams();
    EXPECT_EQ((std::vector{ 1, 0, 0, 3, 4 }), gather(1, 3));
}

} // namespace
