#include "spirv_cross.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "emit/msl.h"
#include "runtime/objects.h"

static ig_device_ops own_ops, crossing_ops;
static int crossed;

/* Null if the command fails. One line is corrected: it writes an exact product as a sum with zero,
 * which loses the sign of a zero. */
static const char *run_translator(ig_arena *arena, const kir_kernel *kernel)
{
    size_t bytes;
    const uint32_t *words = ig_emit_spirv(
        arena, &(ig_spirv_target){true, true, true, true, true, false}, kernel, &bytes);
    char path[] = "/tmp/ingot-XXXXXX", line[256];
    int file = mkstemp(path);
    if (file < 0 || write(file, words, bytes) != (ssize_t)bytes || close(file) != 0)
        ig_raise(arena, INGOT_IO_ERROR, "cannot write %s", path);
    FILE *output = popen(ig_format(arena,
                                   "unset LD_PRELOAD; spirv-cross %s --msl --msl-version 30100 "
                                   "--msl-decoration-binding --msl-force-native-arrays %s",
                                   path, kir_uses_matrices(kernel) ? "2>/dev/null" : ""),
                         "r");
    ig_text text = {0};
    while (output && fgets(line, sizeof line, output))
        ig_append(arena, &text, "%s", strstr(line, "fma(l, r, T(0))") ? "return l * r;\n" : line);
    bool has_worked = output && pclose(output) == 0;
    remove(path);
    return has_worked ? text.chars : NULL;
}

/* The command cannot be told where push constants go, nor how many threads a kernel will have. */
static const char *adapt(ig_arena *arena, const char *msl, const kir_kernel *kernel)
{
    const char *start = strstr(msl, "kernel void main0(");
    const char *rest = start;
    ig_text text = {0};
    ig_append(arena, &text, "%.*s[[max_total_threads_per_threadgroup(%u)]]\n", (int)(start - msl),
              msl, kernel->config.threads);
    if (kernel->param_count > 0) {
        const char *slot = strstr(strstr(start, "constant "), "[[buffer(");
        ig_append(arena, &text, "%.*s[[buffer(%d", (int)(slot - start), start, IG_MSL_PARAMS_SLOT);
        rest = strchr(slot, ')');
    }
    ig_append(arena, &text, "%s", rest);
    return text.chars;
}

/* Two kinds of kernel keep their own code: those whose parameters go on into a uniform buffer, and
 * those with matrices, if the command is older than 1.4.350. */
static const kir_kernel *cross(ig_arena *arena, const kir_kernel *kernel)
{
    if (kernel->param_count > IG_SPIRV_PUSHED_PARAMS || kir_verify(arena, kernel))
        return kernel;
    const char *msl = run_translator(arena, kernel);
    if (!msl && kir_uses_matrices(kernel))
        return kernel;
    if (!msl)
        ig_raise(arena, INGOT_DEVICE_ERROR, "spirv-cross failed");
    msl = adapt(arena, msl, kernel);
    kir_stored_code stored = {.code = {(const uint8_t *)msl, strlen(msl)}, .entry_point = "main0"};
    kir_kernel *copy = IG_COPY(arena, kir_kernel, kernel, 1);
    copy->stored = IG_COPY(arena, kir_stored_code, &stored, 1);
    crossed++;
    return copy;
}

typedef struct batch {
    ig_arena arena;
    const kir_kernel *const *kernels;
    size_t count;
} batch;

static void cross_all(void *context)
{
    batch *b = context;
    const kir_kernel **copies = IG_NEW(&b->arena, const kir_kernel *, b->count);
    for (size_t i = 0; i < b->count; i++)
        copies[i] = cross(&b->arena, b->kernels[i]);
    b->kernels = copies;
}

static ingot_status compile(ig_device *device, const kir_kernel *const *sources, size_t count,
                            ig_kernel **kernels, ingot_error *error)
{
    batch b = {.kernels = sources, .count = count};
    ingot_status status = ig_protect(&b.arena, cross_all, &b, error);
    if (status == INGOT_OK)
        status = own_ops.compile(device, b.kernels, count, kernels, error);
    ig_arena_free(&b.arena);
    return status;
}

void cross_kernels(ig_device *device)
{
    crossing_ops = own_ops = *device->ops;
    crossing_ops.compile = compile;
    device->ops = &crossing_ops;
}

void cross_kernels_of(ingot_device *device)
{
    cross_kernels(device->device);
}

int crossed_count(void)
{
    return crossed;
}
