/* Runs a generator's model: over the prompts in chunks, and then for one token of each row at a
 * time. On a GPU a step is submitted before the one before it has been read, and takes its tokens
 * from that one on the device. */
#include <math.h>

#include "base/cancel.h"
#include "runtime/generate/generator.h"
#include "runtime/runner/state_manager.h"

static ingot_tensor tensor_of(ingot_type type, int rank, const int64_t *shape, const void *data)
{
    return (ingot_tensor){type, rank, shape, data, ig_dense_bytes(type, rank, shape)};
}

static ingot_status set_input(ingot_generator *g, ig_step_input input, ingot_tensor tensor,
                              ingot_error *error)
{
    return ingot_runner_set_input(g->info.runner, g->first_input + input, &tensor, error);
}

static ingot_status set_past(ingot_generator *g, int64_t length, ingot_error *error)
{
    return set_input(g, IG_STEP_PAST, tensor_of(INGOT_UINT8, IG_SHAPE(0, length), NULL), error);
}

/* Zeroed host memory, which lasts until the next call. */
static ingot_status stage(ingot_generator *g, size_t bytes, void **memory, ingot_error *error)
{
    IG_TRY(ig_host_buffer_reserve(g->info.runner->pool, &g->staging, bytes, error));
    *memory = memset(g->staging.data, 0, bytes);
    return INGOT_OK;
}

/* Also sets the gaps, and the length of the past. */
static ingot_status set_form(ingot_generator *g, unsigned form, ingot_error *error)
{
    int32_t *gaps;
    IG_TRY(stage(g, g->batch * sizeof *gaps, (void **)&gaps, error));
    for (size_t i = 0; i < g->batch; i++) {
        gaps[i] = (int32_t)g->rows[i].gap;
        form |= !gaps[i] ? 0 : g->wants_gaps_last ? IG_FORM_GAPS_LAST : IG_FORM_GAPS_FIRST;
    }
    if ((form & IG_FORM_GAPS_LAST) && !g->can_cut_back)
        return ig_fail(error, INGOT_UNSUPPORTED,
                       "%s keeps more than a KV cache that grows, so the prompts of a batch must "
                       "have one length; or give them one at a time",
                       ig_runner_model(g->info.runner)->source);
    int64_t bits[1 + IG_FORM_BITS] = {0};
    for (int bit = 0; bit < IG_FORM_BITS; bit++)
        bits[1 + bit] = form >> bit & 1;
    IG_TRY(set_input(g, IG_STEP_GAPS, tensor_of(INGOT_INT32, IG_SHAPE((int64_t)g->batch), gaps),
                     error));
    IG_TRY(set_input(g, IG_STEP_FORM, tensor_of(INGOT_UINT8, IG_COUNT(bits), bits, NULL), error));
    return set_past(g, g->length, error);
}

/* ---- Settings ---- */

static bool has_penalty(const ingot_generator *g)
{
    return g->settings.repetition_penalty != 0 && g->settings.repetition_penalty != 1;
}

/* Plans for top-k are few, since each serves every k up to a power of two. */
static unsigned choose_form(const ingot_generator *g)
{
    enum { LEAST_TOP_K_BOUND = 16 };
    const ingot_generate_options *s = &g->settings;
    if (s->temperature == 0 || s->top_k == 1)
        return IG_FORM_CHOOSES;
    unsigned form = IG_FORM_CHOOSES | IG_FORM_SAMPLES;
    if (s->top_p > 0 && s->top_p < 1)
        form |= IG_FORM_TOP_P;
    if (s->top_k > 0 && s->top_k < g->info.vocabulary_size)
        form |= IG_FORM_TOP_K * (unsigned)__builtin_ctzll(
                                    (uint64_t)ig_ceil_pow2(ig_max(s->top_k, LEAST_TOP_K_BOUND)));
    return form;
}

/* Devices may flush a smaller number to zero, and a larger one would be infinite. */
static float as_normal_float(double x)
{
    return (float)fmin(fmax(x, 1e-30), 1e30);
}

