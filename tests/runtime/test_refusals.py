"""Calls that the runtime must refuse: each names its cause, and leaves its objects usable."""

import ctypes as c

import binding
import numpy as np
import package_support
import pytest
from binding import Size, call
from resident_binding import DeviceTensor, Image, Runner
from support import TARGETS, Net, open_device, refusal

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
    return Runner.on(open_device("cpu"), negation())


def test_shapes_are_declared_for_every_input(runner):
    handle = runner.program.handle
    assert "has 1 inputs, not 2" in refusal("invalid_input", runner.program.declare_shapes, [X, X])
    assert "null" in refusal(
        "invalid_argument", call, "program_declare_shapes", handle, None, Size(1)
    )
    shapeless = binding.Tensor(binding.TYPES.index(np.float32), rank=2)
    arguments = "program_declare_shapes", handle, c.byref(shapeless), Size(1)
    assert "'x0' has no shape" in refusal("invalid_argument", call, *arguments)


def test_numbers_that_name_nothing(runner):
    assert "no lifetime numbered 2" in refusal("invalid_argument", runner.tensor, X, 2)
    assert "no limits named 'watch'" in refusal("invalid_argument", binding.Device, "cpu", "watch")
    tensor, managed = runner.tensor(X), c.byref(c.c_void_p())
    assert "0x8" in refusal("invalid_argument", call, "dlpack_export", tensor.handle, 8, managed)
    assert "16777217 is past" in refusal("limit_exceeded", runner.link_cache, 2**24 + 1)


def test_a_dump_needs_a_plan_and_a_folder(runner, tmp_path):
    assert "no plan" in refusal("invalid_argument", runner.dump, tmp_path)
    runner.prepare([X])
    assert "absent" in refusal("io_error", runner.dump, tmp_path / "absent")
    runner.dump(tmp_path)
    assert len(list(tmp_path.iterdir())) == 1


def test_a_link_needs_one_type_and_one_rank(cpu):
    net = Net()
    x = net.input(X, ["rows", 2])
    runner = cpu.runner(net.model(net.Shape(x), net.Reshape(x, -ONE)))
    assert "is int64, but input 'x0' takes float32" in refusal(
        "invalid_argument", runner.link, 0, 0
    )
    runner.link(1, 0)
    assert "cannot feed input 'x0'" in refusal("invalid_input", runner.run, [X])


def test_a_linked_input_is_set_and_not_bound(runner):
    runner.link(0, 0)
    runner.bind("input", 0, runner.tensor(X))
    assert "can be set but not bound" in refusal("unsupported", runner.run)
    assert runner.run([X])[0].tolist() == [[-1, -2]]


def test_a_linked_input_of_no_declared_shape_is_set_once(cpu):
    runner = cpu.runner(without_shapes(negation()))
    runner.link(0, 0)
    assert "must be set once" in refusal("invalid_input", runner.run)
    runner.execute([X])
    assert runner.run()[0].tolist() == [[1, 2]]


def test_a_bad_index_before_a_run_time_shape_names_its_node(target):
    net = Net()
    shape = net.Gather(np.int64([2, 1]), net.input(ONE))
    runner = target.runner(net.model(net.Reshape(net.input(X), shape)))
    assert "Gather 'gather0': an index is out" in refusal("invalid_input", runner.run, [2 * ONE, X])
    assert runner.run([0 * ONE, X])[0].tolist() == [1, 2]


def test_a_bad_index_in_a_gpu_s_work_on_the_host_names_its_node():
    net, table = Net(), np.float64([1, 2])
    picked = net.Sqrt(net.Gather(net.input(table), net.input(ONE)))
    runner = TARGETS["vulkan"].runner(net.model(picked))
    assert "'gather0': an index is out" in refusal("invalid_input", runner.run, [table, 2 * ONE])
    runner.set_inputs([table, 0 * ONE])
    call("runner_profile", runner.handle)
    assert runner.output(0).tolist() == [1]
    assert [kernel.schedule for kernel in runner.kernels] == [b"on the host"]


def test_a_bad_index_in_a_constant_shape_is_the_model_s(cpu):
    net = Net()
    extents = net.Gather(np.ones(1000, np.int64), np.arange(1, 1001))
    model = net.model(net.Reshape(net.input(X), net.ReduceMax(extents)))
    assert "index is out of range" in refusal("invalid_model", cpu.runner, model)


def test_a_cap_counts_recorded_commands(runner):
    """Those of other shapes give way. The last byte that a run needs is its commands'."""
    runner.run([X])
    needed = runner.memory.current
    runner.do("trim").do("set_memory_cap", c.c_uint64(needed - X.nbytes - 1))
    assert "memory cap" in refusal("limit_exceeded", runner.execute)
    runner.do("set_memory_cap", c.c_uint64(needed + 4096))
    for rows in 1, 2, 3, 1:
        assert runner.run([np.repeat(X, rows, 0)])[0].tolist() == [[-1, -2]] * rows


def test_a_growing_output_cannot_be_an_image():
    net, device, row = Net(), open_device("cpu"), np.ones((1, 4, 1, 1), np.float32)
    longer = net.Concat(net.input(row, [1, 4, "rows", 1]), net.input(row), axis=2)
    runner = Runner.on(device, net.model(longer, net.Neg(longer)))
    runner.link(0, 0)
    runner.execute([row, row])
    runner.bind("output", 1, Image.of(device, "rgba32f", np.zeros((1, 2, 1, 4), np.float32)))
    assert "neg1_0" in refusal("invalid_input", runner.execute)
    runner.do("bind_output_image", Size(1), None, None)
    assert runner.run()[1].tolist() == (-np.ones((1, 4, 3, 1))).tolist()


def test_verifying_checks_its_options(runner):
    Options = binding.struct(size=Size, runs=c.c_uint32, tolerance=c.c_double, expected=c.c_void_p)

    def verify(**fields):
        options, inputs = Options(c.sizeof(Options), **fields), binding.as_tensor(X)
        arguments = c.byref(inputs), Size(1), c.byref(options), c.byref(c.c_void_p())
        return refusal("invalid_argument", call, "verify", runner.program.handle, *arguments)

    short = binding.as_tensor(X)
    short.bytes -= 1
    assert "a tolerance cannot be nan" in verify(tolerance=np.nan)
    assert "does not hold 2 elements of float32" in verify(expected=c.addressof(short))


def test_a_package_lacks_the_kernels_that_cannot_be_made(tmp_path):
    """With no shapes to plan for, or with tensors that a phone's four bindings cannot hold."""
    for model in without_shapes(negation()), negation([1 << 28]):
        path = package_support.save(model, tmp_path / "negation.ingot", "vulkan")
        assert package_support.decode_package(path).get("targets", []) == []
    words = "do not fit this device's 4 bindings of 128 MiB"
    assert words in refusal("limit_exceeded", TARGETS["phone"].runner, negation([1 << 28]))
    too_many = [[X]] * 257
    assert "257 sets" in refusal(
        "invalid_argument", package_support.save, negation(), path, input_sets=too_many
    )


def test_a_null_opencl_buffer_cannot_be_wrapped():
    like = c.byref(binding.as_tensor(X))
    arguments = "opencl_wrap_buffer", open_device("opencl").handle, None, c.c_uint64(), like
    assert "object to wrap is null" in refusal("invalid_argument", DeviceTensor, *arguments)
