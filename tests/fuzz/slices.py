"""Cuts the tests' ExecuTorch and TFLite files into programs and blobs of one operator each.

A fuzzer's change then lands on something that matters, and an input takes a millisecond.
"""

import re
from pathlib import Path

import numpy as np
import xnnpack_support as xnn
from pte_support import Blob, Table, flatbuffer, ints, xnnpack_graphs

MPS_SCHEMA = Path(__file__).parents[2] / "src" / "formats" / "executorch" / "mps_schema.c"
KERNEL_CALL, DYNAMIC = 1, 1
INT, BOOL, DOUBLE, TENSOR, STRING, INTS, DOUBLES, BOOLS, TENSORS, OPTIONAL_TENSORS = range(2, 12)


class Call:
    """One instruction of a method, with copies of the values that it needs."""

    def __init__(self, source, arguments):
        self.source, self.values, self.numbers, self.tensors = source, [], {-1: -1}, []
        self.arguments = self.renumber_all(arguments)

    def renumber_all(self, indices):
        for index in indices:
            if index not in self.numbers:
                value = self.copy(self.source[index])
                self.numbers[index] = len(self.values)
                self.values.append(value)
        return ints(*(self.numbers[index] for index in indices))

    def copy(self, value):
        tag, table = value.number(0, np.uint8), value.child(1)
        if tag == TENSOR:
            self.tensors.append(len(self.values))
            order, dynamism = table.numbers(3, np.uint8), table.number(8, np.int8)
            return tag, {0: table.number(0, np.int8), 2: table.numbers(2), 3: order, 8: dynamism}
        readers = {
            INT: lambda: table.number(0, np.int64),
            BOOL: lambda: table.number(0, np.uint8),
            DOUBLE: lambda: table.number(0, np.float64),
            STRING: lambda: table.text(0),
            INTS: lambda: self.renumber_all(table.numbers(0, np.int64)).astype(np.int64),
            DOUBLES: lambda: table.numbers(0, np.float64),
            BOOLS: lambda: table.numbers(0, np.uint8),
            TENSORS: lambda: self.renumber_all(table.numbers(0)),
            OPTIONAL_TENSORS: lambda: self.renumber_all(table.numbers(0)),
        }
        return tag, (readers[tag](),) if tag in readers else ()

    def program(self, operator):
        tag, fields = self.values[self.arguments[-1]]
        outputs = fields[0] if tag == TENSORS else self.arguments[-1:]
        inputs = ints(*(number for number in self.tensors if number not in outputs))
        # Results of any shape, so that a change to an operand gets past the lowering.
        for number in set(self.tensors).intersection(outputs):
            self.values[number][1][8] = np.int8(DYNAMIC)
        instruction = np.uint8(KERNEL_CALL), (0, self.arguments)
        plan = {0: "forward", 2: self.values, 3: inputs, 4: outputs, 5: [{2: [instruction]}]}
        return flatbuffer((0, [plan | {6: [operator]}]), b"ET12")


def calls_of(program):
    """Yields each kernel call's operator, and a program of that call alone."""
    for plan in Table(program, 0).children(1):
        values, operators = plan.children(2), [(x.text(0), x.text(1)) for x in plan.children(6)]
        for instruction in plan.children(5)[0].children(2):
            if instruction.number(0, np.uint8) == KERNEL_CALL:
                call = instruction.child(1)
                operator = operators[call.number(0)]
                yield operator, Call(values, call.numbers(1)).program(operator)


def mps_fields():
    """For each tag, the letter of each slot, from the reader's own table (see mps.h)."""
    source = MPS_SCHEMA.read_text()
    for macro, text in re.findall(r'#define (\w+) (".*")', source):
        source = source.replace(macro, text)
    return [None] + [
        {
            int(digit, 16): field[0]
            for field in row.split()
            for digit in field[1:]
            if field[0] != "m"
        }
        for row in re.findall(r'\] = \{"\w+", "(.*)"\}', source)
    ]


def one_node_blob(node, letters, values):
    blob, table, fields, outputs = Blob(), node.child(1), {}, []

    def renumber(index, is_output):
        if index < 0:
            return index
        kind = Blob.TYPES[values[index].number(0, np.int16)]
        made = blob.value(values[index].numbers(2), kind)
        (outputs if is_output else blob.inputs).append(made)
        return made

    numbers = {"i": np.int32, "p": np.int32, "l": np.int64, "f": np.float32, "b": np.uint8}
    for slot, letter in letters.items():
        if letter in "to":
            fields[slot] = renumber(table.number(slot), letter == "o")
        elif letter in "TO":
            fields[slot] = ints(*(renumber(index, letter == "O") for index in table.numbers(slot)))
        elif letter in numbers:
            fields[slot] = table.number(slot, numbers[letter])
        else:
            fields[slot] = table.text(slot) if letter == "s" else table.numbers(slot)
    bounds = [tuple(node.child(2).number(i, np.float32) for i in (0, 1))] if node.offset(2) else []
    blob.nodes.append((node.number(0, np.uint8), fields, *bounds))
    return blob.file(*outputs)


