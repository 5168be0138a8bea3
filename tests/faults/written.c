#include "written.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/output.h"
#include "base/source.h"

static const char old_contents[] = "old";

typedef struct lister {
    written *list;
    const char *folder;
} lister;

static void list_file(void *context, const char *name)
{
    const lister *l = context;
    if (*name == '.')
        return;
    assert(l->list->count < MOST_FILES);
    struct written_file *file = &l->list->files[l->list->count++];
    snprintf(file->path, sizeof file->path, "%s/%s", l->folder, name);
    ig_source *source;
    ingot_status status = ig_source_open(file->path, true, &source, NULL);
    assert(status == INGOT_OK);
    ig_bytes bytes = ig_source_bytes(source);
    const void *data = bytes.data;
    void *room = malloc(ig_source_buffer_size(bytes.size));
    status = ig_source_read(source, &data, bytes.size, room, NULL, NULL);
    assert(status == INGOT_OK);
    file->contents = ig_key_of(data, bytes.size);
    free(room);
    ig_source_close(source);
}

void list_written(written *w, const char *folder)
{
    w->count = 0;
    ig_folder_list(folder, list_file, &(lister){w, folder});
}

void plant_old_files(const scene *s, const written *whole)
{
    empty_folder(s->folder);
    empty_folder(s->cache);
    for (size_t i = 0; i < whole->count; i++) {
        FILE *stream = fopen(whole->files[i].path, "wb");
        assert(stream);
        fputs(old_contents, stream);
        fclose(stream);
    }
}

static void check_cache_entry(void *context, const char *name)
{
    if (strstr(name, ".part"))
        complain(context, "the draft %s was left in the cache", name);
}

void check_written(scene *s, const written *whole, bool may_be_old)
{
    written now;
    list_written(&now, s->folder);
    if (now.count != whole->count)
        complain(s, "%zu files are there, not %zu", now.count, whole->count);
    for (const struct written_file *file = now.files; file < now.files + now.count; file++) {
        bool is_sound = may_be_old &&
                        ig_key_equal(file->contents, ig_key_of(old_contents, strlen(old_contents)));
        for (size_t i = 0; i < whole->count; i++)
            is_sound |= strcmp(file->path, whole->files[i].path) == 0 &&
                        ig_key_equal(file->contents, whole->files[i].contents);
        if (!is_sound)
            complain(s, "%s is not what it is without the fault", file->path);
    }
    ig_folder_list(s->cache, check_cache_entry, s);
}
