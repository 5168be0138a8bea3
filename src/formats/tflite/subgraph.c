/* Walks a subgraph's operators, and finds the row of each. */
#include <string.h>

#include "formats/tflite/reader.h"

void ig_tfl_spend(ig_tfl_reader *r, uint64_t items)
{
    r->spent += items;
    if (r->spent + r->arena->bytes > r->allowance)
        ig_raise(
            r->arena, INGOT_LIMIT_EXCEEDED,
            "it reuses its subgraphs or lists until they stand for far more than its %zu bytes",
            r->contents.size);
}

/* ---- Finding an operator ---- */

static const char *builtin_name(ig_arena *arena, int64_t number)
{
#define TFL_NAME(name) #name "\0"
    const char *name = TFL_OPERATORS(TFL_NAME);
#undef TFL_NAME
    if (number >= TFL_OPERATOR_COUNT || number < 0)
        return ig_format(arena, "OPERATOR_%" PRId64, number);
    while (number-- > 0)
        name += strlen(name) + 1;
    return name;
}

/* It becomes a node of the domain "tflite", which the application may supply as a custom operator.
 * Otherwise ig_check_operators lists it. */
static ig_id pass_on(ig_tfl_reader *r)
{
    ig_id_list inputs = {0};
    for (size_t i = 0; i < r->op.inputs.count; i++) {
        ig_id input = ig_tfl_has_input(r, i) ? ig_tfl_value(r, i) : IG_NO_VALUE;
        IG_PUSH(r->arena, inputs, input);
    }
    ig_bytes bytes = ig_tfl_custom_options(r);
    ig_tfl_spend(r, 2 * bytes.size * sizeof(int64_t));
    int64_t *options = IG_NEW(r->arena, int64_t, bytes.size);
    for (size_t i = 0; i < bytes.size; i++)
        options[i] = bytes.data[i];
    const ig_id *results =
        ig_tfl_emit_many(r, r->op.outputs.count, "tflite::%s<options=%u>(%p)", r->op.kind,
                         ig_tfl_list(r, options, bytes.size), (void *)&inputs);
    for (size_t i = 0; i < r->op.outputs.count; i++)
        ig_tfl_set_output(r, i, results[i]);
    return IG_NO_VALUE;
}

static const ig_tfl_row unknown_row = {TFL_CUSTOM, .translate = pass_on};

static const ig_tfl_row *find_row(int64_t number, const char *name)
{
    static const ig_tfl_row *const families[] = {
        ig_tfl_layers,    ig_tfl_arithmetic, ig_tfl_shapes,    ig_tfl_indexing,
        ig_tfl_recurrent, ig_tfl_control,    ig_tfl_detection, ig_tfl_stablehlo};
    for (size_t i = 0; i < IG_COUNT(families); i++) {
        for (const ig_tfl_row *row = families[i]; row->translate || row->text; row++) {
            if (row->code == number && (number != TFL_CUSTOM || !strcmp(row->text, name)))
                return row;
        }
    }
    return &unknown_row;
}

int64_t ig_tfl_code(ig_tfl_reader *r, ig_flat_table table, const char **name)
{
    ig_flat_table code = ig_flat_child_at(ig_flat_list(r->root, ROOT_CODES, 4),
                                          ig_flat_uint(table, OPERATOR_CODE, 4));
    /* Old files set only the first field, which cannot hold the later numbers. */
    int64_t number =
        ig_max(ig_flat_int(code, CODE_OLD_NUMBER, 1), ig_flat_int(code, CODE_NUMBER, 4));
    if (name)
        *name = number == TFL_CUSTOM ? ig_flat_string(code, CODE_CUSTOM_NAME)
                                     : builtin_name(r->arena, number);
    return number;
}

/* Makes it the current operator. */
static void open_operator(ig_tfl_reader *r, ig_flat_vector operators, size_t index)
{
    r->op.name = NULL;
    ig_flat_table table = ig_flat_child_at(operators, index);
    const char *name;
    int64_t number = ig_tfl_code(r, table, &name);
    int options = ig_flat_has(table, OPERATOR_OPTIONS) ? OPERATOR_OPTIONS : OPERATOR_LATER_OPTIONS;
    r->op = (ig_tfl_operator){.row = find_row(number, name),
                              .kind = name,
                              .name = ig_format(r->arena, "%.100s_%zu", name, index),
                              .table = table,
                              .options = ig_flat_child(table, options),
                              .inputs = ig_flat_list(table, OPERATOR_INPUTS, 4),
                              .outputs = ig_flat_list(table, OPERATOR_OUTPUTS, 4)};
    ig_tfl_spend(r, strlen(name) + r->op.inputs.count + r->op.outputs.count);
}

