"""Runs every test that the onnx package installs in ONNX Runtime, alone and with Ingot's provider.

The run fails if the provider fails a test that ONNX Runtime passes alone, unless
conformance_failures.py lists it.
"""

import argparse
import collections
import json
import re
import sys

import numpy as np
import onnx
import onnxruntime
from conformance import DATA, SUITES
from conformance_failures import EXPECTED_FAILURES
from onnx import numpy_helper
from ort_provider import ingot, open_session, placement

READERS = {
    "tensor_type": (onnx.TensorProto, numpy_helper.to_array),
    "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
    "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
}


def find_cases():
    for suite in SUITES:
        for path in sorted((DATA / suite).glob("*/model.onnx")):
            yield f"{suite}/{path.parent.name}".removeprefix("node/"), path


def read_values(folder, kind, declared):
    for i, value in enumerate(declared):
        message, convert = READERS[value.type.WhichOneof("value")]
        yield convert(message.FromString((folder / f"{kind}_{i}.pb").read_bytes()))


def assert_matches(actual, expected, settings):
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_matches(*pair, settings)
    elif expected is None or expected.dtype == object:
        np.testing.assert_array_equal(actual, expected)
    else:
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        tolerances = settings.get("rtol", 1e-3), settings.get("atol", 1e-7)
        np.testing.assert_allclose(actual, expected, *tolerances)


def check_case(session, path):
    graph, settings = onnx.load(path).graph, path.with_name("data.json")
    settings = json.loads(settings.read_text()) if settings.exists() else {}
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in constants]
    for folder in sorted(path.parent.glob("test_data_set_*")):
        feeds = dict(
            zip((x.name for x in inputs), read_values(folder, "input", inputs), strict=True)
        )
        expected = list(read_values(folder, "output", graph.output))
        assert_matches(session.run(None, feeds), expected, settings)


def attempt(open_it, path):
    """Gives the session, or else why the test fails."""
    try:
        check_case(session := open_it(path), path)
    except Exception as error:  # ONNX Runtime's have no base of their own
        return None, " ".join(str(error).split())[:300] or "the shape or the type is wrong"
    return session, ""


def open_alone(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options)


def run_suite(cases, **options):
    """Counts the outcomes, and lists the failures that are not expected."""
    counts, problems = collections.Counter(), []
    for name, path in cases:
        alone, _ = attempt(open_alone, path)
        session, failure = attempt(lambda x: open_session(x, optimise=True, **options), path)
        counts["tests"] += 1
        counts["pass alone"] += alone is not None
        counts["pass with the provider"] += session is not None
        counts["of those, wholly in Ingot"] += session is not None and not placement(session)[1]
        if alone and failure:
            counts["pass only alone"] += 1
            problems += [f"{name} fails: {failure}"] * (name not in EXPECTED_FAILURES)
    return counts, problems


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="(default: %(default)s)")
    parser.add_argument("--resident", action="store_true", help="keep tensors on that GPU")
    parser.add_argument("--only", default="", metavar="PATTERN", help="tests whose names match")
    arguments = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    options = {"device": arguments.device}
    if arguments.resident:
        options = {"device_id": ingot.ort.device_id(arguments.device)}
    cases = [case for case in find_cases() if re.search(arguments.only, case[0])]
    counts, problems = run_suite(cases, **options)
    print(*problems, *(f"{count:5} {label}" for label, count in counts.items()), sep="\n")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
