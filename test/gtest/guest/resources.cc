/* What Weft takes from its process: memory, descriptors, threads, signals and processor time. */
#include "guest/support.h"
#include "ucc/job.h"

extern "C" {
#include "guest/shortage.h"
}

#include <atomic>
#include <climits>
#include <csignal>
#include <filesystem>
#include <malloc.h>
#include <netinet/in.h>
#include <poll.h>
#include <thread>

using namespace test;
using namespace std::chrono;

namespace
{

OVER_TRANSPORT_LISTS(Guest, "shm", "tcp");

/* The sanitizer finds a leak in one cycle, and makes each several times as long. The emulated
 * machine that has RDMA ports makes each a hundred times as long. */
#ifdef __SANITIZE_ADDRESS__
const int kCycles = rdma_ports() ? 20 : 100;
#else
const int kCycles = rdma_ports() ? 20 : 1000;
#endif

long count_entries(const char *folder)
{
    return std::distance(std::filesystem::directory_iterator(folder), {});
}

/* Descriptors, threads and shared mappings. */
using Census = std::tuple<long, long, size_t>;

Census census()
{
    return { count_entries("/proc/self/fd"), count_entries("/proc/self/task"),
             count_lines("/proc/self/maps", "memfd:") };
}

/* A thread that has been joined may be listed for a moment longer. */
void expect_census(const Census &expected)
{
    progress_until([&, end = steady_clock::now() + 5s] {
        return census() == expected || steady_clock::now() > end;
    });
    ASSERT_EQ(expected, census());
}

/* A leak of one block in each cycle would be 32 bytes or more, and show in every quarter. A pool
 * may reach a new peak in some. */
void expect_flat(const std::function<void(int)> &cycle)
{
    auto heap = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
    for (int i = 0; i < std::min(kCycles, 50); i++)
        cycle(i);
    progress_a_while();
    const Census before = census();
    long least_growth = LONG_MAX;
    for (int quarter = 0; quarter < 4; quarter++) {
        const long bytes = heap();
        for (int i = 0; i < kCycles / 4; i++)
            ASSERT_NO_FATAL_FAILURE(cycle(i));
        least_growth = std::min(least_growth, long(heap()) - bytes);
    }
    expect_census(before);
    EXPECT_LT(least_growth, 4000);
}

TEST_P(Guest, AThousandContextsLeaveNothing)
{
    expect_flat([&](int cycle) {
        static char bytes[100000];
        open({});
        Mapped memory(*b, 4096);
        Rkey rkey = unpack(to_b, memory.key());
        exchange(to_b, *b, 8);
        if (cycle % 2) /* it is still under way at the end */
            ucp_request_free(ucp_tag_send_sync_nbx(to_a, bytes, sizeof bytes, 1, &kNoParams));
    });
}

TEST_P(Guest, AThousandEndpointsLeaveNothing)
{
    const Bytes address = b->address();
    expect_flat([&](int cycle) {
        ucp_ep_h ep = a->connect(address);
        exchange(ep, *b, cycle % 3 ? 8 : 40000);
        wait(ucp_ep_close_nb(ep, cycle % 2 ? UCP_EP_CLOSE_MODE_FORCE : UCP_EP_CLOSE_MODE_FLUSH));
    });
}

TEST(Teams, AThousandLeaveNothing)
{
    const Problem problem(2, 300);
    Job job(2);
    expect_flat([&](int) {
        job.check(problem);
        for (ucc_team_h team : job.teams)
            ASSERT_UCC(ucc_team_destroy(team));
        job.teams = job.make_teams();
    });
}

/* Runs `attempt` with each of its requests for a resource refused in turn: that one alone, and then
 * all for a while, since some things wait for a shortage to pass. It returns whether it got
 * through. */
void run_short(const std::function<bool()> &attempt)
{
    const Census before = census();
    long failures = 0;
    for (uint64_t duration : { 0, 5000000 })
        for (long granted = 0; !granted || shortage_has_struck(); granted++) {
            SCOPED_TRACE(testing::Message() << "short for " << duration << " ns after " << granted);
            bool is_through = false;
            shortage_plan(granted, duration);
            std::string log = log_of([&] { is_through = attempt(); });
            shortage_switch(false);
            ASSERT_TRUE(is_through || shortage_has_struck()) << log;
            expect_census(before);
            ASSERT_FALSE(testing::Test::HasFailure()) << log;
            failures += !is_through;
        }
    EXPECT_GT(failures, 50);
}

void expect_end(const std::function<bool()> &has_ended)
{
    EXPECT_TRUE(eventually([&] { return std::this_thread::yield(), has_ended(); })) << "it hangs";
}

/* A client and a server, as a program that checks each status would write them. */
class Careful
{
public:
    Careful() = default;
    Careful(const Careful &) = delete;
    ~Careful()
    {
        ucp_rkey_destroy(rkey_);
        ucp_rkey_buffer_release(key_);
        for (ucp_worker_h worker : workers_)
            ucp_worker_destroy(worker);
        ucp_cleanup(context_);
    }

