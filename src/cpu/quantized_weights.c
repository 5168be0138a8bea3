#include "cpu/quantized_weights.h"

#include "cpu/chosen_weights.h"

/* ---- Matching ---- */

static bool is_variable(const ig_atom *atom, int var)
{
    return atom->kind == IG_ATOM_VAR && atom->var == var;
}

/* Whether it is the variable's quotient or remainder, as `kind` says. */
static bool is_digit(const ig_atom *atom, ig_atom_kind kind, int var)
{
    const ig_atom *dividend = atom->kind == kind ? ig_index_sole_atom(atom->of, IG_ATOM_VAR) : NULL;
    return dividend && dividend->var == var;
}

static bool is_map(const ig_expr *expr, ig_op op)
{
    return expr->kind == IG_EXPR_MAP && expr->op == op;
}

static const ig_expr *beneath_cast(const ig_group *group, const ig_expr *expr, ingot_type target)
{
    return is_map(expr, IG_OP_CAST) && expr->target == target ? &group->exprs[expr->args[0]] : expr;
}

static bool match_panels(const ig_group *group, int64_t width, const ig_expr *load, ig_panels *p)
{
    if (load->kind != IG_EXPR_LOAD || load->guard_count > 0 || load->index->offset != 0)
        return false;
    const ig_group_tensor *tensor = &group->tensors[load->tensor];
    *p = (ig_panels){.tensor = load->tensor, .type = tensor->type, .run = group->extents[IG_VAR_K]};
    const ig_expr *choice = ig_weights_choice(group);
    bool has_columns = false;
    for (int i = 0; i < load->index->count; i++) {
        const ig_atom *atom = load->index->terms[i].atom;
        int64_t scale = load->index->terms[i].scale;
        bool is_panels = scale % width == 0, starts_columns = scale == 1 && !has_columns;
        bool has_one_run = p->run == group->extents[IG_VAR_K];
        if (is_panels && is_variable(atom, choice ? choice->var : IG_VAR_BATCH)) {
            p->batch_stride = scale;
        } else if (is_panels && is_digit(atom, IG_ATOM_DIV, IG_VAR_N) && atom->n == width) {
            p->panel_stride += scale;
        } else if (scale == width && has_one_run && is_digit(atom, IG_ATOM_DIV, IG_VAR_K) &&
                   atom->n < p->run) {
            p->run = atom->n;
        } else if (starts_columns && is_variable(atom, IG_VAR_N)) {
            has_columns = true;
            p->panel_stride += width;
        } else if (starts_columns && is_digit(atom, IG_ATOM_MOD, IG_VAR_N) && atom->n == width) {
            has_columns = true;
        } else {
            return false;
        }
    }
    return has_columns && tensor->count % width == 0;
}

/* If the expression is an `op`, matches its second operand and moves on to its first. Otherwise `p`
 * gets the identity of `op`. */
static bool match_parameter(const ig_group *group, int64_t width, const ig_expr **expr, ig_op op,
                            ig_panels *p)
{
    *p = (ig_panels){.tensor = -1,
                     .type = INGOT_FLOAT32,
                     .literal = op == IG_OP_MUL ? 1 : 0,
                     .run = group->extents[IG_VAR_K]};
    if (!is_map(*expr, op))
        return true;
    const ig_expr *operand = &group->exprs[(*expr)->args[1]];
    *expr = &group->exprs[(*expr)->args[0]];
    if (operand->kind == IG_EXPR_LITERAL) {
        p->literal = (float)operand->literal.real;
        return true;
    }
    return match_panels(group, width, beneath_cast(group, operand, INGOT_FLOAT32), p) &&
           (ig_compute_type(p->type) == INGOT_FLOAT32 || p->type == INGOT_UINT8);
}

