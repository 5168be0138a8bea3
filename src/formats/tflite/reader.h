/* What the parts of the TFLite reader share. Everything here raises in the model's arena. */
#ifndef IG_FORMATS_TFLITE_READER_H
#define IG_FORMATS_TFLITE_READER_H

#include "base/checked.h"
#include "base/type.h"
#include "formats/flatbuffer.h"
#include "formats/tflite/schema.h"
#include "model/model.h"

#define ig_tfl_invalid(r, ...) ig_raise((r)->arena, INGOT_INVALID_MODEL, __VA_ARGS__)
#define ig_tfl_unsupported(r, ...) ig_raise((r)->arena, INGOT_UNSUPPORTED, __VA_ARGS__)

/* A resource variable, or a tensor that is marked as variable. It becomes one of the states. */
typedef struct ig_tfl_variable {
    ig_state state;  /* has no type until it is first used */
    ig_id old, now;  /* its value before the run, and at this point of the translation */
    size_t accesses; /* reads and writes so far */
} ig_tfl_variable;

/* real = scale * (stored - zero point), in the form that DequantizeLinear takes. */
typedef struct ig_tfl_quantization {
    ig_id scale, zero_point;
    int axis, block;
    ingot_type type; /* of what is stored */
    bool has_offset; /* whether any zero point may be other than 0 */
} ig_tfl_quantization;

typedef enum ig_tfl_kind { IG_TFL_NUMBERS, IG_TFL_COMPLEX, IG_TFL_RESOURCE } ig_tfl_kind;

typedef struct ig_tfl_tensor {
    const char *name;
    ig_tfl_kind kind;
    ingot_type type; /* as it is stored; of each part if it is complex */
    int packed_bits;
    /* The shape is only a hint, unless it is a constant's. It has -1 for a dynamic dimension. */
    int rank;
    const int64_t *shape;
    bool has_rank;
    const ig_tfl_quantization *quantization; /* or null */
    bool is_quantized;         /* whether ordinary operators see it through that quantisation */
    ig_id stored[2];           /* the second is the imaginary part */
    ig_id dequantized;         /* of stored[0], once an operator has asked for it */
    ig_tfl_variable *variable; /* that it is, or that it is the handle of */
} ig_tfl_tensor;

/* One use of a subgraph. Each call of it has tensors of its own. */
typedef struct ig_tfl_frame {
    uint64_t number;
    ig_flat_table table;
    ig_flat_vector declarations;
    ig_tfl_tensor **tensors; /* null until they are needed */
} ig_tfl_frame;

typedef struct ig_tfl_operator {
    const struct ig_tfl_row *row;
    const char *kind, *name; /* as in "ADD", and the name of its nodes */
    ig_flat_table table, options;
    ig_flat_vector inputs, outputs;
    ingot_type type; /* that it computes in */
    int part;        /* of complex tensors, which are moved one part at a time */
} ig_tfl_operator;

typedef struct ig_tfl_reader {
    ig_model *model;
    ig_arena *arena;
    ig_bytes contents;
    ig_flat_table root, description; /* the second is of the metadata, and may be absent */
    uint64_t allowance, spent;
    ig_table expanded; /* sparse tensors, by their place in the file */
    ig_table visited;  /* subgraphs that have been surveyed, and those that have run once */
    IG_LIST(ig_tfl_variable *) variables;
    ig_table variables_by_key;
    ig_table unknown_kinds; /* of operator, which no table has */
    ig_text unknown;        /* the same, as a list for messages */

    /* Where the translation is. */
    ig_subgraph *graph;
    ig_tfl_frame *frame;
    ig_tfl_operator op;
    int depth, calls; /* how deeply graphs are nested, and calls of the file's subgraphs */
} ig_tfl_reader;

/* ---- The operator tables ---- */

enum {
    IG_TFL_MOVES = 1,      /* it takes and gives quantised tensors as they are stored */
    IG_TFL_CASTS = 2,      /* its result is converted to the type that the file declares */
    IG_TFL_COMPLEX_OK = 4, /* it deals with complex tensors itself */
    IG_TFL_ACTIVATION = 8
};
/* Its options have a fused activation in this slot. */
#define IG_TFL_ACTIVATES(slot) (IG_TFL_ACTIVATION * ((slot) + 1))

/* A row has a function or a formula. A table ends with a row that has neither. */
typedef struct ig_tfl_row {
    uint16_t code, flags;
    int variant; /* tells apart the operators that share a function */
    /* Returns the result, or sets the outputs itself and returns IG_NO_VALUE. */
    ig_id (*translate)(ig_tfl_reader *r);
    /* The formula. With a function it is that function's text, or a custom operator's name. */
    const char *text;
} ig_tfl_row;

