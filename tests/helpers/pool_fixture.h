/* Gives each test of a cmocka group a thread pool as its state. */
#ifndef TESTS_UNIT_POOL_FIXTURE_H
#define TESTS_UNIT_POOL_FIXTURE_H

#include "base/threads.h"

enum { THREADS = 3 };

static int create_pool(void **state)
{
    ig_pool *pool = NULL;
    ingot_status status = ig_pool_create(THREADS, &pool, NULL);
    *state = pool;
    return (int)status;
}

static int destroy_pool(void **state)
{
    ig_pool_destroy(*state);
    return 0;
}

#endif
