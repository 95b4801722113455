/* Peers that die, stop, restart or flood, and what a worker then holds and tells. */
#include "common/cma.h"
#include "common/process.h"
#include "ucc/job.h"
#include "ucp/job.h"

extern "C" {
#include "ucp/ep.h"
#include "ucs/clock.h"
}

#include <algorithm>
#include <csignal>
#include <deque>
#include <filesystem>
#include <malloc.h>
#include <poll.h>
#include <sys/wait.h>

using namespace test;

OVER_TRANSPORT_LISTS(Peers, "shm", "posix", "tcp", "all");
OVER_TRANSPORT_LISTS(Budget, "self", "shm", "posix", "tcp");

namespace
{

constexpr size_t kLong = 1 << 20;
constexpr size_t kOvershoot = 256 << 10; /* of the budget, for each sender */

/* A process that has memory mapped, and receives whatever is sent to it. */
struct Target : Child {
    explicit Target(const char *transports, pid_t (*forks)() = fork)
        : Child([=](Child &parent) { serve(parent, transports, forks); })
    {
        address = receive();
        key = receive();
        memcpy(&pid, receive().data(), sizeof pid);
    }

    static void serve(Child &parent, const char *transports, pid_t (*forks)())
    {
        Node node(Settings{ { "TLS", transports } });
        Mapped region(node, kLong, memory);
        Bytes bytes(kLong);
        pid_t pid = getpid();
        parent.send(node.address());
        parent.send(region.key());
        parent.send({ reinterpret_cast<uint8_t *>(&pid), reinterpret_cast<uint8_t *>(&pid + 1) });
        for (bool has_forked = false;; has_forked = true) {
            wait(ucp_tag_recv_nbx(node.worker, bytes.data(), kLong, 1, kExact, &kNoParams));
            if (!has_forked && !forks()) /* it outlives this process, until the test hangs up */
                _exit(!parent.receive().empty());
        }
    }

    std::string name() const { return "pid " + std::to_string(pid); }

