/* Active messages and streams. */
#include "ucp/job.h"

#include <deque>
#include <random>

using namespace test;

OVER_EVERY_TRANSPORT_LIST(ActiveMessage);
OVER_EVERY_TRANSPORT_LIST(Stream);

/* Handles id 300 with `body`, for the length of a scope. */
struct Handler {
    struct Call {
        Bytes header;
        void *data;
        size_t length;
        ucp_am_recv_param_t param;
        bool is_rendezvous() const { return param.recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV; }
    };

    Handler(Node &node, std::function<ucs_status_t(const Call &)> action, uint32_t flags = 0)
        : body(std::move(action))
    {
        ucp_am_handler_param_t param = {
            UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
            id, flags,
            [](void *arg, const void *header, size_t header_length, void *data, size_t length,
               const ucp_am_recv_param_t *attributes) {
                auto *self = static_cast<Handler *>(arg);
                const auto *first = static_cast<const uint8_t *>(header);
                self->calls.push_back(
                    { { first, first + header_length }, data, length, *attributes });
                return self->body(self->calls.back());
            },
            this
        };
        EXPECT_OK(ucp_worker_set_am_recv_handler(node.worker, &param));
    }

    const Call &last(size_t count = 1)
    {
        if (!progress_until([&] { return calls.size() >= count; }))
            throw std::runtime_error("the handler did not run");
        return calls.back();
    }

    static constexpr unsigned id = 300;
    std::function<ucs_status_t(const Call &)> body;
    std::deque<Call> calls;
};

static ucs_status_t keep(const Handler::Call &)
{
    return UCS_INPROGRESS;
}

TEST_P(ActiveMessage, HeaderAndDataArriveByEveryProtocol)
{
    ucp_worker_attr_t attr = { UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER };
    ASSERT_OK(ucp_worker_query(a->worker, &attr));
    ASSERT_GE(attr.max_am_header, 8192u);
    uint64_t seed = 0;

    for (uint32_t flags : { 0, int(UCP_AM_SEND_FLAG_EAGER), int(UCP_AM_SEND_FLAG_RNDV) })
        for (size_t header_length : { size_t(0), size_t(13), size_t(8000), attr.max_am_header })
            for (size_t length : { 0, 5, 9000, 700001 })
                for (auto type : memory_types(*a)) {
                    SCOPED_TRACE(testing::Message()
                                 << flags << " " << header_length << " " << length);
                    const Bytes header = pattern(header_length, ++seed);
                    Buffer from(pattern(length, ~seed), type, Layout(seed % 3));
                    Buffer to(Bytes(length), type, Layout(seed / 3 % 3));
                    Op send, fetch;
                    Handler handler(
                        *b,
                        [&](const Handler::Call &call) {
                            fetch = ucp_am_recv_data_nbx(b->worker, call.data, to.argument(),
                                                         to.count(),
                                                         fetch.type(to.datatype).length_receive());
                            return seed % 2 ? UCS_OK : UCS_INPROGRESS;
                        },
                        UCP_AM_FLAG_PERSISTENT_DATA);

                    Bytes scratch = header;
                    send.flags(flags | UCP_AM_SEND_FLAG_COPY_HEADER).type(from.datatype);
                    send = ucp_am_send_nbx(to_b, Handler::id, scratch.data(), header_length,
                                           from.argument(), from.count(), send.send());
                    std::fill(scratch.begin(), scratch.end(), 0);
                    const Handler::Call &call = handler.last();
                    ASSERT_OK(fetch.wait());
                    ASSERT_OK(send.wait());
                    EXPECT_TRUE(!flags || call.is_rendezvous() == (flags == UCP_AM_SEND_FLAG_RNDV));
                    EXPECT_EQ(header, call.header);
                    EXPECT_EQ(length, call.length);
                    EXPECT_EQ(length, fetch.info.length);
                    EXPECT_TRUE(from.read() == to.read());
                }
}

