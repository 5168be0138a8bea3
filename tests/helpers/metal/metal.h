/* The stand-in's Metal objects. Its numbers are written out, not taken from Ingot's header. */
#ifndef TESTS_METAL_METAL_H
#define TESTS_METAL_METAL_H

#include "objects.h"

enum { BUFFER_SLOTS = 31, MAX_THREADS = 1024, SIMD_WIDTH = 32 };

typedef struct triple {
    uint64_t x, y, z;
} triple;

/* ---- device.c ---- */

typedef struct gpu_model {
    const char *id, *name;
    int apple_family; /* 0 for the others */
    bool is_mac, has_unified_memory;
    uint32_t execution_width, threadgroup_bytes;
} gpu_model;

typedef struct device {
    object base;
    const gpu_model *model;
} device;

/* ---- resources.c ---- */

/* A buffer, or a texture with its layers one after another. */
typedef struct resource {
    object base;
    device *owner;
    uint64_t storage_mode, tracking_mode;
    char *bytes;
    uint64_t length;
    uint64_t type, format, width, height, layers;
} resource;

extern const class_info buffer_class, texture_class, descriptor_class;

resource *new_buffer(device *self, selector sel, uint64_t length, uint64_t options);
resource *new_texture(device *self, selector sel, resource *descriptor);
uint64_t texel_bytes(const resource *texture);

/* ---- translate.c ---- */

/* What an entry point is given. translate.c writes the same layout in MSL. */
typedef struct invocation {
    uint64_t buffers[BUFFER_SLOTS];
    uint32_t group[3], grid_threads, grid_position, thread, lane, simdgroup;
} invocation;

typedef struct entry_point {
    char name[64];
    uint32_t max_threads;
    uint32_t used_slots, constant_slots; /* a bit for each */
    uint32_t element_bytes[BUFFER_SLOTS];
    void (*run)(const invocation *);
} entry_point;

typedef struct translation {
    char *source; /* in C++ for OpenCL, where NAME is called by enter_NAME */
    entry_point *entries;
    size_t entry_count;
} translation;

/* Returns null, or what Metal's compiler would have objected to. The caller frees the result. */
const char *translate(const char *msl, translation *result);

/* ---- compiler.c ---- */

typedef struct pipeline {
    object base;
    device *owner;
    void *library;
    const entry_point *entry;
} pipeline;

extern const class_info options_class, pipeline_class;

void *new_library_from_source(device *self, selector sel, text *source, void *given, void **error);
void *new_library_from_data(device *self, selector sel, text *data, void **error);
pipeline *new_pipeline(device *self, selector sel, void *function, void **error);

/* ---- threads.c ---- */

/* One call at a time. `inputs` has the buffers. */
void run_grid(const gpu_model *model, const entry_point *entry, invocation inputs, triple groups,
              uint32_t threads);

/* ---- queue.c and encoders.c ---- */

/* A dispatch, or a copy of `rows` rows from the first resource to the second. */
typedef struct command {
    pipeline *pipeline;
    resource *resources[BUFFER_SLOTS];
    uint64_t offsets[BUFFER_SLOTS];
    triple groups;
    uint32_t threads;
    uint64_t rows, row_bytes, pitches[2];
    bool waits; /* for all before it */
} command;

typedef struct command_buffer {
    object base;
    struct queue *queue;
    device *owner;
    struct command_buffer *next;
    command *commands;
    size_t count;
    bool is_encoding, was_polled;
    int failure; /* the code of its error, or 0 */
    _Atomic uint64_t status;
    double start, end;
} command_buffer;

extern const class_info queue_class;

void *new_queue(device *self);
/* It retains what the command refers to. */
void add_command(command_buffer *buffer, const command *added);
void *compute_encoder(command_buffer *self, selector sel, uint64_t dispatch_type);
void *blit_encoder(command_buffer *self);
void *new_fence(void);

#endif
