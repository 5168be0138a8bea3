/* The devices that sessions share, so that several models use one thread pool or GPU queue. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "provider.h"

typedef struct shared_device {
    struct shared_device *next;
    char id[32];
    uint32_t threads;
    pid_t process; /* a forked child has none of its threads */
    ingot_device *device;
    size_t users;
} shared_device;

static void forward_message(void *context, ingot_log_level level, const char *message)
{
    static const OrtLoggingLevel levels[] = {[INGOT_LOG_WARNING] = ORT_LOGGING_LEVEL_WARNING,
                                             [INGOT_LOG_NOTICE] = ORT_LOGGING_LEVEL_INFO,
                                             [INGOT_LOG_TRACE] = ORT_LOGGING_LEVEL_VERBOSE};
    const factory *f = context;
    log_message(f->api, f->logger, levels[level], "%s", message);
}

ingot_device_options device_options(factory *f, char *folder, size_t size)
{
    ingot_user_cache_folder(folder, size);
    return (ingot_device_options){.size = sizeof(ingot_device_options),
                                  .log = forward_message,
                                  .log_context = f,
                                  .cache_folder = folder};
}

static shared_device *open_device(task *t, factory *f, const char *id, uint32_t threads)
{
    char folder[4096];
    ingot_device_options options = device_options(f, folder, sizeof folder);
    options.threads = threads;
    ingot_device *device = NULL;
    INGOT(t, ingot_device_open, id, &options, &device);
    shared_device *shared = device ? task_check_memory(t, malloc(sizeof *shared)) : NULL;
    if (!shared) {
        ingot_device_release(device);
        return NULL;
    }
    *shared = (shared_device){
        .next = f->devices, .threads = threads, .process = getpid(), .device = device};
    snprintf(shared->id, sizeof shared->id, "%s", id);
    f->devices = shared;
    return shared;
}

ingot_device *borrow_device(task *t, factory *f, const char *id, uint32_t threads)
{
    pthread_mutex_lock(&f->mutex);
    shared_device *shared = f->devices;
    while (shared && (strcmp(shared->id, id) != 0 || shared->threads != threads ||
                      shared->process != getpid()))
        shared = shared->next;
    shared = shared ? shared : open_device(t, f, id, threads);
    if (shared)
        shared->users++;
    pthread_mutex_unlock(&f->mutex);
    return shared ? shared->device : NULL;
}

void return_device(factory *f, ingot_device *device)
{
    pthread_mutex_lock(&f->mutex);
    shared_device **link = &f->devices;
    while (*link && (*link)->device != device)
        link = &(*link)->next;
    shared_device *shared = *link;
    if (shared && shared->process == getpid() && --shared->users == 0) {
        *link = shared->next;
        ingot_device_release(device);
        free(shared);
    }
    pthread_mutex_unlock(&f->mutex);
}
