/* The product's kernels, compiled for the host. Each needs a line in find_kernel(). */
#include <map>
#include <string>
#include <utility>

#include "language.h"
#include "probes.h"

#include <gpu/channel_probe.cu> // NOLINT(bugprone-suspicious-include)
#include <ucc/gpu/kernel.cu>    // NOLINT(bugprone-suspicious-include)

template <class Argument>
static simgpu::Kernel launcher(void (*kernel)(Argument))
{
    return [kernel](void **arguments) {
        return [kernel, copy = *static_cast<const Argument *>(arguments[0])] { kernel(copy); };
    };
}

#define KERNEL(name) std::pair(#name, launcher(name))

simgpu::Kernel simgpu::find_kernel(const char *name)
{
    std::map<std::string, Kernel> kernels = {
        KERNEL(probe_channels), KERNEL(probe_meet),  KERNEL(weft_average),  KERNEL(weft_greet),
        KERNEL(weft_lead),      KERNEL(weft_mesh),   KERNEL(weft_messages), KERNEL(weft_perform),
        KERNEL(weft_scale),     KERNEL(weft_signal),
    };
    return kernels[name];
}
