/* Runs a target on files, in every way that it has, without libFuzzer. */
#include <stdlib.h>

#include "base/output.h"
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
        /* Of the exact size, so that the sanitizer guards its end. */
        size_t size = (size_t)ig_file_describe(argv[i]).bytes;
        uint8_t *copy = malloc(size);
        FILE *stream = ig_file_open(argv[i], "rb");
        if (!stream || fread(copy, 1, size, stream) != size)
            fuzz_fail("cannot read %s", argv[i]);
        fclose(stream);
        for (unsigned way = 0; way < target->ways; way++)
            target->run((ig_bytes){copy, size}, way);
        free(copy);
    }
    return 0;
}
