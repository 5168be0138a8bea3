/* Joins linear layers that read the same input, such as the Q, K and V projections, into one wider
 * matmul. Each layer's result becomes a slice of it. */
#include "ops/compose.h"
#include "plan/padding.h"
#include "plan/quantized.h"

enum {
    MAX_SIBLINGS = 8,
    MAX_STEPS = 6,
    COLUMN_ALIGNMENT = 8 /* slices must keep their vector loads */
};

typedef struct layer {
    const ig_value *matmul;
    const ig_value *bias; /* one for each column, or a literal, or null */
    /* In place of that for bytes: the maps that make floats of the sums, the last one first. */
    const ig_value *steps[MAX_STEPS];
    int step_count;
    uint32_t origin; /* of its result */
    int64_t first_column;
    struct family *family;
} layer;

typedef struct family {
    layer *layers[MAX_SIBLINGS];
    int count;
    int64_t columns;
    const ig_tensor *joined;
} family;

/* If the constant `v` is the same in every row of `matmul`, one row of it. */
static const ig_value *as_bias(ig_index_pool *pool, const ig_value *v, const ig_value *matmul)
{
    int64_t columns = matmul->extents.n;
    if (!v->is_constant)
        return NULL;
    if (v->kind == IG_LITERAL || v->count == columns)
        return v;
    bool repeats_row =
        ig_value_is_reindex(v) && v->args[IG_VIEW_SOURCE]->count == columns &&
        v->view.index == ig_index_mod(pool, ig_index_var(pool, 0, v->count), columns);
    return repeats_row ? v->args[IG_VIEW_SOURCE] : NULL;
}

static bool is_layer(const ig_value *v)
{
    return v->kind == IG_MATMUL && !v->is_constant && v->args[1]->is_constant &&
           !ig_block_is_set(v->block) && v->extents.batch == 1 &&
           v->extents.n % COLUMN_ALIGNMENT == 0;
}

/* For each value: whether it is an output or feeds a map. Its matmul would fuse that as an
 * epilogue, which it cannot do for a slice. That saves nothing if a view of the value is read too,
 * as in a rotary embedding, since a later kernel must then put the two together. */
static const bool *find_epilogues(const ig_region *region)
{
    ig_value_list values = region->g->values;
    bool *has_epilogue = IG_COPY(region->arena, bool, region->is_root, values.count);
    bool *has_view = IG_NEW(region->arena, bool, values.count);
    for (size_t id = values.count; id-- > 0;) {
        const ig_value *v = values.items[id];
        has_epilogue[id] &= region->is_root[id] || region->users[id] == 1 || !has_view[id];
        if (v->kind == IG_VIEW && region->users[id])
            has_view[v->args[IG_VIEW_SOURCE]->id] = true;
        bool passes_on =
            ig_value_is_reindex(v) && v->count == v->args[0]->count && has_epilogue[id];
        for (int i = 0; i < v->arg_count && region->users[id]; i++)
            has_epilogue[v->args[i]->id] |= v->kind == IG_MAP || passes_on;
    }
    return has_epilogue;
}

/* Which operand of a step comes from the matmul. */
static int side_of_sums(const ig_value *step)
{
    return step->arg_count == 2 && step->args[0]->is_constant;
}

/* A matmul of bytes, if `v` is made from it by casts, and by maps with a number for each column. */
static layer describe_byte_layer(const ig_region *region, const ig_value *v)
{
    layer l = {0};
    for (; v->kind == IG_MAP && v->arg_count <= 2 && l.step_count < MAX_STEPS;) {
        l.steps[l.step_count++] = v;
        v = v->args[side_of_sums(v)];
        if (region->users[v->id] != 1)
            return (layer){0};
    }
    bool fits = is_layer(v) && ig_is_byte(v->args[0]->type);
    for (int i = 0; i < l.step_count && fits; i++) {
        const ig_value *step = l.steps[i];
        fits = step->op == IG_OP_CAST ||
               (step->arg_count == 2 && !ig_op_gives_bool(step->op) &&
                as_bias(region->g->indices, step->args[!side_of_sums(step)], v));
    }
    l.matmul = fits ? v : NULL;
    return l;
}

