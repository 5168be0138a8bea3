/* The graph builder behind ingot/graph.h. It stores each operator as the model nodes that it stands
 * for. To check support or fusion, and to compile, it assembles an ordinary model from those
 * nodes. */
#ifndef IG_BUILDER_BUILDER_H
#define IG_BUILDER_BUILDER_H

#include "ingot/graph.h"
#include "runtime/objects.h"

/* Lowering needs concrete shapes, so a graph with dynamic dimensions infers each result at these
 * sizes. Only descriptions and checks come from them; the compiled model holds none. */
typedef enum ig_probe {
    IG_PROBE_EXAMPLE, /* every operator must work at this one */
    IG_PROBE_LARGER,
    IG_PROBE_ONES,
    IG_PROBE_COUNT,
    IG_AS_DECLARED = IG_PROBE_COUNT
} ig_probe;

/* A value as it is at one probe. */
typedef struct ig_sample {
    bool exists; /* false if an operator refused those sizes */
    ingot_value_info info;
    const ig_weights *weights; /* if it is a small constant there */
    bool is_constant;
} ig_sample;

/* What an ingot_value refers to. */
typedef struct ig_slot {
    ingot_value_info info;
    const struct ig_operation *producer; /* null for an input or a declared constant */
    const ig_weights *weights;           /* of a declared constant, or of a small computed one */
    bool is_constant;
    const ig_sample *samples; /* for each probe; null unless it depends on a dynamic input */
} ig_slot;

static inline bool ig_slot_is_sequence(const ig_slot *slot)
{
    return slot->info.rank < 0;
}

/* A value within one operation. If both fields are null, one of the operation's nodes computes
 * it. */
typedef struct ig_node_value {
    const ig_slot *operand;
    const ig_weights *weights;
} ig_node_value;

typedef struct ig_operation {
    const char *name; /* which all its nodes share */
    size_t number;    /* its index in the graph */
    IG_LIST(ig_node_value) locals;
    IG_LIST(ig_node) nodes; /* over locals, and with types that belong to no model */
    ig_slot *results;       /* the outputs of the last node */
    size_t result_count;
} ig_operation;

/* A value that is marked as an output. */
typedef struct ig_mark {
    const char *name;
    const ig_slot *slot;
} ig_mark;

/* A dynamic dimension that has a name. */
typedef struct ig_dimension {
    const char *name;
    int64_t example;
} ig_dimension;

typedef IG_LIST(ig_mark) ig_mark_list;
typedef IG_LIST(const ig_slot *) ig_slot_list;

struct ingot_graph {
    /* An empty model, whose arena holds all below and which the assembled models keep alive. */
    ingot_model *store;
    ingot_device *device;
    ingot_compile_options options;
    bool one_kernel;
    uint64_t first_id; /* far from every other graph's, so that their values are told apart */
    ig_slot_list slots, inputs;
    ig_mark_list outputs;
    ig_table input_names, output_names;
    IG_LIST(ig_dimension) dimensions;
    bool is_dynamic;
    size_t operation_count, node_count;
};

/* ---- Checking the caller's arguments (arguments.c). These raise; `what` names the argument.
 * ---- */

const ig_slot *ig_find_slot(ig_arena *arena, const ingot_graph *graph, ingot_value value,
                            const char *what);
void ig_check_type(ig_arena *arena, ingot_type type, const char *what);
/* A checked copy of a type and a shape, with no data. */
ig_weights ig_copy_form(ig_arena *arena, ingot_type type, int rank, const int64_t *shape,
                        const char *what);
const ig_weights *ig_copy_tensor(ig_arena *arena, const ingot_tensor *tensor, const char *what);
/* Describes a value with a static shape. It borrows the name and the shape. */
ingot_value_info ig_fixed_info(const char *name, ingot_type type, int rank, const int64_t *shape);

/* ---- Dynamic dimensions (samples.c) ---- */

ig_sample ig_slot_at(const ig_slot *slot, ig_probe probe);
/* Checks an input, and fills in all of its slot but the name. Adds its named dimensions to the
 * graph, in whose arena it raises. */
void ig_describe_input(ig_arena *arena, ingot_graph *graph, const ingot_value_info *input,
                       const int64_t *example, ig_slot *slot);
/* Whether one of its operands depends on a dynamic input. */
bool ig_operation_is_dynamic(const ig_operation *operation);
bool ig_operands_exist_at(const ig_operation *operation, ig_probe probe);
/* The shape that a result's samples have in common, with -1 where they differ. */
ingot_value_info ig_merge_samples(ig_arena *arena, const ig_operation *operation,
                                  const ig_sample *samples);

/* ---- From a description to nodes (draft.c) ---- */

/* Copies all that it keeps, and raises. The results have no types or shapes yet. */
ig_operation *ig_draft_operation(ig_arena *arena, const ingot_graph *graph, const ingot_op *op);

/* ---- From operations to a model (assemble.c) ---- */

/* Makes a model that computes `outputs`, and that borrows their operations. It has every operation
 * that they need and the graph's inputs. If `alone` is given, it has just that operation, whose
 * operands become inputs and constants. Sequences among the outputs are computed but not
 * declared. The inputs have their shapes at `probe`. */
IG_MUST_CHECK ingot_status ig_assemble(const ingot_graph *graph, ig_mark_list outputs,
                                       const ig_operation *alone, ig_probe probe,
                                       ingot_model **model, ingot_error *error);

#endif
