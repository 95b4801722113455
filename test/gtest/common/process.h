/* Parts of a test that run in other processes. Those end with the thread that started them. */
#ifndef TEST_COMMON_PROCESS_H
#define TEST_COMMON_PROCESS_H

#include "common/test.h"

#include <fcntl.h>
#include <map>
#include <sys/resource.h>
#include <sys/types.h>
#include <unistd.h>

namespace test
{

/* Forks, and runs `body` in the child, which exits with 1 if a check failed or `body` threw. One
 * that is stuck ends by SIGALRM. */
pid_t start_child(const std::function<void()> &body, unsigned seconds = 120);

/* The child's exit status, or 128 and the number of the signal that ended it. */
int wait_child(pid_t pid);
/* What such a status means: "exited with status 3". */
std::string describe_end(int status);

/* Both of the above; the test fails unless the child succeeds. */
void run_in_child(const std::function<void()> &body);

/* Variables to set, or with nullptr to unset. */
using Variables = std::map<std::string, const char *>;

/* Executes this program anew, for the current test alone, which starts from its beginning. */
pid_t restart_test(const Variables &variables, unsigned seconds = 120);

/* Runs `body` in a new process with those variables, and with nothing that earlier tests left
 * behind: no settings read, no GPU driver started. The test fails or is skipped as `body` does, and
 * fails if it crashes, exits or runs out of time. That process runs the test up to this call again,
 * passing over earlier calls. */
void in_own_process(const Variables &variables, const std::function<void()> &body,
                    unsigned seconds = 120);

/* While it lasts, the process can open only `spare` more descriptors. */
class DescriptorLimit
{
public:
    explicit DescriptorLimit(size_t spare)
    {
        getrlimit(RLIMIT_NOFILE, &old_);
        const rlimit low = { 256, old_.rlim_max };
        setrlimit(RLIMIT_NOFILE, &low);
        for (int fd; (fd = open("/dev/null", O_RDONLY | O_CLOEXEC)) >= 0;)
            taken_.push_back(fd);
        release(taken_.size() - spare);
    }
    DescriptorLimit(const DescriptorLimit &) = delete;
    ~DescriptorLimit()
    {
        release(0);
        setrlimit(RLIMIT_NOFILE, &old_);
    }

private:
    void release(size_t kept)
    {
        for (; taken_.size() > kept; taken_.pop_back())
            close(taken_.back());
    }

    rlimit old_ = {};
    std::vector<int> taken_;
};
} // namespace test

#endif
