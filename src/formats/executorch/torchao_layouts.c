/* Unpacks the three layouts of torchao's weights. Each has a header, and then panels of equal size:
 * a row of an embedding table, or a few rows of a linear layer with their scales and biases. */
#include <string.h>

#include "base/checked.h"
#include "base/type.h"
#include "formats/executorch/torchao.h"

/* The header is a list of int32: these two, and then the layout's parameters. */
enum { HEADER_SIZE = 64, MAGIC = 6712 };
enum { HEADER_MAGIC, HEADER_LAYOUT };
enum { UNIVERSAL = 1, TABLE, KLEIDI };
enum { LINEAR_BITS = 2, LINEAR_HAS_ZEROS, LINEAR_HAS_BIAS, LINEAR_NR, LINEAR_KR, LINEAR_SR };
enum { TABLE_VERSION = 2, TABLE_BITS, TABLE_LEAST_CHUNK, TABLE_MOST_CHUNK };

enum { MAX_CHUNK = 128, SLAB_BYTES = 1 << 20 };

typedef struct torchao_reader {
    ig_table unpacked;    /* by the address of the packed bytes */
    uint64_t packed_size; /* of all of those */
    void *buffer;         /* the packed bytes pass through it, and are not kept */
    size_t capacity;
} torchao_reader;

typedef struct unpacking {
    ig_model *model;
    torchao_weights *w;
    int32_t header[HEADER_SIZE / 4];
    int64_t panel_rows;
    const uint8_t *at;
} unpacking;

/* ---- Integers of a few bits ---- */

/* Integer j of a pattern: the fewest integers that fill whole bytes. `step` separates the bytes. */
static int field_of(int bits, int j, const uint8_t *p, size_t step)
{
    switch (bits) {
    case 1:
    case 2:
        return p[0] >> (8 - bits * (j + 1)) & ((1 << bits) - 1);
    case 3:
        if (j < 6)
            return p[(size_t)j / 2 * step] >> (j % 2 ? 0 : 3) & 7;
        return p[(size_t)(j - 6) * step] >> 6 | (p[2 * step] >> (13 - j) & 1) << 2;
    case 4:
        return p[0] >> 4 * j & 15;
    case 5:
        if (j % 2 == 0)
            return p[(size_t)j / 2 * step] & 31;
        return p[(size_t)j / 2 * step] >> 5 | (p[4 * step] >> (j - 1) & 3) << 3;
    case 8:
        return p[0] ^ 0x80;
    default: {
        /* The last of 6 or 7 bits is made of what the others leave of their bytes. */
        int bytes = bits / (8 - bits), last = 0;
        if (j < bytes)
            return p[(size_t)j * step] & ((1 << bits) - 1);
        for (int i = 0; i < bytes; i++)
            last |= p[(size_t)i * step] >> bits << i * (8 - bits);
        return last;
    }
    }
}

/* Reads 32, 64 or 128 integers, which are stored with half their range added. Up to 16 patterns are
 * interleaved, one for each lane of a vector register. */
static void read_chunk(unpacking *u, int count, int8_t *integers)
{
    static const uint8_t orders[][8] = {
        {0, 1, 2, 3, 4, 5, 6, 7}, {4, 0, 5, 1, 6, 2, 7, 3}, {0, 2, 1, 3, 4, 6, 5, 7}};
    int bits = (int)u->w->shape.bits, length = 8 / (bits & -bits);
    int lanes = count == 32 && length == 8 ? 1 : (int)ig_min(count / length, 16);
    const uint8_t *order = orders[count != 64 ? 0 : bits == 1 ? 1 : bits == 5 ? 2 : 0];
    for (int done = 0; done < count; done += length * lanes) {
        for (int j = 0; j < length; j++) {
            for (int lane = 0; lane < lanes; lane++)
                *integers++ = (int8_t)(field_of(bits, order[j], u->at + lane, (size_t)lanes) -
                                       (1 << (bits - 1)));
        }
        u->at += length * lanes * bits / 8;
    }
}

/* The last panel may have rows that the tensor lacks. */
static void put_integer(const ig_weights *to, int64_t row, int64_t column, int integer)
{
    if (row >= to->shape[0])
        return;
    uint8_t *bytes = (uint8_t *)to->data;
    int64_t at = row * to->shape[1] + column;
    if (to->packed_bits)
        bytes[at / 2] |= (uint8_t)(((unsigned)integer & 15) << at % 2 * 4);
    else
        bytes[at] = (uint8_t)integer;
}

/* Reads a scale or a bias for each row of the panel. */
static void read_floats(unpacking *u, const ig_weights *to, int64_t first_row, int64_t column)
{
    size_t size = ingot_type_size(to->type);
    for (int64_t row = first_row; row < first_row + u->panel_rows; row++, u->at += size) {
        if (row < to->shape[0])
            memcpy((char *)to->data + (size_t)(row * to->shape[1] + column) * size, u->at, size);
    }
}

/* ---- Panels ---- */