/* The layer whose result is `v`, if it is one. */
static layer describe_layer(const ig_region *region, const ig_value *v)
{
    layer of_bytes = describe_byte_layer(region, v);
    if (of_bytes.matmul)
        return of_bytes;
    if (is_layer(v))
        return (layer){.matmul = v};
    for (int side = 0; side < 2 && ig_is_map(v, IG_OP_ADD); side++) {
        const ig_value *matmul = v->args[side];
        if (!is_layer(matmul) || region->users[matmul->id] != 1)
            continue;
        const ig_value *bias = as_bias(region->g->indices, v->args[1 - side], matmul);
        return (layer){.matmul = bias ? matmul : NULL, .bias = bias};
    }
    return (layer){0};
}

/* As [N, K]. Null if they are quantised in different ways. */
static const ig_tensor *join_weights(ig_rewrite *rewrite, const family *f)
{
    ig_graph *g = rewrite->g;
    const int64_t k = f->layers[0]->matmul->extents.k;
    ig_value *values[MAX_SIBLINGS] = {0};
    const ig_tensor *tensors[MAX_SIBLINGS];
    for (int i = 0; i < f->count; i++) {
        const ig_value *matmul = f->layers[i]->matmul;
        values[i] = rewrite->moved[matmul->args[1]->id];
        tensors[i] = ig_wrap(g, values[i], IG_SHAPE(matmul->extents.n, k), NULL);
    }
    if (!ig_is_quantized(f->layers[0]->matmul->args[1]))
        return ig_concat(g, tensors, (size_t)f->count, 0);
    ig_value *joined = ig_join_quantized(g, values, (size_t)f->count, k);
    return joined ? ig_wrap(g, joined, IG_SHAPE(f->columns, k), NULL) : NULL;
}

/* The layers' operands of one step, or else their biases, side by side. */
static const ig_tensor *join_rows(ig_rewrite *rewrite, const family *f, int step, ingot_type type)
{
    ig_graph *g = rewrite->g;
    const ig_tensor *rows[MAX_SIBLINGS];
    for (int i = 0; i < f->count; i++) {
        const layer *l = f->layers[i];
        const ig_value *own = l->bias, *map = step < 0 ? NULL : l->steps[step];
        if (map)
            own = as_bias(g->indices, map->args[!side_of_sums(map)], l->matmul);
        int64_t shape[] = {l->matmul->extents.n};
        ig_value *row = own ? rewrite->moved[own->id] : NULL;
        if (!row || row->kind == IG_LITERAL) /* adding -0 changes nothing, not even a zero */
            row =
                ig_value_literal(g, type, shape[0], row ? row->literal : (ig_scalar){.real = -0.0});
        rows[i] = ig_wrap(g, row, 1, shape, NULL);
    }
    const ig_tensor *joined = ig_concat(g, rows, (size_t)f->count, 0);
    joined->value->flags |= IG_VALUE_STORED | (step < 0 ? 0 : IG_VALUE_FULL_PRECISION);
    return joined;
}

static const ig_tensor *repeat_steps(ig_rewrite *rewrite, const family *f, const ig_tensor *t)
{
    ig_graph *g = rewrite->g;
    for (int i = f->layers[0]->step_count; i-- > 0;) {
        const ig_value *step = f->layers[0]->steps[i];
        const ig_tensor *row = step->op == IG_OP_CAST ? NULL : join_rows(rewrite, f, i, step->type);
        t = !row                 ? ig_cast(g, t, step->type)
            : side_of_sums(step) ? ig_binary(g, step->op, row, t)
                                 : ig_binary(g, step->op, t, row);
        t->value->flags |= step->flags & IG_VALUE_FULL_PRECISION;
    }
    return t;
}

