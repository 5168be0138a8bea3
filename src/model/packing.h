/* Values that are no tensor of an ingot_type cross a model's boundary packed into ordinary tensors,
 * as ingot/interface.h describes. A node at the boundary unpacks or packs each, so that plans,
 * runners and packages see only tensors. */
#ifndef IG_MODEL_PACKING_H
#define IG_MODEL_PACKING_H

#include "ingot/interface.h"
#include "model/model.h"

/* The types of 8 bits or fewer that ingot_type lacks, by ONNX's numbers. Between nodes their values
 * are held exactly in a wider type. */
typedef enum ig_narrow {
    IG_NOT_NARROW,
    IG_FLOAT8_E4M3FN = 17,
    IG_FLOAT8_E4M3FNUZ,
    IG_FLOAT8_E5M2,
    IG_FLOAT8_E5M2FNUZ,
    IG_UINT4,
    IG_INT4,
    IG_FLOAT4_E2M1,
    IG_FLOAT8_E8M0,
    IG_UINT2,
    IG_INT2
} ig_narrow;

typedef struct ig_narrow_info {
    const char *name;
    ingot_type wide; /* float32, int8 or uint8 */
    int bits;
} ig_narrow_info;

/* IG_NOT_NARROW for ONNX's number of any other type. */
static inline ig_narrow ig_narrow_of(int64_t code)
{
    return code >= IG_FLOAT8_E4M3FN && code <= IG_INT2 ? (ig_narrow)code : IG_NOT_NARROW;
}

const ig_narrow_info *ig_describe_narrow(ig_narrow type);

/* What the nodes "Unpack" and "Pack" of the domain "ingot" have as attributes. The packed side is
 * a tensor, and with `is_sequence` or `is_optional` the list of shapes too. */
typedef struct ig_packed_type {
    int64_t element; /* ONNX's number for the elements' type; 0 if it is not declared */
    bool is_sequence, is_optional;
} ig_packed_type;

static inline bool ig_has_shapes(ig_packed_type type)
{
    return type.is_sequence || type.is_optional;
}

/* `packed` has one id or two. */
void ig_add_packing_node(ig_model *model, ig_subgraph *graph, ig_packed_type type, bool unpacks,
                         const ig_id *packed, ig_id value);
/* All is zero for any other node, or for null. */
ig_packed_type ig_packed_type_of(const ig_node *node, const char *name);

ingot_packing ig_model_packing(const ig_model *model, bool is_output, size_t index);
/* The number of inputs or outputs before the lists of shapes. */
size_t ig_model_own_count(const ig_model *model, bool is_output);

/* Reads a list of shapes, one tensor at a time. */
typedef struct ig_shape_list {
    const int64_t *next, *end;
    int64_t length; /* INGOT_EMPTY_OPTIONAL, or the number of tensors */
} ig_shape_list;

/* False unless it is such a list, of tensors that have `elements` elements together. */
bool ig_shape_list_open(ig_shape_list *list, const int64_t *items, size_t count, int64_t elements);
/* Gives the next tensor's rank and shape, and returns its number of elements. */
int64_t ig_shape_list_next(ig_shape_list *list, int *rank, const int64_t **shape);

#endif
