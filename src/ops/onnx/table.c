/* Finds the row for an ONNX operator and opset, among the families' tables. */
#include "ops/onnx/table.h"

#include <string.h>

static const ig_operator *newest_row(const ig_operator *const *families, size_t count,
                                     const ig_op_type *type)
{
    const ig_operator *found = NULL;
    for (size_t i = 0; i < count; i++) {
        for (const ig_operator *row = families[i]; row->name; row++) {
            if (row->name[0] == type->name[0] && row->since <= type->version &&
                (!found || row->since > found->since) && !strcmp(row->name, type->name))
                found = row;
        }
    }
    return found;
}

const ig_operator *ig_onnx_operator(const ig_op_type *type)
{
    static const ig_operator *const standard[] = {
        ig_onnx_elementwise, ig_onnx_constants, ig_onnx_shapes,     ig_onnx_indexing,
        ig_onnx_matmuls,     ig_onnx_windows,   ig_onnx_reductions, ig_onnx_norms,
        ig_onnx_resizing,    ig_onnx_attention, ig_onnx_control,    ig_onnx_sequences,
        ig_onnx_recurrent,   ig_onnx_quantized, ig_onnx_sampling,   ig_onnx_spectra,
        ig_onnx_legacy,      ig_onnx_random,    ig_onnx_selection,  ig_onnx_ngrams};
    static const ig_operator *const microsoft[] = {
        ig_microsoft_attention, ig_microsoft_blocked,     ig_microsoft_decoder,
        ig_microsoft_norms,     ig_microsoft_fused,       ig_microsoft_quantized,
        ig_microsoft_experts,   ig_microsoft_shared_cache};
    static const ig_operator *const ml[] = {ig_ml_features, ig_ml_linear, ig_ml_trees};
    if (!type->domain[0])
        return newest_row(standard, IG_COUNT(standard), type);
    if (!strcmp(type->domain, "com.microsoft"))
        return newest_row(microsoft, IG_COUNT(microsoft), type);
    if (!strcmp(type->domain, "ai.onnx.ml"))
        return newest_row(ml, IG_COUNT(ml), type);
    if (!strcmp(type->domain, "ingot"))
        return newest_row((const ig_operator *[]){ig_onnx_packing}, 1, type);
    return NULL;
}
