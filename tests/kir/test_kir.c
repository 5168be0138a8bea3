/* The kernel IR on the host: folding, finishing, printing and verifying. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "emit/spirv.h"
#include "words.h"

enum { THREADS = 64, SUBGROUP = 16 };

static kir_builder *new_builder(void **state)
{
    return kir_create(*state, &(kir_config){THREADS, SUBGROUP, 16, 16, 16, .binding_count = 2});
}

static const kir_kernel *finish(void **state, kir_builder *b)
{
    const kir_kernel *kernel = kir_finish(b);
    const char *problem = kir_verify(*state, kernel);
    if (problem)
        fail_msg("%s", problem);
    return kernel;
}

static void assert_body(void **state, kir_builder *b, const char *expected)
{
    ig_text text = {0};
    kir_print(*state, &text, finish(state, b));
    assert_string_equal(strstr(text.chars, "\n\n") + 2, expected);
}

/* ---- Folding ---- */

enum { POINTS = 8, FORMULAS = 40, PARAMS = 2 };

/* A value in the builder, with what C makes of it at each of a few points. */
typedef struct formula {
    kir_val value;
    uint32_t results[POINTS];
} formula;

static formula constant_formula(kir_builder *b, uint32_t k)
{
    formula result = {.value = kir_word(b, k)};
    for (int p = 0; p < POINTS; p++)
        result.results[p] = k;
    return result;
}

static formula random_formula(kir_builder *b, uint64_t *seed, const formula *known, uint32_t count)
{
    static const kir_op favoured[] = {KIR_ADD, KIR_MUL, KIR_SHL, KIR_USHR, KIR_AND, KIR_UMOD};
    kir_op op = random_word(seed) % 2 ? random_word(seed) % (KIR_EQ + 1)
                                      : favoured[random_word(seed) % IG_COUNT(favoured)];
    formula x = known[random_word(seed) % count], y = known[random_word(seed) % count];
    if (random_word(seed) % 8 == 0)
        x = constant_formula(b, awkward_word(seed));
    bool is_allowed = true;
    for (int p = 0; p < POINTS; p++)
        is_allowed = is_allowed && allowed_operand(op, y.results[p]) == y.results[p];
    if (!is_allowed || random_word(seed) % 2)
        y = constant_formula(b, allowed_operand(op, awkward_word(seed)));
    formula result = {.value = as_word(b, apply(b, op, x.value, y.value, y.value))};
    for (int p = 0; p < POINTS; p++)
        result.results[p] = word_result(op, x.results[p], y.results[p]);
    return result;
}

/* The leaves are the first formulas: the parameters by their tags, then the thread's index. */
static void check_stores(ig_arena *arena, const kir_kernel *kernel, const formula *formulas, int p)
{
    uint32_t *values = IG_NEW(arena, uint32_t, kernel->inst_count + 1);
    for (uint32_t n = 1; n <= kernel->inst_count; n++) {
        const kir_inst *inst = &kernel->insts[n];
        uint32_t x = values[inst->args[0]], y = values[inst->args[1]];
        if (inst->op == KIR_CONSTANT)
            values[n] = inst->subject;
        else if (inst->op == KIR_PARAM)
            values[n] = formulas[kernel->param_tags[inst->subject]].results[p];
        else if (inst->op == KIR_THREAD_INDEX)
            values[n] = formulas[PARAMS].results[p];
        else if (inst->op == KIR_SELECT)
            values[n] = x ? y : values[inst->args[2]];
        else if (inst->op == KIR_STORE)
            assert_int_equal(y, formulas[x].results[p]);
        else
            values[n] = word_result(inst->op, x, y);
    }
}

static void random_formulas_keep_their_values(void **state)
{
    for (uint64_t round = 0; round < 3000; round++) {
        uint64_t seed = round;
        kir_builder *b = new_builder(state);
        formula formulas[FORMULAS];
        for (uint32_t i = 0; i <= PARAMS; i++) {
            formulas[i].value = i < PARAMS ? kir_param(b, i) : kir_thread_index(b);
            for (int p = 0; p < POINTS; p++)
                formulas[i].results[p] = awkward_word(&seed) & (i < PARAMS ? ~0U : THREADS - 1);
        }
        for (uint32_t i = PARAMS + 1; i < FORMULAS; i++) {
            formulas[i] = random_formula(b, &seed, formulas, i);
            kir_store(b, 0, kir_word(b, i), formulas[i].value);
        }
        const kir_kernel *kernel = finish(state, b);
        for (int p = 0; p < POINTS; p++)
            check_stores(*state, kernel, formulas, p);
        ig_arena_free(*state);
    }
}

