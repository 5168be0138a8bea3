#include "translate.h"

#include "text.h"

#include <ingot/mtl1.h>

#include <dlfcn.h>
#include <spirv_cross_c.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

/* clang-format off */
#define SPVC_FUNCTIONS(X) \
    X(context_create) X(context_destroy) X(context_get_last_error_string) X(context_parse_spirv) \
    X(context_create_compiler) X(compiler_set_entry_point) X(compiler_compile) \
    X(compiler_create_compiler_options) X(compiler_options_set_uint) \
    X(compiler_install_compiler_options) X(compiler_get_cleansed_entry_point_name) \
    X(compiler_get_execution_mode_argument_by_index) \
    X(compiler_get_work_group_size_specialization_constants) \
    X(compiler_get_specialization_constants) X(compiler_unset_decoration) \
    X(compiler_get_active_interface_variables) X(compiler_create_shader_resources) \
    X(compiler_create_shader_resources_for_active_variables) \
    X(resources_get_resource_list_for_type) X(compiler_get_decoration) \
    X(compiler_get_buffer_block_decorations) X(compiler_get_type_handle) \
    X(type_get_num_array_dimensions) X(compiler_get_declared_struct_size) \
    X(compiler_msl_add_resource_binding) X(compiler_msl_needs_buffer_size_buffer)
/* clang-format on */

enum { SECONDS_TO_TRANSLATE = 60 };

struct translator {
#define DECLARE(name) __typeof__ (&spvc_##name)(name);
    SPVC_FUNCTIONS(DECLARE)
#undef DECLARE
    bool is_for_ios;
    /* Of the translation under way. */
    spvc_context context;
    spvc_compiler compiler;
    translation *result;
    uint32_t written_bindings; /* a bit for each */
    bool has_other_sets;
};

