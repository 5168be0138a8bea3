/* Ingot: load a neural network, compile it for a device, and run it.
 *
 *     model + device -> program -> runner -> set inputs, run, read outputs
 *
 * Models, devices and programs may be shared between threads; only one thread at a time may use a
 * runner. Each object keeps alive the ones it was made from, so they can be released in any order.
 *
 * In an option struct, set `size` to the struct's sizeof. Any field left at zero takes its default,
 * and a null pointer means all defaults. The library owns the structs that it returns by pointer,
 * and a later release may add fields at their end. Names and paths are UTF-8. */
#ifndef INGOT_INGOT_H
#define INGOT_INGOT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32) && defined(INGOT_BUILDING)
#define INGOT_API __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define INGOT_API __attribute__((visibility("default")))
#else
#define INGOT_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define INGOT_VERSION "0.1.0"
#define INGOT_MAX_RANK 16

/* The version of the library that is loaded, which may be newer than INGOT_VERSION. */
INGOT_API const char *ingot_version(void);

/* ---- Errors and logging ---- */

typedef enum ingot_status {
    INGOT_OK = 0,
    INGOT_INVALID_ARGUMENT = 1, /* the call itself is wrong: a null handle, an unknown option */
    INGOT_INVALID_MODEL = 2,
    INGOT_INVALID_INPUT = 3, /* a tensor's name, type, shape or contents do not suit the model */
    INGOT_UNSUPPORTED = 4,
    INGOT_LIMIT_EXCEEDED = 5,
    INGOT_IO_ERROR = 6,
    INGOT_OUT_OF_MEMORY = 7,
    INGOT_DEVICE_UNAVAILABLE = 8,
    INGOT_DEVICE_ERROR = 9,
    INGOT_NOT_FUSED = 10, /* the operator needs a kernel of its own (see graph.h) */
    INGOT_CANCELLED = 11  /* by a token or its timeout (see cancel.h) */
} ingot_status;

/* Filled in when a call fails. Every `error` argument may be null. */
typedef struct ingot_error {
    ingot_status status;
    char message[2044];
} ingot_error;

typedef enum ingot_log_level {
    INGOT_LOG_WARNING = 0,
    INGOT_LOG_NOTICE = 1, /* choices made for the caller, such as the device that "auto" took */
    INGOT_LOG_TRACE = 2
} ingot_log_level;

/* Called on the thread that called the library, and must not call the library itself. The message
 * has no trailing newline. */
typedef void (*ingot_log_fn)(void *context, ingot_log_level level, const char *message);

/* ---- Tensors ---- */

typedef enum ingot_type {
    INGOT_FLOAT32 = 1,
    INGOT_FLOAT16 = 2,
    INGOT_BFLOAT16 = 3,
    INGOT_FLOAT64 = 4,
    INGOT_BOOL = 5, /* one byte, 0 or 1 */
    INGOT_INT8 = 6,
    INGOT_UINT8 = 7,
    INGOT_INT16 = 8,
    INGOT_UINT16 = 9,
    INGOT_INT32 = 10,
    INGOT_UINT32 = 11,
    INGOT_INT64 = 12,
    INGOT_UINT64 = 13
} ingot_type;

/* NumPy's name for the type, such as "float32"; "unknown" for any other value. */
INGOT_API const char *ingot_type_name(ingot_type type);
/* Bytes in one element; 0 for an unknown type. */
INGOT_API size_t ingot_type_size(ingot_type type);

/* A dense, row-major tensor in host memory. */
typedef struct ingot_tensor {
    ingot_type type;
    int rank;
    const int64_t *shape;
    const void *data;
    size_t bytes;
} ingot_tensor;

/* ---- Models ---- */

typedef struct ingot_model ingot_model;

/* An input or an output, as the model declares it. */
typedef struct ingot_value_info {
    const char *name;
    ingot_type type;
    int rank;                       /* -1 if the model does not say */
    const int64_t *shape;           /* -1 for a dynamic dimension */
    const char *const *shape_names; /* the name of each dynamic dimension, else "" */
} ingot_value_info;