/* Operands are numbered false, true, and a bool that is not known. */
static void assert_truth_table(kir_builder *b, kir_op op, const int operands[3], kir_val unknown)
{
    kir_val values[] = {kir_bool(b, false), kir_bool(b, true), unknown};
    bool results[2];
    for (int guess = 0; guess < 2; guess++) {
        bool known[] = {false, true, guess};
        bool x = known[operands[0]], y = known[operands[1]], z = known[operands[2]];
        results[guess] = op == KIR_SELECT ? (x ? y : z) : word_result(op, x, y) & 1;
    }
    kir_val expected = results[0] == results[1] ? values[results[0]]
                       : results[1]             ? unknown
                                                : kir_op1(b, KIR_NOT, unknown);
    kir_val actual = apply(b, op, values[operands[0]], values[operands[1]], values[operands[2]]);
    assert_int_equal(actual.id, expected.id);
}

static void bools_fold_to_their_truth_tables(void **state)
{
    static const kir_op ops[] = {KIR_AND, KIR_OR, KIR_XOR, KIR_NOT, KIR_EQ, KIR_SELECT};
    kir_builder *b = new_builder(state);
    kir_val unknown = kir_opk(b, KIR_EQ, kir_param(b, 0), 5);
    for (size_t i = 0; i < IG_COUNT(ops); i++) {
        for (int n = 0; n < 27; n++) {
            int operands[] = {n % 3, n / 3 % 3, n / 9};
            if (ops[i] != KIR_SELECT || (operands[0] == 2) + (operands[1] == 2) + (n >= 18) < 2)
                assert_truth_table(b, ops[i], operands, unknown);
        }
    }
}

#define assert_same(x, y) assert_int_equal((x).id, (y).id)
#define assert_distinct(x, y) assert_int_not_equal((x).id, (y).id)

static void word_identities_apply(void **state)
{
    kir_builder *b = new_builder(state);
    kir_val x = kir_param(b, 0), y = kir_param(b, 1), thread = kir_thread_index(b);
    assert_same(kir_mad(b, x, 1, kir_word(b, 0)), x);
    assert_same(kir_mad(b, x, 0, y), y);
    assert_same(kir_opk(b, KIR_SUB, kir_opk(b, KIR_ADD, x, 7), 3), kir_opk(b, KIR_ADD, x, 4));
    assert_same(kir_mad(b, kir_opk(b, KIR_ADD, x, 2), 3, y),
                kir_opk(b, KIR_ADD, kir_mad(b, x, 3, y), 6));
    assert_same(kir_opk(b, KIR_MUL, x, 8), kir_opk(b, KIR_SHL, x, 3));
    assert_same(kir_opk(b, KIR_UDIV, x, 8), kir_opk(b, KIR_USHR, x, 3));
    assert_same(kir_opk(b, KIR_UMOD, x, 8), kir_opk(b, KIR_AND, x, 7));
    assert_same(kir_opk(b, KIR_ULT, thread, THREADS), kir_bool(b, true));
    assert_distinct(kir_opk(b, KIR_ULT, thread, THREADS - 1), kir_bool(b, true));
}

static void round_trips_cancel(void **state)
{
    kir_builder *b = new_builder(state);
    kir_val x = kir_param(b, 0), vector = kir_load(b, 0, x, 4), words[4];
    kir_val low = kir_op1(b, KIR_LOW_HALF, x), high = kir_op1(b, KIR_HIGH_HALF, x);
    assert_same(kir_op2(b, KIR_PACK_HALVES, low, high), x);
    assert_distinct(kir_op2(b, KIR_PACK_HALVES, high, low), x);
    assert_same(kir_op1(b, KIR_FLOAT_TO_BITS, kir_op1(b, KIR_BITS_TO_FLOAT, x)), x);
    for (int i = 0; i < 4; i++)
        words[i] = kir_extract(b, vector, i);
    assert_same(kir_vector(b, words, 4), vector);
    assert_distinct(kir_vector(b, words, 2), vector);
    words[1] = words[2];
    assert_distinct(kir_vector(b, words, 4), vector);
    assert_same(kir_extract(b, kir_vector(b, words, 4), 1), words[2]);
}

