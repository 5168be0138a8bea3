"""Calls that the runtime must refuse: each names its cause, and leaves its objects usable."""

import ctypes as c

import c_api
import ingot
import numpy as np
import package_support
import pytest
from c_api import pool_tensor
from images import Image, bind_image
from support import TARGETS, Net, load, new_device, open_device, refusal

X, ONE = np.float32([[1, 2]]), np.int64([1])


def negation(shape=("rows", 2)):
    net = Net()
    return net.model(net.Neg(net.input(X, shape)))


def without_shapes(model):
    for value in *model.graph.input, *model.graph.output:
        value.type.tensor_type.ClearField("shape")
    return model


@pytest.fixture
def runner():
    return TARGETS["cpu"].runner(negation())


def test_shapes_are_declared_for_every_input(cpu):
    declare = c_api.call, "program_declare_shapes", cpu.load(negation())._program
    two = (c_api.HostTensor * 2)(*[c_api.host_tensor(X).contents] * 2)
    assert "has 1 inputs, not 2" in refusal(ingot.InputError, *declare, two, 2)
    assert "null" in refusal(ingot.UsageError, *declare, None, 1)
    shapeless = c_api.host_tensor(X, shape=None)
    assert "'x0' has no shape" in refusal(ingot.UsageError, *declare, shapeless, 1)


def test_numbers_that_name_nothing(runner):
    assert "no lifetime numbered 2" in refusal(ingot.UsageError, pool_tensor, runner, X, 2)
    assert "no limits named 'watch'" in refusal(ingot.UsageError, new_device, "cpu", "watch")
    tensor = pool_tensor(runner, X)
    assert "0x8" in refusal(ingot.UsageError, c_api.result, "dlpack_export", tensor, 8)
    assert "16777217 is past" in refusal(ingot.LimitError, runner.link_cache, 2**24 + 1)


def test_a_dump_needs_a_plan_and_a_folder(runner, tmp_path):
    assert "no plan" in refusal(ingot.UsageError, runner._dump, tmp_path)
    runner.plan([X])
    assert "absent" in refusal(ingot.FileError, runner._dump, tmp_path / "absent")
    runner._dump(tmp_path)
    assert len(list(tmp_path.iterdir())) == 1


def test_a_link_needs_one_type_and_one_rank(cpu):
    net = Net()
    x = net.input(X, ["rows", 2])
    runner = cpu.runner(net.model(net.Shape(x), net.Reshape(x, -ONE)))
    assert "is int64, but input 'x0' takes float32" in refusal(ingot.UsageError, runner.link, 0, 0)
    runner.link(1, 0)
    assert "cannot feed input 'x0'" in refusal(ingot.InputError, runner.run, [X])


def test_a_linked_input_is_set_and_not_bound(runner):
    runner.link(0, 0)
    runner.set_inputs([pool_tensor(runner, X)])
    assert "can be set but not bound" in refusal(ingot.UnsupportedError, runner.run)
    assert runner.run([X])[0].tolist() == [[-1, -2]]


def test_a_linked_input_of_no_declared_shape_is_set_once(cpu):
    runner = cpu.runner(without_shapes(negation()))
    runner.link(0, 0)
    assert "must be set once" in refusal(ingot.InputError, runner.run)
    runner.run([X], outputs=())
    assert runner.run()[0].tolist() == [[1, 2]]


def test_a_bad_index_before_a_run_time_shape_names_its_node(target):
    net = Net()
    shape = net.Gather(np.int64([2, 1]), net.input(ONE))
    runner = target.runner(net.model(net.Reshape(net.input(X), shape)))
    assert "Gather 'gather0': index 2 is out" in refusal(ingot.InputError, runner.run, [2 * ONE, X])
    assert runner.run([0 * ONE, X])[0].tolist() == [1, 2]


