/* Runs a target on files, in every way that it has, without libFuzzer. */
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"

int main(int argc, char **argv)
{
    if (argc < 3) {
        fprintf(stderr, "usage: %s TARGET FILE...\n", argv[0]);
        return 2;
    }
    const fuzz_target *target = fuzz_find_target(argv[1]);
    for (int i = 2; i < argc; i++) {
        fprintf(stderr, "%s\n", argv[i]);
        ig_bytes file;
        ingot_error error;
        if (ig_file_map(argv[i], &file, &error) != INGOT_OK)
            fuzz_fail("%s", error.message);
        /* The sanitizer guards the end of a copy in the heap, and not that of a mapping. */
        uint8_t *copy = malloc(file.size);
        if (file.size > 0)
            memcpy(copy, file.data, file.size);
        for (unsigned way = 0; way < target->ways; way++)
            target->run((ig_bytes){copy, file.size}, way);
        free(copy);
        ig_file_unmap(file);
    }
    return 0;
}