static ingot_status set_settings(ingot_generator *g, ingot_error *error)
{
    const ingot_generate_options *s = &g->settings;
    const float settings[] = {[IG_SETTING_PENALTY] = as_normal_float(s->repetition_penalty),
                              [IG_SETTING_TEMPERATURE] = as_normal_float(s->temperature),
                              [IG_SETTING_TOP_K] = (float)s->top_k,
                              [IG_SETTING_TOP_P] = as_normal_float(s->top_p),
                              [IG_SETTING_MIN_P] = (float)s->min_p};
    const uint64_t seed = s->has_seed
                              ? IG_KEY(s->seed).low
                              : IG_KEY(g->info.runner->random.for_other_nodes, g->generations).low;
    const uint32_t words[] = {(uint32_t)seed, (uint32_t)(seed >> 32)};
    IG_TRY(set_input(g, IG_STEP_SETTINGS,
                     tensor_of(INGOT_FLOAT32, IG_SHAPE(IG_SETTING_COUNT), settings), error));
    return set_input(g, IG_STEP_SEED, tensor_of(INGOT_UINT32, IG_SHAPE(2), words), error);
}

/* ---- The steps' memory ---- */

void ig_generator_free_step_memory(ingot_generator *g)
{
    for (ig_step_memory *m = g->memory; m < g->memory + 2; m++) {
        ingot_device_tensor_release(m->tokens);
        ingot_device_tensor_release(m->seen);
        ingot_device_tensor_release(m->tokens_for_host);
        ingot_device_tensor_release(m->fault_word);
        *m = (ig_step_memory){0};
    }
}

/* Tensors that still have the right shape stay, and so do the commands recorded with them. */
static ingot_status provide(ingot_generator *g, ingot_device_tensor **tensor, ingot_tensor like,
                            ig_memory memory, ingot_error *error)
{
    ingot_runner *runner = g->info.runner;
    if (*tensor && ig_have_same_shape(&(*tensor)->info.tensor, &like))
        return INGOT_OK;
    ingot_device_tensor_release(*tensor);
    *tensor = NULL;
    ig_allocation *allocation;
    IG_TRY(memory == IG_MEMORY_HOST
               ? ig_allocate_for_host(runner->program->device, like.bytes, &allocation, error)
               : ig_allocate(runner->program->device, runner->pool, like.bytes, NULL, &allocation,
                             error));
    return ig_device_tensor_over(allocation, &like, tensor, error);
}

static ingot_status provide_memory(ingot_generator *g, ig_step_memory *m, ingot_error *error)
{
    const int64_t batch = (int64_t)g->batch, one[] = {batch, 1};
    const int64_t seen[] = {has_penalty(g), batch, g->info.vocabulary_size};
    const ingot_tensor tokens = tensor_of(INGOT_INT32, 2, one, NULL);
    IG_TRY(provide(g, &m->tokens, tokens, IG_MEMORY_DEVICE, error));
    IG_TRY(provide(g, &m->seen, tensor_of(INGOT_BOOL, 3, seen, NULL), IG_MEMORY_DEVICE, error));
    IG_TRY(provide(g, &m->tokens_for_host, tokens, IG_MEMORY_HOST, error));
    IG_TRY(
        provide(g, &m->fault_word, tensor_of(INGOT_UINT32, 0, NULL, NULL), IG_MEMORY_HOST, error));
    m->repeat =
        (ig_repeated_run){.fault_word = m->fault_word->allocation->span, .may_hold_fault = true};
    return INGOT_OK;
}

static ingot_status write_staged(ingot_generator *g, ingot_device_tensor *to, ingot_error *error)
{
    ingot_tensor from = to->info.tensor;
    from.data = g->staging.data;
    return ingot_device_tensor_write(to, &from, error);
}

