/* Importing and exporting DLPack tensors. */
#include "ingot/dlpack.h"

#include <stdlib.h>
#include <string.h>

#include "devices/common.h"
#include "runtime/tensors/dlpack_names.h"
#include "runtime/tensors/resident.h"

/* ---- Types and devices ---- */

/* Every type has a row. The number of bits is its size. */
static const struct {
    ingot_type type;
    uint8_t code;
} type_codes[] = {
    {INGOT_FLOAT32, kDLFloat},   {INGOT_FLOAT16, kDLFloat},    {INGOT_FLOAT64, kDLFloat},
    {INGOT_BFLOAT16, kDLBfloat}, {INGOT_BOOL, IG_DLPACK_BOOL}, {INGOT_INT8, kDLInt},
    {INGOT_INT16, kDLInt},       {INGOT_INT32, kDLInt},        {INGOT_INT64, kDLInt},
    {INGOT_UINT8, kDLUInt},      {INGOT_UINT16, kDLUInt},      {INGOT_UINT32, kDLUInt},
    {INGOT_UINT64, kDLUInt},
};

ingot_status ingot_type_from_dlpack(uint8_t code, uint8_t bits, uint16_t lanes, ingot_type *type,
                                    ingot_error *error)
{
    IG_REQUIRE(type, error);
    if (lanes != 1)
        return ig_fail(error, INGOT_UNSUPPORTED,
                       "the DLPack type has %d lanes; make them an axis of the tensor", lanes);
    for (size_t i = 0; i < IG_COUNT(type_codes); i++) {
        if (type_codes[i].code == code && 8 * ingot_type_size(type_codes[i].type) == bits) {
            *type = type_codes[i].type;
            return INGOT_OK;
        }
    }
    return ig_fail(error, INGOT_UNSUPPORTED, "Ingot has no type for DLPack's code %d with %d bits",
                   code, bits);
}

ingot_status ingot_type_to_dlpack(ingot_type type, uint8_t *code, uint8_t *bits, ingot_error *error)
{
    IG_REQUIRE(code, error);
    IG_REQUIRE(bits, error);
    IG_TRY(ig_check_known_type(type, error));
    size_t row = 0;
    while (type_codes[row].type != type)
        row++;
    *code = type_codes[row].code;
    *bits = (uint8_t)(8 * ingot_type_size(type));
    return INGOT_OK;
}

static const struct gpu_api {
    const char *name;
    DLDeviceType type;
} gpu_apis[] = {
    {"vulkan", kDLVulkan}, {"opencl", kDLOpenCL}, {"metal", kDLMetal}, {"cuda", kDLCUDA}};

/* Null for the cpu device. */
static const struct gpu_api *api_of(const ingot_device *device)
{
    for (size_t i = 0; i < IG_COUNT(gpu_apis); i++) {
        if (ig_check_api(gpu_apis[i].name, device, NULL) == INGOT_OK)
            return &gpu_apis[i];
    }
    return NULL;
}

static DLDevice locate(const ingot_device *device)
{
    const struct gpu_api *api = api_of(device);
    if (!api)
        return (DLDevice){kDLCPU, 0};
    return (DLDevice){api->type, (int)strtol(device->texts.id + strlen(api->name) + 1, NULL, 10)};
}

ingot_status ingot_device_to_dlpack(const ingot_device *device, int32_t *device_type,
                                    int32_t *device_id, ingot_error *error)
{
    IG_REQUIRE(device, error);
    IG_REQUIRE(device_type, error);
    IG_REQUIRE(device_id, error);
    *device_type = locate(device).device_type;
    *device_id = locate(device).device_id;
    return INGOT_OK;
}

ingot_status ingot_device_dlpack_stream(const ingot_device *device, int64_t *stream,
                                        ingot_error *error)
{
    IG_REQUIRE(device, error);
    IG_REQUIRE(stream, error);
    ig_device *d = device->device;
    *stream = d->ops->stream_handle ? (int64_t)d->ops->stream_handle(d) : 0;
    return INGOT_OK;
}

/* ---- Export ---- */

