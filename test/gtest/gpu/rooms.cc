/* Messages that pass through a room, or share a copy or an opening. */
#include "gpu/side.h"

extern "C" {
#include "ucp/room.h"
}

#include <sys/resource.h>

#include <atomic>
#include <thread>

using namespace test;

/* A sender copies to a room, and a receiver that leads opens the sender's buffer. */
TEST_F(MessagesOnOneGpu, PassByTheHostUntilTheirBurstIsWorthAnOpening)
{
    with_sides({}, [](Side &side) {
        const size_t count = 16, size = CHUNK / 8;
        side.sends = !side.leads();
        const Bytes expected = pattern(count * size, 1);
        Allocation buffer(Kind::plain, side.sends ? expected : Bytes(count * size));
        for (size_t i = 0; i < count; i++)
            side.wait_all(side.start_burst(buffer.data + i * size, { size }));
        EXPECT_EQ(side.sends ? count * size : 0, side.direct_bytes());
        EXPECT_TRUE(same_bytes(expected, buffer.read()));

        uint64_t before = side.direct_bytes();
        buffer.write(side.sends ? expected : Bytes(count * size));
        side.wait_all(side.start_burst(buffer.data, std::vector(count, size)));
        EXPECT_GT(side.direct_bytes() - before, count * size / 4);
        EXPECT_TRUE(same_bytes(expected, buffer.read()));
        EXPECT_EQ(0u, uct_gpu_rooms_size());
    });
}

TEST_F(MessagesOnOneGpu, ShareTheOpeningOfTheOneBefore)
{
    with_sides({}, [](Side &side) {
        side.sends = !side.leads();
        const Bytes expected = pattern(2 * CHUNK, 1);
        Allocation buffer(Kind::plain, side.sends ? expected : Bytes(2 * CHUNK));
        side.wait_all(side.start_burst(buffer.data, { 15 * CHUNK / 8, CHUNK / 8 }, true));
        EXPECT_EQ(side.sends ? 0 : 2 * CHUNK, side.direct_bytes());
        EXPECT_TRUE(same_bytes(expected, buffer.read()));
    });
}

/* Those for which it has no space take turns in a shuttle's seat. */
TEST_F(GpuMessages, FromHostMemoryAreWrittenToTheReceiversRoom)
{
    with_sides({}, [](Side &side) {
        const size_t count = 40, size = UCP_HOST_ROOM / 32;
        const std::vector lengths(count, size);
        const Bytes expected = pattern(count * size, 1);
        Allocation buffer(side.sends ? Kind::host : Kind::plain,
                          side.sends ? expected : Bytes(count * size));
        side.wait_all(side.start_burst(buffer.data, lengths));
        EXPECT_TRUE(same_bytes(expected, buffer.read()));
        EXPECT_EQ(side.sends ? count * size : 0, side.direct_bytes());
    });
}

/* Their seats go round the room more than once. */
TEST_F(GpuMessages, ShareTheirCopiesInALongRowOfShortOnes)
{
    with_sides({}, [](Side &side) {
        std::vector<size_t> lengths;
        for (size_t i = 0; i < 600; i++)
            lengths.push_back(i % 7 ? 1 + i * 997 % 12000 : i % 3);
        const size_t total = std::reduce(lengths.begin(), lengths.end());
        side.serve();
        for (bool is_early : { false, true }) {
            const Bytes expected = pattern(total, is_early);
            Allocation buffer(Kind::plain, side.sends ? expected : Bytes(total));
            auto requests = side.start_burst(buffer.data, lengths, is_early);
            if (side.sends || is_early) {
                EXPECT_EQ(side.sends, !requests[1]);
                EXPECT_TRUE(UCS_PTR_IS_PTR(requests[13]));
            }
            side.wait_all(requests);
            EXPECT_TRUE(same_bytes(expected, buffer.read()));
            ucp_worker_progress(side.worker);
            ucp_worker_progress(side.worker);
        }
    });
}

TEST_F(GpuMessages, ThatWaitForTheirCopyCanBeCancelledOrLeftBehind)
{
    with_sides({}, [](Side &side) {
        const size_t count = 12;
        const Bytes sent = pattern(count, 1);
        Allocation buffer(Kind::plain, side.sends ? sent : Bytes(count));
        side.serve();
        if (side.sends) {
            std::vector<void *> requests(count);
            for (size_t i = 0; i < count; i++)
                requests[i] = side.start(buffer.data + i, 1);
            ucp_request_cancel(side.worker, requests[count - 2]);
            EXPECT_EQ(UCS_ERR_CANCELED, side.wait(std::exchange(requests[count - 2], nullptr)));
            side.wait_all(requests);
        }
        side.serve(2);
        if (side.sends)
            return;
        /* The last one's copy is never made. */
        const ucp_request_param_t at_once = { UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL };
        for (size_t i = 0; i < count - 2; i++)
            EXPECT_EQ(nullptr, side.start(buffer.data + i, 1, at_once));
        ucp_request_free(side.start(buffer.data + count - 1, 1));
        Bytes expected(sent.begin(), sent.end() - 2);
        expected.resize(count);
        EXPECT_TRUE(same_bytes(expected, buffer.read()));
    });
}

