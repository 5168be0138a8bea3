/* Emits a kernel as PTX, the assembly language that NVIDIA's driver compiles. */
#ifndef IG_EMIT_PTX_H
#define IG_EMIT_PTX_H

#include "graph/limits.h"
#include "kir/kernel.h"

#define IG_PTX_ENTRY "kernel0"

/* Memory that the kernel asks to have brought into the L2 cache, for a later kernel, from sm_90 on.
 * Each workgroup along the first axis takes a slice. All three are multiples of 16. */
typedef struct ig_ptx_prefetch {
    uint64_t address;
    uint32_t bytes, slice_bytes;
} ig_ptx_prefetch;

/* A kernel has one argument: a block of bytes with these parts, at these offsets. It also takes its
 * `shared_bytes` as dynamic shared memory. */
typedef struct ig_ptx_arguments {
    uint32_t tensor_maps; /* a CUtensorMap for each */
    /* Null, or the address of a uint64_t. That gets the GPU's time in nanoseconds when the kernel
     * finds that the one before it has finished. */
    uint32_t timestamp;
    uint32_t prefetch; /* an ig_ptx_prefetch */
    uint32_t bindings; /* an address for each */
    uint32_t params;   /* a word for each */
    uint32_t bytes;
} ig_ptx_arguments;

enum { IG_PTX_TENSOR_MAP_BYTES = 128, IG_PTX_MAX_ARGUMENT_BYTES = 4096 };

ig_ptx_arguments ig_ptx_lay_out_arguments(const kir_kernel *kernel);

/* A module with one entry point. From sm_90 on, the kernel waits for the one before it by itself,
 * so it may be launched with programmatic stream serialization. Raises. */
ig_text ig_emit_ptx(ig_arena *arena, ig_ptx_target target, const kir_kernel *kernel);

#endif
