/* The virtual-memory interface. */
#include "driver.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <string>

using namespace simgpu;

constexpr size_t GRANULE = 2 << 20;
constexpr int UNBACKED = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

static auto &reservations = immortal<std::map<CUdeviceptr, size_t>>();
static auto &backings = immortal<Handles<CUmemGenericAllocationHandle, Backing>>();

std::pair<CUdeviceptr, size_t> simgpu::reservation_at(CUdeviceptr address)
{
    for (const auto &[base, size] : reservations)
        if (address - base < size)
            return { base, size };
    return {};
}

static void require_granules(CUdeviceptr address, size_t size)
{
    require(size && (address | size) % GRANULE == 0, "not a multiple of the granularity");
}

static Device &device_in(const CUmemLocation &location)
{
    require(location.type == CU_MEM_LOCATION_TYPE_DEVICE, "the location is not a device");
    return device_at(location.id);
}

/* The mappings that make up exactly this range. */
static std::vector<std::shared_ptr<Region>> mappings_in(CUdeviceptr address, size_t size)
{
    std::vector<std::shared_ptr<Region>> found;
    for (CUdeviceptr at = address; at < address + size; at += found.back()->size) {
        auto region = region_at(at);
        require(region && region->kind == Kind::mapped && region->base == at &&
                    region->size <= address + size - at,
                "the range is not made of whole mappings");
        found.push_back(region);
    }
    return found;
}

static CUmemGenericAllocationHandle retain(const std::shared_ptr<Backing> &backing)
{
    if (!backing->references++)
        backing->handle = backings.add(backing);
    return backing->handle;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags)
{
    return call([&] { device_in(properties->location), *granularity = GRANULE; });
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr,
                             unsigned long long flags)
{
    return call([&] {
        require_granules(0, size);
        require(!flags && !(alignment & (alignment - 1)), "bad flags or alignment");
        alignment = std::max(alignment, GRANULE);
        char *raw =
            static_cast<char *>(mmap(nullptr, size + alignment, PROT_NONE, UNBACKED, -1, 0));
        require(raw != MAP_FAILED, "no addresses are left", CUDA_ERROR_OUT_OF_MEMORY);
        size_t before = -uintptr_t(raw) % alignment;
        munmap(raw, before);
        munmap(raw + before + size, alignment - before);
        *address = CUdeviceptr(raw + before);
        reservations[*address] = size;
    });
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size)
{
    return call([&] {
        require(size && reservation_at(address) == std::pair(address, size), "not a reservation");
        require(!overlaps_region(address, size), "the range is still mapped");
        reservations.erase(address);
        munmap(reinterpret_cast<void *>(address), size);
    });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    return call([&] {
        require_granules(0, size);
        require(!flags && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED, "bad flags or type");
        require(properties->requestedHandleTypes <= CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                "only descriptors can be shared", CUDA_ERROR_NOT_SUPPORTED);
        auto backing = std::make_shared<Backing>(device_in(properties->location), size);
        backing->properties = *properties;
        *handle = retain(backing);
    });
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
    return call([&] {
        auto region = region_at(CUdeviceptr(address));
        require(region && region->kind == Kind::mapped, "not memory from cuMemMap");
        *handle = retain(region->backing);
    });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    return call([&] {
        if (!--backings.get(handle)->references)
            backings.erase(handle);
    });
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties,
                                                CUmemGenericAllocationHandle handle)
{
    return call([&] { *properties = backings.get(handle)->properties; });
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    return call([&] {
        auto backing = backings.get(handle);
        auto [base, reserved] = reservation_at(address);
        require_granules(address, size);
        require(!flags && !offset && size == backing->size, "only a whole allocation can be mapped",
                CUDA_ERROR_NOT_SUPPORTED);
        require(address + size <= base + reserved && !overlaps_region(address, size),
                "the range is not reserved, or is mapped already");
        void *at = reinterpret_cast<void *>(address);
        if (mmap(at, size, PROT_NONE, MAP_SHARED | MAP_FIXED, backing->fd, 0) != at)
            fatal("cannot map memory");
        add_region({ Kind::mapped, address, size, &device_in(backing->properties.location), backing,
                     0, 0 });
    });
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *grants,
                        size_t count)
{
    return call([&] {
        for (const auto &region : mappings_in(address, size)) {
            unsigned &readers = region->readers, &writers = region->writers;
            for (const CUmemAccessDesc *grant = grants; grant < grants + count; grant++) {
                require(reaches(device_in(grant->location), *region->device), "not a peer",
                        CUDA_ERROR_INVALID_DEVICE);
                unsigned bit = 1u << device_in(grant->location).ordinal;
                readers = grant->flags ? readers | bit : readers & ~bit;
                writers = grant->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE ? writers | bit
                                                                             : writers & ~bit;
            }
            bool single = __builtin_popcount(readers) == 1;
            pkey_mprotect(reinterpret_cast<void *>(region->base), region->size,
                          (readers ? PROT_READ : 0) | (writers ? PROT_WRITE : 0),
                          single ? device_at(__builtin_ctz(readers)).key : common_key());
        }
    });
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size)
{
    return call([&] {
        for (const auto &region : mappings_in(address, size))
            regions.erase(region->base);
        void *at = reinterpret_cast<void *>(address);
        require(mmap(at, size, PROT_NONE, UNBACKED | MAP_FIXED, -1, 0) == at, "the range is empty");
    });
}

CUresult cuMemExportToShareableHandle(void *shared, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags)
{
    return call([&] {
        auto backing = backings.get(handle);
        require(!flags && type && type == backing->properties.requestedHandleTypes,
                "the allocation was not made for that type of handle");
        *static_cast<int *>(shared) = fcntl(backing->fd, F_DUPFD_CLOEXEC, 0);
    });
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *shared,
                                        CUmemAllocationHandleType type)
{
    return call([&] {
        int fd = int(intptr_t(shared)), ordinal = 0;
        char name[64] = "", card = 0;
        require(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR &&
                    readlink(("/proc/self/fd/" + std::to_string(fd)).c_str(), name, 63) > 0 &&
                    sscanf(name, "/memfd:simgpu-%c", &card) == 1,
                "not a descriptor of device memory");
        while (device_at(ordinal).card != card - '0') /* refuses a GPU that is not visible */
            ordinal++;
        auto backing =
            std::make_shared<Backing>(fcntl(fd, F_DUPFD_CLOEXEC, 0), lseek(fd, 0, SEEK_END));
        backing->properties = { CU_MEM_ALLOCATION_TYPE_PINNED, type };
        backing->properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
        backing->properties.location.id = ordinal;
        *handle = retain(backing);
    });
}
