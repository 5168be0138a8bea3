#include "options.h"

#include "option_table.h"
#include "spelling.h"
#include "text.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_DEBUG_LEVEL 2

/* What getopt_long returns for a row: its letter, or a number past all letters. */
static int code_of(size_t row)
{
    return option_table[row].letter ? option_table[row].letter : 256 + (int)row;
}

static const option_row *row_of(int code)
{
    for (size_t row = 0; row < OPTION_COUNT; row++) {
        if (code_of(row) == code)
            return &option_table[row];
    }
    return NULL;
}

typedef struct getopt_tables {
    struct option names[OPTION_COUNT + 1];
    char letters[2 * OPTION_COUNT + 3];
} getopt_tables;

static getopt_tables make_getopt_tables(void)
{
    /* "-" returns operands in their place, and ":" leaves the messages to us. */
    getopt_tables tables = {.letters = "-:"};
    char *letter = tables.letters + strlen(tables.letters);
    for (size_t row = 0; row < OPTION_COUNT; row++) {
        const int has_argument = option_table[row].argument ? required_argument : no_argument;
        tables.names[row] =
            (struct option){option_table[row].name, has_argument, NULL, code_of(row)};
        if (option_table[row].letter)
            *letter++ = option_table[row].letter;
        if (option_table[row].letter && option_table[row].argument)
            *letter++ = ':';
    }
    return tables;
}

static ingot_status take_command(const char *word, options *parsed, ingot_error *error)
{
    suggestion nearest = suggestion_for(word);
    consider(&nearest, "help");
    for (command each = 0; each < NO_COMMAND; each++) {
        if (strcmp(word, command_table[each].name) == 0) {
            parsed->command = each;
            return INGOT_OK;
        }
        consider(&nearest, command_table[each].name);
    }
    set_error(error, INGOT_INVALID_ARGUMENT, "there is no command '%s'", word);
    return suggest(&nearest, "", error);
}

static ingot_status take_operand(const char *operand, options *parsed, ingot_error *error)
{
    if (parsed->command == NO_COMMAND && strcmp(operand, "help") == 0) {
        parsed->help = true;
    } else if (parsed->command == NO_COMMAND) {
        return take_command(operand, parsed, error);
    } else if (parsed->command == METAL_PACK ||
               (*command_table[parsed->command].operand && !parsed->model)) {
        parsed->operands.items[parsed->operands.count++] = operand;
        parsed->model = parsed->operands.items[0];
    } else {
        return FAIL(error, INGOT_INVALID_ARGUMENT, "unexpected argument '%s'%s", operand,
                    parsed->model ? "; an input goes after -i" : "");
    }
    return INGOT_OK;
}

/* Suggests one of the command's own options, or any option if no command has been seen yet. */
static ingot_status suggest_option(const char *word, command topic, ingot_error *error)
{
    word += strspn(word, "-");
    char *name = format_text("%.*s", (int)strcspn(word, "="), word);
    suggestion nearest = suggestion_for(name);
    for (const option_row *row = option_table; row < option_table + OPTION_COUNT; row++) {
        if (topic == NO_COMMAND || (row->commands & FOR(topic)))
            consider(&nearest, row->name);
    }
    free(name);
    return suggest(&nearest, "--", error);
}

/* `word` is the argument at which getopt_long failed. */
static ingot_status refuse_option(const char *word, command topic, ingot_error *error)
{
    const option_row *row = row_of(optopt);
    if (row)
        return FAIL(error, INGOT_INVALID_ARGUMENT, "--%s takes %s", row->name,
                    row->argument ? row->argument : "no value");
    if (optopt)
        set_error(error, INGOT_INVALID_ARGUMENT, "unknown option '-%c'", optopt);
    else
        set_error(error, INGOT_INVALID_ARGUMENT, "unknown option '%s'", word);
    return suggest_option(word, topic, error);
}

static ingot_status refuse_value(const option_row *row, const char *value, ingot_error *error)
{
    set_error(error, INGOT_INVALID_ARGUMENT, "--%s takes %s, not '%s'", row->name,
              row->kind->expectation, value);
    return suggest_one_of(row->kind->words, value, error);
}

