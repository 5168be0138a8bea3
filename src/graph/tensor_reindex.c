/* The general view, which all other views are made with. */
#include "base/checked.h"
#include "graph/tensor_order.h"

/* The position in memory of the innermost source axis whose index moves along this axis of the
 * result, or -1. */
static int position_followed(const ig_tensor *t, const ig_reindexing *how, int axis)
{
    for (int position = t->rank - 1; position >= 0; position--) {
        const ig_index *index = how->coordinates[t->order[position]].index;
        if (index && (index->vars & IG_BIT(axis)))
            return position;
    }
    return -1;
}

void ig_order_of_view(const ig_tensor *t, const ig_reindexing *how, uint8_t *order)
{
    int positions[IG_MAX_AXES], source_positions[IG_MAX_AXES];
    for (int axis = 0, position = 0; axis < how->rank; axis++) {
        int followed = position_followed(t, how, axis);
        position = followed >= 0 ? followed : position;
        positions[axis] = position;
    }
    /* A gathered coordinate has no stride, so axes that only it moves along keep their order. */
    ig_order_axis_positions(t, source_positions);
    for (int axis = 0; axis < t->rank; axis++) {
        const ig_tensor *gathered = how->coordinates[axis].gathered;
        for (int own = 0; gathered && own < gathered->rank; own++) {
            int result_axis = own + how->rank - gathered->rank;
            if (result_axis >= 0 && gathered->bounds[own] > 1 &&
                position_followed(t, how, result_axis) < 0)
                positions[result_axis] = source_positions[axis];
        }
    }
    ig_order_sort(how->rank, positions, order);
}

void ig_check_gather(ig_graph *g, const ig_tensor *indices, int64_t extent)
{
    if (!ig_type_is_integer(indices->type))
        ig_raise(g->arena, INGOT_INVALID_MODEL, "indices must be integers, not %s",
                 ingot_type_name(indices->type));
    if (extent == 0)
        ig_raise(g->arena, INGOT_INVALID_INPUT, "an index is out of range for an empty axis");
}

/* ---- Coordinates that are known to be in range ---- */

static ig_size greatest_of_atom(const ig_atom *atom, const ig_size *sizes);

/* No true element of the result has a greater value of `index`. */
static ig_size greatest(const ig_index *index, const ig_size *sizes)
{
    ig_size total = ig_fixed_size(index->offset);
    for (int i = 0; i < index->count; i++) {
        ig_term term = index->terms[i];
        ig_size own =
            term.scale > 0 ? greatest_of_atom(term.atom, sizes) : ig_fixed_size(term.atom->min);
        total = ig_size_add(total, ig_size_mul(own, term.scale));
    }
    return total;
}

static ig_size greatest_of_atom(const ig_atom *atom, const ig_size *sizes)
{
    if (atom->kind == IG_ATOM_VAR)
        return ig_size_sub(sizes[atom->var], 1);
    return atom->kind == IG_ATOM_DIV ? ig_size_div(greatest(atom->of, sizes), atom->n)
                                     : ig_fixed_size(atom->max);
}

/* Whether it stays below `size`, as far as that can be told with no guard. */
static bool stays_below(ig_coordinate from, const ig_size *sizes, ig_size size)
{
    ig_size room = ig_size_sub(size, ig_size_add(greatest(from.index, sizes), from.offset));
    return from.is_inside || (!room.formula && room.bound > 0);
}

/* Gathered indices that are one number, or that count along the result's axes, need no gather if
 * they are in range. Others are returned as they are. */
static ig_coordinate without_gather(ig_graph *g, const ig_reindexing *how, ig_coordinate from,
                                    ig_size size)
{
    const ig_tensor *t = from.gathered;
    const ig_value *v = t->value;
    ig_coordinate plain = {.index = ig_index_const(g->indices, 0), .is_inside = true};
    if (v->kind == IG_IOTA && ingot_type_size(v->type) >= sizeof(int32_t)) {
        const ig_index *own[IG_MAX_AXES];
        for (int axis = 0; axis < t->rank; axis++)
            own[axis] = ig_index_var(g->indices, axis + how->rank - t->rank,
                                     how->sizes[axis + how->rank - t->rank].bound);
        plain.index = ig_index_at(g->indices, v->index, ig_order_position(g, t, own));
        return plain.index->min >= 0 && ig_size_less(greatest(plain.index, how->sizes), size)
                   ? plain
                   : from;
    }
    if (v->kind != IG_LITERAL && !ig_value_is_one_size(v))
        return from;
    plain.offset = ig_value_size(g, v, 0);
    if (how->wraps && ig_type_is_signed(v->type) && ig_size_less(plain.offset, 0))
        plain.offset = ig_size_add(plain.offset, size);
    return !ig_size_less(plain.offset, 0) && ig_size_less(plain.offset, size) ? plain : from;
}

/* ---- Building the view ---- */

typedef struct reindexer {
    ig_graph *g;
    const ig_reindexing *how;
    const uint8_t *order;
    int64_t count;
    const ig_index *own[IG_MAX_AXES]; /* the result's coordinates */
    IG_LIST(ig_guard) guards;
    ig_value *indices[2 * IG_MAX_AXES];
    ig_size extents[2 * IG_MAX_AXES];
    int index_count;
    uint64_t trusted;
} reindexer;

