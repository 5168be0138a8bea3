/* How a program uses the kernels of the package that its model came from.
 *
 * A stored kernel is found by the key of its IR, so the program plans and generates as usual. To
 * arrive at a profile's kernels, it plans within that profile's limits instead of its device's. */
#ifndef IG_RUNTIME_PROGRAM_STORED_H
#define IG_RUNTIME_PROGRAM_STORED_H

#include "formats/package/package.h"
#include "runtime/objects.h"

/* Sets a new program's limits and its stored target, and adds its package's options to its own. */
void ig_choose_stored_target(ingot_program *program);
/* Whether the model's package was compiled for these input shapes. */
bool ig_package_declares(const ig_model *model, const ingot_tensor *inputs);
/* The kernel, or else a copy of it that has the package's code. Raises. */
const kir_kernel *ig_with_stored_code(const ingot_program *program, ig_arena *arena,
                                      const kir_kernel *kernel);

#endif
