#include "base/scratch.h"

typedef struct errand {
    ig_arena *arena;
    void (*body)(ig_arena *, void *);
    void *context;
    ig_arena scratch;
} errand;

static void run_body(void *context)
{
    errand *e = context;
    e->body(&e->scratch, e->context);
}

static void protect_scratch(void *context)
{
    errand *e = context;
    ingot_error error;
    if (ig_protect(&e->scratch, run_body, e, &error) != INGOT_OK)
        ig_raise_error(e->arena, &error);
}

void ig_with_scratch(ig_arena *arena, void (*body)(ig_arena *, void *), void *context)
{
    errand e = {arena, body, .context = context};
    ingot_error error;
    ingot_status status = ig_protect(arena, protect_scratch, &e, &error);
    ig_arena_free(&e.scratch);
    if (status != INGOT_OK)
        ig_raise_error(arena, &error);
}
