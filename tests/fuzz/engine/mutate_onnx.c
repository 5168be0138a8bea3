/* Reads an ONNX file into a tree of fields, changes one, and writes it out again. */
#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "formats/onnx/protobuf.h"
#include "mutate.h"
#include "ops/onnx/table.h"

/* clang-format off */
typedef enum kind {
    OTHER, VALUE_NAME, RAW_DATA,
    MODEL, OPSET, FUNCTION, GRAPH, NODE, ATTRIBUTE, TENSOR, SPARSE, ENTRY,
    VALUE, TYPE, TENSOR_TYPE, SHAPE, EXTENT, KIND_COUNT
} kind;

/* What a message's fields hold, by their numbers in onnx.proto. */
static const uint8_t schema[KIND_COUNT][26] = {
    [MODEL] = {[7] = GRAPH, [8] = OPSET, [25] = FUNCTION},
    [FUNCTION] = {[4] = VALUE_NAME, [5] = VALUE_NAME, [7] = NODE, [9] = OPSET, [11] = ATTRIBUTE},
    [GRAPH] = {[1] = NODE, [5] = TENSOR, [11] = VALUE, [12] = VALUE, [15] = SPARSE},
    [NODE] = {[1] = VALUE_NAME, [2] = VALUE_NAME, [5] = ATTRIBUTE},
    [ATTRIBUTE] = {[5] = TENSOR, [6] = GRAPH, [22] = SPARSE},
    [TENSOR] = {[9] = RAW_DATA, [13] = ENTRY},
    [SPARSE] = {[1] = TENSOR, [2] = TENSOR},
    [VALUE] = {[1] = VALUE_NAME, [2] = TYPE},
    [TYPE] = {[1] = TENSOR_TYPE},
    [TENSOR_TYPE] = {[2] = SHAPE},
    [SHAPE] = {[1] = EXTENT},
};
/* clang-format on */

enum { GRAPH_INITIALIZER = 5, GRAPH_INPUT = 11, NODE_OP = 4, NODE_ATTRIBUTE = 5, NODE_DOMAIN = 7 };
enum { TENSOR_EXTENT = 1, TENSOR_ELEMENT = 2, TENSOR_NAME = 8, TENSOR_RAW = 9 };
enum { MAX_DEPTH = 120, MAX_TENSOR_BYTES = 512, FLOAT32 = 1 };

typedef struct field {
    uint64_t number;
    ig_wire wire;
    kind kind;
    uint64_t bits;
    ig_bytes bytes;
    struct field *parent, *first, *next;
    bool is_removed;
} field;

typedef IG_LIST(field *) field_list;

typedef struct editor {
    ig_arena arena;
    mutation *m;
    kind root_kind;
    field_list fields, donated;
} editor;

/* ---- The tree ---- */

static field *attach(editor *e, field *parent, field *after, field child)
{
    field *added = IG_COPY(&e->arena, field, &child, 1);
    field **link = after ? &after->next : &parent->first;
    added->parent = parent;
    added->next = *link;
    return *link = added;
}

static field *append(editor *e, field *parent, uint64_t number, ig_wire wire, uint64_t bits)
{
    field *last = parent->first;
    while (last && last->next)
        last = last->next;
    bool is_listed = wire == IG_WIRE_BYTES && number < sizeof *schema;
    kind held = is_listed ? schema[parent->kind][number] : OTHER;
    return attach(e, parent, last, (field){number, wire, held, .bits = bits});
}

static void parse(editor *e, field *parent, ig_proto p, field_list *all, int depth)
{
    while (ig_proto_next(&p)) {
        field *f = append(e, parent, p.field, p.wire, p.bits);
        IG_PUSH(&e->arena, *all, f);
        f->kind = depth < MAX_DEPTH ? f->kind : OTHER;
        if (f->kind >= MODEL)
            parse(e, f, ig_proto_message(&p), all, depth + 1);
        else if (f->wire == IG_WIRE_BYTES)
            f->bytes = ig_proto_bytes(&p);
    }
}

static field *parse_file(editor *e, ig_bytes file, field_list *all)
{
    field *root = IG_COPY(&e->arena, field, &(field){.kind = e->root_kind}, 1);
    file.data = ig_copy(&e->arena, file.data, file.size, 1);
    parse(e, root, ig_proto_open(&e->arena, file), all, 0);
    if (all->count == 0)
        ig_raise(&e->arena, INGOT_INVALID_MODEL, "it is empty");
    return root;
}

