"""The ONNX suite: all of it on the CPU device, and a sample on the others.

`make conformance` runs all of it on every device.
"""

import random

import conformance
import ingot
import onnx_manual
import pytest
from conformance import Outcome
from conformance_failures import EXPECTED_FAILURES
from support import FULL

CASES = list(conformance.find_cases())
SAMPLE = random.Random(0).sample(CASES, 120 if FULL else 12)


def marked(cases):
    for case in cases:
        reason = EXPECTED_FAILURES.get(case.name)
        errors = AssertionError, ingot.Error
        marks = [pytest.mark.xfail(reason=reason, raises=errors, strict=True)] if reason else []
        yield pytest.param(case, id=case.name, marks=marks)


@pytest.mark.parametrize("case", list(marked(CASES)))
def test_on_the_cpu(cpu, case):
    conformance.check_case(cpu, case)


@pytest.mark.parametrize("case", list(marked(SAMPLE)))
def test_a_sample_on_each_gpu_target(gpu, case):
    conformance.check_case(gpu, case)


def test_the_expected_failures_are_tests_that_run():
    assert set(EXPECTED_FAILURES) <= {case.name for case in CASES}


def test_the_list_of_failures_can_only_shrink():
    listed = next(case for case in CASES if case.name in EXPECTED_FAILURES)
    unlisted = next(case for case in CASES if case.name not in EXPECTED_FAILURES)
    assert not list(conformance.find_problems({listed: Outcome("wrong"), unlisted: Outcome()}))
    for outcomes in (
        {listed: Outcome()},
        {listed: Outcome("died", has_crashed=True)},
        {unlisted: Outcome("wrong")},
    ):
        assert len(list(conformance.find_problems(outcomes))) == 1


def test_the_manual_lists_what_the_library_supports():
    supported = {name: x for name, x in onnx_manual.standard_operators().items() if x}
    assert onnx_manual.listed_operators() == supported
    assert ", ".join(onnx_manual.ml_operators()) in onnx_manual.PAGE.read_text()
    assert ", ".join(onnx_manual.runtime_operators("com.microsoft")) in onnx_manual.PAGE.read_text()


def test_every_version_takes_all_that_its_schema_allows():
    listed = onnx_manual.listed_operators()
    for schema in onnx_manual.standard_schemas():
        sizes = len(schema.inputs), len(schema.outputs), schema.attributes
        status = onnx_manual.load_status(schema.name, schema.since_version, "", *sizes)
        assert status == ("ok" if schema.name in listed else "unsupported"), schema.since_version
