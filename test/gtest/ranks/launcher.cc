/* Under mpirun or srun: the processes that it started talk as ucc_perftest's do. */
#include "ranks/inside.h"

extern "C" {
#include "tools/perf/job.h"
#include "ucs/system.h"
}

#include <algorithm>

namespace test
{
namespace
{

unsigned number_in(const char *name)
{
    const char *text = getenv(name);
    return text ? strtoul(text, nullptr, 10) : 0;
}

/* As late as can be, so that a program may initialise MPI first. */
void join()
{
    if (!perf_job.size)
        perf_job_join_pmix();
}

struct Launch {
    unsigned rank, size;
    bool on_one_host;
} launch;

/* mpirun and srun say it all in variables. Another launcher has to be asked. */
Launch survey()
{
    unsigned rank = number_in("PMIX_RANK");
    if (unsigned size = number_in("OMPI_COMM_WORLD_SIZE"))
        return { rank, size, number_in("OMPI_COMM_WORLD_LOCAL_SIZE") == size };
    if (unsigned size = number_in("SLURM_STEP_NUM_TASKS"))
        return { rank, size, number_in("SLURM_STEP_NUM_NODES") == 1 };
    std::vector<std::string> hosts = launcher_gather(ucs_host_name());
    return { rank, perf_job.size,
             size_t(std::count(hosts.begin(), hosts.end(), hosts[0])) == hosts.size() };
}

/* main() confines the tests to loopback, which will not do for ranks on several hosts. */
class Network : public testing::Environment
{
    void SetUp() override
    {
        if (!launch.on_one_host)
            set_or_unset("UCX_NET_DEVICES", given_devices_);
    }

    const char *const given_devices_ = getenv("UCX_NET_DEVICES");
};

/* It spans main(): tests are instantiated for the number of ranks, and the launcher ends all ranks
 * when one exits with a failure, which must wait until rank 0 has printed everything. */
class Launcher
{
public:
    Launcher() : present(getenv("PMIX_RANK"))
    {
        if (!present)
            return;
        launch = survey();
        testing::AddGlobalTestEnvironment(new Network);
        testing::TestEventListeners &listeners = testing::UnitTest::GetInstance()->listeners();
        if (launch.rank != 0)
            delete listeners.Release(listeners.default_result_printer());
    }
    Launcher(const Launcher &) = delete;
    ~Launcher()
    {
        if (!present)
            return;
        join();
        perf_job_finish(0);
    }

    const bool present;
} launcher;

} // namespace

unsigned launched_ranks()
{
    return launch.size;
}

unsigned launched_rank()
{
    return launch.rank;
}

std::vector<std::string> launcher_gather(const std::string &mine)
{
    join();
    std::vector<uint64_t> lengths(perf_job.size);
    uint64_t length = mine.size();
    perf_job_allgather(&length, lengths.data(), sizeof length);
    size_t longest = std::max<uint64_t>(1, *std::max_element(lengths.begin(), lengths.end()));

    std::string padded = mine, joined(longest * perf_job.size, 0);
    padded.resize(longest);
    perf_job_allgather(padded.data(), joined.data(), longest);
    std::vector<std::string> all(perf_job.size);
    for (size_t rank = 0; rank < all.size(); rank++)
        all[rank] = joined.substr(rank * longest, lengths[rank]);
    return all;
}

} // namespace test
