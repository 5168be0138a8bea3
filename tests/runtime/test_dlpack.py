"""DLPack in and out, against NumPy's own producer and consumer; and the application's OpenCL."""

import ctypes as c
import weakref

import c_api
import ingot
import numpy as np
import pytest
from c_api import Shape, struct
from images import Image
from python_support import LegacyForeign
from support import DTYPES, Net, assert_agrees, load, open_device, refusal

CPU, CUDA, OPENCL, VULKAN = 1, 2, 4, 7
IS_COPIED = 2
TO_HOST = 1

Pointer, U32, U64 = c.c_void_p, c.c_uint32, c.c_uint64
Deleter = c.CFUNCTYPE(None, Pointer)
DLTensor = struct(
    data=Pointer,
    device_type=c.c_int32,
    device_id=c.c_int32,
    ndim=c.c_int32,
    code=c.c_uint8,
    bits=c.c_uint8,
    lanes=c.c_uint16,
    shape=Shape,
    strides=Shape,
    byte_offset=U64,
)
Versioned = struct(
    major=U32, minor=U32, context=Pointer, deleter=Deleter, flags=U64, tensor=DLTensor
)


def share(value, device, legacy=False):
    return ingot.from_dlpack(LegacyForeign(value) if legacy else value, device)


class Exported:
    """A tensor's capsule, as another library would hand it over."""

    def __init__(self, tensor, legacy=False, **how):
        self.capsule = tensor.__dlpack__(max_version=None if legacy else (1, 0), **how)

    def __dlpack__(self, **_):
        return self.capsule


def to_numpy(tensor, copy=None, legacy=False):
    return np.from_dlpack(Exported(tensor, legacy, dl_device=(CPU, 0), copy=copy))


class Producer:
    """A float32 tensor with any fields, which counts the calls of its deleter."""

    def __init__(self, data, shape, strides=None, major=1, **fields):
        self.deletions = 0
        extents = c.c_int64 * len(shape)
        own = {"device_type": CPU, "ndim": len(shape), "code": 2, "bits": 32, "lanes": 1} | fields
        tensor = DLTensor(data, shape=extents(*shape), strides=strides and extents(*strides), **own)
        self.managed = Versioned(major, 9, None, Deleter(self.delete), 0, tensor)

    def delete(self, _):
        self.deletions += 1

    def to(self, device):
        return c_api.create_tensor(device, "dlpack_import", device, c.byref(self.managed))


def negation(device):
    net = Net()
    return load(net.model(net.Neg(net.input(np.float32([0]), ["n"]))), device).runner()


@pytest.mark.parametrize("legacy", [False, True])
def test_every_type_and_layout_makes_the_round_trip(opened, legacy):
    block = np.arange(120).reshape(4, 5, 6)
    for kind in [kind for kind in DTYPES if kind.__module__ == "numpy"]:
        x = block.astype(kind)
        broadcast = np.lib.stride_tricks.as_strided(x, (3, 6), (0, x.itemsize))
        for view in x, x.T, x[::-1, 1::2, ::-2], x[1:3, :1], x[1, 1, 1, ...], x[:0], broadcast:
            assert_agrees(to_numpy(share(view, opened, legacy), legacy=legacy), view)


def test_an_array_on_metal_is_asked_for_the_hosts_view():
    class LikeMlx:
        def __dlpack_device__(self):
            return 8, 0

        def __dlpack__(self, *, dl_device=None, **options):
            if dl_device != (1, 0):
                raise BufferError("the array is on Metal")
            return x.__dlpack__(**options)

    x, net = np.float32([1, 2, 3]), Net()
    np.testing.assert_array_equal(ingot.from_dlpack(LikeMlx()).numpy(), x)
    model = load(net.model(net.Neg(net.input(x))), open_device("cpu"))
    np.testing.assert_array_equal(model.run([LikeMlx()])[0], -x)


def test_bfloat16_has_its_own_code():
    code, bits, kind = c.c_uint8(), c.c_uint8(), c.c_int()
    c_api.call("type_to_dlpack", 3, c.byref(code), c.byref(bits))
    c_api.call("type_from_dlpack", code, bits, 1, c.byref(kind))
    assert (code.value, bits.value, kind.value) == (4, 16, 3)


