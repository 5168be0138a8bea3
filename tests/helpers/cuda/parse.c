/* Reads a module of PTX that has one entry point. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/table.h"
#include "machine.h"

/* One register, or `count` of them whose names end in their numbers. */
typedef struct declaration {
    const char *name;
    uint32_t first_row, rows_each, count;
} declaration;

typedef struct parser {
    ig_arena *arena;
    program *program;
    const char *at;
    uint32_t line;
    char word[128];
    IG_LIST(declaration) declarations;
    IG_LIST(operand *) jumps;
    ig_table labels, constants, spellings;
    const char *arguments;
} parser;

static _Noreturn void reject(const parser *p, const char *problem, const char *subject)
{
    ig_raise(p->arena, INGOT_DEVICE_ERROR, "line %u; error: %s '%s'", p->line, problem, subject);
}

/* ---- Words ---- */

static char peek(parser *p)
{
    for (; isspace((unsigned char)*p->at); p->at++)
        p->line += *p->at == '\n';
    return *p->at;
}

static bool accept(parser *p, char sign)
{
    bool is_there = peek(p) == sign;
    p->at += is_there;
    return is_there;
}

static void expect(parser *p, char sign)
{
    if (!accept(p, sign))
        reject(p, "expected", (char[]){sign, 0});
}

/* Valid until the next word is read. */
static const char *read_word(parser *p)
{
    size_t length = 0;
    for (peek(p); length + 2 < sizeof p->word; length++) {
        char c = p->at[length];
        if (c == ':' && p->at[length + 1] == ':')
            length++;
        else if (!isalnum((unsigned char)c) && c != '.' && c != '_' && c != '%' && c != '"')
            break;
    }
    if (length == 0)
        reject(p, "unexpected", (char[]){*p->at, 0});
    memcpy(p->word, p->at, length);
    p->word[length] = 0;
    p->at += length;
    return p->word;
}

static const char *read_name(parser *p)
{
    return ig_format(p->arena, "%s", read_word(p));
}

static void expect_word(parser *p, const char *word)
{
    if (strcmp(read_word(p), word) != 0)
        reject(p, "expected", word);
}

static int64_t read_number(parser *p)
{
    bool is_negative = accept(p, '-');
    char *end;
    uint64_t value = strtoull(read_word(p), &end, 0);
    if (*end)
        reject(p, "not a number:", p->word);
    return (int64_t)(is_negative ? -value : value);
}

/* ---- Operands ---- */

static uint32_t constant_row(parser *p, int64_t value)
{
    ig_key key = IG_KEY((uint64_t)value);
    const constant *known = ig_table_get(&p->constants, key);
    if (known)
        return known->row;
    constant made = {p->program->row_count, (uint64_t)value};
    p->program->row_count += 2;
    IG_PUSH(p->arena, p->program->constants, made);
    ig_table_put(p->arena, &p->constants, key, IG_COPY(p->arena, constant, &made, 1));
    return made.row;
}

static uint32_t read_register(parser *p)
{
    const char *name = read_word(p);
    if (strcmp(name, p->arguments) == 0) /* its address in the parameter space */
        return constant_row(p, 0);
    size_t stem = strcspn(name, "0123456789");
    for (size_t i = p->declarations.count; i-- > 0;) {
        const declaration *d = &p->declarations.items[i];
        if (d->count == 0 && strcmp(name, d->name) == 0)
            return d->first_row;
        if (d->count == 0 || !name[stem] || strncmp(name, d->name, stem) != 0 || d->name[stem])
            continue;
        unsigned long number = strtoul(name + stem, NULL, 10);
        if (number < d->count)
            return d->first_row + (uint32_t)number * d->rows_each;
    }
    reject(p, "unknown symbol", name);
}

