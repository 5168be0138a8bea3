/* Reads a package's header and kernels, and checks its weights. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/threads.h"
#include "formats/package/schema.h"

/* A pool of threads takes as long to start as this many blocks take to check. */
enum { MAX_SERIAL_BLOCKS = 8 };

bool ig_is_package(ig_bytes contents)
{
    return ig_bytes_have_tag(contents, offsetof(package_header, tag), PACKAGE_TAG);
}

static uint64_t count_blocks(uint64_t bytes)
{
    return bytes / BLOCK_BYTES + (bytes % BLOCK_BYTES != 0);
}

/* The version comes first, since a newer one may be checksummed in another way. */
static package_header read_header(ig_model *model, ig_bytes contents)
{
    ig_arena *arena = &model->arena;
    package_header header;
    memcpy(&header, ig_bytes_within(arena, contents, 0, sizeof header, "the header").data,
           sizeof header);
    if (header.version > FORMAT_VERSION)
        ig_raise(arena, INGOT_UNSUPPORTED,
                 "the package has format version %" PRIu32 ", and Ingot " INGOT_VERSION
                 " reads none newer than %d; upgrade Ingot, or compile the model again",
                 header.version, FORMAT_VERSION);
    ig_bytes_within(arena, contents, 0, header.weights_offset, "the description of the model");
    ig_model_keep(model, contents.data, (size_t)header.weights_offset);
    if (header.version == 0 || header.root != header.root_again ||
        header.weights_offset < sizeof header ||
        header.checksum != description_checksum(contents.data, (size_t)header.weights_offset))
        ig_raise(arena, INGOT_INVALID_MODEL,
                 "the package is damaged: its description of the model and the kernels does not "
                 "match its checksum");
    return header;
}

/* ---- Kernels ---- */

static ig_key read_key(ig_flat_table table)
{
    return (ig_key){ig_flat_uint(table, KEY_LOW, 8), ig_flat_uint(table, KEY_HIGH, 8)};
}

static ig_package_library read_library(ig_flat_table table, ingot_target_info *info)
{
    ig_package_library library = {ig_flat_elements(ig_flat_list(table, LIBRARY_SPIRV, 4)),
                                  ig_flat_string(table, LIBRARY_SOURCE),
                                  ig_flat_bytes(table, LIBRARY_METALLIB)};
    size_t source_bytes = ig_flat_bytes(table, LIBRARY_SOURCE).size;
    info->code_bytes += library.spirv.size + source_bytes + library.metallib.size;
    info->has_source |= source_bytes > 0;
    info->has_metallib |= library.metallib.size > 0;
    return library;
}

static void read_kernels(ig_arena *arena, ig_flat_vector list, ig_package_target *target)
{
    ig_package_kernel *kernels = target->kernels.items =
        IG_NEW(arena, ig_package_kernel, list.count);
    target->info.kernel_count = target->kernels.count = list.count;
    for (size_t i = 0; i < list.count; i++) {
        ig_flat_table table = ig_flat_child_at(list, i);
        kernels[i] =
            (ig_package_kernel){.key = read_key(table),
                                .library = (uint32_t)ig_flat_uint(table, KERNEL_LIBRARY, 4),
                                .entry_point = ig_flat_string(table, KERNEL_ENTRY_POINT)};
        if (kernels[i].library >= target->libraries.count)
            ig_package_malformed(arena, "a kernel's library is missing");
        ig_table_put(arena, &target->kernels_by_key, kernels[i].key, &kernels[i]);
    }
}

static void read_schedules(ig_arena *arena, ig_flat_vector list, ig_package_target *target)
{
    enum { MAX_CHOICES = 64 };
    ig_package_schedule *schedules = target->schedules.items =
        IG_NEW(arena, ig_package_schedule, list.count);
    target->info.schedule_count = target->schedules.count = list.count;
    for (size_t i = 0; i < list.count; i++) {
        ig_flat_table table = ig_flat_child_at(list, i);
        ig_flat_vector stored = ig_flat_list(table, SCHEDULE_CHOICES, sizeof(int32_t));
        if (stored.count > MAX_CHOICES)
            ig_package_malformed(arena, "a schedule is too long");
        int32_t *choices = IG_COPY(arena, int32_t, ig_flat_elements(stored).data, stored.count);
        schedules[i] = (ig_package_schedule){read_key(table), choices, stored.count};
        ig_table_put(arena, &target->schedules_by_key, schedules[i].key, &schedules[i]);
    }
}

static ig_package_target read_target(ig_arena *arena, ig_flat_table table)
{
    static const char *const kinds[] = {"unknown", "vulkan", "opencl", "metal", "cuda"};
    ig_package_target target = {.language = (uint32_t)ig_flat_uint(table, TARGET_LANGUAGE, 1),
                                .features = (uint32_t)ig_flat_uint(table, TARGET_FEATURES, 4),
                                .convention = ig_flat_uint(table, TARGET_CONVENTION, 8)};
    target.info.kind = kinds[target.language < IG_COUNT(kinds) ? target.language : 0];
    target.info.profile = ig_flat_string(table, TARGET_PROFILE);
    target.info.platform = ig_flat_string(table, TARGET_PLATFORM);
    ig_flat_vector libraries = ig_flat_list(table, TARGET_LIBRARIES, 4);
    for (size_t i = 0; i < libraries.count; i++)
        IG_PUSH(arena, target.libraries,
                read_library(ig_flat_child_at(libraries, i), &target.info));
    read_kernels(arena, ig_flat_list(table, TARGET_KERNELS, 4), &target);
    read_schedules(arena, ig_flat_list(table, TARGET_SCHEDULES, 4), &target);
    return target;
}

