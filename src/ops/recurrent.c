/* RNN, GRU, LSTM and linear attention, unrolled into one set of primitives for each time step. */
#include "ops/recurrent.h"

#include "model/model.h"
#include "ops/indexing.h"

/* An array for the steps' results. Each step counts as NODES_IN_A_STEP towards the limit on
 * nodes. */
static const ig_tensor **step_results(ig_graph *g, int64_t steps)
{
    enum { NODES_IN_A_STEP = 16 };
    ig_check_node_count(g->arena, (uint64_t)steps * NODES_IN_A_STEP);
    return IG_NEW(g->arena, const ig_tensor *, steps);
}

static const ig_tensor *linear(ig_graph *g, const ig_tensor *x, const ig_tensor *weights,
                               const ig_tensor *bias)
{
    const ig_tensor *y = ig_general_matmul(g, x, weights, 0, 1);
    return bias ? ig_add(g, y, bias) : y;
}

typedef struct stepper {
    ig_graph *g;
    const ig_recurrence *r;
    int64_t width;
} stepper;

/* `count` gates from `first` on, along one axis. Null gives null. */
static const ig_tensor *gates(const stepper *s, const ig_tensor *t, int axis, int first, int count)
{
    return t ? ig_slice(s->g, t, axis, first * s->width, 1, count * s->width) : NULL;
}

static const ig_tensor *from_hidden(const stepper *s, const ig_tensor *hidden, int first, int count)
{
    const ig_tensor *weights = gates(s, s->r->hidden_weights, 0, first, count);
    return linear(s->g, hidden, weights, gates(s, s->r->hidden_bias, 0, first, count));
}

static const ig_tensor *activate(const stepper *s, const ig_tensor *x, int which)
{
    if (s->r->clip > 0)
        x = ig_between(s->g, x, -s->r->clip, s->r->clip);
    return ig_activate(s->g, x, s->r->activations[which]);
}

static const ig_tensor *gru_step(const stepper *s, const ig_tensor *input, const ig_tensor *hidden)
{
    ig_graph *g = s->g;
    bool resets_after = s->r->resets_after_matmul;
    const ig_tensor *recurrent = from_hidden(s, hidden, 0, resets_after ? 3 : 2);
    const ig_tensor *update_and_reset = gates(s, input, 1, 0, 2);
    update_and_reset = activate(s, ig_add(g, update_and_reset, gates(s, recurrent, 1, 0, 2)), 0);
    const ig_tensor *update = gates(s, update_and_reset, 1, 0, 1),
                    *reset = gates(s, update_and_reset, 1, 1, 1);
    const ig_tensor *reset_hidden = resets_after ? ig_mul(g, reset, gates(s, recurrent, 1, 2, 1))
                                                 : from_hidden(s, ig_mul(g, reset, hidden), 2, 1);
    const ig_tensor *candidate = activate(s, ig_add(g, gates(s, input, 1, 2, 1), reset_hidden), 1);
    return ig_add(g, candidate, ig_mul(g, update, ig_sub(g, hidden, candidate)));
}

static const ig_tensor *lstm_gate(const stepper *s, const ig_tensor *sums, int gate,
                                  const ig_tensor *memory)
{
    const ig_tensor *x = gates(s, sums, 1, gate, 1);
    if (s->r->peepholes)
        x = ig_add(s->g, x, ig_mul(s->g, memory, gates(s, s->r->peepholes, 0, gate, 1)));
    return activate(s, x, 0);
}