/* The bracket that opens an address is skipped here, and the one that closes it by the caller. */
static operand read_operand(parser *p)
{
    uint32_t rows[128];
    operand o = {.count = 1};
    accept(p, '[');
    if (accept(p, '{')) {
        for (o.count = 0; o.count == 0 || (o.count < IG_COUNT(rows) && accept(p, ',')); o.count++)
            rows[o.count] = read_register(p);
        expect(p, '}');
    } else if (isdigit((unsigned char)peek(p)) || peek(p) == '-') {
        o.value = read_number(p);
        rows[0] = constant_row(p, o.value);
    } else {
        rows[0] = read_register(p);
        while (accept(p, '+'))
            o.value += read_number(p);
        if (o.value != (int32_t)o.value)
            reject(p, "an offset must fit a signed word:", p->word);
    }
    o.rows = IG_COPY(p->arena, uint32_t, rows, o.count);
    return o;
}

/* ---- Instructions ---- */

static bool matches(const char *pattern, const char *name, uint32_t *number)
{
    for (; *pattern; pattern++) {
        if (*pattern == '#' && isdigit((unsigned char)*name)) {
            char *end;
            *number = (uint32_t)strtoul(name, &end, 10);
            name = end;
        } else if (*pattern != *name++) {
            return false;
        }
    }
    return !*name;
}

/* An instruction that has only its form and number so far. */
static instruction look_up(parser *p, const char *name)
{
    ig_key key = ig_key_of_text(name);
    const instruction *known = ig_table_get(&p->spellings, key);
    if (known)
        return *known;
    const form *lists[] = {arithmetic_forms, access_forms, async_forms,
                           control_forms,    matrix_forms, tensor_forms};
    for (size_t i = 0; i < IG_COUNT(lists); i++) {
        for (const form *f = lists[i]; f->name; f++) {
            instruction in = {.form = f};
            if (!matches(f->name, name, &in.number))
                continue;
            if (f->since > p->program->architecture ||
                f->is_hopper_only > p->program->is_hopper_only)
                reject(p, "the target lacks", name);
            ig_table_put(p->arena, &p->spellings, key, IG_COPY(p->arena, instruction, &in, 1));
            return in;
        }
    }
    reject(p, "the stand-in does not know the instruction", name);
}

static void read_instruction(parser *p, const char *name, uint32_t guard, bool is_guard_negated)
{
    instruction in = look_up(p, name);
    in.guard = guard;
    in.is_guard_negated = is_guard_negated;
    in.line = p->line;
    operand operands[MAX_OPERANDS];
    if (strcmp(in.form->name, "bra") == 0)
        operands[in.operand_count++] = (operand){.label = read_name(p)};
    while (!accept(p, ';')) {
        if (in.operand_count == MAX_OPERANDS)
            reject(p, "too many operands for", in.form->name);
        if (in.operand_count > 0)
            expect(p, ',');
        operands[in.operand_count++] = read_operand(p);
        accept(p, ']');
    }
    if (in.operand_count < in.form->operand_count)
        reject(p, "too few operands for", in.form->name);
    operand *kept = IG_COPY(p->arena, operand, operands, in.operand_count);
    if (in.operand_count > 0 && kept->label)
        IG_PUSH(p->arena, p->jumps, kept);
    in.operands = kept;
    IG_PUSH(p->arena, p->program->code, in);
}

static void declare_registers(parser *p)
{
    uint32_t rows_each = strstr(read_word(p), "64") ? 2 : 1;
    do {
        declaration d = {read_name(p), p->program->row_count, rows_each, 0};
        if (accept(p, '<')) {
            d.count = (uint32_t)read_number(p);
            expect(p, '>');
        }
        p->program->row_count += rows_each * (d.count ? d.count : 1);
        IG_PUSH(p->arena, p->declarations, d);
    } while (accept(p, ','));
    expect(p, ';');
}

static void read_statement(parser *p)
{
    if (accept(p, '@')) {
        bool is_negated = accept(p, '!');
        uint32_t guard = read_register(p);
        read_instruction(p, read_word(p), guard, is_negated);
        return;
    }
    const char *word = read_word(p);
    if (strcmp(word, ".reg") == 0) {
        declare_registers(p);
    } else if (strcmp(word, ".pragma") == 0) {
        read_word(p);
        expect(p, ';');
    } else if (accept(p, ':')) {
        if (ig_table_get(&p->labels, ig_key_of_text(word)))
            reject(p, "a second label named", word);
        ig_table_put(p->arena, &p->labels, ig_key_of_text(word),
                     IG_COPY(p->arena, size_t, &p->program->code.count, 1));
    } else {
        read_instruction(p, word, NO_ROW, false);
    }
}

