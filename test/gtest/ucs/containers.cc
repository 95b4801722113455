/* The services that need no other process or thread: statuses, pools, maps and strings. */
#include "common/test.h"

extern "C" {
#include "ucs/hash.h"
#include "ucs/idmap.h"
#include "ucs/pool.h"
#include "ucs/settings.h"
#include "ucs/strbuf.h"
}

#include <deque>
#include <map>
#include <random>
#include <set>

TEST(Status, EachHasItsOwnText)
{
    std::set<std::string> texts = { ucs_status_string(UCS_ERR_ENDPOINT_TIMEOUT) };
    for (int status = UCS_INPROGRESS; status >= UCS_ERR_CONNECTION_RESET; status--)
        EXPECT_TRUE(texts.insert(ucs_status_string(ucs_status_t(status))).second) << status;
    EXPECT_EQ(0u, texts.count("Unknown error"));
    for (int status : { 2, 127, -26, -100, -128 })
        EXPECT_STREQ("Unknown error", ucs_status_string(ucs_status_t(status)));
}

TEST(Status, ErrnoIsNeverSuccess)
{
    for (int error = 0; error < 200; error++)
        EXPECT_LT(ucs_status_from_errno(error), UCS_OK) << error;
    EXPECT_EQ(UCS_ERR_NO_RESOURCE, ucs_status_from_errno(EAGAIN));
    EXPECT_EQ(UCS_ERR_CONNECTION_RESET, ucs_status_from_errno(EPIPE));
    EXPECT_EQ(UCS_ERR_UNREACHABLE, ucs_status_from_errno(ECONNREFUSED));
}

TEST(Copy, MovesExactlyItsLength)
{
    const auto from = test::pattern(40, 1);
    for (size_t length = 0; length < from.size(); length++) {
        std::vector<uint8_t> to(from.size()), expected(from.begin(), from.begin() + length);
        expected.resize(from.size());
        ucs_copy(to.data(), from.data(), length);
        EXPECT_EQ(expected, to) << length;
    }
}

TEST(Pool, ObjectsAreAlignedAndApart)
{
    for (size_t size : { 1, 16, 17, 200, 300000 }) {
        ucs_pool_t pool;
        ucs_pool_open(&pool, size, nullptr, nullptr);
        std::set<uintptr_t> objects;
        const size_t count = size > 1000 ? 5 : 3000;
        for (size_t i = 0; i < count; i++)
            objects.insert(uintptr_t(memset(ucs_pool_get(&pool), 0xff, size)));
        uintptr_t end = 0;
        for (uintptr_t object : objects) {
            EXPECT_EQ(0u, object % 16);
            EXPECT_GE(object, end);
            end = object + size;
        }
        ucs_pool_put(reinterpret_cast<void *>(*objects.begin()));
        EXPECT_EQ(count - 1, ucs_pool_close(&pool));
    }
}

TEST(Pool, HooksRunOnceAndContentsSurvive)
{
    static std::set<void *> alive;
    ucs_pool_t pool;
    ucs_pool_open(
        &pool, 64, [](ucs_pool_t *, void *object) { EXPECT_TRUE(alive.insert(object).second); },
        [](ucs_pool_t *, void *object) { EXPECT_EQ(1u, alive.erase(object)); });
    EXPECT_TRUE(alive.empty());

    const auto bytes = test::pattern(64, 2);
    void *object = memcpy(ucs_pool_get(&pool), bytes.data(), 64);
    ucs_pool_put(object);
    ASSERT_EQ(object, ucs_pool_get(&pool));
    EXPECT_EQ(0, memcmp(object, bytes.data(), 64));
    for (int i = 0; i < 99; i++)
        EXPECT_EQ(1u, alive.count(ucs_pool_get(&pool)));
    EXPECT_EQ(100u, ucs_pool_close(&pool));
    EXPECT_TRUE(alive.empty());
}

TEST(Pool, StartsWithinAPageAndThenDoubles)
{
    ucs_pool_t pool;
    ucs_pool_open(&pool, 1500, nullptr, nullptr);
    for (size_t added : { 2, 4, 8, 16 })
        EXPECT_EQ(added, ucs_pool_grow(&pool));
    EXPECT_EQ(0u, ucs_pool_close(&pool));
}

TEST(Pool, RefusesAnImpossibleSizeAndClosesWhenZeroed)
{
    ucs_pool_t pool = {};
    EXPECT_EQ(0u, ucs_pool_close(&pool));
    ucs_pool_open(&pool, SIZE_MAX - 8, nullptr, nullptr);
    EXPECT_EQ(nullptr, ucs_pool_get(&pool));
}

