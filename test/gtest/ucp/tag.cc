/* Tagged messages: every protocol, the rules of matching, and the rules of requests. */
#include "ucp/job.h"

extern "C" {
#include "ucp/worker.h"
}

#include <deque>
#include <list>
#include <random>
#include <sys/mman.h>

using namespace test;

OVER_EVERY_TRANSPORT_LIST(Tag);

static void exchange(ucp_ep_h ep, ucp_worker_h worker, Buffer &from, Buffer &to, bool early,
                     bool sync = false)
{
    Op send, receive;
    auto post = [&] {
        receive = ucp_tag_recv_nbx(worker, to.argument(), to.count(), 7, kExact,
                                   receive.type(to.datatype).tag_receive());
    };

    if (!early)
        post();
    send = (sync ? ucp_tag_send_sync_nbx : ucp_tag_send_nbx)(ep, from.argument(), from.count(), 7,
                                                             send.type(from.datatype).send());
    EXPECT_EQ(0, send.callbacks);
    if (early) {
        ASSERT_TRUE(
            progress_until([&] { return ucp_tag_probe_nb(worker, 7, kExact, 0, nullptr); }));
        EXPECT_FALSE(sync && send.done());
        post();
    }
    ASSERT_OK(receive.wait());
    ASSERT_OK(send.wait());
    EXPECT_EQ(7u, receive.info.sender_tag);
    EXPECT_EQ(from.length, receive.info.length);
    EXPECT_TRUE(from.read() == to.read());
}

TEST_P(Tag, EveryLayoutAndMemoryTypeArrives)
{
    const Layout layouts[] = { Layout::Contig, Layout::Iov, Layout::Generic };
    uint64_t seed = 0;

    for (size_t length : { 0, 1, 8, 17, 8191, 8193, 70001, 2500003 })
        for (auto from_type : memory_types(*a))
            for (auto to_type : memory_types(*b))
                for (Layout from_layout : layouts)
                    for (Layout to_layout : layouts) {
                        SCOPED_TRACE(testing::Message() << length << " bytes, case " << ++seed);
                        Buffer from(pattern(length, seed), from_type, from_layout);
                        Buffer to(Bytes(length), to_type, to_layout);
                        exchange(to_b, b->worker, from, to, seed % 2, seed % 5 == 0);
                    }
}

TEST_P(Tag, ASynchronousSendWaitsForItsMatchInEveryLayout)
{
    for (size_t length : { 0, 8, 9, 5000 })
        for (Layout layout : { Layout::Contig, Layout::Iov, Layout::Generic })
            for (bool early : { false, true }) {
                Buffer from(pattern(length, length), UCS_MEMORY_TYPE_HOST, layout);
                Buffer to(Bytes(length), UCS_MEMORY_TYPE_HOST, layout);
                exchange(to_b, b->worker, from, to, early, true);
            }

    Bytes sent(9, 1), received(9);
    Op send, receive;
    receive = ucp_tag_recv_nbx(b->worker, received.data(), 8, 7, kExact, receive.tag_receive());
    send = ucp_tag_send_sync_nbx(to_b, sent.data(), sent.size(), 7, send.send());
    EXPECT_EQ(UCS_ERR_MESSAGE_TRUNCATED, receive.wait());
    EXPECT_EQ(sent.size(), receive.info.length);
    EXPECT_EQ(0, received.back());
    EXPECT_OK(send.wait());
}

TEST_P(Tag, AnEarlyMessageThatEndsAtOnceTakesNoRequest)
{
    const Bytes sent = pattern(8, 1);
    ucp_tag_recv_info_t info;
    ucp_request_param_t param = { UCP_OP_ATTR_FIELD_RECV_INFO };
    param.recv_info.tag_info = &info;

    for (bool by_handle : { false, true }) {
        Bytes received(sent.size());
        ucp_tag_message_h message = nullptr;
        EXPECT_OK(wait(ucp_tag_send_nbx(to_b, sent.data(), sent.size(), 7, &kNoParams)));
        ASSERT_TRUE(progress_until(
            [&] { return message = ucp_tag_probe_nb(b->worker, 7, kExact, by_handle, nullptr); }));
        info = {};
        EXPECT_EQ(nullptr, by_handle
                               ? ucp_tag_msg_recv_nbx(b->worker, &received[0], 99, message, &param)
                               : ucp_tag_recv_nbx(b->worker, &received[0], 99, 0, 0, &param));
        EXPECT_EQ(7u, info.sender_tag);
        EXPECT_EQ(sent.size(), info.length);
        EXPECT_EQ(sent, received);
        EXPECT_EQ(0u, ucp_budget_used(b->worker));
        EXPECT_TRUE(ucs_list_is_empty(&b->worker->kept_messages));
    }
    EXPECT_TRUE(a == b || !b->worker->requests.chunks);
}

