/* Loads the GPU modules, and keeps what all threads share on each GPU. */
#include "ucs/gpu/gpu.h"

#include "ucs/gpu/host.h"
#include "ucs/log.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "config.h"

/* Written under `lock`. A context is never released: the program may still use it. */
typedef struct {
    _Atomic uint32_t device;
    _Atomic uint64_t life; /* the context's id plus one; publishes the three below */
    ucs_gpu_info_t info;
    ucs_gpu_context_t *context;
    ucs_gpu_stream_t *stream;
    ucs_gpu_program_t *program; /* NULL until a kernel is needed; also read under `lock` */
} device_t;

typedef struct {
    uint64_t types;
    const char *file; /* NULL if this build has no such module */
    char why[256];
    const char *node; /* of its driver, if its libraries can be loaded without that */
    const ucs_gpu_runtime_t *_Atomic runtime;
    atomic_bool is_tried; /* publishes `why` */
} vendor_t;

static vendor_t vendors[] = {
    { UCS_BIT(UCS_MEMORY_TYPE_CUDA) | UCS_BIT(UCS_MEMORY_TYPE_CUDA_MANAGED), WEFT_CUDA_MODULE,
      "this build has no CUDA support" },
    { UCS_BIT(UCS_MEMORY_TYPE_ROCM) | UCS_BIT(UCS_MEMORY_TYPE_ROCM_MANAGED), WEFT_ROCM_MODULE,
      "this build has no ROCm support", "/dev/kfd" },
};

#define VENDORS (sizeof(vendors) / sizeof(*vendors))

static device_t devices[VENDORS][UCS_GPU_MAX_DEVICES];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool loaded; /* those vendors that were wanted */

/* HIP's libraries take over 10 ms to load, so where they are of no use only a preloaded module is
 * taken. */
static void load_module(vendor_t *vendor)
{
    bool has_driver = !vendor->node || !access(vendor->node, F_OK);
    void *module = dlopen(vendor->file, RTLD_NOW | RTLD_LOCAL | (has_driver ? 0 : RTLD_NOLOAD));
    const char *stamp = module ? dlsym(module, "ucs_gpu_stamp") : NULL;
    if (!module && !has_driver) {
        snprintf(vendor->why, sizeof(vendor->why), "there is no driver (%s)", vendor->node);
    } else if (!module) {
        snprintf(vendor->why, sizeof(vendor->why), "%s", dlerror());
    } else if (stamp && !strcmp(stamp, ucs_gpu_stamp)) {
        vendor->runtime = dlsym(module, "ucs_gpu_module");
    } else {
        snprintf(vendor->why, sizeof(vendor->why),
                 "%s is from another version of Weft than the core; install them together",
                 vendor->file);
        ucs_log_error("%s", vendor->why);
    }
}

void ucs_memory_load(uint64_t types)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, ucs_heap_find);
    for (vendor_t *vendor = vendors; vendor < vendors + VENDORS; vendor++) {
        if (vendor->is_tried || !(vendor->types & types))
            continue;
        pthread_mutex_lock(&lock);
        if (!vendor->is_tried && vendor->file)
            load_module(vendor);
        vendor->is_tried = true;
        pthread_mutex_unlock(&lock);
    }
    loaded = true;
}

UCS_INLINE void load(void)
{
    if (!atomic_load_explicit(&loaded, memory_order_acquire))
        ucs_memory_load(UINT64_MAX);
}

static vendor_t *vendor_of(ucs_memory_type_t type)
{
    load();
    for (vendor_t *vendor = vendors; vendor < vendors + VENDORS; vendor++) {
        if (type >= UCS_MEMORY_TYPE_LAST || !(vendor->types & UCS_BIT(type)))
            continue;
        if (!vendor->is_tried)
            ucs_memory_load(vendor->types);
        return vendor;
    }
    return NULL;
}

const ucs_gpu_runtime_t *ucs_gpu_runtime(ucs_memory_type_t type, const char **why)
{
    const vendor_t *vendor = vendor_of(type);
    if (why)
        *why = vendor ? vendor->why : "this build has no GPU support for it";
    return vendor ? vendor->runtime : NULL;
}

uint64_t ucs_memory_types(void)
{
    uint64_t types = UCS_BIT(UCS_MEMORY_TYPE_HOST);
    load();
    for (const vendor_t *vendor = vendors; vendor < vendors + VENDORS; vendor++)
        if (vendor->runtime)
            types |= vendor->types;
    return types;
}

static ucs_memory_t memory_on(const vendor_t *vendor, ucs_memory_type_t type, int ordinal)
{
    ucs_memory_t memory = { .type = type, .ordinal = ordinal };
    if ((unsigned)ordinal >= UCS_GPU_MAX_DEVICES)
        return memory; /* refused when it is entered */
    _Atomic uint32_t *known = &devices[vendor - vendors][ordinal].device;
    memory.device = atomic_load_explicit(known, memory_order_relaxed);
    ucs_gpu_info_t info;
    if (!memory.device && !vendor->runtime->describe(ordinal, &info))
        atomic_store_explicit(known, memory.device = info.device, memory_order_relaxed);
    return memory;
}

