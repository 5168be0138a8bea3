/* Describes an operand to the engine that copies whole tiles (TMA), where its address allows. */
#include "kernels/tile.h"

/* An address that is a plain sum of strides, in elements. */
typedef struct strides {
    int64_t along[IG_VAR_GATHERED];
} strides;

static bool find_strides(const ig_gen *gen, const ig_operand *o, strides *found)
{
    const ig_expr *load = &gen->group->exprs[o->expr];
    *found = (strides){0};
    for (int i = 0; i < load->index->count; i++) {
        ig_term term = load->index->terms[i];
        if (term.atom->kind != IG_ATOM_VAR || term.atom->var >= IG_VAR_GATHERED || term.scale < 0)
            return false;
        found->along[term.atom->var] = term.scale;
    }
    return load->guard_count == 0 && found->along[o->k_var] == 1 && found->along[o->outer_var] > 0;
}

bool ig_operand_is_strided(const ig_gen *gen, const ig_operand *o)
{
    int tensor = gen->group->exprs[o->expr].tensor;
    return find_strides(gen, o, &(strides){0}) &&
           !gen->layout->pieces[gen->layout->first_piece[tensor]].has_offset;
}

bool ig_operand_can_interleave(const ig_gen *gen, const ig_operand *o, int width)
{
    return !(gen->group->exprs[o->expr].vars & IG_BIT(IG_VAR_BATCH)) &&
           gen->group->extents[o->outer_var] % (4 * (int64_t)width) == 0;
}

static void add_axis(kir_tensor_map *map, int64_t size, int64_t stride, int box)
{
    map->sizes[map->rank] = (uint64_t)size;
    map->strides[map->rank] = 2 * (uint64_t)stride;
    map->box[map->rank++] = (uint32_t)box;
}

void ig_operand_map_tensor(ig_gen *gen, ig_operand *o)
{
    if (o->copy != IG_COPY_TENSOR)
        return;
    const ig_expr *load = &gen->group->exprs[o->expr];
    const int64_t *extents = gen->group->extents;
    strides s;
    find_strides(gen, o, &s);
    kir_tensor_map map = {.binding =
                              gen->layout->pieces[gen->layout->first_piece[load->tensor]].binding,
                          .offset = 2 * (uint64_t)load->index->offset};
    int64_t line = s.along[o->outer_var], lines = extents[o->outer_var];
    add_axis(&map, extents[o->k_var], 1, o->k);
    if (o->interleave >
        2) { /* the digits of a line's number, as ig_operand's `interleave` orders them */
        int group = 4 * o->interleave;
        add_axis(&map, 2, line, 2);
        add_axis(&map, 4, o->interleave * line, 4);
        add_axis(&map, o->interleave / 2, 2 * line, o->interleave / 2);
        add_axis(&map, lines / group, group * line, o->outer / group);
    } else {
        add_axis(&map, lines, line, o->outer);
        if (s.along[IG_VAR_BATCH])
            add_axis(&map, extents[IG_VAR_BATCH], s.along[IG_VAR_BATCH], 1);
    }
    o->tensor_map = (int)gen->tensor_maps.count;
    IG_PUSH(gen->arena, gen->tensor_maps, map);
}

kir_box ig_operand_box(ig_gen *gen, const ig_operand *o, const kir_val *firsts)
{
    kir_val zero = kir_word(gen->b, 0), line = firsts[o->outer_var];
    kir_box box = {.map = (uint32_t)o->tensor_map,
                   .rank = gen->tensor_maps.items[o->tensor_map].rank,
                   .coordinates = {firsts[o->k_var], line, firsts[IG_VAR_BATCH], zero, zero}};
    if (o->interleave > 2) {
        box.coordinates[1] = box.coordinates[2] = zero;
        box.coordinates[4] = kir_opk(gen->b, KIR_UDIV, line, 4 * (uint32_t)o->interleave);
    }
    return box;
}
