#include "options.h"

#include "text.h"

#include <ingot/package.h>

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FOR(command) (1U << (command))
#define FOR_MODELS (FOR(RUN) | FOR(BENCH) | FOR(TUNE) | FOR(INSPECT) | FOR(VERIFY) | FOR(COMPILE))
#define FOR_PACKING (FOR(COMPILE) | FOR(METAL_PACK))
#define FOR_ALL (FOR_MODELS | FOR(METAL_PACK) | FOR(DEVICES) | FOR(NO_COMMAND))
#define MAX_COUNT 1000000
#define DEFAULT_DEBUG_LEVEL 2

static const struct {
    const char *name, *operand, *summary;
} commands[] = {
    [DEVICES] = {"devices", "", "list the devices here, with their limits and features"},
    [RUN] = {"run", "MODEL", "run a model once, and summarise or save its outputs"},
    [BENCH] = {"bench", "MODEL", "time a model"},
    [TUNE] = {"tune", "MODEL", "search for a model's fastest kernels on a GPU, and keep them"},
    [INSPECT] = {"inspect", "MODEL", "show a model's inputs, outputs, kernels and memory"},
    [VERIFY] = {"verify", "[MODEL]",
                "check a device against the CPU, on a model or by a self-test"},
    [COMPILE] = {"compile", "MODEL", "write a model and its kernels into one .ingot package"},
    [METAL_PACK] = {"metal-pack", "SPV...", "turn SPIR-V modules into IREE's Metal executable"},
};

/* How an option's argument becomes a field. A parser returns false if the text will not do. */
typedef struct value_kind {
    bool (*parse)(const char *text, void *field);
    const char *expectation;
} value_kind;

static bool parse_flag(const char *text, void *field)
{
    (void)text;
    *(bool *)field = true;
    return true;
}

static bool parse_text(const char *text, void *field)
{
    *(const char **)field = text;
    return *text;
}

static bool parse_listed(const char *text, void *field)
{
    text_list *list = field;
    return parse_text(text, &list->items[list->count++]);
}

bool parse_extents(const char *text, extents *shape)
{
    *shape = (extents){0};
    while (isdigit((unsigned char)*text) && shape->rank < INGOT_MAX_RANK) {
        char *end = NULL;
        errno = 0;
        shape->sizes[shape->rank++] = strtoll(text, &end, 10);
        if (errno || !*end || !strchr("xX,", *end))
            return !errno && !*end;
        text = end + 1;
    }
    return false;
}

static bool parse_count(const char *text, void *field)
{
    extents number;
    if (!parse_extents(text, &number) || number.rank != 1 || number.sizes[0] > MAX_COUNT)
        return false;
    *(int *)field = (int)number.sizes[0];
    return number.sizes[0] > 0;
}

static bool parse_seed(const char *text, void *field)
{
    char *end = NULL;
    errno = 0;
    *(optional_seed *)field = (optional_seed){true, strtoull(text, &end, 10)};
    return isdigit((unsigned char)*text) && !*end && !errno;
}

static bool parse_size(const char *text, void *field)
{
    extents *size = field;
    return parse_extents(text, size) && size->rank <= 2 && size->sizes[0] &&
           size->sizes[size->rank - 1];
}

/* A decimal or a fraction such as 1/255. Returns the rest of the text, or null. */
static const char *parse_number(const char *text, double *number)
{
    char *end = NULL;
    *number = strtod(text, &end);
    if (end != text && *end == '/')
        *number /= strtod(end + 1, &end);
    return end != text && isfinite(*number) ? end : NULL;
}

static bool parse_scale(const char *text, void *field)
{
    const char *rest = parse_number(text, field);
    return rest && !*rest && *(double *)field != 0;
}

static bool parse_positive(const char *text, void *field)
{
    return parse_scale(text, field) && *(double *)field > 0;
}

static bool parse_channels(const char *text, void *field)
{
    channel_values *list = field;
    for (list->count = 0; list->count < MAX_CHANNELS; text++) {
        text = parse_number(text, &list->values[list->count++]);
        if (!text || *text != ',')
            return text && !*text;
    }
    return false;
}

static bool parse_divisors(const char *text, void *field)
{
    const channel_values *list = field;
    bool is_valid = parse_channels(text, field);
    for (int i = 0; i < list->count; i++)
        is_valid = is_valid && list->values[i] != 0;
    return is_valid;
}