static ingot_status check_combination(const options *parsed, const bool *is_given,
                                      ingot_error *error)
{
    if (parsed->help || parsed->version)
        return INGOT_OK;
    if (parsed->command == NO_COMMAND)
        return FAIL(error, INGOT_INVALID_ARGUMENT, "give a command");
    const char *name = command_table[parsed->command].name;
    for (size_t row = 0; row < OPTION_COUNT; row++) {
        if (!is_given[row] || (option_table[row].commands & FOR(parsed->command)))
            continue;
        set_error(error, INGOT_INVALID_ARGUMENT, "'%s' has no option --%s", name,
                  option_table[row].name);
        return suggest_option(option_table[row].name, parsed->command, error);
    }
    /* The self-test has a model and settings of its own. */
    const bool wants_model = parsed->command != VERIFY || parsed->inputs.count ||
                             parsed->shapes.count || parsed->fetched.count ||
                             parsed->expected.count || parsed->fp32_nodes.count || parsed->method ||
                             parsed->data_files.count || parsed->precision || parsed->no_fusion ||
                             parsed->parametric;
    if (parsed->command == COMPLETION && !parsed->model)
        return FAIL(error, INGOT_INVALID_ARGUMENT, "'%s' needs bash, zsh or fish", name);
    if (*command_table[parsed->command].operand && wants_model && !parsed->model)
        return FAIL(error, INGOT_INVALID_ARGUMENT, "'%s' needs a %s file", name,
                    parsed->command == METAL_PACK ? "SPIR-V" : "model");
    if ((FOR(parsed->command) & FOR_PACKING) && !parsed->output)
        return FAIL(error, INGOT_INVALID_ARGUMENT, "'%s' needs -o and the file to write", name);
    if (parsed->metallib && parsed->no_metallib)
        return FAIL(error, INGOT_INVALID_ARGUMENT, "choose one of --metallib and --no-metallib");
    if (parsed->command == COMPILE && parsed->limits && !parsed->device)
        return FAIL(error, INGOT_INVALID_ARGUMENT, "--limits needs -d; a profile has its own");
    if (parsed->dot && parsed->json)
        return FAIL(error, INGOT_INVALID_ARGUMENT, "choose one of --dot and --json");
    return INGOT_OK;
}

static text_list *list_of(options *parsed, const option_row *row)
{
    return (void *)((char *)parsed + row->offset);
}

/* The same steps apply to every picture, so a second value would silently replace the first. */
static bool is_picture_step(const option_row *row)
{
    return row->argument && row->group == GROUP_PICTURES;
}

ingot_status options_parse(int argc, char **argv, options *parsed, ingot_error *error)
{
    *parsed = (options){.command = NO_COMMAND, .debug_level = DEFAULT_DEBUG_LEVEL};
    parsed->operands.items = allocate_zeroed((size_t)argc, sizeof(char *));
    for (const option_row *row = option_table; row < option_table + OPTION_COUNT; row++) {
        if (row->kind->is_list)
            list_of(parsed, row)->items = allocate_zeroed((size_t)argc, sizeof(char *));
    }
    const getopt_tables tables = make_getopt_tables();
    bool is_given[OPTION_COUNT] = {false};
    for (;;) {
        const char *word = argv[optind];
        const int code = getopt_long(argc, argv, tables.letters, tables.names, NULL);
        if (code == -1)
            break;
        const option_row *row = row_of(code);
        if (code == 1)
            TRY(take_operand(optarg, parsed, error));
        else if (!row)
            return refuse_option(word, parsed->command, error);
        else if (is_given[row - option_table] && is_picture_step(row))
            return FAIL(error, INGOT_INVALID_ARGUMENT,
                        "--%s is given twice, but one value serves every picture", row->name);
        else if (!row->kind->parse(optarg, (char *)parsed + row->offset))
            return refuse_value(row, optarg, error);
        else
            is_given[row - option_table] = true;
    }
    for (int i = optind; i < argc; i++)
        TRY(take_operand(argv[i], parsed, error));
    return check_combination(parsed, is_given, error);
}

void options_free(options *parsed)
{
    free(parsed->operands.items);
    for (const option_row *row = option_table; row < option_table + OPTION_COUNT; row++) {
        if (row->kind->is_list)
            free(list_of(parsed, row)->items);
    }
}