ingot_status translator_open(bool is_for_ios, translator **opened, ingot_error *error)
{
    void *library = dlopen(SPIRV_CROSS_PATH, RTLD_NOW);
    library = library ? library : dlopen("libspirv-cross-c-shared.so.0", RTLD_NOW);
    if (!library)
        return FAIL(error, INGOT_UNSUPPORTED, "metal-pack needs SPIRV-Cross's C library: %s",
                    dlerror());
    translator *t = *opened = allocate_zeroed(1, sizeof *t);
    t->is_for_ios = is_for_ios;
    const char *missing = NULL;
#define LOAD(name)                                                \
    t->name = (__typeof__(t->name))dlsym(library, "spvc_" #name); \
    missing = t->name ? missing : #name;
    SPVC_FUNCTIONS(LOAD)
#undef LOAD
    if (missing)
        return FAIL(error, INGOT_UNSUPPORTED, "SPIRV-Cross is too old: it has no spvc_%s", missing);
    return INGOT_OK;
}

void translator_close(translator *t)
{
    free(t);
}

#define CALL(t, function, ...)                                                    \
    do {                                                                          \
        if ((t)->function(__VA_ARGS__) != SPVC_SUCCESS)                           \
            return FAIL(error, INGOT_INVALID_MODEL, "SPIRV-Cross refuses it: %s", \
                        (t)->context_get_last_error_string((t)->context));        \
    } while (0)

/* ---- Reflection ---- */

static ingot_status reflect_size(translator *t, ingot_error *error)
{
    spvc_specialization_constant axes[3] = {{0}};
    t->compiler_get_work_group_size_specialization_constants(t->compiler, axes, axes + 1, axes + 2);
    for (unsigned axis = 0; axis < COUNT_OF(axes); axis++) {
        t->result->threadgroup_size[axis] = t->compiler_get_execution_mode_argument_by_index(
            t->compiler, SpvExecutionModeLocalSize, axis);
        if (axes[axis].id)
            return FAIL(error, INGOT_UNSUPPORTED,
                        "its workgroup size is a specialization constant, and must be a literal");
        if (t->result->threadgroup_size[axis] == 0)
            return FAIL(error, INGOT_INVALID_MODEL, "it has no workgroup size");
    }
    return INGOT_OK;
}

static ingot_status bind_to_slot(translator *t, unsigned set, unsigned binding, unsigned slot,
                                 ingot_error *error)
{
    const spvc_msl_resource_binding place = {SpvExecutionModelGLCompute, set, binding,
                                             .msl_buffer = slot};
    CALL(t, compiler_msl_add_resource_binding, t->compiler, &place);
    return INGOT_OK;
}

static ingot_status bind_buffer(translator *t, const spvc_reflected_resource *buffer,
                                bool is_uniform, ingot_error *error)
{
    const unsigned set =
        t->compiler_get_decoration(t->compiler, buffer->id, SpvDecorationDescriptorSet);
    const unsigned binding =
        t->compiler_get_decoration(t->compiler, buffer->id, SpvDecorationBinding);
    if (set >= PUSH_CONSTANT_SLOT || binding >= MAX_BINDINGS)
        return FAIL(error, INGOT_LIMIT_EXCEEDED,
                    "it uses binding %u of set %u, and IREE allows %d bindings in sets below %d",
                    binding, set, MAX_BINDINGS, PUSH_CONSTANT_SLOT);
    if (t->type_get_num_array_dimensions(t->compiler_get_type_handle(t->compiler, buffer->type_id)))
        return FAIL(error, INGOT_UNSUPPORTED,
                    "binding %u is an array of buffers, and IREE binds one at each", binding);
    const SpvDecoration *decorations = NULL;
    size_t count = 0;
    CALL(t, compiler_get_buffer_block_decorations, t->compiler, buffer->id, &decorations, &count);
    bool is_read_only = is_uniform;
    for (size_t i = 0; i < count; i++)
        is_read_only |= decorations[i] == SpvDecorationNonWritable;
    t->has_other_sets |= set != 0;
    if (set == 0) {
        /* Several variables may share a binding. */
        t->written_bindings |= (uint32_t)!is_read_only << binding;
        t->result->binding_flags[binding] =
            t->written_bindings >> binding & 1 ? 0 : INGOT_MTL1_READ_ONLY;
        if (binding >= t->result->binding_count)
            t->result->binding_count = binding + 1;
    }
    return bind_to_slot(t, set, binding, binding, error);
}

static ingot_status bind_constants(translator *t, const spvc_reflected_resource *block,
                                   ingot_error *error)
{
    size_t size = 0;
    CALL(t, compiler_get_declared_struct_size, t->compiler,
         t->compiler_get_type_handle(t->compiler, block->base_type_id), &size);
    if (size > sizeof(uint32_t[MAX_CONSTANTS]))
        return FAIL(error, INGOT_LIMIT_EXCEEDED,
                    "it has %zu bytes of push constants, and IREE allows %d words", size,
                    MAX_CONSTANTS);
    t->result->constant_count = (uint32_t)(size + 3) / 4;
    return bind_to_slot(t, SPVC_MSL_PUSH_CONSTANT_DESC_SET, SPVC_MSL_PUSH_CONSTANT_BINDING,
                        PUSH_CONSTANT_SLOT, error);
}

/* An entry point that is alone has all that its module declares, used or not. */
static ingot_status bind_resources(translator *t, bool is_alone, ingot_error *error)
{
    spvc_resources resources = NULL;
    spvc_set used = NULL;
    CALL(t, compiler_get_active_interface_variables, t->compiler, &used);
    if (is_alone)
        CALL(t, compiler_create_shader_resources, t->compiler, &resources);
    else
        CALL(t, compiler_create_shader_resources_for_active_variables, t->compiler, &resources,
             used);
    const spvc_resource_type kinds[] = {SPVC_RESOURCE_TYPE_UNIFORM_BUFFER,
                                        SPVC_RESOURCE_TYPE_STORAGE_BUFFER,
                                        SPVC_RESOURCE_TYPE_PUSH_CONSTANT};
    for (const spvc_resource_type *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++) {
        const spvc_reflected_resource *list = NULL;
        size_t count = 0;
        CALL(t, resources_get_resource_list_for_type, resources, *kind, &list, &count);
        for (size_t i = 0; i < count; i++)
            TRY(*kind == SPVC_RESOURCE_TYPE_PUSH_CONSTANT
                    ? bind_constants(t, &list[i], error)
                    : bind_buffer(t, &list[i], *kind == SPVC_RESOURCE_TYPE_UNIFORM_BUFFER, error));
    }
    return INGOT_OK;
}

/* ---- Translation ---- */

/* IREE supplies no function constants, so specialization constants keep their defaults. */
static ingot_status set_options(translator *t, ingot_error *error)
{
    const spvc_specialization_constant *constants = NULL;
    size_t count = 0;
    CALL(t, compiler_get_specialization_constants, t->compiler, &constants, &count);
    for (size_t i = 0; i < count; i++)
        t->compiler_unset_decoration(t->compiler, constants[i].id, SpvDecorationSpecId);
    spvc_compiler_options chosen = NULL;
    CALL(t, compiler_create_compiler_options, t->compiler, &chosen);
    CALL(t, compiler_options_set_uint, chosen, SPVC_COMPILER_OPTION_MSL_VERSION,
         SPVC_MAKE_MSL_VERSION(MSL_VERSION >> 16, 0, 0));
    CALL(t, compiler_options_set_uint, chosen, SPVC_COMPILER_OPTION_MSL_PLATFORM,
         t->is_for_ios ? SPVC_MSL_PLATFORM_IOS : SPVC_MSL_PLATFORM_MACOS);
    CALL(t, compiler_options_set_uint, chosen, SPVC_COMPILER_OPTION_MSL_ARGUMENT_BUFFERS, 1);
    /* Without it, subgroups on iOS are quads, and their arithmetic is refused. */
    CALL(t, compiler_options_set_uint, chosen, SPVC_COMPILER_OPTION_MSL_IOS_USE_SIMDGROUP_FUNCTIONS,
         1);
    CALL(t, compiler_install_compiler_options, t->compiler, chosen);
    return INGOT_OK;
}

static ingot_status translate_here(translator *t, const spirv_module *m, ingot_error *error)
{
    translation *result = t->result;
    spvc_parsed_ir parsed = NULL;
    CALL(t, context_parse_spirv, t->context, m->words, m->word_count, &parsed);
    CALL(t, context_create_compiler, t->context, SPVC_BACKEND_MSL, parsed,
         SPVC_CAPTURE_MODE_TAKE_OWNERSHIP, &t->compiler);
    CALL(t, compiler_set_entry_point, t->compiler, result->name, SpvExecutionModelGLCompute);
    TRY(reflect_size(t, error));
    TRY(bind_resources(t, m->entry_point_count == 1, error));
    TRY(set_options(t, error));
    const char *source = NULL;
    CALL(t, compiler_compile, t->compiler, &source);
    /* It renames an entry point whose name MSL reserves, such as "main". */
    const char *renamed = t->compiler_get_cleansed_entry_point_name(t->compiler, result->name,
                                                                    SpvExecutionModelGLCompute);
    result->source = format_text("%s", source);
    result->entry_point = format_text("%s", renamed ? renamed : result->name);
    return INGOT_OK;
}

/* SPIRV-Cross can crash or hang on a module that is not valid, so a child tries it first. */
static bool survives(translator *t, const spirv_module *m)
{
    fflush(NULL);
    const pid_t child = fork();
    if (child == 0) {
        ingot_error ignored;
        setrlimit(RLIMIT_CORE, &(const struct rlimit){0, 0});
        close(STDERR_FILENO);
        alarm(SECONDS_TO_TRANSLATE);
        translate_here(t, m, &ignored);
        _exit(EXIT_SUCCESS);
    }
    int result = 0;
    return child < 0 || waitpid(child, &result, 0) < 0 || result == 0;
}

ingot_status translate(translator *t, const spirv_module *m, const char *name, translation *result,
                       ingot_error *error)
{
    *result = (translation){.name = name};
    t->result = result;
    t->written_bindings = 0;
    t->has_other_sets = false;
    if (t->context_create(&t->context) != SPVC_SUCCESS)
        return FAIL(error, INGOT_OUT_OF_MEMORY, "out of memory");
    const ingot_status status =
        survives(t, m) ? translate_here(t, m, error)
                       : FAIL(error, INGOT_INVALID_MODEL,
                              "SPIRV-Cross crashes or hangs on it; the SPIR-V is probably invalid");
    if (status == INGOT_OK && t->has_other_sets)
        print_notice("warning: '%s' uses a descriptor set that IREE does not bind: all but 0",
                     name);
    if (status == INGOT_OK && t->compiler_msl_needs_buffer_size_buffer(t->compiler))
        print_notice("warning: '%s' asks for a buffer's length, which IREE does not supply", name);
    t->context_destroy(t->context);
    return status;
}