/* Gives the next step what a step before it would have left. */
static ingot_status upload_rows(ingot_generator *g, ingot_error *error)
{
    const ig_step_memory *m = &g->memory[g->turn];
    int32_t *tokens;
    IG_TRY(stage(g, m->tokens->info.tensor.bytes, (void **)&tokens, error));
    for (size_t i = 0; i < g->batch; i++)
        tokens[i] = ig_row_tokens(&g->rows[i])[g->rows[i].count - 1];
    IG_TRY(write_staged(g, m->tokens, error));
    if (!has_penalty(g))
        return INGOT_OK;
    uint8_t *seen;
    IG_TRY(stage(g, m->seen->info.tensor.bytes, (void **)&seen, error));
    for (size_t i = 0; i < g->batch; i++, seen += g->info.vocabulary_size) {
        for (int64_t t = 0; t < g->rows[i].count; t++)
            seen[ig_row_tokens(&g->rows[i])[t]] = 1;
    }
    return write_staged(g, m->seen, error);
}

/* For the step that comes `ahead` after the next one to be read. */
static ingot_status bind_step(ingot_generator *g, int ahead, ingot_error *error)
{
    ingot_runner *runner = g->info.runner;
    const int turn = (g->turn + ahead) % 2;
    const ig_step_memory *own = &g->memory[turn], *next = &g->memory[!turn];
    ingot_device_tensor *outputs[] = {[IG_STEP_NEXT_TOKENS] = next->tokens,
                                      [IG_STEP_NEXT_SEEN] = next->seen,
                                      [IG_STEP_TOKENS_FOR_HOST] = own->tokens_for_host};
    for (size_t i = 0; i < IG_COUNT(outputs); i++)
        IG_TRY(ingot_runner_bind_output(runner, g->first_output + i, outputs[i], error));
    IG_TRY(ingot_runner_bind_input(runner, g->first_input + IG_STEP_TOKENS, own->tokens, error));
    IG_TRY(ingot_runner_bind_input(runner, g->first_input + IG_STEP_SEEN, own->seen, error));
    return set_past(g, g->length + ahead, error);
}

/* ---- The KV cache ---- */

/* Makes the runner's KV cache `g->length` long, which it is at least. */
static ingot_status cut_back(ingot_generator *g, ingot_error *error)
{
    if (g->length == 0)
        return ingot_runner_reset(g->info.runner, error);
    return g->can_cut_back ? ig_runner_cut_back(g->info.runner, g->length, error) : INGOT_OK;
}

/* A first run may copy its rows into place, which harms no earlier ones. */
static ingot_status run_and_wait(ingot_generator *g, int64_t added, ingot_error *error)
{
    IG_TRY(
        (g->settings.is_profiled ? ingot_runner_profile : ingot_runner_run)(g->info.runner, error));
    g->can_cut_back &= ig_runner_has_grown_to(g->info.runner, g->length + added) &&
                       (g->length == 0 || ig_runner_has_appended(g->info.runner));
    return INGOT_OK;
}

ingot_status ig_generator_create_runner(ingot_generator *g, ingot_program *steps,
                                        ingot_error *error)
{
    const ig_model *model = steps->model->model;
    g->first_input = model->input_count - IG_STEP_INPUT_COUNT;
    g->first_output = model->output_count - IG_STEP_OUTPUT_COUNT;
    g->wants_gaps_last = ig_wants_gaps_last(model);
    g->can_cut_back = true;
    IG_TRY(ingot_runner_create(steps, &g->info.runner, error));
    return ingot_runner_link_cache(g->info.runner, NULL, NULL, error);
}

/* ---- Prompts ---- */

/* Where a row's first token lies in the KV cache. */
static int64_t start_of(const ingot_generator *g, const ig_token_row *row)
{
    return g->wants_gaps_last ? 0 : row->gap;
}

