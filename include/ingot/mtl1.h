/* Reading and writing IREE's Metal executable format, "MTL1". A file holds libraries of MSL or
 * metallib, and the pipelines in them.
 *
 * In these structs a string that is absent is null or "". */
#ifndef INGOT_MTL1_H
#define INGOT_MTL1_H

#include "ingot.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ingot_mtl1_library {
    const char *source;
    uint32_t msl_version; /* major << 16 | minor */
    const void *metallib;
    size_t metallib_bytes;
} ingot_mtl1_library;

typedef struct ingot_mtl1_location {
    const char *stage; /* of compilation; absent in a pipeline's own location */
    const char *file;
    int32_t line;
} ingot_mtl1_location;

enum { INGOT_MTL1_READ_ONLY = 1 };

typedef struct ingot_mtl1_pipeline {
    const char *name;        /* as it was exported; absent before the third generation */
    const char *entry_point; /* in its library */
    uint32_t library;
    uint32_t threadgroup_size[3];
    uint32_t constant_count;       /* in 32-bit words */
    const uint64_t *binding_flags; /* INGOT_MTL1_* */
    size_t binding_count;

    /* Debug information, which a pipeline without a debug name lacks. */
    const char *debug_name;
    ingot_mtl1_location location;
    const ingot_mtl1_location *stages;
    size_t stage_count;
} ingot_mtl1_pipeline;

typedef struct ingot_mtl1_file {
    const char *path;
    const void *content;
    size_t bytes;
} ingot_mtl1_file;

typedef struct ingot_mtl1 {
    size_t size; /* of this struct */
    /* 1 is a bare FlatBuffer, 2 has a header, and 3 has pipeline names. Saving ignores it. */
    uint32_t generation;
    const ingot_mtl1_pipeline *pipelines;
    size_t pipeline_count;
    const ingot_mtl1_library *libraries;
    size_t library_count;
    const ingot_mtl1_file *source_files;
    size_t source_file_count;
} ingot_mtl1;

/* Whether a file that starts with these bytes claims to be an MTL1 executable. Eight bytes are
 * enough. */
INGOT_API bool ingot_mtl1_recognize(const void *bytes, size_t size);
/* The result points into the bytes, which must outlive it. */
INGOT_API ingot_status ingot_mtl1_read(const void *bytes, size_t size, ingot_mtl1 **executable,
                                       ingot_error *error);
/* Only for what ingot_mtl1_read gave. */
INGOT_API void ingot_mtl1_release(ingot_mtl1 *executable);
/* Refuses an executable that IREE's loader would refuse. The file appears whole or not at all. */
INGOT_API ingot_status ingot_mtl1_save(const ingot_mtl1 *executable, const char *path,
                                       ingot_error *error);

#ifdef __cplusplus
}
#endif
#endif
