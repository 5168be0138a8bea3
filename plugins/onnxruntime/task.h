/* One call from ONNX Runtime into the provider: its first error and its temporary memory.
 *
 * Nearly every call of ONNX Runtime's can fail. A task keeps the first failure and skips every
 * later call, whose results stay as they were initialised. So code reads straight through, and
 * checks only before it uses a pointer. */
#ifndef ORT_TASK_H
#define ORT_TASK_H

#include <ingot/resident.h>
#include <onnxruntime_c_api.h>
#include <stdio.h>

/* MinGW names the dialect of the printf that it links. */
#ifdef __MINGW_PRINTF_FORMAT
#define PRINTF_LIKE(string, first) __attribute__((format(__MINGW_PRINTF_FORMAT, string, first)))
#else
#define PRINTF_LIKE(string, first) __attribute__((format(printf, string, first)))
#endif

#define PROVIDER_NAME "IngotExecutionProvider"

/* The oldest interface that has all that the provider calls. Newer headers change nothing. */
enum { API_VERSION = 24 };

typedef struct task {
    const OrtApi *api;
    OrtStatus *status;
    struct task_block *blocks;
} task;

#define ORT(t, function, ...) \
    ((void)((t)->status || ((t)->status = (t)->api->function(__VA_ARGS__))))

/* The same for a call of Ingot's, whose last argument is its error. */
#define INGOT(t, function, ...)                                         \
    do {                                                                \
        ingot_error error_;                                             \
        if (!(t)->status && function(__VA_ARGS__, &error_) != INGOT_OK) \
            task_fail_with(t, &error_);                                 \
    } while (0)

void task_fail(task *t, OrtErrorCode code, const char *format, ...) PRINTF_LIKE(3, 4);
void task_fail_with(task *t, const ingot_error *error);

/* Passes on the result of an allocation, and fails the task if it is null. */
static inline void *task_check_memory(task *t, void *memory)
{
    if (!memory)
        task_fail(t, ORT_FAIL, "out of host memory");
    return memory;
}

/* Zeroed memory that lasts until the task ends. Null if the task has failed. */
void *task_alloc(task *t, size_t count, size_t size);
#define TASK_NEW(t, type, count) ((type *)task_alloc(t, count, sizeof(type)))

/* Frees the task's memory, and gives its status, which is null for success. */
OrtStatus *task_end(task *t);
/* Ends a task whose failure nobody can be told of. Returns whether it succeeded. */
bool task_end_quietly(task *t);

void log_message(const OrtApi *api, const OrtLogger *logger, OrtLoggingLevel level,
                 const char *format, ...) PRINTF_LIKE(4, 5);

#endif
