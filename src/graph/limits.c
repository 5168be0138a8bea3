/* The limits of a minimal phone GPU, which can be imposed on any device. */
#include "graph/limits.h"

void ig_limits_restrict_to_phone(ig_limits *limits)
{
    *limits = (ig_limits){
        .cores = limits->cores,
        .compiles_slowly = limits->compiles_slowly,
        .panel_n = limits->panel_n,
        .panel_k = limits->panel_k,
        .max_buffer_bytes = 1U << 30,
        .max_binding_bytes = 128U << 20,
        .max_bindings = 4,
        .max_invocations = 128,
        .max_shared_bytes = 16U << 10,
        .max_groups = 65535,
    };
}
