/* Mapped memory, remote keys, put, get, atomics, fence and flush. */
#include "ucp/job.h"

#include "common/cma.h"

extern "C" {
#include "ucp/ep.h"
#include "ucp/memory.h"
#include "ucp/peer.h"
}

#include <atomic>
#include <sys/mman.h>
#include <thread>

using namespace test;

OVER_EVERY_TRANSPORT_LIST(Rma);

/* A word of b's, in memory that Weft allocated or in the program's own. */
struct Target {
    Target(Node &owner, ucp_ep_h ep, bool allocated, size_t length = 64)
        : own(length), mapped(owner, length, allocated ? nullptr : own.data()),
          rkey(unpack(ep, mapped.key()))
    {
    }
    template <class Word>
    Word &word()
    {
        return *reinterpret_cast<Word *>(mapped.data);
    }

    Bytes own;
    Mapped mapped;
    Rkey rkey;
};

TEST_P(Rma, PutAndGetMoveEveryLayoutAndMemoryType)
{
    uint64_t seed = 0;

    for (auto remote_type : memory_types(*b))
        for (bool allocated : { false, true }) {
            Buffer own(Bytes(1100000), remote_type);
            Mapped target(*b, own.length, allocated ? nullptr : own.data, remote_type);
            Rkey rkey = unpack(to_b, target.key());

            for (auto type : memory_types(*a))
                for (size_t length : { 0, 1, 4, 8, 9001, 1000003 })
                    for (Layout layout : { Layout::Contig, Layout::Iov, Layout::Generic }) {
                        SCOPED_TRACE(testing::Message() << length << " bytes, case " << ++seed);
                        Buffer from(pattern(length, seed), type, layout),
                            to(Bytes(length), type, layout);
                        ASSERT_OK(
                            wait(ucp_put_nbx(to_b, from.argument(), from.count(), target.at(seed),
                                             rkey.get(), Op().type(from.datatype).plain())));
                        ASSERT_OK(wait(ucp_ep_flush_nbx(to_b, &kNoParams)));
                        if (remote_type == UCS_MEMORY_TYPE_HOST) {
                            EXPECT_TRUE(from.read() ==
                                        Bytes(target.data + seed, target.data + seed + length));
                        }
                        ASSERT_OK(wait(ucp_get_nbx(to_b, to.argument(), to.count(), target.at(seed),
                                                   rkey.get(), Op().type(to.datatype).plain())));
                        EXPECT_TRUE(from.read() == to.read());
                    }
            own.read();
        }
}

template <class Word>
static void check_atomics(ucp_ep_h ep, Target &target)
{
    const Word start = Word(0xf0f0f0f0fffffff3), operand = Word(0x0ff00ff00ff00ff0), other = 77;
    const struct {
        ucp_atomic_op_t op;
        Word value, expected;
    } cases[] = {
        { UCP_ATOMIC_OP_ADD, operand, Word(start + operand) },
        { UCP_ATOMIC_OP_AND, operand, Word(start & operand) },
        { UCP_ATOMIC_OP_OR, operand, Word(start | operand) },
        { UCP_ATOMIC_OP_XOR, operand, Word(start ^ operand) },
        { UCP_ATOMIC_OP_SWAP, operand, operand },
        { UCP_ATOMIC_OP_CSWAP, start, other },
        { UCP_ATOMIC_OP_CSWAP, operand, start },
    };

    for (const auto &one : cases)
        for (bool fetches : { true, one.op == UCP_ATOMIC_OP_CSWAP }) {
            Word replies[2] = { other, 1 };
            ucp_request_param_t param = { UCP_OP_ATTR_FIELD_DATATYPE };
            param.op_attr_mask |= fetches ? UCP_OP_ATTR_FIELD_REPLY_BUFFER : 0;
            param.datatype = ucp_dt_make_contig(sizeof(Word));
            param.reply_buffer = replies;
            target.word<Word>() = start;

            ASSERT_OK(wait(ucp_atomic_op_nbx(ep, one.op, &one.value, 1, target.mapped.at(),
                                             target.rkey.get(), &param)));
            ASSERT_OK(wait(ucp_ep_flush_nb(ep, 0, nullptr)));
            EXPECT_EQ(one.expected, target.word<Word>()) << one.op;
            EXPECT_EQ(fetches ? start : other, replies[0]) << one.op;
            EXPECT_EQ(1u, replies[1]);
            EXPECT_EQ(0, target.mapped.data[sizeof(Word)]);
        }
}

