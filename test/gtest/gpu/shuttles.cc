/* Long messages between host memory and GPU memory, which pass through a room in pieces. */
#include "gpu/side.h"

extern "C" {
#include "ucp/shuttle.h"
}

#include <list>
#include <sys/resource.h>

using namespace test;

/* The parameter says whether the sender is the one with GPU memory. */
class Shuttles : public WithGpu, public testing::WithParamInterface<bool>
{
protected:
    static Kind kind_at(const Side &side)
    {
        return side.sends == GetParam() ? Kind::plain : Kind::host;
    }
};

INSTANTIATE_TEST_SUITE_P(, Shuttles, testing::Bool(),
                         [](const auto &from_gpu) { return from_gpu.param ? "FromGpu" : "ToGpu"; });

TEST_P(Shuttles, CarryAllOfABurstThatNoRoomWouldHold)
{
    with_sides({}, [](Side &side) {
        const std::vector<size_t> lengths = { LONG,          2 * UCP_SHUTTLE_PIECE,
                                              9 * CHUNK + 1, UCP_SHUTTLE_PIECE + 1,
                                              LONG,          LONG };
        const size_t total = std::reduce(lengths.begin(), lengths.end());
        for (bool is_early : { false, true }) {
            const Bytes expected = pattern(total, is_early);
            Allocation buffer(kind_at(side), side.sends ? expected : Bytes(total));
            const uint64_t before = side.direct_bytes();
            side.wait_all(side.start_burst(buffer.data, lengths, is_early));
            EXPECT_TRUE(same_bytes(expected, buffer.read()));
            EXPECT_EQ(side.sends ? total : 0, side.direct_bytes() - before);
        }
    });
}

/* Each further worker of the sender offers a message, and makes no progress until the first
 * worker's has arrived. Gives the bytes of that one which this side has written to a seat. */
static uint64_t pass_stalled_senders(Side &side, Kind kind, size_t stalled)
{
    const Bytes expected = pattern((stalled + 1) * LONG, 1);
    Allocation buffer(kind, side.sends ? expected : Bytes(expected.size()));
    ucp_address_t *address;
    size_t length;
    EXPECT_OK(ucp_worker_get_address(side.worker, &address, &length));
    Bytes theirs = side.swap(address, length);
    ucp_worker_release_address(side.worker, address);
    const ucp_ep_params_t to = { UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                 reinterpret_cast<ucp_address_t *>(theirs.data()) };
    std::list<Side> others;
    std::vector<void *> requests;
    for (size_t i = 0; i < stalled; i++) {
        Side &made = others.emplace_back(side.rank), &other = side.sends ? made : side;
        if (side.sends) {
            EXPECT_OK(ucp_ep_create(other.worker, &to, &other.ep));
        }
        requests.push_back(other.start(buffer.data + i * LONG, LONG));
        other.serve(2);
        side.rank.meet();
    }

    EXPECT_OK(side.wait(side.start(buffer.data + stalled * LONG, LONG)));
    auto other = others.begin();
    for (void *request : requests)
        EXPECT_OK((side.sends ? *other++ : side).wait(request));
    EXPECT_TRUE(same_bytes(expected, buffer.read()));
    return side.direct_bytes();
}

TEST_P(Shuttles, WaitForNoOtherSender)
{
    with_sides({}, [](Side &side) {
        EXPECT_EQ(side.sends ? LONG : 0, pass_stalled_senders(side, kind_at(side), 1));
    });
}

TEST_P(Shuttles, GoInMessagesIfOtherSendersHoldAllSeats)
{
    with_sides({}, [](Side &side) { EXPECT_EQ(0u, pass_stalled_senders(side, kind_at(side), 4)); });
}

TEST_P(Shuttles, GoInMessagesIfTheSenderHasNoDescriptorForTheRoom)
{
    if (!getenv("SIMGPU_COUNT"))
        GTEST_SKIP() << "only the simulated driver is sure to need no further descriptor";
    with_sides({}, [](Side &side) {
        const Bytes expected = pattern(LONG, 1);
        Allocation buffer(kind_at(side), side.sends ? expected : Bytes(LONG));
        rlimit usual;
        getrlimit(RLIMIT_NOFILE, &usual);
        const rlimit none = { 0, usual.rlim_max };
        side.serve();
        side.rank.meet();
        log_of([&] {
            setrlimit(RLIMIT_NOFILE, side.sends ? &none : &usual);
            EXPECT_OK(side.wait(side.start(buffer.data, LONG)));
            setrlimit(RLIMIT_NOFILE, &usual);
        });
        EXPECT_TRUE(same_bytes(expected, buffer.read()));
        EXPECT_EQ(0u, side.direct_bytes());
    });
}

