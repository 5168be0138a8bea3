"""ONNX Runtime's interface in the package: each script runs on both modules, which must agree."""

import logging
import queue

import cuda_stand_in
import ingot
import numpy as np
import onnxruntime
import pytest
from support import Net, assert_agrees, normal, refusal

X, W = normal(3, 8), normal(8, 8)
CPU = ["CPUExecutionProvider"]
TESTS_PER_DEVICE = {"vulkan": 1, "opencl": 1, "metal": 1, "cuda": 2}


def layer():
    net = Net()
    product = net.MatMul(net.input(X, ["rows", 8]), W)
    return net.model(net.Tanh(product), net.ArgMax(product, axis=1)).SerializeToString()


Y, BEST = "tanh1_0", "argmax2_0"


def on_both(script):
    actual, expected = (
        script(ort, ort.InferenceSession(layer(), providers=CPU)) for ort in (ingot, onnxruntime)
    )
    for ours, theirs in zip(actual, expected, strict=True):
        if isinstance(theirs, np.ndarray):
            assert_agrees(ours, theirs)
        else:
            assert ours == theirs


def describe(value):
    sizes = value.shape(), value.tensor_size_in_bytes()
    return sizes, value.data_type(), value.element_type(), value.device_name(), value.is_tensor()


def test_ort_values():
    def script(ort, session):
        x = X.copy()
        value = ort.OrtValue.ortvalue_from_numpy(x)
        yield value.data_ptr() == x.ctypes.data
        value.update_inplace(-X)
        results = session.run_with_ort_values(None, {"x0": value})
        yield from map(describe, [*results, ort.OrtValue.ortvalue_from_shape_and_type([2], 10)])
        yield from (x, *(result.numpy() for result in results), *session.run([Y], {"x0": value}))

    on_both(lambda *given: list(script(*given)))


