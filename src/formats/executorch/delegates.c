/* The table of delegates whose blobs can be read. */
#include <string.h>

#include "formats/executorch/program.h"

static const pte_delegate *const delegates[] = {&ig_xnnpack_delegate, &ig_mps_delegate};

enum { MAX_BLOB_BYTES = 1 << 27 };

const pte_delegate *ig_pte_find_delegate(ig_flat_table delegate)
{
    const char *id = ig_flat_string(delegate, DELEGATE_ID);
    for (size_t i = 0; i < IG_COUNT(delegates); i++) {
        if (!strcmp(id, delegates[i]->id))
            return delegates[i];
    }
    return NULL;
}

void ig_pte_open_delegate(ig_pte *pte, ig_flat_table delegate, pte_step *step)
{
    step->delegate = ig_pte_find_delegate(delegate);
    if (step->delegate) {
        step->delegate->open(pte, delegate, step);
        return;
    }
    ig_text known = {0};
    for (size_t i = 0; i < IG_COUNT(delegates); i++)
        ig_append(&pte->model->arena, &known, "%s'%s'", i ? " and " : "", delegates[i]->id);
    ig_raise(&pte->model->arena, INGOT_UNSUPPORTED,
             "it was lowered for the delegate '%.100s', and only %s are supported; export it again "
             "with no partitioner: to_edge(torch.export.export(model, inputs)).to_executorch()",
             ig_flat_string(delegate, DELEGATE_ID), known.chars);
}

void ig_method_link_delegates(const ig_method *method)
{
    for (size_t i = 0; i < IG_COUNT(delegates); i++) {
        if (delegates[i]->link)
            delegates[i]->link(method);
    }
}

void ig_pte_count_blob(ig_pte *pte, uint64_t bytes)
{
    pte->blob_bytes += bytes;
    if (pte->blob_bytes > MAX_BLOB_BYTES)
        ig_raise(&pte->model->arena, INGOT_LIMIT_EXCEEDED,
                 "the delegates' graphs that it calls are past the limit of %d bytes",
                 MAX_BLOB_BYTES);
}
