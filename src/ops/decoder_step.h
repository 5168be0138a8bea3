/* The two operators that make a decoder into a whole step of generation: one supplies each of its
 * inputs, and the other turns its logits into the next step's tokens. */
#ifndef IG_OPS_DECODER_STEP_H
#define IG_OPS_DECODER_STEP_H

#include "ops/call.h"

/* What a step takes besides the KV cache. Both operators have these inputs, and the sampler has the
 * logits after them. */
typedef enum ig_step_input {
    IG_STEP_TOKENS, /* int32 [batch, new] */
    /* uint8 [0, past]. The length is a shape so that it is a dynamic size, and needs no upload of
     * its own. */
    IG_STEP_PAST,
    /* uint8 [0, bit, bit, ...]: the IG_FORM_ flags. Plans are chosen by their inputs' shapes, and
     * an extent of 0 or 1 is never dynamic, so each form gets a plan. */
    IG_STEP_FORM,
    IG_STEP_GAPS,     /* int32 [batch]: how much shorter than the KV cache each sequence is */
    IG_STEP_SETTINGS, /* float32 [IG_SETTING_COUNT] */
    IG_STEP_SEED,     /* uint32 [2] */
    /* bool [1, batch, vocabulary]: whether each token came before the new one. With no repetition
     * penalty, the first extent is 0. */
    IG_STEP_SEEN,
    IG_STEP_INPUT_COUNT
} ig_step_input;

/* The sampler's outputs. The first two are for the next step's inputs. */
enum { IG_STEP_NEXT_TOKENS, IG_STEP_NEXT_SEEN, IG_STEP_TOKENS_FOR_HOST, IG_STEP_OUTPUT_COUNT };

enum {
    IG_SETTING_PENALTY,
    IG_SETTING_TEMPERATURE,
    IG_SETTING_TOP_K,
    IG_SETTING_TOP_P,
    IG_SETTING_MIN_P,
    IG_SETTING_COUNT
};

enum {
    IG_FORM_GAPS_FIRST = 1, /* a sequence's gap comes before its tokens */
    IG_FORM_GAPS_LAST = 2,  /* or after them; with neither, there are no gaps */
    /* It chooses tokens. A step that does not only fills the KV cache, so nothing uses its logits,
     * and the planner drops all that leads only to them. */
    IG_FORM_CHOOSES = 4,
    IG_FORM_SAMPLES = 8,
    IG_FORM_TOP_P = 16,
    IG_FORM_TOP_K = 32, /* times the base 2 logarithm of a bound on k, or times 0 for no top-k */
    IG_FORM_BITS = 10
};

/* Its attributes are "name", "type" and "rank", of the model's input that it supplies. */
extern const ig_operator ig_decoder_input;
extern const ig_operator ig_token_sampler;

/* Whether ig_decoder_input can supply it. */
bool ig_is_decoder_input(const ingot_value_info *input);
/* Whether the model keeps each sequence at the start of its row of the KV cache, and so takes the
 * mask only as a length. Other models hide whatever the mask says, and are padded on the left. */
bool ig_wants_gaps_last(const ig_model *model);

#endif