TEST_P(ActiveMessage, ARendezvousCanBeFetchedLaterReleasedOrRefused)
{
    Buffer from(pattern(100000, 1)), to(Bytes(100000));
    Op sends[3];
    auto send = [&](Op &op) {
        op = ucp_am_send_nbx(to_b, Handler::id, nullptr, 0, from.data, from.length,
                             op.flags(UCP_AM_SEND_FLAG_RNDV).send());
    };
    Handler handler(*b, keep);

    send(sends[0]);
    void *data = handler.last(1).data;
    progress_a_while();
    EXPECT_FALSE(sends[0].done());
    EXPECT_OK(wait(ucp_am_recv_data_nbx(b->worker, data, to.data, to.length, &kNoParams)));
    EXPECT_OK(sends[0].wait());
    EXPECT_TRUE(from.read() == to.read());

    send(sends[1]);
    ucp_am_data_release(b->worker, handler.last(2).data);
    EXPECT_OK(sends[1].wait());

    handler.body = [](const Handler::Call &) { return UCS_ERR_REJECTED; };
    send(sends[2]);
    EXPECT_EQ(UCS_ERR_REJECTED, sends[2].wait());
}

TEST_P(ActiveMessage, AFetchThatFailsEndsTheSend)
{
    Handler handler(*b, keep);
    Op send;

    send = ucp_am_send_nbx(to_b, Handler::id, nullptr, 0, "x", 1,
                           send.flags(UCP_AM_SEND_FLAG_RNDV).send());
    void *data = handler.last().data;
    log_of([&] {
        EXPECT_EQ(UCS_ERR_INVALID_PARAM,
                  wait(ucp_am_recv_data_nbx(b->worker, data, nullptr, 1, &kNoParams)));
    });
    EXPECT_EQ(UCS_ERR_INVALID_PARAM, send.wait());
}

TEST_P(ActiveMessage, AFetchRunsItsCallbackOnlyAfterItHasReturned)
{
    Handler handler(*b, keep, UCP_AM_FLAG_PERSISTENT_DATA);
    char got = 0;
    Op fetch;

    EXPECT_OK(wait(ucp_am_send_nbx(to_b, Handler::id, nullptr, 0, "x", 1, &kNoParams)));
    fetch = ucp_am_recv_data_nbx(b->worker, handler.last().data, &got, 1,
                                 fetch.with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL).length_receive());
    EXPECT_EQ(0, fetch.callbacks);
    EXPECT_OK(fetch.wait());
    EXPECT_EQ(1u, fetch.info.length);
    EXPECT_EQ('x', got);
}

TEST_P(ActiveMessage, AFetchedRendezvousAlwaysHasARequestForItsCallback)
{
    Handler handler(*b, keep);
    char got = 0;
    Op send, fetch;

    send = ucp_am_send_nbx(to_b, Handler::id, nullptr, 0, "x", 1,
                           send.flags(UCP_AM_SEND_FLAG_RNDV).send());
    void *request =
        ucp_am_recv_data_nbx(b->worker, handler.last().data, &got, 1, fetch.length_receive());
    EXPECT_TRUE(UCS_PTR_IS_PTR(request));
    fetch = request;
    EXPECT_OK(fetch.wait());
    EXPECT_OK(send.wait());
    EXPECT_EQ('x', got);
}

TEST_P(ActiveMessage, KeptDataOutlastsLaterMessagesAndIsAligned)
{
    ucp_worker_params_t params = { UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT };
    params.am_alignment = 256;
    open({}, kAllFeatures, params);
    Handler handler(*b, keep, UCP_AM_FLAG_PERSISTENT_DATA);

    for (size_t i = 0; i < 200; i++)
        ASSERT_OK(wait(ucp_am_send_nbx(to_b, Handler::id, &i, 3, pattern(i * 50, i).data(), i * 50,
                                       Op().flags(UCP_AM_SEND_FLAG_EAGER).plain())));
    handler.last(200);
    for (size_t i = 0; i < 200; i++) {
        const auto *data = static_cast<uint8_t *>(handler.calls[i].data);
        EXPECT_EQ(pattern(i * 50, i), Bytes(data, data + handler.calls[i].length));
        EXPECT_EQ(0u, reinterpret_cast<uintptr_t>(data) % 256);
        if (i % 2) /* the worker frees the others */
            ucp_am_data_release(b->worker, handler.calls[i].data);
    }
}

