/* Device memory, pinned host memory, arrays, and copies between them. */
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

/* A device's address is the host's with this bit set, so the host faults if it uses one. */
#define DEVICE_BIT ((uint64_t)1 << 56)

enum { ALIGNMENT = 256, MOST_POISONED_BYTES = 16 << 20 };

typedef struct region {
    allocation range; /* first, so that it leads back here */
    cu_context context;
} region;

struct CUarray_st {
    cu_array_shape shape;
    size_t row_bytes, height, depth;
    uint8_t bytes[];
};

static void *regions;

/* Ranges that overlap are equal. */
static int compare_ranges(const void *a, const void *b)
{
    const allocation *x = a, *y = b;
    return x->address >= y->address + y->size ? 1 : y->address >= x->address + x->size ? -1 : 0;
}

allocation *find_allocation(uint64_t address, uint64_t size)
{
    allocation **found = tfind(&(allocation){address, 1}, &regions, compare_ranges);
    return found && address - (*found)->address + size <= (*found)->size ? *found : NULL;
}

/* Null if there is no room. New memory holds NaNs, as far as it is quick to fill. */
static const allocation *allocate(size_t size, bool is_on_host)
{
    cu_context context = current_context();
    void *bytes;
    if ((!is_on_host && size + context->allocated_bytes > total_memory()) ||
        posix_memalign(&bytes, ALIGNMENT, size) != 0)
        return NULL;
    memset(bytes, 0xff, size < MOST_POISONED_BYTES ? size : MOST_POISONED_BYTES);
    region *r = make_object("memory", sizeof *r);
    *r = (region){{(uintptr_t)bytes | (is_on_host ? 0 : DEVICE_BIT), size, bytes, is_on_host},
                  context};
    r->range.blocks = must_have(calloc(size / TRACKED_BYTES + 1, sizeof *r->range.blocks));
    context->allocated_bytes += is_on_host ? 0 : size;
    must_have(tsearch(r, &regions, compare_ranges));
    return &r->range;
}

static cu_result release(uint64_t address, bool is_on_host)
{
    finish_all_work();
    allocation *a = find_allocation(address, 1);
    if (!a || a->address != address || a->is_on_host != is_on_host)
        misuse("that address was not allocated");
    ((region *)a)->context->allocated_bytes -= is_on_host ? 0 : a->size;
    tdelete(a, &regions, compare_ranges);
    free(a->bytes);
    free(a->blocks);
    free_object("memory", a);
    return CUDA_SUCCESS;
}

cu_result cuMemAlloc_v2(cu_address *address, size_t size)
{
    BEGIN_CALL(ALLOCATES);
    const allocation *a = size ? allocate(size, false) : NULL;
    if (a)
        *address = a->address;
    return a ? CUDA_SUCCESS : size ? CUDA_ERROR_OUT_OF_MEMORY : INVALID_VALUE;
}

cu_result cuMemHostAlloc(void **pointer, size_t size, unsigned flags)
{
    BEGIN_CALL(ALLOCATES);
    const allocation *a = size ? allocate(size, true) : NULL;
    if (a)
        *pointer = a->bytes;
    return a ? CUDA_SUCCESS : size ? CUDA_ERROR_OUT_OF_MEMORY : INVALID_VALUE;
}

cu_result cuMemFree_v2(cu_address address)
{
    BEGIN_CALL(NEEDS_CONTEXT);
    return release(address, false);
}

cu_result cuMemFreeHost(void *pointer)
{
    BEGIN_CALL(NEEDS_CONTEXT);
    return release((uintptr_t)pointer, true);
}