/* Enough of them that some would be left to the target. */
TEST_P(Rma, ManyPutsAndGetsInARowReachATargetThatPolls)
{
    for (ucs_memory_type_t type : memory_types(*a))
        for (size_t length : { 8, 1500000 }) {
            Target target(*b, to_b, false, length);
            for (unsigned i = 0; i < (length > 8 ? 2 : 20); i++) {
                const Bytes bytes = pattern(length, i);
                Buffer out(bytes, type), in(Bytes(length), type);
                ASSERT_OK(wait(ucp_put_nb(to_b, out.data, length, target.mapped.at(),
                                          target.rkey.get(), nullptr)));
                ASSERT_OK(wait(ucp_ep_flush_nbx(to_b, &kNoParams)));
                ASSERT_TRUE(bytes == target.own) << i;
                ASSERT_OK(wait(ucp_get_nb(to_b, in.data, length, target.mapped.at(),
                                          target.rkey.get(), nullptr)));
                ASSERT_TRUE(bytes == in.read()) << i;
            }
        }
}

/* A long put, which has a request, comes between the short ones of each second round. */
TEST_P(Rma, AFlushCoversPutsAndGetsThatNobodyWatches)
{
    const size_t piece = 200, length = 64 * piece;
    Target target(*b, to_b, false, 2 * length);
    ucp_rkey_h rkey = target.rkey.get();

    for (unsigned round = 0; round < 20; round++) {
        const Bytes bytes = pattern(length, round);
        Bytes got(length);
        for (size_t at = 0; at < length; at += piece) {
            ASSERT_GE(ucp_put_nbi(to_b, &bytes[at], piece, target.mapped.at(at), rkey), UCS_OK);
            if (round % 2 && at == length / 2) {
                ASSERT_GE(ucp_put_nbi(to_b, &bytes[0], length, target.mapped.at(length), rkey), 0);
            }
        }
        ASSERT_OK(wait(ucp_worker_flush_nbx(a->worker, &kNoParams)));
        ASSERT_TRUE(std::equal(bytes.begin(), bytes.end(), target.own.begin())) << round;
        for (size_t at = 0; at < length; at += piece)
            ASSERT_GE(ucp_get_nbi(to_b, &got[at], piece, target.mapped.at(at), rkey), UCS_OK);
        ASSERT_OK(wait(ucp_ep_flush_nbx(to_b, &kNoParams)));
        ASSERT_TRUE(bytes == got) << round;
        ASSERT_EQ(to_b->rma_issued, to_b->rma_confirmed);
    }
}

TEST_P(Rma, AShortPutThatNobodyWatchesNeedsNoRequestAndItsErrorReachesTheFlush)
{
    uint64_t word = 0;
    const uint64_t one = 1;
    auto mapped = std::make_unique<Mapped>(*b, sizeof word, &word);
    Rkey rkey = unpack(to_b, mapped->key());
    auto put = [&] { return ucp_put_nbi(to_b, &one, 8, uintptr_t(&word), rkey.get()); };

    if (!(to_b->config->ep.lanes & UCS_BIT(UCT_CMA)))
        GTEST_SKIP() << "only cma does that";
    EXPECT_GE(put(), UCS_OK);
    EXPECT_OK(wait(ucp_ep_flush_nbx(to_b, &kNoParams)));
    ASSERT_TRUE(eventually([&] { return put() == UCS_INPROGRESS; }));
    EXPECT_TRUE(ucs_list_is_empty(&to_b->active));
    mapped.reset();
    ucp_worker_catch_up(b->worker);
    EXPECT_EQ(UCS_ERR_INVALID_ADDR, wait(ucp_ep_flush_nbx(to_b, &kNoParams)));
    EXPECT_OK(wait(ucp_ep_flush_nbx(to_b, &kNoParams)));
}

