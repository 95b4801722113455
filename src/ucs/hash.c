#include "ucs/hash.h"

#include <stdlib.h>

enum { FIRST_BITS = 4 };

static size_t bucket_count(const ucs_hash_t *hash)
{
    return hash->buckets ? (size_t)1 << hash->bits : 0;
}

void ucs_hash_grow(ucs_hash_t *hash)
{
    ucs_hash_t grown = { .count = hash->count,
                         .bits = hash->buckets ? hash->bits + 1 : FIRST_BITS };
    grown.buckets = malloc(sizeof *grown.buckets << grown.bits);
    if (!grown.buckets)
        return;
    size_t left = bucket_count(&grown);
    do
        ucs_list_init(&grown.buckets[--left]);
    while (left);
    for (size_t i = 0; i < bucket_count(hash); i++)
        ucs_list_for_each_safe (link, &hash->buckets[i]) {
            uint64_t key = ucs_container_of(link, ucs_hash_node_t, link)->key;
            ucs_list_append(ucs_hash_bucket(&grown, key), link);
        }
    free(hash->buckets);
    *hash = grown;
}

void ucs_hash_close(ucs_hash_t *hash)
{
    free(hash->buckets);
    *hash = (ucs_hash_t){ 0 };
}
