#include "ops/onnx/table.h"

#include <string.h>

#include "formats/onnx/onnx.h"

const ig_operator *ig_onnx_operator(const ig_op_type *type)
{
    static const ig_operator *const families[] = {
        ig_onnx_elementwise, ig_onnx_constants, ig_onnx_shapes,     ig_onnx_indexing,
        ig_onnx_products,    ig_onnx_windows,   ig_onnx_reductions, ig_onnx_norms,
        ig_onnx_resizing,    ig_onnx_attention, ig_onnx_control,    ig_onnx_sequences,
        ig_onnx_recurrent,   ig_onnx_quantized, ig_onnx_sampling,   ig_onnx_spectra};
    const ig_operator *found = NULL;
    for (size_t i = 0; i < IG_COUNT(families) && !found && !type->domain[0]; i++) {
        for (const ig_operator *row = families[i]; row->name; row++) {
            if (row->since <= type->version && !strcmp(row->name, type->name))
                found = row;
        }
    }
    return found;
}

ingot_type ig_onnx_type_attribute(const ig_call *call, const char *name, ingot_type fallback)
{
    if (fallback && ig_int_attribute(call, name, 0) == 0)
        return fallback;
    int64_t code = ig_need_attribute(call, name, IG_ATTRIBUTE_INT)->ints[0];
    return ig_onnx_type(call->g->arena, code, "attribute", name);
}
