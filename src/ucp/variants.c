/* Which protocol variants can serve a key, and what each would cost. */
#include "ucp/gpu.h"
#include "ucp/room.h"
#include "ucp/shuttle.h"
#include "ucs/gpu/batch.h"

/* Eager data that comes before its receive is stored and copied again. Charging for that sends
 * long messages by rendezvous even where it copies no less. In nanoseconds a byte. */
#define EARLY_ARRIVAL_COST 0.01

/* Beyond these, the ring loses to the kernel's copies wherever cores share no cache: with a stream,
 * and with any traffic if it may bypass the caches. */
#define MOST_IN_STREAK 32768
#define MOST_BYPASSING 65536

/* What each further piece of a peer's iov costs, in calls as they were timed within one process.
 * Where the ring may bypass the caches it is about as quick as the kernel, up to megabytes. */
#define LENT_PIECE 2
#define LENT_PIECE_BY_CLUSTERS 64

/* For a GPU to go from one process's work to another's, in nanoseconds. */
#define GPU_TURN 145000

/* To move a byte to or from pinned host memory: for a GPU, and for a processor. */
#define PCIE_BYTE (1 / 45.0)
#define HOST_BYTE (1 / 16.0)

/* One end of a transfer. */
typedef struct {
    unsigned type;
    unsigned pieces; /* 0: only the datatype can get at the bytes */
    uct_map_t lends; /* the lanes through which the other end can reach the buffer */
    unsigned opening;
    bool follows; /* see UCP_SELECT_FOLLOWS */
    bool is_pinned;
} side_t;

typedef struct {
    const ucp_config_entry_t *config;
    ucp_choice_t *list;
    unsigned count;
    side_t here, there;
    uct_cost_t message; /* of the data in messages, staging included */
    double hop;         /* of a message without data */
} offers_t;

static void offer(offers_t *offers, ucp_variant_t variant, unsigned lane, double fixed,
                  double per_byte)
{
    const ucp_config_entry_t *config = offers->config;
    size_t longest = ucs_max(config->bulk_fragment, config->in_place);
    size_t limit = variant == UCP_VARIANT_RNDV_INLINE      ? longest
                   : variant == UCP_VARIANT_RNDV_HOST_ROOM ? UCP_HOST_ROOM / 2
                                                           : SIZE_MAX;

    if (offers->count < UCP_MAX_CHOICES)
        offers->list[offers->count++] = (ucp_choice_t){ limit, variant, lane, { fixed, per_byte } };
}

static void offer_messages(offers_t *offers, ucp_variant_t variant, int more_hops, double surcharge)
{
    offer(offers, variant, offers->config->ep.message_lane,
          offers->message.fixed + more_hops * offers->hop, offers->message.per_byte + surcharge);
}

/* GPU memory is copied to or from the host's, a block at a time. */
static void add_staging(const offers_t *offers, unsigned type, uct_cost_t *cost)
{
    const uct_md_t *copier = offers->config->context->copiers[type];

    if (!copier)
        return;
    cost->fixed += copier->direct.fixed;
    cost->per_byte += copier->direct.per_byte + copier->direct.fixed / UCS_GPU_ROOM;
}

/* Whether `actor` can copy to or from the buffer of `lender` through a lane, and at what cost. */
static bool direct_cost(const offers_t *offers, unsigned lane, side_t actor, side_t lender,
                        bool writes, uct_cost_t *cost)
{
    const struct ucp_context *context = offers->config->context;
    const uct_md_t *md = context->mds[lane];
    const uct_transport_t *transport = md->transport;
    unsigned gpu_type = lender.type != UCS_MEMORY_TYPE_HOST ? lender.type : actor.type;

    if (!actor.pieces || !(lender.lends & UCS_BIT(lane)))
        return false;
    if (!transport->attach) {
        if (!(writes ? transport->put : transport->get) ||
            !(md->memory_types & UCS_BIT(actor.type) || transport->carrier))
            return false;
    } else if (gpu_type != UCS_MEMORY_TYPE_HOST && !transport->copy) {
        md = context->copiers[gpu_type];
        if (!md)
            return false;
    }
    const unsigned calls_each = offers->config->bypasses ? LENT_PIECE_BY_CLUSTERS : LENT_PIECE;
    const unsigned calls = ucs_max(actor.pieces, 1 + (lender.pieces - 1) * calls_each);
    *cost = (uct_cost_t){ md->direct.fixed * calls, md->direct.per_byte };
    if (transport->carrier) /* the processor copies, so it can work on the stage */
        add_staging(offers, actor.type, cost);
    return true;
}

/* A rendezvous also pays for opening the buffer, and never makes a side that has only host memory
 * start a GPU driver. */
