/* Splits a tile loop where a concatenation changes parts. Each side then has the instructions of
 * its own part alone, and tiles that suit them. */
#include "cpu/tile_loop_code.h"

enum {
    MAX_SPLITS = 48,
    /* A split copies the instructions, so a loop with fewer points for each stays whole. */
    MIN_POINTS_PER_INSTRUCTION = 4
};

typedef struct splitter {
    ig_arena *arena;
    int splits_left;
    size_t bytes; /* of the largest workspace */
} splitter;

/* The part of the domain's axis in which the bound holds. Fails if it depends on any other axis, or
 * on a run-time size. */
static bool find_inside(const ig_space *space, const ig_linear_bound *bound, const ig_box *domain,
                        int axis, ig_range *inside)
{
    for (int other = 0; other < IG_SPACE_AXES; other++) {
        if ((bound->value.scales[other] != 0) != (other == axis))
            return false;
    }
    *inside = ig_range_inside(ig_linear_at(&bound->value, space, domain->first),
                              bound->value.scales[axis], bound->limit, domain->size[axis]);
    return true;
}

/* Drops the bounds along the axis that always hold. A load becomes its literal if one never does.
 */
static void settle_bounds(splitter *s, const ig_space *space, ig_instruction *in,
                          const ig_box *domain, int axis)
{
    ig_linear_bound *kept = IG_NEW(s->arena, ig_linear_bound, in->bound_count);
    int count = 0;
    for (int i = 0; i < in->bound_count; i++) {
        ig_range inside;
        if (!find_inside(space, &in->bounds[i], domain, axis, &inside) ||
            (inside.count > 0 && inside.count < domain->size[axis])) {
            kept[count++] = in->bounds[i];
        } else if (inside.count == 0) {
            in->code = IG_CODE_LITERAL;
            in->access = NULL;
            in->axes = count = 0;
            break;
        }
    }
    in->bounds = kept;
    in->bound_count = count;
}

/* A copy in which the users of each settled choice take the chosen value instead. */
static ig_tile_loop restrict_to(splitter *s, const ig_tile_loop *whole, const ig_box *domain,
                                int axis)
{
    ig_tile_loop part = {.isa = whole->isa, .space = whole->space, .count = whole->count};
    part.code = IG_COPY(s->arena, ig_instruction, whole->code, whole->count);
    int *values = IG_NEW(s->arena, int, whole->count);
    for (int i = 0; i < part.count; i++) {
        ig_instruction *in = &part.code[i];
        const bool is_choice = ig_is_choice(whole, &whole->code[i]);
        for (int k = 0; k < in->arg_count; k++)
            in->args[k] = values[in->args[k]];
        if (in->code == IG_CODE_LOAD)
            settle_bounds(s, part.space, in, domain, axis);
        const ig_instruction *condition = &part.code[in->args[0]];
        bool is_settled = is_choice && condition->bound_count == 0;
        values[i] = is_settled ? in->args[condition->code == IG_CODE_LITERAL ? 2 : 1] : i;
    }
    ig_tile_loop_drop_unused(s->arena, &part, NULL);
    return part;
}

/* Sets the split to an edge of a choice, if there is one. A bad index is reported even in a part
 * that is not chosen, so a loop with checks stays whole. */
static void find_split(ig_tile_loop *tile_loop, const ig_box *domain)
{
    for (int i = 0; i < tile_loop->count; i++) {
        const ig_instruction *in = &tile_loop->code[i], *condition = &tile_loop->code[in->args[0]];
        if (in->check && !in->check->is_trusted) {
            tile_loop->split_axis = IG_UNIT_AXIS;
            return;
        }
        for (int k = 0; ig_is_choice(tile_loop, in) && k < condition->bound_count; k++) {
            int axis = __builtin_ctz(condition->axes | 1U << (IG_SPACE_AXES - 1));
            ig_range inside;
            if (axis >= tile_loop->space->count ||
                !find_inside(tile_loop->space, &condition->bounds[k], domain, axis, &inside) ||
                inside.count == 0 || inside.count == domain->size[axis])
                continue;
            tile_loop->split_axis = axis;
            tile_loop->split_at =
                domain->first[axis] + (inside.first ? inside.first : inside.count);
        }
    }
}

static void schedule(splitter *s, ig_tile_loop *tile_loop, const ig_box *domain,
                     const int64_t *whole_sizes)
{
    double points = 1;
    for (int i = 0; i < tile_loop->space->count; i++)
        points *= (double)domain->size[i];
    if (s->splits_left > 0 && points >= MIN_POINTS_PER_INSTRUCTION * tile_loop->count)
        find_split(tile_loop, domain);
    const int axis = tile_loop->split_axis;
    if (axis == IG_UNIT_AXIS) {
        int64_t sizes[IG_SPACE_AXES] = {0};
        for (int i = 0; i < tile_loop->space->count; i++)
            sizes[i] = domain->size[i] < tile_loop->space->axes[i].extent
                           ? ig_min(whole_sizes[i], domain->size[i])
                           : whole_sizes[i];
        size_t bytes = ig_tile_loop_schedule(s->arena, tile_loop, sizes);
        s->bytes = bytes > s->bytes ? bytes : s->bytes;
        return;
    }
    s->splits_left--;
    tile_loop->sides = IG_NEW(s->arena, ig_tile_loop, 2);
    for (int side = 0; side < 2; side++) {
        ig_box own = ig_side_of_split(tile_loop, domain, side);
        tile_loop->sides[side] = restrict_to(s, tile_loop, &own, axis);
        schedule(s, &tile_loop->sides[side], &own, whole_sizes);
        tile_loop->cost +=
            tile_loop->sides[side].cost * (double)own.size[axis] / (double)domain->size[axis];
    }
}

size_t ig_tile_loop_split_and_schedule(ig_arena *arena, ig_tile_loop *tile_loop,
                                       const int64_t sizes[IG_SPACE_AXES])
{
    splitter s = {.arena = arena, .splits_left = MAX_SPLITS};
    ig_box domain = {0};
    for (int axis = 0; axis < tile_loop->space->count; axis++)
        domain.size[axis] = tile_loop->space->axes[axis].extent;
    ig_tile_loop_drop_unused(arena, tile_loop, NULL);
    schedule(&s, tile_loop, &domain, sizes);
    return s.bytes;
}
