/* How a test makes the stand-in fail, and counts its objects: by filling in the exported variable
 * cuda_stand_in_watcher. Any of the functions may be null. */
#ifndef TESTS_CUDA_WATCHER_H
#define TESTS_CUDA_WATCHER_H

#include <stdbool.h>

typedef struct cuda_watcher {
    bool (*fails)(const char *call);   /* asked by each call that can run out of memory */
    bool (*is_lost)(const char *call); /* asked by each that submits work or waits for it */
    void (*count)(const char *type, const void *object, bool is_made);
} cuda_watcher;

#endif