typedef struct ingot_load_options {
    size_t size;
    ingot_log_fn log;
    void *log_context;
    /* Has no effect: loading always compares all of a package with its checksums. */
    bool checks_all_weights;
    /* An ExecuTorch method (null means "forward", or the only one), or a TFLite signature. */
    const char *method;
    /* The .ptd files that hold an ExecuTorch program's weights; all three load calls read them. If
     * none is given and NAME.pte needs one, the library looks beside it for NAME.ptd or
     * _default_external_constant.ptd. */
    const char *const *data_paths;
    size_t data_path_count;
    const struct ingot_custom_ops *custom_ops; /* the application's own operators: see custom.h */
} ingot_load_options;

/* Loads an .onnx, .pte, .tflite or .ingot file. Weights stay in the file and its external data
 * until a compile, a plan for new shapes or a save needs them. If they have been overwritten by
 * then, that call fails with INGOT_IO_ERROR. */
INGOT_API ingot_status ingot_model_load_file(const char *path, const ingot_load_options *options,
                                             ingot_model **model, ingot_error *error);
/* Loads a model from memory. It reads no file and copies no weights: the bytes must outlive the
 * model and its programs. */
INGOT_API ingot_status ingot_model_load_bytes(const void *bytes, size_t size,
                                              const ingot_load_options *options,
                                              ingot_model **model, ingot_error *error);
/* Loads `size` bytes of an open file from any `offset`, as an Android asset is given; a size of 0
 * means the rest of the file. It reads no other file, and the descriptor may be closed at once. */
INGOT_API ingot_status ingot_model_load_descriptor(int descriptor, uint64_t offset, uint64_t size,
                                                   const ingot_load_options *options,
                                                   ingot_model **model, ingot_error *error);
INGOT_API void ingot_model_release(ingot_model *model);

/* The name of each ExecuTorch method or TFLite signature; null past the last one. */
INGOT_API const char *ingot_model_method(const ingot_model *model, size_t index);

INGOT_API size_t ingot_model_input_count(const ingot_model *model);
INGOT_API size_t ingot_model_output_count(const ingot_model *model);
/* Null past the last one. */
INGOT_API const ingot_value_info *ingot_model_input(const ingot_model *model, size_t index);
INGOT_API const ingot_value_info *ingot_model_output(const ingot_model *model, size_t index);
INGOT_API ingot_status ingot_model_find_input(const ingot_model *model, const char *name,
                                              size_t *index, ingot_error *error);
INGOT_API ingot_status ingot_model_find_output(const ingot_model *model, const char *name,
                                               size_t *index, ingot_error *error);

/* States are the tensors that a model keeps between runs, such as a .pte file's mutable buffers. */
INGOT_API size_t ingot_model_state_count(const ingot_model *model);
INGOT_API const ingot_value_info *ingot_model_state(const ingot_model *model, size_t index);
INGOT_API ingot_status ingot_model_find_state(const ingot_model *model, const char *name,
                                              size_t *index, ingot_error *error);

/* What a model's file carries for applications, such as labels, an alphabet or a licence. */
typedef struct ingot_metadata {
    const char *name;
    const char *value; /* usually UTF-8 text, but any bytes; a zero byte follows them */
    size_t size;       /* without that zero */
} ingot_metadata;

/* In the file's order; null past the last one. An entry lasts as long as the model. */
INGOT_API const ingot_metadata *ingot_model_metadata(const ingot_model *model, size_t index);
/* Null if the model has no entry of this name. */
INGOT_API const ingot_metadata *ingot_model_find_metadata(const ingot_model *model,
                                                          const char *name);

/* ---- Devices ---- */

typedef struct ingot_device ingot_device;

