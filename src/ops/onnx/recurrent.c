/* Recurrent layers. */
#include "ops/recurrent.h"

#include "ops/attention.h"
#include "ops/onnx/table.h"

enum { X, WEIGHTS, HIDDEN_WEIGHTS, BIAS, LENGTHS, INITIAL_HIDDEN, INITIAL_MEMORY, PEEPHOLES };

/* The functions that take an alpha or a beta use up these lists in turn. */
static double next_parameter(const ig_call *call, const char *name, size_t *used, double fallback)
{
    const ig_attribute *list = ig_find_attribute(call, name, IG_ATTRIBUTE_FLOATS);
    return list && *used < list->count ? list->floats[(*used)++] : fallback;
}

static void read_activations(const ig_call *call, size_t directions, ig_activation (*out)[3])
{
    static const char names[] = "Sigmoid Tanh Relu Softsign Softplus "
                                "LeakyRelu ThresholdedRelu Elu Affine ScaledTanh HardSigmoid";
    static const ig_function functions[] = {
        IG_FN_SIGMOID,          IG_FN_TANH,        IG_FN_RELU,
        IG_FN_SOFTSIGN,         IG_FN_SOFTPLUS,    IG_FN_LEAKY_RELU,
        IG_FN_THRESHOLDED_RELU, IG_FN_ELU,         IG_FN_AFFINE,
        IG_FN_SCALED_TANH,      IG_FN_HARD_SIGMOID};
    enum { SIGMOID, TANH, FIRST_WITH_ALPHA = 5, FIRST_WITH_BETA = 8 };
    ig_cell cell = (ig_cell)call->op->variant;
    size_t each = cell == IG_CELL_PLAIN ? 1 : cell - 1, alphas = 0, betas = 0;
    const ig_attribute *given = ig_find_attribute(call, "activations", IG_ATTRIBUTE_STRINGS);
    if (given && given->count < directions * each)
        ig_expect_count(call->g, "activations", given->count, directions * each);
    for (size_t i = 0; i < directions * each; i++) {
        int usual = each > 1 && i % each == 0 ? SIGMOID : TANH;
        int choice = given ? ig_find_word(names, given->strings[i]) : usual;
        if (given && choice < 0)
            ig_invalid(call->g, "the activation '%s' is not one of: %s", given->strings[i], names);
        ig_activation a = ig_onnx_default_activation(functions[choice]);
        if (choice >= FIRST_WITH_ALPHA)
            a.alpha = next_parameter(call, "activation_alpha", &alphas, a.alpha);
        if (choice >= FIRST_WITH_BETA)
            a.beta = next_parameter(call, "activation_beta", &betas, a.beta);
        out[i / each][i % each] = a;
    }
}

/* Null if the input is omitted. */
static const ig_tensor *optional(const ig_call *call, size_t index)
{
    return index < call->node->inputs.count ? call->inputs[index] : NULL;
}

/* An input that must have this shape. Null if it is omitted. */
static const ig_tensor *shaped(const ig_call *call, size_t index, const char *what, int rank,
                               const int64_t *shape)
{
    const ig_tensor *t = optional(call, index);
    if (!t)
        return NULL;
    if ((index == INITIAL_HIDDEN || index == INITIAL_MEMORY) && t->rank == 3 &&
        ig_flag_attribute(call, "layout", false))
        t = IG_PERMUTE(call->g, t, 1, 0, 2);
    ig_expect_shape(call->g, t, what, rank, shape);
    return t;
}

/* `x` is [steps, batch, features]. */
static ig_recurrent_layer read_layer(const ig_call *call, const ig_tensor *x,
                                     ig_recurrent_state *state)
{
    enum { FORWARD, REVERSE, BOTH };
    ig_graph *g = call->g;
    int way = ig_choice_attribute(call, "direction", "forward reverse bidirectional", FORWARD);
    int64_t directions = way == BOTH ? 2 : 1;
    ig_recurrent_layer l = {.cell = (ig_cell)call->op->variant,
                            .is_reversed = {way == REVERSE, true}};
    read_activations(call, (size_t)directions, l.activations);
    ig_expect_rank(g, call->inputs[HIDDEN_WEIGHTS], "R", 3, 3);
    int64_t units =
        ig_size_attribute(call, "hidden_size", ig_extent(call->inputs[HIDDEN_WEIGHTS], 2));
    int64_t rows = call->op->variant * units, batch = ig_extent(x, 1);
    l.input_weights = shaped(call, WEIGHTS, "W", IG_SHAPE(directions, rows, ig_extent(x, 2)));
    l.hidden_weights = shaped(call, HIDDEN_WEIGHTS, "R", IG_SHAPE(directions, rows, units));
    l.peepholes = shaped(call, PEEPHOLES, "P", IG_SHAPE(directions, 3 * units));
    const ig_tensor *bias = shaped(call, BIAS, "B", IG_SHAPE(directions, 2 * rows));
    l.input_bias = bias ? ig_slice(g, bias, 1, 0, 1, rows) : NULL;
    l.hidden_bias = bias ? ig_slice(g, bias, 1, rows, 1, rows) : NULL;
    l.lengths = shaped(call, LENGTHS, "sequence_lens", IG_SHAPE(batch));
    l.clip = ig_float_attribute(call, "clip", 0);
    l.resets_after_matmul = ig_flag_attribute(call, "linear_before_reset", false);
    l.couples_forgetting = ig_flag_attribute(call, "input_forget", false);

    const int64_t shape[] = {directions, batch, units};
    const ig_tensor *zeros = ig_filled(g, x->type, 0, 3, shape);
    const ig_tensor *hidden = shaped(call, INITIAL_HIDDEN, "initial_h", 3, shape);
    const ig_tensor *memory = shaped(call, INITIAL_MEMORY, "initial_c", 3, shape);
    *state = (ig_recurrent_state){hidden ? hidden : zeros, memory ? memory : zeros};
    return l;
}

