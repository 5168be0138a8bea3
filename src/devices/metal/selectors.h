/* All that Ingot takes from Apple's headers. Every message is sent through the prototype given
 * here, and scripts/check_metal.py compares this file with a description of those headers. */
#ifndef IG_DEVICES_METAL_SELECTORS_H
#define IG_DEVICES_METAL_SELECTORS_H

#include <stdint.h>

typedef struct ig_object *ig_objc;
typedef struct ig_selector *ig_sel;
typedef signed char ig_objc_bool;

typedef struct MTLSize {
    uint64_t width, height, depth;
} MTLSize;

typedef struct MTLOrigin {
    uint64_t x, y, z;
} MTLOrigin;

/* X(receiver, our name, selector, result, arguments...). A result is owned if the selector starts
 * with "new", and otherwise lasts until the autorelease pool is drained. None is a struct, which
 * would need another entry point on Intel Macs. */
/* clang-format off */
#define IG_MTL_METHODS(X) \
    X(NSObject, create, "new", ig_objc) \
    X(NSObject, responds_to, "respondsToSelector:", ig_objc_bool, ig_sel) \
    X(NSString, string_with, "stringWithUTF8String:", ig_objc, const char *) \
    X(NSString, characters, "UTF8String", const char *) \
    X(NSArray, count, "count", uint64_t) \
    X(NSArray, object_at, "objectAtIndex:", ig_objc, uint64_t) \
    X(NSError, code, "code", int64_t) \
    X(NSError, description, "localizedDescription", ig_objc) \
    \
    X(MTLDevice, name, "name", ig_objc) \
    X(MTLDevice, registry_id, "registryID", uint64_t) \
    X(MTLDevice, supports_family, "supportsFamily:", ig_objc_bool, int64_t) \
    X(MTLDevice, has_unified_memory, "hasUnifiedMemory", ig_objc_bool) \
    X(MTLDevice, working_set_size, "recommendedMaxWorkingSetSize", uint64_t) \
    X(MTLDevice, max_buffer_length, "maxBufferLength", uint64_t) \
    X(MTLDevice, max_threadgroup_memory, "maxThreadgroupMemoryLength", uint64_t) \
    X(MTLDevice, new_queue, "newCommandQueue", ig_objc) \
    X(MTLDevice, new_fence, "newFence", ig_objc) \
    X(MTLDevice, new_buffer, "newBufferWithLength:options:", ig_objc, uint64_t, uint64_t) \
    X(MTLDevice, new_texture, "newTextureWithDescriptor:", ig_objc, ig_objc) \
    X(MTLDevice, new_library_from_source, "newLibraryWithSource:options:error:", \
      ig_objc, ig_objc, ig_objc, ig_objc *) \
    X(MTLDevice, new_library_from_data, "newLibraryWithData:error:", ig_objc, ig_objc, ig_objc *) \
    X(MTLDevice, new_pipeline, "newComputePipelineStateWithFunction:error:", \
      ig_objc, ig_objc, ig_objc *) \
    \
    X(MTLCompileOptions, set_language_version, "setLanguageVersion:", void, uint64_t) \
    X(MTLCompileOptions, set_fast_math, "setFastMathEnabled:", void, ig_objc_bool) \
    X(MTLCompileOptions, set_math_mode, "setMathMode:", void, int64_t) \
    X(MTLCompileOptions, set_math_functions, "setMathFloatingPointFunctions:", void, int64_t) \
    X(MTLLibrary, new_function, "newFunctionWithName:", ig_objc, ig_objc) \
    X(MTLComputePipelineState, max_threads, "maxTotalThreadsPerThreadgroup", uint64_t) \
    X(MTLComputePipelineState, execution_width, "threadExecutionWidth", uint64_t) \
    \
    X(MTLResource, resource_device, "device", ig_objc) \
    X(MTLResource, storage_mode, "storageMode", uint64_t) \
    X(MTLResource, hazard_tracking, "hazardTrackingMode", uint64_t) \
    X(MTLBuffer, contents, "contents", void *) \
    X(MTLBuffer, length, "length", uint64_t) \
    X(MTLTexture, texture_type, "textureType", uint64_t) \
    X(MTLTexture, pixel_format, "pixelFormat", uint64_t) \
    X(MTLTexture, width, "width", uint64_t) \
    X(MTLTexture, height, "height", uint64_t) \
    X(MTLTexture, array_length, "arrayLength", uint64_t) \
    X(MTLTexture, is_framebuffer_only, "isFramebufferOnly", ig_objc_bool) \
    X(MTLTextureDescriptor, set_texture_type, "setTextureType:", void, uint64_t) \
    X(MTLTextureDescriptor, set_pixel_format, "setPixelFormat:", void, uint64_t) \
    X(MTLTextureDescriptor, set_width, "setWidth:", void, uint64_t) \
    X(MTLTextureDescriptor, set_height, "setHeight:", void, uint64_t) \
    X(MTLTextureDescriptor, set_array_length, "setArrayLength:", void, uint64_t) \
    X(MTLTextureDescriptor, set_storage_mode, "setStorageMode:", void, uint64_t) \
    X(MTLTextureDescriptor, set_usage, "setUsage:", void, uint64_t) \
    \
    X(MTLCommandQueue, queue_device, "device", ig_objc) \
    X(MTLCommandQueue, command_buffer, "commandBuffer", ig_objc) \
    X(MTLCommandBuffer, compute_encoder, "computeCommandEncoderWithDispatchType:", \
      ig_objc, uint64_t) \
    X(MTLCommandBuffer, blit_encoder, "blitCommandEncoder", ig_objc) \
    X(MTLCommandBuffer, commit, "commit", void) \
    X(MTLCommandBuffer, wait_until_completed, "waitUntilCompleted", void) \
    X(MTLCommandBuffer, status, "status", uint64_t) \
    X(MTLCommandBuffer, failure, "error", ig_objc) \
    X(MTLCommandBuffer, start_time, "GPUStartTime", double) \
    X(MTLCommandBuffer, end_time, "GPUEndTime", double) \
    X(MTLCommandEncoder, end_encoding, "endEncoding", void) \
    X(MTLComputeCommandEncoder, set_pipeline, "setComputePipelineState:", void, ig_objc) \
    X(MTLComputeCommandEncoder, set_buffer, "setBuffer:offset:atIndex:", \
      void, ig_objc, uint64_t, uint64_t) \
    X(MTLComputeCommandEncoder, dispatch, "dispatchThreadgroups:threadsPerThreadgroup:", \
      void, MTLSize, MTLSize) \
    X(MTLComputeCommandEncoder, barrier, "memoryBarrierWithScope:", void, uint64_t) \
    X(MTLComputeCommandEncoder, wait_for_fence, "waitForFence:", void, ig_objc) \
    X(MTLComputeCommandEncoder, update_fence, "updateFence:", void, ig_objc) \
    X(MTLBlitCommandEncoder, copy_buffer, \
      "copyFromBuffer:sourceOffset:toBuffer:destinationOffset:size:", \
      void, ig_objc, uint64_t, ig_objc, uint64_t, uint64_t) \
    X(MTLBlitCommandEncoder, copy_to_texture, \
      "copyFromBuffer:sourceOffset:sourceBytesPerRow:sourceBytesPerImage:sourceSize:" \
      "toTexture:destinationSlice:destinationLevel:destinationOrigin:", \
      void, ig_objc, uint64_t, uint64_t, uint64_t, MTLSize, ig_objc, uint64_t, uint64_t, \
      MTLOrigin) \
    X(MTLBlitCommandEncoder, copy_from_texture, \
      "copyFromTexture:sourceSlice:sourceLevel:sourceOrigin:sourceSize:" \
      "toBuffer:destinationOffset:destinationBytesPerRow:destinationBytesPerImage:", \
      void, ig_objc, uint64_t, uint64_t, MTLOrigin, MTLSize, ig_objc, uint64_t, uint64_t, uint64_t)
