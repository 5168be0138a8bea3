/* The public call that writes a plan's kernels to files, as IR and device code, for people to
 * read. */
#include <string.h>

#include "base/output.h"
#include "runtime/runner/runner.h"

typedef struct dump {
    ig_arena arena;
    const char *folder;
    ig_code_target code;
    const ig_dispatch *dispatch;
    const ingot_kernel_info *info;
    size_t index;
} dump;

static void save(dump *d, const char *extension, ig_bytes contents)
{
    enum { MAX_NAMED_OPS = 4 };
    ig_text path = {0};
    ig_append(&d->arena, &path, "%s/%03zu_%s", d->folder, d->index, d->info->name);
    for (size_t i = 0; i < d->info->node_count && i < MAX_NAMED_OPS; i++)
        ig_append(&d->arena, &path, "_%.*s",
                  (int)strspn(d->info->node_ops[i],
                              "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"),
                  d->info->node_ops[i]);
    ig_append(&d->arena, &path, ".%s", extension);
    ig_file_save(&d->arena, path.chars, contents);
}

static void dump_dispatch(void *context)
{
    dump *d = context;
    const ig_launch *launch = d->dispatch->launch;
    ig_text text = {0};
    ig_group_print(&d->arena, &text, d->dispatch->step.group);
    if (launch) {
        ig_append(&d->arena, &text, "\n%s\n\n", launch->schedule);
        kir_print(&d->arena, &text, launch->kernel);
        ig_bytes code = ig_emit_code(&d->arena, d->code, &launch->kernel, 1);
        save(d, ig_code_extension(d->code.language), code);
    }
    save(d, "ir", ig_text_bytes(text));
}

static ingot_status dump_all(ingot_runner *runner, const char *folder, ingot_error *error)
{
    if (!runner->is_planned)
        return ig_fail(error, INGOT_INVALID_ARGUMENT,
                       "there is no plan until a run or a prepare succeeds");
    dump d = {.folder = folder, .code = runner->program->device->device->properties.code};
    for (size_t depth = 0; depth < runner->depth; depth++) {
        const ig_segment *segment = ig_runner_segment(runner, depth);
        for (size_t i = 0; i < segment->plan->group_count; i++, d.index++) {
            d.dispatch = &segment->dispatches[i];
            d.info = ig_runner_kernel(runner, d.index);
            if (!d.info)
                return ig_out_of_memory(error);
            ingot_status status = ig_protect(&d.arena, dump_dispatch, &d, error);
            ig_arena_free(&d.arena);
            IG_TRY(status);
        }
    }
    return INGOT_OK;
}

ingot_status ingot_runner_dump(ingot_runner *runner, const char *folder, ingot_error *error)
{
    IG_REQUIRE(folder, error);
    IG_RETURN_EXCLUSIVELY(runner, dump_all(runner, folder, error), error);
}
