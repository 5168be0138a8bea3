/* Builds a model for the file readers: its values, nodes and files, and the order of its nodes. */
#include "model/model.h"

#include <stdlib.h>

uint64_t ig_weights_bytes(const ig_weights *weights)
{
    uint64_t bits =
        8 * ingot_type_size(weights->is_rounded_to_half ? INGOT_FLOAT16 : weights->type);
    if (weights->packed_bits)
        bits = (uint64_t)weights->packed_bits;
    return ((uint64_t)weights->count * bits + 7) / 8;
}

void ig_weights_keep(ig_arena *arena, const ig_weights *weights)
{
    ig_source_keep(arena, weights->source, weights->data, (size_t)ig_weights_bytes(weights), NULL);
}

void ig_weights_normalise(ig_arena *arena, ig_weights *weights)
{
    if (weights->type != INGOT_BOOL)
        return;
    ig_weights_keep(arena, weights);
    const uint8_t *bytes = weights->data;
    uint8_t all_bits = 0;
    for (int64_t i = 0; i < weights->count; i++)
        all_bits |= bytes[i];
    if (all_bits <= 1)
        return;
    uint8_t *bools = IG_NEW(arena, uint8_t, weights->count);
    for (int64_t i = 0; i < weights->count; i++)
        bools[i] = bytes[i] != 0;
    weights->data = bools;
    weights->source = NULL;
}

ig_attribute ig_attribute_of_int(ig_arena *arena, const char *name, int64_t x)
{
    return (ig_attribute){
        .name = name, .kind = IG_ATTRIBUTE_INT, .count = 1, .ints = IG_COPY(arena, int64_t, &x, 1)};
}

ig_attribute ig_attribute_of_float(ig_arena *arena, const char *name, double x)
{
    return (ig_attribute){.name = name,
                          .kind = IG_ATTRIBUTE_FLOAT,
                          .count = 1,
                          .floats = IG_COPY(arena, double, &x, 1)};
}

ig_attribute ig_attribute_of_string(ig_arena *arena, const char *name, const char *text)
{
    const char *const *list = IG_COPY(arena, const char *, &text, 1);
    return (ig_attribute){.name = name, .kind = IG_ATTRIBUTE_STRING, .count = 1, .strings = list};
}

void ig_model_destroy(ig_model *model)
{
    if (!model)
        return;
    for (size_t i = 0; i < model->files.count; i++)
        ig_source_close(model->files.items[i]);
    ig_arena_free(&model->arena);
    free(model);
}

const char *ig_model_node_name(const ig_model *model, uint32_t origin)
{
    return origin < model->nodes.count ? model->nodes.items[origin]->name : "";
}

const char *ig_model_node_op(const ig_model *model, uint32_t origin)
{
    return origin < model->nodes.count ? model->nodes.items[origin]->type->name : "";
}

void ig_check_node_count(ig_arena *arena, uint64_t count)
{
    if (count > IG_MAX_NODES)
        ig_raise(arena, INGOT_LIMIT_EXCEEDED,
                 "the limit of %d nodes is exceeded, with functions inlined and loops unrolled",
                 IG_MAX_NODES);
}

void ig_check_nesting(ig_arena *arena, int depth)
{
    if (depth > IG_MAX_NESTING)
        ig_raise(arena, INGOT_LIMIT_EXCEEDED,
                 "subgraphs and functions are nested past the limit of %d levels", IG_MAX_NESTING);
}

/* The list grows before a file is opened, so that running out of memory cannot lose one. */
static ig_source **add_file(ig_model *model)
{
    IG_PUSH(&model->arena, model->files, NULL);
    return &model->files.items[model->files.count - 1];
}

ig_bytes ig_model_open_file(ig_model *model, const char *path, const char *label)
{
    /* An exporter may write a file for each tensor, and a process has few descriptors. */
    enum { MAX_OPEN_FILES = 16 };
    ig_source **file = add_file(model);
    ingot_error error;
    if (ig_source_open(path, model->files.count <= MAX_OPEN_FILES, file, &error) != INGOT_OK) {
        if (label)
            ig_error_context(&error, "%s", label);
        ig_raise_error(&model->arena, &error);
    }
    return ig_source_bytes(*file);
}

ig_bytes ig_model_open_part(ig_model *model, int descriptor, uint64_t offset, uint64_t size)
{
    ig_source **file = add_file(model);
    ingot_error error;
    if (ig_source_open_part(descriptor, offset, size, file, &error) != INGOT_OK)
        ig_raise_error(&model->arena, &error);
    return ig_source_bytes(*file);
}

ig_source *ig_model_file_at(const ig_model *model, const void *data)
{
    for (size_t i = model->files.count; i-- > 0;) {
        ig_bytes all = ig_source_bytes(model->files.items[i]);
        if ((uintptr_t)data - (uintptr_t)all.data < all.size)
            return model->files.items[i];
    }
    return NULL;
}

void ig_model_keep(ig_model *model, const void *data, size_t size)
{
    ig_source_keep(&model->arena, ig_model_file_at(model, data), data, size, NULL);
}