static __attribute__((noinline)) ucs_memory_t ask_drivers(const void *address)
{
    /* A driver that has not started answers sooner than the kernel's bounds can be checked. */
    static atomic_bool seen_running;
    bool running = atomic_load_explicit(&seen_running, memory_order_relaxed);
    if (running && (ucs_is_heap(address) || ucs_is_stack(address)))
        return (ucs_memory_t){ 0 };
    load();
    for (const vendor_t *vendor = vendors; vendor < vendors + VENDORS; vendor++) {
        ucs_memory_type_t type;
        int ordinal;
        if (!vendor->runtime || !vendor->runtime->query(address, &type, &ordinal))
            continue;
        if (!running)
            atomic_store_explicit(&seen_running, true, memory_order_relaxed);
        if (type != UCS_MEMORY_TYPE_HOST)
            return memory_on(vendor, type, ordinal);
    }
    return (ucs_memory_t){ 0 };
}

ucs_memory_t ucs_memory_query(const void *address)
{
    bool asks = !atomic_load_explicit(&loaded, memory_order_acquire);
    for (const vendor_t *vendor = vendors; vendor < vendors + VENDORS; vendor++)
        asks = asks || vendor->runtime;
    return asks ? ask_drivers(address) : (ucs_memory_t){ 0 };
}

bool ucs_gpu_current(ucs_memory_type_t type, ucs_memory_t *memory)
{
    const vendor_t *vendor = vendor_of(type);
    int ordinal;
    if (!vendor || !vendor->runtime || !vendor->runtime->current(&ordinal))
        return false;
    *memory = memory_on(vendor, type, ordinal);
    return true;
}

unsigned ucs_gpu_count(ucs_memory_type_t type, const char **why)
{
    const ucs_gpu_runtime_t *runtime = ucs_gpu_runtime(type, why);
    if (!runtime)
        return 0;
    int count = 0, error = runtime->start(&count);
    if (why)
        *why = error ? runtime->error_text(error) : "the driver sees no GPU";
    return error ? 0 : ucs_min(count, UCS_GPU_MAX_DEVICES);
}

/* Starts the driver, and checks that it has this GPU. */
static ucs_status_t find(ucs_memory_t memory, unsigned ordinal, ucs_gpu_t *gpu)
{
    const char *why, *name = ucs_memory_type_name(memory.type);
    *gpu = (ucs_gpu_t){ .call = ucs_gpu_runtime(memory.type, NULL), .memory = memory };
    unsigned count = ucs_gpu_count(memory.type, &why);
    if (gpu->call && ordinal < count)
        return UCS_OK;
    if (count)
        ucs_log_error("there is no %s GPU %u: this process sees %u", name, ordinal, count);
    else
        ucs_log_error("cannot use %s memory: %s", name, why);
    return gpu->call ? UCS_ERR_NO_DEVICE : UCS_ERR_UNSUPPORTED;
}

ucs_status_t ucs_gpu_describe(ucs_memory_type_t type, unsigned ordinal, ucs_gpu_info_t *info)
{
    ucs_gpu_t gpu;
    ucs_status_t status = find((ucs_memory_t){ type, ordinal }, ordinal, &gpu);
    if (status != UCS_OK)
        return status;
    return ucs_gpu_check(&gpu, gpu.call->describe((int)ordinal, info), "read its name");
}

static device_t *device_of(ucs_memory_t memory)
{
    const vendor_t *vendor = vendor_of(memory.type);
    return vendor && memory.ordinal < UCS_GPU_MAX_DEVICES
               ? &devices[vendor - vendors][memory.ordinal]
               : NULL;
}

/* False before the first use of a GPU, and after the program has reset it. */
static bool is_ready(const device_t *device, ucs_gpu_t *gpu)
{
    uint64_t id;
    gpu->life = atomic_load_explicit(&device->life, memory_order_acquire);
    return gpu->life && !gpu->call->context_id(device->context, &id) && id + 1 == gpu->life;
}

static int prepare_locked(device_t *device, ucs_gpu_t *gpu)
{
    const ucs_gpu_runtime_t *call = gpu->call;
    int error = call->describe(gpu->memory.ordinal, &device->info);
    if (!error)
        error = call->context_retain(gpu->memory.ordinal, &device->context);
    if (!error)
        error = call->context_push(device->context, &gpu->saved);
    if (error)
        return error;
    device->program = NULL;
    error = call->stream_create(&device->stream);
    if (!error)
        error = call->context_id(device->context, &gpu->life);
    call->context_pop(gpu->saved);
    if (!error)
        atomic_store_explicit(&device->life, ++gpu->life, memory_order_release);
    return error;
}

