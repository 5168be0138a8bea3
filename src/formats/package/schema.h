/* The layout of a package, as schemas/package.fbs describes it. No number here may change. */
#ifndef IG_FORMATS_PACKAGE_SCHEMA_H
#define IG_FORMATS_PACKAGE_SCHEMA_H

#include "formats/flatbuffer.h"
#include "formats/flatbuffer_writer.h"
#include "formats/package/package.h"

#define PACKAGE_TAG "INGT"
enum { FORMAT_VERSION = 1, WEIGHTS_ALIGNMENT = 4096, TENSOR_ALIGNMENT = 64, BLOCK_BYTES = 1 << 20 };

typedef struct package_header {
    uint32_t root;
    char tag[4];
    uint32_t version, root_again;
    uint64_t checksum;
    uint64_t weights_offset, weights_bytes;
} package_header;

enum { TENSOR_TYPE, TENSOR_SHAPE, TENSOR_OFFSET, TENSOR_PACKED_BITS, TENSOR_IS_HALVED };
enum {
    ATTRIBUTE_NAME,
    ATTRIBUTE_KIND,
    ATTRIBUTE_INTS,
    ATTRIBUTE_FLOATS,
    ATTRIBUTE_STRINGS,
    ATTRIBUTE_TENSOR,
    ATTRIBUTE_GRAPH
};
enum { OPERATOR_DOMAIN, OPERATOR_NAME, OPERATOR_VERSION };
enum { NODE_NAME, NODE_OP, NODE_INPUTS, NODE_OUTPUTS, NODE_ATTRIBUTES, NODE_OUTPUT_NAMES };
enum { GRAPH_INPUT_COUNT, GRAPH_NODES, GRAPH_OUTPUTS };
enum { VALUE_NAME, VALUE_TYPE, VALUE_HAS_SHAPE, VALUE_SHAPE, VALUE_SHAPE_NAMES, VALUE_INITIAL };
enum { METADATA_NAME, METADATA_VALUE };
enum {
    MODEL_INPUTS,
    MODEL_OUTPUTS,
    MODEL_STATES,
    MODEL_OPERATORS,
    MODEL_CONSTANTS,
    MODEL_GRAPH,
    MODEL_METADATA,
    MODEL_DEFAULTS,
    MODEL_DEFAULT_CONSTANTS
};
enum { LIBRARY_SPIRV, LIBRARY_SOURCE, LIBRARY_METALLIB };
/* Kernels and schedules both start with a key. */
enum { KEY_LOW, KEY_HIGH, SCHEDULE_CHOICES };
enum {
    KERNEL_LIBRARY = KEY_HIGH + 1,
    KERNEL_ENTRY_POINT,
    KERNEL_WORKGROUP_SIZE,
    KERNEL_CONSTANT_COUNT,
    KERNEL_BINDING_FLAGS,
    KERNEL_NAME,
    KERNEL_IR
};
enum {
    TARGET_PROFILE,
    TARGET_LANGUAGE,
    TARGET_FEATURES,
    TARGET_CONVENTION,
    TARGET_PLATFORM,
    TARGET_LIBRARIES,
    TARGET_KERNELS,
    TARGET_SCHEDULES
};
enum { SHAPE_EXTENTS };
enum { INPUT_SHAPES_SHAPES };
enum {
    PACKAGE_PRODUCER,
    PACKAGE_MODEL,
    PACKAGE_PRECISION,
    PACKAGE_FLAGS,
    PACKAGE_INPUT_SHAPES,
    PACKAGE_TARGETS,
    PACKAGE_FP32_NODES
};

_Static_assert(sizeof(package_header) == 40 && IG_ATTRIBUTE_GRAPH == 8 && INGOT_UINT64 == 13,
               "packages store these");

/* The checksum in the header of a file that starts here. */
static inline uint64_t description_checksum(const uint8_t *file, size_t weights_offset)
{
    size_t first = offsetof(package_header, weights_offset);
    return ig_key_of(file + first, weights_offset - first).low;
}

/* ---- read_model.c ---- */

void ig_package_read_model(ig_model *model, ig_flat_table table, ig_bytes weights,
                           size_t description_bytes);
/* The extents in a slot, none of which may be below `least`. */
const int64_t *ig_package_read_shape(ig_arena *arena, ig_flat_table table, int slot, int64_t least,
                                     int *rank);
_Noreturn void ig_package_malformed(ig_arena *arena, const char *what);

/* ---- write_model.c ---- */

/* Where a tensor goes in the package's block of weights. */
typedef struct placed_tensor {
    const void *data;
    ig_source *source;
    bool narrows; /* from float32 to float16, on the way */
    uint64_t offset, bytes;
} placed_tensor;

typedef struct weight_layout {
    const ig_table *to_float16; /* as ig_package_write takes it */
    IG_LIST(placed_tensor) tensors;
    uint64_t bytes;
} weight_layout;

ig_flat_ref ig_package_put_model(ig_flat_writer *flat, const ig_model *model,
                                 weight_layout *weights);

#endif
