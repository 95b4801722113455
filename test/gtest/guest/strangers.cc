/* Other programs on Weft's ports and on a peer's, forged keys, and peers that leave early. */
#include "guest/support.h"

extern "C" {
#include "ucp/address.h"
#include "ucp/rkey.h"
#include "ucs/unix.h"
}

#include <algorithm>
#include <csignal>
#include <netinet/in.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <thread>

using namespace test;
using namespace std::chrono_literals;
using namespace std::string_literals;

namespace
{

using Strangers = Namespaced;
OVER_TRANSPORT_LISTS(Leaver, "shm", "tcp", "all");

constexpr uint16_t kWorkerPort = 5000, kListenerPort = 6000;
const Settings kHasty = { { "TCP_TIMEOUT", "300ms" } };
const Settings kOnWorkerPort = { { "TLS", "tcp" }, { "TCP_PORT_RANGE", "5000" } };

struct Port {
    explicit Port(uint16_t port) : address{ AF_INET, htons(port), { htonl(INADDR_LOOPBACK) } } {}
    const sockaddr *any() const { return reinterpret_cast<const sockaddr *>(&address); }
    sockaddr_in address;
};

/* It accepts whoever calls. */
void listen_on(Node &node, std::vector<ucp_ep_h> &accepted)
{
    Port port(kListenerPort);
    ucp_listener_params_t params = { UCP_LISTENER_PARAM_FIELD_SOCK_ADDR |
                                         UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER,
                                     { port.any(), sizeof port } };
    params.accept_handler = { [](ucp_ep_h ep, void *eps) {
                                 static_cast<std::vector<ucp_ep_h> *>(eps)->push_back(ep);
                             },
                              &accepted };
    ucp_listener_h listener;
    ASSERT_OK(ucp_listener_create(node.worker, &params, &listener));
}

ucp_ep_h call_listener(Node &node)
{
    Port port(kListenerPort);
    ucp_ep_params_t params = { UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS };
    params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
    params.sockaddr = { port.any(), sizeof port };
    ucp_ep_h ep = nullptr;
    EXPECT_OK(ucp_ep_create(node.worker, &params, &ep));
    return ep;
}

void *greet(ucp_ep_h ep)
{
    return ucp_tag_send_nbx(ep, nullptr, 0, 1, &kNoParams);
}

/* To a tcp port, or with 0 to the node's shm socket. */
int connect_to(const Node &node, uint16_t port)
{
    int fd = -1;
    if (!port) {
        EXPECT_OK(ucs_unix_connect(node.worker->identity.worker, &fd, nullptr));
        return fd;
    }
    fd = socket(AF_INET, SOCK_STREAM, 0);
    EXPECT_EQ(0, connect(fd, Port(port).any(), sizeof(Port)));
    return fd;
}

bool is_dropped_without_a_word(int fd)
{
    pollfd event = { fd, POLLRDHUP };
    char byte;
    return progress_until([&] { return poll(&event, 1, 0) == 1; }) && recv(fd, &byte, 1, 0) <= 0;
}

TEST_F(Strangers, APortIsBoundOnlyForAnAddressThatOffersTcp)
{
    alone([] {
        Node local(Settings{ { "TLS", "shm" } }), client({}), server({});
        std::vector<ucp_ep_h> accepted;
        local.address();
        EXPECT_EQ(0u, listening_ports());
        EXPECT_EQ(server.address(), server.address());
        EXPECT_EQ(1u, listening_ports());
        listen_on(server, accepted);
        exchange(call_listener(client), server, 8);
        EXPECT_EQ(2u, listening_ports());
    });
}

TEST_F(Strangers, ACrowdOnEverySocketDelaysNobodyAndIsDropped)
{
    const std::string openings[] = {
        "",
        "W",
        "GET / HTTP/1.1\r\nHost: localhost\r\nUser-Agent: curl/8.5.0\r\nAccept: */*\r\n\r\n",
        "\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03"s + std::string(506, 'x'), /* TLS */
        "\x2e"s + std::string(15, '\0') + "\x00\x20\xa0\xbc"s +
            std::string(42, '\1'), /* UCX's client */
    };
    alone([&] {
        Settings settings = kHasty;
        settings["TCP_PORT_RANGE"] = std::to_string(kWorkerPort);
        Node server(settings), near({}), far(Settings{ { "TLS", "tcp" } });
        const Bytes address = server.address();
        std::vector<ucp_ep_h> accepted;
        std::vector<int> crowd;
        listen_on(server, accepted);
        for (int i = 0; i < 40; i++)
            for (uint16_t port : { kWorkerPort, kListenerPort, uint16_t(0) })
                for (const std::string &opening : openings) {
                    crowd.push_back(connect_to(server, port));
                    if (!opening.empty())
                        send(crowd.back(), opening.data(), opening.size(), MSG_NOSIGNAL);
                    if (i % 4 == 0) {
                        close(crowd.back());
                        crowd.pop_back();
                    }
                }
        EXPECT_EQ("", log_of([&] {
                      for (ucp_ep_h ep :
                           { near.connect(address), far.connect(address), call_listener(far) })
                          exchange(ep, server, 8);
                      for (int fd : crowd)
                          ASSERT_TRUE(is_dropped_without_a_word(fd));
                  }));
        EXPECT_EQ(1u, accepted.size());
        EXPECT_EQ(nullptr, ucp_tag_probe_nb(server.worker, 0, 0, 0, nullptr));
    });
}

/* Another job may learn a worker's port and the name of its socket, but not their secrets. */
TEST_F(Strangers, AWorkerWithoutTheWholeAddressIsNotHeard)
{
    alone([] {
        for (uct_index_t index : { UCT_SHM, UCT_TCP }) {
            Settings settings = { { "TLS", uct_transports[index]->name } };
            Node node(settings), stranger(settings);
            Bytes address = node.address();
            ucp_unpacked_address_t parts;
            ASSERT_OK(ucp_address_unpack(reinterpret_cast<ucp_address_t *>(address.data()),
                                         address.size(), &parts));
            address[parts.parts[index] - address.data()]++;
            ucs_status_t failure = UCS_OK;
            log_of([&] {
                wait(greet(stranger.connect(address, &failure)));
                EXPECT_TRUE(progress_until([&] { return failure != UCS_OK; }));
            });
            EXPECT_EQ(nullptr, ucp_tag_probe_nb(node.worker, 0, 0, 0, nullptr));
            EXPECT_TRUE(ucs_list_is_empty(&node.worker->eps));
        }
    });
}

TEST_F(Strangers, OneThatSitsSilentlyOnAPeersPortIsGivenUp)
{
    alone([] {
        const Bytes gone = Node(kOnWorkerPort).address();
        for (uint16_t port : { kWorkerPort, kListenerPort }) {
            int fd = socket(AF_INET, SOCK_STREAM, 0);
            ASSERT_EQ(0, bind(fd, Port(port).any(), sizeof(Port)) || listen(fd, 8));
        }
        Node node(kHasty);
        std::string log = log_of([&] {
            void *by_address = greet(node.connect(gone));
            EXPECT_EQ(UCS_ERR_NOT_CONNECTED, wait(greet(call_listener(node))));
            EXPECT_EQ(UCS_ERR_UNREACHABLE, wait(by_address));
        });
        EXPECT_CONTAINS(log, "127.0.0.1:5000: Another program");
        EXPECT_CONTAINS(log, "127.0.0.1:6000");
    });
}

TEST_F(Strangers, AStoppedPeerIsNotTakenForOne)
{
    alone([] {
        Child peer([](Child &parent) {
            Node node(kOnWorkerPort);
            std::vector<ucp_ep_h> accepted;
            listen_on(node, accepted);
            parent.send(node.address());
            pid_t self = getpid();
            parent.send(
                Bytes(reinterpret_cast<uint8_t *>(&self), reinterpret_cast<uint8_t *>(&self + 1)));
            for (int i = 0; i < 2; i++)
                EXPECT_OK(wait(ucp_tag_recv_nbx(node.worker, nullptr, 0, 1, kExact, &kNoParams)));
        });
        Node node(kHasty);
        const Bytes address = peer.receive();
        pid_t pid;
        memcpy(&pid, peer.receive().data(), sizeof pid);
        siginfo_t stop;
        ASSERT_EQ(0, kill(pid, SIGSTOP) || waitid(P_PID, pid, &stop, WSTOPPED));
        void *requests[] = { greet(node.connect(address)), greet(call_listener(node)) };
        std::this_thread::sleep_for(1s);
        kill(pid, SIGCONT);
        for (void *request : requests)
            EXPECT_OK(wait(request));
        EXPECT_TRUE(peer.succeeded());
    });
}

/* A worker's ports, its listener and its memory. All are tried at once, since each takes a second.
 */
TEST_F(Strangers, PeersOfAProcessWithoutDescriptorsGetAnErrorAndMayComeAgain)
{
    alone([] {
        Child poor([](Child &parent) {
            Node node({});
            Mapped memory(node, 4096);
            std::vector<ucp_ep_h> accepted;
            auto await = [&] {
                wait(ucp_tag_recv_nbx(node.worker, nullptr, 0, 1, kExact, &kNoParams));
            };
            listen_on(node, accepted);
            parent.send(node.address());
            parent.send(memory.key());
            await();
            std::string log = log_of([&] {
                DescriptorLimit limit(0);
                parent.send({ 1 });
                await();
            });
            EXPECT_CONTAINS(log, "turning peers away");
            EXPECT_EQ(2, std::count(log.begin(), log.end(), '\n')) << log;
            parent.send({ 1 });
            for (int i = 0; i < 3; i++)
                await();
        });
        Node near({}), far(Settings{ { "TLS", "tcp" } });
        const Bytes address = poor.receive(), key = poor.receive();
        auto meet = [](ucp_ep_h ep) {
            return ucp_tag_send_sync_nbx(ep, nullptr, 0, 1, &kNoParams);
        };
        auto call = [&] {
            return std::vector{ meet(near.connect(address)), meet(far.connect(address)),
                                meet(call_listener(far)) };
        };
        ucp_ep_h early = near.connect(address);
        EXPECT_OK(wait(meet(early)));
        poor.receive();
        EXPECT_CONTAINS(log_of([&] {
                            const std::vector<void *> requests = call();
                            unpack(early, key);
                            for (void *request : requests)
                                EXPECT_LT(wait(request), UCS_OK);
                        }),
                        "raise its `ulimit -n`");
        EXPECT_OK(wait(meet(early)));
        poor.receive();
        for (void *request : call())
            EXPECT_OK(wait(request));
        EXPECT_TRUE(poor.succeeded());
    });
}

/* The origin's own checks are out of the way, as they would be for a peer that means harm. */
TEST(ForgedKeys, OpenNothingOverTcp)
{
    constexpr size_t size = 100000;
    constexpr unsigned local = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE;
    Node origin(Settings{ { "TLS", "tcp" } }), target(Settings{ { "TLS", "tcp" } });
    ucp_ep_h ep = origin.connect(target.address());
    Bytes memory(4 * size, 1), ones = memory;
    Mapped open(target, size, &memory[size]), unshared(target, size, &memory[2 * size]),
        closed(target, size, &memory[3 * size], UCS_MEMORY_TYPE_HOST, local);
    const struct {
        const Mapped &region;
        uint64_t id_change, at;
        ucs_status_t refusal;
    } forgeries[] = {
        { open, 0, open.at() - 8, UCS_ERR_INVALID_ADDR },
        { open, 0, open.at(size), UCS_ERR_INVALID_ADDR },
        { open, 1, unshared.at(), UCS_ERR_INVALID_ADDR },
        { open, 1ull << 32, open.at(), UCS_ERR_INVALID_ADDR },
        { closed, 0, closed.at(), UCS_ERR_REJECTED },
    };
    for (const auto &[region, id_change, at, refusal] : forgeries) {
        Rkey rkey = unpack(ep, region.key());
        rkey->region.address = memory.data();
        rkey->region.length = memory.size();
        rkey->access = ~0u;
        rkey->id += id_change;
        Bytes zeros(size);
        auto flush = [&](ucs_status_ptr_t answer) {
            EXPECT_OK(wait(answer));
            return wait(ucp_ep_flush_nbx(ep, &kNoParams));
        };
        std::string log = log_of([&, at = at, refusal = refusal] {
            for (size_t length : { size_t(8), size }) {
                EXPECT_EQ(refusal,
                          flush(ucp_put_nbx(ep, zeros.data(), length, at, rkey.get(), &kNoParams)));
                EXPECT_EQ(refusal,
                          wait(ucp_get_nbx(ep, zeros.data(), length, at, rkey.get(), &kNoParams)));
            }
            EXPECT_EQ(refusal, flush(UCS_STATUS_PTR(ucp_atomic_add64(ep, 1, at, rkey.get()))));
            EXPECT_EQ(refusal, wait(ucp_atomic_fetch_nb(ep, UCP_ATOMIC_FETCH_OP_SWAP, 0,
                                                        zeros.data(), 8, at, rkey.get(), nullptr)));
        });
        EXPECT_CONTAINS(log, "refused a put");
        EXPECT_TRUE(zeros == Bytes(size));
        EXPECT_TRUE(memory == ones);
    }
}

TEST(Limits, ALengthPastOneDropsThePeerAtOnce)
{
    const struct {
        unsigned id;
        uint64_t words[2];
        size_t length = UCT_MESSAGE_MIN;
    } forgeries[] = {
        { UCP_WIRE_ID(UCP_KIND_AM, UCP_FORM_WHOLE), { (UCP_MAX_AM_HEADER + 1ull) << 32 } },
        { UCP_WIRE_ID(UCP_KIND_TAG, UCP_FORM_FIRST), { 1, 1ull << 63 } },
        { UCP_WIRE_SYNC, {}, 2 * sizeof(uint64_t) - 1 },
    };
    Node forger(Settings{ { "TLS", "tcp" } }), victim(Settings{ { "TLS", "tcp" } });
    for (const auto &forgery : forgeries) {
        ucs_status_t failure = UCS_OK;
        ucp_ep_h ep = forger.connect(victim.address(), &failure);
        void *room = ucp_ep_reserve(ep, UCT_MESSAGE_MIN);
        memcpy(memset(room, 0, UCT_MESSAGE_MIN), forgery.words, sizeof forgery.words);
        ucp_ep_commit(ep, forgery.id, forgery.length);
        EXPECT_CONTAINS(log_of([&] { progress_until([&] { return failure != UCS_OK; }); }),
                        "malformed");
        EXPECT_EQ(UCS_ERR_CONNECTION_RESET, failure);
    }
}

TEST_P(Leaver, ItsStreamCanBeReadThroughAnEndpointMadeLater)
{
    for (bool has_progressed : { false, true }) {
        const Bytes own = a->address();
        Child peer([&](Child &parent) {
            {
                Node node(Settings{ { "TLS", GetParam() } });
                parent.send(node.address());
                EXPECT_OK(wait(ucp_stream_send_nbx(node.connect(own), "last", 4, &kNoParams)));
            }
            parent.send({ 1 });
        });
        const Bytes address = peer.receive();
        peer.receive();
        if (has_progressed)
            progress_a_while();
        ucs_status_t failure = UCS_OK;
        ucp_ep_h ep = a->connect(address, &failure);
        char got[5] = "";
        size_t length;
        EXPECT_OK(wait(ucp_stream_recv_nbx(ep, got, 4, &length, &kNoParams)));
        EXPECT_STREQ("last", got);
        EXPECT_TRUE(progress_until([&] { return failure == UCS_ERR_CONNECTION_RESET; }));
    }
}

/* A write to a socket whose process has gone would make its kernel discard the rest. */
TEST(Exit, WaitsUntilAPeerHasWhatWasReportedSentAndKeepsSayingSo)
{
    const Settings settings = { { "TLS", "tcp" },
                                { "RNDV_THRESH", "inf" },
                                { "TCP_TIMEOUT", "500ms" } };
    const int log = memfd_create("log", MFD_CLOEXEC);
    Bytes bytes(60000);
    Node node(settings);
    const Bytes own = node.address();
    Child peer([&](Child &parent) {
        size_t sent = 0;
        {
            Node sender(settings);
            parent.send(sender.address());
            ucp_ep_h ep = sender.connect(own);
            EXPECT_OK(wait(greet(ep)));
            parent.receive();
            for (;; sent++) {
                void *request = ucp_tag_send_nbx(ep, bytes.data(), bytes.size(), 2, &kNoParams);
                if (request)
                    progress_a_while();
                if (request && !ucp_request_is_completed(request))
                    break;
            }
        }
        parent.send(Bytes(sent, 1));
        dup2(log, STDERR_FILENO);
        exit(0);
    });
    ucp_ep_h ep = node.connect(peer.receive());
    EXPECT_OK(wait(ucp_tag_recv_nbx(node.worker, nullptr, 0, 1, kExact, &kNoParams)));
    peer.send({ 1 });
    size_t sent = peer.receive().size();
    ASSERT_GT(sent, 0u);
    const std::string warning = "exits once its peers, such as pid " + std::to_string(getpid());
    EXPECT_TRUE(eventually([&] {
        return usleep(10000), count_lines("/proc/self/fd/" + std::to_string(log), warning) >= 2;
    }));
    close(log);
    ucp_request_free(greet(ep));
    for (size_t i = 0; i < sent; i++)
        ASSERT_OK(
            wait(ucp_tag_recv_nbx(node.worker, bytes.data(), bytes.size(), 2, kExact, &kNoParams)))
            << i << " of " << sent;
    EXPECT_TRUE(peer.succeeded());
}

} // namespace