TEST_P(Tag, AGenericDatatypeIsOpenedOnceAndAShortOneTakesNoRequest)
{
    for (size_t length : { 0, 0, 8, 1024, 1025, 100000 }) {
        Buffer from(pattern(length, length), UCS_MEMORY_TYPE_HOST, Layout::Generic);
        Buffer to(Bytes(length), UCS_MEMORY_TYPE_HOST, Layout::Generic);
        exchange(to_b, b->worker, from, to, false);
        EXPECT_EQ(1, from.starts);
        EXPECT_EQ(1, to.starts);
    }
    for (size_t length : { 8, 100000 }) {
        Buffer from(Bytes(length), UCS_MEMORY_TYPE_HOST, Layout::Generic);
        Op send;
        send.type(from.datatype).with(UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL);
        EXPECT_EQ(length == 8 ? UCS_OK : UCS_ERR_NO_RESOURCE,
                  wait(ucp_tag_send_nbx(to_b, from.data, length, 7, send.plain())));
        EXPECT_EQ(1, from.finishes);
    }
}

TEST_P(Tag, AShortGenericDatatypeThatFailsEndsOnlyItsOwnOperation)
{
    static const ucp_generic_dt_ops_t failing = {
        [](void *finishes, const void *, size_t) { return finishes; },
        [](void *finishes, void *, size_t) { return finishes; },
        [](void *) -> size_t { return 8; },
        [](void *, size_t, void *, size_t) -> size_t { return 0; },
        [](void *, size_t, const void *, size_t) { return UCS_ERR_OUT_OF_RANGE; },
        [](void *finishes) { ++*static_cast<int *>(finishes); },
    };
    Buffer from(pattern(8, 1)), to((Bytes(8)));
    ucp_datatype_t type;
    int finishes = 0;
    Op send, receive;

    ASSERT_OK(ucp_dt_create_generic(&failing, &finishes, &type));
    exchange(to_b, b->worker, from, to, false);
    receive = ucp_tag_recv_nbx(b->worker, to.data, 1, 7, kExact, receive.type(type).tag_receive());
    EXPECT_CONTAINS(
        log_of([&] { send = ucp_tag_send_nbx(to_b, from.data, 1, 7, send.type(type).send()); }),
        "packed 0 bytes");
    EXPECT_EQ(UCS_ERR_IO_ERROR, send.wait());
    progress_a_while();
    EXPECT_FALSE(receive.done());
    EXPECT_OK(wait(ucp_tag_send_nbx(to_b, from.data, 8, 7, &kNoParams)));
    EXPECT_EQ(UCS_ERR_OUT_OF_RANGE, receive.wait());
    EXPECT_EQ(2, finishes);
    exchange(to_b, b->worker, from, to, false);
    ucp_dt_destroy(type);
}

/* Long on average, so a transport may be given the pieces themselves, but not all at once. */
TEST_P(Tag, AnIovOfLongPiecesAmongManyShortOnesArrives)
{
    auto cut = [](Bytes &bytes, size_t shorts) {
        std::vector<ucp_dt_iov_t> pieces;
        for (size_t at = 0; at < bytes.size(); at += pieces.back().length) {
            size_t length = pieces.size() % shorts ? pieces.size() % 4 : 1000003;
            pieces.push_back({ &bytes[at], std::min(length, bytes.size() - at) });
        }
        return pieces;
    };
    for (const char *threshold : { "inf", "0" }) {
        open({ { "RNDV_THRESH", threshold } });
        Bytes sent = pattern(3500000, 1), received(sent.size());
        auto from = cut(sent, 101), to = cut(received, 30);
        Op send, receive;
        receive = ucp_tag_recv_nbx(b->worker, to.data(), to.size(), 7, kExact,
                                   receive.type(ucp_dt_make_iov()).tag_receive());
        send = ucp_tag_send_nbx(to_b, from.data(), from.size(), 7,
                                send.type(ucp_dt_make_iov()).send());
        ASSERT_OK(receive.wait());
        ASSERT_OK(send.wait());
        EXPECT_TRUE(sent == received);
    }
}

