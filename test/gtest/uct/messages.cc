/* The contracts of uct.h for messages, on every transport that carries them. */
#include "uct/node.h"

extern "C" {
#include "uct/shm/stay.h"

bool next_poll_pauses(const uct_iface_t *iface);
bool next_wait_watches(const uct_iface_t *iface);
unsigned long_rings(const uct_iface_t *iface);
void set_ring_is_quick(uct_iface_t *iface, bool is_quick);
uint64_t keep_wiping(uct_ep_t *ep);
}

#include <csignal>
#include <dirent.h>
#include <memory>
#include <poll.h>
#include <random>
#include <sys/time.h>
#include <utility>

using namespace test;

namespace
{

const Message ping{ 1, { 'p', 'i', 'n', 'g' } }, pong{ 2, { 'p', 'o', 'n', 'g', '!' } };

/* Two nodes, which are the same one where the transport reaches no further. */
class Messages : public testing::TestWithParam<uct_index_t>
{
protected:
    explicit Messages(bool sleeps = false)
        : first(GetParam(), sleeps),
          second(first.transport->reach == UCT_REACH_WORKER ? nullptr
                                                            : new Node(GetParam(), sleeps)),
          a(first), b(second ? *second : first)
    {
    }

    /* Verbs is tested on an emulated machine. */
    static int scaled(int emulated, int real) { return GetParam() == UCT_VERBS ? emulated : real; }

    /* The two ends of a connection that has carried a message. */
    std::pair<Link &, Link &> connected()
    {
        Link &near = a.connect(b.address());
        send(near, ping);
        Link &far = b.accept();
        expect_messages(far, { ping });
        flush(near);
        return { near, far };
    }

