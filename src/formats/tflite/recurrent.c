/* Recurrent layers, whose states are variable tensors.
 *
 * A sequence is a Scan over its cell. ONNX's own LSTM cannot clip the cell state, which Keras's
 * converter always asks for, nor project, normalise or quantise it. */
#include "formats/tflite/reader.h"

enum { INPUT_GATE, FORGET_GATE, CELL_GATE, OUTPUT_GATE, GATES };
enum { HIDDEN, MEMORY };

/* An LSTM's inputs, from the first of its weights. The cell gate has no peephole. */
enum { INPUT_WEIGHTS = 0, HIDDEN_WEIGHTS = 4, PEEPHOLES = 8, BIASES = 11, PROJECTION = 15 };
enum { LSTM_STATES = 18, LSTM_NORMS = 20, BOTH_LSTM_STATES = 35, BOTH_LSTM_EXTRA_INPUT = 39 };
enum { LSTM_WEIGHT_COUNT = 17, RNN_INPUT_COUNT = 4, BOTH_RNN_EXTRA_INPUT = 9 };

/* One direction of a layer. What it lacks is IG_NO_VALUE. */
typedef struct cell {
    size_t state_count; /* 2 for an LSTM, 1 for an RNN */
    ig_tfl_tensor *states[2];
    int activation;
    ig_id input_weights, hidden_weights; /* of all its gates: [rows, features] */
    ig_id bias;                          /* the same, unless each gate adds its own after a norm */
    bool is_diagonal;                    /* the hidden weights are one number for each row */
    bool couples_gates;                  /* the input gate is 1 less the forget gate */
    ig_id peepholes[GATES], norms[GATES], biases[GATES];
    ig_id projection, projection_bias;
    double cell_clip, projection_clip;
} cell;

static ig_id optional(ig_tfl_reader *r, size_t index)
{
    return ig_tfl_has_input(r, index) ? ig_tfl_weights(r, index) : IG_NO_VALUE;
}

static ig_id of_all_gates(ig_tfl_reader *r, const cell *c, size_t first)
{
    ig_id_list parts = {0};
    for (size_t gate = c->couples_gates; gate < GATES; gate++) {
        ig_id part = ig_tfl_weights(r, first + gate);
        IG_PUSH(r->arena, parts, part);
    }
    return ig_tfl_emit(r, "Concat<axis=0>(%p)", (void *)&parts);
}

/* `norms` is 0 if the operator has none. */
static cell read_lstm(ig_tfl_reader *r, size_t first, size_t states, size_t norms)
{
    enum { ACTIVATION, CELL_CLIP, PROJECTION_CLIP, IS_DIAGONAL = 5 };
    cell c = {.state_count = 2,
              .activation = ig_tfl_byte_option(r, ACTIVATION),
              .is_diagonal = r->op.row->code == TFL_UNIDIRECTIONAL_SEQUENCE_LSTM &&
                             ig_tfl_byte_option(r, IS_DIAGONAL),
              .couples_gates = !ig_tfl_has_input(r, first + INPUT_WEIGHTS),
              .cell_clip = ig_tfl_float_option(r, CELL_CLIP),
              .projection_clip = ig_tfl_float_option(r, PROJECTION_CLIP)};
    for (size_t i = 0; i < 2; i++)
        c.states[i] = ig_tfl_input(r, states + i);
    c.input_weights = of_all_gates(r, &c, first + INPUT_WEIGHTS);
    c.hidden_weights = of_all_gates(r, &c, first + HIDDEN_WEIGHTS);
    bool has_norms = norms && ig_tfl_has_input(r, norms + FORGET_GATE);
    c.bias = has_norms ? IG_NO_VALUE : of_all_gates(r, &c, first + BIASES);
    for (size_t gate = c.couples_gates; gate < GATES; gate++) {
        size_t peephole = first + PEEPHOLES + gate - (gate == OUTPUT_GATE);
        c.peepholes[gate] = gate == CELL_GATE ? IG_NO_VALUE : optional(r, peephole);
        c.norms[gate] = has_norms ? ig_tfl_weights(r, norms + gate) : IG_NO_VALUE;
        c.biases[gate] = has_norms ? ig_tfl_weights(r, first + BIASES + gate) : IG_NO_VALUE;
    }
    c.projection = optional(r, first + PROJECTION);
    c.projection_bias = optional(r, first + PROJECTION + 1);
    return c;
}