TEST_P(Tag, EverySchemeArrivesAtEveryLength)
{
    for (const Settings &settings : std::vector<Settings>{
             { { "RNDV_THRESH", "inf" } },
             { { "RNDV_THRESH", "0" } },
             { { "RNDV_THRESH", "0" }, { "RNDV_SCHEME", "get_zcopy" } },
             { { "RNDV_THRESH", "0" }, { "RNDV_SCHEME", "put_zcopy" } },
             { { "RNDV_THRESH", "0" }, { "RNDV_SCHEME", "am" } },
         }) {
        open(settings);
        for (auto type : memory_types(*a))
            for (size_t length : { 0, 1, 3000, 1000001 })
                for (bool early : { false, true }) {
                    SCOPED_TRACE(testing::PrintToString(settings) + std::to_string(length));
                    Buffer from(pattern(length, length), type), to(Bytes(length), type);
                    exchange(to_b, b->worker, from, to, early);
                }
    }
}

TEST_P(Tag, MemoryThatWeftAllocatedGivesItsNewestContents)
{
    constexpr size_t length = 300000;

    /* More regions than an endpoint keeps, often at the addresses of earlier ones. */
    for (uint64_t seed = 0; seed < 40;) {
        Mapped from(*a, length + 100), to(*b, length + 100);
        for (int round = 0; round < 4; round++) {
            Bytes bytes = pattern(length, ++seed);
            memcpy(from.data + round, bytes.data(), length);
            void *receive = ucp_tag_recv_nbx(b->worker, to.data + 9, length, 1, kExact, &kNoParams);
            EXPECT_OK(wait(ucp_tag_send_nbx(to_b, from.data + round, length, 1, &kNoParams)));
            EXPECT_OK(wait(receive));
            EXPECT_EQ(0, memcmp(bytes.data(), to.data + 9, length));
        }
    }
}

TEST_P(Tag, AGenericDatatypeMayBeDestroyedWhileItIsInUse)
{
    const Bytes bytes = pattern(300000, 1);
    Buffer out(bytes, UCS_MEMORY_TYPE_HOST, Layout::Generic);
    Buffer in(Bytes(bytes.size()), UCS_MEMORY_TYPE_HOST, Layout::Generic);
    const auto destroy = [](Buffer &buffer) {
        ucp_dt_destroy(std::exchange(buffer.datatype, ucp_dt_make_contig(1)));
    };

    void *send = ucp_tag_send_sync_nbx(to_b, out.argument(), out.count(), 1,
                                       Op().type(out.datatype).plain());
    void *receive = ucp_tag_recv_nbx(b->worker, in.argument(), in.count(), 1, kExact,
                                     Op().type(in.datatype).plain());
    destroy(out);
    destroy(in);
    EXPECT_OK(wait(send));
    EXPECT_OK(wait(receive));
    EXPECT_EQ(bytes, in.read());
}

TEST_P(Tag, ATruncatedReceiveTellsTheLengthAndTheNextOneWorks)
{
    for (size_t length : { 9, 20000, 3000000 })
        for (bool early : { false, true }) {
            Buffer from(pattern(length, 3)), to(Bytes(length - 1));
            Op send, receive;
            send = ucp_tag_send_nbx(to_b, from.data, length, 5, send.send());
            if (early)
                progress_a_while();
            receive = ucp_tag_recv_nbx(b->worker, to.data, to.length, 0, 0, receive.tag_receive());
            EXPECT_EQ(UCS_ERR_MESSAGE_TRUNCATED, receive.wait());
            EXPECT_OK(send.wait());
            EXPECT_EQ(5u, receive.info.sender_tag);
            EXPECT_EQ(length, receive.info.length);
            to.read();
        }
}

