#include "ops/loop.h"

#include "ops/indexing.h"
#include "ops/scatter.h"

enum { MAX_UNROLLED_ITERATIONS = 64, MAX_OPERANDS = IG_MAX_VARS };

typedef struct loop_builder {
    ig_graph *g;
    int depth;
    ig_value_list operands, parameters, next;
    ig_table seen; /* the values that the next states need, as far as the loop's operands */
} loop_builder;

/* Loops that do not enclose one another may share parameters, since no other value uses them. */
static const ig_tensor *parameter_like(const loop_builder *b, const ig_tensor *t, size_t number)
{
    ig_value prototype = {.kind = IG_INPUT,
                          .type = t->type,
                          .count = t->value->count,
                          .slot = SIZE_MAX - number * (UINT8_MAX + 1) - (size_t)b->depth,
                          .loop_depth = (uint8_t)b->depth};
    return ig_wrap(b->g, ig_value_like(b->g, &prototype, NULL), t->rank, t->sizes, NULL);
}

/* Returns whether the body leaves the state as it is. */
static bool add_state(loop_builder *b, const ig_tensor *initial, const ig_tensor *parameter,
                      const ig_tensor *next)
{
    ig_graph *g = b->g;
    ig_value *value = ig_lay_out(g, next, parameter->rank, parameter->sizes, NULL);
    /* Another state's memory may be overwritten before this one is copied from it. */
    if (value->kind == IG_INPUT && value != parameter->value)
        value = ig_stored_copy(g, value);
    IG_PUSH(g->arena, b->operands, ig_row_major(g, initial)->value);
    IG_PUSH(g->arena, b->parameters, parameter->value);
    IG_PUSH(g->arena, b->next, value);
    return value == parameter->value;
}

/* What does not depend on the loop's parameters is computed before it. A plain view stays inside,
 * where it costs nothing. */
static ig_value_list find_captures(loop_builder *b)
{
    ig_arena *arena = b->g->arena;
    ig_value_list waiting = {0}, captures = {0};
    for (size_t i = 0; i < b->next.count; i++)
        IG_PUSH(arena, waiting, b->next.items[i]);
    while (waiting.count > 0) {
        ig_value *v = waiting.items[--waiting.count];
        if (v->is_constant || v->kind == IG_SIZES || ig_table_get(&b->seen, v->key))
            continue;
        ig_table_put(arena, &b->seen, v->key, v);
        if (v->loop_depth < b->depth && !ig_value_is_reindex(v)) {
            IG_PUSH(arena, captures, v);
            continue;
        }
        for (int a = 0; a < v->arg_count; a++)
            IG_PUSH(arena, waiting, v->args[a]);
    }
    return captures;
}

/* Null if it would have too many operands. */
static ig_value *make_loop(loop_builder *b, ig_value_list captures, ig_loop_bound bound)
{
    ig_arena *arena = b->g->arena;
    for (size_t i = 0; i < captures.count; i++) {
        IG_PUSH(arena, b->operands, captures.items[i]);
        IG_PUSH(arena, b->parameters, captures.items[i]);
    }
    if (b->operands.count > MAX_OPERANDS)
        return NULL;
    ig_loop loop = {.bound = bound,
                    .state_count = (int)b->next.count,
                    .parameters = b->parameters.items,
                    .next = b->next.items,
                    .key = IG_KEY((uint64_t)bound.iterations, bound.has_condition, bound.limit)};
    for (size_t i = 0; i < b->next.count; i++)
        loop.key = ig_key_join(ig_key_join(loop.key, loop.parameters[i]->key), loop.next[i]->key);
    ig_value prototype = {.kind = IG_LOOP,
                          .type = INGOT_BOOL,
                          .count = 1,
                          .arg_count = (int)b->operands.count,
                          .loop = IG_COPY(arena, ig_loop, &loop, 1)};
    return ig_value_like(b->g, &prototype, b->operands.items);
}

static const ig_tensor *last_state(ig_graph *g, ig_value *loop, size_t state, const ig_tensor *like)
{
    ig_value prototype = {.kind = IG_LOOP_STATE,
                          .type = like->type,
                          .count = like->value->count,
                          .arg_count = 1,
                          .slot = state};
    return ig_wrap(g, ig_value_like(g, &prototype, &loop), like->rank, like->sizes, NULL);
}

static bool have_one_form(const ig_tensor *a, const ig_tensor *b)
{
    bool have = b->value && a->type == b->type && a->rank == b->rank;
    for (int axis = 0; have && axis < a->rank; axis++)
        have = ig_size_equal(a->sizes[axis], b->sizes[axis]);
    return have;
}

static bool is_always_true(const ig_tensor *condition)
{
    return condition->value->kind == IG_LITERAL && condition->value->literal.integer;
}

/* Slices are gathered in a state, which each iteration writes a row of in place. Returns that
 * state's initial value. */
