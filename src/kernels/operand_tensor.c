/* Describes an operand to the engine that copies whole tiles (TMA), where its address allows. */
#include <stdlib.h>

#include "kernels/tile.h"
#include "kernels/windows.h"

typedef struct ig_tensor_form {
    int64_t pitch; /* of a matrix's lines; 0 for windows */
    ig_image_windows windows;
    uint32_t map; /* its number among the kernel's */
} ig_tensor_form;

/* The variables that run along a tile's lines, and from one line to the next. */
static int along_var(const ig_operand *o)
{
    return o->is_along_k ? o->k_var : o->outer_var;
}

static int line_var(const ig_operand *o)
{
    return o->is_along_k ? o->outer_var : o->k_var;
}

/* The elements from one line to the next, if each batch entry is a plain matrix; else 0. Where an
 * entry starts may be any function of its number, as with heads that share their keys. */
static int64_t find_pitch(const ig_expr *load, const ig_operand *o)
{
    int64_t strides[IG_VAR_GATHERED] = {0};
    for (int i = 0; i < load->index->count; i++) {
        ig_term term = load->index->terms[i];
        if (term.atom->vars == IG_BIT(IG_VAR_BATCH))
            continue;
        if (term.atom->kind != IG_ATOM_VAR || term.atom->var >= IG_VAR_GATHERED || term.scale < 0)
            return 0;
        strides[term.atom->var] = term.scale;
    }
    return load->guard_count == 0 && strides[along_var(o)] == 1 ? strides[line_var(o)] : 0;
}

/* What the im2col mode calls the upper corner. */
static int64_t find_upper(const ig_image_axis *axis)
{
    return axis->first + (axis->windows - 1) * axis->stride + 1 - axis->size;
}

/* Those within the limits of the im2col mode. A copy takes one element of each window. */
static bool find_windows(const ig_gen *gen, const ig_operand *o, ig_image_windows *w)
{
    enum { LINE_VECTORS = 8, MAX_CORNER = 127, MAX_OFFSET = 255 };
    const ig_group *group = gen->group;
    if (group->kind != IG_GROUP_MATMUL || o->outer_var != IG_VAR_M ||
        !ig_find_windows(group, &group->exprs[o->expr], w))
        return false;
    bool fits = (w->channels % ((int64_t)LINE_VECTORS * o->atom.vector_width) == 0 ||
                 w->channels == group->extents[IG_VAR_K]) &&
                (w->offset | w->image_pitch) % o->atom.vector_width == 0;
    for (const ig_image_axis *axis = w->axes; axis < w->axes + 2; axis++)
        fits &= llabs(axis->first) <= MAX_CORNER && llabs(find_upper(axis)) <= MAX_CORNER &&
                (axis->length - 1) * axis->dilation <= MAX_OFFSET &&
                axis->pitch % o->atom.vector_width == 0;
    return fits;
}

static const ig_piece *piece_of(const ig_gen *gen, const ig_operand *o)
{
    return &gen->layout->pieces[gen->layout->first_piece[gen->group->exprs[o->expr].tensor]];
}

static bool find_form(const ig_gen *gen, const ig_operand *o, ig_tensor_form *form)
{
    const ig_expr *load = &gen->group->exprs[o->expr];
    *form = (ig_tensor_form){.pitch = find_pitch(load, o)};
    return !piece_of(gen, o)->has_offset && (form->pitch || find_windows(gen, o, &form->windows));
}

bool ig_operand_is_strided(const ig_gen *gen, const ig_operand *o)
{
    return find_form(gen, o, &(ig_tensor_form){0});
}

bool ig_operand_can_interleave(const ig_gen *gen, const ig_operand *o, int width)
{
    return !(gen->group->exprs[o->expr].vars & IG_BIT(IG_VAR_BATCH)) &&
           gen->group->extents[o->outer_var] % (4 * (int64_t)width) == 0;
}

static uint64_t in_bytes(const ig_operand *o, int64_t elements)
{
    return (uint64_t)elements * ingot_type_size(o->atom.type);
}

/* A map has 16-bit elements, so along its first axis bytes go in pairs. */
static uint32_t count_paired(const ig_operand *o)
{
    return ig_is_byte(o->atom.type) ? 2 : 1;
}

static void add_axis(kir_tensor_map *map, const ig_operand *o, int64_t size, int64_t stride,
                     int box)
{
    uint32_t paired = map->rank == 0 ? count_paired(o) : 1;
    map->sizes[map->rank] = (uint64_t)ig_ceil_div(size, paired);
    map->strides[map->rank] = in_bytes(o, stride * paired);
    map->box[map->rank++] = (uint32_t)box / paired;
}