/* words >> bits * (K % each) & mask */
static bool match_fields(const ig_group *group, const ig_expr *field, ig_quantized_weights *w)
{
    const ig_expr *exprs = group->exprs;
    if (!is_map(field, IG_OP_AND) || !is_map(&exprs[field->args[0]], IG_OP_SHR))
        return false;
    const ig_expr *mask = &exprs[field->args[1]], *lowered = &exprs[field->args[0]];
    const ig_expr *shift = beneath_cast(group, &exprs[lowered->args[1]], INGOT_UINT32);
    if (mask->kind != IG_EXPR_LITERAL || shift->kind != IG_EXPR_INDEX || shift->index->count != 1 ||
        shift->index->offset != 0)
        return false;
    ig_term shift_term = shift->index->terms[0];
    w->bits = shift_term.scale == 4 ? 4 : 8;
    return shift_term.scale == w->bits && mask->literal.integer == (1 << w->bits) - 1 &&
           is_digit(shift_term.atom, IG_ATOM_MOD, IG_VAR_K) && shift_term.atom->n == 32 / w->bits &&
           match_panels(group, w->isa->panel_n, &exprs[lowered->args[0]], &w->words) &&
           w->words.type == INGOT_UINT32 && w->words.run == shift_term.atom->n;
}

bool ig_quantized_weights_match(const ig_isa *isa, const ig_group *group, ig_quantized_weights *w)
{
    if (group->kind != IG_GROUP_MATMUL)
        return false;
    const ig_expr *expr = &group->exprs[group->b];
    w->isa = isa;
    if (!match_parameter(group, isa->panel_n, &expr, IG_OP_MUL, &w->scales) ||
        !match_parameter(group, isa->panel_n, &expr, IG_OP_SUB, &w->zeros) ||
        !match_fields(group, beneath_cast(group, expr, INGOT_FLOAT32), w))
        return false;
    int64_t k = group->extents[IG_VAR_K], longer = ig_max(w->zeros.run, w->scales.run);
    w->block = ig_min(w->zeros.run, w->scales.run);
    return w->block == k || (w->block % w->words.run == 0 && (longer == w->block || longer == k));
}

void ig_quantized_weights_reserve(ig_cpu_routine *routine, ig_quantized_weights *w, int64_t k)
{
    int64_t bytes = ig_ceil_div(k, w->block) * w->isa->panel_n * (int64_t)sizeof(float);
    w->zeros.local = ig_reserve_local(routine, bytes);
    w->scales.local = ig_reserve_local(routine, bytes);
}

/* ---- Reading ---- */

static char *locate(const ig_panels *p, int64_t width, const ig_frame *frame,
                    const ig_range *ranges)
{
    int64_t element = ranges[IG_VAR_BATCH].first * p->batch_stride +
                      ranges[IG_VAR_N].first / width * p->panel_stride +
                      ranges[IG_VAR_K].first / p->run * width;
    return (char *)frame->tensors[p->tensor] + element * (int64_t)ingot_type_size(p->type);
}

/* Reads the zero points or the scales, as lines of float32. */
static ig_tile read_parameter(const ig_quantized_weights *w, const ig_panels *p,
                              const ig_frame *frame, const ig_range *ranges)
{
    const ig_isa *isa = w->isa;
    int64_t width = isa->panel_n, lines = ig_ceil_div(ranges[IG_VAR_K].count, p->run);
    ig_tile floats = {frame->locals + p->local, lines > 1 ? 4 * width : 0, 4};
    const ig_area area = {1, lines * width};
    if (p->tensor < 0) {
        isa->copy(&floats, &(ig_tile){.data = (char *)&p->literal}, area);
        return floats;
    }
    const ig_tile source = {.data = locate(p, width, frame, ranges),
                            .step = (ptrdiff_t)ingot_type_size(p->type)};
    if (p->type == INGOT_FLOAT32) {
        floats.data = source.data;
        return floats;
    }
    isa->widen[p->type](&floats, &source, area);
    if (p->type == INGOT_UINT8)
        isa->integer_casts[INGOT_FLOAT32](&floats, &floats, area);
    return floats;
}

const char *ig_quantized_weights_words(const ig_quantized_weights *w, const ig_frame *frame,
                                       const ig_range *ranges)
{
    return locate(&w->words, w->isa->panel_n, frame, ranges);
}

ig_integer_panel ig_quantized_weights_panel(const ig_quantized_weights *w, const ig_frame *frame,
                                            const ig_range *ranges, const ig_range *upcoming,
                                            const char *words)
{
    ig_integer_panel panel = {.words = words,
                              .bits = w->bits,
                              .zeros = read_parameter(w, &w->zeros, frame, ranges),
                              .scales = read_parameter(w, &w->scales, frame, ranges),
                              .block = w->block};
    panel.upcoming_scales =
        w->scales.tensor < 0 ? words : locate(&w->scales, w->isa->panel_n, frame, upcoming);
    return panel;
}