    alignas(8) static inline uint8_t memory[kLong]; /* at the same address in each */
    static uint64_t at() { return reinterpret_cast<uintptr_t>(memory); }
    Bytes address, key;
    pid_t pid = 0;
};

bool all_done(const std::deque<Op> &ops)
{
    return std::all_of(ops.begin(), ops.end(), [](const Op &op) { return op.done(); });
}

/* Operations of each kind, the first `waiting` of which no Target ever completes. */
void post_mix(std::deque<Op> &ops, ucp_ep_h ep, ucp_rkey_h rkey, Bytes &bytes, bool waiting)
{
    auto next = [&]() -> Op & { return ops.emplace_back(); };
    if (waiting) {
        Op &sync = next(), &stream = next();
        sync = ucp_tag_send_sync_nbx(ep, nullptr, 0, 2, sync.send());
        stream = ucp_stream_recv_nbx(ep, bytes.data(), 1, nullptr, stream.length_receive());
    }
    for (size_t length : { size_t(8), size_t(20000), kLong }) {
        Op &send = next(), &put = next(), &get = next(), &flush = next();
        send = ucp_tag_send_nbx(ep, bytes.data(), length, 1, send.send());
        put = ucp_put_nbx(ep, bytes.data(), length, Target::at(), rkey, put.send());
        get = ucp_get_nbx(ep, bytes.data(), length, Target::at(), rkey, get.send());
        flush = ucp_ep_flush_nbx(ep, flush.send());
    }
}

TEST_P(Peers, OneKilledAtAnyMomentEndsEachRequestOnceAndIsNamed)
{
    for (unsigned round = 0; round < 8; round++) {
        Target target(GetParam());
        ucs_status_t failure = UCS_OK;
        bool handles_errors = round % 2;
        ucp_ep_h ep = a->connect(target.address, handles_errors ? &failure : nullptr);
        Rkey rkey = unpack(ep, target.key);
        Bytes bytes(kLong);
        std::deque<Op> ops;

        EXPECT_OK(wait(ucp_tag_send_sync_nbx(ep, nullptr, 0, 1, &kNoParams)));
        std::string log = log_of([&] {
            for (int mix = 0; mix < 4; mix++)
                post_mix(ops, ep, rkey.get(), bytes, mix == 0);
            progress_until([&] { return ops[2 + round * 6].done(); });
            target.kill();
            uint64_t killed = ucs_now();
            EXPECT_TRUE(progress_until([&] { return all_done(ops); }));
            EXPECT_LT(ucs_now() - killed, 2 * UCS_SEC);
        });
        EXPECT_EQ(UCS_ERR_CONNECTION_RESET, ops[0].status);
        EXPECT_EQ(UCS_ERR_CONNECTION_RESET, ops[1].status);
        if (handles_errors)
            EXPECT_EQ(UCS_ERR_CONNECTION_RESET, failure);
        else
            EXPECT_CONTAINS(log, "lost the peer (" + target.name());
    }
}

TEST_P(Peers, AChildThatRanNoForkHandlersHidesNoDeath)
{
    Target target(GetParam(), _Fork);
    ucs_status_t failure = UCS_OK, later_failure = UCS_OK;
    ucp_ep_h ep = a->connect(target.address, &failure);
    auto send = [](ucp_ep_h to) {
        return wait(ucp_tag_send_sync_nbx(to, nullptr, 0, 1, &kNoParams));
    };

    for (int i = 0; i < 2; i++) /* it forks in between */
        EXPECT_OK(send(ep));
    target.kill();
    uint64_t killed = ucs_now();
    log_of([&] {
        EXPECT_EQ(UCS_ERR_CONNECTION_RESET, send(ep));
        EXPECT_LT(send(a->connect(target.address, &later_failure)), UCS_OK);
    });
    EXPECT_LT(ucs_now() - killed, 2 * UCS_SEC);
}

TEST_P(Peers, OneThatDiedBeforeAnyContactIsNamedToo)
{
    Target target(GetParam());
    ucp_ep_h sending = a->connect(target.address), receiving = a->connect(target.address);
    char byte = 0;

    target.kill();
    EXPECT_CONTAINS(
        log_of([&] { EXPECT_LT(wait(ucp_tag_send_nbx(sending, &byte, 1, 1, &kNoParams)), 0); }),
        target.name());
    EXPECT_CONTAINS(log_of([&] {
                        EXPECT_LT(
                            wait(ucp_stream_recv_nbx(receiving, &byte, 1, nullptr, &kNoParams)), 0);
                    }),
                    target.name());
}

TEST_P(Peers, OneThatIsStoppedIsWaitedFor)
{
    Target target(GetParam());
    ucs_status_t failure = UCS_OK;
    Bytes bytes(kLong);
    std::deque<Op> ops;

    kill(target.pid, SIGSTOP);
    ucp_ep_h ep = a->connect(target.address, &failure);
    Rkey rkey = unpack(ep, target.key);
    post_mix(ops, ep, rkey.get(), bytes, false);
    progress_a_while();
    EXPECT_FALSE(all_done(ops));
    kill(target.pid, SIGCONT);
    for (Op &op : ops)
        EXPECT_OK(op.wait());
    EXPECT_OK(failure);
}

TEST_P(Peers, KeysOfOneThatWasRestartedFailAndTouchNothing)
{
    Target old(GetParam()), restarted(GetParam());
    ucs_status_t failure = UCS_OK;
    Rkey stale = unpack(a->connect(old.address, &failure), old.key);
    ucp_ep_h ep = a->connect(restarted.address);
    uint64_t word = 1;
    ucp_rkey_h unpacked;

    old.kill();
    std::string log = log_of([&] {
        EXPECT_EQ(UCS_ERR_INVALID_PARAM, ucp_ep_rkey_unpack(ep, old.key.data(), &unpacked));
        EXPECT_EQ(UCS_ERR_INVALID_PARAM, ucp_put(ep, &word, 8, Target::at(), stale.get()));
        EXPECT_EQ(UCS_ERR_INVALID_PARAM, ucp_get(ep, &word, 8, Target::at(), stale.get()));
        EXPECT_EQ(UCS_ERR_INVALID_PARAM,
                  ucp_atomic_fadd64(ep, 1, Target::at(), stale.get(), &word));
    });
    EXPECT_CONTAINS(log, "not one of " + restarted.name());
    EXPECT_OK(ucp_get(ep, &word, 8, Target::at(), unpack(ep, restarted.key).get()));
    EXPECT_EQ(0u, word);
}

/* A put or get that has filled a quick ring, and waits with the rest. Its key is destroyed. */
class HalfIssued : public testing::TestWithParam<bool>
{
protected:
    HalfIssued() { rings_are_quick = true; }
    ~HalfIssued() override { rings_are_quick = false; }

