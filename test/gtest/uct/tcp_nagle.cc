/* When tcp lets the kernel hold short messages back, and that nothing stays behind there. */
#include "uct/node.h"

extern "C" {
#include "ucs/socket.h"
int tcp_socket_of(uct_ep_t *ep);
}

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

using namespace test;

namespace
{

const Message ping{ 1, { 1, 2, 3 } };

int socket_of(const Link &link)
{
    return tcp_socket_of(link.ep);
}

bool may_hold(const Link &link)
{
    int is_prompt = 0;
    socklen_t size = sizeof is_prompt;
    EXPECT_EQ(0, getsockopt(socket_of(link), IPPROTO_TCP, TCP_NODELAY, &is_prompt, &size));
    return !is_prompt;
}

int unsent(const Link &link)
{
    int bytes = 0;
    EXPECT_EQ(0, ioctl(socket_of(link), SIOCOUTQNSD, &bytes));
    return bytes;
}

void send_and_wait(Node &node, Link &link, const Message &message)
{
    if (link.try_send(message) == UCS_INPROGRESS)
        node.poll();
}

/* Returns how many messages that took. */
size_t send_until_held(Node &node, Link &link)
{
    size_t sent = 0;
    for (; sent < 5000 && !(may_hold(link) && unsent(link)); sent++) {
        if (unsent(link)) /* for want of a window */
            Node::settle();
        send_and_wait(node, link, ping);
    }
    return sent;
}

#define REQUIRE_A_RUN(is_held)                                                                     \
    if (!(is_held))                                                                                \
    GTEST_SKIP() << "no run of sends came about, as on a host that pauses between them"

class TcpNagle : public testing::Test
{
protected:
    TcpNagle() { Node::settle(); }

    Node a{ UCT_TCP }, b{ UCT_TCP };
    Link &near = a.connect(b.address()), &far = b.accept();
};

TEST_F(TcpNagle, TheReceiversReadReleasesWhatIsHeld)
{
    size_t sent = 0;
    for (int round = 0; round < 20; round++) {
        /* As after an exchange: Linux waits for a reply to carry its acknowledgement. */
        ucs_socket_tune(socket_of(far), IPPROTO_TCP, TCP_QUICKACK, 0);
        sent += send_until_held(a, near);
        REQUIRE_A_RUN(may_hold(near));
        for (int i = 0; i < 8; i++)
            b.poll();
        ASSERT_EQ(0, unsent(near));
    }
    expect_messages(far, std::vector<Message>(sent, ping));
}

TEST_F(TcpNagle, ASenderThatWaitsOrSleepsHoldsNothing)
{
    const std::function<void()> waits[] = { [&] { a.transport->arm(a.iface); },
                                            [&] {
                                                for (int i = 0; i < 4; i++)
                                                    a.poll();
                                            } };
    for (const auto &wait : waits) {
        send_until_held(a, near);
        REQUIRE_A_RUN(may_hold(near));
        wait();
        EXPECT_FALSE(may_hold(near));
        Node::settle();
    }
}

TEST_F(TcpNagle, AMessageAfterAPauseIsNotHeld)
{
    send_until_held(a, near);
    REQUIRE_A_RUN(may_hold(near));
    usleep(1000);
    EXPECT_OK(near.try_send(ping));
    EXPECT_FALSE(may_hold(near));
}

TEST_F(TcpNagle, ALongMessageIsNotHeld)
{
    send_until_held(a, near);
    REQUIRE_A_RUN(may_hold(near));
    send_and_wait(a, near, { 1, Bytes(40000) });
    EXPECT_FALSE(may_hold(near));
}

TEST_F(TcpNagle, AnExchangeIsNeverHeld)
{
    for (size_t i = 1; i <= 200; i++) {
        EXPECT_OK(near.try_send(ping));
        EXPECT_OK(far.try_send(ping));
        ASSERT_FALSE(may_hold(near) || may_hold(far));
        ASSERT_TRUE(Node::poll_until(
            [&] { return near.received.size() == i && far.received.size() == i; }));
    }
}

/* The peer has data that it never read, so the kernel resets its connection when it exits. */
TEST(TcpNagleExit, WhatIsHeldForAnOpenEndpointArrives)
{
    Node reader(UCT_TCP);
    Child peer([](Channel &parent) {
        Node node(UCT_TCP);
        Link &link = node.connect(parent.get<Address>());
        expect_messages(link, { ping });
        /* It becomes a sender whose next 64 messages need no poll, which would read. */
        size_t sent = 0;
        for (int bursts = 0; bursts < 5 && sent < 5000; sent++)
            if (link.try_send(ping) == UCS_INPROGRESS) {
                node.poll();
                bursts++;
            }
        parent.put(sent);
        parent.get<bool>();
        sent = send_until_held(node, link);
        parent.put(unsent(link) ? sent : 0);
        exit(0);
    });
    peer.put(reader.address());
    Link &link = reader.accept();
    send(link, ping);
    expect_messages(link, std::vector<Message>(peer.get<size_t>(), ping));
    EXPECT_OK(link.try_send(ping));
    ucs_socket_tune(socket_of(link), IPPROTO_TCP, TCP_QUICKACK, 0);
    peer.put(true);
    const auto sent = peer.get<size_t>();
    peer.join();
    REQUIRE_A_RUN(sent);
    expect_end(link);
    EXPECT_EQ(sent, link.received.size());
}

} // namespace
