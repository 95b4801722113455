#include "ucc/sim/network.h"

#include "ucc/engine.h"
#include "ucc/steps/steps.h"

#include <stdlib.h>

typedef struct ucc_station {
    ucs_list_t link; /* among the ready, or alone */
    unsigned steps;  /* of the longest chain of messages that has reached it */
    unsigned turns;  /* see ucc_outcome_t */
    uint64_t messages, bytes;
} station_t;

/* A send or a receive. */
typedef struct {
    ucs_hash_node_t node;
    station_t *owner;
    void *data;
    size_t length;
    unsigned steps, turns;
    ucs_status_t status;
    bool sends;
} parcel_t;

static ucc_network_t *network_of(const ucc_team_t *team)
{
    return ucs_container_of(team->context, ucc_network_t, model.context);
}

static station_t *station_of(ucc_team_t *team, unsigned rank)
{
    ucc_team_whole(team, &rank);
    return &network_of(team)->stations[rank];
}

static void wake(ucc_network_t *network, station_t *station)
{
    if (ucs_list_is_empty(&station->link))
        ucs_list_append(&network->ready, &station->link);
}

static void deliver(ucc_network_t *network, parcel_t *send, parcel_t *receive)
{
    ucs_copy(receive->data, send->data, ucs_min(send->length, receive->length));
    receive->status = send->length == receive->length ? UCS_OK : UCS_ERR_MESSAGE_TRUNCATED;
    receive->length = send->length;
    receive->steps = send->steps + 1;
    receive->turns = send->turns;
    send->status = UCS_OK;
    wake(network, send->owner);
    wake(network, receive->owner);
}

static void *post(ucc_team_t *team, unsigned receiver, ucp_tag_t tag, parcel_t contents)
{
    ucc_network_t *network = network_of(team);
    parcel_t *parcel = ucs_pool_get(&network->parcels);
    if (!parcel)
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    *parcel = contents;
    parcel->owner = station_of(team, team->rank);
    parcel->steps = parcel->owner->steps;
    parcel->turns = parcel->owner->turns;
    parcel->status = UCS_INPROGRESS;
    uint64_t key = ucc_mix(ucc_mix(0, tag), (uintptr_t)station_of(team, receiver));
    ucs_hash_node_t *node = ucs_hash_find(&network->waiting, key);
    parcel_t *oldest = node ? ucs_container_of(node, parcel_t, node) : NULL;
    if (oldest && oldest->sends != parcel->sends) {
        ucs_hash_remove(&network->waiting, node);
        deliver(network, parcel->sends ? parcel : oldest, parcel->sends ? oldest : parcel);
    } else if (ucs_hash_add(&network->waiting, &parcel->node, key) != UCS_OK) {
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    }
    return parcel;
}

static void *sim_send(ucc_team_t *team, unsigned to, const void *data, size_t length, ucp_tag_t tag,
                      bool waits)
{
    (void)waits;
    ucc_outcome_t *outcome = &network_of(team)->outcome;
    station_t *station = station_of(team, team->rank);
    station->messages++;
    station->bytes += length;
    outcome->messages++;
    outcome->bytes += length;
    outcome->rank_messages = ucs_max(outcome->rank_messages, station->messages);
    outcome->rank_bytes = ucs_max(outcome->rank_bytes, station->bytes);
    if (team->peers[to]->card.host != team->peers[team->rank]->card.host) {
        outcome->network_messages++;
        outcome->network_bytes += length;
        station->turns++;
        outcome->turns = ucs_max(outcome->turns, station->turns);
    }
    return post(team, to, tag, (parcel_t){ .data = (void *)data, .length = length, .sends = true });
}

static void *sim_receive(ucc_team_t *team, void *data, size_t length, ucp_tag_t tag)
{
    return post(team, team->rank, tag, (parcel_t){ .data = data, .length = length });
}

static ucs_status_t sim_test(void *handle, size_t *length)
{
    parcel_t *parcel = handle;
    ucs_status_t status = parcel->status;
    *length = parcel->length;
    if (status != UCS_INPROGRESS) {
        parcel->owner->steps = ucs_max(parcel->owner->steps, parcel->steps);
        parcel->owner->turns = ucs_max(parcel->owner->turns, parcel->turns);
        ucs_pool_put(parcel);
    }
    return status;
}

static bool sim_cancel(ucc_team_t *team, void *handle)
{
    parcel_t *parcel = handle;
    if (parcel->status == UCS_INPROGRESS) {
        ucs_hash_remove(&network_of(team)->waiting, &parcel->node);
        parcel->status = UCS_ERR_CANCELED;
    }
    return true;
}

/* A message arrives as soon as both ranks have stated it. */
static void sim_progress(ucc_team_t *team)
{
    (void)team;
}

ucc_status_t ucc_network_open(ucc_network_t *network, const ucc_context_t *real,
                              const ucc_layout_t *layout)
{
    static const ucc_wire_t wire = { sim_send, sim_receive, sim_test, sim_cancel, sim_progress };
    *network = (ucc_network_t){ .stations = calloc(layout->size, sizeof *network->stations) };
    ucs_list_init(&network->ready);
    ucs_pool_open(&network->parcels, sizeof(parcel_t), NULL, NULL);
    ucc_status_t status = ucc_model_open(&network->model, real, layout, layout->size);
    network->model.context.wire = &wire;
    if (!network->stations)
        return UCC_ERR_NO_MEMORY;
    for (unsigned rank = 0; rank < layout->size; rank++)
        ucs_list_init(&network->stations[rank].link);
    return status;
}

void ucc_network_close(ucc_network_t *network)
{
    ucc_model_close(&network->model);
    ucs_hash_close(&network->waiting);
    ucs_pool_close(&network->parcels);
    free(network->stations);
}

void ucc_network_run(ucc_network_t *network)
{
    while (!ucs_list_is_empty(&network->ready)) {
        station_t *station = ucs_list_first(&network->ready, station_t, link);
        ucs_list_detach(&station->link);
        ucc_engine_run(network->model.teams[station - network->stations]);
        network->outcome.steps = ucs_max(network->outcome.steps, station->steps);
    }
}