static cell read_rnn(ig_tfl_reader *r, size_t first, int activation_slot)
{
    cell c = {.state_count = 1, .activation = ig_tfl_byte_option(r, activation_slot)};
    c.input_weights = ig_tfl_weights(r, first);
    c.hidden_weights = ig_tfl_weights(r, first + 1);
    c.bias = ig_tfl_weights(r, first + 2);
    c.states[HIDDEN] = ig_tfl_input(r, first + 3);
    return c;
}

/* ---- One step ---- */

static ig_id linear(ig_tfl_reader *r, ig_id x, ig_id weights, ig_id bias)
{
    ig_id y = ig_tfl_emit(r, "MatMul(%u, Transpose(%u))", x, weights);
    return bias == IG_NO_VALUE ? y : ig_tfl_emit(r, "Add(%u, %u)", y, bias);
}

static ig_id clipped(ig_tfl_reader *r, ig_id x, double bound)
{
    return bound > 0 ? ig_tfl_emit(r, "Clip(%u, %g, %g)", x, -bound, bound) : x;
}

static ig_id open_gate(ig_tfl_reader *r, const cell *c, const ig_id *sums, int gate, ig_id memory)
{
    ig_id y = sums[gate - c->couples_gates];
    if (c->peepholes[gate] != IG_NO_VALUE)
        y = ig_tfl_emit(r, "Add(%u, Mul(%u, %u))", y, c->peepholes[gate], memory);
    if (c->norms[gate] != IG_NO_VALUE)
        y = ig_tfl_emit(r, "LayerNormalization<epsilon=%g>(%u, %u, %u)", 1e-8, y, c->norms[gate],
                        c->biases[gate]);
    return gate == CELL_GATE ? ig_tfl_activate(r, y, c->activation)
                             : ig_tfl_emit(r, "Sigmoid(%u)", y);
}

/* Updates the states, which are as their tensors store them. `given` is the input's part of the
 * gates' sums. */
static void step(ig_tfl_reader *r, const cell *c, ig_id given, ig_id *states)
{
    size_t gates = GATES - c->couples_gates;
    ig_id hidden = ig_tfl_decode(r, c->states[HIDDEN], states[HIDDEN]);
    ig_id sum = c->is_diagonal ? ig_tfl_emit(r, "Add(Mul(Tile(%u, [1, %d]), %u), %u)", hidden,
                                             (int)gates, c->hidden_weights, given)
                               : linear(r, hidden, c->hidden_weights, given);
    if (c->state_count == 1) {
        states[HIDDEN] =
            ig_tfl_encode(r, c->states[HIDDEN], ig_tfl_activate(r, sum, c->activation));
        return;
    }
    const ig_id *sums = ig_tfl_emit_many(r, gates, "Split<axis=-1>(%u)", sum);
    ig_id memory = ig_tfl_decode(r, c->states[MEMORY], states[MEMORY]);
    ig_id kept = open_gate(r, c, sums, FORGET_GATE, memory);
    ig_id taken = c->couples_gates ? ig_tfl_emit(r, "Sub(1.0, %u)", kept)
                                   : open_gate(r, c, sums, INPUT_GATE, memory);
    memory = ig_tfl_emit(r, "Add(Mul(%u, %u), Mul(%u, %u))", kept, memory, taken,
                         open_gate(r, c, sums, CELL_GATE, memory));
    memory = clipped(r, memory, c->cell_clip);
    ig_id shown = open_gate(r, c, sums, OUTPUT_GATE, memory);
    hidden = ig_tfl_emit(r, "Mul(%u, %u)", shown, ig_tfl_activate(r, memory, c->activation));
    if (c->projection != IG_NO_VALUE)
        hidden =
            clipped(r, linear(r, hidden, c->projection, c->projection_bias), c->projection_clip);
    states[HIDDEN] = ig_tfl_encode(r, c->states[HIDDEN], hidden);
    states[MEMORY] = ig_tfl_encode(r, c->states[MEMORY], memory);
}

