"""Operators along the growing axis of a linked input, at each length in turn, against ONNX Runtime.

A case gets `x`, of shape [2, length, 3], and the length as a scalar.
"""

import logging

import numpy as np
import pytest
from decoder_nets import BOOL, END, FLOAT, INT32, INT64, ints
from support import Net, assert_agrees, open_device, reference

LENGTHS, ONE, F = 19, np.int64(1), np.float32
TABLE = np.arange(24, dtype=F)


class GrowingNet(Net):
    def row(self, *items):
        parts = [self.Unsqueeze(x, ints(0)) if isinstance(x, str) else ints(x) for x in items]
        return self.Concat(*parts, axis=0)

    def count(self, start, end):
        return self.Range(np.int64(start) if isinstance(start, int) else start, end, ONE)

    def cut(self, x, start, end, axis=1, step=1):
        return self.Slice(x, self.row(start), self.row(end), ints(axis), ints(step))

    def square(self, x):
        return self.MatMul(x, self.Transpose(x, perm=[0, 2, 1]))


def reduction(name):
    return lambda n, x, t: n.node(name, n.Div(n.Abs(x), x), ints(1))  # NaNs in the padding


ONE_PLAN = {name: reduction(name) for name in ("ReduceSum", "ReduceMax", "ReduceMin", "ReduceProd")}
ONE_PLAN |= {name: reduction(name) for name in ("ReduceL1", "ReduceL2", "ReduceLogSumExp")}
ONE_PLAN |= {
    "softmax inside": lambda n, x, t: n.Softmax(x, axis=1),
    "log softmax": lambda n, x, t: n.LogSoftmax(x, axis=1),
    "sum backwards": lambda n, x, t: n.CumSum(n.Exp(x), ONE, reverse=1),
    "mean beside": lambda n, x, t: n.ReduceMean(x, ints(0), keepdims=0),
    "split beside": lambda n, x, t: n.Split(x, ints(1, 2), axis=2, outputs=2)[1],
    "tile beside": lambda n, x, t: n.Tile(x, ints(2, 1, 3)),
    "matmul over": lambda n, x, t: n.MatMul(n.Transpose(n.Exp(x), perm=[0, 2, 1]), n.Cos(x)),
    "two growing axes": lambda n, x, t: n.MatMul(n.Softmax(n.Trilu(n.square(x), ints(-1))), x),
    "reshape two axes": lambda n, x, t: n.Reshape(n.square(x), n.row(2, 1, t, t, 1)),
    "slice beside": lambda n, x, t: n.cut(x, 2, -9, axis=2, step=-1),
    "squeeze beside": lambda n, x, t: n.Squeeze(n.Unsqueeze(n.Cast(x, to=FLOAT), ints(1)), ints(1)),
    "merge inwards": lambda n, x, t: n.Flatten(x),
    "merge outwards": lambda n, x, t: n.Reshape(x, ints(-1, 3)),
    "regroup": lambda n, x, t: n.Reshape(x, n.row(3, t, 2)),
    "size": lambda n, x, t: n.Cast(n.Size(x), to=FLOAT),
    "shape in int32": lambda n, x, t: n.Mul(n.Cast(n.Shape(x), to=INT32), np.int32(-3)),
    "not linear": lambda n, x, t: n.Div(n.Mul(t, t), np.int64(3)),
    "truth": lambda n, x, t: n.Cast(n.Sub(t, np.int64(5)), to=BOOL),
    "many comparisons": lambda n, x, t: n.Less(np.arange(20), t),
    "twice as long": lambda n, x, t: n.Concat(x, np.ones((2, 2, 3), F), n.Neg(x), axis=1),
    "joined after": lambda n, x, t: n.Concat(np.ones((2, 2, 3), F), x, axis=1),
    "joined beside": lambda n, x, t: n.Concat(x, n.Neg(x), axis=2),
    "moving range": lambda n, x, t: n.count(t, n.Mul(t, np.int64(3))),
    "long range": lambda n, x, t: n.count(t, n.Add(t, np.int64(70))),
    "table": lambda n, x, t: n.Gather(TABLE[:LENGTHS], n.count(0, t)),
    "from the end": lambda n, x, t: n.Gather(x, n.Neg(n.count(1, t)), axis=1),
    "points": lambda n, x, t: n.GatherND(x, np.array([[1, -1], [0, 0]])),
    "put at the end": lambda n, x, t: n.ScatterND(x, np.array([[1, -1]]), np.ones((1, 3), F)),
    "last": lambda n, x, t: n.cut(x, -1, END),
    "least": lambda n, x, t: n.ConstantOfShape(n.row(n.Min(t, np.int64(4)))),
    "equal": lambda n, x, t: n.Where(n.Equal(t, np.int64(6)), x, n.Neg(x)),
    "mean": reduction("ReduceMean"),
    "argmax": lambda n, x, t: n.ArgMax(x, axis=1),
    "tile": lambda n, x, t: n.Tile(x, ints(1, 2, 1)),
    "stride": lambda n, x, t: n.cut(x, 0, END, step=2),
    "reverse": lambda n, x, t: n.cut(x, -1, -END, step=-1),
    "float range": lambda n, x, t: n.Range(F(0), n.Cast(t, to=FLOAT), F(1)),
    "squeeze all": lambda n, x, t: n.Shape(n.Squeeze(x)),
    "flat square": lambda n, x, t: n.Flatten(n.square(x)),
    "padded": lambda n, x, t: n.Pad(x, ints(0, 0, 0, 0, 2, 0)),
}
# A plan on each side of the length at which they turn, and for each extent of 0 or 1.
FEW_PLANS = {
    "last five": lambda n, x, t: n.cut(x, -5, END),
    "first five": lambda n, x, t: n.cut(x, 0, 5),
    "all but five": lambda n, x, t: n.cut(x, 5, END),
    "short table": lambda n, x, t: n.cut(TABLE[:11], n.Sub(t, np.int64(3)), t, axis=0),
    "late range": lambda n, x, t: n.count(6, t),
    "shrinking": lambda n, x, t: n.cut(TABLE, t, END, axis=0),
    "half": lambda n, x, t: n.count(0, n.Div(t, np.int64(2))),
}


