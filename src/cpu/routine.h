/* The inside of a routine, which is a fused group planned for the CPU, and the frame that each of
 * its tasks runs in. */
#ifndef IG_CPU_ROUTINE_H
#define IG_CPU_ROUTINE_H

#include "base/cancel.h"
#include "base/checked.h"
#include "cpu/bad_index.h"
#include "cpu/cpu.h"
#include "cpu/space.h"
#include "cpu/tile.h"

/* For what only plans a routine. It and the functions that only it calls are made small. */
#define IG_PLANNING __attribute__((cold))

/* What a thread needs while it runs one task. */
typedef struct ig_frame {
    void *const *tensors;
    char *locals;    /* the routine's own buffers: see ig_reserve_local */
    char *workspace; /* for whichever tile loop is running */
    int64_t round;
    uint32_t fault_code;     /* the greatest fault code so far */
    ig_cancel_scope *cancel; /* a long task polls it, and may then return unfinished */
    /* Unless null, it gets the first bad index of node `wanted_origin`, and becomes null. */
    ig_bad_index *wanted_index;
    uint32_t wanted_origin;
} ig_frame;

static inline void ig_frame_report(ig_frame *frame, uint32_t fault_code)
{
    frame->fault_code = (uint32_t)ig_max(frame->fault_code, fault_code);
}

static inline void ig_frame_report_index(ig_frame *frame, const ig_expr *check, int64_t value,
                                         int64_t extent)
{
    ig_frame_report(frame, ig_fault_code(IG_FAULT_BAD_INDEX, check->origin));
    if (frame->wanted_index && check->origin == frame->wanted_origin) {
        *frame->wanted_index = (ig_bad_index){.value = value, .extent = extent};
        frame->wanted_index = NULL;
    }
}

/* The int32 that a load takes from a fixed place in the size table. */
static inline int64_t ig_frame_size(const ig_frame *frame, const ig_expr *load)
{
    return ((const int32_t *)frame->tensors[load->tensor])[load->index->offset];
}

struct ig_cpu_routine {
    ig_arena *arena;
    const ig_group *group;
    const ig_isa *isa;
    int64_t threads;
    size_t local_bytes, workspace_bytes; /* for each worker */

    /* Each output element belongs to one task, so results do not depend on who runs which. */
    int64_t task_count;
    int64_t round_count; /* how often the tasks run; a round ends before the next starts */
    void (*run_task)(const void *plan, ig_frame *frame, int64_t task);
    const void *plan;
};

/* Returns the buffer's offset from a frame's `locals`. */
static inline size_t ig_reserve_local(ig_cpu_routine *routine, int64_t bytes)
{
    size_t offset = routine->local_bytes;
    routine->local_bytes += (size_t)ig_round_up(bytes, IG_CACHE_LINE);
    return offset;
}

/* The size, a multiple of `unit`, that cuts `extent` evenly into as few pieces as `most` does. */
static inline int64_t ig_even_block(int64_t extent, int64_t most, int64_t unit)
{
    int64_t pieces = ig_ceil_div(extent, most);
    return pieces > 1 ? ig_min(extent, ig_round_up(ig_ceil_div(extent, pieces), unit)) : extent;
}

static inline ig_range ig_block_range(int64_t extent, int64_t block, int64_t number)
{
    return (ig_range){number * block, ig_min(block, extent - number * block)};
}

/* The address where the ranges start. */
static inline int64_t ig_first_index(const ig_index *index, const ig_range ranges[IG_VAR_GATHERED])
{
    int64_t vars[IG_VAR_GATHERED];
    for (int var = 0; var < IG_VAR_GATHERED; var++)
        vars[var] = ranges[var].first;
    return ig_index_eval(index, vars);
}

/* Each of these sets the routine's tasks. ig_prepare_rows also takes a matmul, which it runs as a
 * reduction. */
IG_PLANNING void ig_prepare_rows(ig_cpu_routine *routine);
IG_PLANNING void ig_prepare_matmul(ig_cpu_routine *routine);
IG_PLANNING void ig_prepare_attention(ig_cpu_routine *routine);
IG_PLANNING void ig_prepare_scatter(ig_cpu_routine *routine);
IG_PLANNING void ig_prepare_scan(ig_cpu_routine *routine);
IG_PLANNING void ig_prepare_sort(ig_cpu_routine *routine);
IG_PLANNING void ig_prepare_fft(ig_cpu_routine *routine);
IG_PLANNING void ig_prepare_suppression(ig_cpu_routine *routine);
IG_PLANNING void ig_prepare_recurrence(ig_cpu_routine *routine);
IG_PLANNING void ig_prepare_host_step(ig_cpu_routine *routine);

/* The same for a rows group that is a weighted sum of gathers. False for any other. */
IG_PLANNING bool ig_prepare_gathered_sum(ig_cpu_routine *routine, const ig_space *space);

/* ig_cpu_prepare for any instruction set that the processor has. Packed weights must be in that
 * set's panels. */
const ig_cpu_routine *ig_cpu_prepare_for(ig_arena *arena, const ig_group *group, size_t threads,
                                         const ig_isa *isa);

#endif