ig_id ig_model_add_value(ig_model *model, const ig_weights *weights)
{
    if (model->values.count >= IG_NO_VALUE)
        ig_raise(&model->arena, INGOT_LIMIT_EXCEEDED, "there are too many values to number");
    IG_PUSH(&model->arena, model->values,
            (ig_model_value){.weights = weights, .last_use = IG_NEVER_USED});
    return (ig_id)(model->values.count - 1);
}

const ig_op_type *ig_model_op_type(ig_model *model, const char *domain, const char *name,
                                   int64_t version)
{
    ig_key names = ig_key_join(ig_key_of_text(domain), ig_key_of_text(name));
    ig_key key = IG_KEY(names.low, names.high, (uint64_t)version);
    ig_op_type *type = ig_table_get(&model->op_types_by_name, key);
    if (!type) {
        type = IG_NEW(&model->arena, ig_op_type, 1);
        *type = (ig_op_type){.domain = domain,
                             .name = name,
                             .version = version,
                             .number = model->op_types.count,
                             .uses = 0};
        IG_PUSH(&model->arena, model->op_types, type);
        ig_table_put(&model->arena, &model->op_types_by_name, key, type);
    }
    return type;
}

/* Appends those of `ids` that are below `limit`. */
static void append_ids(ig_arena *arena, ig_id_list *list, ig_ids ids, ig_id limit)
{
    for (size_t i = 0; i < ids.count; i++) {
        if (ids.items[i] < limit)
            IG_PUSH(arena, *list, ids.items[i]);
    }
}

static ig_ids list_uses(ig_arena *arena, const ig_node *node)
{
    ig_id_list uses = {0};
    append_ids(arena, &uses, node->inputs, IG_NO_VALUE);
    for (size_t i = 0; i < node->attribute_count; i++) {
        if (node->attributes[i].kind == IG_ATTRIBUTE_GRAPH)
            append_ids(arena, &uses, node->attributes[i].graph->captures, IG_NO_VALUE);
    }
    return (ig_ids){uses.items, uses.count};
}

void ig_model_add_node(ig_model *model, ig_subgraph *graph, const ig_node *node)
{
    ig_arena *arena = &model->arena;
    ig_check_node_count(arena, model->nodes.count + 1);
    ig_node *added = IG_COPY(arena, ig_node, node, 1);
    added->origin = (uint32_t)model->nodes.count;
    if (!node->name[0])
        added->name = ig_format(arena, "%.100s_%" PRIu32, node->type->name, added->origin);
    model->op_types.items[node->type->number]->uses++;
    added->uses = list_uses(arena, node);
    for (size_t i = 0; i < node->outputs.count; i++) {
        if (node->outputs.items[i] != IG_NO_VALUE)
            model->values.items[node->outputs.items[i]].producer = added;
    }
    IG_PUSH(arena, model->nodes, added);
    IG_PUSH(arena, graph->nodes, added);
}

enum { UNSEEN, WAITING, PLACED };

typedef struct visit {
    ig_node *node;
    size_t next_use;
} visit;

/* A depth-first search with its own stack. Nodes that are already in order keep it. */
static void sort_nodes(ig_model *model, ig_subgraph *graph)
{
    ig_arena *arena = &model->arena;
    uint32_t first = graph->nodes.items[0]->origin;
    uint8_t *states = IG_NEW(arena, uint8_t, model->nodes.count - first);
    IG_LIST(visit) stack = {0};
    ig_node_list sorted = {0};
    for (size_t i = 0; i < graph->nodes.count; i++) {
        if (states[graph->nodes.items[i]->origin - first] == UNSEEN)
            IG_PUSH(arena, stack, (visit){graph->nodes.items[i], 0});
        while (stack.count > 0) {
            visit *top = &stack.items[stack.count - 1];
            bool is_ready = top->next_use == top->node->uses.count;
            states[top->node->origin - first] = is_ready ? PLACED : WAITING;
            if (is_ready) {
                IG_PUSH(arena, sorted, top->node);
                stack.count--;
                continue;
            }
            ig_id id = top->node->uses.items[top->next_use++];
            const ig_node *producer = model->values.items[id].producer;
            if (id < graph->first_value || !producer || states[producer->origin - first] == PLACED)
                continue;
            if (states[producer->origin - first] == WAITING)
                ig_raise(arena, INGOT_INVALID_MODEL, "the graph has a cycle through %s '%s'",
                         producer->type->name, producer->name);
            IG_PUSH(arena, stack, (visit){model->nodes.items[producer->origin], 0});
        }
    }
    graph->nodes = sorted;
}

static void note_uses(ig_model *model, const ig_subgraph *graph, ig_ids ids, uint32_t user)
{
    for (size_t i = 0; i < ids.count; i++) {
        if (ids.items[i] >= graph->first_value)
            model->values.items[ids.items[i]].last_use = user;
    }
}

void ig_subgraph_finish(ig_model *model, ig_subgraph *graph)
{
    if (graph->nodes.count > 0)
        sort_nodes(model, graph);
    ig_id_list captures = {0};
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const ig_node *node = graph->nodes.items[i];
        note_uses(model, graph, node->uses, node->origin);
        append_ids(&model->arena, &captures, node->uses, graph->first_value);
    }
    note_uses(model, graph, graph->outputs, IG_USED_AS_OUTPUT);
    append_ids(&model->arena, &captures, graph->outputs, graph->first_value);
    graph->captures = (ig_ids){captures.items, captures.count};
}