static void read_table_row(unpacking *u, int64_t row)
{
    int8_t integers[MAX_CHUNK] = {0};
    int count = MAX_CHUNK;
    for (int64_t column = 0; column < u->w->shape.columns; column += count) {
        while (column + count > u->w->shape.columns)
            count /= 2;
        read_chunk(u, count, integers);
        for (int i = 0; i < count; i++)
            put_integer(u->w->steps, row, column + i, integers[i]);
    }
}

static void read_zero_points(unpacking *u, int64_t first_row, int64_t group)
{
    int32_t limit = u->w->zero_points->packed_bits ? 8 : 128, zero;
    for (int64_t row = first_row; row < first_row + u->panel_rows; row++, u->at += sizeof zero) {
        memcpy(&zero, u->at, sizeof zero);
        if (zero < -limit || zero >= limit)
            ig_damaged(u->model,
                       "torchao's weights of %" PRId64 " bits have the zero point %" PRId32,
                       u->w->shape.bits, zero);
        put_integer(u->w->zero_points, row, group, zero);
    }
}

/* A chunk is 8 rows by 16 columns, as two halves of 8 columns. The sums of the integers, which
 * follow each group's scales, serve only Arm's kernels. */
static void read_universal_panel(unpacking *u, int64_t row)
{
    const torchao_weights *w = u->w;
    int8_t integers[MAX_CHUNK] = {0};
    for (int64_t column = 0; column < w->shape.columns; column += 16) {
        read_chunk(u, MAX_CHUNK, integers);
        for (int i = 0; i < MAX_CHUNK; i++)
            put_integer(w->steps, row + i / 8 % 8, column + (i / 64 * 8 + i % 8), integers[i]);
        if ((column + 16) % w->shape.group != 0)
            continue;
        read_floats(u, w->scales, row, column / w->shape.group);
        u->at += sizeof(int32_t) * (size_t)u->panel_rows;
        if (w->zero_points)
            read_zero_points(u, row, column / w->shape.group);
    }
    if (w->bias)
        read_floats(u, w->bias, row, 0);
}

/* A byte has two signed nibbles, 16 columns apart, and the rows take turns with a few bytes each.
 * Here the sums come once, before the biases. */
static void read_kleidi_panel(unpacking *u, int64_t first_row)
{
    const torchao_weights *w = u->w;
    int run = u->header[LINEAR_KR] / 2;
    for (int64_t column = 0; column < w->shape.columns; column += 32) {
        for (int64_t start = column; start < column + 16; start += run) {
            for (int64_t row = first_row; row < first_row + u->panel_rows; row++) {
                for (int i = 0; i < run; i++, u->at++) {
                    put_integer(w->steps, row, start + i, *u->at);
                    put_integer(w->steps, row, start + i + 16, *u->at >> 4);
                }
            }
        }
        if ((column + 32) % w->shape.group == 0)
            read_floats(u, w->scales, first_row, column / w->shape.group);
    }
    u->at += sizeof(float) * (size_t)u->panel_rows;
    if (w->bias)
        read_floats(u, w->bias, first_row, 0);
}

/* ---- Tensors ---- */

static bool is_known_layout(const int32_t *header)
{
    if (header[HEADER_LAYOUT] == TABLE)
        return header[TABLE_VERSION] == 1 && header[TABLE_LEAST_CHUNK] == 32 &&
               header[TABLE_MOST_CHUNK] == MAX_CHUNK;
    int32_t nr = header[LINEAR_NR], kr = header[LINEAR_KR];
    if (header[HEADER_LAYOUT] == KLEIDI)
        return header[LINEAR_BITS] == 4 && !header[LINEAR_HAS_ZEROS] && (nr == 4 || nr == 8) &&
               (kr == 8 || kr == 16) && header[LINEAR_SR] == 2;
    return header[HEADER_LAYOUT] == UNIVERSAL && nr == 8 && kr == 16 && header[LINEAR_SR] == 2;
}

/* Checks the header against the call, and returns the size of a panel. */
static int64_t check_layout(unpacking *u)
{
    const int32_t *header = u->header;
    torchao_shape s = u->w->shape;
    int32_t layout = header[HEADER_LAYOUT];
    if (header[HEADER_MAGIC] != MAGIC)
        ig_damaged(u->model, "the weights of a torchao operator lack their header");
    if (!is_known_layout(header))
        ig_raise(&u->model->arena, INGOT_UNSUPPORTED,
                 "torchao's weights have a form of layout %" PRId32
                 " that is not supported; export the model for XNNPACK",
                 layout);
    bool fits = layout == TABLE
                    ? header[TABLE_BITS] == s.bits && !s.group && s.columns % 32 == 0
                    : header[LINEAR_BITS] == s.bits && s.group && s.columns % s.group == 0 &&
                          s.group % (layout == KLEIDI ? 32 : 16) == 0;
    if (!fits)
        ig_damaged(u->model,
                   "torchao's weights of layout %" PRId32 " cannot have %" PRId64
                   " columns of %" PRId64 " bits in groups of %" PRId64,
                   layout, s.columns, s.bits, s.group);
    u->panel_rows = layout == TABLE ? 1 : header[LINEAR_NR];
    int64_t size = s.columns * s.bits / 8, groups = s.group ? s.columns / s.group : 0;
    if (layout == KLEIDI)
        size += 2 * groups + 8;
    else if (layout == UNIVERSAL)
        size += (header[LINEAR_HAS_ZEROS] ? 12 : 8) * groups + (header[LINEAR_HAS_BIAS] ? 4 : 0);
    return size * u->panel_rows;
}

