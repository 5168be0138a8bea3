#include "cpu/byte_matmul.h"

#include <string.h>

#include "cpu/block.h"
#include "cpu/byte_epilogue.h"

enum {
    WORD_BYTES = 4,
    /* A panel of this many bytes stays in the L1 cache while the rows of A stream past it. */
    PANEL_BYTES = 16 << 10,
    K_UNIT = 64
};

/* An operand's lines along K: rows of A, or columns of B. */
typedef struct operand {
    const ig_expr *load; /* if they are read where they lie */
    int64_t stride;      /* of those */
    ig_block block;      /* otherwise, where they are gathered */
    bool is_signed;
    size_t widened; /* the offset of their copy as int16 */
} operand;

struct ig_byte_matmul {
    const ig_isa *isa;
    const ig_byte_isa *bytes;
    const ig_group *group;
    int64_t k_block, packed_k;
    ptrdiff_t widened_pitch;
    operand a, b;
    const ig_expr *packed_b; /* in place of `b` */
    size_t panel;
    ig_block sums;
    const ig_byte_epilogue *epilogue; /* in place of the tile loop of `sums` */
};

/* The kernel check gives the CPU groups that were planned for a GPU, with either type of A. */
const ig_byte_isa *ig_byte_matmul_isa(const ig_cpu_routine *routine)
{
    const ig_byte_isa *own = ig_byte_isa_beside(routine->isa);
    return own->word_k == 2 || own->left_type == routine->group->left_type ? own
                                                                           : &ig_bytes_baseline;
}

/* ---- Preparing ---- */

/* A pitch of many cache lines would crowd a tile's rows into a few sets of the cache. */
static int64_t pitch_for(int64_t bytes)
{
    bytes = ig_round_up(bytes, IG_CACHE_LINE / 2);
    return bytes % (8 * (int64_t)IG_CACHE_LINE) == 0 ? bytes + IG_CACHE_LINE : bytes;
}

static ig_block reserve_block(ig_cpu_routine *routine, ingot_type type, int expr, const int vars[2],
                              int64_t lines, int64_t length)
{
    const int64_t size = (int64_t)ingot_type_size(type), pitch = pitch_for(length * size);
    ig_block block = {.offset = ig_reserve_local(routine, lines * pitch), .type = type};
    block.spans[vars[0]] = lines;
    block.spans[vars[1]] = ig_min(length, routine->group->extents[vars[1]]);
    block.strides[vars[0]] = pitch / size;
    block.strides[vars[1]] = 1;
    block.tile_loop = ig_block_tile_loop(routine, &block, expr);
    return block;
}

static operand prepare_operand(ig_cpu_routine *routine, const ig_byte_matmul *p, int var,
                               int64_t lines)
{
    const ig_group *group = routine->group;
    const int expr = var == IG_VAR_M ? group->a : group->b;
    const ingot_type type = var == IG_VAR_M ? group->left_type : INGOT_INT8;
    const ig_expr *load = &group->exprs[expr];
    operand o = {.is_signed = type == INGOT_INT8};
    int64_t strides[IG_VAR_GATHERED] = {0};
    if (ig_find_strides(load, strides) && strides[IG_VAR_K] == 1 &&
        group->extents[IG_VAR_K] % p->bytes->word_k == 0) {
        o.load = load;
        o.stride = strides[var];
    } else {
        o.block = reserve_block(routine, type, expr, (int[]){var, IG_VAR_K}, lines, p->k_block);
        o.stride = o.block.strides[var];
    }
    if (p->bytes->widen)
        o.widened = ig_reserve_local(routine, lines * p->widened_pitch);
    return o;
}

