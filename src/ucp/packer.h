/* Packs data into a ring either directly, or by gathering it and then making one special copy.
 *
 * A quick ring is quick only for long copies, so many short pieces may cross three times as fast if
 * gathered. Between cores that share no cache, a copy that bypasses the caches is twice as fast.
 * With long pieces, or a shared cache, either would lose. So now and then two packs in a row are
 * timed, one each way. */
#ifndef UCP_PACKER_H
#define UCP_PACKER_H

#include "ucp/datatype.h"

#define UCP_GATHERED_FRAGMENT 8192
#define UCP_MOST_LONE_IN_CACHE 24576
#define UCP_PACKER_PERIOD 64 /* packs, of which the first two are timed */

/* A worker's. Zeroed, it is ready. */
typedef struct ucp_packer {
    char *gathered; /* NULL until first needed */
    unsigned packs;
    double byte_time; /* nanoseconds, of the first of the two */
    bool is_direct;   /* gathering does not pay */
    bool is_bulk;     /* and the data is quick to pack, as long pieces are */
} ucp_packer_t;

/* Whether the next pack is gathered. */
UCS_INLINE bool ucp_packer_gathers(const ucp_packer_t *packer)
{
    return packer->is_direct == (packer->packs % UCP_PACKER_PERIOD == 1);
}

UCS_INLINE bool ucp_packer_is_timed(const ucp_packer_t *packer)
{
    return packer->packs % UCP_PACKER_PERIOD < 2;
}

/* Counts a pack. `byte_time` is what a byte of it took, if it was timed. */
void ucp_packer_count(ucp_packer_t *packer, double byte_time);

void ucp_packer_close(ucp_packer_t *packer);

/* ucp_iter_pack() of at least UCS_LEAST_OVERWRITE bytes, by the quicker way. The special copy is
 * ucs_cache_bypass() or else ucs_cache_overwrite(). */
ucs_status_t ucp_packer_pack(ucp_packer_t *packer, ucp_iter_t *data, size_t offset, void *room,
                             size_t *length, bool bypasses);

#endif
