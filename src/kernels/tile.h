/* A workgroup's matmul of two tiles in shared memory, for the matmul and attention generators.
 *
 * The output tile is cut into MMA atoms, which are divided among owners. With tensor cores, an
 * owner is a subgroup (a warp), an atom is one matrix instruction, and tiles hold float16. Without
 * them, an owner is a thread, an atom is 4x4 registers, and tiles hold float32. Bytes stay bytes
 * in both cases, and a register then holds four steps of K. Shared memory is
 * counted in vectors of 16 bytes. */
#ifndef IG_KERNELS_TILE_H
#define IG_KERNELS_TILE_H

#include "kernels/point.h"
#include "kernels/sums.h"

typedef struct ig_mma_atom {
    bool is_matrix;
    int m, n, k;
    int threads;      /* in an owner */
    int vector_width; /* elements in a vector of a tile */
    ingot_type type;  /* of those elements */
} ig_mma_atom;

typedef struct ig_tiling {
    ig_mma_atom atom;
    int owners_m, owners_n, owners_k; /* along M, N and K */
    int atoms_m, atoms_n;             /* for each owner */
    int k;
} ig_tiling;

enum {
    IG_MAX_MMA_ATOMS = 4,       /* along either side, for one owner */
    IG_CORE_REGISTERS = 1 << 16 /* NVIDIA's; no schedule asks for more */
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

/* The tensor cores' atom if the device has them and the group may use float16, else the register
 * atom. */
ig_mma_atom ig_choose_mma_atom(const ig_gen *gen);
kir_config ig_tiling_config(const ig_tiling *t);
/* Those that a thread needs for its accumulators, and for the atoms that it is multiplying. */
int ig_tiling_registers(const ig_tiling *t);

/* ---- Operands (operand.c) ---- */

/* How a tile gets to shared memory. */
typedef enum ig_copy_method {
    IG_COPY_REGISTERS, /* any expression: threads evaluate it, and store the results */
    IG_COPY_ASYNC, /* a tensor of the tile's type, whose vectors each thread asks for (cp.async) */
    IG_COPY_TENSOR /* a box of a strided float16 tensor, which one thread asks for (TMA) */
} ig_copy_method;

/* One operand of a matmul: an expression, and the tile that it is staged in. "Outer" is its
 * variable other than K. The tile is stored as lines, which run along whichever of the two is
 * adjacent in the tensor. */
typedef struct ig_operand {
    int expr;
    int outer_var, k_var;
    bool is_along_k;
    /* Neighbouring threads take neighbouring lines, which are adjacent but cannot be read as
     * vectors. */
    bool is_read_across;
    bool is_padded; /* with zeros, to whole vectors along K */
    /* As kir_tile_descriptor describes; otherwise lines are padded. Two lines of four vectors are
     * swizzled as one. */
    bool is_swizzled;
    bool has_panels; /* each 8 vectors of the lines are stored as a swizzled tile of their own */
    ig_mma_atom atom;
    int outer, k; /* the tile's extents */
    int start;    /* in shared memory */
    ig_copy_method copy;
    int threads; /* that copy it, from a multiple of this number on; 0 for the whole workgroup */
    /* If this is w > 2, each 4w lines are stored in an order that leaves a thread's accumulators
     * with w adjacent columns: line 8j + 2q + e holds column wq + 2j + e. */
    int interleave;
    const struct ig_tensor_form *form; /* set by ig_operand_map_tensor */
} ig_operand;

ig_operand ig_operand_describe(const ig_gen *gen, ig_mma_atom atom, int expr, int outer_var,
                               int k_var);
/* Of what ig_operand_describe has filled in. */
ig_key ig_operand_key(const ig_operand *o);
/* The fastest way that the device and the operand's expression allow. */
ig_copy_method ig_operand_fastest_copy(const ig_gen *gen, const ig_operand *o);
/* Whether it reads weights and nothing else. */
bool ig_operand_is_constant(const ig_gen *gen, const ig_operand *o);
/* The vectors from one line to the next. Without a swizzle it is odd, to avoid bank conflicts. */
int ig_operand_pitch(const ig_operand *o);
int ig_operand_size(const ig_operand *o);
/* The vectors that each thread moves. */
int ig_operand_share(const ig_operand *o, int threads);
/* Where a vector of a line is stored. */
kir_val ig_operand_slot(kir_builder *b, const ig_operand *o, kir_val line, kir_val vector);
kir_val ig_operand_pack(kir_builder *b, const ig_operand *o, const kir_val *elements);

/* `width` elements from `at`, which is indexed by variable; zeros past the end of K. */
void ig_operand_load(ig_gen *gen, const ig_operand *o, const kir_val *at, int width,
                     kir_val is_wanted, kir_val *elements);
/* Loads this thread's share of the tile that starts at `firsts`, which is indexed by variable. */
void ig_operand_fetch(ig_gen *gen, const ig_operand *o, const kir_val *firsts, kir_val *vectors);
/* Stores the fetched vectors in the shared tile. */
void ig_operand_commit(ig_gen *gen, const ig_operand *o, kir_shared array, const kir_val *vectors);
/* The same, in the tile that lies `offset` vectors past the operand's own. */
void ig_operand_commit_at(ig_gen *gen, const ig_operand *o, kir_shared array, kir_val offset,
                          const kir_val *vectors);

/* Copies this thread's share to the tile that lies `offset` vectors past the operand's own. An
 * IG_COPY_ASYNC is only started. */
void ig_operand_copy(ig_gen *gen, const ig_operand *o, const kir_val *firsts, kir_shared array,
                     kir_val offset);
/* One vector of that share, for an IG_COPY_ASYNC. */
void ig_operand_copy_vector(ig_gen *gen, const ig_operand *o, const kir_val *firsts,
                            kir_shared array, kir_val offset, int vector);

/* ---- Operands of IG_COPY_TENSOR (operand_tensor.c) ---- */

/* Whether a load is a strided matrix for each batch entry, or the windows of an image. */
bool ig_operand_is_strided(const ig_gen *gen, const ig_operand *o);
bool ig_operand_can_interleave(const ig_gen *gen, const ig_operand *o, int width);
/* Adds the operand's tensor map to the kernel, if it needs one. */
void ig_operand_map_tensor(ig_gen *gen, ig_operand *o);
kir_box ig_operand_box(ig_gen *gen, const ig_operand *o, const kir_val *firsts);

/* ---- Matmuls (tile_matmul.c) ---- */

/* ig_gen_grid, for output tiles of this size. */
void ig_gen_matmul_grid(ig_gen *gen, int tile_m, int tile_n, kir_val *firsts);

/* Four floats or sums, as one vector of shared memory. */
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
/* Starts with the accumulators at zero. */
ig_tile_matmul ig_tile_matmul_start(ig_gen *gen, const ig_tiling *tiling, kir_shared array,
                                    ig_operand a, ig_operand b);
/* Multiplies the tiles that are in shared memory into the accumulators. */
void ig_tile_matmul_add_tiles(const ig_tile_matmul *p);
/* The main loop over all of K, with `pipeline_stages` pairs of tiles prefetched into registers.
 * Ends with a barrier. */
void ig_tile_matmul_add_all(const ig_tile_matmul *p, const kir_val *firsts, int pipeline_stages);

/* The accumulators reach the epilogue through shared memory. The tile's rows are cut into
 * `subtiles` parts, which are staged one at a time. */
int ig_accumulator_staging_size(const ig_tiling *tiling, int subtiles);
void ig_tile_matmul_stage_accumulators(const ig_tile_matmul *p, int subtile, int subtiles);
/* Reads `width` accumulators (1, or a multiple of 4) from a row of the staged subtile, summed over
 * the owners along K. */
void ig_tile_matmul_read(const ig_tile_matmul *p, int subtiles, kir_val row, kir_val column,
                         int width, kir_val *accumulators);

#endif