def test_the_cpu_shares_memory_both_ways_and_keeps_it_alive():
    cpu = open_device("cpu")
    x, y = np.arange(9, dtype=np.float32), np.zeros(10, np.float32)
    runner = negation(cpu)
    runner.set_inputs([share(x, cpu)])
    runner.bind_output(0, share(y[1:], cpu))
    x += 1
    runner.run(outputs=())
    assert_agrees(y, -np.arange(10, dtype=np.float32))
    result = to_numpy(runner.wait(resident=True)[0])
    assert np.shares_memory(result, y)
    assert not np.shares_memory(to_numpy(runner.wait(resident=True)[0], copy=True), y)
    alive = [weakref.ref(x), weakref.ref(y)]
    del x, y
    assert [each() is not None for each in alive] == [True, True]
    del runner
    assert [each() is not None for each in alive] == [False, True]
    del result
    assert alive[1]() is None


def test_read_only_memory_stays_so():
    cpu, x = open_device("cpu"), np.arange(4, dtype=np.float32)
    x.flags.writeable = False
    tensor = share(x, cpu)
    assert "read-only" in refusal(ingot.InputError, tensor.write, x)
    assert "read-only" in refusal(ingot.InputError, negation(cpu).bind_output, 0, tensor)
    with pytest.raises(BufferError, match="read-only") as refused:
        Exported(tensor, legacy=True)
    assert isinstance(refused.value.__cause__, ingot.UsageError)
    assert not to_numpy(tensor).flags.writeable
    assert to_numpy(tensor, copy=True).flags.writeable
    assert_agrees(to_numpy(tensor, copy=True, legacy=True), x)
    assert_agrees(negation(cpu).run([tensor])[0], -x)


def test_byte_offset_and_null_strides_and_one_deletion(opened):
    x = np.arange(8, dtype=np.float32)
    shifted = np.concatenate([np.uint8([0] * 5), x.view(np.uint8)])
    producer = Producer(shifted.ctypes.data, [8], byte_offset=5)
    runner = negation(opened)
    runner.submit([producer.to(opened)])
    assert producer.deletions == (opened.id != "cpu")
    c_api.unbind_input(runner, 0)
    assert_agrees(runner._output(0), -x)
    assert producer.deletions == 1
    producer.managed.deleter = Deleter()
    assert_agrees(producer.to(opened).numpy(), x)


@pytest.mark.parametrize(
    "fields, status, words",
    [
        ({"lanes": 4}, ingot.UnsupportedError, "4 lanes"),
        ({"code": 5, "bits": 64}, ingot.UnsupportedError, "code 5 with 64 bits"),
        ({"code": 17, "bits": 4}, ingot.UnsupportedError, "code 17"),
        ({"major": 2}, ingot.UnsupportedError, "DLPack 2.9"),
        ({"device_type": CUDA}, ingot.InputError, "another device"),
        ({"ndim": 17}, ingot.LimitError, "rank 17"),
        ({"shape": [-1]}, ingot.InputError, "extent of -1"),
        ({"strides": [1 << 62]}, ingot.InputError, "stride"),
        ({"data": None}, ingot.InputError, "no data"),
    ],
)
def test_a_refused_tensor_is_deleted_once(fields, status, words):
    x = np.zeros(4, np.float32)
    producer = Producer(**{"data": x.ctypes.data, "shape": [4]} | fields)
    assert words in refusal(status, producer.to, open_device("cpu"))
    assert producer.deletions == 1


@pytest.mark.parametrize("legacy", [False, True])
def test_a_gpu_s_export_comes_back_as_the_same_memory(gpu, legacy):
    device, x = open_device(gpu.device, gpu.limits), np.arange(6, dtype=np.float32)
    tensor = ingot.tensor(x, device)
    shared = ingot.from_dlpack(Exported(tensor, legacy), device)
    copied = ingot.from_dlpack(Exported(tensor, legacy, copy=True), device)
    tensor.write(-x)
    refusal(ingot.InputError, ingot.from_dlpack, Exported(tensor, legacy), open_device("cpu"))
    del tensor
    assert_agrees(shared.numpy(), -x)
    assert_agrees(copied.numpy(), x)


def test_exports_follow_the_specification():
    device = open_device("vulkan")
    for shape, flags, expected in [
        ((2, 3), 0, (VULKAN, 0, [3, 1], True)),
        ((2, 3), TO_HOST, (CPU, IS_COPIED, [3, 1], True)),
        ((2, 0), TO_HOST, (CPU, IS_COPIED, [0, 1], False)),
    ]:
        pointer = c_api.result(
            "dlpack_export", ingot.tensor(np.zeros(shape, np.int16), device), flags
        )
        managed = Versioned.from_address(pointer)
        t = managed.tensor
        assert (managed.major, t.code, t.bits, t.lanes, t.shape[:2]) == (1, 0, 16, 1, list(shape))
        assert (t.device_type, managed.flags, t.strides[:2], bool(t.data)) == expected
        managed.deleter(pointer)
    assert "VkBuffer" in refusal(
        ingot.UnsupportedError, Producer(1, [4], device_type=VULKAN).to, device
    )