static ig_weights *allocate(const unpacking *u, ingot_type type, int rank, int64_t columns)
{
    ig_arena *arena = &u->model->arena;
    const int64_t shape[] = {u->w->shape.rows, columns};
    ig_declared declared = {type, rank, shape, ig_capped_count(2, shape), true};
    ig_check_storable(u->model, declared, "torchao's tensor", 0);
    ig_weights weights = {.type = type,
                          .rank = rank,
                          .shape = IG_COPY(arena, int64_t, shape, 2),
                          .count = declared.count,
                          .packed_bits = type == INGOT_INT8 && u->w->shape.bits <= 4 ? 4 : 0};
    weights.data = ig_alloc(arena, (size_t)ig_weights_bytes(&weights), 1);
    return IG_COPY(arena, ig_weights, &weights, 1);
}

static void allocate_all(const unpacking *u)
{
    torchao_weights *w = u->w;
    w->steps = allocate(u, INGOT_INT8, 2, w->shape.columns);
    if (u->header[HEADER_LAYOUT] == TABLE)
        return;
    int64_t groups = w->shape.columns / w->shape.group;
    w->scales =
        allocate(u, u->header[HEADER_LAYOUT] == KLEIDI ? INGOT_BFLOAT16 : INGOT_FLOAT32, 2, groups);
    w->zero_points = u->header[LINEAR_HAS_ZEROS] ? allocate(u, INGOT_INT8, 2, groups) : NULL;
    w->bias = u->header[LINEAR_HAS_BIAS] ? allocate(u, INGOT_FLOAT32, 1, 1) : NULL;
}

static const uint8_t *fetch(ig_pte *pte, const ig_weights *packed, int64_t offset, int64_t size)
{
    torchao_reader *r = pte->torchao;
    size_t needed = packed->source ? ig_source_buffer_size((size_t)size) : 0;
    if (needed > r->capacity) {
        r->capacity = 2 * needed;
        r->buffer = ig_alloc(&pte->model->arena, r->capacity, 1);
    }
    const void *data = (const char *)packed->data + offset;
    ingot_error error;
    if (ig_source_read(packed->source, &data, (size_t)size, r->buffer, NULL, &error) != INGOT_OK)
        ig_raise_error(&pte->model->arena, &error);
    return data;
}

static void unpack(ig_pte *pte, const ig_weights *packed, torchao_weights *w)
{
    unpacking u = {.model = pte->model, .w = w};
    if (packed->count >= HEADER_SIZE)
        memcpy(u.header, fetch(pte, packed, 0, HEADER_SIZE), HEADER_SIZE);
    int64_t panel_size = check_layout(&u), panels = ig_ceil_div(w->shape.rows, u.panel_rows);
    if ((packed->count - HEADER_SIZE) / panel_size < panels)
        ig_damaged(u.model,
                   "torchao's weights have %" PRId64 " bytes, which are too few for %" PRId64
                   " rows of %" PRId64,
                   packed->count, w->shape.rows, w->shape.columns);
    allocate_all(&u);
    int32_t layout = u.header[HEADER_LAYOUT];
    for (int64_t first = 0, count; first < panels; first += count) {
        count = ig_clamp(SLAB_BYTES / panel_size, 1, panels - first);
        const uint8_t *slab =
            fetch(pte, packed, HEADER_SIZE + first * panel_size, count * panel_size);
        for (int64_t i = 0; i < count; i++) {
            u.at = slab + i * panel_size;
            (layout == TABLE    ? read_table_row
             : layout == KLEIDI ? read_kleidi_panel
                                : read_universal_panel)(&u, (first + i) * u.panel_rows);
        }
    }
}

const torchao_weights *ig_torchao_unpack(ig_pte *pte, const ig_weights *packed, torchao_shape shape)
{
    ig_arena *arena = &pte->model->arena;
    torchao_reader *r = pte->torchao =
        pte->torchao ? pte->torchao : IG_NEW(arena, torchao_reader, 1);
    ig_key address = IG_KEY((uintptr_t)packed->data);
    torchao_weights *w = ig_table_get(&r->unpacked, address);
    if (w && !memcmp(&w->shape, &shape, sizeof shape))
        return w;
    /* Otherwise a small file could stand for any amount of memory. */
    r->packed_size += (uint64_t)packed->count;
    if (r->packed_size > pte->file_bytes)
        ig_damaged(pte->model, "torchao's weights overlap, or are used with different shapes");
    w = IG_NEW(arena, torchao_weights, 1);
    w->shape = shape;
    unpack(pte, packed, w);
    ig_table_put(arena, &r->unpacked, address, w);
    return w;
}
