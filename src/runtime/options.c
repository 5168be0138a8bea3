/* The library's version, and option structs of any version. */
#include <string.h>

#include "runtime/objects.h"

const char *ingot_version(void)
{
    return INGOT_VERSION;
}

ingot_status ig_read_options(void *options, size_t size, const void *given, ingot_error *error)
{
    enum { LARGEST_PLAUSIBLE = 4096 };
    memset(options, 0, size);
    if (!given)
        return INGOT_OK;
    size_t given_size = *(const size_t *)given;
    if (given_size < sizeof given_size || given_size > LARGEST_PLAUSIBLE)
        return ig_fail(error, INGOT_INVALID_ARGUMENT,
                       "the options' `size` is %zu; set it to the size of the struct", given_size);
    for (size_t at = size; at < given_size; at++) {
        if (((const char *)given)[at] != 0)
            return ig_fail(error, INGOT_UNSUPPORTED,
                           "an option is set that Ingot " INGOT_VERSION " does not have");
    }
    memcpy(options, given, given_size < size ? given_size : size);
    return INGOT_OK;
}

ingot_status ig_read_compile_options(ingot_compile_options *options,
                                     const ingot_compile_options *given, ingot_error *error)
{
    const uint32_t flags = INGOT_COMPILE_NO_FUSION | INGOT_COMPILE_PARAMETRIC |
                           INGOT_COMPILE_POISON | INGOT_COMPILE_NO_SHARED_TILES |
                           INGOT_COMPILE_NO_SPLIT_SUMS;
    IG_TRY(ig_read_options(options, sizeof *options, given, error));
    options->size = sizeof *options;
    for (size_t i = 0; i < options->fp32_node_count; i++)
        IG_REQUIRE(options->fp32_nodes && options->fp32_nodes[i], error);
    if ((unsigned)options->precision > INGOT_PRECISION_F16 || (options->flags & ~flags))
        return ig_fail(error, INGOT_INVALID_ARGUMENT,
                       "unknown compile options: precision %d, flags %#" PRIx32,
                       (int)options->precision, options->flags);
    return INGOT_OK;
}
