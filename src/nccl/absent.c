/* Names of NCCL's device-side interface (nccl_device.h), which programs bind even if they never
 * call them. */
#include "nccl/comm.h"

/* Ranks that lie `stride` apart, and which of them this one is. */
typedef struct {
    int size, rank, stride;
} team_t;

ncclResult_t ncclDevCommCreate(ncclComm_t comm, const void *requirements, void *device_comm);
ncclResult_t ncclDevCommDestroy(ncclComm_t comm, const void *device_comm);
ncclResult_t ncclCommQueryProperties(ncclComm_t comm, void *properties);
team_t ncclTeamWorld(ncclComm_t comm);
team_t ncclTeamLsa(ncclComm_t comm);

static ncclResult_t not_offered(const char *function)
{
    return nccl_fail(ncclInvalidUsage,
                     "%s belongs to NCCL's device-side interface (nccl_device.h), which Weft does "
                     "not offer; kernels can use Weft's channels instead, see docs/channels.md",
                     function);
}

ncclResult_t ncclDevCommCreate(ncclComm_t comm, const void *requirements, void *device_comm)
{
    (void)comm, (void)requirements, (void)device_comm;
    return not_offered(__func__);
}

ncclResult_t ncclDevCommDestroy(ncclComm_t comm, const void *device_comm)
{
    (void)comm, (void)device_comm;
    return not_offered(__func__);
}

ncclResult_t ncclCommQueryProperties(ncclComm_t comm, void *properties)
{
    (void)comm, (void)properties;
    return not_offered(__func__);
}

team_t ncclTeamWorld(ncclComm_t comm)
{
    team_t team = { .stride = 1 };
    if (ncclCommCount(comm, &team.size) == ncclSuccess)
        ncclCommUserRank(comm, &team.rank);
    return team;
}

/* Those whose memory this rank's kernels reach through that interface: only itself. */
team_t ncclTeamLsa(ncclComm_t comm)
{
    return (team_t){ nccl_comm_check(__func__, comm) == ncclSuccess, 0, 1 };
}
