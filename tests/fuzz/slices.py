"""Cuts the committed ExecuTorch files into programs and MPS blobs of one operator each.

A fuzzer's change then lands on something that matters, and an input takes a millisecond.
"""

import re
import struct
from pathlib import Path

import flatbuffers
import numpy as np
from pte_support import Blob, flatbuffer, ints

MPS_SCHEMA = Path(__file__).parents[2] / "src" / "formats" / "executorch" / "mps_schema.c"
KERNEL_CALL, DYNAMIC = 1, 1
INT, BOOL, DOUBLE, TENSOR, STRING, INTS, DOUBLES, BOOLS, TENSORS, OPTIONAL_TENSORS = range(2, 12)


class Table:
    """Reads a FlatBuffers table by its slots."""

    def __init__(self, data, position):
        """`position` holds the table's offset."""
        self.data = data
        self.table = flatbuffers.table.Table(
            data, position + struct.unpack_from("<I", data, position)[0]
        )

    def offset(self, slot):
        return self.table.Offset(4 + 2 * slot)

    def number(self, slot, kind=np.int32):
        at = self.offset(slot)
        return np.frombuffer(self.data, kind, 1, self.table.Pos + at)[0] if at else kind(0)

    def numbers(self, slot, kind=np.int32):
        at = self.offset(slot)
        extent = (self.table.VectorLen(at), self.table.Vector(at)) if at else (0, 0)
        return np.frombuffer(self.data, kind, *extent)

    def text(self, slot):
        return self.numbers(slot, np.uint8).tobytes().decode()

    def first_text(self, slot):
        return self.table.String(self.table.Vector(self.offset(slot)))

    def child(self, slot):
        return Table(self.data, self.table.Pos + self.offset(slot))

    def children(self, slot):
        count = len(self.numbers(slot))
        start = count and self.table.Vector(self.offset(slot))
        return [Table(self.data, start + 4 * i) for i in range(count)]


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