static ig_recurrent_state step(const stepper *s, const ig_tensor *input, ig_recurrent_state old)
{
    ig_graph *g = s->g;
    if (s->r->cell == IG_CELL_GRU)
        return (ig_recurrent_state){gru_step(s, input, old.hidden), old.memory};
    const ig_tensor *sums = ig_add(g, from_hidden(s, old.hidden, 0, (int)s->r->cell), input);
    if (s->r->cell == IG_CELL_PLAIN)
        return (ig_recurrent_state){activate(s, sums, 0), old.memory};
    const ig_tensor *input_gate = lstm_gate(s, sums, 0, old.memory);
    const ig_tensor *forget_gate = s->r->couples_forgetting
                                       ? ig_number_binary(g, IG_OP_SUB, 1, input_gate)
                                       : lstm_gate(s, sums, 2, old.memory);
    const ig_tensor *new_memory = ig_mul(g, input_gate, activate(s, gates(s, sums, 1, 3, 1), 1));
    const ig_tensor *memory = ig_add(g, ig_mul(g, forget_gate, old.memory), new_memory);
    const ig_tensor *activated = ig_activate(g, memory, s->r->activations[2]);
    return (ig_recurrent_state){ig_mul(g, lstm_gate(s, sums, 1, memory), activated), memory};
}

const ig_tensor *ig_recur(ig_graph *g, const ig_tensor *x, const ig_recurrence *r,
                          ig_recurrent_state *state)
{
    stepper s = {g, r, r->hidden_weights->shape[1]};
    int64_t steps = x->shape[0];
    if (steps == 0)
        return ig_filled(g, x->type, 0, IG_SHAPE(0, x->shape[1], s.width));
    const ig_tensor **results = step_results(g, steps);
    const ig_tensor *inputs = linear(g, x, r->input_weights, r->input_bias), *lengths = NULL;
    if (r->lengths)
        lengths = ig_align(g, ig_checked_positions(g, r->lengths, steps + 1), 0, 2);
    for (int64_t i = 0; i < steps; i++) {
        int64_t time = r->is_reversed ? steps - 1 - i : i;
        ig_recurrent_state next = step(&s, ig_select(g, inputs, 0, time), *state);
        results[time] = next.hidden;
        if (lengths) {
            const ig_tensor *is_running = ig_number_binary(g, IG_OP_LT, (double)time, lengths);
            results[time] = ig_where_number(g, is_running, next.hidden, 0);
            next.hidden = ig_where(g, is_running, next.hidden, state->hidden);
            next.memory = ig_where(g, is_running, next.memory, state->memory);
        }
        *state = next;
    }
    return ig_stack(g, results, (size_t)steps, 0);
}

const ig_tensor *ig_attend_linearly(ig_graph *g, const ig_linear_attention *a,
                                    const ig_tensor **state)
{
    const int64_t *shape = a->query->shape;
    int64_t steps = shape[2],
            heads_per_kv_head = ig_split_evenly(g, shape[1], a->key->shape[1], "query heads");
    if (steps == 0)
        return ig_filled(g, a->query->type, 0, IG_SHAPE(shape[0], shape[1], 0, a->value->shape[3]));
    const ig_tensor **results = step_results(g, steps);
    for (int64_t time = 0; time < steps; time++) {
        const ig_tensor *key = ig_slice(g, a->key, 2, time, 1, 1);
        const ig_tensor *value = ig_slice(g, a->value, 2, time, 1, 1);
        if (a->decay) {
            const ig_tensor *kept = ig_unary(g, IG_OP_EXP, ig_slice(g, a->decay, 2, time, 1, 1));
            *state = ig_mul(g, *state, IG_PERMUTE(g, kept, 0, 1, 3, 2));
        }
        if (a->rate) {
            const ig_tensor *delta = ig_sub(g, value, ig_matmul(g, key, *state));
            value = ig_mul(g, delta, ig_slice(g, a->rate, 2, time, 1, 1));
        }
        *state = ig_add(g, *state, ig_mul(g, IG_PERMUTE(g, key, 0, 1, 3, 2), value));
        const ig_tensor *query = ig_slice(g, a->query, 2, time, 1, 1);
        results[time] = ig_times(
            g, ig_matmul(g, query, ig_repeat_each(g, *state, 1, heads_per_kv_head)), a->scale);
    }
    return ig_concat(g, results, (size_t)steps, 2);
}
