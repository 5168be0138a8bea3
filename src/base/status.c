#include "base/status.h"

#include <stdio.h>
#include <string.h>

/* Messages quote names from models, which must not be able to drive a terminal. */
static void format_line(char *text, size_t size, const char *format, va_list args)
{
    vsnprintf(text, size, format, args);
    for (char *c = text; *c; c++) {
        if ((unsigned char)*c < ' ' || *c == 0x7f)
            *c = *c == '\n' ? ' ' : '?';
    }
}

void ig_set_error_v(ingot_error *error, ingot_status status, const char *format, va_list args)
{
    if (!error)
        return;
    char text[sizeof error->message]; /* the arguments may point into the old message */
    format_line(text, sizeof text, format, args);
    memcpy(error->message, text, strlen(text) + 1);
    error->status = status;
}

void ig_set_error(ingot_error *error, ingot_status status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    ig_set_error_v(error, status, format, args);
    va_end(args);
}

void ig_error_context(ingot_error *error, const char *format, ...)
{
    if (!error)
        return;
    char context[sizeof error->message / 2];
    va_list args;
    va_start(args, format);
    vsnprintf(context, sizeof context, format, args);
    va_end(args);
    ig_set_error(error, error->status, "%s: %s", context, error->message);
}

void ig_log(const ig_logger *logger, ingot_log_level level, const char *format, ...)
{
    if (!logger || !logger->function)
        return;
    char text[1024];
    va_list args;
    va_start(args, format);
    format_line(text, sizeof text, format, args);
    va_end(args);
    logger->function(logger->context, level, text);
}