def count_plans(cpu, case):
    net, random = GrowingNet(), np.random.default_rng(0)
    past = net.input(np.zeros((2, 0, 3), F), [2, "past", 3])
    x = net.Concat(past, net.input(np.zeros((2, 1, 3), F)), axis=1)
    model = net.model(x, case(net, x, net.Gather(net.Shape(x), ONE)))
    runner = cpu.runner(model)
    runner.link(0, 0)
    for _ in range(LENGTHS):
        net.feeds["x1"] = random.standard_normal((2, 1, 3), F)
        expected = reference(model, net.feeds)
        for actual, wanted in zip(runner.run({"x1": net.feeds["x1"]}), expected, strict=True):
            assert_agrees(actual, wanted)
        net.feeds["x0"] = expected[0]
    return runner._last_plan.plans


@pytest.mark.parametrize("name", ONE_PLAN)
def test_one_plan_serves_every_past_of_two_or_more(cpu, name):
    assert count_plans(cpu, ONE_PLAN[name]) == 3


def test_a_cache_grows_by_several_rows_with_no_mask(cpu):
    net, rows = Net(), np.arange(6, dtype=F).reshape(3, 2)
    longer = net.Concat(net.input(rows, ["length", 2]), net.input(rows), axis=0)
    runner = cpu.runner(net.model(longer, net.ReduceSum(longer, ints(0))))
    runner.link(0, 0)
    for count in range(1, 6):
        cache, total = runner.run({"x1": rows})
        assert_agrees(cache, np.tile(rows, (count, 1)))
        assert_agrees(total, count * rows.sum(0, keepdims=True))
    assert runner._last_plan.plans == 2


@pytest.mark.parametrize("name", FEW_PLANS)
def test_a_few_plans_serve(cpu, name):
    assert 2 < count_plans(cpu, FEW_PLANS[name]) <= 9


def test_a_length_that_is_needed_as_a_number_gets_a_plan_each_and_is_named(cpu, caplog):
    open_device("cpu")
    caplog.set_level(logging.INFO, "ingot")
    plans = count_plans(cpu, lambda n, x, t: n.OneHot(n.Cast(F([0]), to=INT64), t, F([0, 1])))
    (notice,) = [x.getMessage() for x in caplog.records if "plan of its own" in x.getMessage()]
    assert plans == LENGTHS and "axis 1 of input 'x0'" in notice and "OneHot 'onehot" in notice
