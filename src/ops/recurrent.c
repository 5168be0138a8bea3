/* RNN, GRU, LSTM and linear attention. */
#include "ops/recurrent.h"

#include <string.h>

#include "graph/recurrence.h"
#include "ops/indexing.h"
#include "ops/loop.h"

/* ---- Cells ---- */

/* A layer as a recurrence. Whatever a cell reads for each unit is a state, even if it is constant.
 * These are the states' numbers, or 0 for one that the layer lacks. State 0 is the hidden state. */
typedef struct cell_form {
    const ig_recurrent_layer *layer;
    int memory, peepholes;    /* the three peepholes are consecutive */
    int candidate_bias;       /* of a GRU that resets after its matmul */
    int update, reset_hidden; /* what the first phase of any other GRU leaves for the second */
    int position, length;     /* a step counts while 0 <= position < length */
    ig_size steps;
    ig_recurrence r;
} cell_form;

/* One phase being written. The cell replaces the states that it changes. */
typedef struct cell {
    ig_graph *g;
    const cell_form *form;
    const ig_tensor *sums[IG_MAX_GATES], *inputs[IG_MAX_GATES], *states[IG_MAX_CELL_STATES];
} cell;

static const ig_tensor *activate(const cell *c, const ig_tensor *x, int which)
{
    const ig_recurrent_layer *layer = c->form->layer;
    if (layer->clip > 0)
        x = ig_between(c->g, x, -layer->clip, layer->clip);
    return ig_activate(c->g, x, layer->activations[0][which]);
}

static void add_inputs(cell *c, int count)
{
    for (int i = 0; i < count; i++)
        c->sums[i] = ig_add(c->g, c->sums[i], c->inputs[i]);
}

static void blend(cell *c, const ig_tensor *update, const ig_tensor *candidate_sum)
{
    const ig_tensor *candidate = activate(c, candidate_sum, 1);
    c->states[0] =
        ig_add(c->g, candidate, ig_mul(c->g, update, ig_sub(c->g, c->states[0], candidate)));
}

static void gru_cell(cell *c, int phase)
{
    ig_graph *g = c->g;
    const cell_form *form = c->form;
    add_inputs(c, phase == 0 ? 2 : 1);
    if (phase == 1) {
        blend(c, c->states[form->update], c->sums[0]);
        return;
    }
    const ig_tensor *update = activate(c, c->sums[0], 0), *reset = activate(c, c->sums[1], 0);
    if (form->reset_hidden) {
        c->states[form->update] = update;
        c->states[form->reset_hidden] = ig_mul(g, reset, c->states[0]);
        return;
    }
    const ig_tensor *sum = c->sums[2];
    if (form->candidate_bias)
        sum = ig_add(g, sum, c->states[form->candidate_bias]);
    blend(c, update, ig_add(g, c->inputs[2], ig_mul(g, reset, sum)));
}

static const ig_tensor *lstm_gate(const cell *c, int gate, const ig_tensor *memory)
{
    const ig_tensor *x = c->sums[gate];
    if (c->form->peepholes)
        x = ig_add(c->g, x, ig_mul(c->g, memory, c->states[c->form->peepholes + gate]));
    return activate(c, x, 0);
}

/* The gates are written in order where possible, so that the CPU computes them in one call. */
static void lstm_cell(cell *c)
{
    enum { INPUT, OUTPUT, FORGET, CANDIDATE };
    ig_graph *g = c->g;
    const cell_form *form = c->form;
    const ig_tensor *old = c->states[form->memory];
    add_inputs(c, IG_CELL_LSTM);
    const ig_tensor *input = lstm_gate(c, INPUT, old);
    const ig_tensor *output = form->peepholes ? NULL : lstm_gate(c, OUTPUT, old);
    const ig_tensor *forget = form->layer->couples_forgetting
                                  ? ig_number_binary(g, IG_OP_SUB, 1, input)
                                  : lstm_gate(c, FORGET, old);
    const ig_tensor *added = ig_mul(g, input, activate(c, c->sums[CANDIDATE], 1));
    const ig_tensor *memory = c->states[form->memory] = ig_add(g, ig_mul(g, forget, old), added);
    output = output ? output : lstm_gate(c, OUTPUT, memory);
    c->states[0] = ig_mul(g, output, ig_activate(g, memory, form->layer->activations[0][2]));
}

