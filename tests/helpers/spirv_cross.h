/* Makes a Metal device run Ingot's SPIR-V, as the spirv-cross command translates it, in place of
 * Ingot's own MSL. The two share no emitter, so each checks the other, and the stand-in too. */
#ifndef TESTS_SPIRV_CROSS_H
#define TESTS_SPIRV_CROSS_H

#include "devices/device.h"

#pragma GCC visibility push(default)
void cross_kernels(ig_device *device);
void cross_kernels_of(ingot_device *device);
/* How many kernels have been translated. */
int crossed_count(void);
#pragma GCC visibility pop

#endif
