#include "tool.h"

#include "system.h"
#include "text.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_WORDS = 16, MAX_SHOWN_LINES = 100 };

bool tool_exists(const char *name)
{
    return is_on_path(name);
}

typedef struct scratch {
    char *folder, *input, *output, *messages;
} scratch;

static void show_messages(const char *path)
{
    file_contents messages;
    ingot_error ignored;
    char *rest = NULL;
    const bool is_read = read_file(path, &messages, &ignored) == INGOT_OK;
    const char *line = is_read ? strtok_r(messages.data, "\r\n", &rest) : NULL;
    for (int shown = 0; line && shown < MAX_SHOWN_LINES; shown++) {
        print_notice("%s", line);
        line = strtok_r(NULL, "\r\n", &rest);
    }
    free(messages.data);
}

static ingot_status spawn(const char *const *words, const scratch *files, ingot_error *error)
{
    char *arguments[MAX_WORDS + 1] = {(char *)words[0]};
    for (size_t i = 1; i < MAX_WORDS && words[i]; i++)
        arguments[i] = strcmp(words[i], INPUT_FILE) == 0    ? files->input
                       : strcmp(words[i], OUTPUT_FILE) == 0 ? files->output
                                                            : (char *)words[i];
    ending end;
    if (!run_program(arguments, files->messages, &end))
        return FAIL(error, INGOT_IO_ERROR, "cannot run %s: %s", words[0], strerror(errno));
    if (!end.is_signal && end.number == 0)
        return INGOT_OK;
    show_messages(files->messages);
    return FAIL(error, INGOT_INVALID_MODEL, "%s ended with %s %d", words[0],
                end.is_signal ? "signal" : "status", end.number);
}

static ingot_status run_in(const scratch *files, const char *const *words, bytes input,
                           file_contents *output, ingot_error *error)
{
    TRY(write_file(files->input, &input, 1, error));
    TRY(spawn(words, files, error));
    if (output && (read_file(files->output, output, error) != INGOT_OK || output->size == 0))
        return FAIL(error, INGOT_IO_ERROR, "%s reported success, but wrote nothing", words[0]);
    return INGOT_OK;
}

ingot_status tool_run(const char *const *words, const char *input_name, bytes input,
                      const char *output_name, file_contents *output, ingot_error *error)
{
    scratch files = {0};
    ingot_status status = create_temporary_folder(&files.folder)
                              ? INGOT_OK
                              : FAIL(error, INGOT_IO_ERROR, "cannot make the folder %s: %s",
                                     files.folder, strerror(errno));
    if (status == INGOT_OK) {
        files.input = format_text("%s/%s", files.folder, input_name);
        files.output = format_text("%s/%s", files.folder, output ? output_name : "nothing");
        files.messages = format_text("%s/messages.txt", files.folder);
        status = run_in(&files, words, input, output, error);
        char *made[] = {files.input, files.output, files.messages};
        for (size_t i = 0; i < COUNT_OF(made); i++) {
            remove(made[i]);
            free(made[i]);
        }
        rmdir(files.folder);
    }
    free(files.folder);
    return status;
}
