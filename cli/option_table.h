/* The table of options: options.c parses the command line by it, and help.c prints it. */
#ifndef CLI_OPTION_TABLE_H
#define CLI_OPTION_TABLE_H

#include "options.h"

/* Sets of commands, with a bit for each. */
#define FOR(command) (1U << (command))
#define FOR_MODELS (FOR(RUN) | FOR(BENCH) | FOR(TUNE) | FOR(INSPECT) | FOR(VERIFY) | FOR(COMPILE))
#define FOR_PACKING (FOR(COMPILE) | FOR(METAL_PACK))
#define FOR_DEVICES (FOR_MODELS | FOR(REPORT))
#define FOR_ALL (FOR_DEVICES | FOR(METAL_PACK) | FOR(DEVICES) | FOR(COMPLETION) | FOR(NO_COMMAND))

enum { OPTION_COUNT = 46, MAX_EXAMPLES = 3 };

typedef struct command_row {
    const char *name, *operand, *summary;
    const char *examples[MAX_EXAMPLES]; /* what follows "ingot NAME" */
} command_row;

/* How an option's argument becomes a field of `options`. */
typedef struct value_kind {
    bool (*parse)(const char *text, void *field); /* false if the text is not valid */
    const char *expectation;                      /* completes "--option takes ..." */
    const char *const *words; /* all valid values and then null, for a choice; else null */
    bool is_list;             /* the field is a text_list, so the option may be repeated */
} value_kind;

/* The headings of the help, in the order that it prints them. */
typedef enum option_group {
    GROUP_INPUTS,
    GROUP_RESULTS,
    GROUP_MEASURING,
    GROUP_PACKAGING,
    GROUP_DEVICE,
    GROUP_PICTURES,
    GROUP_METHODS,
    GROUP_COMPILER,
    GROUP_GENERAL,
    GROUP_COUNT
} option_group;

typedef struct option_row {
    const char *name;
    char letter;          /* 0 if it has no short form */
    const char *argument; /* as the help shows it; null for a flag */
    const value_kind *kind;
    size_t offset; /* of its field in `options` */
    unsigned commands;
    option_group group;
    const char *help;
} option_row;

extern const command_row command_table[NO_COMMAND];
extern const option_row *const option_table; /* OPTION_COUNT rows */

#endif
