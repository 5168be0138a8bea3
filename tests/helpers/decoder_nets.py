"""Small decoders with a KV cache, in the forms that exporters write."""

import functools

import numpy as np
from onnx import TensorProto, helper
from support import Net, reference_session

HEADS, WIDTH, VOCABULARY, POSITIONS = 4, 8, 24, 40
FEATURES = HEADS * WIDTH
INT64, FLOAT, BOOL = TensorProto.INT64, TensorProto.FLOAT, TensorProto.BOOL
INT32 = TensorProto.INT32
LOWEST, END = np.finfo(np.float32).min, np.iinfo(np.int64).max


def ints(*values):
    return np.array(values, np.int64)


class Decoder(Net):
    """One layer. A subclass changes how it finds positions, masks, or attends."""

    key_heads, kinds, has_padding = HEADS, ("key", "value"), True
    cache_shape = property(lambda self: ["batch", self.key_heads, "past", WIDTH])

    def __init__(self, opset=21):
        super().__init__(opset)
        self.random, self.results = np.random.default_rng(0), []
        self.tokens = self.declare("input_ids", INT64, ["batch", "new"])
        self.mask = self.declare("attention_mask", INT64, ["batch", "total"])
        self.past = [
            self.declare(f"past_key_values.0.{kind}", FLOAT, self.cache_shape)
            for kind in self.kinds
        ]
        self.batch, self.new = self.extent(self.tokens, 0), self.extent(self.tokens, 1)
        self.length = self.extent(self.past[0], self.cache_shape.index("past"))
        self.total = self.Add(self.length, self.new)
        x = self.Gather(self.weights(VOCABULARY, FEATURES) * 5, self.tokens)
        x = self.Add(x, self.Gather(self.weights(POSITIONS, FEATURES) * 5, self.positions()))
        y, *present = self.layer(x)
        self.give("logits", self.MatMul(y, self.weights(FEATURES, VOCABULARY)))
        for kind, value in zip(self.kinds, present, strict=True):
            self.give(f"present.0.{kind}", value)

    def declare(self, name, kind, shape):
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def give(self, name, value):
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        self.results.append(helper.make_tensor_value_info(name, FLOAT, None))

    def model(self):
        graph = helper.make_graph(self.nodes, "test", self.inputs, self.results, self.initializers)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def extra_feeds(self, length, new, batch):
        return {}

    def weights(self, *shape):
        return (self.random.standard_normal(shape) / shape[0] ** 0.5).astype(np.float32)

    def extent(self, x, axis):
        return self.Gather(self.Shape(x), np.int64(axis))

    def shape(self, *extents):
        parts = [self.Unsqueeze(x, ints(0)) if isinstance(x, str) else ints(x) for x in extents]
        return self.Concat(*parts, axis=0)

    def count(self, start, end):
        return self.Range(start if isinstance(start, str) else np.int64(start), end, np.int64(1))

    def positions(self):
        return self.count(self.length, self.total)

    def project(self, x, heads):
        return self.MatMul(x, self.weights(FEATURES, heads * WIDTH))

    def split(self, x, heads):
        x = self.Reshape(self.project(x, heads), ints(0, 0, heads, WIDTH))
        return self.Transpose(x, perm=[0, 2, 1, 3])

    def merge(self, y):
        return self.Reshape(self.Transpose(y, perm=[0, 2, 1, 3]), ints(0, 0, FEATURES))

    def append(self, past, new):
        return self.Concat(past, new, axis=2)

    def layer(self, x):
        query = self.split(x, HEADS)
        key, value = (self.append(past, self.split(x, self.key_heads)) for past in self.past)
        return self.merge(self.attend(query, key, value)), key, value

    def is_causal(self):
        rows = self.Unsqueeze(self.count(self.length, self.total), ints(1))
        return self.LessOrEqual(self.count(0, self.total), rows)

    def is_token(self):
        return self.Cast(self.Unsqueeze(self.mask, ints(1, 2)), to=BOOL)

    def masked(self, scores):
        is_seen = self.And(self.is_causal(), self.is_token())
        return self.Add(scores, self.Where(is_seen, np.float32(0), LOWEST))

    def attend(self, query, key, value):
        key = self.Mul(self.Transpose(key, perm=[0, 1, 3, 2]), np.float32(WIDTH**-0.5))
        weights = self.Softmax(self.masked(self.MatMul(query, key)))
        return self.MatMul(self.Where(self.IsNaN(weights), np.float32(0), weights), value)


