/* The kernels of a runner's plan, as a table, as JSON and as a trace. */
#ifndef CLI_KERNELS_H
#define CLI_KERNELS_H

#include "ceilings.h"

typedef struct profile {
    double *microseconds; /* of each kernel */
    ceilings limits;
} profile;

/* `times` may be null in these two. */
void print_kernels(ingot_runner *runner, const profile *times);
cJSON *kernels_json(ingot_runner *runner, const profile *times);
/* In Chrome's trace event format. */
ingot_status write_trace(const char *path, const session *job, const profile *times,
                         ingot_error *error);

#endif
