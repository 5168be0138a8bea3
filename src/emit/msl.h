/* Kernels in the Metal Shading Language. */
#ifndef IG_EMIT_MSL_H
#define IG_EMIT_MSL_H

#include "emit/source.h"

/* The source needs this version, and must be compiled without fast math. */
#define IG_MSL_VERSION_NAME "2.4"
enum { IG_MSL_VERSION = 2 << 16 | 4 };

/* Binding N is [[buffer(N)]], and one that the kernel does not use is no argument. The parameters
 * are an array of words in the last of Metal's 31 slots. */
enum { IG_MSL_PARAMS_SLOT = 30 };

/* Subgroups are SIMD-groups, and matrices are square. */
enum { IG_MSL_SIMD_WIDTH = 32, IG_MSL_MATRIX_SIDE = 8 };

/* One source for any Apple platform, whose entry points are named by IG_KERNEL_NAME and their
 * position. Raises. */
ig_text ig_emit_msl(ig_arena *arena, const kir_kernel *const *kernels, size_t count);

#endif
