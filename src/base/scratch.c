#include "base/scratch.h"

typedef struct scratch_call {
    ig_arena *arena;
    void (*body)(ig_arena *, void *);
    void *context;
    ig_arena scratch;
} scratch_call;

static void run_body(void *context)
{
    scratch_call *call = context;
    call->body(&call->scratch, call->context);
}

static void protect_scratch(void *context)
{
    scratch_call *call = context;
    ingot_error error;
    if (ig_protect(&call->scratch, run_body, call, &error) != INGOT_OK)
        ig_raise_error(call->arena, &error);
}

void ig_with_scratch(ig_arena *arena, void (*body)(ig_arena *, void *), void *context)
{
    scratch_call call = {.arena = arena, .body = body, .context = context};
    ingot_error error;
    ingot_status status = ig_protect(arena, protect_scratch, &call, &error);
    ig_arena_free(&call.scratch);
    if (status != INGOT_OK)
        ig_raise_error(arena, &error);
}
