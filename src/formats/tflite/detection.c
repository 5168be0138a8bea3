/* Decoding and suppressing boxes. The results have a fixed size, so they are padded with zeros. */
#include <math.h>

#include "formats/tflite/flexbuffer.h"
#include "formats/tflite/reader.h"

/* Pads the first axis to `count`, which is int64 [1]. */
static ig_id padded(ig_tfl_reader *r, ig_id x, ig_id count)
{
    return ig_tfl_emit(r, "Pad(%u, Concat<axis=0>([0], Sub(%u, Shape<end=1>(%u))), _, [0])", x,
                       count, x);
}

/* Of the rows of batch entry, class and box that NonMaxSuppression gives. */
enum { CLASS_COLUMN = 1, BOX_COLUMN };

static ig_id column(ig_tfl_reader *r, ig_id chosen, int index)
{
    return ig_tfl_emit(r, "Gather<axis=1>(%u, %d)", chosen, index);
}

/* The variant says whether it gives scores too. */
static ig_id suppress(ig_tfl_reader *r)
{
    enum { SIGMA = 5 };
    size_t next = 0;
    if (r->op.row->variant) {
        ig_id id = ig_tfl_stored(r, SIGMA);
        const ig_weights *sigma = r->model->values.items[id].weights;
        if (sigma)
            ig_weights_keep(r->arena, sigma);
        if (!sigma || ig_weights_bytes(sigma) != 4 || ig_little_endian(sigma->data, 4) != 0)
            ig_tfl_unsupported(r,
                               "soft suppression is not supported, so sigma must be a constant 0");
    }
    /* An overlap that equals the threshold suppresses here, and does not in ONNX. */
    ig_id chosen = ig_tfl_emit(r,
                               "NonMaxSuppression(Unsqueeze($0, [0]), Unsqueeze($1, [0, 1]), #2, "
                               "Sub(Mul($3, %g), %g), $4)",
                               1 - 0x1p-24, 0x1p-100);
    ig_id boxes = column(r, chosen, BOX_COLUMN), most = ig_tfl_emit(r, "Reshape(#2, [1])");
    ig_tfl_set_output(r, next++, padded(r, ig_tfl_cast(r, boxes, INGOT_INT32), most));
    if (r->op.row->variant)
        ig_tfl_set_output(r, next++, padded(r, ig_tfl_emit(r, "Gather($1, %u)", boxes), most));
    ig_tfl_set_output(r, next, ig_tfl_cast(r, ig_tfl_emit(r, "Size(%u)", boxes), INGOT_INT32));
    return IG_NO_VALUE;
}

/* ---- SSD's last layer ---- */

static double option(ig_tfl_reader *r, const char *key, double fallback)
{
    ig_bytes options = ig_tfl_custom_options(r);
    ig_tfl_spend(r, options.size);
    return ig_flex_number(r->arena, options, key, fallback);
}

static int count_option(ig_tfl_reader *r, const char *key, int fallback)
{
    double count = option(r, key, fallback);
    if (!(count >= 1 && count <= INT32_MAX))
        ig_tfl_invalid(r, "its option '%s' is %g, but must be a count of 1 or more", key, count);
    return (int)count;
}

/* From an encoding and an anchor, which are both (y, x, height, width), to two corners. */
static ig_id decode_boxes(ig_tfl_reader *r)
{
    static const char keys[][8] = {"y_scale", "x_scale", "h_scale", "w_scale"};
    float scales[IG_COUNT(keys)];
    for (size_t i = 0; i < IG_COUNT(keys); i++)
        scales[i] = (float)option(r, keys[i], 0);
    const ig_id *code =
        ig_tfl_emit_many(r, 2, "Split<axis=1>(Div(Slice(Squeeze($0, [0]), [0], [4], [1]), %u))",
                         ig_tfl_constant(r, INGOT_FLOAT32, scales, IG_COUNT(keys)));
    const ig_id *anchor = ig_tfl_emit_many(r, 2, "Split<axis=1>($2)");
    ig_id centre = ig_tfl_emit(r, "Add(Mul(%u, %u), %u)", code[0], anchor[1], anchor[0]);
    ig_id half = ig_tfl_emit(r, "Mul(Mul(Exp(%u), %g), %u)", code[1], 0.5, anchor[1]);
    return ig_tfl_emit(r, "Concat<axis=1>(Sub(%u, %u), Add(%u, %u))", centre, half, centre, half);
}

