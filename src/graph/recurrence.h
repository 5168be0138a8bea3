/* A recurrence: the time steps of a recurrent layer, as one primitive whose size does not depend on
 * their number.
 *
 * Each direction and batch entry has a few float32 state vectors of `units` elements. A step runs
 * one or two phases. A phase multiplies one state by the weights of its gates, and then an
 * element-wise cell turns those sums, the step's inputs and the states into new states.
 *
 * The operands and the result are row-major:
 *
 *     inputs   [steps][batch][directions][gates][units]
 *     weights  [directions][gates][units / panel][units][panel], zero-padded to whole panels
 *     initial  [states][directions][batch][units]
 *     length   one int32, from 1 to `steps`: the steps that run. The rest are padding.
 *     result   [steps + states][directions][batch][units]
 *
 * The result holds state 0 after each step, and then every state's last value. */
#ifndef IG_GRAPH_RECURRENCE_H
#define IG_GRAPH_RECURRENCE_H

#include "graph/graph.h"

enum {
    IG_RECURRENCE_INPUTS,
    IG_RECURRENCE_WEIGHTS,
    IG_RECURRENCE_INITIAL,
    IG_RECURRENCE_LENGTH,
    IG_RECURRENCE_RESULT
};
enum { IG_MAX_GATES = 4, IG_MAX_CELL_STATES = 8, IG_MAX_PHASES = 2 };

/* Only the last phase changes state 0. A phase whose source is another state comes after the phase
 * that sets it, and leaves it unchanged. So a phase never writes what its matmul reads, except for
 * state 0, which the result keeps for every step. */
typedef struct ig_phase {
    int source; /* the state that is multiplied */
    int first_gate, gate_count;
    /* The cell is a graph of its own, of literals and maps over single elements. Its first values
     * are its inputs: a sum for each of the phase's gates, an input for each, and the states. */
    const ig_graph *cell;
    const ig_value *next[IG_MAX_CELL_STATES]; /* each is computed by the cell, or null to keep it */
} ig_phase;

typedef struct ig_recurrence {
    int64_t steps, directions, batch, units;
    int64_t panel;
    bool is_reversed[2]; /* for each direction: it starts at the last step */
    int gate_count, state_count, phase_count;
    ig_phase phases[IG_MAX_PHASES];
} ig_recurrence;

/* Copies `r`. No extent is 0. */
ig_value *ig_value_recurrence(ig_graph *g, const ig_recurrence *r,
                              ig_value *const operands[IG_RECURRENCE_RESULT]);
ig_key ig_recurrence_key(const ig_recurrence *r);

#endif