/* The flush waits behind sends that have spent their window. */
TEST_P(Rma, ALaterPutThatSucceedsHidesNoErrorFromAFlush)
{
    uint64_t word = 0;
    const uint64_t one = 1;
    auto mapped = std::make_unique<Mapped>(*b, sizeof word, &word);
    Rkey rkey = unpack(to_b, mapped->key());
    Target sound(*b, to_b, false);
    auto put = [&] { return ucp_put_nbi(to_b, &one, 8, uintptr_t(&word), rkey.get()); };

    if (!(to_b->config->ep.lanes & UCS_BIT(UCT_CMA)))
        GTEST_SKIP() << "only cma does that";
    EXPECT_GE(put(), UCS_OK);
    EXPECT_OK(wait(ucp_ep_flush_nbx(to_b, &kNoParams)));
    ASSERT_TRUE(eventually([&] { return put() == UCS_INPROGRESS; }));
    mapped.reset();
    while (!to_b->flow.is_spent || ucs_list_is_empty(&to_b->waiting)) {
        ucp_request_free(ucp_tag_send_nbx(to_b, &one, 8, 1, &kNoParams));
        ucp_worker_catch_up(b->worker);
    }
    void *flush = ucp_ep_flush_nbx(to_b, &kNoParams);
    EXPECT_GE(ucp_put_nbi(to_b, &one, 8, sound.mapped.at(0), sound.rkey.get()), UCS_OK);
    ucp_worker_catch_up(b->worker);
    EXPECT_EQ(UCS_ERR_INVALID_ADDR, wait(flush));
    EXPECT_OK(wait(ucp_ep_flush_nbx(to_b, &kNoParams)));
    EXPECT_EQ(1u, sound.word<uint64_t>());
}

TEST_P(Rma, EveryAtomicWorksAtBothWidths)
{
    for (bool allocated : { false, true }) {
        Target target(*b, to_b, allocated);
        check_atomics<uint32_t>(to_b, target);
        check_atomics<uint64_t>(to_b, target);
    }
}

TEST_P(Rma, AtomicsTakeEveryMemoryType)
{
    auto bytes_of = [](uint32_t word) { return Bytes{ uint8_t(word), uint8_t(word >> 8), 0, 0 }; };

    for (auto remote_type : memory_types(*b))
        for (auto type : memory_types(*a)) {
            Mapped target(*b, 8, nullptr, remote_type);
            Rkey rkey = unpack(to_b, target.key());
            auto fetch = [&](ucp_atomic_op_t op, uint32_t value, uint32_t in_reply = 0) {
                Buffer operand(bytes_of(value), type), reply(bytes_of(in_reply), type);
                ucp_request_param_t param = { UCP_OP_ATTR_FIELD_DATATYPE |
                                              UCP_OP_ATTR_FIELD_REPLY_BUFFER };
                param.datatype = ucp_dt_make_contig(4);
                param.reply_buffer = reply.data;
                EXPECT_OK(wait(ucp_atomic_op_nbx(to_b, op, operand.data, 1, target.at(4),
                                                 rkey.get(), &param)));
                return reply.read();
            };
            fetch(UCP_ATOMIC_OP_SWAP, 250);
            EXPECT_EQ(bytes_of(250), fetch(UCP_ATOMIC_OP_ADD, 10));
            EXPECT_EQ(bytes_of(260), fetch(UCP_ATOMIC_OP_CSWAP, 259, 1));
            EXPECT_EQ(bytes_of(260), fetch(UCP_ATOMIC_OP_CSWAP, 260, 2));
            EXPECT_EQ(bytes_of(2), fetch(UCP_ATOMIC_OP_OR, 0));
        }
}

TEST_P(Rma, TheOlderFetchingAtomicsGiveTheOldValue)
{
    Target target(*b, to_b, !is_network());
    const uint64_t at = target.mapped.at();
    std::atomic<bool> is_over = false;
    uint64_t wide = 1;
    uint32_t narrow = 1;

    /* A blocking call progresses only its own worker. */
    std::thread peer([&] {
        while (is_network() && !is_over)
            ucp_worker_progress(b->worker);
    });
    EXPECT_OK(ucp_atomic_swap64(to_b, 3, at, target.rkey.get(), &wide));
    EXPECT_EQ(0u, wide);
    EXPECT_OK(ucp_atomic_fadd32(to_b, 4, at + 8, target.rkey.get(), &narrow));
    EXPECT_EQ(0u, narrow);
    EXPECT_OK(ucp_atomic_cswap32(to_b, 4, 9, at + 8, target.rkey.get(), &narrow));
    EXPECT_EQ(4u, narrow);
    is_over = true;
    peer.join();
    EXPECT_OK(wait(ucp_atomic_fetch_nb(to_b, UCP_ATOMIC_FETCH_OP_FXOR, 6, &wide, 8, at,
                                       target.rkey.get(), nullptr)));
    ucp_worker_wait_mem(b->worker, target.mapped.data);
    EXPECT_EQ(3u, wide);
    EXPECT_EQ(5u, target.word<uint64_t>());
    EXPECT_EQ(9, target.mapped.data[8]);
}