/* ---- Weights ---- */

typedef struct checking {
    ig_source *file;
    ig_bytes weights;
    const uint8_t *checksums;
    uint8_t *buffers; /* one for each worker */
    atomic_flag has_failed;
    ingot_error error; /* of the first task to fail */
} checking;

static ingot_status compare_block(const checking *c, size_t block, void *buffer, ingot_error *error)
{
    size_t start = block * BLOCK_BYTES;
    size_t size = (size_t)ig_min(BLOCK_BYTES, (int64_t)(c->weights.size - start));
    const void *data = c->weights.data + start;
    IG_TRY(ig_source_read(c->file, &data, size, buffer, NULL, error));
    if (ig_key_of(data, size).low == ig_little_endian(c->checksums + 8 * block, 8))
        return INGOT_OK;
    return ig_fail(error, INGOT_INVALID_MODEL,
                   "the package is damaged: MiB %zu of the %" PRIu64
                   " of its weights does not match its checksum",
                   block + 1, count_blocks(c->weights.size));
}

static void check_block(void *context, size_t block, size_t worker)
{
    checking *c = context;
    void *buffer = c->buffers + worker * ig_source_buffer_size(BLOCK_BYTES);
    ingot_error error;
    if (compare_block(c, block, buffer, &error) != INGOT_OK &&
        !atomic_flag_test_and_set(&c->has_failed))
        c->error = error;
}

static void check_weights(ig_model *model, ig_bytes weights, const uint8_t *checksums)
{
    checking c = {.file = ig_model_file_at(model, weights.data),
                  .weights = weights,
                  .checksums = checksums,
                  .has_failed = ATOMIC_FLAG_INIT};
    size_t blocks = (size_t)count_blocks(weights.size);
    ig_pool *pool;
    if (ig_pool_create(blocks > MAX_SERIAL_BLOCKS ? 0 : 1, &pool, &c.error) != INGOT_OK)
        ig_raise_error(&model->arena, &c.error);
    c.buffers = malloc(ig_pool_size(pool) * ig_source_buffer_size(BLOCK_BYTES));
    if (c.buffers)
        ig_pool_run(pool, blocks, check_block, &c);
    else
        c.error.status = ig_out_of_memory(&c.error);
    free(c.buffers);
    ig_pool_destroy(pool);
    if (c.error.status != INGOT_OK)
        ig_raise_error(&model->arena, &c.error);
}

/* ---- The whole ---- */

static void read_input_shapes(ig_model *model, ig_flat_vector sets, ingot_package_info *info)
{
    IG_LIST(ingot_tensor) tensors = {0};
    for (size_t set = 0; set < sets.count; set++) {
        ig_flat_vector shapes = ig_flat_list(ig_flat_child_at(sets, set), INPUT_SHAPES_SHAPES, 4);
        for (size_t i = 0; i < model->input_count; i++) {
            ingot_tensor tensor = {.type = model->inputs[i].type};
            tensor.shape = ig_package_read_shape(&model->arena, ig_flat_child_at(shapes, i),
                                                 SHAPE_EXTENTS, 0, &tensor.rank);
            IG_PUSH(&model->arena, tensors, tensor);
        }
    }
    info->input_sets = tensors.items;
    info->input_set_count = sets.count;
}

void ig_package_read(ig_model *model, ig_bytes contents)
{
    ig_arena *arena = &model->arena;
    package_header header = read_header(model, contents);
    ig_package *package = IG_NEW(arena, ig_package, 1);
    ig_bytes weights = ig_bytes_within(arena, contents, header.weights_offset, header.weights_bytes,
                                       "the block of weights");
    ig_bytes checksums =
        ig_bytes_within(arena, contents, header.weights_offset + header.weights_bytes,
                        8 * count_blocks(header.weights_bytes), "the list of checksums");
    ig_model_keep(model, checksums.data, checksums.size);
    ig_bytes description = {contents.data, (size_t)header.weights_offset};
    ig_flat_table root = ig_flat_root(arena, description, "the package");
    ig_package_read_model(model, ig_flat_child(root, PACKAGE_MODEL), weights, description.size);

    ig_flat_vector targets = ig_flat_list(root, PACKAGE_TARGETS, 4);
    ig_flat_vector sets = ig_flat_list(root, PACKAGE_INPUT_SHAPES, 4);
    package->info = (ingot_package_info){
        .format_version = header.version,
        .producer = ig_flat_string(root, PACKAGE_PRODUCER),
        .precision = (ingot_precision)ig_flat_uint(root, PACKAGE_PRECISION, 1),
        .flags = (uint32_t)ig_flat_uint(root, PACKAGE_FLAGS, 4) & IG_PACKAGE_FLAGS,
        .weight_bytes = header.weights_bytes};
    if (package->info.precision > INGOT_PRECISION_F16 || targets.count > INGOT_MAX_TARGETS ||
        sets.count > INGOT_MAX_INPUT_SETS)
        ig_package_malformed(arena,
                             "its precision is unknown, or it has too many targets or shapes");
    read_input_shapes(model, sets, &package->info);
    ig_flat_vector kept = ig_flat_list(root, PACKAGE_FP32_NODES, 4);
    package->info.fp32_nodes = ig_flat_strings(kept);
    package->info.fp32_node_count = kept.count;
    for (size_t i = 0; i < targets.count; i++)
        IG_PUSH(arena, package->targets, read_target(arena, ig_flat_child_at(targets, i)));
    check_weights(model, weights, checksums.data);
    model->package = package;
}
