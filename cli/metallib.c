#include "metallib.h"

#include "text.h"
#include "tool.h"

#include <stdlib.h>
#include <string.h>

static const struct {
    const char *sdk, *language, *oldest_system;
} platforms[] = {
    [MACOS] = {"macosx", "-std=macos-metal2.4", "-mmacosx-version-min=12.0"},
    [IOS] = {"iphoneos", "-std=ios-metal2.4", "-mios-version-min=15.0"},
    [IOS_SIMULATOR] = {"iphonesimulator", "-std=ios-metal2.4", "-mios-simulator-version-min=15.0"},
};

ingot_status wants_metallib(const options *given, bool *is_wanted, ingot_error *error)
{
    *is_wanted = !given->no_metallib && tool_exists("xcrun");
    if (!*is_wanted && given->metallib)
        return FAIL(error, INGOT_UNSUPPORTED,
                    "--metallib needs Xcode's xcrun, which is not on the PATH");
    if (!*is_wanted && !given->no_metallib)
        print_notice("xcrun is not on the PATH, so Metal source is embedded, not a metallib");
    return INGOT_OK;
}

ingot_status compile_metallib(metal_platform platform, msl_author author, const char *source,
                              file_contents *metallib, ingot_error *error)
{
    const char *sdk = platforms[platform].sdk;
    const char *compile[] = {"xcrun", "-sdk", sdk, "metal", "-c", INPUT_FILE, "-o", OUTPUT_FILE,
                             /* IREE's kernels take none of the options that follow. */
                             author == BY_INGOT ? "-fno-fast-math" : NULL,
                             platforms[platform].language, platforms[platform].oldest_system, NULL};
    const char *link[] = {"xcrun", "-sdk", sdk, "metallib", INPUT_FILE, "-o", OUTPUT_FILE, NULL};
    file_contents air = {0};
    *metallib = (file_contents){0};
    ingot_status status = tool_run(compile, "kernels.metal", (bytes){source, strlen(source)},
                                   "kernels.air", &air, error);
    if (status == INGOT_OK)
        status = tool_run(link, "kernels.air", (bytes){air.data, air.size}, "kernels.metallib",
                          metallib, error);
    free(air.data);
    if (status != INGOT_OK)
        set_error(error, status, "cannot make a metallib: %s (--no-metallib embeds source instead)",
                  error->message);
    return status;
}
