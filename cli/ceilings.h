/* A device's peak bandwidth and arithmetic rate, measured with a large copy and a large matmul. */
#ifndef CLI_CEILINGS_H
#define CLI_CEILINGS_H

#include "session.h"

typedef struct ceilings {
    double gigabytes_per_second; /* read and written by a copy */
    double teraflops;            /* of a square matmul */
    ingot_type matmul_type;
} ceilings;

ingot_status measure_ceilings(const options *given, const session *job, ceilings *measured,
                              ingot_error *error);

#endif
