/* Runs drawn groups on every instruction set that this processor has, against an evaluation by
 * elements. Include cmocka first. */
#ifndef TESTS_CPU_TRIALS_H
#define TESTS_CPU_TRIALS_H

#include "cpu/routine.h"
#include "group_reference.h"
#include "pool_fixture.h"

/* Draws a group for an instruction set, and returns the error that its float32 results may have,
 * relative to the larger of 1 and themselves. Zero asks for equal bits, but for NaNs. */
typedef double (*draw_fn)(sketch *s, const ig_isa *isa, int seed);

typedef struct trial {
    draw_fn draw;
    int seed;
    const ig_isa *isa;
    ig_pool *pool;
    ig_arena arena;
} trial;

static bool agree(ingot_type type, ig_scalar got, ig_scalar expected, double tolerance)
{
    if (got.integer == expected.integer || !ig_type_is_float(type))
        return got.integer == expected.integer;
    if (!isfinite(expected.real) || tolerance == 0)
        return isnan(expected.real) && isnan(got.real);
    double rounding = type == INGOT_FLOAT16 ? 0x1p-10 : type == INGOT_BFLOAT16 ? 0x1p-7 : 0;
    return fabs(got.real - expected.real) <= (tolerance + rounding) * fmax(1, fabs(expected.real));
}

static void run_trial(void *context)
{
    trial *t = context;
    sketch s = {&t->arena, {.arena = &t->arena}, .random = (uint64_t)t->seed * 7919};
    double tolerance = t->draw(&s, t->isa, t->seed);
    void *expected[MOST_TENSORS] = {0};
    for (int i = 0; i < s.group.tensor_count; i++)
        expected[i] = ig_copy(s.arena, s.data[i], (size_t)s.tensors[i].count,
                              ingot_type_size(s.tensors[i].type));

    const ig_cpu_routine *routine = ig_cpu_prepare_for(s.arena, &s.group, THREADS, t->isa);
    void *scratch = ig_alloc(s.arena, ig_cpu_scratch_bytes(routine), 1);
    memset(scratch, 0xff, ig_cpu_scratch_bytes(routine));
    assert_int_equal(ig_cpu_run(routine, s.data, scratch, t->pool), evaluate_group(&s, expected));

    for (int i = 0; i < s.group.tensor_count; i++) {
        ingot_type type = s.tensors[i].type;
        for (int64_t k = 0; s.tensors[i].is_written && k < s.tensors[i].count; k++) {
            ig_scalar got = ig_scalar_load(type, s.data[i], k);
            ig_scalar wanted = ig_scalar_load(type, expected[i], k);
            if (!agree(type, got, wanted, tolerance))
                fail_msg("%s, seed %d, %s tensor %d [%" PRId64 "]: %.9g (%" PRId64
                         "), not %.9g (%" PRId64 ")",
                         t->isa->name, t->seed, ingot_type_name(type), i, k, got.real, got.integer,
                         wanted.real, wanted.integer);
        }
    }
}

static void run_trials(ig_pool *pool, draw_fn draw, int count)
{
    const ig_isa *isas[IG_MAX_ISAS];
    size_t isa_count = ig_isa_list(isas);
    for (size_t i = 0; i < isa_count; i++) {
        for (int seed = 0; seed < count; seed++) {
            trial t = {draw, seed, isas[i], .pool = pool};
            assert_int_equal(ig_protect(&t.arena, run_trial, &t, NULL), INGOT_OK);
            ig_arena_free(&t.arena);
        }
    }
}

#endif
