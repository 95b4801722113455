/* What is particular to tcp on one host: ports, strangers, forged frames, joins and bursts. */
#include "uct/node.h"

extern "C" {
#include "uct/tcp/wire.h"
}

#include <climits>
#include <linux/seccomp.h>
#include <memory>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>

using namespace test;

namespace
{

const Message ping{ 1, { 1, 2, 3 } };

tcp_address_t parse(const Address &address)
{
    tcp_address_t result{};
    memcpy(&result, address.bytes, address.length);
    return result;
}

/* A plain socket to a node, on which the test speaks by hand. */
class Caller
{
public:
    explicit Caller(const Node &node) : address(parse(node.address()))
    {
        ucs_sockaddr_t to = tcp_route_sockaddr(&address.routes[0]);
        fd_ = socket(to.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
        EXPECT_EQ(0, connect(fd_, &to.any, sizeof to));
    }
    Caller(const Caller &) = delete;
    ~Caller() { close(fd_); }

    void say(const void *data, size_t length) const { ::send(fd_, data, length, MSG_NOSIGNAL); }
    template <typename T>
    void say(const T &value) const
    {
        say(&value, sizeof value);
    }

    tcp_hello_t hello() const { return { TCP_MAGIC, address.secrets.knock, 0, { 1, 1, 4242 } }; }

    void greet(const tcp_hello_t &greeting) const
    {
        say(greeting);
        uint64_t answer = 0;
        EXPECT_EQ(8, recv(fd_, &answer, 8, MSG_WAITALL));
        EXPECT_EQ(address.secrets.answer, answer);
    }

    void shake_hands() const
    {
        greet(hello());
        say(address.secrets.proof);
    }

    /* The number of bytes that come before the node hangs up; -1 if it does not. */
    ssize_t hear_out() const
    {
        pollfd event{ fd_, POLLRDHUP, 0 };
        char bytes[64];
        return poll(&event, 1, 15000) == 1 ? std::max<ssize_t>(recv(fd_, bytes, 64, 0), 0) : -1;
    }

    tcp_address_t address;

private:
    int fd_;
};

class Tcp : public testing::Test
{
protected:
    /* Two ends that their workers have taken over. */
    std::pair<Link &, Link &> connected()
    {
        Link &near = a.connect(b.address()), &far = b.accept();
        Node::settle();
        return { near, far };
    }

