/* The inside of a stream team.
 *
 * Within a host, rank 0 can lead a call: its kernel reads all inputs and writes all outputs
 * (lead.c). If the kernels of all ranks can run at once, they also form a mesh (mesh.h). Otherwise
 * the data is relayed through host memory (relay.c), between hosts perhaps after their GPUs have
 * done their part (hierarchy.c).
 *
 * While a thread frees or unpins memory, or waits in a copy, the driver blocks most calls of the
 * process's other threads, and that thread may itself be waiting for our streams. So the caller
 * enqueues all work for the GPU, and the team's two threads never need the driver for a wait to
 * end:
 * - The proxy runs relayed calls, and ends all waits after a failure. Once open, it calls no
 * driver.
 * - The keeper maps other ranks' memory for this rank's kernels, and gives unused memory back, with
 * calls that the driver does not block; testing an event is one. Those that it does block are left
 * to quiet moments. */
#ifndef UCC_STREAM_TEAM_H
#define UCC_STREAM_TEAM_H

#include "ucc/channel/notices.h"
#include "ucc/context.h"
#include "ucc/stream/mesh.h"
#include "ucc/stream/stream.h"
#include "ucs/clock.h"
#include "ucs/settings.h"
#include "ucs/share.h"
#include "ucs/thread.h"

#define UCC_OPEN_CAPTURES 8
#define UCC_CLOSE_PATIENCE (250 * UCS_MSEC) /* of a rank, for the mappers to close a buffer */

/* What a rank asks of the mappers' keepers. It writes the first part, and then each `asked`. */
typedef struct ucc_plea {
    bool closes, is_room, is_arena;
    uint64_t id;
    uct_region_t region;
    uct_key_t key;
    uint32_t asked[UCC_MESH_RANKS];

    uint64_t address[UCC_MESH_RANKS];    /* in the mapper's process; 0 if it could not be mapped */
    ucs_bell_t answered[UCC_MESH_RANKS]; /* equals `asked` after the answer */
    uint32_t lingering; /* mappings that the rank has withdrawn, and that are still open */
} ucc_plea_t;

/* The head of a rank's pinned memory. Its two slots follow. */
typedef struct ucc_area {
    ucc_counter_t counter;
    uint64_t ended;        /* by its stream: the last mark that it has got past */
    uint64_t seen_at;      /* where this rank's GPU has the area */
    ucs_bell_t bell;       /* of its keeper */
    uint32_t is_closed;    /* none of its kernels will run any more */
    uint32_t maps_nothing; /* some time after that */
    ucc_plea_t plea;
    ucc_mesh_notes_t notes;
    ucc_gpu_job_t copy; /* the proxy's order for a ferry's kernel; at other times it has no bytes */
    uint64_t litter;    /* see ucc_script_give_way() */
} __attribute__((aligned(4096))) ucc_area_t;

/* What the proxy is to do with a slot. */
typedef union ucc_order {
    struct {
        uint64_t bytes : 27, peer : 20, datatype : 8;
        uint64_t role : 2;
        uint64_t on_rail : 1; /* among the hosts, which `peer` then counts */
        uint64_t is_last : 1; /* the next order comes at the first desk */
    };
    uint64_t bits;
} ucc_order_t;

/* Memory of this rank that others may have mapped. */
struct ucc_stream_region {
    ucs_list_t link;
    char *address;
    size_t length;
    uint64_t seen_at[UCC_MESH_RANKS]; /* by each mapper; 0 if it has not mapped it */
    bool is_seen;                     /* by all that were not gone */
    uint64_t id;
    bool is_registered;
    void *registration;

    bool is_room, is_arena, is_in_graph; /* a room is a region of our own, for staging */
    /* A buffer has a mark once it is deregistered, while calls on it may still run. */
    uint64_t last_mark, last_used;
};

static inline ucc_stream_region_t *ucc_region_of(ucs_list_t *link)
{
    return ucs_container_of(link, ucc_stream_region_t, link);
}