class OpenCL:
    """An application with a context and a queue of its own."""

    COPY_HOST_POINTER, ANY_DEVICE = 1 << 5, 0xFFFFFFFF

    def __init__(self):
        self.api, platform, self.id = c.CDLL("libOpenCL.so.1"), Pointer(), Pointer()
        assert self.api.clGetPlatformIDs(1, c.byref(platform), None) == 0
        assert (
            self.api.clGetDeviceIDs(platform, U64(self.ANY_DEVICE), 1, c.byref(self.id), None) == 0
        )
        self.context = self.create("Context", None, 1, c.byref(self.id), None, None)

    def create(self, kind, *args):
        function, result = getattr(self.api, f"clCreate{kind}"), c.c_int()
        function.restype = Pointer
        made = Pointer(function(*args, c.byref(result)))
        assert result.value == 0
        return made

    def device(self, properties=0):
        queue = self.create("CommandQueue", self.context, self.id, U64(properties))
        device = c_api.create_device("opencl_wrap_queue", queue, None)
        self.api.clReleaseCommandQueue(queue)
        return device

    def buffer(self, array):
        data, size = Pointer(array.ctypes.data), c.c_size_t(array.nbytes)
        return self.create("Buffer", self.context, U64(self.COPY_HOST_POINTER), size, data)

    def image(self, texels, order, kind):
        height, width, _ = texels.shape
        sizes = map(c.c_size_t, (width, height, 0))
        how = self.context, U64(self.COPY_HOST_POINTER), (U32 * 2)(order, kind)
        return self.create("Image2D", *how, *sizes, Pointer(texels.ctypes.data))


def wrap_buffer(device, buffer, offset, like):
    return c_api.create_tensor(device, "opencl_wrap_buffer", device, buffer, offset, like)


@pytest.mark.parametrize("start, count", [(64, 8), (3, 7)], ids=["in_place", "copied"])
def test_the_application_s_opencl_buffers(start, count):
    app, whole = OpenCL(), np.arange(256, dtype=np.float32)
    device, buffer = app.device(), app.buffer(whole)
    x = Producer(buffer, [count], device_type=OPENCL, byte_offset=4 * start)
    y = wrap_buffer(device, buffer, 4 * (128 + start), whole[:count])
    runner = negation(device)
    runner.bind_output(0, y)
    runner.run([x.to(device)], outputs=())
    del runner
    whole[128 + start :][:count] = -whole[start:][:count]
    assert_agrees(wrap_buffer(device, buffer, 0, whole).numpy(), whole)
    assert x.deletions == 1

    backwards = Producer(buffer, [2, 3], [1, -4], device_type=OPENCL, byte_offset=40)
    assert backwards.to(device).numpy().tolist() == [[10, 6, 2], [11, 7, 3]]
    own, offset = Pointer(), U64()
    c_api.call("opencl_buffer_of", y, c.byref(own), c.byref(offset))
    assert (own.value, offset.value) == (buffer.value, 4 * (128 + start))


def test_the_application_s_opencl_images_and_mistakes():
    cl_r, cl_rgba, cl_unorm_int8 = 0x10B0, 0x10B5, 0x10D2
    app, texels = OpenCL(), np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    device, buffer = app.device(), app.buffer(texels)
    own = app.image(texels, cl_rgba, cl_unorm_int8)
    assert_agrees(Image("opencl_wrap_image", device, own).read()[0], texels)
    wrapped, behind = Image("opencl_wrap_image", device, own), Pointer()
    c_api.call("opencl_image_of", wrapped, c.byref(behind))
    assert behind.value == own.value

    grey, x = app.image(texels, cl_r, cl_unorm_int8), np.zeros(4, np.float32)
    refusal(ingot.UnsupportedError, Image, "opencl_wrap_image", device, grey)
    refusal(ingot.InputError, Image, "opencl_wrap_image", device, buffer)
    assert "the buffer has 24" in refusal(ingot.InputError, wrap_buffer, device, buffer, 12, x)
    assert "multiple" in refusal(ingot.InputError, wrap_buffer, device, buffer, 2, x)
    assert "context" in refusal(ingot.InputError, wrap_buffer, open_device("opencl"), buffer, 0, x)
    assert "is cpu" in refusal(ingot.UsageError, wrap_buffer, open_device("cpu"), buffer, 0, x)
    assert "in order" in refusal(ingot.UnsupportedError, app.device, properties=1)
