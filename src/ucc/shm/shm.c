/* Setting up a team's shared memory. Rank 0 allocates one segment, of which only the pages that
 * are used come to exist. */
#include "ucc/shm/shm.h"

#include "ucp/peer.h"

#include <stdlib.h>
#include <sys/mman.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* since Linux 5.14 */
#endif

/* Data crosses between cores fastest once it has left the writer's first cache, which sets the
 * size of a box. All of a rank's boxes should stay in its second. */
#define BOX_BYTES (64 << 10)
#define SET_BYTES (512 << 10)
#define REGION_BYTES (64 << 10)
#define LEAST_BOX_BYTES 1024

typedef struct ucc_invitation {
    uint64_t address; /* of the segment, as rank 0 has it; 0 if the sender does not have it */
    char key[120];
} invitation_t;

static void release(ucc_team_t *team, ucc_shm_t *shm)
{
    if (shm->key)
        ucp_rkey_destroy(shm->key);
    if (shm->memory)
        ucp_mem_unmap(team->context->ucp, shm->memory);
    free(shm->operands);
    free(shm->taken);
    free(shm->relay.scratch);
    free(shm->invitations);
    *shm = (ucc_shm_t){ 0 };
}

static void shm_close(ucc_team_t *team, void *shm)
{
    if (team->shm)
        ucc_shm_leave(shm);
    release(team, shm);
}

static const ucc_attachment_t shm_attachment = { sizeof(ucc_shm_t), shm_close };

/* Points into the segment at `base`, and returns the segment's size. */
static size_t place(ucc_shm_t *shm, uintptr_t base)
{
    size_t size = shm->size, slots = size * sizeof(ucc_presence_t);
    size_t pairs = slots + UCC_SLOTS * size * sizeof(ucc_slot_t);
    size_t turns = pairs + size * size * sizeof(ucc_pair_t);
    size_t stages = turns + size * UCC_TURNS * sizeof(ucc_turn_t);
    size_t boxes = stages + size * UCC_REGIONS * (shm->region_bytes + UCC_BOX_GAP);
    size_t relays = boxes + UCC_BOX_SETS * size * size * (shm->box_bytes + UCC_BOX_GAP);
    shm->presence = (ucc_presence_t *)base;
    shm->slots = (ucc_slot_t *)(base + slots);
    shm->pairs = (ucc_pair_t *)(base + pairs);
    shm->turns = (ucc_turn_t *)(base + turns);
    shm->stages = (char *)(base + stages);
    shm->boxes = (char *)(base + boxes);
    shm->relays = (char *)(base + relays);
    return relays + size * UCC_RELAY_BYTES;
}

static ucs_status_t allocate(ucc_team_t *team, ucc_shm_t *shm, invitation_t *invitation)
{
    ucp_mem_map_params_t params = { .field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                  UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                    .length = place(shm, 0),
                                    .flags = UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_NONBLOCK };
    ucp_mem_attr_t attr = { .field_mask = UCP_MEM_ATTR_FIELD_ADDRESS };
    void *key;
    size_t length;
    ucs_status_t status = ucp_mem_map(team->context->ucp, &params, &shm->memory);
    if (status == UCS_OK)
        status = ucp_mem_query(shm->memory, &attr);
    if (status == UCS_OK)
        status = ucp_rkey_pack(team->context->ucp, shm->memory, &key, &length);
    if (status != UCS_OK)
        return status;
    if (length <= sizeof invitation->key) {
        memcpy(invitation->key, key, length);
        invitation->address = (uintptr_t)attr.address;
        place(shm, invitation->address);
    }
    ucp_rkey_buffer_release(key);
    return UCS_OK;
}

size_t ucc_shm_box_bytes(unsigned ranks)
{
    size_t bytes = BOX_BYTES;
    while (bytes * ranks > SET_BYTES && bytes > LEAST_BOX_BYTES)
        bytes /= 2;
    return bytes;
}

static ucc_status_t prepare(ucc_team_t *team, ucc_shm_t *shm)
{
    shm->rank = team->rank;
    shm->size = team->size;
    shm->region_bytes = ucs_max(REGION_BYTES, (size_t)shm->size * LEAST_BOX_BYTES);
    shm->box_bytes = ucc_shm_box_bytes(shm->size);
    /* On a mesh, the shared cache is no nearer than memory. */
    shm->stream_from =
        ucs_cpu_has_mesh() ? ucs_cpu_private_cache() / 2 : ucs_cpu_shared_cache() / shm->size + 1;
    shm->claim_bytes = 4096 / (shm->size - 1);
    shm->prefetch_bytes = shm->size > 2 ? 0 : ucs_cpu_has_mesh() ? 64 : 256;
    shm->operands = calloc(shm->size, sizeof *shm->operands);
    shm->taken = calloc(shm->size, sizeof *shm->taken);
    /* The last is this rank's own. */
    shm->invitations = calloc(shm->size + 1, sizeof *shm->invitations);
    if (!shm->operands || !shm->taken || !shm->invitations)
        return UCC_ERR_NO_MEMORY;
    return ucc_status_from_ucs(shm->rank ? UCS_OK
                                         : allocate(team, shm, &shm->invitations[shm->size]));
}

/* Whether the attempt is over. Not being able to map the segment is no error. */
static bool try_to_map(ucc_request_t *request, ucc_shm_t *shm)
{
    const invitation_t *invitation = &shm->invitations[0];
    if (shm->rank == 0 || !invitation->address)
        return true;
    ucp_ep_h ep = ucc_team_ep(request->team, 0);
    if (!shm->key && (!ep || ucp_rkey_open(ep, invitation->key, &shm->key) != UCS_OK))
        return true;
    request->awaited = 0;
    ucp_worker_progress(request->context->worker);
    ucs_status_t status = ucp_rkey_test(shm->key);
    void *base;
    if (status == UCS_OK && ucp_rkey_ptr(shm->key, invitation->address, &base) == UCS_OK) {
        place(shm, (uintptr_t)base);
        shm->invitations[shm->size].address = invitation->address;
    }
    return status != UCS_INPROGRESS;
}

static void conclude(ucc_team_t *team, ucc_shm_t *shm)
{
    for (unsigned rank = 0; rank < team->size; rank++)
        if (!shm->invitations[rank].address) {
            release(team, shm);
            return;
        }
    /* MPI programs make more teams than a process may have descriptors. */
    if (shm->memory)
        ucp_mem_withdraw(shm->memory);
    free(shm->invitations);
    shm->invitations = NULL;
    team->shm = shm;
    /* A late team is in heavy use. Its ranks would fault on each page of slots at the same time. */
    if (team->is_late)
        madvise(shm->presence, (char *)shm->pairs - (char *)shm->presence, MADV_POPULATE_WRITE);
}

ucc_status_t ucc_shm_join(ucc_request_t *request)
{
    enum { PREPARE, INVITE, MAP, CONFIRM };
    ucc_team_t *team = request->team;
    ucc_shm_t *shm = ucc_team_attachment(team, &shm_attachment);
    ucc_status_t status = shm ? UCC_OK : UCC_ERR_NO_MEMORY;
    while (status == UCC_OK && request->phase <= CONFIRM) {
        if (request->phase == PREPARE)
            status = prepare(team, shm);
        else if (request->phase == MAP)
            status = try_to_map(request, shm) ? UCC_OK : UCC_INPROGRESS;
        else
            status = ucc_exchange(request, &shm->invitations[shm->size], shm->invitations,
                                  sizeof(invitation_t));
        request->phase += status == UCC_OK;
    }
    if (status == UCC_OK)
        conclude(team, shm);
    return status;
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