/* The work of one submit. All of it is under the team's lock. */
typedef struct ucc_script {
    ucs_gpu_t gpu;
    ucs_gpu_stream_t *stream;
    bool has_stream, has_turn, is_marked, gives_way;
    bool may_be_pageable; /* a buffer of its calls */
    uint64_t capture;     /* 0 outside one */
    ucs_gpu_signal_t signals[UCS_GPU_MAX_SIGNALS];
    unsigned count;

    /* These last from one submit to the next. */
    ucs_gpu_event_t *last;
    struct ucc_edge {
        uint64_t capture;
        ucs_gpu_event_t *event;
        ucs_gpu_node_t *trail;  /* records `last` */
    } edges[UCC_OPEN_CAPTURES]; /* of the latest captures, which may take turns */
    unsigned captures;
    uint64_t name;         /* of the last stream outside a capture: its id, or else its handle */
    unsigned had_work;     /* a bit for each kind that this stream has been given */
    uint64_t stream_id;    /* where `last` was recorded; 0 if unknown */
    uint64_t last_capture; /* 0 until there has been one */
    uint64_t written[UCC_DESKS][UCC_DESK_WORDS]; /* what the own desks will hold, until then */
} ucc_script_t;

struct ucc_stream_team {
    ucc_team_t *team;
    ucc_stream_params_t params;
    unsigned rank, size;
    ucs_list_t link; /* in the process's list */

    ucc_status_t status; /* its store publishes all that opening sets, or `reason` */
    char reason[512];
    pthread_mutex_t failing; /* guards those two, and `area` and `is_led` while it opens */

    /* Constant once open. */
    ucs_segment_t segment;
    ucc_area_t *area;
    size_t slot_bytes, area_bytes;
    void *pinned;
    unsigned sharers;
    bool takes_turns; /* a rank in another process has the same GPU */
    size_t chunk;     /* of a ferry; 0 if the team has none. With them, all ranks map all rooms. */
    bool is_led;      /* then all ranks' areas are in `segment` */
    unsigned mappers; /* the first so many ranks use others' memory: the leader, or all in a mesh */
    bool is_local;    /* their kernels can use this rank's addresses */
    ucs_gpu_route_t route; /* the one that rank 0 was told to prefer */
    uint64_t key;          /* the team's */
    size_t max_room;
    /* On several hosts: this host's ranks, if their GPUs reach each other. The two fail together.
     */
    ucc_stream_team_t *local;
    /* If all have that, and equally large: on each host the rank with this one's place. */
    ucc_team_t *rail;
    const uct_transport_t *ipc; /* NULL if ranks may not map each other's memory */
    uct_md_t *ipc_md;           /* it is gone once the team is closed */
    uint64_t gpu_life;
    ucs_gpu_kernel_t *lead_kernel, *scale_kernel, *average_kernel;
    ucc_stream_region_t *arena; /* of the leader, in a mesh, and of ranks that take turns */
    struct {
        bool is_on;
        bool is_one_process; /* and its GPUs reach each other's plain allocations */
        ucc_mesh_t head;
        unsigned blocks, lanes; /* the most in a grid, and in a link; 0 lanes carry no messages */
        ucs_gpu_kernel_t *kernel, *messages_kernel;
    } mesh;

    pthread_mutex_t lock; /* guards these, and the own plea */
    ucc_script_t script;
    ucs_list_t regions, rooms, pinned_rooms;
    ucs_list_t spent; /* rooms that are yet to be freed */
    uint64_t last_id;
    bool has_waited_in_vain; /* for the mappers to close a buffer */
    /* The threads read these without it. */
    uint64_t marks, last_relayed;
    uint32_t led; /* the leader's kernels that this rank has enqueued calls for, outside graphs */
    bool has_submitted, relays_in_graph, is_closing;

    pthread_t proxy, keeper;
    bool has_proxy, has_keeper;
    ucs_bell_t proxy_bell;
    struct ucc_lead_wait {
        uint64_t since; /* 0 unless a stream waits for the leader's kernel */
        uint32_t served;
        bool is_reported;
    } wait;              /* the proxy's */
    bool has_reported;   /* the same, of a wait in the mesh */
    ucs_list_t mappings; /* the keeper's */
};

