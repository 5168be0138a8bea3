/* A plan's kernels as Graphviz draws them. */
#ifndef CLI_DRAWING_H
#define CLI_DRAWING_H

#include "files.h"
#include "folding.h"

/* In the DOT language, with a box for each of the model's nodes. */
void print_kernel_graph(ingot_runner *runner);
/* As SVG, with a box for each kernel and each block drawn once. The box of kernel N has the id
 * "kN", and a last line of text that is left for its time. The caller frees the data. */
ingot_status draw_folded_graph(ingot_runner *runner, const block *blocks, file_contents *svg,
                               ingot_error *error);

#endif
