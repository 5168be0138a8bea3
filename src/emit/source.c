/* Prints kernels as C-like source, by filling in a dialect's templates. */
#include "emit/source.h"

#include <assert.h>
#include <ctype.h>
#include <math.h>
#include <string.h>

#include "base/type.h"
#include "emit/statements.h"

static const char *const plain_c[IG_FORM_COUNT] = {
    [KIR_ADD] = "$0 + $1",
    [KIR_SUB] = "$0 - $1",
    [KIR_MUL] = "$0 * $1",
    [KIR_UDIV] = "$0 / $1",
    [KIR_UMOD] = "$0 % $1",
    [KIR_UMIN] = "min($0, $1)",
    [KIR_UMAX] = "max($0, $1)",
    [KIR_SMIN] = "(uint)min((int)$0, (int)$1)",
    [KIR_SMAX] = "(uint)max((int)$0, (int)$1)",
    [KIR_SHL] = "$0 << $1",
    [KIR_USHR] = "$0 >> $1",
    [KIR_SSHR] = "(uint)((int)$0 >> $1)",
    [KIR_FIND_MSB] = "31u - clz($0)",
    [KIR_ULT] = "$0 < $1",
    [KIR_SLT] = "(int)$0 < (int)$1",
    [KIR_AND] = "$0 & $1",
    [KIR_OR] = "$0 | $1",
    [KIR_XOR] = "$0 ^ $1",
    [KIR_NOT] = "~$0",
    [KIR_EQ] = "$0 == $1",
    [KIR_FADD] = "$0 + $1",
    [KIR_FSUB] = "$0 - $1",
    [KIR_FMUL] = "$0 * $1",
    [KIR_FNEG] = "-$0",
    [KIR_FABS] = "fabs($0)",
    [KIR_FMIN] = "fmin($0, $1)",
    [KIR_FMAX] = "fmax($0, $1)",
    [KIR_FLOOR] = "floor($0)",
    [KIR_CEIL] = "ceil($0)",
    [KIR_ROUND_EVEN] = "rint($0)",
    [KIR_FEQ] = "$0 == $1",
    [KIR_FLT] = "$0 < $1",
    [KIR_FLE] = "$0 <= $1",
    [KIR_IS_NAN] = "isnan($0)",
    [KIR_FLOAT_TO_SINT] = "(uint)(int)$0",
    [KIR_FLOAT_TO_UINT] = "(uint)$0",
    [KIR_SINT_TO_FLOAT] = "(float)(int)$0",
    [KIR_UINT_TO_FLOAT] = "(float)$0",
    [KIR_SELECT] = "$0 ? $1 : $2",
    [KIR_EXTRACT] = "$0.$1",
    [KIR_GET] = "$0",
    [KIR_SET] = "$1 = $0",
    [KIR_BEGIN_IF] = "if ($0) {",
    [KIR_BEGIN_FOR] = "for (uint $3 = $0; $3 < $1; $3 += $2) {",
    [KIR_END] = "}",
    /* A binding's element stands in place of the index. */
    [KIR_LOAD] = "$0",
    [KIR_STORE] = "$0 = $1",
    [KIR_SHARED_LOAD] = "$1[$0]",
    [KIR_SHARED_STORE] = "$2[$0] = $1",
};

static const char *const type_names[] = {
    [KIR_BOOL] = "bool",   [KIR_WORD] = "uint",   [KIR_FLOAT] = "float",
    [KIR_WORD2] = "uint2", [KIR_WORD4] = "uint4",
};

/* A binding has one pointer for each size of access. Indexed by log2 of the size in bytes. */
static const struct view {
    const char *type, *name;
} views[] = {{"uchar", "bytes"},
             {"word_half", "halves"},
             {"uint", "words"},
             {"uint2", "pairs"},
             {"uint4", "quads"}};

typedef struct printer {
    ig_arena *arena;
    const ig_dialect *dialect;
    IG_LIST(const char *) helpers;
    ig_text body;
    int indent;
    const kir_kernel *kernel;
    ig_statements chosen;
    const char **texts; /* each result's name, or its expression if it is written in place */
} printer;

/* ---- Forms ---- */

/* Whether an expression can be the operand of any operator as it stands. */
static bool is_primary(const char *text)
{
    int depth = 0;
    for (const char *c = text; *c; c++) {
        depth += (*c == '(' || *c == '[') - (*c == ')' || *c == ']');
        if (*c == ' ' && depth == 0)
            return false;
    }
    return isalnum((unsigned char)text[0]);
}

