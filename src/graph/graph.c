/* Constructors of primitive values. They simplify, fold small constants, and intern their results,
 * so that equal computations are one value (common subexpression elimination). */
#include "graph/graph.h"

#include <assert.h>
#include <string.h>

#include "base/checked.h"
#include "graph/loop.h"
#include "graph/recurrence.h"
#include "graph/small_values.h"

enum {
    /* A view composes with a view or an iota beneath it while the index stays this simple. Without
     * a bound it could double with each view, and so would the time to evaluate it. */
    MAX_COMPOSED_SIZE = 48
};

ig_graph *ig_graph_create(ig_arena *arena, ig_index_pool *indices)
{
    ig_graph *g = IG_NEW(arena, ig_graph, 1);
    *g = (ig_graph){.arena = arena, .indices = indices, .origin = IG_NO_ORIGIN};
    if (!indices) {
        g->indices = IG_NEW(arena, ig_index_pool, 1);
        g->indices->arena = arena;
    }
    return g;
}

/* ---- Interning ---- */

static ig_key view_key(const ig_view *view, int index_count)
{
    ig_key key = IG_KEY(view->index->key.low, view->index->key.high, view->wraps, view->trusted);
    for (int i = 0; i < view->guard_count; i++) {
        ig_guard guard = view->guards[i];
        key = IG_KEY(key.low, key.high, guard.index->key.low, guard.index->key.high,
                     (uint64_t)guard.limit);
    }
    for (int i = 0; i < index_count; i++)
        key = ig_key_join(key, ig_size_key(view->extents[i]));
    return key;
}

static ig_key sizes_key(const ig_size *sizes, int64_t count)
{
    ig_key key = {0};
    for (int64_t i = 0; i < count; i++)
        key = ig_key_join(key, ig_size_key(sizes[i]));
    return key;
}

static ig_key padding_key(const ig_padding *padding, ig_key key)
{
    for (int i = 0; i < padding->axis_count; i++) {
        ig_key size = ig_size_key(padding->axes[i].size);
        key = IG_KEY(key.low, key.high, size.low, size.high, (uint64_t)padding->axes[i].stride);
    }
    return key;
}

static ig_key placing_key(const ig_placing *placing, int index_count)
{
    ig_view view = {
        .index = placing->address, .extents = placing->extents, .wraps = placing->wraps};
    ig_key key = view_key(&view, index_count);
    return ig_key_join(IG_KEY(key.low, key.high, placing->is_distinct),
                       ig_key_of(placing->sizes, sizeof placing->sizes));
}

/* The key of the fields that only this kind of value has. IG_DATA gets its key when it is made. */
static ig_key detail_key(const ig_value *v)
{
    switch (v->kind) {
    case IG_INPUT:
    case IG_SCORE:
    case IG_LOOP_STATE:
        return (ig_key){v->slot, 0};
    case IG_LITERAL:
        return (ig_key){(uint64_t)v->literal.integer, 0};
    case IG_IOTA:
        return v->index->key;
    case IG_SIZES:
        return sizes_key(v->sizes.items, v->sizes.count);
    case IG_VIEW:
        return view_key(&v->view, v->arg_count - IG_VIEW_INDICES);
    case IG_SCATTER:
        return placing_key(&v->placing, v->arg_count - IG_SCATTER_INDICES);
    case IG_HOST:
        return ig_key_join(ig_key_of_text(v->step->name),
                           ig_key_of(v->step->sizes, sizeof v->step->sizes));
    case IG_LOOP:
        return v->loop->key;
    case IG_RECURRENCE:
        return ig_recurrence_key(v->recurrence);
    case IG_SCAN:
    case IG_SORT:
    case IG_FFT:
    case IG_SUPPRESS:
    case IG_REDUCE:
    case IG_MATMUL:
    case IG_ATTENTION:
        return ig_key_join(ig_key_of(&v->extents, sizeof v->extents),
                           ig_key_of(&v->block, sizeof v->block));
    default:
        return (ig_key){0};
    }
}