ig_tfl_frame *ig_tfl_new_frame(ig_tfl_reader *r, uint64_t subgraph)
{
    ig_tfl_frame *frame = IG_NEW(r->arena, ig_tfl_frame, 1);
    frame->number = subgraph;
    frame->table = ig_flat_child_at(ig_flat_list(r->root, ROOT_SUBGRAPHS, 4), subgraph);
    frame->declarations = ig_flat_list(frame->table, SUBGRAPH_TENSORS, 4);
    frame->tensors = IG_NEW(r->arena, ig_tfl_tensor *, frame->declarations.count);
    ig_tfl_spend(r, 1);
    return frame;
}

/* ---- The survey ---- */

void ig_tfl_survey(ig_tfl_reader *r, uint64_t subgraph)
{
    if (ig_table_get(&r->visited, IG_KEY(subgraph)))
        return;
    ig_table_put(r->arena, &r->visited, IG_KEY(subgraph), r);
    ig_check_nesting(r->arena, ++r->calls);
    const ig_tfl_operator caller = r->op;
    const ig_tfl_frame *frame = ig_tfl_new_frame(r, subgraph);
    for (size_t i = 0; i < frame->declarations.count; i++) {
        if (ig_flat_uint(ig_flat_child_at(frame->declarations, i), TENSOR_IS_VARIABLE, 1))
            ig_tfl_tensor_variable(r, subgraph, i);
    }
    ig_flat_vector operators = ig_flat_list(frame->table, SUBGRAPH_OPERATORS, 4);
    for (size_t i = 0; i < operators.count; i++) {
        open_operator(r, operators, i);
        ig_key kind = ig_key_of_text(r->op.kind);
        if (r->op.row == &unknown_row && !ig_table_get(&r->unknown_kinds, kind)) {
            ig_table_put(r->arena, &r->unknown_kinds, kind, r);
            ig_append(r->arena, &r->unknown, "%stflite.%.100s", r->unknown.length ? ", " : "",
                      r->op.kind);
        }
        if (r->op.row->code == TFL_VAR_HANDLE)
            ig_tfl_named_variable(r, r->op.options);
        int64_t callee;
        for (size_t k = 0; (callee = ig_tfl_callee(r, k)) >= 0; k++) {
            ig_tfl_spend(r, 1);
            ig_tfl_survey(r, (uint64_t)callee);
        }
    }
    r->op = caller;
    r->calls--;
}

/* ---- Translating ---- */

static ingot_type computed_type(const ig_tfl_reader *r, const ig_tfl_tensor *t)
{
    return t->is_quantized && !(r->op.row->flags & IG_TFL_MOVES) ? INGOT_FLOAT32 : t->type;
}

/* Sets the type that the operator computes in: that of its first output, unless only its inputs
 * are floats. Returns whether any operand is complex. */
static bool inspect_operands(ig_tfl_reader *r)
{
    ig_tfl_operator *op = &r->op;
    bool is_complex = false;
    for (size_t i = 0; i < op->outputs.count + op->inputs.count; i++) {
        size_t input = i - op->outputs.count;
        if (i >= op->outputs.count && !ig_tfl_has_input(r, input))
            continue;
        const ig_tfl_tensor *t =
            i < op->outputs.count ? ig_tfl_output(r, i) : ig_tfl_input(r, input);
        ingot_type type = computed_type(r, t);
        if (!op->type || (!ig_type_is_float(op->type) && ig_type_is_float(type)))
            op->type = type;
        is_complex |= t->kind == IG_TFL_COMPLEX;
    }
    return is_complex && !(op->row->flags & IG_TFL_COMPLEX_OK);
}

static void translate_operator(ig_tfl_reader *r)
{
    const ig_tfl_row *row = r->op.row;
    bool is_complex = inspect_operands(r);
    if (is_complex && !(row->flags & IG_TFL_MOVES))
        ig_tfl_unsupported(r, "it is not supported for complex numbers");
    for (r->op.part = 0; r->op.part <= is_complex; r->op.part++) {
        /* The 0 is not read. Compilers warn of a format that is no literal and has no argument. */
        ig_id result = row->translate ? row->translate(r) : ig_tfl_emit(r, row->text, 0);
        if (result != IG_NO_VALUE)
            ig_tfl_set_output(r, 0, result);
    }
}

void ig_tfl_translate(ig_tfl_reader *r, ig_tfl_frame *frame)
{
    const ig_tfl_operator caller = r->op;
    ig_tfl_frame *outer = r->frame;
    r->frame = frame;
    ig_flat_vector operators = ig_flat_list(frame->table, SUBGRAPH_OPERATORS, 4);
    for (size_t i = 0; i < operators.count; i++) {
        open_operator(r, operators, i);
        if (frame->number > 0)
            r->op.name = ig_format(r->arena, "subgraph_%" PRIu64 "/%s", frame->number, r->op.name);
        translate_operator(r);
    }
    r->frame = outer;
    r->op = caller;
}