const ig_byte_matmul *ig_byte_matmul_create(ig_cpu_routine *routine, int64_t rows, int64_t columns)
{
    const ig_group *group = routine->group;
    ig_byte_matmul *p = IG_NEW(routine->arena, ig_byte_matmul, 1);
    *p =
        (ig_byte_matmul){.isa = routine->isa, .bytes = ig_byte_matmul_isa(routine), .group = group};
    const int64_t width = p->bytes->panel_n, word_k = p->bytes->word_k;
    const int64_t most = PANEL_BYTES / WORD_BYTES / width * word_k, k = group->extents[IG_VAR_K];
    p->k_block = k <= most + most / 4 ? k : ig_even_block(k, most, K_UNIT);
    p->packed_k = ig_round_up(k, word_k);
    p->widened_pitch = pitch_for(2 * ig_round_up(p->k_block, word_k));
    p->a = prepare_operand(routine, p, IG_VAR_M, rows);
    if (group->b_is_packed)
        p->packed_b = &group->exprs[group->b];
    else
        p->b = prepare_operand(routine, p, IG_VAR_N, width);
    p->panel = ig_reserve_local(routine, ig_ceil_div(p->k_block, word_k) * width * WORD_BYTES);
    p->sums = reserve_block(routine, INGOT_INT32, IG_EPILOGUE, (int[]){IG_VAR_M, IG_VAR_N}, rows,
                            ig_round_up(columns, width));
    p->epilogue = ig_byte_epilogue_match(routine);
    return p;
}

/* ---- Running ---- */

static char *address_of(const ig_frame *frame, const ig_expr *load, const ig_range *ranges)
{
    return (char *)frame->tensors[load->tensor] + ig_first_index(load->index, ranges);
}

/* The operand's lines, as words. What follows the last step of K in its word may be anything. */
static ig_tile read_lines(const ig_byte_matmul *p, const operand *o, ig_frame *frame,
                          const ig_range *ranges, int var)
{
    char *data =
        o->load ? address_of(frame, o->load, ranges) : ig_block_run(&o->block, frame, ranges);
    ig_tile lines = {data, o->stride, WORD_BYTES};
    if (!p->bytes->widen)
        return lines;
    ig_tile widened = {frame->locals + o->widened, p->widened_pitch, WORD_BYTES};
    p->bytes->widen(&widened, &lines, (ig_area){ranges[var].count, ranges[IG_VAR_K].count},
                    o->is_signed);
    return widened;
}

/* Where a panel of packed weights starts, given the block's first. */
static const char *find_panel(const ig_byte_matmul *p, const char *first, int64_t column, int64_t k)
{
    return first + column * p->packed_k + k * p->bytes->panel_n;
}

/* A panel has zeros past the end of K, so A needs none. */
static const char *read_panel(const ig_byte_matmul *p, ig_frame *frame, const ig_range *ranges,
                              const char *weights, int64_t words)
{
    const int64_t width = p->bytes->panel_n, word_k = p->bytes->word_k;
    ig_tile panel = {frame->locals + p->panel, width * WORD_BYTES, WORD_BYTES};
    if (weights) {
        ig_tile packed = {.data = (char *)weights};
        if (!p->bytes->widen)
            return packed.data;
        p->bytes->widen(&panel, &packed, (ig_area){1, words * width * word_k}, true);
        return panel.data;
    }
    ig_tile lines = read_lines(p, &p->b, frame, ranges, IG_VAR_N);
    const int64_t step_bytes = WORD_BYTES / word_k, used = ranges[IG_VAR_K].count * step_bytes;
    for (int64_t n = 0; used % WORD_BYTES && n < ranges[IG_VAR_N].count; n++)
        memset(lines.data + n * lines.pitch + used, 0, (size_t)(words * WORD_BYTES - used));
    lines = ig_tile_transposed(lines);
    ig_tile_copy(p->isa, &panel, INGOT_UINT32, &lines, INGOT_UINT32,
                 (ig_area){words, ranges[IG_VAR_N].count});
    return panel.data;
}