/* Each row goes on from its `length - gap`-th token. What it lacks is padded with token 0. */
static ingot_status set_chunk(ingot_generator *g, int64_t width, ingot_error *error)
{
    const int64_t batch = (int64_t)g->batch;
    for (size_t i = 0; i < IG_STEP_OUTPUT_COUNT; i++)
        IG_TRY(ingot_runner_bind_output(g->info.runner, g->first_output + i, NULL, error));
    IG_TRY(set_form(g, 0, error));
    IG_TRY(set_input(g, IG_STEP_SEEN,
                     tensor_of(INGOT_BOOL, IG_SHAPE(0, batch, g->info.vocabulary_size), NULL),
                     error));
    int32_t *tokens;
    IG_TRY(stage(g, (size_t)(batch * width) * sizeof *tokens, (void **)&tokens, error));
    for (int64_t i = 0; i < batch; i++) {
        const ig_token_row *row = &g->rows[i];
        for (int64_t column = 0, t = g->length - row->gap; column < width; column++, t++)
            tokens[i * width + column] = t >= 0 && t < row->count ? ig_row_tokens(row)[t] : 0;
    }
    return set_input(g, IG_STEP_TOKENS, tensor_of(INGOT_INT32, IG_SHAPE(batch, width), tokens),
                     error);
}

ingot_status ig_generator_measure_vocabulary(ingot_generator *g, ingot_error *error)
{
    ingot_tensor seen;
    IG_TRY(set_settings(g, error));
    IG_TRY(set_chunk(g, 1, error));
    IG_TRY(ingot_runner_prepare(g->info.runner, error));
    IG_TRY(ingot_runner_describe_output(g->info.runner, g->first_output + IG_STEP_NEXT_SEEN, &seen,
                                        error));
    g->info.vocabulary_size = (uint32_t)seen.shape[2];
    return INGOT_OK;
}

/* Chooses the length and the gaps with which each row goes on from what it has in the KV cache, and
 * none passes `limit`. A row may have to go back for that, or so that the others can catch up. */
static ingot_status align_rows(ingot_generator *g, int64_t limit, ingot_error *error)
{
    g->length = g->wants_gaps_last ? 0 : limit;
    for (ig_token_row *row = g->rows; row < g->rows + g->batch; row++) {
        int64_t end = ig_min(start_of(g, row) + row->cached, limit);
        g->length = g->wants_gaps_last ? ig_max(g->length, end) : ig_min(g->length, end);
    }
    for (ig_token_row *row = g->rows; row < g->rows + g->batch; row++) {
        row->cached = ig_clamp(g->length - start_of(g, row), 0, row->cached);
        row->gap = g->wants_gaps_last ? g->length - row->cached : row->gap;
    }
    return cut_back(g, error);
}

static int64_t choose_chunk_width(const ingot_generator *g, int64_t end)
{
    const ingot_value_info *tokens =
        &ig_runner_model(g->info.runner)->inputs[g->first_input + IG_STEP_TOKENS];
    int64_t width = g->wants_gaps_last ? 0 : end - g->length;
    for (const ig_token_row *row = g->rows; row < g->rows + g->batch; row++)
        width = ig_max(width, row->count - 1 - row->cached);
    bool takes_one = tokens->rank == 2 && tokens->shape[1] == 1;
    const int64_t share = g->options.chunk_tokens / ig_max((int64_t)g->batch, 1);
    return ig_min(width, takes_one ? 1 : ig_max(share, 1));
}

/* Growing takes new plans, so there is room for the prompts and a short reply from the start. */
static void choose_capacity(ingot_generator *g, int64_t end)
{
    enum { SHORT_REPLY = 128 };
    int64_t *capacity = &g->info.runner->state_manager->capacity;
    *capacity = ig_bucket(end + ig_min(g->steps_left, SHORT_REPLY), IG_SMALLEST_CACHE_BUCKET);
}

