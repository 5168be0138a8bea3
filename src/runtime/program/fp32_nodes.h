/* What the f16 precision leaves in float32: the nodes that the caller names, and the nodes and
 * weights that have overflowed float16. */
#ifndef IG_RUNTIME_PROGRAM_FP32_NODES_H
#define IG_RUNTIME_PROGRAM_FP32_NODES_H

#include "runtime/program/specialization.h"

/* As ig_plan_options takes them. */
typedef struct ig_fp32_choices {
    const uint8_t *levels;
    ig_table weights;
    IG_LIST(ig_key) weight_keys; /* those of the table */
    bool is_whole_model;
    bool has_overflowed; /* in a run */
} ig_fp32_choices;

/* Sets `keeps` for each node whose name or operator is in `names`. Raises if a name matches
 * nothing. */
void ig_find_nodes(ig_arena *arena, const ig_model *model, const char *const *names, size_t count,
                   bool *keeps);
/* Makes the first choices, from the program's options and its model's package. */
IG_MUST_CHECK ingot_status ig_choose_fp32_nodes(ingot_program *program, ingot_error *error);
/* Prevents this overflow in later plans by keeping its node in float32. With `keeps_all`, or if
 * that was already tried, the whole model stays in float32. */
IG_MUST_CHECK ingot_status ig_keep_in_fp32(ig_specialization *specialization, ig_fault fault,
                                           bool keeps_all, ingot_error *error);
/* Keeps these weights in float32 in later plans. Raises in the specialization's arena. */
void ig_keep_weights_in_fp32(ig_specialization *specialization, const ig_key *keys, size_t count);
/* The program's latest choices. They stay valid and unchanged as long as it lives. */
const ig_fp32_choices *ig_program_fp32(ingot_program *program);

#endif
