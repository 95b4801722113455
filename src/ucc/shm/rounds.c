/* The rare paths of rounds. */
#include "ucc/names.h"
#include "ucc/shm/shm.h"

/* The call that a rank made where the other posted `other`, which may have been one of no bytes. */
static const ucc_signature_t *in_place_of(const ucc_shm_t *shm, unsigned rank,
                                          const ucc_slot_t *slot, const ucc_slot_t *other)
{
    const ucc_signature_t *empty = &shm->presence[rank].empty;
    return empty->algorithm && empty->sequence == other->signature.sequence ? empty
                                                                            : &slot->signature;
}

/* The calls may have parted some rounds ago, when neither rank waited for the other. */
ucc_status_t ucc_shm_disagrees(ucc_request_t *request, uint64_t round, unsigned rank)
{
    const ucc_shm_t *shm = request->team->shm;
    for (uint64_t at = round - ucs_min(round, UCC_SLOTS) + 1; at <= round; at++) {
        const ucc_slot_t *mine = ucc_shm_slot(shm, at, shm->rank);
        const ucc_slot_t *theirs = ucc_shm_slot(shm, at, rank);
        if (ucc_shm_has_posted(mine, at) && ucc_shm_has_posted(theirs, at) &&
            !ucc_signatures_agree(&mine->signature, &theirs->signature))
            return ucc_team_disagrees(request->team, in_place_of(shm, shm->rank, mine, theirs),
                                      rank, in_place_of(shm, rank, theirs, mine));
    }
    return ucc_request_fail(request, UCC_ERR_INVALID_PARAM,
                            "%s made another call than this rank, some calls ago",
                            ucc_rank_text(request->team, rank).text);
}

/* This rank has made all calls of no bytes that come before its last round. One that has yet to
 * post that round cannot rightly have made more. */
void ucc_shm_check_empties(ucc_request_t *request)
{
    const ucc_shm_t *shm = request->team->shm;
    unsigned rank = request->awaited;
    const ucc_presence_t *mine = &shm->presence[shm->rank], *theirs = &shm->presence[rank];
    uint64_t round = ucs_max(shm->posted, mine->kernel_round);
    if (__atomic_load_n(&theirs->empties, __ATOMIC_ACQUIRE) <= mine->empties ||
        ucc_shm_has_posted(ucc_shm_slot(shm, round, rank), round))
        return;
    ucc_signature_t empty;
    ucc_signature_copy(&empty, &theirs->empty);
    if (empty.sequence == request->signature.sequence)
        ucc_team_disagrees(request->team, &request->signature, rank, &empty);
    else
        ucc_request_fail(request, UCC_ERR_INVALID_PARAM,
                         "%s has made more calls of no bytes than this rank, which waits in %s; "
                         "all ranks must make the same calls",
                         ucc_rank_text(request->team, rank).text,
                         ucc_signature_text(&request->signature).text);
}

ucc_status_t ucc_shm_catch_up(ucc_request_t *request)
{
    ucc_shm_t *shm = request->team->shm;
    uint64_t round = shm->posted - UCC_SLOTS / 4;
    const ucc_slot_t *slots = ucc_shm_slot(shm, round, 0);
    for (unsigned rank = 0; rank < shm->size; rank++)
        __builtin_prefetch(&slots[rank]);
    for (unsigned rank = 0; rank < shm->size; rank++) {
        request->awaited = rank;
        uint64_t stamp = __atomic_load_n(&slots[rank].stamp, __ATOMIC_ACQUIRE);
        /* A rank that is a lap ahead has compared the trails itself. */
        int32_t lead = (int32_t)(stamp - round);
        if (lead < 0)
            return UCC_INPROGRESS;
        if (lead == 0 && stamp != slots[shm->rank].stamp)
            return ucc_shm_disagrees(request, round, rank);
    }
    shm->settled = round;
    return UCC_OK;
}

bool ucc_shm_awaits_other_cpus(const ucc_shm_t *shm)
{
    uint64_t cpu = sched_getcpu() + 1, *own = &shm->presence[shm->rank].cpu;
    bool awaits = false;
    if (*own != cpu)
        __atomic_store_n(own, cpu, __ATOMIC_RELAXED);
    for (unsigned rank = 0; rank < shm->size; rank++) {
        if (ucc_shm_has_posted(ucc_shm_slot(shm, shm->posted, rank), shm->posted))
            continue;
        if (__atomic_load_n(&shm->presence[rank].cpu, __ATOMIC_RELAXED) == cpu)
            return false;
        awaits = true;
    }
    return awaits;
}
