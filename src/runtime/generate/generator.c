/* The public calls of generate.h: checking what is asked, matching prompts with what the KV cache
 * holds, and ending sequences. */
#include "runtime/generate/generator.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/runner/state_manager.h"

enum { MAX_BATCH = 1 << 16 };

/* ---- Creating ---- */

static void free_rows(ingot_generator *g)
{
    for (size_t i = 0; i < g->batch; i++)
        ig_host_buffer_free(g->info.runner->pool, &g->rows[i].tokens);
    free(g->rows);
    g->rows = NULL;
    g->batch = 0;
    g->length = 0;
}

static ingot_status create_rows(ingot_generator *g, size_t batch, ingot_error *error)
{
    free_rows(g);
    g->rows = calloc(batch, sizeof *g->rows);
    g->batch = g->rows ? batch : 0;
    return g->rows ? INGOT_OK : ig_out_of_memory(error);
}

static void release_members(ingot_generator *g)
{
    if (!g->info.runner)
        return;
    ig_generator_drop_steps(g);
    free_rows(g);
    ig_host_buffer_free(g->info.runner->pool, &g->stop_tokens);
    ig_host_buffer_free(g->info.runner->pool, &g->results);
    ig_host_buffer_free(g->info.runner->pool, &g->staging);
    ingot_runner_release(g->info.runner);
    ig_generator_free_step_memory(g);
}

void ingot_generator_release(ingot_generator *generator)
{
    if (generator)
        release_members(generator);
    free(generator);
}

/* If the model does not declare it, a dry run shows it. */
static ingot_status find_vocabulary(ingot_generator *g, ingot_error *error)
{
    ingot_program *steps = g->info.runner->program, *dry;
    const ig_model *model = steps->model->model;
    const ingot_value_info *seen = &model->outputs[g->first_output + IG_STEP_NEXT_SEEN];
    if (seen->rank > 0 && seen->shape[seen->rank - 1] > 0) {
        g->info.vocabulary_size = (uint32_t)ig_min(seen->shape[seen->rank - 1], INT32_MAX);
        return INGOT_OK;
    }
    const ingot_value_info *tokens = &model->inputs[g->first_input + IG_STEP_TOKENS];
    const int64_t batch = tokens->rank > 0 ? ig_clamp(tokens->shape[0], 1, MAX_BATCH) : 1;
    IG_TRY(ig_dry_run(steps->model, steps->device, NULL, false, &dry, error));
    ingot_generator probe = {0};
    ingot_status status = ig_generator_create_runner(&probe, dry, error);
    if (status == INGOT_OK)
        status = create_rows(&probe, (size_t)batch, error);
    if (status == INGOT_OK)
        status = ig_generator_measure_vocabulary(&probe, error);
    g->info.vocabulary_size = probe.info.vocabulary_size;
    release_members(&probe);
    ingot_program_release(dry);
    return status;
}

/* Each chunk reads all the weights, and a large GPU needs many tokens to repay that. */
static uint32_t default_chunk_tokens(const ig_limits *limits)
{
    enum { LEAST = 512, MOST = 2048, FOR_EACH_CORE = 16 };
    int64_t wanted = limits->is_cpu ? 1 : (int64_t)FOR_EACH_CORE * limits->cores;
    return (uint32_t)ig_clamp(ig_ceil_pow2(wanted), LEAST, MOST);
}

static ingot_status set_up(ingot_generator *g, ingot_program *program,
                           const ingot_generator_options *options, ingot_error *error)
{
    ingot_program *steps;
    IG_TRY(ig_read_options(&g->options, sizeof g->options, options, error));
    if (g->options.chunk_tokens == 0)
        g->options.chunk_tokens = default_chunk_tokens(ig_program_limits(program));
    if (g->options.context_length == 0 || g->options.context_length > IG_MAX_CAPACITY)
        g->options.context_length = IG_MAX_CAPACITY;
    IG_TRY(ig_find_step_program(program, &steps, error));
    IG_TRY(ig_generator_create_runner(g, steps, error));
    return find_vocabulary(g, error);
}

ingot_status ingot_generator_create(ingot_program *program, const ingot_generator_options *options,
                                    ingot_generator **generator, ingot_error *error)
{
    IG_REQUIRE(generator, error);
    *generator = NULL;
    IG_REQUIRE(program, error);
    ingot_generator *made = calloc(1, sizeof *made);
    if (!made)
        return ig_out_of_memory(error);
    ingot_status status = set_up(made, program, options, error);
    if (status == INGOT_OK)
        *generator = made;
    else
        ingot_generator_release(made);
    return status;
}

const ingot_generator_info *ingot_generator_describe(const ingot_generator *generator)
{
    return generator ? &generator->info : NULL;
}

/* ---- Checking ---- */

