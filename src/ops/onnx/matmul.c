/* Matmuls, and determinants. */
#include <math.h>

#include "ops/einsum.h"
#include "ops/onnx/table.h"
#include "ops/serial.h"

static const ig_tensor *lower_matmul(ig_call *call)
{
    return ig_matmul(call->g, call->inputs[0], call->inputs[1]);
}

const ig_tensor *ig_onnx_gemm_operand(const ig_call *call, size_t index, const char *name,
                                      const char *flag)
{
    const ig_tensor *t = call->inputs[index];
    ig_expect_rank(call->g, t, name, 2, 2);
    return ig_flag_attribute(call, flag, false) ? IG_PERMUTE(call->g, t, 1, 0) : t;
}

static const ig_tensor *lower_gemm(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *a = ig_onnx_gemm_operand(call, 0, "A", "transA");
    const ig_tensor *b = ig_onnx_gemm_operand(call, 1, "B", "transB"), *c = call->inputs[2];
    double alpha = ig_float_attribute(call, "alpha", 1), beta = ig_float_attribute(call, "beta", 1);
    if (!ig_type_is_float(a->type) && (alpha != floor(alpha) || beta != floor(beta)))
        ig_unsupported(g, "integers cannot be scaled by an alpha of %g and a beta of %g", alpha,
                       beta);
    const ig_tensor *y = ig_times(g, ig_matmul(g, a, b), alpha);
    if (!c || beta == 0)
        return y;
    return ig_add(g, y, ig_broadcast(g, ig_times(g, c, beta), 2, y->sizes));
}

static const ig_tensor *lower_einsum(ig_call *call)
{
    const char *equation = ig_need_attribute(call, "equation", IG_ATTRIBUTE_STRING)->strings[0];
    return ig_einsum(call->g, equation, call->inputs, call->node->inputs.count);
}

static const ig_tensor *lower_det(ig_call *call)
{
    return ig_determinant(call->g, call->inputs[0]);
}

/* clang-format off */
const ig_operator ig_onnx_matmuls[] = {
    {"Det", 11, lower_det, {1, 1}, .takes = IG_TAKES_FLOATS},
    {"Einsum", 12, lower_einsum, {1, IG_MANY}, .attributes = "equation"},
    {"Gemm", 7, lower_gemm, {2, 3}, .attributes = "alpha beta transA transB"},
    {"MatMul", 1, lower_matmul, .inputs = {2, 2}, .takes = IG_TAKES_SCORES},
    {0}
};
/* clang-format on */
