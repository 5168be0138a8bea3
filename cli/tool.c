#include "tool.h"

#include "text.h"

#if defined(_WIN32)

/* None of the programs that the command starts is made for Windows. */
bool tool_exists(const char *name)
{
    (void)name;
    return false;
}

ingot_status tool_run(const char *const *words, const char *input_name, bytes input,
                      const char *output_name, file_contents *output, ingot_error *error)
{
    (void)input_name, (void)input, (void)output_name, (void)output;
    return FAIL(error, INGOT_UNSUPPORTED, "%s cannot be run on Windows", words[0]);
}

#else

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **environ; /* NOLINT(readability-redundant-declaration): only glibc declares it */

enum { MAX_WORDS = 16, MAX_SHOWN_LINES = 100 };

bool tool_exists(const char *name)
{
    bool exists = false;
    for (const char *rest = getenv("PATH"); rest && *rest && !exists;) {
        const size_t length = strcspn(rest, ":");
        char *path = format_text("%.*s%s%s", (int)length, rest, length ? "/" : "", name);
        exists = access(path, X_OK) == 0;
        free(path);
        rest += length + (rest[length] == ':');
    }
    return exists;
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
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, files->messages, O_WRONLY | O_CREAT,
                                     0600);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    pid_t child = 0;
    const int failure = posix_spawnp(&child, words[0], &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    int result = 0;
    if (failure || waitpid(child, &result, 0) < 0)
        return FAIL(error, INGOT_IO_ERROR, "cannot run %s: %s", words[0],
                    strerror(failure ? failure : errno));
    if (WIFEXITED(result) && WEXITSTATUS(result) == 0)
        return INGOT_OK;
    show_messages(files->messages);
    return FAIL(error, INGOT_INVALID_MODEL, "%s ended with %s %d", words[0],
                WIFEXITED(result) ? "status" : "signal",
                WIFEXITED(result) ? WEXITSTATUS(result) : WTERMSIG(result));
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
    const char *parent = getenv("TMPDIR");
    scratch files = {.folder = format_text("%s/ingot-XXXXXX", parent && *parent ? parent : "/tmp")};
    ingot_status status = mkdtemp(files.folder)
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

#endif
