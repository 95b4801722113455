/* A growing, intrusive multimap from 64-bit keys. Nodes of equal key are found oldest first.
 * A zeroed table is empty. Not thread-safe. */
#ifndef UCS_HASH_H
#define UCS_HASH_H

#include "ucs/list.h"

typedef struct ucs_hash_node {
    ucs_list_t link;
    uint64_t key;
} ucs_hash_node_t;

typedef struct ucs_hash {
    ucs_list_t *buckets;
    size_t count;
    unsigned bits;
} ucs_hash_t;

/* Fibonacci hashing. The fold first brings down the high half, where MPI keeps its tag. */
UCS_INLINE ucs_list_t *ucs_hash_bucket(const ucs_hash_t *hash, uint64_t key)
{
    return &hash->buckets[(key ^ key >> 32) * 0x9e3779b97f4a7c15ull >> (64 - hash->bits)];
}

/* Without memory the table stays as it is, only slower. */
void ucs_hash_grow(ucs_hash_t *hash);

/* Fails only if the table's first buckets cannot be allocated. */
UCS_INLINE ucs_status_t ucs_hash_add(ucs_hash_t *hash, ucs_hash_node_t *node, uint64_t key)
{
    if (ucs_unlikely(!hash->buckets || hash->count >> hash->bits)) {
        ucs_hash_grow(hash);
        if (!hash->buckets)
            return UCS_ERR_NO_MEMORY;
    }
    node->key = key;
    ucs_list_append(ucs_hash_bucket(hash, key), &node->link);
    hash->count++;
    return UCS_OK;
}

UCS_INLINE ucs_hash_node_t *ucs_hash_find(const ucs_hash_t *hash, uint64_t key)
{
    if (!hash->count)
        return NULL;
    const ucs_list_t *bucket = ucs_hash_bucket(hash, key);
    ucs_list_for_each (link, bucket) {
        ucs_hash_node_t *node = ucs_container_of(link, ucs_hash_node_t, link);
        if (node->key == key)
            return node;
    }
    return NULL;
}

UCS_INLINE void ucs_hash_remove(ucs_hash_t *hash, ucs_hash_node_t *node)
{
    ucs_list_remove(&node->link);
    hash->count--;
}

/* Forgets the nodes, and leaves the table empty and usable. */
void ucs_hash_close(ucs_hash_t *hash);

#endif