static const ig_tensor *lower_recurrent(ig_call *call)
{
    ig_graph *g = call->g;
    ig_expect_rank(g, call->inputs[X], "the input", 3, 3);
    bool is_batch_first = ig_flag_attribute(call, "layout", false);
    const ig_tensor *x = ig_move_axis(g, call->inputs[X], is_batch_first, 0);
    ig_recurrent_state state;
    ig_recurrent_layer layer = read_layer(call, x, &state);
    const ig_tensor *y = ig_recur(g, x, &layer, &state);
    call->outputs[1] = ig_move_axis(g, state.hidden, 0, is_batch_first);
    if (call->op->variant == IG_CELL_LSTM)
        call->outputs[2] = ig_move_axis(g, state.memory, 0, is_batch_first);
    return is_batch_first ? ig_move_axis(g, y, 2, 0) : y;
}

/* An input [batch, steps, heads * width] of LinearAttention, with its heads apart. */
static const ig_tensor *per_head(const ig_call *call, size_t index, const char *what, int64_t heads)
{
    const ig_tensor *query = call->inputs[0], *t = call->inputs[index];
    if (!t)
        ig_invalid(call->g, "the update rule needs %s", what);
    ig_expect_shape(call->g, t, what, IG_SHAPE(ig_extent(query, 0), ig_extent(query, 1), -1));
    return ig_split_heads(call->g, ig_widen(call->g, t), ig_is_unit_axis(t, 2) ? 1 : heads);
}

static const ig_tensor *lower_linear_attention(ig_call *call)
{
    enum { GATED = 1, DELTA = 2 };
    ig_graph *g = call->g;
    ig_expect_rank(g, call->inputs[0], "the query", 3, 3);
    int rule =
        ig_choice_attribute(call, "update_rule", "linear gated delta gated_delta", GATED | DELTA);
    int64_t heads = ig_size_attribute(call, "kv_num_heads", 0);
    ig_linear_attention a = {0};
    a.query = per_head(call, 0, "the query", ig_size_attribute(call, "q_num_heads", 0));
    a.key = per_head(call, 1, "the key", heads);
    a.value = per_head(call, 2, "the value", heads);
    a.decay = rule & GATED ? per_head(call, 4, "the decay", heads) : NULL;
    a.rate = rule & DELTA ? per_head(call, 5, "beta", heads) : NULL;
    ig_expect_shape(g, a.key, "the key, by heads,", IG_SHAPE(-1, heads, -1, ig_extent(a.query, 3)));
    if (a.decay)
        a.decay = ig_broadcast(g, a.decay, 4, a.key->sizes);
    if (a.rate)
        ig_expect_shape(g, a.rate, "beta, by heads,", IG_SHAPE(-1, -1, -1, 1));
    a.scale = ig_scale_attribute(call, a.query);

    const int64_t shape[] = {ig_extent(a.key, 0), heads, ig_extent(a.key, 3),
                             ig_extent(a.value, 3)};
    ingot_type type = call->inputs[0]->type;
    const ig_tensor *past = call->inputs[3] ? call->inputs[3] : ig_filled(g, type, 0, 4, shape);
    ig_expect_shape(g, past, "the state", 4, shape);
    const ig_tensor *state = ig_cast(g, past, a.query->type);
    const ig_tensor *y = ig_attend_linearly(g, &a, &state);
    call->outputs[1] = ig_cast(g, state, past->type);
    return ig_cast(g, ig_merge_heads(g, y), type);
}

#define RECURRENT_ATTRIBUTES IG_RECURRENT_ATTRIBUTES " layout"

/* clang-format off */
const ig_operator ig_onnx_recurrent[] = {
    {"GRU", 1, lower_recurrent, {3, 6}, 2,
     RECURRENT_ATTRIBUTES " linear_before_reset output_sequence",
     .variant = IG_CELL_GRU, .takes = IG_TAKES_FLOATS},
    {"GRU", 7, lower_recurrent, {3, 6}, 2, RECURRENT_ATTRIBUTES " linear_before_reset",
     .variant = IG_CELL_GRU, .takes = IG_TAKES_FLOATS},
    {"LinearAttention", 27, lower_linear_attention, {3, 6}, 2,
     "chunk_size kv_num_heads q_num_heads scale update_rule", .takes = IG_TAKES_FLOATS},
    {"LSTM", 1, lower_recurrent, {3, 8}, 3, RECURRENT_ATTRIBUTES " input_forget output_sequence",
     .variant = IG_CELL_LSTM, .takes = IG_TAKES_FLOATS},
    {"LSTM", 7, lower_recurrent, {3, 8}, 3, RECURRENT_ATTRIBUTES " input_forget",
     .variant = IG_CELL_LSTM, .takes = IG_TAKES_FLOATS},
    {"RNN", 1, lower_recurrent, {3, 6}, 2, RECURRENT_ATTRIBUTES " output_sequence",
     .variant = IG_CELL_PLAIN, .takes = IG_TAKES_FLOATS},
    {"RNN", 7, lower_recurrent, {3, 6}, 2, RECURRENT_ATTRIBUTES, .variant = IG_CELL_PLAIN,
     .takes = IG_TAKES_FLOATS},
    {0}
};
/* clang-format on */
