"""Sessions of the stock ONNX Runtime with Ingot's provider, and which nodes the provider took."""

import checkout  # noqa: F401
import ingot
import ingot.ort
import onnx
import onnxruntime
import pytest
from ingot.ort import PROVIDER


def require_provider():
    try:
        ingot.ort.library_path()
    except ingot.UnsupportedError as error:
        pytest.skip(str(error))


def recording_options(options=None):
    options = options or onnxruntime.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    return options


def open_session(model, *, optimise=False, **provider_options):
    """It raises where ONNX Runtime would move to its own CPU provider."""
    ingot.ort.register()
    options = recording_options()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    providers = [(PROVIDER, provider_options)]
    return onnxruntime.InferenceSession(source, options, providers, enable_fallback=False)


def placement(session):
    """The operators of each group that Ingot runs, and those that are left to ONNX Runtime."""
    groups, left = [], []
    for part in session.get_provider_graph_assignment_info():
        operators = sorted(node.op_type for node in part.get_nodes())
        if part.ep_name == PROVIDER:
            groups.append(operators)
        else:
            left += operators
    return groups, sorted(left)
