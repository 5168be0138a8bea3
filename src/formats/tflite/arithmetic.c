/* Element-wise operators, reductions, spectra and random numbers. */
#include <math.h>
#include <string.h>

#include "formats/tflite/reader.h"

/* QUANTIZE and DEQUANTIZE, which scale even the wide integers that other operators take as they
 * are. */
static ig_id requantize(ig_tfl_reader *r)
{
    ig_tfl_tensor *output = ig_tfl_output(r, 0), form = *output;
    form.is_quantized = form.quantization != NULL;
    r->op.type = form.is_quantized ? INGOT_FLOAT32 : r->op.type;
    ig_tfl_store(r, output, ig_tfl_encode(r, &form, ig_tfl_weights(r, 0)));
    return IG_NO_VALUE;
}

static ig_id add_all(ig_tfl_reader *r)
{
    ig_id_list terms = ig_tfl_values(r);
    return ig_tfl_emit(r, "Sum(%p)", (void *)&terms);
}

static ig_id floor_divide(ig_tfl_reader *r)
{
    return ig_type_is_float(r->op.type) ? ig_tfl_emit(r, "Floor(Div($0, $1))")
                                        : ig_tfl_emit(r, "Div(Sub($0, Mod($0, $1)), $1)");
}

static ig_id square(ig_tfl_reader *r)
{
    ig_id x = ig_tfl_emit(r, r->op.row->text, 0);
    return ig_tfl_emit(r, "Mul(%u, %u)", x, x);
}

static ig_id arc_tangent(ig_tfl_reader *r)
{
    return ig_tfl_emit(r, "aten::atan2.out<types=[%d]>($0, $1)", (int)r->op.type);
}

static ig_id bitwise(ig_tfl_reader *r)
{
    const char *name = r->op.row->text;
    return ig_tfl_emit(r, "%s($0, $1)", r->op.type == INGOT_BOOL ? name + strlen("Bitwise") : name);
}

static ig_id leaky_relu(ig_tfl_reader *r)
{
    return ig_tfl_emit(r, "LeakyRelu<alpha=%g>($0)", ig_tfl_float_option(r, 0));
}

static ig_id gelu(ig_tfl_reader *r)
{
    return ig_tfl_emit(r, "Gelu<approximate=%s>($0)", ig_tfl_byte_option(r, 0) ? "tanh" : "none");
}

/* A condition of rank 1 chooses whole rows. */
static ig_id select_rows(ig_tfl_reader *r)
{
    ig_id condition = ig_tfl_stored(r, 0);
    for (int rank = 1; ig_tfl_input(r, 0)->rank == 1 && rank < ig_tfl_input(r, 1)->rank; rank++)
        condition = ig_tfl_emit(r, "Unsqueeze(%u, [-1])", condition);
    return ig_tfl_emit(r, "Where(%u, $1, $2)", condition);
}

static ig_id bit_cast(ig_tfl_reader *r)
{
    ingot_type type = ig_tfl_output(r, 0)->type;
    if (ingot_type_size(type) != ingot_type_size(ig_tfl_input(r, 0)->type))
        ig_tfl_unsupported(r, "it is supported only between types of the same size");
    return ig_tfl_emit(r, "BitCast<to=%d>($0)", ig_tfl_onnx_type(type));
}

static ig_id bucketize(ig_tfl_reader *r)
{
    ig_flat_vector list = ig_flat_list(r->op.options, 0, 4);
    ig_id bounds =
        ig_tfl_constant(r, INGOT_FLOAT32, ig_flat_elements(list).data, (int64_t)list.count);
    ig_id x = ig_tfl_stored(r, 0);
    ingot_type type = r->op.type == INGOT_FLOAT32 ? INGOT_FLOAT32 : INGOT_FLOAT64;
    x = ig_tfl_cast(r, x, type);
    ig_id is_past =
        ig_tfl_emit(r, "Not(Less(Unsqueeze(%u, [-1]), CastLike(%u, %u)))", x, bounds, x);
    return ig_tfl_emit(r, "ReduceSum<keepdims=0>(%u, [-1])", ig_tfl_cast(r, is_past, INGOT_INT32));
}

