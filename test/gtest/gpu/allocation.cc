#include "gpu/allocation.h"

namespace test
{

namespace
{

constexpr void *DEFAULT_STREAM = nullptr;

/* The driver's CUmemLocation, CUmemAllocationProp and CUmemAccessDesc. */
struct Location {
    int on_device = 1, ordinal = 0;
    Location() { EXPECT_EQ(0, driver_call("cuCtxGetDevice", &ordinal)); }
};
struct Properties {
    int pinned, as_descriptor;
    Location location = {};
    uint64_t rest[2] = {};
};
struct Access {
    Location location;
    int read_write = 3;
};

} // namespace

Allocation::Allocation(Kind kind, const Bytes &content) : size(content.size()), kind_(kind)
{
    int error = 0;
    if (kind == Kind::host) {
        data = new uint8_t[size];
    } else if (kind == Kind::pinned) {
        error = driver_call("cuMemAllocHost_v2", &data, size);
    } else if (kind == Kind::plain) {
        error = driver_call("cuMemAlloc_v2", &data, size);
    } else if (kind == Kind::managed) {
        error = driver_call("cuMemAllocManaged", &data, size, 1);
    } else if (kind == Kind::pooled) {
        error = driver_call("cuMemAllocAsync", &data, size, DEFAULT_STREAM);
        EXPECT_EQ(0, driver_call("cuStreamSynchronize", DEFAULT_STREAM));
    } else {
        chunks_.resize((size + CHUNK - 1) / CHUNK);
        error = driver_call("cuMemAddressReserve", &data, chunks_.size() * CHUNK, 0ul, 0ul, 0ul);
        for (size_t i = 0; i < chunks_.size(); i++)
            map_chunk(i);
    }
    EXPECT_EQ(0, error);
    write(content);
}

Allocation::~Allocation()
{
    int error = 0;
    if (kind_ == Kind::host) {
        delete[] data;
    } else if (kind_ == Kind::pinned) {
        error = driver_call("cuMemFreeHost", data);
    } else if (chunks_.empty()) {
        error = driver_call("cuMemFree_v2", data);
    } else {
        for (size_t i = 0; i < chunks_.size(); i++)
            unmap_chunk(i);
        error = driver_call("cuMemAddressFree", data, chunks_.size() * CHUNK);
    }
    EXPECT_EQ(0, error);
}

void Allocation::map_chunk(size_t index)
{
    const Properties properties = { 1, kind_ == Kind::chunks };
    const Access access;
    EXPECT_EQ(0, driver_call("cuMemCreate", &chunks_[index], CHUNK, &properties, 0ul));
    EXPECT_EQ(0, driver_call("cuMemMap", data + index * CHUNK, CHUNK, 0ul, chunks_[index], 0ul));
    EXPECT_EQ(0, driver_call("cuMemSetAccess", data + index * CHUNK, CHUNK, &access, 1ul));
}

void Allocation::unmap_chunk(size_t index)
{
    EXPECT_EQ(0, driver_call("cuMemUnmap", data + index * CHUNK, CHUNK));
    EXPECT_EQ(0, driver_call("cuMemRelease", chunks_[index]));
}

void Allocation::renew_chunk(size_t index)
{
    unmap_chunk(index);
    map_chunk(index);
}

void Allocation::write(const Bytes &content)
{
    EXPECT_OK(ucs_memory_copy(ucs_memory_query(data), data, content.data(), content.size()));
}

void Allocation::write_as_a_program(const Bytes &content) const
{
    EXPECT_EQ(0, driver_call("cuMemcpyHtoD_v2", data, content.data(), content.size()));
}

Bytes Allocation::read() const
{
    Bytes content(size);
    EXPECT_OK(ucs_memory_copy(ucs_memory_query(data), content.data(), data, size));
    return content;
}

} // namespace test