/* Whether the operand at `slot` has delimiters on both sides, and so needs no parentheses. */
static bool is_delimited(const char *form, const char *slot)
{
    const char *before = slot > form && slot[-1] == ' ' ? slot - 1 : slot;
    bool opens = before == form || strchr("([,", before[-1]) ||
                 (before - form >= 2 && strncmp(before - 2, " =", 2) == 0);
    return opens && strchr(")],;", slot[2]);
}

static void require_helper(printer *p, const char *helper)
{
    for (size_t i = 0; i < p->helpers.count; i++) {
        if (p->helpers.items[i] == helper)
            return;
    }
    IG_PUSH(p->arena, p->helpers, helper);
}

static const char *substitute(printer *p, const char *form, const char *const *operands,
                              bool is_expression)
{
    ig_text text = {0};
    const char *rest = form;
    for (const char *slot; (slot = strchr(rest, '$')); rest = slot + 2) {
        const char *operand = operands[slot[1] - '0'];
        bool is_bare = !is_expression || is_primary(operand) || is_delimited(form, slot);
        ig_append(p->arena, &text, is_bare ? "%.*s%s" : "%.*s(%s)", (int)(slot - rest), rest,
                  operand);
    }
    ig_append(p->arena, &text, "%s", rest);
    return text.chars;
}

static const char *spell(printer *p, unsigned number, const char *const *operands)
{
    const ig_form *form = &p->dialect->forms[number];
    if (form->helper)
        require_helper(p, form->helper);
    assert(form->text || plain_c[number]);
    return substitute(p, form->text ? form->text : plain_c[number], operands,
                      number < IG_FORM_KERNEL || number > IG_FORM_ARRAY);
}

#define SPELL(p, number, ...) spell(p, number, (const char *const[]){__VA_ARGS__})

static const char *numbered(printer *p, const char *stem, uint32_t number)
{
    return ig_format(p->arena, "%s%u", stem, number);
}

static void print_line(printer *p, const char *text, const char *ending)
{
    ig_append(p->arena, &p->body, "%*s%s%s\n", 4 * p->indent, "", text, ending);
}

/* ---- Expressions ---- */

/* Nine digits identify a float. The decimal mark is replaced, since printf follows the locale. */
static const char *float_literal(printer *p, uint32_t bits)
{
    float x = ig_bits_float(bits);
    if (isinf(x))
        return x < 0 ? "-INFINITY" : "INFINITY";
    if (x != 0 && !isnormal(x))
        return SPELL(p, KIR_BITS_TO_FLOAT, ig_format(p->arena, "0x%xu", bits));
    const char *digits = ig_format(p->arena, "%.9g", (double)x);
    size_t whole = strspn(digits, "-0123456789");
    const char *rest = digits + whole + strcspn(digits + whole, "0123456789e");
    return ig_format(p->arena, "%.*s.%s%sf", (int)whole, digits,
                     isdigit((unsigned char)*rest) ? "" : "0", rest);
}

static const char *literal(printer *p, const kir_inst *inst)
{
    switch (inst->type) {
    case KIR_BOOL:
        return inst->subject ? "true" : "false";
    case KIR_FLOAT:
        return float_literal(p, inst->subject);
    case KIR_WORD:
        return ig_format(p->arena, inst->subject >> 20 ? "0x%xu" : "%uu", inst->subject);
    default:
        assert(inst->type == KIR_MATRIX_SUM); /* a vector of zeros is a KIR_VECTOR */
        return SPELL(p, IG_FORM_ZERO_SUM, "");
    }
}

static const char *index_text(printer *p, const kir_inst *access)
{
    uint32_t constant;
    const char *base = p->texts[ig_split_index(p->kernel, access, &constant)];
    const char *index =
        constant
            ? substitute(p, "(int)$0 + $1", (const char *[]){base, numbered(p, "", constant)}, true)
            : base;
    if (kir_describe(access->op)->space != KIR_IN_BINDING)
        return index;
    const struct view *view = &views[__builtin_ctz(kir_access_bytes(p->kernel, access))];
    return ig_format(p->arena, "%s%u[%s]", view->name, access->subject, index);
}

static const char *subject_text(printer *p, uint32_t number)
{
    const kir_inst *inst = &p->kernel->insts[number];
    kir_space space = kir_describe(inst->op)->space;
    if (inst->op == KIR_BEGIN_FOR)
        return p->texts[number];
    if (inst->op == KIR_ATOMIC) /* "umin" and "smin" are both "min" */
        return kir_describe(inst->detail)->name +
               (inst->detail >= KIR_UMIN && inst->detail <= KIR_SMAX);
    if (inst->op == KIR_EXTRACT)
        return ig_format(p->arena, "%c", "xyzw"[inst->subject]);
    return numbered(p,
                    space == KIR_IN_LOCAL   ? "local"
                    : space == KIR_IN_ARRAY ? "shared"
                                            : "",
                    inst->subject);
}