    bool run() { return open() && connect() && send(8) && send(200000) && put(); }

private:
    bool is_ok(ucs_status_t status) { return !(has_failed_ |= status != UCS_OK); }

    bool await(const std::function<bool()> &done)
    {
        expect_end([&] {
            for (ucp_worker_h worker : workers_)
                ucp_worker_progress(worker);
            return has_failed_ || done();
        });
        return !has_failed_;
    }

    bool finish(ucs_status_ptr_t answer)
    {
        if (!UCS_PTR_IS_PTR(answer))
            return is_ok(UCS_PTR_RAW_STATUS(answer));
        await([&] { return ucp_request_is_completed(answer); });
        return is_ok(ucp_request_check_status(answer)); /* it is freed with the worker */
    }

    bool open()
    {
        ucp_params_t params = { UCP_PARAM_FIELD_FEATURES, kAllFeatures | UCP_FEATURE_WAKEUP };
        ucp_worker_params_t none = {};
        ucp_config_t *config;
        if (!is_ok(ucp_config_read(nullptr, nullptr, &config)))
            return false;
        is_ok(ucp_init(&params, config, &context_));
        ucp_config_release(config);
        return !has_failed_ && is_ok(ucp_worker_create(context_, &none, &workers_[0])) &&
               is_ok(ucp_worker_create(context_, &none, &workers_[1]));
    }

    bool make_ep(int side, ucp_ep_params_t params)
    {
        params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLER;
        params.err_handler = { [](void *self, ucp_ep_h, ucs_status_t status) {
                                  static_cast<Careful *>(self)->is_ok(status);
                              },
                               this };
        return is_ok(ucp_ep_create(workers_[side], &params, &eps_[side]));
    }

    bool connect()
    {
        sockaddr_in any_port = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
        ucp_listener_params_t params = {
            UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
            { reinterpret_cast<sockaddr *>(&any_port), sizeof any_port }
        };
        params.conn_handler.arg = this;
        params.conn_handler.cb = [](ucp_conn_request_h request, void *self) {
            ucp_ep_params_t accepted = { UCP_EP_PARAM_FIELD_CONN_REQUEST };
            accepted.conn_request = request;
            static_cast<Careful *>(self)->make_ep(1, accepted);
        };
        ucp_listener_h listener;
        ucp_listener_attr_t attr = { UCP_LISTENER_ATTR_FIELD_SOCKADDR };
        ucp_ep_params_t call = { UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS };
        call.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
        call.sockaddr = { reinterpret_cast<sockaddr *>(&attr.sockaddr), sizeof attr.sockaddr };
        return is_ok(ucp_listener_create(workers_[1], &params, &listener)) &&
               is_ok(ucp_listener_query(listener, &attr)) && make_ep(0, call) &&
               await([&] { return eps_[1] != nullptr; });
    }

    bool has_arrived(const void *data, size_t length) const
    {
        EXPECT_EQ(0, memcmp(bytes_.data(), data, length));
        return true;
    }

    bool send(size_t length)
    {
        void *sent = ucp_tag_send_nbx(eps_[0], bytes_.data(), length, 1, &kNoParams);
        auto has_come_or_failed = [&] {
            ucs_status_t status =
                UCS_PTR_IS_PTR(sent) ? ucp_request_check_status(sent) : UCS_PTR_RAW_STATUS(sent);
            return (status < 0 && !is_ok(status)) ||
                   ucp_tag_probe_nb(workers_[1], 1, kExact, 0, nullptr);
        };
        return await(has_come_or_failed) &&
               finish(ucp_tag_recv_nbx(workers_[1], got_.data(), length, 1, kExact, &kNoParams)) &&
               finish(sent) && has_arrived(got_.data(), length);
    }

    bool put()
    {
        ucp_mem_map_params_t params = { UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                            UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                        nullptr, bytes_.size(), UCP_MEM_MAP_ALLOCATE };
        ucp_mem_attr_t attr = { UCP_MEM_ATTR_FIELD_ADDRESS };
        ucp_mem_h memh;
        size_t size;
        if (!is_ok(ucp_mem_map(context_, &params, &memh)) || !is_ok(ucp_mem_query(memh, &attr)) ||
            !is_ok(ucp_rkey_pack(context_, memh, &key_, &size)))
            return false;
        return is_ok(ucp_ep_rkey_unpack(eps_[0], key_, &rkey_)) &&
               finish(ucp_put_nbx(eps_[0], bytes_.data(), bytes_.size(),
                                  reinterpret_cast<uintptr_t>(attr.address), rkey_, &kNoParams)) &&
               finish(ucp_ep_flush_nbx(eps_[0], &kNoParams)) &&
               has_arrived(attr.address, bytes_.size());
    }

