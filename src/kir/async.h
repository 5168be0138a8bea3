/* Instructions that let copies, other workgroups and other kernels run beside a kernel's own work.
 * Each needs the feature of graph/limits.h that its heading names. Arrays have 4-word elements. */
#ifndef IG_KIR_ASYNC_H
#define IG_KIR_ASYNC_H

#include "kir/kir.h"

/* ---- Copies by each thread: IG_FEATURE_ASYNC_COPY ---- */

/* Starts to copy 16 bytes to shared memory (cp.async). If the bool `is_wanted` is false, it writes
 * zeros and reads nothing. */
void kir_async_copy(kir_builder *b, kir_shared array, kir_val element, uint32_t binding,
                    kir_val index, kir_val is_wanted);
/* Ends a batch of this thread's copies. The wait returns when at most `pending` batches are
 * unfinished. Other threads see the data after a barrier that follows. */
void kir_async_commit(kir_builder *b);
void kir_async_wait(kir_builder *b, uint32_t pending);

/* ---- Starting before the previous kernel has ended: IG_FEATURE_KERNEL_OVERLAP ---- */

/* Waits for all earlier kernels. Until then, a thread may read weights but touch no other buffer.
 * A kernel that never calls this waits at its start. One that does must have thread 0 call it. */
void kir_await_previous_kernel(kir_builder *b);

/* ---- Barriers that count arrivals and bytes (mbarrier): IG_FEATURE_WARPGROUPS ---- */

/* It takes one element. A phase ends once `arrivals` threads have arrived and all the bytes that
 * they announced have been copied; the next phase then begins. */
typedef struct kir_mbarrier {
    kir_shared array;
    kir_val element;
} kir_mbarrier;

/* By one thread. Others may use the barrier after a kir_barrier, or after kir_cluster_wait. */
void kir_mbarrier_init(kir_builder *b, kir_mbarrier barrier, uint32_t arrivals);
/* Arrives, and announces `bytes` of tensor copies or remote stores. */
void kir_mbarrier_arrive(kir_builder *b, kir_mbarrier barrier, uint32_t bytes);
/* Arrives once this thread's kir_async_copy calls so far have finished, without waiting for that.
 */
void kir_mbarrier_arrive_after_copies(kir_builder *b, kir_mbarrier barrier);
/* Waits until the current phase's number, from 0, has another parity than the word `parity`. So a
 * wait for parity 1 passes at once on a new barrier. */
void kir_mbarrier_wait(kir_builder *b, kir_mbarrier barrier, kir_val parity);
/* Must come between a thread's own stores or copies to shared memory, and a warpgroup multiply that
 * reads them. */
void kir_async_fence(kir_builder *b);

/* ---- Copies of whole tiles (TMA): IG_FEATURE_WARPGROUPS ---- */

enum { KIR_MAX_TENSOR_RANK = 5, KIR_IM2COL = 6 };

/* A tensor of 16-bit elements, and the box of it that one copy takes. A dispatch supplies these.
 * The first axis is contiguous, and the box has 64 elements along it. */
typedef struct kir_tensor_map {
    uint32_t binding, rank;
    uint64_t offset; /* in bytes from the binding's start; a multiple of 16, as the strides are */
    uint64_t sizes[KIR_MAX_TENSOR_RANK], strides[KIR_MAX_TENSOR_RANK];
    uint32_t box[KIR_MAX_TENSOR_RANK];
    /* In im2col mode the axes are the channels, the width, the height and the images, and a copy
     * takes box[1] pixels. It goes from `lower` in `steps` to before the size plus `upper`, first
     * along the width and then along the height, and then goes on to the next image. */
    bool is_im2col;
    int32_t lower[2], upper[2];
    uint32_t steps[2];
} kir_tensor_map;

/* Where a box starts. Coordinates are signed, and elements outside the tensor read as zeros. With
 * the rank KIR_IM2COL, the fifth has two 8-bit offsets, which move every pixel along the width and
 * the height. */
typedef struct kir_box {
    uint32_t map, rank;
    kir_val coordinates[KIR_MAX_TENSOR_RANK];
} kir_box;

/* By one thread. The box arrives as a swizzled tile (see kir_tile_descriptor), and its bytes count
 * towards the barrier, which is in the same array. A multicast does that in every workgroup of the
 * cluster. */
void kir_tensor_copy(kir_builder *b, kir_val element, kir_box box, kir_mbarrier barrier,
                     bool is_multicast);

/* ---- Clusters of workgroups, adjacent along the grid's first axis: IG_FEATURE_WARPGROUPS ---- */

/* Every thread of the cluster arrives once. Those that wait then know that all its workgroups have
 * started, and have initialised their barriers. */
void kir_cluster_arrive(kir_builder *b);
void kir_cluster_wait(kir_builder *b);
/* Arrives at the barrier of the cluster's workgroup number `rank`. */
void kir_remote_arrive(kir_builder *b, kir_val rank, kir_mbarrier barrier);
/* Stores four words in the array of the cluster's workgroup number `rank`, where they count towards
 * the barrier. */
void kir_remote_store(kir_builder *b, kir_val rank, kir_val element, kir_val words,
                      kir_mbarrier barrier);

#endif
