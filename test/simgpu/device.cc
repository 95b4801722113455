/* The driver's start, its errors, devices and contexts. */
#include "driver.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <sstream>

using namespace simgpu;

static Device devices[MAX_DEVICES];
static int device_count, key_of_several = -1;
static int report =
    STDERR_FILENO; /* as it was at the start: tests capture it, and abort loses that */
static std::atomic<bool> running, forked;
static thread_local Device *stack[64]; /* of current contexts */
static thread_local unsigned depth;
static thread_local bool in_callback;

void simgpu::fatal(const char *why)
{
    dprintf(report, "simgpu: process %d: %s\n", getpid(), why);
    abort();
}

CUresult simgpu::call(const std::function<void()> &body, const char *name)
{
    if (!running)
        return CUDA_ERROR_NOT_INITIALIZED;
    if (in_callback)
        fatal("a host function or a user object's destructor called the driver");
    std::lock_guard guard(lock);
    try {
        body();
        return CUDA_SUCCESS;
    } catch (const Refusal &refusal) {
        if (getenv("SIMGPU_LOG"))
            dprintf(report, "simgpu: process %d: %s: %s\n", getpid(), name, refusal.why);
        return refusal.result;
    }
}

void simgpu::run_callback(CUhostFn function, void *data)
{
    open_memory_of(0);
    in_callback = true;
    function(data);
    in_callback = false;
}

uint64_t simgpu::unique_id()
{
    static uint64_t last = 0x1000; /* above the handles of the default streams */
    return ++last;
}

Device &simgpu::device_at(int ordinal)
{
    require(ordinal >= 0 && ordinal < device_count, "no such device", CUDA_ERROR_INVALID_DEVICE);
    return devices[ordinal];
}

static Device &device_of(CUcontext context)
{
    for (int ordinal = 0; ordinal < device_count; ordinal++)
        if (context == CUcontext(&devices[ordinal]))
            return devices[ordinal];
    throw Refusal{ CUDA_ERROR_INVALID_CONTEXT, "no context, or not a valid one" };
}

static Device &live_device_of(CUcontext context)
{
    require(device_of(context).life, "the context was reset", CUDA_ERROR_CONTEXT_IS_DESTROYED);
    return device_of(context);
}

static CUcontext current_context()
{
    return depth ? CUcontext(stack[depth - 1]) : nullptr;
}

Device &simgpu::current_device()
{
    return live_device_of(current_context());
}

int simgpu::common_key()
{
    return key_of_several;
}

void simgpu::open_memory_of(unsigned wanted)
{
    for (int ordinal = 0; ordinal < device_count; ordinal++)
        if (devices[ordinal].key >= 0)
            pkey_set(devices[ordinal].key, wanted >> ordinal & 1 ? 0 : PKEY_DISABLE_ACCESS);
    if (key_of_several >= 0)
        pkey_set(key_of_several, wanted ? 0 : PKEY_DISABLE_ACCESS);
}

/* The list of visible devices ends at its first entry that names none. */
static void find_devices()
{
    const char *count = getenv("SIMGPU_COUNT"), *visible = getenv("CUDA_VISIBLE_DEVICES");
    int cards = count ? *count - '0' : 1;
    if (cards < 0 || cards > MAX_DEVICES || (count && count[1]))
        fatal("SIMGPU_COUNT must be from 0 to 8");
    report = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    std::istringstream list(visible ? visible : "0,1,2,3,4,5,6,7");
    unsigned seen = 0;
    for (int card; list >> card && card >= 0 && card < cards && !(seen >> card & 1);
         list.ignore()) {
        seen |= 1u << card;
        devices[device_count] = { device_count, card };
        devices[device_count++].key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
    }
    key_of_several = pkey_alloc(0, PKEY_DISABLE_ACCESS);
    pthread_atfork(nullptr, nullptr, [] { running = false, forked = true; });
    running = device_count > 0;
}

