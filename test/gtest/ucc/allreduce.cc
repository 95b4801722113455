/* All-reduce by each algorithm, and the ways in which programs use requests. */
#include "ucc/job.h"

extern "C" {
#include "ucc/shm/shm.h"
}

#include <deque>

using namespace test;

namespace
{

class Algorithm : public testing::TestWithParam<std::string>
{
    Forced forced_{ GetParam() };
};

std::string chosen(ucc_team_h team, size_t bytes)
{
    ucc_coll_args_t args = allreduce(nullptr, &args, bytes, UCC_DT_INT8);
    ucc_coll_req_h request;
    if (ucc_collective_init(&args, &request, team) != UCC_OK)
        return "none";
    std::string name = reinterpret_cast<ucc_request_t *>(request)->algorithm->name;
    ucc_collective_finalize(request);
    return name;
}

TEST_P(Algorithm, SumsAnyCount)
{
    for (unsigned ranks : { 1, 2, 3, 5, 8 }) {
        Job job(ranks);
        ASSERT_EQ(ranks > 1 ? GetParam() : "self", chosen(job.teams[0], 100));
        size_t chunk = ranks * 16384;
        for (size_t count : std::vector<size_t>{ 0, 1, 10, 11, 17, 256, 257, 1000, 16385, chunk,
                                                 chunk + 1, 2 * chunk + 77, 3 * chunk + 4099 })
            for (bool in_place : { false, true })
                job.check(Problem(ranks, count), in_place);
    }
}

TEST_P(Algorithm, TakesEveryTypeAndOperator)
{
    for (unsigned ranks : { 2, 5 }) {
        Job job(ranks);
        for_each_reduction([&](ucc_datatype_t type, ucc_reduction_op_t op) {
            job.check(Problem(ranks, 9001 / size_of(type), type, op), op % 2);
        });
    }
}

TEST_P(Algorithm, WorksBetweenProcesses)
{
    for (unsigned ranks : { 2, 3, 8 }) {
        Channel channel(ranks);
        const Problem problems[] = { { ranks, 2 }, { ranks, 300 }, { ranks, 40001 } };
        EXPECT_EQ(std::vector(ranks, 0), in_processes(ranks, [&](unsigned index) {
                      Rank rank;
                      ucc_team_h team = rank.make_team(with_channel(channel.oob(index)));
                      for (int i = 0; i < 6; i++)
                          check_part(rank, team, index, problems[i % 3]);
                  }));
    }
}

TEST_P(Algorithm, RunsManyInFlightWhileRanksLag)
{
    Job job(3);
    std::deque<Problem> problems;
    std::deque<Guarded> buffers;
    std::vector<ucc_coll_req_h> requests;
    for (size_t i = 0; i < 40; i++)
        problems.emplace_back(3, i * i * 7);
    for (unsigned rank = 0; rank < 3; rank++)
        for (const Problem &problem : problems) {
            void *buffer = buffers.emplace_back(problem.inputs[rank], rank).data();
            requests.push_back(
                job.post(rank, allreduce(nullptr, buffer, problem.count, problem.type)));
            job.progress();
        }
    EXPECT_EQ(std::vector(120, UCC_OK), job.finish(requests));
    for (size_t i = 0; i < buffers.size(); i++)
        EXPECT_TRUE(buffers[i].holds(problems[i % 40].result)) << i;
}

INSTANTIATE_TEST_SUITE_P(, Algorithm, testing::ValuesIn(algorithms),
                         [](const auto &test) { return test.param; });

TEST(Allreduce, SwitchesBetweenAlgorithms)
{
    ScopedEnv tune("UCC_TUNE", "0-99:@shm_board#100-999:@shm_swap#1000-9999:@shm_slices#"
                               "10000-19999:@shm_direct#20000-inf:@ucp_slices");
    Job job(3);
    const size_t counts[] = { 5, 50, 500, 3000, 6000 };
    for (size_t first : counts)
        for (size_t second : counts) {
            job.check(Problem(3, first));
            job.check(Problem(3, second));
        }
}

TEST(Allreduce, StreamsLargeResults)
{
    Forced forced("shm_slices");
    for (unsigned ranks : { 2, 5 }) {
        Job job(ranks);
        for (ucc_team_h team : job.teams)
            team->shm->stream_from = team->shm->reduced_stream_from = 1;
        for (size_t count : { 3, 5000, 400001 })
            job.check(Problem(ranks, count));
    }
}

TEST(Allreduce, CopiesDirectlyOnlyWhereAllRanksMay)
{
    Forced forced("shm_direct");
    ScopedEnv transports("UCX_TLS", "^cma");
    Channel channel(2);
    Problem problem(2, 100001);
    EXPECT_EQ(std::vector(2, 0), in_processes(2, [&](unsigned index) {
                  Rank rank;
                  ucc_team_h team = rank.make_team(with_channel(channel.oob(index)));
                  check_part(rank, team, index, problem);
                  check_part(rank, team, index, problem);
                  EXPECT_EQ(UCC_DIRECT_DENIED, team->shm->direct);
              }));
}

TEST(Allreduce, GivesTheSameBitsOverTcp)
{
    ScopedEnv transports("UCX_TLS", "tcp");
    for (unsigned ranks : { 2, 5 }) {
        Channel channel(ranks);
        const Problem problems[] = { { ranks, 1 },
                                     { ranks, 999, UCC_DT_FLOAT16 },
                                     { ranks, 1200001 } };
        EXPECT_EQ(std::vector(ranks, 0), in_processes(ranks, [&](unsigned index) {
                      Rank rank;
                      ucc_team_h team = rank.make_team(with_channel(channel.oob(index)));
                      EXPECT_EQ("ucp_doubling", chosen(team, 8));
                      for (const Problem &problem : problems)
                          check_part(rank, team, index, problem);
                  }));
    }
}

TEST(Allreduce, FollowsTheLayoutOfHosts)
{
    const std::vector<int> hosts = { 7, 3, 7, 9, 3, 7, 7 };
    Job job(7, hosts);
    EXPECT_EQ(3u, job.teams[0]->hosts);
    EXPECT_NE(Problem(7, 251).result, Problem(7, 251, UCC_DT_FLOAT32, UCC_OP_SUM, hosts).result);
    for_each_reduction([&](ucc_datatype_t type, ucc_reduction_op_t op) {
        job.check(Problem(7, 301, type, op, hosts));
    });
}

TEST(Allreduce, TakesMoreRanksThanMessagesInFlight)
{
    Job job(20);
    job.check(Problem(20, 200001));
    Forced forced("ucp_slices");
    Job(20).check(Problem(20, 200001));
}

TEST(Allreduce, TakesNullBuffersOfNoElements)
{
    for (const std::string &algorithm : algorithms) {
        Forced forced(algorithm);
        Job job(2);
        ucc_coll_args_t args = allreduce(nullptr, nullptr, 0);
        EXPECT_EQ(std::vector(2, UCC_OK), job.finish({ job.post(0, args), job.post(1, args) }));
    }
}

TEST(Selection, FollowsTheSizeByDefault)
{
    Job job(2);
    EXPECT_EQ("shm_board", chosen(job.teams[0], 8));
    EXPECT_EQ("shm_swap", chosen(job.teams[0], 2048));
    EXPECT_NE("shm_board", chosen(job.teams[0], 64 << 20));
}

TEST(Selection, FollowsTune)
{
    const std::pair<const char *, const char *> cases[] = {
        { "allreduce:0-4k:host:[2-4]:inf:@shm_direct", "shm_direct" },
        { " ALLREDUCE, bcast : @SHM_SWAP # ", "shm_swap" },
        { "@3", "shm_slices" },
        { "@shm_direct#@shm_swap", "shm_swap" },
        { "@shm_direct:50#@shm_swap:20", "shm_direct" },
        { "@shm_board:0", "shm_swap" },
        { "@self", "shm_board" },
        { "bcast:@shm_swap", "shm_board" },
        { "cuda:@shm_swap", "shm_board" },
        { "0-7,9-1M:@shm_swap", "shm_board" },
        { "[1,3-inf]:@shm_swap", "shm_board" },
        { "allreduce:0", "none" },
    };
    for (auto [rules, algorithm] : cases) {
        ScopedEnv tune("UCC_TUNE", rules);
        EXPECT_EQ(algorithm, chosen(Job(2).teams[0], 8)) << rules;
    }
}

TEST(Request, CanBePostedAgain)
{
    Job job(2);
    int src[2], dst[2];
    ucc_coll_req_h requests[2];
    for (int rank : { 0, 1 }) {
        ucc_coll_args_t args = allreduce(&src[rank], &dst[rank], 1);
        args.flags |= UCC_COLL_ARGS_FLAG_PERSISTENT;
        ASSERT_UCC(ucc_collective_init(&args, &requests[rank], job.teams[rank]));
        EXPECT_EQ(UCC_OPERATION_INITIALIZED, ucc_collective_test(requests[rank]));
    }
    for (int i = 0; i < 100; i++) {
        for (int rank : { i % 2, 1 - i % 2 }) {
            src[rank] = i + rank;
            ASSERT_UCC(ucc_collective_post(requests[rank]));
        }
        job.progress();
        for (int rank : { 0, 1 }) {
            ASSERT_UCC(ucc_collective_test(requests[rank]));
            ASSERT_EQ(2 * i + 1, dst[rank]);
        }
    }
    job.finish({ requests[0], requests[1] });
}

/* Each callback finalizes its request, makes progress, and posts the next. */
struct Chain {
    static void next(void *data, ucc_status_t status)
    {
        auto *chain = static_cast<Chain *>(data);
        EXPECT_UCC(status);
        if (chain->request) {
            EXPECT_UCC(ucc_collective_finalize(chain->request));
        }
        ucc_context_progress(chain->team->context);
        ucc_coll_args_t args = allreduce(nullptr, &chain->value, 1);
        args.mask |= UCC_COLL_ARGS_FIELD_CB;
        args.cb = { next, chain };
        if (--chain->left >= 0) {
            EXPECT_UCC(ucc_collective_init_and_post(&args, &chain->request, chain->team));
        }
    }
    ucc_team_h team;
    int value = 1, left = 20;
    ucc_coll_req_h request = nullptr;
};

TEST(Request, CallbacksMayCallTheLibrary)
{
    for (ucc_thread_mode_t mode : { UCC_THREAD_SINGLE, UCC_THREAD_MULTIPLE }) {
        Channel channel(2);
        in_threads(2, [&](unsigned index) {
            Rank rank(nullptr, mode);
            Chain chain = { rank.make_team(with_channel(channel.oob(index))) };
            Chain::next(&chain, UCC_OK);
            EXPECT_TRUE(
                eventually([&] { return ucc_context_progress(rank.context), chain.left < 0; }));
            EXPECT_EQ(1 << 20, chain.value);
        });
    }
}

TEST(Request, ThreadsShareAContext)
{
    Channel channel(2);
    const Problem problems[] = { { 2, 3 }, { 2, 700 }, { 2, 50000 } };
    in_threads(2, [&](unsigned index) {
        Rank rank(nullptr, UCC_THREAD_MULTIPLE);
        ucc_team_h teams[3];
        for (ucc_team_h &team : teams)
            team = rank.make_team(with_channel(channel.oob(index)));
        in_threads(3, [&](unsigned thread) {
            for (unsigned i = 0; i < 60; i++)
                check_part(rank, teams[thread], index, problems[(i + thread) % 3]);
        });
    });
}

/* An algorithm as another memory type would bring it. */
const ucc_algorithm_t gossip = { "gossip", 0, 0, nullptr, [](ucc_request_t *request) {
                                    const ucc_call_t &call = request->call;
                                    ucc_status_t status = UCC_OK;
                                    for (; status == UCC_OK && request->phase < 3;
                                         request->phase += status == UCC_OK)
                                        status = ucc_exchange(request, call.src, call.dst,
                                                              request->phase == 1 ? call.bytes : 0);
                                    return status;
                                } };

TEST(Request, ExchangesRecordsOfAnySize)
{
    for (const std::vector<int> &hosts : { std::vector{ 1 }, { 1, 1, 1 }, { 1, 2, 1, 3, 2 } })
        for (size_t size : { 1, 40, 41, 3000 }) {
            Job job(hosts.size(), hosts);
            Bytes whole = pattern(size * hosts.size(), size);
            std::deque<Guarded> all;
            std::vector<ucc_coll_req_h> requests(hosts.size());
            for (unsigned rank = 0; rank < hosts.size(); rank++) {
                void *dst = all.emplace_back(Bytes(whole.size()), rank).data();
                ucc_coll_args_t args = allreduce(&whole[rank * size], dst, size, UCC_DT_INT8);
                ASSERT_UCC(ucc_collective_init(&args, &requests[rank], job.teams[rank]));
                reinterpret_cast<ucc_request_t *>(requests[rank])->algorithm = &gossip;
                ASSERT_UCC(ucc_collective_post(requests[rank]));
            }
            EXPECT_EQ(std::vector(hosts.size(), UCC_OK), job.finish(requests));
            for (const Guarded &buffer : all)
                EXPECT_TRUE(buffer.holds(whole));
        }
}

} // namespace