/* ---- Layers ---- */

enum { ONE_STEP = -1 };

/* Gives each step's hidden state, and leaves the last states in their tensors. */
static ig_id run(ig_tfl_reader *r, const cell *c, int time_axis, bool is_reversed)
{
    size_t count = c->state_count;
    ig_id given = linear(r, ig_tfl_value(r, 0), c->input_weights, c->bias), starts[3] = {0},
          shapes[2] = {0};
    /* A state's tensor may be flat. */
    ig_id rows =
        ig_tfl_emit(r, "Concat<axis=0>(%u, [-1])", ig_tfl_extent_of(r, given, time_axis == 0));
    for (size_t i = 0; i < count; i++) {
        ig_id stored = ig_tfl_load(r, c->states[i]);
        shapes[i] = ig_tfl_emit(r, "Shape(%u)", stored);
        starts[i] = ig_tfl_emit(r, "Reshape(%u, %u)", stored, rows);
    }
    const ig_id *ends = starts;
    if (time_axis == ONE_STEP) {
        step(r, c, given, starts);
        starts[count] = starts[HIDDEN];
    } else {
        ig_subgraph *outer = ig_tfl_begin_graph(r);
        ig_id *inputs = IG_NEW(r->arena, ig_id, count + 1);
        for (size_t i = 0; i <= count; i++)
            inputs[i] = ig_model_add_value(r->model, NULL);
        ig_id *outputs = IG_COPY(r->arena, ig_id, inputs, count + 1);
        step(r, c, inputs[count], outputs);
        outputs[count] = outputs[HIDDEN];
        ig_subgraph *body = ig_tfl_leave_graph(r, outer);
        ig_tfl_finish_graph(r, body, (ig_id_list){.items = inputs, .count = count + 1},
                            (ig_id_list){.items = outputs, .count = count + 1});
        starts[count] = given;
        ends = ig_tfl_emit_many(
            r, count + 1,
            "Scan<body=%p, num_scan_inputs=1, scan_input_axes=[%d], scan_output_axes=[%d], "
            "scan_input_directions=[%d], scan_output_directions=[%d]>(%p)",
            (void *)body, time_axis, time_axis, is_reversed, is_reversed,
            (void *)&(ig_id_list){.items = starts, .count = count + 1});
    }
    for (size_t i = 0; i < count; i++)
        ig_tfl_store(r, c->states[i], ig_tfl_emit(r, "Reshape(%u, %u)", ends[i], shapes[i]));
    return ig_tfl_decode(r, c->states[HIDDEN], ends[count]);
}

/* The variant is the slot of time_major, or ONE_STEP. */
static int time_axis(const ig_tfl_reader *r)
{
    int slot = r->op.row->variant;
    if (slot == ONE_STEP)
        return ONE_STEP;
    bool is_default = !ig_flat_has(r->op.options, slot);
    return is_default ? r->op.row->code != TFL_BIDIRECTIONAL_SEQUENCE_LSTM
                      : !ig_tfl_byte_option(r, slot);
}

static ig_id lstm(ig_tfl_reader *r)
{
    enum { KERNEL_TYPE = 3 };
    bool is_cell = r->op.row->code == TFL_LSTM;
    if (is_cell && ig_tfl_byte_option(r, KERNEL_TYPE))
        ig_tfl_unsupported(r, "its basic kernel is not supported");
    const cell c = read_lstm(r, 1, LSTM_STATES, LSTM_NORMS);
    return run(r, &c, is_cell && ig_tfl_input(r, 0)->rank == 3 ? 0 : time_axis(r), false);
}

