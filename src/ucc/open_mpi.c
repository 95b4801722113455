#include "ucc/open_mpi.h"

#include "ucc/arguments.h"
#include "ucs/gpu/host.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <unwind.h>

/* Up to an MPI call: four of ours, and two for each of Open MPI's layers. */
#define MOST_FRAMES 10

/* Whether a rank of one group is the same process as a rank of another. MPI_IDENT is 0. */
static bool are_one(const ucc_open_mpi_calls_t *mpi, void *const groups[2], const int ranks[2])
{
    void *singles[2] = { NULL, NULL };
    int difference = 0;
    if (!mpi->pick(groups[0], 1, &ranks[0], &singles[0]) &&
        !mpi->pick(groups[1], 1, &ranks[1], &singles[1]))
        mpi->compare(singles[0], singles[1], &difference);
    for (int i = 0; i < 2 && singles[i]; i++)
        mpi->release(&singles[i]);
    return !difference;
}

/* The map gives each process its rank in its own job. Open MPI would compare whole groups in
 * quadratic time. Fortran's MPI_COMM_WORLD is 0, and the map's argument is the communicator. */
static bool has_strangers(const ucc_open_mpi_calls_t *mpi, const ucc_ep_map_t *map,
                          unsigned world_size)
{
    if (!mpi->from_fortran || !mpi->group_of || !mpi->pick || !mpi->compare || !mpi->release)
        return false;
    void *groups[2] = { NULL, NULL };
    bool found = false;
    if (!mpi->group_of(map->cb.cb_ctx, &groups[0]) &&
        !mpi->group_of(mpi->from_fortran(0), &groups[1]) && groups[0] != groups[1])
        for (uint64_t rank = 0; rank < map->ep_num && !found; rank++) {
            uint64_t in_job = map->cb.cb(rank, map->cb.cb_ctx);
            found =
                in_job >= world_size || !are_one(mpi, groups, (int[]){ (int)rank, (int)in_job });
        }
    for (int i = 0; i < 2 && groups[i]; i++)
        mpi->release(&groups[i]);
    return found;
}

/* Replaces an address by the name of the file that it is loaded from. dladdr() would also read all
 * that file's symbols, which takes longer than making ten communicators. */
static int name_file(struct dl_phdr_info *file, size_t size, void *address)
{
    (void)size;
    uintptr_t offset = (uintptr_t) * (const void **)address - file->dlpi_addr;
    for (const ElfW(Phdr) *part = file->dlpi_phdr; part < file->dlpi_phdr + file->dlpi_phnum;
         part++)
        if (part->p_type == PT_LOAD && offset - part->p_vaddr < part->p_memsz) {
            *(const void **)address = file->dlpi_name;
            return 1;
        }
    return 0;
}

static const char *file_of(const void *address)
{
    return dl_iterate_phdr(name_file, &address) ? address : NULL;
}

/* One of its functions leads to the MPI library, even one that Python has loaded privately. To open
 * that sorts all its dependencies, which takes as long as making five communicators. */
static ucc_open_mpi_calls_t look_up(const void *function)
{
    const char *file = file_of(function);
    bool is_in_scope = file && file == file_of(dlsym(RTLD_DEFAULT, "PMPI_Comm_f2c"));
    void *library = is_in_scope || !file ? RTLD_DEFAULT : dlopen(file, RTLD_LAZY | RTLD_NOLOAD);
    if (!is_in_scope && !library)
        return (ucc_open_mpi_calls_t){ 0 };
    ucc_open_mpi_calls_t calls = {
        dlsym(library, "PMPI_Comm_f2c"),     dlsym(library, "PMPI_Comm_group"),
        dlsym(library, "PMPI_Group_incl"),   dlsym(library, "PMPI_Group_compare"),
        dlsym(library, "PMPI_Group_free"),   dlsym(library, "PMPI_Iallreduce"),
        dlsym(library, "PMPI_Iallreduce_c"), dlsym(library, "opal_progress")
    };
    if (!is_in_scope)
        dlclose(library);
    return calls;
}

static const ucc_open_mpi_calls_t *calls_of(ucc_open_mpi_t *mpi, const void *function)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    if (!mpi->is_known)
        mpi->calls = look_up(function);
    mpi->is_known = true;
    pthread_mutex_unlock(&lock);
    return &mpi->calls;
}

bool ucc_open_mpi_spans_jobs(ucc_open_mpi_t *mpi, const ucc_ep_map_t *map, unsigned world_size)
{
    return has_strangers(calls_of(mpi, map->cb.cb), map, world_size);
}

bool ucc_open_mpi_may_be_unordered(const ucc_coll_args_t *args)
{
    /* Its blocking calls have no callback, and only a program makes persistent ones. */
    if (!(args->mask & UCC_COLL_ARGS_FIELD_CB) || args->mask & UCC_COLL_ARGS_FIELD_ACTIVE_SET ||
        ucc_arguments_flags(args) & UCC_COLL_ARGS_FLAG_PERSISTENT)
        return false;
    /* For an inter-communicator it reduces and broadcasts within each group. */
    bool reduces = args->coll_type & (UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_REDUCE);
    bool agrees = reduces ? args->op == UCC_OP_MAX || args->op == UCC_OP_MIN
                          : args->coll_type == UCC_COLL_TYPE_BCAST;
    return agrees && args->src.info.count == 1 && args->src.info.datatype == UCC_DT_INT32;
}

typedef struct climb {
    const ucc_open_mpi_calls_t *mpi;
    unsigned frames;
    bool is_programs;
} climb_t;

static _Unwind_Reason_Code look_at_caller(struct _Unwind_Context *frame, void *argument)
{
    climb_t *climb = argument;
    _Unwind_Ptr function = _Unwind_GetRegionStart(frame);
    climb->is_programs = function && (function == (_Unwind_Ptr)climb->mpi->iallreduce ||
                                      function == (_Unwind_Ptr)climb->mpi->iallreduce_c);
    bool ends = climb->is_programs || function == (_Unwind_Ptr)climb->mpi->progress;
    return ends || ++climb->frames == MOST_FRAMES ? _URC_NORMAL_STOP : _URC_NO_REASON;
}

/* Only the callers tell, and finding them takes several times as long as the call. But an agreement
 * has its numbers on the heap, and a program's are mostly on the stack. Finding the stack's bounds
 * would slow a first communicator, so that waits until it is of use. */
bool ucc_open_mpi_is_programs(ucc_open_mpi_t *mpi, const ucc_coll_args_t *args)
{
    if (mpi->has_seen_programs && ucs_is_stack(args->dst.info.buffer))
        return true;
    climb_t climb = { .mpi = calls_of(mpi, args->cb.cb) };
    _Unwind_Backtrace(look_at_caller, &climb);
    mpi->has_seen_programs |= climb.is_programs;
    return climb.is_programs;
}

/* It takes the greatest free id, asks whether all have that, and then meets in place. */
uint64_t ucc_open_mpi_stage(const ucc_coll_args_t *args)
{
    return 2 * args->op + (args->src.info.buffer == args->dst.info.buffer);
}
