/* The entry to the GPU kernel generators: turns a fused group into kernel IR, with its grid and its
 * parameters. */
#ifndef IG_KERNELS_GENERATE_H
#define IG_KERNELS_GENERATE_H

#include "graph/group.h"
#include "graph/limits.h"
#include "kir/async.h"

/* A tensor is bound as one piece, or, past the device's range, as several of ig_piece_bytes. */
typedef struct ig_piece {
    uint32_t binding;
    bool has_offset; /* it shares its binding, and its offset there is a parameter */
} ig_piece;

typedef struct ig_layout {
    const ig_piece *pieces;
    const int *first_piece; /* for each of the group's tensors, and then the count of pieces */
    uint32_t binding_count;
    uint32_t fault_binding; /* holds the fault word, where a failed check puts its code */
} ig_layout;

typedef enum ig_param_kind {
    IG_PARAM_NUMBER,
    IG_PARAM_LAUNCH,  /* which of the launch's `count` repeats this is, from 0 */
    IG_PARAM_OFFSET,  /* of the piece numbered `value` in its binding, in units of 16 bytes */
    IG_PARAM_FAULT,   /* the fault code of the index check numbered `value` among the expressions */
    IG_PARAM_OVERFLOW /* ig_group_overflow_code of `value` */
} ig_param_kind;

typedef struct ig_param {
    ig_param_kind kind;
    uint32_t value;
} ig_param;

/* A kernel and how to dispatch it. It serves every group with the same key and the same layout. */
typedef struct ig_launch {
    const kir_kernel *kernel;
    const ig_param *params; /* one for each of the kernel's */
    const kir_tensor_map *tensor_maps;
    uint32_t groups[3]; /* the third is 1, which integer division counts on */
    uint32_t count;     /* how often to launch it, each time after a barrier */
    const char *schedule;
    uint32_t schedule_count; /* how many schedules there were; 0 if there was no choice */
} ig_launch;

/* Whether the kernel's algorithm takes several launches. Any other has more than one only if it is
 * cut, to stay under a watchdog. */
static inline bool ig_has_own_launches(const ig_group *group)
{
    return group->kind == IG_GROUP_RECURRENCE || group->kind == IG_GROUP_SUPPRESS;
}

typedef struct ig_remembered_schedule {
    ig_key key;
    uint32_t count;
    char bytes[492];
} ig_remembered_schedule;

/* Recent choices for one device, since a search takes longer than writing the kernel. A zeroed one
 * is empty. */
typedef struct ig_schedule_memo {
    ig_remembered_schedule slots[127];
} ig_schedule_memo;

typedef struct ig_target {
    const ig_limits *limits;
    /* Extents, strides and literals are parameters, so that other shapes can share the kernel. */
    bool is_parametric;
    bool no_shared_tiles;
    uint32_t schedule_rank; /* 0 is the one that looks cheapest */
    ig_schedule_memo *memo;
} ig_target;

uint64_t ig_piece_bytes(const ig_limits *limits);
/* False if the group is a host step, or needs float64, which kernels do not have. */
bool ig_can_generate(const ig_group *group);
const ig_launch *ig_generate(ig_arena *arena, const ig_group *group, const ig_layout *layout,
                             const ig_target *target);

#endif