/* An absent field is all zeros, and has none of its own. */
static field child_of(field parent, uint64_t number)
{
    const field *f = parent.first;
    while (f && f->number != number)
        f = f->next;
    return f ? *f : (field){0};
}

typedef IG_LIST(uint8_t) output;

static void put_bytes(editor *e, output *out, const void *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        IG_PUSH(&e->arena, *out, ((const uint8_t *)data)[i]);
}

static void put_varint(editor *e, output *out, uint64_t bits)
{
    for (; bits >= 0x80; bits >>= 7)
        IG_PUSH(&e->arena, *out, (uint8_t)(bits | 0x80));
    IG_PUSH(&e->arena, *out, (uint8_t)bits);
}

static ig_bytes serialize(editor *e, const field *message)
{
    output out = {0};
    for (const field *f = message->first; f; f = f->next) {
        if (f->is_removed)
            continue;
        put_varint(e, &out, f->number << 3 | f->wire);
        if (f->wire == IG_WIRE_BYTES) {
            ig_bytes contents = f->kind >= MODEL ? serialize(e, f) : f->bytes;
            put_varint(e, &out, contents.size);
            put_bytes(e, &out, contents.data, contents.size);
        } else if (f->wire == IG_WIRE_VARINT) {
            put_varint(e, &out, f->bits);
        } else {
            put_bytes(e, &out, &f->bits, f->wire == IG_WIRE_FIXED32 ? 4 : 8);
        }
    }
    return (ig_bytes){out.items, out.count};
}

/* ---- Tensors, whose data must go on matching their shapes ---- */

/* Of a TensorProto.DataType. The types of 4 bits are left to chance. */
static size_t element_size(uint64_t type)
{
    static const uint8_t sizes[] = {1, 4, 1, 1, 2, 2, 4, 8, 1, 1, 2, 8, 4, 8, 8, 16, 2};
    return type < IG_COUNT(sizes) ? (size_t)ig_min(sizes[type], 8) : 1;
}

static bool is_float(uint64_t type)
{
    return type == FLOAT32 || type == 10 || type == 11 || type == 16;
}

typedef struct tensor {
    ig_bytes name, data;
    uint64_t type;
    size_t rank;
    uint64_t shape[INGOT_MAX_RANK + 2];
} tensor;

static tensor read_tensor(const field *f)
{
    bool is_constant = f->kind == TENSOR;
    field type = child_of(child_of(*f, 2), 1);
    tensor t = {child_of(*f, is_constant ? TENSOR_NAME : 1).bytes, child_of(*f, TENSOR_RAW).bytes,
                .type = (is_constant ? child_of(*f, TENSOR_ELEMENT) : child_of(type, 1)).bits};
    for (const field *x = is_constant ? f->first : child_of(type, 2).first; x; x = x->next) {
        if (x->number == TENSOR_EXTENT && t.rank <= INGOT_MAX_RANK)
            t.shape[t.rank++] = is_constant ? x->bits : child_of(*x, 1).bits;
    }
    return t;
}

/* Just past the most, if there are more. */
static size_t data_bytes(const tensor *t)
{
    double size = (double)element_size(t->type);
    for (size_t axis = 0; axis < t->rank; axis++)
        size = fmin(size * (double)t->shape[axis], MAX_TENSOR_BYTES + 1);
    return (size_t)size;
}

/* Between a graph's constant and its input. */
static void swap_role(field *f)
{
    f->kind = f->kind == TENSOR ? VALUE : TENSOR;
    f->number = f->kind == TENSOR ? GRAPH_INITIALIZER : GRAPH_INPUT;
}

static void write_constant(editor *e, field *f, const tensor *t)
{
    for (size_t axis = 0; axis < t->rank; axis++)
        append(e, f, TENSOR_EXTENT, IG_WIRE_VARINT, t->shape[axis]);
    size_t size = data_bytes(t);
    uint8_t *data = ig_alloc(&e->arena, size, 1);
    for (size_t i = 0; i < size && t->data.size; i++)
        data[i] = t->data.data[i % t->data.size];
    append(e, f, TENSOR_ELEMENT, IG_WIRE_VARINT, t->type);
    append(e, f, TENSOR_NAME, IG_WIRE_BYTES, 0)->bytes = t->name;
    append(e, f, TENSOR_RAW, IG_WIRE_BYTES, 0)->bytes = (ig_bytes){data, size};
}