static void run_cell(cell *c, int phase)
{
    ig_graph *g = c->g;
    const cell_form *form = c->form;
    const ig_tensor *hidden = c->states[0], *memory = c->states[form->memory];
    if (form->layer->cell == IG_CELL_LSTM)
        lstm_cell(c);
    else if (form->layer->cell == IG_CELL_GRU)
        gru_cell(c, phase);
    else
        c->states[0] = activate(c, ig_add(g, c->sums[0], c->inputs[0]), 0);
    if (!form->length || phase < form->r.phase_count - 1)
        return;
    const ig_tensor *position = c->states[form->position];
    const ig_tensor *has_begun = ig_number_binary(g, IG_OP_LE, 0, position);
    const ig_tensor *is_running = ig_binary(
        g, IG_OP_AND, has_begun, ig_binary(g, IG_OP_LT, position, c->states[form->length]));
    c->states[0] = ig_where(g, is_running, c->states[0], hidden);
    if (form->memory)
        c->states[form->memory] = ig_where(g, is_running, c->states[form->memory], memory);
    c->states[form->position] = ig_plus(g, position, 1);
}

/* Writes a phase's cell in a graph of its own, over single elements. */
static void trace_cell(ig_graph *g, cell_form *form, int number)
{
    ig_phase *phase = &form->r.phases[number];
    cell c = {.g = ig_graph_create(g->arena, g->indices), .form = form};
    size_t slot = 0;
    for (int i = 0; i < phase->gate_count; i++)
        c.sums[i] = ig_input(c.g, INGOT_FLOAT32, 0, NULL, slot++);
    for (int i = 0; i < phase->gate_count; i++)
        c.inputs[i] = ig_input(c.g, INGOT_FLOAT32, 0, NULL, slot++);
    for (int i = 0; i < form->r.state_count; i++)
        c.states[i] = ig_input(c.g, INGOT_FLOAT32, 0, NULL, slot++);
    run_cell(&c, number);
    phase->cell = c.g;
    for (int i = 0; i < form->r.state_count; i++)
        phase->next[i] = c.states[i]->value->kind == IG_INPUT ? NULL : c.states[i]->value;
}

/* ---- Layers ---- */

/* `count` gates from `first` on, of a tensor whose axis 1 has all the gates' units. */
static const ig_tensor *gates(ig_graph *g, const cell_form *form, const ig_tensor *t, int first,
                              int count)
{
    return ig_slice(g, t, 1, first * form->r.units, 1, count * form->r.units);
}

/* `t` broadcasts to [directions, batch, units]. Returns the state's number. */
static int add_state(ig_graph *g, cell_form *form, const ig_tensor **states, const ig_tensor *t)
{
    ig_recurrence *r = &form->r;
    t = ig_cast(g, t, ig_compute_type(form->layer->hidden_weights->type));
    states[r->state_count] = ig_broadcast(g, t, IG_SHAPE(r->directions, r->batch, r->units));
    return r->state_count++;
}

static int add_gate_state(ig_graph *g, cell_form *form, const ig_tensor **states,
                          const ig_tensor *t, int gate)
{
    return add_state(g, form, states, ig_insert_axis(g, gates(g, form, t, gate, 1), 1));
}

/* A reversed direction meets the steps past a sequence's end first. */
static void add_length_states(ig_graph *g, cell_form *form, const ig_tensor **states,
                              const ig_tensor *lengths)
{
    enum { EXACT_FLOATS = 1 << 24 };
    const ig_recurrence *r = &form->r;
    if (r->steps > EXACT_FLOATS)
        ig_unsupported(g, "sequence_lens is supported for up to %d steps", EXACT_FLOATS);
    const ig_tensor *length = ig_full_precision(ig_cast(g, lengths, INGOT_FLOAT32)), *starts[2];
    const ig_tensor *steps = ig_size_number(g, lengths->type, form->steps);
    for (size_t d = 0; d < IG_COUNT(starts); d++)
        starts[d] = r->is_reversed[d]
                        ? ig_full_precision(ig_cast(g, ig_sub(g, lengths, steps), INGOT_FLOAT32))
                        : ig_filled(g, INGOT_FLOAT32, 0, 2, length->sizes);
    form->position = add_state(g, form, states, ig_stack(g, starts, (size_t)r->directions, 0));
    form->length = add_state(g, form, states, length);
}