    void SetUp() override
    {
        if (!has_cma())
            GTEST_SKIP() << kNoCma;
        origin = std::make_unique<Node>(Settings{ { "TLS", "shm" } });
        target = std::make_unique<Node>(Settings{ { "TLS", "shm" } });
        mapped = std::make_unique<Mapped>(*target, theirs.size(), theirs.data());
        ep = origin->connect(target->address(), &failure);
        Rkey rkey = unpack(ep, mapped->key());

        /* The first copies are the kernel's. */
        ASSERT_OK(wait(ucp_get_nbx(ep, ours.data(), kLong, mapped->at(), rkey.get(), &kNoParams)));
        progress_a_while();
        std::copy(data.begin(), data.end(), (GetParam() ? ours : theirs).begin());
        access = GetParam() ? ucp_put_nbx(ep, ours.data(), ours.size(), mapped->at(), rkey.get(),
                                          access.send())
                            : ucp_get_nbx(ep, ours.data(), ours.size(), mapped->at(), rkey.get(),
                                          access.send());
        ASSERT_FALSE(ucs_list_is_empty(&ep->waiting));
    }

    const Bytes data = pattern(2 * kLong + 3, 1);
    Bytes ours = Bytes(data.size()), theirs = ours;
    ucs_status_t failure = UCS_OK;
    std::unique_ptr<Node> origin, target;
    std::unique_ptr<Mapped> mapped;
    ucp_ep_h ep = nullptr;
    Op access;
};
INSTANTIATE_TEST_SUITE_P(, HalfIssued, testing::Bool(),
                         [](const auto &test) { return test.param ? "Put" : "Get"; });

TEST_P(HalfIssued, IsFlushedThoughTheTargetNeverPolls)
{
    Op flush;
    flush = ucp_ep_flush_nbx(ep, flush.send());
    EXPECT_TRUE(eventually([&] { return ucp_worker_progress(origin->worker), flush.done(); }));
    EXPECT_OK(flush.status);
    EXPECT_TRUE(data == ours && data == theirs);
    EXPECT_OK(access.wait());
}

TEST_P(HalfIssued, IsNotOvertakenByAMessage)
{
    Op send, receive;
    receive = ucp_tag_recv_nbx(target->worker, nullptr, 0, 1, kExact, receive.tag_receive());
    send = ucp_tag_send_nbx(ep, nullptr, 0, 1, send.send());
    EXPECT_OK(receive.wait());
    EXPECT_TRUE(data == theirs);
    EXPECT_OK(access.wait());
    EXPECT_TRUE(data == ours);
}

TEST_P(HalfIssued, EndsOnceWithAForcedClose)
{
    const ucp_request_param_t force = { .op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                        .flags = UCP_EP_CLOSE_FLAG_FORCE };
    ucp_request_free(ucp_ep_close_nbx(ep, &force));
    ucp_worker_progress(origin->worker);
    EXPECT_EQ(UCS_ERR_CANCELED, access.status);
    const Bytes left = ours;
    progress_a_while();
    EXPECT_TRUE(left == ours);
    EXPECT_EQ(1, access.callbacks);
}

TEST_P(HalfIssued, FailsIfTheTargetGoes)
{
    mapped.reset();
    target.reset();
    EXPECT_EQ(UCS_ERR_CONNECTION_RESET, access.wait());
    EXPECT_EQ(1, access.callbacks);
}

TEST_P(Peers, ACancelledSendIsDeliveredWholeOrNeverMatched)
{
    const Bytes bytes = pattern(kLong, 3);
    for (size_t length : { size_t(8), kLong })
        for (int turns = 0; turns < 5; turns++) {
            bool is_posted = turns > 0;
            Bytes got(length);
            Op send, receive;
            send = ucp_tag_send_sync_nbx(to_b, bytes.data(), length, 1, send.send());
            progress_until([&] { return ucp_tag_probe_nb(b->worker, 1, kExact, 0, nullptr); });
            if (is_posted)
                receive = ucp_tag_recv_nbx(b->worker, got.data(), length, 1, kExact,
                                           receive.tag_receive());
            for (int turn = 1; turn < turns; turn++)
                ucp_worker_progress(turn % 2 ? a->worker : b->worker);
            ucp_request_cancel(a->worker, send.request);
            EXPECT_EQ(is_posted ? UCS_OK : UCS_ERR_CANCELED, send.wait());
            EXPECT_TRUE(!is_posted || (receive.wait() == UCS_OK &&
                                       std::equal(got.begin(), got.end(), bytes.begin())));
            EXPECT_FALSE(ucp_tag_probe_nb(b->worker, 0, 0, 0, nullptr));
        }
}

/* Sends numbered messages, without a progress call for as long as they complete at once. */
struct Flood {
    Flood(ucp_ep_h to, size_t length, bool streams = false)
        : ep(to), words(length / 8), is_stream(streams)
    {
    }

