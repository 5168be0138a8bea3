/* The vector routines for tensors of bytes against plain C, on every instruction set that this
 * processor has. Groups reach only the fastest set of each width. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/isa/byte_isa.h"
#include "cpu/tile.h"

enum { LINES = 60, LANES = 70, WORD = 4 };

static uint32_t draw(uint64_t *random)
{
    *random = *random * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*random >> 32);
}

/* Half of them are at an end of either type's range, where an instruction might saturate. */
static void draw_bytes(uint64_t *random, uint8_t *bytes, size_t count)
{
    static const uint8_t ends[] = {0xff, 0x80, 0x7f, 0xff};
    for (size_t i = 0; i < count; i++)
        bytes[i] = draw(random) % 2 ? ends[draw(random) % 4] : (uint8_t)draw(random);
}

static int32_t value_of(uint8_t byte, bool is_signed)
{
    return is_signed && byte > INT8_MAX ? byte - 256 : byte;
}

static void check_multiply(const ig_byte_isa *isa, uint64_t *random, int64_t m)
{
    enum { MOST_K = 48, MOST_N = 32 };
    const int64_t words = 1 + draw(random) % (MOST_K / WORD), k = words * isa->word_k;
    const int64_t width = isa->panel_n;
    const bool is_signed = isa->widen ? m % 2 : isa->left_type == INGOT_INT8;
    uint8_t a[LINES][MOST_K], b[MOST_K * MOST_N];
    int16_t wide_a[LINES][MOST_K], wide_b[MOST_K * MOST_N];
    int32_t before[LINES][MOST_N], c[LINES][MOST_N];
    draw_bytes(random, (uint8_t *)a, sizeof a);
    draw_bytes(random, b, sizeof b);
    draw_bytes(random, (uint8_t *)before, sizeof before);
    memcpy(c, before, sizeof c);
    ig_panel_matmul job = {.a = {(char *)a, MOST_K, WORD},
                           .b = (char *)b,
                           .c = {(char *)c, sizeof c[0], WORD},
                           .m = m,
                           .n = 1 + draw(random) % width,
                           .k = words,
                           .adds = draw(random) % 2};
    if (isa->widen) {
        const ig_tile wide = {(char *)wide_a, sizeof wide_a[0], WORD};
        isa->widen(&wide, &job.a, (ig_area){m, k}, is_signed);
        isa->widen(&(ig_tile){.data = (char *)wide_b}, &(ig_tile){.data = (char *)b},
                   (ig_area){1, k * width}, true);
        job.a = wide;
        job.b = (char *)wide_b;
    }
    isa->multiply(&job);
    for (int64_t i = 0; i < m * job.n; i++) {
        const int64_t row = i / job.n, column = i % job.n, step = isa->word_k;
        uint32_t sum = job.adds ? (uint32_t)before[row][column] : 0;
        for (int64_t j = 0; j < k; j++)
            sum += (uint32_t)(value_of(a[row][j], is_signed) *
                              value_of(b[(j / step * width + column) * step + j % step], true));
        assert_int_equal((uint32_t)c[row][column], sum);
    }
    if (m < LINES)
        assert_memory_equal(c[m], before[m], sizeof c[m]);
}

static int32_t round_within(float x, int32_t zero, ig_byte_rounding r)
{
    return isnan(x) ? 0 : (int32_t)fmin(fmax((double)rintf(x) + zero, r.low), r.high);
}

static ig_byte_rounding draw_rounding(uint64_t *random)
{
    const int32_t lowest = draw(random) % 2 ? INT8_MIN : 0;
    return (ig_byte_rounding){lowest + (int32_t)(draw(random) % 256),
                              lowest + (int32_t)(draw(random) % 2 * 40), lowest + UINT8_MAX};
}

static const char *at(ig_tile tile, int64_t line, int64_t lane)
{
    return tile.data + line * tile.pitch + lane * tile.step;
}