/* The consumer gets one of the two DLPack structs. The `manager_ctx` of each points to this. */
typedef struct export_context {
    struct DLManagedTensorVersioned versioned;
    DLManagedTensor legacy;
    ig_allocation *allocation; /* null if the tensor is in `host_copy` */
    void *host_copy;
    bool is_on_default_stream; /* the consumer's work is */
    int64_t shape[INGOT_MAX_RANK], strides[INGOT_MAX_RANK];
} export_context;

static void free_export(export_context *p)
{
    ig_allocation_release(p->allocation);
    free(p->host_copy);
    free(p);
}

/* A consumer on CUDA lets go of a tensor while its kernels may still be waiting to use it. They
 * must come before whatever the memory is used for next. The consumer's own stream may be gone by
 * now, so only the default stream can be waited for by itself. */
static void take_back(export_context *p)
{
    ig_device *d = p->allocation ? p->allocation->device->device : NULL;
    if (d && d->ops->order_streams &&
        (!p->is_on_default_stream ||
         d->ops->order_streams(d, IG_WAIT_FOR_DEFAULT_STREAM, NULL) != INGOT_OK))
        d->ops->order_streams(d, IG_WAIT_FOR_ALL_STREAMS, NULL);
    free_export(p);
}

static void delete_versioned(struct DLManagedTensorVersioned *managed)
{
    take_back(managed->manager_ctx);
}

static void delete_legacy(DLManagedTensor *managed)
{
    take_back(managed->manager_ctx);
}

static ingot_status copy_to_host(ingot_device_tensor *tensor, export_context *p, ingot_error *error)
{
    size_t bytes = tensor->info.tensor.bytes;
    char *memory = p->host_copy = malloc(bytes + IG_ALIGNMENT);
    if (!memory)
        return ig_out_of_memory(error);
    DLTensor *t = &p->versioned.dl_tensor;
    t->device = (DLDevice){kDLCPU, 0};
    t->data = memory + (0 - (uintptr_t)memory) % IG_ALIGNMENT;
    return ingot_device_tensor_read(tensor, t->data, bytes, error);
}

static ingot_status share(ingot_device_tensor *tensor, export_context *p, ingot_error *error)
{
    DLTensor *t = &p->versioned.dl_tensor;
    p->allocation = tensor->allocation;
    ig_retain(&p->allocation->references);
    t->device = locate(tensor->info.device);
    t->data = (void *)tensor->info.tensor.data;
    ig_device *d = tensor->info.device->device;
    ig_device_catch_up(d);
    if (t->device.device_type == kDLCPU)
        return INGOT_OK;
    uint64_t handle = d->ops->buffer_handle(p->allocation->span.buffer);
    uint64_t offset = p->allocation->span.offset;
    /* Not every consumer of a pointer heeds the offset. */
    t->data = ig_handle_as_pointer(d->properties.has_addresses ? handle + offset : handle);
    t->byte_offset = d->properties.has_addresses ? 0 : offset;
    if (p->is_on_default_stream && d->ops->order_streams)
        return d->ops->order_streams(d, IG_DEFAULT_STREAM_WAITS, error);
    /* DLPack carries no fence. A read waits for the runs before it. */
    char first;
    return d->ops->read(d, ig_span_of(p->allocation, tensor->info.tensor.bytes > 0), &first, error);
}

static ingot_status share_copy(ingot_device_tensor *tensor, export_context *p, ingot_error *error)
{
    ingot_tensor like = tensor->info.tensor;
    like.data = NULL;
    ingot_device_tensor *copy;
    IG_TRY(ingot_device_tensor_create(tensor->info.device, &like, &copy, error));
    ingot_status status = ingot_device_tensor_copy(copy, tensor, error);
    if (status == INGOT_OK)
        status = share(copy, p, error);
    ingot_device_tensor_release(copy);
    return status;
}

