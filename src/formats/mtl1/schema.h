/* The layout of IREE's Metal executable, as schemas/mtl1.fbs describes it. */
#ifndef IG_FORMATS_MTL1_SCHEMA_H
#define IG_FORMATS_MTL1_SCHEMA_H

#include "base/arena.h"
#include "ingot/mtl1.h"

#define MTL1_TAG "MTL1"

typedef struct mtl1_header {
    char tag[4];
    uint32_t version;
    uint64_t content_bytes;
    uint64_t reserved[6];
} mtl1_header;

enum { EXECUTABLE_PIPELINES, EXECUTABLE_LIBRARIES, EXECUTABLE_SOURCE_FILES };
enum {
    PIPELINE_LIBRARY,
    PIPELINE_ENTRY_POINT,
    PIPELINE_MAX_THREADS,
    PIPELINE_THREADGROUP_SIZE,
    PIPELINE_IS_ALIGNED,
    PIPELINE_CONSTANT_COUNT,
    PIPELINE_BINDING_FLAGS,
    PIPELINE_DEBUG_INFO,
    PIPELINE_NAME
};
enum { LIBRARY_SOURCE, LIBRARY_METALLIB };
enum { SOURCE_VERSION, SOURCE_CODE };
enum { EXPORT_NAME, EXPORT_LOCATION, EXPORT_STAGES };
enum { LOCATION_FILE, LOCATION_LINE };
enum { STAGE_NAME, STAGE_LOCATION };
enum { FILE_PATH, FILE_CONTENT };

static inline bool is_given(const char *text)
{
    return text && *text;
}

/* Raises unless each library has code, and each pipeline an entry point in one of them. */
void ig_mtl1_check(ig_arena *arena, const ingot_mtl1 *executable);

#endif