static const ig_tensor *add_slices(loop_builder *b, const ig_repetition *r, const ig_tensor *slice,
                                   const ig_tensor *iteration, size_t number)
{
    ig_graph *g = b->g;
    ig_size shape[IG_MAX_AXES] = {IG_SIZE(r->bound.iterations)};
    for (int axis = 0; axis < slice->rank; axis++)
        shape[1 + axis] = slice->sizes[axis];
    ig_expect_within_limits(g, (size_t)slice->rank + 1, shape);
    const ig_tensor *initial = ig_filled(g, slice->type, 0, slice->rank + 1, shape);
    if (ig_is_empty(initial))
        return initial;
    const ig_tensor *rows = parameter_like(b, initial, number);
    const ig_tensor *row = ig_insert_axis(g, ig_plus(g, iteration, -(double)r->first), 0);
    add_state(b, initial, rows, ig_put(g, rows, row, ig_insert_axis(g, slice, 0), 0, IG_OVERWRITE));
    return initial;
}

/* Empty tensors take no part, so the loop's states are the others, in order. */
static bool build_loop(loop_builder *b, ig_repetition *r)
{
    ig_graph *g = b->g;
    size_t count = r->state_count + r->slice_count;
    const ig_tensor **initial = IG_COPY(g->arena, const ig_tensor *, r->tensors, count);
    const ig_tensor **parameters = IG_COPY(g->arena, const ig_tensor *, r->tensors, count);
    for (size_t i = 0; i < r->state_count; i++) {
        if (!initial[i]->value)
            return false;
        parameters[i] = !ig_is_empty(initial[i]) ? parameter_like(b, initial[i], i) : initial[i];
    }
    const ig_tensor *first = ig_constant(g, INGOT_INT64, 0, NULL, &r->first);
    const ig_tensor *iteration = parameter_like(b, first, count);
    const ig_tensor **next = IG_COPY(g->arena, const ig_tensor *, parameters, count);
    if (!r->body(r->context, iteration, next))
        return false;
    bool changes_nothing = true;
    for (size_t i = 0; i < r->state_count; i++) {
        if (!have_one_form(initial[i], next[i]))
            return false;
        if (!ig_is_empty(initial[i]))
            changes_nothing &= add_state(b, initial[i], parameters[i], next[i]);
    }
    ig_loop_bound bound = r->bound;
    bound.has_condition =
        bound.has_condition && !(is_always_true(initial[0]) && is_always_true(next[0]));
    if (bound.limit && !bound.has_condition)
        ig_refuse_endless_loop(g, bound.limit);
    bool only_counts = bound.has_condition && r->slice_count > 0;
    for (size_t i = r->state_count; i < count && !only_counts; i++)
        initial[i] = add_slices(b, r, next[i], iteration, i);
    ig_value_list captures = find_captures(b);
    /* The counter also keeps a body from being empty. */
    if (only_counts || changes_nothing || ig_table_get(&b->seen, iteration->value->key))
        add_state(b, first, iteration, ig_plus(g, iteration, 1));
    ig_value *loop = make_loop(b, captures, bound);
    if (loop && only_counts)
        r->end = last_state(g, loop, b->next.count - 1, first);
    for (size_t i = 0, state = 0; loop && !only_counts && i < count; i++)
        r->tensors[i] =
            !ig_is_empty(initial[i]) ? last_state(g, loop, state++, initial[i]) : initial[i];
    return loop != NULL;
}

bool ig_repeat(ig_graph *g, ig_repetition *r)
{
    loop_builder b = {.g = g, .depth = ++g->loop_depth};
    bool is_built = build_loop(&b, r);
    g->loop_depth = b.depth - 1;
    return is_built;
}

void ig_repeat_or_unroll(ig_graph *g, ig_repetition *r)
{
    size_t count = (size_t)r->bound.iterations;
    if (count > MAX_UNROLLED_ITERATIONS && ig_repeat(g, r))
        return;
    const ig_tensor **slices = IG_NEW(g->arena, const ig_tensor *, r->slice_count *count);
    for (size_t i = 0; i < count; i++) {
        r->body(r->context, ig_number(g, INGOT_INT64, (double)r->first + (double)i), r->tensors);
        for (size_t s = 0; s < r->slice_count; s++)
            slices[s * count + i] = r->tensors[r->state_count + s];
    }
    for (size_t s = 0; s < r->slice_count; s++)
        r->tensors[r->state_count + s] = ig_stack(g, slices + s * count, count, 0);
}

const ig_tensor *ig_select_at(ig_graph *g, const ig_tensor *t, int axis, const ig_tensor *index)
{
    return index->value->kind == IG_LITERAL ? ig_select(g, t, axis, index->value->literal.integer)
                                            : ig_take(g, t, index, axis);
}

void ig_refuse_endless_loop(ig_graph *g, uint64_t limit)
{
    ig_raise(g->arena, INGOT_LIMIT_EXCEEDED, IG_ENDLESS_LOOP, limit);
}
