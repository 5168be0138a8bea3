/* Drafting: writing a builder operator as model nodes. Each ingot_op_ call only stores its
 * arguments in a request, along with a function that drafts the nodes later. Drafting raises in the
 * draft's arena. */
#ifndef IG_BUILDER_DRAFT_H
#define IG_BUILDER_DRAFT_H

#include "builder/builder.h"

/* The operator set that typed calls are written in, and the general call's default. */
enum { IG_DRAFT_OPSET = 27 };

typedef struct ig_draft ig_draft;

/* What an ingot_op holds. */
typedef struct ig_op_request {
    void (*write)(ig_draft *draft);
    const char *name;
    ingot_value operands[5];
    const void *options, *list;
    int64_t integers[4];
    double reals[2];
} ig_op_request;

struct ig_draft {
    ig_arena *arena;
    const ingot_graph *graph;
    ig_op_request request;
    ig_operation *operation;
    IG_LIST(ig_attribute) attributes; /* of the next node */
};

/* Packs a request into the public struct, with a checksum. */
ingot_op ig_seal(ig_op_request request);

#define ig_refuse(draft, ...) ig_raise((draft)->arena, INGOT_INVALID_ARGUMENT, __VA_ARGS__)

/* Fills in the request's option struct, as this version has it. */
void ig_draft_options(ig_draft *draft, void *options, size_t size);
/* Gives `choice`, if it is within the range of its enumeration. */
int ig_draft_choice(ig_draft *draft, const char *what, int64_t choice, int first, int last);
bool ig_draft_is_nhwc(ig_draft *draft, ingot_layout layout);

/* ---- Values, which are numbered within the operation ---- */

/* Any value of the graph; a null one gives IG_NO_VALUE. */
ig_id ig_draft_value(ig_draft *draft, ingot_value value, const char *what);
/* The request's operands, which must be tensors. */
ig_id ig_draft_operand(ig_draft *draft, int index, const char *what);
ig_id ig_draft_optional(ig_draft *draft, int index, const char *what);
/* With a rank from `least` to `most`. */
ig_id ig_draft_ranked(ig_draft *draft, int index, const char *what, int least, int most);
const ingot_value_info *ig_draft_info(const ig_draft *draft, ig_id operand);
/* Whether the operand's shape may follow a dynamic dimension. Nodes must then read its extents with
 * ig_draft_extents, and not from its info. */
bool ig_draft_is_dynamic(const ig_draft *draft, ig_id operand);
/* A vector of the operand's extents, from axis `first` up to `end`. */
ig_id ig_draft_extents(ig_draft *draft, ig_id operand, int first, int end);

/* A constant filled with `x`: a scalar, or a vector if `extent` is given. */
ig_id ig_draft_filled(ig_draft *draft, ingot_type type, const int64_t *extent, double x);
ig_id ig_draft_list(ig_draft *draft, const int64_t *items, int count);

/* ---- Attributes for the next node. Names and strings are borrowed, and numbers copied. ---- */

void ig_draft_int(ig_draft *draft, const char *name, int64_t x);
void ig_draft_ints(ig_draft *draft, const char *name, const int *items, int count);
void ig_draft_float(ig_draft *draft, const char *name, double x);
void ig_draft_string(ig_draft *draft, const char *name, const char *text);
/* "axis", from the request's first integer. */
void ig_draft_axis(ig_draft *draft);

/* ---- Nodes. Each gives its first output, and the last one's outputs are the results. ---- */

ig_id ig_draft_node(ig_draft *draft, ig_op_type type, ig_ids inputs, size_t output_count);

#define IG_IDS(...) \
    ((ig_ids){(const ig_id[]){__VA_ARGS__}, IG_COUNT(((const ig_id[]){__VA_ARGS__}))})
#define IG_DRAFT_ONNX(draft, op, ...)                                                       \
    ig_draft_node(draft, (ig_op_type){.domain = "", .name = op, .version = IG_DRAFT_OPSET}, \
                  IG_IDS(__VA_ARGS__), 1)

/* One of the operators in ops/extension.h. */
ig_id ig_draft_extension(ig_draft *draft, const char *op, ig_ids inputs, size_t output_count);

/* Transposes a tensor of this rank so that axis `from` becomes axis `to`. */
ig_id ig_draft_move_axis(ig_draft *draft, ig_id x, int rank, int from, int to);

#endif
