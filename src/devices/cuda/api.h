/* The part of NVIDIA's driver API that Ingot calls, declared here so that building needs no
 * toolkit. The numbers and layouts are the driver's ABI. */
#ifndef IG_DEVICES_CUDA_API_H
#define IG_DEVICES_CUDA_API_H

#include "base/status.h"

typedef int cu_result;
typedef uint64_t cu_address;
typedef struct CUctx_st *cu_context;
typedef struct CUstream_st *cu_stream;
typedef struct CUevent_st *cu_event;
typedef struct CUarray_st *cu_array;
typedef struct CUlinkState_st *cu_link;
typedef struct CUmod_st *cu_module;
typedef struct CUfunc_st *cu_function;
typedef struct CUgraph_st *cu_graph;
typedef struct CUgraphNode_st *cu_node;
typedef struct CUgraphExec_st *cu_graph_exec;

/* Each constant has the name that NVIDIA's documentation gives it. */
#define IG_CU_CONSTANTS(X)                                       \
    X(CUDA_SUCCESS, 0)                                           \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                               \
    X(CUDA_ERROR_DEINITIALIZED, 4)                               \
    X(CUDA_ERROR_STUB_LIBRARY, 34)                               \
    X(CUDA_ERROR_NO_DEVICE, 100)                                 \
    X(CUDA_ERROR_ECC_UNCORRECTABLE, 214)                         \
    X(CUDA_ERROR_NVLINK_UNCORRECTABLE, 220)                      \
    X(CUDA_ERROR_CONTAINED, 226)                                 \
    X(CUDA_ERROR_NOT_READY, 600)                                 \
    X(CUDA_ERROR_ILLEGAL_ADDRESS, 700)                           \
    X(CUDA_ERROR_LAUNCH_TIMEOUT, 702)                            \
    X(CUDA_ERROR_CONTEXT_IS_DESTROYED, 709)                      \
    X(CUDA_ERROR_ASSERT, 710)                                    \
    X(CUDA_ERROR_HARDWARE_STACK_ERROR, 714)                      \
    X(CUDA_ERROR_ILLEGAL_INSTRUCTION, 715)                       \
    X(CUDA_ERROR_MISALIGNED_ADDRESS, 716)                        \
    X(CUDA_ERROR_INVALID_ADDRESS_SPACE, 717)                     \
    X(CUDA_ERROR_INVALID_PC, 718)                                \
    X(CUDA_ERROR_LAUNCH_FAILED, 719)                             \
    X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)              \
    X(CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT, 17)               \
    X(CU_DEVICE_ATTRIBUTE_INTEGRATED, 18)                        \
    X(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_WIDTH, 27)   \
    X(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_HEIGHT, 28)  \
    X(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_LAYERS, 29)  \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)          \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)          \
    X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97) \
    X(CU_STREAM_NON_BLOCKING, 1)                                 \
    X(CU_EVENT_BLOCKING_SYNC, 1)                                 \
    X(CU_EVENT_DISABLE_TIMING, 2)                                \
    X(CU_MEMHOSTALLOC_DEVICEMAP, 2)                              \
    X(CU_MEMORYTYPE_HOST, 1)                                     \
    X(CU_MEMORYTYPE_DEVICE, 2)                                   \
    X(CU_MEMORYTYPE_ARRAY, 3)                                    \
    X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                       \
    X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                    \
    X(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, 11)                 \
    X(CU_POINTER_ATTRIBUTE_RANGE_SIZE, 12)                       \
    X(CU_AD_FORMAT_UNSIGNED_INT8, 0x01)                          \
    X(CU_AD_FORMAT_HALF, 0x10)                                   \
    X(CU_AD_FORMAT_FLOAT, 0x20)                                  \
    X(CUDA_ARRAY3D_LAYERED, 1)                                   \
    X(CUDA_ARRAY3D_SURFACE_LDST, 2)                              \
    X(CU_JIT_ERROR_LOG_BUFFER, 5)                                \
    X(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, 6)                     \
    X(CU_JIT_TARGET, 9)                                          \
    X(CU_JIT_INPUT_PTX, 1)                                       \
    X(CU_TARGET_COMPUTE_90A, 0x1005a)                            \
    X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)        \
    X(CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, 1)                 \
    X(CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC, 1)                  \
    X(CU_TENSOR_MAP_DATA_TYPE_UINT16, 1)                         \
    X(CU_TENSOR_MAP_INTERLEAVE_NONE, 0)                          \
    X(CU_TENSOR_MAP_SWIZZLE_128B, 3)                             \
    X(CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 2)                     \
    X(CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, 0)

enum {
#define IG_CU_ENUMERATOR(name, value) name = (value),
    IG_CU_CONSTANTS(IG_CU_ENUMERATOR)
#undef IG_CU_ENUMERATOR
};

/* The handles of the two default streams. A null stream is the first. */
enum { CU_LEGACY_STREAM = 1, CU_PER_THREAD_STREAM = 2 };

/* One end of a cu_copy. Its memory type says which of the three places counts. */
typedef struct cu_copy_end {
    size_t x_bytes, y, z, level;
    int memory_type;
    void *host;
    cu_address device;
    cu_array array;
    void *reserved;
    size_t pitch, height;
} cu_copy_end;

/* CUDA_MEMCPY3D. */
typedef struct cu_copy {
    cu_copy_end from, to;
    size_t width_bytes, height, depth;
} cu_copy;

/* CUDA_ARRAY3D_DESCRIPTOR. */
typedef struct cu_array_shape {
    size_t width, height, depth;
    int format;
    unsigned channels, flags;
} cu_array_shape;

