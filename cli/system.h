/* What the command does differently on Windows. There, its manifest makes arguments and paths
 * UTF-8. */
#ifndef CLI_SYSTEM_H
#define CLI_SYSTEM_H

#include <stdbool.h>

#if defined(_WIN32)
#define PATH_SEPARATORS "/\\"
#else
#define PATH_SEPARATORS "/"
#endif

/* Lets the console show UTF-8 and obey escapes, until the program exits. */
void set_up_console(void);

/* The system's name and release, and the kind of processor. The caller frees it. */
char *describe_system(void);

/* Those that can fail set errno. */
bool create_folder(const char *path);
/* A new folder among the temporary files, which the caller frees. It is named even on failure. */
bool create_temporary_folder(char **path);
/* As rename, whether or not `to` exists. */
bool replace_file(const char *from, const char *to);
/* False unless both exist. */
bool are_same_file(const char *first, const char *second);

bool is_on_path(const char *program);

typedef struct ending {
    bool is_signal;
    int number; /* of the signal, or else the exit status */
} ending;

/* Starts a program from the PATH with no shell and no input, and waits. It prints into a file. */
bool run_program(char *const *arguments, const char *log_path, ending *end);

#endif
