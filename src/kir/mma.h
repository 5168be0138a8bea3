/* Tensor core instructions whose register layouts are known, so that a generator can work on the
 * results where they lie. The matrices of kir.h are opaque, and can only leave through shared
 * memory.
 *
 * The layouts are those of NVIDIA's PTX. A subgroup has 32 lanes. In an 8 x 8 block of 16-bit
 * elements, lane l has one word: columns 2 * (l % 4) and the next, of row l / 4. Accumulators are
 * laid out in the same way, with a float for each of the two columns. */
#ifndef IG_KIR_MMA_H
#define IG_KIR_MMA_H

#include "kir/kir.h"

/* ---- One subgroup: IG_FEATURE_FRAGMENTS ---- */

/* Orders the subgroup's accesses to shared memory. */
void kir_subgroup_barrier(kir_builder *b);

/* What the operands' words hold. Bfloat16 and TF32 need IG_FEATURE_WIDE_RANGE_MMA. */
typedef enum kir_mma_type {
    KIR_MMA_FLOAT16,
    KIR_MMA_BFLOAT16,
    /* A float32 of which 10 fraction bits count. A block is then 8 x 4, and K is half as long. */
    KIR_MMA_TF32,
    /* Uint8 by int8, with the bits of int32 sums. A block is then 8 x 16, and K is twice as long.
     */
    KIR_MMA_BYTES
} kir_mma_type;

/* Loads four blocks, as the four words of the result (ldmatrix). Each row of a block is one element
 * of the array, and lane l gives that of row l % 8 of block l / 8. */
kir_val kir_fragment_load(kir_builder *b, kir_shared array, kir_val element, bool transposes);
/* sum + x * y, with M = 16, N = 8 and K = 16 (mma.sync). The four words of `x` are the blocks at
 * (m, k) = (0, 0), (8, 0), (0, 8) and (8, 8). The two of `y` have n along their rows, and k = 0 and
 * 8. `sum` and the result are the bits of four floats: the blocks at m = 0 and 8. */
kir_val kir_fragment_mma(kir_builder *b, kir_mma_type type, kir_val x, kir_val y, kir_val sum);

/* ---- Four subgroups together, a warpgroup: IG_FEATURE_WARPGROUPS ---- */

enum { KIR_WARPGROUP_THREADS = 128, KIR_WARPGROUP_M = 64, KIR_WARPGROUP_K = 16 };

/* The 64 x n float32 sums of a warpgroup. Its subgroup s has rows 16 * s onwards, and a thread's
 * floats 4 * j to 4 * j + 3 are as kir_fragment_mma's for columns 8 * j onwards. */
typedef struct kir_accumulator {
    kir_var local;
    uint32_t n; /* a multiple of 8, up to 256 */
} kir_accumulator;

/* Its contents are undefined until a multiply that does not add. */
kir_accumulator kir_accumulator_create(kir_builder *b, uint32_t n);
/* These two need all multiplies into the accumulator to have been waited for. */
kir_val kir_accumulator_get(kir_builder *b, kir_accumulator sums, uint32_t index);
void kir_accumulator_set(kir_builder *b, kir_accumulator sums, uint32_t index, kir_val x);

/* Describes a swizzled tile of 16-bit elements in shared memory, for a multiply.
 *
 * The tile starts at a multiple of 64 elements of the kernel's first array of 4-word elements. It
 * has lines of 8 such elements, and element v of line i is stored in place of element v ^ (i % 8).
 * `element` is where the multiply's part would start without the swizzle. If the lines run along N,
 * `next_panel` is the distance in elements to the lines for the next 64 columns; else it is 0. */
kir_val kir_tile_descriptor(kir_builder *b, kir_shared array, kir_val element, uint32_t next_panel);

typedef struct kir_warpgroup_operands {
    kir_mma_type type;
    kir_val a; /* a descriptor, or four words in each subgroup, as kir_fragment_mma takes them */
    kir_val b; /* a descriptor */
    bool b_is_along_n;
    kir_val adds; /* a bool; if false, the old sums are dropped */
} kir_warpgroup_operands;

/* Multiplies run in the background (wgmma). A batch of them starts with kir_warpgroup_begin and
 * ends with kir_warpgroup_commit. The wait returns when at most `pending` batches are unfinished;
 * only then may their operands or sums be touched. */
void kir_warpgroup_begin(kir_builder *b);
void kir_warpgroup_mma(kir_builder *b, kir_accumulator sums, kir_warpgroup_operands operands);
void kir_warpgroup_commit(kir_builder *b);
void kir_warpgroup_wait(kir_builder *b, uint32_t pending);

/* Gives each thread of this warpgroup `count` registers, a multiple of 8 (setmaxnreg). Every
 * warpgroup calls it once, in a branch that never meets the others' again. */
void kir_set_registers(kir_builder *b, uint32_t count, bool is_increase);
/* Ends the thread. */
void kir_return(kir_builder *b);

#endif
