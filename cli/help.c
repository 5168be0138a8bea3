#include "help.h"

#include "option_table.h"
#include "text.h"

#include <ingot/package.h>

#include <stdio.h>
#include <string.h>

enum { OPTION_COLUMNS = 20 }; /* for an option's name and argument */

static const char *const group_titles[GROUP_COUNT] = {
    [GROUP_INPUTS] = "Inputs",
    [GROUP_RESULTS] = "Outputs",
    [GROUP_MEASURING] = "Measuring",
    [GROUP_PACKAGING] = "Packaging",
    [GROUP_DEVICE] = "Device and precision",
    [GROUP_PICTURES] = "PNG and JPEG inputs (the steps apply in this order)",
    [GROUP_METHODS] = "ExecuTorch and TFLite files",
    [GROUP_COMPILER] = "Compiler",
    [GROUP_GENERAL] = "General",
};

static void print_examples(const command_row *row, size_t most)
{
    for (size_t i = 0; i < most && row->examples[i]; i++)
        printf("    ingot %s%s%s\n", row->name, *row->examples[i] ? " " : "", row->examples[i]);
}

static void print_overview(void)
{
    puts(
        "Usage: ingot COMMAND [OPTION]...\nRuns neural networks on a GPU or the CPU.\n\nCommands:");
    for (const command_row *row = command_table; row < command_table + NO_COMMAND; row++)
        printf("  %-10s %-7s %s\n", row->name, row->operand, row->summary);
    puts("\nA MODEL is an .onnx, .pte, .tflite or .ingot file. 'ingot COMMAND --help' lists a "
         "command's options.\n\nExamples:");
    for (const command_row *row = command_table; row < command_table + NO_COMMAND; row++)
        print_examples(row, 1);
}

static void print_usage(const command_row *row)
{
    printf("Usage: ingot %s [OPTION]...%s%s\n  %s\n\nExamples:\n", row->name,
           *row->operand ? " " : "", row->operand, row->summary);
    print_examples(row, MAX_EXAMPLES);
}

/* Prints nothing if the command has no option in the group. */
static void print_group(option_group group, command topic)
{
    bool has_title = false;
    for (const option_row *row = option_table; row < option_table + OPTION_COUNT; row++) {
        if (row->group != group || !(row->commands & FOR(topic)))
            continue;
        if (!has_title)
            printf("\n%s:\n", group_titles[group]);
        has_title = true;
        const char letter[] = {'-', row->letter, ',', '\0'};
        printf("  %3s --%s %-*s %s\n", row->letter ? letter : "", row->name,
               OPTION_COLUMNS - (int)strlen(row->name), row->argument ? row->argument : "",
               row->help);
    }
}

static void print_profiles(void)
{
    puts("\nProfiles for --target (vulkan, opencl, metal and cuda each mean their first profile):");
    const ingot_profile_info *profile = NULL;
    for (size_t i = 0; (profile = ingot_package_profile(i)); i++)
        printf("  %-13s %-7s %s\n", profile->name, profile->kind, profile->description);
}

void print_help(command topic)
{
    if (topic == NO_COMMAND)
        print_overview();
    else
        print_usage(&command_table[topic]);
    for (option_group group = 0; group < GROUP_COUNT; group++)
        print_group(group, topic);
    if (topic == COMPILE)
        print_profiles();
    puts(
        "\nExit status: 0 success; 1 a bad model or input, or a failed comparison; 2 wrong usage;\n"
        "3 a device failure.");
}

void print_usage_error(command topic, const char *message)
{
    if (topic == NO_COMMAND)
        print_notice("%s (see 'ingot --help')", message);
    else
        print_notice("%s (see 'ingot %s --help')", message, command_table[topic].name);
}
