/* The vector routines behind scans, top-k, index checks and box suppression, on every instruction
 * set that this processor has. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <math.h>

#include "cpu/isa/isa.h"

enum { LONGEST = 48 };

static void on_each_set(void (*check)(const ig_isa *isa, int count, int special))
{
    const ig_isa *isas[IG_MAX_ISAS];
    for (size_t i = 0, sets = ig_isa_list(isas); i < sets; i++) {
        for (int count = 1; count <= LONGEST; count++) {
            for (int special = 0; special < count; special++)
                check(isas[i], count, special);
        }
    }
}

/* In float32, the ones would be lost beside the first line. */
static void check_scan(const ig_isa *isa, int count, int special)
{
    float terms[3][LONGEST], sums[3][LONGEST] = {{0}};
    double totals[LONGEST] = {0};
    for (int i = 0; i < count; i++) {
        terms[0][i] = 0x1p30F;
        terms[1][i] = (float)(i + special);
        terms[2][i] = -0x1p30F;
    }
    isa->scan_down(&(ig_tile){(char *)sums, sizeof *sums, 4},
                   &(ig_tile){(char *)terms, sizeof *terms, 4}, totals, (ig_area){3, count});
    for (int i = 0; i < LONGEST; i++)
        assert_true(sums[2][i] == (i < count ? (float)(i + special) : 0) &&
                    totals[i] == sums[2][i]);
}

static void check_find_above(const ig_isa *isa, int count, int special)
{
    const float sign = special % 2 ? 1 : -1;
    float x[LONGEST];
    for (int i = 0; i < count; i++)
        x[i] = i != special ? sign * (float)(5 - i % 3) : special % 3 ? sign * 6 : NAN;
    const int whole = count / isa->lanes * isa->lanes;
    assert_int_equal(isa->find_above((char *)x, count, sign, 5), special < whole ? special : whole);
}

static void check_are_below(const ig_isa *isa, int count, int special)
{
    static const int64_t outside[] = {-1, LONGEST, INT64_MIN, INT64_MAX, (int64_t)1 << 32};
    int64_t x[LONGEST];
    for (int i = 0; i < count; i++)
        x[i] = i;
    assert_true(isa->are_below(x, count, count));
    x[special] = outside[special % 5];
    assert_false(isa->are_below(x, count, count));
}

/* Squares in a row, and one that shares 3 of 5 parts with the special one. */
static void check_overlaps(const ig_isa *isa, int count, int special)
{
    float boxes[4][LONGEST] = {{0}};
    for (int i = 0; i < count; i++) {
        boxes[0][i] = (float)(10 * i);
        boxes[2][i] = boxes[0][i] + 4;
        boxes[3][i] = 4;
    }
    const ig_tile tile = {(char *)boxes, sizeof *boxes, 4};
    const float x = boxes[0][special], near[] = {x + 1, 0, x + 5, 4},
                apart[] = {x + 5, 5, x + 9, 9};
    assert_true(isa->overlaps_any(&tile, count, near, 0.59F));
    assert_false(isa->overlaps_any(&tile, count, near, 0.61F));
    assert_false(isa->overlaps_any(&tile, count, apart, -1));
}

static void test_routines(void **state)
{
    (void)state;
    on_each_set(check_scan);
    on_each_set(check_find_above);
    on_each_set(check_are_below);
    on_each_set(check_overlaps);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_routines)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
