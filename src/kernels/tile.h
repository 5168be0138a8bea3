/* A workgroup's product of two tiles in shared memory, for contractions and for attention.
 *
 * The work is cut into units and shared among workers. With matrix units a worker is a subgroup, a
 * unit is one of its matrices, and tiles hold float16. Without them a worker is a thread, a unit is
 * 4x4 registers, and tiles hold float32. Shared memory is counted in vectors of 16 bytes. */
#ifndef IG_KERNELS_TILE_H
#define IG_KERNELS_TILE_H

#include "kernels/point.h"

typedef struct ig_mma_atom {
    bool is_matrix;
    int m, n, k;
    int threads;      /* in a worker */
    int vector_width; /* elements in a vector of a tile */
} ig_mma_atom;

typedef struct ig_tiling {
    ig_mma_atom atom;
    int owners_m, owners_n, owners_k; /* workers along the rows, the columns and the depth */
    int atoms_m, atoms_n;             /* for each worker */
    int k;
} ig_tiling;

enum {
    IG_MAX_MMA_ATOMS = 4,       /* along either side, for one worker */
    IG_CORE_REGISTERS = 1 << 16 /* which no API reports; most desktop GPUs have this many */
};

static inline int ig_tiling_m(const ig_tiling *t)
{
    return t->owners_m * t->atoms_m * t->atom.m;
}

static inline int ig_tiling_n(const ig_tiling *t)
{
    return t->owners_n * t->atoms_n * t->atom.n;
}

static inline int ig_tiling_threads(const ig_tiling *t)
{
    return t->owners_m * t->owners_n * t->owners_k * t->atom.threads;
}

/* The matrix unit if the group may use the device's, else the register unit. */
ig_mma_atom ig_choose_mma_atom(const ig_gen *gen);
kir_config ig_tiling_config(const ig_tiling *t);

/* ---- Operands (operand.c) ---- */

/* One side of a product: an expression, and the tile that it is staged in. The tile's lines run
 * along whichever variable the tensor is adjacent in. */
typedef struct ig_operand {
    int expr;
    int outer_var, k_var;
    bool is_along_k;
    /* Neighbouring threads take neighbouring lines, which are adjacent but cannot be read as
     * vectors. */
    bool is_read_across;
    bool is_padded; /* with zeros, to whole vectors along the depth */
    ig_mma_atom atom;
    int outer, k; /* the tile's extents */
    int start;    /* in shared memory */
} ig_operand;

ig_operand ig_operand_describe(const ig_gen *gen, ig_mma_atom atom, int expr, int outer_var,
                               int k_var);
/* Of what ig_operand_describe has filled in. */
ig_key ig_operand_key(const ig_operand *o);
/* An odd pitch spreads the lines over the banks. */
int ig_operand_pitch(const ig_operand *o);
int ig_operand_size(const ig_operand *o);
/* The vectors that each thread moves. */
int ig_operand_share(const ig_operand *o, int threads);
/* Where a vector of a line is stored. */
kir_val ig_operand_slot(kir_builder *b, const ig_operand *o, kir_val line, kir_val vector);
kir_val ig_operand_pack(kir_builder *b, const ig_operand *o, const kir_val *elements);

/* `width` elements from `at`, which is indexed by variable; zeros past the depth. */
void ig_operand_load(ig_gen *gen, const ig_operand *o, const kir_val *at, int width,
                     kir_val is_wanted, kir_val *elements);
/* Loads this thread's share of the tile that starts at `firsts`, which is indexed by variable. */
void ig_operand_fetch(ig_gen *gen, const ig_operand *o, const kir_val *firsts, kir_val *vectors);
void ig_operand_commit(ig_gen *gen, const ig_operand *o, kir_shared array, const kir_val *vectors);

/* ---- Products (tile_matmul.c) ---- */

/* Four floats, as one vector of shared memory. */
void ig_load_quad(kir_builder *b, kir_shared array, kir_val slot, kir_val *floats);
void ig_store_quad(kir_builder *b, kir_shared array, kir_val slot, const kir_val *floats);

typedef struct ig_tile_matmul {
    ig_gen *gen;
    ig_tiling tiling;
    kir_shared array;
    ig_operand a, b;
    kir_val owner_m, owner_n, owner_k;
    kir_var *accumulators;
} ig_tile_matmul;

/* Sizes the two tiles, and lays them out from the start of shared memory. Returns their size. */
int ig_tile_matmul_lay_out(const ig_tiling *tiling, ig_operand *a, ig_operand *b);
/* The vector accesses in the code for one pair of tiles, when its steps are a loop. */
int ig_tile_matmul_code_size(const ig_tiling *tiling, const ig_operand *a, const ig_operand *b);
/* With sums of zero. */
ig_tile_matmul ig_tile_matmul_start(ig_gen *gen, const ig_tiling *tiling, kir_shared array,
                                    ig_operand a, ig_operand b);
/* Adds the product of the tiles that are in shared memory. */
void ig_tile_matmul_add_tiles(const ig_tile_matmul *p);
/* Adds the product over the whole depth, with `pipeline_stages` tiles loaded ahead in registers.
 * Ends with a barrier. */
void ig_tile_matmul_add_all(const ig_tile_matmul *p, const kir_val *firsts, int pipeline_stages);

/* The sums reach their epilogue through shared memory, as one of `subtiles` of the tile's rows. */
int ig_accumulator_staging_size(const ig_tiling *tiling, int subtiles);
void ig_tile_matmul_stage_accumulators(const ig_tile_matmul *p, int subtile, int subtiles);
/* `width` sums (1, or a multiple of 4) of a row of the band. */
void ig_tile_matmul_read(const ig_tile_matmul *p, int subtiles, kir_val row, kir_val column,
                         int width, kir_val *accumulators);

#endif
