"""Writes and reads the page of ONNX operators. What is supported comes from asking the library."""

import collections
import re
from typing import NamedTuple

import checkout  # noqa: F401
import ingot
import onnx
from checkout import ROOT
from conformance_failures import EXPECTED_FAILURES
from onnx import defs, helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema
from support import read

PAGE = ROOT / "docs" / "reference" / "onnx-operators.md"


class Run(NamedTuple):
    device: str
    name: str
    outcomes: dict
    totals: list


def load_status(name, opset, domain="", inputs=1, outputs=1, attributes=()):
    """Of a model with one such node: "ok", "unsupported", or another refusal's message."""
    results = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(name, ["x"] * inputs, results, domain=domain)
    node.attribute.extend(helper.make_attribute(key, 0) for key in attributes)
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [3])
    graph = helper.make_graph([node], "one", [x], map(helper.make_empty_tensor_value_info, results))
    try:
        read(helper.make_model(graph, opset_imports=[helper.make_opsetid(domain, opset)]))
    except ingot.Error as error:
        return "unsupported" if isinstance(error, ingot.UnsupportedError) else str(error)
    return "ok"


def standard_schemas():
    return [schema for schema in defs.get_all_schemas_with_history() if not schema.domain]


def standard_operators():
    """From each name to the versions of it that are supported."""
    versions = collections.defaultdict(list)
    for schema in standard_schemas():
        is_supported = load_status(schema.name, schema.since_version) != "unsupported"
        versions[schema.name] += [schema.since_version] * is_supported
    return {name: sorted(versions[name]) for name in sorted(versions, key=str.lower)}


def runtime_operators(domain):
    """Those that ONNX Runtime knows, the specification does not, and Ingot supports."""
    names = {schema.name for schema in get_all_operator_schema() if schema.domain == domain}
    names -= set() if domain else {schema.name for schema in standard_schemas()}
    return sorted(name for name in names if load_status(name, 1, domain) != "unsupported")


def ml_operators():
    schemas = [x for x in defs.get_all_schemas_with_history() if x.domain == defs.ONNX_ML_DOMAIN]
    return sorted(
        {x.name for x in schemas if load_status(x.name, x.since_version, x.domain) != "unsupported"}
    )


def listed_operators():
    """From each name in the page's table to its versions."""
    rows = re.findall(r"^\| (\w+) \| (\d+(?:, \d+)*) \|", PAGE.read_text(), re.MULTILINE)
    return {name: [int(number) for number in versions.split(", ")] for name, versions in rows}


def table(heading, rows):
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join("| " + " | ".join(map(str, cells)) + " |" for cells in lines)


def operator_row(name, versions, runs):
    cases = [case for case in runs[0].outcomes if name in case.operators]
    passes = [sum(not run.outcomes[case].failure for case in cases) for run in runs]
    return [name, ", ".join(map(str, versions)), len(cases), *passes]


def device_row(run):
    (passed, total, on_host), (others_passed, others, _) = run.totals
    counts = f"{passed:,} of {total:,}", on_host, f"{others_passed} of {others}"
    return [f"`{run.device}`", run.name, *counts]


def failure_rows():
    names = collections.defaultdict(list)
    for name, reason in EXPECTED_FAILURES.items():
        names[reason].append(f"`{name}`")
    return [[", ".join(tests), reason] for reason, tests in names.items()]


def page(runs):
    operators = standard_operators()
    rows = [operator_row(name, versions, runs) for name, versions in operators.items() if versions]
    totals = ["Device", "Name", "Node tests passed", "That use the host", "Other models passed"]
    sections = [
        "# ONNX operators",
        f"`make conformance` writes this page from the tests of `onnx` {onnx.__version__}."
        " [onnx.md](onnx.md#conformance) says\nwhich of them run.",
        table(totals, map(device_row, runs)),
        "## Expected failures",
        table(["Tests", "Reason"], failure_rows()),
        "## The default domain",
        "The opsets are those in which the operator changed. A test counts for each operator that"
        " it uses.",
        table(["Operator", "Opsets", "Tests", *(f"Pass on `{run.device}`" for run in runs)], rows),
        "Refused: " + ", ".join(name for name in operators if not operators[name]) + ".",
        "Not in the specification, but written by old exporters or by ONNX Runtime: "
        + ", ".join(runtime_operators(""))
        + ".",
        "## ai.onnx.ml",
        ", ".join(ml_operators()) + ".",
        "## com.microsoft",
        ", ".join(runtime_operators("com.microsoft")) + ".",
    ]
    return "\n\n".join(sections) + "\n"
