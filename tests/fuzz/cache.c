/* The target for a cache folder. A driver's own entries go to the driver unread, so what is ours to
 * read is an entry's framing, and the results of tuning. */
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/output.h"
#include "fuzz.h"
#include "ingot/tune.h"
#include "runtime/program/specialization.h"

enum { STORE_BYTES = 4096 };
enum { AS_FILE, AS_TUNING, AS_TUNING_TO_RESUME };

/* In protobuf's wire format: y = MatMul(x, x), for an x of float32 [8, 8]. */
static const char product[] = "\x08\x0a\x42\x02\x10\x15\x3a\x2d"
                              "\x0a\x11\x0a\x01x\x0a\x01x\x12\x01y\x22\x06MatMul"
                              "\x5a\x13\x0a\x01x\x12\x0e\x0a\x0c\x08\x01\x12\x08"
                              "\x0a\x02\x08\x08\x0a\x02\x08\x08\x62\x03\x0a\x01y";

static void require(ingot_status status, const ingot_error *error)
{
    if (status != INGOT_OK)
        fuzz_fail("a damaged cache must cost only time, but: %s", error->message);
}

static void overwrite(void *context, const char *name)
{
    if (strstr(name, ".entry"))
        fuzz_write(name, *(const ig_bytes *)context);
}

/* The input replaces an entry's whole file. What is then read must be what was put, or nothing. */
static void read_as_file(ig_disk_store *store, ig_bytes input)
{
    static const char sound[] = "an entry";
    const ig_key key = IG_KEY(1);
    ig_store_put(store, key, sound, sizeof sound);
    ig_folder_list(fuzz_scratch("").text, overwrite, &input);
    size_t size;
    void *entry = ig_store_get(store, key, &size);
    if (entry && (size != sizeof sound || memcmp(entry, sound, size) != 0))
        fuzz_fail("a damaged entry was taken for a sound one");
    free(entry);
    ig_store_tidy(store, &(ig_logger){0});
}

/* A mark is a hash, which no fuzzer would guess. An even one is replaced by the right one. */
static void mend_mark(ingot_program *program, uint32_t rank, uint32_t *mark)
{
    if (*mark % 2)
        return;
    const ingot_compile_options options = {sizeof options, .schedule_rank = rank};
    ingot_program *ranked;
    ingot_error error;
    require(ig_dry_run(program->model, program->device, &options, false, &ranked, &error), &error);
    *mark = ig_schedule_fingerprint(ranked->specializations->first->dispatches[0].launch);
    ingot_program_release(ranked);
}

/* Stores the input, under a sound checksum, as what tuning found for the model's one kernel. */
static void plant_tuning(ingot_model *model, ingot_device *device, ig_bytes input)
{
    ig_tuning tuning = {0};
    memcpy(&tuning, input.data, (size_t)ig_min((int64_t)input.size, sizeof tuning));
    ig_disk_store *store = device->cache.store;
    device->cache.store = NULL;
    ingot_program *program;
    ingot_error error;
    require(ig_dry_run(model, device, NULL, false, &program, &error), &error);
    mend_mark(program, 0, &tuning.default_fingerprint);
    mend_mark(program, tuning.chosen.rank, &tuning.chosen.fingerprint);
    for (size_t i = 0; i < IG_BEST_CANDIDATES; i++)
        mend_mark(program, tuning.leaders[i].choice.rank, &tuning.leaders[i].choice.fingerprint);
    device->cache.store = store;
    ig_tuning_save(device, program->specializations->first->dispatches[0].site->key, &tuning);
    ingot_program_release(program);
}

static void read_as_tuning(ingot_device *device, ig_bytes input, bool resumes)
{
    const ingot_tune_options one_round = {sizeof one_round, .seconds = 1e-9};
    ingot_model *model;
    ingot_program *program;
    ingot_runner *runner;
    ingot_error error;
    require(ingot_model_load_bytes(product, sizeof product - 1, NULL, &model, &error), &error);
    plant_tuning(model, device, input);
    if (!fuzz_reads(ingot_compile(model, device, NULL, &program, &error), &error))
        require(error.status, &error);
    require(ingot_runner_create(program, &runner, &error), &error);
    fuzz_set_inputs(runner, model);
    if (resumes)
        require(ingot_runner_tune(runner, &one_round, NULL, &error), &error);
    require(ingot_runner_run(runner, &error), &error);
    ingot_runner_release(runner);
    ingot_program_release(program);
    ingot_model_release(model);
}

void fuzz_cache(ig_bytes input, unsigned way)
{
    ingot_device *device = fuzz_open_gpu("vulkan-1.1");
    device->cache.store = ig_store_open(fuzz_scratch("").text, STORE_BYTES);
    device->cache.logger = &device->logger;
    if (way == AS_FILE)
        read_as_file(device->cache.store, input);
    else
        read_as_tuning(device, input, way == AS_TUNING_TO_RESUME);
    ingot_device_release(device);
}
