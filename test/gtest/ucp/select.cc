/* Protocol selection, remote-key configs and the datatype iterator. */
#include "ucp/job.h"

#include "common/cma.h"

extern "C" {
#include "ucp/rkey.h"
}

#include <set>
#include <utility>

using namespace test;

OVER_EVERY_TRANSPORT_LIST(Selection);

static std::string text_of(ucp_select_key_t key)
{
    ucs_strbuf_t buffer = {};

    ucp_select_key_print(key, &buffer);
    std::string text = ucs_strbuf_text(&buffer);
    ucs_strbuf_free(&buffer);
    return text;
}

static ucp_select_key_t key_of(ucp_op_t op, unsigned flags = 0, unsigned type = 0,
                               ucp_class_t dt_class = UCP_CLASS_CONTIG, unsigned pieces = 1)
{
    ucp_select_key_t key = { uint8_t(op), uint8_t(flags) };

    key.dt_class = dt_class;
    key.mem_type = type;
    key.pieces = pieces;
    return key;
}

static std::vector<ucp_select_key_t> send_keys(const Node &node)
{
    std::vector<ucp_select_key_t> keys;

    for (auto type : memory_types(node))
        for (auto [op, flags] : { std::pair{ UCP_OP_TAG_SEND, 0 },
                                  { UCP_OP_TAG_SEND, UCP_SELECT_SYNC },
                                  { UCP_OP_AM_SEND, 0 },
                                  { UCP_OP_AM_SEND, UCP_SELECT_EAGER },
                                  { UCP_OP_AM_SEND, UCP_SELECT_RNDV },
                                  { UCP_OP_STREAM_SEND, 0 } })
            for (auto [dt_class, pieces] : { std::pair{ UCP_CLASS_CONTIG, 1 },
                                             { UCP_CLASS_IOV, 3 },
                                             { UCP_CLASS_IOV, 255 },
                                             { UCP_CLASS_GENERIC, 0 } })
                keys.push_back(key_of(op, flags, type, dt_class, pieces));
    return keys;
}

static double time_of(const ucp_choice_t &choice, size_t length)
{
    return choice.cost.fixed + choice.cost.per_byte * double(length);
}

TEST(SelectKey, PrintsEveryField)
{
    ucp_select_key_t key = key_of(UCP_OP_AM_SEND, UCP_SELECT_RNDV | UCP_SELECT_SHAREABLE,
                                  UCS_MEMORY_TYPE_CUDA, UCP_CLASS_IOV, 3);
    key.device = 0x4b00;

    EXPECT_EQ("tag send, contiguous host memory", text_of(key_of(UCP_OP_TAG_SEND)));
    EXPECT_EQ("put, generic data in host memory",
              text_of(key_of(UCP_OP_PUT, 0, 0, UCP_CLASS_GENERIC, 0)));
    EXPECT_EQ("active message (rendezvous only, shareable), iov of 3 pieces in cuda memory of "
              "device 0x4b00",
              text_of(key));
}

TEST_P(Selection, EachLengthGetsTheCheapestVariant)
{
    for (ucp_select_key_t key : send_keys(*a)) {
        SCOPED_TRACE(text_of(key));
        ucp_choice_t list[UCP_MAX_CHOICES];
        unsigned count = ucp_variants_list(to_b->config, key, list);
        const ucp_table_t *table = ucp_select_table(to_b->config, key);
        std::vector<size_t> lengths = { 0, 1, 5000, 1ull << 40 };

        ASSERT_EQ(SIZE_MAX, table->choices[table->count - 1].max_length);
        for (unsigned i = 0; i + 1 < table->count; i++)
            lengths.insert(lengths.end(),
                           { table->choices[i].max_length, table->choices[i].max_length + 1 });
        for (size_t length : lengths)
            for (unsigned i = 0; i < count; i++)
                EXPECT_TRUE(length > list[i].max_length ||
                            time_of(*ucp_select(to_b->config, key, length), length) <=
                                time_of(list[i], length) + 1e-3)
                    << length;
    }
}

TEST_P(Selection, EachKeyHasOneTableAndTheDumpShowsIt)
{
    std::set<const ucp_table_t *> tables;
    auto keys = send_keys(*a);

    for (int round = 0; round < 2; round++)
        for (ucp_select_key_t key : keys)
            tables.insert(ucp_select_table(to_b->config, key));
    EXPECT_EQ(keys.size(), tables.size());

    std::string dump = printed([&](FILE *stream) { ucp_ep_print_info(to_b, stream); });
    for (ucp_select_key_t key : keys)
        EXPECT_CONTAINS(dump, text_of(key) + "\n");
    EXPECT_CONTAINS(dump, "..inf");
    EXPECT_CONTAINS(dump, " ns + ");
}