TEST_P(ActiveMessage, TheReplyEndpointIsThePairedOneOrElseANewOne)
{
    Handler handler(*b, [](const Handler::Call &) { return UCS_OK; });
    auto reply_ep_for = [&](ucp_ep_h ep, size_t count) {
        EXPECT_OK(wait(ucp_am_send_nbx(ep, Handler::id, nullptr, 0, nullptr, 0,
                                       Op().flags(UCP_AM_SEND_FLAG_REPLY).plain())));
        EXPECT_TRUE(handler.last(count).param.recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP);
        return handler.calls.back().param.reply_ep;
    };
    uint64_t word = 8, got = 0;

    EXPECT_EQ(to_a, reply_ep_for(to_b, 1));
    ucp_ep_h second = a->connect(b->address()), reply = reply_ep_for(second, 2);
    EXPECT_NE(to_a, reply);
    if (reply != second) {
        EXPECT_OK(wait(ucp_disconnect_nb(second)));
    }
    progress_a_while();
    EXPECT_OK(wait(ucp_tag_send_nbx(reply, &word, 8, 1, &kNoParams)));
    EXPECT_OK(wait(ucp_tag_recv_nbx(a->worker, &got, 8, 1, kExact, &kNoParams)));
    EXPECT_EQ(8u, got);
}

TEST_P(ActiveMessage, TheOlderInterfaceDeliversWholeMessages)
{
    Bytes got;
    auto callback = [](void *arg, void *data, size_t length, ucp_ep_h, unsigned) {
        static_cast<Bytes *>(arg)->assign(static_cast<uint8_t *>(data),
                                          static_cast<uint8_t *>(data) + length);
        return UCS_OK;
    };

    ASSERT_OK(ucp_worker_set_am_handler(b->worker, 0, callback, &got, UCP_AM_FLAG_WHOLE_MSG));
    for (size_t length : { 1, 3000000 }) {
        const Bytes bytes = pattern(length, 2);
        EXPECT_OK(
            wait(ucp_am_send_nb(to_b, 0, bytes.data(), length, ucp_dt_make_contig(1), nullptr, 0)));
        EXPECT_TRUE(progress_until([&] { return got.size() == length; }));
        EXPECT_TRUE(bytes == got);
    }
}

TEST_P(ActiveMessage, OneWithNoHandlerIsDroppedWithAWarning)
{
    Op send;
    std::string log = log_of([&] {
        send =
            ucp_am_send_nbx(to_b, 77, nullptr, 0, "x", 1, send.flags(UCP_AM_SEND_FLAG_RNDV).send());
        EXPECT_EQ(UCS_ERR_NO_ELEM, send.wait());
    });
    EXPECT_CONTAINS(log, "id 77 has no handler");
}

TEST_P(Stream, BytesArriveInOrderHoweverTheyAreCut)
{
    const Bytes bytes = pattern(1500000, 6);

    for (auto type : memory_types(*a)) {
        std::mt19937_64 random(type);
        auto cut = [&](size_t done) {
            return std::min(1 + random() % (random() % 4 ? 300 : 100000), bytes.size() - done);
        };
        std::deque<Buffer> sources;
        std::deque<Op> sends;
        Bytes got;

        for (size_t sent = 0; got.size() < bytes.size();) {
            while (sent < bytes.size() && (sent <= got.size() || random() % 2)) {
                Buffer &from = sources.emplace_back(Bytes(&bytes[sent], &bytes[sent] + cut(sent)),
                                                    type, Layout(random() % 3));
                Op &op = sends.emplace_back();
                op = ucp_stream_send_nbx(to_b, from.argument(), from.count(),
                                         op.type(from.datatype).send());
                sent += from.length;
            }
            Buffer to(Bytes(std::min(cut(got.size()), sent - got.size())), type,
                      Layout(random() % 3));
            uint32_t flags = random() % 2 ? UCP_STREAM_RECV_FLAG_WAITALL : 0;
            Op op;
            op = ucp_stream_recv_nbx(to_a, to.argument(), to.count(), &op.info.length,
                                     op.type(to.datatype).flags(flags).length_receive());
            ASSERT_OK(op.wait());
            ASSERT_TRUE(flags ? op.info.length == to.length : op.info.length > 0);
            Bytes part = to.read();
            got.insert(got.end(), part.begin(), part.begin() + op.info.length);
        }
        for (Op &op : sends)
            ASSERT_OK(op.wait());
        EXPECT_TRUE(bytes == got);
    }
}

