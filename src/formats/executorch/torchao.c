/* Writes a call of one of torchao's operators as a dequantisation and a float operator. */
#include "formats/executorch/torchao.h"

#include <string.h>

#include "base/type.h"
#include "formats/executorch/writer.h"

typedef enum torchao_op { LINEAR, EMBEDDING, SHARED_EMBEDDING, OP_COUNT } torchao_op;

/* A name has the number of bits between its two parts. The rest are positions of arguments. */
static const struct {
    char before[19], after[15];
    uint8_t count, input, weights, rows, columns, group;
} operators[] = {
    [LINEAR] = {"_linear_8bit_act_", "bit_weight.out", 5, 0, 1, 3, 4, 2},
    [EMBEDDING] = {"_embedding_", "bit.out", 6, 5, 0, 1, 2},
    [SHARED_EMBEDDING] = {"_shared_embedding_", "bit.out", 5, 4, 0, 2, 3, 1},
};

enum { EMBEDDING_SCALES = 3, EMBEDDING_ZERO_POINTS };

/* 0 unless the name is this operator's. */
static int bits_in_name(const char *name, torchao_op op)
{
    size_t length = strlen(operators[op].before);
    if (strncmp(name, operators[op].before, length) != 0 || name[length] < '1' ||
        name[length] > '8')
        return 0;
    return strcmp(name + length + 1, operators[op].after) ? 0 : name[length] - '0';
}

static int64_t size_argument(ig_model *model, const pte_step *step, int position)
{
    const pte_slot *slot = step->reads.items[position];
    bool is_fixed = slot && slot->kind == IG_SLOT_INT && !slot->is_written;
    int64_t size = is_fixed ? ig_flat_int(slot->table, 0, 8) : 0;
    if (size < 1 || size > IG_MAX_ELEMENTS)
        ig_damaged(model, "argument %d of %s is no fixed size from 1 to %" PRId64, position,
                   step->name, IG_MAX_ELEMENTS);
    return size;
}

static const torchao_weights *unpack(ig_pte *pte, const pte_step *step, torchao_op op, int bits,
                                     ig_id id)
{
    ig_model *model = pte->model;
    const ig_weights *packed = id == IG_NO_VALUE ? NULL : model->values.items[id].weights;
    if (!packed || packed->type != INGOT_INT8)
        ig_damaged(model, "the weights of %s are no constant of int8", step->name);
    torchao_shape shape = {.bits = bits, .rows = size_argument(model, step, operators[op].rows)};
    shape.columns = size_argument(model, step, operators[op].columns);
    shape.group = op == EMBEDDING ? 0 : size_argument(model, step, operators[op].group);
    return ig_torchao_unpack(pte, packed, shape);
}

static ig_id add_optional(ig_model *model, const ig_weights *weights)
{
    return weights ? ig_model_add_value(model, weights) : IG_NO_VALUE;
}

static ig_id dequantize(const ig_node_writer *w, const pte_step *step, const ig_id *arguments,
                        const torchao_weights *weights)
{
    ig_id steps = ig_model_add_value(w->model, weights->steps);
    if (weights->scales) {
        ig_id scales = ig_model_add_value(w->model, weights->scales);
        return ig_write_dequantized(w, steps, scales, add_optional(w->model, weights->zero_points),
                                    1, (int)weights->shape.group);
    }
    const pte_slot *scales = step->reads.items[EMBEDDING_SCALES];
    int64_t groups = scales && scales->declared.rank == 2 ? scales->declared.shape[1] : 0;
    if (groups == 0 || weights->shape.columns % groups != 0)
        ig_damaged(w->model, "the scales of %s do not divide its rows evenly", step->name);
    return ig_write_dequantized(w, steps, arguments[EMBEDDING_SCALES],
                                arguments[EMBEDDING_ZERO_POINTS], 1,
                                (int)(weights->shape.columns / groups));
}

static ig_id add_operator(ig_pte *pte, const ig_node_writer *w, const pte_step *step,
                          ig_id_list arguments, torchao_op op, int bits)
{
    if (arguments.count != operators[op].count || step->writes.count != 1)
        ig_damaged(w->model, "%s has %zu arguments and %zu results, but takes %d and gives one",
                   step->name, arguments.count, step->writes.count, operators[op].count);
    const torchao_weights *weights =
        unpack(pte, step, op, bits, arguments.items[operators[op].weights]);
    ig_id table = dequantize(w, step, arguments.items, weights);
    ig_id x = arguments.items[operators[op].input], y;
    if (op == LINEAR) {
        x = ig_write_rounded_rows(w, x);
        y = ig_write_aten(w, "linear.out", INGOT_FLOAT32, "ttt", x, table,
                          add_optional(w->model, weights->bias));
    } else {
        y = ig_write_aten(w, "embedding.out", INGOT_FLOAT32, "tt", table, x);
    }
    return ig_add_simple_call(w->model, w->graph, "aten", "_to_copy.out", y, NULL,
                              step->writes.items[0]->declared);
}

const ig_id *ig_torchao_add_nodes(ig_pte *pte, ig_subgraph *graph, const pte_step *step,
                                  ig_id_list arguments)
{
    for (torchao_op op = 0; op < OP_COUNT && !strcmp(step->domain, "torchao"); op++) {
        int bits = bits_in_name(step->name, op);
        if (!bits)
            continue;
        ig_id y =
            add_operator(pte, &(ig_node_writer){pte->model, graph}, step, arguments, op, bits);
        return IG_COPY(&pte->model->arena, ig_id, &y, 1);
    }
    return NULL;
}
