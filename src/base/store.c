/* An entry is a file named by its key: a checksum of the key and the data, then the data. */
#include "base/store.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/output.h"

#define SUFFIX ".entry"
enum { KEY_DIGITS = 32, MAX_PATH_BYTES = 4096, MAX_NAME_BYTES = 128 };

struct ig_disk_store {
    uint64_t max_bytes;
    atomic_bool has_grown, has_failed, has_complained;
    char folder[];
};

typedef struct path {
    char text[MAX_PATH_BYTES];
} path;

ig_disk_store *ig_store_open(const char *folder, uint64_t max_bytes)
{
    size_t length = folder ? strlen(folder) : 0;
    if (length == 0 || length + MAX_NAME_BYTES >= MAX_PATH_BYTES)
        return NULL;
    ig_disk_store *store = calloc(1, sizeof *store + length + 1);
    if (store) {
        store->max_bytes = max_bytes;
        memcpy(store->folder, folder, length + 1);
    }
    return store;
}

void ig_store_close(ig_disk_store *store)
{
    free(store);
}

static path path_to(const ig_disk_store *store, const char *name)
{
    path result;
    snprintf(result.text, sizeof result.text, "%s/%s", store->folder, name);
    return result;
}

static path path_of(const ig_disk_store *store, ig_key key)
{
    char name[MAX_NAME_BYTES];
    snprintf(name, sizeof name, "%016" PRIx64 "%016" PRIx64 SUFFIX, key.high, key.low);
    return path_to(store, name);
}

static ig_key checksum(ig_key key, const void *data, size_t size)
{
    return ig_key_join(key, ig_key_of(data, size));
}

/* ---- Reading ---- */

/* It is read, not mapped: a mapped file that someone truncates would kill the process. */
static void *read_entry(const char *name, ig_key key, size_t size)
{
    FILE *stream = ig_file_open(name, "rb");
    if (!stream)
        return NULL;
    ig_key sum;
    void *data = malloc(size + 1);
    bool is_sound = data && fread(&sum, sizeof sum, 1, stream) == 1 &&
                    fread(data, 1, size, stream) == size &&
                    ig_key_equal(sum, checksum(key, data, size));
    fclose(stream);
    if (is_sound)
        return data;
    free(data);
    return NULL;
}

void *ig_store_get(ig_disk_store *store, ig_key key, size_t *size)
{
    *size = 0;
    if (!store)
        return NULL;
    path name = path_of(store, key);
    ig_file_properties properties = ig_file_describe(name.text);
    if (!properties.is_regular || properties.bytes < sizeof(ig_key) ||
        properties.bytes > store->max_bytes)
        return NULL;
    size_t stored = (size_t)properties.bytes - sizeof(ig_key);
    void *data = read_entry(name.text, key, stored);
    if (data) {
        *size = stored;
        ig_file_touch(name.text); /* the time of its last use */
    }
    return data;
}

/* ---- Writing ---- */

typedef struct entry {
    ig_key sum;
    ig_bytes contents;
} entry;

static ingot_status fill_entry(void *context, FILE *stream, ingot_error *error)
{
    (void)error;
    const entry *e = context;
    fwrite(&e->sum, sizeof e->sum, 1, stream);
    fwrite(e->contents.data, 1, e->contents.size, stream);
    return INGOT_OK;
}

/* Entries hold code for a driver, so no other user may write them. */
static void make_parents(path name)
{
    for (char *slash = strchr(name.text + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        ig_folder_make_private(name.text);
        *slash = '/';
    }
}

void ig_store_put(ig_disk_store *store, ig_key key, const void *data, size_t size)
{
    if (!store || size + sizeof(ig_key) > store->max_bytes)
        return;
    path name = path_of(store, key);
    entry e = {checksum(key, data, size), {data, size}};
    ingot_status status = ig_file_replace(name.text, fill_entry, &e, false, NULL);
    if (status != INGOT_OK) {
        make_parents(name);
        status = ig_file_replace(name.text, fill_entry, &e, false, NULL);
    }
    atomic_store(status == INGOT_OK ? &store->has_grown : &store->has_failed, true);
}

bool ig_store_is_working(ig_disk_store *store)
{
    return store && !atomic_load(&store->has_failed);
}

/* ---- Keeping within the bound ---- */

typedef struct listed_file {
    char name[MAX_NAME_BYTES];
    ig_file_properties properties;
} listed_file;

typedef struct listing {
    const ig_disk_store *store;
    listed_file *files;
    size_t count, capacity;
    uint64_t bytes;
} listing;

/* An entry, or the temporary file of one that a killed process left. The folder may hold other
 * files. */
static bool is_ours(const char *name)
{
    return strspn(name, "0123456789abcdef") == KEY_DIGITS && strlen(name) < MAX_NAME_BYTES &&
           strncmp(name + KEY_DIGITS, SUFFIX, strlen(SUFFIX)) == 0;
}

static void list_file(void *context, const char *name)
{
    listing *l = context;
    if (!is_ours(name))
        return;
    if (l->count == l->capacity) {
        size_t capacity = 2 * l->capacity + 64;
        listed_file *files = realloc(l->files, capacity * sizeof *files);
        if (!files)
            return;
        l->files = files;
        l->capacity = capacity;
    }
    listed_file *file = &l->files[l->count++];
    memcpy(file->name, name, strlen(name) + 1);
    file->properties = ig_file_describe(path_to(l->store, name).text);
    l->bytes += file->properties.bytes;
}

static int compare_last_uses(const void *a, const void *b)
{
    const listed_file *first = a, *second = b;
    return (first->properties.modified > second->properties.modified) -
           (first->properties.modified < second->properties.modified);
}

void ig_store_tidy(ig_disk_store *store, const ig_logger *logger)
{
    if (!store)
        return;
    if (atomic_load(&store->has_failed) && !atomic_exchange(&store->has_complained, true))
        ig_log(logger, INGOT_LOG_NOTICE, "cannot write to the cache in %s; going on without",
               store->folder);
    listing l = {.store = store};
    if (atomic_exchange(&store->has_grown, false))
        ig_folder_list(store->folder, list_file, &l);
    if (l.count > 0)
        qsort(l.files, l.count, sizeof *l.files, compare_last_uses);
    for (size_t i = 0; i < l.count && l.bytes > store->max_bytes; i++) {
        ig_file_remove(path_to(store, l.files[i].name).text); /* unless another process has */
        l.bytes -= l.files[i].properties.bytes;
    }
    free(l.files);
}