TEST_P(Tag, CancelEndsOnlyAReceiveThatIsNotMatched)
{
    uint64_t word = 5, first = 0, second = 0;
    Op cancelled, kept;

    cancelled = ucp_tag_recv_nbx(b->worker, &first, 8, 1, kExact, cancelled.tag_receive());
    kept = ucp_tag_recv_nbx(b->worker, &second, 8, 1, kExact, kept.tag_receive());
    ucp_request_cancel(b->worker, cancelled.request);
    EXPECT_EQ(UCS_ERR_CANCELED, cancelled.wait());
    EXPECT_OK(wait(ucp_tag_send_nbx(to_b, &word, 8, 1, &kNoParams)));
    EXPECT_OK(kept.wait());
    ucp_request_cancel(b->worker, kept.request);
    EXPECT_OK(ucp_request_check_status(kept.request));
    EXPECT_EQ(0u, first);
    EXPECT_EQ(5u, second);
}

TEST_P(Tag, AProbedMessageIsHiddenUntilItsHandleIsReceived)
{
    for (size_t length : { 4, 30000, 3000000 }) {
        Buffer from(pattern(length, 4)), to((Bytes(length)));
        ucp_tag_recv_info_t info = {};
        ucp_tag_message_h message = nullptr;
        void *send = ucp_tag_send_nbx(to_b, from.data, length, 0x1234, &kNoParams);

        ASSERT_TRUE(progress_until(
            [&] { return (message = ucp_tag_probe_nb(b->worker, 0x34, 0xff, 1, &info)); }));
        EXPECT_EQ(0x1234u, info.sender_tag);
        EXPECT_EQ(length, info.length);
        EXPECT_EQ(nullptr, ucp_tag_probe_nb(b->worker, 0, 0, 0, &info));
        EXPECT_OK(
            wait(ucp_tag_msg_recv_nb(b->worker, to.data, length, to.datatype, message, nullptr)));
        EXPECT_OK(wait(send));
        EXPECT_TRUE(from.read() == to.read());
    }
}

TEST_P(Tag, BothDirectionsFloodedAtOnceKeepTheirOrder)
{
    constexpr uint32_t count = 20000;
    std::vector<uint32_t> sent(count), got[2];
    std::vector<void *> requests;

    for (uint32_t i = 0; i < count; i++) {
        sent[i] = i;
        requests.push_back(ucp_tag_send_nbx(to_b, &sent[i], 4, 0, &kNoParams));
        requests.push_back(ucp_tag_send_nbx(to_a, &sent[i], 4, 1, &kNoParams));
    }
    for (int side = 0; side < 2; side++) {
        got[side].resize(count);
        for (uint32_t &word : got[side])
            requests.push_back(
                ucp_tag_recv_nbx((side ? a : b)->worker, &word, 4, side, kExact, &kNoParams));
    }
    for (void *request : requests)
        ASSERT_OK(wait(request));
    EXPECT_TRUE(sent == got[0] && sent == got[1]);
}

/* Matching as its definition states it: two lists, searched from the oldest. */
struct Model {
    struct Entry {
        int id;
        ucp_tag_t tag, mask;
    };
    std::list<Entry> receives, messages;

    static int take(std::list<Entry> &list, const Entry &other, bool remove = true)
    {
        for (auto entry = list.begin(); entry != list.end(); ++entry)
            if (!((entry->tag ^ other.tag) & entry->mask & other.mask)) {
                int id = entry->id;
                if (remove)
                    list.erase(entry);
                return id;
            }
        return -1;
    }
};