static const ig_index *add_variable(reindexer *r, ig_value *indices, ig_size extent,
                                    bool is_trusted)
{
    r->trusted |= is_trusted ? IG_BIT(r->index_count) : 0;
    r->indices[r->index_count] = indices;
    r->extents[r->index_count++] = is_trusted ? ig_fixed_size(extent.bound) : extent;
    return ig_index_var(r->g->indices, r->index_count, extent.bound);
}

/* A variable that holds a size which is below `limit`. */
static const ig_index *add_size(reindexer *r, ig_size size, int64_t limit)
{
    return add_variable(r, ig_value_sizes(r->g, INGOT_INT32, r->count, &size, 1),
                        ig_fixed_size(limit), true);
}

static const ig_index *add_offset(reindexer *r, const ig_index *index, ig_size offset)
{
    int64_t sign = ig_size_less(offset, 0) ? -1 : 1;
    ig_size distance = ig_size_fit(ig_size_mul(offset, sign));
    if (!distance.formula)
        return ig_index_affine(r->g->indices, index, 1, sign * distance.bound);
    return ig_index_mad(r->g->indices, add_size(r, distance, distance.bound + 1), sign, index);
}

/* The guard against a dynamic size is made as in ig_value_hide_padding. */
static const ig_index *add_coordinate(reindexer *r, ig_coordinate from, ig_size size)
{
    ig_index_pool *pool = r->g->indices;
    const ig_index *index = ig_index_substitute(pool, from.index, r->own, r->how->rank);
    index = from.offset.formula ? add_offset(r, index, from.offset)
                                : ig_index_affine(pool, index, 1, from.offset.bound);
    IG_PUSH(r->g->arena, r->guards, (ig_guard){index, size.bound});
    if (size.formula && !stays_below(from, r->how->sizes, size)) {
        const ig_index *padding = add_size(r, ig_size_sub(size.bound, size), size.bound);
        IG_PUSH(r->g->arena, r->guards,
                (ig_guard){ig_index_mad(pool, padding, 1, index), size.bound});
    }
    return ig_index_within(pool, index, size.bound);
}

static const ig_index *add_gather(reindexer *r, ig_coordinate from, ig_size size)
{
    ig_graph *g = r->g;
    ig_check_gather(g, from.gathered, size.bound);
    const ig_tensor *indices = from.is_inside
                                   ? from.gathered
                                   : ig_hide_padding(g, from.gathered, UINT64_MAX, (ig_scalar){0});
    ig_value *laid_out = ig_lay_out(g, indices, r->how->rank, r->how->sizes, r->order);
    ig_coordinate plain = without_gather(g, r->how, from, size);
    return plain.index ? add_coordinate(r, plain, size)
                       : add_variable(r, laid_out, size, from.is_inside);
}

const ig_tensor *ig_reindex_in_order(ig_graph *g, const ig_tensor *t, const ig_reindexing *how,
                                     const uint8_t *order)
{
    reindexer r = {
        .g = g, .how = how, .order = order, .count = ig_bounds_count(g, how->rank, how->sizes)};
    if (r.count == 0)
        return ig_wrap(g, ig_value_literal(g, t->type, 0, (ig_scalar){0}), how->rank, how->sizes,
                       NULL);
    ig_order_coordinates(g, how->rank, how->sizes, order, r.own);
    for (int i = 0; i < how->guard_count; i++) {
        const ig_index *index =
            ig_index_substitute(g->indices, how->guards[i].index, r.own, how->rank);
        IG_PUSH(g->arena, r.guards, (ig_guard){index, how->guards[i].limit});
    }
    const ig_index *source[IG_MAX_AXES];
    for (int axis = 0; axis < t->rank; axis++) {
        ig_coordinate from = how->coordinates[axis];
        source[axis] = (from.gathered ? add_gather : add_coordinate)(&r, from, t->sizes[axis]);
    }
    ig_value *fill = NULL;
    if (how->fill) {
        ig_check_operands(g, IG_OP_WHERE, t, how->fill);
        fill = ig_lay_out(g, how->fill, how->rank, how->sizes, order);
    }
    ig_view view = {.index = ig_order_position(g, t, source),
                    .guards = r.guards.items,
                    .guard_count = (int)r.guards.count,
                    .extents = r.extents,
                    .trusted = r.trusted,
                    .wraps = how->wraps};
    g->padding = ig_find_padding(g, how->rank, how->sizes, order, UINT64_MAX);
    return ig_wrap_padded(g,
                          ig_value_view(g, t->value, fill, r.count, view, r.indices, r.index_count),
                          how->rank, how->sizes, order);
}

const ig_tensor *ig_reindex(ig_graph *g, const ig_tensor *t, const ig_reindexing *how)
{
    uint8_t order[IG_MAX_AXES];
    ig_check_rank(g, how->rank);
    ig_order_of_view(t, how, order);
    return ig_reindex_in_order(g, t, how, order);
}