/* Whether it depends on the symbols other than through its operands. */
static bool reads_symbols(const ig_value *v)
{
    bool is_view = v->kind == IG_VIEW, reads = v->kind == IG_SIZES;
    int count = is_view                 ? v->arg_count - IG_VIEW_INDICES
                : v->kind == IG_SCATTER ? v->arg_count - IG_SCATTER_INDICES
                                        : 0;
    for (int i = 0; i < count; i++)
        reads |= (is_view ? v->view.extents : v->placing.extents)[i].formula != NULL;
    return reads;
}

static bool is_constant(const ig_value *v, ig_value *const *args)
{
    bool holds = v->kind != IG_INPUT && v->kind != IG_SCORE && v->kind != IG_LOOP &&
                 !(v->flags & IG_VALUE_EACH_RUN);
    for (int i = 0; i < v->arg_count; i++)
        holds &= args[i]->is_constant;
    return holds && !reads_symbols(v);
}

static ig_value *intern_as(ig_graph *g, const ig_value *prototype, ig_value *const *args,
                           ig_key key)
{
    ig_value *v = ig_table_get(&g->interned, key);
    if (v) {
        v->flags |= prototype->flags;
        return v;
    }
    v = IG_COPY(g->arena, ig_value, prototype, 1);
    v->args = IG_COPY(g->arena, ig_value *, args, v->arg_count);
    v->id = g->values.count;
    v->origin = g->origin;
    v->key = key;
    v->is_constant = is_constant(prototype, args);
    v->loop_depth = v->kind == IG_INPUT ? v->loop_depth : 0;
    v->last_anchor = ig_value_is_anchor(v) ? v->id + 1 : 0;
    for (int i = 0; i < prototype->arg_count; i++) {
        v->loop_depth = (uint8_t)ig_max(v->loop_depth, args[i]->loop_depth);
        v->last_anchor = (size_t)ig_max((int64_t)v->last_anchor, (int64_t)args[i]->last_anchor);
    }
    IG_PUSH(g->arena, g->values, v);
    ig_table_put(g->arena, &g->interned, key, v);
    return v;
}

static ig_value *intern_with(ig_graph *g, const ig_value *prototype, ig_value *const *args,
                             ig_key detail)
{
    /* The other flags are hints that do not change the elements, so they stay out of the key. */
    uint32_t flags = prototype->flags & (IG_VALUE_ZERO_NAN_ROWS | IG_VALUE_ZERO_HIDDEN_ROWS |
                                         IG_VALUE_PARTIAL | IG_VALUE_HALF | IG_VALUE_EACH_RUN);
    /* Every new shape hashes every value several times, so the usual operands share one hash. */
    ig_key parts[6] = {
        {(uint64_t)prototype->kind << 32 | prototype->type, (uint64_t)prototype->op << 32 | flags},
        {(uint64_t)prototype->count, (uint64_t)prototype->arg_count},
        detail};
    size_t count = 3;
    int i = 0;
    while (i < prototype->arg_count && count < IG_COUNT(parts))
        parts[count++] = args[i++]->key;
    ig_key key = ig_key_of(parts, count * sizeof *parts);
    for (; i < prototype->arg_count; i++)
        key = ig_key_join(key, args[i]->key);
    return intern_as(g, prototype, args, key);
}

static ig_value *intern(ig_graph *g, const ig_value *prototype, ig_value *const *args)
{
    ig_value padded;
    if (g->padding && !prototype->padding && g->padding->count == prototype->count &&
        prototype->arg_count > 0 && !is_constant(prototype, args)) {
        padded = *prototype;
        padded.padding = g->padding;
        prototype = &padded;
    }
    assert(!prototype->padding || prototype->padding->count == prototype->count);
    ig_key key = detail_key(prototype);
    if (prototype->key_count.formula)
        key = ig_key_join(key, ig_size_key(prototype->key_count));
    return intern_with(g, prototype, args,
                       prototype->padding ? padding_key(prototype->padding, key) : key);
}

