/* Estimates the cycles of a matmul on warpgroups, by a model of one core. */
#include <math.h>

#include "kernels/matmul_warpgroups.h"

/* In cycles, unless they are rates or shares. Fitted to the times of 2,400 schedules of the
 * benchmark models' matmuls on an H100, with an error of 8%. */
static const struct {
    double core_bytes_per_cycle;          /* that one core can copy from the L2 cache */
    double total_bytes_per_cycle;         /* and all of them together, for each core */
    double multiply_scale;                /* of the tensor cores' nominal time */
    double line_write;                    /* of one line of a tile to shared memory */
    double copy_latency;                  /* before a stage that was released is full again */
    double step, multicast_step;          /* of the barriers in one step */
    double tall_multicast_step;           /* if one warpgroup has two blocks, and releases alone */
    double cold_step;                     /* whose weights were not fetched ahead of the kernel */
    double async_vector, register_vector; /* for each vector of a producer's thread */
    double result, costly_result; /* for each accumulator of a thread; and each costly operation */
    double store, narrow_store;   /* for each element of a tile; and each extra store instruction */
    double load_latency, epilogue_latency, tile_latency;
    double split_latency, split_result; /* to exchange partial sums; and for each accumulator */
    double split_member;                /* for each workgroup of the cluster */
    /* The share of the shorter of main loop and epilogue that the longer does not hide. */
    double alternating_exposure, resident_exposure;
    double crowding;      /* the chance that a core gets two workgroups while another has none */
    double cluster_cores; /* the share of the cores that larger clusters than pairs can fill */
    double late_start;    /* of a kernel that finds no room beside the one before it */
} core = {.core_bytes_per_cycle = 177,
          .total_bytes_per_cycle = 64.5,
          .multiply_scale = 0.948,
          .line_write = 0.267,
          .copy_latency = 244,
          .step = 70,
          .multicast_step = 76,
          .tall_multicast_step = 22,
          .cold_step = 26,
          .async_vector = 25,
          .register_vector = 120,
          .result = 3.3,
          .costly_result = 21.5,
          .store = 0.034,
          .narrow_store = 0.049,
          .load_latency = 471,
          .epilogue_latency = 512,
          .tile_latency = 228,
          .split_latency = 246,
          .split_result = 23.5,
          .split_member = 58,
          .alternating_exposure = 0.4,
          .resident_exposure = 0.875,
          .crowding = 0.23,
          .cluster_cores = 0.91,
          .late_start = 150};

ig_epilogue_work ig_measure_epilogue(const ig_group *group)
{
    const uint64_t every_element = IG_BIT(IG_VAR_M) | IG_BIT(IG_VAR_N);
    ig_epilogue_work work = {0};
    for (const ig_expr *e = group->exprs; e < group->exprs + group->expr_count; e++) {
        if ((e->vars & every_element) != every_element)
            continue;
        work.has_loads |= e->kind == IG_EXPR_LOAD;
        work.costly_ops += e->kind == IG_EXPR_MAP && e->op != IG_OP_CAST && !ig_op_is_cheap(e->op);
    }
    return work;
}

static double producer_cycles(const ig_operand *o)
{
    if (o->copy == IG_COPY_TENSOR)
        return 0;
    return ig_operand_share(o, o->threads) *
           (o->copy == IG_COPY_ASYNC ? core.async_vector : core.register_vector);
}

/* Of one step, if nothing else waits: it is bound by the tensor cores, by shared memory or by the
 * L2 cache. `active` is the share of the cores that have a workgroup. */