TEST_P(Selection, FlagsAndClassesRuleVariantsOut)
{
    auto at = [&](ucp_select_key_t key, size_t length) {
        return ucp_select(to_b->config, key, length)->variant;
    };

    EXPECT_EQ(UCP_VARIANT_EAGER, at(key_of(UCP_OP_TAG_SEND), 8));
    EXPECT_NE(UCP_VARIANT_EAGER, at(key_of(UCP_OP_TAG_SEND), 1 << 30));
    EXPECT_EQ(UCP_VARIANT_RNDV_INLINE, at(key_of(UCP_OP_TAG_SEND, UCP_SELECT_SYNC), 8));
    EXPECT_EQ(UCP_VARIANT_EAGER, at(key_of(UCP_OP_AM_SEND, UCP_SELECT_EAGER), 1 << 30));
    EXPECT_NE(UCP_VARIANT_EAGER, at(key_of(UCP_OP_AM_SEND, UCP_SELECT_RNDV), 8));
    EXPECT_EQ(UCP_VARIANT_RNDV_MESSAGE,
              at(key_of(UCP_OP_TAG_SEND, 0, 0, UCP_CLASS_GENERIC, 0), 1 << 30));
}

/* Two workers of one host, with the same costs on every machine. */
class BesideCma : public testing::Test
{
protected:
    void SetUp() override
    {
        if (!a.context->mds[UCT_CMA])
            GTEST_SKIP() << kNoCma;
    }

    void open(bool bypasses)
    {
        for (Node *node : { &a, &b }) {
            node->context->mds[UCT_CMA]->direct = { 1400, 0.09 };
            node->context->mds[UCT_SHM]->message = { 200, 0.125 };
            node->context->mds[UCT_SHM]->bypasses = bypasses;
        }
        to_b = a.connect(b.address());
        to_a = b.connect(a.address());
    }

    static bool waits_for_its_receive(ucp_ep_h ep, Node &peer, size_t length)
    {
        const Bytes sent = pattern(length, 1);
        Bytes got(length);
        void *send = ucp_tag_send_nbx(ep, sent.data(), length, 1, &kNoParams);
        progress_a_while();
        const bool waits = send && ucp_request_check_status(send) == UCS_INPROGRESS;
        EXPECT_OK(wait(ucp_tag_recv_nbx(peer.worker, got.data(), length, 1, kExact, &kNoParams)));
        EXPECT_OK(wait(send));
        EXPECT_EQ(sent, got);
        return waits;
    }

    Node a{ { { "TLS", "shm,cma" } } }, b{ { { "TLS", "shm,cma" } } };
    ucp_ep_h to_a = nullptr, to_b = nullptr;
};

TEST_F(BesideCma, LongMessagesStayEagerWhileTheyGoOnlyOneWay)
{
    open(false);
    EXPECT_TRUE(waits_for_its_receive(to_b, b, 32768));
    EXPECT_FALSE(waits_for_its_receive(to_b, b, 32768));
    EXPECT_TRUE(waits_for_its_receive(to_b, b, 32769));
    EXPECT_TRUE(waits_for_its_receive(to_a, a, 32768));
    EXPECT_TRUE(waits_for_its_receive(to_b, b, 32768));
}

TEST_F(BesideCma, ARingThatMayBypassTheCachesTakesLongerOnesBothWays)
{
    open(true);
    EXPECT_FALSE(waits_for_its_receive(to_b, b, 65536));
    EXPECT_FALSE(waits_for_its_receive(to_a, a, 65536));
    EXPECT_TRUE(waits_for_its_receive(to_b, b, 65537));
}

TEST_P(Selection, LikeEndpointsShareAConfig)
{
    EXPECT_EQ(to_b->config, a->connect(b->address())->config);
    if (!is("self")) {
        EXPECT_NE(to_b->config, a->connect(a->address())->config);
    }
}

TEST_P(Selection, RemoteKeyConfigsDifferByEachFieldOfTheirKey)
{
    ucp_config_set_t *set = &a->worker->rkey_configs;
    ucp_ep_key_t other_key = to_b->config->ep;
    other_key.distance = UCT_REACH_NETWORK;
    const ucp_config_entry_t *other = ucp_ep_config(&a->worker->ep_configs, a->context, other_key);
    std::set<unsigned> indexes;
    size_t keys = 0;

    for (int round = 0; round < 2; round++)
        for (const ucp_config_entry_t *ep_config :
             { (const ucp_config_entry_t *)to_b->config, other })
            for (uct_map_t map : { uct_map_t(0), to_b->config->ep.lanes })
                for (uint8_t type : { UCS_MEMORY_TYPE_HOST, UCS_MEMORY_TYPE_CUDA })
                    for (uint32_t device : { 0, 0x4b00 }) {
                        indexes.insert(
                            ucp_rkey_config(set, ep_config, map, { type, 0, device }, 0)->index);
                        keys += !round;
                    }
    EXPECT_EQ(keys, indexes.size());
    EXPECT_EQ(keys, set->count);
}

