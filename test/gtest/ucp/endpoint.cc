/* Addresses, closing, dead peers, and peers that break the wire format. */
#include "ucp/job.h"

extern "C" {
#include "ucp/ep.h"
}

#include <csignal>
#include <deque>
#include <filesystem>
#include <random>

using namespace test;

OVER_EVERY_TRANSPORT_LIST(Endpoint);
OVER_TRANSPORT_LISTS(PeerGone, "shm", "posix", "tcp", "all");

class Processes : public testing::TestWithParam<const char *>
{
protected:
    Settings settings = { { "TLS", GetParam() } };
};
INSTANTIATE_TEST_SUITE_P(Over, Processes, and_rdma({ "shm", "posix", "tcp" }, "rc"), list_name);

static void expect_delivery(ucp_ep_h ep, Node &to, size_t length = 8)
{
    Bytes bytes = pattern(length, length), got(length);
    void *receive = ucp_tag_recv_nbx(to.worker, got.data(), length, 99, kExact, &kNoParams);

    EXPECT_OK(wait(ucp_tag_send_nbx(ep, bytes.data(), length, 99, &kNoParams)));
    EXPECT_OK(wait(receive));
    EXPECT_TRUE(bytes == got);
}

static size_t count_eps(const Node &node)
{
    size_t count = 0;

    ucs_list_for_each (link, &node.worker->eps)
        count++;
    return count;
}

