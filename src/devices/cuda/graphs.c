/* Turns a recording into a CUDA graph that is one chain of nodes. The nodes are added by hand:
 * capturing a stream would make the application's cudaDeviceSynchronize fail on other threads. */
#include <assert.h>
#include <string.h>

#include "base/checked.h"
#include "devices/cuda/context.h"
#include "devices/features.h"

typedef struct chain {
    cu_device *device;
    cu_graph graph;
    cu_node last; /* null at first */
    bool ends_in_kernel;
} chain;

/* ---- Copies ---- */

static ingot_status add_copy(chain *c, const cu_copy *copy, ingot_error *error)
{
    cu_node node;
    CU_TRY(c->device, "record a copy", error, GraphAddMemcpyNode, &node, c->graph,
           c->last ? &c->last : NULL, c->last != NULL, copy, c->device->context);
    c->last = node;
    c->ends_in_kernel = false;
    return INGOT_OK;
}

/* Dense rows of these extents, `skipped` bytes into the span. */
static cu_copy_end span_end(ig_span span, uint64_t skipped, size_t row_bytes, size_t height)
{
    cu_copy_end end = {.pitch = row_bytes, .height = height};
    char *mapped = cu_buffer_of(span.buffer)->head.mapped;
    end.memory_type = mapped ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    if (mapped)
        end.host = mapped + span.offset + skipped;
    else
        end.device = cu_address_of(span) + skipped;
    return end;
}

static ingot_status add_image_copy(chain *c, const ig_transfer *t, ingot_error *error)
{
    const cu_image *image = (cu_image *)(t->to_image ? t->to_image : t->from_image);
    cu_copy_end array = {.memory_type = CU_MEMORYTYPE_ARRAY, .array = image->array};
    cu_copy_end span = span_end(t->to_image ? t->from : t->to, 0, image->row_bytes, image->height);
    cu_copy copy = {.from = t->to_image ? span : array,
                    .to = t->to_image ? array : span,
                    .width_bytes = image->row_bytes,
                    .height = image->height,
                    .depth = image->layers};
    return add_copy(c, &copy, error);
}

static ingot_status add_buffer_copy(chain *c, const ig_transfer *t, ingot_error *error)
{
    enum { MAX_ROW_BYTES = 1 << 30 }; /* a row's pitch must be under 2 GiB */
    for (uint64_t done = 0; done < t->from.bytes; done += MAX_ROW_BYTES) {
        size_t bytes = (size_t)ig_min((int64_t)(t->from.bytes - done), MAX_ROW_BYTES);
        cu_copy copy = {.from = span_end(t->from, done, bytes, 1),
                        .to = span_end(t->to, done, bytes, 1),
                        .width_bytes = bytes,
                        .height = 1,
                        .depth = 1};
        IG_TRY(add_copy(c, &copy, error));
    }
    return INGOT_OK;
}

static ingot_status add_transfers(chain *c, ig_transfers transfers, ingot_error *error)
{
    for (size_t i = 0; i < transfers.count; i++) {
        const ig_transfer *t = &transfers.items[i];
        IG_TRY((t->to_image || t->from_image ? add_image_copy : add_buffer_copy)(c, t, error));
    }
    return INGOT_OK;
}

/* ---- Kernels ---- */