/* An address that CUDA does not know is no error, and gets null answers. */
cu_result cuPointerGetAttributes(unsigned count, int *attributes, void **answers,
                                 cu_address address)
{
    BEGIN_CALL(0);
    const allocation *a = find_allocation(address, 1);
    for (unsigned i = 0; i < count; i++) {
        if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
            *(int *)answers[i] = !a ? 0 : a->is_on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
        else if (attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
            *(int *)answers[i] = a ? ordinal_of(((const region *)a)->context) : -2;
        else if (attributes[i] == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)
            *(cu_address *)answers[i] = a ? a->address : 0;
        else if (attributes[i] == CU_POINTER_ATTRIBUTE_RANGE_SIZE)
            *(size_t *)answers[i] = a ? a->size : 0;
        else
            misuse("the stand-in does not know attribute %d", attributes[i]);
    }
    return CUDA_SUCCESS;
}

/* ---- Arrays ---- */

cu_result cuArray3DCreate_v2(cu_array *array, const cu_array_shape *shape)
{
    BEGIN_CALL(ALLOCATES);
    size_t each = shape->format == CU_AD_FORMAT_FLOAT  ? 4
                  : shape->format == CU_AD_FORMAT_HALF ? 2
                                                       : 1;
    struct CUarray_st head = {*shape, shape->width * shape->channels * each,
                              shape->height ? shape->height : 1, shape->depth ? shape->depth : 1};
    if (!head.row_bytes || shape->channels == 3 ||
        (shape->flags & CUDA_ARRAY3D_LAYERED && !shape->depth))
        return INVALID_VALUE;
    if (head.row_bytes * head.height * head.depth > total_memory())
        return CUDA_ERROR_OUT_OF_MEMORY;
    *array = make_object("array", sizeof head + head.row_bytes * head.height * head.depth);
    **array = head;
    return CUDA_SUCCESS;
}

cu_result cuArray3DGetDescriptor_v2(cu_array_shape *shape, cu_array array)
{
    BEGIN_CALL(CAN_FAIL);
    checked("array", array);
    *shape = array->shape;
    return CUDA_SUCCESS;
}

cu_result cuArrayDestroy(cu_array array)
{
    BEGIN_CALL(NEEDS_CONTEXT);
    finish_all_work();
    free_object("array", array);
    return CUDA_SUCCESS;
}

/* ---- Copies ---- */

/* The first byte of a row. Null if the row is out of bounds, or in memory that is not pinned. */
static uint8_t *locate_row(const cu_copy_end *end, size_t width, size_t y, size_t z)
{
    y += end->y;
    z += end->z;
    if (end->memory_type == CU_MEMORYTYPE_ARRAY) {
        cu_array a = checked("array", end->array);
        bool fits = end->x_bytes + width <= a->row_bytes && y < a->height && z < a->depth;
        return fits ? a->bytes + (z * a->height + y) * a->row_bytes + end->x_bytes : NULL;
    }
    bool is_on_host = end->memory_type == CU_MEMORYTYPE_HOST;
    uint64_t address = (is_on_host ? (uintptr_t)end->host : end->device) +
                       (z * end->height + y) * end->pitch + end->x_bytes;
    const allocation *a = find_allocation(address, width);
    return a && width <= end->pitch ? a->bytes + (address - a->address) : NULL;
}

bool is_valid_copy(const cu_copy *c)
{
    return c->width_bytes && c->height && c->depth &&
           locate_row(&c->from, c->width_bytes, c->height - 1, c->depth - 1) &&
           locate_row(&c->to, c->width_bytes, c->height - 1, c->depth - 1);
}

void run_copy(const cu_copy *c)
{
    for (size_t z = 0; z < c->depth; z++) {
        for (size_t y = 0; y < c->height; y++) {
            uint8_t *to = locate_row(&c->to, c->width_bytes, y, z);
            const uint8_t *from = locate_row(&c->from, c->width_bytes, y, z);
            if (!to || !from || (to < from + c->width_bytes && from < to + c->width_bytes))
                misuse("a copy's memory has been freed, or its ends overlap");
            memcpy(to, from, c->width_bytes);
        }
    }
}

cu_result cuMemcpyAsync(cu_address to, cu_address from, size_t size, cu_stream stream)
{
    BEGIN_CALL(CAN_LOSE);
    cu_copy copy = {.from = {.memory_type = CU_MEMORYTYPE_DEVICE, .device = from, .pitch = size},
                    .to = {.memory_type = CU_MEMORYTYPE_DEVICE, .device = to, .pitch = size},
                    .width_bytes = size,
                    .height = 1,
                    .depth = 1};
    if (!is_valid_copy(&copy))
        return size ? INVALID_VALUE : CUDA_SUCCESS;
    enqueue(stream, (work){.copy = &copy});
    return CUDA_SUCCESS;
}
