/* A worker's own memory for data: the packer's, and that of stored messages. */
#include "ucp/job.h"

extern "C" {
#include "ucp/worker.h"
}

using namespace test;

/* Runs one period of packs that take so many nanoseconds a byte, and counts the gathered ones. */
static int gathered_in_period(ucp_packer_t &packer, double direct, double gathered)
{
    int count = 0;

    for (int i = 0; i < UCP_PACKER_PERIOD; i++) {
        const bool gathers = ucp_packer_gathers(&packer);
        count += gathers;
        ucp_packer_count(&packer, !ucp_packer_is_timed(&packer) ? 0 : gathers ? gathered : direct);
    }
    return count;
}

TEST(Packer, TakesTheQuickerWayAndKeepsTryingTheOther)
{
    ucp_packer_t packer = {};

    EXPECT_EQ(UCP_PACKER_PERIOD - 1, gathered_in_period(packer, 0.15, 0.05));
    EXPECT_FALSE(packer.is_bulk);
    for (int period = 0; period < 3; period++) {
        EXPECT_EQ(1, gathered_in_period(packer, 0.06, 0.08));
        EXPECT_TRUE(packer.is_bulk);
    }
    EXPECT_EQ(1, gathered_in_period(packer, 0.5, 0.6));
    EXPECT_FALSE(packer.is_bulk);
    EXPECT_EQ(UCP_PACKER_PERIOD - 1, gathered_in_period(packer, 0.15, 0.05));
}

TEST(Packer, GivesTheSameBytesEitherWay)
{
    const Bytes contents = pattern(6000, 1);
    Buffer buffer(contents, UCS_MEMORY_TYPE_HOST, Layout::Generic);
    ucp_iter_t data;

    ucp_iter_open_generic(&data, buffer.datatype, buffer.data, buffer.length, true);
    for (bool is_direct : { false, true }) {
        Bytes room(contents.size()), unused(contents.size());
        ucp_packer_t packer = { reinterpret_cast<char *>(unused.data()), UCP_PACKER_PERIOD - 1 };
        size_t length = room.size();
        packer.is_direct = is_direct;
        EXPECT_OK(ucp_packer_pack(&packer, &data, 0, room.data(), &length, false));
        EXPECT_TRUE(room == contents);
        EXPECT_EQ(!is_direct, unused == contents);
    }
    ucp_iter_close(&data);
}

TEST(Packer, BypassesTheCachesWithPlainDataAtAnyAlignment)
{
    const Bytes contents = pattern(3000, 2);
    ucp_packer_t packer = {};
    ucp_iter_t data;

    ucp_iter_open_host(&data, contents.data(), contents.size());
    for (size_t shift = 0; shift < UCS_CACHE_LINE; shift++) {
        size_t length = UCS_LEAST_OVERWRITE + 7 * shift;
        Bytes room(contents.size()), expected = room;
        std::copy_n(&contents[3 * shift], length, &expected[shift]);
        packer.packs = UCP_PACKER_PERIOD - 1;
        EXPECT_OK(ucp_packer_pack(&packer, &data, 3 * shift, &room[shift], &length, true));
        EXPECT_TRUE(room == expected) << shift;
    }
    ucp_packer_close(&packer);
}

TEST(Shelves, ForLongMessagesTogetherStopGrowingAt8MiB)
{
    ucp_shelves_t shelves;
    size_t bytes = 0;
    void *last = nullptr;

    ucp_shelves_open(&shelves);
    for (size_t size = 4096; bytes < 64 << 20; size = size == 4096 ? 65536 : 4096) {
        ucs_pool_t *pool = ucp_shelf_for(&shelves, size);
        if (!pool)
            break;
        ASSERT_EQ(size, pool->object_size);
        last = ucs_pool_get(pool);
        bytes += size;
    }
    EXPECT_GT(bytes, 7u << 20);
    EXPECT_GE(shelves.long_bytes, 8u << 20);
    EXPECT_LT(shelves.long_bytes, 9u << 20);
    EXPECT_EQ(nullptr, ucp_shelf_for(&shelves, 1000));
    EXPECT_NE(nullptr, ucp_shelf_for(&shelves, UCP_SHELF_LEAST));

    ucs_pool_put(last);
    EXPECT_TRUE(ucp_shelf_for(&shelves, 4096) || ucp_shelf_for(&shelves, 65536));
    ucp_shelves_close(&shelves);
}