/* The first GPU buffer runs past the end of its allocation, in its third piece. */
TEST_P(Shuttles, FailOnBothSidesAndLeaveTheirSeatToTheNext)
{
    if (!getenv("SIMGPU_COUNT"))
        GTEST_SKIP() << "only the simulated driver is sure to refuse such a copy";
    with_sides({}, [](Side &side) {
        const size_t size = 4 * CHUNK, good = 2 * UCP_SHUTTLE_PIECE + 1;
        const Bytes sent = pattern(size, 1);
        Allocation buffer(kind_at(side), side.sends ? sent : Bytes(size));
        log_of([&] {
            void *bad =
                side.start(buffer.data + size - (kind_at(side) == Kind::host ? LONG : good), LONG);
            void *next = side.start(buffer.data, LONG);
            EXPECT_EQ(UCS_ERR_IO_ERROR, side.wait(bad));
            EXPECT_OK(side.wait(next));
        });
        const Bytes got = buffer.read();
        EXPECT_TRUE(std::equal(sent.begin(), sent.begin() + LONG, got.begin()));
    });
}

TEST_P(Shuttles, EndWithTheirEndpointWhileTheyWaitForASeat)
{
    with_sides({}, [](Side &side) {
        Allocation buffer(kind_at(side), Bytes(3 * LONG));
        const ucp_request_param_t force = { UCP_OP_ATTR_FIELD_FLAGS, UCP_EP_CLOSE_FLAG_FORCE };
        side.serve();
        auto requests = side.start_burst(buffer.data, { LONG, LONG, LONG });
        side.serve(2);
        side.rank.meet();
        log_of([&] {
            side.wait(ucp_ep_close_nbx(side.ep, &force));
            for (void *request : requests) {
                ucs_status_t status = side.wait(request);
                EXPECT_TRUE(status != UCS_OK && status != UCS_INPROGRESS);
            }
        });
    });
}

/* Each side sends and receives at once, whole buffers and iovs, and truncates some. */
static void pass_mixed(Side &side, Kind kind)
{
    const size_t count = 12, step = 3 * UCP_SHUTTLE_PIECE;
    const Bytes sent = pattern(count * step, 1);
    Allocation from(kind, sent), to(kind, Bytes(sent.size()));
    Bytes expected(sent.size());
    ucp_request_param_t as_iov = { UCP_OP_ATTR_FIELD_DATATYPE };
    as_iov.datatype = UCP_DATATYPE_IOV;
    ucp_dt_iov_t iovs[count][3];
    std::vector<void *> sends, receives;
    for (size_t i = 0; i < count; i++) {
        const size_t length = step - i * 120001;
        uint8_t *data = from.data + i * step;
        iovs[i][0] = {};
        iovs[i][1] = { data, length / 3 };
        iovs[i][2] = { data + length / 3, length - length / 3 };
        sends.push_back(i % 2 ? ucp_tag_send_nbx(side.ep, iovs[i], 3, 1, &as_iov)
                              : ucp_tag_send_nbx(side.ep, data, length, 1, &PLAIN));
        receives.push_back(ucp_tag_recv_nbx(side.worker, to.data + i * step, i % 5 == 2 ? 0 : step,
                                            1, ~0ul, &PLAIN));
        if (i % 5 != 2)
            std::copy_n(&sent[i * step], length, &expected[i * step]);
    }
    for (size_t i = 0; i < count; i++)
        EXPECT_EQ(i % 5 == 2 ? UCS_ERR_MESSAGE_TRUNCATED : UCS_OK, side.wait(receives[i]));
    side.wait_all(sends);
    EXPECT_TRUE(same_bytes(expected, to.read()));
}

TEST_P(Shuttles, CarryMixedTrafficBothWays)
{
    with_sides({}, [](Side &side) { pass_mixed(side, kind_at(side)); });
}

TEST_P(Shuttles, CarryItBetweenThreadsToo)
{
    with_sides(
        {}, [](Side &side) { pass_mixed(side, kind_at(side)); }, As::threads);
}