def test_a_binding_with_arrays_addresses_and_values():
    def script(ort, session):
        binding, x, y = session.io_binding(), X.copy(), np.zeros_like(X)
        binding.bind_input("x0", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_output(BEST)
        binding.bind_output(Y, "cpu", 0, 1, y.shape, y.ctypes.data)
        for _ in range(2):
            binding.synchronize_inputs()
            session.run_with_iobinding(binding, ort.RunOptions())
            binding.synchronize_outputs()
            yield from (y.copy(), *binding.copy_outputs_to_cpu())
            x *= -2
        binding.clear_binding_inputs()
        binding.clear_binding_outputs()
        target = ort.OrtValue.ortvalue_from_shape_and_type([8, 8], np.float32)
        binding.bind_cpu_input("x0", W)
        binding.bind_ortvalue_output(Y, target)
        session.run_with_iobinding(binding)
        yield from (target.numpy(), *map(describe, binding.get_outputs()))

    on_both(lambda *given: list(script(*given)))


def test_bound_tensors_stay_on_the_device(device_id):
    session, expected = ingot.InferenceSession(layer(), device=device_id), X
    value, binding = ingot.OrtValue.ortvalue_from_numpy(X, device_id), session.io_binding()
    for _ in range(3):
        binding.bind_ortvalue_input("x0", value)
        binding.bind_output(Y, "cuda")
        binding.bind_output(BEST, "cpu")
        session.run_with_iobinding(binding)
        (value, best), product = binding.get_outputs(), expected @ W
        expected = np.tanh(product)
        assert value.value.device is session.model.device and best.device_name() == "cpu"
    assert_agrees(value.numpy(), expected)
    assert_agrees(best.numpy(), product.argmax(1)[:, None])


def test_cuda_addresses_can_be_bound(monkeypatch):
    if not cuda_stand_in.IS_REAL:
        cuda_stand_in.plug_in(monkeypatch)
    session = ingot.InferenceSession(
        layer(), providers=[("CUDAExecutionProvider", {"device_id": 0})]
    )
    assert session.get_provider_options() == {"CUDAExecutionProvider": {"device_id": "0"}}
    x, y = (ingot.OrtValue.ortvalue_from_numpy(X, "cuda", 0) for _ in range(2))
    binding = session.io_binding()
    binding.bind_input("x0", "cuda", 0, np.float32, X.shape, x.data_ptr())
    binding.bind_output(Y, "cuda", 0, np.float32, X.shape, y.data_ptr())
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    assert_agrees(y.numpy(), np.tanh(X @ W))


def test_a_binding_s_mistakes_are_named():
    session = ingot.InferenceSession(layer(), providers=CPU)
    binding, small = session.io_binding(), ingot.OrtValue.ortvalue_from_numpy(X[:1].copy())
    assert "no input 'x'" in refusal(ingot.InputError, binding.bind_cpu_input, "x", X)
    assert "no output is bound" in refusal(ingot.UsageError, session.run_with_iobinding, binding)
    assert "null" in refusal(ingot.UsageError, binding.bind_input, "x0", "cpu", 0, 1, [3, 8], 0)
    binding.bind_ortvalue_output(Y, small)
    assert "'x0' is missing" in refusal(ingot.InputError, session.run_with_iobinding, binding)
    binding.bind_cpu_input("x0", X)
    message = refusal(ingot.InputError, session.run_with_iobinding, binding)
    assert "is float32[3, 8], but the OrtValue is float32[1, 8]" in message
    np.testing.assert_array_equal(small.numpy(), X[:1])
    assert "until a run succeeds" in refusal(ingot.UsageError, binding.get_outputs)
    with pytest.raises(TypeError, match=r"not onnxruntime\."):
        binding.bind_ortvalue_input("x0", onnxruntime.OrtValue.ortvalue_from_numpy(X))


def test_run_async_reports_results_and_failures():
    session, answers = ingot.InferenceSession(layer(), providers=CPU), queue.Queue()
    session.run_async([Y], {"x0": X}, lambda *given: answers.put(given), "first")
    (y,), *rest = answers.get(timeout=60)
    assert_agrees(y, np.tanh(X @ W))
    assert rest == ["first", ""]
    session.run_async([Y], {}, lambda *given: answers.put(given), "second")
    assert answers.get(timeout=60) == ([], "second", "input 'x0' is missing")


def test_settings_read_as_onnx_runtime_s_do():
    def script(ort, session):
        options, run_options = ort.SessionOptions(), ort.RunOptions()
        options.add_session_config_entry("session.disable_prepacking", "1")
        options.add_free_dimension_override_by_name("rows", 3)
        run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        yield options.get_session_config_entry("session.disable_prepacking")
        yield run_options.get_run_config_entry("memory.enable_memory_arena_shrinkage")
        yield options.enable_cpu_mem_arena, options.enable_profiling, int(options.execution_order)
        ort.disable_telemetry_events()
        session.disable_fallback()
        session.set_providers(CPU)
        yield session.get_provider_options(), session.get_overridable_initializers()
        yield session.get_session_options().intra_op_num_threads, session._model_path
        yield CPU[0] in ort.get_all_providers()

    on_both(lambda *given: list(script(*given)))


def test_the_provider_s_options_are_those_that_it_has_in_onnx_runtime():
    options = {"device": "cpu", "precision": "f16", "threads": "1", "seed": 3}
    session = ingot.InferenceSession(layer(), providers=[("IngotExecutionProvider", options)])
    own = ingot.load(layer(), ingot.Device("cpu", threads=1), precision="f16")
    assert session.model.device is own.device
    np.testing.assert_array_equal(session.run([Y], {"x0": X})[0], own(X)[0])
    session.set_providers(["IngotExecutionProvider"], [{"device": "vulkan", "precision": "model"}])
    assert session.get_providers() == ["VulkanExecutionProvider"]
    assert_agrees(session.run([Y], {"x0": X})[0], np.tanh(X @ W))
    for bad, words in (
        ({"precison": "f16"}, "no option 'precison'"),
        ({"device_id": 99}, "device_id 99"),
    ):
        providers = [("IngotExecutionProvider", bad)]
        assert words in refusal(ingot.UsageError, session.set_providers, providers)
    assert session.get_providers() == ["VulkanExecutionProvider"]


def test_the_severity_sets_the_logger_s_level(caplog):
    with caplog.at_level(logging.DEBUG, "ingot"):
        ingot.set_default_logger_severity(3)
        ingot.load(layer(), "cpu")
        assert caplog.messages == []
        ingot.set_default_logger_severity(0)
        ingot.load(layer(), "cpu")
        assert caplog.messages
