/* Recurrent layers. */
#ifndef IG_OPS_RECURRENT_H
#define IG_OPS_RECURRENT_H

#include "ops/elementwise.h"

/* Each is numbered by its gates, which lie side by side in the weights. */
typedef enum ig_cell {
    IG_CELL_PLAIN = 1,
    IG_CELL_GRU = 3, /* update, reset, candidate */
    IG_CELL_LSTM = 4 /* input, output, forget, candidate */
} ig_cell;

/* One layer, in one or two directions. The caller checks the shapes. */
typedef struct ig_recurrent_layer {
    ig_cell cell;
    const ig_tensor *input_weights;            /* [directions, gates * units, features] */
    const ig_tensor *hidden_weights;           /* [directions, gates * units, units] */
    const ig_tensor *input_bias, *hidden_bias; /* [directions, gates * units]; both or neither */
    const ig_tensor *peepholes;                /* an LSTM's [directions, 3 * units], or null */
    const ig_tensor *lengths;                  /* [batch], or null; later steps give zeros */
    /* For each direction: of the gates, the candidate and the memory. */
    ig_activation activations[2][3];
    bool is_reversed[2];
    double clip;              /* bounds what enters a gate; 0 for no bound */
    bool resets_after_matmul; /* a GRU's reset gate scales the matmul's result, not the state */
    bool couples_forgetting;  /* an LSTM's forget gate is 1 - its input gate */
} ig_recurrent_layer;

/* Both are [directions, batch, units]; only an LSTM uses the memory. */
typedef struct ig_recurrent_state {
    const ig_tensor *hidden, *memory;
} ig_recurrent_state;

/* Takes [steps, batch, features], gives [steps, directions, batch, units], and advances the
 * state. */
const ig_tensor *ig_recur(ig_graph *g, const ig_tensor *x, const ig_recurrent_layer *layer,
                          ig_recurrent_state *state);

/* Attention whose keys and values are summed into a state. The caller checks the shapes. */
typedef struct ig_linear_attention {
    const ig_tensor *query, *key, *value; /* [batch, heads, steps, width] */
    const ig_tensor *decay;               /* a logarithm that broadcasts to the key, or null */
    const ig_tensor *rate;                /* of the delta rule, [batch, heads, steps, 1], or null */
    double scale;
} ig_linear_attention;

/* Advances the state, which is [batch, key heads, key width, value width]. */
const ig_tensor *ig_attend_linearly(ig_graph *g, const ig_linear_attention *a,
                                    const ig_tensor **state);

#endif