TEST_P(Rma, AFenceOrdersOperationsThatTakeDifferentWays)
{
    for (bool allocated : { false, true }) {
        Target target(*b, to_b, allocated);
        const uint64_t base = 1000, at = target.mapped.at();
        uint64_t seen[50];

        /* On one host the adds go as messages while the put and the get are direct. */
        for (uint64_t i = 0; i < 50; i++) {
            ASSERT_OK(ucp_atomic_post(to_b, UCP_ATOMIC_POST_OP_ADD, 5, 8, at, target.rkey.get()));
            ASSERT_OK(ucp_worker_fence(a->worker));
            ASSERT_GE(ucp_put_nbi(to_b, &base, 8, at, target.rkey.get()), UCS_OK);
            ASSERT_OK(ucp_worker_fence(a->worker));
            ASSERT_OK(ucp_atomic_post(to_b, UCP_ATOMIC_POST_OP_ADD, i, 8, at, target.rkey.get()));
            ASSERT_OK(ucp_worker_fence(a->worker));
            ASSERT_GE(ucp_get_nbi(to_b, &seen[i], 8, at, target.rkey.get()), UCS_OK);
            ASSERT_OK(ucp_worker_fence(a->worker));
        }
        ASSERT_OK(wait(ucp_worker_flush_nb(a->worker, 0, nullptr)));
        for (uint64_t i = 0; i < 50; i++)
            EXPECT_EQ(base + i, seen[i]);
    }
}

TEST_P(Rma, AFenceBetweenAtomicsInMessagesTakesNoRoundTrip)
{
    if (is("self") || is("rc"))
        GTEST_SKIP() << "its atomics need no target";
    Target target(*b, to_b, false);
    const uint64_t at = target.mapped.at(), last = 9;
    uint64_t old;
    const auto swap_in = [&](uint64_t value) {
        return ucp_atomic_fetch_nb(to_b, UCP_ATOMIC_FETCH_OP_SWAP, value, &old, 8, at,
                                   target.rkey.get(), nullptr);
    };
    EXPECT_OK(wait(swap_in(1)));

    EXPECT_OK(ucp_atomic_add64(to_b, 2, at, target.rkey.get()));
    ucp_worker_fence(a->worker);
    void *swap = swap_in(7);
    ucp_worker_fence(a->worker);
    void *put = ucp_put_nb(to_b, &last, 8, at, target.rkey.get(), nullptr);
    if (!is("tcp")) { /* which may hold messages until the origin's progress */
        EXPECT_TRUE(eventually(
            [&] { return ucp_worker_progress(b->worker), target.word<uint64_t>() == 7; }));
    }
    EXPECT_OK(wait(swap));
    EXPECT_OK(wait(put));
    EXPECT_OK(wait(ucp_ep_flush_nbx(to_b, &kNoParams)));
    EXPECT_EQ(3u, old);
    EXPECT_EQ(last, target.word<uint64_t>());
}

TEST_P(Rma, BothSidesCanFenceAndFlushAFloodAtOnce)
{
    Target at_b(*b, to_b, false), at_a(*a, to_a, false);

    for (int i = 0; i < 10000; i++) {
        ASSERT_OK(ucp_atomic_add64(to_b, 1, at_b.mapped.at(), at_b.rkey.get()));
        ASSERT_OK(ucp_atomic_add32(to_a, 2, at_a.mapped.at(), at_a.rkey.get()));
        if (i % 1000 == 0) {
            ucp_worker_fence(a->worker);
            ucp_worker_fence(b->worker);
        }
    }
    void *flush = ucp_worker_flush_nbx(b->worker, &kNoParams);
    EXPECT_OK(wait(ucp_worker_flush_nbx(a->worker, &kNoParams)));
    EXPECT_EQ(10000u, at_b.word<uint64_t>());
    EXPECT_OK(wait(flush));
    EXPECT_EQ(20000u, at_a.word<uint32_t>());
}