static inline ucc_area_t *ucc_area_of(const ucc_stream_team_t *st, unsigned rank)
{
    return (ucc_area_t *)((char *)st->segment.address + rank * st->area_bytes);
}

/* A place in the own area, or for the leader in any, as this rank's GPU has it. */
static inline void *ucc_on_gpu(const ucc_stream_team_t *st, const void *place)
{
    return (char *)st->area->seen_at + ((const char *)place - (const char *)st->area);
}

static inline char *ucc_slot(const ucc_stream_team_t *st, unsigned index)
{
    return (char *)(st->area + 1) + index * st->slot_bytes;
}

static inline bool ucc_stream_has_failed(const ucc_stream_team_t *st)
{
    return __atomic_load_n(&st->status, __ATOMIC_ACQUIRE) < 0;
}

/* In a team that is led: the cause, or 0 while the rank is there. */
static inline uint32_t ucc_why_gone(const ucc_stream_team_t *st, unsigned rank)
{
    return __atomic_load_n(&ucc_area_of(st, rank)->counter.gone, __ATOMIC_SEQ_CST);
}

static inline bool ucc_stream_is_closing(const ucc_stream_team_t *st)
{
    return __atomic_load_n(&st->is_closing, __ATOMIC_ACQUIRE);
}

static inline bool ucc_stream_has_ended(const ucc_stream_team_t *st, uint64_t mark)
{
    return __atomic_load_n(&st->area->ended, __ATOMIC_ACQUIRE) >= mark;
}

static inline bool ucc_desk_is(const ucc_desk_t *desk, uint64_t state)
{
    return __atomic_load_n(&desk->turn, __ATOMIC_SEQ_CST) & state;
}

/* Takes the team's lock and enters its GPU, as `script.gpu`. False if that has failed the team. */
bool ucc_stream_enter(ucc_stream_team_t *st);
void ucc_stream_exit(ucc_stream_team_t *st);

/* --- failure.c. From any thread. Only a team's first failure counts. --- */

void ucc_stream_fail(ucc_stream_team_t *st, ucc_status_t status, const char *format, ...)
    UCS_F_PRINTF(3, 4) __attribute__((cold));
/* The same for what has been logged. UCC_OK is no failure. */
void ucc_stream_note(ucc_stream_team_t *st, ucc_status_t status, const char *reason);
/* For the result of a call in the GPU's table. False if that is an error. */
bool ucc_stream_check(ucc_stream_team_t *st, const ucs_gpu_t *gpu, int error, const char *what);
/* The other ranks fail once they need this one. */
void ucc_stream_leave(ucc_stream_team_t *st);
/* After a failure: ranks that wait for this one in a relayed call learn of it when they ask. */
void ucc_stream_give_up(ucc_stream_team_t *st);
/* After a failure: ends the own stream's waits at desks. It then overwrites whatever the proxy was
 * sending, so that must have ended. */
void ucc_stream_free_desks(ucc_stream_team_t *st);
/* Looks for ranks that are gone. */
void ucc_stream_watch(ucc_stream_team_t *st);
/* These fail a team that is led if that rank, or any, has failed, left or died. */
void ucc_stream_need(ucc_stream_team_t *st, unsigned rank);
void ucc_stream_need_all(ucc_stream_team_t *st);

/* --- script.c. After an error these fail the team, and then do no harm. --- */

/* What follows goes on that stream, after all that the team has enqueued on any. */
void ucc_script_use(ucc_stream_team_t *st, ucs_gpu_stream_t *stream);
void ucc_script_end(ucc_stream_team_t *st);
/* Before anything else is put on the stream. */
void ucc_script_flush(ucc_stream_team_t *st);
/* Lets ucc_stream_has_ended() tell when all up to the next change of stream has ended, which costs
 * the stream a microsecond. In a capture or a team of one it gives 0, which has always ended. */