static bool rendezvous_cost(const offers_t *offers, unsigned lane, side_t actor, side_t lender,
                            bool writes, uct_cost_t *cost)
{
    const uct_md_t *md = offers->config->context->mds[lane];

    if ((md->transport->copy && actor.type == UCS_MEMORY_TYPE_HOST) ||
        !direct_cost(offers, lane, actor, lender, writes, cost))
        return false;
    unsigned registrations = 1;
    /* The side that copies needs one too, unless its memory is paged on demand. */
    if (md->pinning > 0)
        registrations = !lender.is_pinned +
                        (!actor.is_pinned &&
                         (md->max_unregistered != SIZE_MAX || actor.type != UCS_MEMORY_TYPE_HOST));
    cost->fixed += registrations * md->registration;
    cost->per_byte += registrations * md->pinning;
    if (!md->transport->open_cost)
        return true;
    cost->fixed += ucp_opening_time(lender.opening) + (actor.follows ? GPU_TURN : 0);
    return lender.opening != UCP_OPENING_NEVER;
}

static void offer_rendezvous(offers_t *offers, side_t sender, side_t receiver)
{
    const ucp_ep_key_t *ep = &offers->config->ep;
    bool has_two_cores = ep->distance == UCT_REACH_HOST && sender.type == UCS_MEMORY_TYPE_HOST &&
                         receiver.type == UCS_MEMORY_TYPE_HOST;

    ucs_for_each_bit (lane, ep->lanes) {
        uct_cost_t read = { 0 }, write = { 0 };
        bool reads = rendezvous_cost(offers, lane, receiver, sender, false, &read);
        bool writes = rendezvous_cost(offers, lane, sender, receiver, true, &write);

        if (reads)
            offer(offers, UCP_VARIANT_RNDV_READ, lane, 2 * offers->hop + read.fixed, read.per_byte);
        if (writes)
            offer(offers, UCP_VARIANT_RNDV_WRITE, lane, 3 * offers->hop + write.fixed,
                  write.per_byte);
        if (reads && writes && has_two_cores && uct_transports[lane]->reach != UCT_REACH_NETWORK)
            offer(offers, UCP_VARIANT_RNDV_SPLIT, lane,
                  4 * offers->hop +
                      (0.5 + 1.0 / ucs_max(sender.pieces, receiver.pieces)) * write.fixed,
                  write.per_byte / 2);
    }
    offer_messages(offers, UCP_VARIANT_RNDV_MESSAGE, 2, 0);
}

/* Where neither GPU buffer is cheap to open, a room of the receiver's is. Processes of one GPU then
 * both take a turn, of which one may serve the next message too. */
static void offer_room(offers_t *offers, side_t sender, side_t receiver)
{
    const ucs_gpu_runtime_t *runtime = ucs_gpu_runtime(receiver.type, NULL);
    double turns = sender.follows || receiver.follows ? 1.5 * GPU_TURN : 0;
    int lane =
        runtime && runtime->chunks
            ? ucp_gpu_lane(offers->config->context, offers->config->ep.lanes, runtime->device_type)
            : -1;
    uct_cost_t copy;

    sender.follows = false;
    if (lane >= 0 &&
        rendezvous_cost(offers, lane, sender, (side_t){ runtime->device_type, 1, UCS_BIT(lane) },
                        true, &copy))
        offer(offers, UCP_VARIANT_RNDV_ROOM, lane, 3 * offers->hop + 2 * copy.fixed + turns,
              2 * copy.per_byte);
}

/* A room on the host takes no turn, except for managed memory, and a processor can fill it too. */
static void offer_host_room(offers_t *offers, side_t sender, side_t receiver)
{
    const struct ucp_context *context = offers->config->context;
    const uct_md_t *copier = context->copiers[receiver.type];
    int lane = ucp_gpu_lane(context, offers->config->ep.lanes, receiver.type);
    uct_cost_t fill = { 0, HOST_BYTE };

    if (lane < 0 || !copier || !sender.pieces ||
        (sender.type != UCS_MEMORY_TYPE_HOST && sender.type != receiver.type))
        return;
    if (sender.type != UCS_MEMORY_TYPE_HOST)
        fill =
            (uct_cost_t){ context->mds[lane]->registration + copier->direct.fixed * sender.pieces,
                          PCIE_BYTE };
    offer(offers, UCP_VARIANT_RNDV_HOST_ROOM, lane,
          3 * offers->hop + fill.fixed + copier->direct.fixed, fill.per_byte + PCIE_BYTE);
    if (sender.type == UCS_MEMORY_TYPE_HOST)
        offers->list[offers->count - 1].max_length = UCP_SHUTTLE_PIECE;
}