static void list_states(ig_graph *g, cell_form *form, ig_recurrent_state initial,
                        const ig_tensor **states)
{
    const ig_recurrent_layer *layer = form->layer;
    ig_recurrence *r = &form->r;
    add_state(g, form, states, initial.hidden);
    if (layer->cell == IG_CELL_LSTM)
        form->memory = add_state(g, form, states, initial.memory);
    for (int gate = 0; layer->peepholes && gate < 3; gate++)
        form->peepholes = add_gate_state(g, form, states, layer->peepholes, gate) - gate;
    if (layer->resets_after_matmul && layer->hidden_bias)
        form->candidate_bias = add_gate_state(g, form, states, layer->hidden_bias, 2);
    r->phases[r->phase_count++] = (ig_phase){.gate_count = r->gate_count};
    if (layer->cell == IG_CELL_GRU && !layer->resets_after_matmul) {
        form->update = add_state(g, form, states, ig_number(g, INGOT_FLOAT32, 0));
        form->reset_hidden = add_state(g, form, states, ig_number(g, INGOT_FLOAT32, 0));
        r->phases[0].gate_count = 2;
        r->phases[r->phase_count++] =
            (ig_phase){.source = form->reset_hidden, .first_gate = 2, .gate_count = 1};
    }
}

/* The inputs of every step and direction in one matmul, with each bias that is simply added. */
static const ig_tensor *project(ig_graph *g, const cell_form *form, const ig_tensor *x)
{
    const ig_recurrent_layer *layer = form->layer;
    const ig_tensor *y = ig_widen(g, ig_general_matmul(g, x, layer->input_weights, 0, 1));
    if (!layer->input_bias)
        return y;
    const ig_tensor *bias = ig_widen(g, layer->hidden_bias);
    if (form->candidate_bias)
        bias = ig_pad_axis(g, gates(g, form, bias, 0, 2), 1, 0, form->r.units, NULL);
    return ig_add(g, y, ig_add(g, ig_widen(g, layer->input_bias), bias));
}

static const ig_tensor *run_recurrence(ig_graph *g, cell_form *form, const ig_tensor *inputs,
                                       const ig_tensor **states)
{
    const ig_recurrence *r = &form->r;
    for (int i = 0; i < r->phase_count; i++)
        trace_cell(g, form, i);
    const int64_t rows = r->gate_count * r->units;
    ig_value *operands[] = {
        ig_lay_out(g, inputs, IG_SIZE_LIST(form->steps, r->batch, r->directions, rows), NULL),
        ig_flatten(g, ig_widen(g, form->layer->hidden_weights), NULL),
        ig_flatten(g, ig_stack(g, states, (size_t)r->state_count, 0), NULL),
        ig_size_number(g, INGOT_INT32, form->steps)->value};
    const ig_tensor *result =
        ig_wrap(g, ig_value_recurrence(g, r, operands),
                IG_SHAPE(r->steps + r->state_count, r->directions, r->batch, r->units), NULL);
    for (int i = 0; i < r->state_count; i++)
        states[i] = ig_select(g, result, 0, r->steps + i);
    return ig_slice(g, result, 0, 0, 1, form->steps);
}

typedef struct stepper {
    ig_graph *g;
    const cell_form *form;
    const ig_tensor *inputs; /* in the order of the steps */
} stepper;

static bool run_step(void *context, const ig_tensor *step, const ig_tensor **tensors)
{
    const stepper *s = context;
    ig_graph *g = s->g;
    const ig_recurrence *r = &s->form->r;
    const ig_tensor *input = ig_select(g, ig_select_at(g, s->inputs, 0, step), 1, 0);
    cell c = {.g = g, .form = s->form};
    for (int i = 0; i < r->state_count; i++)
        c.states[i] = tensors[i];
    for (int p = 0; p < r->phase_count; p++) {
        const ig_phase *phase = &r->phases[p];
        const ig_tensor *weights = gates(g, c.form, ig_widen(g, c.form->layer->hidden_weights),
                                         phase->first_gate, phase->gate_count);
        const ig_tensor *sums =
            ig_select(g, ig_general_matmul(g, c.states[phase->source], weights, 1, 1), 0, 0);
        for (int k = 0; k < phase->gate_count; k++) {
            c.sums[k] = ig_insert_axis(g, gates(g, c.form, sums, k, 1), 0);
            c.inputs[k] = gates(g, c.form, input, phase->first_gate + k, 1);
        }
        run_cell(&c, p);
    }
    for (int i = 0; i < r->state_count; i++)
        tensors[i] = c.states[i];
    tensors[r->state_count] = c.states[0];
    return true;
}

