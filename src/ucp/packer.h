/* Packs iov and generic data into a quick ring.
 *
 * That is quick only for long copies. On some processors, data of many short pieces crosses three
 * times as fast if it is first gathered in this core's cache. On others, and with long pieces, it
 * would only be copied once more. So now and then two packs in a row are timed, one each way. */
#ifndef UCP_PACKER_H
#define UCP_PACKER_H

#include "ucp/datatype.h"

#define UCP_GATHERED_FRAGMENT 8192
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

/* ucp_iter_pack(), by the quicker way. */
ucs_status_t ucp_packer_pack(ucp_packer_t *packer, ucp_iter_t *data, size_t offset, void *room,
                             size_t *length);

#endif
