/* The schedules of flash attention for one or two queries (attention_rows.c). */
#ifndef IG_KERNELS_ATTENTION_ROWS_H
#define IG_KERNELS_ATTENTION_ROWS_H

#include "kernels/attention.h"

enum {
    IG_ROW_ATTENTION_ELEMENTS = IG_MAX_VECTOR_WIDTH, /* of a key or a value, in one thread */
    IG_MAX_ROW_KEYS = 8,
    IG_MAX_SHARING_HEADS = 4
};

typedef struct ig_row_attention_schedule {
    int threads, thread_group;
    int keys;  /* for each thread group in each iteration */
    int heads; /* in a workgroup, which reads their keys and values once */
    int parts; /* the workgroups of a cluster, which split the keys */
} ig_row_attention_schedule;

/* False if the group or the device does not suit this form. */
bool ig_schedule_row_attention(ig_gen *gen, const ig_heads *heads,
                               ig_row_attention_schedule *schedule);

/* The workgroups that a core should have registers for. */
static inline int ig_resident_attention_groups(const ig_row_attention_schedule *s)
{
    enum { RESIDENT_THREADS = 512 };
    return (int)ig_max(RESIDENT_THREADS / s->threads, 1);
}

/* The thread groups in one subgroup, which can merge by shuffles. */
static inline int ig_count_neighbours(const ig_gen *gen, const ig_row_attention_schedule *s)
{
    return (int)ig_max(gen->limits->subgroup_size / (uint32_t)s->thread_group, 1);
}

/* Their merged softmax has a slot in shared memory: its sums, then its maximum and its total. */
static inline int ig_softmax_slot_size(const ig_row_attention_schedule *s)
{
    return s->thread_group * IG_ROW_ATTENTION_ELEMENTS / 4 + 1;
}

/* For each head. */
static inline int ig_count_softmax_slots(const ig_gen *gen, const ig_row_attention_schedule *s)
{
    return s->parts * s->threads / s->thread_group / ig_count_neighbours(gen, s);
}

/* In vectors: the slots, and a cluster's barrier. */
static inline int ig_row_attention_shared_size(const ig_gen *gen,
                                               const ig_row_attention_schedule *s)
{
    return s->heads * ig_count_softmax_slots(gen, s) * ig_softmax_slot_size(s) + (s->parts > 1);
}

#endif