TEST_P(Tag, MatchingAgreesWithAModelOverRandomMasksSizesAndOrders)
{
    constexpr size_t most = 400000;
    constexpr ucp_tag_t marker = 1ull << 63;
    struct Slot {
        Op op;
        Bytes bytes;
        ucp_tag_t tag = 0;
        int partner = -1;
    };

    for (uint64_t seed = 1; seed <= 4; seed++) {
        SCOPED_TRACE(seed);
        open({ { "RNDV_THRESH", seed % 2 ? "auto" : "50k" } });
        std::mt19937_64 random(seed);
        std::deque<Slot> sends, receives;
        std::vector<ucp_tag_t> masks = { kExact, marker };
        Model model;
        while (masks.size() < 2 + 2 * seed) {
            ucp_tag_t half = random();
            masks.push_back(half | random() | marker);
        }

        auto send = [&](ucp_tag_t tag) {
            Slot &slot = sends.emplace_back();
            int id = int(sends.size()) - 1,
                receiver = Model::take(model.receives, { id, tag, kExact });
            slot.tag = tag;
            slot.bytes = pattern(random() % 16 ? random() % 200 : random() % most, id);
            slot.op = (random() % 8 ? ucp_tag_send_nbx : ucp_tag_send_sync_nbx)(
                to_b, slot.bytes.data(), slot.bytes.size(), tag, slot.op.send());
            if (receiver >= 0)
                receives[receiver].partner = id;
            else
                model.messages.push_back({ id, tag, kExact });
        };
        auto receive = [&](ucp_tag_t tag, ucp_tag_t mask) {
            Slot &slot = receives.emplace_back();
            Model::Entry entry = { int(receives.size()) - 1, tag, mask };
            slot.partner = Model::take(model.messages, entry);
            slot.bytes.resize(slot.partner < 0 ? most : sends[slot.partner].bytes.size());
            slot.op = ucp_tag_recv_nbx(b->worker, slot.bytes.data(), slot.bytes.size(), tag, mask,
                                       slot.op.tag_receive());
            if (slot.partner < 0)
                model.receives.push_back(entry);
        };

        for (int burst = 0; burst < 12; burst++) {
            for (size_t n = random() % 60; n; n--)
                send(random() % 256);
            /* Once this has arrived, so has all that went before it. */
            void *last = ucp_tag_recv_nbx(b->worker, nullptr, 0, marker, kExact, &kNoParams);
            ASSERT_OK(wait(ucp_tag_send_nbx(to_b, nullptr, 0, marker, &kNoParams)));
            ASSERT_OK(wait(last));

            for (size_t n = random() % 60; n; n--) {
                ucp_tag_t tag = random() % 256, mask = masks[random() % masks.size()];
                ucp_tag_recv_info_t info;
                int found = Model::take(model.messages, { 0, tag, mask }, false);
                ASSERT_EQ(found >= 0, ucp_tag_probe_nb(b->worker, tag, mask, 0, &info) != nullptr);
                ASSERT_TRUE(found < 0 || info.length == sends[found].bytes.size());
                if (mask != marker || random() % 4 == 0)
                    receive(tag, mask);
            }
            if (!model.receives.empty()) {
                auto victim = std::next(model.receives.begin(), random() % model.receives.size());
                ucp_request_cancel(b->worker, receives[victim->id].op.request);
                model.receives.erase(victim);
            }
        }
        while (!model.messages.empty())
            receive(0, marker);
        for (const Model::Entry &entry : model.receives)
            ucp_request_cancel(b->worker, receives[entry.id].op.request);

        for (Slot &slot : receives) {
            ASSERT_EQ(slot.partner < 0 ? UCS_ERR_CANCELED : UCS_OK, slot.op.wait());
            if (slot.partner < 0)
                continue;
            slot.bytes.resize(slot.op.info.length);
            ASSERT_EQ(sends[slot.partner].tag, slot.op.info.sender_tag);
            ASSERT_TRUE(sends[slot.partner].bytes == slot.bytes);
        }
        for (Slot &slot : sends)
            ASSERT_OK(slot.op.wait());
    }
}

TEST_P(Tag, ARepeatedProbeAndThenReceivesInOrderBuildNoIndex)
{
    constexpr ucp_tag_t count = 50;
    ucp_tag_recv_info_t info;
    const auto probe = [&](ucp_tag_t tag) {
        return ucp_tag_probe_nb(b->worker, tag, kExact, 0, &info) != nullptr;
    };

    for (int round = 0; round < 2; round++) {
        for (ucp_tag_t tag = 0; tag <= count; tag++) {
            EXPECT_FALSE(probe(count));
            EXPECT_OK(wait(ucp_tag_send_nbx(to_b, nullptr, 0, tag, &kNoParams)));
        }
        ASSERT_TRUE(progress_until([&] { return probe(count); }));
        for (ucp_tag_t tag = 0; tag <= count; tag++) {
            EXPECT_OK(wait(ucp_tag_recv_nbx(b->worker, nullptr, 0, tag, kExact, &kNoParams)));
            ASSERT_EQ(0u, ucp_match_index_bytes(&b->worker->match));
        }
    }
}

