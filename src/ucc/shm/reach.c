/* Copies by the kernel, straight from and to the other ranks' own buffers; or, if it stops
 * allowing them, with the help of those ranks. */
#include "ucc/names.h"
#include "ucc/shm/costs.h"
#include "ucp/memory.h"
#include "ucp/peer.h"
#include "ucs/clock.h"

#include <stdlib.h>

/* A rank that has failed waits for at most so much of another's copying. */
#define MOST_AT_ONCE (4 << 20)

/* The one way into another rank's memory, which may be freed as soon as that rank has left. */
static ucs_status_t copy(ucc_team_t *team, unsigned peer, bool writes, char *local, uint64_t remote,
                         size_t length)
{
    uint32_t *reaching = &team->shm->presence[team->rank].reaching;
    ucp_ep_h ep = ucc_team_ep(team, peer);
    ucs_status_t status = UCS_ERR_UNREACHABLE;
    __atomic_store_n(reaching, 1, __ATOMIC_SEQ_CST); /* see ucc_shm_leave() */
    if (ep && !ucc_shm_has_left(team->shm, peer))
        status = writes ? ucp_ep_write(ep, local, remote, length)
                        : ucp_ep_read(ep, local, remote, length);
    __atomic_store_n(reaching, 0, __ATOMIC_RELEASE);
    return status;
}

/* Tries to read and to write a byte of each rank, at the address in `operands`. */
static ucc_status_t try_peers(ucc_request_t *request, ucc_shm_t *shm)
{
    ucc_context_t *context = request->context;
    if (!context->scratch)
        context->scratch = aligned_alloc(UCS_CACHE_LINE, UCC_SCRATCH_BYTES);
    ucs_status_t status = context->scratch ? UCS_OK : UCS_ERR_NO_MEMORY;
    ucp_worker_progress(context->worker);
    for (; status == UCS_OK && shm->probe.peers + 1 < shm->size; shm->probe.peers++) {
        unsigned peer = request->awaited = ucc_shm_peer(shm, shm->probe.peers + 1);
        uint64_t target = (uintptr_t)shm->operands[peer];
        status = copy(request->team, peer, false, context->scratch, target, 1);
        if (status == UCS_OK)
            status = copy(request->team, peer, true, context->scratch, target, 1);
        if (status == UCS_ERR_NO_RESOURCE)
            return UCC_INPROGRESS;
    }
    shm->probe.failed = status != UCS_OK;
    return UCC_OK;
}

ucc_status_t ucc_shm_probe(ucc_request_t *request)
{
    enum { ANNOUNCE, TRY, VOTE };
    ucc_shm_t *shm = request->team->shm;
    for (; shm->probe.phase <= VOTE; shm->probe.phase++) {
        const void *mine = shm->probe.failed ? NULL : &shm->probe.target;
        ucc_status_t status = shm->probe.phase == TRY
                                  ? try_peers(request, shm)
                                  : ucc_shm_exchange(request, &mine, shm->operands, sizeof mine);
        if (status != UCC_OK)
            return status;
    }
    shm->direct = UCC_DIRECT_WORKS;
    for (unsigned rank = 0; rank < shm->size; rank++)
        if (!shm->operands[rank])
            shm->direct = UCC_DIRECT_DENIED;
    return UCC_OK;
}

/* The kernel first pins the other rank's pages, taking a lock for each. Ranks that do so at once in
 * one page table take several times as long as in turn, so each books the time that it needs. */
static void await_turn(const ucc_request_t *request, unsigned peer, uint64_t remote, size_t length)
{
    const ucc_shm_t *shm = request->team->shm;
    size_t table = remote / UCC_PAGE_TABLE_BYTES % UCC_TURNS;
    uint64_t *until = &shm->turns[(size_t)peer * UCC_TURNS + table].taken_until;
    uint64_t time = ucc_shm_turn_time(request->team, length);
    uint64_t now = ucs_now(), seen = 0, start;
    do /* Clocks may differ between time namespaces. */
        start = seen - now < UCS_MSEC ? seen : now;
    while (!__atomic_compare_exchange_n(until, &seen, start + time, false, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED));
    for (; now < start; now = ucs_now())
        ucs_cpu_relax();
}

static UCS_COLD ucc_status_t copy_failed(ucc_request_t *request, unsigned peer, bool writes,
                                         ucs_status_t status)
{
    ucc_team_t *team = request->team;
    if (ucc_shm_has_left(team->shm, peer))
        return ucc_request_left(request, peer);
    if (!ucc_team_ep(team, peer))
        return ucc_request_lost(request, peer);
    return ucc_request_fail(request, UCC_ERR_IO_ERROR, "cannot %s the buffer of %s: %s",
                            writes ? "write to" : "read", ucc_rank_text(team, peer).text,
                            ucs_status_string(status));
}

