/* The part of HIP that the ROCm module uses, on CUDA's driver, so that the module can be run on an
 * NVIDIA GPU. As in HIP, a thread that has picked no GPU is on the first. It tests the module's
 * logic, and nothing of AMD's runtime or hardware. */
#ifndef TEST_HIP_RUNTIME_API_H
#define TEST_HIP_RUNTIME_API_H

#include <cuda.h>
#include <stdlib.h>

#define HIP_VERSION_MAJOR 6
#define HIP_VERSION (getenv("WEFT_TEST_OLD_HIP") ? 60000000 : 60100000)

typedef CUevent hipEvent_t;
typedef CUfunction hipFunction_t;
typedef CUipcMemHandle hipIpcMemHandle_t;
typedef CUmodule hipModule_t;
typedef CUstream hipStream_t;
typedef CUstreamCaptureMode hipStreamCaptureMode;
typedef CUstreamCaptureStatus hipStreamCaptureStatus;
typedef CUuuid hipUUID;
typedef void *hipDeviceptr_t;

#define HIP_POINTER_ATTRIBUTE_BUFFER_ID CU_POINTER_ATTRIBUTE_BUFFER_ID
#define HIP_POINTER_ATTRIBUTE_SYNC_MEMOPS CU_POINTER_ATTRIBUTE_SYNC_MEMOPS
#define hipDeviceAttributeMultiprocessorCount CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
#define hipDeviceMallocFinegrained 0
#define hipErrorNotInitialized CUDA_ERROR_NOT_INITIALIZED
#define hipErrorNotReady CUDA_ERROR_NOT_READY
#define hipErrorNotSupported CUDA_ERROR_NOT_SUPPORTED
#define hipErrorOutOfMemory CUDA_ERROR_OUT_OF_MEMORY
#define hipErrorPeerAccessAlreadyEnabled CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED
#define hipErrorStreamCaptureInvalidated CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
#define hipEventDisableTiming CU_EVENT_DISABLE_TIMING
#define hipHostRegisterMapped CU_MEMHOSTREGISTER_DEVICEMAP
#define hipHostRegisterPortable CU_MEMHOSTREGISTER_PORTABLE
#define hipIpcMemLazyEnablePeerAccess CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS
#define hipMemAttachGlobal CU_MEM_ATTACH_GLOBAL
#define hipMemoryTypeDevice CU_MEMORYTYPE_DEVICE
#define hipStreamCaptureModeRelaxed CU_STREAM_CAPTURE_MODE_RELAXED
#define hipStreamCaptureStatusActive CU_STREAM_CAPTURE_STATUS_ACTIVE
#define hipStreamCaptureStatusNone CU_STREAM_CAPTURE_STATUS_NONE
#define hipStreamNonBlocking CU_STREAM_NON_BLOCKING
#define hipSuccess CUDA_SUCCESS

#define hipDeviceGetAttribute cuDeviceGetAttribute
#define hipDeviceGetName cuDeviceGetName
#define hipDeviceGetPCIBusId cuDeviceGetPCIBusId
#define hipDeviceGetUuid cuDeviceGetUuid_v2
#define hipEventCreateWithFlags cuEventCreate
#define hipEventDestroy cuEventDestroy
#define hipEventQuery cuEventQuery
#define hipEventRecord cuEventRecord
#define hipGetLastError() hipSuccess
#define hipHostRegister cuMemHostRegister
#define hipHostUnregister cuMemHostUnregister
#define hipModuleGetFunction cuModuleGetFunction
#define hipModuleLaunchKernel cuLaunchKernel
#define hipModuleLoadData cuModuleLoadData
#define hipStreamCreateWithFlags cuStreamCreate
#define hipStreamQuery cuStreamQuery
#define hipStreamSynchronize cuStreamSynchronize
#define hipStreamWaitEvent cuStreamWaitEvent
#define hipThreadExchangeStreamCaptureMode cuThreadExchangeStreamCaptureMode

/* CUDA's addresses are integers. */
#define hipExtMallocWithFlags(at, size, flags) hipMalloc(at, size)
#define hipFree(at) cuMemFree((CUdeviceptr)(at))
#define hipHostGetDevicePointer(at, host, flags)                                                   \
    cuMemHostGetDevicePointer((CUdeviceptr *)(at), host, flags)