ig_value *ig_value_like(ig_graph *g, const ig_value *prototype, ig_value *const *args)
{
    return prototype->kind == IG_DATA ? intern_as(g, prototype, args, prototype->key)
                                      : intern(g, prototype, args);
}

/* ---- Leaves ---- */

ig_value *ig_value_input(ig_graph *g, ingot_type type, int64_t count, size_t slot)
{
    return intern(g, &(ig_value){.kind = IG_INPUT, .type = type, .count = count, .slot = slot},
                  NULL);
}

ig_value *ig_value_literal(ig_graph *g, ingot_type type, int64_t count, ig_scalar literal)
{
    return intern(
        g, &(ig_value){.kind = IG_LITERAL, .type = type, .count = count, .literal = literal}, NULL);
}

static ig_value *zeros(ig_graph *g, ingot_type type, int64_t count)
{
    return ig_value_literal(g, type, count, (ig_scalar){0});
}

ig_value *ig_value_data(ig_graph *g, ingot_type type, int64_t count, const void *data)
{
    size_t size = ingot_type_size(type), bytes = (size_t)count * size;
    if (count == 0)
        return zeros(g, type, 0);
    if (memcmp(data, (const char *)data + size, bytes - size) == 0)
        return ig_value_literal(g, type, count, ig_scalar_load(type, data, 0));
    ig_value prototype = {
        .kind = IG_DATA, .type = type, .count = count, .data = ig_copy(g->arena, data, bytes, 1)};
    return intern_with(g, &prototype, NULL, ig_key_of(data, bytes));
}

ig_value *ig_value_weights(ig_graph *g, ingot_type type, int64_t count, const void *data,
                           ig_source *file)
{
    if (count <= 1) {
        ig_source_keep(g->arena, file, data, (size_t)count * ingot_type_size(type), NULL);
        return ig_value_data(g, type, count, data);
    }
    ig_value prototype = {.kind = IG_DATA,
                          .type = type,
                          .count = count,
                          .flags = IG_VALUE_MAPPED,
                          .data = data,
                          .file = file};
    return intern_with(g, &prototype, NULL, (ig_key){(uintptr_t)data, 0});
}

ig_value *ig_value_iota(ig_graph *g, ingot_type type, int64_t count, const ig_index *index)
{
    if (index->count == 0)
        return ig_value_literal(
            g, type, count,
            ig_scalar_cast(INGOT_INT64, type, (ig_scalar){.integer = index->offset}));
    return intern(g, &(ig_value){.kind = IG_IOTA, .type = type, .count = count, .index = index},
                  NULL);
}

ig_value *ig_value_sizes(ig_graph *g, ingot_type type, int64_t count, const ig_size *sizes,
                         int64_t size_count)
{
    bool is_fixed = true, is_repeated = true;
    for (int64_t i = 0; i < size_count; i++) {
        is_fixed &= !sizes[i].formula;
        is_repeated &= sizes[i].formula == sizes[0].formula && sizes[i].bound == sizes[0].bound;
    }
    if (count == 0 || (is_fixed && size_count < count))
        return count == 0 ? zeros(g, type, 0) : ig_value_literal(g, type, count, sizes[0].scalar);
    if (is_fixed) {
        void *data = ig_alloc(g->arena, (size_t)count, ingot_type_size(type));
        for (int64_t i = 0; i < count; i++)
            ig_scalar_store(type, data, i, sizes[i].scalar);
        return ig_value_data(g, type, count, data);
    }
    size_count = is_repeated ? 1 : size_count;
    ig_value prototype = {.kind = IG_SIZES,
                          .type = type,
                          .count = count,
                          .sizes = {IG_COPY(g->arena, ig_size, sizes, size_count), size_count}};
    return intern(g, &prototype, NULL);
}

/* Interns a map or a view, unless it can be folded. */
static ig_value *fold_or_intern(ig_graph *g, const ig_value *prototype, ig_value *const *args)
{
    ig_value *folded =
        prototype->count == 0 ? zeros(g, prototype->type, 0) : ig_fold_small(g, prototype, args);
    return folded ? folded : intern(g, prototype, args);
}

