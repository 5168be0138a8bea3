#include "formats/executorch/writer.h"

#include <float.h>
#include <stdarg.h>
#include <string.h>

enum { ONNX_OPSET = 23, ONNX_FLOAT = 1, MAX_ATTRIBUTES = 3 };

#define QUANTIZED(name) "quantized_decomposed::" name ".out"

typedef struct operands {
    ig_id_list inputs;
    ig_attribute attributes[MAX_ATTRIBUTES];
    size_t attribute_count;
} operands;

static operands read_operands(ig_model *model, const char *letters, va_list list)
{
    operands all = {0};
    for (; *letters; letters++) {
        ig_id id = IG_NO_VALUE;
        if (*letters == 'a') {
            const char *name = va_arg(list, const char *);
            all.attributes[all.attribute_count++] =
                ig_attribute_of_int(&model->arena, name, va_arg(list, int));
            continue;
        }
        if (*letters == 't') {
            id = va_arg(list, ig_id);
        } else if (*letters == 'i') {
            id = ig_add_integer(model, va_arg(list, int));
        } else if (*letters == 'r') {
            id = ig_add_real(model, va_arg(list, double));
        } else if (*letters == 'l') {
            size_t count = (size_t)va_arg(list, int);
            const int64_t *items = va_arg(list, const int64_t *);
            id = ig_add_list(model, INGOT_INT64, IG_COPY(&model->arena, int64_t, items, count),
                             count);
        }
        IG_PUSH(&model->arena, all.inputs, id);
    }
    return all;
}

ig_id ig_write_aten(const ig_node_writer *w, const char *name, ingot_type type, const char *letters,
                    ...)
{
    va_list list;
    va_start(list, letters);
    ig_torch_call call = {
        .domain = "aten", .name = name, .arguments = read_operands(w->model, letters, list).inputs};
    va_end(list);
    const char *colons = strstr(name, "::");
    if (colons) {
        call.domain = ig_format(&w->model->arena, "%.*s", (int)(colons - name), name);
        call.name = colons + 2;
    }
    return ig_add_call(w->model, w->graph, &call, &(ig_declared){.type = type}, 1)[0];
}

ig_id ig_write_onnx(const ig_node_writer *w, const char *name, const char *letters, ...)
{
    ig_model *model = w->model;
    va_list list;
    va_start(list, letters);
    operands all = read_operands(model, letters, list);
    va_end(list);
    ig_id result = ig_model_add_value(model, NULL);
    ig_node node = {.name = "",
                    .type = ig_model_op_type(model, "", name, ONNX_OPSET),
                    .inputs = {all.inputs.items, all.inputs.count},
                    .outputs = {IG_COPY(&model->arena, ig_id, &result, 1), 1},
                    .attributes =
                        IG_COPY(&model->arena, ig_attribute, all.attributes, all.attribute_count),
                    .attribute_count = all.attribute_count};
    ig_model_add_node(model, w->graph, &node);
    return result;
}

ig_id ig_write_cast(const ig_node_writer *w, ig_id x, ingot_type from, ingot_type to)
{
    return from == to ? x : ig_write_aten(w, "_to_copy.out", to, "t", x);
}

/* ---- Quantisation ---- */

/* PyTorch's operator chooses the parameters as XNNPACK and KleidiAI do, once it allows any scale.
 */
ig_id ig_write_rounded_rows(const ig_node_writer *w, ig_id x)
{
    ig_model *model = w->model;
    ig_torch_call call = {.domain = "quantized_decomposed",
                          .name = "choose_qparams_per_token_asymmetric.out"};
    const ig_id inputs[] = {x, IG_NO_VALUE, IG_NO_VALUE, ig_add_real(model, FLT_MIN)};
    call.arguments = (ig_id_list){IG_COPY(&model->arena, ig_id, inputs, 4), 4, 4};
    const ig_declared results[] = {{.type = INGOT_FLOAT32}, {.type = INGOT_INT8}};
    const ig_id *chosen = ig_add_call(model, w->graph, &call, results, 2);
    ig_id steps = ig_write_aten(w, QUANTIZED("quantize_per_token"), INGOT_INT8, "tttii", x,
                                chosen[0], chosen[1], INT8_MIN, INT8_MAX);
    return ig_write_aten(w, QUANTIZED("dequantize_per_token"), INGOT_FLOAT32, "ttt", steps,
                         chosen[0], chosen[1]);
}

ig_id ig_write_dequantized(const ig_node_writer *w, ig_id steps, ig_id scales, ig_id zero_points,
                           int axis, int block)
{
    return ig_write_onnx(w, "DequantizeLinear", "tttaaa", steps, scales, zero_points, "axis", axis,
                         "block_size", block, "output_dtype", ONNX_FLOAT);
}