static int32_t quantize_one(const ig_quantizer *q, const ig_tile *args, int64_t line, int64_t lane)
{
    int32_t sum, zero;
    float real, scale;
    memcpy(&sum, at(args[0], line, lane), WORD);
    memcpy(&real, &sum, WORD);
    memcpy(&zero, at(args[1], line, lane), WORD);
    memcpy(&scale, at(args[2], line, lane), WORD);
    if (q->kind == IG_QUANTIZE_FLOATS)
        return round_within(real * scale, q->first.zero + zero, q->first);
    if (q->kind == IG_QUANTIZE_QUOTIENTS)
        return round_within(real / scale, q->first.zero + zero, q->first);
    int32_t steps = round_within((float)(sum - zero) * scale, q->first.zero, q->first);
    if (q->kind == IG_QUANTIZE_SUMS)
        return steps;
    const ig_residual *r = &q->residual;
    int64_t other = value_of((uint8_t)*at(args[3], line, lane), r->is_signed);
    int64_t total = (int64_t)steps * r->multipliers[0] + other * r->multipliers[1] - r->excess;
    return round_within((float)total * r->scale, r->rounding.zero, r->rounding);
}

static void check_quantize(const ig_byte_isa *isa, uint64_t *random, int64_t lanes)
{
    enum { FEW = 5 };
    static const float specials[] = {NAN, INFINITY, -INFINITY, 1e30F, -1e30F, -0.0F};
    ig_quantizer q = {.kind = (ig_quantizer_kind)(draw(random) % (IG_QUANTIZE_RESIDUAL + 1))};
    q.first = draw_rounding(random);
    q.residual = (ig_residual){{3000001, 1700003}, 400000000, 0x1p-22F, .is_signed = lanes % 2};
    q.residual.rounding = draw_rounding(random);
    int32_t sums[FEW * LANES], zeros[FEW * LANES];
    float reals[FEW * LANES], scales[FEW * LANES];
    uint8_t others[FEW * LANES], results[FEW * LANES] = {0};
    draw_bytes(random, others, sizeof others);
    for (int i = 0; i < FEW * LANES; i++) {
        sums[i] = (int32_t)(draw(random) % 2000) - 1000;
        reals[i] = i % 7 ? (float)sums[i] : specials[draw(random) % 6];
        zeros[i] = (int32_t)(draw(random) % 9);
        scales[i] = draw(random) % 2 ? 0.25F : 0.137F; /* the first makes ties */
    }
    const ptrdiff_t pitch = (ptrdiff_t)LANES * WORD;
    ig_tile args[] = {{ig_quantizes_floats(q.kind) ? (char *)reals : (char *)sums, pitch, WORD},
                      {(char *)zeros, pitch, WORD},
                      {(char *)scales, pitch, WORD},
                      {(char *)others, LANES, 1}};
    for (int i = 0; i < 3; i++) {
        args[i].pitch *= draw(random) % 4 < (i ? 1U : 3U);
        args[i].step *= draw(random) % 4 > 0;
    }
    ig_quantize_tile(isa->maps, &q, &(ig_tile){(char *)results, LANES, 1}, args,
                     (ig_area){FEW, lanes});
    for (int i = 0; i < FEW * LANES; i++)
        assert_int_equal(results[i], i % LANES < lanes
                                         ? (uint8_t)quantize_one(&q, args, i / LANES, i % LANES)
                                         : 0);
}

static void check_stencil(const ig_byte_isa *isa, uint64_t *random, int64_t lanes)
{
    enum { MOST_TAPS = 9, MOST_LINES = 8 };
    const ig_stencil_kind kind = (ig_stencil_kind)(draw(random) % (IG_STENCIL_MAX + 1));
    const int count = draw(random) % 2 ? MOST_TAPS : 1 + (int)(draw(random) % MOST_TAPS),
              lines = 1 + (int)(draw(random) % MOST_LINES);
    uint8_t source[MOST_TAPS + MOST_LINES][LANES];
    int16_t weights[MOST_TAPS][LANES];
    int32_t results[MOST_LINES][LANES];
    ig_tap taps[MOST_TAPS];
    draw_bytes(random, (uint8_t *)source, sizeof source);
    draw_bytes(random, (uint8_t *)weights, sizeof weights);
    for (int i = 0; i < count; i++)
        taps[i] = (ig_tap){(char *)source[i], (char *)weights[i], LANES};
    isa->maps->stencils[kind](&(ig_window_job){.out = {(char *)results, sizeof results[0], WORD},
                                               .area = {lines, lanes},
                                               .taps = taps,
                                               .tap_count = count});
    for (int64_t i = 0; i < lines * lanes; i++) {
        int32_t total = 0;
        for (int tap = 0; tap < count; tap++) {
            int32_t x = source[i / lanes + tap][i % lanes];
            x *= kind == IG_STENCIL_WEIGHTED_SUM ? weights[tap][i % lanes] : 1;
            total = kind != IG_STENCIL_MAX ? total + x : x > total ? x : total;
        }
        assert_int_equal(results[i / lanes][i % lanes], total);
    }
}

