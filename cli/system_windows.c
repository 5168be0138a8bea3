#include "system.h"

#if defined(_WIN32)

#include "text.h"

#include <direct.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

/* The console belongs to the shell, and outlasts the command. */
static UINT old_code_page;

static void restore_console(void)
{
    SetConsoleOutputCP(old_code_page);
}

void set_up_console(void)
{
    old_code_page = GetConsoleOutputCP();
    if (old_code_page && SetConsoleOutputCP(CP_UTF8))
        atexit(restore_console);
    HANDLE errors = GetStdHandle(STD_ERROR_HANDLE);
    DWORD mode;
    if (GetConsoleMode(errors, &mode))
        SetConsoleMode(errors, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
}

static bool succeeded(BOOL result)
{
    const DWORD code = GetLastError();
    if (!result)
        errno = code == ERROR_FILE_NOT_FOUND || code == ERROR_PATH_NOT_FOUND ? ENOENT : EACCES;
    return result;
}

char *describe_system(void)
{
    SYSTEM_INFO system;
    GetNativeSystemInfo(&system);
    const bool is_x86 = system.wProcessorArchitecture == PROCESSOR_ARCHITECTURE_AMD64;
    return format_text("Windows, %s", is_x86 ? "x86_64" : "arm64");
}

bool create_folder(const char *path)
{
    return _mkdir(path) == 0;
}

bool create_temporary_folder(char **path)
{
    char parent[MAX_PATH + 1] = "";
    GetTempPathA(sizeof parent, parent);
    *path = format_text("%singot-%lu-%llu", parent, GetCurrentProcessId(), GetTickCount64());
    return create_folder(*path);
}

bool replace_file(const char *from, const char *to)
{
    return succeeded(MoveFileExA(from, to, MOVEFILE_REPLACE_EXISTING));
}

/* stat numbers every file 0. */
static bool identify(const char *path, BY_HANDLE_FILE_INFORMATION *info)
{
    HANDLE file = CreateFileA(path, 0, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, NULL,
                              OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, NULL);
    if (file == INVALID_HANDLE_VALUE)
        return false;
    const bool is_known = GetFileInformationByHandle(file, info);
    CloseHandle(file);
    return is_known;
}

bool are_same_file(const char *first, const char *second)
{
    BY_HANDLE_FILE_INFORMATION a, b;
    return identify(first, &a) && identify(second, &b) &&
           a.dwVolumeSerialNumber == b.dwVolumeSerialNumber &&
           a.nFileIndexHigh == b.nFileIndexHigh && a.nFileIndexLow == b.nFileIndexLow;
}

/* Windows would look in the current folder first, where a downloaded model may have company. */
static bool find_program(const char *program, char path[MAX_PATH])
{
    const char *folders = getenv("PATH");
    const DWORD length = folders ? SearchPathA(folders, program, ".exe", MAX_PATH, path, NULL) : 0;
    return succeeded(length > 0 && length < MAX_PATH);
}

bool is_on_path(const char *program)
{
    char path[MAX_PATH];
    return find_program(program, path);
}

/* A program splits its own command line. The arguments are options and the names of files, so none
 * holds a quote or ends with a backslash. */
static char *join_arguments(char *const *arguments)
{
    text_buffer line = {0};
    for (size_t i = 0; arguments[i]; i++)
        add_text(&line, "%s\"%s\"", i ? " " : "", arguments[i]);
    return line.chars;
}

bool run_program(char *const *arguments, const char *log_path, ending *end)
{
    char program[MAX_PATH];
    if (!find_program(arguments[0], program))
        return false;
    SECURITY_ATTRIBUTES inherited = {sizeof inherited, NULL, TRUE};
    HANDLE log = CreateFileA(log_path, GENERIC_WRITE, FILE_SHARE_READ, &inherited, CREATE_ALWAYS,
                             FILE_ATTRIBUTE_NORMAL, NULL);
    if (!succeeded(log != INVALID_HANDLE_VALUE))
        return false;
    STARTUPINFOA start = {
        .cb = sizeof start, .dwFlags = STARTF_USESTDHANDLES, .hStdOutput = log, .hStdError = log};
    PROCESS_INFORMATION child;
    char *line = join_arguments(arguments);
    const bool has_started =
        succeeded(CreateProcessA(program, line, NULL, NULL, TRUE, 0, NULL, NULL, &start, &child));
    free(line);
    CloseHandle(log);
    if (!has_started)
        return false;
    DWORD status = 1;
    WaitForSingleObject(child.hProcess, INFINITE);
    GetExitCodeProcess(child.hProcess, &status);
    CloseHandle(child.hThread);
    CloseHandle(child.hProcess);
    *end = (ending){false, (int)status};
    return true;
}

#endif