typedef struct ingot_device_info {
    const char *id; /* what ingot_device_open takes: "cpu", "vulkan:0" */
    const char *name;
    const char *driver;
    bool is_gpu;              /* false for the CPU device and for software drivers */
    bool has_matrix_units;    /* tensor cores or the like, used for float16 matmuls */
    uint32_t cores;           /* threads on the CPU device; an estimate on some GPUs */
    uint32_t subgroup_size;   /* the warp size, on NVIDIA */
    uint32_t max_invocations; /* threads in a workgroup */
    uint32_t max_bindings;
    uint64_t max_shared_bytes;
    uint64_t max_binding_bytes;
    uint64_t memory_bytes;
    /* Names with commas between them: the optional features in use, those that are turned off, and
     * the driver's known quirks. Only an open device has been probed. */
    const char *features, *disabled, *quirks;
} ingot_device_info;

typedef struct ingot_device_options {
    size_t size;
    ingot_log_fn log; /* also receives the messages of programs and runners on this device */
    void *log_context;
    uint32_t threads; /* for the CPU device, compiling and copying; 0 means every core */
    /* "phone" gives a GPU a low-end phone's limits, and the name of a profile (see package.h), such
     * as "adreno" or "cuda-sm80", holds it to that profile. Null means the GPU's own. */
    const char *limits;
    /* Where a GPU keeps compiled kernels between processes; null or "" means nowhere. If this disk
     * cache is damaged or cannot be written, kernels are just compiled again. */
    const char *cache_folder;
    uint64_t cache_bytes; /* its size limit, kept by LRU eviction; 0 means 256 MiB */
    /* A GPU's optional features to turn off, such as "matrices,subgroups"; or null. Those that
     * $INGOT_DISABLE lists are off too. */
    const char *disable;
} ingot_device_options;

/* Calls `visit` for each device on this machine. The info is valid during that call only. */
INGOT_API ingot_status ingot_device_list(void (*visit)(void *context, const ingot_device_info *),
                                         void *context, ingot_error *error);
/* `id` is "cpu", "cuda", "metal", "vulkan", "opencl", a numbered GPU such as "vulkan:1", or "auto"
 * (also null): the best real GPU through CUDA, else Metal, else Vulkan, else OpenCL; or else the
 * CPU. */
INGOT_API ingot_status ingot_device_open(const char *id, const ingot_device_options *options,
                                         ingot_device **device, ingot_error *error);
INGOT_API const ingot_device_info *ingot_device_describe(const ingot_device *device);
INGOT_API void ingot_device_release(ingot_device *device);

/* The cache folder that the ingot command uses: $INGOT_CACHE_DIR if that is set, else "ingot" among
 * the user's caches. False, with "" in `folder`, if there is none or it does not fit. */
INGOT_API bool ingot_user_cache_folder(char *folder, size_t size);
/* How many kernels the device has found in its disk cache so far, and how many it has not. */
INGOT_API void ingot_device_cache_counts(const ingot_device *device, uint64_t *hits,
                                         uint64_t *misses);

/* ---- Programs: a model compiled for a device ---- */

typedef struct ingot_program ingot_program;

typedef enum ingot_precision {
    INGOT_PRECISION_MODEL = 0, /* the types that the model declares */
    /* Store floats as float16 and use tensor cores. A node that overflows float16 stays in
     * float32. */
    INGOT_PRECISION_F16 = 1
} ingot_precision;

enum {
    INGOT_COMPILE_NO_FUSION = 1,  /* a kernel for each primitive, for comparison */
    INGOT_COMPILE_PARAMETRIC = 2, /* a plan for each shape; kernels take sizes as parameters */
    INGOT_COMPILE_POISON = 4,     /* fill scratch memory with NaNs before each run, for tests */
    /* Matmuls and convolutions use no shared memory, as suits Mali-class GPUs. */
    INGOT_COMPILE_NO_SHARED_TILES = 8,
    /* No split-K: a long sum is not split over two kernels just to give idle cores work. */
    INGOT_COMPILE_NO_SPLIT_SUMS = 16
};

enum { INGOT_DEFAULT_MAX_ITERATIONS = 100000 };

