#include "cpu/block_matmul.h"

#include <string.h>

#include "cpu/block.h"
#include "cpu/chosen_weights.h"

enum {
    /* This many K steps of a panel stay in the L1 cache while the rows of A stream past it. */
    K_BLOCK = 256,
    MAX_WHOLE_K = K_BLOCK + K_BLOCK / 2,
    K_UNIT = 16,
    /* A single tile of rows uses a panel once, and does best reading it in long stretches. */
    STREAMING_K_BLOCK = 1024,
    /* Up to this many rows are faster reading B in place than widening it, or than packing it. */
    MAX_ROWS_UNWIDENED = IG_ROWS_AT_ONCE,
    MAX_ROWS_UNPACKED = 2 * IG_ROWS_AT_ONCE
};

/* The extra cycles for each multiply-add when the micro-kernel reads A transposed. */
#define TRANSPOSED_CYCLES 0.003

/* ---- Matrices ---- */

static int64_t bytes_of(const ig_matrix *matrix)
{
    return matrix->rows * matrix->stride * (int64_t)sizeof(float);
}

static ig_matrix shape_matrix(const ig_cpu_routine *routine, int row_var, int64_t rows,
                              int column_var, int64_t columns)
{
    const int64_t line = IG_CACHE_LINE / sizeof(float);
    int64_t stride = ig_round_up(columns, routine->isa->panel_n);
    if (stride % (8 * line) == 0) /* or a panel's rows would crowd into a few sets of the cache */
        stride += line;
    return (ig_matrix){.offset = 0,
                       .row_var = row_var,
                       .column_var = column_var,
                       .rows = rows,
                       .columns = columns,
                       .stride = stride};
}

ig_matrix ig_matrix_reserve(ig_cpu_routine *routine, int row_var, int64_t rows, int column_var,
                            int64_t columns)
{
    ig_matrix matrix = shape_matrix(routine, row_var, rows, column_var, columns);
    matrix.offset = ig_reserve_local(routine, bytes_of(&matrix));
    return matrix;
}

ig_tile ig_matrix_tile(const ig_matrix *matrix, const ig_frame *frame)
{
    return (ig_tile){frame->locals + matrix->offset, matrix->stride * (ptrdiff_t)sizeof(float),
                     sizeof(float)};
}

ig_matrix_tile_loop ig_matrix_assign(ig_cpu_routine *routine, const ig_matrix *matrix, int expr)
{
    ig_block block = {.offset = matrix->offset, .type = INGOT_FLOAT32};
    block.strides[matrix->row_var] = matrix->stride;
    block.strides[matrix->column_var] = 1;
    block.spans[matrix->row_var] = matrix->rows;
    block.spans[matrix->column_var] = matrix->columns;
    return (ig_matrix_tile_loop){ig_block_tile_loop(routine, &block, expr), matrix->row_var,
                                 matrix->column_var};
}

ig_matrix_tile_loop ig_matrix_epilogue(ig_cpu_routine *routine, const ig_matrix *matrix)
{
    return ig_matrix_assign(routine, matrix, IG_EPILOGUE);
}

void ig_matrix_tile_loop_run(const ig_matrix_tile_loop *tile_loop, ig_frame *frame,
                             const ig_range ranges[IG_VAR_GATHERED])
{
    ig_range used[IG_VAR_GATHERED];
    for (int var = 0; var < IG_VAR_GATHERED; var++) {
        bool is_used =
            var == IG_VAR_BATCH || var == tile_loop->row_var || var == tile_loop->column_var;
        used[var] = is_used ? ranges[var] : (ig_range){0, 1};
    }
    ig_tile_loop_run_ranges(tile_loop->tile_loop, frame, used);
}

/* ---- Preparing a matmul ---- */

/* Whether it loads float32 rows that are evenly spaced, each adjacent along `k_var`. */
static bool is_plain_matrix(const ig_group *group, const ig_expr *load, int k_var,
                            int64_t *row_stride)
{
    int64_t strides[IG_VAR_GATHERED] = {0};
    if (!ig_find_strides(load, strides) || group->tensors[load->tensor].type != INGOT_FLOAT32)
        return false;
    *row_stride = strides[IG_VAR_M];
    return strides[k_var] == 1;
}

