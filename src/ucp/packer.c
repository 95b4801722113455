#include "ucp/packer.h"

#include "ucs/clock.h"

#include <stdlib.h>

#define MOST_GATHERED 16384
#define BULK_BYTE_TIME 0.125 /* nanoseconds */
#define BYPASS_LAG 0.05      /* the same: the clock misses a byte's way to memory, and back */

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
                             size_t *length, bool bypasses)
{
    if (!packer->gathered)
        packer->gathered = aligned_alloc(UCS_CACHE_LINE, MOST_GATHERED);
    if (!packer->gathered || *length > MOST_GATHERED)
        return ucp_iter_pack(data, offset, room, length);

    const bool gathers = ucp_packer_gathers(packer), is_timed = ucp_packer_is_timed(packer);
    const uint64_t start = is_timed ? ucs_now() : 0;
    const bool is_gathered = gathers && ucp_iter_is_plain(data);
    const ucs_status_t status =
        is_gathered ? UCS_OK
                    : ucp_iter_pack(data, offset, gathers ? packer->gathered : room, length);
    if (status != UCS_OK)
        return status;
    if (gathers && *length < UCS_LEAST_OVERWRITE) /* a generic datatype stopped short */
        uct_copy_to_message(room, packer->gathered, *length);
    else if (gathers)
        (bypasses ? ucs_cache_bypass : ucs_cache_overwrite)(
            room, is_gathered ? data->buffer + offset : packer->gathered, *length);
    const double byte_time = is_timed ? (double)(ucs_now() - start) / (double)*length : 0;
    ucp_packer_count(packer, byte_time + (gathers && bypasses ? BYPASS_LAG : 0));
    return UCS_OK;
}