static ingot_status fill_export(ingot_device_tensor *tensor, uint32_t flags, export_context *p,
                                ingot_error *error)
{
    const ingot_tensor *own = &tensor->info.tensor;
    DLTensor *t = &p->versioned.dl_tensor;
    *t = (DLTensor){.ndim = own->rank, .dtype.lanes = 1, .shape = p->shape, .strides = p->strides};
    IG_TRY(ingot_type_to_dlpack(own->type, &t->dtype.code, &t->dtype.bits, error));
    uint64_t stride = 1; /* it may wrap only if the tensor is empty */
    for (int axis = own->rank; axis-- > 0; stride *= (uint64_t)own->shape[axis]) {
        p->shape[axis] = own->shape[axis];
        p->strides[axis] = (int64_t)stride;
    }
    p->is_on_default_stream = flags & INGOT_DLPACK_DEFAULT_STREAM;
    bool leaves_gpu = (flags & INGOT_DLPACK_HOST) && api_of(tensor->info.device);
    bool is_copy = leaves_gpu || (flags & INGOT_DLPACK_COPY);
    IG_TRY((leaves_gpu ? copy_to_host : is_copy ? share_copy : share)(tensor, p, error));
    if (own->bytes == 0)
        t->data = NULL;
    p->versioned.version = (DLPackVersion){1, 0};
    p->versioned.manager_ctx = p;
    p->versioned.deleter = delete_versioned;
    p->versioned.flags = is_copy                     ? DLPACK_FLAG_BITMASK_IS_COPIED
                         : tensor->info.is_read_only ? DLPACK_FLAG_BITMASK_READ_ONLY
                                                     : 0;
    p->legacy = (DLManagedTensor){*t, p, delete_legacy};
    return INGOT_OK;
}

ingot_status ingot_dlpack_export(ingot_device_tensor *tensor, uint32_t flags,
                                 struct DLManagedTensorVersioned **managed, ingot_error *error)
{
    IG_REQUIRE(managed, error);
    *managed = NULL;
    IG_REQUIRE(tensor, error);
    if (flags & ~(uint32_t)(INGOT_DLPACK_HOST | INGOT_DLPACK_COPY | INGOT_DLPACK_DEFAULT_STREAM))
        return ig_fail(error, INGOT_INVALID_ARGUMENT, "unknown DLPack flags: %#" PRIx32, flags);
    IG_TRY(ig_check_access(tensor, tensor->info.device, false, error));
    export_context *p = calloc(1, sizeof *p);
    if (!p)
        return ig_out_of_memory(error);
    ingot_status status = fill_export(tensor, flags, p, error);
    if (status == INGOT_OK)
        *managed = &p->versioned;
    else
        free_export(p);
    return status;
}

ingot_status ingot_dlpack_export_legacy(ingot_device_tensor *tensor, uint32_t flags,
                                        struct DLManagedTensor **managed, ingot_error *error)
{
    IG_REQUIRE(managed, error);
    *managed = NULL;
    struct DLManagedTensorVersioned *versioned;
    IG_TRY(ingot_dlpack_export(tensor, flags, &versioned, error));
    export_context *p = versioned->manager_ctx;
    if (versioned->flags & DLPACK_FLAG_BITMASK_READ_ONLY) {
        free_export(p);
        return ig_fail(error, INGOT_INVALID_ARGUMENT,
                       "legacy DLPack cannot say that a tensor is read-only; export a copy");
    }
    *managed = &p->legacy;
    return INGOT_OK;
}

/* ---- Import ---- */

typedef struct import_context {
    ingot_device *device;
    const DLTensor *from;
    ig_allocation *exported; /* its memory, if it came from Ingot */
    ingot_tensor like;
    bool is_dense;
    int64_t lowest, highest; /* the furthest elements from the first, in bytes */
    bool borrows;            /* the tensor that was made uses the producer's memory */
} import_context;

static ingot_status analyze_strides(import_context *in, ingot_error *error)
{
    const DLTensor *t = in->from;
    int64_t dense = 1, size = (int64_t)ingot_type_size(in->like.type);
    in->is_dense = true;
    for (int axis = t->ndim; t->strides && axis-- > 0; dense *= t->shape[axis]) {
        int64_t reach;
        in->is_dense &= t->shape[axis] == 1 || t->strides[axis] == dense;
        int64_t *end = t->strides[axis] < 0 ? &in->lowest : &in->highest;
        if (__builtin_mul_overflow(t->strides[axis], (t->shape[axis] - 1) * size, &reach) ||
            __builtin_add_overflow(*end, reach, end) || *end < -(INT64_MAX / 4) ||
            *end > INT64_MAX / 4)
            return ig_fail(error, INGOT_INVALID_INPUT,
                           "the DLPack tensor's stride of %" PRId64 " reaches past any memory",
                           t->strides[axis]);
    }
    return INGOT_OK;
}

