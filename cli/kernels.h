/* The kernels of a runner's plan, as a table, as JSON and as a graph. */
#ifndef CLI_KERNELS_H
#define CLI_KERNELS_H

#include <cJSON.h>
#include <ingot/ingot.h>

/* `microseconds` has a time for each kernel, or is null. */
void print_kernels(ingot_runner *runner, const double *microseconds);
cJSON *kernels_json(ingot_runner *runner, const double *microseconds);
void print_kernel_graph(ingot_runner *runner);

#endif