    const Bytes bytes_ = pattern(200000, 1);
    Bytes got_ = Bytes(bytes_.size());
    ucp_context_h context_ = nullptr;
    ucp_worker_h workers_[2] = {};
    ucp_ep_h eps_[2] = {};
    ucp_rkey_h rkey_ = nullptr;
    void *key_ = nullptr;
    bool has_failed_ = false;
};

TEST_P(Guest, AShortageAtAnyPointIsAnError)
{
    ScopedEnv list("UCX_TLS", GetParam());
    a.reset();
    b.reset();
    run_short([] {
        Careful program;
        shortage_switch(true);
        return program.run();
    });
}

/* A rank's whole life. */
class CarefulRank
{
public:
    explicit CarefulRank(const ucc_oob_coll_t &oob) : params_(with_channel(oob))
    {
        ucc_lib_params_t lib_params = {};
        ucc_context_params_t context_params = {};
        status = ucc_init(&lib_params, nullptr, &lib_);
        if (status == UCC_OK)
            status = ucc_context_create(lib_, &context_params, nullptr, &context_);
        if (status == UCC_OK)
            status = ucc_team_create_post(&context_, 1, &params_, &team_);
        if (status == UCC_OK)
            status = UCC_INPROGRESS;
    }
    CarefulRank(const CarefulRank &) = delete;
    ~CarefulRank()
    {
        EXPECT_UCC(request_ ? ucc_collective_finalize(request_) : UCC_OK);
        EXPECT_UCC(context_ ? ucc_context_destroy(context_) : UCC_OK);
        EXPECT_UCC(lib_ ? ucc_finalize(lib_) : UCC_OK);
    }

    /* Whether it has ended. */
    bool advance()
    {
        ucc_context_progress(context_);
        if (status == UCC_INPROGRESS && !request_ &&
            (status = ucc_team_create_test(team_)) == UCC_OK) {
            ucc_coll_args_t args = allreduce(nullptr, data_.data(), data_.size());
            status = ucc_collective_init_and_post(&args, &request_, team_);
        }
        if (status >= 0 && request_)
            status = ucc_collective_test(request_);
        EXPECT_TRUE(status != UCC_OK || data_ == std::vector(data_.size(), 2));
        return status != UCC_INPROGRESS;
    }

