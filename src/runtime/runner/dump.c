/* The public calls that give a plan's kernels as IR and device code, and their nodes' results. */
#include <string.h>

#include "base/output.h"
#include "ingot/inspect.h"
#include "runtime/runner/runner.h"

typedef struct listing {
    ig_arena arena;
    ingot_runner *runner;
    size_t index;
    const ig_dispatch *dispatch;
    const ingot_kernel_info *info;
    const char *folder;
    ingot_kernel_code code; /* in `arena` */
    const ingot_kernel_code *kept;
} listing;

static ingot_status check_planned(const ingot_runner *runner, ingot_error *error)
{
    if (runner->is_planned)
        return INGOT_OK;
    return ig_fail(error, INGOT_INVALID_ARGUMENT,
                   "there is no plan until a run or a prepare succeeds");
}

static ingot_status find_kernel(listing *l, ingot_error *error)
{
    IG_TRY(check_planned(l->runner, error));
    if (l->index >= l->runner->dispatch_count)
        return ig_fail(error, INGOT_INVALID_ARGUMENT, "there is no kernel %zu; the plan has %zu",
                       l->index, l->runner->dispatch_count);
    size_t depth = 0, rest = l->index;
    for (; rest >= ig_runner_segment(l->runner, depth)->plan->group_count; depth++)
        rest -= ig_runner_segment(l->runner, depth)->plan->group_count;
    l->dispatch = &ig_runner_segment(l->runner, depth)->dispatches[rest];
    l->info = ig_runner_kernel(l->runner, l->index);
    return l->info ? INGOT_OK : ig_out_of_memory(error);
}

/* ---- Code ---- */

static void write_code(void *context)
{
    listing *l = context;
    const ig_launch *launch = l->dispatch->launch;
    ig_code_target target = l->runner->program->device->device->properties.code;
    ig_text text = {0};
    ig_bytes code = {0};
    ig_group_print(&l->arena, &text, l->dispatch->step.group);
    if (launch) {
        ig_append(&l->arena, &text, "\n%s\n\n", launch->schedule);
        kir_print(&l->arena, &text, launch->kernel);
        code = ig_emit_code(&l->arena, target, &launch->kernel, 1);
    }
    l->code = (ingot_kernel_code){.ir = text.chars,
                                  .language = launch ? ig_code_extension(target.language) : "",
                                  .code = code.data,
                                  .code_size = code.size};
}

/* Writes the kernel's code, and then calls `use`, which raises in `arena`. */
static ingot_status with_code(listing *l, ig_arena *arena, void (*use)(void *), ingot_error *error)
{
    IG_TRY(find_kernel(l, error));
    ingot_status status = ig_protect(&l->arena, write_code, l, error);
    if (status == INGOT_OK)
        status = ig_protect(arena, use, l, error);
    ig_arena_free(&l->arena);
    return status;
}

static void keep(void *context)
{
    listing *l = context;
    ig_arena *arena = &l->runner->report_arena;
    ingot_kernel_code kept = l->code;
    kept.ir = ig_format(arena, "%s", kept.ir);
    if (kept.code)
        kept.code = memcpy(IG_NEW(arena, char, kept.code_size + 1), kept.code, kept.code_size);
    l->kept = IG_COPY(arena, ingot_kernel_code, &kept, 1);
}

static ingot_status get_code(ingot_runner *runner, size_t kernel, const ingot_kernel_code **code,
                             ingot_error *error)
{
    listing l = {.runner = runner, .index = kernel};
    IG_TRY(with_code(&l, &runner->report_arena, keep, error));
    *code = l.kept;
    return INGOT_OK;
}

ingot_status ingot_runner_kernel_code(ingot_runner *runner, size_t kernel,
                                      const ingot_kernel_code **code, ingot_error *error)
{
    IG_REQUIRE(code, error);
    *code = NULL;
    IG_RETURN_EXCLUSIVELY(runner, get_code(runner, kernel, code, error), error);
}

static void save_as(listing *l, const char *extension, ig_bytes contents)
{
    enum { MAX_NAMED_OPS = 4 };
    ig_text path = {0};
    ig_append(&l->arena, &path, "%s/%03zu_%s", l->folder, l->index, l->info->name);
    for (size_t i = 0; i < l->info->node_count && i < MAX_NAMED_OPS; i++)
        ig_append(&l->arena, &path, "_%.*s",
                  (int)strspn(l->info->node_ops[i],
                              "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"),
                  l->info->node_ops[i]);
    ig_append(&l->arena, &path, ".%s", extension);
    ig_file_save(&l->arena, path.chars, contents);
}

static void save(void *context)
{
    listing *l = context;
    if (l->code.code)
        save_as(l, l->code.language, (ig_bytes){l->code.code, l->code.code_size});
    save_as(l, "ir", (ig_bytes){(const uint8_t *)l->code.ir, strlen(l->code.ir)});
}

static ingot_status dump_all(ingot_runner *runner, const char *folder, ingot_error *error)
{
    IG_TRY(check_planned(runner, error));
    for (listing l = {.runner = runner, .folder = folder}; l.index < runner->dispatch_count;
         l.index++)
        IG_TRY(with_code(&l, &l.arena, save, error));
    return INGOT_OK;
}

ingot_status ingot_runner_dump(ingot_runner *runner, const char *folder, ingot_error *error)
{
    IG_REQUIRE(folder, error);
    IG_RETURN_EXCLUSIVELY(runner, dump_all(runner, folder, error), error);
}

/* ---- Results ---- */

static ingot_status get_result(ingot_runner *runner, size_t kernel, size_t node,
                               ingot_tensor *result, ingot_error *error)
{
    listing l = {.runner = runner, .index = kernel};
    IG_TRY(find_kernel(&l, error));
    const ig_group *group = l.dispatch->step.group;
    if (node >= group->origin_count)
        return ig_fail(error, INGOT_INVALID_ARGUMENT, "kernel %zu has no node %zu; it has %zu",
                       kernel, node, group->origin_count);
    const ig_tensor *t = group->origins[node] < ig_runner_model(runner)->nodes.count
                             ? ig_runner_last_segment(runner)->node_results[group->origins[node]]
                             : NULL;
    *result = (ingot_tensor){0};
    if (!t || !t->value)
        return INGOT_OK;
    for (int axis = 0; axis < t->rank; axis++)
        runner->node_shape[axis] = ig_size_evaluate(t->sizes[axis], runner->symbols).integer;
    *result = (ingot_tensor){.type = t->type, .rank = t->rank, .shape = runner->node_shape};
    return INGOT_OK;
}

ingot_status ingot_runner_node_result(ingot_runner *runner, size_t kernel, size_t node,
                                      ingot_tensor *result, ingot_error *error)
{
    IG_REQUIRE(result, error);
    IG_RETURN_EXCLUSIVELY(runner, get_result(runner, kernel, node, result, error), error);
}
