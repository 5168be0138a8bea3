/* Checks and copies the values, shapes and tensors that a caller gives to a graph. */
#include "builder/builder.h"
#include "ops/compose.h"

static const ig_slot *slot_of(const ingot_graph *graph, ingot_value value)
{
    uint64_t index = value.id - graph->first_id;
    return index < graph->slots.count ? graph->slots.items[index] : NULL;
}

const ingot_value_info *ingot_graph_describe(const ingot_graph *graph, ingot_value value)
{
    const ig_slot *slot = graph ? slot_of(graph, value) : NULL;
    return slot ? &slot->info : NULL;
}

const ig_slot *ig_find_slot(ig_arena *arena, const ingot_graph *graph, ingot_value value,
                            const char *what)
{
    const ig_slot *slot = slot_of(graph, value);
    if (!slot)
        ig_raise(arena, INGOT_INVALID_ARGUMENT, "%s is %s", what,
                 value.id ? "not a value of this graph: it is another graph's, or was never set"
                          : "null");
    return slot;
}

void ig_check_type(ig_arena *arena, ingot_type type, const char *what)
{
    if (ingot_type_size(type) == 0)
        ig_raise(arena, INGOT_UNSUPPORTED, "%s has the unknown type number %d", what, (int)type);
}

ig_weights ig_copy_form(ig_arena *arena, ingot_type type, int rank, const int64_t *shape,
                        const char *what)
{
    ig_check_type(arena, type, what);
    if (rank < 0 || (rank > 0 && !shape))
        ig_raise(arena, INGOT_INVALID_ARGUMENT, "%s has rank %d and no shape", what, rank);
    ig_graph checker = {.arena = arena};
    ig_expect_within_limits(&checker, (size_t)rank, shape);
    return (ig_weights){.type = type,
                        .rank = rank,
                        .shape = IG_COPY(arena, int64_t, shape, rank),
                        .count = ig_shape_count(&checker, rank, shape)};
}

const ig_weights *ig_copy_tensor(ig_arena *arena, const ingot_tensor *tensor, const char *what)
{
    ig_weights weights = ig_copy_form(arena, tensor->type, tensor->rank, tensor->shape, what);
    uint64_t bytes = ig_weights_bytes(&weights);
    if (tensor->bytes != bytes || (bytes > 0 && !tensor->data))
        ig_raise(arena, INGOT_INVALID_ARGUMENT,
                 "%s has %zu bytes of data, but %s %s takes %" PRIu64, what,
                 tensor->data ? tensor->bytes : 0, ingot_type_name(weights.type),
                 ig_format_shape(arena, weights.rank, weights.shape), bytes);
    weights.data = ig_copy(arena, tensor->data, tensor->bytes, 1);
    ig_weights_normalise(arena, &weights);
    return IG_COPY(arena, ig_weights, &weights, 1);
}

ingot_value_info ig_fixed_info(const char *name, ingot_type type, int rank, const int64_t *shape)
{
    static const char *const unnamed[INGOT_MAX_RANK] = {"", "", "", "", "", "", "", "",
                                                        "", "", "", "", "", "", "", ""};
    return (ingot_value_info){
        .name = name, .type = type, .rank = rank, .shape = shape, .shape_names = unnamed};
}
