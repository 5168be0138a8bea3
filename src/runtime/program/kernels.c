/* Compiles kernels. A program keeps each one for as long as it lives, and all its plans share
 * them. */
#include "base/cancel.h"
#include "runtime/program/specialization.h"
#include "runtime/program/stored.h"

typedef struct compilation {
    ingot_program *program;
    ig_arena *arena;
    ig_segment *segment;
    IG_LIST(const kir_kernel *) missing;
    ig_kernel **compiled; /* for each of those */
} compilation;

/* Attaches the kernels that the program has, and lists the others. */
static void attach_compiled(void *context)
{
    compilation *c = context;
    ig_table seen = {0};
    c->missing.count = 0;
    for (size_t i = 0; i < c->segment->plan->group_count; i++) {
        ig_dispatch *dispatch = &c->segment->dispatches[i];
        if (!dispatch->launch || dispatch->step.kernel)
            continue;
        const kir_kernel *kernel = dispatch->launch->kernel;
        dispatch->step.kernel = ig_table_get(&c->program->kernels_by_key, kernel->key);
        if (dispatch->step.kernel || ig_table_get(&seen, kernel->key))
            continue;
        ig_table_put(c->arena, &seen, kernel->key, kernel);
        IG_PUSH(c->arena, c->missing, ig_with_stored_code(c->program, c->arena, kernel));
    }
}

/* The list grows before compiling, so that no later failure can leak a kernel. */
static void make_room(void *context)
{
    const compilation *c = context;
    ig_kernel_list longer = c->program->kernels;
    for (size_t i = 0; i < c->missing.count; i++)
        IG_PUSH(&c->program->arena, longer, NULL);
    longer.count -= c->missing.count;
    c->program->kernels = longer;
}

static void keep_compiled(void *context)
{
    const compilation *c = context;
    ingot_program *program = c->program;
    for (size_t i = 0; i < c->missing.count; i++) {
        program->kernels.items[program->kernels.count++] = c->compiled[i];
        program->stored_kernel_count += c->missing.items[i]->stored != NULL;
    }
    for (size_t i = 0; i < c->missing.count; i++)
        ig_table_put(&program->arena, &program->kernels_by_key, c->missing.items[i]->key,
                     c->compiled[i]);
}

static void compile_missing(void *context)
{
    compilation *c = context;
    /* The thread that had the lock before may have compiled some of them. */
    ig_with_program_mutex(c->program, c->arena, attach_compiled, c);
    if (c->missing.count == 0)
        return;
    c->compiled = IG_NEW(c->arena, ig_kernel *, c->missing.count);
    ig_with_program_mutex(c->program, c->arena, make_room, c);
    ig_device *device = c->program->device->device;
    ingot_error error;
    ig_progress_begin(INGOT_STAGE_COMPILING, c->missing.count);
    if (device->ops->compile(device, c->missing.items, c->missing.count, c->compiled, &error) !=
        INGOT_OK)
        ig_raise_error(c->arena, &error);
    ig_with_program_mutex(c->program, c->arena, keep_compiled, c);
    ig_with_program_mutex(c->program, c->arena, attach_compiled, c);
}

void ig_attach_kernels(ig_specialization *specialization, ig_segment *segment)
{
    compilation c = {
        .program = specialization->program, .arena = &specialization->arena, .segment = segment};
    ig_with_program_mutex(c.program, c.arena, attach_compiled, &c);
    if (c.missing.count > 0)
        ig_with_lock(&c.program->compile_lock, c.arena, compile_missing, &c);
}
