#include "ucp/packer.h"

#include "ucs/clock.h"

#include <stdlib.h>

#define MOST_GATHERED 16384
#define BULK_BYTE_TIME 0.125 /* nanoseconds */

void ucp_packer_close(ucp_packer_t *packer)
{
    free(packer->gathered);
}

void ucp_packer_count(ucp_packer_t *packer, double byte_time)
{
    const unsigned turn = packer->packs++ % UCP_PACKER_PERIOD;

    if (turn == 0)
        packer->byte_time = byte_time;
    if (turn != 1)
        return;
    packer->is_direct ^= byte_time < packer->byte_time;
    packer->is_bulk = packer->is_direct && ucs_min(byte_time, packer->byte_time) < BULK_BYTE_TIME;
}

ucs_status_t ucp_packer_pack(ucp_packer_t *packer, ucp_iter_t *data, size_t offset, void *room,
                             size_t *length)
{
    if (!packer->gathered)
        packer->gathered = aligned_alloc(UCS_CACHE_LINE, MOST_GATHERED);
    if (!packer->gathered || *length > MOST_GATHERED)
        return ucp_iter_pack(data, offset, room, length);

    const bool gathers = ucp_packer_gathers(packer), is_timed = ucp_packer_is_timed(packer);
    const uint64_t start = is_timed ? ucs_now() : 0;
    const ucs_status_t status =
        ucp_iter_pack(data, offset, gathers ? packer->gathered : room, length);
    if (status != UCS_OK)
        return status;
    if (gathers)
        uct_copy_to_message(room, packer->gathered, *length);
    ucp_packer_count(packer, is_timed ? (double)(ucs_now() - start) / (double)*length : 0);
    return UCS_OK;
}
