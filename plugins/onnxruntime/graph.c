#include "graph.h"

/* Reads one of ONNX Runtime's lists, each of which has a call for its length and one for its items.
 */
#define READ_LIST(t, list, owner, count_call, items_call)           \
    do {                                                            \
        ORT(t, count_call, owner, &(list).count);                   \
        (list).items = task_alloc(t, (list).count, sizeof(void *)); \
        if ((list).count > 0)                                       \
            ORT(t, items_call, owner, (list).items, (list).count);  \
        (list).count = (t)->status ? 0 : (list).count;              \
    } while (0)

node_list graph_nodes(task *t, const OrtGraph *graph)
{
    node_list list = {0};
    READ_LIST(t, list, graph, Graph_GetNumNodes, Graph_GetNodes);
    return list;
}

value_list graph_inputs(task *t, const OrtGraph *graph)
{
    value_list list = {0};
    READ_LIST(t, list, graph, Graph_GetNumInputs, Graph_GetInputs);
    return list;
}

value_list graph_outputs(task *t, const OrtGraph *graph)
{
    value_list list = {0};
    READ_LIST(t, list, graph, Graph_GetNumOutputs, Graph_GetOutputs);
    return list;
}

value_list graph_initializers(task *t, const OrtGraph *graph)
{
    value_list list = {0};
    READ_LIST(t, list, graph, Graph_GetNumInitializers, Graph_GetInitializers);
    return list;
}

attribute_list node_attributes(task *t, const OrtNode *handle)
{
    attribute_list list = {0};
    READ_LIST(t, list, handle, Node_GetNumAttributes, Node_GetAttributes);
    return list;
}

static void append_present(value_list *list, value_list more)
{
    for (size_t i = 0; i < more.count && list->items; i++) {
        if (more.items[i])
            list->items[list->count++] = more.items[i];
    }
}

node read_node(task *t, const OrtNode *handle)
{
    node n = {.handle = handle};
    ORT(t, Node_GetName, handle, &n.name);
    ORT(t, Node_GetDomain, handle, &n.domain);
    ORT(t, Node_GetOperatorType, handle, &n.op);
    READ_LIST(t, n.inputs, handle, Node_GetNumInputs, Node_GetInputs);
    READ_LIST(t, n.outputs, handle, Node_GetNumOutputs, Node_GetOutputs);
    value_list captures = {0};
    READ_LIST(t, captures, handle, Node_GetNumImplicitInputs, Node_GetImplicitInputs);
    n.uses.items = TASK_NEW(t, const OrtValueInfo *, n.inputs.count + captures.count);
    append_present(&n.uses, n.inputs);
    append_present(&n.uses, captures);
    ORT(t, Node_GetNumSubgraphs, handle, &n.subgraph_count);
    if (n.subgraph_count > 0) {
        n.subgraphs = TASK_NEW(t, const OrtGraph *, n.subgraph_count);
        n.subgraph_names = TASK_NEW(t, const char *, n.subgraph_count);
        ORT(t, Node_GetSubgraphs, handle, n.subgraphs, n.subgraph_count, n.subgraph_names);
    }
    return t->status ? (node){.handle = handle, .name = "", .domain = "", .op = ""} : n;
}

const char *value_name(task *t, const OrtValueInfo *value)
{
    const char *name = "";
    if (value)
        ORT(t, GetValueInfoName, value, &name);
    return name;
}

/* ONNX's numbers, since older headers do not name them all. */
enum { FLOAT8_E4M3FN = 17, FLOAT8_E5M2FNUZ = 20, UINT4, INT4, FLOAT4, FLOAT8_E8M0, UINT2, INT2 };

static bool is_float8(int code)
{
    return (code >= FLOAT8_E4M3FN && code <= FLOAT8_E5M2FNUZ) || code == FLOAT8_E8M0;
}

/* ONNX Runtime packs these, while Ingot's inputs and outputs have one in each byte. */
static bool is_packed(int code)
{
    return code >= UINT4 && code <= INT2 && !is_float8(code);
}

static value_type read_tensor_type(task *t, const OrtTypeInfo *info)
{
    value_type type = {.rank = -1};
    const OrtTensorTypeAndShapeInfo *tensor = NULL;
    size_t rank = 0;
    ORT(t, CastTypeInfoToTensorInfo, info, &tensor);
    ORT(t, GetTensorElementType, tensor, &type.element);
    ORT(t, GetDimensionsCount, tensor, &rank);
    if (t->status || rank > INGOT_MAX_RANK)
        return type;
    type.kind = element_type(type.element) ? VALUE_TENSOR
                : is_packed(type.element)  ? VALUE_INTERNAL
                                           : VALUE_UNSUPPORTED;
    if (t->api->TensorTypeAndShape_HasShape(tensor)) {
        type.rank = (int)rank;
        ORT(t, GetDimensions, tensor, type.shape, rank);
        ORT(t, GetSymbolicDimensions, tensor, type.shape_names, rank);
    }
    return type;
}

