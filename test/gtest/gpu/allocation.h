/* Memory of every kind that a CUDA program can get, from the driver's own calls. */
#ifndef TEST_GPU_ALLOCATION_H
#define TEST_GPU_ALLOCATION_H

#include "gpu/support.h"

namespace test
{

constexpr size_t CHUNK = 2 << 20;

/* The last two are virtual memory, in chunks that can be exported and in ones that cannot. */
enum class Kind { host, pinned, plain, managed, pooled, chunks, sealed_chunks };

/* Chunks, where peers can map those. */
inline const Kind SHAREABLE = ON_ROCM ? Kind::plain : Kind::chunks;

/* On the thread's current GPU. */
class Allocation
{
public:
    Allocation(Kind kind, const Bytes &content);
    Allocation(const Allocation &) = delete;
    ~Allocation();

    void write(const Bytes &content);
    /* With the driver's blocking copy, which may return before the data is in place. */
    void write_as_a_program(const Bytes &content) const;
    Bytes read() const;
    /* Frees one chunk, and maps a new one in its place. */
    void renew_chunk(size_t index);

    uint8_t *data = nullptr;
    const size_t size;

private:
    void map_chunk(size_t index);
    void unmap_chunk(size_t index);

    Kind kind_;
    std::vector<uint64_t> chunks_;
};

/* Whether the address is GPU memory in this process, be it a peer's. */
inline bool is_mapped(const void *address)
{
    return ucs_memory_query(address).type != HOST;
}

} // namespace test

#endif