TEST_P(Rma, AFlushAfterAnsweredOperationsNeedsNoTarget)
{
    Target target(*b, to_b, false);
    uint64_t word;

    EXPECT_OK(wait(ucp_atomic_fetch_nb(to_b, UCP_ATOMIC_FETCH_OP_FADD, 1, &word, 8,
                                       target.mapped.at(), target.rkey.get(), nullptr)));
    EXPECT_OK(wait(ucp_get_nb(to_b, &word, 8, target.mapped.at(), target.rkey.get(), nullptr)));
    void *flush = ucp_ep_flush_nbx(to_b, &kNoParams);
    EXPECT_TRUE(!flush || is("rc"));
    EXPECT_OK(wait(flush));
}

TEST_P(Rma, ATargetRefusesARegionThatItHasJustUnmapped)
{
    if (is("self") || is("rc"))
        GTEST_SKIP() << "its atomics need no target";
    uint64_t word = 0, old;
    auto mapped = std::make_unique<Mapped>(*b, sizeof word, &word);
    Rkey rkey = unpack(to_b, mapped->key());
    auto add = [&] {
        return wait(ucp_atomic_fetch_nb(to_b, UCP_ATOMIC_FETCH_OP_FADD, 1, &old, 8,
                                        uintptr_t(&word), rkey.get(), nullptr));
    };

    EXPECT_OK(add());
    mapped.reset();
    EXPECT_EQ(UCS_ERR_INVALID_ADDR, add());
    EXPECT_EQ(1u, word);
}

TEST_P(Rma, AKeyOpensOnlyItsRangeAndItsAccess)
{
    for (bool allocated : { false, true }) {
        Bytes own(64);
        Mapped target(*b, 64, allocated ? nullptr : own.data(), UCS_MEMORY_TYPE_HOST,
                      UCP_MEM_MAP_PROT_REMOTE_READ);
        Rkey rkey = unpack(to_b, target.key());
        uint64_t word = 1;

        std::string log = log_of([&] {
            EXPECT_EQ(UCS_ERR_INVALID_ADDR, ucp_get(to_b, &word, 8, target.at(57), rkey.get()));
            EXPECT_EQ(UCS_ERR_INVALID_ADDR, ucp_get(to_b, &word, 8, target.at() - 1, rkey.get()));
            EXPECT_EQ(UCS_ERR_REJECTED, ucp_put(to_b, &word, 8, target.at(), rkey.get()));
            EXPECT_EQ(UCS_ERR_REJECTED, ucp_atomic_add64(to_b, 1, target.at(), rkey.get()));
            EXPECT_EQ(UCS_ERR_INVALID_PARAM, ucp_atomic_add64(to_b, 1, target.at(4), rkey.get()));
        });
        EXPECT_CONTAINS(log, "outside the remote key's 64 bytes");
        EXPECT_CONTAINS(log, "not mapped for remote writes");
        EXPECT_EQ(Bytes(64), Bytes(target.data, target.data + 64));
    }
}

TEST_P(Rma, AKeyOfAllocatedMemoryGivesAPointerWithinAHost)
{
    auto target = std::make_unique<Mapped>(*b, 5000);
    Rkey rkey = unpack(to_b, target->key());
    void *pointer = nullptr;

    if (is_network()) {
        EXPECT_EQ(UCS_ERR_UNREACHABLE, ucp_rkey_ptr(rkey.get(), target->at(), &pointer));
        return;
    }
    EXPECT_EQ(UCS_ERR_INVALID_ADDR, ucp_rkey_ptr(rkey.get(), target->at(5001), &pointer));
    ASSERT_OK(ucp_rkey_ptr(rkey.get(), target->at(4999), &pointer));
    target->data[4999] = 42;
    if (!is("self"))
        target.reset();
    EXPECT_EQ(42, *static_cast<uint8_t *>(pointer));
}