/* For a few rows, packing or widening B costs more than it saves, as with a decoder's KV cache. */
static void choose_row_matmul(ig_block_matmul *p, const ig_expr *load, bool is_packed)
{
    const int64_t *extents = p->group->extents, width = p->b.stride;
    const int k_var = p->b.row_var, column_var = p->b.column_var;
    int64_t strides[IG_VAR_GATHERED] = {0};
    if (is_packed ? p->c.rows > MAX_ROWS_UNWIDENED
                  : p->c.rows > MAX_ROWS_UNPACKED || !ig_find_strides(load, strides))
        return;
    ingot_type type = p->group->tensors[load->tensor].type;
    bool is_half = type == INGOT_FLOAT16, has_plain_rows = p->a.row_var == IG_VAR_M;
    ptrdiff_t size = (ptrdiff_t)ingot_type_size(type);
    if (!is_half && (type != INGOT_FLOAT32 || is_packed))
        return;
    if (is_packed || (strides[column_var] == 1 && extents[column_var] % width == 0)) {
        p->by_rows = p->isa->weigh_lines[is_half];
        p->b_pitch = (is_packed ? width : strides[k_var]) * size;
    } else if (strides[k_var] == 1 && has_plain_rows && extents[k_var] % width == 0 &&
               p->b.rows % width == 0 && (k_var != IG_VAR_KEY || !p->group->padded_var_count)) {
        p->by_rows = p->isa->dot_lines[is_half];
        p->b_pitch = strides[column_var] * size;
    }
}

static void prepare_right(ig_cpu_routine *routine, ig_block_matmul *p, int b)
{
    const ig_group *group = routine->group;
    const int64_t width = routine->isa->panel_n;
    bool is_transposed = p->a.row_var != IG_VAR_M;
    p->b = (ig_matrix){.row_var = is_transposed ? p->a.row_var : p->a.column_var,
                       .column_var = p->c.column_var,
                       .rows = is_transposed ? p->a.rows : p->a.columns,
                       .columns = ig_min(width, p->c.columns),
                       .stride = width};
    p->b.offset =
        ig_reserve_local(routine, ig_round_up(p->b.rows, K_UNIT) * width * (int64_t)sizeof(float));
    const ig_expr *choice = ig_weights_choice(group);
    bool is_packed = group->kind == IG_GROUP_MATMUL && group->b_is_packed &&
                     (choice || !(group->exprs[b].vars >> IG_VAR_GATHERED));
    p->b_choice = is_packed || p->b_quantized ? choice : NULL;
    if (!p->has_offsets)
        choose_row_matmul(p, &group->exprs[b], is_packed);
    if (is_packed || p->by_rows)
        p->b_load = &group->exprs[b];
    else if (!p->b_quantized)
        p->pack_b = ig_matrix_assign(routine, &p->b, b);
}

ig_block_matmul ig_block_matmul_of_matrix(ig_cpu_routine *routine, const ig_matrix *c,
                                          const ig_matrix *a, int b)
{
    ig_block_matmul p = {.isa = routine->isa, .group = routine->group, .a = *a, .c = *c};
    prepare_right(routine, &p, b);
    return p;
}

/* An operand that is contiguous along M, such as a channels-first image, packs faster transposed.
 */
static void choose_packing(ig_cpu_routine *routine, ig_block_matmul *p, int a)
{
    ig_matrix transposed =
        shape_matrix(routine, p->a.column_var, p->a.columns, IG_VAR_M, p->a.rows);
    transposed.offset = p->a.offset =
        ig_reserve_local(routine, ig_max(bytes_of(&transposed), bytes_of(&p->a)));
    p->pack_a = ig_matrix_assign(routine, &p->a, a);
    ig_matrix_tile_loop other = ig_matrix_assign(routine, &transposed, a);
    if (ig_tile_loop_cost(other.tile_loop) + TRANSPOSED_CYCLES * (double)p->c.columns <
        ig_tile_loop_cost(p->pack_a.tile_loop)) {
        p->a = transposed;
        p->pack_a = other;
    }
}

ig_block_matmul ig_block_matmul_of_exprs(ig_cpu_routine *routine, const ig_matrix *c, int a, int b,
                                         int k_var)
{
    const ig_group *group = routine->group;
    ig_quantized_weights found, *quantized = NULL;
    if (ig_quantized_weights_match(routine->isa, group, &found))
        quantized = IG_COPY(routine->arena, ig_quantized_weights, &found, 1);
    bool widens = quantized || (group->b_is_packed &&
                                group->tensors[group->exprs[b].tensor].type != INGOT_FLOAT32);
    bool streams = c->rows <= (widens ? MAX_ROWS_UNWIDENED : routine->isa->tile_rows);
    int64_t most = streams ? STREAMING_K_BLOCK : K_BLOCK, whole = group->extents[k_var];
    int64_t unit = quantized && found.block < whole ? found.block : K_UNIT;
    int64_t k_block = whole <= most + most / 2 ? whole : ig_even_block(whole, most, unit);
    if (quantized)
        ig_quantized_weights_reserve(routine, quantized, k_block);
    ig_matrix left = shape_matrix(routine, IG_VAR_M, c->rows, k_var, k_block);
    ig_block_matmul p = {
        .isa = routine->isa, .group = group, .a = left, .c = *c, .b_quantized = quantized};
    if (a == IG_AT_OFFSETS)
        p.has_offsets = true;
    else if (is_plain_matrix(group, &group->exprs[a], k_var, &p.a_stride))
        p.a_load = &group->exprs[a];
    else
        choose_packing(routine, &p, a);
    prepare_right(routine, &p, b);
    return p;
}