/* ---- Maps ---- */

static bool is_number(const ig_value *v, int number)
{
    if (!v || v->kind != IG_LITERAL)
        return false;
    return ig_type_is_float(v->type) ? v->literal.real == number : v->literal.integer == number;
}

/* The least and the greatest element of a literal or an iota of int64. False for other values. */
static bool find_range(const ig_value *v, int64_t range[2])
{
    if (v->type != INGOT_INT64 || (v->kind != IG_LITERAL && v->kind != IG_IOTA))
        return false;
    range[0] = v->kind == IG_IOTA ? v->index->min : v->literal.integer;
    range[1] = v->kind == IG_IOTA ? v->index->max : v->literal.integer;
    return true;
}

/* Identities that hold for every operand, NaNs and infinities too. */
static ig_value *simplify_map(ig_graph *g, ig_op op, ingot_type type, ig_value *a, ig_value *b,
                              ig_value *c)
{
    if (op == IG_OP_WHERE && (a->kind == IG_LITERAL || b == c))
        return is_number(a, 0) ? c : b;
    int64_t left[2], right[2];
    if (op == IG_OP_LE && find_range(a, left) && find_range(b, right) && left[1] <= right[0])
        return ig_value_literal(g, type, a->count, (ig_scalar){.integer = 1});
    if (op == IG_OP_CAST && a->type == type)
        return a;
    if ((op == IG_OP_MUL || op == IG_OP_DIV || op == IG_OP_POW) && is_number(b, 1))
        return a;
    if (op == IG_OP_MUL && is_number(a, 1))
        return b;
    if (op == IG_OP_POW && is_number(b, 2))
        return ig_value_map(g, IG_OP_MUL, type, a, a, NULL);
    if (op == IG_OP_POW && is_number(b, 3) && !a->is_constant)
        return ig_value_map(g, IG_OP_MUL, type, ig_value_map(g, IG_OP_MUL, type, a, a, NULL), a,
                            NULL);
    return NULL;
}

ig_value *ig_value_map(ig_graph *g, ig_op op, ingot_type type, ig_value *a, ig_value *b,
                       ig_value *c)
{
    assert(a);
    ig_value *simpler = simplify_map(g, op, type, a, b, c);
    if (simpler)
        return simpler;
    ig_value prototype = {
        .kind = IG_MAP, .type = type, .count = a->count, .op = op, .arg_count = ig_op_arity(op)};
    return fold_or_intern(g, &prototype, (ig_value *[]){a, b, c});
}

ig_value *ig_stored_copy(ig_graph *g, ig_value *v)
{
    ig_value copy = {.kind = IG_MAP,
                     .type = v->type,
                     .count = v->count,
                     .op = IG_OP_CAST,
                     .flags = IG_VALUE_STORED,
                     .padding = v->padding,
                     .arg_count = 1};
    return ig_value_like(g, &copy, &v);
}

/* ---- Views ---- */

ig_value *ig_value_reindex(ig_graph *g, ig_value *source, int64_t count, const ig_index *index)
{
    return ig_value_view(g, source, NULL, count, (ig_view){.index = index}, NULL, 0);
}

/* Drops the guards that always hold. False if one never does. */
static bool simplify_guards(ig_graph *g, ig_view *view)
{
    ig_guard *kept = IG_NEW(g->arena, ig_guard, view->guard_count);
    int count = 0;
    for (int i = 0; i < view->guard_count; i++) {
        ig_guard guard = ig_guard_make(g->indices, view->guards[i].index, view->guards[i].limit);
        if (ig_guard_never(guard))
            return false;
        if (!ig_guard_always(guard))
            kept[count++] = guard;
    }
    view->guards = kept;
    view->guard_count = count;
    return true;
}

/* inner(outer), or null if that expression would be too large. */
static const ig_index *compose(ig_graph *g, const ig_index *inner, const ig_index *outer)
{
    const ig_index *composed = ig_index_at(g->indices, inner, outer);
    return composed->size <= MAX_COMPOSED_SIZE ? composed : NULL;
}