static bool parse_precision(const char *text, void *field)
{
    const bool is_f16 = strcmp(text, "f16") == 0;
    *(ingot_precision *)field = is_f16 ? INGOT_PRECISION_F16 : INGOT_PRECISION_MODEL;
    return is_f16 || strcmp(text, "model") == 0;
}

const char *metal_platform_name(metal_platform platform)
{
    return platform == MACOS ? "macos" : platform == IOS ? "ios" : "ios-simulator";
}

static bool parse_platform(const char *text, void *field)
{
    metal_platform *platform = field;
    for (*platform = MACOS; *platform < IOS_SIMULATOR; ++*platform) {
        if (strcmp(text, metal_platform_name(*platform)) == 0)
            break;
    }
    return strcmp(text, metal_platform_name(*platform)) == 0;
}

static bool parse_level(const char *text, void *field)
{
    *(int *)field = text[0] - '0';
    return text[0] >= '0' && text[0] <= '3' && !text[1];
}

static const value_kind flag = {parse_flag, "nothing"};
static const value_kind text = {parse_text, "a name"};
static const value_kind listed = {parse_listed, "a value"};
static const value_kind count = {parse_count, "a whole number from 1 to a million"};
static const value_kind seed = {parse_seed, "a whole number from 0 to 2^64 - 1"};
static const value_kind size = {parse_size, "a size such as 256 or 480x640"};
static const value_kind scale = {parse_scale, "a number other than 0, such as 1/255"};
static const value_kind positive = {parse_positive, "a number above 0"};
static const value_kind channels = {parse_channels, "one to four numbers, with commas between"};
static const value_kind divisors = {parse_divisors, "one to four numbers other than 0"};
static const value_kind precision = {parse_precision, "'f16', or 'model' for the model's types"};
static const value_kind platform = {parse_platform, "macos, ios or ios-simulator"};
static const value_kind level = {parse_level, "0, 1, 2 or 3"};

typedef struct option_row {
    const char *name;
    char letter;
    const char *argument;
    const value_kind *kind;
    size_t offset;
    unsigned commands;
    const char *help;
} option_row;