extern const ig_tfl_row ig_tfl_arithmetic[], ig_tfl_shapes[], ig_tfl_indexing[], ig_tfl_layers[],
    ig_tfl_recurrent[], ig_tfl_control[], ig_tfl_detection[], ig_tfl_stablehlo[];

/* ---- subgraph.c ---- */

/* Tables may share their parts and subgraphs call each other, so a small file could stand for a
 * huge model. This counts `items` of work, and raises once that and the memory in use are out of
 * proportion to the file. */
void ig_tfl_spend(ig_tfl_reader *r, uint64_t items);
/* Declares the variables of a subgraph and of those that it calls, and notes unknown operators. */
void ig_tfl_survey(ig_tfl_reader *r, uint64_t subgraph);
/* An operator's number. `name`, unless it is null, gets the name of its kind. */
int64_t ig_tfl_code(ig_tfl_reader *r, ig_flat_table table, const char **name);
ig_tfl_frame *ig_tfl_new_frame(ig_tfl_reader *r, uint64_t subgraph);
/* Adds the operators of a frame whose inputs are set to the current graph. */
void ig_tfl_translate(ig_tfl_reader *r, ig_tfl_frame *frame);

/* ---- tensors.c ---- */

ig_bytes ig_tfl_buffer(ig_tfl_reader *r, uint64_t index);
ig_tfl_tensor *ig_tfl_tensor_at(ig_tfl_reader *r, ig_tfl_frame *frame, int64_t index);
/* The tensor's value at this point, as it is stored. */
ig_id ig_tfl_load(ig_tfl_reader *r, ig_tfl_tensor *t);
void ig_tfl_store(ig_tfl_reader *r, ig_tfl_tensor *t, ig_id value);
/* An extent that the file declares, or -1. */
int64_t ig_tfl_extent(const ig_tfl_tensor *t, int axis);
/* Of an input, an output or a state. Callers find those by name, and a file's names may be equal.
 */
ingot_value_info ig_tfl_describe(ig_tfl_reader *r, const ig_tfl_tensor *t, const char *name);
const char *ig_tfl_distinct_name(ig_tfl_reader *r, ig_table *taken, const char *name);

/* ---- sparse.c ---- */

/* Fills in the data of `dense`, from the values that the file stores. */
void ig_tfl_expand(ig_tfl_reader *r, const char *name, ig_flat_table sparsity, ig_bytes values,
                   ig_weights *dense);

/* ---- operands.c: those of the current operator ---- */

bool ig_tfl_has_input(const ig_tfl_reader *r, size_t index);
ig_tfl_tensor *ig_tfl_input(ig_tfl_reader *r, size_t index);
ig_tfl_tensor *ig_tfl_output(ig_tfl_reader *r, size_t index);
ig_id ig_tfl_stored(ig_tfl_reader *r, size_t index);
/* An input as the operator computes with it: dequantised, unless the operator only moves it. */
ig_id ig_tfl_value(ig_tfl_reader *r, size_t index);
ig_id_list ig_tfl_values(ig_tfl_reader *r); /* of all its inputs */
/* The same for a layer's weights, which have some further forms. */
ig_id ig_tfl_weights(ig_tfl_reader *r, size_t index);
/* Those weights, before they are decoded. */
ig_tfl_tensor ig_tfl_as_weights(ig_tfl_reader *r, size_t index);
/* The same, transposed by a constant list. The integers are transposed, so that DequantizeLinear
 * stays next to the operator. */
ig_id ig_tfl_transposed(ig_tfl_reader *r, size_t index, ig_id order, bool is_weights);
/* The bias of a layer with this input and these weights, or IG_NO_VALUE. */
ig_id ig_tfl_bias(ig_tfl_reader *r, size_t index, size_t input, size_t weights);
ig_id ig_tfl_dequantize(ig_tfl_reader *r, ig_id stored, const ig_tfl_quantization *q);
/* Between a value that is computed with and the form in which `t` stores it. */
ig_id ig_tfl_decode(ig_tfl_reader *r, const ig_tfl_tensor *t, ig_id stored);
ig_id ig_tfl_encode(ig_tfl_reader *r, const ig_tfl_tensor *t, ig_id value);
ig_id ig_tfl_activate(ig_tfl_reader *r, ig_id value, int64_t function);
/* Applies the row's activation and flags, and gives the value as that output stores it. */
ig_id ig_tfl_finish(ig_tfl_reader *r, size_t index, ig_id value);
/* Finishes the value, and stores it. */
void ig_tfl_set_output(ig_tfl_reader *r, size_t index, ig_id value);