/* One direction as an ordinary loop, with a matmul for each step. */
static const ig_tensor *run_steps(ig_graph *g, const cell_form *form, const ig_tensor *inputs,
                                  const ig_tensor **states)
{
    const ig_recurrence *r = &form->r;
    stepper s = {
        .g = g, .form = form, .inputs = r->is_reversed[0] ? ig_flip(g, inputs, 0) : inputs};
    ig_repeat_or_unroll(g, &(ig_repetition){.bound.iterations = ig_size_pin(form->steps),
                                            .state_count = (size_t)r->state_count,
                                            .slice_count = 1,
                                            .tensors = states,
                                            .body = run_step,
                                            .context = &s});
    return r->is_reversed[0] ? ig_flip(g, states[r->state_count], 0) : states[r->state_count];
}

/* A recurrence lacks float64. It also uses no tensor cores, which repay the dispatches of an
 * ordinary loop once a step's matmul is large. */
static bool needs_matmuls(const ig_tensor *x, const ig_recurrent_layer *layer)
{
    enum { LARGE_BATCH = 32, LARGE_MATMUL = 1 << 27 };
    const int64_t *shape = ig_shape(layer->hidden_weights), batch = ig_extent(x, 1);
    return x->type == INGOT_FLOAT64 ||
           (batch >= LARGE_BATCH && batch * shape[1] * shape[2] >= LARGE_MATMUL);
}

/* The directions of a layer whose cells are the same. */
static const ig_tensor *recur_together(ig_graph *g, const ig_tensor *x,
                                       const ig_recurrent_layer *layer, ig_recurrent_state *state)
{
    const int64_t *shape = ig_shape(state->hidden);
    cell_form form = {.layer = layer,
                      .steps = x->sizes[0],
                      .r = {.steps = x->sizes[0].bound,
                            .directions = shape[0],
                            .batch = shape[1],
                            .units = shape[2],
                            .panel = 1,
                            .is_reversed = {layer->is_reversed[0], layer->is_reversed[1]},
                            .gate_count = (int)layer->cell}};
    const ig_tensor *states[IG_MAX_CELL_STATES + 1] = {0}, *lengths = NULL;
    list_states(g, &form, *state, states);
    if (layer->lengths) {
        lengths =
            ig_align(g, ig_checked_positions(g, layer->lengths, ig_size_add(form.steps, 1)), 0, 2);
        add_length_states(g, &form, states, lengths);
    }
    const ig_tensor *inputs = project(g, &form, x);
    const ig_tensor *y = needs_matmuls(x, layer) ? run_steps(g, &form, inputs, states)
                                                 : run_recurrence(g, &form, inputs, states);
    state->hidden = ig_cast(g, states[0], x->type);
    state->memory = ig_cast(g, states[form.memory], x->type);
    if (lengths) {
        const ig_tensor *times = ig_align(g, ig_iota(g, lengths->type, form.steps), 0, 4);
        y = ig_where_number(g, ig_binary(g, IG_OP_LT, times, lengths), y, 0);
    }
    return ig_cast(g, y, x->type);
}

static const ig_tensor *direction_of(ig_graph *g, const ig_tensor *t, int direction)
{
    return t ? ig_slice(g, t, 0, direction, 1, 1) : NULL;
}

static bool directions_agree(const ig_recurrent_layer *layer)
{
    bool agree = true;
    for (int i = 0; i < 3; i++) {
        ig_activation a = layer->activations[0][i], b = layer->activations[1][i];
        agree &= a.function == b.function && a.alpha == b.alpha && a.beta == b.beta;
    }
    return agree;
}

