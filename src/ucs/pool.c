#include "ucs/pool.h"

#include <stdlib.h>

enum {
    ALIGNMENT = 16,
    FIRST_CHUNK_OBJECTS = 8,
    FIRST_CHUNK_BYTES = 4096,
    MAX_CHUNK_BYTES = 256 * 1024
};

typedef struct ucs_pool_chunk {
    struct ucs_pool_chunk *next;
    size_t count;
    _Alignas(ALIGNMENT) char slots[];
} ucs_pool_chunk_t;

static size_t slot_size(const ucs_pool_t *pool)
{
    return sizeof(ucs_pool_header_t) + ucs_align_up(pool->object_size, ALIGNMENT);
}

static ucs_pool_header_t *slot_at(const ucs_pool_t *pool, ucs_pool_chunk_t *chunk, size_t index)
{
    return (ucs_pool_header_t *)(chunk->slots + index * slot_size(pool));
}

void ucs_pool_open(ucs_pool_t *pool, size_t object_size, ucs_pool_hook_t init,
                   ucs_pool_hook_t cleanup)
{
    *pool = (ucs_pool_t){ .object_size = object_size, .init = init, .cleanup = cleanup };
}

size_t ucs_pool_grow(ucs_pool_t *pool)
{
    if (pool->object_size > PTRDIFF_MAX / 2)
        return 0;
    /* Each page of a chunk is touched at once, and many pools never hold more than one object. */
    size_t most =
        ucs_max((pool->chunks ? MAX_CHUNK_BYTES : FIRST_CHUNK_BYTES) / slot_size(pool), 1);
    size_t count = ucs_min(pool->chunks ? 2 * pool->chunks->count : FIRST_CHUNK_OBJECTS, most);
    ucs_pool_chunk_t *chunk = malloc(sizeof *chunk + count * slot_size(pool));
    if (!chunk)
        return 0;
    chunk->next = pool->chunks;
    chunk->count = count;
    pool->chunks = chunk;

    /* Backwards, so that objects are handed out in the order of their addresses. */
    while (count--) {
        ucs_pool_header_t *header = slot_at(pool, chunk, count);
        header->pool = pool;
        if (pool->init)
            pool->init(pool, header + 1);
        ucs_pool_put(header + 1);
    }
    return chunk->count;
}

size_t ucs_pool_close(ucs_pool_t *pool)
{
    size_t idle = 0, total = 0;
    for (const ucs_pool_header_t *header = pool->free; header; header = header->next)
        idle++;
    while (pool->chunks) {
        ucs_pool_chunk_t *chunk = pool->chunks;
        for (size_t i = 0; pool->cleanup && i < chunk->count; i++)
            pool->cleanup(pool, slot_at(pool, chunk, i) + 1);
        total += chunk->count;
        pool->chunks = chunk->next;
        free(chunk);
    }
    pool->free = NULL;
    return total - idle;
}