static unsigned form_of(const kir_inst *inst)
{
    if (inst->op == KIR_ATOMIC)
        return inst->detail == KIR_SMIN || inst->detail == KIR_SMAX ? IG_FORM_SIGNED_ATOMIC
                                                                    : IG_FORM_ATOMIC;
    return inst->op == KIR_VECTOR && inst->type == KIR_WORD2 ? IG_FORM_PAIR : inst->op;
}

static const char *expression(printer *p, uint32_t number)
{
    const kir_inst *inst = &p->kernel->insts[number];
    const char *operands[KIR_MAX_ARGS + 2];
    int count = 0;
    for (; count < KIR_MAX_ARGS && inst->args[count]; count++)
        operands[count] =
            count == 0 && ig_takes_index(inst) ? index_text(p, inst) : p->texts[inst->args[count]];
    operands[count++] = subject_text(p, number);
    if (inst->op >= KIR_MATRIX_LOAD_ROWS && inst->op <= KIR_MATRIX_STORE)
        operands[count++] = numbered(p, "", inst->detail);
    operands[count] = p->texts[number];

    if (inst->op == KIR_NOT && inst->type == KIR_BOOL)
        return substitute(p, "!$0", operands, true);
    if (inst->op == KIR_SHUFFLE_XOR && inst->type == KIR_FLOAT) {
        operands[0] = SPELL(p, KIR_FLOAT_TO_BITS, operands[0]);
        return SPELL(p, KIR_BITS_TO_FLOAT, spell(p, inst->op, operands));
    }
    return spell(p, form_of(inst), operands);
}

/* ---- Statements ---- */

static bool has_param_table(const printer *p)
{
    return p->kernel->param_count > p->dialect->max_listed_params;
}

static const char *name_of(printer *p, uint32_t number)
{
    const kir_inst *inst = &p->kernel->insts[number];
    switch (inst->op) {
    case KIR_PARAM:
        return ig_format(p->arena, has_param_table(p) ? "params[%u]" : "param%u", inst->subject);
    case KIR_THREAD_INDEX:
        return "thread_index";
    case KIR_SUBGROUP_INDEX:
        return "subgroup_index";
    case KIR_GROUP_INDEX:
        return numbered(p, "group", inst->subject);
    default:
        return numbered(p, inst->op == KIR_BEGIN_FOR ? "i" : "v", number);
    }
}

/* A local is declared where it is first set, unless that is inside a block. */
static bool is_declared_late(const printer *p, uint32_t local)
{
    return p->chosen.results[p->chosen.first_set[local]].block == 0;
}

static void print_declaration(printer *p, kir_type type, const char *text)
{
    const char *name = type == KIR_MATRIX_SUM ? p->dialect->sum_matrix
                       : kir_is_matrix(type)  ? p->dialect->operand_matrix
                                              : type_names[type];
    print_line(p, ig_format(p->arena, "%s %s", name, text), ";");
}

static void print_instruction(printer *p, uint32_t number)
{
    const kir_inst *inst = &p->kernel->insts[number];
    uint32_t statement = p->chosen.results[number].statement;
    if (!statement)
        return;
    /* A matrix is passed by reference, so even a constant one needs a name. */
    bool is_literal = inst->op == KIR_CONSTANT && !kir_is_matrix(inst->type);
    p->texts[number] = is_literal ? literal(p, inst) : name_of(p, number);
    if (is_literal || inst->op == KIR_PARAM)
        return;
    const char *text = inst->op == KIR_CONSTANT ? literal(p, inst) : expression(p, number);
    if (statement != number) {
        p->texts[number] = text;
    } else if (kir_begins_block(inst->op) || inst->op == KIR_END) {
        p->indent -= inst->op == KIR_END;
        print_line(p, text, "");
        p->indent += inst->op != KIR_END;
    } else if (inst->op == KIR_SET && p->chosen.first_set[inst->subject] == number &&
               is_declared_late(p, inst->subject)) {
        print_declaration(p, p->kernel->locals[inst->subject], text);
    } else if (inst->type == KIR_VOID) {
        print_line(p, text, ";");
    } else if (kir_is_matrix(inst->type) && inst->op >= KIR_MATRIX_LOAD_ROWS) {
        print_declaration(p, inst->type, p->texts[number]);
        print_line(p, text, ";");
    } else {
        print_declaration(p, inst->type, ig_format(p->arena, "%s = %s", p->texts[number], text));
    }
}

static const char *qualifier_of(const kir_binding *binding)
{
    return binding->written_sizes ? "" : "const ";
}