    /* Whether the last send is still pending. */
    bool send_until(uint64_t most)
    {
        if (request && !ucp_request_is_completed(request))
            return true;
        EXPECT_OK(wait(std::exchange(request, nullptr)));
        while (!request && sent < most) {
            words[0] = sent++;
            request = is_stream
                          ? ucp_stream_send_nbx(ep, words.data(), words.size() * 8, &kNoParams)
                          : ucp_tag_send_nbx(ep, words.data(), words.size() * 8, 1, &kNoParams);
        }
        return request;
    }

    bool is_held() { return send_until(UINT64_MAX) && ep->flow.withheld; }

    ucp_ep_h ep;
    std::vector<uint64_t> words;
    bool is_stream;
    uint64_t sent = 0;
    void *request = nullptr;
};

bool holds_back(const Node &node)
{
    return !ucs_list_is_empty(&node.worker->budget.held);
}

TEST_P(Budget, HoldsASenderBackWhileAllElseFlowsAndLosesNothing)
{
    for (bool streams : { false, true }) {
        open({ { "UNEXPECTED_BUDGET", "1M" }, { "RNDV_THRESH", "64k" } });
        Bytes bytes = pattern(kLong, 4), got(kLong), own(kLong);
        void *offered = ucp_tag_send_nbx(to_b, bytes.data(), kLong, 2, &kNoParams);
        Flood flood(to_b, 1000, streams);
        ASSERT_TRUE(progress_until([&] { return flood.is_held() && holds_back(*b); }));
        Op cancelled, flush;
        cancelled = ucp_tag_send_nbx(to_b, nullptr, 0, 3, cancelled.send());
        flush = ucp_ep_flush_nbx(to_b, flush.send());
        progress_a_while();
        EXPECT_GT(ucp_budget_used(b->worker), kLong);
        EXPECT_LT(ucp_budget_used(b->worker), kLong + kOvershoot);

        int calls = 0;
        ucp_worker_set_am_handler(
            b->worker, 0,
            [](void *count, void *, size_t, ucp_ep_h, unsigned) {
                return ++*static_cast<int *>(count), UCS_OK;
            },
            &calls, 0);
        Mapped target(*b, kLong, own.data());
        Rkey rkey = unpack(to_b, target.key());
        EXPECT_OK(
            wait(ucp_put_nbx(to_b, bytes.data(), kLong, target.at(), rkey.get(), &kNoParams)));
        ucp_worker_fence(a->worker);
        EXPECT_OK(wait(ucp_get_nbx(to_b, got.data(), kLong, target.at(), rkey.get(), &kNoParams)));
        EXPECT_TRUE(got == bytes);
        EXPECT_OK(wait(ucp_am_send_nbx(to_b, 0, nullptr, 0, nullptr, 0, &kNoParams)));
        EXPECT_OK(wait(ucp_tag_recv_nbx(b->worker, got.data(), kLong, 2, kExact, &kNoParams)));
        EXPECT_OK(wait(offered));
        EXPECT_TRUE(progress_until([&] { return calls == 1; }));
        ucp_request_cancel(a->worker, cancelled.request);
        EXPECT_EQ(UCS_ERR_CANCELED, cancelled.status);
        EXPECT_FALSE(flush.done());

        for (uint64_t number = 0, last = flood.sent + 3000, words[125]; number < last; number++) {
            flood.send_until(last);
            ASSERT_OK(
                wait(streams ? ucp_stream_recv_nbx(to_a, words, 1000, nullptr,
                                                   Op().flags(UCP_STREAM_RECV_FLAG_WAITALL).plain())
                             : ucp_tag_recv_nbx(b->worker, words, 1000, 0, 0, &kNoParams)));
            ASSERT_EQ(number, words[0]);
        }
        EXPECT_OK(wait(flood.request));
        EXPECT_OK(flush.wait());
        EXPECT_EQ(0u, ucp_budget_used(b->worker));
    }
}

TEST_P(Budget, CountsThePiecesThatAnOfferLists)
{
    open({ { "UNEXPECTED_BUDGET", "1M" }, { "RNDV_THRESH", "0" } });
    Bytes sent = pattern(kLong, 4), got(kLong);
    std::vector<ucp_dt_iov_t> pieces(32, { sent.data(), kLong / 32 });
    std::deque<Op> sends;
    ASSERT_TRUE(progress_until([&] {
        if (!to_b->flow.is_spent) {
            Op &send = sends.emplace_back();
            send = ucp_tag_send_nbx(to_b, pieces.data(), pieces.size(), 1,
                                    send.type(ucp_dt_make_iov()).send());
        }
        return to_b->flow.is_spent && holds_back(*b);
    }));
    progress_a_while();
    EXPECT_LT(ucp_budget_used(b->worker), kLong + kOvershoot);
    for (Op &send : sends) {
        EXPECT_EQ(UCS_ERR_MESSAGE_TRUNCATED,
                  wait(ucp_tag_recv_nbx(b->worker, got.data(), 0, 1, kExact, &kNoParams)));
        ASSERT_OK(send.wait());
    }
}

TEST(Budget, KeepsAShortMessageInAHundredBytes)
{
    Node node(Settings{ { "TLS", "self" } });
    Flood flood(node.connect(node.address()), 8);
    auto allocated = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
    size_t before = allocated(), count = 100000;

    progress_until(
        [&] { return flood.send_until(count), node.worker->match.message_count == count; });
    if (allocated() == before)
        GTEST_SKIP() << "this malloc keeps no statistics";
    EXPECT_LT(allocated() - before, 104 * count);
}

/* One receiver spins, one sleeps on its descriptor, and one computes meanwhile. */
TEST(Budget, DoublesAfterTwoSecondsOfProgressWithOneWarning)
{
    const Settings settings = { { "UNEXPECTED_BUDGET", "1M" } };
    Node sender(settings), spinning(settings), computing(settings),
        sleeping(settings, kAllFeatures | UCP_FEATURE_WAKEUP);
    std::deque<Flood> floods;
    pollfd event = { .events = POLLIN };
    uint64_t start = ucs_now();
    auto is_held = [&](int i) { return floods[i].send_until(1700); };

    ASSERT_OK(ucp_worker_get_efd(sleeping.worker, &event.fd));
    for (Node *node : { &spinning, &sleeping, &computing })
        floods.emplace_back(sender.connect(node->address()), 1000);
    progress_until([&] { return is_held(2) && holds_back(computing); });
    std::string log = log_of([&] {
        bool is_asleep = false;
        EXPECT_TRUE(eventually([&] {
            while (!is_asleep && !(is_asleep = ucp_worker_arm(sleeping.worker) == UCS_OK))
                ucp_worker_progress(sleeping.worker);
            is_asleep = !poll(&event, 1, 1);
            ucp_worker_progress(spinning.worker);
            ucp_worker_progress(sender.worker);
            return is_held(0) + is_held(1) + is_held(2) == 1;
        }));
        progress_a_while();
    });
    EXPECT_GT(ucs_now() - start, 2 * UCS_SEC);
    EXPECT_CONTAINS(log, "doubles to 2M");
    EXPECT_EQ(2, std::count(log.begin(), log.end(), '\n')) << log;
    EXPECT_TRUE(is_held(2));
}

TEST(Server, LosesNothingOfASteadyClientWhile200FloodItAndAreKilled)
{
    constexpr size_t kClients = 200;
    Node server(Settings{ { "UNEXPECTED_BUDGET", "4M" } }), steady(Settings{});
    const Bytes address = server.address();
    ucp_ep_h ep = steady.connect(address);
    std::vector<pid_t> clients;
    uint64_t exchanges = 0;
    auto exchange = [&] {
        Bytes bytes = pattern(8 << exchanges % 14, exchanges), got(bytes.size());
        void *receive =
            ucp_tag_recv_nbx(server.worker, got.data(), got.size(), 2, kExact, &kNoParams);
        EXPECT_OK(wait(ucp_tag_send_nbx(ep, bytes.data(), bytes.size(), 2, &kNoParams)));
        EXPECT_OK(wait(receive));
        EXPECT_TRUE(bytes == got) << exchanges;
        exchanges++;
    };
    auto count = [](const ucs_list_t *list) {
        size_t length = 0;
        ucs_list_for_each (link, list)
            length++;
        return length;
    };

    for (size_t i = 0; i < kClients; i++)
        clients.push_back(start_child([&] {
            Node node(Settings{ { "TLS", i % 2 ? "tcp" : "shm" }, { "RNDV_THRESH", "inf" } },
                      kAllFeatures | UCP_FEATURE_WAKEUP);
            for (Flood flood(node.connect(address), 256 << i % 8); flood.send_until(UINT64_MAX);)
                if (!ucp_worker_progress(node.worker))
                    ucp_worker_wait(node.worker);
        }));
    log_of([&] {
        /* The first half dies in the middle of the flood, and the rest once it is held back. */
        for (size_t i = 0; i < kClients; i++) {
            if (i == kClients / 2) {
                EXPECT_TRUE(eventually([&] {
                    return exchange(), count(&server.worker->budget.held) == kClients / 2;
                }));
            }
            exchange();
            kill(clients[i], SIGKILL);
        }
        for (pid_t client : clients)
            EXPECT_EQ(128 + SIGKILL, wait_child(client));
        EXPECT_TRUE(eventually([&] { return exchange(), count(&server.worker->eps) == 1; }));
    });
    EXPECT_LT(server.worker->budget.stored,
              server.worker->budget.limit + kClients * 2 * kOvershoot);
}

std::string inspect(pid_t pid)
{
    /* The path goes by a variable, so that the shell takes it as it is. */
    ScopedEnv folder("FOLDER",
                     std::filesystem::read_symlink("/proc/self/exe").parent_path().c_str());
    FILE *pipe =
        popen(("\"$FOLDER\"/ucx_info --pid " + std::to_string(pid) + " 2>&1").c_str(), "re");
    std::string text(1 << 16, 0);
    text.resize(fread(text.data(), 1, text.size(), pipe));
    pclose(pipe);
    return text;
}

/* This process makes no call while it is asked. */
TEST(Inspection, ShowsWhatALiveProcessWaitsFor)
{
    EXPECT_CONTAINS(inspect(getpid()), "has no worker of Weft");
    const ucc_coll_args_t barrier = { 0, UCC_COLL_TYPE_BARRIER };
    Job job(2);
    Node a(Settings{}), b(Settings{});
    Bytes bytes(1 << 20);
    void *send =
        ucp_tag_send_nbx(a.connect(b.address()), bytes.data(), bytes.size(), 0x51, &kNoParams);
    Op receive;
    receive = ucp_tag_recv_nbx(a.worker, bytes.data(), 77, 0x52, 0xff, receive.tag_receive());
    progress_until([&] { return ucp_tag_probe_nb(b.worker, 0x51, kExact, 0, nullptr); });
    ucc_coll_req_h first = job.post(0, barrier);

    std::string text = inspect(getpid());
    for (const char *part :
         { "send of tag 0x51, 1048576 bytes: waiting for the peer", "(shm): 1 messages sent",
           "receive of tag 0x52, mask 0xff, 77 bytes: waiting for a message",
           "message of tag 0x51, 1048576 bytes: waiting for a receive", "of a budget of 64M",
           "rank 0 of 2", "#1 barrier", "waiting for rank 1 (" })
        EXPECT_CONTAINS(text, part);
    run_in_child([] {
        Node own(Settings{});
        EXPECT_LACKS(inspect(getpid()), "0x51");
        EXPECT_CONTAINS(inspect(getpid()), "worker '");
    });
    pid_t stopped = start_child([] {
        Node own(Settings{});
        raise(SIGSTOP);
    });
    waitpid(stopped, nullptr, WUNTRACED);
    EXPECT_CONTAINS(inspect(stopped), "is stopped");
    kill(stopped, SIGCONT);
    EXPECT_EQ(0, wait_child(stopped));
    job.finish({ first, job.post(1, barrier) });
    ucp_request_cancel(a.worker, receive.request);
    ucp_request_cancel(a.worker, send);
    EXPECT_EQ(UCS_ERR_CANCELED, wait(send));
}

/* MPICH counts these messages, and hangs if one call takes the count past what it waits for. */
TEST(OldActiveMessages, ComeFromOnePeerInEachProgressCallAndStarveNone)
{
    Node receiver(Settings{});
    std::deque<Node> senders;
    std::vector<ucp_ep_h> eps = { receiver.connect(receiver.address()) };
    std::vector<uint8_t> heard;
    std::vector<const char *> lists = { "shm", "shm", "tcp", "tcp", "tcp" };
    if (rdma_ports())
        lists.insert(lists.end(), { "rc", "rc" });
    std::vector<int> counts(lists.size() + 1);

    ucp_worker_set_am_handler(
        receiver.worker, 0,
        [](void *list, void *data, size_t, ucp_ep_h, unsigned) {
            return static_cast<Bytes *>(list)->push_back(*static_cast<uint8_t *>(data)), UCS_OK;
        },
        &heard, 0);
    for (const char *transports : lists)
        eps.push_back(
            senders.emplace_back(Settings{ { "TLS", transports } }).connect(receiver.address()));
    EXPECT_TRUE(eventually([&] {
        static const uint8_t numbers[] = { 0, 1, 2, 3, 4, 5, 6, 7 };
        for (size_t i = 0; i < eps.size(); i++)
            ucp_request_free(ucp_am_send_nbx(eps[i], 0, nullptr, 0, &numbers[i], 1, &kNoParams));
        for (Node &sender : senders)
            ucp_worker_progress(sender.worker);
        heard.clear();
        ucp_worker_progress(receiver.worker);
        if (!heard.empty()) {
            EXPECT_EQ(Bytes(heard.size(), heard[0]), heard);
            counts[heard[0]]++;
        }
        return HasFailure() || *std::min_element(counts.begin(), counts.end()) >= 20;
    }));
}

} // namespace
