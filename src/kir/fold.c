/* Arithmetic, simplified as it is built.
 *
 * A constant goes to the right of an operation, and a constant term to the outside of a sum, so the
 * addresses of an unrolled loop share one base. No rule looks at the numbers of nodes, which depend
 * on the C compiler, and none changes a NaN, an infinity or the sign of a zero. */
#include <assert.h>

#include "base/checked.h"
#include "base/type.h"
#include "kir/builder.h"

/* What a rule returns when it does not apply. */
static const kir_val none;

static uint32_t bound_of(const kir_builder *b, kir_val x)
{
    return kir_node_of(b, x)->bound;
}

static bool is_power_of_two(uint32_t x)
{
    return x && !(x & (x - 1));
}

/* The first operand of `x`, if `op` made it. */
static kir_val operand_of(const kir_builder *b, kir_val x, unsigned op)
{
    const kir_inst *inst = &kir_node_of(b, x)->inst;
    return inst->op == op ? (kir_val){inst->args[0]} : none;
}

/* If `*x` is `y op k` for a constant k, replaces it with y and returns k. Otherwise returns
 * `neutral`. */
static uint32_t peel(const kir_builder *b, kir_val *x, kir_op op, uint32_t neutral)
{
    const kir_inst *inst = &kir_node_of(b, *x)->inst;
    if (inst->op == op && kir_is_constant(b, (kir_val){inst->args[1]}, &neutral))
        x->id = inst->args[0];
    return neutral;
}

/* ---- Bounds ---- */

/* An upper bound on the word that `op` yields, from those of its last two operands. */
static uint64_t result_bound(const kir_builder *b, kir_op op, kir_val x, kir_val y)
{
    uint32_t least_right = 0;
    kir_is_constant(b, y, &least_right);
    return kir_result_bound(op, bound_of(b, x), bound_of(b, y), least_right);
}

/* Interns the operation with no further rewriting, unless its bound shows it to be 0. */
static kir_val make(kir_builder *b, kir_op op, kir_type type, kir_val x, kir_val y, kir_val z)
{
    uint64_t bound = UINT32_MAX;
    if (type == KIR_WORD)
        bound = z.id ? result_bound(b, op, y, z) : result_bound(b, op, x, y);
    if (bound == 0)
        return kir_word(b, 0);
    kir_inst inst = {.op = op, .type = type, .args = {x.id, y.id, z.id}};
    return kir_intern(b, inst, bound < UINT32_MAX ? (uint32_t)bound : UINT32_MAX);
}

/* `x op k` of words, for a rule that has already brought it into its final form. */
static kir_val make_with_constant(kir_builder *b, kir_op op, kir_val x, uint32_t k)
{
    return make(b, op, KIR_WORD, x, kir_word(b, k), none);
}

/* ---- Identities ---- */

static kir_val add_constant(kir_builder *b, kir_val x, uint32_t k)
{
    k += peel(b, &x, KIR_ADD, 0);
    return k ? make_with_constant(b, KIR_ADD, x, k) : x;
}

static kir_val multiply_by_constant(kir_builder *b, kir_val x, uint32_t k)
{
    uint32_t term = peel(b, &x, KIR_ADD, 0) * k;
    k <<= peel(b, &x, KIR_SHL, 0);
    k *= peel(b, &x, KIR_MUL, 1);
    if (!is_power_of_two(k))
        x = make_with_constant(b, KIR_MUL, x, k);
    else if (k > 1)
        x = make_with_constant(b, KIR_SHL, x, (uint32_t)__builtin_ctz(k));
    return kir_opk(b, KIR_ADD, x, term);
}

static kir_val shift_right(kir_builder *b, kir_val x, uint32_t count)
{
    count += peel(b, &x, KIR_USHR, 0);
    if (count > 31)
        return kir_word(b, 0);
    kir_val base = x;
    uint32_t term = peel(b, &base, KIR_ADD, 0);
    if (term != 0 && term % (1U << count) == 0 && (uint64_t)bound_of(b, base) + term <= UINT32_MAX)
        return add_constant(b, shift_right(b, base, count), term >> count);
    return count ? make_with_constant(b, KIR_USHR, x, count) : x;
}

