/* Makes an output dense: its true elements in row-major order, followed by any padding. */
#ifndef IG_RUNTIME_PROGRAM_COMPACTION_H
#define IG_RUNTIME_PROGRAM_COMPACTION_H

#include "graph/tensor.h"

ig_value *ig_close_gaps(ig_graph *g, const ig_tensor *t, bool is_cpu);

#endif
