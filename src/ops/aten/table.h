/* PyTorch's operators, as ExecuTorch's programs call them. Each file of this folder lowers one
 * family, and holds its table.
 *
 * A node's domain is the operator's namespace, and its name includes the overload: "aten" and
 * "add.out". Its inputs are the arguments of the signature in order, without the `out` ones. A
 * number is a tensor of rank 0, a list of numbers has rank 1, and None is omitted. Its outputs are
 * the results, and then each argument that it mutates. The rest is in attributes:
 *
 *     types   the ingot_type of each output; 0 for a number, whose type follows the operands
 *     shape   of the first output, if that is static
 *     items   how many inputs, after the arguments, belong to the one that is a list of tensors
 *     text    the argument that is a string
 *     order   the first argument's axes in PyTorch's memory, if it is not row-major
 *     half    1 in an MPS graph in fp16 mode, where `types` still says float32
 *
 * The exporter has already applied PyTorch's promotion rules and dtype arguments to `types`. */
#ifndef IG_OPS_ATEN_TABLE_H
#define IG_OPS_ATEN_TABLE_H

#include "ops/sizes.h"

enum { IG_ATEN_MAX_ARGUMENTS = 20 };

/* A call, with its arguments checked and converted as its row's signature says. */
typedef struct ig_aten {
    ig_graph *g;
    ig_call *call;
    int variant;
    const ig_tensor **in; /* one for each letter of the signature; null for None */
    ig_tensor_list items;
    ingot_type type;       /* of the first result */
    ig_ints shape;         /* of that result; null items unless it is static */
    const ig_tensor **out; /* at least three entries */
} ig_aten;

/* A signature has a letter for each argument, in lower case if it may be None or left off:
 *
 *     T  converted to the result's type      X  taken as it is       _  unused, or the string
 *     P  the same, for a matmul's operand   K  integer indices
 *     L  a list, converted                   I  a list, taken as it is */
typedef struct ig_aten_row {
    const char *names; /* separated by spaces; "NAMESPACE::" comes first unless that is aten */
    /* Returns the first result, and puts any others in `out`. They need not have their types yet.
     */
    const ig_tensor *(*lower)(ig_aten *a);
    char signature[IG_ATEN_MAX_ARGUMENTS];
    int variant;
} ig_aten_row;

extern const ig_aten_row ig_aten_elementwise[], ig_aten_constants[], ig_aten_shapes[],
    ig_aten_indexing[], ig_aten_reductions[], ig_aten_matmuls[], ig_aten_images[],
    ig_aten_quantized[], ig_aten_attention[], ig_aten_random[], ig_aten_spectra[];

/* Both give null for an operator that is not supported. */
const ig_aten_row *ig_aten_find(const char *name);
const ig_operator *ig_aten_operator(ig_arena *arena, const ig_op_type *type);
/* For a row of any table. */
const ig_operator *ig_aten_operator_from(ig_arena *arena, const ig_op_type *type,
                                         const ig_aten_row *row);

/* ---- Arguments that are read on the host. The fallback stands for None. ---- */

int64_t ig_aten_int(const ig_aten *a, int index, int64_t fallback);
double ig_aten_real(const ig_aten *a, int index, double fallback);
ig_ints ig_aten_ints(const ig_aten *a, int index);
/* These two stay dynamic. The list is a tensor's shape, within the limits. */
ig_size ig_aten_size(const ig_aten *a, int index, int64_t fallback);
ig_size_list ig_aten_sizes(const ig_aten *a, int index);
/* The same list as numbers. */
ig_ints ig_aten_extents(const ig_aten *a, int index);
/* An axis of the first argument, which gains one if it has none, as PyTorch allows. */
int ig_aten_axis(ig_aten *a, int index, int64_t fallback);

/* ---- Shared between the families ---- */

/* As ig_cast, but a float that was only widened goes back to what it was. MPS partitions in fp16
 * mode pass their tensors as float32, and PyTorch passes quantisation's scales as float64. */
const ig_tensor *ig_aten_cast(ig_graph *g, const ig_tensor *t, ingot_type type);
/* As torch.result_type, where `y` may be a Python number. */
ingot_type ig_aten_common_type(const ig_tensor *x, const ig_tensor *y, bool is_python_number);
/* Whether a number is only known on the device, as one that comes from item() is. */
bool ig_aten_is_computed(const ig_tensor *number);
/* end - start, where `end` was made by adding a size to the computed `start`; else negative. */
ig_size ig_aten_distance(ig_graph *g, const ig_tensor *start, const ig_tensor *end);
/* start + step * [0, count), of the type of `start`. */
const ig_tensor *ig_aten_sequence(ig_graph *g, const ig_tensor *start, const ig_tensor *step,
                                  ig_size count);
/* The result of a `where`, in the form that attention absorbs if it ends PyTorch's safe softmax. */
const ig_tensor *ig_aten_fusable_softmax(ig_graph *g, const ig_tensor *y);
const ig_tensor *ig_aten_convolution(ig_aten *a);
const ig_tensor *ig_aten_slice(ig_aten *a);
/* Raises unless `y` has the shape that the file declares, or both have one element. */
const ig_tensor *ig_aten_as_declared(const ig_aten *a, const ig_tensor *y);
/* (x - zero point) * scale, with parameters of shape [rows] or [rows, groups along the last axis].
 * The zero points may be null. */
const ig_tensor *ig_aten_dequantize_rows(ig_graph *g, const ig_tensor *x, const ig_tensor *scales,
                                         const ig_tensor *zero_points, ingot_type type);

#endif
