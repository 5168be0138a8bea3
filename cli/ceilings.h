/* What a device can reach, measured with Ingot's own best cases. */
#ifndef CLI_CEILINGS_H
#define CLI_CEILINGS_H

#include "session.h"

typedef struct ceilings {
    double gigabytes_per_second; /* read and written by a copy */
    double teraflops;            /* of a square product */
    ingot_type product_type;
} ceilings;

ingot_status measure_ceilings(const options *given, const session *job, ceilings *measured,
                              ingot_error *error);

#endif