ig_value *ig_value_view(ig_graph *g, ig_value *source, ig_value *otherwise, int64_t count,
                        ig_view view, ig_value *const *indices, int index_count)
{
    assert(index_count < IG_MAX_VARS);
    if (count == 0)
        return zeros(g, source->type, 0);
    if (!simplify_guards(g, &view))
        return otherwise ? otherwise : zeros(g, source->type, count);
    if (ig_value_is_reindex(source) && !(source->flags & IG_VALUE_STORED)) {
        const ig_index *composed = compose(g, source->view.index, view.index);
        if (composed) {
            view.index = composed;
            source = source->args[IG_VIEW_SOURCE];
        }
    }
    if (view.guard_count == 0 && index_count == 0) {
        if (source->kind == IG_LITERAL)
            return ig_value_literal(g, source->type, count, source->literal);
        if (ig_value_is_one_size(source))
            return ig_value_sizes(g, source->type, count, source->sizes.items, 1);
        const ig_index *composed =
            source->kind == IG_IOTA ? compose(g, source->index, view.index) : NULL;
        if (composed)
            return ig_value_iota(g, source->type, count, composed);
        if (count == source->count && view.index == ig_index_var(g->indices, 0, count))
            return source;
    }
    ig_value *args[IG_VIEW_INDICES + IG_MAX_VARS] = {source, otherwise};
    if (!otherwise || view.guard_count == 0)
        args[IG_VIEW_OTHERWISE] = zeros(g, source->type, count);
    for (int i = 0; i < index_count; i++)
        args[IG_VIEW_INDICES + i] = indices[i];
    view.extents = IG_COPY(g->arena, ig_size, view.extents, index_count);
    ig_value prototype = {.kind = IG_VIEW,
                          .type = source->type,
                          .count = count,
                          .arg_count = IG_VIEW_INDICES + index_count,
                          .view = view};
    return fold_or_intern(g, &prototype, args);
}

const ig_index *ig_padded_coordinate(ig_index_pool *pool, ig_padded_axis axis,
                                     const ig_index *position)
{
    return ig_index_mod(pool, ig_index_div(pool, position, axis.stride), axis.size.bound);
}

/* A guard's limit is a number, so each has the amount of padding added to its index instead. */
ig_value *ig_value_hide_padding(ig_graph *g, ig_value *v, const ig_padding *padding, ig_scalar fill)
{
    if (!padding || (v->kind == IG_LITERAL && v->literal.integer == fill.integer))
        return v;
    ig_index_pool *pool = g->indices;
    int count = padding->axis_count;
    ig_guard *guards = IG_NEW(g->arena, ig_guard, count);
    ig_size *extents = IG_NEW(g->arena, ig_size, count);
    ig_value **amounts = IG_NEW(g->arena, ig_value *, count);
    ig_view view = {.index = ig_index_var(pool, 0, v->count),
                    .guards = guards,
                    .guard_count = count,
                    .extents = extents,
                    .trusted = IG_BIT(count) - 1};
    for (int i = 0; i < count; i++) {
        ig_padded_axis axis = padding->axes[i];
        ig_size amount = ig_size_sub(axis.size.bound, axis.size);
        amounts[i] = ig_value_sizes(g, INGOT_INT32, v->count, &amount, 1);
        extents[i] = ig_fixed_size(axis.size.bound);
        const ig_index *own = ig_padded_coordinate(pool, axis, view.index);
        guards[i] =
            (ig_guard){ig_index_mad(pool, ig_index_var(pool, 1 + i, axis.size.bound), 1, own),
                       axis.size.bound};
    }
    ig_value *hidden = ig_value_view(g, v, ig_value_literal(g, v->type, v->count, fill), v->count,
                                     view, amounts, count);
    hidden->flags |= hidden->kind == IG_VIEW ? IG_VALUE_HIDES_PADDING : 0;
    return hidden;
}

/* ---- Anchors ---- */

/* The operand of a reduction or a matmul may be a window that is never stored, so no other check
 * limits K. Kernels count it in 32 bits. */
