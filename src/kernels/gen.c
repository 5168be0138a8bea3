/* The frame of every generated kernel: its start and finish, its parameters, and its grid. */
#include "kernels/gen.h"

#include <assert.h>

#include "kir/kernel.h"

/* Weights share no binding with other tensors, but the size table may. */
static uint32_t find_weight_bindings(const ig_gen *gen)
{
    uint32_t bindings[2] = {0};
    for (int t = 0; t < gen->group->tensor_count; t++) {
        uint32_t binding = gen->layout->pieces[gen->layout->first_piece[t]].binding;
        if (binding < 32)
            bindings[gen->group->tensors[t].is_weight] |= 1U << binding;
    }
    return bindings[true] & ~bindings[false];
}

int ig_gen_fit_threads(const ig_gen *gen, int wanted)
{
    return (int)ig_min(wanted, ig_ceil_pow2(gen->limits->max_invocations + 1) / 2);
}

void ig_gen_start(ig_gen *gen, kir_config config)
{
    config.binding_count = gen->layout->binding_count;
    config.tensor_map_count = (uint32_t)gen->tensor_maps.count;
    if (gen->limits->features & IG_FEATURE_KERNEL_OVERLAP)
        config.weight_bindings = find_weight_bindings(gen);
    gen->config = config;
    gen->work = ig_group_flops(gen->group);
    gen->b = kir_create(gen->arena, &config);
    ig_gen_start_overflow_checks(gen);
}

static kir_val tagged_param(ig_gen *gen, ig_key key, ig_param param)
{
    const uint32_t *tag = ig_table_get(&gen->tags, key);
    if (!tag) {
        tag = IG_COPY(gen->arena, uint32_t, &(uint32_t){(uint32_t)gen->params.count}, 1);
        ig_table_put(gen->arena, &gen->tags, key, tag);
        IG_PUSH(gen->arena, gen->params, param);
    }
    return kir_param(gen->b, *tag);
}

kir_val ig_gen_param(ig_gen *gen, ig_param_kind kind, uint32_t value)
{
    return tagged_param(gen, IG_KEY(kind, value), (ig_param){kind, value});
}

kir_val ig_gen_number(ig_gen *gen, const void *site, int part, int64_t value)
{
    if (!gen->is_parametric)
        return kir_word(gen->b, (uint32_t)value);
    return tagged_param(gen, IG_KEY((uintptr_t)site, (uint64_t)part, (uint64_t)value),
                        (ig_param){IG_PARAM_NUMBER, (uint32_t)value});
}

kir_val ig_gen_extent(ig_gen *gen, int var)
{
    return ig_gen_number(gen, gen->group, var, gen->group->extents[var]);
}

bool ig_gen_is_ragged(const ig_gen *gen, int var, int64_t tile)
{
    return tile > 1 && (gen->is_parametric || gen->group->extents[var] % tile != 0);
}

kir_val ig_gen_in_range(ig_gen *gen, int var, kir_val value, int64_t tile)
{
    if (!ig_gen_is_ragged(gen, var, tile))
        return kir_bool(gen->b, true);
    return kir_op2(gen->b, KIR_ULT, value, ig_gen_extent(gen, var));
}

/* A grid with more work than one dispatch may have is cut into several launches. Each gives every
 * core as many workgroups, since fewer would end no sooner.
 */
static int64_t groups_per_launch(const ig_gen *gen, int64_t total)
{
    uint64_t most = gen->limits->max_dispatch_work, work = gen->work;
    if (most == 0 || work <= most || ig_has_own_launches(gen->group))
        return total;
    int64_t even_share = ig_ceil_div(total, (int64_t)((work - 1) / most + 1));
    int64_t cores = gen->limits->cores;
    return ig_min(ig_max(even_share / cores, 1) * cores, total);
}

void ig_gen_grid(ig_gen *gen, int count, const int *vars, const int64_t *tiles, kir_val *firsts)
{
    kir_builder *b = gen->b;
    int64_t total = 1, limit = gen->limits->max_groups;
    for (int i = 0; i < count; i++)
        total *= ig_ceil_div(gen->group->extents[vars[i]], tiles[i]);
    /* A grid that is too long for one axis is folded into two, and may then have spare groups. */
    int64_t each = groups_per_launch(gen, total);
    int64_t height = ig_ceil_div(each, limit), width = ig_ceil_div(each, height);
    bool is_cut = width * height < total;
    if (is_cut)
        gen->launch->count = (uint32_t)ig_ceil_div(total, width * height);
    uint32_t *groups = gen->launch->groups;
    groups[0] = (uint32_t)width;
    groups[1] = (uint32_t)height;
    groups[2] = 1;
    kir_val id = kir_group_index(b, 0), is_wanted = kir_bool(b, true);
    if (gen->is_parametric || height > 1 || is_cut) {
        kir_val row = kir_group_index(b, 1);
        if (is_cut)
            row = kir_add(b, row,
                          kir_op2(b, KIR_MUL, ig_gen_param(gen, IG_PARAM_LAUNCH, 0),
                                  ig_gen_number(gen, gen->launch, 0, height)));
        id = kir_add(b, kir_op2(b, KIR_MUL, row, ig_gen_number(gen, groups, 0, width)), id);
        is_wanted = kir_op2(b, KIR_ULT, id, ig_gen_number(gen, groups, 1, total));
    }
    kir_if(b, is_wanted);
    /* This changes nothing, but with a known bound the addresses simplify. */
    id = gen->is_parametric ? id : kir_opk(b, KIR_UMIN, id, (uint32_t)total - 1);
    for (int i = 0; i < count; i++) {
        int64_t along = ig_ceil_div(gen->group->extents[vars[i]], tiles[i]);
        kir_val radix = ig_gen_number(gen, groups, 2 + i, along);
        bool is_outermost =
            gen->is_parametric ? i == count - 1 : (total /= along) == 1 && along > 1;
        kir_val tile = is_outermost ? id : kir_op2(b, KIR_UMOD, id, radix);
        firsts[vars[i]] = kir_opk(b, KIR_MUL, tile, (uint32_t)tiles[i]);
        id = kir_op2(b, KIR_UDIV, id, radix);
    }
}

static void finish_kernel(ig_gen *gen)
{
    const kir_kernel *kernel = kir_finish(gen->b);
    assert(kernel->shared_bytes <= gen->limits->max_shared_bytes);
    ig_param *params = IG_NEW(gen->arena, ig_param, kernel->param_count);
    for (uint32_t i = 0; i < kernel->param_count; i++)
        params[i] = gen->params.items[kernel->param_tags[i]];
    gen->launch->kernel = kernel;
    gen->launch->params = params;
}

void ig_gen_finish(ig_gen *gen)
{
    ig_gen_report_overflows(gen);
    if (gen->skips_padding)
        kir_end(gen->b);
    kir_end(gen->b);
    finish_kernel(gen);
}

void ig_gen_finish_without_grid(ig_gen *gen)
{
    ig_gen_report_overflows(gen);
    finish_kernel(gen);
}

int ig_gen_multiple(const ig_gen *gen, int var, int64_t extent, int width)
{
    /* The number of keys changes with every shape, and here decides only the vector width of a
     * mask, which is not worth another kernel. */
    return gen->is_parametric && var == IG_VAR_KEY ? 1 : (int)ig_gcd(extent, width);
}
