/* Encodes tensor maps, by the rules that NVIDIA documents for these calls. */
#include <string.h>

#include "driver.h"

_Static_assert(sizeof(tensor_map) <= 128, "a CUtensorMap has 128 bytes");

/* Finishes a map that has its address, rank and box. */
static cu_result encode(void *encoded, tensor_map map, int type, const uint64_t *sizes,
                        const uint64_t *strides, int swizzle, bool is_plain)
{
    static const uint32_t element_bytes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2};
    if (!is_plain || type < 0 || type >= (int)IG_COUNT(element_bytes) || swizzle < 0 || swizzle > 3)
        misuse("the stand-in does not know that kind of tensor map");
    map.magic = TENSOR_MAP_MAGIC;
    map.element_bytes = element_bytes[type];
    map.swizzle_bytes = 16U << swizzle;
    for (uint32_t axis = 0; axis < map.rank; axis++) {
        map.sizes[axis] = (uint32_t)sizes[axis];
        map.strides[axis] = axis ? strides[axis - 1] : 0;
        if (!sizes[axis] || sizes[axis] >> 32 || map.strides[axis] % 16 || map.strides[axis] >> 40)
            return INVALID_VALUE;
    }
    uint32_t line_bytes = map.box[0] * map.element_bytes;
    if ((uintptr_t)encoded % 64 || map.address % 16 || line_bytes % 16 ||
        (swizzle && line_bytes > map.swizzle_bytes))
        return INVALID_VALUE;
    if (line_bytes < map.swizzle_bytes)
        misuse("the stand-in does not pad a box's lines to the width of its swizzle");
    memcpy(encoded, &map, sizeof map);
    return CUDA_SUCCESS;
}

cu_result cuTensorMapEncodeTiled(void *encoded, int type, uint32_t rank, void *start,
                                 const uint64_t *sizes, const uint64_t *strides,
                                 const uint32_t *box, const uint32_t *steps, int interleave,
                                 int swizzle, int promotion, int fill)
{
    BEGIN_CALL(CAN_FAIL);
    tensor_map map = {.address = (uintptr_t)start, .rank = rank};
    bool is_plain = !interleave && !fill;
    if (rank < 1 || rank > MAX_RANK)
        return INVALID_VALUE;
    for (uint32_t axis = 0; axis < rank; axis++) {
        map.box[axis] = box[axis];
        is_plain &= steps[axis] == 1;
        if (box[axis] < 1 || box[axis] > 256)
            return INVALID_VALUE;
    }
    return encode(encoded, map, type, sizes, strides, swizzle, is_plain);
}

cu_result cuTensorMapEncodeIm2col(void *encoded, int type, uint32_t rank, void *start,
                                  const uint64_t *sizes, const uint64_t *strides, const int *lower,
                                  const int *upper, uint32_t channels, uint32_t pixels,
                                  const uint32_t *steps, int interleave, int swizzle, int promotion,
                                  int fill)
{
    BEGIN_CALL(CAN_FAIL);
    if (rank != 4 || steps[3] != 1)
        misuse("the stand-in's im2col mode is for images of two dimensions");
    if (channels < 1 || channels > 256 || pixels < 1 || pixels > 1024)
        return INVALID_VALUE;
    tensor_map map = {
        .address = (uintptr_t)start, .rank = rank, .box = {channels, pixels}, .is_im2col = true};
    for (int i = 0; i < 2; i++) {
        map.lower[i] = (int8_t)lower[i];
        map.upper[i] = (int8_t)upper[i];
        map.steps[i] = (uint8_t)steps[i + 1];
        if (map.lower[i] != lower[i] || map.upper[i] != upper[i] || steps[i + 1] < 1 ||
            steps[i + 1] > 8 || (int64_t)sizes[i + 1] + upper[i] <= lower[i])
            return INVALID_VALUE;
    }
    return encode(encoded, map, type, sizes, strides, swizzle, !interleave && !fill);
}