static void check_k(ig_graph *g, int64_t k)
{
    if (k > IG_MAX_ELEMENTS)
        ig_raise(g->arena, INGOT_LIMIT_EXCEEDED,
                 "a window of %" PRId64 " elements is past the limit of %" PRId64 " elements", k,
                 IG_MAX_ELEMENTS);
}

ig_value *ig_value_reduce(ig_graph *g, ig_op op, ig_value *source, int64_t m, int64_t k)
{
    if (m == 0 || k == 0)
        return ig_value_literal(g, source->type, m, ig_scalar_identity(op, source->type));
    if (k == 1)
        return source;
    ig_value *of_sizes = ig_reduce_sizes(g, op, source, m, k);
    if (of_sizes)
        return of_sizes;
    check_k(g, k);
    ig_extents extents = {.batch = 1, .m = m, .n = 1, .k = k, .keys = 1};
    ig_value prototype = {.kind = IG_REDUCE,
                          .type = source->type,
                          .count = m,
                          .op = op,
                          .arg_count = 1,
                          .extents = extents};
    return intern(g, &prototype, &source);
}

ig_value *ig_value_scatter(ig_graph *g, ig_op op, ig_value *const *args, int arg_count,
                           ig_placing placing)
{
    const ig_value *base = args[IG_SCATTER_BASE];
    placing.extents = IG_COPY(g->arena, ig_size, placing.extents, arg_count - IG_SCATTER_INDICES);
    ig_value prototype = {.kind = IG_SCATTER,
                          .type = base->type,
                          .count = base->count,
                          .op = op,
                          .flags = base->flags & IG_VALUE_HALF,
                          .arg_count = arg_count,
                          .placing = placing};
    return intern(g, &prototype, args);
}

ig_value *ig_value_scan(ig_graph *g, ig_op op, ig_value *source, ig_value *keys, ig_extents e)
{
    if (source->count == 0 || e.k == 1)
        return source;
    e.batch = e.keys = 1;
    ig_value prototype = {.kind = IG_SCAN,
                          .type = source->type,
                          .count = source->count,
                          .op = op,
                          .arg_count = 2,
                          .extents = e};
    return intern(g, &prototype,
                  (ig_value *[]){source, keys ? keys : zeros(g, INGOT_INT32, e.m * e.k)});
}

ig_value *ig_value_sort(ig_graph *g, ig_op op, ig_value *source, ig_extents e)
{
    int64_t count = e.m * e.n;
    if (count == 0 || e.k == 1)
        return zeros(g, INGOT_INT32, count);
    e.batch = e.keys = 1;
    ig_value prototype = {.kind = IG_SORT,
                          .type = INGOT_INT32,
                          .count = count,
                          .op = op,
                          .arg_count = 1,
                          .extents = e};
    return intern(g, &prototype, &source);
}

ig_value *ig_value_host(ig_graph *g, const ig_host_step *step, ingot_type type, int64_t count,
                        ig_value *const *args, int arg_count)
{
    ig_value prototype = {.kind = IG_HOST,
                          .type = type,
                          .count = count,
                          .arg_count = arg_count,
                          .step = IG_COPY(g->arena, ig_host_step, step, 1)};
    return intern(g, &prototype, args);
}

ig_value *ig_value_matmul(ig_graph *g, ig_value *a, ig_value *b, ig_extents extents,
                          ig_work_block block)
{
    int64_t count = ig_checked_mul(g->arena, extents.batch, extents.m);
    count = ig_checked_mul(g->arena, count, extents.n);
    ingot_type type = ig_is_byte(a->type) ? INGOT_INT32 : a->type;
    if (count == 0 || extents.k == 0)
        return zeros(g, type, count);
    check_k(g, extents.k);
    extents.keys = 1;
    ig_value prototype = {.kind = IG_MATMUL,
                          .type = type,
                          .count = count,
                          .arg_count = 2,
                          .extents = extents,
                          .block = block};
    return intern(g, &prototype, (ig_value *[]){a, b});
}
