#include "cpu/byte_epilogue.h"

#include "cpu/block.h"

/* A tensor in which rows and columns are evenly spaced, or else one number. */
typedef struct matrix {
    int tensor;
    const ig_index *index; /* null for the number */
    ptrdiff_t size, pitch, step;
    _Alignas(4) char number[4];
} matrix;

struct ig_byte_epilogue {
    const ig_byte_maps *maps;
    ig_quantizer quantizer;
    matrix matrices[IG_QUANTIZER_ARGS];
};

static bool match_matrix(const ig_group *group, const ig_expr *e, ingot_type type, matrix *m)
{
    if (e->kind == IG_EXPR_LITERAL) {
        ig_scalar_store(type, m->number, 0, e->literal);
        return true;
    }
    int64_t strides[IG_VAR_GATHERED] = {0};
    const ptrdiff_t size = (ptrdiff_t)ingot_type_size(type);
    if (!ig_find_strides(e, strides) || (uint64_t)strides[IG_VAR_N] > 1 ||
        (ptrdiff_t)ingot_type_size(group->tensors[e->tensor].type) != size)
        return false;
    *m = (matrix){e->tensor, e->index, size, strides[IG_VAR_M] * size,
                  .step = strides[IG_VAR_N] * size};
    return size > 1 ? m->pitch == 0 : m->step == 1;
}

const ig_byte_epilogue *ig_byte_epilogue_match(const ig_cpu_routine *routine)
{
    static const ingot_type types[] = {INGOT_UINT8, INGOT_INT32, INGOT_FLOAT32, INGOT_UINT8};
    const ig_group *group = routine->group;
    const ig_store *store = group->stores;
    ig_byte_epilogue e = {.maps = ig_byte_isa_beside(routine->isa)->maps};
    int operands[IG_QUANTIZER_ARGS] = {[3] = -1};
    if (group->store_count != 1)
        return NULL;
    const ig_expr *cast = &group->exprs[store->expr];
    const uint8_t *table = ig_tabulate_activation(routine->arena, group, &cast);
    if (!ig_match_quantizer(group, cast, &e.quantizer, operands))
        return NULL;
    if (group->exprs[operands[0]].kind != IG_EXPR_RESULT &&
        !ig_match_residual(group, &e.quantizer, operands))
        return NULL;
    e.quantizer.table = table;
    ig_expr result = {.kind = IG_EXPR_LOAD, .tensor = store->tensor, .index = store->index};
    bool matches = group->exprs[operands[0]].kind == IG_EXPR_RESULT && operands[2] >= 0 &&
                   match_matrix(group, &result, types[0], &e.matrices[0]);
    for (int i = 1; i < IG_QUANTIZER_ARGS && matches; i++)
        matches = operands[i] < 0 ||
                  match_matrix(group, &group->exprs[operands[i]], types[i], &e.matrices[i]);
    return matches ? IG_COPY(routine->arena, ig_byte_epilogue, &e, 1) : NULL;
}

ig_byte_epilogue_tiles ig_byte_epilogue_locate(const ig_byte_epilogue *e, const ig_frame *frame,
                                               const ig_range ranges[IG_VAR_GATHERED])
{
    ig_byte_epilogue_tiles tiles;
    for (int i = 0; i < IG_QUANTIZER_ARGS; i++) {
        const matrix *m = &e->matrices[i];
        char *data = m->index ? (char *)frame->tensors[m->tensor] +
                                    ig_first_index(m->index, ranges) * m->size
                              : (char *)m->number;
        tiles.at[i] = (ig_tile){data, m->pitch, m->step};
    }
    return tiles;
}

void ig_byte_epilogue_run(const ig_byte_epilogue *e, const ig_byte_epilogue_tiles *tiles,
                          const ig_panel_matmul *job, int64_t row, int64_t column)
{
    ig_tile at[1 + IG_QUANTIZER_ARGS];
    for (int i = 0; i < IG_QUANTIZER_ARGS; i++)
        at[i + (i > 0)] = ig_tile_at(tiles->at[i], row, column);
    at[1] = ig_tile_at(job->c, 0, 0);
    ig_quantize_tile(e->maps, &e->quantizer, &at[0], &at[1], (ig_area){job->m, job->n});
}