/* The elements of an input that is a constant of int32 or int64; null for any other. */
const int64_t *ig_tfl_known_ints(ig_tfl_reader *r, size_t index, size_t *count);
/* An input that must be one constant integer. */
int ig_tfl_known_int(ig_tfl_reader *r, size_t index, const char *what);
/* One element of an input, which is flattened, as int64 [1]. It is a constant if the input is. */
ig_id ig_tfl_element(ig_tfl_reader *r, size_t index, int position);

/* Options. A byte holds a flag or an enum. */
int ig_tfl_int_option(const ig_tfl_reader *r, int slot);
int ig_tfl_byte_option(const ig_tfl_reader *r, int slot);
double ig_tfl_float_option(const ig_tfl_reader *r, int slot);
/* A constant, from a list with at most one integer of `width` bytes for each axis. */
ig_id ig_tfl_list_option(ig_tfl_reader *r, int slot, size_t width);
ig_bytes ig_tfl_custom_options(ig_tfl_reader *r);

/* ---- formula.c ---- */

/* Adds the nodes of a formula to the current graph, and gives its result. A formula is an
 * expression in ONNX's operators, as in "Softmax<axis=-1>(Mul($0, %g))". Its operands are:
 *
 *     $2      the operator's input 2, as ig_tfl_value gives it     #2   the same, as int64
 *     2, %d   an int64                                             [2, %d]   a list of them
 *     2.0, %g a number of the type that the operator computes in   _    none
 *     %u      an ig_id                                             %p   all of an ig_id_list
 *
 * An attribute is an integer, a list, a float, a word, %s, a list that is a constant (%u), or a
 * graph (%p). An operator's name may be %s, and may begin with a domain, as in "aten::". */
ig_id ig_tfl_emit(ig_tfl_reader *r, const char *formula, ...) IG_PRINTF(2, 3);
/* The same, where the outermost operator has `count` results. */
const ig_id *ig_tfl_emit_many(ig_tfl_reader *r, size_t count, const char *formula, ...)
    IG_PRINTF(3, 4);
int ig_tfl_onnx_type(ingot_type type);
/* The true extent of one axis of a value, as int64 [1]. */
ig_id ig_tfl_extent_of(ig_tfl_reader *r, ig_id value, int axis);
ig_id ig_tfl_cast(ig_tfl_reader *r, ig_id value, ingot_type type);
/* Constants. These copy the elements; a scalar has a count of -1. */
ig_id ig_tfl_constant(ig_tfl_reader *r, ingot_type type, const void *items, int64_t count);
ig_id ig_tfl_list(ig_tfl_reader *r, const int64_t *items, size_t count);

/* Makes a new subgraph the current one, and returns the one that was. */
ig_subgraph *ig_tfl_begin_graph(ig_tfl_reader *r);
/* Makes `outer` the current graph again, and returns the one that was. */
ig_subgraph *ig_tfl_leave_graph(ig_tfl_reader *r, ig_subgraph *outer);
void ig_tfl_finish_graph(ig_tfl_reader *r, ig_subgraph *graph, ig_id_list inputs,
                         ig_id_list outputs);

/* ---- variables.c ---- */

/* These declare the variable if it is new: of a VAR_HANDLE's options, or of a subgraph's tensor. */
ig_tfl_variable *ig_tfl_named_variable(ig_tfl_reader *r, ig_flat_table options);
ig_tfl_variable *ig_tfl_tensor_variable(ig_tfl_reader *r, uint64_t subgraph, size_t index);
/* Notes an access. The first one gives the variable the type and the shape of `like`. */
ig_tfl_variable *ig_tfl_access(ig_tfl_reader *r, ig_tfl_variable *v, const ig_tfl_tensor *like);
/* A copy of each variable as it is now. */
ig_tfl_variable *ig_tfl_snapshot(ig_tfl_reader *r);
/* Makes what has been assigned since a snapshot of `count` variables their starting values. */
void ig_tfl_initialize_variables(ig_tfl_reader *r, const ig_tfl_variable *before, size_t count);
/* Sets the model's states, and adds them to the main graph's inputs and outputs. */
void ig_tfl_declare_states(ig_tfl_reader *r, ig_id_list *inputs, ig_id_list *outputs);

/* ---- shapes.c ---- */

/* Puts `gap` elements of `fill` between each two along an axis. The gap is int64 [1]. */
ig_id ig_tfl_spread(ig_tfl_reader *r, ig_id x, int axis, ig_id gap, ig_id fill);

/* ---- control.c ---- */

/* The index-th subgraph that the current operator calls, or -1 past the last. */
int64_t ig_tfl_callee(const ig_tfl_reader *r, size_t index);

/* ---- metadata.c ---- */

void ig_tfl_read_metadata(ig_tfl_reader *r);
/* Adds what is known of the current frame's tensor `index`, which is an input or an output. */
void ig_tfl_describe_tensor(ig_tfl_reader *r, int64_t index, bool is_input, const char *name);

#endif
