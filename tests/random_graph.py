"""Random graphs of the operators that fuse, with shared values and several outputs."""

import numpy as np
from support import Net


class RandomGraph:
    """Values stay positive and near 1, so that no output is a difference of near equals."""

    def __init__(self, seed, steps):
        self.rng, self.net = np.random.default_rng(seed), Net()
        shape = [int(n) for n in self.rng.choice([1, 2, 3, 4, 6, 8, 16], self.rng.integers(2, 5))]
        self.values = [(self.net.input(self.array(shape)), shape)]
        moves = [self.unary, self.binary, self.binary, self.transpose, self.reshape, self.slice]
        moves += [self.pad, self.concat, self.gather, self.reduce, self.normalise, self.softmax]
        moves += [self.linear, self.siblings, self.attend, self.convolve, self.pool]
        while len(self.values) <= steps:
            name, shape = self.pick(self.values)
            made = moves[self.rng.integers(len(moves))](name, shape, self.rng.integers(len(shape)))
            if made and np.prod(made[1]) <= 20_000:
                self.values.append(made)
        extra = self.rng.integers(1, len(self.values), self.rng.integers(3))
        self.outputs = list(dict.fromkeys(self.values[i][0] for i in [-1, *extra]))

    def array(self, shape):
        return self.rng.uniform(0.5, 1.5, shape).astype(np.float32)

    def pick(self, values):
        """Mostly recent ones, which makes long chains with some forks."""
        return values[-min(self.rng.geometric(0.7), len(values))]

    def other(self, shape):
        """An earlier value, an input or a constant that broadcasts to the shape."""
        alike = [value for value in self.values if value[1] == shape]
        if alike and self.rng.random() < 0.6:
            return alike[self.rng.integers(len(alike))][0]
        array = self.array([n if self.rng.random() < 0.6 else 1 for n in shape])
        return self.net.input(array) if self.rng.random() < 0.5 else array

    def weights(self, *shape, fan_in):
        return self.array(shape) / np.float32(fan_in)

    @staticmethod
    def resized(shape, axis, extent):
        return [*shape[:axis], int(extent), *shape[axis + 1 :]]

    def unary(self, x, shape, axis):
        return self.net.node(str(self.rng.choice(["Sigmoid", "Sqrt", "Tanh", "Relu"])), x), shape

    def binary(self, x, shape, axis):
        op = str(self.rng.choice(["Add", "Mul", "Max", "Div"]))
        return self.net.node(op, x, self.other(shape)), shape

    def transpose(self, x, shape, axis):
        order = self.rng.permutation(len(shape)).tolist()
        return self.net.Transpose(x, perm=order), [shape[i] for i in order]

    def reshape(self, x, shape, axis):
        if len(shape) > 2 and axis > 0:
            new = [*shape[: axis - 1], shape[axis - 1] * shape[axis], *shape[axis + 1 :]]
        elif len(shape) < 4 and shape[axis] % 2 == 0:
            new = [*shape[:axis], 2, shape[axis] // 2, *shape[axis + 1 :]]
        else:
            new = self.rng.permutation(shape).tolist()
        return self.net.Reshape(x, np.array(new)), new

    def slice(self, x, shape, axis):
        start, step = self.rng.integers(shape[axis] // 2 + 1), self.rng.integers(1, 3)
        bounds = (np.array([n]) for n in (start, shape[axis], axis, step))
        extent = len(range(start, shape[axis], step))
        return self.net.Slice(x, *bounds), self.resized(shape, axis, extent)

    def pad(self, x, shape, axis):
        pads = self.rng.integers(0, 3, 2)
        padded = self.net.Pad(x, pads, np.float32(0.75), np.array([axis]))
        return padded, self.resized(shape, axis, shape[axis] + pads.sum())

    def concat(self, x, shape, axis):
        joined = self.net.Concat(x, self.net.Expand(self.other(shape), np.array(shape)), axis=axis)
        return joined, self.resized(shape, axis, 2 * shape[axis])

    def gather(self, x, shape, axis):
        indices = self.rng.integers(-shape[axis], shape[axis], self.rng.choice([1, 4, 5]))
        source = self.net.input(indices) if self.rng.random() < 0.7 else indices
        return self.net.Gather(x, source, axis=axis), self.resized(shape, axis, len(indices))

    def reduce(self, x, shape, axis):
        op = str(self.rng.choice(["ReduceMean", "ReduceMax"]))
        return self.net.node(op, x, np.array([axis])), self.resized(shape, axis, 1)

    def normalise(self, x, shape, axis):
        power = self.net.ReduceMean(self.net.Mul(x, x), np.array([axis]))
        return self.net.Div(x, self.net.Sqrt(power)), shape

    def softmax(self, x, shape, axis):
        weights = self.net.Softmax(self.net.Tanh(x), axis=axis)
        return self.net.Mul(weights, np.float32(shape[axis])), shape

    def linear(self, x, shape, axis, columns=None):
        columns = columns or int(self.rng.choice([1, 5, 8, 16]))
        product = self.net.MatMul(x, self.weights(shape[-1], columns, fan_in=2 * shape[-1]))
        biased = self.net.Add(product, self.array([columns]) / 2)
        return biased if self.rng.random() < 0.7 else product, [*shape[:-1], columns]

    def siblings(self, x, shape, axis):
        parts = [self.linear(x, shape, axis, columns)[0] for columns in (8, 16)]
        return self.net.Concat(*parts, axis=-1), [*shape[:-1], 24]

    def attend(self, x, shape, axis):
        (q, new), (k, _), (v, _) = (self.linear(x, shape, axis, 8) for _ in "qkv")
        order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
        scores = self.net.Tanh(self.net.MatMul(q, self.net.Transpose(k, perm=order)))
        return self.net.MatMul(self.net.Softmax(scores), v), new

    def convolve(self, x, shape, axis):
        if len(shape) < 3:
            return None
        groups, side, spatial = (
            [1, shape[1]][self.rng.integers(2)],
            axis % 2 * 2 + 1,
            len(shape) - 2,
        )
        outputs, inputs = shape[1] if groups > 1 else 8, shape[1] // groups
        weights = self.weights(outputs, inputs, *[side] * spatial, fan_in=inputs * side**spatial)
        made = self.net.Conv(x, weights, group=groups, pads=[int(side) // 2] * 2 * spatial)
        return made, self.resized(shape, 1, outputs)

    def pool(self, x, shape, axis):
        if len(shape) < 3:
            return None
        op, spatial = str(self.rng.choice(["MaxPool", "AveragePool"])), len(shape) - 2
        made = self.net.node(
            op, x, kernel_shape=[3] * spatial, pads=[1] * 2 * spatial, strides=[2] * spatial
        )
        return made, [*shape[:2], *((n + 1) // 2 for n in shape[2:])]