    ucc_status_t status;

private:
    ucc_team_params_t params_;
    ucc_lib_h lib_ = nullptr;
    ucc_context_h context_ = nullptr;
    ucc_team_h team_ = nullptr;
    ucc_coll_req_h request_ = nullptr;
    std::vector<int> data_ = std::vector(30000, 1);
};

TEST(Teams, AShortageAtAnyPointIsAnError)
{
    for (unsigned poor : { 0, 1 })
        run_short([&] {
            Channel channel(2);
            shortage_switch(true);
            auto needy = std::make_unique<CarefulRank>(channel.oob(poor));
            shortage_switch(false);
            if (needy->status < 0)
                return false;
            auto other = std::make_unique<CarefulRank>(channel.oob(!poor));
            bool is_through = true;
            auto has_ended = [&](std::unique_ptr<CarefulRank> &rank) {
                if (rank && rank->advance() && rank->status != UCC_OK) {
                    rank.reset();
                    is_through = false;
                }
                return !rank || rank->status == UCC_OK;
            };
            expect_end([&] {
                shortage_switch(true);
                bool is_needy_done = has_ended(needy);
                shortage_switch(false);
                return has_ended(other) && is_needy_done;
            });
            return is_through;
        });
}

TEST(Shortage, LosesNothingOfASenderThatHasGone)
{
    run_in_child([] {
        Node node({});
        const Bytes address = node.address();
        run_in_child([&] {
            EXPECT_FALSE(ucp_tag_send_nbx(Node({}).connect(address), nullptr, 0, 1, &kNoParams));
        });
        std::string log = log_of([&] {
            DescriptorLimit limit(0);
            for (auto end = steady_clock::now() + 1400ms; steady_clock::now() < end; usleep(100))
                ucp_worker_progress(node.worker);
        });
        EXPECT_LACKS(log, "error");
        EXPECT_OK(wait(ucp_tag_recv_nbx(node.worker, nullptr, 0, 1, kExact, &kNoParams)));
    });
}

std::string signal_state()
{
    std::string state;
    for (const std::string &line : lines_of("/proc/thread-self/status"))
        if (!line.rfind("SigBlk", 0) || !line.rfind("SigIgn", 0) || !line.rfind("SigCgt", 0))
            state += line;
    return state;
}

TEST_P(Guest, SignalsAreLeftAloneAndDisturbNothing)
{
    static std::atomic<int> ticks;
    run_in_child([&] {
        struct sigaction action = {}; /* calls are not restarted */
        action.sa_handler = [](int) { ticks++; };
        sigaction(SIGUSR1, &action, nullptr);
        signal(SIGPIPE, SIG_DFL);
        std::thread([] {}).join(); /* the C library has handlers of its own for threads */
        const std::string before = signal_state();

        sigevent event = { {}, SIGUSR1, SIGEV_SIGNAL };
        const itimerspec period = { { 0, 100000 }, { 0, 100000 } };
        timer_t timer;
        ASSERT_EQ(0, timer_create(CLOCK_MONOTONIC, &event, &timer) ||
                         timer_settime(timer, 0, &period, nullptr));
        ScopedEnv list("UCX_TLS", GetParam());
        EXPECT_EQ("", log_of([&] {
                      while (ticks < 2000 && !HasFailure()) {
                          open({});
                          Mapped memory(*b, 4096);
                          unpack(to_b, memory.key());
                          exchange(to_b, *b, 1000000);
                          Job(2).check(Problem(2, 100000));
                      }
                  }));
        b.reset();
        for (int i = 0; i < 20; i++) /* to a closed socket */
            wait(ucp_tag_send_nbx(to_b, &i, sizeof i, 1, &kNoParams));
        EXPECT_EQ(before, signal_state());
    });
}

TEST_P(Guest, ForksDisturbNoTraffic)
{
    const Bytes bytes = pattern(2000000, 5);
    std::atomic<bool> is_over = false;
    std::thread forker([&] {
        for (pid_t child; !is_over; wait_child(child))
            if (!(child = fork()))
                _exit(0);
    });
    for (int round = 0; round < std::min(kCycles / 2, 40); round++) {
        open({});
        exchange(to_b, *b, 100000);
    }
    is_over = true;
    forker.join();

    for (int round = 0; round < 10; round++) {
        Bytes got(bytes.size());
        void *sent = ucp_tag_send_nbx(to_b, bytes.data(), bytes.size(), 1, &kNoParams);
        void *receive = ucp_tag_recv_nbx(b->worker, got.data(), got.size(), 1, kExact, &kNoParams);
        for (int i = 0; i < round; i++)
            ucp_worker_progress((i % 2 ? a : b)->worker);
        Child child([&](Child &) {
            open({}); /* destroys the parent's, and makes its own */
            exchange(to_b, *b, 100000);
        });
        EXPECT_OK(wait(sent));
        EXPECT_OK(wait(receive));
        EXPECT_TRUE(bytes == got);
        EXPECT_TRUE(child.succeeded());
    }
}

/* Progresses and sleeps until `done`; false if one sleep lasts that long. */
bool sleep_until(ucp_worker_h worker, const std::function<bool()> &done, int milliseconds)
{
    pollfd event = { -1, POLLIN };
    EXPECT_OK(ucp_worker_get_efd(worker, &event.fd));
    while (!done())
        if (!ucp_worker_progress(worker) && !done() && ucp_worker_arm(worker) == UCS_OK &&
            !poll(&event, 1, milliseconds))
            return false;
    return true;
}

TEST_P(Guest, ASleeperMissesNoWakeUpAndThenIdles)
{
    open({}, kAllFeatures | UCP_FEATURE_WAKEUP);
    auto play = [](ucp_worker_h worker, ucp_ep_h ep, int side) {
        for (int turn = 0; turn < 100 * kCycles; turn++) {
            void *request = turn % 2 == side
                                ? ucp_tag_send_nbx(ep, nullptr, 0, turn, &kNoParams)
                                : ucp_tag_recv_nbx(worker, nullptr, 0, turn, kExact, &kNoParams);
            ASSERT_FALSE(UCS_PTR_IS_ERR(request));
            ASSERT_TRUE(sleep_until(
                worker, [&] { return !request || ucp_request_is_completed(request); }, 30000));
            ucp_request_free(request);
        }
    };
    std::thread other(play, b->worker, to_a, 1);
    play(a->worker, to_b, 0);
    other.join();

    const clock_t before = clock();
    const auto end = steady_clock::now() + 10s;
    EXPECT_FALSE(sleep_until(
        a->worker, [&] { return steady_clock::now() > end; }, 500));
    EXPECT_LT(clock() - before, CLOCKS_PER_SEC / 2 / 100);
}

} // namespace