/* Copies strided elements into dense memory, and returns the end of what it wrote. */
static char *gather(const DLTensor *t, int axis, const char *from, char *to)
{
    int64_t size = t->dtype.bits / 8, count = t->shape[axis];
    int64_t step = count > 1 ? t->strides[axis] * size : size;
    if (axis + 1 == t->ndim && step == size)
        return (char *)memcpy(to, from, (size_t)(count * size)) + count * size;
    for (int64_t i = 0; i < count; i++) {
        to = axis + 1 < t->ndim ? gather(t, axis + 1, from + i * step, to)
                                : (char *)memcpy(to, from + i * step, (size_t)size) + size;
    }
    return to;
}

static ingot_status import_strided(const import_context *in, const char *first,
                                   ingot_device_tensor **tensor, ingot_error *error)
{
    ingot_tensor dense = in->like;
    if (!api_of(in->device)) {
        IG_TRY(ingot_device_tensor_create(in->device, &dense, tensor, error));
        gather(in->from, 0, first, (char *)(*tensor)->info.tensor.data);
        return INGOT_OK;
    }
    char *elements = malloc(dense.bytes);
    if (!elements)
        return ig_out_of_memory(error);
    gather(in->from, 0, first, elements);
    dense.data = elements;
    ingot_status status = ingot_device_tensor_create(in->device, &dense, tensor, error);
    free(elements);
    return status;
}

static ingot_status import_from_host(import_context *in, ingot_device_tensor **tensor,
                                     ingot_error *error)
{
    ingot_tensor whole = in->like;
    whole.data = (const char *)in->from->data + in->from->byte_offset;
    if (!in->is_dense)
        return import_strided(in, whole.data, tensor, error);
    if (api_of(in->device))
        return ingot_device_tensor_create(in->device, &whole, tensor, error);
    ig_device *d = in->device->device;
    ig_allocation *allocation = ig_allocation_new(in->device);
    if (!allocation)
        return ig_out_of_memory(error);
    allocation->span.bytes = whole.bytes;
    ingot_status status =
        d->ops->buffer_wrap(d, whole.data, whole.bytes, &allocation->span.buffer, error);
    if (status != INGOT_OK) {
        ig_allocation_release(allocation);
        return status;
    }
    in->borrows = true;
    return ig_device_tensor_over(allocation, &whole, tensor, error);
}

/* Reads the whole range that the strides span to the host, and gathers the elements there. */
static ingot_status import_strided_from_gpu(const import_context *in, const char *api,
                                            ingot_device_tensor **tensor, ingot_error *error)
{
    int64_t size = (int64_t)ingot_type_size(in->like.type);
    int64_t count = (in->highest - in->lowest) / size + 1;
    ingot_device_tensor *spanned;
    IG_TRY(ig_borrow_buffer(
        api, in->device, (uintptr_t)in->from->data, 0, in->from->byte_offset + (uint64_t)in->lowest,
        &(ingot_tensor){.type = in->like.type, .rank = 1, .shape = &count}, &spanned, error));
    size_t bytes = spanned->info.tensor.bytes;
    char *elements = malloc(bytes);
    ingot_status status = elements ? ingot_device_tensor_read(spanned, elements, bytes, error)
                                   : ig_out_of_memory(error);
    if (status == INGOT_OK)
        status = import_strided(in, elements - in->lowest, tensor, error);
    free(elements);
    ingot_device_tensor_release(spanned);
    return status;
}

static ingot_status import_from_gpu(import_context *in, ingot_device_tensor **tensor,
                                    ingot_error *error)
{
    const DLTensor *t = in->from;
    const struct gpu_api *api = api_of(in->device);
    if (!api || api->type != t->device.device_type ||
        (in->exported && in->exported->device != in->device))
        return ig_fail(error, INGOT_INVALID_INPUT,
                       "the DLPack tensor is on another device (type %d, number %d) than %s; "
                       "copy it to the host first",
                       (int)t->device.device_type, t->device.device_id, in->device->texts.id);
    if (in->exported && in->is_dense && t->byte_offset == in->exported->span.offset &&
        in->like.bytes <= in->exported->span.bytes) {
        ig_retain(&in->exported->references);
        return ig_device_tensor_over(in->exported, &in->like, tensor, error);
    }
    if (api->type == kDLVulkan)
        return ig_fail(error, INGOT_UNSUPPORTED,
                       "DLPack does not say what a Vulkan tensor's data is; wrap its VkBuffer");
    if (!in->is_dense)
        return import_strided_from_gpu(in, api->name, tensor, error);
    in->borrows = true;
    return ig_borrow_buffer(api->name, in->device, (uintptr_t)t->data, 0, t->byte_offset, &in->like,
                            tensor, error);
}