TEST_P(Tag, ARequestMayBeUninitialisedSpaceOfTheCaller)
{
    ucp_context_attr_t attr = { UCP_ATTR_FIELD_REQUEST_SIZE };
    ASSERT_OK(ucp_context_query(a->context, &attr));

    for (size_t length : { 8, 1000000 }) {
        Bytes send_space(attr.request_size, 0xee), receive_space(attr.request_size, 0xee);
        void *send = &*send_space.begin() + attr.request_size;
        ucp_request_param_t param = { UCP_OP_ATTR_FIELD_REQUEST, 0,
                                      &*receive_space.begin() + attr.request_size };
        Buffer from(pattern(length, 5)), to((Bytes(length)));
        ucp_tag_recv_info_t info = {};

        ucs_status_t status = ucp_tag_send_nbr(to_b, from.data, length, from.datatype, 9, send);
        progress_a_while();
        ucp_tag_recv_nbx(b->worker, to.data, length, 0, 0, &param);
        ASSERT_TRUE(progress_until([&] {
            return ucp_request_test(param.request, &info) == UCS_OK &&
                   (status == UCS_OK || ucp_request_check_status(send) == UCS_OK);
        }));
        EXPECT_EQ(9u, info.sender_tag);
        EXPECT_EQ(length, info.length);
        EXPECT_TRUE(from.read() == to.read());
    }
}

TEST_P(Tag, TheOlderSynchronousSendMeetsAReceiveInTheCallersSpace)
{
    ucp_context_attr_t attr = { UCP_ATTR_FIELD_REQUEST_SIZE };
    const ucp_datatype_t type = ucp_dt_make_contig(1);
    ucp_tag_recv_info_t info = {};
    char got = 0;

    ASSERT_OK(ucp_context_query(b->context, &attr));
    Bytes space(attr.request_size + 1);
    void *receive = &space[attr.request_size];
    void *send = ucp_tag_send_sync_nb(to_b, "x", 1, type, 7, nullptr);
    progress_a_while();
    EXPECT_FALSE(ucp_request_is_completed(send));
    EXPECT_OK(ucp_tag_recv_nbr(b->worker, &got, 1, type, 0, 0, receive));
    EXPECT_OK(wait(send));
    EXPECT_TRUE(progress_until([&] { return !ucp_tag_recv_request_test(receive, &info); }));
    EXPECT_EQ(7u, info.sender_tag);
    EXPECT_EQ('x', got);
    EXPECT_EQ(nullptr, ucp_request_alloc(b->worker));
}

TEST_P(Tag, FreeDropsTheCallbackReleaseKeepsItAndTheOperationGoesOn)
{
    static int calls;
    uint64_t word = 3, got[2] = {};
    auto callback = [](void *, ucs_status_t, ucp_tag_recv_info_t *) { calls++; };

    calls = 0;
    ucp_request_free(
        ucp_tag_recv_nb(b->worker, &got[0], 8, ucp_dt_make_contig(1), 1, kExact, callback));
    ucp_request_release(
        ucp_tag_recv_nb(b->worker, &got[1], 1, ucp_dt_make_contig(8), 1, kExact, callback));
    for (int i = 0; i < 2; i++)
        EXPECT_OK(wait(ucp_tag_send_nb(to_b, &word, 1, ucp_dt_make_contig(8), 1, nullptr)));
    EXPECT_TRUE(progress_until([&] { return got[0] == 3 && got[1] == 3; }));
    EXPECT_EQ(1, calls);
}

TEST_P(Tag, WithoutImmediateCompletionTheCallbackAlwaysRuns)
{
    uint64_t word = 3, got = 0;
    Op send, receive;

    send = ucp_tag_send_nbx(to_b, &word, 8, 1, send.with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL).send());
    EXPECT_EQ(0, send.callbacks);
    EXPECT_OK(send.wait());
    progress_a_while();
    receive = ucp_tag_recv_nbx(b->worker, &got, 8, 1, kExact,
                               receive.with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL).tag_receive());
    EXPECT_OK(receive.wait());
    EXPECT_EQ(1, send.callbacks);
    EXPECT_EQ(1, receive.callbacks);
}

