"""DLPack in and out, against NumPy's own producer and consumer; and the application's OpenCL."""

import ctypes as c
import weakref

import binding
import numpy as np
import pytest
from binding import Shape, as_tensor, call, struct
from resident_binding import U32, U64, DeviceTensor, Image, Runner
from support import Net, assert_agrees, open_device, refusal

CPU, CUDA, OPENCL, VULKAN = 1, 2, 4, 7
IS_COPIED = 2
TO_HOST, COPY = 1, 2

Pointer = c.c_void_p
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
NAMES = {False: b"dltensor_versioned", True: b"dltensor"}
SUFFIXES = {False: "", True: "_legacy"}
USED = {legacy: b"used_" + name for legacy, name in NAMES.items()}

capsule_pointer = c.PYFUNCTYPE(Pointer, c.py_object, c.c_char_p)(
    ("PyCapsule_GetPointer", c.pythonapi)
)
rename_capsule = c.PYFUNCTYPE(c.c_int, c.py_object, c.c_char_p)(("PyCapsule_SetName", c.pythonapi))
new_capsule = c.PYFUNCTYPE(c.py_object, Pointer, c.c_char_p, Pointer)(
    ("PyCapsule_New", c.pythonapi)
)


def from_numpy(device, array, legacy=False):
    capsule = array.__dlpack__(max_version=None if legacy else (1, 0))
    managed = Pointer(capsule_pointer(capsule, NAMES[legacy]))
    rename_capsule(capsule, USED[legacy])
    return DeviceTensor(f"dlpack_import{SUFFIXES[legacy]}", device.handle, managed)


def export(tensor, flags=0, legacy=False):
    managed = Pointer()
    call(f"dlpack_export{SUFFIXES[legacy]}", tensor.handle, flags, c.byref(managed))
    return managed


class Exporter:
    def __init__(self, capsule):
        self.capsule = capsule

    def __dlpack__(self, **_):
        return self.capsule


def to_numpy(tensor, flags=TO_HOST, legacy=False):
    return np.from_dlpack(Exporter(new_capsule(export(tensor, flags, legacy), NAMES[legacy], None)))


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
        return DeviceTensor("dlpack_import", device.handle, c.byref(self.managed))


def negation(device):
    net = Net()
    return Runner.on(device, net.model(net.Neg(net.input(np.float32([0]), ["n"]))))


@pytest.mark.parametrize("legacy", [False, True])
def test_every_type_and_layout_makes_the_round_trip(opened, legacy):
    block = np.arange(120).reshape(4, 5, 6)
    for kind in [kind for kind in binding.TYPES[1:] if kind.__module__ == "numpy"]:
        x = block.astype(kind)
        broadcast = np.lib.stride_tricks.as_strided(x, (3, 6), (0, x.itemsize))
        for view in x, x.T, x[::-1, 1::2, ::-2], x[1:3, :1], x[1, 1, 1, ...], x[:0], broadcast:
            assert_agrees(to_numpy(from_numpy(opened, view, legacy), legacy=legacy), view)


def test_bfloat16_has_its_own_code():
    code, bits, kind = c.c_uint8(), c.c_uint8(), c.c_int()
    call("type_to_dlpack", 3, c.byref(code), c.byref(bits))
    call("type_from_dlpack", code, bits, 1, c.byref(kind))
    assert (code.value, bits.value, kind.value) == (4, 16, 3)


def test_the_cpu_shares_memory_both_ways_and_keeps_it_alive():
    cpu = open_device("cpu")
    x, y = np.arange(9, dtype=np.float32), np.zeros(10, np.float32)
    runner = negation(cpu).bind_all([from_numpy(cpu, x)], [from_numpy(cpu, y[1:])])
    x += 1
    runner.do("run")
    assert_agrees(y, -np.arange(10, dtype=np.float32))
    result = to_numpy(runner.take(0))
    assert np.shares_memory(result, y)
    assert not np.shares_memory(to_numpy(runner.take(0), COPY), y)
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
    tensor = from_numpy(cpu, x)
    assert "read-only" in refusal("invalid_input", tensor.write, x)
    assert "read-only" in refusal("invalid_input", negation(cpu).bind, "output", 0, tensor)
    assert "read-only" in refusal("invalid_argument", export, tensor, legacy=True)
    assert not to_numpy(tensor).flags.writeable
    assert to_numpy(tensor, COPY).flags.writeable
    assert_agrees(to_numpy(tensor, COPY, legacy=True), x)
    assert_agrees(negation(cpu).bind_all([tensor]).run()[0], -x)


def test_byte_offset_and_null_strides_and_one_deletion(opened):
    x = np.arange(8, dtype=np.float32)
    shifted = np.concatenate([np.uint8([0] * 5), x.view(np.uint8)])
    producer = Producer(shifted.ctypes.data, [8], byte_offset=5)
    runner = negation(opened).bind_all([producer.to(opened)]).do("submit")
    assert producer.deletions == (opened.info.id != b"cpu")
    assert_agrees(runner.bind_all([None]).output(0), -x)
    assert producer.deletions == 1
    producer.managed.deleter = Deleter()
    assert_agrees(producer.to(opened).read(), x)


