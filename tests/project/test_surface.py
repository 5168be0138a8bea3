"""What has been released keeps working, and every public call survives a null argument."""

import ctypes as c
import dataclasses
import re
from pathlib import Path

import c_api
import ingot
import numpy as np
import pytest
import surface
from images import Copier, Image
from support import Net, load, open_device

FUNCTIONS = surface.functions()
# These would go on to use an object of the application's, which the test cannot make up.
TAKE_FOREIGN_OBJECTS = ("_wrap_queue", "_wrap_stream", "_wrap_device", "_features_create")


def assert_still_offered(kinds, offered):
    offered, missing = dict(offered), []
    for line in (Path(__file__).parents[1] / "released.txt").read_text().splitlines():
        subject, _, facts = line.partition(":")
        if subject.split()[0] in kinds:
            lost = set(filter(None, facts.strip().split("; "))) - set(offered.get(subject, ()))
            missing += [(subject, lost)] if lost or subject not in offered else []
    assert missing == []


def test_the_c_interface_has_only_grown():
    assert_still_offered({"call", "callback", "struct", "constant"}, surface.c_facts())


def test_the_flags_and_json_have_only_grown(tmp_path):
    assert_still_offered({"flags", "json"}, surface.command_facts(tmp_path))


def test_the_python_package_has_only_grown():
    assert_still_offered({"python"}, surface.python_facts())


MIRRORED = {"DeviceInfo": "device_info", "Kernel": "kernel_info", "Plan": "plan_info"}
MIRRORED |= {"Memory": "memory_info", "Tuning": "tune_report", "TunedKernel": "tuned_kernel"}
MIRRORED |= {"Difference": "difference", "Finding": "finding", "Verification": "verify_report"}
LENGTHS_OF_LISTS = {"node_count", "source_count", "host_node_count", "kernel_count", "output_count"}


@pytest.mark.parametrize("name", MIRRORED)
def test_python_s_reports_have_the_fields_of_c_s(name):
    declared = " ".join(f"{x};" for x in dict(surface.c_facts())[f"struct ingot_{MIRRORED[name]}"])
    in_c = set(re.findall(r"(\w+)[,;]", declared)) - {"end"}
    in_python = {field.name for field in dataclasses.fields(getattr(ingot, name))}
    assert in_c - in_python <= LENGTHS_OF_LISTS


class Arguments:
    """Something harmless of each type: a live object, default options, or zeroed memory."""

    def __init__(self):
        net, x, device = Net(), np.zeros((1, 4, 2, 2), np.float32), open_device("cpu")
        model = load(net.model(net.Neg(net.input(x))), device)
        runner = model.runner()
        runner.run([x])
        self.objects = {
            "ingot_cancel_token *": ingot.CancelToken(),
            "ingot_model *": model,
            "ingot_device *": device,
            "ingot_program *": model._program,
            "ingot_runner *": runner,
            "ingot_graph *": ingot.Graph(device),
            "ingot_tensor *": x,
            "ingot_device_tensor *": ingot.tensor(x, device),
            "ingot_image *": Image.of(device, "rgba8", np.zeros((1, 2, 2, 4), np.uint8)),
            "ingot_image_copier *": Copier(device),
        }

    def of(self, kind):
        kind = kind.removeprefix("const ")
        if kind in self.objects:
            return c_api.as_argument(self.objects[kind])
        if kind == "ingot_op":
            return c_api.Op()
        if kind.endswith(("_options *", "_conversion *")) or "(*" in kind:
            return None
        return (c.c_uint64 * 512)() if kind.endswith("*") else c.c_uint64()


def is_result_handle(kind):
    return kind.startswith(("ingot_", "struct ")) and kind.endswith("**")


def release(kind, handle):
    """Of the results, only a DLPack tensor has no call for that: an import always lets go of it."""
    if kind.startswith("ingot_"):
        getattr(c_api.LIBRARY, kind.removesuffix(" **") + "_release")(handle)
    else:
        name = "ingot_dlpack_import" + "_legacy" * ("Versioned" not in kind)
        getattr(c_api.LIBRARY, name)(None, handle, None, None)


def call_with_null(name, is_null):
    result, parameters = FUNCTIONS[name]
    source = Arguments()
    arguments = [None if is_null(i) else source.of(kind) for i, (kind, _) in enumerate(parameters)]
    handles = [
        (kind, pointer)
        for (kind, _), pointer in zip(parameters, arguments, strict=True)
        if is_result_handle(kind) and pointer
    ]
    for _, pointer in handles:
        pointer[0] = 0xBAD
    function = getattr(c_api.LIBRARY, name)
    if result == "ingot_packing":
        function.restype = c_api.struct(words=c.c_size_t * 3)
    status = function(*arguments)
    c_api.LIBRARY.ingot_cancel_pop()
    for kind, pointer in handles:
        if status == 0:
            release(kind, c.c_void_p(pointer[0]))
        else:
            assert pointer[0] == 0 or "_of" in name, (
                "a failure leaves null for the caller to release"
            )
    if result == "ingot_status" and status != 0 and arguments[-1]:
        error = c_api.Error.from_buffer(arguments[-1])
        assert (error.status, bool(error.message)) == (status, True)


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if FUNCTIONS[name][0] != "ingot_op"])
def test_null_arguments_are_survived(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pointers = [i for i, (kind, _) in enumerate(FUNCTIONS[name][1]) if "*" in kind]
    call_with_null(name, lambda i: i in pointers)
    if name.endswith(("_release", *TAKE_FOREIGN_OBJECTS)):
        return
    for chosen in pointers:
        call_with_null(name, chosen.__eq__)
