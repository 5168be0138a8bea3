/* Matmul and attention. */
#include "builder/draft.h"
#include "ops/extension.h"

static void write_matmul(ig_draft *d)
{
    ingot_matmul_options options;
    ig_draft_options(d, &options, sizeof options);
    ig_id lhs = ig_draft_operand(d, 0, "lhs");
    ig_id rhs = ig_draft_operand(d, 1, "rhs");
    ig_checked_block(d->arena, INGOT_INVALID_ARGUMENT, options.m0, options.n0, options.k0);
    ig_draft_int(d, "adj_lhs", options.adj_lhs);
    ig_draft_int(d, "adj_rhs", options.adj_rhs);
    ig_draft_int(d, "m0", options.m0);
    ig_draft_int(d, "n0", options.n0);
    ig_draft_int(d, "k0", options.k0);
    ig_draft_extension(d, "MatMul", IG_IDS(lhs, rhs), 1);
}

ingot_op ingot_op_matmul(ingot_value lhs, ingot_value rhs, const ingot_matmul_options *options)
{
    return ig_seal((ig_op_request){
        .write = write_matmul, .name = "matmul", .operands = {lhs, rhs}, .options = options});
}

static void write_attention(ig_draft *d)
{
    ingot_attention_options options;
    ig_draft_options(d, &options, sizeof options);
    if (!(options.softcap >= 0))
        ig_refuse(d, "softcap is %g, but must be positive or 0", options.softcap);
    ig_id query = ig_draft_ranked(d, 0, "the query", 4, 4);
    ig_id key = ig_draft_ranked(d, 1, "the key", 4, 4);
    ig_id value = ig_draft_ranked(d, 2, "the value", 4, 4);
    ig_id mask = ig_draft_optional(d, 3, "the mask");
    if (mask != IG_NO_VALUE) {
        /* ONNX would pad a mask that is short of keys, where the other axes broadcast. */
        ig_id keys = ig_draft_extents(d, key, 2, 3);
        mask = IG_DRAFT_ONNX(d, "Expand", mask, keys);
    }
    if (options.scale != 0)
        ig_draft_float(d, "scale", options.scale);
    ig_draft_float(d, "softcap", options.softcap);
    ig_draft_int(d, "is_causal", options.is_causal);
    IG_DRAFT_ONNX(d, "Attention", query, key, value, mask);
}

ingot_op ingot_op_attention(ingot_value query, ingot_value key, ingot_value value, ingot_value mask,
                            const ingot_attention_options *options)
{
    return ig_seal((ig_op_request){.write = write_attention,
                                   .name = "attention",
                                   .operands = {query, key, value, mask},
                                   .options = options});
}