/* Has the micro-kernel fetch the weights of the panel after this one. */
static void look_ahead(const ig_byte_matmul *p, const char *weights, const ig_range *whole,
                       const ig_range *part, ig_panel_matmul *job)
{
    int64_t column = part[IG_VAR_N].first + p->bytes->panel_n - whole[IG_VAR_N].first;
    int64_t first = part[IG_VAR_K].first;
    if (column >= whole[IG_VAR_N].count) {
        column = 0;
        first += p->k_block;
    }
    int64_t k = ig_min(p->k_block, whole[IG_VAR_K].count - first);
    job->upcoming_bytes = weights && k > 0 ? k * p->bytes->panel_n : 0;
    job->upcoming = job->upcoming_bytes ? find_panel(p, weights, column, first) : NULL;
}

/* The last step of a panel, a few rows at a time, so that their sums are quantised while they are
 * in the first-level cache. */
static void finish_panel(const ig_byte_matmul *p, const ig_byte_epilogue_tiles *tiles,
                         ig_panel_matmul *job, int64_t column)
{
    const int64_t most = 2 * (int64_t)p->bytes->tile_rows * (p->bytes->tile_rows - 1), m = job->m;
    char *const a = job->a.data;
    if (m > most)
        job->upcoming_bytes /= ig_ceil_div(m, most);
    job->c.data -= job->adds ? 0 : column * WORD_BYTES;
    for (int64_t row = 0; row < m; row += most) {
        if (row > 0) {
            job->a.data += most * job->a.pitch;
            job->c.data += job->adds ? most * job->c.pitch : 0;
            job->upcoming = job->upcoming_bytes ? job->upcoming + job->upcoming_bytes : NULL;
        }
        job->m = ig_min(most, m - row);
        p->bytes->multiply(job);
        ig_byte_epilogue_run(p->epilogue, tiles, job, row, column);
    }
    job->a.data = a;
    job->m = m;
}

void ig_byte_matmul_run(const ig_byte_matmul *p, ig_frame *frame,
                        const ig_range ranges[IG_VAR_GATHERED])
{
    const int64_t width = p->bytes->panel_n, k = ranges[IG_VAR_K].count;
    const ig_range columns = ranges[IG_VAR_N];
    const ig_tile sums = {frame->locals + p->sums.offset, p->sums.strides[IG_VAR_M] * WORD_BYTES,
                          WORD_BYTES};
    ig_range part[IG_VAR_GATHERED];
    memcpy(part, ranges, sizeof part);
    const char *weights = p->packed_b ? address_of(frame, p->packed_b, ranges) : NULL;
    ig_byte_epilogue_tiles tiles;
    if (p->epilogue)
        tiles = ig_byte_epilogue_locate(p->epilogue, frame, ranges);
    for (int64_t block = 0; block * p->k_block < k; block++) {
        if (block > 0 && ig_is_cancelled(frame->cancel))
            return;
        part[IG_VAR_K] = ig_block_range(k, p->k_block, block);
        ig_panel_matmul job = {.a = read_lines(p, &p->a, frame, part, IG_VAR_M),
                               .c = sums,
                               .m = ranges[IG_VAR_M].count,
                               .k = ig_ceil_div(part[IG_VAR_K].count, p->bytes->word_k),
                               .adds = block > 0};
        for (int64_t column = 0; column < columns.count; column += width) {
            job.n = ig_min(width, columns.count - column);
            part[IG_VAR_N] = (ig_range){columns.first + column, job.n};
            job.b = read_panel(
                p, frame, part,
                weights ? find_panel(p, weights, column, part[IG_VAR_K].first) : NULL, job.k);
            job.c.data = sums.data + column * WORD_BYTES;
            look_ahead(p, weights, ranges, part, &job);
            if (p->epilogue && (block + 1) * p->k_block >= k)
                finish_panel(p, &tiles, &job, column);
            else
                p->bytes->multiply(&job);
        }
    }
    if (!p->epilogue)
        ig_block_run(&p->sums, frame, ranges);
}
