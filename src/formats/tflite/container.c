/* Reads a TFLite file: chooses a signature, and declares the model's inputs and outputs. */
#include <string.h>

#include "formats/methods.h"
#include "formats/tflite/reader.h"
#include "formats/tflite/tflite.h"

enum { SCHEMA_VERSION = 3 };
/* For ig_tfl_spend. An operator of 50 bytes may become a dozen nodes. */
enum { BASE_ALLOWANCE = 1 << 20, ALLOWANCE_PER_BYTE = 128 };

typedef struct reading {
    ig_tfl_reader r;
    const char *method;
    ig_flat_table signature; /* absent if the file has none */
} reading;

static void choose_signature(reading *job)
{
    ig_tfl_reader *r = &job->r;
    ig_flat_vector signatures = ig_flat_list(r->root, ROOT_SIGNATURES, 4);
    job->signature = (ig_flat_table){.buffer = r->root.buffer};
    if (signatures.count == 0)
        return;
    const char **names = IG_NEW(r->arena, const char *, signatures.count), *wanted = job->method;
    for (size_t i = 0; i < signatures.count; i++) {
        names[i] = ig_flat_string(ig_flat_child_at(signatures, i), SIGNATURE_KEY);
        ig_tfl_spend(r, strlen(names[i]));
        if (!job->method && (i == 0 || !strcmp(names[i], "serving_default")))
            wanted = names[i];
    }
    job->signature =
        ig_flat_child_at(signatures, ig_choose_method(r->model, names, signatures.count, wanted));
}

/* Declares the inputs or the outputs, with the signature's names and order if there is one. */
static ig_id_list declare(reading *job, bool is_input)
{
    ig_tfl_reader *r = &job->r;
    ig_tfl_frame *frame = r->frame;
    bool is_signed = job->signature.at != 0;
    ig_flat_vector list =
        is_signed ? ig_flat_list(job->signature, is_input ? SIGNATURE_INPUTS : SIGNATURE_OUTPUTS, 4)
                  : ig_flat_list(frame->table, is_input ? SUBGRAPH_INPUTS : SUBGRAPH_OUTPUTS, 4);
    ingot_value_info *infos = IG_NEW(r->arena, ingot_value_info, list.count);
    ig_id_list ids = {0};
    ig_table taken = {0};
    for (size_t i = 0; i < list.count; i++) {
        ig_flat_table entry = is_signed ? ig_flat_child_at(list, i) : job->signature;
        int64_t index = is_signed ? ig_flat_int(entry, ENTRY_INDEX, 4) : ig_flat_int_at(list, i);
        ig_tfl_tensor *t = ig_tfl_tensor_at(r, frame, index);
        const char *name = is_signed ? ig_flat_string(entry, ENTRY_NAME) : t->name;
        infos[i] = ig_tfl_describe(r, t, ig_tfl_distinct_name(r, &taken, name[0] ? name : t->name));
        if (is_input)
            ig_tfl_store(r, t, ig_model_add_value(r->model, NULL));
        ig_id id = ig_tfl_load(r, t);
        IG_PUSH(r->arena, ids, id);
        ig_tfl_describe_tensor(r, index, is_input, infos[i].name);
    }
    *(is_input ? &r->model->inputs : &r->model->outputs) = infos;
    *(is_input ? &r->model->input_count : &r->model->output_count) = list.count;
    return ids;
}

static void read_model(void *context)
{
    reading *job = context;
    ig_tfl_reader *r = &job->r;
    r->root = ig_flat_root_in(r->arena, ig_model_file_at(r->model, r->contents.data), r->contents,
                              "the TFLite model");
    uint64_t version = ig_flat_uint(r->root, ROOT_VERSION, 4);
    if (version != SCHEMA_VERSION)
        ig_tfl_unsupported(r, "it has version %" PRIu64 " of TFLite's schema, and only %d is known",
                           version, SCHEMA_VERSION);
    choose_signature(job);
    uint64_t subgraph = ig_flat_uint(job->signature, SIGNATURE_SUBGRAPH, 4);
    r->model->graph = r->graph = IG_NEW(r->arena, ig_subgraph, 1);
    ig_tfl_survey(r, subgraph);
    ig_tfl_read_metadata(r);
    r->frame = ig_tfl_new_frame(r, subgraph);
    ig_id_list inputs = declare(job, true);
    ig_tfl_translate(r, r->frame);
    ig_id_list outputs = declare(job, false);
    if (outputs.count == 0 && r->variables.count == 0)
        ig_tfl_invalid(r, "it has no outputs");
    ig_tfl_declare_states(r, &inputs, &outputs);
    ig_tfl_finish_graph(r, r->graph, inputs, outputs);
}

void ig_tflite_read(ig_model *model, ig_bytes contents, const char *method)
{
    reading job = {
        .r = {.model = model,
              .arena = &model->arena,
              .contents = contents,
              .allowance = BASE_ALLOWANCE + ALLOWANCE_PER_BYTE * (uint64_t)contents.size},
        .method = method};
    ingot_error error;
    if (ig_protect(&model->arena, read_model, &job, &error) == INGOT_OK)
        return;
    if (job.r.op.name)
        ig_error_context(&error, "operator '%s'", job.r.op.name);
    /* These usually explain a refused type, and the check that would list them is not reached. */
    if (job.r.unknown.length > 0)
        ig_error_context(&error, "unsupported operators: %s; besides", job.r.unknown.chars);
    ig_raise_error(&model->arena, &error);
}