TEST_P(Tag, OnlyAReceiveFromOneSourceCallsBackAtOnce)
{
    for (ucp_tag_t mask : { ~(3ul << 29), ~(0xfffful << 32) }) {
        uint64_t word = 3, got = 0;
        ucp_tag_recv_info_t info;
        Op send, receive;

        send = ucp_tag_send_nbx(to_b, &word, 8, 1, send.send());
        progress_until([&] { return ucp_tag_probe_nb(b->worker, 1, kExact, 0, &info) != nullptr; });
        receive = ucp_tag_recv_nbx(b->worker, &got, 8, 1, mask,
                                   receive.with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL).tag_receive());
        EXPECT_EQ(mask >> 32 & 1, receive.callbacks);
        EXPECT_OK(receive.wait());
        EXPECT_OK(send.wait());
        EXPECT_EQ(word, got);
    }
}

TEST_P(Tag, ACallbackMayFreeItsRequestAndPostTheNextOperation)
{
    static struct Chain {
        ucp_worker_h worker;
        ucp_ep_h ep;
        uint64_t word, left;
    } chain;
    static ucp_tag_recv_callback_t next = [](void *request, ucs_status_t status,
                                             ucp_tag_recv_info_t *) {
        EXPECT_OK(status);
        ucp_request_free(request);
        ucp_worker_progress(chain.worker);
        if (!--chain.left)
            return;
        ucp_tag_recv_nb(chain.worker, &chain.word, 8, ucp_dt_make_contig(1), 1, kExact, next);
        ucp_request_free(ucp_tag_send_nbx(chain.ep, &chain.left, 8, 1, &kNoParams));
    };

    chain = { b->worker, to_b, 0, 101 };
    next(nullptr, UCS_OK, nullptr);
    EXPECT_TRUE(progress_until([] { return !chain.left; }));
    EXPECT_EQ(1u, chain.word);
}

TEST(Requests, TheUsersBytesAreInitialisedOnceAndSurviveReuse)
{
    static int made, cleaned;
    ucp_params_t params = { UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_REQUEST_SIZE |
                                UCP_PARAM_FIELD_REQUEST_INIT | UCP_PARAM_FIELD_REQUEST_CLEANUP,
                            UCP_FEATURE_TAG, sizeof(int),
                            [](void *request) { *static_cast<int *>(request) = 0, made++; },
                            [](void *) { cleaned++; } };
    ucp_worker_params_t worker_params = {};
    ucp_context_h context;
    ucp_worker_h worker;

    ASSERT_OK(ucp_init(&params, nullptr, &context));
    ASSERT_OK(ucp_worker_create(context, &worker_params, &worker));
    for (int use = 0; use < 5; use++) {
        void *request = ucp_tag_recv_nbx(worker, nullptr, 0, 0, 0, &kNoParams);
        EXPECT_EQ(use, (*static_cast<int *>(request))++);
        ucp_request_cancel(worker, request);
        ucp_request_free(request);
    }
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    EXPECT_GT(made, 0);
    EXPECT_EQ(made, cleaned);
}

OVER_TRANSPORT_LISTS(HugeTag, "shm", "posix", "tcp");

TEST_P(HugeTag, LengthsPast32BitsArriveWhole)
{
    constexpr size_t length = (1ull << 32) + 17, stride = 12345677;
    auto reserve = [] {
        void *memory = mmap(nullptr, length + 1, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        madvise(memory, length, MADV_HUGEPAGE);
        return static_cast<uint8_t *>(memory);
    };

    if (size_t(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE) < 2 * length)
        GTEST_SKIP() << "this needs 8 GiB of memory";
    uint8_t *from = reserve(), *to = reserve();
    ASSERT_TRUE(from != MAP_FAILED && to != MAP_FAILED);
    for (size_t back = 1; back <= length; back += stride)
        from[length - back] = 1 + back % 255;
    from[length] = 1;

    Op send, receive;
    receive = ucp_tag_recv_nbx(b->worker, to, length + 1, 1, kExact, receive.tag_receive());
    send = ucp_tag_send_nbx(to_b, from, length, 1, send.send());
    /* Under an emulator this takes longer than one wait allows. */
    eventually([&] { return receive.wait(), receive.done(); }, 600);
    EXPECT_OK(receive.status);
    EXPECT_OK(send.wait());
    EXPECT_EQ(length, receive.info.length);
    EXPECT_EQ(0, memcmp(from, to, length));
    EXPECT_EQ(0, to[length]);
    munmap(from, length + 1);
    munmap(to, length + 1);
}