static ingot_status check_setting(const char *name, double value, double most, const char *advice,
                                  ingot_error *error)
{
    if (value >= 0 && value <= most && isfinite(value))
        return INGOT_OK;
    return ig_fail(error, INGOT_INVALID_ARGUMENT, "%s is %g, but must be %s", name, value, advice);
}

static ingot_status check_settings(const ingot_generate_options *s, ingot_error *error)
{
    IG_TRY(check_setting("temperature", s->temperature, INFINITY,
                         "positive and finite, or 0 for the likeliest token", error));
    IG_TRY(check_setting("top_p", s->top_p, 1, "from 0 to 1; 1 keeps every token", error));
    IG_TRY(check_setting("min_p", s->min_p, 1, "from 0 to 1; 0 keeps every token", error));
    IG_TRY(check_setting("repetition_penalty", s->repetition_penalty, INFINITY,
                         "positive and finite; 1 changes nothing", error));
    if (s->stop_token_count > 0)
        IG_REQUIRE(s->stop_tokens, error);
    return INGOT_OK;
}

static ingot_status check_prompt(const ingot_generator *g, const ingot_prompt *prompt,
                                 size_t number, ingot_error *error)
{
    if (prompt->count == 0 || !prompt->tokens)
        return ig_fail(error, INGOT_INVALID_INPUT,
                       "prompt %zu is empty; give it at least one token, such as the model's "
                       "beginning-of-sequence token",
                       number);
    if (prompt->count >= g->options.context_length)
        return ig_fail(error, INGOT_LIMIT_EXCEEDED,
                       "prompt %zu has %zu tokens, which leaves no room for a reply in the model's "
                       "context of %" PRIu32 "; shorten it, or drop a conversation's oldest turns",
                       number, prompt->count, g->options.context_length);
    for (size_t i = 0; i < prompt->count; i++) {
        if ((uint32_t)prompt->tokens[i] >= g->info.vocabulary_size)
            return ig_fail(error, INGOT_INVALID_INPUT,
                           "prompt %zu has the token %" PRId32 ", but the model's are numbered "
                           "from 0 to %" PRIu32 "; use the tokenizer that belongs to the model",
                           number, prompt->tokens[i], g->info.vocabulary_size - 1);
    }
    return INGOT_OK;
}

/* ---- Starting ---- */

static ingot_status copy_tokens(ingot_generator *g, ig_host_buffer *to, const int32_t *from,
                                size_t count, ingot_error *error)
{
    IG_TRY(ig_host_buffer_reserve(g->info.runner->pool, to, count * sizeof *from, error));
    if (count > 0)
        memcpy(to->data, from, count * sizeof *from);
    return INGOT_OK;
}

/* The last token is always fed again, since its logits are not kept. */
static ingot_status replace_row(ingot_generator *g, ig_token_row *row, const ingot_prompt *prompt,
                                ingot_error *error)
{
    const int64_t most = ig_min(row->cached, (int64_t)prompt->count - 1);
    for (row->cached = 0;
         row->cached < most && ig_row_tokens(row)[row->cached] == prompt->tokens[row->cached];)
        row->cached++;
    IG_TRY(copy_tokens(g, &row->tokens, prompt->tokens, prompt->count, error));
    row->count = (int64_t)prompt->count;
    row->has_finished = false;
    return INGOT_OK;
}

/* Rows that are padded on the left end together, so they move if their lengths change unequally. */
static ingot_status replace_rows(ingot_generator *g, const ingot_prompt *prompts, int64_t longest,
                                 ingot_error *error)
{
    bool keeps_cache = true;
    for (size_t i = 0; i < g->batch; i++) {
        ig_token_row *row = &g->rows[i];
        const int64_t cached = row->cached, gap = longest - (int64_t)prompts[i].count;
        IG_TRY(replace_row(g, row, &prompts[i], error));
        keeps_cache &= g->can_cut_back || row->cached == cached;
        keeps_cache &= g->wants_gaps_last || row->gap == gap;
        row->gap = gap;
    }
    if (!keeps_cache)
        g->length = 0;
    return INGOT_OK;
}

/* If that fails, the next generation cannot know what the KV cache holds. */
static ingot_status end_on_failure(ingot_generator *g, ingot_status status)
{
    if (status == INGOT_OK)
        return status;
    ig_generator_drop_steps(g);
    g->is_generating = false;
    if (status != INGOT_CANCELLED)
        free_rows(g);
    return status;
}

static ingot_status begin(ingot_generator *g, const ingot_prompt *prompts, size_t count,
                          ingot_error *error)
{
    const ingot_generate_options *s = &g->settings;
    int64_t longest = 0;
    for (size_t i = 0; i < count; i++)
        longest = ig_max(longest, (int64_t)prompts[i].count);
    ig_generator_drop_steps(g);
    g->generations++;
    g->info.reused_tokens = g->info.steps = g->info.overlapped_steps = 0;
    g->steps_left = g->options.context_length - longest;
    g->steps_left = s->max_tokens ? ig_min(s->max_tokens, g->steps_left) : g->steps_left;
    g->is_generating = true;
    IG_TRY(copy_tokens(g, &g->stop_tokens, s->stop_tokens, s->stop_token_count, error));
    IG_TRY(ig_host_buffer_reserve(g->info.runner->pool, &g->results, count * sizeof(ingot_token),
                                  error));
    if (count != g->batch)
        IG_TRY(create_rows(g, count, error));
    IG_TRY(replace_rows(g, prompts, longest, error));
    return ig_generator_read_prompts(g, error);
}