const ig_tensor *ig_recur(ig_graph *g, const ig_tensor *x, const ig_recurrent_layer *layer,
                          ig_recurrent_state *state)
{
    const ig_tensor *same_type[] = {layer->input_weights, layer->hidden_weights, layer->input_bias,
                                    layer->peepholes,     state->hidden,         state->memory};
    for (size_t i = 0; i < IG_COUNT(same_type); i++) {
        if (same_type[i])
            ig_check_operands(g, IG_OP_ADD, x, same_type[i]);
    }
    const int64_t *shape = ig_shape(state->hidden);
    if (ig_size_equal(x->sizes[0], 0) || ig_is_empty(state->hidden))
        return ig_filled(g, x->type, 0, IG_SIZE_LIST(x->sizes[0], shape[0], shape[1], shape[2]));
    if (shape[0] == 1 || (directions_agree(layer) && !needs_matmuls(x, layer)))
        return recur_together(g, x, layer, state);
    const ig_tensor *sequences[2];
    ig_recurrent_state states[2];
    for (int d = 0; d < 2; d++) {
        ig_recurrent_layer one = *layer;
        const ig_tensor **parts[] = {&one.input_weights, &one.hidden_weights, &one.input_bias,
                                     &one.hidden_bias,   &one.peepholes,      &states[d].hidden,
                                     &states[d].memory};
        states[d] = *state;
        for (size_t i = 0; i < IG_COUNT(parts); i++)
            *parts[i] = direction_of(g, *parts[i], d);
        one.is_reversed[0] = layer->is_reversed[d];
        memcpy(one.activations[0], layer->activations[d], sizeof one.activations[0]);
        sequences[d] = recur_together(g, x, &one, &states[d]);
    }
    state->hidden = ig_join(g, states[0].hidden, states[1].hidden, 0);
    state->memory = ig_join(g, states[0].memory, states[1].memory, 0);
    return ig_join(g, sequences[0], sequences[1], 1);
}

/* ---- Linear attention ---- */

typedef struct attender {
    ig_graph *g;
    const ig_linear_attention *a;
    int64_t heads_per_kv_head;
} attender;

static const ig_tensor *at_step(ig_graph *g, const ig_tensor *t, const ig_tensor *step)
{
    return ig_insert_axis(g, ig_select_at(g, t, 2, step), 2);
}

static bool attend_once(void *context, const ig_tensor *step, const ig_tensor **tensors)
{
    const attender *t = context;
    ig_graph *g = t->g;
    const ig_linear_attention *a = t->a;
    const ig_tensor *key = at_step(g, a->key, step), *value = at_step(g, a->value, step);
    const ig_tensor *state = tensors[0];
    if (a->decay) {
        const ig_tensor *kept = ig_unary(g, IG_OP_EXP, at_step(g, a->decay, step));
        state = ig_mul(g, state, IG_PERMUTE(g, kept, 0, 1, 3, 2));
    }
    if (a->rate) {
        const ig_tensor *delta = ig_sub(g, value, ig_matmul(g, key, state));
        value = ig_mul(g, delta, at_step(g, a->rate, step));
    }
    tensors[0] = ig_add(g, state, ig_mul(g, IG_PERMUTE(g, key, 0, 1, 3, 2), value));
    const ig_tensor *y = ig_matmul(g, at_step(g, a->query, step),
                                   ig_repeat_each(g, tensors[0], 1, t->heads_per_kv_head));
    tensors[1] = ig_select(g, ig_times(g, y, a->scale), 2, 0);
    return true;
}

const ig_tensor *ig_attend_linearly(ig_graph *g, const ig_linear_attention *a,
                                    const ig_tensor **state)
{
    const int64_t *shape = ig_shape(a->query);
    attender t = {.g = g,
                  .a = a,
                  .heads_per_kv_head =
                      ig_split_evenly(g, shape[1], ig_extent(a->key, 1), "query heads")};
    if (shape[2] == 0)
        return ig_filled(g, a->query->type, 0,
                         IG_SHAPE(shape[0], shape[1], 0, ig_extent(a->value, 3)));
    const ig_tensor *tensors[2] = {*state};
    ig_repeat_or_unroll(g, &(ig_repetition){.bound.iterations = shape[2],
                                            .state_count = 1,
                                            .slice_count = 1,
                                            .tensors = tensors,
                                            .body = attend_once,
                                            .context = &t});
    *state = tensors[0];
    return ig_move_axis(g, tensors[1], 0, 2);
}
