/* The inside of an ingot_generator, shared by the files of this folder.
 *
 * The host knows every token, so it can always tell what the KV cache holds, and can put the
 * device's copy of anything else back. That is how a generation goes on from another, or from a
 * failure. */
#ifndef IG_RUNTIME_GENERATE_GENERATOR_H
#define IG_RUNTIME_GENERATE_GENERATOR_H

#include "ingot/generate.h"
#include "ops/decoder_step.h"
#include "runtime/runner/repeats.h"

/* One row of the batch. */
typedef struct ig_token_row {
    /* Its int32 tokens. A row that has finished still gets one in each step, which nobody is
     * told. */
    ig_host_buffer tokens;
    int64_t count;
    int64_t cached; /* the first so many are in the KV cache */
    int64_t gap;    /* the rest of its row of the KV cache */
    bool has_finished;
} ig_token_row;

/* Steps take turns with two of these. Each reads the first two of its own, and writes the other's.
 */
typedef struct ig_step_memory {
    ingot_device_tensor *tokens, *seen;
    ingot_device_tensor *tokens_for_host;
    ig_repeated_run repeat;
    ingot_device_tensor *fault_word; /* holds the repeat's */
} ig_step_memory;

struct ingot_generator {
    ingot_generator_info info;
    ingot_generator_options options;
    atomic_bool is_in_call;
    size_t first_input, first_output; /* of those in ops/decoder_step.h */
    bool wants_gaps_last;

    ig_token_row *rows;
    size_t batch;
    int64_t length;    /* of the KV cache, without the steps that are in flight */
    bool can_cut_back; /* see ig_runner_has_appended */

    /* The generation that is under way. */
    bool is_generating;
    ingot_generate_options settings;
    ig_host_buffer stop_tokens, results, staging;
    int64_t steps_left;
    uint64_t generations;
    ig_step_memory memory[2];
    int turn;      /* the memory of the next step to be read */
    int in_flight; /* steps that have started, and have not been read */
};

static inline int32_t *ig_row_tokens(const ig_token_row *row)
{
    return row->tokens.data;
}

/* ---- decoder.c ---- */

/* The program's model with the operators of ops/decoder_step.h around it, compiled alike. The
 * program keeps it. */
IG_MUST_CHECK ingot_status ig_find_step_program(ingot_program *program, ingot_program **steps,
                                                ingot_error *error);

/* ---- steps.c ---- */

/* Gives the generator a runner of a step program, with its KV cache linked. */
IG_MUST_CHECK ingot_status ig_generator_create_runner(ingot_generator *g, ingot_program *steps,
                                                      ingot_error *error);
/* Plans a step for the first time, which must not have run, to see how many logits it has. */
IG_MUST_CHECK ingot_status ig_generator_measure_vocabulary(ingot_generator *g, ingot_error *error);
/* Makes the KV cache hold all but the last token of each row, and gets the first step ready. The
 * rows' `cached` and `gap` say what it holds so far. */
IG_MUST_CHECK ingot_status ig_generator_read_prompts(ingot_generator *g, ingot_error *error);
/* Adds a token to each row. */
IG_MUST_CHECK ingot_status ig_generator_step(ingot_generator *g, ingot_error *error);
/* Waits for the steps in flight, and forgets them. */
void ig_generator_drop_steps(ingot_generator *g);
void ig_generator_free_step_memory(ingot_generator *g);

#endif
