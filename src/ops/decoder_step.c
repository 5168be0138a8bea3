#include "ops/decoder_step.h"

#include <string.h>

#include "ops/random.h"
#include "ops/token_sampling.h"

static unsigned form_of(const ig_call *call)
{
    unsigned form = 0;
    for (int bit = 0; bit < IG_FORM_BITS; bit++)
        form |= (unsigned)ig_extent(call->inputs[IG_STEP_FORM], 1 + bit) << bit;
    return form;
}

static ig_size past_length(const ig_call *call)
{
    return call->inputs[IG_STEP_PAST]->sizes[1];
}

static ig_size total_length(const ig_call *call)
{
    return ig_size_add(past_length(call), call->inputs[IG_STEP_TOKENS]->sizes[1]);
}

/* [batch, 1], or null if there are none. */
static const ig_tensor *gaps_of(const ig_call *call)
{
    bool has_gaps = form_of(call) & (IG_FORM_GAPS_FIRST | IG_FORM_GAPS_LAST);
    return has_gaps ? ig_insert_axis(call->g, call->inputs[IG_STEP_GAPS], 1) : NULL;
}

/* ---- The model's inputs ---- */

static const ig_tensor *make_tokens(const ig_call *call)
{
    return call->inputs[IG_STEP_TOKENS];
}

static const ig_tensor *make_mask(const ig_call *call)
{
    ig_graph *g = call->g;
    const ig_size batch = call->inputs[IG_STEP_TOKENS]->sizes[0];
    const ig_size total = ig_size_in_bucket(total_length(call), IG_SMALLEST_CACHE_BUCKET);
    const ig_tensor *gaps = gaps_of(call);
    if (!gaps)
        return ig_filled(g, INGOT_INT32, 1, IG_SIZE_LIST(batch, total));
    const ig_tensor *columns = ig_iota(g, INGOT_INT32, total);
    if (form_of(call) & IG_FORM_GAPS_FIRST)
        return ig_binary(g, IG_OP_LE, gaps, columns);
    return ig_binary_size(g, IG_OP_LT, ig_add(g, columns, gaps), total);
}

static const ig_tensor *make_cache_positions(const ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *steps = ig_iota(g, INGOT_INT32, call->inputs[IG_STEP_TOKENS]->sizes[1]);
    return ig_binary_size(g, IG_OP_ADD, steps, past_length(call));
}

static const ig_tensor *make_positions(const ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *positions = make_cache_positions(call), *gaps = gaps_of(call);
    if (gaps)
        positions = ig_binary_number(g, IG_OP_MAX, ig_sub(g, positions, gaps), 0);
    return ig_broadcast(g, positions, 2, call->inputs[IG_STEP_TOKENS]->sizes);
}

static const ig_tensor *make_has_past(const ig_call *call)
{
    return ig_number(call->g, INGOT_BOOL, past_length(call).bound > 0);
}

static const ig_tensor *make_one(const ig_call *call)
{
    return ig_number(call->g, INGOT_INT32, 1);
}

typedef struct known_input {
    const char *name;
    int rank; /* one of 0 may also be declared with extents of 1 */
    const ig_tensor *(*make)(const ig_call *call);
} known_input;

static const known_input *find_known_input(const char *name)
{
    static const known_input known[] = {
        {"input_ids", 2, make_tokens},          {"attention_mask", 2, make_mask},
        {"position_ids", 2, make_positions},    {"cache_position", 1, make_cache_positions},
        {"use_cache_branch", 0, make_has_past}, {"num_logits_to_keep", 0, make_one},
        {"logits_to_keep", 0, make_one}};
    for (size_t i = 0; i < IG_COUNT(known); i++) {
        if (!strcmp(known[i].name, name))
            return &known[i];
    }
    return NULL;
}

bool ig_is_decoder_input(const ingot_value_info *input)
{
    const known_input *known = find_known_input(input->name);
    return known && (input->rank < 0 || input->rank == known->rank || known->rank == 0);
}

static const ig_tensor *lower_decoder_input(ig_call *call)
{
    const char *name = ig_need_attribute(call, "name", IG_ATTRIBUTE_STRING)->strings[0];
    const ig_tensor *t = find_known_input(name)->make(call);
    t = ig_cast(call->g, t, (ingot_type)ig_int_attribute(call, "type", 0));
    return ig_align(call->g, t, 0, (int)ig_max(ig_int_attribute(call, "rank", 0), t->rank));
}

