/* Vectors of LANES elements, for functions that are compiled with the attributes in TARGET. */
#ifndef IG_CPU_ISA_VECTOR_TYPES_H
#define IG_CPU_ISA_VECTOR_TYPES_H

#include <stdint.h>

#define ROUTINE static TARGET
#define SHARED static __attribute__((noinline)) TARGET
#define INLINE static inline __attribute__((always_inline)) TARGET
/* For a loop of at most 8 iterations, whose count is a constant once it is inlined. Clang takes
 * GCC's form to mean eight at a time, and does that too early to keep arrays in registers. */
#if defined(__clang__)
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 8")
#endif

enum { VECTOR_BYTES = 4 * LANES };

typedef float vfloat __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t vint __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t vuint __attribute__((vector_size(VECTOR_BYTES)));
typedef double vdouble __attribute__((vector_size(VECTOR_BYTES)));
typedef int64_t vlong __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t vulong __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t vushort __attribute__((vector_size(2 * LANES)));
typedef uint8_t vubyte __attribute__((vector_size(LANES)));
typedef double vdoubles __attribute__((vector_size(2 * VECTOR_BYTES))); /* one for each lane */

#endif