static UCS_COLD ucc_status_t reach_by_relay(ucc_request_t *request, unsigned peer, bool writes,
                                            char *local, uint64_t remote, size_t length)
{
    ucc_context_t *context = request->context;
    ucc_shm_t *shm = request->team->shm;
    char *room = shm->relays + (size_t)shm->rank * UCC_RELAY_BYTES;
    ucc_pair_t *mine = ucc_shm_pair(shm, shm->rank, peer);
    size_t *done = &shm->relay.done;
    if (!shm->relay.scratch) {
        void *other = aligned_alloc(UCS_CACHE_LINE, UCC_SCRATCH_BYTES);
        if (!other)
            return UCC_ERR_NO_MEMORY;
        shm->relay.scratch = context->scratch;
        context->scratch = other;
    }
    request->awaited = peer;
    for (size_t piece; (piece = ucs_min(length - *done, UCC_RELAY_BYTES)); *done += piece) {
        if (!shm->relay.waits) {
            if (writes)
                memcpy(room, local + *done, piece);
            mine->piece = (ucc_piece_t){ remote + *done, piece, writes };
            __atomic_store_n(&mine->asked, mine->asked + 1, __ATOMIC_RELEASE);
            shm->relay.waits = true;
        }
        /* Pairs with the store in ucc_shm_relay(). */
        if (__atomic_load_n(&ucc_shm_pair(shm, peer, shm->rank)->served, __ATOMIC_ACQUIRE) !=
            mine->asked)
            return UCC_INPROGRESS;
        if (!writes)
            memcpy(local + *done, room, piece);
        shm->relay.waits = false;
        context->idle_polls = 0;
    }
    *done = 0;
    return UCC_OK;
}

ucc_status_t ucc_shm_relay(ucc_request_t *request, ucc_exposed_t exposed)
{
    const ucc_shm_t *shm = request->team->shm;
    for (unsigned i = 1; i < shm->size; i++) {
        unsigned peer = ucc_shm_peer(shm, i);
        const ucc_pair_t *theirs = ucc_shm_pair(shm, peer, shm->rank);
        uint64_t *served = &ucc_shm_pair(shm, shm->rank, peer)->served;
        /* Pairs with the store in reach_by_relay(). */
        if (ucs_likely(__atomic_load_n(&theirs->asked, __ATOMIC_ACQUIRE) == *served))
            continue;
        ucc_piece_t piece = theirs->piece;
        uct_region_t region = exposed(request, peer, piece.writes);
        if (piece.length > UCC_RELAY_BYTES ||
            !ucp_region_holds(&region, piece.address, piece.length))
            return ucc_request_fail(request, UCC_ERR_IO_ERROR, "%s reaches past this rank's buffer",
                                    ucc_rank_text(request->team, peer).text);
        char *room = shm->relays + (size_t)peer * UCC_RELAY_BYTES, *own = (char *)piece.address;
        memcpy(piece.writes ? own : room, piece.writes ? room : own, piece.length);
        __atomic_store_n(served, *served + 1, __ATOMIC_RELEASE);
        request->context->idle_polls = 0;
    }
    return UCC_INPROGRESS;
}

ucc_status_t ucc_shm_reach(ucc_request_t *request, unsigned peer, bool writes, char *local,
                           uint64_t remote, size_t length)
{
    ucs_status_t status = request->team->shm->relay.waits ? UCS_ERR_UNSUPPORTED : UCS_OK;
    for (size_t at = 0, piece; status == UCS_OK && at < length; at += piece) {
        piece = ucs_min(length - at, MOST_AT_ONCE);
        if (request->team->size > 2 && request->context->load == UCC_LOAD_FITS) {
            piece = ucs_min(piece, UCC_PAGE_TABLE_BYTES - (remote + at) % UCC_PAGE_TABLE_BYTES);
            await_turn(request, peer, remote + at, piece);
        }
        status = copy(request->team, peer, writes, local + at, remote + at, piece);
        request->context->idle_polls = 0;
    }
    if (status == UCS_ERR_UNSUPPORTED)
        return reach_by_relay(request, peer, writes, local, remote, length);
    return status == UCS_OK ? UCC_OK : copy_failed(request, peer, writes, status);
}

/* The request's algorithm has ended, which leaves its phase and state free. */
static bool has_waited_blindly(ucc_request_t *request)
{
    const unsigned waiting = UINT32_MAX;
    if (request->phase != waiting) {
        request->phase = waiting;
        request->state[0] = ucs_now() + UCT_BORROW_PATIENCE;
    }
    return ucs_now() > request->state[0];
}

/* A rank that has reset the connection is dead, or copies no more. Where this side has ended it, a
 * copy that is under way goes on. */
bool ucc_shm_is_out_of_reach(ucc_request_t *request)
{
    ucc_team_t *team = request->team;
    for (unsigned rank = 0; rank < team->size; rank++) {
        if (!__atomic_load_n(&team->shm->presence[rank].reaching, __ATOMIC_SEQ_CST))
            continue;
        ucp_ep_h ep = ucc_team_ep(team, rank);
        ucs_status_t status = ep ? ucp_ep_status(ep) : UCS_ERR_CANCELED;
        if (status == UCS_OK ||
            (status != UCS_ERR_CONNECTION_RESET && !has_waited_blindly(request)))
            return false;
    }
    return true;
}