static ingot_status start(ingot_generator *g, const ingot_prompt *prompts, size_t count,
                          const ingot_generate_options *options, ingot_error *error)
{
    ingot_generate_options settings;
    IG_TRY(ig_read_options(&settings, sizeof settings, options, error));
    IG_TRY(check_settings(&settings, error));
    if (count == 0 || count > MAX_BATCH || !prompts)
        return ig_fail(error, INGOT_INVALID_ARGUMENT, "there are %zu prompts; give from 1 to %d",
                       prompts ? count : 0, MAX_BATCH);
    for (size_t i = 0; i < count; i++)
        IG_TRY(check_prompt(g, &prompts[i], i, error));
    g->settings = settings;
    return end_on_failure(g, begin(g, prompts, count, error));
}

/* ---- Going on ---- */

static ingot_finish finish_of(const ingot_generator *g, int32_t token)
{
    for (size_t i = 0; i < g->settings.stop_token_count; i++) {
        if (((const int32_t *)g->stop_tokens.data)[i] == token)
            return INGOT_FINISH_STOP_TOKEN;
    }
    if (g->steps_left > 0)
        return INGOT_FINISH_NOT_YET;
    return g->info.steps == g->settings.max_tokens ? INGOT_FINISH_MAX_TOKENS : INGOT_FINISH_CONTEXT;
}

static ingot_status next(ingot_generator *g, const ingot_token **tokens, size_t *count,
                         ingot_error *error)
{
    ingot_token *results = g->results.data;
    *tokens = results;
    *count = 0;
    if (!g->is_generating)
        return INGOT_OK;
    IG_TRY(end_on_failure(g, ig_generator_step(g, error)));
    g->is_generating = false;
    for (size_t i = 0; i < g->batch; i++) {
        ig_token_row *row = &g->rows[i];
        if (row->has_finished)
            continue;
        const int32_t token = ig_row_tokens(row)[row->count - 1];
        results[*count] = (ingot_token){i, token, finish_of(g, token)};
        row->has_finished = results[(*count)++].finish != INGOT_FINISH_NOT_YET;
        g->is_generating |= !row->has_finished;
    }
    return INGOT_OK;
}

static ingot_status generate(ingot_generator *g, ingot_token_fn on_token, void *context,
                             ingot_error *error)
{
    while (g->is_generating) {
        const ingot_token *tokens;
        size_t count;
        IG_TRY(next(g, &tokens, &count, error));
        for (size_t i = 0; i < count; i++) {
            if (!on_token(context, &tokens[i])) {
                g->is_generating = false;
                break;
            }
        }
    }
    return INGOT_OK;
}

/* ---- The calls ---- */

static ingot_status enter(ingot_generator *g, ingot_error *error)
{
    if (!atomic_exchange(&g->is_in_call, true))
        return INGOT_OK;
    return ig_fail(error, INGOT_INVALID_ARGUMENT,
                   "the generator is inside another call; give each thread a generator of its own");
}

static ingot_status leave(ingot_generator *g, ingot_status status)
{
    atomic_store(&g->is_in_call, false);
    return status;
}

ingot_status ingot_generator_start(ingot_generator *generator, const ingot_prompt *prompts,
                                   size_t count, const ingot_generate_options *options,
                                   ingot_error *error)
{
    IG_REQUIRE(generator, error);
    IG_TRY(enter(generator, error));
    return leave(generator, start(generator, prompts, count, options, error));
}

ingot_status ingot_generator_next(ingot_generator *generator, const ingot_token **tokens,
                                  size_t *count, ingot_error *error)
{
    IG_REQUIRE(count, error);
    *count = 0;
    IG_REQUIRE(tokens, error);
    IG_REQUIRE(generator, error);
    IG_TRY(enter(generator, error));
    return leave(generator, next(generator, tokens, count, error));
}

ingot_status ingot_generate(ingot_generator *generator, const ingot_prompt *prompts, size_t count,
                            const ingot_generate_options *options, ingot_token_fn on_token,
                            void *context, ingot_error *error)
{
    IG_REQUIRE(generator, error);
    IG_REQUIRE(on_token, error);
    IG_TRY(enter(generator, error));
    ingot_status status = start(generator, prompts, count, options, error);
    return leave(generator,
                 status == INGOT_OK ? generate(generator, on_token, context, error) : status);
}
