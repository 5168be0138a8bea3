#include "cpu/block.h"

const ig_tile_loop *ig_block_tile_loop(ig_cpu_routine *routine, const ig_block *block, int expr)
{
    const ig_group *group = routine->group;
    bool stores = expr == IG_EPILOGUE;
    bool *needed = IG_NEW(routine->arena, bool, group->expr_count);
    for (int i = 0; i < (stores ? group->store_count : 1); i++)
        ig_group_mark(group, stores ? group->stores[i].expr : expr, needed);
    const ig_space *space = ig_space_create(routine->arena, group, needed, stores);
    int64_t sizes[IG_SPACE_AXES] = {1};
    for (int i = 1; i < space->count; i++) {
        const ig_space_axis *axis = &space->axes[i];
        sizes[i] = ig_clamp(block->spans[axis->var] / axis->place, 1, axis->extent);
    }
    ig_local local = {block->offset, block->type,
                      .address = ig_space_layout(space, block->strides)};

    ig_tile_loop_source *sources = IG_NEW(routine->arena, ig_tile_loop_source, group->expr_count);
    for (int i = 0; i < group->expr_count; i++) {
        if (group->exprs[i].kind == (stores ? IG_EXPR_RESULT : IG_EXPR_DOT))
            sources[i].local = &local;
    }
    ig_tile_loop_builder *b = ig_tile_loop_begin(routine, space, sources);
    for (int i = 0; stores && i < group->store_count; i++)
        ig_tile_loop_store(b, &group->stores[i]);
    if (!stores)
        ig_tile_loop_store_local(b, ig_tile_loop_value(b, expr), &local);
    return ig_tile_loop_finish(b, sizes);
}

bool ig_find_strides(const ig_expr *load, int64_t strides[IG_VAR_GATHERED])
{
    if (load->kind != IG_EXPR_LOAD || load->guard_count > 0 || load->index->vars >> IG_VAR_GATHERED)
        return false;
    for (int i = 0; i < load->index->count; i++) {
        const ig_term *term = &load->index->terms[i];
        if (term->atom->kind == IG_ATOM_VAR)
            strides[term->atom->var] += term->scale;
        else if (term->atom->vars != IG_BIT(IG_VAR_BATCH))
            return false;
    }
    return true;
}

static const int inner_first[] = {IG_VAR_N, IG_VAR_K, IG_VAR_M, IG_VAR_BATCH};

ig_block ig_block_make(ig_cpu_routine *routine, int expr, ingot_type type,
                       const int64_t spans[IG_VAR_GATHERED])
{
    ig_block block = {.type = type};
    int64_t count = 1;
    for (size_t i = 0; i < IG_COUNT(inner_first); i++) {
        int var = inner_first[i];
        block.spans[var] = spans[var];
        block.strides[var] = spans[var] ? count : 0;
        count *= ig_max(spans[var], 1);
    }
    block.offset = ig_reserve_local(routine, count * (int64_t)ingot_type_size(type));
    block.tile_loop = ig_block_tile_loop(routine, &block, expr);
    return block;
}

ig_block ig_block_make_in_place(ig_cpu_routine *routine, int expr, ingot_type type,
                                const int64_t spans[IG_VAR_GATHERED])
{
    const ig_group *group = routine->group;
    const ig_store *store = group->stores;
    ig_expr access = {.kind = IG_EXPR_LITERAL};
    if (expr != IG_EPILOGUE)
        access = group->exprs[expr];
    else if (group->store_count == 1 && group->exprs[store->expr].kind == IG_EXPR_RESULT)
        access = (ig_expr){.kind = IG_EXPR_LOAD, .tensor = store->tensor, .index = store->index};
    ig_block block = {.type = type, .tensor = access.tensor, .index = access.index};
    bool fits =
        ig_find_strides(&access, block.strides) && group->tensors[block.tensor].type == type;
    for (int64_t i = 0, count = 1; fits && i < (int64_t)IG_COUNT(inner_first); i++) {
        const int var = inner_first[i];
        block.spans[var] = spans[var];
        if (spans[var] <= 1)
            block.strides[var] = spans[var] * count;
        else
            fits = count == 1 ? block.strides[var] == 1 : block.strides[var] >= count;
        count = ig_max(count, spans[var] * block.strides[var]);
    }
    for (int i = 0; fits && spans[IG_VAR_BATCH] > 1 && i < block.index->count; i++)
        fits = block.index->terms[i].atom->kind == IG_ATOM_VAR;
    return fits ? block : ig_block_make(routine, expr, type, spans);
}

void *ig_block_elements(const ig_block *block, const ig_frame *frame,
                        const ig_range ranges[IG_VAR_GATHERED])
{
    if (!block->index)
        return frame->locals + block->offset;
    return (char *)frame->tensors[block->tensor] +
           ig_first_index(block->index, ranges) * (int64_t)ingot_type_size(block->type);
}

void *ig_block_run(const ig_block *block, ig_frame *frame, const ig_range ranges[IG_VAR_GATHERED])
{
    ig_range used[IG_VAR_GATHERED];
    for (int var = 0; var < IG_VAR_GATHERED; var++)
        used[var] = (ig_range){ranges[var].first, block->spans[var] ? ranges[var].count : 1};
    if (!block->index)
        ig_tile_loop_run_ranges(block->tile_loop, frame, used);
    return ig_block_elements(block, frame, ranges);
}

void ig_block_spans(const ig_group *group, const int vars[3], int64_t elements,
                    int64_t spans[IG_VAR_GATHERED])
{
    for (int i = 2; i >= 0; i--) {
        spans[vars[i]] = ig_even_block(group->extents[vars[i]], ig_max(elements, 1), 1);
        elements /= spans[vars[i]];
    }
}

int64_t ig_count_tasks(const ig_group *group, const int64_t *spans, uint64_t shared)
{
    int64_t count = 1;
    for (int var = 0; var < IG_VAR_GATHERED; var++)
        count *= shared & IG_BIT(var) ? ig_ceil_div(group->extents[var], spans[var]) : 1;
    return count;
}

void ig_task_ranges(const ig_group *group, const int64_t *spans, uint64_t shared, int64_t task,
                    ig_range ranges[IG_VAR_GATHERED])
{
    for (int var = IG_VAR_GATHERED - 1; var >= 0; var--) {
        int64_t extent = group->extents[var], span = shared & IG_BIT(var) ? spans[var] : extent;
        int64_t count = ig_ceil_div(extent, span);
        ranges[var] = ig_block_range(extent, span, task % count);
        task /= count;
    }
}
