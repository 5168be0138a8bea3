/* Errors as return values, and the log. Code that owns files or device objects reports this way;
 * code that owns only arena memory raises instead (see arena.h). */
#ifndef IG_BASE_STATUS_H
#define IG_BASE_STATUS_H

#include <inttypes.h>
#include <stdarg.h>

#include "ingot/ingot.h"

#if defined(__MINGW32__) && !defined(__clang__)
/* To this compiler, "printf" means Microsoft's, but the one that is linked is standard. */
#define IG_PRINTF(string, first) __attribute__((format(gnu_printf, string, first)))
#else
#define IG_PRINTF(string, first) __attribute__((format(printf, string, first)))
#endif
#define IG_MUST_CHECK __attribute__((warn_unused_result))
#define IG_COUNT(array) (sizeof(array) / sizeof *(array))

#define IG_TRY(call)                       \
    do {                                   \
        ingot_status try_status_ = (call); \
        if (try_status_ != INGOT_OK)       \
            return try_status_;            \
    } while (0)

/* `error` may be null in all of these. */
void ig_set_error(ingot_error *error, ingot_status status, const char *format, ...) IG_PRINTF(3, 4);
void ig_set_error_v(ingot_error *error, ingot_status status, const char *format, va_list args);
/* Puts "CONTEXT: " before the message. */
void ig_error_context(ingot_error *error, const char *format, ...) IG_PRINTF(2, 3);

/* Sets the error and yields `status`. A macro, so that static analysis sees the value. */
#define ig_fail(error, status, ...) (ig_set_error(error, status, __VA_ARGS__), (status))
#define ig_out_of_memory(error) ig_fail(error, INGOT_OUT_OF_MEMORY, "out of host memory")

typedef struct ig_logger {
    ingot_log_fn function;
    void *context;
} ig_logger;

void ig_log(const ig_logger *logger, ingot_log_level level, const char *format, ...)
    IG_PRINTF(3, 4);

#endif