static value_type read_type(task *t, const OrtTypeInfo *info)
{
    ONNXType kind = ONNX_TYPE_UNKNOWN;
    if (info)
        ORT(t, GetOnnxTypeFromTypeInfo, info, &kind);
    if (kind == ONNX_TYPE_TENSOR)
        return read_tensor_type(t, info);
    OrtTypeInfo *held = NULL;
    if (kind == ONNX_TYPE_SEQUENCE) {
        const OrtSequenceTypeInfo *sequence = NULL;
        ORT(t, CastTypeInfoToSequenceTypeInfo, info, &sequence);
        ORT(t, GetSequenceElementType, sequence, &held);
    } else if (kind == ONNX_TYPE_OPTIONAL) {
        const OrtOptionalTypeInfo *optional = NULL;
        ORT(t, CastTypeInfoToOptionalTypeInfo, info, &optional);
        ORT(t, GetOptionalContainedTypeInfo, optional, &held);
    }
    if (!held)
        return (value_type){.rank = -1};
    bool is_supported = read_type(t, held).kind != VALUE_UNSUPPORTED;
    t->api->ReleaseTypeInfo(held);
    return (value_type){.kind = is_supported ? VALUE_INTERNAL : VALUE_UNSUPPORTED, .rank = -1};
}

value_type type_of(task *t, const OrtValueInfo *value)
{
    /* This call fails for a value whose type ONNX Runtime could not infer. */
    task query = {.api = t->api};
    const OrtTypeInfo *info = NULL;
    ORT(&query, GetValueInfoTypeInfo, value, &info);
    return read_type(t, task_end_quietly(&query) ? info : NULL);
}

bool has_fixed_shape(const value_type *type)
{
    for (int axis = 0; axis < type->rank; axis++) {
        if (type->shape[axis] < 0)
            return false;
    }
    return type->rank >= 0;
}

const OrtValue *constant_of(task *t, const OrtValueInfo *value)
{
    bool is_constant = false;
    const OrtValue *constant = NULL;
    if (value)
        ORT(t, ValueInfo_IsConstantInitializer, value, &is_constant);
    if (is_constant)
        ORT(t, ValueInfo_GetInitializerValue, value, &constant);
    return constant;
}

ingot_type element_type(ONNXTensorElementDataType element)
{
#define TYPE(name) [ONNX_TENSOR_ELEMENT_DATA_TYPE_##name]
    static const ingot_type types[] = {
        TYPE(FLOAT) = INGOT_FLOAT32,     TYPE(FLOAT16) = INGOT_FLOAT16,
        TYPE(BFLOAT16) = INGOT_BFLOAT16, TYPE(DOUBLE) = INGOT_FLOAT64,
        TYPE(BOOL) = INGOT_BOOL,         TYPE(INT8) = INGOT_INT8,
        TYPE(UINT8) = INGOT_UINT8,       TYPE(INT16) = INGOT_INT16,
        TYPE(UINT16) = INGOT_UINT16,     TYPE(INT32) = INGOT_INT32,
        TYPE(UINT32) = INGOT_UINT32,     TYPE(INT64) = INGOT_INT64,
        TYPE(UINT64) = INGOT_UINT64};
#undef TYPE
    if (is_float8(element))
        return INGOT_UINT8;
    return (size_t)element < sizeof types / sizeof *types ? types[element] : 0;
}

ingot_tensor read_tensor(task *t, const OrtValue *value, ONNXTensorElementDataType *element)
{
    ONNXTensorElementDataType found = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
    ingot_tensor tensor = {0};
    size_t rank = 0;
    if (!value)
        task_fail(t, ORT_INVALID_ARGUMENT, "a tensor is missing");
    ORT(t, GetTensorElementTypeAndShapeDataReference, value, &found, &tensor.shape, &rank);
    ORT(t, GetTensorSizeInBytes, value, &tensor.bytes);
    ORT(t, GetTensorData, value, &tensor.data);
    tensor.type = element_type(found);
    tensor.rank = (int)rank;
    if (element)
        *element = found;
    return t->status ? (ingot_tensor){0} : tensor;
}

bool is_host(const OrtApi *api, const OrtMemoryDevice *device)
{
    return api->GetEpApi()->MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_CPU;
}