/* How many of a word's lowest bits are known to be 0. */
static int trailing_zeros(const kir_builder *b, kir_val x, int depth)
{
    const kir_inst *inst = &kir_node_of(b, x)->inst;
    if (inst->op == KIR_CONSTANT)
        return inst->subject ? __builtin_ctz(inst->subject) : 32;
    if (depth == 0)
        return 0;
    uint32_t count;
    kir_val left = {inst->args[0]}, right = {inst->args[1]};
    switch (inst->op) {
    case KIR_BEGIN_FOR:
        right.id = inst->args[2];
        /* fall through */
    case KIR_ADD:
    case KIR_UMIN:
        return (int)ig_min(trailing_zeros(b, left, depth - 1), trailing_zeros(b, right, depth - 1));
    case KIR_MUL:
        return (int)ig_min(trailing_zeros(b, left, depth - 1) + trailing_zeros(b, right, depth - 1),
                           32);
    case KIR_SHL:
        return kir_is_constant(b, right, &count) ? (int)count : 0;
    default:
        return 0;
    }
}

static kir_val mask_with_constant(kir_builder *b, kir_val x, uint32_t mask)
{
    enum { SEARCH_DEPTH = 6 }; /* levels of operands to look through */
    kir_val base = x;
    uint32_t term = peel(b, &base, KIR_ADD, 0);
    if ((uint64_t)mask >> trailing_zeros(b, base, SEARCH_DEPTH) == 0)
        return kir_word(b, term & mask);
    x = term & kir_fill_low_bits(mask) ? x : base;
    if (!(kir_fill_low_bits(bound_of(b, x)) & ~mask))
        return x;
    mask &= peel(b, &x, KIR_AND, UINT32_MAX);
    return make_with_constant(b, KIR_AND, x, mask);
}

static kir_val simplify_word_and_constant(kir_builder *b, kir_op op, kir_val x, uint32_t k)
{
    uint32_t bound = bound_of(b, x);
    switch (op) {
    case KIR_ADD:
        return add_constant(b, x, k);
    case KIR_SUB:
        return add_constant(b, x, 0U - k);
    case KIR_MUL:
        return multiply_by_constant(b, x, k);
    case KIR_SHL:
        return multiply_by_constant(b, x, 1U << (k & 31));
    case KIR_MUL_HIGH:
        return (uint64_t)bound * k >> 32 ? none : kir_word(b, 0);
    case KIR_UDIV:
        return is_power_of_two(k) ? shift_right(b, x, (uint32_t)__builtin_ctz(k)) : none;
    case KIR_USHR:
        return shift_right(b, x, k & 31);
    case KIR_UMOD:
        if (is_power_of_two(k))
            return mask_with_constant(b, x, k - 1);
        return bound < k ? x : none;
    case KIR_AND:
        return mask_with_constant(b, x, k);
    case KIR_UMIN:
        return bound <= k ? x : none;
    case KIR_ULT:
        return bound < k || k == 0 ? kir_bool(b, k != 0) : none;
    case KIR_EQ:
        return bound < k ? kir_bool(b, false) : none;
    case KIR_OR:
        return k == UINT32_MAX ? kir_word(b, k) : k == 0 ? x : none;
    case KIR_XOR:
    case KIR_SSHR:
    case KIR_UMAX:
        return k == 0 ? x : none;
    default:
        return none;
    }
}

static kir_val simplify_bool_and_constant(kir_builder *b, kir_op op, kir_val x, bool k)
{
    if (op == KIR_AND || op == KIR_OR)
        return k == (op == KIR_AND) ? x : kir_bool(b, k);
    return k == (op == KIR_EQ) ? x : kir_op1(b, KIR_NOT, x);
}

static kir_val simplify_float_and_constant(kir_op op, kir_val x, uint32_t bits)
{
    bool is_neutral = ((op == KIR_FMUL || op == KIR_FDIV) && bits == ig_float_bits(1.0F)) ||
                      (op == KIR_FADD && bits == ig_float_bits(-0.0F)) ||
                      (op == KIR_FSUB && bits == ig_float_bits(0.0F));
    return is_neutral ? x : none;
}

