/* What keeps large graphs linear, checked by counting and against plain arrays. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "plan/checkpoints.h"
#include "plan/heap.h"
#include "plan/segments.h"
#include "plan/walk.h"

static size_t draw(uint64_t *seed, size_t limit)
{
    ++*seed;
    return IG_KEY(*seed).low % limit;
}

/* Also checks the counts and the balance. */
static void expect_items(const ig_rope *rope, const void *const *items)
{
    if (!rope)
        return;
    size_t before = ig_rope_count(rope->sides[0]), after = ig_rope_count(rope->sides[1]);
    assert_int_equal(rope->count, before + 1 + after);
    assert_true(before + 1 <= 3 * (after + 1) && after + 1 <= 3 * (before + 1));
    assert_ptr_equal(rope->item, items[before]);
    expect_items(rope->sides[0], items);
    expect_items(rope->sides[1], items + before + 1);
}

static void edit_ropes(void *arena)
{
    enum { EDITS = 900 };
    const char *marks = ig_alloc(arena, EDITS, 1);
    const void *items[EDITS] = {0};
    const ig_rope *rope = NULL;
    uint64_t seed = 0;
    for (size_t edit = 0, count = 0; edit < EDITS; edit++) {
        bool erases = count > 0 && draw(&seed, 10) < (edit < EDITS / 2 ? 1 : 8);
        size_t place = edit / 100 % 2 ? draw(&seed, count + !erases) : 0;
        const ig_rope *edited = erases ? ig_rope_erase(arena, rope, place)
                                       : ig_rope_insert(arena, rope, place, marks + edit);
        expect_items(rope, items);
        memmove((void *)(items + place + !erases), (const void *)(items + place + erases),
                (count - place - erases) * sizeof *items);
        items[place] = erases ? items[place] : marks + edit;
        count = erases ? count - 1 : count + 1;
        rope = edited;
        assert_int_equal(ig_rope_count(rope), count);
    }
}

/* In units of the alignment: the lowest of the shortest runs that fit, else the run at the top. */
static size_t tightest_run(const bool *is_used, size_t top, size_t size)
{
    size_t best = top, best_size = SIZE_MAX, start = 0;
    for (size_t at = 0; at <= top; at++) {
        if (at < top && !is_used[at])
            continue;
        if (at - start >= size && at - start < best_size) {
            best = start;
            best_size = at - start;
        }
        start = at < top ? at + 1 : start;
    }
    return best_size == SIZE_MAX ? start : best;
}

static void take_and_give_back(void *arena)
{
    enum { TENSORS = 60, LARGEST = 9, ROUNDS = 3000 };
    ig_heap heap = {arena, &(ig_limits){.max_buffer_bytes = UINT64_MAX}, .end = 0};
    bool *is_used = IG_NEW(arena, bool, ROUNDS *LARGEST);
    size_t starts[TENSORS] = {0}, sizes[TENSORS] = {0};
    uint64_t seed = 0;
    for (int round = 0; round < ROUNDS; round++) {
        size_t t = draw(&seed, TENSORS), size = sizes[t] ? sizes[t] : 1 + draw(&seed, LARGEST);
        if (sizes[t]) {
            ig_heap_give_back(&heap, starts[t] * IG_ALIGNMENT, size * IG_ALIGNMENT - 1);
        } else {
            starts[t] = tightest_run(is_used, heap.end / IG_ALIGNMENT, size);
            assert_int_equal(ig_heap_take(&heap, size * IG_ALIGNMENT - 1),
                             starts[t] * IG_ALIGNMENT);
        }
        memset(is_used + starts[t], !sizes[t], size);
        sizes[t] = sizes[t] ? 0 : size;
    }
}

enum { LINKS = 4000, ELEMENTS = 100 };

static ig_value *add(ig_graph *g, ig_value *a, ig_value *b)
{
    return ig_value_map(g, IG_OP_ADD, INGOT_FLOAT32, a, b, NULL);
}

static size_t count_steps(ig_arena *arena, const ig_fold_history *history, ig_value *v)
{
    return ig_find_ancestors(arena, NULL, &history->kept, &v, 1).found.count;
}

/* Every link is wanted, from the first on and then from the last on. */
static void fold_a_chain(void *arena)
{
    enum { SHORT = LINKS / 8 };
    ig_graph *g = ig_graph_create(arena, NULL);
    const float *data = IG_NEW(arena, float, ELEMENTS);
    ig_value *links[SHORT] = {ig_value_weights(g, INGOT_FLOAT32, ELEMENTS, data, NULL)};
    for (size_t i = 1; i < SHORT; i++)
        links[i] = add(g, links[i - 1], links[0]);
    for (int backwards = 0; backwards < 2; backwards++) {
        ig_fold_history history = {0};
        size_t steps = 0;
        for (size_t i = 0; i < SHORT; i++) {
            ig_value *v = links[backwards ? SHORT - 1 - i : i];
            ig_value_list kept = ig_choose_checkpoints(arena, arena, &history, v);
            for (size_t k = 0; k < kept.count; k++) {
                steps += count_steps(arena, &history, kept.items[k]);
                ig_table_put(arena, &history.kept, kept.items[k]->key, data);
            }
            steps += count_steps(arena, &history, v);
            assert_true(i > 0 || kept.count == 0);
        }
        assert_in_range(steps, SHORT, 25 * SHORT);
        assert_in_range(history.kept.count, 1, SHORT / 30);
    }
}

/* A loop reads a condition from its state, while a sum of the states waits for the end. */
static void cut_a_loop(void *arena)
{
    ig_graph *g = ig_graph_create(arena, NULL);
    ig_value *state = ig_value_input(g, INGOT_FLOAT32, ELEMENTS, 0), *sum = state;
    ig_table given = {0};
    ig_table_put(arena, &given, state->key, state);
    ig_segmenter cutter = {g, .given = &given};
    for (int i = 0; i < LINKS; i++) {
        state = add(g, state, state);
        sum = add(g, sum, state);
        ig_value *condition = ig_value_reduce(g, IG_OP_MAX, state, 1, ELEMENTS);
        ig_value_list roots =
            ig_choose_segment_roots(&cutter, condition, (ig_value *[]){sum, state}, 2);
        assert_int_equal(roots.count, 2);
        assert_ptr_equal(roots.items[1], state);
        ig_table_put(arena, &given, state->key, state);
    }
    assert_in_range(cutter.steps, LINKS, LINKS * LINKS / 16);
}

typedef struct scenario {
    void (*run)(void *arena);
} scenario;

static void in_an_arena(void **state)
{
    ig_arena arena = {0};
    assert_int_equal(ig_protect(&arena, ((scenario *)*state)->run, &arena, NULL), INGOT_OK);
    ig_arena_free(&arena);
}

#define SCENARIO(run)                                   \
    {                                                   \
#run, in_an_arena, .initial_state = &(scenario) \
        {                                               \
            run                                         \
        }                                               \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {SCENARIO(edit_ropes), SCENARIO(take_and_give_back),
                                       SCENARIO(fold_a_chain), SCENARIO(cut_a_loop)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