/* clang-format on */

enum {
    MTLGPUFamilyApple3 = 1003,
    MTLGPUFamilyApple6 = 1006,
    MTLGPUFamilyApple7 = 1007,
    MTLGPUFamilyMac2 = 2002,
    MTLLanguageVersion2_4 = 131076,
    MTLMathModeSafe = 0,
    MTLMathFloatingPointFunctionsPrecise = 1,
    MTLResourceStorageModeShared = 0,
    MTLResourceStorageModePrivate = 32,
    MTLStorageModeShared = 0,
    MTLStorageModePrivate = 2,
    MTLStorageModeMemoryless = 3,
    MTLHazardTrackingModeUntracked = 1,
    MTLTextureType2D = 2,
    MTLTextureType2DArray = 3,
    MTLTextureUsageShaderRead = 1,
    MTLTextureUsageShaderWrite = 2,
    MTLTextureUsageRenderTarget = 4,
    MTLPixelFormatRGBA8Unorm = 70,
    MTLPixelFormatRGBA8Unorm_sRGB = 71,
    MTLPixelFormatBGRA8Unorm = 80,
    MTLPixelFormatBGRA8Unorm_sRGB = 81,
    MTLPixelFormatRGBA16Float = 115,
    MTLPixelFormatRGBA32Float = 125,
    MTLDispatchTypeSerial = 0,
    MTLDispatchTypeConcurrent = 1,
    MTLBarrierScopeBuffers = 1,
    MTLCommandBufferStatusCompleted = 4,
    MTLCommandBufferStatusError = 5,
    MTLCommandBufferErrorAccessRevoked = 4,
    MTLCommandBufferErrorOutOfMemory = 8,
    MTLCommandBufferErrorDeviceRemoved = 11,
};

#endif