static const ig_tensor *join(ig_rewrite *rewrite, const family *f)
{
    ig_graph *g = rewrite->g;
    const ig_value *first = f->layers[0]->matmul;
    const ig_tensor *weights = join_weights(rewrite, f);
    if (!weights)
        return NULL;
    uint32_t *origins = IG_NEW(g->arena, uint32_t, 2 * f->count), *origin = origins;
    bool has_bias = false;
    for (int i = 0; i < f->count; i++) {
        const layer *l = f->layers[i];
        has_bias |= l->bias != NULL;
        *origin++ = l->matmul->origin;
        *origin++ = l->origin;
    }
    ig_extents e = first->extents;
    e.n = f->columns;
    ig_value *sums = ig_value_matmul(g, rewrite->moved[first->args[0]->id],
                                     ig_flatten(g, weights, NULL), e, first->block);
    const ig_tensor *matmul = ig_wrap(g, sums, IG_SHAPE(e.m, e.n), NULL);
    matmul->value->more_origins = origins;
    matmul->value->more_origin_count = 2 * f->count;
    matmul = has_bias ? ig_binary(g, IG_OP_ADD, matmul, join_rows(rewrite, f, -1, first->type))
                      : repeat_steps(rewrite, f, matmul);
    const ig_padding *padding =
        ig_padding_of_rows(g, first->padding, first->extents.n, f->columns, matmul->value->count);
    return ig_wrap(g, ig_with_padding(g, matmul->value, padding), 2, matmul->sizes, matmul->order);
}

static ig_value *slice_joined(ig_rewrite *rewrite, const ig_value *v)
{
    const layer *l = ((layer **)rewrite->context)[v->id];
    if (!l || l->family->count < 2)
        return NULL;
    rewrite->g->origin = l->matmul->origin;
    if (!l->family->joined)
        l->family->joined = join(rewrite, l->family);
    rewrite->g->origin = IG_NO_ORIGIN;
    if (!l->family->joined) {
        rewrite->g->origin = v->origin;
        l->family->count = 1;
        return NULL;
    }
    int64_t columns = l->matmul->extents.n;
    return ig_flatten(
        rewrite->g, ig_slice(rewrite->g, l->family->joined, 1, l->first_column, 1, columns), NULL);
}

void ig_join_siblings(ig_region *region)
{
    ig_arena *arena = region->arena;
    ig_value_list values = region->g->values;
    const bool *has_epilogue = find_epilogues(region);
    layer **layers = IG_NEW(arena, layer *, values.count);
    ig_table families = {0};
    bool has_siblings = false;
    for (size_t id = 0; id < values.count; id++) {
        layer l = describe_layer(region, values.items[id]);
        if (!l.matmul || !region->users[id] || has_epilogue[id])
            continue;
        /* The CPU packs quantised weights in another way, and has no launches to save. */
        bool is_quantized = ig_is_quantized(l.matmul->args[1]);
        if ((is_quantized || l.step_count > 0) && region->options->limits->is_cpu)
            continue;
        ig_extents e = l.matmul->extents;
        ig_key key =
            IG_KEY(l.matmul->args[0]->id, (uint64_t)e.m, is_quantized, l.matmul->args[1]->type);
        for (int i = 0; i < l.step_count; i++)
            key = IG_KEY(key.low, key.high, l.steps[i]->op, l.steps[i]->type,
                         (uint64_t)side_of_sums(l.steps[i]));
        for (int i = 0; l.matmul->padding && i < l.matmul->padding->axis_count; i++)
            key = ig_key_join(key, ig_size_key(l.matmul->padding->axes[i].size));
        l.family = ig_table_get(&families, key);
        if (!l.family || l.family->count == MAX_SIBLINGS ||
            l.family->columns + e.n > IG_MAX_ELEMENTS / (e.m + e.k)) {
            l.family = IG_NEW(arena, family, 1);
            ig_table_put(arena, &families, key, l.family);
        }
        l.origin = values.items[id]->origin;
        l.first_column = l.family->columns;
        l.family->columns += e.n;
        l.family->layers[l.family->count++] = layers[id] = IG_COPY(arena, layer, &l, 1);
        has_siblings |= l.family->count > 1;
    }
    if (has_siblings)
        ig_region_rewrite(region, slice_joined, layers);
}