static void map_matrix(const ig_gen *gen, const ig_operand *o, int64_t line, kir_tensor_map *map)
{
    const int64_t *extents = gen->group->extents;
    const ig_index *index = gen->group->exprs[o->expr].index;
    int64_t lines = extents[line_var(o)];
    bool has_batch = index->vars & IG_BIT(IG_VAR_BATCH);
    map->offset = has_batch ? 0 : in_bytes(o, index->offset);
    add_axis(map, o, extents[along_var(o)], 1, o->is_along_k ? o->k : o->outer);
    if (o->interleave > 2) { /* the digits of a line's number, in the order that they are stored */
        int group = 4 * o->interleave;
        add_axis(map, o, 2, line, 2);
        add_axis(map, o, 4, o->interleave * line, 4);
        add_axis(map, o, o->interleave / 2, 2 * line, o->interleave / 2);
        add_axis(map, o, lines / group, group * line, o->outer / group);
        return;
    }
    add_axis(map, o, lines, line, o->is_along_k ? o->outer : o->k);
    if (has_batch) /* an axis of vectors, on which a batch entry can start anywhere */
        add_axis(map, o, index->max / o->atom.vector_width + 1, o->atom.vector_width, 1);
}

static void map_windows(const ig_operand *o, const ig_image_windows *w, kir_tensor_map *map)
{
    map->is_im2col = true;
    map->offset = in_bytes(o, w->offset);
    add_axis(map, o, w->channels, 1, o->k);
    for (int i = 0; i < 2; i++) {
        add_axis(map, o, w->axes[i].size, w->axes[i].pitch, i == 0 ? o->outer : 1);
        map->lower[i] = (int32_t)w->axes[i].first;
        map->upper[i] = (int32_t)find_upper(&w->axes[i]);
        map->steps[i] = (uint32_t)w->axes[i].stride;
    }
    add_axis(map, o, w->images, w->image_pitch, 1);
}

void ig_operand_map_tensor(ig_gen *gen, ig_operand *o)
{
    if (o->copy != IG_COPY_TENSOR)
        return;
    kir_tensor_map map = {.binding = piece_of(gen, o)->binding};
    ig_tensor_form *form = IG_NEW(gen->arena, ig_tensor_form, 1);
    find_form(gen, o, form);
    if (form->pitch)
        map_matrix(gen, o, form->pitch, &map);
    else
        map_windows(o, &form->windows, &map);
    form->map = (uint32_t)gen->tensor_maps.count;
    o->form = form;
    IG_PUSH(gen->arena, gen->tensor_maps, map);
}

static kir_box window_box(ig_gen *gen, const ig_operand *o, const ig_image_windows *w,
                          const kir_val *firsts)
{
    kir_builder *b = gen->b;
    kir_val m = firsts[IG_VAR_M], k = firsts[IG_VAR_K];
    kir_box box = {.map = o->form->map, .rank = KIR_IM2COL};
    box.coordinates[0] = w->channels == gen->group->extents[IG_VAR_K]
                             ? k
                             : kir_opk(b, KIR_UMOD, k, (uint32_t)w->channels);
    box.coordinates[0] = kir_opk(b, KIR_UDIV, box.coordinates[0], count_paired(o));
    box.coordinates[4] = kir_word(b, 0);
    for (int i = 0; i < 2; i++) {
        const ig_image_axis *axis = &w->axes[i];
        kir_val windows = ig_gen_number(gen, o, i, axis->windows);
        box.coordinates[1 + i] =
            kir_mad(b, kir_op2(b, KIR_UMOD, m, windows), (uint32_t)axis->stride,
                    kir_word(b, (uint32_t)axis->first));
        m = kir_op2(b, KIR_UDIV, m, windows);
        kir_val within = kir_opk(b, KIR_UMOD, kir_opk(b, KIR_UDIV, k, (uint32_t)axis->k_place),
                                 (uint32_t)axis->length);
        box.coordinates[4] =
            kir_mad(b, within, (uint32_t)axis->dilation << 8 * i, box.coordinates[4]);
    }
    box.coordinates[3] = m;
    return box;
}

kir_box ig_operand_box(ig_gen *gen, const ig_operand *o, const kir_val *firsts)
{
    if (!o->form->pitch)
        return window_box(gen, o, &o->form->windows, firsts);
    kir_val zero = kir_word(gen->b, 0), line = firsts[line_var(o)];
    kir_val along = kir_opk(gen->b, KIR_UDIV, firsts[along_var(o)], count_paired(o));
    kir_box box = {.map = o->form->map,
                   .rank = gen->tensor_maps.items[o->form->map].rank,
                   .coordinates = {along, line, zero, zero, zero}};
    const ig_index *index = gen->group->exprs[o->expr].index;
    if (index->vars & IG_BIT(IG_VAR_BATCH)) {
        kir_val corner[IG_VAR_GATHERED];
        for (int var = 0; var < IG_VAR_GATHERED; var++)
            corner[var] = var == IG_VAR_BATCH ? firsts[var] : zero;
        box.coordinates[2] =
            kir_opk(gen->b, KIR_UDIV, ig_gen_index(gen, index, index, corner, o->k_var),
                    (uint32_t)o->atom.vector_width);
    }
    if (o->interleave > 2) {
        box.coordinates[1] = box.coordinates[2] = zero;
        box.coordinates[4] = kir_opk(gen->b, KIR_UDIV, line, 4 * (uint32_t)o->interleave);
    }
    return box;
}
