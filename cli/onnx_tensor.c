/* ONNX stores a tensor's data in many ways, and the library reads them all. Rather than a second
 * reader, the tensor becomes the one Constant of a model, and that model is run. */
#include "onnx_tensor.h"

#include "session.h"
#include "text.h"

#include <stdlib.h>
#include <string.h>

/* The messages around the tensor, from the inside out: each one's other fields, then the tag of the
 * field that holds the message before. */
static const char *const wrappers[] = {
    "\x0a\x05value\xa0\x01\x04\x2a", /* AttributeProto: name, type TENSOR; t */
    "\x12\x01y\x22\010Constant\x2a", /* NodeProto: output, op_type; attribute */
    "\x62\x03\x0a\x01y\x0a",         /* GraphProto: output {name}; node */
    "\x08\x0a\x42\x02\x10\x15\x3a",  /* ModelProto: ir_version 10, opset_import {21}; graph */
};
enum { WRAPPER_ROOM = 128, MAX_VARINT_BYTES = 10 };

static char *prepend(char *start, const void *data, size_t size)
{
    return memcpy(start - size, data, size);
}

static char *prepend_varint(char *start, size_t value)
{
    unsigned char digits[MAX_VARINT_BYTES];
    size_t count = 0;
    for (; value >= 0x80; value >>= 7)
        digits[count++] = 0x80 | (value & 0x7f);
    digits[count++] = (unsigned char)value;
    return prepend(start, digits, count);
}

static ingot_status evaluate(bytes model, session *job, array *values, ingot_error *error)
{
    const ingot_device_options one_thread = {.size = sizeof one_thread, .threads = 1};
    ingot_tensor tensor;
    TRY(ingot_model_load_bytes(model.data, model.size, NULL, &job->model, error));
    TRY(ingot_device_open("cpu", &one_thread, &job->device, error));
    TRY(ingot_compile(job->model, job->device, NULL, &job->program, error));
    TRY(ingot_runner_create(job->program, &job->runner, error));
    TRY(ingot_runner_run(job->runner, error));
    TRY(ingot_runner_get_output(job->runner, 0, &tensor, error));
    *values = (array){.type = tensor.type, .shape = extents_of(tensor.rank, tensor.shape)};
    TRY(array_allocate(values, error));
    if (tensor.bytes)
        memcpy(values->data, tensor.data, tensor.bytes);
    return INGOT_OK;
}

ingot_status onnx_tensor_read(const file_contents *file, array *values, ingot_error *error)
{
    char *buffer = allocate_zeroed(WRAPPER_ROOM + file->size, 1);
    char *end = buffer + WRAPPER_ROOM + file->size;
    char *start = prepend(end, file->data, file->size);
    for (size_t i = 0; i < COUNT_OF(wrappers); i++) {
        start = prepend_varint(start, (size_t)(end - start));
        start = prepend(start, wrappers[i], strlen(wrappers[i]));
    }
    session job = {0};
    const bool is_read = !evaluate((bytes){start, (size_t)(end - start)}, &job, values, error);
    session_close(&job);
    free(buffer);
    if (!is_read)
        return FAIL(error, INGOT_INVALID_INPUT, "it is not a usable ONNX tensor (%s)",
                    error->message);
    return INGOT_OK;
}
