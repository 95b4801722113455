/* Libraries, contexts and teams. */
#include "common/process.h"
#include "ucc/job.h"

extern "C" {
#include "ucc/context.h"
#include "ucc/shm/shm.h"
#include "ucc/sim/sim.h"
}

#include <climits>
#include <filesystem>
#include <fstream>

#include <sys/resource.h>
#include <unistd.h>

using namespace test;
namespace fs = std::filesystem;

namespace
{

/* As Open MPI describes a communicator. */
ucc_team_params_t with_map(ucc_ep_map_t map, uint64_t rank, uint64_t id)
{
    ucc_team_params_t params = { UCC_TEAM_PARAM_FIELD_EP_MAP | UCC_TEAM_PARAM_FIELD_EP |
                                 UCC_TEAM_PARAM_FIELD_EP_RANGE | UCC_TEAM_PARAM_FIELD_ID };
    params.ep_map = map;
    params.ep = rank;
    params.id = id;
    return params;
}

ucc_ep_map_t strided(uint64_t size, uint64_t start, int64_t stride)
{
    ucc_ep_map_t map = { UCC_EP_MAP_STRIDED, size };
    map.strided = { start, stride };
    return map;
}

/* Runs `body` in processes whose contexts have a channel. */
void in_world(unsigned size, const std::function<void(Rank &, unsigned)> &body,
              const char *prefix = nullptr)
{
    Channel channel(size);
    EXPECT_EQ(std::vector(size, 0), in_processes(size, [&](unsigned index) {
                  ucc_oob_coll_t oob = channel.oob(index);
                  Rank rank(&oob, UCC_THREAD_SINGLE, prefix);
                  body(rank, index);
              }));
}

void use_once(Rank &rank, const ucc_team_params_t &params)
{
    ucc_team_h team = rank.make_team(params);
    check_part(rank, team, params.ep, Problem(params.ep_map.ep_num, 500));
    EXPECT_UCC(ucc_team_destroy(team));
}

/* As Open MPI makes one for any communicator but the world: it is ready at once. */
ucc_team_h late_team(Rank &rank, unsigned size, unsigned index, uint64_t id = 7)
{
    ucc_ep_map_t map = { UCC_EP_MAP_CB, size };
    map.cb.cb = [](uint64_t ep, void *) { return ep; };
    ucc_team_h team = rank.post_team(with_map(map, index, id));
    EXPECT_UCC(ucc_team_create_test(team));
    return team;
}

TEST(LateTeam, GetsSharedMemoryOnceItIsUsedEnough)
{
    auto body = [](Rank &rank, unsigned index) {
        ucc_team_h team = late_team(rank, 3, index);
        check_part(rank, team, index, Problem(3, 5));
        EXPECT_FALSE(team->shm);
        /* Some are made before the join and posted after it, and some wait behind it. */
        std::vector<int> values(2000, 1);
        std::vector<ucc_coll_req_h> requests(values.size());
        for (size_t i = 0; i < values.size(); i++) {
            ucc_coll_args_t args = allreduce(nullptr, &values[i], 1);
            ASSERT_UCC(ucc_collective_init(&args, &requests[i], team));
        }
        for (size_t i = 0, ended = 0; i < values.size(); i++) {
            ASSERT_UCC(ucc_collective_post(requests[i]));
            while (ended + (i + 1 < values.size() ? index * 700 : 0) <= i)
                ASSERT_UCC(rank.wait(requests[ended++]));
        }
        EXPECT_EQ(std::vector(values.size(), 3), values);
        EXPECT_TRUE(team->shm);

        team = late_team(rank, 3, index);
        check_part(rank, team, index, Problem(3, 1 << 20));
        EXPECT_TRUE(team->shm);
    };
    in_world(3, body, "OMPI");
}

/* Each rank makes another one first, as with MPI_Comm_idup on two parents. */
TEST(LateTeam, IsReadyAtOnceUnderTuningTooAndJoinsForItsFirstCall)
{
    ScopedEnv tune("UCC_TUNE", "0#allreduce:@shm_swap");
    auto body = [](Rank &rank, unsigned index) {
        ucc_team_h teams[2];
        for (unsigned which : { index, 1 - index })
            teams[which] = late_team(rank, 2, index, which);
        for (ucc_team_h team : teams) {
            EXPECT_EQ(UCC_ERR_NOT_SUPPORTED, rank.run(team, { 0, UCC_COLL_TYPE_BARRIER }));
            check_part(rank, team, index, Problem(2, 5));
            EXPECT_TRUE(team->shm);
            EXPECT_STREQ("shm_swap", ucc_algorithm_at(team->history[1].algorithm)->name);
        }
    };
    in_world(2, body, "OMPI");
}

TEST(LateTeam, WaitsForARankThatHasYetToMakeItButNotForOneThatDestroyedIt)
{
    ScopedEnv returns("UCC_ON_ERROR", "return");
    auto body = [](Rank &rank, unsigned index) {
        for (int i = 0; index && i < 130; i++, usleep(10000))
            ucc_context_progress(rank.context);
        check_part(rank, late_team(rank, 2, index), index, Problem(2, 5));
        ucc_team_h team = late_team(rank, 2, index);
        auto call = [&] {
            EXPECT_EQ(UCC_ERR_IO_ERROR, rank.run(team, { 0, UCC_COLL_TYPE_BARRIER }));
        };
        if (index)
            EXPECT_UCC(ucc_team_destroy(team));
        else
            EXPECT_CONTAINS(log_of(call), "destroyed the team");
        check_part(rank, late_team(rank, 2, index), index, Problem(2, 5));
    };
    in_world(2, body, "OMPI");
}

/* MPICH's team for MPI_COMM_WORLD. */
ucc_team_h mpich_world(Rank &rank, unsigned size, unsigned index)
{
    ucc_ep_map_t map = { UCC_EP_MAP_FULL, size };
    map.cb = { [](uint64_t ep, void *) { return ep; }, &rank };
    return rank.make_team(with_map(map, index, 0));
}

TEST(Mpich, GetsOnlyBarriersAndReductionsUnlessAllAreOffered)
{
    for (const char *offer : { "auto", "reductions", "all" }) {
        ScopedEnv setting("UCC_OFFER", offer);
        in_world(2, [&](Rank &rank, unsigned index) {
            for (ucc_team_h team : { mpich_world(rank, 2, index), late_team(rank, 2, index) }) {
                int value = int(index);
                ucc_coll_args_t bcast = { 0, UCC_COLL_TYPE_BCAST };
                bcast.src.info = { &value, 1, UCC_DT_INT32, UCC_MEMORY_TYPE_UNKNOWN };
                const bool takes = !strcmp(offer, "all");
                EXPECT_EQ(takes ? UCC_OK : UCC_ERR_NOT_SUPPORTED, rank.run(team, bcast));
                EXPECT_EQ(takes ? 0 : int(index), value);
                check_part(rank, team, index, Problem(2, 5));
                EXPECT_UCC(rank.run(team, { 0, UCC_COLL_TYPE_BARRIER }));
            }
            EXPECT_TRUE(ucc_context_exits_on_error(rank.context));
            EXPECT_TRUE(rank.context->threaded);
        });
    }
}

TEST(Mpich, KeepsTheCallsOfACommunicatorThatSpansJobs)
{
    in_world(2, [](Rank &rank, unsigned index) {
        mpich_world(rank, 2, index);
        ucc_ep_map_t map = { UCC_EP_MAP_CB, 3 };
        map.cb.cb = [](uint64_t ep, void *) { return ep < 2 ? ep : uint64_t(1) << 32; };
        ucc_team_h team = rank.make_team(with_map(map, index, 1));
        EXPECT_EQ(UCC_ERR_NOT_SUPPORTED, rank.run(team, { 0, UCC_COLL_TYPE_BARRIER }));
    });
}

TEST(Mpich, IsNoProgramThatOnlyHasAFullMap)
{
    in_world(2, [](Rank &rank, unsigned index) {
        use_once(rank, with_map({ UCC_EP_MAP_FULL, 2 }, index, 0));
        EXPECT_FALSE(rank.context->under_mpi);
    });
}

TEST(Mpich, IsNoProgramThatHasMadeAnotherTeamFirst)
{
    in_world(2, [](Rank &rank, unsigned index) {
        rank.make_team(with_map({ UCC_EP_MAP_FULL, 2 }, index, 1));
        mpich_world(rank, 2, index);
        EXPECT_FALSE(rank.context->under_mpi);
    });
}

/* Open MPI's calls for MPI_Comm_idup have another place among the program's on each rank. */
TEST(Siding, CarriesOpenMpisOwnCallsInAnyOrderAndGetsSharedMemory)
{
    auto body = [](Rank &rank, unsigned index) {
        ucc_team_h world = rank.make_team(with_map({ UCC_EP_MAP_FULL, 4 }, index, 0));
        for (ucc_team_h team : { world, late_team(rank, 4, index) }) {
            for (int turn = 0; turn < 5000; turn++) {
                int own = turn + int(index);
                std::vector values = { own, 0, 0, -own };
                ucc_coll_args_t args[] = {
                    allreduce(nullptr, &values[0], 1, UCC_DT_INT32, UCC_OP_SUM),
                    allreduce(&own, &values[1], 1, UCC_DT_INT32, UCC_OP_MAX),
                    allreduce(&own, &values[2], 1, UCC_DT_INT32, UCC_OP_MIN),
                    allreduce(&values[3], &values[3], 1, UCC_DT_INT32, UCC_OP_MIN)
                };
                ucc_coll_req_h requests[4];
                for (unsigned i = 0; i < 4; i++) {
                    unsigned which = (i + index) % 4;
                    args[which].mask |= UCC_COLL_ARGS_FIELD_CB;
                    args[which].cb.cb = [](void *, ucc_status_t) {};
                    ASSERT_UCC(ucc_collective_init_and_post(&args[which], &requests[which], team));
                }
                for (ucc_coll_req_h request : requests)
                    ASSERT_UCC(rank.wait(request));
                ASSERT_EQ((std::vector{ 4 * turn + 6, turn + 3, turn, -turn - 3 }), values);
            }
            unsigned joined = 0;
            ucs_list_for_each (link, &team->subteams)
                joined += ucs_container_of(link, ucc_team_t, link)->shm != nullptr;
            EXPECT_EQ(3u, joined);
            EXPECT_UCC(ucc_team_destroy(team));
        }
    };
    in_world(4, body, "OMPI");
}

TEST(Siding, IsNotForPersistentCalls)
{
    auto body = [](Rank &rank, unsigned index) {
        ucc_team_h team = late_team(rank, 2, index);
        int own = int(index), greatest = -1;
        ucc_coll_args_t args = allreduce(&own, &greatest, 1, UCC_DT_INT32, UCC_OP_MAX);
        args.mask |= UCC_COLL_ARGS_FIELD_CB | UCC_COLL_ARGS_FIELD_FLAGS;
        args.flags |= UCC_COLL_ARGS_FLAG_PERSISTENT;
        args.cb.cb = [](void *, ucc_status_t) {};
        ASSERT_UCC(rank.run(team, args));
        EXPECT_EQ(1, greatest);
        EXPECT_TRUE(ucs_list_is_empty(&team->subteams));
        EXPECT_UCC(ucc_team_destroy(team));
    };
    in_world(2, body, "OMPI");
}

TEST(Siding, CallsBackOnceInEachProgress)
{
    auto body = [](Rank &rank, unsigned) {
        ucc_team_h team = late_team(rank, 1, 0);
        int own = 1, greatest[3], ended = 0;
        ucc_coll_req_h requests[3];
        for (int i = 0; i < 3; i++) {
            ucc_coll_args_t args = allreduce(&own, &greatest[i], 1, UCC_DT_INT32, UCC_OP_MAX);
            args.mask |= UCC_COLL_ARGS_FIELD_CB;
            args.cb = { [](void *count, ucc_status_t) { ++*static_cast<int *>(count); }, &ended };
            ASSERT_UCC(ucc_collective_init_and_post(&args, &requests[i], team));
        }
        for (int i = 0; i < 3; i++) {
            ucc_context_progress(rank.context);
            EXPECT_EQ(i + 1, ended);
            EXPECT_UCC(ucc_collective_finalize(requests[i]));
        }
    };
    in_world(1, body, "OMPI");
}

TEST(Team, TakesEveryKindOfMap)
{
    in_world(3, [](Rank &rank, unsigned index) {
        use_once(rank, with_map({ UCC_EP_MAP_FULL, 3 }, index, 0));
        use_once(rank, with_map(strided(3, 2, -1), 2 - index, 0));
        use_once(rank, with_map(strided(1, index, 1), 0, 0));
        uint32_t narrow[] = { 1, 2, 0 };
        uint64_t wide[] = { 1, 2, 0 };
        ucc_ep_map_t map = { UCC_EP_MAP_ARRAY, 3 };
        for (ucc_ep_map_array array : { ucc_ep_map_array{ narrow, 4 }, { wide, 8 } }) {
            map.array = array;
            use_once(rank, with_map(map, (index + 2) % 3, 0));
        }
        map.type = UCC_EP_MAP_CB;
        map.cb = { [](uint64_t member, void *) { return (member + 1) % 3; } };
        use_once(rank, with_map(map, (index + 2) % 3, 0));
    });
}

TEST(Team, IdsAreSharedAndReused)
{
    for (const char *transports : { "all", "tcp" }) {
        ScopedEnv tls("UCX_TLS", transports);
        in_world(5, [](Rank &rank, unsigned index) {
            for (int i = 0; i < 4; i++) {
                use_once(rank, with_map(strided(3 - index % 2, index % 2, 2), index / 2, 7));
                use_once(rank, with_map({ UCC_EP_MAP_FULL, 5 }, index, 7));
            }
        });
    }
}

TEST(Team, SeveralAreMadeAndUsedAtOnce)
{
    in_world(2, [](Rank &rank, unsigned index) {
        ucc_team_h teams[2];
        int values[2] = { 1, 10 };
        ucc_coll_req_h requests[2];
        for (ucc_team_h &team : teams)
            team = rank.post_team(with_map({ UCC_EP_MAP_FULL, 2 }, index, 1));
        for (ucc_team_h team : teams)
            ASSERT_TRUE(eventually([&] { return ucc_team_create_test(team) == UCC_OK; }));
        for (unsigned i : { index, 1 - index }) {
            ucc_coll_args_t args = allreduce(nullptr, &values[i], 1);
            ASSERT_UCC(ucc_collective_init_and_post(&args, &requests[i], teams[i]));
        }
        for (ucc_coll_req_h request : requests)
            EXPECT_UCC(rank.wait(request));
        EXPECT_EQ(2, values[0]);
        EXPECT_EQ(20, values[1]);
    });
}

size_t count_mappings()
{
    std::ifstream maps("/proc/self/maps");
    size_t count = 0;
    for (std::string line; std::getline(maps, line);)
        count += line.find("memfd:") != std::string::npos;
    return count;
}

TEST(Team, HoldsNoDescriptorAndLeavesNoMapping)
{
    in_world(2, [](Rank &rank, unsigned index) {
        use_once(rank, with_map({ UCC_EP_MAP_FULL, 2 }, index, 0));
        size_t mappings = count_mappings();
        const rlimit few = { 64, 64 };
        ASSERT_EQ(0, setrlimit(RLIMIT_NOFILE, &few));
        std::vector<ucc_team_h> teams(100);
        for (ucc_team_h &team : teams)
            team = rank.make_team({});
        for (ucc_team_h team : teams) {
            EXPECT_NE(nullptr, team->shm);
            check_part(rank, team, index, Problem(2, 10));
            EXPECT_UCC(ucc_team_destroy(team));
        }
        EXPECT_EQ(mappings, count_mappings());
    });
}

TEST(Team, RefusesBadMembers)
{
    in_world(2, [](Rank &rank, unsigned index) {
        ucc_team_params_t unordered = { UCC_TEAM_PARAM_FIELD_ORDERING };
        unordered.ordering = UCC_COLLECTIVE_POST_UNORDERED;
        const std::pair<ucc_team_params_t, const char *> cases[] = {
            { with_map({ UCC_EP_MAP_FULL, 3 }, index, 0), "cannot have a team of 3" },
            { with_map({ UCC_EP_MAP_FULL, 0 }, index, 0), "cannot have a team of 0" },
            { with_map({ UCC_EP_MAP_FULL, 2 }, 1 - index, 0), "makes this rank" },
            { with_map(strided(2, 1, 1), index, 0), "none of the context's 2 ranks" },
            { with_map(strided(2, index, 0), 0, 0), "twice" },
            { with_map(strided(1, 1 - index, 1), 0, 0), "leaves out the calling rank" },
            { with_map({ UCC_EP_MAP_ARRAY, 2 }, index, 0), "none of the context's" },
            { with_channel({}), "lacks one of its functions" },
            { unordered, "same order" },
        };
        for (const auto &bad : cases) {
            ucc_team_h team;
            EXPECT_CONTAINS(log_of([&] {
                                EXPECT_LT(ucc_team_create_post(&rank.context, 1, &bad.first, &team),
                                          0);
                            }),
                            bad.second);
        }
    });
}

TEST(Team, ReportsItsAttributes)
{
    Job job(3);
    ucc_team_attr_t attr = { UCC_TEAM_ATTR_FIELD_EP | UCC_TEAM_ATTR_FIELD_SIZE |
                             UCC_TEAM_ATTR_FIELD_EPS };
    attr.outstanding_colls = 77;
    ASSERT_UCC(ucc_team_get_attr(job.teams[1], &attr));
    EXPECT_EQ(1u, attr.ep);
    EXPECT_EQ(3u, attr.size);
    EXPECT_EQ(2u, attr.eps[2]);
    EXPECT_EQ(77u, attr.outstanding_colls);
}

TEST(Library, ReportsOnlyWhatItOffers)
{
    Rank rank(nullptr, UCC_THREAD_MULTIPLE);
    ucc_lib_attr_t attr = { UINT64_MAX };
    ASSERT_UCC(ucc_lib_get_attr(rank.lib, &attr));
    EXPECT_EQ(UCC_THREAD_MULTIPLE, attr.thread_mode);
    ucc_team_h team = rank.make_team(with_map({ UCC_EP_MAP_FULL, 1 }, 0, 0));
    int values[2] = {};
    ucc_coll_args_t args = allreduce(nullptr, values, 2);
    for (int op = 0; op < UCC_OP_LAST; op++) {
        args.op = ucc_reduction_op_t(op);
        EXPECT_EQ(attr.reduction_types >> op & 1 ? UCC_OK : UCC_ERR_NOT_SUPPORTED,
                  rank.run(team, args));
    }
    EXPECT_EQ(UCC_COLL_TYPE_SCATTERV * 2u - 1, attr.coll_types);
}

TEST(Library, TakesTheSettingsThatOpenMpiMakes)
{
    Rank rank;
    ucc_context_config_h config;
    ASSERT_UCC(ucc_context_config_read(rank.lib, nullptr, &config));
    for (const char *name : { "ESTIMATED_NUM_EPS", "ESTIMATED_NUM_PPN", "NODE_LOCAL_ID" })
        EXPECT_UCC(ucc_context_config_modify(config, nullptr, name, "4"));
    EXPECT_UCC(ucc_context_config_modify(config, "tl/ucp", "TUNE", "0"));
    EXPECT_UCC(ucc_context_config_modify(config, nullptr, "TUNE", "@shm_swap"));
    EXPECT_CONTAINS(log_of([&] {
                        EXPECT_EQ(UCC_ERR_NOT_FOUND,
                                  ucc_context_config_modify(config, nullptr, "NONSENSE", "4"));
                        ucc_context_config_print(config, stderr, "", UCC_CONFIG_PRINT_CONFIG);
                    }),
                    "UCC_TUNE=@shm_swap");
    ucc_context_config_release(config);
}

ucc_status_t try_context(const ucc_context_params_t &params)
{
    ucc_lib_params_t lib_params = {};
    ucc_lib_h lib = nullptr;
    ucc_context_h context = nullptr;
    EXPECT_UCC(ucc_init(&lib_params, nullptr, &lib));
    ucc_status_t status = ucc_context_create(lib, &params, nullptr, &context);
    if (status == UCC_OK)
        ucc_context_destroy(context);
    ucc_finalize(lib);
    return status;
}

TEST(Context, ForgetsThePeersThatAreGone)
{
    Job job(3);
    for (int cycle = 0; cycle < 60; cycle++) {
        job.check(Problem(3, 300));
        for (ucc_team_h team : job.teams)
            ASSERT_UCC(ucc_team_destroy(team));
        job.ranks[2] = std::make_unique<Rank>();
        job.teams = job.make_teams();
    }
    unsigned peers = 0;
    ucs_list_for_each (link, &job.ranks[0]->context->peers)
        peers++;
    EXPECT_LE(peers, 12u);
}

TEST(Context, RefusesBadTune)
{
    std::string many;
    for (int i = 0; i < 33; i++)
        many += "@1#";
    const std::pair<const char *, const char *> cases[] = {
        { "@shm_swop", "shm_swap" },       { "@99", "shm_board" },
        { "alreduce:@1", "'alreduce'" },   { "allreduce", "neither" },
        { "4k-1k:@1", "'4k-1k'" },         { "[2-:@1", "'[2-'" },
        { "[]:@1", "is no range" },        { "@1::", "is no collective" },
        { many.c_str(), "one rule more" }, { "1,2,3,4,5,6,7,8,9:@1", "one range more" },
    };
    for (const auto &bad : cases) {
        ScopedEnv tune("UCC_TUNE", bad.first);
        EXPECT_CONTAINS(log_of([] { EXPECT_EQ(UCC_ERR_INVALID_PARAM, try_context({})); }),
                        bad.second);
    }
}

TEST(Context, FailsOnAllRanksIfOnOne)
{
    Channel channel(2);
    EXPECT_EQ(std::vector(2, 0), in_processes(2, [&](unsigned index) {
                  ScopedEnv tune("UCC_TUNE", index ? "nonsense" : nullptr);
                  ucc_context_params_t params = { UCC_CONTEXT_PARAM_FIELD_OOB };
                  params.oob = channel.oob(index);
                  EXPECT_CONTAINS(log_of([&] { EXPECT_LT(try_context(params), 0); }),
                                  index ? "nonsense" : "rank 1 could not make its context");
              }));
}

TEST(Load, ComparesThreadsWithCoresAndQuota)
{
    ucc_peer_t peers[3] = {}, *list[] = { &peers[0], &peers[1], &peers[2] };
    for (int i = 0; i < 3; i++) {
        peers[i].card.thread = i;
        peers[i].card.quota = UINT_MAX;
        CPU_SET(i, &peers[i].card.cpus);
    }
    EXPECT_EQ(UCC_LOAD_FITS, ucc_peers_load(list, 3, 0));
    peers[1].card.quota = 2;
    EXPECT_EQ(UCC_LOAD_OVER_QUOTA, ucc_peers_load(list, 3, 0));
    peers[2].card.cpus = peers[0].card.cpus;
    EXPECT_EQ(UCC_LOAD_CROWDED, ucc_peers_load(list, 3, 0));
    peers[2].card.host = 1ull << 32;
    EXPECT_EQ(UCC_LOAD_FITS, ucc_peers_load(list, 3, 0));
    peers[2].card.host = 1; /* another container, which shares the cores but not the quota */
    EXPECT_EQ(UCC_LOAD_CROWDED, ucc_peers_load(list, 3, 0));
    CPU_SET(2, &peers[2].card.cpus);
    EXPECT_EQ(UCC_LOAD_FITS, ucc_peers_load(list, 3, 0));
}

TEST(Load, ACrowdMakesShortCallsInOneSlot)
{
    run_in_child([] {
        cpu_set_t one = {};
        CPU_SET(sched_getcpu(), &one);
        ASSERT_EQ(0, sched_setaffinity(0, sizeof one, &one));
        in_world(5, [](Rank &rank, unsigned) {
            ucc_team_h team = rank.make_team({});
            ASSERT_EQ(UCC_LOAD_CROWDED, team->context->load);
            int value = 1;
            ucc_coll_args_t args = allreduce(nullptr, &value, 1);
            ucc_coll_req_h request;
            ASSERT_UCC(ucc_collective_init(&args, &request, team));
            EXPECT_STREQ("shm_board", reinterpret_cast<ucc_request_t *>(request)->algorithm->name);
            EXPECT_UCC(ucc_collective_finalize(request));
        });
    });
}

TEST(Load, AProgressThatYieldsLooksAgain)
{
    Job job(1);
    static const ucc_algorithm_t third_look = { .progress = [](ucc_request_t *request) {
        return ++request->phase < 3 ? UCC_INPROGRESS : UCC_OK;
    } };
    ucc_coll_args_t barrier = { 0, UCC_COLL_TYPE_BARRIER };
    ucc_coll_req_h request;
    ASSERT_UCC(ucc_collective_init(&barrier, &request, job.teams[0]));
    reinterpret_cast<ucc_request_t *>(request)->algorithm = &third_look;
    job.ranks[0]->context->load = UCC_LOAD_CROWDED;
    ASSERT_UCC(ucc_collective_post(request));
    EXPECT_EQ(UCC_INPROGRESS, ucc_collective_test(request));
    job.progress();
    EXPECT_UCC(ucc_collective_test(request));
    EXPECT_EQ(std::vector(1, UCC_OK), job.finish({ request }));
}

TEST(Load, ARankKnowsWhetherItAwaitsOneOfItsOwnCpu)
{
    run_in_child([] {
        cpu_set_t one = {};
        CPU_SET(sched_getcpu(), &one);
        ASSERT_EQ(0, sched_setaffinity(0, sizeof one, &one));
        Job job(3);
        auto awaits = [&](unsigned rank) {
            return ucc_shm_awaits_other_cpus(job.teams[rank]->shm);
        };
        const ucc_coll_args_t barrier = { 0, UCC_COLL_TYPE_BARRIER };
        EXPECT_FALSE(awaits(1));
        job.teams[2]->shm->presence[2].cpu = sched_getcpu() + 2;
        std::vector requests = { job.post(0, barrier) };
        EXPECT_FALSE(awaits(0));
        requests.push_back(job.post(1, barrier));
        EXPECT_TRUE(awaits(0));
        requests.push_back(job.post(2, barrier));
        EXPECT_FALSE(awaits(0));
        EXPECT_EQ(std::vector(3, UCC_OK), job.finish(requests));
    });
}

TEST(Load, ReadsTheQuotaOfBothCgroupVersions)
{
    std::string root = testing::TempDir() + "cgroup-XXXXXX";
    ASSERT_TRUE(mkdtemp(root.data()));
    auto quota_after = [&](const std::string &path, const char *text) {
        fs::create_directories(fs::path(root + path).parent_path());
        std::ofstream(root + path) << text;
        return ucs_cpu_quota(root.c_str());
    };
    EXPECT_EQ(UINT_MAX, quota_after("/proc/self/cgroup", "3:cpu,cpuacct:/x\n0::/a/b\n"));
    EXPECT_EQ(UINT_MAX, quota_after("/sys/fs/cgroup/a/b/cpu.max", "max 100000\n"));
    EXPECT_EQ(8u, quota_after("/sys/fs/cgroup/cpu.max", "800000 100000\n"));
    EXPECT_EQ(2u, quota_after("/sys/fs/cgroup/a/cpu.max", "250000 100000\n"));
    EXPECT_EQ(2u, quota_after("/sys/fs/cgroup/cpu,cpuacct/x/cpu.cfs_period_us", "100000\n"));
    EXPECT_EQ(2u, quota_after("/sys/fs/cgroup/cpu,cpuacct/x/cpu.cfs_quota_us", "-1\n"));
    EXPECT_EQ(1u, quota_after("/sys/fs/cgroup/cpu,cpuacct/x/cpu.cfs_quota_us", "50000\n"));
    fs::remove_all(root);
}

} // namespace
