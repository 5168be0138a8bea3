/* Compiling, which here is parsing. The "machine code" that the linker gives is the PTX itself. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

#define CUBIN_MAGIC "\177ELF"

enum { DEFAULT_SHARED_BYTES = 48 << 10, MAX_GRID_HEIGHT = 65535 };

struct CUlinkState_st {
    char *cubin;
};

/* It is its own function too. */
struct CUmod_st {
    ig_arena arena;
    cu_context context;
    const char *text;
    const program *program;
    int max_shared_bytes;
};

/* ---- The linker ---- */

cu_result cuLinkCreate_v2(unsigned count, int *options, void **values, cu_link *link)
{
    BEGIN_CALL(ALLOCATES);
    *link = make_object("link", sizeof **link);
    return CUDA_SUCCESS;
}

cu_result cuLinkAddData_v2(cu_link link, int kind, void *data, size_t size, const char *name,
                           unsigned count, int *options, void **values)
{
    BEGIN_CALL(ALLOCATES);
    checked("link", link);
    if (kind != CU_JIT_INPUT_PTX || link->cubin || !memchr(data, 0, size))
        misuse("the stand-in links one module of PTX, which must end with a zero byte");
    link->cubin = must_have(malloc(sizeof CUBIN_MAGIC + size));
    snprintf(link->cubin, sizeof CUBIN_MAGIC + size, CUBIN_MAGIC "%s", (const char *)data);
    return CUDA_SUCCESS;
}

cu_result cuLinkComplete(cu_link link, void **cubin, size_t *size)
{
    BEGIN_CALL(ALLOCATES);
    checked("link", link);
    if (!link->cubin)
        return INVALID_VALUE;
    *cubin = link->cubin;
    *size = strlen(link->cubin) + 1;
    return CUDA_SUCCESS;
}

cu_result cuLinkDestroy(cu_link link)
{
    BEGIN_CALL(NEEDS_CONTEXT);
    checked("link", link);
    free(link->cubin);
    free_object("link", link);
    return CUDA_SUCCESS;
}

/* ---- Modules ---- */

static void compile(void *context)
{
    cu_module m = context;
    const program *p = m->program = parse_ptx(&m->arena, m->text);
    int capability = m->context->capability, driver = driver_version();
    if (has_quirk("rejects-kernels"))
        ig_raise(&m->arena, INGOT_DEVICE_ERROR, "fatal: the stand-in rejects every kernel");
    /* CUDA 12.1 came with PTX 8.1, and so on. */
    if (p->version > (driver / 1000 - 4) * 10 + driver % 1000 / 10)
        ig_raise(&m->arena, INGOT_DEVICE_ERROR, "fatal: unsupported .version");
    if (p->is_hopper_only ? p->architecture != capability : p->architecture > capability)
        ig_raise(&m->arena, INGOT_DEVICE_ERROR, "fatal: the .target does not run on sm_%d",
                 capability);
}

static void write_log(const char *message, unsigned count, const int *options, void **values)
{
    char *log = NULL;
    size_t size = 0;
    for (unsigned i = 0; i < count; i++) {
        log = options[i] == CU_JIT_ERROR_LOG_BUFFER ? values[i] : log;
        size = options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES ? (uintptr_t)values[i] : size;
    }
    if (log)
        snprintf(log, size, "%s", message);
}

cu_result cuModuleLoadDataEx(cu_module *module, const void *image, unsigned count, int *options,
                             void **values)
{
    BEGIN_CALL(ALLOCATES);
    cu_module m = make_object("module", sizeof *m);
    *m = (struct CUmod_st){
        .context = current_context(), .text = image, .max_shared_bytes = DEFAULT_SHARED_BYTES};
    if (strncmp(image, CUBIN_MAGIC, strlen(CUBIN_MAGIC)) == 0)
        m->text += strlen(CUBIN_MAGIC);
    ingot_error error;
    if (ig_protect(&m->arena, compile, m, &error) == INGOT_OK) {
        *module = m;
        return CUDA_SUCCESS;
    }
    write_log(error.message, count, options, values);
    ig_arena_free(&m->arena);
    free_object("module", m);
    return INVALID_PTX;
}

cu_result cuModuleUnload(cu_module module)
{
    BEGIN_CALL(NEEDS_CONTEXT);
    checked("module", module);
    finish_all_work();
    ig_arena_free(&module->arena);
    free_object("module", module);
    return CUDA_SUCCESS;
}

cu_result cuModuleGetFunction(cu_function *function, cu_module module, const char *name)
{
    BEGIN_CALL(ALLOCATES);
    checked("module", module);
    if (strcmp(name, module->program->entry) != 0)
        return NOT_FOUND;
    *function = (cu_function)module;
    return CUDA_SUCCESS;
}

cu_result cuFuncSetAttribute(cu_function function, int attribute, int value)
{
    BEGIN_CALL(CAN_FAIL);
    cu_module m = checked("module", function);
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        misuse("the stand-in does not know attribute %d", attribute);
    if (value < 0 || value > m->context->max_shared_bytes)
        return INVALID_VALUE;
    m->max_shared_bytes = value;
    return CUDA_SUCCESS;
}

const program *program_to_launch(const cu_launch *l)
{
    cu_module m = checked("module", l->function);
    const program *p = m->program;
    if (l->block[1] != 1 || l->block[2] != 1)
        misuse("the stand-in's blocks have one dimension");
    bool is_valid = l->block[0] >= 1 && l->block[0] <= p->max_threads &&
                    l->shared_bytes <= (unsigned)m->max_shared_bytes &&
                    p->cluster_size <= MAX_CLUSTER_SIZE && l->grid[0] % p->cluster_size == 0;
    for (int axis = 0; axis < 3; axis++)
        is_valid &= l->grid[axis] >= 1 && l->grid[axis] <= (axis ? MAX_GRID_HEIGHT : INT32_MAX);
    return is_valid ? p : NULL;
}
