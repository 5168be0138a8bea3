/* The thread pool: every task runs once, whoever else is using the pool. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <pthread.h>
#include <string.h>
#include <time.h>

#include "pool_fixture.h"

enum { MOST_TASKS = 37 };

/* Nothing here is atomic, so that ThreadSanitizer reports a broken promise as a race. */
typedef struct tally {
    int by_task[MOST_TASKS];
    size_t by_worker[THREADS];
    ig_pool *nested;
    bool naps, nested_failed[MOST_TASKS];
} tally;

static void nap(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 500000}, NULL);
}

static bool loop_is_right(ig_pool *pool, size_t count, tally t);

static void count_task(void *context, size_t task, size_t worker)
{
    tally *t = context;
    if (t->naps && worker > 0)
        nap();
    if (t->nested)
        t->nested_failed[task] = !loop_is_right(t->nested, 5, (tally){0});
    t->by_task[task]++;
    t->by_worker[worker]++;
}

static bool loop_is_right(ig_pool *pool, size_t count, tally t)
{
    ig_pool_run(pool, count, count_task, &t);
    size_t total = 0;
    for (size_t worker = 0; worker < ig_pool_size(pool); worker++)
        total += t.by_worker[worker];
    for (size_t task = 0; task < MOST_TASKS; task++) {
        if (t.by_task[task] != (task < count) || t.nested_failed[task])
            return false;
    }
    return total == count;
}

/* Returns null on a failure. */
static void *run_many_loops(void *pool)
{
    for (size_t i = 0; i < 2000; i++) {
        if (!loop_is_right(pool, i % MOST_TASKS, (tally){0}))
            return NULL;
    }
    return pool;
}

static void test_callers_share_a_pool(void **state)
{
    pthread_t callers[3];
    for (size_t i = 0; i < IG_COUNT(callers); i++)
        assert_int_equal(pthread_create(&callers[i], NULL, run_many_loops, *state), 0);
    for (size_t i = 0; i < IG_COUNT(callers); i++) {
        void *result;
        pthread_join(callers[i], &result);
        assert_non_null(result);
    }
}

static void test_sleepers_wake(void **state)
{
    for (int i = 0; i < 20; i++) {
        nap();
        assert_true(loop_is_right(*state, MOST_TASKS, (tally){.naps = true}));
    }
}

static void test_loops_nest(void **state)
{
    assert_true(loop_is_right(*state, MOST_TASKS, (tally){.nested = *state}));
}

static void test_copies_of_any_length(void **state)
{
    enum { LONGEST = (3 << 20) + 5 };
    static const size_t lengths[] = {0, 77, 1 << 20, LONGEST};
    unsigned char *from = test_malloc(LONGEST), *to = test_calloc(LONGEST + 1, 1);
    for (size_t i = 0; i < LONGEST; i++)
        from[i] = (unsigned char)(1 + i % 251);
    for (size_t i = 0; i < IG_COUNT(lengths); i++) {
        ig_pool_copy(*state, to, from, lengths[i]);
        assert_memory_equal(to, from, lengths[i]);
        assert_int_equal(to[lengths[i]], 0);
    }
    test_free(from);
    test_free(to);
}

static void test_sizes(void **state)
{
    assert_int_equal(ig_pool_size(*state), THREADS);
    ig_pool *pool;
    assert_int_equal(ig_pool_create(0, &pool, NULL), INGOT_OK);
    assert_int_equal(ig_pool_size(pool), ig_core_count());
    ig_pool_destroy(pool);

    ingot_error error;
    assert_int_equal(ig_pool_create(1000000, &pool, &error), INGOT_INVALID_ARGUMENT);
    assert_non_null(strstr(error.message, "1000000"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_callers_share_a_pool),
        cmocka_unit_test(test_sleepers_wake),
        cmocka_unit_test(test_loops_nest),
        cmocka_unit_test(test_copies_of_any_length),
        cmocka_unit_test(test_sizes),
    };
    return cmocka_run_group_tests(tests, create_pool, destroy_pool);
}
