#include "kir/async.h"

#include <assert.h>

#include "kir/builder.h"

void kir_async_copy(kir_builder *b, kir_shared array, kir_val element, uint32_t binding,
                    kir_val index, kir_val is_wanted)
{
    kir_add_effect(b, (kir_inst){.op = KIR_ASYNC_COPY,
                                 .args = {element.id, index.id, is_wanted.id},
                                 .subject = array.id,
                                 .detail = binding});
}

void kir_async_commit(kir_builder *b)
{
    kir_add_effect(b, (kir_inst){.op = KIR_ASYNC_COMMIT});
}

void kir_async_wait(kir_builder *b, uint32_t pending)
{
    kir_add_effect(b, (kir_inst){.op = KIR_ASYNC_WAIT, .detail = pending});
}

void kir_await_previous_kernel(kir_builder *b)
{
    kir_add_effect(b, (kir_inst){.op = KIR_AWAIT_PREVIOUS_KERNEL});
}

/* ---- Barriers ---- */

static void add_barrier_op(kir_builder *b, uint16_t op, kir_mbarrier barrier, kir_val operand,
                           uint32_t detail)
{
    kir_add_effect(b, (kir_inst){.op = op,
                                 .args = {barrier.element.id, operand.id},
                                 .subject = barrier.array.id,
                                 .detail = detail});
}

void kir_mbarrier_init(kir_builder *b, kir_mbarrier barrier, uint32_t arrivals)
{
    add_barrier_op(b, KIR_MBARRIER_INIT, barrier, (kir_val){0}, arrivals);
}

void kir_mbarrier_arrive(kir_builder *b, kir_mbarrier barrier, uint32_t bytes)
{
    add_barrier_op(b, bytes ? KIR_MBARRIER_EXPECT : KIR_MBARRIER_ARRIVE, barrier, (kir_val){0},
                   bytes);
}

void kir_mbarrier_arrive_after_copies(kir_builder *b, kir_mbarrier barrier)
{
    add_barrier_op(b, KIR_MBARRIER_ARRIVE_AFTER_COPIES, barrier, (kir_val){0}, 0);
}

void kir_mbarrier_wait(kir_builder *b, kir_mbarrier barrier, kir_val parity)
{
    add_barrier_op(b, KIR_MBARRIER_WAIT, barrier, parity, 0);
}

void kir_async_fence(kir_builder *b)
{
    kir_add_effect(b, (kir_inst){.op = KIR_ASYNC_FENCE});
}

/* ---- Tensor copies ---- */

/* The coordinates take two operands: the first four, and the fifth. */
void kir_tensor_copy(kir_builder *b, kir_val element, kir_box box, kir_mbarrier barrier,
                     bool is_multicast)
{
    assert(box.rank >= 1 && box.rank <= KIR_IM2COL);
    for (uint32_t axis = box.rank; axis < KIR_MAX_TENSOR_RANK; axis++)
        box.coordinates[axis] = kir_word(b, 0);
    kir_val first_four = kir_vector(b, box.coordinates, 4);
    kir_add_effect(b, (kir_inst){.op = is_multicast ? KIR_TENSOR_MULTICAST : KIR_TENSOR_COPY,
                                 .args = {first_four.id, box.coordinates[4].id, element.id,
                                          barrier.element.id},
                                 .subject = barrier.array.id,
                                 .detail = box.map * KIR_RANKS_PER_MAP + box.rank});
}

/* ---- Clusters ---- */

void kir_cluster_arrive(kir_builder *b)
{
    kir_add_effect(b, (kir_inst){.op = KIR_CLUSTER_ARRIVE});
}

void kir_cluster_wait(kir_builder *b)
{
    kir_add_effect(b, (kir_inst){.op = KIR_CLUSTER_WAIT});
}

void kir_remote_arrive(kir_builder *b, kir_val rank, kir_mbarrier barrier)
{
    add_barrier_op(b, KIR_MBARRIER_ARRIVE_REMOTE, barrier, rank, 0);
}

void kir_remote_store(kir_builder *b, kir_val rank, kir_val element, kir_val words,
                      kir_mbarrier barrier)
{
    kir_add_effect(b, (kir_inst){.op = KIR_REMOTE_STORE,
                                 .args = {element.id, words.id, barrier.element.id, rank.id},
                                 .subject = barrier.array.id});
}