static ig_id rnn(ig_tfl_reader *r)
{
    const cell c = read_rnn(r, 1, r->op.row->code != TFL_RNN);
    return run(r, &c, time_axis(r), false);
}

static ig_id both_directions(ig_tfl_reader *r)
{
    bool is_lstm = r->op.row->code == TFL_BIDIRECTIONAL_SEQUENCE_LSTM;
    if (ig_tfl_has_input(r, is_lstm ? BOTH_LSTM_EXTRA_INPUT : BOTH_RNN_EXTRA_INPUT))
        ig_tfl_unsupported(r, "its auxiliary input is not supported");
    ig_id y[2];
    for (size_t i = 0; i < 2; i++) {
        const cell c = is_lstm
                           ? read_lstm(r, 1 + i * LSTM_WEIGHT_COUNT, BOTH_LSTM_STATES + 2 * i, 0)
                           : read_rnn(r, 1 + i * RNN_INPUT_COUNT, 1);
        y[i] = run(r, &c, time_axis(r), i == 1);
    }
    int merge_slot = is_lstm ? 3 : 2;
    if (ig_tfl_byte_option(r, merge_slot))
        return ig_tfl_emit(r, "Concat<axis=-1>(%u, %u)", y[0], y[1]);
    ig_tfl_set_output(r, 1, y[1]);
    return y[0];
}

/* Each filter remembers its latest responses, and weighs them over time. A unit sums `rank`. */
static ig_id svdf(ig_tfl_reader *r)
{
    enum { X, FEATURE_WEIGHTS, TIME_WEIGHTS, BIAS, STATE };
    ig_tfl_tensor *state = ig_tfl_input(r, STATE);
    ig_id x = ig_tfl_value(r, X), weights = ig_tfl_weights(r, FEATURE_WEIGHTS);
    ig_id latest = ig_tfl_encode(r, state, linear(r, x, weights, IG_NO_VALUE));
    weights = ig_tfl_weights(r, TIME_WEIGHTS);
    ig_id old = ig_tfl_load(r, state);
    ig_id history =
        ig_tfl_emit(r,
                    "Concat<axis=2>(Slice(Reshape(%u, Concat<axis=0>([-1], Shape(%u))), "
                    "[1], [%d], [2]), Unsqueeze(%u, [2]))",
                    old, weights, INT32_MAX, latest);
    ig_tfl_store(r, state, ig_tfl_emit(r, "Reshape(%u, Shape(%u))", history, old));
    ig_id y = ig_tfl_emit(
        r, "ReduceSum<keepdims=0>(Reshape(ReduceSum(Mul(%u, %u), [2]), [0, -1, %d]), [2])",
        ig_tfl_decode(r, state, history), weights, ig_tfl_int_option(r, 0));
    ig_id bias = ig_tfl_bias(r, BIAS, STATE, TIME_WEIGHTS);
    return bias == IG_NO_VALUE ? y : ig_tfl_emit(r, "Add(%u, %u)", y, bias);
}

/* clang-format off */
const ig_tfl_row ig_tfl_recurrent[] = {
    {TFL_BIDIRECTIONAL_SEQUENCE_LSTM, 0, 4, .translate = both_directions},
    {TFL_BIDIRECTIONAL_SEQUENCE_RNN, 0, 0, .translate = both_directions},
    {TFL_LSTM, 0, ONE_STEP, .translate = lstm},
    {TFL_RNN, 0, ONE_STEP, .translate = rnn},
    {TFL_SVDF, IG_TFL_ACTIVATES(1), .translate = svdf},
    {TFL_UNIDIRECTIONAL_SEQUENCE_LSTM, 0, 3, .translate = lstm},
    {TFL_UNIDIRECTIONAL_SEQUENCE_RNN, 0, 0, .translate = rnn},
    {0}
};
/* clang-format on */