/* The range is nudged until 0 is one of its steps. Halves round up. */
static ig_id fake_quantize(ig_tfl_reader *r)
{
    enum { MINIMUM, MAXIMUM, BITS };
    int bits = ig_tfl_int_option(r, BITS);
    float low = (float)ig_tfl_float_option(r, MINIMUM),
          high = (float)ig_tfl_float_option(r, MAXIMUM);
    if (bits < 1 || bits > 16 || !(low < high) || ig_tfl_byte_option(r, BITS + 1))
        ig_tfl_unsupported(r, "it needs from 1 to 16 bits, a range, and no narrow_range");
    float steps = (float)((1 << bits) - 1), scale = (high - low) / steps;
    float zero = roundf(fminf(fmaxf(-low / scale, 0), steps));
    low = -zero * scale;
    return ig_tfl_emit(r, "Add(Mul(Floor(Add(Mul(Sub(Clip($0, %g, %g), %g), %g), %g)), %g), %g)",
                       low, (steps - zero) * scale, low, 1 / scale, 0.5, scale, low);
}

/* ---- Reductions ---- */

static ig_id reduce(ig_tfl_reader *r)
{
    return ig_tfl_emit(r, "%s<keepdims=%d, noop_with_empty_axes=1>($0, Reshape($1, [-1]))",
                       r->op.row->text, ig_tfl_byte_option(r, 0) != 0);
}

static ig_id extreme_position(ig_tfl_reader *r)
{
    return ig_tfl_emit(r, "%s<axis=%d, keepdims=0>($0)", r->op.row->text,
                       ig_tfl_known_int(r, 1, "the axis"));
}

static ig_id running_sum(ig_tfl_reader *r)
{
    return ig_tfl_emit(r, "CumSum<exclusive=%d, reverse=%d>($0, $1)", ig_tfl_byte_option(r, 0) != 0,
                       ig_tfl_byte_option(r, 1) != 0);
}

static ig_id softmax(ig_tfl_reader *r)
{
    double beta = ig_tfl_float_option(r, 0);
    return beta == 1 ? ig_tfl_emit(r, "Softmax($0)") : ig_tfl_emit(r, "Softmax(Mul($0, %g))", beta);
}

static ig_id normalize(ig_tfl_reader *r)
{
    return ig_tfl_emit(r, "Div($0, Max(ReduceL2($0, [-1]), %g))", 1e-6);
}

/* ---- Complex numbers, which are held as two real tensors ---- */

static ig_id part_of(ig_tfl_reader *r, int part)
{
    if (part == 1 && ig_tfl_input(r, 0)->kind != IG_TFL_COMPLEX)
        return ig_tfl_emit(r, "Expand(0.0, Shape($0))");
    int current = r->op.part;
    r->op.part = part;
    ig_id value = ig_tfl_stored(r, 0);
    r->op.part = current;
    return value;
}

static ig_id complex_part(ig_tfl_reader *r)
{
    return part_of(r, r->op.row->variant);
}

static ig_id cast(ig_tfl_reader *r)
{
    return part_of(r, ig_tfl_output(r, 0)->kind == IG_TFL_COMPLEX && r->op.part);
}

static ig_id magnitude(ig_tfl_reader *r)
{
    ig_id real = part_of(r, 0), imaginary = part_of(r, 1);
    return ig_tfl_emit(r, "Sqrt(Add(Mul(%u, %u), Mul(%u, %u)))", real, real, imaginary, imaginary);
}

