#include "option_table.h"

#include "text.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MAX_COUNT 1000000

const command_row command_table[NO_COMMAND] = {
    [DEVICES] = {.name = "devices",
                 .operand = "",
                 .summary = "list this machine's devices, with their limits and features",
                 .examples = {"", "--json"}},
    [RUN] = {.name = "run",
             .operand = "MODEL",
             .summary = "run a model once, and summarise or save its outputs",
             .examples = {"model.onnx -i input.npy -o output.npy",
                          "bert.onnx -i input_ids=ids.npy -i attention_mask=mask.npy -o results",
                          "resnet50.onnx -i cat.jpg --imagenet --top 5 --labels imagenet.txt"}},
    [BENCH] = {.name = "bench",
               .operand = "MODEL",
               .summary = "time a model, or each of its kernels",
               .examples = {"model.onnx --precision f16",
                            "bert.onnx --shape input_ids=1x128 --profile"}},
    [TUNE] = {.name = "tune",
              .operand = "MODEL",
              .summary = "search for a model's fastest kernels on a GPU, and keep them",
              .examples = {"model.onnx --precision f16 --seconds 120"}},
    [INSPECT] = {.name = "inspect",
                 .operand = "MODEL",
                 .summary = "show a model's inputs, outputs, kernels and memory",
                 .examples = {"model.onnx", "bert.onnx --shape input_ids=1x128 --dump kernels"}},
    [VERIFY] = {.name = "verify",
                .operand = "[MODEL]",
                .summary = "check a device against the CPU, on a model or by a self-test",
                .examples = {"model.onnx -i input.npy --expect output.npy", "-d vulkan"}},
    [REPORT] = {.name = "report",
                .operand = "",
                .summary = "test and time each device, and print a report to paste into a bug",
                .examples = {"", "-d vulkan --disable matrices"}},
    [COMPILE] = {.name = "compile",
                 .operand = "MODEL",
                 .summary = "write a model and its kernels into one .ingot package",
                 .examples = {"model.onnx -o model.ingot",
                              "bert.onnx --shape input_ids=1x128 --target vulkan -o bert.ingot"}},
    [METAL_PACK] = {.name = "metal-pack",
                    .operand = "SPV...",
                    .summary = "turn SPIR-V modules into IREE's Metal executable",
                    .examples = {"add.spv matmul.spv -o kernels.mtl1"}},
    [COMPLETION] = {.name = "completion",
                    .operand = "SHELL",
                    .summary = "print a script that completes commands in bash, zsh or fish",
                    .examples = {"bash >~/.local/share/bash-completion/completions/ingot",
                                 "fish >~/.config/fish/completions/ingot.fish"}},
};

/* ---- Values ---- */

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
    const bool is_f16 = strcmp(text, "f16") == 0 || strcmp(text, "fp16") == 0;
    *(ingot_precision *)field = is_f16 ? INGOT_PRECISION_F16 : INGOT_PRECISION_MODEL;
    return is_f16 || strcmp(text, "model") == 0;
}

const char *const device_kinds[] = {"auto", "cpu", "cuda", "metal", "vulkan", "opencl", NULL};
const char *const limit_names[] = {"phone",     "nvidia-h100", "amd-rdna3", "intel-xe", "intel-xe2",
                                   "adreno",    "mali",        "apple7",    "apple6",   "cuda-sm75",
                                   "cuda-sm80", "cuda-sm90",   NULL};
const char *const feature_names[] = {
    "overlap",       "float-controls", "float16", "narrow-stores", "subgroups",
    "matrices",      "async-copy",     "tf32",    "warpgroups",    "int8-dot",
    "int8-matrices", "polling",        "probe",   "fallback",      NULL};
static const char *const precisions[] = {"model", "f16", "fp16", NULL};
static const char *const platforms[] = {
    [MACOS] = "macos", [IOS] = "ios", [IOS_SIMULATOR] = "ios-simulator", NULL};

const char *metal_platform_name(metal_platform platform)
{
    return platforms[platform];
}

static bool parse_platform(const char *text, void *field)
{
    for (metal_platform each = MACOS; platforms[each]; each++) {
        if (strcmp(text, platforms[each]) == 0) {
            *(metal_platform *)field = each;
            return true;
        }
    }
    return false;
}

static bool parse_iterations(const char *text, void *field)
{
    optional_seed number = {0};
    bool is_parsed = parse_seed(text, &number);
    *(uint64_t *)field = number.value;
    return is_parsed && number.value > 0;
}

static bool parse_level(const char *text, void *field)
{
    *(int *)field = text[0] - '0';
    return text[0] >= '0' && text[0] <= '3' && !text[1];
}