#define AT(field) offsetof(options, field)
static const option_row rows[] = {
    {"input", 'i', "[NAME=]FILE", &listed, AT(inputs), FOR_MODELS,
     "an input (.npy, ONNX .pb, PNG, JPEG), by name or in order"},
    {"shape", 0, "[NAME=]1x3x8x8", &listed, AT(shapes), FOR_MODELS,
     "a free shape, where no file gives it"},
    {"method", 0, "NAME", &text, AT(method), FOR_MODELS,
     "a .pte program's method; by default, forward"},
    {"data", 0, "FILE.ptd", &listed, AT(data_files), FOR_MODELS,
     "a .pte program's weights, where they are not beside it"},
    {"output", 'o', "PATH", &text, AT(output), FOR(RUN) | FOR(VERIFY) | FOR_PACKING,
     "the file to write, or else a folder for each output's NAME.npy"},
    {"fetch", 0, "NAME", &listed, AT(fetched), FOR(RUN) | FOR(VERIFY),
     "make this tensor, or this node's result, an output too"},
    {"expect", 0, "[NAME=]FILE", &listed, AT(expected), FOR(VERIFY),
     "what an output should be (.npy, ONNX .pb), by name or in order"},
    {"tolerance", 0, "X", &positive, AT(tolerance), FOR(VERIFY),
     "the relative error to allow; by default 1e-4, or 1e-2 in f16"},
    {"top", 0, "K", &count, AT(top), FOR(RUN), "print the first output's K best classes"},
    {"labels", 0, "FILE", &text, AT(labels), FOR(RUN), "the classes' names, one on each line"},
    {"runs", 0, "N", &count, AT(runs), FOR(BENCH) | FOR(VERIFY),
     "runs to time (by default, two seconds' worth) or to compare (1)"},
    {"profile", 0, NULL, &flag, AT(profile), FOR(BENCH),
     "also time each kernel, against the device's limits"},
    {"trace", 0, "FILE.json", &text, AT(trace), FOR(BENCH),
     "profile, and write a trace that Perfetto opens"},
    {"seconds", 0, "N", &positive, AT(seconds), FOR(TUNE), "how long to search; by default, 60"},
    {"dot", 0, NULL, &flag, AT(dot), FOR(INSPECT), "print the kernels as a Graphviz graph"},
    {"dump", 0, "DIR", &text, AT(dump_folder), FOR(INSPECT) | FOR_PACKING,
     "write each kernel's IR and code"},
    {"target", 0, "LIST", &listed, AT(targets), FOR(COMPILE),
     "vulkan,opencl,metal (the default), or profiles; -d adds a device here"},
    {"metal-platform", 0, "OS", &platform, AT(metal_platform), FOR_PACKING,
     "macos (the default), ios or ios-simulator"},
    {"metallib", 0, NULL, &flag, AT(metallib), FOR_PACKING,
     "compile MSL with xcrun; the default if that is on the PATH"},
    {"no-metallib", 0, NULL, &flag, AT(no_metallib), FOR_PACKING, "embed MSL source instead"},
    {"debug-level", 0, "0..3", &level, AT(debug_level), FOR_PACKING,
     "1 keeps names, 2 (the default) source beside a metallib, 3 everything"},
    {"layout", 0, "FILE.json", &text, AT(layout), FOR(METAL_PACK),
     "constant counts and read-only flags, instead of reflection's"},
    {"source", 0, "FILE", &listed, AT(sources), FOR(METAL_PACK), "embed this source file"},
    {"device", 'd', "DEVICE", &text, AT(device), FOR_MODELS,
     "auto (the default), cpu, metal, vulkan, opencl, or an id from 'ingot devices'"},
    {"precision", 0, "f16", &precision, AT(precision), FOR_MODELS,
     "store floats as float16 and use matrix units"},
    {"fp32", 0, "NODE", &listed, AT(fp32_nodes), FOR_MODELS,
     "but keep this node, or each of this operator, in float32"},
    {"seed", 0, "N", &seed, AT(seed), FOR_MODELS & ~FOR(COMPILE),
     "make the model's random operators repeatable"},
    {"threads", 0, "N", &count, AT(threads), FOR_MODELS, "CPU threads; by default, every core"},
    {"limits", 0, "phone", &text, AT(limits), FOR_MODELS, "hold a GPU to a low-end phone's limits"},
    {"cache", 0, "DIR", &text, AT(cache_folder), FOR_MODELS,
     "keep compiled kernels here, not in the user's cache folder"},
    {"no-cache", 0, NULL, &flag, AT(no_cache), FOR_MODELS,
     "neither read nor keep compiled kernels"},
    {"no-fusion", 0, NULL, &flag, AT(no_fusion), FOR_MODELS, "one kernel for each primitive"},
    {"parametric", 0, NULL, &flag, AT(parametric), FOR_MODELS,
     "kernels that take their extents as parameters"},
    {"resize", 0, "N|HxW", &size, AT(picture.resize), FOR_MODELS,
     "resize pictures: the shorter side, or both"},
    {"crop", 0, "N|HxW", &size, AT(picture.crop), FOR_MODELS, "then keep their centre"},
    {"scale", 0, "X", &scale, AT(picture.scale), FOR_MODELS,
     "multiply their values, 0 to 255; by default 1/255 for floats"},
    {"mean", 0, "R,G,B", &channels, AT(picture.mean), FOR_MODELS, "then subtract this"},
    {"std", 0, "R,G,B", &divisors, AT(picture.std), FOR_MODELS, "then divide by this"},
    {"imagenet", 0, NULL, &flag, AT(picture.imagenet), FOR_MODELS,
     "ImageNet's usual resize, crop, mean and std"},
    {"json", 0, NULL, &flag, AT(json), FOR_ALL, "report in JSON"},
    {"verbose", 'v', NULL, &flag, AT(verbose), FOR_ALL, "trace the compiler on standard error"},
    {"help", 'h', NULL, &flag, AT(help), FOR_ALL, "show this help"},
    {"version", 0, NULL, &flag, AT(version), FOR_ALL, "show the version"},
};

/* What getopt_long returns for a row: its letter, or a number past all letters. */
static int code_of(size_t row)
{
    return rows[row].letter ? rows[row].letter : 256 + (int)row;
}