static kir_val simplify_equal_operands(kir_builder *b, kir_op op, kir_type type, kir_val x)
{
    switch (op) {
    case KIR_AND:
    case KIR_OR:
    case KIR_UMIN:
    case KIR_UMAX:
    case KIR_SMIN:
    case KIR_SMAX:
        return x;
    case KIR_SUB:
    case KIR_XOR:
    case KIR_ULT:
    case KIR_SLT:
        return kir_constant(b, type, 0);
    case KIR_EQ:
        return kir_bool(b, true);
    default:
        return none;
    }
}

static kir_val simplify_binary(kir_builder *b, kir_op op, kir_type type, kir_val x, kir_val y)
{
    uint32_t k;
    if (kir_is_constant(b, y, &k)) {
        kir_type operands = kir_type_of(b, x);
        if (operands == KIR_WORD)
            return simplify_word_and_constant(b, op, x, k);
        return operands == KIR_BOOL ? simplify_bool_and_constant(b, op, x, k)
                                    : simplify_float_and_constant(op, x, k);
    }
    if (op == KIR_ADD) {
        uint32_t term = peel(b, &x, KIR_ADD, 0) + peel(b, &y, KIR_ADD, 0);
        return add_constant(b, make(b, KIR_ADD, type, x, y, none), term);
    }
    if (op == KIR_PACK_HALVES) {
        kir_val word = operand_of(b, x, KIR_LOW_HALF);
        return word.id == operand_of(b, y, KIR_HIGH_HALF).id ? word : none;
    }
    return x.id == y.id ? simplify_equal_operands(b, op, type, x) : none;
}

/* Converts a small word to the float 2^23 + x * *scale, by putting it in the mantissa. That costs
 * less than a conversion instruction, and a bit field needs only a mask and no shift. */
static kir_val field_as_float(kir_builder *b, kir_val x, float *scale)
{
    const uint32_t exponent = ig_float_bits(0x1p23F);
    kir_val word = x;
    uint32_t mask = peel(b, &word, KIR_AND, bound_of(b, x)), shift = peel(b, &word, KIR_USHR, 0);
    bool is_field = mask <= UINT8_MAX && kir_fill_low_bits(mask) == mask && shift % 16 <= 12;
    word = kir_opk(b, KIR_OR, is_field ? kir_opk(b, KIR_USHR, word, shift & 16) : x, exponent);
    *scale = is_field ? (float)(1U << shift % 16) : 1;
    return kir_op1(b, KIR_BITS_TO_FLOAT,
                   is_field ? kir_opk(b, KIR_AND, word, exponent | mask << shift % 16) : word);
}

/* left - right + term, each below 2^10 in size. */
typedef struct difference {
    kir_val left, right;
    int32_t term;
} difference;

static bool as_small_difference(kir_builder *b, kir_val x, difference *d)
{
    enum { SMALL = 1 << 10 };
    uint32_t term = peel(b, &x, KIR_ADD, 0);
    kir_val left = operand_of(b, x, KIR_SUB), right = kir_word(b, 0);
    if (left.id)
        right.id = kir_node_of(b, x)->inst.args[1];
    left = left.id ? left : x;
    term += peel(b, &left, KIR_ADD, 0) - peel(b, &right, KIR_ADD, 0);
    *d = (difference){left, right, (int32_t)term};
    return bound_of(b, left) < SMALL && bound_of(b, right) < SMALL && term + SMALL < 2 * SMALL;
}

bool kir_is_small(kir_builder *b, kir_val x)
{
    return as_small_difference(b, x, &(difference){0});
}

/* Converts a small difference, such as a quantised weight minus its zero point, to a float. Every
 * step is exact. */
static kir_val convert_difference(kir_builder *b, kir_val x)
{
    difference d;
    if (!as_small_difference(b, x, &d))
        return none;
    float scale;
    kir_val biased = field_as_float(b, d.left, &scale);
    kir_val excess = kir_op2(b, KIR_FSUB, kir_float(b, (float)d.term - 0x1p23F / scale),
                             kir_op1(b, KIR_UINT_TO_FLOAT, d.right));
    return kir_op3(b, KIR_FMA, biased, kir_float(b, 1 / scale), excess);
}