def nodes_of(blobs):
    """Yields each node's tag, and a blob of that node alone."""
    fields = mps_fields()
    for graph in (Table(blob, 24) for blob in blobs):
        values = graph.children(2)
        for node in graph.children(1):
            tag = node.number(0, np.uint8)
            yield tag, one_node_blob(node, fields[tag], values)


# For XNNPACK's kinds of node that have more than an input and a result: the slots of the inputs,
# that of the result, and those of any lists.
XNNPACK_SLOTS = {
    **dict.fromkeys((1, 8, 12, 15, 16, 26, 31, 37), ((0, 1), 2, ())),
    **dict.fromkeys((7, 13, 39), ((15, 16, 17), 18, ())),
    **dict.fromkeys((32, 33, 34, 38), ((1, 2, 3, 4, 7), 5, ())),
    **dict.fromkeys((11, 14), ((10,), 11, ())),
    **dict.fromkeys((5, 20), ((2,), 3, (1,))),
    **dict.fromkeys((25, 29), ((1,), 2, ())),
    2: ((0, 1, 2), 3, ()),
    9: ((2,), 3, ()),
    10: ((3,), 4, (0, 1)),
    35: ((3,), 4, (1, 2)),
}


def copy_xnnpack_value(graph, value, is_result):
    """Weights and scales are made up, and all else becomes an argument."""
    table, quantization = value.child(1), None
    if value.number(0, np.uint8) == 2:
        scheme, parameters = table.number(1, np.uint8), table.child(2)
        table, numbers = table.child(0), {slot: parameters.number(slot) for slot in range(3)}
        if scheme in (xnn.PER_CHANNEL, xnn.PER_BLOCK):
            scales = graph.data(np.full(max(table.numbers(2)), 0.1, np.float32))
            numbers |= {0: np.float32([]), 2 if scheme == xnn.PER_CHANNEL else 4: scales}
        quantization = scheme, numbers
    kind = int(table.number(0, np.int16))
    dtype = {xnn.FP16: "f2", xnn.QINT8: "i1", xnn.QCINT8: "i1", xnn.QCINT4: "u1", xnn.QBINT4: "u1"}
    like = np.ones(table.numbers(2), dtype.get(kind, "f4"))
    add = graph.output if is_result else graph.constant if table.number(3) else graph.input
    return add(like, kind, quantization)


def xnnpack_nodes_of(program):
    """Yields each node's tag with its values' types, and a program of that node alone."""
    for source in xnnpack_graphs(program):
        values = source.children(2)
        for node in source.children(1):
            tag, table, graph = node.number(0, np.uint8), node.child(1), xnn.XnnGraph()
            inputs, result, lists = XNNPACK_SLOTS.get(tag, ((0,), 1, ()))
            fields = [table.number(slot) for slot in range(max(result + 1, *inputs) + 1)]
            for slot in lists:
                fields[slot] = table.numbers(slot)
            for slot in *inputs, result:
                if fields[slot] != xnn.OMITTED:
                    fields[slot] = copy_xnnpack_value(graph, values[fields[slot]], slot == result)
            graph.arguments[-1][1][8] = np.int8(DYNAMIC)
            bounds = node.offset(3) and [node.child(3).number(i, np.float32) for i in (0, 1)]
            graph.node(tag, *fields, bounds=bounds)
            kinds = tuple(
                x[0][0] if is_quantised == 2 else x[0] for is_quantised, x in graph.values
            )
            yield (tag, kinds), graph.program()


def tflite_operators_of(file):
    """Tensors and buffers keep their numbers, so those that are not used are emptied."""
    root = file.table()
    main, *others = root[2]
    for operator in main[3]:
        used = {*operator[1], *operator[2]} - {-1}
        used |= {main[0][i][4][5][0] for i in used if 5 in main[0][i].get(4, {})}  # blocks' scales
        tensors = [
            t if i in used else {} for i, t in enumerate(main[0][: max(used, default=0) + 1])
        ]
        buffers = {t.get(2) for graph in [{0: tensors}, *others] for t in graph[0]}
        given = [i for i in set(operator[1]) - {-1} if not {2, 5} & tensors[i].keys()]
        graph = {0: tensors, 1: ints(*given), 2: operator[2], 3: [operator]}
        kept = [buffer if i in buffers else {} for i, buffer in enumerate(root[4])]
        yield flatbuffer(root | {2: [graph, *others], 4: kept}, b"TFL3")