static void float_identities_respect_nan_infinity_and_signed_zero(void **state)
{
    kir_builder *b = new_builder(state);
    kir_val x = kir_op1(b, KIR_BITS_TO_FLOAT, kir_param(b, 0));
    assert_same(kir_opf(b, KIR_FMUL, x, 1), x);
    assert_same(kir_opf(b, KIR_FADD, x, -0.0F), x);
    assert_distinct(kir_opf(b, KIR_FADD, x, 0), x);
    assert_false(kir_is_constant(b, kir_opf(b, KIR_FMUL, x, 0), NULL));
    assert_false(kir_is_constant(b, kir_op2(b, KIR_FSUB, x, x), NULL));
    assert_false(kir_is_constant(b, kir_op2(b, KIR_FEQ, x, x), NULL));
    assert_same(kir_opf(b, KIR_FDIV, kir_float(b, 1), -4), kir_float(b, -0.25F));
    assert_same(kir_opf(b, KIR_PACK_HALVES, kir_float(b, 1), -2), kir_word(b, 0xc0003c00));
}

/* ---- Finishing ---- */

/* The same kernel, with its pure values and its reads of locals made in either order. */
static const kir_kernel *build_in_order(void **state, int first)
{
    kir_builder *b = new_builder(state);
    kir_val terms[2], reads[2];
    for (int i = first, n = 0; n < 2; n++, i ^= 1)
        terms[i] = kir_opk(b, KIR_MUL, kir_param(b, (uint32_t)i), 3 + 2 * (uint32_t)i);
    kir_var locals[2];
    for (int i = 0; i < 2; i++)
        locals[i] = kir_local(b, terms[i]);
    for (int i = first, n = 0; n < 2; n++, i ^= 1)
        reads[i] = kir_get(b, locals[i]);
    kir_store(b, 0, kir_add(b, terms[0], terms[1]), kir_add(b, reads[1], reads[0]));
    return finish(state, b);
}

static void the_order_of_arguments_changes_nothing(void **state)
{
    const kir_kernel *x = build_in_order(state, 0), *y = build_in_order(state, 1);
    assert_true(ig_key_equal(x->key, y->key));
    assert_memory_equal(x->param_tags, y->param_tags, 2 * sizeof *x->param_tags);
    size_t x_bytes, y_bytes;
    const void *x_code = ig_emit_spirv(*state, &(ig_spirv_target){0}, x, &x_bytes);
    const void *y_code = ig_emit_spirv(*state, &(ig_spirv_target){0}, y, &y_bytes);
    assert_int_equal(x_bytes, y_bytes);
    assert_memory_equal(x_code, y_code, x_bytes);
}

static ig_key key_of(void **state, uint32_t tag, uint32_t array_count)
{
    kir_builder *b = new_builder(state);
    kir_val index = kir_param(b, tag);
    kir_store(b, 0, index, kir_shared_load(b, kir_shared_array(b, 1, array_count), index));
    return finish(state, b)->key;
}

static void the_key_covers_all_but_the_tags(void **state)
{
    assert_true(ig_key_equal(key_of(state, 1, 8), key_of(state, 2, 8)));
    assert_false(ig_key_equal(key_of(state, 1, 8), key_of(state, 1, 9)));
}

static void dead_code_is_dropped(void **state)
{
    kir_builder *b = new_builder(state);
    kir_val zero = kir_word(b, 0), one = kir_word(b, 1), unused = kir_param(b, 7);
    kir_var sum = kir_local(b, zero);
    KIR_FOR (b, i, zero, unused, one)
        kir_set(b, sum, kir_add(b, kir_get(b, sum), kir_load(b, 1, i, 1)));
    kir_shared_store(b, kir_shared_array(b, 1, 4), zero, one);
    KIR_IF (b, kir_bool(b, false))
        kir_store(b, 1, zero, kir_get(b, sum));
    KIR_FOR (b, i, unused, zero, one)
        kir_store(b, 1, i, one);
    KIR_FOR (b, i, kir_word(b, 3), kir_word(b, 4), one)
        kir_store(b, 0, i, kir_param(b, 9));
    const kir_kernel *kernel = finish(state, b);
    assert_int_equal(kernel->inst_count, 3);
    assert_int_equal(kernel->local_count + kernel->shared_bytes, 0);
    assert_int_equal(kernel->param_count, 1);
    assert_int_equal(kernel->param_tags[0], 9);
    assert_memory_equal(kernel->bindings, ((kir_binding[]){{0, 4}, {0, 0}}),
                        2 * sizeof(kir_binding));
}