/* It costs what the stage does, with no transport's copy beside that. */
static void offer_shuttle(offers_t *offers, side_t sender, side_t receiver)
{
    const struct ucp_context *context = offers->config->context;
    unsigned type = sender.type == UCS_MEMORY_TYPE_HOST ? receiver.type : sender.type;
    int lane = ucp_gpu_lane(context, offers->config->ep.lanes, type);

    if (lane < 0 || !context->copiers[type] ||
        (sender.type != UCS_MEMORY_TYPE_HOST && receiver.type != UCS_MEMORY_TYPE_HOST))
        return;
    uct_cost_t cost = { 4 * offers->hop + context->mds[lane]->registration, 0 };
    add_staging(offers, type, &cost);
    offer(offers, UCP_VARIANT_RNDV_SHUTTLE, lane, cost.fixed, cost.per_byte);
}

static void offer_send(offers_t *offers, ucp_select_key_t key)
{
    /* The receiver's copy of one message, or fragment, then runs beside the sender's of the next.
     * This offer comes first, so that it wins the tie at no bytes too. */
    const bool bypasses = offers->config->bypasses;
    if ((key.flags == UCP_SELECT_STREAK || (bypasses && !key.flags)) &&
        key.mem_type == UCS_MEMORY_TYPE_HOST) {
        offer_messages(offers, UCP_VARIANT_EAGER, 0,
                       EARLY_ARRIVAL_COST - offers->message.per_byte / 2);
        offers->list[offers->count - 1].max_length = bypasses ? MOST_BYPASSING : MOST_IN_STREAK;
    }
    if (key.flags & UCP_SELECT_SYNC)
        offer_messages(offers, UCP_VARIANT_RNDV_INLINE, 1, EARLY_ARRIVAL_COST);
    else if (!(key.flags & UCP_SELECT_RNDV))
        offer_messages(offers, UCP_VARIANT_EAGER, 0, EARLY_ARRIVAL_COST);
    if (key.op == UCP_OP_STREAM_SEND || key.flags & UCP_SELECT_EAGER)
        return;
    offer_rendezvous(offers, offers->here, offers->there);
    offer_host_room(offers, offers->here, offers->there);
}

static void offer_rma(offers_t *offers, bool writes)
{
    ucs_for_each_bit (lane, offers->config->ep.lanes) {
        uct_cost_t cost;
        if (direct_cost(offers, lane, offers->here, offers->there, writes, &cost))
            offer(offers, UCP_VARIANT_RMA_DIRECT, lane, cost.fixed, cost.per_byte);
    }
    /* Whatever can finish without the target does, even where it costs more. */
    const ucp_ep_key_t *ep = &offers->config->ep;
    if (!offers->count ||
        (ep->distance == UCT_REACH_NETWORK && !uct_transports[ep->message_lane]->settle))
        offer_messages(offers, UCP_VARIANT_RMA_MESSAGE, !writes, 0);
}

unsigned ucp_variants_list(const ucp_config_entry_t *config, ucp_select_key_t key,
                           ucp_choice_t list[UCP_MAX_CHOICES])
{
    const uct_cost_t message = config->context->mds[config->ep.message_lane]->message;
    uct_map_t lends = ucp_mem_domains(config->context, config->ep.lanes, key.mem_type,
                                      key.flags & UCP_SELECT_SHAREABLE);
    offers_t offers = {
        .config = config,
        .list = list,
        .here = { key.mem_type, key.pieces, ucp_lanes_for_layout(lends, key.dt_class, key.pieces),
                  key.opening, key.flags & UCP_SELECT_FOLLOWS, key.flags & UCP_SELECT_PINNED },
        .there = { config->remote.mem_type, 1, config->remote.map, config->remote.opening,
                   key.flags & UCP_SELECT_LEADS, config->remote.map & UCS_BIT(UCT_VERBS) },
        .message = message,
        .hop = message.fixed,
    };

    /* A sender has to guess, and takes the receiver's buffer to be contiguous and like its own. */
    if (key.op <= UCP_OP_STREAM_SEND)
        offers.there =
            (side_t){ key.mem_type, 1, lends, key.opening, .is_pinned = offers.here.is_pinned };
    add_staging(&offers, offers.here.type, &offers.message);
    add_staging(&offers, offers.there.type, &offers.message);

    if (key.op <= UCP_OP_STREAM_SEND)
        offer_send(&offers, key);
    else if (key.op == UCP_OP_RNDV_RECV)
        offer_rendezvous(&offers, offers.there, offers.here);
    else
        offer_rma(&offers, key.op == UCP_OP_PUT);
    if (key.op != UCP_OP_RNDV_RECV || key.dt_class != UCP_CLASS_CONTIG)
        return offers.count;
    offer_shuttle(&offers, offers.there, offers.here);
    if (key.mem_type != UCS_MEMORY_TYPE_HOST && !(key.flags & UCP_SELECT_ROOMLESS)) {
        offer_room(&offers, offers.there, offers.here);
        offer_host_room(&offers, offers.there, offers.here);
    }
    return offers.count;
}
