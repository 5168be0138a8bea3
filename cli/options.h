/* Parses the command line into one struct, which every command reads. */
#ifndef CLI_OPTIONS_H
#define CLI_OPTIONS_H

#include "picture.h"

typedef enum command {
    DEVICES,
    RUN,
    BENCH,
    TUNE,
    INSPECT,
    VERIFY,
    REPORT,
    COMPILE,
    METAL_PACK,
    COMPLETION,
    NO_COMMAND
} command;

typedef enum metal_platform { MACOS, IOS, IOS_SIMULATOR } metal_platform;

typedef struct text_list {
    size_t count;
    const char **items;
} text_list;

typedef struct optional_seed {
    bool is_given;
    uint64_t value;
} optional_seed;

typedef struct options {
    command command;
    text_list operands;
    const char *model; /* the first of them */
    bool help, version, verbose, json;

    const char *method;
    text_list data_files, inputs, shapes;
    picture_options picture;

    const char *device, *limits;
    text_list disabled;
    const char *cache_folder;
    bool no_cache;
    int threads;
    ingot_precision precision;
    text_list fp32_nodes;
    bool no_fusion, parametric;
    optional_seed seed;
    uint64_t max_iterations;

    const char *output, *labels;
    int top;

    int runs;
    bool profile;
    const char *trace;
    double seconds;

    text_list fetched, expected;
    double tolerance;

    const char *dump_folder, *html;
    bool dot;

    text_list targets, sources;
    const char *layout;
    metal_platform metal_platform;
    bool metallib, no_metallib;
    int debug_level;
} options;

/* Wrong usage is INGOT_INVALID_ARGUMENT. Call options_free whatever this returns. */
ingot_status options_parse(int argc, char **argv, options *parsed, ingot_error *error);
void options_free(options *parsed);
/* What --device, --limits and --disable take, each ending with null. A GPU may also have a number.
 */
extern const char *const device_kinds[], *const limit_names[], *const feature_names[];
const char *metal_platform_name(metal_platform platform);

/* "1x3x224x224", or the same with commas. */
bool parse_extents(const char *text, extents *shape);

#endif