class Dynamo(Decoder):
    """Grouped heads, given positions, and a mask that is gathered point by point."""

    key_heads = 2

    def positions(self):
        return self.declare("position_ids", INT64, ["batch", "new"])

    def extra_feeds(self, length, new, batch):
        return {"position_ids": np.tile(np.arange(length, length + new), (batch, 1))}

    def grid(self):
        rows = self.Unsqueeze(self.count(0, self.batch), ints(1, 2, 3))
        return rows, self.Unsqueeze(self.count(0, self.total), ints(0, 1, 2))

    def is_token(self):
        rows, columns = self.grid()
        shape = self.Shape(self.Max(rows, columns))
        points = [self.Unsqueeze(self.Expand(x, shape), ints(-1)) for x in (rows, columns)]
        return self.GatherND(self.Cast(self.mask, to=BOOL), self.Concat(*points, axis=-1))

    def repeat(self, x):
        shape = self.shape(self.batch, -1, HEADS // self.key_heads, self.total, WIDTH)
        shape = self.Where(self.Equal(shape, np.int64(-1)), ints(1, 1, 1, 1, 1), shape)
        x = self.Expand(self.Unsqueeze(x, ints(2)), shape)
        return self.Reshape(x, self.shape(self.batch, HEADS, -1, WIDTH))

    def attend(self, query, key, value):
        return super().attend(query, self.repeat(key), self.repeat(value))


class TorchScript(Dynamo):
    """The mask is flattened, so its rows lie at distances that depend on the length."""

    def is_token(self):
        rows, columns = self.grid()
        positions = self.Add(columns, self.Mul(rows, self.extent(self.mask, 1)))
        picked = self.Gather(self.Flatten(self.Cast(self.mask, to=BOOL), axis=2), positions)
        return self.Reshape(self.Reshape(picked, ints(-1)), self.Shape(positions))


class SlicedTable(Decoder):
    """Older GPT-2: a stored triangle is sliced, and positions are counted from the mask."""

    def positions(self):
        counts = self.Sub(self.CumSum(self.mask, np.int64(1)), np.int64(1))
        last = self.Slice(counts, self.shape(self.Neg(self.new)), ints(END), ints(1))
        return self.Max(last, np.int64(0))

    def is_causal(self):
        table = np.tri(POSITIONS, dtype=bool)
        return self.Slice(table, self.shape(self.length, 0), self.shape(self.total, self.total))


class Triangles(Decoder):
    """Older Llama: a triangle that is joined to zeros, and padding that is assigned to a slice."""

    def masked(self, scores):
        lowest = helper.make_tensor("value", FLOAT, [1], [LOWEST])
        own = self.Trilu(
            self.ConstantOfShape(self.shape(self.new, self.new), value=lowest), ints(1)
        )
        bias = self.Concat(self.ConstantOfShape(self.shape(self.new, self.length)), own, axis=1)
        bias = self.Expand(bias, self.shape(self.batch, 1, 1, 1))
        bias = self.Transpose(bias, perm=[3, 0, 1, 2])
        hidden = self.Transpose(self.Not(self.is_token()), perm=[3, 0, 1, 2])
        positions = self.Unsqueeze(self.count(0, self.extent(self.mask, 1)), ints(1))
        bias = self.ScatterND(bias, positions, self.Where(hidden, LOWEST, bias))
        return self.Add(scores, self.Transpose(bias, perm=[1, 2, 3, 0]))


class Window(Decoder):
    """Attends to the last six keys, so its slice starts to move once there are more."""

    def attend(self, query, key, value):
        start = self.shape(self.Max(self.Sub(self.length, np.int64(5)), np.int64(0)))
        key, value = (self.Slice(x, start, ints(END), ints(2)) for x in (key, value))
        scores = self.MatMul(query, self.Transpose(key, perm=[0, 1, 3, 2]))
        return self.MatMul(self.Softmax(scores), value)


class SpelledOut(Decoder):
    """Its own softmax, values whose padding is infinite, and the last key by a negative index."""

    def attend(self, query, key, value):
        scores = self.masked(self.MatMul(query, self.Transpose(key, perm=[0, 1, 3, 2])))
        weights = self.Exp(self.Sub(scores, self.ReduceMax(scores, ints(-1))))
        weights = self.Div(weights, self.ReduceSum(weights, ints(-1)))
        self.give("weights", weights)
        y = self.MatMul(weights, self.Log(self.Abs(value)))
        return self.Add(y, self.Gather(key, ints(-1), axis=2))


class Merged(Decoder):
    """Optimum's merged form, as for Whisper: the first run makes a second cache from the encoder's
    states, and later runs give an empty tensor in its place."""

    def branch(self, build):
        outer, self.nodes = self.nodes, list(self.nodes)
        outputs = [helper.make_empty_tensor_value_info(name) for name in build()]
        graph = helper.make_graph(self.nodes[len(outer) :], "branch", [], outputs)
        for node in graph.node:  # names come from the count of nodes, which both branches share
            for names in node.input, node.output:
                names[:] = [self.rename(name, outer) for name in names]
        for output in graph.output:
            output.name = self.rename(output.name, outer)
        self.nodes = outer
        self.branches += 1
        return graph

    def rename(self, name, outer):
        is_own = any(name in node.output for node in self.nodes[len(outer) :])
        return f"{name}.{self.branches}" if is_own else name

    def layer(self, x):
        self.branches = 0
        encoded = self.declare("encoder_hidden_states", FLOAT, ["batch", "frames", FEATURES])
        cross = self.declare("past_key_values.0.encoder", FLOAT, ["batch", HEADS, "kept", WIDTH])
        query, key, value = (self.split(x, HEADS) for _ in range(3))

        def attend(key, value, memory):
            weights = self.Softmax(self.MatMul(query, self.Transpose(memory, perm=[0, 1, 3, 2])))
            return self.Add(self.attend(query, key, value), self.MatMul(weights, memory))

        def first():
            own = self.Identity(key), self.Identity(value), self.split(encoded, HEADS)
            return attend(*own), *own

        def later():
            own = self.append(self.past[0], key), self.append(self.past[1], value)
            return attend(*own, cross), *own, self.Identity(np.zeros((0, HEADS, 1, WIDTH), "f"))

        flag = self.declare("use_cache_branch", BOOL, [1])
        branches = {"then_branch": self.branch(later), "else_branch": self.branch(first)}
        y, key, value, memory = self.If(flag, outputs=4, **branches)
        self.give("present.0.encoder", memory)
        return self.merge(y), key, value

    def extra_feeds(self, length, new, batch):
        encoded = np.random.default_rng(1).standard_normal((batch, 11, FEATURES), np.float32)
        return {"encoder_hidden_states": encoded, "use_cache_branch": np.array([length > 0])}


class AttentionNode(Decoder):
    key_heads = 2

    def __init__(self):
        super().__init__(opset=23)

    def full_mask(self):
        return self.Expand(self.is_token(), self.shape(1, 1, self.new, 1))

    def layer(self, x):
        operands = [self.split(x, heads) for heads in (HEADS, self.key_heads, self.key_heads)]
        y, *present = self.Attention(
            *operands, self.full_mask(), *self.past, outputs=3, is_causal=1
        )
        return self.merge(y), *present


class AttentionAfterConcat(AttentionNode):
    layer = Decoder.layer

    def attend(self, query, key, value):
        return self.Attention(query, key, value, self.And(self.is_causal(), self.is_token()))


class MultiHead(Decoder):
    def microsoft(self, op, *operands, **attributes):
        return self.node(op, *operands, domain="com.microsoft", num_heads=HEADS, **attributes)

    def layer(self, x):
        operands = [self.project(x, HEADS) for _ in range(3)]
        operands += [None, self.Cast(self.mask, to=INT32), None, *self.past]
        return self.microsoft("MultiHeadAttention", *operands, outputs=3, unidirectional=1)


class StackedPast(MultiHead):
    """As ONNX Runtime's optimiser leaves GPT-2: one tensor holds the keys and the values."""

    kinds, cache_shape = ("both",), (2, "batch", HEADS, "past", WIDTH)

    def layer(self, x):
        operands = [x, self.weights(FEATURES, 3 * FEATURES), self.weights(3 * FEATURES)]
        operands += [self.Cast(self.mask, to=INT32), *self.past]
        return self.microsoft("Attention", *operands, outputs=2, unidirectional=1)


class GroupQuery(MultiHead):
    """As ONNX Runtime's model builder writes it: the lengths come from the mask."""

    key_heads, has_padding = 2, False

    def total_length(self):
        return self.Cast(self.extent(self.mask, 1), to=INT32)

    def layer(self, x):
        operands = [self.project(x, heads) for heads in (HEADS, 2, 2)]
        lasts = self.Sub(self.ReduceSum(self.mask, ints(1), keepdims=0), np.int64(1))
        operands += [*self.past, self.Cast(lasts, to=INT32), self.total_length()]
        options = {"kv_num_heads": 2, "local_window_size": 6}
        return self.microsoft("GroupQueryAttention", *operands, outputs=3, **options)


class GivenTotal(GroupQuery):
    def total_length(self):
        return self.declare("total", INT32, [])

    def extra_feeds(self, length, new, batch):
        return {"total": np.array(length + new, np.int32)}


class Pooled(Decoder):
    """Also takes the mean of its values."""

    def attend(self, query, key, value):
        return self.Add(super().attend(query, key, value), self.GlobalAveragePool(value))


class Sliding(Decoder):
    """Its KV cache stops growing at five positions."""

    def positions(self):
        return self.count(0, self.new)

    def masked(self, scores):
        return scores

    def append(self, past, new):
        return self.Slice(self.Concat(past, new, axis=2), ints(-5), ints(END), ints(2))


class Forgetful(Decoder):
    """Its KV cache is changed as a whole, not only extended."""

    def append(self, past, new):
        return self.Concat(self.Mul(past, np.float32(0.9)), new, axis=2)


class Lively:
    """A decoder whose layer is quiet enough beside the tokens that it seldom repeats itself."""

    def layer(self, x):
        y, *present = super().layer(x)
        return self.Add(y, self.Mul(x, np.float32(0.5))), *present


class Counted(Lively, SlicedTable):
    """It counts its positions from the mask."""


@functools.cache
def reference_of(form):
    net = form()
    session = reference_session(net.model())

    def logits(tokens):
        feeds = {"input_ids": np.array([tokens]), "attention_mask": np.ones((1, len(tokens)), int)}
        for value in session.get_inputs():
            if value.name.startswith("past"):
                shape = [{"batch": 1, "past": 0}.get(extent, extent) for extent in value.shape]
                feeds[value.name] = np.zeros(shape, np.float32)
        return session.run(["logits"], feeds | net.extra_feeds(0, len(tokens), 1))[0][0]

    return logits


def likeliest_reply(form, prompt, count):
    """By ONNX Runtime, which runs the whole sequence again for each token."""
    reply = []
    for _ in range(count):
        reply.append(int(reference_of(form)(prompt + reply)[-1].argmax()))
    return reply