static void add_argument(printer *p, ig_text *list, const char *argument)
{
    ig_append(p->arena, list, "%s\n    %s", list->length ? "," : "", argument);
}

static const char *argument_list(printer *p)
{
    const kir_kernel *kernel = p->kernel;
    ig_text list = {0};
    for (uint32_t i = 0; i < kernel->config.binding_count; i++) {
        const kir_binding *binding = &kernel->bindings[i];
        if (binding->read_sizes | binding->written_sizes)
            add_argument(
                p, &list,
                SPELL(p, IG_FORM_BUFFER_ARGUMENT, numbered(p, "", i), qualifier_of(binding)));
    }
    if (has_param_table(p)) {
        add_argument(p, &list, SPELL(p, IG_FORM_TABLE_ARGUMENT, "params"));
    } else {
        for (uint32_t i = 0; i < kernel->param_count; i++)
            add_argument(p, &list, SPELL(p, IG_FORM_PARAM_ARGUMENT, numbered(p, "param", i)));
    }
    bool is_added[KIR_OP_COUNT] = {0};
    for (uint32_t number = 1; number <= kernel->inst_count; number++) {
        unsigned op = kernel->insts[number].op;
        if (p->dialect->forms[op].argument && !is_added[op])
            add_argument(p, &list, p->dialect->forms[op].argument);
        is_added[op] = true;
    }
    return list.length ? list.chars : "";
}

static void print_declarations(printer *p)
{
    const kir_kernel *kernel = p->kernel;
    for (uint32_t i = 0; i < kernel->config.binding_count; i++) {
        const kir_binding *binding = &kernel->bindings[i];
        for (size_t size = 0; size < IG_COUNT(views); size++) {
            if (!((binding->read_sizes | binding->written_sizes) >> size & 1))
                continue;
            const char *type = ig_format(p->arena, "%s%s", qualifier_of(binding), views[size].type);
            print_line(p,
                       SPELL(p, IG_FORM_POINTER, numbered(p, "", i), type,
                             numbered(p, views[size].name, i)),
                       ";");
        }
    }
    for (uint32_t i = 0; i < kernel->array_count; i++) {
        const kir_array *array = &kernel->arrays[i];
        print_line(p,
                   SPELL(p, IG_FORM_ARRAY, numbered(p, "shared", i),
                         type_names[kir_words_type(array->words)], numbered(p, "", array->count)),
                   ";");
    }
    for (uint32_t i = 0; i < kernel->local_count; i++) {
        if (!is_declared_late(p, i))
            print_declaration(p, kernel->locals[i], numbered(p, "local", i));
    }
    ig_append(p->arena, &p->body, "\n");
}

static void print_body(printer *p)
{
    const kir_inst *insts = p->kernel->insts;
    for (uint32_t number = 1, last_barrier = 0; number <= p->kernel->inst_count; number++) {
        const kir_inst *inst = &insts[number];
        if (inst->op == KIR_BARRIER)
            last_barrier = number;
        if (p->dialect->rejoins && inst->op == KIR_END && insts[inst->subject].op == KIR_BEGIN_IF &&
            last_barrier > inst->subject)
            print_line(p, SPELL(p, KIR_BARRIER, ""), ";");
        print_instruction(p, number);
    }
}

static void print_kernel(printer *p, const kir_kernel *kernel, const char *name)
{
    assert(p->dialect->sum_matrix || !kir_uses_matrices(kernel));
    p->kernel = kernel;
    p->chosen = ig_choose_statements(p->arena, kernel);
    p->texts = IG_NEW(p->arena, const char *, kernel->inst_count + 1);
    print_line(
        p,
        SPELL(p, IG_FORM_KERNEL, name, numbered(p, "", kernel->config.threads), argument_list(p)),
        "\n{");
    p->indent++;
    print_declarations(p);
    print_body(p);
    p->indent--;
    print_line(p, "}", "");
}

ig_text ig_emit_source(ig_arena *arena, const ig_dialect *dialect, const kir_kernel *const *kernels,
                       size_t count)
{
    printer p = {.arena = arena, .dialect = dialect};
    for (size_t i = 0; i < count; i++) {
        ig_append(arena, &p.body, "%s", i > 0 ? "\n" : "");
        print_kernel(&p, kernels[i], ig_format(arena, IG_KERNEL_NAME, i));
    }
    ig_text source = {0};
    if (dialect->prologue)
        ig_append(arena, &source, "%s\n", dialect->prologue);
    for (size_t i = 0; i < p.helpers.count; i++)
        ig_append(arena, &source, "%s\n", p.helpers.items[i]);
    ig_append(arena, &source, "%s", p.body.chars);
    return source;
}