TEST(Idmap, FindsOnlyLiveIds)
{
    ucs_idmap_t map = {};
    EXPECT_EQ(nullptr, ucs_idmap_find(&map, 0));
    std::mt19937_64 random(1);
    std::vector<char> objects(5000);
    std::map<uint64_t, void *> live;
    std::set<uint64_t> dead;
    for (char &object : objects) {
        uint64_t id = ucs_idmap_add(&map, &object);
        ASSERT_TRUE(id && !dead.count(id) && live.emplace(id, &object).second);
        if (random() % 3 == 0) {
            uint64_t victim = std::next(live.begin(), random() % 5 % live.size())->first;
            ucs_idmap_remove(&map, victim);
            ucs_idmap_remove(&map, victim);
            live.erase(victim);
            dead.insert(victim);
        }
    }
    for (uint64_t id : dead) {
        EXPECT_EQ(nullptr, ucs_idmap_find(&map, id));
        ucs_idmap_remove(&map, id);
    }
    for (auto [id, object] : live) {
        EXPECT_EQ(object, ucs_idmap_find(&map, id));
        EXPECT_EQ(nullptr, ucs_idmap_find(&map, id ^ 1ull << 40));
        EXPECT_EQ(nullptr, ucs_idmap_find(&map, id ^ 1ull << 31));
    }
    EXPECT_LT(map.capacity, objects.size()) << "slots are used again";
    ucs_idmap_close(&map);
}

TEST(Idmap, GenerationSkipsZero)
{
    ucs_idmap_t map = {};
    char object;
    for (int i = 0; i < 16; i++)
        ucs_idmap_add(&map, &object);
    map.seed = UINT32_MAX;
    uint64_t id = ucs_idmap_add(&map, &object);
    EXPECT_EQ(1u, id >> 32);
    EXPECT_EQ(&object, ucs_idmap_find(&map, id));
    ucs_idmap_close(&map);
}

TEST(Hash, EqualKeysStayInOrderAsItGrows)
{
    ucs_hash_t hash = {};
    EXPECT_EQ(nullptr, ucs_hash_find(&hash, 0));
    std::mt19937_64 random(2);
    std::vector<ucs_hash_node_t> nodes(20000);
    std::map<uint64_t, std::deque<ucs_hash_node_t *>> model;
    for (auto &node : nodes) {
        uint64_t key = random() % 700 << 40;
        ASSERT_OK(ucs_hash_add(&hash, &node, key));
        model[key].push_back(&node);
    }
    EXPECT_EQ(nullptr, ucs_hash_find(&hash, 1));
    for (auto &[key, queue] : model) {
        for (ucs_hash_node_t *node : queue) {
            ASSERT_EQ(node, ucs_hash_find(&hash, key));
            ucs_hash_remove(&hash, node);
        }
        EXPECT_EQ(nullptr, ucs_hash_find(&hash, key));
    }
    EXPECT_EQ(0u, hash.count);
    ucs_hash_close(&hash);
}

TEST(Hash, SpreadsCountersAtAnyPositionInTheKey)
{
    std::vector<ucs_hash_node_t> nodes(4096);
    for (int shift = 0; shift <= 52; shift++) {
        ucs_hash_t hash = {};
        for (size_t i = 0; i < nodes.size(); i++)
            ASSERT_OK(ucs_hash_add(&hash, &nodes[i], uint64_t(i) << shift));
        size_t longest = 0;
        for (size_t i = 0; i < 1ull << hash.bits; i++) {
            size_t length = 0;
            ucs_list_for_each (link, &hash.buckets[i])
                longest = std::max(longest, ++length);
        }
        EXPECT_LE(longest, 12u) << shift;
        ucs_hash_close(&hash);
    }
}

TEST(Strbuf, Grows)
{
    ucs_strbuf_t buffer = {};
    std::string expected;
    for (int i = 0; i < 300; i++) {
        ASSERT_EQ(expected, ucs_strbuf_text(&buffer));
        ucs_strbuf_add(&buffer, "%*s", i, "");
        ucs_strbuf_add(&buffer, "%d", i);
        expected += std::string(i, ' ') + std::to_string(i);
    }
    EXPECT_EQ(expected.size(), buffer.length);
    ucs_strbuf_free(&buffer);
    EXPECT_STREQ("", ucs_strbuf_text(&buffer));
}

TEST(Strbuf, SizesLoseNothing)
{
    const std::pair<size_t, const char *> cases[] = {
        { 0, "0" },
        { 1025, "1025" },
        { 8192, "8K" },
        { 1536 << 10, "1536K" },
        { 2 << 20, "2M" },
        { 1ull << 50, "1024T" },
        { UCS_SIZE_INF, "inf" },
        { UCS_SIZE_AUTO, "auto" },
    };
    for (auto [size, text] : cases) {
        ucs_strbuf_t buffer = {};
        ucs_strbuf_add_size(&buffer, size);
        EXPECT_STREQ(text, ucs_strbuf_text(&buffer));
        size_t parsed = 1;
        EXPECT_TRUE(ucs_parse_size(text, &parsed));
        EXPECT_EQ(size, parsed);
        ucs_strbuf_free(&buffer);
    }
}