/* The sender makes no progress after its flush. */
TEST_F(GpuMessages, ThatWaitForTheirCopyKeepTheirOrderAndAreFlushed)
{
    with_sides({}, [](Side &side) {
        const size_t count = 30;
        Bytes on_host = pattern(count, 1);
        Allocation buffer(Kind::plain, side.sends ? on_host : Bytes(count));
        side.serve();
        for (size_t i = 0; side.sends && i < count; i++)
            ucp_request_free(side.start((i % 10 == 9 ? on_host.data() : buffer.data) + i, 1));
        EXPECT_OK(side.wait(ucp_worker_flush_nbx(side.worker, &PLAIN)));
        for (size_t i = 0; !side.sends && i < count; i++)
            EXPECT_OK(side.wait(side.start(buffer.data + i, 1)));
        EXPECT_TRUE(same_bytes(on_host, buffer.read()));
    });
}

/* The type packs only whole records, of which a shuttle's piece would cut one. */
template <size_t records>
static void pass_records(Side &side)
{
    constexpr size_t record = 12, total = records * record;
    static const ucp_generic_dt_ops_t ops = {
        [](void *, const void *data, size_t) { return const_cast<void *>(data); },
        [](void *, void *data, size_t) { return data; },
        [](void *) { return total; },
        [](void *data, size_t offset, void *to, size_t length) {
            length -= length % record;
            return memcpy(to, static_cast<char *>(data) + offset, length), length;
        },
        [](void *, size_t, const void *, size_t) { return UCS_ERR_UNSUPPORTED; },
        [](void *) {}
    };
    ucp_request_param_t generic = { UCP_OP_ATTR_FIELD_DATATYPE };
    ASSERT_OK(ucp_dt_create_generic(&ops, nullptr, &generic.datatype));
    Bytes sent = pattern(total, 1);
    Allocation buffer(Kind::plain, Bytes(total));
    EXPECT_OK(side.wait(side.sends ? side.start(sent.data(), 1, generic)
                                   : side.start(buffer.data, total)));
    EXPECT_TRUE(side.sends || same_bytes(sent, buffer.read()));
    ucp_dt_destroy(generic.datatype);
}

/* The receiver lends its room before it learns that the sender cannot write there. */
TEST_F(GpuMessages, OfAGenericTypeReachTheRoomInMessages)
{
    with_sides({ { "RNDV_THRESH", "100000" } }, [](Side &side) {
        pass_records<40000>(side);
        EXPECT_TRUE(side.sends || side.worker->rooms);
    });
}

TEST_F(GpuMessages, OfAGenericTypeAreNotAskedForInPieces)
{
    with_sides({ { "RNDV_THRESH", "100000" } }, pass_records<200000>);
}

/* On each side, one buffer runs past the end of its allocation. */
TEST_F(GpuMessages, ThatShareACopyDoNotShareItsFailure)
{
    if (!getenv("SIMGPU_COUNT"))
        GTEST_SKIP() << "only the simulated driver is sure to refuse such a copy";
    with_sides({}, [](Side &side) {
        const size_t count = 40, size = 64, bad_send = 20, bad_receive = 10;
        const Bytes sent = pattern(CHUNK, 1);
        Allocation buffer(Kind::plain, side.sends ? sent : Bytes(CHUNK));
        const size_t bad = side.sends ? bad_send : bad_receive;
        std::vector<void *> requests(count);
        side.serve();
        std::string log = log_of([&] {
            if (!side.sends)
                side.serve(2);
            for (size_t i = 0; i < count; i++)
                if (side.sends || i != bad_send)
                    requests[i] = side.start(buffer.data + (i == bad ? CHUNK - 1 : i * size), size);
            EXPECT_EQ(UCS_ERR_IO_ERROR, side.wait(std::exchange(requests[bad], nullptr)));
            side.wait_all(requests);
            if (side.sends)
                side.serve(2);
        });
        EXPECT_CONTAINS(log, "cannot copy");
        Bytes expected(CHUNK);
        for (size_t i = 0; i < count * size; i++)
            expected[i] = i / size == bad_send || i / size == bad_receive ? 0 : sent[i];
        EXPECT_TRUE(same_bytes(side.sends ? sent : expected, buffer.read()));
    });
}

/* Only the simulated driver can be made to refuse. */
TEST_F(GpuMessages, PassThroughRoomsThatCannotBePinned)
{
    ScopedEnv unpinned("SIMGPU_NO_PINNING", "1");
    with_sides({}, [](Side &side) {
        for (size_t size : { size_t(11), CHUNK / 8 }) {
            Allocation buffer(Kind::plain, Bytes(size));
            EXPECT_EQ("", log_of([&] { side.pass(buffer); }));
        }
    });
}

