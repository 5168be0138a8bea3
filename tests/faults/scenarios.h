/* Small uses of the library that together cover its public calls. */
#ifndef TESTS_FAULTS_SCENARIOS_H
#define TESTS_FAULTS_SCENARIOS_H

#include "scene.h"

enum {
    ON_CPU = 1,
    ON_GPUS = 2,
    ANYWHERE = ON_CPU | ON_GPUS,
    OPENS_DEVICE = 4, /* otherwise a GPU stays open between attempts, to save time */
    WRITES = 8,
    SAMPLED = 16, /* on GPUs outside a full run */
    SLOW = 32,
    KEEPS_STATE = 64
};

typedef struct scenario {
    const char *name;
    void (*play)(scene *);
    unsigned traits;
} scenario;

/* Each ends with an empty row. */
extern const scenario running_scenarios[], file_scenarios[], lending_scenarios[];

#endif