ingot_status ig_generator_read_prompts(ingot_generator *g, ingot_error *error)
{
    int64_t end = 0;
    for (const ig_token_row *row = g->rows; row < g->rows + g->batch; row++)
        end = ig_max(end, row->count - 1);
    choose_capacity(g, end);
    IG_TRY(set_settings(g, error));
    IG_TRY(align_rows(g, g->length, error));
    for (size_t i = 0; i < g->batch && g->info.steps == 0; i++)
        g->info.reused_tokens += (uint64_t)g->rows[i].cached;
    for (int64_t width; (width = choose_chunk_width(g, end)) > 0;) {
        IG_TRY(align_rows(g, ig_min(g->length, end - width), error));
        IG_TRY(set_chunk(g, width, error));
        IG_TRY(run_and_wait(g, width, error));
        g->length += width;
        for (ig_token_row *row = g->rows; row < g->rows + g->batch; row++)
            row->cached = ig_clamp(g->length - row->gap, 0, row->count - 1);
    }
    IG_TRY(align_rows(g, end, error));
    IG_TRY(provide_memory(g, &g->memory[0], error));
    IG_TRY(provide_memory(g, &g->memory[1], error));
    IG_TRY(set_form(g, choose_form(g), error));
    return upload_rows(g, error);
}

/* ---- Steps ---- */

static ingot_status finish_oldest(ingot_generator *g, ingot_error *error)
{
    g->in_flight--;
    return ig_runner_finish_repeat(g->info.runner, &g->memory[g->turn].repeat, error);
}

void ig_generator_drop_steps(ingot_generator *g)
{
    for (; g->in_flight > 0; g->turn = !g->turn) {
        ingot_status unwanted = finish_oldest(g, NULL);
        (void)unwanted;
    }
}

/* The CPU device would have nothing to do in the meantime. */
static ingot_status start_steps(ingot_generator *g, ingot_error *error)
{
    const int64_t most = ig_program_limits(g->info.runner->program)->is_cpu ? 1 : 2;
    for (; g->in_flight < ig_min(most, g->steps_left); g->in_flight++) {
        IG_TRY(bind_step(g, g->in_flight, error));
        if (g->settings.is_profiled || !g->can_cut_back || g->info.steps == 0 ||
            !ig_runner_can_repeat(g->info.runner))
            break;
        ig_repeated_run *repeat = &g->memory[(g->turn + g->in_flight) % 2].repeat;
        IG_TRY(ig_runner_start_repeat(g->info.runner, repeat, error));
        g->info.overlapped_steps += g->in_flight > 0;
    }
    return INGOT_OK;
}

/* An ordinary run can plan, enlarge the KV cache, mend an overflow and explain a bad index. So it
 * takes over whenever a repeat cannot start, or has failed. */
static ingot_status run_step(ingot_generator *g, ingot_error *error)
{
    IG_TRY(start_steps(g, error));
    if (g->in_flight > 0) {
        if (finish_oldest(g, NULL) == INGOT_OK)
            return INGOT_OK;
        g->turn = !g->turn;
        ig_generator_drop_steps(g);
        /* The steps may have left NaNs in the gaps, which a mask does not make harmless. */
        g->length = g->wants_gaps_last && g->batch > 1 ? 0 : g->length;
        IG_TRY(ig_generator_read_prompts(g, error));
        IG_TRY(bind_step(g, 0, error));
    }
    return run_and_wait(g, 1, error);
}

ingot_status ig_generator_step(ingot_generator *g, ingot_error *error)
{
    int32_t *tokens;
    IG_TRY(ig_check_cancel(error));
    for (ig_token_row *row = g->rows; row < g->rows + g->batch; row++)
        IG_TRY(ig_host_buffer_reserve(g->info.runner->pool, &row->tokens,
                                      (size_t)(row->count + 1) * sizeof *tokens, error));
    IG_TRY(run_step(g, error));
    ingot_device_tensor *chosen = g->memory[g->turn].tokens_for_host;
    g->turn = !g->turn;
    g->length++;
    for (ig_token_row *row = g->rows; row < g->rows + g->batch; row++)
        row->cached++;
    IG_TRY(stage(g, g->batch * sizeof *tokens, (void **)&tokens, error));
    IG_TRY(ingot_device_tensor_read(chosen, tokens, g->batch * sizeof *tokens, error));
    for (size_t i = 0; i < g->batch; i++)
        ig_row_tokens(&g->rows[i])[g->rows[i].count++] = tokens[i];
    g->steps_left--;
    g->info.steps++;
    return INGOT_OK;
}
