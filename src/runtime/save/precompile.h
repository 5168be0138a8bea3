/* Turns the kernels of a dry run into a package's target. */
#ifndef IG_RUNTIME_SAVE_PRECOMPILE_H
#define IG_RUNTIME_SAVE_PRECOMPILE_H

#include "formats/package/package.h"
#include "runtime/program/specialization.h"

/* The result lives in the arena, and outlasts the program. Raises. */
ig_package_target ig_precompile(ig_arena *arena, const ingot_program *program,
                                const ingot_package_options *options);

#endif