static const value_kind flag = {.parse = parse_flag, .expectation = "nothing"};
static const value_kind text = {.parse = parse_text, .expectation = "a name"};
static const value_kind listed = {.parse = parse_listed, .expectation = "a value", .is_list = true};
static const value_kind count = {.parse = parse_count,
                                 .expectation = "a whole number from 1 to a million"};
static const value_kind seed = {.parse = parse_seed,
                                .expectation = "a whole number from 0 to 2^64 - 1"};
static const value_kind iterations = {.parse = parse_iterations,
                                      .expectation = "a whole number from 1 to 2^64 - 1"};
static const value_kind size = {.parse = parse_size,
                                .expectation = "a size such as 256 or 480x640"};
static const value_kind scale = {.parse = parse_scale,
                                 .expectation = "a number other than 0, such as 1/255"};
static const value_kind positive = {.parse = parse_positive, .expectation = "a number above 0"};
static const value_kind channels = {.parse = parse_channels,
                                    .expectation = "one to four numbers, with commas between"};
static const value_kind divisors = {.parse = parse_divisors,
                                    .expectation = "one to four numbers other than 0"};
static const value_kind precision = {.parse = parse_precision,
                                     .expectation = "'f16', or 'model' for the model's types",
                                     .words = precisions};
static const value_kind platform = {
    .parse = parse_platform, .expectation = "macos, ios or ios-simulator", .words = platforms};
static const value_kind level = {.parse = parse_level, .expectation = "0, 1, 2 or 3"};

/* ---- Options ---- */

