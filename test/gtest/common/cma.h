/* For tests that need cross-memory attach, which sandboxes and emulators may lack. */
#ifndef TEST_COMMON_CMA_H
#define TEST_COMMON_CMA_H

#include <sys/uio.h>
#include <unistd.h>

namespace test
{

constexpr const char *kNoCma = "this kernel refuses cross-memory attach";

inline bool has_cma()
{
    char bytes[2] = {};
    iovec to = { bytes, 1 }, from = { bytes + 1, 1 };
    return process_vm_readv(getpid(), &to, 1, &from, 1, 0) == 1;
}

} // namespace test

#endif
