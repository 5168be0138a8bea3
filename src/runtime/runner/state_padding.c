/* Pads tensors to their capacity on the host before an upload, and strips the padding after a read.
 * The padding lets one plan serve a KV cache at many sequence lengths. */
#include "runtime/runner/state_manager.h"

/* Copies the elements of `like` between a dense tensor and the leading corner of a padded one of
 * shape `capacity`. `to_capacity` says that the padded one is the destination. */
static void copy_corner(const ingot_tensor *like, const int64_t *capacity, char *to,
                        const char *from, bool to_capacity)
{
    int outer = like->rank;
    while (outer > 1 && like->shape[outer - 1] == capacity[outer - 1])
        outer--;
    outer -= outer > 0;
    size_t run = ig_dense_bytes(like->type, like->rank - outer, like->shape + outer);
    size_t pitch = ig_dense_bytes(like->type, like->rank - outer, capacity + outer);
    for (size_t row = 0; row * run < like->bytes; row++) {
        size_t padded = 0, rest = row, stride = pitch;
        for (int axis = outer; axis-- > 0; stride *= (size_t)capacity[axis]) {
            padded += rest % (size_t)like->shape[axis] * stride;
            rest /= (size_t)like->shape[axis];
        }
        memcpy(to + (to_capacity ? padded : row * run), from + (to_capacity ? row * run : padded),
               run);
    }
}

ingot_status ig_pad_into(ingot_runner *runner, ig_host_buffer *buffer, const ingot_tensor *dense,
                         const int64_t *capacity, ingot_error *error)
{
    size_t bytes = ig_dense_bytes(dense->type, dense->rank, capacity);
    IG_TRY(ig_host_buffer_reserve(runner->pool, buffer, bytes, error));
    memset(buffer->data, 0, bytes);
    if (dense->data)
        copy_corner(dense, capacity, buffer->data, dense->data, true);
    return INGOT_OK;
}

ingot_status ig_read_unpadded(ingot_runner *runner, ig_location location, const int64_t *capacity,
                              const ingot_tensor *like, void *to, ingot_error *error)
{
    if (location.bytes == like->bytes)
        return ig_workspace_read(&runner->workspace, location, to, error);
    ig_host_buffer padded = {0};
    IG_TRY(ig_host_buffer_reserve(runner->pool, &padded, location.bytes, error));
    ingot_status status = ig_workspace_read(&runner->workspace, location, padded.data, error);
    if (status == INGOT_OK)
        copy_corner(like, capacity, to, padded.data, false);
    ig_host_buffer_free(runner->pool, &padded);
    return status;
}

ingot_status ig_state_manager_pad_input(ingot_runner *runner, size_t input, const void **data,
                                        ingot_error *error)
{
    const ig_state_layout *state_layout = runner->specialization->state_layout;
    *data = runner->tensors[input].data;
    if (!state_layout || state_layout->inputs[input].axis == IG_NO_AXIS)
        return INGOT_OK;
    ig_host_buffer *copy = &runner->state_manager->slots[input].copy;
    IG_TRY(ig_pad_into(runner, copy, &runner->tensors[input], state_layout->inputs[input].shape,
                       error));
    *data = copy->data;
    return INGOT_OK;
}