TEST_P(Rma, KeysCompareByTheirRegion)
{
    Target first(*b, to_b, true), second(*b, to_b, true);
    Rkey again = unpack(to_b, first.mapped.key());
    ucp_rkey_compare_params_t params = {};
    int same = 1, forward = 0, backward = 0;

    EXPECT_OK(ucp_rkey_compare(a->worker, first.rkey.get(), again.get(), &params, &same));
    EXPECT_OK(ucp_rkey_compare(a->worker, first.rkey.get(), second.rkey.get(), &params, &forward));
    EXPECT_OK(ucp_rkey_compare(a->worker, second.rkey.get(), first.rkey.get(), &params, &backward));
    EXPECT_EQ(0, same);
    EXPECT_LT(forward * backward, 0);
}

TEST(RmaBetweenProcesses, FinishesWhileTheTargetMakesNoCall)
{
    constexpr size_t length = 100000;
    static uint8_t own[length];
    const Bytes bytes = pattern(length, 8);

    if (!has_cma())
        GTEST_SKIP() << kNoCma;
    Child child([&](Child &parent) {
        Node node(Settings{ { "TLS", "shm" } });
        Mapped allocated(node, 8), mapped(node, length, own);
        for (const Bytes &part :
             { node.address(), allocated.key(), mapped.key(),
               Bytes((uint8_t *)&allocated.data, (uint8_t *)(&allocated.data + 1)) })
            parent.send(part);
        parent.receive();
        EXPECT_EQ(0, memcmp(own, bytes.data(), length));
        EXPECT_EQ(12u, *reinterpret_cast<uint64_t *>(allocated.data));
    });
    Node node(Settings{ { "TLS", "shm" } });
    ucp_ep_h ep = node.connect(child.receive());
    Rkey allocated = unpack(ep, child.receive()), mapped = unpack(ep, child.receive());
    uint64_t counter, old = 1;
    uint32_t narrow = 0;
    Bytes back(length);

    memcpy(&counter, child.receive().data(), sizeof counter);
    EXPECT_OK(ucp_atomic_fadd64(ep, 5, counter, allocated.get(), &old));
    EXPECT_OK(ucp_atomic_swap32(ep, 9, counter, allocated.get(), &narrow));
    EXPECT_EQ(5u, narrow);
    EXPECT_OK(ucp_atomic_cswap64(ep, 9, 12, counter, allocated.get(), &old));
    EXPECT_EQ(9u, old);
    EXPECT_OK(wait(ucp_put_nb(ep, bytes.data(), length, uintptr_t(own), mapped.get(), nullptr)));
    EXPECT_OK(wait(ucp_get_nb(ep, back.data(), length, uintptr_t(own), mapped.get(), nullptr)));
    EXPECT_OK(wait(ucp_worker_flush_nbx(node.worker, &kNoParams)));
    EXPECT_TRUE(bytes == back);
    child.send({ 1 });
    EXPECT_TRUE(child.succeeded());
}

/* Each put is followed by a message, and the target computes for a while now and then. */
TEST(RmaBetweenProcesses, NoMessageOvertakesAPutToATargetThatComesAndGoes)
{
    constexpr uint64_t rounds = 20000;
    static uint64_t words[rounds];
    Child child([&](Child &parent) {
        Node node(Settings{ { "TLS", "shm" } });
        Mapped mapped(node, sizeof words, words);
        parent.send(node.address());
        parent.send(mapped.key());
        for (uint64_t i = 0; i < rounds; i++) {
            ASSERT_OK(wait(ucp_tag_recv_nbx(node.worker, nullptr, 0, 1, kExact, &kNoParams)));
            ASSERT_EQ(i + 1, std::exchange(words[i], 0));
            if (i % 100 == 0)
                usleep(i % 7 * 10);
        }
        parent.receive();
        EXPECT_EQ(rounds, uint64_t(std::count(words, words + rounds, 0)));
    });
    Node node(Settings{ { "TLS", "shm" } });
    ucp_ep_h ep = node.connect(child.receive());
    Rkey rkey = unpack(ep, child.receive());

    for (uint64_t i = 0; i < rounds; i++) {
        words[i] = i + 1;
        ASSERT_GE(ucp_put_nbi(ep, &words[i], 8, uintptr_t(&words[i]), rkey.get()), UCS_OK);
        ASSERT_OK(wait(ucp_tag_send_nbx(ep, nullptr, 0, 1, &kNoParams)));
        ucp_worker_progress(node.worker);
    }
    EXPECT_OK(ucp_ep_flush(ep));
    child.send({ 1 });
    EXPECT_TRUE(child.succeeded());
}

