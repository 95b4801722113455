/* The names that module.c is written in, for the HIP runtime of ROCm 5.2 and later. Where HIP has
 * no call with the meaning of CUDA's, hip.c makes one.
 *
 * GPU_CHUNK_AS_FD is left out, and with it virtual memory: ROCm 5 cannot export it, and in ROCm 6.2
 * hipMemRetainAllocationHandle takes no reference, so a release would free the program's memory. */
#ifndef UCS_GPU_HIP_H
#define UCS_GPU_HIP_H

#include "ucs/gpu/runtime.h"

#include <hip/hip_runtime_api.h>

#define GPU_DEVICE_TYPE UCS_MEMORY_TYPE_ROCM
#define GPU_MANAGED_TYPE UCS_MEMORY_TYPE_ROCM_MANAGED

typedef struct hip_device *gpuContext;
typedef hipDeviceptr_t gpuPointer;
typedef hipEvent_t gpuEvent;
typedef hipFunction_t gpuFunction;
typedef hipIpcMemHandle_t gpuIpcHandle;
typedef hipModule_t gpuModule;
typedef hipStream_t gpuStream;
typedef hipStreamCaptureMode gpuCaptureMode;
typedef hipStreamCaptureStatus gpuCaptureStatus;
typedef hipUUID gpuUuid;
typedef unsigned long long gpuCaptureId;

#define GPU_ATTACH_GLOBAL hipMemAttachGlobal
#define GPU_ALLOC_COHERENT hipDeviceMallocFinegrained
#define GPU_ATTRIBUTE_PROCESSORS hipDeviceAttributeMultiprocessorCount
#define GPU_CAPTURE_NONE hipStreamCaptureStatusNone
#define GPU_CAPTURE_RELAXED hipStreamCaptureModeRelaxed
#define GPU_ERROR_NOT_READY hipErrorNotReady
#define GPU_ERROR_OUT_OF_MEMORY hipErrorOutOfMemory
#define GPU_ERROR_PEER_ENABLED hipErrorPeerAccessAlreadyEnabled
#define GPU_EVENT_DISABLE_TIMING hipEventDisableTiming
#define GPU_EVENT_RECORD_EXTERNAL 1
#define GPU_EVENT_WAIT_EXTERNAL 1
#define GPU_IPC_ENABLE_PEER hipIpcMemLazyEnablePeerAccess
#define GPU_POINTER_BUFFER_ID HIP_POINTER_ATTRIBUTE_BUFFER_ID /* it fills the low 32 bits */
#if HIP_VERSION_MAJOR >= 6
#define GPU_POINTER_SYNC_MEMOPS HIP_POINTER_ATTRIBUTE_SYNC_MEMOPS
#endif
#define GPU_REGISTER_MAPPED hipHostRegisterMapped
#define GPU_REGISTER_PORTABLE hipHostRegisterPortable
#define GPU_STREAM_NON_BLOCKING hipStreamNonBlocking

#define gpuCtxSynchronizeCopies() hipErrorNotSupported
#define gpuDeviceGetAttribute hipDeviceGetAttribute
#define gpuDeviceGetCount hipGetDeviceCount
#define gpuDeviceGetName hipDeviceGetName
#define gpuDeviceGetPCIBusId hipDeviceGetPCIBusId
#define gpuEventCreate hipEventCreateWithFlags
#define gpuEventDestroy hipEventDestroy
#define gpuEventQuery hipEventQuery
#define gpuInit(flags) hipSuccess /* any call starts the runtime */
#define gpuIpcCloseMemHandle hipIpcCloseMemHandle
#define gpuIpcGetMemHandle hipIpcGetMemHandle
#define gpuIpcOpenMemHandle hipIpcOpenMemHandle
#define gpuLaunchKernel hipModuleLaunchKernel
#define gpuMemAlloc hipMalloc
#define gpuMemAllocManaged hipMallocManaged
#define gpuMemAllocWithFlags hipExtMallocWithFlags
#define gpuMemFree hipFree
#define gpuMemGetAddressRange hipMemGetAddressRange
#define gpuMemHostGetDevicePointer hipHostGetDevicePointer
#define gpuMemHostRegister hipHostRegister /* fine-grained, so running kernels see the host */
#define gpuMemHostUnregister hipHostUnregister
#define gpuMemcpyAsync(to, from, size, stream)                                                     \
    hipMemcpyAsync(to, from, size, hipMemcpyDefault, stream)
#define gpuModuleGetFunction hipModuleGetFunction
#define gpuPointerGetAttribute hipPointerGetAttribute
#define gpuPointerIsPlain(address) true
#define gpuPointerSetAttribute hipPointerSetAttribute
#define gpuStreamCreate hipStreamCreateWithFlags
#define gpuStreamGetId(stream, id) ((void)(stream), hipErrorNotSupported)
#define gpuStreamQuery hipStreamQuery
#define gpuStreamSynchronize hipStreamSynchronize
#define gpuThreadExchangeStreamCaptureMode hipThreadExchangeStreamCaptureMode

#pragma GCC visibility push(hidden)
int gpuCtxEnablePeerAccess(gpuContext peer, unsigned flags);
int gpuCtxEnter(gpuContext context, int *previous);
int gpuCtxGetDevice(int *ordinal);
int gpuCtxGetId(gpuContext context, unsigned long long *id);
void gpuCtxLeave(int previous);
int gpuCtxSetCurrent(gpuContext context);
int gpuDeviceGetUuid(gpuUuid *uuid, int ordinal);
int gpuDevicePrimaryCtxRetain(gpuContext *context, int ordinal);
int gpuEventRecordWithFlags(gpuEvent event, gpuStream stream, unsigned flags);
void gpuGetErrorString(int error, const char **text);
int gpuModuleLoadData(gpuModule *module, const void *image);
bool gpuPointerLocate(const void *address, bool *is_device, bool *is_managed, int *ordinal);
int gpuRangePop(void);
int gpuRangePush(const char *name);
int gpuStreamGetCaptureId(gpuStream stream, gpuCaptureStatus *status, gpuCaptureId *id);
int gpuStreamSignal(gpuStream stream, const ucs_gpu_signal_t *signals, unsigned count);
int gpuStreamWaitEvent(gpuStream stream, gpuEvent event, unsigned flags);
#pragma GCC visibility pop

#endif