void ig_block_matmul_add_epilogue(ig_cpu_routine *routine, ig_block_matmul *p)
{
    if (!p->b_quantized && !p->by_rows)
        p->simple_epilogue = ig_simple_epilogue_match(routine);
    if (!p->simple_epilogue)
        p->epilogue = ig_matrix_epilogue(routine, &p->c);
}

/* ---- Running a matmul ---- */

/* The element at the start of every range. */
static char *address_of(const ig_block_matmul *p, const ig_frame *frame, const ig_expr *load,
                        const ig_range *ranges)
{
    int64_t vars[IG_MAX_VARS];
    for (int var = 0; var < IG_VAR_GATHERED; var++)
        vars[var] = ranges[var].first;
    if (p->b_choice)
        vars[p->b_choice->var] = vars[IG_VAR_BATCH];
    int64_t size = (int64_t)ingot_type_size(p->group->tensors[load->tensor].type);
    return (char *)frame->tensors[load->tensor] + ig_index_eval(load->index, vars) * size;
}

static ig_tile left_operand(const ig_block_matmul *p, ig_frame *frame, const ig_range *ranges)
{
    if (p->a_load)
        return (ig_tile){address_of(p, frame, p->a_load, ranges),
                         p->a_stride * (ptrdiff_t)sizeof(float), sizeof(float)};
    if (p->pack_a.tile_loop)
        ig_matrix_tile_loop_run(&p->pack_a, frame, ranges);
    ig_tile packed = ig_matrix_tile(&p->a, frame);
    return p->a.row_var == IG_VAR_M ? packed : ig_tile_transposed(packed);
}

static const char *pack_panel(const ig_block_matmul *p, ig_frame *frame, const ig_range *ranges)
{
    ig_tile panel = ig_matrix_tile(&p->b, frame);
    /* Nobody reads the results of spare columns, but stale subnormals there would be slow. */
    if (ranges[p->b.column_var].count < p->b.stride)
        memset(panel.data, 0, (size_t)(ranges[p->b.row_var].count * panel.pitch));
    ig_matrix_tile_loop_run(&p->pack_b, frame, ranges);
    return panel.data;
}

const char *ig_block_matmul_weights(const ig_block_matmul *p, const ig_frame *frame,
                                    const ig_range *ranges)
{
    if (p->b_quantized)
        return ig_quantized_weights_words(p->b_quantized, frame, ranges);
    return p->b_load ? address_of(p, frame, p->b_load, ranges) : NULL;
}

/* Takes a streaming block in pieces, since a long sum is more accurate as a sum of short ones. */
static void multiply_in_pieces(const ig_block_matmul *p, const ig_panel_matmul *job)
{
    const int64_t most = ig_even_block(job->k, K_BLOCK / 2, K_UNIT);
    const int64_t bytes = most * p->b.stride * (int64_t)sizeof(float);
    ig_panel_matmul piece = *job;
    piece.k = most;
    piece.upcoming_bytes = bytes;
    piece.finish = NULL;
    int64_t left = job->k;
    for (; left > most; left -= most) {
        p->isa->multiply(&piece);
        piece.adds = true;
        piece.b += bytes;
        piece.upcoming += bytes;
        if (piece.step_offsets)
            piece.step_offsets += most;
        else
            piece.a.data += most * piece.a.step;
    }
    piece.k = left;
    piece.finish = job->finish;
    p->isa->multiply(&piece);
}

static void multiply_weights(const ig_block_matmul *p, const ig_frame *frame, ig_panel_matmul *job)
{
    ingot_type type = p->group->tensors[p->b_load->tensor].type;
    ptrdiff_t size = (ptrdiff_t)ingot_type_size(type);
    job->upcoming_bytes = job->k * p->b.stride * size;
    if (type != INGOT_FLOAT32) {
        ig_tile panel = ig_matrix_tile(&p->b, frame);
        ig_tile_copy(p->isa, &panel, INGOT_FLOAT32,
                     &(ig_tile){.data = (char *)job->b, .step = size}, type,
                     (ig_area){1, job->k * p->b.stride});
        job->b = panel.data;
    }
    if (job->k > MAX_WHOLE_K)
        multiply_in_pieces(p, job);
    else
        p->isa->multiply(job);
}