bool ig_wants_gaps_last(const ig_model *model)
{
    for (size_t i = 0; i < model->op_types.count; i++) {
        if (!strcmp(model->op_types.items[i]->name, "GroupQueryAttention"))
            return true;
    }
    return false;
}

/* ---- The next tokens ---- */

static const ig_tensor *setting(const ig_call *call, int64_t which)
{
    return ig_select(call->g, call->inputs[IG_STEP_SETTINGS], 0, which);
}

/* They depend on the sequence's own position, and not on how many steps it took to get there. */
static const ig_tensor *draw_uniform(const ig_call *call)
{
    ig_graph *g = call->g;
    const int64_t batch = ig_extent(call->inputs[IG_STEP_TOKENS], 0);
    const ig_tensor *numbers = ig_iota(g, INGOT_UINT32, 2 * batch);
    numbers = ig_reshape(g, numbers, IG_SHAPE(batch, 2));
    return ig_uniform_at(g, call->inputs[IG_STEP_SEED], numbers,
                         ig_cast(g, make_positions(call), INGOT_UINT32));
}

static const ig_tensor *choose_tokens(const ig_call *call, const ig_tensor *logits)
{
    const unsigned form = form_of(call), top_k_bits = form / IG_FORM_TOP_K;
    if (!(form & IG_FORM_SAMPLES))
        return ig_likeliest_tokens(call->g, logits);
    ig_token_sampling s = {.top_k_bound = (int64_t)IG_BIT(top_k_bits)};
    s.uniform = draw_uniform(call);
    s.temperature = setting(call, IG_SETTING_TEMPERATURE);
    s.min_p = setting(call, IG_SETTING_MIN_P);
    s.top_k = top_k_bits ? setting(call, IG_SETTING_TOP_K) : NULL;
    s.top_p = form & IG_FORM_TOP_P ? setting(call, IG_SETTING_TOP_P) : NULL;
    return ig_sample_tokens(call->g, logits, &s);
}

static const ig_tensor *stored_apart(ig_graph *g, const ig_tensor *t)
{
    return ig_wrap(g, ig_stored_copy(g, t->value), t->rank, t->sizes, t->order);
}

static const ig_tensor *lower_token_sampler(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *fed = call->inputs[IG_STEP_TOKENS], *seen = call->inputs[IG_STEP_SEEN];
    const ig_tensor *logits = call->inputs[IG_STEP_INPUT_COUNT];
    ig_expect_float(g, logits, "the tensor of logits");
    ig_expect_rank(g, logits, "the tensor of logits", 2, 3);
    const int64_t batch = ig_extent(fed, 0), vocabulary = ig_extent(logits, logits->rank - 1);
    call->outputs[IG_STEP_NEXT_SEEN] = ig_filled(g, INGOT_BOOL, 0, IG_SHAPE(0, batch, vocabulary));
    if (!(form_of(call) & IG_FORM_CHOOSES))
        return call->outputs[IG_STEP_TOKENS_FOR_HOST] = ig_filled(g, INGOT_INT32, 0, IG_SHAPE(0));

    const size_t first_value = g->values.count;
    logits = ig_reshape(g, logits, IG_SHAPE(batch, vocabulary));
    logits = stored_apart(g, ig_cast(g, logits, INGOT_FLOAT32));
    if (!ig_is_empty(seen)) {
        const ig_tensor *is_fed = ig_binary(g, IG_OP_EQ, ig_iota(g, INGOT_INT32, vocabulary), fed);
        seen = call->outputs[IG_STEP_NEXT_SEEN] = ig_binary(g, IG_OP_OR, seen, is_fed);
        seen = ig_select(g, seen, 0, 0);
        logits = ig_penalize_repeats(g, logits, seen, setting(call, IG_SETTING_PENALTY));
    }
    const ig_tensor *tokens = choose_tokens(call, logits);
    /* Keeping the node in float32 would take the tensor cores from a matmul that it joins. */
    for (size_t id = first_value; id < g->values.count; id++)
        g->values.items[id]->flags |= IG_VALUE_FULL_PRECISION;
    call->outputs[IG_STEP_TOKENS_FOR_HOST] = stored_apart(g, tokens);
    return tokens;
}

const ig_operator ig_decoder_input = {"DecoderInput", .lower = lower_decoder_input};
const ig_operator ig_token_sampler = {"TokenSampler", .lower = lower_token_sampler};
