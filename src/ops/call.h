/* One node being lowered: its operator's table row, its attributes and its tensors. */
#ifndef IG_OPS_CALL_H
#define IG_OPS_CALL_H

#include "base/rope.h"
#include "model/model.h"
#include "ops/compose.h"

typedef struct ig_call ig_call;

/* In place of the largest number of inputs or outputs. */
enum { IG_MANY = -1 };

enum {
    IG_TAKES_FLOATS = 1,          /* its first input must hold floats */
    IG_TAKES_OMITTED = 2,         /* any input may be omitted, and the lowering checks */
    IG_TAKES_SEQUENCES = 4,       /* any input may be a sequence, and the lowering checks */
    IG_TAKES_RANDOM_KEY = 8,      /* it may draw random numbers */
    IG_TAKES_FULL_PRECISION = 16, /* the f16 precision leaves it in float32 */
    /* It may take and give tensors past the limit on elements, as ig_expect_scores_within_limits
     * allows. Such operators spell out attention, whose scores and masks are never stored. */
    IG_TAKES_SCORES = 32
};

/* A table has a row for each version of an operator that differs in meaning or in form, oldest
 * first, and ends with a row that has no name. */
typedef struct ig_operator {
    const char *name;
    int since; /* the first operator set that it applies to */
    /* Returns the first output, and puts any others in the call. */
    const ig_tensor *(*lower)(ig_call *call);
    int inputs[2];          /* the fewest and the most */
    int outputs;            /* the most; 0 means 1 */
    const char *attributes; /* those that it knows, separated by spaces */
    int variant;            /* tells apart the operators that share a lowering */
    unsigned takes;         /* IG_TAKES_* */
} ig_operator;

/* What a node needs from whoever is lowering it. */
typedef struct ig_lowering_context {
    /* Gives an equal value that ig_value_size can read. */
    ig_value *(*evaluate)(const ig_call *call, ig_value *value);
    /* Lowers one of the node's subgraphs, with a tensor for each of its inputs and outputs. */
    void (*run)(const ig_call *call, const ig_subgraph *graph, const ig_tensor *const *inputs,
                const ig_tensor **outputs);
    /* The same for the body of ig_repeat. False if it needs to know a value that changes from one
     * iteration to the next, or which iteration it is. */
    bool (*run_once_for_all)(const ig_call *call, const ig_subgraph *graph,
                             const ig_tensor *const *inputs, const ig_tensor **outputs);
    const ig_model *model;
    uint64_t max_iterations; /* of a loop with no trip count */
    struct ig_random_source *random;
    uint64_t work;    /* nodes and subgraphs lowered */
    uint32_t *visits; /* for each of the model's nodes */
    /* For ig_onnx_narrow_input: from a value to the one that gives it its type. */
    ig_table type_sources;
} ig_lowering_context;

struct ig_call {
    ig_graph *g;
    const ig_node *node;
    const ig_operator *op;
    ig_lowering_context *context;
    /* Both have at least as many entries as the row allows. Omitted inputs are null. */
    const ig_tensor **inputs, **outputs;
    ig_tensor_list held; /* values that must stay live while it reads another back */
    uint32_t visit;      /* how often a loop has lowered this node before */
};

/* Raises unless the node's inputs, outputs and attribute names suit the row. */
void ig_operator_check(ig_arena *arena, const ig_operator *op, const ig_node *node);
/* For a node that has passed that check. Fill in the inputs, then run the call. */
ig_call ig_call_prepare(ig_graph *g, const ig_node *node, const ig_operator *op,
                        ig_lowering_context *context);
void ig_call_run(ig_call *call);

bool ig_wants_output(const ig_call *call, size_t index);
const ig_tensor *ig_weights_tensor(ig_graph *g, const ig_weights *weights);

/* ---- Attributes. One of another kind than is asked for is an error. ---- */

/* Null if it is absent. */
const ig_attribute *ig_find_attribute(const ig_call *call, const char *name,
                                      ig_attribute_kind kind);
const ig_attribute *ig_need_attribute(const ig_call *call, const char *name,
                                      ig_attribute_kind kind);
int64_t ig_int_attribute(const ig_call *call, const char *name, int64_t fallback);
/* From 1 to IG_MAX_ELEMENTS. It is required if `fallback` is 0. */
int64_t ig_size_attribute(const ig_call *call, const char *name, int64_t fallback);
bool ig_flag_attribute(const ig_call *call, const char *name, bool fallback);
int ig_axis_attribute(const ig_call *call, int64_t fallback, int rank);
double ig_float_attribute(const ig_call *call, const char *name, double fallback);
ig_ints ig_ints_attribute(const ig_call *call, const char *name);
/* The index of `word` in a list separated by spaces, or -1. */
int ig_find_word(const char *list, const char *word);
/* The index of the attribute's text among `choices`, which are separated by spaces. */
int ig_choice_attribute(const ig_call *call, const char *name, const char *choices, int fallback);

/* ---- Inputs that decide a shape, read on the host. An omitted input gives null items. ---- */

typedef struct ig_floats {
    const double *items;
    size_t count;
} ig_floats;

ig_ints ig_input_ints(const ig_call *call, size_t index, const char *what);
/* Integers are converted. */
ig_floats ig_input_floats(const ig_call *call, size_t index, const char *what);
/* A list that was the attribute `name` in early operator sets, and is an input in later ones. */
ig_ints ig_attribute_or_input(const ig_call *call, const char *name, size_t index);
/* The one element of a tensor. */
ig_scalar ig_read_scalar(const ig_call *call, const ig_tensor *t, const char *what);
int64_t ig_input_int(const ig_call *call, size_t index, const char *what, int64_t fallback);

/* ---- Sequences, which exist only while lowering ---- */

/* It travels between nodes as a tensor with no value. */
typedef struct ig_sequence {
    ig_tensor header; /* has the elements' type */
    const ig_rope *elements;
} ig_sequence;

/* Null for an ordinary tensor. */
static inline const ig_sequence *ig_as_sequence(const ig_tensor *t)
{
    return t->value ? NULL : (const ig_sequence *)t;
}

#endif