TEST_P(Selection, LikeRemoteKeysShareAConfigAndTheWorkerListsIt)
{
    std::set<unsigned> indexes;

    for (auto type : memory_types(*b)) {
        Buffer first(Bytes(100), type), second(Bytes(5000), type);
        Rkey one = unpack(to_b, Mapped(*b, first.length, first.data).key());
        Rkey two = unpack(to_b, Mapped(*b, second.length, second.data).key());

        EXPECT_EQ(one->config, two->config);
        EXPECT_TRUE(indexes.insert(one->config->index).second);
        std::string list = printed([&](FILE *stream) { ucp_worker_print_info(a->worker, stream); });
        EXPECT_CONTAINS(list, "rkey config " + std::to_string(one->config->index) + ": ");
        EXPECT_CONTAINS(list, std::string("remote ") + ucs_memory_type_name(type) + " memory");
    }
}

TEST_P(Selection, TheIteratorRegistersOnEveryMapOfDomains)
{
    for (auto type : memory_types(*a))
        for (Layout layout : { Layout::Contig, Layout::Iov, Layout::Generic }) {
            Buffer buffer(Bytes(100000), type, layout);
            ucp_iter_t iter;
            ASSERT_OK(ucp_iter_open(&iter, a->context, buffer.argument(), buffer.count(),
                                    Op().type(buffer.datatype).plain(), true));
            EXPECT_EQ(buffer.length, iter.length);
            EXPECT_EQ(layout == Layout::Generic ? UCS_MEMORY_TYPE_HOST : type, iter.memory.type);

            for (uct_map_t map = 0; map < UCS_BIT(UCT_TRANSPORTS); map++) {
                uct_map_t expected = 0;
                for (unsigned md = 0; md < UCT_TRANSPORTS; md++)
                    if (map & a->context->transports & UCS_BIT(md) && md != UCT_SHM &&
                        a->context->mds[md]->memory_types & UCS_BIT(type))
                        expected |= UCS_BIT(md);

                ASSERT_OK(ucp_iter_register(&iter, a->context, map, true));
                for (size_t at = 0; layout != Layout::Generic && at < iter.length;) {
                    ucp_dt_iov_t piece = ucp_iter_piece(&iter, at);
                    EXPECT_EQ(expected, ucp_iter_mem(&iter)->map);
                    EXPECT_EQ(buffer.data + at, ucp_iter_mem(&iter)->region.address);
                    at += piece.length;
                }
                ucp_iter_deregister(&iter);
                EXPECT_EQ(nullptr, ucp_iter_mem(&iter));
            }
            ucp_iter_close(&iter);
        }
}

TEST_P(Selection, TheIteratorPacksAndUnpacksAtAnyOffset)
{
    const Bytes bytes = pattern(1000, 1);

    for (auto type : memory_types(*a))
        for (Layout layout : { Layout::Contig, Layout::Iov, Layout::Generic }) {
            Buffer from(bytes, type, layout), to(Bytes(1000), type, layout);
            ucp_iter_t reader, writer;
            ASSERT_OK(ucp_iter_open(&reader, a->context, from.argument(), from.count(),
                                    Op().type(from.datatype).plain(), true));
            ASSERT_OK(ucp_iter_open(&writer, a->context, to.argument(), to.count(),
                                    Op().type(to.datatype).plain(), false));
            for (size_t offset : { 760, 40, 520, 280, 0 }) {
                uint8_t packed[240];
                size_t length = sizeof packed;
                ASSERT_OK(ucp_iter_pack(&reader, offset, packed, &length));
                ASSERT_OK(ucp_iter_unpack(&writer, offset, packed, length));
            }
            ucp_iter_close(&reader);
            ucp_iter_close(&writer);
            EXPECT_EQ(bytes, to.read());
        }
}

/* Bytes that each side copied straight to or from the other's buffer. */
struct Copied {
    uint64_t sender, receiver;
    bool waited_for_receive;
};

