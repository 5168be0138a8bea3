/* Generating tokens with a decoder. The KV cache, the sampling and the token that is fed back all
 * stay on the device.
 *
 *     program -> generator -> ingot_generate(prompts, callback)
 *
 * Only one thread at a time may use a generator. Cancel tokens (cancel.h) stop its calls. It stays
 * usable after any call that fails. */
#ifndef INGOT_GENERATE_H
#define INGOT_GENERATE_H

#include "ingot.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A KV cache for a batch of sequences, and the tokens that it holds. */
typedef struct ingot_generator ingot_generator;

typedef struct ingot_generator_options {
    size_t size;
    /* The most tokens that the model allows in a sequence. Its file does not say, so 0 means no
     * limit. */
    uint32_t context_length;
    /* The most tokens of the prompts that one run takes, over the whole batch. This bounds the
     * scratch memory. 0 means 512, or up to 2,048 on a large GPU. */
    uint32_t chunk_tokens;
} ingot_generator_options;

/* The model takes "input_ids", gives "logits", and has a KV cache that ingot_runner_link_cache can
 * link. The generator also supplies "attention_mask", "position_ids" and the like; any other input
 * is an error. The generators of one program share their weights and kernels. */
INGOT_API ingot_status ingot_generator_create(ingot_program *program,
                                              const ingot_generator_options *options,
                                              ingot_generator **generator, ingot_error *error);
INGOT_API void ingot_generator_release(ingot_generator *generator);

/* A whole sequence so far. In a conversation, that includes all the earlier turns: what the KV
 * cache already holds of it is not computed again. */
typedef struct ingot_prompt {
    const int32_t *tokens;
    size_t count;
} ingot_prompt;

/* All zeros take the likeliest token each time. The sampling settings mean what they do in
 * Transformers, and apply in the order that they have here. */
typedef struct ingot_generate_options {
    size_t size;
    uint32_t max_tokens; /* new ones for each sequence; 0 means no limit */
    const int32_t *stop_tokens;
    size_t stop_token_count;

    /* Divides the positive logits of the tokens that the sequence already has, and multiplies the
     * negative ones. 0 means 1. */
    double repetition_penalty;
    double temperature; /* 0 takes the likeliest token, whatever the next three say */
    uint32_t top_k;     /* keeps this many of the likeliest tokens; 0 keeps all */
    double top_p;       /* keeps the fewest whose probabilities add up to this; 0 means 1 */
    double min_p;       /* keeps those that are at least this fraction as likely as the likeliest */
    /* The same seed, prompts and settings give the same tokens. With no seed, each call differs. */
    bool has_seed;
    uint64_t seed;

    bool is_profiled; /* each run waits for the last, and is timed as by ingot_runner_profile */
} ingot_generate_options;

typedef enum ingot_finish {
    INGOT_FINISH_NOT_YET = 0,
    INGOT_FINISH_STOP_TOKEN = 1, /* this token is one of them */
    INGOT_FINISH_MAX_TOKENS = 2,
    INGOT_FINISH_CONTEXT = 3 /* the longest sequence of the batch has filled the context */
} ingot_finish;

typedef struct ingot_token {
    size_t sequence; /* the number of its prompt */
    int32_t id;
    ingot_finish finish; /* whether it is the sequence's last, and why */
} ingot_token;

/* Returns false to end the whole call, which then succeeds. It must not use the generator. On a GPU
 * the next step is already running, so a callback that is quicker than a step costs no time. */
typedef bool (*ingot_token_fn)(void *context, const ingot_token *token);

/* Continues each of the prompts until it finishes, and calls `on_token` for each new token. */
INGOT_API ingot_status ingot_generate(ingot_generator *generator, const ingot_prompt *prompts,
                                      size_t count, const ingot_generate_options *options,
                                      ingot_token_fn on_token, void *context, ingot_error *error);

/* ---- The same, a step at a time ---- */

/* Ends any generation that is under way, and reads the prompts. It copies what it needs. */
INGOT_API ingot_status ingot_generator_start(ingot_generator *generator,
                                             const ingot_prompt *prompts, size_t count,
                                             const ingot_generate_options *options,
                                             ingot_error *error);
/* Gives a token for each sequence that had not finished; `*count` is 0 once all have. The tokens
 * are valid until the next call on the generator. A failure ends the generation. */
INGOT_API ingot_status ingot_generator_next(ingot_generator *generator, const ingot_token **tokens,
                                            size_t *count, ingot_error *error);

/* ---- Looking inside ---- */

typedef struct ingot_generator_info {
    uint32_t vocabulary_size;
    /* The next three are for the latest generation. */
    uint64_t reused_tokens; /* of the prompts, those that the KV cache already held */
    uint64_t steps;
    uint64_t overlapped_steps; /* of those, the ones that started before the last had been read */
    /* For ingot_runner_plan, _kernel, _dump, _memory and _set_memory_cap, and no other call. */
    ingot_runner *runner;
} ingot_generator_info;

/* It lasts as long as the generator, and stays up to date. */
INGOT_API const ingot_generator_info *ingot_generator_describe(const ingot_generator *generator);

#ifdef __cplusplus
}
#endif
#endif
