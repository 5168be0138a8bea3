/* Puts a driver's thread-local storage where it would crash the leak checker: see support.c. The
 * check at exit must finish, and must report a block only if the argument "leak" drops it. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { PAGE = 4096, BAD_OFFSET = 16, SMALLEST_CHUNK = 32, SKIPPED = 77 };

static void *volatile padding[4 * PAGE / SMALLEST_CHUNK];

int main(int argc, char **argv)
{
    (void)argv;
    void *driver = dlopen(DRIVER, RTLD_NOW);
    void **(*thread_slot)(void) = NULL;
    if (driver)
        *(void **)&thread_slot = dlsym(driver, "thread_slot");
    if (!thread_slot) {
        puts(dlerror());
        return 1;
    }
    /* The sanitizer hands out chunks of one size in the order of their addresses. */
    for (size_t i = 0; i < sizeof padding / sizeof *padding; i++) {
        padding[i] = malloc(sizeof(void *));
        if (((uintptr_t)padding[i] + SMALLEST_CHUNK) % PAGE == BAD_OFFSET)
            break;
    }
    void *volatile *slot = thread_slot();
    if ((uintptr_t)slot % PAGE != BAD_OFFSET) {
        puts("skipped: this allocator puts thread-local storage elsewhere");
        return SKIPPED;
    }
    *slot = malloc(100); /* reachable only through thread-local storage */
    if (argc > 1)
        padding[0] = NULL;
    return 0;
}
