/* Compiles kernels. A program keeps each one for as long as it lives, and all its plans share
 * them. It also remembers those that the driver has refused. */
#include "base/cancel.h"
#include "devices/features.h"
#include "runtime/program/spills.h"
#include "runtime/program/stored.h"

typedef struct compilation {
    ingot_program *program;
    ig_arena *arena;
    ig_segment *segment;
    IG_LIST(const kir_kernel *) missing;
    IG_LIST(const ig_group *) users; /* for each of those, the first group that runs it */
    ig_kernel **compiled;            /* likewise */
    const ingot_error **refusals;    /* likewise, where that is null */
    bool has_refusals;               /* among the segment's kernels */
} compilation;

/* Attaches the kernels that the program has, and lists the others. */
static void attach_compiled(void *context)
{
    compilation *c = context;
    ig_table seen = {0};
    c->missing.count = c->users.count = 0;
    for (size_t i = 0; i < c->segment->plan->group_count; i++) {
        ig_dispatch *dispatch = &c->segment->dispatches[i];
        if (!dispatch->launch || dispatch->step.kernel)
            continue;
        const kir_kernel *kernel = dispatch->launch->kernel;
        dispatch->step.kernel = ig_table_get(&c->program->kernels_by_key, kernel->key);
        bool is_refused = ig_table_get(&c->program->refusals, kernel->key);
        c->has_refusals |= is_refused;
        if (dispatch->step.kernel || is_refused || ig_table_get(&seen, kernel->key))
            continue;
        ig_table_put(c->arena, &seen, kernel->key, kernel);
        IG_PUSH(c->arena, c->missing, ig_with_stored_code(c->program, c->arena, kernel));
        IG_PUSH(c->arena, c->users, dispatch->step.group);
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
        if (!c->compiled[i])
            continue;
        program->kernels.items[program->kernels.count++] = c->compiled[i];
        program->stored_kernel_count += c->missing.items[i]->stored != NULL;
    }
    for (size_t i = 0; i < c->missing.count; i++) {
        ig_key key = c->missing.items[i]->key;
        if (c->compiled[i])
            ig_table_put(&program->arena, &program->kernels_by_key, key, c->compiled[i]);
        else if (c->refusals[i])
            ig_table_put(&program->arena, &program->refusals, key,
                         IG_COPY(&program->arena, ingot_error, c->refusals[i], 1));
    }
}

/* A batch fails as a whole, so one that the driver refuses is bisected. */
static void compile_range(compilation *c, size_t first, size_t count)
{
    ig_device *device = c->program->device->device;
    ingot_error error;
    ig_progress_begin(INGOT_STAGE_COMPILING, count);
    ingot_status status =
        device->ops->compile(device, c->missing.items + first, count, c->compiled + first, &error);
    if (status == INGOT_OK)
        return;
    if (status != INGOT_DEVICE_ERROR || atomic_load(&device->is_lost))
        ig_raise_error(c->arena, &error);
    if (count > 1) {
        compile_range(c, first, count / 2);
        compile_range(c, first + count / 2, count - count / 2);
        return;
    }
    ig_error_context(&error, "the driver refused %s",
                     ig_group_name(c->arena, c->users.items[first]));
    if (!(ig_features_in_use(&device->properties) & IG_OPTIONAL_FALLBACK))
        ig_raise_error(c->arena, &error);
    c->refusals[first] = IG_COPY(c->arena, ingot_error, &error, 1);
}

static void compile_all(void *context)
{
    compilation *c = context;
    compile_range(c, 0, c->missing.count);
}

static void compile_missing(void *context)
{
    compilation *c = context;
    /* The thread that had the lock before may have compiled some of them. */
    ig_with_program_mutex(c->program, c->arena, attach_compiled, c);
    if (c->missing.count == 0)
        return;
    c->compiled = IG_NEW(c->arena, ig_kernel *, c->missing.count);
    c->refusals = IG_NEW(c->arena, const ingot_error *, c->missing.count);
    ig_with_program_mutex(c->program, c->arena, make_room, c);
    ingot_error error;
    ingot_status status = ig_protect(c->arena, compile_all, c, &error);
    ig_with_program_mutex(c->program, c->arena, keep_compiled, c);
    if (status != INGOT_OK)
        ig_raise_error(c->arena, &error);
    ig_with_program_mutex(c->program, c->arena, attach_compiled, c);
}

bool ig_attach_kernels(ig_specialization *specialization, ig_segment *segment)
{
    compilation c = {
        .program = specialization->program, .arena = &specialization->arena, .segment = segment};
    ig_with_program_mutex(c.program, c.arena, attach_compiled, &c);
    if (c.missing.count == 0)
        return !c.has_refusals;
    ig_with_lock(&c.program->compile_lock, c.arena, compile_missing, &c);
    for (size_t i = 0; i < segment->plan->group_count; i++) {
        if (ig_count_spills(c.program, segment->dispatches[i].step.kernel) > 0)
            return false;
    }
    return !c.has_refusals;
}