static void check_table(const ig_byte_isa *isa, uint64_t *random, int64_t lanes)
{
    uint8_t table[UINT8_MAX + 1], before[3 * (2 * LANES + 1)], after[sizeof before];
    draw_bytes(random, table, sizeof table);
    draw_bytes(random, before, sizeof before);
    memcpy(after, before, sizeof after);
    const ptrdiff_t step = 1 + draw(random) % 2, pitch = lanes * step + draw(random) % 2;
    ig_look_up_bytes(isa->maps, table, (ig_tile){(char *)after, pitch, step}, (ig_area){3, lanes});
    for (ptrdiff_t i = 0; i < (ptrdiff_t)sizeof after; i++) {
        const bool is_inside = i < 3 * pitch && i % pitch % step == 0 && i % pitch < lanes * step;
        assert_int_equal(after[i], is_inside ? table[before[i]] : before[i]);
    }
}

static void check_all(void (*check)(const ig_byte_isa *, uint64_t *, int64_t), int64_t largest)
{
    const ig_byte_isa *isas[IG_MAX_BYTE_ISAS];
    for (size_t i = ig_byte_isa_list(isas); i-- > 0;) {
        uint64_t random = 1;
        print_message("%s\n", isas[i]->name);
        for (int64_t trial = 0; trial < 6 * largest; trial++)
            check(isas[i], &random, 1 + trial % largest);
    }
}

static void test_multiply(void **state)
{
    (void)state;
    check_all(check_multiply, LINES);
}

static void test_quantize(void **state)
{
    (void)state;
    check_all(check_quantize, LANES);
}

static void test_stencils(void **state)
{
    (void)state;
    check_all(check_stencil, LANES);
}

static void test_tables(void **state)
{
    (void)state;
    check_all(check_table, LANES);
}

/* The picture ends at its last byte, so that a sanitizer sees any access past it. */
static void check_channel(const ig_isa *isa, uint64_t *random, int64_t lanes, ptrdiff_t step)
{
    const ptrdiff_t pitch = lanes * step + 1;
    const size_t size = (size_t)(pitch + (lanes - 1) * step + 1);
    uint8_t *picture = malloc(size), *copy = calloc(size, 1);
    uint32_t words[2][LANES];
    assert_true(picture && copy);
    draw_bytes(random, picture, size);
    const ig_tile plane = {(char *)words, sizeof words[0], WORD};
    const ig_area area = {2, lanes};
    ig_tile_copy(isa, &plane, INGOT_UINT32, &(ig_tile){(char *)picture, pitch, step}, INGOT_UINT8,
                 area);
    ig_tile_copy(isa, &(ig_tile){(char *)copy, pitch, step}, INGOT_UINT8, &plane, INGOT_UINT32,
                 area);
    for (ptrdiff_t i = 0; i < (ptrdiff_t)size; i++) {
        const bool is_in_channel = i % pitch % step == 0 && i % pitch / step < lanes;
        assert_int_equal(copy[i], is_in_channel ? picture[i] : 0);
        if (is_in_channel)
            assert_int_equal(words[i / pitch][i % pitch / step], picture[i]);
    }
    free(picture);
    free(copy);
}

static void test_a_channel_to_a_plane_and_back(void **state)
{
    (void)state;
    const ig_isa *isas[IG_MAX_ISAS];
    uint64_t random = 1;
    for (size_t i = ig_isa_list(isas); i-- > 0;) {
        for (int trial = 0; trial < 5 * LANES; trial++)
            check_channel(isas[i], &random, 1 + trial % LANES, 1 + trial / LANES);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_multiply), cmocka_unit_test(test_quantize),
        cmocka_unit_test(test_stencils), cmocka_unit_test(test_tables),
        cmocka_unit_test(test_a_channel_to_a_plane_and_back)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
