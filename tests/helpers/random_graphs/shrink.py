"""Makes a failing case smaller, for as long as it keeps failing."""

import dataclasses

from onnx import helper

from .graph import describe
from .values import extent_of, is_dynamic


def results_by_name(case):
    """What ONNX Runtime gives for each node, as an array for each run."""
    names = [name for node in case.model.graph.node for name in node.output]
    runs = case.pruned(outputs=[helper.make_empty_tensor_value_info(x) for x in names]).expected()
    return dict(zip(names, zip(*runs, strict=True), strict=True))


def port(name, arrays):
    shape = map(extent_of, zip(*(x.shape for x in arrays), strict=True))
    return describe(name, arrays[0].dtype, [None if is_dynamic(n) else n for n in shape])


def smaller_cases(case):
    """Those that could lose the most come first."""
    graph, results = case.model.graph, results_by_name(case)
    outputs = [x.name for x in graph.output]
    for name in results:
        if name in case.sound and [name] != outputs:
            yield case.pruned(outputs=[port(name, results[name])])
    for dropped in outputs if len(outputs) > 2 else []:
        yield case.pruned(outputs=[x for x in graph.output if x.name != dropped])
    for node in reversed(graph.node):
        if not set(node.output).intersection(outputs):
            feeds = [
                feeds | {name: results[name][run] for name in node.output}
                for run, feeds in enumerate(case.feeds)
            ]
            inputs = [port(name, results[name]) for name in node.output]
            yield dataclasses.replace(case, feeds=feeds).pruned(inputs)
    for feeds in case.feeds if len(case.feeds) > 1 else []:
        yield dataclasses.replace(case, feeds=[feeds])
    for option in "flags", "schedule_rank":
        if getattr(case, option):
            yield dataclasses.replace(case, **{option: 0})


def shrink(case, fails):
    while smaller := next(filter(fails, smaller_cases(case)), None):
        case = smaller
    return case