#define hipIpcCloseMemHandle(at) cuIpcCloseMemHandle((CUdeviceptr)(at))
#define hipIpcGetMemHandle(handle, at) cuIpcGetMemHandle(handle, (CUdeviceptr)(at))
#define hipIpcOpenMemHandle(at, handle, flags)                                                     \
    cuIpcOpenMemHandle((CUdeviceptr *)(at), handle, flags)
#define hipMalloc(at, size) cuMemAlloc((CUdeviceptr *)(at), size)
#define hipMallocManaged(at, size, flags) cuMemAllocManaged((CUdeviceptr *)(at), size, flags)
#define hipMemGetAddressRange(base, size, at)                                                      \
    cuMemGetAddressRange((CUdeviceptr *)(base), size, (CUdeviceptr)(at))
#define hipMemcpyAsync(to, from, size, kind, stream)                                               \
    cuMemcpyAsync((CUdeviceptr)(to), (CUdeviceptr)(from), size, stream)
#define hipPointerGetAttribute(value, name, at)                                                    \
    cuPointerGetAttribute(value, name, (CUdeviceptr)(at))
#define hipPointerSetAttribute(value, name, at)                                                    \
    cuPointerSetAttribute(value, name, (CUdeviceptr)(at))

static inline const char *hipGetErrorString(int error)
{
    const char *text = NULL;
    cuGetErrorString(error, &text);
    return text;
}

static inline int hipGetDeviceCount(int *count)
{
    CUresult error = cuInit(0);
    return (int)(error ? error : cuDeviceGetCount(count));
}

static inline int hipSetDevice(int ordinal)
{
    CUcontext context;
    CUresult error = cuDevicePrimaryCtxRetain(&context, ordinal);
    return (int)(error ? error : cuCtxSetCurrent(context));
}

static inline int hipGetDevice(int *ordinal)
{
    if (cuCtxGetDevice(ordinal))
        *ordinal = 0;
    /* Also makes the context anew after a reset. */
    return cuCtxGetId(NULL, &(unsigned long long){ 0 }) ? hipSetDevice(*ordinal) : 0;
}

static inline int hipDeviceEnablePeerAccess(int ordinal, unsigned flags)
{
    CUcontext peer;
    CUresult error = cuDevicePrimaryCtxRetain(&peer, ordinal);
    return (int)(error ? error : cuCtxEnablePeerAccess(peer, flags));
}

typedef struct {
    unsigned type;
    int device, isManaged;
} hipPointerAttribute_t;

static inline int hipPointerGetAttributes(hipPointerAttribute_t *found, const void *address)
{
    CUpointer_attribute names[] = { CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                    CU_POINTER_ATTRIBUTE_IS_MANAGED };
    void *values[] = { &found->type, &found->device, &found->isManaged };
    *found = (hipPointerAttribute_t){ 0 };
    return cuPointerGetAttributes(3, names, values, (CUdeviceptr)address);
}

/* A graph that is being captured stands for its stream, to which a node is added at once. */
typedef CUstream hipGraph_t;
typedef void *hipGraphNode_t;

CUresult cuStreamGetCaptureInfo_v2(CUstream, CUstreamCaptureStatus *, cuuint64_t *, CUgraph *,
                                   const CUgraphNode **, size_t *);

#define hipStreamGetCaptureInfo(stream, status, id)                                                \
    cuStreamGetCaptureInfo_v2(stream, status, (cuuint64_t *)(id), NULL, NULL, NULL)
#define hipStreamGetCaptureInfo_v2(stream, status, id, graph, last, count)                         \
    (*(graph) = (stream), *(last) = NULL, *(count) = 0, hipStreamGetCaptureInfo(stream, status, id))
#define hipStreamUpdateCaptureDependencies(stream, nodes, count, flags) hipSuccess

static inline int hipGraphAddEventRecordNode(hipGraphNode_t *node, hipGraph_t graph,
                                             const hipGraphNode_t *last, size_t count,
                                             hipEvent_t event)
{
    (void)node, (void)last, (void)count;
    return cuEventRecordWithFlags(event, graph, CU_EVENT_RECORD_EXTERNAL);
}

static inline int hipGraphAddEventWaitNode(hipGraphNode_t *node, hipGraph_t graph,
                                           const hipGraphNode_t *last, size_t count,
                                           hipEvent_t event)
{
    (void)node, (void)last, (void)count;
    return cuStreamWaitEvent(graph, event, CU_EVENT_WAIT_EXTERNAL);
}

#endif