/* CUDA_KERNEL_NODE_PARAMS_v1. */
typedef struct cu_launch {
    cu_function function;
    unsigned grid[3], block[3], shared_bytes;
    void **arguments, **extra;
} cu_launch;

/* CUgraphEdgeData. */
typedef struct cu_edge {
    uint8_t from_port, to_port, type, reserved[5];
} cu_edge;

/* Each row has a function's name without its "cu", the suffix of its symbol, and its parameters.
 * All return a cu_result. */
#define IG_CU_FUNCTIONS(X)                                                                        \
    X(DriverGetVersion, , int *)                                                                  \
    X(Init, , unsigned)                                                                           \
    X(GetErrorString, , cu_result, const char **)                                                 \
    X(DeviceGetCount, , int *)                                                                    \
    X(DeviceGet, , int *, int)                                                                    \
    X(DeviceGetName, , char *, int, int)                                                          \
    X(DeviceGetAttribute, , int *, int, int)                                                      \
    X(DeviceTotalMem, _v2, size_t *, int)                                                         \
    X(DevicePrimaryCtxRetain, , cu_context *, int)                                                \
    X(DevicePrimaryCtxRelease, _v2, int)                                                          \
    X(CtxPushCurrent, _v2, cu_context)                                                            \
    X(CtxPopCurrent, _v2, cu_context *)                                                           \
    X(CtxSynchronize, , void)                                                                     \
    X(CtxGetDevice, , int *)                                                                      \
    X(StreamCreate, , cu_stream *, unsigned)                                                      \
    X(StreamDestroy, _v2, cu_stream)                                                              \
    X(StreamGetCtx, , cu_stream, cu_context *)                                                    \
    X(StreamSynchronize, , cu_stream)                                                             \
    X(StreamWaitEvent, , cu_stream, cu_event, unsigned)                                           \
    X(EventCreate, , cu_event *, unsigned)                                                        \
    X(EventDestroy, _v2, cu_event)                                                                \
    X(EventRecord, , cu_event, cu_stream)                                                         \
    X(EventQuery, , cu_event)                                                                     \
    X(EventSynchronize, , cu_event)                                                               \
    X(MemAlloc, _v2, cu_address *, size_t)                                                        \
    X(MemFree, _v2, cu_address)                                                                   \
    X(MemHostAlloc, , void **, size_t, unsigned)                                                  \
    X(MemFreeHost, , void *)                                                                      \
    X(MemcpyAsync, , cu_address, cu_address, size_t, cu_stream)                                   \
    X(PointerGetAttributes, , unsigned, int *, void **, cu_address)                               \
    X(Array3DCreate, _v2, cu_array *, const cu_array_shape *)                                     \
    X(Array3DGetDescriptor, _v2, cu_array_shape *, cu_array)                                      \
    X(ArrayDestroy, , cu_array)                                                                   \
    X(LinkCreate, _v2, unsigned, int *, void **, cu_link *)                                       \
    X(LinkAddData, _v2, cu_link, int, void *, size_t, const char *, unsigned, int *, void **)     \
    X(LinkComplete, , cu_link, void **, size_t *)                                                 \
    X(LinkDestroy, , cu_link)                                                                     \
    X(ModuleLoadDataEx, , cu_module *, const void *, unsigned, int *, void **)                    \
    X(ModuleGetFunction, , cu_function *, cu_module, const char *)                                \
    X(ModuleUnload, , cu_module)                                                                  \
    X(FuncSetAttribute, , cu_function, int, int)                                                  \
    X(TensorMapEncodeTiled, , void *, int, uint32_t, void *, const uint64_t *, const uint64_t *,  \
      const uint32_t *, const uint32_t *, int, int, int, int)                                     \
    X(TensorMapEncodeIm2col, , void *, int, uint32_t, void *, const uint64_t *, const uint64_t *, \
      const int32_t *, const int32_t *, uint32_t, uint32_t, const uint32_t *, int, int, int, int) \
    X(GraphCreate, , cu_graph *, unsigned)                                                        \
    X(GraphDestroy, , cu_graph)                                                                   \
    X(GraphAddKernelNode, , cu_node *, cu_graph, const cu_node *, size_t, const cu_launch *)      \
    X(GraphAddMemcpyNode, , cu_node *, cu_graph, const cu_node *, size_t, const cu_copy *,        \
      cu_context)                                                                                 \
    X(GraphInstantiateWithFlags, , cu_graph_exec *, cu_graph, unsigned long long)                 \
    X(GraphLaunch, , cu_graph_exec, cu_stream)                                                    \
    X(GraphExecDestroy, , cu_graph_exec)

/* These are null before CUDA 12.3. */
#define IG_CU_OPTIONAL_FUNCTIONS(X)                                                           \
    X(GraphAddDependencies, _v2, cu_graph, const cu_node *, const cu_node *, const cu_edge *, \
      size_t)

typedef struct cu_api {
    int version; /* 1000 times the major version, plus 10 times the minor */
#define IG_CU_MEMBER(name, suffix, ...) cu_result (*(name))(__VA_ARGS__);
    IG_CU_FUNCTIONS(IG_CU_MEMBER)
    IG_CU_OPTIONAL_FUNCTIONS(IG_CU_MEMBER)
#undef IG_CU_MEMBER
} cu_api;

/* Opens the driver and initialises it. */
IG_MUST_CHECK ingot_status cu_load(cu_api *cu, ingot_error *error);
/* The status for a result, whose message says that CUDA could not `action`. */
IG_MUST_CHECK ingot_status cu_explain(const cu_api *cu, cu_result result, const char *action,
                                      ingot_error *error);

#endif