#define AT(field) offsetof(options, field)
static const option_row rows[] = {
    {"input", 'i', "[NAME=]FILE", &listed, AT(inputs), FOR_MODELS, GROUP_INPUTS,
     "an input (.npy, ONNX .pb, PNG, JPEG), by name or in order"},
    {"shape", 0, "[NAME=]1x3x8x8", &listed, AT(shapes), FOR_MODELS, GROUP_INPUTS,
     "the shape of a dynamic input that has no file"},
    {"seed", 0, "N", &seed, AT(seed), FOR_MODELS & ~FOR(COMPILE), GROUP_INPUTS,
     "make the model's random operators repeatable"},

    {"output", 'o', "PATH", &text, AT(output), FOR(RUN) | FOR(VERIFY) | FOR_PACKING, GROUP_RESULTS,
     "the file to write; outputs go to FILE.npy, or to a folder as NAME.npy"},
    {"fetch", 0, "NAME", &listed, AT(fetched), FOR(RUN) | FOR(VERIFY), GROUP_RESULTS,
     "make this tensor, or this node's result, an output too"},
    {"top", 0, "K", &count, AT(top), FOR(RUN), GROUP_RESULTS,
     "print the first output's K best classes"},
    {"labels", 0, "FILE", &text, AT(labels), FOR(RUN), GROUP_RESULTS,
     "the classes' names, one on each line; by default, the model's own"},
    {"dot", 0, NULL, &flag, AT(dot), FOR(INSPECT), GROUP_RESULTS,
     "print the kernels as a Graphviz graph"},
    {"html", 0, "FILE.html", &text, AT(html), FOR(INSPECT) | FOR(BENCH), GROUP_RESULTS,
     "also write a page with the fused graph, and each kernel's cost and code"},
    {"dump", 0, "DIR", &text, AT(dump_folder), FOR(INSPECT) | FOR_PACKING, GROUP_RESULTS,
     "write each kernel's IR and code"},

    {"expect", 0, "[NAME=]FILE", &listed, AT(expected), FOR(VERIFY), GROUP_MEASURING,
     "what an output should be (.npy, ONNX .pb), by name or in order"},
    {"tolerance", 0, "X", &positive, AT(tolerance), FOR(VERIFY), GROUP_MEASURING,
     "the relative error to allow (default: 1e-4, or 1e-2 in f16)"},
    {"runs", 0, "N", &count, AT(runs), FOR(BENCH) | FOR(VERIFY), GROUP_MEASURING,
     "runs to time (default: two seconds' worth) or to compare (1)"},
    {"profile", 0, NULL, &flag, AT(profile), FOR(BENCH), GROUP_MEASURING,
     "also time each kernel, against the device's peak rates"},
    {"trace", 0, "FILE.json", &text, AT(trace), FOR(BENCH), GROUP_MEASURING,
     "profile, and write a trace that Perfetto opens"},
    {"seconds", 0, "N", &positive, AT(seconds), FOR(TUNE), GROUP_MEASURING,
     "how long to search (default: 60)"},

    {"target", 0, "LIST", &listed, AT(targets), FOR(COMPILE), GROUP_PACKAGING,
     "vulkan,opencl,metal (the default), or profiles; -d adds a local device"},
    {"metal-platform", 0, "OS", &platform, AT(metal_platform), FOR_PACKING, GROUP_PACKAGING,
     "macos (the default), ios or ios-simulator"},
    {"metallib", 0, NULL, &flag, AT(metallib), FOR_PACKING, GROUP_PACKAGING,
     "compile MSL with xcrun; the default if xcrun is on the PATH"},
    {"no-metallib", 0, NULL, &flag, AT(no_metallib), FOR_PACKING, GROUP_PACKAGING,
     "embed MSL source instead"},
    {"debug-level", 0, "0..3", &level, AT(debug_level), FOR_PACKING, GROUP_PACKAGING,
     "1 keeps names, 2 (the default) source beside a metallib, 3 everything"},
    {"layout", 0, "FILE.json", &text, AT(layout), FOR(METAL_PACK), GROUP_PACKAGING,
     "take constant counts and read-only flags from here, not from reflection"},
    {"source", 0, "FILE", &listed, AT(sources), FOR(METAL_PACK), GROUP_PACKAGING,
     "embed this source file"},

    {"device", 'd', "DEVICE", &text, AT(device), FOR_DEVICES, GROUP_DEVICE,
     "auto (the default), cpu, cuda, metal, vulkan, opencl, or an id from 'ingot devices'"},
    {"precision", 0, "f16", &precision, AT(precision), FOR_MODELS, GROUP_DEVICE,
     "store floats as float16 and use tensor cores; also spelt fp16"},
    {"fp32", 0, "NODE", &listed, AT(fp32_nodes), FOR_MODELS, GROUP_DEVICE,
     "keep this node, or every node of this operator, in float32"},
    {"threads", 0, "N", &count, AT(threads), FOR_DEVICES, GROUP_DEVICE,
     "CPU threads (default: every core)"},
    {"limits", 0, "NAME", &text, AT(limits), FOR_DEVICES, GROUP_DEVICE,
     "hold a GPU to another's: phone, or a profile such as adreno or cuda-sm80"},
    {"disable", 0, "LIST", &listed, AT(disabled), FOR_DEVICES, GROUP_DEVICE,
     "turn off a GPU's optional features, as 'ingot devices' names them"},

    {"resize", 0, "N|HxW", &size, AT(picture.resize), FOR_MODELS, GROUP_PICTURES,
     "resize the shorter side to N, or both sides"},
    {"crop", 0, "N|HxW", &size, AT(picture.crop), FOR_MODELS, GROUP_PICTURES, "keep the centre"},
    {"scale", 0, "X", &scale, AT(picture.scale), FOR_MODELS, GROUP_PICTURES,
     "multiply the values, 0 to 255, by X (default: 1/255 for floats)"},
    {"mean", 0, "R,G,B", &channels, AT(picture.mean), FOR_MODELS, GROUP_PICTURES, "subtract this"},
    {"std", 0, "R,G,B", &divisors, AT(picture.std), FOR_MODELS, GROUP_PICTURES, "divide by this"},
    {"imagenet", 0, NULL, &flag, AT(picture.imagenet), FOR_MODELS, GROUP_PICTURES,
     "use ImageNet's usual resize, crop, mean and std"},

    {"method", 0, "NAME", &text, AT(method), FOR_MODELS, GROUP_METHODS,
     "the method or signature to load"},
    {"data", 0, "FILE.ptd", &listed, AT(data_files), FOR_MODELS, GROUP_METHODS,
     "a .pte program's weights, if they are not beside it"},

    {"cache", 0, "DIR", &text, AT(cache_folder), FOR_MODELS, GROUP_COMPILER,
     "keep compiled kernels here, not in the user's cache folder"},
    {"no-cache", 0, NULL, &flag, AT(no_cache), FOR_MODELS, GROUP_COMPILER,
     "do not use the disk cache of compiled kernels"},
    {"no-fusion", 0, NULL, &flag, AT(no_fusion), FOR_MODELS, GROUP_COMPILER,
     "make one kernel for each primitive"},
    {"parametric", 0, NULL, &flag, AT(parametric), FOR_MODELS, GROUP_COMPILER,
     "make kernels that take their sizes as parameters"},
    {"max-iterations", 0, "N", &iterations, AT(max_iterations), FOR_MODELS, GROUP_COMPILER,
     "the limit for a loop with no trip count; 100000 by default"},

    {"json", 0, NULL, &flag, AT(json), FOR_ALL, GROUP_GENERAL, "report in JSON"},
    {"verbose", 'v', NULL, &flag, AT(verbose), FOR_ALL, GROUP_GENERAL,
     "trace the compiler on standard error"},
    {"help", 'h', NULL, &flag, AT(help), FOR_ALL, GROUP_GENERAL, "show this help"},
    {"version", 0, NULL, &flag, AT(version), FOR_ALL, GROUP_GENERAL, "show the version"},
};
_Static_assert(COUNT_OF(rows) == OPTION_COUNT, "OPTION_COUNT must count the rows");
const option_row *const option_table = rows;