/* `scores` is [boxes, classes]. A score that equals the threshold passes here, unlike in ONNX. */
static ig_id choose_boxes(ig_tfl_reader *r, ig_id boxes, ig_id scores, int most)
{
    double overlap = option(r, "nms_iou_threshold", 0);
    double low = nextafterf((float)option(r, "nms_score_threshold", 0), -INFINITY);
    return ig_tfl_emit(
        r, "NonMaxSuppression(Unsqueeze(%u, [0]), Unsqueeze(Transpose(%u), [0]), %d, %g, %g)",
        boxes, scores, most, overlap, fpclassify((float)low) == FP_SUBNORMAL ? -0x1p-126 : low);
}

static ig_id detect(ig_tfl_reader *r)
{
    enum { BOXES, CLASSES, SCORES, COUNT };
    int classes = count_option(r, "num_classes", 0), most = count_option(r, "max_detections", 0);
    int each = count_option(r, "max_classes_per_detection", 0);
    ig_id boxes = decode_boxes(r), found[COUNT], picks;
    /* A column more than the classes is the background, and comes first. */
    ig_id scores = ig_tfl_emit(r, "Slice(Squeeze($1, [0]), [%d], [%d], [1])", -classes, INT32_MAX);
    bool is_per_class = option(r, "use_regular_nms", 0) != 0;
    if (is_per_class) {
        int per_class = (int)ig_min(count_option(r, "detections_per_class", 100), most);
        ig_id chosen = choose_boxes(r, boxes, scores, per_class);
        const ig_id *best = ig_tfl_emit_many(r, 2,
                                             "TopK(GatherND(%u, Gather<axis=1>(%u, [2, 1])), "
                                             "Min(Shape<end=1>(%u), %d))",
                                             scores, chosen, chosen, most);
        chosen = ig_tfl_emit(r, "Gather(%u, %u)", chosen, best[1]);
        picks = column(r, chosen, BOX_COLUMN);
        found[BOXES] = ig_tfl_emit(r, "Gather(%u, %u)", boxes, picks);
        found[CLASSES] = column(r, chosen, CLASS_COLUMN);
        found[SCORES] = best[0];
    } else {
        /* A box competes with its best score, and is then reported once for each of its best
         * classes. */
        int kept = (int)ig_min(each, classes);
        ig_id best_scores = ig_tfl_emit(r, "ReduceMax(%u, [1])", scores);
        picks = column(r, choose_boxes(r, boxes, best_scores, most), BOX_COLUMN);
        const ig_id *best =
            ig_tfl_emit_many(r, 2, "TopK(Gather(%u, %u), [%d])", scores, picks, kept);
        found[BOXES] =
            ig_tfl_emit(r, "Expand(Unsqueeze(Gather(%u, %u), [1]), [%d, 4])", boxes, picks, kept);
        found[CLASSES] = best[1];
        found[SCORES] = best[0];
        for (int i = 0; i < COUNT; i++)
            found[i] =
                ig_tfl_emit(r, "Flatten<axis=2>(Pad(%u, [0, %d], _, [1]))", found[i], each - kept);
    }
    ig_id rows = ig_tfl_list(r, &(int64_t){(int64_t)most * each}, 1);
    for (size_t i = 0; i < COUNT; i++) {
        ig_id y = padded(r, ig_tfl_cast(r, found[i], INGOT_FLOAT32), rows);
        ig_tfl_set_output(
            r, i, ig_tfl_emit(r, i == BOXES ? "Unsqueeze(%u, [0])" : "Reshape(%u, [1, -1])", y));
    }
    ig_tfl_set_output(r, COUNT, ig_tfl_cast(r, ig_tfl_emit(r, "Shape(%u)", picks), INGOT_FLOAT32));
    return IG_NO_VALUE;
}

const ig_tfl_row ig_tfl_detection[] = {
    {TFL_CUSTOM, .translate = detect, "TFLite_Detection_PostProcess"},
    {TFL_NON_MAX_SUPPRESSION_V4, 0, false, .translate = suppress},
    {TFL_NON_MAX_SUPPRESSION_V5, 0, true, .translate = suppress},
    {0}};
