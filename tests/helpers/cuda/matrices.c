/* The tensor cores: ldmatrix, mma.sync and wgmma, with the specification's fragment layouts. */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/type.h"
#include "machine.h"

enum { M = 16, MAX_K = 32, MAX_N = 256 };

typedef enum element { F16, BF16, TF32, U8, S8 } element;

static bool is_whole_warp(warp *w)
{
    if (w->live != ALL_LANES)
        fault(w, "the warp lacks some of its threads");
    return is_converged(w);
}

static uint32_t elements_per_word(element type)
{
    return type == TF32 ? 1 : type >= U8 ? 4 : 2;
}

/* An instruction's type is that of A. With uint8, B is int8 and the sums are int32. */
static element type_of_b(element type)
{
    return type == U8 ? S8 : type;
}

static float decode(element type, uint32_t word, uint32_t index)
{
    if (type == TF32)
        return ig_bits_float(word & 0xffffe000);
    if (type >= U8)
        return type == U8 ? (float)(uint8_t)(word >> 8 * index)
                          : (float)(int8_t)(word >> 8 * index);
    uint16_t bits = (uint16_t)(word >> 16 * index);
    return type == F16 ? ig_half_to_float(bits) : ig_bfloat_to_float(bits);
}

/* ---- Fragments ---- */

/* In the specification's words, a lane has a groupID of lane / 4 and a threadID_in_group of lane
 * % 4. The first is its row of A and of the sums, and its column of B. */

static void read_a(const warp *w, const operand *from, element type, float a[M][MAX_K])
{
    uint32_t packed = elements_per_word(type);
    for (uint32_t r = 0; r < from->count; r++) {
        FOR_LANES (lane) {
            for (uint32_t i = 0; i < packed; i++)
                a[lane / 4 + r % 2 * 8][(r / 2 * 4 + lane % 4) * packed + i] =
                    decode(type, w->rows[from->rows[r]][lane], i);
        }
    }
}

static void read_b(const warp *w, const operand *from, element type, float b[MAX_K][8])
{
    uint32_t packed = elements_per_word(type);
    for (uint32_t r = 0; r < from->count; r++) {
        FOR_LANES (lane) {
            for (uint32_t i = 0; i < packed; i++)
                b[(r * 4 + lane % 4) * packed + i][lane / 4] =
                    decode(type, w->rows[from->rows[r]][lane], i);
        }
    }
}

/* The specification leaves the rounding open. This is the worst for a long sum, and what GPUs do.
 */
static uint32_t add_towards_zero(float x, float y)
{
    float sum = x + y;
    return ig_float_bits(sum) - (fabsf(sum) > fabs((double)x + y) && fabsf(sum) <= FLT_MAX);
}

/* Every four registers are 8 more columns of `b`, which is dense. With no `from`, the sums start at
 * 0. A float holds one instruction's products of bytes exactly. */