static const option_row *row_of(int code)
{
    for (size_t row = 0; row < COUNT_OF(rows); row++) {
        if (code_of(row) == code)
            return &rows[row];
    }
    return NULL;
}

typedef struct getopt_tables {
    struct option names[COUNT_OF(rows) + 1];
    char letters[2 * COUNT_OF(rows) + 3];
} getopt_tables;

static getopt_tables make_getopt_tables(void)
{
    /* "-" returns operands in their place, and ":" leaves the messages to us. */
    getopt_tables tables = {.letters = "-:"};
    char *letter = tables.letters + strlen(tables.letters);
    for (size_t row = 0; row < COUNT_OF(rows); row++) {
        const int has_argument = rows[row].argument ? required_argument : no_argument;
        tables.names[row] = (struct option){rows[row].name, has_argument, NULL, code_of(row)};
        if (rows[row].letter)
            *letter++ = rows[row].letter;
        if (rows[row].letter && rows[row].argument)
            *letter++ = ':';
    }
    return tables;
}

static ingot_status take_operand(const char *operand, options *parsed, ingot_error *error)
{
    if (parsed->command == NO_COMMAND && strcmp(operand, "help") == 0) {
        parsed->help = true;
    } else if (parsed->command == NO_COMMAND) {
        for (command each = 0; each < NO_COMMAND; each++) {
            if (strcmp(operand, commands[each].name) == 0)
                parsed->command = each;
        }
        if (parsed->command == NO_COMMAND)
            return FAIL(error, INGOT_INVALID_ARGUMENT, "there is no command '%s'", operand);
    } else if (parsed->command == METAL_PACK ||
               (*commands[parsed->command].operand && !parsed->model)) {
        parsed->operands.items[parsed->operands.count++] = operand;
        parsed->model = parsed->operands.items[0];
    } else {
        return FAIL(error, INGOT_INVALID_ARGUMENT, "unexpected argument '%s'%s", operand,
                    parsed->model ? "; an input goes after -i" : "");
    }
    return INGOT_OK;
}

static ingot_status refuse_option(const char *word, ingot_error *error)
{
    const option_row *row = row_of(optopt);
    if (row)
        return FAIL(error, INGOT_INVALID_ARGUMENT, "--%s takes %s", row->name,
                    row->argument ? row->argument : "no value");
    if (optopt)
        return FAIL(error, INGOT_INVALID_ARGUMENT, "unknown option '-%c'", optopt);
    return FAIL(error, INGOT_INVALID_ARGUMENT, "unknown option '%s'", word);
}

static ingot_status check_combination(const options *parsed, const bool *is_given,
                                      ingot_error *error)
{
    if (parsed->help || parsed->version)
        return INGOT_OK;
    if (parsed->command == NO_COMMAND)
        return FAIL(error, INGOT_INVALID_ARGUMENT, "give a command");
    const char *name = commands[parsed->command].name;
    for (size_t row = 0; row < COUNT_OF(rows); row++) {
        if (is_given[row] && !(rows[row].commands & FOR(parsed->command)))
            return FAIL(error, INGOT_INVALID_ARGUMENT, "'%s' has no option --%s", name,
                        rows[row].name);
    }
    /* The self-test has a model and settings of its own. */
    const bool wants_model = parsed->command != VERIFY || parsed->inputs.count ||
                             parsed->shapes.count || parsed->fetched.count ||
                             parsed->expected.count || parsed->fp32_nodes.count || parsed->method ||
                             parsed->data_files.count || parsed->precision || parsed->no_fusion ||
                             parsed->parametric;
    if (*commands[parsed->command].operand && wants_model && !parsed->model)
        return FAIL(error, INGOT_INVALID_ARGUMENT, "'%s' needs a %s file", name,
                    parsed->command == METAL_PACK ? "SPIR-V" : "model");
    if ((FOR(parsed->command) & FOR_PACKING) && !parsed->output)
        return FAIL(error, INGOT_INVALID_ARGUMENT, "'%s' needs -o and the file to write", name);
    if (parsed->metallib && parsed->no_metallib)
        return FAIL(error, INGOT_INVALID_ARGUMENT, "choose one of --metallib and --no-metallib");
    if (parsed->command == COMPILE && parsed->limits && !parsed->device)
        return FAIL(error, INGOT_INVALID_ARGUMENT, "--limits needs -d; a profile has its own");
    if (parsed->dot && parsed->json)
        return FAIL(error, INGOT_INVALID_ARGUMENT, "choose one of --dot and --json");
    return INGOT_OK;
}