uint64_t ucc_script_mark(ucc_stream_team_t *st);
/* While another stream of the program awaits an event of this one, the process keeps each of its
 * turns on the GPU for all 2 ms, idle or not, unless a copy engine worked last before that event.
 * So this ends the work on the stream with a short copy to the host, if the rank takes turns. */
void ucc_script_give_way(ucc_stream_team_t *st);
void ucc_script_set(ucc_stream_team_t *st, ucc_desk_t *desk, uint32_t state);
void ucc_script_await(ucc_stream_team_t *st, ucc_desk_t *desk, uint64_t states);
/* Writes the first `count` words of an own desk, and then its state. */
void ucc_script_ask(ucc_stream_team_t *st, unsigned desk, const uint64_t *words, unsigned count,
                    uint32_t state);
/* With pageable memory, it waits for the stream. */
void ucc_script_copy(ucc_stream_team_t *st, void *to, const void *from, size_t length);
void ucc_script_launch(ucc_stream_team_t *st, ucs_gpu_kernel_t *kernel, unsigned blocks,
                       void *argument);
/* The same for a kernel of the mesh, which needs exactly that many blocks. A team that has failed
 * starts none: its input may not have been staged, and the other ranks would take it as it is. */
void ucc_script_launch_mesh(ucc_stream_team_t *st, ucs_gpu_kernel_t *kernel, unsigned blocks,
                            void *argument);
/* Writes a few whole words to GPU memory. */
void ucc_script_write(ucc_stream_team_t *st, char *to, const void *data, size_t length);

/* --- stage.c. Staged, a piece of a call is in place: the same range of each block, end to end. */

ucc_stream_word_t ucc_stream_word(const ucc_stream_call_t *call);

/* How many blocks this rank's buffers have: none, one, or one for each rank. */
typedef struct ucc_rows {
    unsigned src, dst;
} ucc_rows_t;

ucc_rows_t ucc_stream_rows(const ucc_stream_team_t *st, const ucc_stream_call_t *call);
/* The most that any rank's have. */
unsigned ucc_stream_width(const ucc_stream_team_t *st, const ucc_stream_call_t *call);
/* The longest piece that all ranks can stage in that many bytes. */
size_t ucc_stream_piece(const ucc_stream_team_t *st, const ucc_stream_call_t *call, size_t room);
/* Where a side with that many rows begins in the staged piece. */
size_t ucc_staged_at(const ucc_stream_team_t *st, ucc_rows_t rows, unsigned side, size_t piece);
/* The first also applies the call's factor. */
void ucc_stage_in(ucc_stream_team_t *st, const ucc_stream_call_t *call, ucc_range_t piece,
                  char *room);
void ucc_stage_out(ucc_stream_team_t *st, const ucc_stream_call_t *call, ucc_range_t piece,
                   const char *room);

/* --- place.c --- */

typedef struct ucc_place {
    char *room;                           /* NULL unless the call is staged */
    const ucc_stream_region_t *src, *dst; /* NULL where an address holds for every rank */
} ucc_place_t;

/* False if the call must be staged, for the own kernel or also for those of others. */
bool ucc_place_find(ucc_stream_team_t *st, const ucc_stream_call_t *call, bool is_for_others,
                    ucc_place_t *place);
void ucc_place_in_room(ucc_stream_team_t *st, const ucc_stream_call_t *call, size_t piece,
                       ucc_place_t *place);
/* Where a rank has the piece of the source, and of the destination. */
void ucc_place_piece(ucc_stream_team_t *st, const ucc_stream_call_t *call, const ucc_place_t *place,
                     ucc_range_t piece, unsigned rank, uint64_t seen[2]);

/* --- The routes --- */