typedef struct ingot_compile_options {
    size_t size;
    ingot_precision precision;
    uint32_t flags; /* INGOT_COMPILE_* */
    /* Which schedule (tiling) each GPU kernel gets. 0 means the one that tuning chose, or else the
     * cost model's best; n means the cost model's n-th runner-up. */
    uint32_t schedule_rank;
    /* Nodes to keep in float32, each given by its name or its operator's. Their operands and
     * results are stored as float32, and their kernels use no tensor cores. */
    const char *const *fp32_nodes;
    size_t fp32_node_count;
    /* With `has_seed`, each runner starts as if ingot_runner_seed had been given `seed`. A package
     * does not store the seed. */
    bool has_seed;
    uint64_t seed;
    /* A loop with no trip count fails with INGOT_LIMIT_EXCEEDED after this many iterations. 0 means
     * INGOT_DEFAULT_MAX_ITERATIONS. A package does not store it. */
    uint64_t max_iterations;
} ingot_compile_options;

/* Compiles a model for a device. Kernels are generated once the input shapes are known: in this
 * call if they are all fixed, and otherwise in ingot_program_declare_shapes or at the first run
 * with each range of shapes. */
INGOT_API ingot_status ingot_compile(ingot_model *model, ingot_device *device,
                                     const ingot_compile_options *options, ingot_program **program,
                                     ingot_error *error);
/* Compiles kernels made for exactly these input shapes: one tensor for each input, its data unused.
 * Other shapes work too: a dimension that changes gets a plan for each range of sizes. */
INGOT_API ingot_status ingot_program_declare_shapes(ingot_program *program,
                                                    const ingot_tensor *inputs, size_t count,
                                                    ingot_error *error);
INGOT_API void ingot_program_release(ingot_program *program);

/* ---- Runners: the memory and commands for one run at a time ---- */

typedef struct ingot_runner ingot_runner;

INGOT_API ingot_status ingot_runner_create(ingot_program *program, ingot_runner **runner,
                                           ingot_error *error);
INGOT_API void ingot_runner_release(ingot_runner *runner);

/* Copies the tensor. Every later run uses that copy, which stays on the device, until the input is
 * set again. */
INGOT_API ingot_status ingot_runner_set_input(ingot_runner *runner, size_t index,
                                              const ingot_tensor *tensor, ingot_error *error);
/* Returns when the device has finished. Outputs stay on the device until they are asked for. */
INGOT_API ingot_status ingot_runner_run(ingot_runner *runner, ingot_error *error);
/* An output of the last run. The runner owns the memory, which is valid until the next run or
 * prepare. */
INGOT_API ingot_status ingot_runner_get_output(ingot_runner *runner, size_t index,
                                               ingot_tensor *tensor, ingot_error *error);

/* ---- What a runner keeps between runs: states and linked inputs ---- */

/* A state's current value. The runner owns the memory, which is valid until the next call that
 * changes it. */
INGOT_API ingot_status ingot_runner_get_state(ingot_runner *runner, size_t index,
                                              ingot_tensor *tensor, ingot_error *error);
/* Copies the tensor, which has the state's type and shape. */
INGOT_API ingot_status ingot_runner_set_state(ingot_runner *runner, size_t index,
                                              const ingot_tensor *tensor, ingot_error *error);

/* Feeds an output back to an input: after each successful run, the output becomes the input's value
 * without leaving the device. An output that extends the input, as a decoder's KV cache does, is
 * appended in place.
 *
 * You need not set a linked input: it starts as zeros, and a KV cache starts empty. Setting it
 * restarts it from that tensor. An empty output leaves the input as it was.
 *
 * The shape of an input that was never set is chosen as follows. A dynamic dimension that another
 * input also names takes its size from there. Of the others, the last that the output does not name
 * alike is the sequence length, and starts at 0. Any that remain are 1, but an attention operator
 * supplies its own head size. */
INGOT_API ingot_status ingot_runner_link(ingot_runner *runner, size_t output, size_t input,
                                         ingot_error *error);

typedef struct ingot_cache_options {
    size_t size;
    /* The sequence length to allocate for at first; 0 means 256. A KV cache that outgrows its
     * capacity is enlarged, and the model is then planned again. */
    uint32_t capacity;
} ingot_cache_options;