static UCS_COLD ucs_status_t prepare(ucs_memory_t memory, ucs_gpu_t *gpu)
{
    ucs_status_t status = find(memory, memory.ordinal, gpu);
    if (status != UCS_OK)
        return status;
    device_t *device = device_of(memory);
    pthread_mutex_lock(&lock);
    int error = is_ready(device, gpu) ? 0 : prepare_locked(device, gpu);
    pthread_mutex_unlock(&lock);
    return ucs_gpu_check(gpu, error, "make a context");
}

ucs_status_t ucs_gpu_enter(ucs_memory_t memory, ucs_gpu_t *gpu)
{
    *gpu = (ucs_gpu_t){ .call = ucs_gpu_runtime(memory.type, NULL), .memory = memory };
    const device_t *device = device_of(memory);
    if (!gpu->call || !device) {
        find(memory, memory.ordinal, gpu); /* to log why */
        return gpu->call ? UCS_ERR_NO_DEVICE : UCS_ERR_UNSUPPORTED;
    }
    ucs_status_t status = is_ready(device, gpu) ? UCS_OK : prepare(memory, gpu);
    if (status != UCS_OK)
        return status;
    gpu->info = &device->info;
    gpu->stream = device->stream;
    return ucs_gpu_check(gpu, gpu->call->context_push(device->context, &gpu->saved),
                         "use its context");
}

void ucs_gpu_leave(const ucs_gpu_t *gpu)
{
    gpu->call->context_pop(gpu->saved);
}

/* The primary context, made if need be. */
static ucs_status_t context_of(ucs_memory_t memory, ucs_gpu_context_t **context)
{
    ucs_gpu_t gpu;
    ucs_status_t status = ucs_gpu_enter(memory, &gpu);
    if (status != UCS_OK)
        return status;
    ucs_gpu_leave(&gpu);
    *context = device_of(memory)->context;
    return UCS_OK;
}

ucs_status_t ucs_gpu_select(ucs_memory_type_t type, unsigned ordinal)
{
    ucs_gpu_t gpu;
    ucs_gpu_context_t *context;
    ucs_status_t status = find((ucs_memory_t){ type, ordinal }, ordinal, &gpu);
    if (status == UCS_OK)
        status = context_of(gpu.memory, &context);
    if (status != UCS_OK)
        return status;
    return ucs_gpu_check(&gpu, gpu.call->context_set(context), "use its context");
}

ucs_memory_t ucs_memory_accept(const void *address)
{
    ucs_memory_t memory = ucs_memory_query(address);
    ucs_gpu_t gpu;
    if (memory.type != UCS_MEMORY_TYPE_HOST && ucs_gpu_enter(memory, &gpu) == UCS_OK) {
        if (gpu.call->synchronize_copies && !gpu.call->synchronize_copies((void *)address))
            ucs_log_warn("the default stream of GPU %u is still busy after ten seconds; the buffer "
                         "at %p is taken to be ready",
                         memory.ordinal, address);
        ucs_gpu_leave(&gpu);
    }
    return memory;
}

void ucs_gpu_unpin(ucs_memory_t pinned_by, void *address)
{
    ucs_gpu_t gpu;
    if (ucs_gpu_enter(pinned_by, &gpu) != UCS_OK)
        return;
    gpu.call->unpin(address);
    ucs_gpu_leave(&gpu);
}

/* Measured on an H100. Allocations below a page share one, and open as that does. */
double ucs_gpu_handle_cost(size_t size)
{
    return 80000 + (double)size * (size > UCS_GPU_PAGE && size % UCS_GPU_PAGE ? 0.009 : 0.00003);
}

bool ucs_gpu_reach(const ucs_gpu_t *gpu, ucs_memory_t other)
{
    ucs_gpu_context_t *context;
    return other.ordinal == gpu->memory.ordinal ||
           (context_of(other, &context) == UCS_OK && !gpu->call->peer_enable(context));
}

ucs_status_t ucs_gpu_find_kernel(const ucs_gpu_t *gpu, const char *name, ucs_gpu_kernel_t **kernel)
{
    device_t *device = device_of(gpu->memory);
    pthread_mutex_lock(&lock);
    int error = device->program ? 0 : gpu->call->program_load(&device->program);
    if (error)
        device->program = NULL;
    else
        error = gpu->call->kernel_find(device->program, name, kernel);
    pthread_mutex_unlock(&lock);
    if (error)
        ucs_log_info("GPU %u cannot run %s: %s", gpu->memory.ordinal, name,
                     gpu->call->error_text(error));
    return error ? UCS_ERR_UNSUPPORTED : UCS_OK;
}

ucs_status_t ucs_gpu_check(const ucs_gpu_t *gpu, int error, const char *what)
{
    if (!error)
        return UCS_OK;
    return ucs_fail(error == gpu->call->out_of_memory ? UCS_ERR_NO_MEMORY : UCS_ERR_IO_ERROR,
                    "%s GPU %u: cannot %s: %s", ucs_memory_type_name(gpu->call->device_type),
                    gpu->memory.ordinal, what, gpu->call->error_text(error));
}