typedef struct ucc_route {
    /* Nanoseconds, or INFINITY. All ranks must get the same answer, and the cheapest is taken. */
    double (*cost)(const ucc_stream_team_t *st, const ucc_stream_call_t *call);
    void (*enqueue)(ucc_stream_team_t *st, const ucc_stream_call_t *call);
    /* Fails the team unless all ranks make this collective call, and moves no data. The route's own
     * calls do as much, and meet those of any rank that calls this. May be NULL. */
    void (*compare)(ucc_stream_team_t *st, const ucc_stream_call_t *call);
} ucc_route_t;

extern const ucc_route_t ucc_route_lead, ucc_route_relay, ucc_route_hierarchy;
extern const ucc_route_t ucc_route_one_shot, ucc_route_two_shot, ucc_route_direct;

/* lead.c */

/* Has any rank's GPU do the copy that its area names by then, of up to that many bytes. */
void ucc_lead_copy(ucc_stream_team_t *st, size_t most);
/* Whether a call of this rank has yet to be served, as far as the host can see. */
bool ucc_lead_is_awaited(const ucc_stream_team_t *st);
/* For the proxy: names the ranks that a call has waited for since UCC_WAIT_REPORT. */
void ucc_lead_report_absent(ucc_stream_team_t *st, uint64_t now);

/* relay.c: hands `length` bytes of each block to the proxy, a piece at a time. */
typedef struct ucc_relay {
    size_t length, piece;
    ucc_order_t order;
    void (*stage_in)(ucc_stream_team_t *, const ucc_stream_call_t *, ucc_range_t, char *slot);
    void (*stage_out)(ucc_stream_team_t *, const ucc_stream_call_t *, ucc_range_t,
                      const char *slot);
} ucc_relay_t;

void ucc_relay(ucc_stream_team_t *st, const ucc_stream_call_t *call, ucc_relay_t relay);
/* The nanoseconds in which so many ranks each pass that many bytes through their slots. */
double ucc_relay_cost(const ucc_stream_team_t *st, unsigned ranks, size_t bytes);
/* The stream gives the proxy an order, and waits until it has been served. */
void ucc_relay_order(ucc_stream_team_t *st, unsigned desk, uint64_t call, uint64_t order);
void ucc_relay_await(ucc_stream_team_t *st, unsigned desk);

/* hierarchy.c: gives a team that is opening its `local` and `rail`, if the ranks' layout allows. */
void ucc_hierarchy_open(ucc_stream_team_t *st);
/* Enqueues calls of that, on the stream that is in use. */
void ucc_hierarchy_submit(ucc_stream_team_t *st, ucc_stream_call_t *calls, size_t count);

/* --- messages.c --- */

typedef struct ucc_group {
    const ucc_stream_call_t *first, *end;
} ucc_group_t;

static inline bool ucc_is_message(const ucc_stream_team_t *st, const ucc_stream_call_t *call)
{
    return call->role != UCC_STREAM_COLLECTIVE && call->peer != st->rank;
}

/* Whether a kernel cannot use the buffer itself. */
static inline bool ucc_message_needs_copy(const ucc_stream_call_t *call)
{
    return call->is_pageable || (call->role == UCC_STREAM_SEND && call->src == call->dst);
}

typedef struct ucc_messages {
    ucc_group_t group;
    size_t relayed, meshed;
    char *on_gpu;                /* the list of parcels, or NULL */
    char *kept;                  /* what the rank's receives in place get from itself */
    ucc_stream_region_t *pinned; /* has those two, unless the slots do */

    /* Of those that are ferried. */
    size_t chunks, longest; /* chunk */
    uint32_t receivers;     /* by rank; the room has a place for each */
    ucc_stream_region_t *room;
} ucc_messages_t;

/* Refuses a group whose sends to the rank itself do not match its receives. */
ucc_status_t ucc_messages_check(const ucc_stream_team_t *st, ucc_group_t group);
/* The group's collectives lie between these. */
ucc_messages_t ucc_messages_begin(ucc_stream_team_t *st, ucc_group_t group);
void ucc_messages_end(ucc_stream_team_t *st, const ucc_messages_t *all);
double ucc_message_cost(const ucc_stream_team_t *st, const ucc_stream_call_t *call);
/* mesh_messages.c: on the stream that is in use, for a group that has any. */
void ucc_mesh_messages(ucc_stream_team_t *st, ucc_group_t group);

