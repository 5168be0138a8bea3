/* A custom operator as a host step.
 *
 * A step has one result and cannot fail. So its result is a record, with the callback's status and
 * message and then each output. Lowering reads the status back, as it would an If's condition, and
 * raises if the callback failed. */
#include <string.h>

#include "base/checked.h"
#include "ops/custom.h"
#include "ops/sizes.h"

/* Positions in the record. The status and each character take one element, as a number. */
enum { STATUS, MESSAGE, HEADER_ELEMENTS = 512, OUTPUT_ALIGNMENT = 64 };
enum { MESSAGE_LENGTH = HEADER_ELEMENTS - MESSAGE };

typedef struct host_call {
    const ig_custom_op *op;
    ingot_custom_node node;
    ingot_custom_output *outputs;
    ingot_type type; /* of the record */
    int64_t *starts; /* of each output in the record, and then its end */
} host_call;

/* ---- In a run ---- */

static void store_number(const host_call *h, void *record, int64_t index, uint8_t number)
{
    ig_scalar x = ig_scalar_cast(INGOT_UINT8, h->type, (ig_scalar){.integer = number});
    ig_scalar_store(h->type, record, index, x);
}

static void *take_scratch(char **scratch, const void *from, size_t bytes)
{
    void *taken = memcpy(*scratch, from, bytes);
    *scratch += ig_round_up((int64_t)bytes, OUTPUT_ALIGNMENT);
    return taken;
}

static void run_callback(const ig_host_task *task)
{
    const host_call *h = task->data;
    char *scratch = task->scratch;
    ingot_custom_node node = h->node;
    ingot_tensor *inputs = take_scratch(&scratch, node.inputs, node.input_count * sizeof *inputs);
    ingot_custom_output *outputs =
        take_scratch(&scratch, h->outputs, node.output_count * sizeof *outputs);
    const void *const *operand = task->operands;
    for (ingot_tensor *input = inputs; input < inputs + node.input_count; input++) {
        if (input->bytes == 0)
            continue;
        input->data = *operand++;
        if ((uintptr_t)input->data % ingot_type_size(input->type) != 0)
            input->data = take_scratch(&scratch, input->data, input->bytes);
    }
    for (size_t i = 0; i < node.output_count; i++)
        outputs[i].data = (char *)task->result + (size_t)h->starts[i] * ingot_type_size(h->type);
    node.inputs = inputs;
    memset(task->result, 0, HEADER_ELEMENTS * ingot_type_size(h->type));
    ingot_error error = {0};
    ingot_status status = h->op->run(h->op->context, &node, outputs, &error);
    if (status == INGOT_OK)
        return;
    ig_accept_custom_failure(status, &error);
    store_number(h, task->result, STATUS, (uint8_t)error.status);
    for (int64_t i = 0; i < MESSAGE_LENGTH && error.message[i]; i++)
        store_number(h, task->result, MESSAGE + i, (uint8_t)error.message[i]);
}

/* Weights in a file may be unaligned, and are then copied. */
static int64_t scratch_bytes(const ig_call *call, const ingot_custom_node *node)
{
    size_t bytes = node->input_count * sizeof(ingot_tensor) +
                   node->output_count * sizeof(ingot_custom_output) + 2 * OUTPUT_ALIGNMENT;
    for (size_t i = 0; i < node->input_count; i++) {
        if (node->inputs[i].bytes > 0 && call->inputs[i]->value->is_constant)
            bytes += node->inputs[i].bytes + OUTPUT_ALIGNMENT;
    }
    return (int64_t)bytes;
}

static void copy_part(const ig_host_task *task)
{
    memcpy(task->result, (const char *)task->operands[0] + task->sizes[0], (size_t)task->sizes[1]);
}

/* ---- While lowering ---- */

static void infer_outputs(const ig_call *call, host_call *h)
{
    ig_graph *g = call->g;
    const ingot_tensor *first = h->node.input_count > 0 ? h->node.inputs : NULL;
    h->outputs = IG_NEW(g->arena, ingot_custom_output, h->node.output_count);
    for (size_t i = 0; i < h->node.output_count && first && first->type; i++) {
        h->outputs[i] = (ingot_custom_output){.type = first->type, .rank = first->rank};
        for (int axis = 0; axis < first->rank; axis++)
            h->outputs[i].shape[axis] = first->shape[axis];
    }
    ingot_error error = {0};
    ingot_status status =
        h->op->infer ? h->op->infer(h->op->context, &h->node, h->outputs, &error) : INGOT_OK;
    if (status != INGOT_OK) {
        ig_accept_custom_failure(status, &error);
        ig_raise_error(g->arena, &error);
    }
    for (size_t i = 0; i < h->node.output_count; i++) {
        ingot_custom_output *output = &h->outputs[i];
        if (ingot_type_size(output->type) == 0 || (unsigned)output->rank > INGOT_MAX_RANK)
            ig_raise(g->arena, INGOT_INVALID_ARGUMENT,
                     "the custom operator gives output %zu the type number %d and the rank %d", i,
                     (int)output->type, output->rank);
        int64_t count = ig_shape_count(g, output->rank, output->shape);
        ig_expect_within_limits(g, (size_t)output->rank, output->shape);
        output->bytes = (size_t)count * ingot_type_size(output->type);
    }
}