static void words_leave_loops_and_floats_stay(void **state)
{
    kir_builder *b = new_builder(state);
    kir_val size = kir_param(b, 0), base = kir_opk(b, KIR_MUL, size, 3);
    kir_val pair = kir_op1(b, KIR_LOW_HALF, size);
    KIR_FOR (b, i, kir_word(b, 0), size, kir_word(b, 1)) {
        kir_val value = kir_op2(b, KIR_PACK_HALVES, pair, kir_op1(b, KIR_UINT_TO_FLOAT, i));
        kir_store(b, 0, kir_add(b, base, i), value);
    }
    assert_body(state, b,
                "word %2 = param #0\n"
                "word %5 = mul %2 3\n"
                "word %6 = for 0 %2 1\n"
                "  word %7 = add %5 %6\n"
                "  float %8 = low_half %2\n"
                "  float %9 = uint_to_float %6\n"
                "  word %10 = pack_halves %8 %9\n"
                "  store binding0 %7 %10\n"
                "end\n");
}

static void a_value_that_two_blocks_use_is_computed_once(void **state)
{
    kir_builder *b = new_builder(state);
    kir_val x = kir_param(b, 0), inverse = kir_op1(b, KIR_NOT, x);
    for (uint32_t k = 0; k < 2; k++) {
        KIR_IF (b, kir_opk(b, KIR_EQ, x, k))
            kir_store(b, k, x, inverse);
    }
    assert_body(state, b,
                "word %1 = param #0\n"
                "bool %3 = eq %1 0\n"
                "word %4 = not %1\n"
                "if %3\n"
                "  store binding0 %1 %4\n"
                "end\n"
                "bool %9 = eq %1 1\n"
                "if %9\n"
                "  store binding1 %1 %4\n"
                "end\n");
}

static void a_long_chain_needs_no_deep_stack(void **state)
{
    enum { LENGTH = 300000 };
    kir_builder *b = new_builder(state);
    kir_val start = kir_param(b, 0), x = start;
    for (int i = 0; i < LENGTH; i++)
        x = kir_op2(b, KIR_MUL, x, start);
    kir_store(b, 0, start, x);
    assert_int_equal(finish(state, b)->inst_count, LENGTH + 2);
}

/* ---- Verifying ---- */

static void assert_refused(void **state, kir_builder *b, const char *reason)
{
    const char *problem = kir_verify(*state, kir_finish(b));
    if (!problem || !strstr(problem, reason))
        fail_msg("expected \"%s\", got \"%s\"", reason, problem ? problem : "no complaint");
}

static void wrong_types_and_places_are_refused(void **state)
{
    kir_builder *b = new_builder(state);
    kir_store(b, 0, kir_word(b, 0), kir_opf(b, KIR_ADD, kir_word(b, 1), 0));
    assert_refused(state, b, "(add) has operands of the wrong types");
    b = new_builder(state);
    kir_store(b, 0, kir_word(b, 0), kir_float(b, 1));
    assert_refused(state, b, "(store) has operands of the wrong types");
    b = new_builder(state);
    kir_store(b, 0, kir_word(b, 0), kir_extract(b, kir_zero(b, KIR_WORD2), 2));
    assert_refused(state, b, "(extract) has operands of the wrong types");
    b = new_builder(state);
    kir_store(b, 2, kir_word(b, 0), kir_word(b, 0));
    assert_refused(state, b, "binding that the kernel lacks");
    b = new_builder(state);
    kir_store(b, 0, kir_word(b, 0), kir_shuffle_xor(b, kir_thread_index(b), SUBGROUP));
    assert_refused(state, b, "outside the subgroup");
    assert_refused(state, kir_create(*state, &(kir_config){48, .subgroup_size = 32}),
                   "whole subgroups");
}

