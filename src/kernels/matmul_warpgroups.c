/* The generator for matmuls on warpgroups, which gives each warpgroup its role. */
#include "kernels/warpgroup_pipeline.h"

static void describe(const ig_pipeline *p)
{
    static const char *const copies[] = {
        [IG_COPY_REGISTERS] = "registers", [IG_COPY_ASYNC] = "cp.async", [IG_COPY_TENSOR] = "TMA"};
    const ig_warpgroup_schedule *s = &p->s;
    p->gen->launch->schedule = ig_format(
        p->gen->arena,
        "wgmma%s, tile %dx%d, K in %d, %d %sconsumers, %d stages, %d per core%s, %s and %s%s",
        ig_multiplies_bytes(p->gen) ? " int8" : "", s->a.outer, s->b.outer, s->k_splits,
        s->consumers, s->alternates ? "alternating " : "", s->stages, s->resident,
        s->is_persistent ? ", persistent" : "", copies[s->a.copy], copies[s->b.copy],
        s->sharers > 1 ? " multicast"
        : s->keeps_b   ? " once"
                       : "");
}

bool ig_gen_matmul_in_warpgroups(ig_gen *gen)
{
    ig_pipeline p = {.gen = gen};
    ig_warpgroup_schedule *s = &p.s;
    if (!ig_schedule_warpgroups(gen, s))
        return false;
    describe(&p);
    ig_operand_map_tensor(gen, &s->a);
    p.b_part = s->b;
    p.b_part.outer /= s->sharers;
    ig_operand_map_tensor(gen, &p.b_part);
    uint32_t consumer_threads = (uint32_t)s->consumers * KIR_WARPGROUP_THREADS;
    ig_gen_start(gen, (kir_config){.threads = consumer_threads + (uint32_t)ig_producer_threads(s),
                                   .subgroup_size = IG_PIPELINE_SUBGROUP_THREADS,
                                   .cluster_size = (uint32_t)ig_pipeline_cluster_size(s),
                                   .resident_groups = (uint32_t)s->resident});
    kir_builder *b = gen->b;
    p.array = kir_shared_array(b, 4, (uint32_t)ig_warpgroup_shared_size(s));
    if (s->is_staged)
        p.staging = kir_shared_array(b, 1, (uint32_t)ig_staging_size(s));
    ig_pipeline_divide_work(&p);
    ig_pipeline_initialise_barriers(&p);
    uint32_t producer_registers = (uint32_t)ig_producer_registers(s);
    KIR_IF (b, kir_op2(b, KIR_ULT, kir_word(b, consumer_threads / IG_PIPELINE_SUBGROUP_THREADS - 1),
                       kir_subgroup_index(b))) {
        if (producer_registers)
            kir_set_registers(b, producer_registers, false);
        KIR_IF (b, ig_pipeline_has_one_producer(&p) ? ig_pipeline_is_first_producer(&p)
                                                    : kir_bool(b, true))
            ig_pipeline_produce(&p);
        if (gen->checks_operands)
            ig_gen_report_overflows(gen);
        kir_return(b);
    }
    if (producer_registers)
        kir_set_registers(b, (uint32_t)ig_consumer_registers(s), true);
    ig_pipeline_consume(&p);
    ig_gen_finish_without_grid(gen);
    return true;
}
