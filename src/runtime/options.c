/* Versions, of the library and of option structs. */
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