static ig_id real_fourier(ig_tfl_reader *r)
{
    ig_id y =
        ig_tfl_emit(r, "DFT<onesided=1>(Unsqueeze($0, [-1]), %u, -2)", ig_tfl_element(r, 1, 1));
    size_t count;
    const int64_t *lengths = ig_tfl_known_ints(r, 1, &count);
    /* Converters write a transform of one axis as one of a single row. */
    if (lengths && count == 2 && lengths[0] == 1)
        y = ig_tfl_emit(r, "Slice(%u, [0], [1], [-3])", y);
    else
        y = ig_tfl_emit(r, "DFT(%u, %u, -3)", y, ig_tfl_element(r, 1, 0));
    for (r->op.part = 0; r->op.part < 2; r->op.part++)
        ig_tfl_set_output(r, 0, ig_tfl_emit(r, "Gather<axis=-1>(%u, %d)", y, r->op.part));
    return IG_NO_VALUE;
}

static ig_id multinomial(ig_tfl_reader *r)
{
    return ig_tfl_emit(r, "Multinomial<sample_size=%d>($0)",
                       ig_tfl_known_int(r, 1, "the number of samples"));
}

/* clang-format off */
const ig_tfl_row ig_tfl_arithmetic[] = {
    {TFL_ADD, IG_TFL_ACTIVATES(0), .text = "Add($0, $1)"},
    {TFL_DIV, IG_TFL_ACTIVATES(0), .text = "Div($0, $1)"},
    {TFL_MUL, IG_TFL_ACTIVATES(0), .text = "Mul($0, $1)"},
    {TFL_SUB, IG_TFL_ACTIVATES(0), .text = "Sub($0, $1)"},
    {TFL_ADD_N, .translate = add_all},
    {TFL_ATAN2, .translate = arc_tangent},
    {TFL_BITWISE_XOR, .translate = bitwise, "BitwiseXor"},
    {TFL_FLOOR_DIV, .translate = floor_divide},
    {TFL_FLOOR_MOD, .text = "Mod($0, $1)"},
    {TFL_MAXIMUM, .text = "Max($0, $1)"},
    {TFL_MINIMUM, .text = "Min($0, $1)"},
    {TFL_POW, .text = "Pow($0, $1)"},
    {TFL_RIGHT_SHIFT, .text = "BitShift<direction=RIGHT>($0, $1)"},
    {TFL_SQUARED_DIFFERENCE, .translate = square, "Sub($0, $1)"},
    {TFL_STABLEHLO_ADD, .text = "Add($0, $1)"},
    {TFL_STABLEHLO_AND, .translate = bitwise, "BitwiseAnd"},
    {TFL_STABLEHLO_MAXIMUM, .text = "Max($0, $1)"},
    {TFL_STABLEHLO_MINIMUM, .text = "Min($0, $1)"},
    {TFL_STABLEHLO_MULTIPLY, .text = "Mul($0, $1)"},
    {TFL_STABLEHLO_SHIFT_LEFT, .text = "BitShift<direction=LEFT>($0, $1)"},

    {TFL_EQUAL, .text = "Equal($0, $1)"},
    {TFL_GREATER, .text = "Greater($0, $1)"},
    {TFL_GREATER_EQUAL, .text = "GreaterOrEqual($0, $1)"},
    {TFL_LESS, .text = "Less($0, $1)"},
    {TFL_LESS_EQUAL, .text = "LessOrEqual($0, $1)"},
    {TFL_LOGICAL_AND, .text = "And($0, $1)"},
    {TFL_LOGICAL_NOT, .text = "Not($0)"},
    {TFL_LOGICAL_OR, .text = "Or($0, $1)"},
    {TFL_NOT_EQUAL, .text = "Not(Equal($0, $1))"},
    {TFL_SELECT, .translate = select_rows},
    {TFL_SELECT_V2, .text = "Where($0, $1, $2)"},

    {TFL_ABS, .text = "Abs($0)"},
    {TFL_CEIL, .text = "Ceil($0)"},
    {TFL_COS, .text = "Cos($0)"},
    {TFL_ELU, .text = "Elu($0)"},
    {TFL_EXP, .text = "Exp($0)"},
    {TFL_FLOOR, .text = "Floor($0)"},
    {TFL_GELU, .translate = gelu},
    {TFL_HARD_SWISH, .text = "HardSwish($0)"},
    {TFL_LEAKY_RELU, .translate = leaky_relu},
    {TFL_LOG, .text = "Log($0)"},
    {TFL_LOGISTIC, .text = "Sigmoid($0)"},
    {TFL_NEG, .text = "Neg($0)"},
    {TFL_PRELU, .text = "PRelu($0, $1)"},
    {TFL_RELU, .text = "Relu($0)"},
    {TFL_RELU_0_TO_1, .text = "Clip($0, 0.0, 1.0)"},
    {TFL_RELU_N1_TO_1, .text = "Clip($0, -1.0, 1.0)"},
    {TFL_RELU6, .text = "Clip($0, 0.0, 6.0)"},
    {TFL_ROUND, .text = "Round($0)"},
    {TFL_RSQRT, .text = "Reciprocal(Sqrt($0))"},
    {TFL_SIGN, .text = "Sign($0)"},
    {TFL_SIN, .text = "Sin($0)"},
    {TFL_SQRT, .text = "Sqrt($0)"},
    {TFL_SQUARE, .translate = square, "$0"},
    {TFL_TANH, .text = "Tanh($0)"},

    {TFL_BITCAST, IG_TFL_MOVES, .translate = bit_cast},
    {TFL_BUCKETIZE, .translate = bucketize},
    {TFL_CAST, IG_TFL_MOVES | IG_TFL_CASTS, .translate = cast},
    {TFL_DENSIFY, IG_TFL_MOVES, .text = "$0"},
    {TFL_DEQUANTIZE, .translate = requantize},
    {TFL_FAKE_QUANT, .translate = fake_quantize},
    {TFL_QUANTIZE, .translate = requantize},

    {TFL_ARG_MAX, IG_TFL_MOVES | IG_TFL_CASTS, .translate = extreme_position, "ArgMax"},
    {TFL_ARG_MIN, IG_TFL_MOVES | IG_TFL_CASTS, .translate = extreme_position, "ArgMin"},
    {TFL_CUMSUM, .translate = running_sum},
    {TFL_L2_NORMALIZATION, .translate = normalize},
    {TFL_LOG_SOFTMAX, .text = "LogSoftmax($0)"},
    {TFL_MEAN, .translate = reduce, "ReduceMean"},
    {TFL_REDUCE_ALL, .translate = reduce, "ReduceMin"},
    {TFL_REDUCE_ANY, .translate = reduce, "ReduceMax"},
    {TFL_REDUCE_MAX, .translate = reduce, "ReduceMax"},
    {TFL_REDUCE_MIN, .translate = reduce, "ReduceMin"},
    {TFL_REDUCE_PROD, .translate = reduce, "ReduceProd"},
    {TFL_SOFTMAX, .translate = softmax},
    {TFL_SUM, .translate = reduce, "ReduceSum"},

    {TFL_COMPLEX_ABS, IG_TFL_COMPLEX_OK, .translate = magnitude},
    {TFL_IMAG, IG_TFL_COMPLEX_OK, 1, .translate = complex_part},
    {TFL_REAL, IG_TFL_COMPLEX_OK, 0, .translate = complex_part},
    {TFL_RFFT2D, IG_TFL_COMPLEX_OK, .translate = real_fourier},

    {TFL_MULTINOMIAL, IG_TFL_CASTS, .translate = multinomial},
    {TFL_RANDOM_STANDARD_NORMAL, .text = "RandomNormalLike(ConstantOfShape($0))"},
    {TFL_RANDOM_UNIFORM, .text = "RandomUniformLike(ConstantOfShape($0))"},
    {0}
};
/* clang-format on */
