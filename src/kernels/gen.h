/* What every generator shares: the kernel being built, its parameters, addresses and grid. */
#ifndef IG_KERNELS_GEN_H
#define IG_KERNELS_GEN_H

#include "base/checked.h"
#include "kernels/generate.h"
#include "kernels/scalar.h"

typedef struct ig_gen {
    ig_arena *arena;
    const ig_group *group;
    const ig_layout *layout;
    const ig_limits *limits;
    bool is_parametric;
    uint32_t schedule_rank;
    ig_schedule_memo *memo;
    int64_t nominal[IG_VAR_GATHERED]; /* the extents that the schedule is chosen for */
    int64_t batch_radix;              /* see address.c; 0 if there is none */

    bool stores_halves; /* it stores only float16, which hides a float32's last bits */
    int widest_point;   /* the widest vector, if more than IG_MAX_VECTOR_WIDTH */

    kir_builder *b;
    bool skips_padding; /* the body lies in one more `if` */
    kir_config config;
    uint64_t work;            /* the group's, as it was at ig_gen_start */
    IG_LIST(ig_param) params; /* by tag */
    ig_table tags;
    IG_LIST(kir_tensor_map) tensor_maps; /* all are added before ig_gen_start */
    kir_shared reduction_scratch;        /* for ig_gen_combine */
    kir_var *overflow_distances; /* for each of the group's overflow checks; see overflow.c */
    bool checks_operands;        /* some operand has been rounded for tensor cores */
    ig_launch *launch;
} ig_gen;

/* ---- Choosing a schedule (choice.c) ---- */

/* A parametric kernel is scheduled for one of a few nominal sizes, so that few kernels
 * serve all shapes. */
void ig_gen_find_nominal(ig_gen *gen);

typedef struct ig_choice ig_choice;
/* Calls ig_offer_schedule for each schedule that fits the device. `common` is a schedule with the
 * fields that they all share. */
typedef void ig_schedule_lister(const ig_gen *gen, ig_choice *choice, const void *common);

/* `code_size` counts the vector accesses that the kernel would spell out. */
void ig_offer_schedule(ig_choice *choice, const void *schedule, double cycles, int code_size);
/* What to multiply a schedule's cycles by if its threads need about this many registers. It is 1 if
 * they fit. Otherwise the schedule ranks after those that do, and by how much it would spill. */
double ig_spill_factor(const ig_gen *gen, int registers, int threads);
/* Where registers are this few, a kernel loads each value late instead of early. */
static inline bool ig_has_few_registers(const ig_gen *gen)
{
    return gen->limits->core.thread_registers <= IG_FEW_REGISTERS;
}
/* Replaces `schedule` by the one of rank `schedule_rank` among those offered, and raises if there
 * is none. The choice is memoised, so `key` must cover all that it depends on besides the nominal
 * extents. */
void ig_gen_choose(ig_gen *gen, ig_schedule_lister *list, ig_key key, void *schedule, size_t size);

/* ---- The kernel's frame (gen.c) ---- */

/* `wanted`, or the largest power of two that a workgroup may have if that is less. */
int ig_gen_fit_threads(const ig_gen *gen, int wanted);
/* `config` need not count the bindings. */
void ig_gen_start(ig_gen *gen, kir_config config);
/* Launches a workgroup for each tile of each of `count` variables, the first varying fastest, and
 * sets firsts[var] to the tile's first value of each. The kernel's body follows, and then
 * ig_gen_finish. */
void ig_gen_grid(ig_gen *gen, int count, const int *vars, const int64_t *tiles, kir_val *firsts);
void ig_gen_finish(ig_gen *gen);
/* In place of those two, for a kernel that sets its own grid. */
void ig_gen_finish_without_grid(ig_gen *gen);

kir_val ig_gen_param(ig_gen *gen, ig_param_kind kind, uint32_t value);
/* The `part` of some numbers of an index expression. Its offset is part 0 and the scales of its
 * terms count from 1, so these are negative. */
enum {
    IG_PART_MODULUS = -3,
    IG_PART_GUARD_LIMIT = -4,
    IG_PART_BATCH_STRIDE = -5,
    IG_PART_BATCH_QUOTIENT_STRIDE = -6
};
/* A number that depends on the shapes: a literal, or a parameter if they are dynamic. `site` (any
 * address) and `part` identify the number, so that two that happen to be equal in one shape stay
 * separate parameters, and other shapes get the same kernel. */
kir_val ig_gen_number(ig_gen *gen, const void *site, int part, int64_t value);
kir_val ig_gen_extent(ig_gen *gen, int var);
/* Whether tiles of this size can overhang the variable's extent. */
bool ig_gen_is_ragged(const ig_gen *gen, int var, int64_t tile);
/* Whether `value` is within the variable's extent; constant true if such tiles cannot overhang. */
kir_val ig_gen_in_range(ig_gen *gen, int var, kir_val value, int64_t tile);

