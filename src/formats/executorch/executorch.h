/* The readers of ExecuTorch's programs (.pte) and of its MPS delegate's blobs. */
#ifndef IG_FORMATS_EXECUTORCH_EXECUTORCH_H
#define IG_FORMATS_EXECUTORCH_EXECUTORCH_H

#include "model/model.h"

/* Fills in an empty model, or raises in its arena. Unless the options name data files, one is
 * looked for beside `path`, which may be null. */
void ig_executorch_read(ig_model *model, ig_bytes contents, const char *path,
                        const ingot_load_options *options);

#endif