static void write_declaration(editor *e, field *f, const tensor *t)
{
    append(e, f, 1, IG_WIRE_BYTES, 0)->bytes = t->name;
    field *type = append(e, append(e, f, 2, IG_WIRE_BYTES, 0), 1, IG_WIRE_BYTES, 0);
    append(e, type, 1, IG_WIRE_VARINT, t->type);
    field *shape = append(e, type, 2, IG_WIRE_BYTES, 0);
    for (size_t axis = 0; axis < t->rank; axis++)
        append(e, append(e, shape, 1, IG_WIRE_BYTES, 0), 1, IG_WIRE_VARINT, t->shape[axis]);
}

/* A constant that has grown too large becomes an input. */
static void write_tensor(editor *e, field *f, const tensor *t)
{
    if (f->kind == TENSOR && f->parent->kind == GRAPH && data_bytes(t) > MAX_TENSOR_BYTES)
        swap_role(f);
    f->first = NULL;
    (f->kind == TENSOR ? write_constant : write_declaration)(e, f, t);
}

/* Replaces one of its extents, or its type, in every tensor, so that operands still agree. */
static void remake_all_tensors(editor *e, const tensor *model)
{
    mutation *m = e->m;
    bool changes_type = model->rank == 0 || one_in(m, 4);
    uint64_t old = changes_type ? model->type : model->shape[random_below(m, model->rank)];
    uint64_t new = changes_type   ? 1 + random_below(m, 16)
                   : one_in(m, 4) ? 0
                                  : mutate_integer(m, old);
    for (size_t i = 0; i < e->fields.count; i++) {
        field *f = e->fields.items[i];
        if (f->kind != TENSOR && f->kind != VALUE)
            continue;
        tensor t = read_tensor(f);
        uint64_t *numbers = changes_type ? &t.type : t.shape;
        bool is_changed = false;
        for (size_t n = 0; n < (changes_type ? 1 : t.rank); n++) {
            is_changed |= numbers[n] == old;
            numbers[n] = numbers[n] == old ? new : numbers[n];
        }
        if (is_changed)
            write_tensor(e, f, &t);
    }
}

/* Changes its type, its rank or an extent; or makes a constant of an input, or the reverse. */
static void remake_tensor(editor *e, field *f)
{
    mutation *m = e->m;
    tensor t = read_tensor(f);
    if (one_in(m, 3)) {
        remake_all_tensors(e, &t);
        return;
    }
    size_t choice = random_below(m, 6), axis = random_below(m, t.rank + 1);
    if (choice == 0) {
        t.type = 1 + random_below(m, 26);
    } else if (choice == 1 && f->parent->kind == GRAPH) {
        swap_role(f);
    } else if (choice == 2 && t.rank > 0) {
        t.rank--;
    } else if (axis == t.rank) {
        memmove(t.shape + 1, t.shape, t.rank++ * sizeof *t.shape);
        t.shape[0] = random_below(m, 3);
    } else {
        t.shape[axis] = one_in(m, 2) ? random_below(m, 4) : mutate_integer(m, t.shape[axis]);
    }
    write_tensor(e, f, &t);
}

/* ---- Other fields ---- */

static const char *text_of(editor *e, ig_bytes bytes)
{
    return bytes.size ? ig_format(&e->arena, "%.*s", (int)bytes.size, bytes.data) : "";
}

/* One that the node's operator knows, and that no seed need have had. */
static void add_attribute(editor *e, field *node)
{
    enum { NAME = 1, FLOAT = 2, INT = 3, INTS = 8 };
    mutation *m = e->m;
    const ig_op_type type = {text_of(e, child_of(*node, NODE_DOMAIN).bytes),
                             text_of(e, child_of(*node, NODE_OP).bytes),
                             .version = 1 + (int64_t)random_below(m, IG_NEWEST_OPSET)};
    const ig_operator *op = ig_onnx_operator(&type);
    if (!op || !op->attributes || !op->attributes[0])
        return;
    const char *name = op->attributes + random_below(m, strlen(op->attributes));
    while (name > op->attributes && name[-1] != ' ')
        name--;
    field *attribute =
        attach(e, node, NULL, (field){NODE_ATTRIBUTE, IG_WIRE_BYTES, .kind = ATTRIBUTE});
    append(e, attribute, NAME, IG_WIRE_BYTES, 0)->bytes =
        (ig_bytes){(const uint8_t *)name, strcspn(name, " ")};
    if (one_in(m, 5))
        append(e, attribute, FLOAT, IG_WIRE_FIXED32, mutate_float(m, 4));
    else if (one_in(m, 2))
        append(e, attribute, INT, IG_WIRE_VARINT, mutate_integer(m, 1));
    else
        for (size_t count = 1 + random_below(m, 4); count > 0; count--)
            append(e, attribute, INTS, IG_WIRE_VARINT, one_in(m, 2) ? 1 : mutate_integer(m, 1));
}

