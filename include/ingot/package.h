/* Packages: one .ingot file that holds a model, its weights and kernels made ahead of time.
 *
 * The calls of ingot.h load a package as they do any model. Its kernels are used if they fit the
 * device and the input shapes; otherwise new ones are generated. Stored kernels go to the GPU's
 * driver as they are, so load only packages that you trust. */
#ifndef INGOT_PACKAGE_H
#define INGOT_PACKAGE_H

#include "ingot.h"

#ifdef __cplusplus
extern "C" {
#endif

#define INGOT_MAX_TARGETS 64
#define INGOT_MAX_INPUT_SETS 256

/* Compiles MSL 2.4, without fast math. The metallib must last until the next call, or until the
 * package has been saved. `error` is never null. */
typedef ingot_status (*ingot_metal_compiler)(void *context, const char *source,
                                             const void **metallib, size_t *size,
                                             ingot_error *error);

typedef struct ingot_package_options {
    size_t size;
    ingot_log_fn log;
    void *log_context;
    /* The precision, the flags and the fp32 nodes are stored in the package, and apply whenever it
     * is loaded. */
    const ingot_compile_options *compile;

    /* Profiles to make kernels for, with commas between; "vulkan", "opencl", "metal" and "cuda"
     * stand for the usual profile of each. No device need be present. Null means none. */
    const char *targets;
    /* Also make the kernels that this open device would, unless null. */
    ingot_device *device;

    /* The shapes to make kernels for: a tensor for each of the model's inputs, then the next set.
     * None means the model's own shapes, with 1 for each dynamic dimension. The tensors usually
     * need no data. The exception is a model with a data-dependent shape or branch under the f16
     * precision: without data, the weights after that point are not rounded to float16 in the
     * file. */
    const ingot_tensor *input_sets;
    size_t input_set_count;

    /* 1 names the kernels, 2 keeps MSL beside a metallib, and 3 adds each kernel's IR. */
    uint32_t debug_level;
    const char *dump_folder; /* an existing folder for the kernels' code and IR, or null */

    ingot_metal_compiler compile_metal; /* null stores MSL alone */
    void *metal_context;
    const char *metal_platform; /* recorded with a metallib, such as "ios" */
} ingot_package_options;

/* The file appears whole or not at all. Equal models and options give equal bytes. */
INGOT_API ingot_status ingot_model_save_package(ingot_model *model, const char *path,
                                                const ingot_package_options *options,
                                                ingot_error *error);

typedef struct ingot_profile_info {
    const char *name;
    const char *kind; /* "vulkan", "opencl", "metal" or "cuda" */
    const char *description;
} ingot_profile_info;

/* The profiles that `targets` can name; null past the last one. */
INGOT_API const ingot_profile_info *ingot_package_profile(size_t index);

/* ---- What a loaded package holds ---- */

typedef struct ingot_package_info {
    uint32_t format_version;
    const char *producer;
    ingot_precision precision;
    uint32_t flags; /* INGOT_COMPILE_* */
    uint64_t weight_bytes;
    /* The input shapes that it was saved for, without data. A program treats them as if they had
     * been passed to ingot_program_declare_shapes. */
    const ingot_tensor *input_sets;
    size_t input_set_count;
    const char *const *fp32_nodes;
    size_t fp32_node_count;
} ingot_package_info;

typedef struct ingot_target_info {
    const char *kind;
    const char *profile;  /* or the name of the device that it was compiled on */
    const char *platform; /* of its metallib, else "" */
    size_t kernel_count;
    size_t schedule_count; /* that tuning chose */
    uint64_t code_bytes;
    bool has_source, has_metallib;
} ingot_target_info;

/* Null if the model did not come from a package. */
INGOT_API const ingot_package_info *ingot_model_package(const ingot_model *model);
/* Null past the last one. */
INGOT_API const ingot_target_info *ingot_model_package_target(const ingot_model *model,
                                                              size_t index);

#ifdef __cplusplus
}
#endif
#endif