static double busy_cycles(const ig_gen *gen, const ig_warpgroup_schedule *s, double active)
{
    double m = s->a.outer, n = s->b.outer, copied_n = s->keeps_b ? 0 : n;
    /* Two bytes count as one float16. */
    double k = (double)ig_min(gen->nominal[IG_VAR_K], s->a.k) * 8 / s->a.atom.vector_width;
    double blocks = m / KIR_WARPGROUP_M;
    double shared = blocks * (KIR_WARPGROUP_M + n) + (m + copied_n) * core.line_write;
    double multiply =
        ceil(k / KIR_WARPGROUP_K) / 4 * fmax(blocks * 2 * n, shared) * core.multiply_scale;
    double copy = 2 * k *
                  fmax((m + copied_n) / core.core_bytes_per_cycle,
                       (m + copied_n / s->sharers) * active / core.total_bytes_per_cycle);
    return cbrt(multiply * multiply * multiply + copy * copy * copy) +
           (s->sharers - 1) *
               (s->alternates && blocks > 1 ? core.tall_multicast_step : core.multicast_step);
}

static double epilogue_cycles(const ig_gen *gen, const ig_warpgroup_schedule *s,
                              ig_epilogue_work work)
{
    double m = s->a.outer, n = s->b.outer, columns = (double)gen->nominal[IG_VAR_N];
    double arithmetic =
        m * n / KIR_WARPGROUP_THREADS * (core.result + work.costly_ops * core.costly_result);
    double stores =
        m * columns / ceil(columns / n) * (core.store + core.narrow_store * (8.0 / s->width - 1));
    return (arithmetic / sqrt(s->alternates ? 1 : s->consumers) + stores) / s->k_splits;
}

/* Spent waiting for the loads that were not issued before the main loop. */
static double load_cycles(const ig_warpgroup_schedule *s, ig_epilogue_work work)
{
    double ahead = ig_count_lookahead(s), late = fmax(ig_count_fragments(s) - ahead, 0);
    return work.has_loads && s->k_splits == 1 ? core.load_latency * late / (1 + ahead) : 0;
}

double ig_estimate_warpgroups(const ig_gen *gen, const ig_warpgroup_schedule *s,
                              ig_epilogue_work work)
{
    double share = ig_gen_needed_share(gen, IG_VAR_M, (int64_t)s->a.outer * s->sharers);
    double cores = gen->limits->cores, groups = ceil(ig_count_tiles(gen, s) * share) * s->k_splits;
    double each = ceil(groups / (s->k_splits > 2 ? cores * core.cluster_cores : cores));
    double together = fmin(each, s->resident), steps = ig_count_steps(gen, s);
    double serial =
        fmax(core.step + producer_cycles(&s->a) + (s->keeps_b ? 0 : producer_cycles(&s->b)),
             each * steps > s->stages ? core.copy_latency / (s->stages - 1) : 0);
    double main_loop = steps * fmax(busy_cycles(gen, s, groups / each / cores), serial / together);
    double epilogue = epilogue_cycles(gen, s, work), loads = load_cycles(s, work);
    double first = main_loop + epilogue + loads + core.epilogue_latency;
    if (s->k_splits > 1)
        first += core.split_latency + core.split_member * s->k_splits +
                 core.split_result * s->a.outer * s->b.outer / KIR_WARPGROUP_THREADS;

    double later = first + (s->is_persistent ? 0 : core.tile_latency),
           ways = s->alternates ? 2 : together;
    double exposure = s->alternates ? core.alternating_exposure : core.resident_exposure;
    if (ways > 1)
        later =
            fmax(fmax(main_loop, epilogue) + exposure * fmin(main_loop, epilogue) + loads / ways,
                 later / ways);

    double total = first + (each - 1) * later;
    if (each == 1)
        total += core.cold_step * fmin(fmax(steps - s->stages, 0), s->stages);
    if (2 * IG_VECTOR_BYTES * ig_warpgroup_shared_size(s) > (int)gen->limits->max_shared_bytes)
        return total + core.late_start;
    bool may_crowd = !s->is_persistent && each < ig_max(s->resident, 2);
    return total + may_crowd * core.crowding * fmin(groups / cores, 1) * (main_loop + epilogue);
}