/* Keeps a decoder's KV cache on the device. It links each output named "present..." to the input
 * "past..." or "past_key_values..." that has the same suffix. `count`, unless null, gets the number
 * of pairs. It is an error if there are none. Under INGOT_PRECISION_F16, a float32 KV cache is
 * stored as float16. */
INGOT_API ingot_status ingot_runner_link_cache(ingot_runner *runner,
                                               const ingot_cache_options *options, size_t *count,
                                               ingot_error *error);

/* Gives each state its initial value, and each linked input the value that it started from. Links
 * and plans stay. */
INGOT_API ingot_status ingot_runner_reset(ingot_runner *runner, ingot_error *error);

/* ---- Random numbers ---- */

/* Random operators draw new numbers in each run; a run that fails does not advance the generator.
 * This call restarts the generator, so the same seed gives the same numbers on any device. Without
 * it, two runners draw different numbers, except in nodes that have a seed attribute. */
INGOT_API ingot_status ingot_runner_seed(ingot_runner *runner, uint64_t seed, ingot_error *error);

/* ---- Looking inside ---- */

typedef struct ingot_kernel_info {
    const char *name;     /* its main operation and sizes, such as "matmul_128x768x768" */
    const char *schedule; /* how it is tiled, for people to read */
    size_t node_count;
    const char *const *node_names; /* the model's nodes that it fused */
    const char *const *node_ops;
    bool is_split_sum; /* it adds up the partial results of a split-K matmul */
    uint64_t bytes;    /* of the tensors that it reads and writes */
    uint64_t flops;
    double microseconds; /* from the last ingot_runner_profile, else 0 */
    size_t source_count;
    const size_t *sources; /* the earlier dispatches whose results it reads */
    /* What the GPU's driver says of its machine code; only Vulkan's say anything. `spills` counts
     * the registers stored to memory for lack of room, if the driver counts them. */
    bool has_spill_count;
    uint32_t spills;
    uint32_t instructions;       /* or 0 */
    double compile_milliseconds; /* of CPU time in the driver, or 0 */
} ingot_kernel_info;

typedef struct ingot_plan_info {
    size_t dispatches; /* kernel launches in one run */
    size_t split_sums; /* of those, the ones that only finish a split-K matmul */
    size_t segments;   /* one, plus one for each value that the host must read during a run */
    size_t pipelines;  /* distinct kernels that the program has compiled, for all shapes */
    size_t host_node_count;
    const char *const *host_nodes; /* nodes that computed on the host during a GPU run */
    uint64_t weight_bytes;
    uint64_t io_bytes;
    uint64_t scratch_bytes;
    size_t plans;         /* times that the program has planned, for all shapes and runners */
    uint64_t state_bytes; /* device memory for states and linked inputs */
    uint64_t state_copied_bytes; /* of those, what a run copies whole each time */
    size_t stored_pipelines;     /* of the pipelines, those whose code came from a package */
    size_t tuned_dispatches;     /* those with a schedule that tuning chose (see tune.h) */
    /* A lower bound for scratch_bytes: the peak size of the scratch tensors that are live at
     * once. */
    uint64_t live_scratch_bytes;
} ingot_plan_info;

/* Plans and compiles for the current inputs, running only what later shapes depend on. */
INGOT_API ingot_status ingot_runner_prepare(ingot_runner *runner, ingot_error *error);
/* Runs once, timing each kernel. */
INGOT_API ingot_status ingot_runner_profile(ingot_runner *runner, ingot_error *error);
/* The plan of the last successful run, prepare or profile, or null if there is none. It is valid
 * until the next of those calls. */
INGOT_API const ingot_plan_info *ingot_runner_plan(ingot_runner *runner);
/* Its dispatches in order; null past the last one. */
INGOT_API const ingot_kernel_info *ingot_runner_kernel(ingot_runner *runner, size_t index);
/* Writes the IR and device code of that plan's kernels into an existing folder. */
INGOT_API ingot_status ingot_runner_dump(ingot_runner *runner, const char *folder,
                                         ingot_error *error);

#ifdef __cplusplus
}
#endif
#endif
