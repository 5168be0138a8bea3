"""The public C API through ctypes. INGOT_BUILD names the folder that holds libingot.so."""

import ctypes as c
import functools
import os
import sys
from pathlib import Path

import ml_dtypes
import numpy as np

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("INGOT_BUILD", ROOT / "build"))

TYPES = [None, np.float32, np.float16, ml_dtypes.bfloat16, np.float64, np.bool_]
TYPES += [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
STATUSES = ["ok", "invalid_argument", "invalid_model", "invalid_input", "unsupported"]
STATUSES += ["limit_exceeded", "io_error", "out_of_memory", "device_unavailable", "device_error"]
STATUSES += ["not_fused"]
NO_FUSION, PARAMETRIC, POISON, NO_SHARED_TILES = 1, 2, 4, 8


class IngotError(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = STATUSES[status]


def struct(**fields):
    return type("Struct", (c.Structure,), {"_fields_": list(fields.items())})


Size, Text, Texts, Shape = c.c_size_t, c.c_char_p, c.POINTER(c.c_char_p), c.POINTER(c.c_int64)
Log = c.CFUNCTYPE(None, c.c_void_p, c.c_int, Text)
Error = struct(status=c.c_int, message=c.c_char * 2044)
Tensor = struct(type=c.c_int, rank=c.c_int, shape=Shape, data=c.c_void_p, bytes=Size)
ValueInfo = struct(name=Text, type=c.c_int, rank=c.c_int, shape=Shape, shape_names=Texts)
LoadOptions = struct(
    size=Size,
    log=c.c_void_p,
    log_context=c.c_void_p,
    checks_all_weights=c.c_bool,
    method=Text,
    data_paths=Texts,
    data_path_count=Size,
)
DeviceOptions = struct(
    size=Size,
    log=c.c_void_p,
    log_context=c.c_void_p,
    threads=c.c_uint32,
    limits=Text,
    cache_folder=Text,
    cache_bytes=c.c_uint64,
)
DeviceInfo = struct(id=Text, name=Text, driver=Text, is_gpu=c.c_bool, has_matrix_units=c.c_bool)
CompileOptions = struct(size=Size, precision=c.c_int, flags=c.c_uint32, schedule_rank=c.c_uint32)
CacheOptions = struct(size=Size, capacity=c.c_uint32)
KernelInfo = struct(
    name=Text,
    schedule=Text,
    node_count=Size,
    node_names=Texts,
    node_ops=Texts,
    is_split_sum=c.c_bool,
    bytes=c.c_uint64,
    flops=c.c_uint64,
    microseconds=c.c_double,
)
PlanInfo = struct(
    dispatches=Size,
    split_sums=Size,
    segments=Size,
    pipelines=Size,
    host_node_count=Size,
    host_nodes=Texts,
    weight_bytes=c.c_uint64,
    io_bytes=c.c_uint64,
    scratch_bytes=c.c_uint64,
    plans=Size,
    state_bytes=c.c_uint64,
    state_copied_bytes=c.c_uint64,
    stored_pipelines=Size,
    tuned_dispatches=Size,
    live_scratch_bytes=c.c_uint64,
)


@functools.cache
def library():
    lib = c.CDLL(str(BUILD / ("libingot.dylib" if sys.platform == "darwin" else "libingot.so")))
    lib.ingot_model_input.restype = lib.ingot_model_output.restype = c.POINTER(ValueInfo)
    lib.ingot_model_state.restype = c.POINTER(ValueInfo)
    lib.ingot_model_method.restype = Text
    lib.ingot_device_describe.restype = c.POINTER(DeviceInfo)
    lib.ingot_runner_plan.restype = c.POINTER(PlanInfo)
    lib.ingot_runner_kernel.restype = c.POINTER(KernelInfo)
    return lib


def call(name, *args):
    error = Error()
    if status := getattr(library(), f"ingot_{name}")(*args, c.byref(error)):
        raise IngotError(status, error.message.decode(errors="replace"))


def listed(name, handle):
    """The structs that an indexed accessor returns before its first null."""
    items = []
    while item := getattr(library(), f"ingot_{name}")(handle, Size(len(items))):
        items.append(item.contents)
    return items


def as_tensor(array):
    shape = (c.c_int64 * array.ndim)(*array.shape)
    return Tensor(TYPES.index(array.dtype.type), array.ndim, shape, array.ctypes.data, array.nbytes)


class Handle:
    kind = handle = None

    def create(self, name, *args):
        handle = c.c_void_p()
        call(name, *args, c.byref(handle))
        self.handle, self.release = handle, getattr(library(), f"ingot_{self.kind}_release")

    def lend(self, struct):
        """For a struct in the handle's memory, which must not be released before it."""
        struct.owner = self
        return struct

    def __del__(self):
        if self.handle:
            self.release(self.handle)


class Device(Handle):
    kind = "device"

    def __init__(self, name, limits=None, threads=0, log=None, cache="", cache_bytes=0):
        options = DeviceOptions(c.sizeof(DeviceOptions), threads=threads)
        options.log, self.log = c.cast(log, c.c_void_p), log
        options.limits = limits and limits.encode()
        options.cache_folder, options.cache_bytes = os.fsencode(cache), cache_bytes
        self.create("device_open", name.encode(), c.byref(options))
        self.info = library().ingot_device_describe(self.handle).contents

    @property
    def cache_counts(self):
        hits, misses = c.c_uint64(), c.c_uint64()
        library().ingot_device_cache_counts(self.handle, c.byref(hits), c.byref(misses))
        return hits.value, misses.value


class Model(Handle):
    """From a path, from bytes, or from an onnx.ModelProto."""

    kind = "model"

    def __init__(self, source, method=None, data=()):
        options = LoadOptions(c.sizeof(LoadOptions), method=method and method.encode())
        options.data_paths = (Text * len(data))(*map(os.fsencode, data))
        options.data_path_count = len(data)
        if isinstance(source, (str, Path)):
            self.create("model_load_file", os.fsencode(source), c.byref(options))
        else:
            self.data = source if isinstance(source, bytes) else source.SerializeToString()
            self.create("model_load_bytes", self.data, Size(len(self.data)), c.byref(options))
        self.inputs = listed("model_input", self.handle)
        self.outputs = listed("model_output", self.handle)
        self.states = listed("model_state", self.handle)

    @property
    def methods(self):
        names = []
        while name := library().ingot_model_method(self.handle, Size(len(names))):
            names.append(name.decode())
        return names


class Program(Handle):
    kind = "program"

    def __init__(self, model, device, f16=False, flags=POISON, schedule_rank=0):
        self.model = model if isinstance(model, Model) else Model(model)
        options = CompileOptions(c.sizeof(CompileOptions), int(f16), flags, schedule_rank)
        self.create("compile", self.model.handle, device.handle, c.byref(options))

    def declare_shapes(self, arrays):
        tensors = (Tensor * len(arrays))(*map(as_tensor, arrays))
        call("program_declare_shapes", self.handle, tensors, Size(len(arrays)))


class Runner(Handle):
    """Inputs are a list in the model's order, or a dictionary by name."""

    kind = "runner"

    def __init__(self, program):
        self.program, self.model = program, program.model
        self.create("runner_create", program.handle)

    def set_inputs(self, inputs):
        for key, value in inputs.items() if isinstance(inputs, dict) else enumerate(inputs):
            index = Size(0 if isinstance(key, str) else key)
            if isinstance(key, str):
                call("model_find_input", self.model.handle, key.encode(), c.byref(index))
            array = np.asarray(value, order="C")
            call("runner_set_input", self.handle, index, c.byref(as_tensor(array)))

    def fetch(self, kind, index):
        tensor = Tensor()
        call(f"runner_get_{kind}", self.handle, Size(index), c.byref(tensor))
        data = c.string_at(tensor.data, tensor.bytes)
        return np.frombuffer(data, TYPES[tensor.type]).reshape(tensor.shape[: tensor.rank])

    def output(self, index):
        return self.fetch("output", index)

    def state(self, index):
        return self.fetch("state", index)

    def set_state(self, index, array):
        call("runner_set_state", self.handle, Size(index), c.byref(as_tensor(array)))

    def link(self, output, source):
        call("runner_link", self.handle, Size(output), Size(source))

    def link_cache(self, capacity=0):
        options, count = CacheOptions(c.sizeof(CacheOptions), capacity), Size()
        call("runner_link_cache", self.handle, c.byref(options), c.byref(count))
        return count.value

    def reset(self):
        call("runner_reset", self.handle)

    def seed(self, seed):
        call("runner_seed", self.handle, c.c_uint64(seed))

    def execute(self, inputs=()):
        """Runs, and leaves the outputs on the device."""
        self.set_inputs(inputs)
        call("runner_run", self.handle)

    def run(self, inputs=()):
        self.execute(inputs)
        return [self.output(i) for i in range(len(self.model.outputs))]

    def prepare(self, inputs=()):
        self.set_inputs(inputs)
        call("runner_prepare", self.handle)
        return self

    def dump(self, folder):
        call("runner_dump", self.handle, os.fsencode(folder))

    @property
    def plan(self):
        return self.lend(library().ingot_runner_plan(self.handle).contents)

    @property
    def kernels(self):
        return [self.lend(kernel) for kernel in listed("runner_kernel", self.handle)]