static kir_val simplify_unary(kir_builder *b, kir_op op, kir_val x)
{
    switch (op) {
    case KIR_SINT_TO_FLOAT:
        return convert_difference(b, x);
    case KIR_NOT:
    case KIR_FNEG:
        return operand_of(b, x, op);
    case KIR_FLOAT_TO_BITS:
        return operand_of(b, x, KIR_BITS_TO_FLOAT);
    case KIR_BITS_TO_FLOAT:
        return operand_of(b, x, KIR_FLOAT_TO_BITS);
    default:
        return none;
    }
}

static kir_val simplify_select(kir_builder *b, kir_val condition, kir_val x, kir_val y)
{
    uint32_t holds;
    if (kir_is_constant(b, condition, &holds))
        return holds ? x : y;
    if (x.id == y.id)
        return x;
    if (kir_type_of(b, x) != KIR_BOOL)
        return none;
    if (kir_is_constant(b, x, &holds))
        return holds ? kir_op2(b, KIR_OR, condition, y)
                     : kir_and(b, kir_op1(b, KIR_NOT, condition), y);
    if (kir_is_constant(b, y, &holds))
        return holds ? kir_op2(b, KIR_OR, kir_op1(b, KIR_NOT, condition), x)
                     : kir_and(b, condition, x);
    return none;
}

static kir_val simplify(kir_builder *b, kir_op op, kir_type type, kir_val x, kir_val y, kir_val z)
{
    if (z.id)
        return op == KIR_SELECT ? simplify_select(b, x, y, z) : none;
    uint32_t first, second = 0;
    if (kir_is_constant(b, x, &first) && (!y.id || kir_is_constant(b, y, &second)))
        return kir_evaluate(b, op, type, first, second);
    return y.id ? simplify_binary(b, op, type, x, y) : simplify_unary(b, op, x);
}

kir_val kir_op3(kir_builder *b, kir_op op, kir_val x, kir_val y, kir_val z)
{
    assert(op < KIR_PURE_OP_COUNT);
    kir_type type = kir_result_type(op, kir_type_of(b, x), kir_type_of(b, y), kir_type_of(b, z));
    if (type == KIR_VOID) /* kept as written, for the verifier to report */
        return make(b, op, type, x, y, z);
    if (kir_describe(op)->commutes && kir_is_constant(b, x, NULL)) {
        kir_val constant = x;
        x = y;
        y = constant;
    }
    kir_val simpler = simplify(b, op, type, x, y, z);
    return simpler.id ? simpler : make(b, op, type, x, y, z);
}

kir_val kir_op2(kir_builder *b, kir_op op, kir_val x, kir_val y)
{
    return kir_op3(b, op, x, y, none);
}

kir_val kir_op1(kir_builder *b, kir_op op, kir_val x)
{
    return kir_op3(b, op, x, none, none);
}

/* ---- Vectors ---- */

kir_val kir_vector(kir_builder *b, const kir_val *words, int count)
{
    if (count == 1)
        return words[0];
    kir_inst inst = {.op = KIR_VECTOR, .type = kir_words_type((uint32_t)count)};
    kir_val whole = operand_of(b, words[0], KIR_EXTRACT);
    bool is_whole = kir_type_of(b, whole) == inst.type;
    for (int i = 0; i < count; i++) {
        inst.args[i] = words[i].id;
        is_whole = is_whole && operand_of(b, words[i], KIR_EXTRACT).id == whole.id &&
                   kir_node_of(b, words[i])->inst.subject == (uint32_t)i;
    }
    return is_whole ? whole : kir_intern(b, inst, UINT32_MAX);
}

kir_val kir_extract(kir_builder *b, kir_val vector, int word)
{
    const kir_inst *source = &kir_node_of(b, vector)->inst;
    if (source->type == KIR_WORD && word == 0)
        return vector;
    if (source->op == KIR_VECTOR && (uint32_t)word < kir_type_words(source->type))
        return (kir_val){source->args[word]};
    kir_inst inst = {
        .op = KIR_EXTRACT, .type = KIR_WORD, .args = {vector.id}, .subject = (uint32_t)word};
    return kir_intern(b, inst, UINT32_MAX);
}
