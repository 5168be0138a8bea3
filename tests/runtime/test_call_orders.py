"""A runner's calls in random orders, against an account in NumPy of what the headers promise."""

import random

import c_api
import ingot
import numpy as np
import pytest
from support import Net, load, seeds

TESTS_PER_DEVICE = {"vulkan": 1, "opencl": 0, "metal": 0}
PAST, NEW = 0, 1  # the inputs
JOINED, NEGATED, TOTAL, ECHO = range(4)
EMPTY = np.zeros((0, 2), np.float32)


def model(has_segments):
    net = Net()
    past, new = net.input(EMPTY, ["past", 2]), net.input(EMPTY, ["new", 2])
    joined = net.Concat(past, new, axis=0)
    total = net.ReduceMax(joined, np.int64([0]))
    if has_segments:  # by a shape that only a run can tell, though it is always the same
        unseen = net.Cast(net.Less(net.Abs(net.ReduceMax(new, keepdims=0)), np.float32(0)), to=7)
        total = net.Reshape(total, net.Add(unseen, np.int64([1, 2])))
    return net.model(joined, net.Neg(joined), total, net.Identity(new))


class Account:
    """Each `do_` method makes a call if it is allowed, and notes what must come of it."""

    def __init__(self, device, seed):
        self.random, self.device = random.Random(seed), device
        self.runner = load(model(has_segments=seed % 2), device).runner()
        self.inputs, self.lent = [None, None], set()  # arrays or device tensors
        self.contents = {}  # of each device tensor
        self.bound_total = self.outputs = None
        self.is_linked, self.restarts, self.linked_value = False, False, None

    def rows(self):
        count = self.random.choice([1, 1, 2])
        return np.float32([[self.random.randrange(99) for _ in range(2)] for _ in range(count)])

    def some_tensor(self):
        if not self.contents or self.random.random() < 0.3:
            value = self.rows()
            self.contents[ingot.tensor(value, self.device)] = value
        return self.random.choice(list(self.contents))

    def give(self, index, value, is_lent=False):
        self.inputs[index] = value
        self.lent = self.lent | {index} if is_lent else self.lent - {index}
        self.restarts |= index == PAST

    def do_set(self):
        index, value = self.random.choice([PAST, NEW, NEW]), self.rows()
        self.runner.set_inputs({f"x{index}": value})
        self.give(index, value)

    def do_lend(self):
        index, value = self.random.choice([PAST, NEW, NEW]), self.rows()
        c_api.lend_input(self.runner, index, value)
        self.give(index, value, is_lent=True)

    def do_bind_input(self):
        index, tensor = NEW if self.is_linked else self.random.randrange(2), self.some_tensor()
        self.runner.set_inputs({f"x{index}": tensor})
        self.give(index, tensor)

    def do_bind_output(self):
        tensor = self.some_tensor()
        self.bound_total = tensor if len(self.contents[tensor]) == 1 else None
        self.runner.bind_output(TOTAL, self.bound_total)
        self.outputs = None

    def do_write(self):
        tensor = self.some_tensor()
        self.contents[tensor] = self.contents[tensor] + 1
        tensor.write(self.contents[tensor])
        self.outputs = None  # one of them may be this tensor

    def do_link(self):
        if not self.is_linked and not isinstance(self.inputs[PAST], ingot.Tensor):
            self.runner.link(JOINED, PAST)
            self.is_linked = self.restarts = True

    def do_reset(self):
        self.runner.reset()
        self.restarts = True

    def do_trim(self):
        self.runner.trim()
        self.outputs = None

    def operands(self):
        """None if a run would lack an input."""
        past, new = (self.contents[x] if isinstance(x, ingot.Tensor) else x for x in self.inputs)
        if self.is_linked:
            past = self.linked_value if not self.restarts else EMPTY if past is None else past
        return None if past is None or new is None else (past, new)

    def do_prepare(self):
        if self.operands():
            self.runner.plan()
            self.outputs = None

    def do_run(self, how=None):
        if not (operands := self.operands()):
            return
        calls = {"run": lambda: self.runner.run(outputs=()), "submit": self.runner.submit}
        calls["profile"] = lambda: self.runner.plan(profile=True)
        calls[how or self.random.choice(["run", "submit", "submit", "profile"])]()
        joined = np.concatenate(operands)
        self.outputs = [joined, -joined, joined.max(0, keepdims=True), operands[NEW]]
        self.linked_value, self.restarts = joined, False
        if self.bound_total:
            self.contents[self.bound_total] = self.outputs[TOTAL]
        self.inputs = [None if i in self.lent else x for i, x in enumerate(self.inputs)]
        self.lent = set()

    def do_run_under_a_cap(self):
        if self.lent or self.bound_total:  # a failed run may have used or written those
            return
        self.do_trim()
        cap = self.runner.memory.current + self.random.randrange(1, 1 << self.random.randint(4, 17))
        self.runner.set_memory_cap(cap)
        try:
            self.do_run("run")
        except ingot.Error as error:
            assert isinstance(error, ingot.LimitError), error
        self.runner.set_memory_cap(0)

    def do_poll(self):
        self.runner.poll()

    def do_read(self):
        for index in self.random.sample(range(4), 2) if self.outputs else ():
            assert self.runner._output(index).tolist() == self.outputs[index].tolist()
        tensor = self.some_tensor()
        assert tensor.numpy().tolist() == self.contents[tensor].tolist()

    def do_take(self):
        index = self.random.choice([ECHO] + [TOTAL] * (not self.bound_total))
        if self.outputs and self.outputs[index] is not None:
            taken = self.runner._output(index, resident=True)
            self.contents[taken] = self.outputs[index]
            self.do_read()
            self.outputs = None  # taken again, it would be this tensor's memory


@pytest.mark.parametrize("seed", seeds(6, 200))
def test_any_order_of_calls_gives_what_was_promised(opened, seed):
    account = Account(opened, seed)
    calls = [name for name in dir(Account) if name.startswith("do_")] + ["do_run", "do_read"] * 4
    for step in range(300):
        name = account.random.choice(calls)
        if name != "do_link" or step > 100:
            getattr(account, name)()
