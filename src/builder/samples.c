/* Dynamic dimensions: the sizes at which a graph probes them, and what the probes say of a shape.
 */
#include <string.h>

#include "builder/builder.h"

ig_sample ig_slot_at(const ig_slot *slot, ig_probe probe)
{
    if (slot->samples && probe != IG_AS_DECLARED)
        return slot->samples[probe];
    return (ig_sample){true, slot->info, slot->weights, slot->is_constant};
}

/* ---- Inputs ---- */

/* Multiples of 8 can be split and halved. Each name gets its own odd multiple, so that operators
 * which mix two names up fail, and so that a result's dimension can be told by its size. */
static int64_t default_example(const ingot_graph *graph, const char *name)
{
    return *name ? 8 * (3 + 2 * (int64_t)graph->dimensions.count) : 16;
}

static int64_t choose_example(ig_arena *arena, ingot_graph *graph, const char *name,
                              const int64_t *given)
{
    if (given && (*given < 1 || *given > IG_MAX_ELEMENTS))
        ig_raise(arena, INGOT_INVALID_ARGUMENT,
                 "the example of a dynamic dimension is %" PRId64
                 ", but must be from 1 to 2^31 - 1",
                 *given);
    for (size_t i = 0; i < graph->dimensions.count; i++) {
        ig_dimension known = graph->dimensions.items[i];
        if (strcmp(known.name, name) != 0)
            continue;
        if (given && *given != known.example)
            ig_raise(arena, INGOT_INVALID_ARGUMENT,
                     "the example of dimension '%s' is %" PRId64 ", but was %" PRId64 " before",
                     name, *given, known.example);
        return known.example;
    }
    int64_t example = given ? *given : default_example(graph, name);
    if (*name)
        IG_PUSH(arena, graph->dimensions, (ig_dimension){name, example});
    return example;
}

/* Scaling all the dimensions alike keeps the sums and ratios between their examples. */
static const ig_sample *sample_input(ig_arena *arena, const ingot_value_info *info,
                                     const int64_t *example)
{
    ig_sample *samples = IG_NEW(arena, ig_sample, IG_PROBE_COUNT);
    for (int probe = 0; probe < IG_PROBE_COUNT; probe++) {
        int64_t *shape = IG_COPY(arena, int64_t, example, info->rank);
        for (int axis = 0; axis < info->rank && probe != IG_PROBE_EXAMPLE; axis++) {
            if (info->shape[axis] < 0)
                shape[axis] = probe == IG_PROBE_LARGER ? 3 * example[axis] : 1;
        }
        samples[probe] = (ig_sample){
            .exists = true, .info = ig_fixed_info(info->name, info->type, info->rank, shape)};
    }
    return samples;
}

void ig_describe_input(ig_arena *arena, ingot_graph *graph, const ingot_value_info *input,
                       const int64_t *example, ig_slot *slot)
{
    int rank = input->rank;
    if (rank < 0 || (rank > 0 && !input->shape))
        ig_raise(arena, INGOT_INVALID_ARGUMENT, "the input has rank %d and no shape", rank);
    if (rank > INGOT_MAX_RANK)
        ig_raise(arena, INGOT_LIMIT_EXCEEDED, "the input has rank %d, past the limit of %d", rank,
                 INGOT_MAX_RANK);
    int64_t *concrete = IG_COPY(arena, int64_t, input->shape, rank);
    const char **names = IG_NEW(arena, const char *, rank);
    bool is_dynamic = false;
    for (int axis = 0; axis < rank; axis++) {
        bool is_free = input->shape[axis] == -1;
        const char *name = is_free && input->shape_names ? input->shape_names[axis] : NULL;
        names[axis] = ig_format(arena, "%s", name ? name : "");
        is_dynamic |= is_free;
        if (is_free)
            concrete[axis] =
                choose_example(arena, graph, names[axis], example ? &example[axis] : NULL);
        else if (example && example[axis] != concrete[axis])
            ig_raise(arena, INGOT_INVALID_ARGUMENT, "the example %s does not have the shape %s",
                     ig_format_shape(arena, rank, example),
                     ig_format_shape(arena, rank, input->shape));
    }
    ig_copy_form(arena, input->type, rank, concrete, "the input");
    if (is_dynamic && graph->one_kernel)
        ig_raise(arena, INGOT_UNSUPPORTED,
                 "a graph that promises one kernel needs fixed shapes, since fusion depends on "
                 "sizes");
    slot->info = (ingot_value_info){.name = slot->info.name,
                                    .type = input->type,
                                    .rank = rank,
                                    .shape = IG_COPY(arena, int64_t, input->shape, rank),
                                    .shape_names = names};
    slot->samples = is_dynamic ? sample_input(arena, &slot->info, concrete) : NULL;
    graph->is_dynamic |= is_dynamic;
}

/* ---- Results ---- */

bool ig_operation_is_dynamic(const ig_operation *operation)
{
    for (size_t i = 0; i < operation->locals.count; i++) {
        const ig_slot *operand = operation->locals.items[i].operand;
        if (operand && operand->samples)
            return true;
    }
    return false;
}

bool ig_operands_exist_at(const ig_operation *operation, ig_probe probe)
{
    for (size_t i = 0; i < operation->locals.count; i++) {
        const ig_slot *operand = operation->locals.items[i].operand;
        if (operand && !ig_slot_at(operand, probe).exists)
            return false;
    }
    return true;
}

/* Whether two axes have the same extent at each probe where the first exists. */
static bool move_together(const ig_sample *first, int axis, const ig_sample *second,
                          int second_axis)
{
    for (int probe = 0; probe < IG_PROBE_COUNT; probe++) {
        if (first[probe].exists &&
            first[probe].info.shape[axis] != second[probe].info.shape[second_axis])
            return false;
    }
    return true;
}

/* The name of the operands' dimension that the axis follows, if there is exactly one. */
static const char *name_of_axis(const ig_operation *operation, const ig_sample *samples, int axis)
{
    const char *found = "";
    for (size_t i = 0; i < operation->locals.count; i++) {
        const ig_slot *operand = operation->locals.items[i].operand;
        for (int k = 0; operand && k < operand->info.rank; k++) {
            const char *name = operand->info.shape_names[k];
            if (!*name || !move_together(samples, axis, operand->samples, k))
                continue;
            if (*found && strcmp(found, name) != 0)
                return "";
            found = name;
        }
    }
    return found;
}

static bool is_fixed(const ig_sample *samples, int axis)
{
    int count = 0;
    for (int probe = 0; probe < IG_PROBE_COUNT; probe++) {
        if (samples[probe].exists && samples[probe].info.shape[axis] != samples->info.shape[axis])
            return false;
        count += samples[probe].exists;
    }
    return count > 1;
}

ingot_value_info ig_merge_samples(ig_arena *arena, const ig_operation *operation,
                                  const ig_sample *samples)
{
    ingot_value_info info = samples[IG_PROBE_EXAMPLE].info;
    if (info.rank < 0)
        return info;
    int64_t *shape = IG_COPY(arena, int64_t, info.shape, info.rank);
    const char **names = IG_NEW(arena, const char *, info.rank);
    for (int axis = 0; axis < info.rank; axis++) {
        shape[axis] = is_fixed(samples, axis) ? shape[axis] : -1;
        names[axis] = shape[axis] < 0 ? name_of_axis(operation, samples, axis) : "";
    }
    info.shape = shape;
    info.shape_names = names;
    return info;
}
