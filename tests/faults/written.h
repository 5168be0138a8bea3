/* The files that a scenario writes. Each must hold its old contents or the whole of its new ones.
 */
#ifndef TESTS_FAULTS_WRITTEN_H
#define TESTS_FAULTS_WRITTEN_H

#include "scene.h"

enum { MOST_FILES = 16 };

typedef struct written {
    size_t count;
    struct written_file {
        char path[2 * PATH_BYTES];
        ig_key contents;
    } files[MOST_FILES];
} written;

void list_written(written *w, const char *folder);
/* Leaves an older version of each file in the scene's folder, and nothing in its cache. */
void plant_old_files(const scene *s, const written *whole);
void check_written(scene *s, const written *whole, bool may_be_old);

#endif