    Node a{ UCT_TCP }, b{ UCT_TCP };
};

TEST_F(Tcp, StrangersLearnNothingAndAreNeverAccepted)
{
    Caller browser(b), guesser(b), other_version(b), knocker(b);
    browser.say("GET / HTTP/1.0\r\n\r\n");
    tcp_hello_t hello = guesser.hello();
    hello.knock++;
    guesser.say(hello);
    hello = other_version.hello();
    hello.magic += 1ull << 56;
    other_version.say(hello);
    knocker.say(knocker.hello());
    knocker.say(knocker.address.secrets.answer);
    Caller(b).say("Weft", 4);

    EXPECT_EQ(0, browser.hear_out());
    EXPECT_EQ(0, guesser.hear_out());
    EXPECT_EQ(0, other_version.hear_out());
    EXPECT_EQ(8, knocker.hear_out());
    Node::settle();
    EXPECT_TRUE(b.links.empty());
}

TEST_F(Tcp, SilentStrangersDelayNoOneAndExpire)
{
    ScopedEnv timeout("UCX_TCP_TIMEOUT", "1s");
    Node node(UCT_TCP);
    std::list<Caller> crowd;
    for (int i = 0; i < 200; i++)
        crowd.emplace_back(node).say("Weft", i % 2 ? 4 : 0);
    send(a.connect(node.address()), ping);
    expect_messages(node.accept(), { ping });
    for (const Caller &caller : crowd)
        ASSERT_EQ(0, caller.hear_out());
    EXPECT_EQ(1u, node.links.size());
}

TEST_F(Tcp, AnotherWorkerOnThePortIsNotMistakenForThePeer)
{
    Address stale = a.address();
    memcpy(stale.bytes + tcp_address_length(0), parse(b.address()).routes, sizeof(tcp_route_t));
    std::string log = log_of([&] { expect_end(a.connect(stale), UCS_ERR_UNREACHABLE); });
    EXPECT_CONTAINS(log, "cannot reach pid");
    EXPECT_CONTAINS(log, "127.0.0.1:");
    EXPECT_TRUE(b.links.empty());
}

TEST_F(Tcp, ADamagedAddressIsRefused)
{
    Address cut = b.address(), newer = b.address(), crowded = b.address();
    cut.length--;
    newer.bytes[offsetof(tcp_address_t, version)]++;
    crowded.bytes[offsetof(tcp_address_t, count)] = TCP_ROUTES + 1;
    crowded.length = tcp_address_length(TCP_ROUTES + 1);
    std::string log = log_of([&] {
        EXPECT_EQ(UCS_ERR_INVALID_ADDR, a.connect(cut).ended);
        EXPECT_EQ(UCS_ERR_INVALID_ADDR, a.connect(crowded).ended);
        EXPECT_EQ(UCS_ERR_UNREACHABLE, a.connect(newer).ended);
    });
    EXPECT_CONTAINS(log, "damaged");
    EXPECT_CONTAINS(log, "same release");
}

TEST_F(Tcp, ForgedFramesEndTheConnection)
{
    const tcp_frame_t frames[] = { { TCP_MESSAGE_MAX + 1, 1 },
                                   { 0, TCP_ID_FILLER + 1 },
                                   { sizeof(tcp_put_t) - 1, TCP_ID_PUT },
                                   { sizeof(tcp_put_t) + 8, TCP_ID_PUT } };
    for (const tcp_frame_t &frame : frames) {
        Caller forger(b);
        forger.shake_hands();
        Link &link = b.accept();
        forger.say(frame);
        forger.say(Bytes(32).data(), 32);
        EXPECT_CONTAINS(log_of([&] { expect_end(link, UCS_ERR_IO_ERROR); }), "pid 4242");
        EXPECT_TRUE(link.received.empty());
    }
}

TEST_F(Tcp, AStreamMayBeCutAnywhere)
{
    struct __attribute__((packed)) {
        tcp_frame_t put_frame{ sizeof(tcp_put_t), TCP_ID_PUT };
        tcp_put_t put{ 1, 0, 3 };
        uint8_t data[3] = { 7, 8, 9 };
        tcp_frame_t frame{ 3, 1 };
        uint8_t message[8] = { 1, 2, 3 };
    } stream;
    Caller caller(b);
    caller.shake_hands();
    Link &link = b.accept();
    for (size_t cut = 1; cut < sizeof stream; cut++) {
        link.target.assign(4, 0);
        caller.say(&stream, cut);
        ASSERT_TRUE(eventually([&] { return b.poll(); }));
        caller.say(reinterpret_cast<char *>(&stream) + cut, sizeof stream - cut);
        expect_messages(link, { ping });
        EXPECT_EQ(Bytes({ 7, 8, 9, 0 }), link.target);
    }
}

TEST_F(Tcp, ALongMessageIsReadIntoItsPlaceWhileThatLasts)
{
    const Bytes data = pattern(20001, 1);
    const uint64_t offset = 3;
    Caller caller(b);
    caller.shake_hands();
    Link &link = b.accept();
    for (bool lasts : { true, false }) {
        link.target.assign(offset + data.size(), 0);
        link.landed = 0;
        caller.say(tcp_frame_t{ uint32_t(sizeof offset + data.size()), Node::landing_id });
        caller.say(offset);
        caller.say(data.data(), 1);
        ASSERT_TRUE(Node::poll_until([&] { return link.target[offset] == data[0]; }));
        if (!lasts)
            link.target = Bytes();
        caller.say(data.data() + 1, data.size() - 1);
        caller.say(Bytes(7).data(), 7);
        caller.say(tcp_frame_t{ 3, 1 });
        caller.say("\1\2\3\0\0\0\0");
        expect_messages(link, { ping });
        EXPECT_EQ(data.size(), link.landed);
        EXPECT_TRUE(!lasts || std::equal(data.begin(), data.end(), link.target.begin() + offset));
    }
}

TEST_F(Tcp, TheReadAfterALongMessageTakesAWholePacket)
{
    const Bytes data = pattern(20000, 1);
    Caller caller(b);
    caller.shake_hands();
    Link &link = b.accept();
    link.target.assign(data.size(), 0);
    caller.say(tcp_frame_t{ uint32_t(sizeof(uint64_t) + data.size()), Node::landing_id });
    caller.say(uint64_t(0));
    caller.say(data.data(), 1);
    ASSERT_TRUE(Node::poll_until([&] { return link.target[0] == data[0]; }));
    caller.say(data.data() + 1, data.size() - 1);
    ASSERT_TRUE(Node::poll_until([&] { return link.landed == data.size(); }));

    Bytes packet = data;
    const tcp_frame_t frame{ uint32_t(packet.size() - sizeof frame), 1 };
    memcpy(packet.data(), &frame, sizeof frame);
    caller.say(packet.data(), packet.size());
    for (int polls = 0; polls < 1000000 && !b.poll(); polls++)
        continue;
    EXPECT_EQ(1u, link.received.size());
}

TEST_F(Tcp, ATailIsFreeAtOnceEvenIfTheSocketTakesOnlyPart)
{
    auto [near, far] = connected();
    const size_t head = 5, length = 200003;
    std::vector<Message> sent;
    for (void *room; (room = a.transport->reserve(near.ep, length));) {
        Bytes data = pattern(length, sent.size());
        sent.push_back({ 1, data });
        memcpy(room, data.data(), head);
        const iovec tail[] = { { &data[head], 70000 },
                               { &data[head + 70000], length - head - 70000 } };
        a.transport->commit_from(near.ep, 1, head, tail, 2);
        data.assign(length, 0);
    }
    expect_messages(far, sent);
}

TEST_F(Tcp, CrossingConnectsShareOneSocket)
{
    for (uint64_t pair = 0; pair < 50; pair++) {
        Link &of_a = a.connect(b.address(), pair);
        usleep(pair * 10);
        Link &of_b = b.connect(a.address(), pair);
        send(of_a, ping);
        send(of_b, ping);
        Node::poll_until(
            [&] { return of_a.received.size() + a.accepted.size() + b.accepted.size(); });
    }
    /* Joining gives up on a peer that is held up, as one may be on a loaded machine. */
    EXPECT_LE(a.accepted.size(), 2u);
}

TEST_F(Tcp, AnEndpointToAPeerThatHasGoneAwaitsThatPeersOwnConnection)
{
    const Address gone = Node(UCT_TCP).address();
    Caller peer(b);
    tcp_hello_t hello = peer.hello();
    hello.from = gone.identity;
    peer.greet(hello);
    Link &link = b.connect(gone);
    Node::settle();
    peer.say(peer.address.secrets.proof);
    peer.say(tcp_frame_t{ 3, 1 });
    peer.say("\1\2\3\0\0\0\0");
    expect_messages(link, { ping });
}

TEST_F(Tcp, AShortBurstGoesAtOnceAndALongOneIsMerged)
{
    auto [near, far] = connected();
    for (int i = 0; i < 4; i++)
        EXPECT_OK(near.try_send(ping));
    size_t sent = 4;
    while (near.try_send(ping) == UCS_OK && sent < 100000)
        sent++;
    Completion first, second;
    ASSERT_EQ(UCS_INPROGRESS, a.transport->flush(near.ep, &first));
    ASSERT_EQ(UCS_INPROGRESS, a.transport->flush(near.ep, &second));
    EXPECT_EQ(0, first.calls);
    a.poll();
    EXPECT_EQ(1, first.calls);
    EXPECT_EQ(1, second.calls);
    EXPECT_OK(near.try_send(ping));
    expect_messages(far, std::vector<Message>(sent + 2, ping));
}

TEST_F(Tcp, ASenderThatWaitsForEachMessageIsSeldomHeld)
{
    auto [near, far] = connected();
    size_t held = 0;
    for (int i = 0; i < 300; i++)
        if (near.try_send(ping) == UCS_INPROGRESS) {
            held++;
            a.poll();
        }
    EXPECT_LE(held, 30u);
    expect_messages(far, std::vector<Message>(300, ping));
}

TEST_F(Tcp, BusyConnectionsNeitherStarveAQuietOneNorOutliveTheirEnd)
{
    std::vector<std::pair<Link &, Link &>> pairs;
    for (uint64_t pair = 0; pair < 5; pair++) {
        Link &near = a.connect(b.address(), pair);
        pairs.emplace_back(near, b.accept());
    }
    auto [quiet, listener] = pairs.back();
    for (int round = 0; round < 40; round++) {
        if (round == 30)
            send(quiet, ping);
        for (size_t i = 0; i < 4; i++) {
            send(pairs[i].first, ping);
            expect_messages(pairs[i].second, { ping });
        }
    }
    EXPECT_EQ(1u, listener.received.size());
    pairs[0].second.disconnect();
    pairs[1].first.disconnect();
    expect_end(pairs[1].second);
    send(pairs[2].first, ping);
    expect_messages(pairs[2].second, { ping });
}

TEST_F(Tcp, AnIdlePollMakesNoSystemCall)
{
    Child child([](Channel &parent) {
        Node lonely(UCT_TCP), quiet(UCT_TCP);
        quiet.connect(parent.get<Address>());
        auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(500);
        for (int polls = 0; polls < 20000 || std::chrono::steady_clock::now() < end; polls++)
            end = quiet.poll() ? std::chrono::steady_clock::now() + std::chrono::milliseconds(500)
                               : end;
        /* From here on any call but read, write and exit kills this thread. */
        bool confined = !prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT);
        unsigned events = 0;
        for (int i = 0; i < 100000; i++)
            events += lonely.poll() + quiet.poll();
        parent.put(confined ? events : UINT_MAX);
        parent.get<bool>();
    });
    child.put(b.address());
    unsigned events = child.get<unsigned>();
    if (events == UINT_MAX)
        GTEST_SKIP() << "strict seccomp is not available";
    EXPECT_EQ(0u, events);
}

TEST_F(Tcp, AForkedChildNeitherHidesADeathNorHarmsItsParent)
{
    Child peer([](Channel &parent) {
        auto node = std::make_unique<Node>(UCT_TCP);
        Link &link = node->connect(parent.get<Address>());
        expect_messages(link, { ping });
        Child([&](Channel &) { node.reset(); }).join();
        if (!fork()) { /* outlives the peer, until the test closes the channel */
            parent.put(true);
            parent.get<bool>();
            _exit(0);
        }
        send(link, ping);
        pause();
    });
    peer.put(a.address());
    Link &link = a.accept();
    send(link, ping);
    expect_messages(link, { ping });
    peer.get<bool>();
    peer.kill();
    expect_end(link);
    peer.put(true);
}

/* The child keeps the socket open, and the kernel has more for this side than that has room for. */
TEST_F(Tcp, ADeathThatAChildHidesIsToldOnlyAfterTheLastMessage)
{
    Child peer([](Channel &parent) {
        Node node(UCT_TCP);
        Link &link = node.connect(parent.get<Address>());
        expect_messages(link, { ping });
        parent.put(true);
        parent.get<bool>();
        fill(node, link);
        if (!_Fork())
            _exit(parent.get<bool>());
        parent.put(link.handed_over);
        pause();
    });
    peer.put(a.address());
    Link &link = a.accept();
    send(link, ping);
    peer.get<bool>();
    peer.put(true);
    const auto sent = peer.get<size_t>();
    peer.kill();
    usleep(600000);
    expect_end(link);
    EXPECT_GE(link.received.size(), sent);
    peer.put(false);
}

TEST_F(Tcp, AConnectionWaitsWhileDescriptorsAreShort)
{
    Child child([](Channel &parent) {
        Node node(UCT_TCP);
        rlimit limit{};
        getrlimit(RLIMIT_NOFILE, &limit);
        rlimit none{ 0, limit.rlim_max };
        std::string log = log_of([&] {
            setrlimit(RLIMIT_NOFILE, &none);
            parent.put(node.address());
            parent.get<bool>();
            usleep(300000);
            setrlimit(RLIMIT_NOFILE, &limit);
        });
        EXPECT_CONTAINS(log, "ulimit -n");
        expect_messages(node.accept(), { ping });
    });
    send(a.connect(child.get<Address>()), ping);
    child.put(true);
    child.join();
}

TEST(TcpDevices, AListThatNamesNoneTurnsItOffWithTheChoices)
{
    ScopedEnv devices("UCX_NET_DEVICES", "mlx5_0:1");
    Domain domain(UCT_TCP);
    EXPECT_EQ(UCS_ERR_NO_DEVICE, domain.status);
    EXPECT_CONTAINS(domain.why, "UCX_NET_DEVICES");
    EXPECT_CONTAINS(domain.why, "choices are lo");
}

} // namespace
