/* Stands for a driver: a library that is opened at run time, and has thread-local storage. */

static _Thread_local void *slot;

__attribute__((visibility("default"))) void **thread_slot(void);

void **thread_slot(void)
{
    return &slot;
}