/* ---- The module ---- */

/* Reads `.align N .b8 name[`, and gives the name. */
static const char *read_byte_array(parser *p)
{
    expect_word(p, ".align");
    read_number(p);
    expect_word(p, ".b8");
    const char *name = read_name(p);
    expect(p, '[');
    return name;
}

static uint32_t read_extent(parser *p)
{
    uint32_t x = (uint32_t)read_number(p);
    while (accept(p, ','))
        expect_word(p, "1");
    return x;
}

static void read_directive(parser *p)
{
    program *out = p->program;
    const char *word = read_name(p);
    char *end;
    if (strcmp(word, ".version") == 0) {
        out->version = 10 * (int)strtol(read_word(p), &end, 10);
        out->version += *end ? (int)strtol(end + 1, NULL, 10) : 0;
    } else if (strcmp(word, ".target") == 0 && strncmp(read_word(p), "sm_", 3) == 0) {
        out->architecture = (int)strtol(p->word + 3, &end, 10);
        out->is_hopper_only = *end == 'a';
    } else if (strcmp(word, ".address_size") == 0) {
        expect_word(p, "64");
    } else if (strcmp(word, ".extern") == 0) {
        expect_word(p, ".shared");
        declaration shared = {read_byte_array(p), SHARED_ROW, 1, 0};
        IG_PUSH(p->arena, p->declarations, shared);
        expect(p, ']');
        expect(p, ';');
    } else if (strcmp(word, ".entry") == 0) {
        out->entry = read_name(p);
        expect(p, '(');
        expect_word(p, ".param");
        p->arguments = read_byte_array(p);
        out->argument_bytes = (uint32_t)read_number(p);
        expect(p, ']');
        expect(p, ')');
    } else if (strcmp(word, ".maxntid") == 0) {
        out->max_threads = read_extent(p);
    } else if (strcmp(word, ".minnctapersm") == 0) {
        out->resident_blocks = read_extent(p);
    } else if (strcmp(word, ".reqnctapercluster") == 0 && out->architecture >= 90) {
        out->cluster_size = read_extent(p);
    } else if (strcmp(word, ".visible") != 0 && strcmp(word, ".explicitcluster") != 0) {
        reject(p, "the stand-in does not know the directive", word);
    }
}

const program *parse_ptx(ig_arena *arena, const char *text)
{
    static const declaration special[] = {{"_", NO_ROW},
                                          {"%tid.x", TID_ROW},
                                          {"%ctaid.x", CTAID_ROW},
                                          {"%ctaid.y", CTAID_ROW + 1},
                                          {"%ctaid.z", CTAID_ROW + 2},
                                          {"%globaltimer", TIMER_ROW}};
    program *out = IG_NEW(arena, program, 1);
    *out = (program){
        .max_threads = 1024, .resident_blocks = 1, .cluster_size = 1, .row_count = FIRST_ROW};
    parser p = {.arena = arena, .program = out, .at = text, .line = 1};
    for (size_t i = 0; i < IG_COUNT(special); i++)
        IG_PUSH(arena, p.declarations, special[i]);
    while (!accept(&p, '{'))
        read_directive(&p);
    if (!p.arguments || !out->version || !out->architecture)
        reject(&p, "missing one of", ".version, .target and .entry");
    while (!accept(&p, '}'))
        read_statement(&p);
    if (peek(&p))
        reject(&p, "text after the entry point:", read_word(&p));
    p.at = ";";
    read_instruction(&p, "ret", NO_ROW, false);
    for (size_t i = 0; i < p.jumps.count; i++) {
        operand *jump = p.jumps.items[i];
        const size_t *place = ig_table_get(&p.labels, ig_key_of_text(jump->label));
        if (!place)
            reject(&p, "unknown label", jump->label);
        jump->value = (int64_t)*place;
    }
    return out;
}