/* The largest divisor of `width` that the kernel may assume divides the extent. */
int ig_gen_multiple(const ig_gen *gen, int var, int64_t extent, int width);

/* ---- Run-time sizes (padding.c) ---- */

/* Call it once, after ig_gen_grid, with the tile that the workgroup ends up with. The rest of the
 * body runs only if some of that tile is needed. */
void ig_gen_skip_padding(ig_gen *gen, int count, const int *vars, const int64_t *tiles,
                         const kir_val *firsts);
kir_val ig_gen_true_size(ig_gen *gen, const ig_padded_var *padded);
kir_val ig_gen_period(ig_gen *gen, const ig_padded_var *padded);
/* These two may be null: the padding of a variable with the shortest period that whole tiles
 * divide, and the one that ends the variable. */
const ig_padded_var *ig_gen_padding_in_tiles(const ig_gen *gen, int var, int64_t tile);
const ig_padded_var *ig_gen_padding_at_end(const ig_gen *gen, int var);
/* For a cost model: the share of the variable's tiles that a usual run needs. */
double ig_gen_needed_share(const ig_gen *gen, int var, int64_t tile);

/* ---- Addresses (address.c) ---- */

void ig_gen_find_batch_radix(ig_gen *gen);
/* Emits an index expression. `vars` holds the value of each variable. Terms with `inner_var` are
 * added last, so that the rest can be hoisted out of a loop over it. `site` is as in
 * ig_gen_number. */
kir_val ig_gen_index(ig_gen *gen, const void *site, const ig_index *index, const kir_val *vars,
                     int inner_var);

/* ---- Tensors (access.c) ---- */

enum {
    IG_MAX_VECTOR_WIDTH = 8,
    IG_VECTOR_BYTES = 16,
    /* Of 4-bit or 8-bit weights. With more, neighbouring threads' parts of the other operand would
     * lie too far apart for the cache's banks. */
    IG_QUANTIZED_VECTOR_WIDTH = 2 * IG_MAX_VECTOR_WIDTH
};

/* `count` adjacent elements, from a multiple of `count`, that take at most IG_VECTOR_BYTES. Where
 * `active` is false there is no access, and a load gives zeros. */
void ig_gen_load(ig_gen *gen, int tensor, kir_val index, int count, kir_val active,
                 ig_reg *elements);
void ig_gen_store(ig_gen *gen, int tensor, kir_val index, int count, kir_val active,
                  const ig_reg *elements);
/* Whether the tensor is bound as one piece, as the next function needs. */
bool ig_gen_is_one_piece(const ig_gen *gen, int tensor);
/* Starts to copy the vector at `index` to shared memory, or zeros if `active` is false. */
void ig_gen_copy_async(ig_gen *gen, int tensor, kir_val index, kir_val active, kir_shared array,
                       kir_val slot);
/* Combines `word` into an element of a 32-bit tensor, as kir_atomic does. */
void ig_gen_atomic(ig_gen *gen, kir_op op, int tensor, kir_val index, kir_val active, kir_val word);

/* ---- Float16 overflows (overflow.c) ---- */

/* ig_gen_start and ig_gen_finish call these two. */
void ig_gen_start_overflow_checks(ig_gen *gen);
void ig_gen_report_overflows(ig_gen *gen);
/* Notes a float that is about to be rounded. `check` is as ig_group_overflow_code takes it. */
void ig_gen_check_overflow(ig_gen *gen, int check, kir_val x);

/* ---- Reductions across threads (combine.c) ---- */

/* The threads that share one row: `count` of them, with indices `stride` apart. Both are powers of
 * two. */
typedef struct ig_thread_group {
    int stride, count;
} ig_thread_group;

/* The most shared memory that ig_gen_combine takes. */
uint32_t ig_combine_bytes(uint32_t threads, uint32_t subgroup_size, ig_thread_group thread_group);
/* Replaces each of `count` values by `op` of it over the thread group. Every thread must reach
 * this. */
void ig_gen_combine(ig_gen *gen, ig_thread_group thread_group, ig_op op, ingot_type type,
                    ig_reg *values, int count);

/* ---- The generators ---- */

void ig_gen_rows(ig_gen *gen);
void ig_gen_matmul(ig_gen *gen);
/* False if the group or the device does not suit it. */
bool ig_gen_matmul_in_warpgroups(ig_gen *gen);
/* The same, for a matmul or a rows group that multiplies by quantised weights. */
bool ig_gen_low_bit_matmul(ig_gen *gen);
void ig_gen_blocks(ig_gen *gen);
void ig_gen_attention(ig_gen *gen);
void ig_gen_scatter(ig_gen *gen);
void ig_gen_scan(ig_gen *gen);
void ig_gen_sort(ig_gen *gen);
void ig_gen_fft(ig_gen *gen);
void ig_gen_suppression(ig_gen *gen);
void ig_gen_recurrence(ig_gen *gen);

#endif
