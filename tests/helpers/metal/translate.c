/* What the header cannot do for MSL: reads each kernel's attributes, and writes a function that
 * calls it with the arguments that they ask for. clang ignores the attributes themselves. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "metal.h"

static const char layout[] = "struct stand_in_inputs { ulong buffers[31]; uint group[3], "
                             "grid_threads, grid_position, index, lane, simdgroup; };\n";

/* Those that have a `rest` may be vectors too. */
static const struct built_in {
    const char *attribute, *x, *rest;
} built_ins[] = {
    {"thread_index_in_threadgroup", "in->index", NULL},
    {"thread_index_in_simdgroup", "in->lane", NULL},
    {"simdgroup_index_in_threadgroup", "in->simdgroup", NULL},
    {"thread_position_in_threadgroup", "in->index", "0u, 0u"},
    {"threadgroup_position_in_grid", "in->group[0]", "in->group[1], in->group[2]"},
    {"thread_position_in_grid", "in->grid_position", "in->group[1], in->group[2]"},
    {"threads_per_grid", "in->grid_threads", "1u, 1u"},
};

static bool starts_with(const char *line, const char *start)
{
    return strncmp(line, start, strlen(start)) == 0;
}

static const char *pass_buffer(FILE *out, const char *declaration, long slot, entry_point *entry)
{
    int type_length = (int)strcspn(declaration, "*&");
    bool is_constant = starts_with(declaration, "constant ");
    if (slot >= BUFFER_SLOTS || entry->used_slots >> slot & 1)
        return "a buffer index is out of range, or used twice";
    if (!declaration[type_length] || !(is_constant || strstr(declaration, "device ")))
        return "a buffer argument must point into the device or the constant address space";
    entry->used_slots |= 1U << slot;
    entry->constant_slots |= (uint32_t)is_constant << slot;
    entry->element_bytes[slot] = strstr(declaration, "uint4 ")  ? 16
                                 : strstr(declaration, "uint ") ? 4
                                                                : 1;
    fprintf(out, "%s(%.*s *)in->buffers[%ld]", declaration[type_length] == '&' ? "*" : "",
            type_length, declaration, slot);
    return NULL;
}

/* `shapes` gets a bit for each shape, scalar or vector, that a position has had. */
static const char *pass_argument(FILE *out, char *declaration, entry_point *entry, int *shapes)
{
    char *attribute = strstr(declaration, "[[");
    if (!attribute)
        return "a kernel's argument has no attribute";
    attribute += 2;
    attribute[strcspn(attribute, "]")] = '\0';
    if (starts_with(attribute, "buffer("))
        return pass_buffer(out, declaration, strtol(strchr(attribute, '(') + 1, NULL, 10), entry);
    bool is_vector = starts_with(declaration, "uint3 ");
    for (size_t i = 0; i < sizeof built_ins / sizeof *built_ins; i++) {
        const struct built_in *b = &built_ins[i];
        if (strcmp(attribute, b->attribute) != 0)
            continue;
        *shapes |= b->rest ? 1 << is_vector : 0;
        if (*shapes == 3 || !(is_vector ? b->rest != NULL : starts_with(declaration, "uint ")))
            return "a built-in has the wrong type, or positions mix scalars and vectors";
        fprintf(out, is_vector ? "(uint3)(%s, %s)" : "%s", b->x, b->rest);
        return NULL;
    }
    return "a kernel's argument has an unknown attribute";
}

/* `header` is all from the kernel's name to the end of its arguments. */
static const char *write_caller(FILE *out, char *header, entry_point *entry)
{
    char *position;
    snprintf(entry->name, sizeof entry->name, "%s", strtok_r(header, "(", &position));
    fprintf(out, "extern \"C\" void enter_%s(constant stand_in_inputs *in) { %s(", entry->name,
            entry->name);
    int shapes = 0, count = 0;
    for (char *argument; (argument = strtok_r(NULL, ",", &position));) {
        fputs(count++ ? ", " : "", out);
        const char *problem =
            pass_argument(out, argument + strspn(argument, " \n"), entry, &shapes);
        if (problem)
            return problem;
    }
    fputs("); }\n", out);
    return NULL;
}

static const char *add_entry(FILE *callers, const char *name, uint32_t max_threads, translation *t)
{
    const char *end = strstr(name, ")\n{");
    if (!end)
        return "a kernel has no body";
    t->entries = realloc(t->entries, (t->entry_count + 1) * sizeof *t->entries);
    entry_point *entry = &t->entries[t->entry_count++];
    *entry = (entry_point){.max_threads = max_threads};
    char *header = strndup(name, (size_t)(end - name));
    const char *problem = write_caller(callers, header, entry);
    free(header);
    return problem;
}

/* Line numbers stay as they were. */
static void copy_line(FILE *out, const char *line, int length)
{
    char type[32], name[32];
    if (!starts_with(line, "#include <metal_") && !starts_with(line, "#include <simd/"))
        fprintf(out, "%.*s", length, line);
    char *own = strndup(line, (size_t)length);
    if (sscanf(own, " threadgroup%*[ ]%31s %31[a-zA-Z0-9_]", type, name) == 2)
        fprintf(out, " stand_in_declare((ulong)&%s, sizeof %s);", name, name);
    free(own);
    fputc('\n', out);
}

const char *translate(const char *msl, translation *result)
{
    /* What is left for a kernel that needs every register of an Apple GPU. */
    enum { THREADS_BY_DEFAULT = 384 };
    static const char limit[] = "[[max_total_threads_per_threadgroup(", kernel[] = "kernel void ";
    *result = (translation){0};
    char *calls;
    size_t size, calls_size;
    FILE *out = open_memstream(&result->source, &size);
    FILE *callers = open_memstream(&calls, &calls_size);
    const char *problem = strstr(msl, "#include <metal_stdlib>") ? NULL : "metal_stdlib is missing";
    uint32_t max_threads = THREADS_BY_DEFAULT;
    for (const char *line = msl; *line && !problem;) {
        int length = (int)strcspn(line, "\n");
        if (starts_with(line, limit))
            max_threads = (uint32_t)strtol(line + strlen(limit), NULL, 10);
        if (starts_with(line, kernel)) {
            problem = add_entry(callers, line + strlen(kernel), max_threads, result);
            max_threads = THREADS_BY_DEFAULT;
        }
        copy_line(out, line, length);
        line += length + (line[length] == '\n');
    }
    fclose(callers);
    fprintf(out, "%s%s", layout, calls);
    fclose(out);
    free(calls);
    return problem;
}
