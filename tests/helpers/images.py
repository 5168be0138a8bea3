"""The calls of image.h, which the Python package does not wrap."""

import ctypes as c

import c_api
import numpy as np

FORMATS = {"rgba8": 1, "bgra8": 2, "rgba16f": 3, "rgba32f": 4}
TEXEL_TYPES = [None, np.uint8, np.uint8, np.float16, np.float32]

ImageShape = c_api.struct(format=c.c_int, width=c.c_uint32, height=c.c_uint32, layers=c.c_uint32)
Conversion = c_api.struct(
    size=c.c_size_t,
    is_channels_last=c.c_bool,
    is_bgr=c.c_bool,
    channels=c.c_uint32,
    mean=c.c_float * 4,
    deviation=c.c_float * 4,
)


def conversion(mean=(), deviation=(), **fields):
    made = Conversion(c.sizeof(Conversion), mean=(*mean,), deviation=(*deviation,), **fields)
    return c.byref(made)


class Owner:
    """Holds what a call of this name makes."""

    kind = _handle = None

    def __init__(self, name, *arguments):
        self._release = getattr(c_api.LIBRARY, f"ingot_{self.kind}_release")
        self._handle = c.c_void_p(c_api.result(name, *arguments))

    def __del__(self):
        self._release(self._handle)


class Image(Owner):
    kind = "image"

    @classmethod
    def of(cls, device, format, texels):
        layers, height, width, _ = texels.shape
        shape = ImageShape(FORMATS[format], width, height, layers)
        return cls("image_create", device, c.byref(shape)).write(texels)

    def read(self, capacity=None):
        describe = c_api.LIBRARY.ingot_image_describe
        describe.restype = c.POINTER(ImageShape)
        shape = describe(self._handle).contents
        texels = np.empty((shape.layers, shape.height, shape.width, 4), TEXEL_TYPES[shape.format])
        c_api.call("image_read", self, c.c_void_p(texels.ctypes.data), capacity or texels.nbytes)
        return texels

    def write(self, texels):
        c_api.call("image_write", self, c.c_void_p(texels.ctypes.data), texels.nbytes)
        return self


class Copier(Owner):
    kind = "image_copier"

    def __init__(self, device):
        super().__init__("image_copier_create", device)

    def copy(self, to, source, **how):
        name = "copy_to_image" if isinstance(to, Image) else "copy_from_image"
        c_api.call(name, self, to, source, conversion(**how))
        return to


def bind_image(runner, side, index, image, **how):
    c_api.call(f"runner_bind_{side}_image", runner, index, image, conversion(**how))
    return runner
