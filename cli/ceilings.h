/* A device's peak bandwidth and arithmetic rate, measured with a large copy and a large matmul. */
#ifndef CLI_CEILINGS_H
#define CLI_CEILINGS_H

#include "session.h"

typedef struct ceilings {
    double gigabytes_per_second; /* read and written by a copy */
    double teraflops;            /* of a square matmul */
    ingot_type matmul_type;
} ceilings;

ingot_status measure_bandwidth(ingot_device *device, double *gigabytes_per_second,
                               ingot_error *error);
ingot_status measure_matmul(ingot_device *device, ingot_type type, double *teraflops,
                            ingot_error *error);
/* Both, in the precision of the session's model. */
ingot_status measure_ceilings(const options *given, const session *job, ceilings *measured,
                              ingot_error *error);

#endif