/* One that could stand in the place of `f`, or null. */
static const field *find_like(editor *e, field_list list, const field *f)
{
    const field *found = NULL;
    for (size_t i = 0, seen = 0; i < list.count; i++) {
        const field *x = list.items[i];
        bool is_like =
            x->kind == f->kind && x->wire == f->wire &&
            (f->kind != OTHER || (x->number == f->number && x->parent->kind == f->parent->kind));
        if (is_like && x != f && one_in(e->m, ++seen))
            found = x;
    }
    return found;
}

static void change_bytes(editor *e, field *f)
{
    mutation *m = e->m;
    size_t capacity = f->bytes.size + 8;
    uint8_t *data = memcpy(ig_alloc(&e->arena, capacity, 1), f->bytes.data, f->bytes.size);
    uint64_t type = child_of(*f->parent, TENSOR_ELEMENT).bits;
    size_t size = element_size(type), count = f->bytes.size / size;
    const field *other = find_like(e, e->fields, f);
    f->bytes.data = data;
    if (f->kind == RAW_DATA && count > 0)
        mutate_number(m, data + size * random_below(m, count), size, is_float(type));
    else if (f->kind == VALUE_NAME && other)
        f->bytes = one_in(m, 5) ? (ig_bytes){data, 0} : other->bytes;
    else
        f->bytes.size = LLVMFuzzerMutate(data, f->bytes.size, capacity);
}

static void change(editor *e, field *f)
{
    mutation *m = e->m;
    if (one_in(m, 12))
        f->is_removed = true;
    else if (one_in(m, 12))
        attach(e, f->parent, f, *f);
    else if (f->kind == TENSOR || f->kind == VALUE)
        remake_tensor(e, f);
    else if (f->kind == NODE)
        add_attribute(e, f);
    else if (f->wire == IG_WIRE_VARINT)
        f->bits = mutate_integer(m, f->bits);
    else if (f->wire != IG_WIRE_BYTES)
        f->bits = mutate_float(m, f->wire == IG_WIRE_FIXED32 ? 4 : 8);
    else if (f->kind < MODEL)
        change_bytes(e, f);
}

/* The donor's field goes beside `f`, or in its place. */
static void graft(editor *e, field *f)
{
    const field *like = find_like(e, e->donated, f);
    if (!like)
        return;
    attach(e, f->parent, f, *like)->number = f->number;
    f->is_removed = !one_in(e->m, 3);
}

/* Numbers, tensors and wiring decide what a lowering sees. A change to the rest is mostly refused,
 * so it gets fewer turns. */
static bool is_promising(const field *f)
{
    kind owner = f->parent->kind;
    bool is_value = owner == ATTRIBUTE && f->number >= 2 && f->number <= 9;
    return is_value || f->kind == RAW_DATA || f->kind == TENSOR || f->kind == NODE ||
           (f->kind == VALUE && f->number == GRAPH_INPUT) || owner == EXTENT ||
           (owner == OPSET && f->wire == IG_WIRE_VARINT);
}

static void edit(void *context)
{
    editor *e = context;
    mutation *m = e->m;
    const field *root = parse_file(e, (ig_bytes){m->data, m->size}, &e->fields);
    field *f;
    do {
        f = e->fields.items[random_below(m, e->fields.count)];
    } while (!is_promising(f) && !one_in(m, m->donor.size ? 2 : 8));
    if (m->donor.size) {
        parse_file(e, m->donor, &e->donated);
        graft(e, f);
    } else {
        change(e, f);
    }
    ig_bytes file = serialize(e, root);
    if (file.size == 0 || file.size > m->capacity)
        ig_raise(&e->arena, INGOT_LIMIT_EXCEEDED, "it does not fit");
    memcpy(m->data, file.data, m->size = file.size);
}

bool mutate_onnx(mutation *m, fuzz_syntax syntax)
{
    editor e = {.m = m, .root_kind = syntax == FUZZ_ONNX_MODEL ? MODEL : TENSOR};
    ingot_status status = ig_protect(&e.arena, edit, &e, NULL);
    ig_arena_free(&e.arena);
    return status == INGOT_OK;
}
