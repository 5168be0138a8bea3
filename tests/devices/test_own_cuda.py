"""The application's own CUDA context, streams, memory and arrays, and DLPack's stream rules.

The stand-in runs work as late as it can, so a missing wait gives a wrong answer every time.
"""

import ctypes as c

import c_api
import cuda_stand_in
import ingot
import numpy as np
import pytest
from images import Image
from support import Net, assert_agrees, load, refusal

Pointer, Size = c.c_void_p, c.c_size_t
NON_BLOCKING, LEGACY_STREAM, PER_THREAD_STREAM = 1, 1, 2
CUDA, BGRA8, RGBA32F = 2, 2, 4
RAMP = np.arange(256, dtype=np.float32)
ArrayShape = c_api.struct(
    width=Size, height=Size, depth=Size, format=c.c_int, channels=c.c_uint, flags=c.c_uint
)


class Application:
    """A program that uses the driver itself, in the first GPU's primary context."""

    def __init__(self):
        self.api = c.CDLL("libcuda.so.1")
        self.call("Init", 0)
        self.context = self.create("DevicePrimaryCtxRetain", 0)
        self.call("CtxPushCurrent_v2", self.context)
        self.stream = self.create("StreamCreate", NON_BLOCKING)

    def call(self, name, *arguments):
        assert getattr(self.api, f"cu{name}")(*arguments) == 0, name

    def create(self, name, *arguments):
        made = Pointer()
        self.call(name, c.byref(made), *arguments)
        return made

    def device(self):
        return c_api.create_device("cuda_wrap_stream", None, self.stream, None)

    def pinned(self, array):
        """A pointer to a copy in pinned memory, and a view of that."""
        pointer = self.create("MemHostAlloc", Size(array.nbytes), 0)
        view = np.ctypeslib.as_array(c.cast(pointer, c.POINTER(c.c_float)), array.shape)
        view[:] = array
        return pointer, view

    def upload(self, array, stream):
        """The copy is only enqueued."""
        memory = self.create("MemAlloc_v2", Size(array.nbytes))
        self.call("MemcpyAsync", memory, self.pinned(array)[0], Size(array.nbytes), stream)
        return memory

    def download(self, memory, like, stream):
        """The array is filled once the stream has been waited for."""
        pointer, view = self.pinned(np.zeros_like(like))
        self.call("MemcpyAsync", pointer, memory, Size(like.nbytes), stream)
        return view


@pytest.fixture
def app(monkeypatch):
    if not cuda_stand_in.IS_REAL:
        cuda_stand_in.plug_in(monkeypatch)
    application = Application()
    yield application
    assert application.create("CtxPopCurrent_v2").value == application.context.value


def negation(device):
    net = Net()
    return load(net.model(net.Neg(net.input(np.float32([0]), ["n"]))), device).runner()


def wrap(device, address, like):
    return c_api.create_tensor(device, "cuda_wrap_pointer", device, Pointer(address), like)


def pointer_of(tensor):
    return Pointer(c_api.result("cuda_pointer_of", tensor))


@pytest.mark.parametrize("stream", ["own", "default"])
@pytest.mark.parametrize("start, count", [(64, 8), (3, 7)], ids=["in_place", "copied"])
def test_runs_take_their_turn_in_the_application_s_stream(app, stream, start, count):
    stream = app.stream if stream == "own" else None
    device = c_api.create_device("cuda_wrap_stream", app.context, stream, None)
    runner, memory = negation(device), app.upload(RAMP, stream)
    y = wrap(device, memory.value + 4 * (128 + start), RAMP[:count])
    runner.bind_output(0, y)
    runner.submit([wrap(device, memory.value + 4 * start, RAMP[:count])])
    whole = app.download(memory, RAMP, stream)
    app.call("StreamSynchronize", stream)
    expected = RAMP.copy()
    expected[128 + start :][:count] = -RAMP[start:][:count]
    assert_agrees(whole, expected)
    assert pointer_of(y).value == memory.value + 4 * (128 + start)


def test_tensors_that_overlap_are_known_by_their_addresses(app):
    device = app.device()
    runner, memory = negation(device), app.upload(RAMP, app.stream)
    runner.bind_output(0, wrap(device, memory.value + 256, RAMP[:192]))
    assert_agrees(runner.run([wrap(device, memory.value, RAMP[:192])])[0], -RAMP[:192])


