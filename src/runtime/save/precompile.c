/* Emits the device code and the tuned schedules that a package stores for one target. */
#include "runtime/save/precompile.h"

#include <ctype.h>
#include <string.h>

#include "base/output.h"
#include "devices/common.h"

/* The debug levels from which a package keeps kernel names, Metal source and IR. */
enum { NAMES_LEVEL = 1, SOURCE_LEVEL = 2, IR_LEVEL = 3 };

typedef struct precompiler {
    ig_arena *arena;
    const ingot_package_options *options;
    ig_code_target code;
    ig_package_target target;
    IG_LIST(const kir_kernel *) kernels;
} precompiler;

/* Writes FOLDER/PROFILE_NAME.EXTENSION. A device's name may hold anything. */
static void dump(const precompiler *p, const char *name, const char *extension, ig_bytes bytes)
{
    if (!p->options->dump_folder)
        return;
    char *profile = ig_format(p->arena, "%.40s", p->target.info.profile);
    for (char *c = profile; *c; c++)
        *c = isalnum((unsigned char)*c) || strchr("-.", *c) ? *c : '_';
    const char *path =
        ig_format(p->arena, "%s/%s_%s.%s", p->options->dump_folder, profile, name, extension);
    ig_file_save(p->arena, path, bytes);
}

static ig_bytes binding_flags(ig_arena *arena, const kir_kernel *kernel)
{
    uint8_t *flags = IG_NEW(arena, uint8_t, kernel->config.binding_count);
    for (uint32_t i = 0; i < kernel->config.binding_count; i++) {
        kir_binding binding = kernel->bindings[i];
        if (!binding.written_sizes)
            flags[i] = IG_BINDING_READ_ONLY | (binding.read_sizes ? 0 : IG_BINDING_UNUSED);
    }
    return (ig_bytes){flags, kernel->config.binding_count};
}

/* Metal builds one library of many kernels much faster than many of one. The others get a library
 * for each kernel, so that they compile in parallel and are cached apart. */
static void add_kernel(precompiler *p, const ig_dispatch *dispatch)
{
    const kir_kernel *kernel = dispatch->launch->kernel;
    ig_require_well_formed(p->arena, kernel);
    size_t number = p->kernels.count;
    bool shares_library = p->code.language == IG_MSL, is_spirv = p->code.language == IG_SPIRV;
    const char *name = ig_group_name(p->arena, dispatch->step.group);
    ig_text ir = {0};
    if (p->options->dump_folder || p->options->debug_level >= IR_LEVEL) {
        ig_append(p->arena, &ir, "%s\n\n", dispatch->launch->schedule);
        kir_print(p->arena, &ir, kernel);
    }
    ig_package_kernel stored = {
        .key = kernel->key,
        .library = shares_library ? 0 : (uint32_t)number,
        .entry_point =
            is_spirv ? "main" : ig_format(p->arena, IG_KERNEL_NAME, shares_library ? number : 0),
        .threads = kernel->config.threads,
        .constant_count = kernel->param_count,
        .binding_flags = binding_flags(p->arena, kernel),
        .name = p->options->debug_level >= NAMES_LEVEL ? name : NULL,
        .ir = p->options->debug_level >= IR_LEVEL ? ir.chars : NULL};
    IG_PUSH(p->arena, p->kernels, kernel);
    IG_PUSH(p->arena, p->target.kernels, stored);

    const char *file = ig_format(p->arena, "%03zu_%s", number, name);
    dump(p, file, "ir", ig_text_bytes(ir));
    if (shares_library)
        return;
    ig_bytes code = ig_emit_code(p->arena, p->code, &kernel, 1);
    dump(p, file, ig_code_extension(p->code.language), code);
    IG_PUSH(p->arena, p->target.libraries,
            is_spirv ? (ig_package_library){.spirv = code}
                     : (ig_package_library){.source = (const char *)code.data});
}

static void add_schedule(precompiler *p, ig_table *seen, const ig_tuning_site *site)
{
    if (!site || site->choice.rank == 0 || ig_table_get(seen, site->key))
        return;
    ig_table_put(p->arena, seen, site->key, site);
    const int32_t choices[] = {(int32_t)site->choice.rank, (int32_t)site->choice.fingerprint};
    ig_package_schedule schedule = {.key = site->key,
                                    .choices =
                                        IG_COPY(p->arena, int32_t, choices, IG_COUNT(choices)),
                                    .count = IG_COUNT(choices)};
    IG_PUSH(p->arena, p->target.schedules, schedule);
}

static void add_metal_library(precompiler *p)
{
    const ingot_package_options *options = p->options;
    ig_bytes code = ig_emit_code(p->arena, p->code, p->kernels.items, p->kernels.count);
    dump(p, "kernels", ig_code_extension(IG_MSL), code);
    ig_package_library library = {.source = (const char *)code.data};
    if (options->compile_metal) {
        const void *metallib = NULL;
        size_t size = 0;
        ingot_error error = {.message = "the Metal compiler failed"};
        error.status = options->compile_metal(options->metal_context, library.source, &metallib,
                                              &size, &error);
        if (error.status != INGOT_OK)
            ig_raise_error(p->arena, &error);
        if (!metallib || size == 0)
            ig_raise(p->arena, INGOT_INVALID_ARGUMENT, "the Metal compiler gave no metallib");
        library.metallib = (ig_bytes){ig_copy(p->arena, metallib, size, 1), size};
        library.source = options->debug_level >= SOURCE_LEVEL ? library.source : NULL;
        p->target.info.platform = options->metal_platform;
    }
    IG_PUSH(p->arena, p->target.libraries, library);
}

ig_package_target ig_precompile(ig_arena *arena, const ingot_program *program,
                                const ingot_package_options *options)
{
    const ig_device_properties *properties = &program->device->device->properties;
    precompiler p = {.arena = arena, .options = options, .code = properties->code};
    p.target = (ig_package_target){.info.profile = ig_format(arena, "%s", properties->name),
                                   .language = p.code.language,
                                   .features = p.code.features,
                                   .convention = ig_code_convention().low};
    ig_table seen = {0};
    for (const ig_specialization *specialization = program->specializations; specialization;
         specialization = specialization->next) {
        const ig_segment *segment = specialization->first;
        for (size_t i = 0; segment && i < segment->plan->group_count; i++) {
            const ig_launch *launch = segment->dispatches[i].launch;
            add_schedule(&p, &seen, segment->dispatches[i].site);
            if (!launch || ig_table_get(&seen, launch->kernel->key))
                continue;
            ig_table_put(arena, &seen, launch->kernel->key, launch);
            add_kernel(&p, &segment->dispatches[i]);
        }
    }
    if (p.code.language == IG_MSL && p.kernels.count > 0)
        add_metal_library(&p);
    return p.target;
}