CUresult cuInit(unsigned flags)
{
    static std::once_flag once;
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    std::call_once(once, find_devices);
    return forked ? CUDA_ERROR_NOT_INITIALIZED : running ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version)
{
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
    static const std::pair<CUresult, const char *> texts[] = {
        { CUDA_SUCCESS, "no error" },
        { CUDA_ERROR_INVALID_VALUE, "invalid argument" },
        { CUDA_ERROR_OUT_OF_MEMORY, "out of memory" },
        { CUDA_ERROR_NOT_INITIALIZED, "the driver has not started, or did before a fork" },
        { CUDA_ERROR_NO_DEVICE, "no device is visible" },
        { CUDA_ERROR_INVALID_CONTEXT, "invalid context" },
        { CUDA_ERROR_INVALID_HANDLE, "invalid handle" },
        { CUDA_ERROR_NOT_FOUND, "not found" },
        { CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not permitted while a stream is capturing" },
    };
    *text = "refused by the simulated driver (SIMGPU_LOG=1 says why)";
    for (const auto &known : texts)
        if (known.first == error)
            *text = known.second;
    return CUDA_SUCCESS;
}

/* --- Devices --- */

CUresult cuDeviceGetCount(int *count)
{
    return call([&] { *count = device_count; });
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    return call([&] { *device = device_at(ordinal).ordinal; });
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
    return call([&] { snprintf(name, size, "Simulated GPU %d", device_at(device).card); });
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
    return call(
        [&] { snprintf(uuid->bytes, 16, "simulated-gpu-%c", '0' + device_at(device).card); });
}

CUresult cuDeviceGetPCIBusId(char *text, int size, CUdevice device)
{
    return call([&] { snprintf(text, size, "0000:%02X:00.0", 0xe0 + device_at(device).card); });
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device)
{
    return call([&] { device_at(device), *bytes = DEVICE_BYTES; });
}

static int attribute_of(const Device &device, CUdevice_attribute attribute)
{
    // clang-format off
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:       return 9;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:           return PROCESSORS;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR:  return BLOCKS_PER_PROCESSOR;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 2048;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:          return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:    return 48 << 10;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:                      return WARP;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:                     return 1000000; /* kHz, as clock64 */
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:                     return 0xe0 + device.card;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_STREAM_WAIT_VALUE_NOR:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED: return 1;
    default: return 0;
    }
    // clang-format on
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    return call([&] { *value = attribute_of(device_at(device), attribute); });
}

bool simgpu::reaches(const Device &device, const Device &peer)
{
    const char *apart = getenv("SIMGPU_APART");
    return &device == &peer || !apart || !strchr(apart, '0' + device.card) ||
           !strchr(apart, '0' + peer.card);
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer)
{
    return call([&] { *can = device != peer && reaches(device_at(device), device_at(peer)); });
}

/* --- Contexts --- */

static void reset(Device &device)
{
    wait_for_streams(&device);
    destroy_streams_of(device);
    free_memory_of(device);
    device.life = device.peers = 0;
    for (Device &other : devices)
        other.peers &= ~(1u << device.ordinal);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice ordinal)
{
    return call([&] {
        Device &device = device_at(ordinal);
        if (!device.life)
            device.life = unique_id();
        device.retained++;
        *context = CUcontext(&device);
    });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice ordinal)
{
    return call([&] {
        Device &device = device_at(ordinal);
        require(device.retained, "the context was not retained", CUDA_ERROR_INVALID_CONTEXT);
        if (!--device.retained)
            reset(device);
    });
}

CUresult cuDevicePrimaryCtxReset(CUdevice ordinal)
{
    return call([&] { reset(device_at(ordinal)); });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice ordinal, unsigned *flags, int *active)
{
    return call([&] { *flags = 0, *active = device_at(ordinal).life != 0; });
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    return call([&] { *context = current_context(); });
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    return call([&] {
        Device *device = context ? &device_of(context) : nullptr;
        depth -= depth > 0;
        if (device)
            stack[depth++] = device;
    });
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    return call([&] {
        if (depth == std::size(stack))
            fatal("contexts are pushed and never popped");
        stack[depth] = &device_of(context);
        depth++;
    });
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    return call([&] {
        device_of(current_context());
        if (context)
            *context = current_context();
        depth--;
    });
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    return call([&] { *device = device_of(current_context()).ordinal; });
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id)
{
    return call([&] { *id = live_device_of(context ? context : current_context()).life; });
}

CUresult cuCtxSynchronize()
{
    return call([&] {
        require_no_capture(current_device(), false);
        wait_for_streams(&current_device());
    });
}

CUresult cuCtxEnablePeerAccess(CUcontext context, unsigned flags)
{
    return call([&] {
        Device &device = current_device(), &peer = live_device_of(context);
        require(!flags, "flags must be 0");
        require(&device != &peer && reaches(device, peer), "not a peer",
                CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
        require(!(device.peers >> peer.ordinal & 1), "access is enabled already",
                CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
        device.peers |= 1u << peer.ordinal;
    });
}