static ingot_status import_tensor(import_context *in, ingot_device_tensor **tensor,
                                  ingot_error *error)
{
    ingot_device *device = in->device;
    const DLTensor *t = in->from;
    IG_REQUIRE(tensor, error);
    IG_REQUIRE(device, error);
    ingot_tensor given = {.rank = t->ndim, .shape = t->shape};
    IG_TRY(
        ingot_type_from_dlpack(t->dtype.code, t->dtype.bits, t->dtype.lanes, &given.type, error));
    IG_TRY(ig_measure_tensor(&given, &in->like, error));
    if (in->like.bytes == 0)
        return ingot_device_tensor_create(device, &in->like, tensor, error);
    if (!t->data)
        return ig_fail(error, INGOT_INVALID_INPUT, "the DLPack tensor is %s, but has no data",
                       ig_label_tensor(&given).text);
    IG_TRY(analyze_strides(in, error));
    DLDeviceType device_type = t->device.device_type;
    bool is_on_host =
        device_type == kDLCPU || device_type == kDLCUDAHost || device_type == kDLROCMHost;
    return (is_on_host ? import_from_host : import_from_gpu)(in, tensor, error);
}

/* Imports a tensor and takes ownership of the producer's struct. That is released with the tensor
 * if they share memory, and otherwise at once. */
static ingot_status take_over(import_context in, void (*release_producer)(void *), void *managed,
                              ingot_device_tensor **tensor, ingot_error *error)
{
    ingot_status status = import_tensor(&in, tensor, error);
    if (status == INGOT_OK && in.borrows) {
        (*tensor)->allocation->release_owner = release_producer;
        (*tensor)->allocation->owner = managed;
    } else {
        release_producer(managed);
    }
    return status;
}

static void release_versioned(void *owner)
{
    struct DLManagedTensorVersioned *managed = owner;
    if (managed->deleter)
        managed->deleter(managed);
}

static void release_legacy(void *owner)
{
    DLManagedTensor *managed = owner;
    if (managed->deleter)
        managed->deleter(managed);
}

ingot_status ingot_dlpack_import(ingot_device *device, struct DLManagedTensorVersioned *managed,
                                 ingot_device_tensor **tensor, ingot_error *error)
{
    if (tensor)
        *tensor = NULL;
    IG_REQUIRE(managed, error);
    DLPackVersion version = managed->version;
    if (version.major != 1) {
        release_versioned(managed);
        return ig_fail(error, INGOT_UNSUPPORTED,
                       "the tensor is of DLPack %" PRIu32 ".%" PRIu32 ", and Ingot reads 1.x",
                       version.major, version.minor);
    }
    const export_context *own = managed->deleter == delete_versioned ? managed->manager_ctx : NULL;
    bool is_read_only = managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY;
    import_context in = {
        .device = device, .from = &managed->dl_tensor, .exported = own ? own->allocation : NULL};
    IG_TRY(take_over(in, release_versioned, managed, tensor, error));
    (*tensor)->info.is_read_only = is_read_only;
    return INGOT_OK;
}

ingot_status ingot_dlpack_import_legacy(ingot_device *device, struct DLManagedTensor *managed,
                                        ingot_device_tensor **tensor, ingot_error *error)
{
    if (tensor)
        *tensor = NULL;
    IG_REQUIRE(managed, error);
    const export_context *own = managed->deleter == delete_legacy ? managed->manager_ctx : NULL;
    import_context in = {
        .device = device, .from = &managed->dl_tensor, .exported = own ? own->allocation : NULL};
    return take_over(in, release_legacy, managed, tensor, error);
}