static size_t count_descriptors()
{
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

TEST_P(Endpoint, OneToItselfWorks)
{
    ucp_ep_h ep = a->connect(a->address());

    expect_delivery(ep, *a);
    expect_delivery(ep, *a, 3000000);
    EXPECT_OK(wait(ucp_disconnect_nb(ep)));
}

TEST_P(Endpoint, OneThatCarriesOnlyTagsHasNoAnnexAndNoRecordOfItsPeer)
{
    expect_delivery(to_b, *b);
    expect_delivery(to_b, *b, 3000000);
    EXPECT_OK(wait(ucp_ep_flush_nbx(to_b, &kNoParams)));
    for (ucp_ep_h ep : { to_a, to_b }) {
        EXPECT_EQ(nullptr, ep->annex);
        EXPECT_EQ(0u, ep->worker->peers_by_id.count);
    }
}

TEST_P(Endpoint, SmallSendsCompleteWhileThePeerMakesNoProgress)
{
    Op send;

    send = ucp_tag_send_nbx(to_b, "x", 1, 1, send.send());
    EXPECT_TRUE(eventually([&] { return ucp_worker_progress(a->worker), send.done(); }));
    EXPECT_OK(send.status);
}

TEST_P(Endpoint, CloseDeliversAllThatWasSentAndThePeerCanStillSend)
{
    const Bytes bytes = pattern(4000, 1);
    Bytes got(4000);

    for (int i = 0; i < 500; i++)
        ucp_request_free(ucp_tag_send_nbx(to_b, bytes.data(), bytes.size(), i, &kNoParams));
    EXPECT_OK(wait(ucp_ep_close_nb(to_b, UCP_EP_CLOSE_MODE_FLUSH)));
    for (int i = 0; i < 500; i++)
        ASSERT_OK(wait(ucp_tag_recv_nbx(b->worker, got.data(), got.size(), i, kExact, &kNoParams)));
    EXPECT_EQ(bytes, got);
    progress_a_while();
    expect_delivery(to_a, *a, 3000000);
}

TEST_P(Endpoint, ClosingInAnyOrderLosesNothingAndLeavesNothing)
{
    std::mt19937 random(1);
    const unsigned twin = UCP_EP_PARAMS_FLAGS_NO_LOOPBACK;

    ucp_ep_destroy(to_b);
    ucp_ep_destroy(to_a);
    progress_a_while();
    const size_t descriptors = count_descriptors();
    const Bytes bytes = pattern(400000, 2);
    auto dawdle = [&] {
        for (size_t n = random() % 2 ? random() % 4 : random() % 3 * 1000; n; n--)
            ucp_worker_progress((random() % 2 ? a : b)->worker);
    };

    for (int round = 0; round < 200; round++) {
        ucp_ep_h eps[] = { a->connect(b->address(), nullptr, twin),
                           b->connect(a->address(), nullptr, twin) };
        std::vector<void *> requests;
        Bytes got[2];
        for (size_t turn = 0, side = random() % 2; turn < 2; turn++, side ^= 1) {
            if (random() % 4) {
                got[side].resize(bytes.size() >> random() % 4 * 5);
                requests.push_back(
                    ucp_tag_send_nbx(eps[side], bytes.data(), got[side].size(), side, &kNoParams));
            }
            dawdle();
            requests.push_back(ucp_disconnect_nb(eps[side]));
            dawdle();
        }
        for (int side = 0; side < 2; side++)
            if (!got[side].empty())
                requests.push_back(ucp_tag_recv_nbx((side ? a : b)->worker, got[side].data(),
                                                    got[side].size(), side, kExact, &kNoParams));
        for (void *request : requests)
            ASSERT_OK(wait(request)) << round;
        for (const Bytes &some : got)
            ASSERT_TRUE(std::equal(some.begin(), some.end(), bytes.begin())) << round;
    }
    EXPECT_TRUE(progress_until(
        [&] { return count_eps(*a) + count_eps(*b) == 0 && count_descriptors() <= descriptors; }));
}

TEST_P(Endpoint, ForcedCloseCancelsRequestsAndTakesTheBuffersBack)
{
    Bytes bytes(3000000, 1), got(3000000);
    Op send, receive;

    send = ucp_tag_send_nbx(to_b, bytes.data(), bytes.size(), 1, send.send());
    ASSERT_TRUE(progress_until([&] { return ucp_tag_probe_nb(b->worker, 1, kExact, 0, nullptr); }));
    void *close = ucp_ep_close_nb(to_b, UCP_EP_CLOSE_MODE_FORCE);
    ASSERT_TRUE(eventually([&] { return ucp_worker_progress(a->worker), send.done(); }));
    EXPECT_EQ(UCS_ERR_CANCELED, send.status);
    std::fill(bytes.begin(), bytes.end(), 2);

    log_of([&] {
        receive =
            ucp_tag_recv_nbx(b->worker, got.data(), got.size(), 1, kExact, receive.tag_receive());
        EXPECT_EQ(UCS_ERR_CONNECTION_RESET, receive.wait());
    });
    EXPECT_EQ(got.end(), std::find(got.begin(), got.end(), 2));
    EXPECT_OK(wait(close));
}

TEST_P(Endpoint, AWorkerCanBeDestroyedWithEverythingOutstanding)
{
    Buffer generic(Bytes(3000000), UCS_MEMORY_TYPE_HOST, Layout::Generic);
    Bytes bytes(3000000);

    ucp_tag_send_nbx(to_b, generic.data, 1, 1, Op().type(generic.datatype).plain());
    ucp_tag_recv_nbx(a->worker, generic.data, 1, 2, kExact, Op().type(generic.datatype).plain());
    ucp_tag_send_nbx(to_b, bytes.data(), 10, 3, &kNoParams);
    progress_a_while();
    ucp_stream_send_nbx(to_b, bytes.data(), bytes.size(), &kNoParams);
    ucp_stream_recv_nbx(to_b, bytes.data(), 1, nullptr, &kNoParams);
    ucp_worker_flush_nbx(a->worker, &kNoParams);
    ucp_worker_progress(b->worker);
    a.reset();
    b.reset();
    EXPECT_EQ(2, generic.finishes);
}

TEST_P(PeerGone, ClosingIsNoError)
{
    ucp_ep_h unused = a->connect(b->address());

    expect_delivery(to_b, *b);
    b.reset();
    EXPECT_EQ("", log_of([&] {
                  progress_a_while();
                  EXPECT_OK(wait(ucp_worker_flush_nbx(a->worker, &kNoParams)));
                  EXPECT_OK(wait(ucp_disconnect_nb(to_b)));
                  EXPECT_OK(wait(ucp_disconnect_nb(unused)));
              }));
}

TEST_P(PeerGone, TheHandlerGetsTheUserDataInPlaceOfItsOwnArgument)
{
    ucp_ep_params_t params = { UCP_EP_PARAM_FIELD_ERR_HANDLER | UCP_EP_PARAM_FIELD_USER_DATA };
    ucs_status_t own = UCS_OK, user_data = UCS_OK;

    params.err_handler = {
        [](void *arg, ucp_ep_h, ucs_status_t why) { *static_cast<ucs_status_t *>(arg) = why; }, &own
    };
    params.user_data = &user_data;
    EXPECT_EQ(nullptr, ucp_ep_modify_nb(to_b, &params));
    expect_delivery(to_b, *b);
    b.reset();
    EXPECT_TRUE(progress_until([&] { return own != UCS_OK || user_data != UCS_OK; }));
    EXPECT_EQ(UCS_ERR_CONNECTION_RESET, user_data);
}

TEST_P(Endpoint, QueriesDescribeIt)
{
    ucp_transport_entry_t entries[8];
    ucp_ep_attr_t attr = { UCP_EP_ATTR_FIELD_TRANSPORTS };
    ucp_ep_evaluate_perf_param_t small = { UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE, 8 }, large = small;
    ucp_ep_evaluate_perf_attr_t quick = { UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME }, slow = quick;

    attr.transports = { entries, 8, sizeof *entries };
    ASSERT_OK(ucp_ep_query(to_b, &attr));
    ASSERT_GE(attr.transports.num_entries, 1u);
    EXPECT_STREQ(is("rc")                  ? "rc_verbs"
                 : is("self") || is("tcp") ? GetParam()
                                           : "shm",
                 entries[0].transport_name);

    large.message_size = 1 << 20;
    EXPECT_OK(ucp_ep_evaluate_perf(to_b, &small, &quick));
    EXPECT_OK(ucp_ep_evaluate_perf(to_b, &large, &slow));
    EXPECT_TRUE(0 < quick.estimated_time && quick.estimated_time < slow.estimated_time);
}

/* Random bytes under each message id must end the endpoint or be ignored, and nothing else. */
TEST_P(Endpoint, ForgedMessagesHarmNoOtherEndpoint)
{
    std::mt19937_64 random(2);

    std::string log = log_of([&] {
        for (unsigned round = 0; round < 4 * UCT_MESSAGE_IDS; round++) {
            ucp_ep_h ep = a->connect(b->address());
            uint64_t words[12];
            size_t length = random() % sizeof words;
            void *room = nullptr;

            for (uint64_t &word : words)
                word = round % 2 ? random() % 3 : random() | 1ull << 63;
            ASSERT_OK(ucp_ep_connect(ep));
            ASSERT_TRUE(progress_until([&] { return (room = ucp_ep_reserve(ep, length)); }));
            memcpy(room, words, length);
            ucp_ep_commit(ep, round / 4, length);
            ucp_worker_progress(b->worker);
        }
        progress_a_while();
    });
    EXPECT_CONTAINS(log, "malformed");
    expect_delivery(to_b, *b);
}

TEST(FormerPeers, KeepTheirCountOfPairs)
{
    Node node(Settings{ { "TLS", "shm" } }), peer(Settings{ { "TLS", "shm" } });

    for (uint64_t pair = 0; pair < 3; pair++) {
        ucp_ep_h ep = node.connect(peer.address());
        EXPECT_EQ(pair, ep->pair);
        ucp_ep_destroy(ep);
        ucp_worker_progress(node.worker);
        EXPECT_EQ(0u, count_eps(node));
    }
}

TEST(FormerPeers, AreForgottenPastALimitButNotOneWithAnEndpoint)
{
    Node server(Settings{ { "TLS", "shm" } }), steady(Settings{ { "TLS", "shm" } });
    const Bytes address = steady.address();
    std::vector<size_t> records;

    server.connect(address);
    for (uint64_t client = 1; client <= 10000; client++) {
        Bytes other = address;
        memcpy(&other[8], &client, sizeof client); /* the worker's id */
        ucp_ep_destroy(server.connect(other));
        ucp_worker_progress(server.worker);
        if (client % 5000 == 0)
            records.push_back(server.worker->peers_by_id.count);
    }
    EXPECT_EQ(records[0], records[1]);
    EXPECT_EQ(1u, count_eps(server));
    EXPECT_EQ(1u, server.connect(address)->pair);
}

TEST(Address, ADamagedOrForeignOneIsRefused)
{
    Node node(Settings{});
    Bytes damaged = node.address();
    ucp_ep_h ep;

    damaged[6]--; /* its size */
    for (const Bytes &address : { Bytes(512, 7), damaged }) {
        ucp_ep_params_t params = { UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                   reinterpret_cast<const ucp_address_t *>(address.data()) };
        EXPECT_CONTAINS(log_of([&] {
                            EXPECT_EQ(UCS_ERR_INVALID_ADDR,
                                      ucp_ep_create(node.worker, &params, &ep));
                        }),
                        "address");
    }
}

TEST(Address, ANetworkOneExistsWithoutANetworkAndReachesNobody)
{
    Node node(Settings{ { "TLS", "self,shm" } });
    ucp_worker_attr_t attr = { UCP_WORKER_ATTR_FIELD_ADDRESS |
                               UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS };
    ucp_worker_address_attr_t id = { UCP_WORKER_ADDRESS_ATTR_FIELD_UID };
    ucp_ep_h ep;

    attr.address_flags = UCP_WORKER_ADDRESS_FLAG_NET_ONLY;
    ASSERT_OK(ucp_worker_query(node.worker, &attr));
    EXPECT_OK(ucp_worker_address_query(attr.address, &id));
    EXPECT_EQ(node.worker->identity.worker, id.worker_uid);
    ucp_ep_params_t params = { UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, attr.address };
    EXPECT_CONTAINS(
        log_of([&] { EXPECT_EQ(UCS_ERR_UNREACHABLE, ucp_ep_create(node.worker, &params, &ep)); }),
        "no transport reaches");
    ucp_worker_release_address(node.worker, attr.address);
}

TEST_P(Processes, APeersDeathEndsEachRequestOnceAndIsReported)
{
    Child child([&](Child &parent) {
        Node node(settings);
        Bytes bytes(3000000);
        parent.send(node.address());
        ucp_tag_send_nbx(node.connect(parent.receive()), bytes.data(), bytes.size(), 5, &kNoParams);
        progress_until([] { return false; });
    });
    Node node(settings);
    ucs_status_t failure = UCS_OK;
    ucp_ep_h ep = node.connect(child.receive(), &failure);
    Bytes bytes(3000000);
    Op send, sync, stream, late;

    child.send(node.address());
    send = ucp_tag_send_nbx(ep, bytes.data(), bytes.size(), 1, send.send());
    sync = ucp_tag_send_sync_nbx(ep, nullptr, 0, 1, sync.send());
    stream = ucp_stream_recv_nbx(ep, bytes.data(), 1, nullptr, stream.length_receive());
    ASSERT_TRUE(
        progress_until([&] { return ucp_tag_probe_nb(node.worker, 5, kExact, 0, nullptr); }));
    child.kill();

    late = ucp_tag_recv_nbx(node.worker, bytes.data(), bytes.size(), 5, kExact, late.tag_receive());
    for (Op *op : { &send, &sync, &stream, &late })
        EXPECT_EQ(UCS_ERR_CONNECTION_RESET, op->wait());
    EXPECT_TRUE(progress_until([&] { return failure == UCS_ERR_CONNECTION_RESET; }));
    EXPECT_EQ(UCS_ERR_CONNECTION_RESET, wait(ucp_tag_send_nbx(ep, "x", 1, 1, &kNoParams)));
    EXPECT_OK(wait(ucp_ep_close_nb(ep, UCP_EP_CLOSE_MODE_FORCE)));
}

TEST_P(Processes, WhatAPeerSentBeforeItExitedArrives)
{
    Node node(settings);
    const Bytes address = node.address();
    Child child([&](Child &) {
        Node sender(settings);
        ucp_ep_h ep = sender.connect(address);
        for (uint64_t i = 0; i < 100; i++)
            EXPECT_OK(wait(ucp_tag_send_nbx(ep, &i, 8, 1, &kNoParams)));
    });

    child.receive();
    for (uint64_t i = 0, got = 1; i < 100; i++) {
        ASSERT_OK(wait(ucp_tag_recv_nbx(node.worker, &got, 8, 1, kExact, &kNoParams)));
        EXPECT_EQ(i, got);
    }
    EXPECT_TRUE(child.succeeded());
}