    Node first;
    std::unique_ptr<Node> second;
    Node &a, &b;
};

/* For what takes two workers, or two processes. */
class Peers : public Messages
{
};

class Sleepers : public Messages
{
protected:
    Sleepers() : Messages(true) {}
};

bool readable(const Node &node, int milliseconds)
{
    pollfd event{ node.iface->event_fd, POLLIN, 0 };
    return ::poll(&event, 1, milliseconds) == 1;
}

void arm(Node &node)
{
    ASSERT_TRUE(
        eventually([&] { return !node.poll() && node.transport->arm(node.iface) == UCS_OK; }));
}

/* Waits as a program does that never spins: a missed wake-up makes it fail. */
void sleep_until(Node &node, const std::function<bool()> &done)
{
    while (!done())
        if (!node.poll() && node.transport->arm(node.iface) == UCS_OK && !readable(node, 10000))
            throw std::runtime_error("a wake-up was missed");
}

size_t open_descriptors()
{
    size_t count = 0;
    DIR *folder = opendir("/proc/self/fd");
    while (folder && readdir(folder))
        count++;
    if (folder)
        closedir(folder);
    return count;
}

TEST_P(Messages, DomainStatesItsLimitsAndCosts)
{
    EXPECT_EQ(a.transport, a.md->transport);
    EXPECT_GE(a.md->max_message, size_t(UCT_MESSAGE_MIN));
    EXPECT_LE(a.md->fragment, a.md->max_message);
    EXPECT_GT(a.md->fragment, 0u);
    EXPECT_GT(a.md->message.fixed, 0);
    EXPECT_GT(a.md->message.per_byte, 0);
}

TEST_P(Messages, AcceptedTellsWhoAndWhichPair)
{
    a.connect(b.address(), 0xfedcba9876543210);
    Link &far = b.accept();
    EXPECT_EQ(0xfedcba9876543210, far.pair);
    EXPECT_EQ(0, memcmp(&far.peer, &a.iface->identity, sizeof far.peer));
    EXPECT_EQ(b.transport, far.ep->transport);
}

TEST_P(Messages, EveryLengthAndIdArrivesInOrder)
{
    std::vector<Message> messages;
    for (size_t length = 0; length <= a.md->max_message; length += length < 300 ? 1 : length / 7)
        messages.push_back({ 0, pattern(length, length) });
    for (size_t less = 0; less < 10; less++)
        messages.push_back({ 0, pattern(a.md->max_message - less, less) });
    Link &near = a.connect(b.address());
    unsigned id = 0;
    for (Message &message : messages) {
        id = (id + 1 + (id + 1 == Node::unhandled_id)) % UCT_MESSAGE_IDS;
        message.id = id;
        send(near, message);
    }
    expect_messages(b.accept(), messages);
}

TEST_P(Messages, CommitMaySendLessThanWasReserved)
{
    auto [near, far] = connected();
    ASSERT_NE(nullptr, a.transport->reserve(near.ep, 100)); /* and never committed */
    void *room = a.transport->reserve(near.ep, a.md->max_message);
    ASSERT_NE(nullptr, room);
    memcpy(room, pong.data.data(), pong.data.size());
    EXPECT_OK(a.transport->commit(near.ep, pong.id, pong.data.size()));
    send(near, ping);
    expect_messages(far, { pong, ping });
}

TEST_P(Messages, RandomTrafficFlowsBothWays)
{
    auto [near, far] = connected();
    std::mt19937 random(1);
    std::vector<Message> sent[2];
    for (int i = 0; i < scaled(2000, 20000); i++) {
        bool back = random() % 2;
        size_t limit = random() % 20 ? 100 : a.md->max_message;
        sent[back].push_back({ 3, pattern(random() % (limit + 1), i) });
        send(back ? far : near, sent[back].back());
        if (random() % 50 == 0)
            (random() % 2 ? a : b).poll();
    }
    expect_messages(far, sent[0]);
    expect_messages(near, sent[1]);
}

TEST_P(Peers, ShortMessagesKeepToASmallPartOfTheRing)
{
    if (GetParam() != UCT_SHM)
        GTEST_SKIP() << "only shm has rings";
    auto [near, far] = connected();
    std::vector<Message> sent = { { 3, pattern(4096, 0) } };
    send(near, sent.back()); /* past the page that a quiet connection keeps to */
    uintptr_t lowest = UINTPTR_MAX, highest = 0;
    for (int i = 0; i < 12000; i++) {
        sent.push_back({ 3, pattern(i % 200, i) });
        auto place = (uintptr_t)a.transport->reserve(near.ep, sent.back().data.size());
        lowest = std::min(lowest, place);
        highest = std::max(highest, place);
        send(near, sent.back());
        b.poll();
    }
    expect_messages(far, sent);
    EXPECT_LE(highest - lowest, 128u << 10);
}

TEST(Shm, ShortAnswersKeepToEightPagesOfTheRingAndABurstStillGoesThrough)
{
    Node a(UCT_SHM), b(UCT_SHM);
    Link &near = a.connect(b.address()), &far = b.accept();
    uintptr_t lowest = UINTPTR_MAX, highest = 0;

    for (int i = 0; i < 3000; i++) {
        const Message message = { 3, pattern(i % 200, i) };
        const auto place = (uintptr_t)a.transport->reserve(near.ep, message.data.size());
        lowest = i < 100 ? lowest : std::min(lowest, place); /* past the porch */
        highest = std::max(highest, place);
        ASSERT_OK(near.try_send(message));
        ASSERT_TRUE(eventually([&] { return b.poll(), !far.received.empty(); }));
        ASSERT_EQ(message.data, far.received.back().data);
        ASSERT_OK(far.try_send(pong));
        ASSERT_TRUE(eventually([&] { return a.poll(), !near.received.empty(); }));
        far.received.clear();
        near.received.clear();
    }
    EXPECT_LE(highest - lowest, 32u << 10);

    size_t sent = 0;
    while (near.try_send(ping) == UCS_OK)
        sent++;
    EXPECT_GT(sent, 10000u);
    EXPECT_TRUE(eventually([&] { return b.poll(), far.received.size() == sent; }));
}

TEST_P(Peers, AnAnswerOfOneCacheLineLiesInOneThoughAShortOneComesFirst)
{
    if (GetParam() != UCT_SHM)
        GTEST_SKIP() << "only shm has rings";
    auto [near, far] = connected();
    const Message confirmation = { 3, pattern(24, 0) }, answer = { 3, pattern(56, 1) };
    std::vector<Message> sent;
    for (size_t round = 0; round < 100; round++) {
        send(far, confirmation);
        ASSERT_TRUE(Node::poll_until([&, &link = near] { return link.received.size() > round; }));
        send(near, confirmation);
        const auto place = (uintptr_t)a.transport->reserve(near.ep, answer.data.size());
        EXPECT_TRUE(round == 0 || place % 64 == 8) << round;
        send(near, answer);
        sent.insert(sent.end(), { confirmation, answer });
    }
    expect_messages(far, sent);
}

TEST_P(Peers, AReaderThatCatchesUpWithAStreamLetsItGetAhead)
{
    if (GetParam() != UCT_SHM)
        GTEST_SKIP() << "only shm has rings";
    auto [near, far] = connected();
    const Message message = { 3, pattern(8, 0) };
    for (size_t sent = 1; sent <= 200; sent++) {
        ASSERT_OK(near.try_send(message));
        ASSERT_TRUE(
            eventually([&, &link = far] { return b.poll(), link.received.size() == sent; }));
        EXPECT_EQ(sent > 64, next_poll_pauses(b.iface)) << sent;
        b.poll();
    }
    expect_messages(far, std::vector<Message>(200, message));
}

/* Sides that both paused would find each answer waiting, and pass for streams ever after. */
static void expect_no_pause(bool answers_in_handler)
{
    Node a(UCT_SHM), b(UCT_SHM);
    Link &near = a.connect(b.address()), &far = b.accept();
    if (answers_in_handler)
        far.on_message = [&] { EXPECT_OK(far.try_send(pong)); };
    for (int round = 0; round < 200; round++) {
        EXPECT_OK(near.try_send(ping));
        ASSERT_FALSE(next_poll_pauses(b.iface)) << round;
        EXPECT_NE(0u, b.poll());
        EXPECT_OK(answers_in_handler ? UCS_OK : far.try_send(pong));
        ASSERT_FALSE(next_poll_pauses(a.iface)) << round;
        EXPECT_NE(0u, a.poll());
    }
}

TEST(Shm, AReaderThatAnswersDoesNotPauseThoughNoPollIsEmpty)
{
    expect_no_pause(false);
    expect_no_pause(true);
}

TEST(Shm, OnlyAFewStreamsOfOneWriterUseTheirWholeRing)
{
    Node a(UCT_SHM), b(UCT_SHM);
    const Message message{ 1, Bytes(8000) };
    std::vector<Link *> links;

    for (int i = 0; i < 24; i++) {
        Link &near = *links.emplace_back(&a.connect(b.address(), i)), &far = b.accept();
        for (int sent = 0; sent < 100; sent++) {
            ASSERT_OK(near.try_send(message));
            ASSERT_TRUE(eventually([&] { return b.poll(), !far.received.empty(); }));
            far.received.clear();
        }
    }
    EXPECT_LE(long_rings(a.iface), 16);
    while (links.back()->try_send(message) == UCS_OK) /* a backlog always may */
        continue;
    EXPECT_GT(long_rings(a.iface), 0);
    for (Link *link : links)
        link->disconnect();
    EXPECT_EQ(0, long_rings(a.iface));
}

TEST(Shm, AStreamWipesOnlyWhatItsReaderHasLeft)
{
    Node a(UCT_SHM), b(UCT_SHM);
    set_ring_is_quick(a.iface, true);
    Link &near = a.connect(b.address()), &far = b.accept();
    std::mt19937 random(1);
    std::vector<Message> sent;
    uint64_t wiped = 0;
    unsigned wipes = 0;

    /* By turns the reader keeps up, so that the ring turns back, and lets it fill. */
    while (sent.size() < 12000) {
        const Message message{ 1, pattern(random() % 4000, sent.size()) };
        const bool has_room = near.try_send(message) == UCS_OK;
        if (has_room)
            sent.push_back(message);
        if (!has_room || sent.size() / 1500 % 2)
            b.poll();
        const uint64_t before = std::exchange(wiped, keep_wiping(near.ep));
        wipes += wiped != before;
    }
    expect_messages(far, sent);
    EXPECT_GT(wipes, 300u);
}

TEST(Shm, MessagesToSeveralPeersInTurnWipeNoRing)
{
    Node a(UCT_SHM), b(UCT_SHM);
    set_ring_is_quick(a.iface, true);
    Link *links[] = { &a.connect(b.address(), 1), &a.connect(b.address(), 2) };

    for (int round = 0; round < 1000; round++, b.poll())
        for (Link *link : links)
            ASSERT_OK(link->try_send({ 1, Bytes(1000) }));
    for (const Link *link : links)
        EXPECT_EQ(0u, keep_wiping(link->ep));
}

/* One wait after a send, by a caller that stays away for `absence`. Gives how long the poll would
 * stay. The answer comes in that time, or not. */
static uint64_t one_wait(stay_t &stay, uint64_t absence, bool is_answered)
{
    constexpr uint64_t now = 1000000;
    if (!stay_is_due(&stay))
        return 0;
    const uint64_t span = stay_deadline(&stay, now) - now;
    if (!span || !is_answered)
        stay_give_up(&stay);
    if (stay.left_at)
        stay_learn(&stay, now + absence);
    return span;
}

TEST(Stay, OnlyForACallerThatIsAwayForASystemCallAndOnlyWhileItPays)
{
    const auto stays_of_330 = [](uint64_t absence, bool is_answered) {
        stay_t stay = {};
        int stays = 0;
        for (int i = 0; i < 330; i++) {
            const uint64_t span = one_wait(stay, absence, is_answered);
            EXPECT_LE(span, 3000u);
            stays += span > 0;
        }
        return stays;
    };

    EXPECT_EQ(329, stays_of_330(600, true));
    EXPECT_EQ(10, stays_of_330(600, false));
    EXPECT_EQ(0, stays_of_330(60, true));
    EXPECT_EQ(0, stays_of_330(20000, true));
}

TEST(Stay, AWatchInVainIsNotRepeatedUntilManyAnswersWerePrompt)
{
    Node a(UCT_SHM), b(UCT_SHM);
    Link &near = a.connect(b.address()), &far = b.accept();
    const auto round_trip = [&](int empty_polls) {
        EXPECT_OK(near.try_send(ping));
        while (empty_polls--)
            EXPECT_EQ(0u, a.poll());
        EXPECT_TRUE(eventually([&] { return b.poll(); }));
        EXPECT_OK(far.try_send(pong));
        EXPECT_TRUE(eventually([&] { return a.poll(); }));
    };

    round_trip(0);
    for (int i = 0; i < 100 && next_wait_watches(a.iface); i++)
        round_trip(1);
    ASSERT_FALSE(next_wait_watches(a.iface));

    int prompt = 0;
    for (; prompt < 1000 && !next_wait_watches(a.iface); prompt++)
        round_trip(1);
    EXPECT_GE(prompt, STAY_REST - 1);
    EXPECT_LT(prompt, 1000);

    stay_t stay = {};
    stay_watch_in_vain(&stay);
    for (int i = 0; i < 1000; i++)
        stay_note_answer(&stay, STAY_WATCH_POLLS + 1);
    EXPECT_FALSE(stay_watches(&stay));
}

TEST_P(Messages, HandlersMaySendAndConnect)
{
    auto [near, far] = connected();
    far.on_message = [&, &link = far] {
        EXPECT_GE(link.try_send(pong), UCS_OK);
        if (link.received.size() == 1)
            b.connect(a.address(), 9);
    };
    for (int i = 0; i < 100; i++)
        send(near, ping);
    expect_messages(near, std::vector<Message>(100, pong));
    EXPECT_EQ(9u, a.accept().pair);
}

TEST_P(Messages, ConnectionsAreKeptApart)
{
    for (uint8_t pair = 0; pair < 40; pair++)
        send(a.connect(b.address(), pair), { 1, { pair } });
    for (int i = 0; i < 40; i++) {
        Link &far = b.accept();
        expect_messages(far, { { 1, { uint8_t(far.pair) } } });
    }
}

TEST_P(Messages, AWorkerReachesItself)
{
    Link &one = a.connect(a.address()), &two = a.connect(a.address());
    Link &other = a.accept();
    a.accept();
    send(other, pong);
    ASSERT_TRUE(Node::poll_until([&] { return one.received.size() + two.received.size() == 1; }));
}

TEST_P(Messages, DisconnectEndsThePeerAfterTheLastMessage)
{
    auto [near, far] = connected();
    std::vector<Message> messages(50, pong);
    for (const Message &message : messages)
        send(near, message);
    flush(near);
    near.disconnect();
    expect_end(far);
    expect_messages(far, messages);
    EXPECT_EQ(nullptr, b.transport->reserve(far.ep, 8));
    Node::settle();
}

TEST_P(Messages, ARefusedConnectionEnds)
{
    b.verdict = UCS_ERR_REJECTED;
    Link &near = a.connect(b.address());
    send(near, ping);
    expect_end(near);
    EXPECT_TRUE(b.accepted.empty());
}

TEST_P(Peers, AnIdWithoutAHandlerEndsTheConnection)
{
    auto [near, far] = connected();
    std::string log = log_of([&, &from = near, &to = far] {
        send(from, ping);
        send(from, { Node::unhandled_id, {} });
        send(from, pong);
        expect_end(to, UCS_ERR_IO_ERROR);
    });
    expect_messages(far, { ping });
    EXPECT_CONTAINS(log, "pid " + std::to_string(getpid()));
}

TEST_P(Peers, AFullEndpointIsBusyAndLosesNothing)
{
    auto [near, far] = connected();
    std::vector<Message> messages = fill(a, near);
    EXPECT_EQ(UCS_ERR_NO_RESOURCE, near.try_send(messages[0]));
    messages.push_back(pong);
    send(near, pong);
    expect_messages(far, messages);
}

TEST_P(Peers, SendsCompleteThoughThePeerNeverPolls)
{
    Link &near = a.connect(b.address());
    Completion completion;
    for (int i = 0; i < 20; i++)
        ASSERT_GE(near.try_send(ping), UCS_OK);
    if (a.transport->flush && a.transport->flush(near.ep, &completion) == UCS_INPROGRESS) {
        ASSERT_TRUE(eventually([&] { return a.poll(), completion.calls; }));
    }
    near.disconnect();
    expect_messages(b.accept(), std::vector<Message>(20, ping));
}

TEST_P(Peers, AFirstMessageArrivesThoughTheSenderNeverPolls)
{
    ASSERT_GE(a.connect(b.address()).try_send(ping), UCS_OK);
    ASSERT_TRUE(eventually(
        [&] { return b.poll(), !b.links.empty() && !b.links.front().received.empty(); }));
}

TEST_P(Peers, CrossingConnectsBothWork)
{
    for (uint64_t pair = 0; pair < uint64_t(scaled(20, 100)); pair++) {
        Link &of_a = a.connect(b.address(), pair);
        usleep(pair % 4 ? pair : 0);
        Link &of_b = b.connect(a.address(), pair);
        send(of_a, ping);
        send(of_b, pong);
        ASSERT_TRUE(
            Node::poll_until([&] { return !of_b.received.empty() || !b.accepted.empty(); }));
        bool joined = b.accepted.empty();
        expect_messages(joined ? of_b : b.accept(), { ping });
        expect_messages(joined ? of_a : a.accept(), { pong });
        for (Node *node : { &a, &b })
            for (Link &link : node->links)
                link.disconnect();
    }
}

TEST_P(Peers, AWorkerThatIsGoneIsUnreachable)
{
    Address gone = Node(GetParam()).address();
    expect_end(a.connect(gone), UCS_ERR_UNREACHABLE);
}

TEST_P(Peers, WhatWasHandedOverOutlivesTheInterface)
{
    auto sender = std::make_unique<Node>(GetParam());
    Link &near = sender->connect(b.address());
    Link &far = b.accept();
    std::vector<Message> messages = fill(*sender, near);
    size_t promised = near.handed_over;
    ASSERT_GT(promised, 0u);
    EXPECT_OK(far.try_send(pong)); /* is never read */
    sender.reset();
    far.try_send(pong); /* finds the other end closed */
    expect_end(far);
    ASSERT_GE(far.received.size(), promised);
    messages.resize(far.received.size());
    expect_messages(far, messages);
}

TEST_P(Peers, AKilledPeerEndsAfterItsMessages)
{
    Child child([](Channel &parent) {
        Node node(GetParam());
        Link &link = node.connect(parent.get<Address>());
        send(link, ping);
        flush(link);
        parent.put(true);
        pause();
    });
    child.put(a.address());
    child.get<bool>();
    Link &link = a.accept();
    child.kill();
    for (int i = 0; i < 10; i++) /* would raise SIGPIPE */
        link.try_send(pong);
    expect_end(link);
    expect_messages(link, { ping });
}

TEST_P(Peers, AStoppedPeerIsWaitedFor)
{
    Child child([](Channel &parent) {
        Node node(GetParam());
        parent.put(node.address());
        expect_messages(node.accept(), { ping });
    });
    Address address = child.get<Address>();
    kill(child.pid, SIGSTOP);
    Link &link = a.connect(address);
    send(link, ping);
    Node::settle();
    kill(child.pid, SIGCONT);
    flush(link);
    child.join();
}

TEST_P(Peers, SignalsDisturbNothing)
{
    Child child([](Channel &) {
        struct sigaction action = {};
        action.sa_handler = [](int) {};
        sigaction(SIGALRM, &action, nullptr);
        const long period = scaled(5000, 100);
        itimerval often{ { 0, period }, { 0, period } };
        setitimer(ITIMER_REAL, &often, nullptr);
        for (int round = 0; round < scaled(2, 20); round++) {
            Node from(GetParam()), to(GetParam());
            std::vector<Message> messages(100, { 1, pattern(UCT_MESSAGE_MIN, round) });
            Link &link = from.connect(to.address());
            for (const Message &message : messages)
                send(link, message);
            expect_messages(to.accept(), messages);
        }
    });
    child.join();
}

TEST_P(Peers, NoDescriptorIsLeftBehind)
{
    size_t before = open_descriptors();
    for (int round = 0; round < scaled(10, 100); round++) {
        Node from(GetParam()), to(GetParam());
        send(from.connect(to.address()), ping);
        if (round % 2)
            expect_messages(to.accept(), { ping });
    }
    EXPECT_TRUE(eventually([&] { return open_descriptors() <= before; }, 5));
}

TEST_P(Peers, AQuietConnectionStillDelivers)
{
    auto [near, far] = connected();
    auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(300);
    eventually([&] { return b.poll(), std::chrono::steady_clock::now() > end; });
    send(near, pong);
    expect_messages(far, { pong });
}

TEST(Shm, AQuietConnectionIsHeardAtOnceBesideABusyOne)
{
    Node a(UCT_SHM), b(UCT_SHM);
    Link &busy = a.connect(b.address(), 0), &quiet = a.connect(b.address(), 1);
    b.accept();
    const Link &listening = b.accept();
    for (size_t round = 1; round <= 5; round++) {
        auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(30);
        while (std::chrono::steady_clock::now() < end) {
            ASSERT_OK(busy.try_send(ping));
            b.poll();
        }
        ASSERT_OK(quiet.try_send(pong));
        b.poll();
        EXPECT_EQ(round, listening.received.size());
    }
}

TEST_P(Messages, ArmIsBusyWhileAMessageWaits)
{
    auto [near, far] = connected();
    arm(b);
    ASSERT_OK(near.try_send(ping));
    EXPECT_TRUE(eventually([&] { return b.transport->arm(b.iface) == UCS_ERR_BUSY; }, 5));
    expect_messages(far, { ping });
}

TEST_P(Sleepers, EachKindOfEventWakes)
{
    arm(b);
    EXPECT_FALSE(readable(b, 20));
    Link &near = a.connect(b.address());
    EXPECT_TRUE(readable(b, 10000)) << "for a connection";
    Link &far = b.accept();

    arm(b);
    send(near, ping);
    EXPECT_TRUE(readable(b, 10000)) << "for a message";
    expect_messages(far, { ping });

    std::vector<Message> messages = fill(b, far);
    arm(b);
    EXPECT_TRUE(eventually([&] { return a.poll(), readable(b, 0); }, 10)) << "for room";
    expect_messages(near, messages);

    arm(b);
    EXPECT_FALSE(readable(b, 20));
    near.disconnect();
    EXPECT_TRUE(readable(b, 10000)) << "for the end";
    expect_end(far);
}

TEST_P(Sleepers, NoWakeUpIsMissed)
{
    const size_t rounds = scaled(1000, 20000);
    auto play = [rounds](Node &node, Link &link, bool serves) {
        size_t expected = 0;
        for (size_t round = 0; round < rounds; round++) {
            size_t burst = round % 100 ? 1 : 30;
            expected += burst;
            if (!serves)
                sleep_until(node, [&] { return link.received.size() >= expected; });
            for (size_t i = 0; i < burst; i++)
                sleep_until(node, [&] { return link.try_send(ping) >= UCS_OK; });
            if (serves)
                sleep_until(node, [&] { return link.received.size() >= expected; });
        }
    };
    Child child([&](Channel &parent) {
        Node node(GetParam(), true);
        play(node, node.connect(parent.get<Address>()), true);
    });
    child.put(a.address());
    play(a, a.accept(), false);
    child.join();
}

INSTANTIATE_TEST_SUITE_P(, Messages, and_rdma({ UCT_SELF, UCT_SHM, UCT_TCP }, UCT_VERBS),
                         transport_name);
INSTANTIATE_TEST_SUITE_P(, Peers, and_rdma({ UCT_SHM, UCT_TCP }, UCT_VERBS), transport_name);
INSTANTIATE_TEST_SUITE_P(, Sleepers, and_rdma({ UCT_SHM, UCT_TCP }, UCT_VERBS), transport_name);

} // namespace
