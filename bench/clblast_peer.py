"""CLBlast's float32 matmul on an OpenCL device, through ctypes."""

import ctypes as c
from collections.abc import Callable
from typing import Any

import numpy as np
from command import CommandError

ALL_DEVICES, DEVICE_NAME, COPY_HOST_MEMORY = 0xFFFFFFFF, 0x102B, 1 << 5
ROW_MAJOR, AS_STORED = 101, 111
Handle = c.c_void_p
Size = c.c_size_t


def check(status: int, what: str) -> None:
    if status:
        raise CommandError(f"{what} gave {status}")


class CLBlastMatmul:
    """Holds a @ b's square operands on the device. Its memory lasts as long as the process."""

    def __init__(self, device_name: str, a: np.ndarray, b: np.ndarray) -> None:
        try:
            self.cl, self.blast = c.CDLL("libOpenCL.so.1"), c.CDLL("libclblast.so.1")
        except OSError as error:
            raise CommandError(f"{error}; Debian's package is libclblast1") from error
        device, self.result = self.find_device(device_name), np.zeros_like(a)
        context = self.create("clCreateContext", None, 1, c.byref(device), None, None)
        self.queue = self.create("clCreateCommandQueue", context, device, c.c_uint64(0))
        flags = c.c_uint64(COPY_HOST_MEMORY)
        self.buffers = [
            self.create("clCreateBuffer", context, flags, Size(x.nbytes), Handle(x.ctypes.data))
            for x in (a, b, self.result)
        ]
        # Given no scratch buffer, CLBlast would allocate one in every call.
        self.scratch = self.create(
            "clCreateBuffer", context, c.c_uint64(0), Size(4 * a.nbytes), None
        )

    def create(self, name: str, *arguments: Any) -> Handle:
        function, status = getattr(self.cl, name), c.c_int()
        function.restype = Handle
        made = Handle(function(*arguments, c.byref(status)))
        check(status.value, name)
        return made

    def find_device(self, wanted: str) -> Handle:
        def listed(function: Callable[..., int], *arguments: Any) -> list[Handle]:
            handles, count = (Handle * 16)(), c.c_uint()
            function(*arguments, len(handles), handles, c.byref(count))
            return [Handle(handle) for handle in handles[: count.value]]

        for platform in listed(self.cl.clGetPlatformIDs):
            for device in listed(self.cl.clGetDeviceIDs, platform, c.c_uint64(ALL_DEVICES)):
                name = c.create_string_buffer(256)
                self.cl.clGetDeviceInfo(device, DEVICE_NAME, Size(len(name)), name, None)
                if name.value.decode() == wanted:
                    return device
        raise CommandError(f"OpenCL has no device named {wanted}")

    def run(self) -> None:
        n, start = Size(len(self.result)), Size(0)
        a, b, result = ((buffer, start, n) for buffer in self.buffers)
        layout, one, zero = (ROW_MAJOR, AS_STORED, AS_STORED), c.c_float(1), c.c_float(0)
        tail = c.byref(self.queue), None, self.scratch
        gemm = self.blast.CLBlastSgemmWithTempBuffer
        check(gemm(*layout, n, n, n, one, *a, *b, zero, *result, *tail), "CLBlastSgemm")
        check(self.cl.clFinish(self.queue), "clFinish")

    def read(self) -> np.ndarray:
        extent = Size(0), Size(self.result.nbytes), Handle(self.result.ctypes.data)
        status = self.cl.clEnqueueReadBuffer(self.queue, self.buffers[2], 1, *extent, 0, None, None)
        check(status, "clEnqueueReadBuffer")
        return self.result
