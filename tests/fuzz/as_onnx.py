"""Writes the nodes of a package as an ONNX model, whatever they were read from.

Ingot finds an operator by its domain and name alone. So this brings the lowerings of ATen, MPS and
graph.h within reach of the mutator that knows ONNX's fields.
"""

import checkout  # noqa: F401
import numpy as np
from ingot._arrays import dtype_of
from onnx import helper, numpy_helper
from package_support import HEADER
from slices import Table

OMITTED = 2**32 - 1
INT, INTS, FLOAT, FLOATS, STRING = range(1, 6)


def attribute_of(table):
    kind, ints = table.number(1, np.uint8), table.numbers(2, np.int64).tolist()
    floats = table.numbers(3, np.float64).tolist()
    if kind == STRING:
        return helper.make_attribute(table.text(0), table.first_text(4))
    if kind in (INTS, FLOATS):
        listed = helper.AttributeProto.INTS if kind == INTS else helper.AttributeProto.FLOATS
        return helper.make_attribute(table.text(0), ints + floats, attr_type=listed)
    return helper.make_attribute(table.text(0), (ints + floats)[0])


def as_onnx(package):
    """None if it has a state, a subgraph, or a tensor that is packed or is an attribute."""
    model, weights = Table(package, 0).child(1), package[HEADER.unpack_from(package)[5] :]
    graph, operators, constants = model.child(5), model.children(3), model.children(4)
    kinds = [a.number(1, np.uint8) for node in graph.children(1) for a in node.children(4)]
    is_packed = any(x.number(3, np.uint8) or x.number(4, np.uint8) for x in constants)
    if model.children(2) or is_packed or max(kinds, default=0) > STRING:
        return None
    names, nodes = {OMITTED: ""}, []

    def define():
        names[len(names) - 1] = name = f"v{len(names)}"
        return name

    def constant(table):
        shape, kind = table.numbers(1, np.int64), dtype_of(int(table.number(0, np.uint8)))
        array = np.frombuffer(weights, kind, np.prod(shape), table.number(2, np.int64))
        return numpy_helper.from_array(array.reshape(shape), define())

    def declared(table):
        kind = helper.np_dtype_to_tensor_dtype(dtype_of(int(table.number(1, np.uint8))))
        shape = [None if n < 0 else int(n) for n in table.numbers(3, np.int64)]
        return helper.make_tensor_value_info(define(), kind, shape)

    initializers = [constant(table) for table in constants]
    inputs = [declared(table) for table in model.children(0)]
    for node in graph.children(1):
        operator = operators[node.number(1)]
        operands = [names[number] for number in node.numbers(2, np.uint32)]
        results = [define() if is_used else "" for is_used in node.numbers(3, np.uint8)]
        nodes.append(helper.make_node(operator.text(1), operands, results, domain=operator.text(0)))
        # A declared shape would refuse nearly every change to an operand.
        kept = [x for x in node.children(4) if x.text(0) != "shape" or not operator.text(0)]
        nodes[-1].attribute.extend(map(attribute_of, kept))
    outputs = [helper.make_empty_tensor_value_info(names[x]) for x in graph.numbers(2, np.uint32)]
    versions = {x.text(0): int(x.number(2, np.int64)) for x in operators}
    return helper.make_model(
        helper.make_graph(nodes, "", inputs, outputs, initializers),
        opset_imports=[helper.make_opsetid(*pair) for pair in versions.items()],
    )
