/* Setting up a team's shared memory. Rank 0 allocates one segment, of which only the pages that
 * are used come to exist. The others all take it at once, through /proc. If one of them cannot,
 * there is a second attempt, in which rank 0's helper thread hands it out. */
#include "ucc/shm/stages.h"

#include "ucp/context.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_READ 22 /* since Linux 5.14 */
#define MADV_POPULATE_WRITE 23
#endif

/* Data crosses between cores fastest once it has left the writer's first cache, which sets the
 * size of a box. All of a rank's boxes should stay in its second. */
#define BOX_BYTES (64 << 10)
#define SET_BYTES (512 << 10)
#define LEAST_BOX_BYTES 1024

typedef struct ucc_invitation {
    uint64_t has_segment;
    ucs_segment_path_t path; /* these two are rank 0's */
    ucs_share_t share;
} invitation_t;

static void end_invitations(ucc_shm_t *shm)
{
    if (shm->invitations && shm->invitations[shm->size].share.id)
        ucs_share_withdraw(&shm->invitations[shm->size].share);
    free(shm->invitations);
    shm->invitations = NULL;
}

static void release(ucc_shm_t *shm)
{
    end_invitations(shm);
    ucs_import_close(&shm->memory);
    free(shm->operands);
    free(shm->others);
    free(shm->relay.scratch);
    *shm = (ucc_shm_t){ 0 };
}

static void shm_close(ucc_team_t *team, void *shm)
{
    if (team->shm)
        ucc_shm_leave(shm);
    release(shm);
}

static const ucc_attachment_t shm_attachment = { sizeof(ucc_shm_t), shm_close };

/* Points into the segment at `base`, and returns the segment's size. */
static size_t place(ucc_shm_t *shm, uintptr_t base)
{
    size_t size = shm->size, slots = size * sizeof(ucc_presence_t);
    size_t bodies = slots + UCC_SLOTS * size * sizeof(ucc_slot_t);
    size_t pairs = bodies + UCC_SLOTS * size * sizeof(ucc_body_t);
    size_t turns = pairs + size * size * sizeof(ucc_pair_t);
    size_t stages = turns + size * UCC_TURNS * sizeof(ucc_turn_t);
    size_t boxes = stages + size * UCC_REGIONS * (shm->region_bytes + UCC_BOX_GAP);
    size_t relays = boxes + UCC_BOX_SETS * size * size * (shm->box_bytes + UCC_BOX_GAP);
    size_t long_bodies = relays + size * UCC_RELAY_BYTES;
    shm->presence = (ucc_presence_t *)base;
    shm->slots = (ucc_slot_t *)(base + slots);
    shm->bodies = (ucc_body_t *)(base + bodies);
    shm->pairs = (ucc_pair_t *)(base + pairs);
    shm->turns = (ucc_turn_t *)(base + turns);
    shm->stages = (char *)(base + stages);
    shm->boxes = (char *)(base + boxes);
    shm->relays = (char *)(base + relays);
    shm->long_bodies = (ucc_long_body_t *)(base + long_bodies);
    return long_bodies + (size == 2 ? UCC_SLOTS * size : 0) * sizeof(ucc_long_body_t);
}

void ucc_shm_set_sizes(ucc_shm_t *shm, const ucc_team_t *team)
{
    shm->size = team->size;
    shm->region_bytes = ucs_max(UCC_REGION_BYTES, (size_t)shm->size * LEAST_BOX_BYTES);
    shm->box_bytes = BOX_BYTES;
    while (shm->box_bytes * shm->size > SET_BYTES && shm->box_bytes > LEAST_BOX_BYTES)
        shm->box_bytes /= 2;
    shm->is_quick_pair = shm->size == 2 && team->peers[0]->card.overwrites;
}

static ucc_status_t prepare(ucc_team_t *team, ucc_shm_t *shm)
{
    shm->rank = team->rank;
    ucc_shm_set_sizes(shm, team);
    shm->stream_from = ucs_cpu_near_cache(shm->size);
    shm->reduced_stream_from = shm->stream_from / (ucs_cpu_has_mesh() ? 2 : 1);
    /* On a mesh, to read a line that another core has written is to claim it. */
    shm->claim_bytes = ucs_cpu_has_mesh() ? 0 : 4096 / (shm->size - 1);
    shm->claim_stride = ucs_cpu_overwrites_quickly() ? UCS_LEAST_OVERWRITE : SIZE_MAX;
    shm->prefetch_bytes = shm->size != 2 ? 0 : ucs_cpu_has_mesh() ? UCC_PAIRED_BYTES : 256;
    shm->operands = calloc(shm->size, sizeof *shm->operands);
    shm->others = calloc(shm->size, sizeof *shm->others);
    /* The last is this rank's own. */
    shm->invitations = calloc(shm->size + 1, sizeof *shm->invitations);
    if (!shm->operands || !shm->others || !shm->invitations)
        return UCC_ERR_NO_MEMORY;
    if (shm->rank || !team->context->ucp->mds[UCT_SHM])
        return UCC_OK;
    ucs_status_t status = ucs_segment_create(&shm->memory.segment, place(shm, 0), NULL);
    if (status == UCS_OK)
        shm->invitations[shm->size] =
            (invitation_t){ true, ucs_segment_locate(&shm->memory.segment) };
    return ucc_status_from_ucs(status);
}