def test_a_bad_index_in_a_gpu_s_work_on_the_host_names_its_node():
    net, table = Net(), np.float64([1, 2])
    picked = net.Sqrt(net.Gather(net.input(table), net.input(ONE)))
    runner = TARGETS["vulkan"].runner(net.model(picked))
    assert "'gather0': index 2 is out" in refusal(ingot.InputError, runner.run, [table, 2 * ONE])
    runner.set_inputs([table, 0 * ONE])
    plan = runner.plan(profile=True)
    assert runner._output(0).tolist() == [1]
    assert [kernel.schedule for kernel in plan.kernels] == ["on the host"]


def test_a_bad_index_in_a_constant_shape_is_the_model_s(cpu):
    net = Net()
    extents = net.Gather(np.ones(1000, np.int64), np.arange(1, 1001))
    model = net.model(net.Reshape(net.input(X), net.ReduceMax(extents)))
    message = refusal(ingot.ModelError, cpu.runner, model)
    assert "index 1000 is out of range for an axis of 1000" in message


def test_a_cap_counts_recorded_commands(runner):
    """Those of other shapes give way. The last byte that a run needs is its commands'."""
    runner.run([X])
    needed = runner.memory.current
    runner.trim()
    runner.set_memory_cap(needed - X.nbytes - 1)
    assert "memory cap" in refusal(ingot.LimitError, runner.run, outputs=())
    runner.set_memory_cap(needed + 4096)
    for rows in 1, 2, 3, 1:
        assert runner.run([np.repeat(X, rows, 0)])[0].tolist() == [[-1, -2]] * rows


def test_a_growing_output_cannot_be_an_image():
    net, device, row = Net(), open_device("cpu"), np.ones((1, 4, 1, 1), np.float32)
    longer = net.Concat(net.input(row, [1, 4, "rows", 1]), net.input(row), axis=2)
    runner = load(net.model(longer, net.Neg(longer)), device).runner()
    runner.link(0, 0)
    runner.run([row, row], outputs=())
    bind_image(runner, "output", 1, Image.of(device, "rgba32f", np.zeros((1, 2, 1, 4), np.float32)))
    assert "neg1_0" in refusal(ingot.InputError, runner.run, outputs=())
    c_api.call("runner_bind_output_image", runner, 1, None, None)
    assert runner.run()[1].tolist() == (-np.ones((1, 4, 3, 1))).tolist()


def test_verifying_checks_its_options(cpu):
    model = cpu.load(negation())
    assert "a tolerance cannot be nan" in refusal(
        ingot.UsageError, model.verify, [X], tolerance=np.nan
    )
    Options = c_api.struct(
        size=c.c_size_t, runs=c.c_uint32, tolerance=c.c_double, expected=c.POINTER(c_api.HostTensor)
    )
    options = Options(c.sizeof(Options), expected=c_api.host_tensor(X, bytes=X.nbytes - 1))
    verify = c_api.result, "verify", model._program, X, 1, c.byref(options)
    assert "does not hold 2 elements of float32" in refusal(ingot.UsageError, *verify)


def test_a_package_lacks_the_kernels_that_cannot_be_made(tmp_path):
    """With no shapes to plan for, or with tensors that a phone's four bindings cannot hold."""
    for model in without_shapes(negation()), negation([1 << 28]):
        path = package_support.save(model, tmp_path / "negation.ingot", "vulkan")
        assert package_support.decode_package(path).get("targets", []) == []
    words = "do not fit this device's 4 bindings of 128 MiB"
    assert words in refusal(ingot.LimitError, TARGETS["phone"].runner, negation([1 << 28]))
    too_many = [[X]] * 257
    assert "257 sets" in refusal(
        ingot.UsageError, package_support.save, negation(), path, input_sets=too_many
    )


def test_a_null_opencl_buffer_cannot_be_wrapped():
    arguments = "opencl_wrap_buffer", open_device("opencl"), None, 0, X
    assert "object to wrap is null" in refusal(ingot.UsageError, c_api.result, *arguments)