def test_the_same_address_wrapped_again_is_read_again(app):
    device = app.device()
    runner, memory = negation(device), app.upload(RAMP, app.stream)
    for start in 0, 64, 0, 1, 64:
        x = wrap(device, memory.value + 4 * start, RAMP[:64])
        x.write(values := x.numpy() + 1)
        assert_agrees(runner.run([x])[0], -values)


def test_an_opened_device_shares_the_primary_context(app):
    context, stream = Pointer(), Pointer()
    device = ingot.Device._open_unshared("cuda:0")
    c_api.call("cuda_stream_of", device, c.byref(context), c.byref(stream))
    assert context.value == app.context.value
    assert_agrees(wrap(device, app.upload(RAMP, stream).value, RAMP).numpy(), RAMP)


def test_what_cannot_be_wrapped_is_refused(app):
    device, memory = app.device(), app.upload(RAMP, app.stream)
    host, cpu = RAMP.ctypes.data, ingot.Device("cpu")
    assert "not to a CUDA device's memory" in refusal(ingot.InputError, wrap, device, host, RAMP)
    assert "multiple" in refusal(ingot.InputError, wrap, device, memory.value + 2, RAMP[:4])
    too_long = np.empty(1 << 26, np.float32)
    assert "the buffer has" in refusal(ingot.InputError, wrap, device, memory.value, too_long)
    assert "is for cuda" in refusal(ingot.UsageError, wrap, cpu, memory.value, RAMP)
    per_thread = "cuda_wrap_stream", None, Pointer(PER_THREAD_STREAM), None
    assert "per-thread" in refusal(ingot.UnsupportedError, c_api.create_device, *per_thread)


@pytest.mark.parametrize("layers", [0, 3])
def test_the_application_s_arrays(app, layers):
    device, shape = app.device(), ArrayShape(5, 2, layers, 1, 4, flags=bool(layers))
    array = app.create("Array3DCreate_v2", c.byref(shape))
    texels = np.arange(40 * max(layers, 1), dtype=np.uint8).reshape(-1, 2, 5, 4)
    image = Image("cuda_wrap_array", device, array, BGRA8).write(texels)
    assert c_api.result("cuda_array_of", image) == array.value
    assert_agrees(Image("cuda_wrap_array", device, array, BGRA8).read(), texels)
    with pytest.raises(ingot.InputError, match="4 channels of CUarray_format 0x1"):
        c_api.result("cuda_wrap_array", device, array, RGBA32F)


class Producer:
    """Hands over a tensor, and notes the stream that each consumer names."""

    def __init__(self, tensor):
        self.tensor, self.streams = tensor, []

    def __dlpack_device__(self):
        return CUDA, 0

    def __dlpack__(self, stream=None, **how):
        self.streams.append(stream)
        return self.tensor.__dlpack__(**how)


def test_a_producer_is_told_the_device_s_stream(app):
    on_default = c_api.create_device("cuda_wrap_stream", None, None, None)
    for device, stream in (app.device(), app.stream.value), (on_default, LEGACY_STREAM):
        x = Producer(ingot.tensor(RAMP, device))
        assert_agrees(negation(device).run([x])[0], -RAMP)
        assert x.streams == [stream]


@pytest.mark.parametrize("stream", ["own", "default"])
def test_an_export_is_ordered_with_its_consumer_at_both_ends(app, stream):
    number, stream = (app.stream.value, app.stream) if stream == "own" else (LEGACY_STREAM, None)
    device = ingot.Device._open_unshared("cuda:0")
    runner, y = negation(device), ingot.tensor(np.zeros_like(RAMP), device)
    runner.bind_output(0, y)
    runner.submit([RAMP])
    capsule = y.__dlpack__(stream=number)
    early = app.download(pointer_of(y), RAMP, stream)
    app.call("StreamSynchronize", stream)
    late = app.download(pointer_of(y), RAMP, stream)
    del capsule
    runner.run([RAMP + 1])
    app.call("StreamSynchronize", stream)
    assert_agrees(early, -RAMP)
    assert_agrees(late, -RAMP)