static ucc_status_t offer(ucc_shm_t *shm)
{
    ucs_share_t *share = &shm->invitations[shm->size].share;
    return shm->rank ? UCC_OK : ucc_status_from_ucs(ucs_share_offer(&shm->memory.segment, share));
}

/* Whether the attempt is over. Not being able to map the segment is no error. */
static bool try_to_map(ucc_request_t *request, ucc_shm_t *shm)
{
    const invitation_t *invitation = &shm->invitations[0];
    ucs_segment_t *segment = &shm->memory.segment;
    if (segment->address || !request->context->ucp->mds[UCT_SHM])
        return true;
    if (!invitation->share.id)
        ucs_segment_follow(segment, &invitation->path);
    else if (!shm->memory.share.id)
        ucs_import_open(&shm->memory, &invitation->share);
    request->awaited = 0;
    if (invitation->share.id && ucs_import_test(&shm->memory) == UCS_INPROGRESS)
        return false;
    shm->invitations[shm->size].has_segment = segment->size >= place(shm, 0);
    return true;
}

static bool all_have_it(const ucc_shm_t *shm)
{
    for (unsigned rank = 0; rank < shm->size; rank++)
        if (!shm->invitations[rank].has_segment)
            return false;
    return true;
}

static void conclude(ucc_team_t *team, ucc_shm_t *shm)
{
    ucs_segment_t *segment = &shm->memory.segment;
    end_invitations(shm);
    /* MPI programs make more teams than a process may have descriptors. */
    if (segment->fd >= 0)
        close(segment->fd);
    segment->fd = -1;
    place(shm, (uintptr_t)segment->address);
    shm->next = ucc_shm_slot(shm, 1, shm->rank);
    team->shm = shm;
    if (team->is_late)
        ucc_shm_map_slots(team);
}

/* Each rank first makes its share of the pages. Reading then maps many that exist in one step.
 * A siding's calls are too short for bodies. */
void ucc_shm_map_slots(const ucc_team_t *team)
{
    const ucc_shm_t *shm = team->shm;
    char *start = (char *)shm->presence;
    size_t length = (team->parent ? (char *)shm->bodies : (char *)shm->pairs) - start;
    size_t share = length / shm->size;
    madvise(start + shm->rank * share / getpagesize() * getpagesize(), share, MADV_POPULATE_WRITE);
    madvise(start, length, MADV_POPULATE_READ);
}

void ucc_shm_map_stage(ucc_shm_t *shm, unsigned rank, size_t length)
{
    size_t page = getpagesize(), *mapped = &shm->others[rank].mapped;
    *mapped = ucs_min(ucs_max(length + length / 2, page / 2), shm->region_bytes);
    for (unsigned region = 0; region < UCC_REGIONS; region++) {
        char *start = ucc_shm_region(shm, rank, region);
        size_t skew = (uintptr_t)start % page;
        madvise(start - skew, skew + *mapped,
                rank == shm->rank ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
    }
}

ucc_status_t ucc_shm_join(ucc_request_t *request)
{
    enum { PREPARE, INVITE, MAP, CONFIRM, STEPS, LAST = 2 * STEPS };
    ucc_team_t *team = request->team;
    ucc_shm_t *shm = ucc_team_attachment(team, &shm_attachment);
    if (!shm)
        return UCC_ERR_NO_MEMORY;
    for (ucc_status_t status; request->phase < LAST; request->phase++) {
        unsigned step = request->phase % STEPS;
        if (step == PREPARE)
            status = request->phase ? offer(shm) : prepare(team, shm);
        else if (step == MAP)
            status = try_to_map(request, shm) ? UCC_OK : UCC_INPROGRESS;
        else
            status = ucc_exchange(request, &shm->invitations[shm->size], shm->invitations,
                                  sizeof(invitation_t));
        if (status != UCC_OK)
            return status;
        if (step == CONFIRM && all_have_it(shm)) {
            conclude(team, shm);
            return UCC_OK;
        }
        if (step == INVITE && !shm->invitations[0].has_segment)
            break;
    }
    release(shm);
    return UCC_OK;
}

ucc_status_t ucc_shm_exchange(ucc_request_t *request, const void *mine, void *all, size_t size)
{
    ucc_shm_t *shm = request->team->shm;
    do {
        size_t done = shm->exchange.done, length = ucs_min(size - done, UCC_SLOT_BYTES);
        if (!shm->exchange.round)
            shm->exchange.round = ucc_shm_post(request, ucc_at(mine, done), length);
        ucc_status_t status = ucc_shm_test(request, shm->exchange.round);
        if (status != UCC_OK)
            return status;
        for (unsigned rank = 0; length && rank < shm->size; rank++)
            memcpy(ucc_at(all, rank * size + done),
                   ucc_shm_data(shm, shm->exchange.round, rank, length), length);
        shm->exchange.round = 0;
        shm->exchange.done += length;
    } while (shm->exchange.done < size);
    shm->exchange.done = 0;
    return UCC_OK;
}