TEST(MemoryMap, AllocatedMemoryIsKnownAsTheHostsOnlyWhileItIsMapped)
{
    Node node(Settings{ { "TLS", "shm" } });
    auto mapped = std::make_unique<Mapped>(node, 65536);
    const uint8_t *data = mapped->data;

    node.context->has_gpu = true;
    EXPECT_TRUE(ucp_is_surely_host(node.context, data + 65535));
    EXPECT_FALSE(ucp_is_surely_host(node.context, data + 65536));
    EXPECT_FALSE(ucp_is_surely_host(node.context, data - 1));
    mapped.reset();
    EXPECT_FALSE(ucp_is_surely_host(node.context, data));
}

TEST(MemoryMap, FixedAllocationTakesTheGivenPlace)
{
    Node node(Settings{});
    void *place = mmap(nullptr, 1 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ucp_mem_map_params_t params = { UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                        UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                        UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                    place, 1 << 20, UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_FIXED };
    ucp_mem_attr_t attr = { UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_LENGTH |
                            UCP_MEM_ATTR_FIELD_MEM_TYPE };
    ucp_mem_advise_params_t advice = { UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS |
                                           UCP_MEM_ADVISE_PARAM_FIELD_LENGTH |
                                           UCP_MEM_ADVISE_PARAM_FIELD_ADVICE,
                                       place, 100, UCP_MADV_WILLNEED };
    ucp_mem_h memh;

    ASSERT_OK(ucp_mem_map(node.context, &params, &memh));
    ASSERT_OK(ucp_mem_query(memh, &attr));
    EXPECT_EQ(place, attr.address);
    EXPECT_EQ(1u << 20, attr.length);
    EXPECT_EQ(UCS_MEMORY_TYPE_HOST, attr.mem_type);
    EXPECT_OK(ucp_mem_advise(node.context, memh, &advice));
    memset(place, 1, 1 << 20);
}

TEST(MemoryMap, LockIsHonouredAndExportIsRefused)
{
    Node node(Settings{});
    ucp_mem_map_params_t params = { UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                    nullptr, 4096, UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_LOCK };
    ucp_memh_pack_params_t pack = { 0, UCP_MEMH_PACK_FLAG_EXPORT };
    ucp_mem_h memh;
    void *key;
    size_t size;

    ASSERT_OK(ucp_mem_map(node.context, &params, &memh));
    ASSERT_OK(ucp_memh_pack(memh, &pack, &key, &size));
    ucp_memh_buffer_release(key, nullptr);
    pack.field_mask = UCP_MEMH_PACK_PARAM_FIELD_FLAGS;
    params.flags |= UCP_MEM_MAP_NONBLOCK;
    std::string log = log_of([&] {
        EXPECT_EQ(UCS_ERR_UNSUPPORTED, ucp_memh_pack(memh, &pack, &key, &size));
        EXPECT_EQ(UCS_ERR_INVALID_PARAM, ucp_mem_map(node.context, &params, &memh));
    });
    EXPECT_CONTAINS(log, "LOCK");
}

TEST(MemoryMap, BadParametersAreRefusedByName)
{
    Node node(Settings{});
    char byte;
    const struct {
        void *address;
        size_t length;
        unsigned flags;
        const char *reason;
    } cases[] = {
        { nullptr, 8, 0, "needs an address" },
        { &byte, 8, UCP_MEM_MAP_FIXED, "FIXED needs ALLOCATE" },
        { nullptr, 8, UCP_MEM_MAP_FIXED | UCP_MEM_MAP_ALLOCATE, "aligned to a page" },
        { &byte, SIZE_MAX, 0, "past the end" },
    };

    for (const auto &one : cases) {
        ucp_mem_map_params_t params = { UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                            UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                            UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                        one.address, one.length, one.flags };
        ucp_mem_h memh;
        EXPECT_CONTAINS(log_of([&] {
                            EXPECT_EQ(UCS_ERR_INVALID_PARAM,
                                      ucp_mem_map(node.context, &params, &memh));
                        }),
                        one.reason);
    }
    EXPECT_FALSE(Mapped(node, 0).key().empty());
}
