#include "gpu/allocation.h"

extern "C" {
#include "uct/gpu/gpu.h"
}

#include <algorithm>
#include <memory>
#include <set>
#include <thread>

using namespace test;

static const uct_transport_t &ipc = ON_ROCM ? uct_rocm_ipc : uct_cuda_ipc;

TEST(GpuTransports, OpenOrSayWhyNot)
{
    for (const uct_transport_t *transport : { ON_ROCM ? &uct_rocm_copy : &uct_cuda_copy, &ipc }) {
        uct_md_t *md;
        const char *why = "";
        ucs_status_t status = transport->md_open(nullptr, &md, &why);
        if (!(ucs_memory_types() & UCS_BIT(DEVICE))) {
            EXPECT_EQ(UCS_ERR_NO_DEVICE, status);
            EXPECT_STRNE("", why);
            continue;
        }
        ASSERT_OK(status);
        EXPECT_EQ(UCS_BIT(DEVICE) | (transport->attach ? 0 : UCS_BIT(MANAGED)), md->memory_types);
        transport->md_close(md);
    }
}

namespace
{

class GpuIpc : public WithGpu
{
protected:
    struct Offer {
        uct_region_t region;
        uct_key_t key;
    };

    void SetUp() override
    {
        WithGpu::SetUp();
        const char *why;
        if (!IsSkipped()) {
            ASSERT_OK(ipc.md_open(nullptr, &md, &why));
        }
    }

    void TearDown() override
    {
        if (md)
            ipc.md_close(md);
    }

    /* A registration, for the length of a scope. */
    struct Lent : Offer {
        Lent(uct_md_t *on, void *address, size_t length, bool is_brief = false)
            : Offer{ { address, length, ucs_memory_query(address) } }, md(on)
        {
            region.is_brief = is_brief;
            status = ipc.reg(md, &region, &registration, &key);
        }
        Lent(const Lent &) = delete;
        ~Lent()
        {
            if (status == UCS_OK)
                ipc.dereg(md, registration);
        }
        uct_md_t *md;
        void *registration = nullptr;
        ucs_status_t status;
    };

    static Offer swap_offers(Member &rank, const Lent &mine)
    {
        Offer all[2];
        EXPECT_OK(mine.status);
        rank.gather(static_cast<const Offer *>(&mine), all, sizeof(Offer));
        return all[1 - rank.index];
    }

    /* The status of attaching, after which it detaches. */
    ucs_status_t attach(const Offer &from, ucs_memory_t local,
                        const std::function<void(void *)> &use = nullptr, bool is_kept = false)
    {
        uct_mapping_t mapping = { nullptr, nullptr, is_kept };
        ucs_status_t status = UCS_INPROGRESS;
        eventually([&] {
            sched_yield();
            status = ipc.attach(md, &from.region, &from.key, local, &mapping);
            return status != UCS_INPROGRESS;
        });
        if (status == UCS_OK && use)
            use(mapping.address);
        ipc.detach(&mapping);
        return status;
    }

    /* Uses the peer's memory once and asks to keep it. Gives where it was. */
    void *visit(Member &rank, const Lent &mine)
    {
        void *place = nullptr;
        EXPECT_OK(attach(
            swap_offers(rank, mine), {}, [&](void *remote) { place = remote; }, true));
        rank.meet();
        return place;
    }

    /* Each round frees its memory, so the next is likely to get the same address. */
    void swap_data(Member &rank, Kind kind, unsigned round)
    {
        const size_t length = CHUNK + 100000, offset = 2 * CHUNK - 1001;
        Allocation own(kind, pattern(offset + length, 10 * round + rank.index));
        Buffer got(DEVICE, Bytes(length));
        Lent lent(md, own.data + offset, length);
        Offer other = swap_offers(rank, lent);

        EXPECT_OK(attach(other, got.memory(), [&](void *remote) {
            EXPECT_OK(attach(other, {})); /* a second mapping must not end the first */
            EXPECT_OK(ipc.copy(got.memory(), got.data(), remote, length));
            EXPECT_OK(ipc.copy(got.memory(), remote, "written", 7));
        }));
        rank.meet();
        Bytes theirs = pattern(offset + length, 10 * round + 1 - rank.index);
        EXPECT_TRUE(same_bytes(Bytes(theirs.begin() + offset, theirs.end()), got.read()));
        EXPECT_EQ(0, memcmp("written", own.read().data() + offset, 7));
    }

    void swap_data(As ranks)
    {
        run_ranks(ranks, 2, [&](Member &rank) {
            for (unsigned round = 0; round < 4; round++)
                swap_data(rank, round < 2 ? Kind::plain : SHAREABLE, round);
        });
    }

    static bool goes_away(const void *place)
    {
        return eventually([&] { return usleep(1000), !is_mapped(place); });
    }

    uct_md_t *md = nullptr;
};

} // namespace

TEST_F(GpuIpc, ReachesAnotherProcess)
{
    swap_data(As::processes);
}