static ingot_status encode_tensor_map(cu_device *d, const ig_step *step, uint32_t number, char *to,
                                      ingot_error *error)
{
    uint32_t steps[KIR_MAX_TENSOR_RANK] = {1, 1, 1, 1, 1};
    const kir_tensor_map *map = &step->tensor_maps[number];
    void *start = cu_as_pointer(cu_address_of(step->bindings[map->binding]) + map->offset);
    if (map->is_im2col) {
        memcpy(steps + 1, map->steps, sizeof map->steps);
        CU_TRY(d, "describe an image for its copy engine", error, TensorMapEncodeIm2col, to,
               CU_TENSOR_MAP_DATA_TYPE_UINT16, map->rank, start, map->sizes, map->strides + 1,
               map->lower, map->upper, map->box[0], map->box[1], steps,
               CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
               CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
        return INGOT_OK;
    }
    CU_TRY(d, "describe a tensor for its copy engine", error, TensorMapEncodeTiled, to,
           CU_TENSOR_MAP_DATA_TYPE_UINT16, map->rank, start, map->sizes, map->strides + 1, map->box,
           steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
           CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return INGOT_OK;
}

static ingot_status write_arguments(cu_device *d, const ig_step *step, cu_address timestamp,
                                    char *to, ingot_error *error)
{
    const cu_kernel *kernel = (cu_kernel *)step->kernel;
    const ig_ptx_arguments *at = &kernel->layout;
    if (at->bytes > IG_PTX_MAX_ARGUMENT_BYTES) /* the emitter never saw a stored kernel */
        return ig_fail(error, INGOT_LIMIT_EXCEEDED, "a kernel needs over %d bytes of arguments",
                       IG_PTX_MAX_ARGUMENT_BYTES);
    assert(at->bindings + step->binding_count * sizeof(cu_address) <= at->params);
    assert(at->params + step->param_count * sizeof *step->params <= at->bytes);
    assert(step->tensor_maps || kernel->tensor_map_count == 0);
    memset(to, 0, at->bytes);
    for (uint32_t i = 0; i < kernel->tensor_map_count; i++)
        IG_TRY(encode_tensor_map(
            d, step, i, to + at->tensor_maps + (size_t)i * IG_PTX_TENSOR_MAP_BYTES, error));
    memcpy(to + at->timestamp, &timestamp, sizeof timestamp);
    for (uint32_t i = 0; i < step->binding_count; i++) {
        cu_address address = step->bindings[i].buffer ? cu_address_of(step->bindings[i]) : 0;
        memcpy(to + at->bindings + i * sizeof address, &address, sizeof address);
    }
    if (step->param_count > 0)
        memcpy(to + at->params, step->params, step->param_count * sizeof *step->params);
    return INGOT_OK;
}

/* With programmatic dependent launch, a kernel starts while the one before it still runs, and waits
 * for it by itself. Only code for sm_90 and later has that wait. */
static ingot_status add_launch(chain *c, const cu_launch *launch, ingot_error *error)
{
    static const cu_edge early_start = {.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                        .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    cu_device *d = c->device;
    bool starts_early = c->ends_in_kernel && d->cu.GraphAddDependencies &&
                        ig_features_in_use(&d->base.properties) & IG_OPTIONAL_OVERLAP;
    bool waits = c->last && !starts_early;
    cu_node node;
    CU_TRY(d, "record a kernel", error, GraphAddKernelNode, &node, c->graph,
           waits ? &c->last : NULL, waits, launch);
    if (starts_early)
        CU_TRY(d, "record a dependency", error, GraphAddDependencies, c->graph, &c->last, &node,
               &early_start, 1);
    c->last = node;
    c->ends_in_kernel = true;
    return INGOT_OK;
}

static bool streams_weights(const ig_step *step)
{
    return !cu_is_empty(step) && ((const cu_kernel *)step->kernel)->streams_weights;
}

/* A model's weights seldom fit the L2 cache, and memory is idle for much of a short kernel. So each
 * kernel prefetches the largest weight of a later one, unless that would push too much out. One
 * that streams weights takes the start of a larger one, to fill the gap between the two kernels. */
static ig_ptx_prefetch choose_prefetch(const cu_device *d, const ig_step *step,
                                       const ig_step *later)
{
    enum { MAX_BYTES = 8 << 20, GAP_BYTES = 4 << 20, MAX_SLICE_BYTES = 64 << 10, LINE_BYTES = 128 };
    ig_ptx_prefetch chosen = {0};
    uint32_t weights = later ? ((cu_kernel *)later->kernel)->weight_bindings : 0;
    for (; weights; weights &= weights - 1) {
        ig_span span = later->bindings[__builtin_ctz(weights)];
        uint64_t bytes = span.bytes <= MAX_BYTES ? span.bytes
                         : streams_weights(step) ? GAP_BYTES
                                                 : 0;
        if (bytes > chosen.bytes)
            chosen = (ig_ptx_prefetch){.address = cu_address_of(span),
                                       .bytes = (uint32_t)bytes / 16 * 16};
    }
    int64_t slices = ig_min(step->groups[0], d->base.properties.limits.cores);
    chosen.slice_bytes = (uint32_t)ig_min(
        ig_round_up(ig_ceil_div(chosen.bytes, slices), LINE_BYTES), MAX_SLICE_BYTES);
    return chosen;
}

static ingot_status add_step(chain *c, const ig_step *step, const ig_step *later,
                             cu_address timestamp, ingot_error *error)
{
    IG_TRY(ig_check_step(&c->device->base.properties.limits, step, error));
    if (cu_is_empty(step))
        return INGOT_OK;
    const cu_kernel *kernel = (cu_kernel *)step->kernel;
    _Alignas(IG_PTX_TENSOR_MAP_BYTES) char arguments[IG_PTX_MAX_ARGUMENT_BYTES];
    IG_TRY(write_arguments(c->device, step, timestamp, arguments, error));
    ig_ptx_prefetch prefetch = choose_prefetch(c->device, step, later);
    memcpy(arguments + kernel->layout.prefetch, &prefetch, sizeof prefetch);
    cu_launch launch = {.function = kernel->function,
                        .grid = {step->groups[0], step->groups[1], step->groups[2]},
                        .block = {kernel->threads, 1, 1},
                        .shared_bytes = kernel->shared_bytes,
                        .arguments = (void *[]){arguments}};
    return add_launch(c, &launch, error);
}

/* The next kernel starts early and fetches its own weights, so a kernel serves the one after it.
 * One that streams weights serves the next that does so, unless that is far off. */
static const ig_step *find_served(const ig_recording *recording, size_t number)
{
    enum { USUAL_DISTANCE = 2, MAX_DISTANCE = 4 };
    const ig_step *steps = recording->steps;
    if (!streams_weights(&steps[number]))
        return number + USUAL_DISTANCE < recording->count ? &steps[number + USUAL_DISTANCE] : NULL;
    for (size_t i = number + 1; i <= number + MAX_DISTANCE && i < recording->count; i++) {
        if (streams_weights(&steps[i]))
            return &steps[i];
    }
    return NULL;
}

static ingot_status add_recording(chain *c, const ig_recording *recording, cu_address timestamps,
                                  ingot_error *error)
{
    IG_TRY(add_transfers(c, recording->before, error));
    for (size_t i = 0; i < recording->count; i++) {
        IG_TRY(add_step(c, &recording->steps[i], find_served(recording, i),
                        timestamps ? timestamps + i * sizeof(uint64_t) : 0, error));
    }
    if (timestamps) {
        IG_TRY(cu_compile_marker(c->device, error));
        ig_step marker = {.kernel = c->device->marker, .groups = {1, 1, 1}};
        IG_TRY(add_step(c, &marker, NULL, timestamps + recording->count * sizeof(uint64_t), error));
    }
    return add_transfers(c, recording->after, error);
}

ingot_status cu_build_graph(cu_device *d, const ig_recording *recording, cu_address timestamps,
                            cu_graph_exec *built, ingot_error *error)
{
    chain c = {.device = d};
    cu_graph_exec exec = NULL;
    CU_TRY(d, "create a graph", error, GraphCreate, &c.graph, 0);
    ingot_status status = add_recording(&c, recording, timestamps, error);
    if (status == INGOT_OK && c.last)
        status = cu_check(d, CU_CALL(d, GraphInstantiateWithFlags, &exec, c.graph, 0),
                          "instantiate a graph", error);
    (void)CU_CALL(d, GraphDestroy, c.graph);
    *built = status == INGOT_OK ? exec : NULL;
    return status;
}
