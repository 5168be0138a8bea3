/* A GPU with no driver and no memory. It emits each kernel's code and checks each command against
 * the profile's limits, so all that comes before a driver is fuzzed. Whatever is read is zero. */
#include <stdlib.h>
#include <string.h>

#include "devices/common.h"
#include "fuzz.h"
#include "runtime/program/profiles.h"

struct ig_buffer {
    uint64_t bytes;
};

struct ig_commands {
    size_t count;
};

static void require(ingot_status status, const ingot_error *error)
{
    if (status != INGOT_OK)
        fuzz_fail("the planner broke a limit: %s", error->message);
}

static void check_span(ig_span span)
{
    if (span.offset + span.bytes > ig_padded_bytes(span.buffer->bytes))
        fuzz_fail("%" PRIu64 " bytes at %" PRIu64 " lie outside a buffer of %" PRIu64, span.bytes,
                  span.offset, span.buffer->bytes);
}

static ingot_status create_buffer(ig_device *device, uint64_t bytes, ig_memory memory,
                                  ig_buffer **buffer, ingot_error *error)
{
    IG_TRY(ig_check_buffer(&device->properties.limits, bytes, error));
    if (!(*buffer = malloc(sizeof **buffer)))
        return ig_out_of_memory(error);
    (*buffer)->bytes = bytes;
    return INGOT_OK;
}

static void destroy_buffer(ig_device *device, ig_buffer *buffer)
{
    free(buffer);
}

static ingot_status write_span(ig_device *device, ig_span to, const void *from, ingot_error *error)
{
    if (to.bytes > 0)
        check_span(to);
    fuzz_touch(from, to.bytes);
    return INGOT_OK;
}

static ingot_status read_span(ig_device *device, ig_span from, void *to, ingot_error *error)
{
    if (from.bytes > 0) {
        check_span(from);
        memset(to, 0, from.bytes);
    }
    return INGOT_OK;
}

typedef struct emission {
    ig_arena arena;
    const ig_device_properties *properties;
    const kir_kernel *kernel;
} emission;

static void emit_kernel(void *context)
{
    emission *e = context;
    const kir_stored_code *stored = e->kernel->stored;
    ingot_error error;
    ig_require_well_formed(&e->arena, e->kernel);
    require(ig_check_kernel(&e->properties->limits, e->kernel, &error), &error);
    ig_bytes code =
        stored ? stored->code : ig_emit_code(&e->arena, e->properties->code, &e->kernel, 1);
    fuzz_touch(code.data, code.size);
    if (stored) {
        fuzz_touch(stored->binary.data, stored->binary.size);
        fuzz_touch(stored->entry_point, strlen(stored->entry_point));
    }
}

static ingot_status compile(ig_device *device, const kir_kernel *const *sources, size_t count,
                            ig_kernel **kernels, ingot_error *error)
{
    for (size_t i = 0; i < count; i++) {
        emission e = {.properties = &device->properties, .kernel = sources[i]};
        ingot_status status = ig_protect(&e.arena, emit_kernel, &e, error);
        ig_arena_free(&e.arena);
        IG_TRY(status);
        kernels[i] = (ig_kernel *)device; /* anything but null */
    }
    return INGOT_OK;
}

static void destroy_kernel(ig_device *device, ig_kernel *kernel)
{
}

static ingot_status record(ig_device *device, const ig_recording *recording, ig_commands **commands,
                           ingot_error *error)
{
    for (size_t i = 0; i < recording->count; i++) {
        const ig_step *step = &recording->steps[i];
        require(ig_check_step(&device->properties.limits, step, error), error);
        for (uint32_t b = 0; b < step->binding_count; b++)
            check_span(step->bindings[b]);
    }
    if (!(*commands = malloc(sizeof **commands)))
        return ig_out_of_memory(error);
    (*commands)->count = recording->count;
    return INGOT_OK;
}

static void destroy_commands(ig_device *device, ig_commands *commands)
{
    free(commands);
}

static ingot_status do_nothing(ig_device *device, ig_commands *commands, ingot_error *error)
{
    return INGOT_OK;
}

static bool has_finished(ig_device *device, ig_commands *commands)
{
    return true;
}

static ingot_status read_times(ig_device *device, ig_commands *commands, double *microseconds,
                               ingot_error *error)
{
    for (size_t i = 0; i < commands->count; i++)
        microseconds[i] = 1e6; /* so long that the tuner asks for few repeats */
    return INGOT_OK;
}

static void destroy(ig_device *device)
{
    free(device);
}

ingot_device *fuzz_open_gpu(const char *profile)
{
    static const ig_device_ops ops = {.buffer_create = create_buffer,
                                      .buffer_destroy = destroy_buffer,
                                      .write = write_span,
                                      .read = read_span,
                                      .compile = compile,
                                      .kernel_destroy = destroy_kernel,
                                      .record = record,
                                      .commands_destroy = destroy_commands,
                                      .submit = do_nothing,
                                      .wait = do_nothing,
                                      .has_finished = has_finished,
                                      .read_times = read_times,
                                      .destroy = destroy};
    ingot_device *device;
    ingot_error error;
    if (ig_profile_open(profile, &(ig_logger){0}, &device, &error) != INGOT_OK)
        fuzz_fail("%s", error.message);
    device->device->ops = &ops;
    return device;
}
