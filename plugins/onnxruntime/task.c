#include "task.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_MESSAGE = 2200 };

typedef struct task_block {
    struct task_block *next;
    max_align_t data[];
} task_block;

void task_fail(task *t, OrtErrorCode code, const char *format, ...)
{
    if (t->status)
        return;
    char message[MAX_MESSAGE] = "Ingot: ";
    size_t length = strlen(message);
    va_list args;
    va_start(args, format);
    vsnprintf(message + length, sizeof message - length, format, args);
    va_end(args);
    t->status = t->api->CreateStatus(code, message);
}

/* After ORT_EP_FAIL, a Python session moves to the CPU provider for good and runs again. That is
 * the right answer to a limit of Ingot's or a lost GPU, but not to a bad input. */
void task_fail_with(task *t, const ingot_error *error)
{
    bool is_callers = error->status == INGOT_INVALID_ARGUMENT ||
                      error->status == INGOT_INVALID_INPUT || error->status == INGOT_INVALID_MODEL;
    task_fail(t, is_callers ? ORT_INVALID_ARGUMENT : ORT_EP_FAIL, "%s", error->message);
}

void *task_alloc(task *t, size_t count, size_t size)
{
    if (t->status)
        return NULL;
    bool fits = count <= (SIZE_MAX - sizeof(task_block)) / size;
    task_block *block = task_check_memory(t, fits ? calloc(1, sizeof *block + count * size) : NULL);
    if (!block)
        return NULL;
    block->next = t->blocks;
    t->blocks = block;
    return block->data;
}

OrtStatus *task_end(task *t)
{
    while (t->blocks) {
        task_block *block = t->blocks;
        t->blocks = block->next;
        free(block);
    }
    return t->status;
}

bool task_end_quietly(task *t)
{
    OrtStatus *status = task_end(t);
    if (status)
        t->api->ReleaseStatus(status);
    return !status;
}

void log_message(const OrtApi *api, const OrtLogger *logger, OrtLoggingLevel level,
                 const char *format, ...)
{
    char message[MAX_MESSAGE];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    task t = {.api = api};
    ORT(&t, Logger_LogMessage, logger, level, message, ORT_TSTR("ingot"), 0, PROVIDER_NAME);
    task_end_quietly(&t);
}