static void values_may_not_leave_their_blocks(void **state)
{
    for (int leaks_counter = 0; leaks_counter < 2; leaks_counter++) {
        kir_builder *b = new_builder(state);
        kir_val leaked = {0};
        KIR_FOR (b, i, kir_word(b, 0), kir_param(b, 0), kir_word(b, 1))
            leaked = kir_op1(b, KIR_NOT, leaks_counter ? i : kir_load(b, 0, i, 1));
        kir_store(b, 1, leaked, leaked);
        assert_refused(state, b, "outside the block");
    }
}

typedef enum meeting { BARRIER, SHUFFLE, MATRIX } meeting;

static kir_builder *meet_if_zero(kir_builder *b, kir_val x, meeting kind)
{
    kir_val zero = kir_word(b, 0);
    kir_shared array = kir_shared_array(b, 4, 64);
    KIR_IF (b, kir_op2(b, KIR_EQ, x, zero)) {
        if (kind == BARRIER)
            kir_barrier(b);
        else if (kind == SHUFFLE)
            kir_store(b, 0, zero, kir_shuffle_xor(b, x, 1));
        else
            kir_matrix_store(b, array, zero, 4, kir_zero(b, KIR_MATRIX_SUM));
    }
    kir_store(b, 0, zero, kir_shared_load(b, array, zero));
    return b;
}

static void threads_must_meet_under_uniform_control(void **state)
{
    for (meeting kind = BARRIER; kind <= MATRIX; kind++) {
        kir_builder *b = new_builder(state);
        finish(state, meet_if_zero(b, kir_load(b, 1, kir_group_index(b, 0), 1), kind));
        b = new_builder(state);
        assert_refused(state, meet_if_zero(b, kir_thread_index(b), kind), "only part");
        b = new_builder(state);
        meet_if_zero(b, kir_subgroup_index(b), kind);
        if (kind == BARRIER)
            assert_refused(state, b, "only part of the workgroup");
        else
            finish(state, b);
    }
}

static void divergence_is_followed_round_a_loop(void **state)
{
    kir_builder *b = new_builder(state);
    kir_var flag = kir_local(b, kir_word(b, 0));
    KIR_FOR (b, i, kir_word(b, 0), kir_param(b, 0), kir_word(b, 1)) {
        meet_if_zero(b, kir_get(b, flag), BARRIER);
        KIR_IF (b, kir_op2(b, KIR_EQ, kir_thread_index(b), i))
            kir_set(b, flag, kir_word(b, 1));
    }
    assert_refused(state, b, "only part of the workgroup");
}

static void a_matrix_has_one_address(void **state)
{
    kir_builder *b = new_builder(state);
    kir_shared array = kir_shared_array(b, 4, 256);
    kir_matrix_store(b, array, kir_thread_index(b), 4, kir_zero(b, KIR_MATRIX_SUM));
    kir_store(b, 0, kir_word(b, 0), kir_shared_load(b, array, kir_word(b, 0)));
    assert_refused(state, b, "may differ within a subgroup");
}

static int free_arena(void **state)
{
    ig_arena_free(*state);
    return 0;
}

#define TEST(function) cmocka_unit_test_prestate_setup_teardown(function, NULL, free_arena, &arena)

int main(void)
{
    ig_arena arena = {0};
    const struct CMUnitTest tests[] = {
        TEST(random_formulas_keep_their_values),
        TEST(bools_fold_to_their_truth_tables),
        TEST(word_identities_apply),
        TEST(round_trips_cancel),
        TEST(float_identities_respect_nan_infinity_and_signed_zero),
        TEST(the_order_of_arguments_changes_nothing),
        TEST(the_key_covers_all_but_the_tags),
        TEST(dead_code_is_dropped),
        TEST(words_leave_loops_and_floats_stay),
        TEST(a_value_that_two_blocks_use_is_computed_once),
        TEST(a_long_chain_needs_no_deep_stack),
        TEST(wrong_types_and_places_are_refused),
        TEST(values_may_not_leave_their_blocks),
        TEST(threads_must_meet_under_uniform_control),
        TEST(divergence_is_followed_round_a_loop),
        TEST(a_matrix_has_one_address),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
