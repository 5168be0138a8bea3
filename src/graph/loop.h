/* A loop whose states keep their shapes, so that its body is planned once and repeated.
 *
 * The body lies in the same graph, and starts from inputs of its own: the parameters. An IG_LOOP's
 * operands give them their values. The first are the initial states, and the rest are what the body
 * reads from outside. Constants are not among them, so that the body's plan can pack them. */
#ifndef IG_GRAPH_LOOP_H
#define IG_GRAPH_LOOP_H

#include "graph/graph.h"

/* The message for a loop that reaches its limit, which is a uint64_t. */
#define IG_ENDLESS_LOOP \
    "it has not ended within the limit of %" PRIu64 " iterations, which max_iterations raises"

typedef struct ig_loop_bound {
    int64_t iterations; /* at most */
    bool has_condition; /* state 0 is one bool, and the loop ends before an iteration if it is false
                         */
    /* If not 0, the run fails if the condition still holds after the last iteration, and this is
     * the limit to report. */
    uint64_t limit;
} ig_loop_bound;

typedef struct ig_loop {
    ig_loop_bound bound;
    int state_count;
    ig_value *const *parameters; /* one for each operand */
    ig_value *const *next;       /* for each state; none is another state's parameter */
    ig_key key;                  /* of all these */
} ig_loop;

#endif