TEST_F(GpuIpc, ReachesAnotherThread)
{
    swap_data(As::threads);
}

TEST_F(GpuIpc, DeclinesWhatCannotBeExported)
{
    ASSERT_OK(ucs_gpu_select(DEVICE, 0));
    EXPECT_EQ("", log_of([&] {
                  for (Kind kind : { Kind::managed, Kind::pooled, Kind::sealed_chunks })
                      EXPECT_EQ(UCS_ERR_UNSUPPORTED,
                                Lent(md, Allocation(kind, Bytes(4096)).data, 4096).status);
                  for (Kind kind : { Kind::plain, Kind::chunks })
                      EXPECT_EQ(UCS_ERR_UNSUPPORTED,
                                Lent(md, Allocation(kind, Bytes(4096)).data, 1ul << 30).status);
              }));
}

TEST_F(GpuIpc, KeepsAnAllocationOnlyWhileItIsRegistered)
{
    run_ranks(As::processes, 2, [&](Member &rank) {
        Allocation own(Kind::plain, Bytes(CHUNK));
        EXPECT_FALSE(is_mapped(visit(rank, Lent(md, own.data, 64, true))));
        rank.meet();

        auto registered = std::make_unique<Lent>(md, own.data, 64);
        void *place = visit(rank, Lent(md, own.data + 64, 64, true));
        EXPECT_TRUE(is_mapped(place));
        rank.meet();
        registered.reset();
        rank.meet();
        EXPECT_FALSE(is_mapped(place)) << "the owner may free it by now";
    });
}

TEST_F(GpuIpc, KeepsChunksUntilOneIsFreed)
{
    if (ON_ROCM)
        GTEST_SKIP() << "ROCm's virtual memory is not mapped";
    run_ranks(As::processes, 2, [&](Member &rank) {
        Allocation own(Kind::chunks, Bytes(3 * CHUNK));
        void *place = visit(rank, Lent(md, own.data, own.size, true));
        EXPECT_EQ(static_cast<char *>(place) + CHUNK,
                  visit(rank, Lent(md, own.data + CHUNK, 8, true)));
        EXPECT_TRUE(is_mapped(place));
        rank.meet();
        own.renew_chunk(1);
        EXPECT_TRUE(goes_away(place));
    });
}

TEST_F(GpuIpc, KeepsABoundedNumber)
{
    if (ON_ROCM)
        GTEST_SKIP() << "ROCm's virtual memory is not mapped";
    run_ranks(As::processes, 2, [&](Member &rank) {
        const size_t count = 70, bound = 64;
        Allocation own(Kind::chunks, Bytes(count * CHUNK));
        std::vector<std::unique_ptr<Lent>> lent;
        std::set<void *> places;
        for (size_t i = 0; i < count; i++) {
            lent.push_back(std::make_unique<Lent>(md, own.data + i * CHUNK, 8));
            places.insert(visit(rank, *lent.back()));
        }
        EXPECT_TRUE(eventually(
            [&] { return std::count_if(places.begin(), places.end(), is_mapped) == bound; }));
        rank.meet();
    });
}

TEST_F(GpuIpc, DropsWhatADeadOwnerLent)
{
    run_ranks(As::processes, 2, [&](Member &rank) {
        Allocation plain(Kind::plain, Bytes(CHUNK)), chunks(SHAREABLE, Bytes(CHUNK));
        Lent first(md, plain.data, 8), second(md, chunks.data, 8);
        void *places[] = { visit(rank, first), visit(rank, second) };
        EXPECT_TRUE(is_mapped(places[0]) && is_mapped(places[1]));
        rank.meet();
        EXPECT_TRUE(rank.index || (goes_away(places[0]) && goes_away(places[1])));
        /* Rank 0 frees nothing either: the other's death may show before it has closed all. */
        _exit(HasFailure());
    });
}

TEST_F(GpuIpc, PicksNoGpuForAThreadThatHasNone)
{
    if (ON_ROCM)
        GTEST_SKIP() << "in HIP, every thread has one";
    Buffer buffer(DEVICE, Bytes(4096));
    Lent made(md, buffer.data(), 4096);
    ASSERT_OK(made.status);
    std::thread([&] { EXPECT_EQ(UCS_ERR_UNSUPPORTED, attach(made, {})); }).join();
}

TEST_F(GpuIpc, RefusesAFalseKey)
{
    Buffer buffer(DEVICE, Bytes(4096));
    Lent made(md, buffer.data(), 4096);
    ASSERT_OK(made.status);
    Offer too_long = { made.region, made.key }, before = too_long, cut = too_long;
    too_long.region.length = 1ul << 30;
    before.region.address = buffer.data() - 1;
    cut.key.length--;
    for (const Offer &bad : { too_long, before, cut })
        EXPECT_CONTAINS(
            log_of([&] { EXPECT_EQ(UCS_ERR_INVALID_PARAM, attach(bad, buffer.memory())); }),
            "a peer's");
}
