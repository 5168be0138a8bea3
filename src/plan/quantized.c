#include "plan/quantized.h"

#include "base/checked.h"
#include "graph/tensor.h"

enum {
    MAX_MAPS = 6, /* between the integers and the floats */
    WORD_NIBBLES = 8,
    /* A scale that serves this many weights costs nothing to keep in float32, and is the kind that
     * may be too small for float16. */
    MIN_WEIGHTS_FOR_EXACT_SCALE = 256
};

static const ig_value *beneath_views(const ig_value *v)
{
    while (ig_value_is_reindex(v))
        v = v->args[IG_VIEW_SOURCE];
    return v;
}

static bool widens_bytes(const ig_value *v)
{
    if (v->kind != IG_MAP || v->op != IG_OP_CAST)
        return false;
    const ig_value *source = beneath_views(v->args[0]);
    return (source->type == INGOT_INT8 || source->type == INGOT_UINT8) &&
           source->kind != IG_LITERAL && source->kind != IG_IOTA;
}

/* Whether `v` is such a map of at least `count` integers, within `maps` steps. */
static bool comes_from_bytes(const ig_value *v, int64_t count, int maps)
{
    v = beneath_views(v);
    if (v->kind != IG_MAP || !ig_op_is_cheap(v->op) || maps == 0)
        return false;
    if (widens_bytes(v))
        return beneath_views(v->args[0])->count >= count;
    bool found = false;
    for (int i = 0; i < v->arg_count; i++)
        found = found || comes_from_bytes(v->args[i], count, maps - 1);
    return found;
}

bool ig_is_quantized(const ig_value *v)
{
    return v->is_constant && ig_type_is_float(v->type) &&
           comes_from_bytes(v, ig_min(v->count, beneath_views(v)->count), MAX_MAPS);
}

typedef struct expansion {
    ig_graph *g;
    int64_t count, line;
    int64_t distinct; /* elements, which a broadcast makes fewer than `count` */
} expansion;

/* The maps that `v` is made of, down to what is stored. */
static ig_value *mark_expanded(ig_value *v)
{
    if (v->flags & (IG_VALUE_STORED | IG_VALUE_EXPANDED))
        return v;
    v->flags |= v->kind == IG_MAP ? IG_VALUE_EXPANDED : 0;
    for (int i = 0; i < v->arg_count; i++)
        mark_expanded(v->args[i]);
    return v;
}

static ig_value *stored(ig_value *v)
{
    v->flags |= IG_VALUE_STORED;
    return v;
}

/* Eight to a word, so that a vector of them is one load. */
static ig_value *store_nibbles(ig_graph *g, ig_value *nibbles)
{
    const ig_tensor *t =
        ig_wrap(g, nibbles, 2, (int64_t[]){nibbles->count / WORD_NIBBLES, WORD_NIBBLES}, NULL);
    const ig_index *shift =
        ig_index_affine(g->indices, ig_index_var(g->indices, 0, WORD_NIBBLES), 4, 0);
    const ig_tensor *shifts =
        ig_wrap(g, ig_value_iota(g, INGOT_UINT32, WORD_NIBBLES, shift), 1, t->shape + 1, NULL);
    t = ig_binary(g, IG_OP_SHL, ig_cast(g, t, INGOT_UINT32), shifts);
    ig_value *words = ig_flatten(g, ig_reduce(g, IG_OP_ADD, t, IG_BIT(1), false), NULL);
    return ig_value_nibbles(g, stored(words), nibbles->count);
}

static ig_value *store_lines(const expansion *x, ig_value *bytes, bool are_nibbles)
{
    ig_graph *g = x->g;
    int64_t lines = x->count / x->line, pitch = ig_round_up(x->line, WORD_NIBBLES);
    const ig_tensor *t = ig_pad(g, ig_wrap(g, bytes, 2, (int64_t[]){lines, x->line}, NULL),
                                (int64_t[]){0, 0}, (int64_t[]){0, pitch - x->line}, NULL);
    ig_value *padded = ig_flatten(g, t, NULL);
    t = ig_wrap(g, are_nibbles ? store_nibbles(g, padded) : stored(padded), 2, t->shape, NULL);
    return ig_flatten(g, ig_slice(g, t, 1, 0, 1, x->line), NULL);
}

static ig_value *add_number(ig_graph *g, ig_op op, ig_value *v, int64_t number)
{
    ig_value *literal = ig_value_literal(g, v->type, v->count, (ig_scalar){.integer = number});
    return number ? ig_value_map(g, op, v->type, v, literal, NULL) : v;
}

/* The integers at `index`, as int32. They are stored without a sign, which is quicker to undo. */
static ig_value *read_integers(const expansion *x, ig_value *v, const ig_index *index)
{
    ig_graph *g = x->g;
    for (; ig_value_is_reindex(v); v = v->args[IG_VIEW_SOURCE])
        index = ig_index_at(g->indices, v->view.index, index);
    bool are_nibbles = v->flags & IG_VALUE_NIBBLES;
    int64_t bias = v->type == INGOT_UINT8 ? 0 : are_nibbles ? 8 : 128;
    ig_value *bytes =
        add_number(g, IG_OP_ADD, ig_value_map(g, IG_OP_CAST, INGOT_UINT8, v, NULL, NULL), bias);
    bytes = v->count >= x->count
                ? store_lines(x, ig_value_reindex(g, bytes, x->count, index), are_nibbles)
                : ig_value_reindex(g, stored(bytes), x->count, index);
    return add_number(g, IG_OP_SUB, ig_value_map(g, IG_OP_CAST, INGOT_INT32, bytes, NULL, NULL),
                      bias);
}

/* Moves the views beneath the maps, so that the integers are stored in the order of reading. */
static ig_value *expand(const expansion *x, ig_value *v, const ig_index *index, int maps)
{
    ig_graph *g = x->g;
    for (; ig_value_is_reindex(v); v = v->args[IG_VIEW_SOURCE])
        index = ig_index_at(g->indices, v->view.index, index);
    if (widens_bytes(v))
        return ig_value_map(g, IG_OP_CAST, v->type, read_integers(x, v->args[0], index), NULL,
                            NULL);
    if (v->kind != IG_MAP || v->count < x->distinct || maps == 0) {
        if (v->count <= x->distinct / MIN_WEIGHTS_FOR_EXACT_SCALE)
            v->flags |= IG_VALUE_FULL_PRECISION;
        return ig_value_reindex(g, stored(v), x->count, index);
    }
    ig_value *args[3] = {0};
    for (int i = 0; i < v->arg_count; i++)
        args[i] = expand(x, v->args[i], index, maps - 1);
    return ig_value_map(g, v->op, v->type, args[0], args[1], args[2]);
}

ig_value *ig_expand_quantized(ig_graph *g, ig_value *v, int64_t line)
{
    expansion x = {g, v->count, line, ig_min(v->count, beneath_views(v)->count)};
    return mark_expanded(expand(&x, v, ig_index_var(g->indices, 0, v->count), MAX_MAPS));
}

bool ig_is_expanded(const ig_value *v)
{
    while (v->kind == IG_VIEW && !(v->flags & IG_VALUE_STORED))
        v = v->args[IG_VIEW_SOURCE];
    return (v->flags & (IG_VALUE_EXPANDED | IG_VALUE_STORED)) == IG_VALUE_EXPANDED;
}
