#include "system.h"

#if !defined(_WIN32)

#include "text.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **environ; /* NOLINT(readability-redundant-declaration): only glibc declares it */

void set_up_console(void)
{
}

/* Only the release's numbers: a kernel that the user built may have any name after them. */
char *describe_system(void)
{
    struct utsname system = {0};
    uname(&system);
    return format_text("%s %.*s, %s", system.sysname, (int)strspn(system.release, "0123456789."),
                       system.release, system.machine);
}

bool create_folder(const char *path)
{
    return mkdir(path, 0777) == 0;
}

bool create_temporary_folder(char **path)
{
    const char *parent = getenv("TMPDIR");
    *path = format_text("%s/ingot-XXXXXX", parent && *parent ? parent : "/tmp");
    return mkdtemp(*path);
}

bool replace_file(const char *from, const char *to)
{
    return rename(from, to) == 0;
}

bool are_same_file(const char *first, const char *second)
{
    struct stat a, b;
    return stat(first, &a) == 0 && stat(second, &b) == 0 && a.st_ino == b.st_ino &&
           a.st_dev == b.st_dev;
}

bool is_on_path(const char *program)
{
    bool exists = false;
    for (const char *rest = getenv("PATH"); rest && *rest && !exists;) {
        const size_t length = strcspn(rest, ":");
        char *path = format_text("%.*s%s%s", (int)length, rest, length ? "/" : "", program);
        exists = access(path, X_OK) == 0;
        free(path);
        rest += length + (rest[length] == ':');
    }
    return exists;
}

bool run_program(char *const *arguments, const char *log_path, ending *end)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log_path, O_WRONLY | O_CREAT, 0600);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    pid_t child = 0;
    const int failure = posix_spawnp(&child, arguments[0], &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    errno = failure;
    int result = 0;
    if (failure || waitpid(child, &result, 0) < 0)
        return false;
    *end = (ending){!WIFEXITED(result), WIFEXITED(result) ? WEXITSTATUS(result) : WTERMSIG(result)};
    return true;
}

#endif
