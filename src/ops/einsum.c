/* Parses an einsum equation, and lowers it to transposes, reductions and matmuls. */
#include "ops/einsum.h"

#include <string.h>

/* A label is a letter, or a number from 1 for an axis under "...", counted from the last. */
enum { LABEL_COUNT = 128 };

/* A label for each axis, as a string. */
typedef struct term {
    char labels[LABEL_COUNT];
    int rank;
    const ig_tensor *tensor;
} term;

typedef struct equation {
    ig_graph *g;
    const char *text, *next;
    ig_size extents[LABEL_COUNT];
    size_t uses[LABEL_COUNT]; /* by the terms that are still to be multiplied, and by the result */
    int broadcast_rank;
} equation;

static void append(term *t, char label)
{
    t->labels[t->rank++] = label;
}

/* -1 if the term does not have the label. */
static int axis_of(const term *t, char label)
{
    const char *found = memchr(t->labels, label, (size_t)t->rank);
    return found ? (int)(found - t->labels) : -1;
}

static bool is_letter(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

/* Reads up to the next separator. "..." takes the axes of `tensor` that the letters leave, or in
 * the result, where `tensor` is null, all the broadcast axes. */
static term read_term(equation *e, const ig_tensor *tensor)
{
    size_t length = strcspn(e->next, ",-");
    int letters = 0, ellipses = 0;
    for (size_t i = 0; i < length && letters <= INGOT_MAX_RANK; i++)
        letters += is_letter(e->next[i]);
    int hidden = tensor ? tensor->rank - letters : e->broadcast_rank;
    term t = {.tensor = tensor};
    for (const char *end = e->next + length; e->next < end; e->next++) {
        if (is_letter(*e->next) && t.rank < IG_MAX_AXES) {
            append(&t, *e->next);
        } else if (!strncmp(e->next, "...", 3) && ellipses++ == 0) {
            for (int label = hidden; label > 0; label--)
                append(&t, (char)label);
            e->broadcast_rank = (int)ig_max(e->broadcast_rank, hidden);
            e->next += 2;
        } else if (*e->next != ' ') {
            ig_invalid(e->g, "the equation '%s' is malformed at '%s'", e->text, e->next);
        }
    }
    if (tensor && t.rank != tensor->rank)
        ig_invalid(e->g, "the equation '%s' gives %d axes to an operand of shape %s", e->text,
                   t.rank, ig_shape_text(e->g, tensor));
    return t;
}

static void note_extents(equation *e, const term *t)
{
    for (int axis = 0; axis < t->rank; axis++) {
        int label = (unsigned char)t->labels[axis];
        ig_size extent = t->tensor->sizes[axis];
        if (e->uses[label]++ == 0 || e->extents[label].bound == 1)
            e->extents[label] = extent;
        else if (extent.bound != 1 && !ig_size_equal(extent, e->extents[label]))
            ig_invalid(e->g, "in '%s', one index has the extents %" PRId64 " and %" PRId64, e->text,
                       ig_size_now(e->extents[label]), ig_size_now(extent));
    }
}

/* Without "->", the broadcast axes and then the letters that occur once, in order. */
static term read_result(equation *e)
{
    term result = {0};
    if (!strncmp(e->next, "->", 2)) {
        e->next += 2;
        result = read_term(e, NULL);
    } else {
        for (int label = e->broadcast_rank; label > 0; label--)
            append(&result, (char)label);
        for (int label = 'A'; label <= 'z'; label++) {
            if (e->uses[label] == 1)
                append(&result, (char)label);
        }
    }
    if (*e->next)
        ig_invalid(e->g, "the equation '%s' does not fit its operands at '%s'", e->text, e->next);
    for (int axis = 0; axis < result.rank; axis++) {
        char label = result.labels[axis];
        if (e->uses[(int)label]++ == 0 || axis_of(&result, label) != axis)
            ig_invalid(e->g, "the result of '%s' has a new or repeated index '%c'", e->text, label);
    }
    return result;
}

/* Gives the term exactly the labels of `wanted`: this transposes, broadcasts and takes diagonals.
 */
static term arrange(equation *e, const term *t, term wanted)
{
    ig_mapping m = {.g = e->g};
    const ig_index *coordinates[LABEL_COUNT] = {0};
    for (int axis = 0; axis < wanted.rank; axis++)
        coordinates[axis] = ig_mapping_axis(&m, e->extents[(int)wanted.labels[axis]]);
    for (int axis = 0; axis < t->rank; axis++) {
        int position = axis_of(&wanted, t->labels[axis]);
        bool is_single = ig_is_unit_axis(t->tensor, axis);
        assert(is_single || position >= 0);
        m.from[axis].index = is_single ? ig_index_const(e->g->indices, 0) : coordinates[position];
        m.from[axis].is_inside = true;
    }
    wanted.tensor = ig_mapping_apply(&m, t->tensor);
    return wanted;
}

/* Takes an operand into the product: each label once, and those that nothing else has summed. */
static term take_operand(equation *e, const term *t, const term *product)
{
    term distinct = {0}, kept = {0};
    for (int axis = 0; axis < t->rank; axis++) {
        e->uses[(int)t->labels[axis]]--;
        if (axis_of(&distinct, t->labels[axis]) < 0)
            append(&distinct, t->labels[axis]);
    }
    uint64_t summed = 0;
    for (int axis = 0; axis < distinct.rank; axis++) {
        char label = distinct.labels[axis];
        if (e->uses[(int)label] > 0 || axis_of(product, label) >= 0)
            append(&kept, label);
        else
            summed |= IG_BIT(axis);
    }
    kept.tensor = arrange(e, t, distinct).tensor;
    if (summed)
        kept.tensor = ig_reduce(e->g, IG_OP_ADD, kept.tensor, summed, false);
    return kept;
}

static term joined(term first, const term *second)
{
    for (int axis = 0; axis < second->rank; axis++)
        append(&first, second->labels[axis]);
    return first;
}

static term multiply(equation *e, const term *a, const term *b)
{
    term batch = {0}, rows = {0}, columns = {0}, summed_labels = {0};
    for (int axis = 0; axis < a->rank; axis++) {
        char label = a->labels[axis];
        term *shared = e->uses[(int)label] > 0 ? &batch : &summed_labels;
        append(axis_of(b, label) < 0 ? &rows : shared, label);
    }
    for (int axis = 0; axis < b->rank; axis++) {
        if (axis_of(a, b->labels[axis]) < 0)
            append(&columns, b->labels[axis]);
    }
    term product = joined(joined(batch, &rows), &columns);
    if (summed_labels.rank == 0) {
        const ig_tensor *left = arrange(e, a, product).tensor;
        product.tensor = ig_mul(e->g, left, arrange(e, b, product).tensor);
        return product;
    }
    term left = arrange(e, a, joined(joined(batch, &rows), &summed_labels));
    term right = arrange(e, b, joined(joined(batch, &columns), &summed_labels));
    product.tensor =
        ig_general_matmul(e->g, left.tensor, right.tensor, batch.rank, summed_labels.rank);
    return product;
}

const ig_tensor *ig_einsum(ig_graph *g, const char *text, const ig_tensor *const *operands,
                           size_t count)
{
    equation e = {.g = g, .text = text, .next = text};
    term *terms = IG_NEW(g->arena, term, count);
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && *e.next++ != ',')
            ig_invalid(g, "the equation '%s' has too few terms for %zu operands", text, count);
        terms[i] = read_term(&e, operands[i]);
        note_extents(&e, &terms[i]);
    }
    term result = read_result(&e), product = {0};
    for (size_t i = 0; i < count; i++) {
        term operand = take_operand(&e, &terms[i], &product);
        product = i > 0 ? multiply(&e, &product, &operand) : operand;
        if (i + 1 < count)
            ig_expect_within_limits(g, (size_t)product.rank, product.tensor->sizes);
    }
    return arrange(&e, &product, result).tensor;
}