TEST_P(Stream, AReceiveEndsOnlyBetweenElements)
{
    const Bytes bytes = pattern(16, 7);
    Bytes got(64);
    Op first, second;

    first = ucp_stream_recv_nbx(to_a, got.data(), 8, &first.info.length,
                                first.type(ucp_dt_make_contig(8)).length_receive());
    EXPECT_OK(wait(ucp_stream_send_nbx(to_b, bytes.data(), 5, &kNoParams)));
    progress_a_while();
    EXPECT_FALSE(first.done());
    EXPECT_OK(wait(ucp_stream_send_nbx(to_b, &bytes[5], 6, &kNoParams)));
    EXPECT_OK(first.wait());
    EXPECT_EQ(8u, first.info.length);

    size_t length = 0;
    void *rest = ucp_stream_recv_data_nb(to_a, &length);
    ASSERT_TRUE(UCS_PTR_IS_PTR(rest));
    EXPECT_EQ(3u, length);
    EXPECT_EQ(0, memcmp(rest, &bytes[8], 3));
    ucp_stream_data_release(to_a, rest);
    EXPECT_EQ(nullptr, ucp_stream_recv_data_nb(to_a, &length));
}

TEST_P(Stream, AWholeElementAmongEarlyPiecesEndsAReceive)
{
    const Bytes bytes = pattern(11, 8);
    Bytes got(64);
    size_t length = 0;

    EXPECT_OK(wait(ucp_stream_send_nbx(to_b, bytes.data(), 10, &kNoParams)));
    EXPECT_OK(wait(ucp_stream_send_nbx(to_b, &bytes[10], 1, &kNoParams)));
    EXPECT_OK(wait(ucp_tag_send_nbx(to_b, nullptr, 0, 1, &kNoParams)));
    EXPECT_OK(wait(ucp_tag_recv_nbx(b->worker, nullptr, 0, 1, kExact, &kNoParams)));
    ASSERT_EQ(nullptr, ucp_stream_recv_nbx(to_a, got.data(), 8, &length,
                                           Op().type(ucp_dt_make_contig(8)).plain()));
    EXPECT_EQ(8u, length);

    void *rest = ucp_stream_recv_nbx(to_a, &got[8], 8, &length,
                                     Op().with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL).plain());
    length = 0;
    EXPECT_OK(ucp_stream_recv_request_test(rest, &length));
    ucp_request_free(rest);
    got.resize(8 + length);
    EXPECT_EQ(bytes, got);
}

TEST_P(Stream, EachPairOfEndpointsIsItsOwnStreamAndPollFindsIt)
{
    const unsigned twin = UCP_EP_PARAMS_FLAGS_NO_LOOPBACK;
    ucp_ep_h early = a->connect(b->address(), nullptr, twin);
    ucp_stream_poll_ep_t ready[4];
    char got[8] = {};
    size_t length = 0;

    /* The data waits for an endpoint that is made later, though its sender has closed. */
    EXPECT_OK(wait(ucp_stream_send_nb(early, "second", 7, ucp_dt_make_contig(1), nullptr, 0)));
    EXPECT_OK(wait(ucp_disconnect_nb(early)));
    progress_a_while();
    EXPECT_EQ(0, ucp_stream_worker_poll(b->worker, ready, 4, 0));

    ucp_ep_h late = b->connect(a->address(), nullptr, twin);
    ASSERT_EQ(1, ucp_stream_worker_poll(b->worker, ready, 4, 0));
    EXPECT_EQ(late, ready[0].ep);
    EXPECT_EQ(nullptr, ucp_stream_recv_data_nb(to_a, &length));
    EXPECT_EQ(nullptr,
              ucp_stream_recv_nb(late, got, 8, ucp_dt_make_contig(1), nullptr, &length, 0));
    EXPECT_STREQ("second", got);
}

TEST_P(Stream, CancelAndCloseEndAPostedReceive)
{
    char byte;
    Op cancelled, closed;

    cancelled = ucp_stream_recv_nbx(to_a, &byte, 1, nullptr, cancelled.length_receive());
    closed = ucp_stream_recv_nbx(to_a, &byte, 1, nullptr, closed.length_receive());
    ucp_request_cancel(b->worker, cancelled.request);
    EXPECT_EQ(UCS_ERR_CANCELED, cancelled.wait());
    EXPECT_FALSE(closed.done());
    EXPECT_OK(wait(ucp_disconnect_nb(to_a)));
    EXPECT_EQ(UCS_ERR_CANCELED, closed.wait());
}