@pytest.mark.parametrize(
    "fields, status, words",
    [
        ({"lanes": 4}, "unsupported", "4 lanes"),
        ({"code": 5, "bits": 64}, "unsupported", "code 5 with 64 bits"),
        ({"code": 17, "bits": 4}, "unsupported", "code 17"),
        ({"major": 2}, "unsupported", "DLPack 2.9"),
        ({"device_type": CUDA}, "invalid_input", "another device"),
        ({"ndim": 17}, "limit_exceeded", "rank 17"),
        ({"shape": [-1]}, "invalid_input", "extent of -1"),
        ({"strides": [1 << 62]}, "invalid_input", "stride"),
        ({"data": None}, "invalid_input", "no data"),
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
    tensor, name = DeviceTensor.of(device, x), f"dlpack_import{SUFFIXES[legacy]}"
    shared = DeviceTensor(name, device.handle, export(tensor, 0, legacy))
    copied = DeviceTensor(name, device.handle, export(tensor, COPY, legacy))
    tensor.write(-x)
    refusal(
        "invalid_input", DeviceTensor, name, open_device("cpu").handle, export(tensor, 0, legacy)
    )
    del tensor
    assert_agrees(shared.read(), -x)
    assert_agrees(copied.read(), x)


def test_exports_follow_the_specification():
    device = open_device("vulkan")
    for shape, flags, expected in [
        ((2, 3), 0, (VULKAN, 0, [3, 1], True)),
        ((2, 3), TO_HOST, (CPU, IS_COPIED, [3, 1], True)),
        ((2, 0), TO_HOST, (CPU, IS_COPIED, [0, 1], False)),
    ]:
        pointer = export(DeviceTensor.of(device, np.zeros(shape, np.int16)), flags)
        managed = Versioned.from_address(pointer.value)
        t = managed.tensor
        assert (managed.major, t.code, t.bits, t.lanes, t.shape[:2]) == (1, 0, 16, 1, list(shape))
        assert (t.device_type, managed.flags, t.strides[:2], bool(t.data)) == expected
        managed.deleter(pointer)
    assert "VkBuffer" in refusal("unsupported", Producer(1, [4], device_type=VULKAN).to, device)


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
        device = binding.Device.__new__(binding.Device)
        device.create("opencl_wrap_queue", queue, None)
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
    arguments = device.handle, buffer, U64(offset), c.byref(as_tensor(like))
    return DeviceTensor("opencl_wrap_buffer", *arguments)


@pytest.mark.parametrize("start, count", [(64, 8), (3, 7)], ids=["in_place", "copied"])
def test_the_application_s_opencl_buffers(start, count):
    app, whole = OpenCL(), np.arange(256, dtype=np.float32)
    device, buffer = app.device(), app.buffer(whole)
    x = Producer(buffer, [count], device_type=OPENCL, byte_offset=4 * start)
    y = wrap_buffer(device, buffer, 4 * (128 + start), whole[:count])
    negation(device).bind_all([x.to(device)], [y]).do("run")
    whole[128 + start :][:count] = -whole[start:][:count]
    assert_agrees(wrap_buffer(device, buffer, 0, whole).read(), whole)
    assert x.deletions == 1

    backwards = Producer(buffer, [2, 3], [1, -4], device_type=OPENCL, byte_offset=40)
    assert backwards.to(device).read().tolist() == [[10, 6, 2], [11, 7, 3]]
    own, offset = Pointer(), U64()
    call("opencl_buffer_of", y.handle, c.byref(own), c.byref(offset))
    assert (own.value, offset.value) == (buffer.value, 4 * (128 + start))


def test_the_application_s_opencl_images_and_mistakes():
    cl_r, cl_rgba, cl_unorm_int8 = 0x10B0, 0x10B5, 0x10D2
    app, texels = OpenCL(), np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    device, buffer = app.device(), app.buffer(texels)
    own = app.image(texels, cl_rgba, cl_unorm_int8)
    assert_agrees(Image("opencl_wrap_image", device.handle, own).read()[0], texels)
    wrapped, behind = Image("opencl_wrap_image", device.handle, own), Pointer()
    call("opencl_image_of", wrapped.handle, c.byref(behind))
    assert behind.value == own.value

    grey, x = app.image(texels, cl_r, cl_unorm_int8), np.zeros(4, np.float32)
    refusal("unsupported", Image, "opencl_wrap_image", device.handle, grey)
    refusal("invalid_input", Image, "opencl_wrap_image", device.handle, buffer)
    assert "the buffer has 24" in refusal("invalid_input", wrap_buffer, device, buffer, 12, x)
    assert "multiple" in refusal("invalid_input", wrap_buffer, device, buffer, 2, x)
    assert "context" in refusal("invalid_input", wrap_buffer, open_device("opencl"), buffer, 0, x)
    assert "is cpu" in refusal("invalid_argument", wrap_buffer, open_device("cpu"), buffer, 0, x)
    assert "in order" in refusal("unsupported", app.device, properties=1)