/* If the outputs share a type, the record has it, and they are slices that need no copy. */
static void lay_out_record(ig_graph *g, host_call *h)
{
    size_t count = h->node.output_count;
    h->type = h->outputs[0].type;
    for (size_t i = 0; i < count; i++)
        h->type = h->outputs[i].type == h->type && h->type != INGOT_BOOL ? h->type : INGOT_UINT8;
    h->starts = IG_NEW(g->arena, int64_t, count + 1);
    h->starts[0] = HEADER_ELEMENTS;
    for (size_t i = 0; i < count; i++) {
        int64_t elements = (int64_t)(h->outputs[i].bytes / ingot_type_size(h->type));
        h->starts[i + 1] = h->starts[i] + ig_round_up(elements, OUTPUT_ALIGNMENT);
    }
    ig_expect_within_limits(g, 1, &h->starts[count]);
}

static ig_key join_form(ig_key key, ingot_type type, int rank, const int64_t *shape)
{
    key = IG_KEY(key.low, key.high, type, (uint64_t)rank);
    return rank > 0 ? ig_key_join(key, ig_key_of(shape, (size_t)rank * sizeof *shape)) : key;
}

static const ig_tensor *add_step(const ig_call *call, const host_call *h)
{
    ig_graph *g = call->g;
    ig_value_list operands = {0};
    ig_key key = IG_KEY(call->node->origin);
    for (size_t i = 0; i < h->node.input_count; i++) {
        const ingot_tensor *input = &h->node.inputs[i];
        key = join_form(key, input->type, input->rank, input->shape);
        if (input->bytes > 0)
            IG_PUSH(g->arena, operands, ig_flatten(g, call->inputs[i], NULL));
    }
    ig_host_step step = {.name = "custom",
                         .run = run_callback,
                         .task_count = 1,
                         .scratch_bytes = scratch_bytes(call, &h->node),
                         .sizes = {(int64_t)key.low, (int64_t)key.high},
                         .data = h};
    const int64_t *length = &h->starts[h->node.output_count];
    ig_value *record =
        ig_value_host(g, &step, h->type, *length, operands.items, (int)operands.count);
    return ig_full_precision(ig_wrap(g, record, 1, length, NULL));
}

static void raise_if_failed(const ig_call *call, const ig_tensor *record)
{
    ig_graph *g = call->g;
    const ig_tensor *header =
        ig_cast(g, ig_slice(g, record, 0, 0, 1, HEADER_ELEMENTS), INGOT_UINT8);
    int64_t status = ig_read_scalar(call, ig_slice(g, header, 0, STATUS, 1, 1), "a status").integer;
    if (status == INGOT_OK)
        return;
    const ig_size *bytes = ig_read_sizes(call, header, INGOT_UINT8, "a message");
    char text[MESSAGE_LENGTH];
    for (int i = 0; i < MESSAGE_LENGTH; i++)
        text[i] = (char)bytes[MESSAGE + i].bound;
    ig_raise(g->arena, (ingot_status)status, "%.*s", MESSAGE_LENGTH, text);
}

static const ig_tensor *take_output(ig_graph *g, const host_call *h, const ig_tensor *record,
                                    size_t index)
{
    const ingot_custom_output *output = &h->outputs[index];
    int64_t count = (int64_t)(output->bytes / ingot_type_size(output->type));
    if (count == 0)
        return ig_filled(g, output->type, 0, output->rank, output->shape);
    /* The cast also makes every bool 0 or 1. */
    if (ingot_type_size(output->type) == ingot_type_size(h->type)) {
        const ig_tensor *part = ig_slice(g, record, 0, h->starts[index], 1, count);
        return ig_reshape(g, ig_cast(g, part, output->type), output->rank, output->shape);
    }
    ig_host_step step = {.name = "copy_part",
                         .run = copy_part,
                         .task_count = 1,
                         .sizes = {h->starts[index], (int64_t)output->bytes}};
    ig_value *value = ig_value_host(g, &step, output->type, count, &record->value, 1);
    return ig_wrap(g, value, output->rank, output->shape, NULL);
}

const ig_tensor *ig_lower_custom_host(ig_call *call)
{
    ig_graph *g = call->g;
    host_call *h = IG_NEW(g->arena, host_call, 1);
    *h = (host_call){.op = (const ig_custom_op *)call->op, .node = ig_describe_custom_node(call)};
    infer_outputs(call, h);
    lay_out_record(g, h);
    const ig_tensor *record = add_step(call, h);
    IG_PUSH(g->arena, call->held, record);
    raise_if_failed(call, record);
    for (size_t i = 0; i < h->node.output_count; i++)
        call->outputs[i] = take_output(g, h, record, i);
    return call->outputs[0];
}
