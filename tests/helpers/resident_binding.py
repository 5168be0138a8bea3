"""resident.h and image.h through ctypes."""

import ctypes as c

import binding
import numpy as np
from binding import TYPES, Size, Tensor, as_tensor, call, library, struct

PERSISTENT, TEMPORARY = 0, 1
FORMATS = {"rgba8": 1, "bgra8": 2, "rgba16f": 3, "rgba32f": 4}
TEXEL_TYPES = [None, np.uint8, np.uint8, np.float16, np.float32]

U32, U64 = c.c_uint32, c.c_uint64
TensorInfo = struct(tensor=Tensor, device=c.c_void_p, is_read_only=c.c_bool)
MemoryInfo = struct(current=U64, peak=U64, idle=U64, cap=U64, allocations=U64)
ImageShape = struct(format=c.c_int, width=U32, height=U32, layers=U32)
Conversion = struct(
    size=Size,
    is_channels_last=c.c_bool,
    is_bgr=c.c_bool,
    channels=U32,
    mean=c.c_float * 4,
    deviation=c.c_float * 4,
)


def conversion(mean=(), deviation=(), **fields):
    made = Conversion(c.sizeof(Conversion), mean=(*mean,), deviation=(*deviation,), **fields)
    return c.byref(made)


class Resident(binding.Handle):
    """What a call of this name makes."""

    def __init__(self, name, *args):
        self.create(name, *args)

    def describe(self, kind):
        describe = getattr(library(), f"ingot_{self.kind}_describe")
        describe.restype = c.POINTER(kind)
        return self.lend(describe(self.handle).contents)

    def read(self, capacity=None):
        array = self.empty()
        size = Size(array.nbytes if capacity is None else capacity)
        call(f"{self.kind}_read", self.handle, c.c_void_p(array.ctypes.data), size)
        return array


class DeviceTensor(Resident):
    kind = "device_tensor"

    @classmethod
    def of(cls, device, array):
        return cls("device_tensor_create", device.handle, c.byref(as_tensor(array)))

    @property
    def info(self):
        return self.describe(TensorInfo)

    def empty(self):
        own = self.info.tensor
        return np.empty(own.shape[: own.rank], TYPES[own.type])

    def write(self, array):
        call("device_tensor_write", self.handle, c.byref(as_tensor(array)))


class Image(Resident):
    kind = "image"

    @classmethod
    def of(cls, device, format, texels):
        layers, height, width, _ = texels.shape
        shape = ImageShape(FORMATS[format], width, height, layers)
        return cls("image_create", device.handle, c.byref(shape)).write(texels)

    def empty(self):
        shape = self.describe(ImageShape)
        return np.empty((shape.layers, shape.height, shape.width, 4), TEXEL_TYPES[shape.format])

    def write(self, texels):
        call("image_write", self.handle, c.c_void_p(texels.ctypes.data), Size(texels.nbytes))
        return self


class Copier(Resident):
    kind = "image_copier"

    def __init__(self, device):
        super().__init__("image_copier_create", device.handle)

    def copy(self, to, source, **how):
        name = "copy_to_image" if isinstance(to, Image) else "copy_from_image"
        call(name, self.handle, to.handle, source.handle, conversion(**how))
        return to


class Runner(binding.Runner):
    @classmethod
    def on(cls, device, model, f16=False, flags=binding.POISON):
        return cls(binding.Program(model, device, f16, flags))

    def do(self, name, *args):
        call(f"runner_{name}", self.handle, *args)
        return self

    def bind(self, side, index, bound, **how):
        if isinstance(bound, Image):
            return self.do(f"bind_{side}_image", Size(index), bound.handle, conversion(**how))
        return self.do(f"bind_{side}", Size(index), bound and bound.handle)

    def bind_all(self, inputs=(), outputs=()):
        for side, tensors in ("input", inputs), ("output", outputs):
            for index, tensor in enumerate(tensors):
                self.bind(side, index, tensor)
        return self

    def lend_input(self, index, array):
        return self.do("lend_input", Size(index), c.byref(as_tensor(array)))

    def take(self, index):
        return DeviceTensor("runner_take_output", self.handle, Size(index))

    def tensor(self, array, lifetime=PERSISTENT):
        like = c.byref(as_tensor(array))
        return DeviceTensor("runner_create_tensor", self.handle, like, lifetime)

    def poll(self):
        has_finished = c.c_bool()
        self.do("poll", c.byref(has_finished))
        return has_finished.value

    @property
    def memory(self):
        info = c.POINTER(MemoryInfo)()
        self.do("memory", c.byref(info))
        return MemoryInfo.from_buffer_copy(info.contents)