static void accumulate(warp *w, element type, const operand *to, const operand *from,
                       uint32_t k_count, float a[M][MAX_K], const float *b)
{
    const uint32_t columns = to->count < 4 ? 8 : 2 * to->count; /* with two registers, M is 8 */
    for (uint32_t first = 0; first < to->count; first += 4) {
        float product[M][8] = {0};
        for (uint32_t m = 0; m < M; m++) {
            for (uint32_t k = 0; k < k_count; k++) {
                for (uint32_t n = 0; n < 8; n++)
                    product[m][n] += a[m][k] * b[k * columns + 2 * first + n];
            }
        }
        for (uint32_t i = 0; i < 4 && i < to->count; i++) {
            FOR_LANES (lane) {
                uint32_t old = from ? w->rows[from->rows[first + i]][lane] : 0;
                float x = product[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
                w->rows[to->rows[first + i]][lane] = type == U8
                                                         ? old + (uint32_t)(int32_t)x
                                                         : add_towards_zero(ig_bits_float(old), x);
            }
        }
    }
}

static void load_matrices(warp *w, const instruction *in)
{
    if (!is_whole_warp(w))
        return;
    const operand *to = &in->operands[0];
    if (to->count != in->number || to->count > 4)
        fault(w, "wrong number of registers");
    uint16_t lines[WARP_SIZE][8] = {0};
    for (uint32_t lane = 0; lane < 8 * to->count; lane++) {
        uint32_t offset = shared_offset(w, w->block, shared_address(w, in, 1, lane), CHUNK_BYTES);
        memcpy(lines[lane], w->block->shared + offset, CHUNK_BYTES);
    }
    for (uint32_t r = 0; r < to->count; r++) {
        FOR_LANES (lane) {
            uint32_t word = 0;
            for (uint32_t i = 0; i < 2; i++) {
                uint32_t y = lane / 4, x = lane % 4 * 2 + i;
                word |= (uint32_t)(in->form->detail ? lines[8 * r + x][y] : lines[8 * r + y][x])
                        << 16 * i;
            }
            w->rows[to->rows[r]][lane] = word;
        }
    }
}

static void multiply_in_warp(warp *w, const instruction *in)
{
    if (!is_whole_warp(w))
        return;
    const operand *o = in->operands;
    element type = in->form->detail;
    uint32_t k = 4 * o[2].count * elements_per_word(type);
    uint32_t blocks = strstr(in->form->name, ".m8n8") ? 1 : 2;
    if (o[0].count != 2 * blocks || o[3].count != 2 * blocks || o[2].count > 2 ||
        o[1].count != blocks * o[2].count ||
        k != strtoul(strchr(in->form->name, 'k') + 1, NULL, 10))
        fault(w, "wrong number of registers");
    float a[M][MAX_K] = {0}, b[MAX_K][8] = {0};
    read_a(w, &o[1], type, a);
    read_b(w, &o[2], type_of_b(type), b);
    accumulate(w, type, &o[0], &o[3], k, a, (const float *)b);
}

/* ---- wgmma ---- */

/* A matrix descriptor, in bytes. */
typedef struct tile {
    uint32_t start, leading, stride, width;
    element type;
    bool is_transposed; /* M or N is the contiguous axis, and not K */
} tile;

static tile describe_tile(const warp *w, uint64_t descriptor, element type, bool is_transposed)
{
    static const uint32_t widths[] = {0, 128, 64, 32};
    tile t = {.start = (descriptor & 0x3fff) << 4,
              .leading = (descriptor >> 16 & 0x3fff) << 4,
              .stride = (descriptor >> 32 & 0x3fff) << 4,
              .width = widths[descriptor >> 62],
              .type = type,
              .is_transposed = is_transposed};
    if (!t.width || descriptor >> 49 & 7)
        fault(w, "the stand-in reads only swizzled tiles, with no base offset");
    return t;
}

/* Reads the 16 bytes that start at (outer, k), by the specification's table of canonical layouts.
 * They go to every `step`-th float. */
static void read_chunk(const warp *w, const tile *t, uint32_t outer, uint32_t k, float *to,
                       size_t step)
{
    const block *b = w->block;
    uint32_t packed = elements_per_word(t->type), size = 4 / packed, address = t->start;
    if (t->is_transposed)
        address += outer * size % t->width + outer * size / t->width * t->leading +
                   k % 8 * t->width + k / 8 * t->stride;
    else
        address += outer % 8 * t->width + outer / 8 * t->stride + k * size;
    uint32_t offset =
        shared_offset(w, b, b->rank << RANK_SHIFT | swizzle(address, t->width), CHUNK_BYTES);
    if (b->written_at[offset / CHUNK_BYTES] == b->proxy_fences)
        fault(w, "no fence.proxy.async came after the store to byte %u of shared memory", offset);
    uint32_t words[4];
    memcpy(words, b->shared + offset, sizeof words);
    for (uint32_t i = 0; i < 4 * packed; i++)
        to[i * step] = decode(t->type, words[i / packed], i % packed);
}

/* Element (outer, k) goes to to[(outer - first) * outer_step + k * k_step]. */
static void read_tile(const warp *w, tile t, uint32_t first, uint32_t count, float *to,
                      size_t outer_step, size_t k_step)
{
    uint32_t chunk = 4 * elements_per_word(t.type);
    for (uint32_t outer = 0; outer < count; outer += t.is_transposed ? chunk : 1) {
        for (uint32_t k = 0; k < 2 * chunk; k += t.is_transposed ? 1 : chunk)
            read_chunk(w, &t, first + outer, k, to + outer * outer_step + k * k_step,
                       t.is_transposed ? outer_step : k_step);
    }
}

/* The operands are d, a, b, scale-d, the signs of a and b, and then whether each of those that is
 * in shared memory is transposed. Each warp computes its own 16 rows. */
static void finish_multiply(warp *w, const multiply *m)
{
    const operand *o = m->in->operands;
    element type = m->in->form->detail;
    bool is_a_shared = o[1].count == 1;
    float a[M][MAX_K] = {0}, b[MAX_K * MAX_N] = {0};
    if (is_a_shared)
        read_tile(w, describe_tile(w, m->a, type, type < TF32 && o[6].value),
                  w->index % WARPGROUP_WARPS * M, M, (float *)a, MAX_K, 1);
    else
        read_a(w, &o[1], type, a);
    read_tile(w, describe_tile(w, m->b, type_of_b(type), type < TF32 && o[6 + is_a_shared].value),
              0, m->in->number, b, 1, m->in->number);
    accumulate(w, type, &o[0], m->adds ? &o[0] : NULL, 8 * elements_per_word(type), a, b);
}

static uint64_t uniform_descriptor(const warp *w, const instruction *in, int number)
{
    FOR_LANES (lane) {
        if (wide_value(w, in, number, lane) != wide_value(w, in, number, 0))
            fault(w, "the threads have different descriptors");
    }
    return wide_value(w, in, number, 0);
}

static void issue_multiply(warp *w, const instruction *in)
{
    if (!is_whole_warp(w))
        return;
    const operand *o = in->operands;
    bool is_a_shared = o[1].count == 1;
    element type = in->form->detail;
    if (in->number % (type == U8 && in->number > 24 ? 16 : 8) || in->number > MAX_N ||
        o[0].count != in->number / 2 || (!is_a_shared && o[1].count != 4) ||
        in->operand_count != (type == U8     ? 4
                              : type == TF32 ? 6
                                             : 7U + is_a_shared) ||
        (type != U8 && (o[4].value != 1 || o[5].value != 1)))
        fault(w, "wrong operands");
    if (!w->has_multiply_fence)
        fault(w, "no wgmma.fence came first");
    multiply m = {.in = in,
                  .a = is_a_shared ? uniform_descriptor(w, in, 1) : 0,
                  .b = uniform_descriptor(w, in, 2),
                  .group = w->multiply_group,
                  .adds = row_of(w, in, 3)[0] & 1};
    IG_PUSH(&w->block->cluster->arena, w->multiplies, m);
    w->multiply_count++;
}

static void fence_multiplies(warp *w, const instruction *in)
{
    w->has_multiply_fence |= is_whole_warp(w);
}

static void commit_multiplies(warp *w, const instruction *in)
{
    w->multiply_group += is_whole_warp(w);
}

static void wait_for_multiplies(warp *w, const instruction *in)
{
    if (!is_whole_warp(w))
        return;
    size_t kept = 0;
    for (size_t i = 0; i < w->multiplies.count; i++) {
        const multiply *m = &w->multiplies.items[i];
        w->current = m->in;
        if (m->group + in->operands[0].value < w->multiply_group)
            finish_multiply(w, m);
        else
            w->multiplies.items[kept++] = *m;
    }
    w->multiplies.count = kept;
}

const form matrix_forms[] = {
    {"ldmatrix.sync.aligned.m8n8.x#.shared.b16", 2, load_matrices, false, .since = 75},
    {"ldmatrix.sync.aligned.m8n8.x#.trans.shared.b16", 2, load_matrices, true, .since = 75},
    {"mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32", 4, multiply_in_warp, F16, .since = 75},
    {"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", 4, multiply_in_warp, F16, .since = 80},
    {"mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", 4, multiply_in_warp, BF16, .since = 80},
    {"mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32", 4, multiply_in_warp, TF32, .since = 80},
    {"wgmma.mma_async.sync.aligned.m64n#k16.f32.f16.f16", 7, issue_multiply, F16,
     .is_hopper_only = true},
    {"wgmma.mma_async.sync.aligned.m64n#k16.f32.bf16.bf16", 7, issue_multiply, BF16,
     .is_hopper_only = true},
    {"wgmma.mma_async.sync.aligned.m64n#k8.f32.tf32.tf32", 6, issue_multiply, TF32,
     .is_hopper_only = true},
    {"mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32", 4, multiply_in_warp, U8, .since = 75},
    {"mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32", 4, multiply_in_warp, U8, .since = 80},
    {"wgmma.mma_async.sync.aligned.m64n#k32.s32.u8.s8", 4, issue_multiply, U8,
     .is_hopper_only = true},
    {"wgmma.fence.sync.aligned", 0, fence_multiplies, .is_hopper_only = true},
    {"wgmma.commit_group.sync.aligned", 0, commit_multiplies, .is_hopper_only = true},
    {"wgmma.wait_group.sync.aligned", 1, wait_for_multiplies, .is_hopper_only = true},
    {0}};
