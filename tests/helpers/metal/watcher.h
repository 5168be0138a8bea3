/* How a test makes the stand-in fail, and counts its objects: by filling in the exported variable
 * metal_stand_in_watcher. Any of the functions may be null. */
#ifndef TESTS_METAL_WATCHER_H
#define TESTS_METAL_WATCHER_H

#include <stdbool.h>

typedef struct metal_watcher {
    bool (*fails)(void);      /* asked by each call that can run out of memory */
    bool (*is_removed)(void); /* asked by each commit */
    void (*count)(const char *type, const void *object, bool is_made);
} metal_watcher;

#endif
