#include "cpu/chosen_weights.h"

const ig_expr *ig_weights_choice(const ig_group *group)
{
    if (group->kind != IG_GROUP_MATMUL)
        return NULL;
    const uint64_t gathered = group->exprs[group->b].vars >> IG_VAR_GATHERED;
    if (gathered == 0 || (gathered & (gathered - 1)))
        return NULL;
    const ig_expr *check =
        &group->exprs[group->checks[IG_VAR_GATHERED + __builtin_ctzll(gathered)]];
    const ig_expr *load = &group->exprs[check->args[0]];
    bool is_plain = !check->is_trusted && check->arg_count == 1 && load->kind == IG_EXPR_LOAD &&
                    load->guard_count + check->guard_count == 0;
    return is_plain && !(load->vars & ~IG_BIT(IG_VAR_BATCH)) ? check : NULL;
}

int64_t ig_chosen_weights(const ig_group *group, const ig_expr *choice, ig_frame *frame,
                          int64_t batch)
{
    const ig_expr *load = &group->exprs[choice->args[0]];
    const ingot_type type = group->tensors[load->tensor].type;
    const int64_t vars[IG_VAR_GATHERED] = {[IG_VAR_BATCH] = batch};
    const int64_t given =
        ig_scalar_load(type, frame->tensors[load->tensor], ig_index_eval(load->index, vars))
            .integer;
    const int64_t index =
        given < 0 && choice->wraps && ig_type_is_signed(type) ? given + choice->extent : given;
    if (index >= 0 && index < choice->extent)
        return index;
    ig_frame_report_index(frame, choice, given, choice->extent);
    return 0;
}
