/* Scripts that complete the command line, written from the table of options. */
#include "commands.h"
#include "option_table.h"
#include "spelling.h"
#include "text.h"

#include <stdio.h>
#include <string.h>

static const char *const shells[] = {"bash", "zsh", "fish", NULL};

/* The command's option after `row`, or its first one after null. Null after the last. */
static const option_row *next_option(command topic, const option_row *row)
{
    for (row = row ? row + 1 : option_table; row < option_table + OPTION_COUNT; row++) {
        if (row->commands & FOR(topic))
            return row;
    }
    return NULL;
}

/* Null unless the option takes one of a few words. */
static const char *const *choices_of(const option_row *row)
{
    return row->offset == offsetof(options, device)     ? device_kinds
           : row->offset == offsetof(options, limits)   ? limit_names
           : row->offset == offsetof(options, disabled) ? feature_names
                                                        : row->kind->words;
}

static bool takes_path(const option_row *row)
{
    return strstr(row->argument, "FILE") || strstr(row->argument, "PATH") ||
           strstr(row->argument, "DIR");
}

static void print_words(const char *const *words)
{
    for (size_t i = 0; words && words[i]; i++)
        printf("%s%s", i ? " " : "", words[i]);
}

/* In single quotes, which fish lets a backslash escape and zsh does not. */
static void print_quoted(const char *text, bool is_fish)
{
    for (; *text; text++) {
        if (*text == '\'')
            fputs(is_fish ? "\\'" : "'\\''", stdout);
        else
            printf("%s%c", !is_fish && strchr("[]:", *text) ? "\\" : "", *text);
    }
}

/* ---- bash ---- */

static void print_bash_values(void)
{
    puts("    case $previous in");
    for (const option_row *row = option_table; row < option_table + OPTION_COUNT; row++) {
        if (!row->argument)
            continue;
        printf("    --%s", row->name);
        if (row->letter)
            printf(" | -%c", row->letter);
        if (takes_path(row)) {
            puts(") return ;;");
            continue;
        }
        fputs(") words='", stdout);
        print_words(choices_of(row));
        puts("' ;;");
    }
}

static void print_bash(void)
{
    puts(
        "_ingot() {\n"
        "    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} words\n"
        "    COMPREPLY=()\n"
        "    # bash splits --name=value at the equals sign.\n"
        "    [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}\n"
        "    [[ $current == = ]] && current=");
    print_bash_values();
    fputs("    *) case $COMP_CWORD:${COMP_WORDS[1]}:$current in\n        1:*) words='", stdout);
    for (command each = 0; each < NO_COMMAND; each++)
        printf("%s ", command_table[each].name);
    puts("--help --version' ;;");
    for (command each = 0; each < NO_COMMAND; each++) {
        printf("        *:%s:-*) words='", command_table[each].name);
        for (const option_row *row = NULL; (row = next_option(each, row));)
            printf(" --%s", row->name);
        puts("' ;;");
    }
    fputs("        *:completion:*) words='", stdout);
    print_words(shells);
    puts("' ;;\n"
         "        *) return ;;\n"
         "        esac ;;\n"
         "    esac\n"
         "    compopt +o default 2>/dev/null\n"
         "    COMPREPLY=($(compgen -W \"$words\" -- \"$current\"))\n"
         "}\n"
         "complete -o default -F _ingot ingot");
}

/* ---- zsh ---- */

static void print_zsh_option(const option_row *row, const char *spelling)
{
    printf(" \\\n        '%s%s%s[", row->kind->is_list ? "*" : "", spelling,
           !row->argument       ? ""
           : spelling[1] == '-' ? "="
                                : "+");
    print_quoted(row->help, false);
    putchar(']');
    if (row->argument && choices_of(row)) {
        fputs(":value:(", stdout);
        print_words(choices_of(row));
        putchar(')');
    } else if (row->argument) {
        fputs(takes_path(row) ? ":file:_files" : ":value: ", stdout);
    }
    putchar('\'');
}

static void print_zsh(void)
{
    puts("#compdef ingot\n_ingot() {\n    if ((CURRENT == 2)); then\n        local -a commands=(");
    for (command each = 0; each < NO_COMMAND; each++) {
        printf("            '%s:", command_table[each].name);
        print_quoted(command_table[each].summary, false);
        puts("'");
    }
    puts("        )\n        _describe command commands\n        return\n    fi\n"
         "    shift words\n    ((CURRENT--))\n    case $words[1] in");
    for (command each = 0; each < NO_COMMAND; each++) {
        printf("    %s) _arguments '%s", command_table[each].name,
               each == COMPLETION ? ":shell:(" : "*:file:_files");
        print_words(each == COMPLETION ? shells : NULL);
        fputs(each == COMPLETION ? ")'" : "'", stdout);
        for (const option_row *row = NULL; (row = next_option(each, row));) {
            phrase name;
            snprintf(name.text, sizeof name.text, "--%s", row->name);
            print_zsh_option(row, name.text);
            if (row->letter)
                print_zsh_option(row, (const char[]){'-', row->letter, '\0'});
        }
        puts(" ;;");
    }
    puts("    esac\n}\n"
         "if [[ $funcstack[1] == _ingot ]]; then _ingot \"$@\"; else compdef _ingot ingot; fi");
}

/* ---- fish ---- */

static void print_fish_option(const option_row *row, command topic)
{
    printf("complete -c ingot -n '__fish_seen_subcommand_from %s' -l %s", command_table[topic].name,
           row->name);
    if (row->letter)
        printf(" -s %c", row->letter);
    if (row->argument) {
        fputs(takes_path(row) ? " -r -F -a '" : " -x -a '", stdout);
        print_words(choices_of(row));
        putchar('\'');
    }
    fputs(" -d '", stdout);
    print_quoted(row->help, true);
    puts("'");
}

static void print_fish(void)
{
    for (command each = 0; each < NO_COMMAND; each++) {
        printf("complete -c ingot -n __fish_use_subcommand -f -a %s -d '",
               command_table[each].name);
        print_quoted(command_table[each].summary, true);
        puts("'");
        for (const option_row *row = NULL; (row = next_option(each, row));)
            print_fish_option(row, each);
    }
    fputs("complete -c ingot -n '__fish_seen_subcommand_from completion' -f -a '", stdout);
    print_words(shells);
    puts("'");
}

ingot_status command_completion(const options *given, ingot_error *error)
{
    static void (*const printers[])(void) = {print_bash, print_zsh, print_fish};
    for (size_t i = 0; shells[i]; i++) {
        if (strcmp(given->model, shells[i]) == 0) {
            printers[i]();
            return INGOT_OK;
        }
    }
    set_error(error, INGOT_INVALID_ARGUMENT, "'completion' takes bash, zsh or fish, not '%s'",
              given->model);
    return suggest_one_of(shells, given->model, error);
}