static Copied send_with(const Settings &settings, size_t length)
{
    Node from(settings), to(settings);
    Bytes bytes = pattern(length, 2), landed(length);
    Op send, receive;

    send = ucp_tag_send_nbx(from.connect(to.address()), bytes.data(), length, 1, send.send());
    EXPECT_TRUE(progress_until([&] { return ucp_tag_probe_nb(to.worker, 1, kExact, 0, nullptr); }));
    progress_a_while();
    bool waited = !send.done();
    receive = ucp_tag_recv_nbx(to.worker, landed.data(), length, 1, kExact, receive.tag_receive());
    EXPECT_OK(receive.wait());
    EXPECT_OK(send.wait());
    EXPECT_EQ(bytes, landed);
    return { from.worker->traffic[UCT_CMA].direct_bytes, to.worker->traffic[UCT_CMA].direct_bytes,
             waited };
}

TEST(SelectionSettings, ChangeWhatReallyRuns)
{
    constexpr size_t big = 1 << 20;
    const struct {
        Settings settings;
        size_t length;
        Copied expected;
    } cases[] = {
        { {}, big, { big / 2, big / 2, true } },
        { { { "RNDV_SCHEME", "get_zcopy" } }, big, { 0, big, true } },
        { { { "RNDV_SCHEME", "put_zcopy" } }, big, { big, 0, true } },
        { { { "RNDV_SCHEME", "am" } }, big, { 0, 0, true } },
        { { { "TLS", "^cma" } }, big, { 0, 0, true } },
        { { { "RNDV_THRESH", "inf" } }, big, { 0, 0, false } },
        { { { "RNDV_THRESH", "intra:100,inter:inf" } }, 99, { 0, 0, false } },
        { { { "RNDV_THRESH", "100" }, { "RNDV_SCHEME", "am" } }, 100, { 0, 0, true } },
        { { { "ZCOPY_THRESH", "2M" } }, big, { 0, 0, true } },
        { { { "ZCOPY_THRESH", "64" } }, 64, { 0, 64, true } },
        { { { "ZCOPY_THRESH", "64" }, { "RNDV_SCHEME", "put_zcopy" } }, 64, { 64, 0, true } },
    };

    if (!has_cma())
        GTEST_SKIP() << kNoCma;
    for (const auto &one : cases) {
        SCOPED_TRACE(testing::PrintToString(one.settings));
        Copied copied = send_with(one.settings, one.length);
        EXPECT_EQ(one.expected.sender, copied.sender);
        EXPECT_EQ(one.expected.receiver, copied.receiver);
        EXPECT_EQ(one.expected.waited_for_receive, copied.waited_for_receive);
    }
}

/* The bytes that the kernel copied for a message whose pieces lie in falling order, with gaps. */
size_t copied_of_iov(const Settings &settings, size_t length, size_t sent_in, size_t received_in)
{
    struct Scattered {
        Scattered(size_t length, size_t count) : memory(length + 100 * count, 0xee)
        {
            uint8_t *end = memory.data() + memory.size();
            for (size_t i = 0; i < count; i++) {
                const size_t size = length * (i + 1) / count - length * i / count;
                pieces.push_back({ end -= size + 100, size });
            }
        }
        void fill(const Bytes &bytes)
        {
            const uint8_t *next = bytes.data();
            for (const ucp_dt_iov_t &piece : pieces)
                memcpy(piece.buffer, std::exchange(next, next + piece.length), piece.length);
        }
        Bytes memory;
        std::vector<ucp_dt_iov_t> pieces;
    } source(length, sent_in), target(length, received_in), expected(length, received_in);
    Node from(settings), to(settings);
    Op send, receive;

    source.fill(pattern(length, 3));
    expected.fill(pattern(length, 3));
    send = ucp_tag_send_nbx(from.connect(to.address()), source.pieces.data(), sent_in, 1,
                            send.type(ucp_dt_make_iov()).send());
    receive = ucp_tag_recv_nbx(to.worker, target.pieces.data(), received_in, 1, kExact,
                               receive.type(ucp_dt_make_iov()).tag_receive());
    EXPECT_OK(receive.wait());
    EXPECT_OK(send.wait());
    EXPECT_TRUE(expected.memory == target.memory);
    return from.worker->traffic[UCT_CMA].direct_bytes + to.worker->traffic[UCT_CMA].direct_bytes;
}