static void multiply_integers(const ig_block_matmul *p, const ig_frame *frame,
                              const ig_range *ranges, const ig_range *upcoming,
                              ig_panel_matmul *job)
{
    ig_integer_panel b =
        ig_quantized_weights_panel(p->b_quantized, frame, ranges, upcoming, job->b);
    if (job->m <= MAX_ROWS_UNWIDENED && job->k * b.bits % 32 == 0 && job->a.step == sizeof(float)) {
        p->isa->multiply_integers(job, &b);
        return;
    }
    char *panel = ig_matrix_tile(&p->b, frame).data;
    p->isa->expand_integers(panel, &b, job->k);
    job->b = panel;
    job->upcoming_bytes = job->k * p->b.stride * b.bits / 8;
    p->isa->multiply(job);
}

/* Moves on to the next panel, or to the first of the next block of K. Fails at the end. */
static bool next_panel(const ig_block_matmul *p, const ig_range *whole, ig_range *part)
{
    const int vars[] = {p->b.column_var, p->b.row_var};
    const int64_t blocks[] = {p->b.stride, p->b.rows};
    for (size_t i = 0; i < IG_COUNT(vars); i++) {
        ig_range all = whole[vars[i]], *range = &part[vars[i]];
        int64_t end = all.first + all.count, first = range->first + range->count;
        range->first = first < end ? first : all.first;
        range->count = ig_min(blocks[i], end - range->first);
        if (first < end)
            return true;
    }
    return false;
}

static ig_finish at_column(ig_finish finish, int64_t column)
{
    finish.out = ig_tile_at(finish.out, 0, column);
    finish.addend.data = finish.addend.data ? finish.addend.data + 4 * column : NULL;
    finish.bias = finish.bias ? finish.bias + 4 * column : NULL;
    finish.slopes = finish.slopes ? finish.slopes + 4 * column : NULL;
    return finish;
}

/* `finish` may be null. */
static void run(const ig_block_matmul *p, ig_frame *frame, const ig_range *ranges, bool adds,
                const ig_finish *finish)
{
    const int column_var = p->b.column_var, k_var = p->b.row_var;
    ig_range part[IG_VAR_GATHERED];
    memcpy(part, ranges, sizeof part);
    part[column_var].count = ig_min(part[column_var].count, p->b.stride);
    part[k_var].count = ig_min(part[k_var].count, p->b.rows);

    if (p->b_choice)
        part[IG_VAR_BATCH].first =
            ig_chosen_weights(p->group, p->b_choice, frame, ranges[IG_VAR_BATCH].first);

    ig_panel_matmul job = {.m = ranges[IG_VAR_M].count, .row_offsets = p->row_offsets};
    ig_finish own;
    job.upcoming = ig_block_matmul_weights(p, frame, part);
    for (bool has_more = true; has_more;) {
        int64_t column = part[column_var].first - ranges[column_var].first;
        bool is_later_block = column == 0 && part[k_var].first > ranges[k_var].first;
        if (is_later_block && ig_is_cancelled(frame->cancel))
            return;
        job.c = ig_tile_at(ig_matrix_tile(&p->c, frame), 0, column);
        job.n = part[column_var].count;
        job.k = part[k_var].count;
        job.adds = adds || part[k_var].first > ranges[k_var].first;
        job.step_offsets = p->has_offsets ? p->step_offsets + part[k_var].first : NULL;
        if (finish && part[k_var].first + job.k == ranges[k_var].first + ranges[k_var].count) {
            own = at_column(*finish, column);
            job.finish = &own;
        }
        ig_range current[IG_VAR_GATHERED];
        memcpy(current, part, sizeof current);
        current[IG_VAR_BATCH] = ranges[IG_VAR_BATCH];
        if (column == 0)
            job.a = left_operand(p, frame, current);
        current[IG_VAR_BATCH] = part[IG_VAR_BATCH];
        has_more = next_panel(p, ranges, part);
        job.b = job.upcoming;
        job.upcoming = ig_block_matmul_weights(p, frame, part);
        if (p->b_quantized) {
            multiply_integers(p, frame, current, part, &job);
        } else if (p->by_rows) {
            p->by_rows(&job, p->b_pitch);
        } else if (p->b_load) {
            multiply_weights(p, frame, &job);
        } else {
            job.b = job.upcoming = pack_panel(p, frame, current);
            p->isa->multiply(&job);
        }
    }
}

void ig_block_matmul_run(const ig_block_matmul *p, ig_frame *frame,
                         const ig_range ranges[IG_VAR_GATHERED], bool adds)
{
    run(p, frame, ranges, adds, NULL);
}

void ig_block_matmul_store(const ig_block_matmul *p, ig_frame *frame,
                           const ig_range ranges[IG_VAR_GATHERED])
{
    if (p->simple_epilogue) {
        ig_finish finish = ig_simple_epilogue_at(p->simple_epilogue, frame, ranges);
        run(p, frame, ranges, false, &finish);
        return;
    }
    run(p, frame, ranges, false, NULL);
    ig_matrix_tile_loop_run(&p->epilogue, frame, ranges);
}