static text_list *list_of(options *parsed, const option_row *row)
{
    return (void *)((char *)parsed + row->offset);
}

/* One set of steps serves every picture, so a second value would replace the first for all. */
static bool is_picture_step(const option_row *row)
{
    return row->argument && row->offset >= AT(picture) &&
           row->offset < AT(picture) + sizeof(picture_options);
}

ingot_status options_parse(int argc, char **argv, options *parsed, ingot_error *error)
{
    *parsed = (options){.command = NO_COMMAND, .debug_level = DEFAULT_DEBUG_LEVEL};
    parsed->operands.items = allocate_zeroed((size_t)argc, sizeof(char *));
    for (const option_row *row = rows; row < rows + COUNT_OF(rows); row++) {
        if (row->kind == &listed)
            list_of(parsed, row)->items = allocate_zeroed((size_t)argc, sizeof(char *));
    }
    const getopt_tables tables = make_getopt_tables();
    bool is_given[COUNT_OF(rows)] = {false};
    for (int code; (code = getopt_long(argc, argv, tables.letters, tables.names, NULL)) != -1;) {
        const option_row *row = row_of(code);
        if (code == 1)
            TRY(take_operand(optarg, parsed, error));
        else if (!row)
            return refuse_option(argv[optind - 1], error);
        else if (is_given[row - rows] && is_picture_step(row))
            return FAIL(error, INGOT_INVALID_ARGUMENT,
                        "--%s is given twice, but one value serves every picture", row->name);
        else if (!row->kind->parse(optarg, (char *)parsed + row->offset))
            return FAIL(error, INGOT_INVALID_ARGUMENT, "--%s takes %s, not '%s'", row->name,
                        row->kind->expectation, optarg);
        else
            is_given[row - rows] = true;
    }
    for (int i = optind; i < argc; i++)
        TRY(take_operand(argv[i], parsed, error));
    return check_combination(parsed, is_given, error);
}

void options_free(options *parsed)
{
    free(parsed->operands.items);
    for (const option_row *row = rows; row < rows + COUNT_OF(rows); row++) {
        if (row->kind == &listed)
            free(list_of(parsed, row)->items);
    }
}

void print_usage_error(command topic, const char *message)
{
    if (topic == NO_COMMAND)
        print_notice("%s (see 'ingot --help')", message);
    else
        print_notice("%s (see 'ingot %s --help')", message, commands[topic].name);
}

static void print_profiles(void)
{
    puts("\nProfiles; the first of each kind is what the kind's name means:");
    const ingot_profile_info *profile = NULL;
    for (size_t i = 0; (profile = ingot_package_profile(i)); i++)
        printf("  %-13s %-7s %s\n", profile->name, profile->kind, profile->description);
}

void print_help(command topic)
{
    if (topic == NO_COMMAND) {
        puts("Usage: ingot COMMAND [OPTION]...\nRuns neural networks on a GPU or the CPU.\n");
        for (size_t i = 0; i < COUNT_OF(commands); i++)
            printf("  %-10s %-7s %s\n", commands[i].name, commands[i].operand, commands[i].summary);
        puts("\n'ingot COMMAND --help' lists a command's options. All of them take:\n");
    } else {
        printf("Usage: ingot %s [OPTION]... %s\n  %s\n\n", commands[topic].name,
               commands[topic].operand, commands[topic].summary);
    }
    for (const option_row *row = rows; row < rows + COUNT_OF(rows); row++) {
        if (!(row->commands & FOR(topic)))
            continue;
        const char letter[] = {'-', row->letter, ',', '\0'};
        printf("  %3s --%s %-*s %s\n", row->letter ? letter : "", row->name,
               20 - (int)strlen(row->name), row->argument ? row->argument : "", row->help);
    }
    if (topic == COMPILE)
        print_profiles();
    puts(
        "\nExit status: 0 success; 1 a bad model or input, or a failed comparison; 2 wrong usage;\n"
        "3 a device failure.");
}
