"""The back end of torch.compile."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._functorch.aot_autograd import aot_module_simplified
from torch._guards import TracingContext

from .._device import precision_code
from .._errors import UsageError
from .._model import Settings
from ._complex import split_complex_tensors
from ._decompose import decompositions_after_autograd
from ._notices import notice
from ._partition import partition
from ._region import Region

_OPTIONS = ("device", "precision", "fp32_nodes")
_GRADIENTS = "gradients are recorded; call the model under torch.no_grad() to run it on Ingot"


def _read_options(options: dict[str, Any]) -> Settings:
    if unknown := [name for name in options if name not in _OPTIONS]:
        raise UsageError(f"Ingot has no option {unknown[0]!r}; it has {', '.join(_OPTIONS)}")
    precision = options.get("precision", "model")
    precision_code(precision)
    names = options.get("fp32_nodes", ())
    names = (names,) if isinstance(names, str) else tuple(names)
    return Settings(options.get("device", "auto"), precision, fp32_nodes=names)


def _settings_for(settings: Settings, device: torch.device) -> Settings:
    """A model stays on the GPU that has its tensors. PyTorch calls AMD's "cuda" too."""
    if settings.device in ("auto", "cuda") and device.type == "cuda" and not torch.version.hip:
        return dataclasses.replace(settings, device=f"cuda:{device.index}")
    return settings


def _needs_gradients(module: fx.GraphModule) -> bool:
    """A result may need none though gradients are on, if the function turns them off itself."""
    examples = (n.meta.get("example_value") for n in module.graph.output_node().all_input_nodes)
    return any(getattr(x, "requires_grad", False) for x in examples)


def _is_pure(module: fx.GraphModule, argument_count: int, metadata: Any) -> bool:
    """Whether the traced graph is the whole function, with nothing for PyTorch to do around it."""
    return (
        len(module.graph.find_nodes(op="placeholder")) == argument_count
        and len(module.graph.output_node().args[0]) == len(metadata.output_info)  # type: ignore[arg-type]
        and not any(x.mutates_data or x.mutates_metadata for x in metadata.input_info)
        and all(
            x.output_type.name == "non_alias" and not x.dynamic_dims for x in metadata.output_info
        )
        and all(
            type(x).__name__ == "PlainTensorMeta"
            for x in (*metadata.subclass_inp_meta, *metadata.subclass_fw_graph_out_meta)
        )
        and not metadata.tokens
        and metadata.grad_enabled_mutation is None
        and not torch._C._is_any_autocast_enabled()
        and not torch.is_grad_enabled()
    )


def _boxed(function: Callable[..., Any]) -> Callable[[list[Any]], Any]:
    def call(arguments: list[Any]) -> Any:
        return function(*arguments)

    call._boxed_call = True  # type: ignore[attr-defined]
    return call


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: dict[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="ingot")` calls.

    The options are `device`, `precision` and `fp32_nodes`, as `ingot.load` takes them. `mode`
    chooses among Inductor's settings, and changes nothing here.
    """
    settings = _read_options(options or {})
    if _needs_gradients(module):
        notice(_GRADIENTS)
        return module.forward
    shortcuts = []

    def for_inference(traced: fx.GraphModule, _: Sequence[Any]) -> Any:
        metadata = TracingContext.get().fw_metadata
        assert metadata
        mutated = {i for i, x in enumerate(metadata.input_info) if x.mutates_data}
        split_complex_tensors(traced)
        divided = partition(
            traced,
            set(metadata.static_input_indices) - mutated,
            lambda part, weights, where: Region(
                part, weights, where, _settings_for(settings, where)
            ),
        )
        if _is_pure(traced, len(example_inputs), metadata):
            shortcuts.append(divided.forward)
        return _boxed(divided.forward)

    def for_training(traced: fx.GraphModule, _: Sequence[Any]) -> Any:
        notice(_GRADIENTS)
        return _boxed(traced.forward)

    compiled = aot_module_simplified(
        module,
        example_inputs,
        for_training,
        lambda traced, _: _boxed(traced.forward),
        decompositions=decompositions_after_autograd(),
        inference_compiler=for_inference,
    )
    return shortcuts[0] if shortcuts else compiled