/* --- orders.c and proxy.c, on the proxy's thread --- */

/* Gathers `size` bytes from each rank. False if the team has failed. */
bool ucc_proxy_gather(ucc_stream_team_t *st, const void *mine, void *all, size_t size);
/* Until the team closes. */
void ucc_proxy_serve(ucc_stream_team_t *st);

/* --- open.c, on the same --- */

void ucc_stream_connect(ucc_stream_team_t *st);
void ucc_stream_find_kernel(ucc_stream_team_t *st, const char *name, ucs_gpu_kernel_t **kernel);
/* mesh_open.c. Collective. If it does not work out, the team stays as it was.
 * `reaches_all`: all ranks are in this process, and this GPU has access to theirs. */
void ucc_mesh_open(ucc_stream_team_t *st, bool is_one_gpu, bool reaches_all);

/* --- regions.c --- */

/* Has the mappers map a region of an entered team; `is_seen` then tells whether they did. */
void ucc_region_lend(ucc_stream_team_t *st, ucc_stream_region_t *region);
/* Under the lock. It takes the region off its list, and frees it or leaves it in `spent`. */
void ucc_region_take_back(ucc_stream_team_t *st, ucc_stream_region_t *region);
/* One with those bytes that the mappers see, or NULL. */
const ucc_stream_region_t *ucc_regions_find(ucc_stream_team_t *st, const void *address,
                                            size_t length);
/* Where a rank has an address of a region, which may be NULL. It fails the team if that rank was
 * gone before it could map it. */
uint64_t ucc_region_seen(ucc_stream_team_t *st, const ucc_stream_region_t *region,
                         const void *address, unsigned rank);
void ucc_regions_close(ucc_stream_team_t *st);

/* --- rooms.c. All but the last two are for an entered team. --- */

/* Makes the arena unless there is one. False if out of memory. */
bool ucc_arena_open(ucc_stream_team_t *st);
/* Keeps a room, which may be NULL, until all up to the next change of stream has ended. */
ucc_stream_region_t *ucc_room_use(ucc_stream_team_t *st, ucc_stream_region_t *room);
/* The same for one of at least that size. NULL if the team has failed. */
ucc_stream_region_t *ucc_room_take(ucc_stream_team_t *st, size_t size);
/* The same in host memory. Only the own GPU sees it, as if that were the first mapper. */
ucc_stream_region_t *ucc_pinned_room_take(ucc_stream_team_t *st, size_t size);
/* Whether the leader can map this rank's rooms. */
bool ucc_rooms_work(ucc_stream_team_t *st);
/* Takes back what is no longer used. True if that leaves rooms for the next, in a quiet moment. */
bool ucc_rooms_expire(ucc_stream_team_t *st);
void ucc_rooms_free_spent(ucc_stream_team_t *st, bool is_closed);

/* --- keeper.c --- */

void *ucc_keeper_main(void *team);
/* On its thread: serves the other ranks' pleas. */
void ucc_keeper_answer(ucc_stream_team_t *st);
/* After its thread has ended, and in a quiet moment; any number of times. */
void ucc_keeper_unmap_all(ucc_stream_team_t *st);

/* --- quiet.c. A moment is quiet if no stream of the process can be waiting for another rank. ---
 */

void ucc_quiet_add(ucc_stream_team_t *st);
void ucc_quiet_remove(ucc_stream_team_t *st);
/* Whether this process has a rank of that team which has not been closed. */
bool ucc_quiet_has(uint64_t key);
/* A submit lies between these. */
void ucc_noise_begin(void);
void ucc_noise_end(void);
/* False unless this moment is quiet. Otherwise submits wait until it is ended. `is_unasked`: the
 * program is in no call that it knows to free memory. */
bool ucc_quiet_begin(bool is_unasked);
void ucc_quiet_end(void);

#endif