TEST(SelectionSettings, TheKernelCopiesAnIovOfFewPiecesButNotOneOfManyShortOnes)
{
    constexpr size_t big = 3000001;

    if (!has_cma())
        GTEST_SKIP() << kNoCma;
    for (const char *scheme : { "get_zcopy", "put_zcopy", "auto" }) {
        SCOPED_TRACE(scheme);
        const Settings settings = { { "RNDV_SCHEME", scheme }, { "ZCOPY_THRESH", "64" } };
        EXPECT_EQ(big, copied_of_iov(settings, big, 3, 7));
        EXPECT_EQ(big, copied_of_iov(settings, big, 32, 1));
        EXPECT_EQ(big, copied_of_iov(settings, big, 33, 32));
        EXPECT_EQ(big, copied_of_iov(settings, big, 2, 100));
        EXPECT_EQ(0, copied_of_iov(settings, big, 33, 33));
        EXPECT_EQ(0, copied_of_iov(settings, big, 10000, 1));
        EXPECT_EQ(0, copied_of_iov(settings, big, 1, 10000));
    }
}

TEST(RemoteKey, OneOfAnIovOpensOnlyIfItsPiecesAddUpAndOnlyForARendezvous)
{
    Node node(Settings{ { "TLS", "shm,cma" } });
    if (!node.context->mds[UCT_CMA])
        GTEST_SKIP() << kNoCma;
    ucp_ep_h ep = node.connect(node.address());
    char bytes[300];
    ucp_dt_iov_t pieces[] = { { bytes + 200, 100 }, { nullptr, 0 }, { bytes, 50 } };
    const uct_region_t region = { bytes + 200, 150 };
    ucp_iter_t data = {};
    ucp_mem_t mem;
    ucp_packed_rkey_t key;
    ucp_rkey_h rkey;

    data.dt_class = UCP_CLASS_IOV;
    data.iov = { pieces, 3 };
    ucp_mem_init(&mem, node.context, &region);
    ASSERT_OK(ucp_mem_register(&mem, UCP_IOV_LANES));
    ucp_rkey_pack_lent(&mem, &data, UCP_IOV_LANES, &key);
    ASSERT_OK(ucp_rkey_borrow(ep, key.bytes, key.size, &rkey));
    size_t length = 1000;
    EXPECT_EQ(uintptr_t(bytes + 10),
              ucp_rkey_locate(rkey, uintptr_t(region.address) + 110, &length));
    EXPECT_EQ(40u, length);
    ucp_rkey_destroy(rkey);

    const std::string log = log_of([&] {
        EXPECT_EQ(UCS_ERR_INVALID_PARAM, ucp_ep_rkey_unpack(ep, key.bytes, &rkey));
        for (size_t wrong : { size_t(49), size_t(51), SIZE_MAX }) {
            pieces[2].length = wrong;
            ucp_rkey_pack_lent(&mem, &data, UCP_IOV_LANES, &key);
            EXPECT_EQ(UCS_ERR_INVALID_PARAM, ucp_rkey_borrow(ep, key.bytes, key.size, &rkey));
        }
    });
    EXPECT_CONTAINS(log, "the iov in the remote key is damaged");
}

TEST(SelectionSettings, AQuickRingTakesLongMessagesUnlessASchemeIsNamed)
{
    constexpr size_t big = 1 << 20;

    if (!has_cma())
        GTEST_SKIP() << kNoCma;
    rings_are_quick = true;
    Copied by_cost = send_with({}, big), named = send_with({ { "RNDV_SCHEME", "get_zcopy" } }, big);
    rings_are_quick = false;
    EXPECT_TRUE(by_cost.waited_for_receive);
    EXPECT_EQ(0, by_cost.sender + by_cost.receiver);
    EXPECT_EQ(big, named.receiver);
}

TEST(SelectionSettings, ProtoInfoLogsEachTableWhenItIsFirstUsed)
{
    std::string log = log_of([] { send_with({ { "PROTO_INFO", "y" } }, 1 << 20); });

    EXPECT_CONTAINS(log, "tag send, contiguous host memory");
    EXPECT_CONTAINS(log, "rendezvous receive, contiguous host memory");
    EXPECT_CONTAINS(log, "eager");
}

TEST(SelectionSettings, TransportListsAreChecked)
{
    auto refusal = [](const char *list) {
        return log_of([&] { EXPECT_ANY_THROW(Node(Settings{ { "TLS", list } })); });
    };

    EXPECT_EQ(UCS_BIT(UCT_SELF),
              Node(Settings{ { "TLS", "Self,dc,rocm_ipc" } }).context->transports);
    EXPECT_CONTAINS(refusal("dc,rocm_ipc"), "leaves no transport");
    EXPECT_CONTAINS(refusal("^self,shm,tcp"), "leaves no transport");
    EXPECT_CONTAINS(refusal("shm,tpc"), "UCX_TLS");
    EXPECT_CONTAINS(refusal("shm,tpc"), "tpc");
}