TEST_F(GpuMessages, SayOnceThatNoRoomCanBeMade)
{
    with_sides({}, [](Side &side) {
        Allocation buffer(Kind::plain, Bytes(11));
        struct rlimit before;
        side.serve();
        getrlimit(RLIMIT_FSIZE, &before);
        const struct rlimit low = { CHUNK / 2, before.rlim_max };
        setrlimit(RLIMIT_FSIZE, &low);
        std::string first = log_of([&] { side.pass(buffer); });
        std::string second = log_of([&] { side.pass(buffer); });
        setrlimit(RLIMIT_FSIZE, &before);
        EXPECT_EQ(!side.sends, first.find("ulimit -f") != std::string::npos) << first;
        EXPECT_EQ("", second);
    });
}

TEST_F(GpuMessages, PassThroughARoomWhatIsSlowToOpenOrCannotBe)
{
    if (ON_ROCM)
        GTEST_SKIP() << "ROCm has no rooms on the GPU for messages";
    with_sides({}, [](Side &side) {
        for (Kind kind : { Kind::managed, Kind::pooled, Kind::plain }) {
            const Bytes data = pattern(LONG, int(kind));
            Allocation buffer(kind, Bytes(kind == Kind::plain ? 32 * CHUNK + 1 : LONG + 1));
            ucs_memory_t memory = ucs_memory_query(buffer.data);
            Bytes got(LONG);
            if (side.sends) {
                EXPECT_OK(ucs_memory_copy(memory, buffer.data, data.data(), LONG));
            }
            uint64_t before = side.direct_bytes();
            EXPECT_EQ("", log_of([&] {
                          EXPECT_OK(side.wait(side.start(buffer.data, LONG + !side.sends)));
                      }));
            EXPECT_EQ(side.sends ? LONG : 0, side.direct_bytes() - before);
            EXPECT_OK(ucs_memory_copy(memory, got.data(), buffer.data, LONG));
            EXPECT_TRUE(same_bytes(data, got));
            side.sends = !side.sends;
        }
        EXPECT_CONTAINS(side.info(), "that no peer can map");
        EXPECT_CONTAINS(side.info(), "opened for each message, in 560 us");
        EXPECT_CONTAINS(side.info(), "through a room");
    });
}

TEST_F(GpuMessages, KeepNoRoomInWhichAPeerMayStillWrite)
{
    if (ON_ROCM)
        GTEST_SKIP() << "ROCm keeps no rooms on the GPU";
    with_sides({}, [](Side &side) {
        Allocation buffer(Kind::managed, Bytes(LONG));
        const ucp_request_param_t force = { UCP_OP_ATTR_FIELD_FLAGS, UCP_EP_CLOSE_FLAG_FORCE };
        side.serve();
        void *request = side.start_burst(buffer.data, { LONG })[0];
        EXPECT_TRUE(side.sends || eventually([&] {
                        return ucp_worker_progress(side.worker), uct_gpu_rooms_size() > 0;
                    }));
        side.rank.meet();
        log_of([&] {
            side.wait(ucp_ep_close_nbx(side.ep, &force));
            EXPECT_NE(UCS_OK, side.wait(request));
        });
        EXPECT_EQ(0u, uct_gpu_rooms_size());
    });
}

/* The room has to go, and unpinning it waits for the program's work. */
TEST_F(GpuMessages, FailInARoomOnTheHostWhileTheGpuIsBusy)
{
    with_sides({}, [](Side &side) {
        Allocation buffer(side.sends ? Kind::host : Kind::plain, Bytes(CHUNK));
        const ucp_request_param_t force = { UCP_OP_ATTR_FIELD_FLAGS, UCP_EP_CLOSE_FLAG_FORCE };
        side.serve();
        void *request = side.start_burst(buffer.data, { CHUNK / 8 })[0];
        EXPECT_TRUE(side.sends || eventually([&] {
                        return ucp_worker_progress(side.worker), ucp_room_burst(side.worker) > 0;
                    }));
        side.rank.meet();

        enum { WAITING, RELEASED, TIRED };
        std::atomic<int> work = WAITING;
        void (*await_release)(void *) = [](void *state) {
            auto &phase = *static_cast<std::atomic<int> *>(state);
            for (int ms = 0; ms < 10000 && phase == WAITING; ms++)
                usleep(1000);
            phase = TIRED;
        };
        void *stream = nullptr;
        ASSERT_EQ(0, driver_call("cuStreamCreate", &stream, 1u));
        ASSERT_EQ(0, driver_call("cuLaunchHostFunc", stream, await_release, &work));
        log_of([&] {
            side.wait(ucp_ep_close_nbx(side.ep, &force));
            EXPECT_NE(UCS_OK, side.wait(request));
        });
        EXPECT_EQ(WAITING, work.exchange(RELEASED));
        EXPECT_EQ(0, driver_call("cuStreamSynchronize", stream));
        EXPECT_EQ(0, driver_call("cuStreamDestroy_v2", stream));
    });
}
