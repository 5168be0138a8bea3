/* The element-wise operations, and their meaning. Every device must agree with ig_scalar_apply:
 * exactly for integers, comparisons and special values, and to a few units in the last place for
 * other float results. Devices may flush float32 subnormals to zero. */
#ifndef IG_GRAPH_SCALAR_H
#define IG_GRAPH_SCALAR_H

#include "base/type.h"

/* The operands of an operation have one type, except WHERE's condition. Integers wrap. */
typedef enum ig_op {
    /* One number. */
    IG_OP_NEG,
    IG_OP_ABS,
    /* One float. */
    IG_OP_FLOOR,
    IG_OP_CEIL,
    IG_OP_ROUND, /* ties to even */
    IG_OP_SQRT,
    IG_OP_EXP,
    IG_OP_EXPM1,
    IG_OP_LOG,
    IG_OP_LOG1P,
    IG_OP_SIN,
    IG_OP_COS,
    IG_OP_TANH,
    IG_OP_SIGMOID,
    IG_OP_ERF,
    IG_OP_IS_NAN, /* gives bool */
    /* One integer or bool. */
    IG_OP_NOT,
    /* One of any type, to any type. Floats round to nearest even. A float becomes an integer by
     * truncating, saturating to the compute type (NaN gives 0), then wrapping. Non-zero is true. */
    IG_OP_CAST,
    /* Two numbers. */
    IG_OP_ADD,
    IG_OP_SUB,
    IG_OP_MUL,
    IG_OP_DIV, /* integers truncate, and x / 0 is 0 */
    IG_OP_REM, /* has the sign of the dividend, as C's fmod and %; an integer x % 0 is 0 */
    IG_OP_POW, /* as C's pow; an integer to a negative power truncates, and 0 to one is 0 */
    /* Two floats. */
    IG_OP_ATAN2,
    /* Two of any type. */
    IG_OP_MIN, /* NaN if either is */
    IG_OP_MAX,
    IG_OP_EQ, /* these three give bool */
    IG_OP_LT,
    IG_OP_LE,
    /* Two integers or bools. */
    IG_OP_AND,
    IG_OP_OR,
    IG_OP_XOR,
    /* Two integers. A count that is negative or past the width shifts every bit out. */
    IG_OP_SHL,
    IG_OP_SHR, /* keeps the sign of a signed type */
    /* A bool and two of any type. */
    IG_OP_WHERE,
    IG_OP_COUNT
} ig_op;

/* Floats are in `real`; integers and bools are in `integer`, extended as their type's sign says. */
typedef union ig_scalar {
    double real;
    int64_t integer;
} ig_scalar;

const char *ig_op_name(ig_op op);
int ig_op_arity(ig_op op);
/* Whether the operation is defined on operands of this type. */
bool ig_op_accepts(ig_op op, ingot_type type);
bool ig_op_gives_bool(ig_op op);
/* Whether it costs about as much as an addition, so that repeating it beats storing it. */
bool ig_op_is_cheap(ig_op op);

/* Any operation but CAST, on operands of `type`. The result is rounded or wrapped to its type. */
ig_scalar ig_scalar_apply(ig_op op, ingot_type type, const ig_scalar *args);
ig_scalar ig_scalar_cast(ingot_type from, ingot_type to, ig_scalar x);
/* The start of a reduction by ADD, MUL, MIN or MAX. */
ig_scalar ig_scalar_identity(ig_op op, ingot_type type);
/* `data` need not be aligned. */
ig_scalar ig_scalar_load(ingot_type type, const void *data, int64_t index);
void ig_scalar_store(ingot_type type, void *data, int64_t index, ig_scalar x);

#endif
