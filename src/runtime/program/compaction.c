/* A gather closes the gaps, with a division by the true size for each run of adjacent elements.
 * Where an innermost axis is dynamic, as a picture's width is, that is one for each element. The
 * CPU then copies whole rows in a host step instead. */
#include "runtime/program/compaction.h"

#include <string.h>

#include "base/checked.h"
#include "graph/host_step.h"
#include "graph/tensor_order.h"
#include "ops/compose.h"

enum {
    MIN_ELEMENTS = 1 << 12,
    SHORTEST_GATHERED_RUN = 16,
    TASK_ELEMENTS = 1 << 17,
    MAX_TASKS = 64
};

typedef struct extent {
    int64_t size, bound;
} extent;

/* The second operand has the extents up to the last dynamic axis, which runs along the rows. */
static void copy_rows(const ig_host_task *task)
{
    const int64_t last = task->sizes[0], step = task->sizes[1], tasks = task->sizes[2];
    extent axes[IG_MAX_AXES];
    memcpy(axes, task->operands[1], (size_t)(last + 1) * sizeof *axes);
    const int64_t bytes = axes[last].size * step;
    int64_t rows = 1;
    for (int axis = 0; axis < last; axis++)
        rows *= axes[axis].size;
    const int64_t end = rows * (task->number + 1) / tasks;
    for (int64_t row = rows * task->number / tasks; row < end; row++) {
        int64_t offset = 0, stride = step;
        for (int64_t axis = last, rest = row; axis > 0; axis--) {
            stride *= axes[axis].bound;
            offset += rest % axes[axis - 1].size * stride;
            rest /= axes[axis - 1].size;
        }
        memcpy((char *)task->result + row * bytes, (const char *)task->operands[0] + offset,
               (size_t)bytes);
    }
}

/* Null where a gather does well, or there are no gaps. */
static ig_value *compact_on_host(ig_graph *g, const ig_tensor *t)
{
    const int last = 63 - __builtin_clzll(t->dynamic_axes);
    const int64_t count = t->value->count,
                  run = ig_shape_count(g, t->rank - last - 1, t->bounds + last + 1);
    if (count < MIN_ELEMENTS || run >= SHORTEST_GATHERED_RUN || count == run * t->bounds[last])
        return NULL;
    ig_size extents[2 * IG_MAX_AXES], *next = extents;
    for (int axis = 0; axis <= last; axis++) {
        *next++ = t->sizes[axis];
        *next++ = ig_fixed_size(t->bounds[axis]);
    }
    const int64_t tasks = ig_clamp(count / TASK_ELEMENTS, 1, MAX_TASKS);
    const ig_host_step step = {.name = "copy_rows",
                               .run = copy_rows,
                               .task_count = tasks,
                               .sizes = {last, run * (int64_t)ingot_type_size(t->type), tasks}};
    g->padding = ig_find_padding(g, t->rank, t->sizes, NULL, UINT64_MAX);
    ig_value *operands[] = {ig_row_major(g, t)->value, NULL};
    g->padding = NULL;
    operands[1] = ig_value_sizes(g, INGOT_INT64, next - extents, extents, next - extents);
    return ig_value_host(g, &step, t->type, count, operands, 2);
}

ig_value *ig_close_gaps(ig_graph *g, const ig_tensor *t, bool is_cpu)
{
    if (!t->dynamic_axes)
        return ig_flatten(g, t, NULL);
    ig_value *dense = is_cpu ? compact_on_host(g, t) : NULL;
    dense = dense ? dense : ig_ravel(g, ig_row_major(g, t))->value;
    if (dense != t->value && t->value->kind != IG_INPUT)
        ig_full_precision(t);
    return dense;
}
