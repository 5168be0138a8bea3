"""Times an embedding lookup and a row-wise index_put on a GPU, beside PyTorch in a CUDA graph.

Both sides keep their tensors on the device, and each time runs from one submission to the end of
its wait. Ingot checks every index and lets the last of repeated rows win; PyTorch lets any win.
"""

import argparse
import dataclasses
import sys
from collections.abc import Iterator

import built  # noqa: F401
import ingot
import numpy as np
import torch
from comparison import Row, print_rows
from peers import median_ms
from torch_peer import captured


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    table: np.ndarray
    rows: np.ndarray
    values: np.ndarray | None = None  # without them it is a lookup
    in_place: bool = False

    def expected(self) -> np.ndarray:
        if self.values is None:
            return self.table[self.rows]
        result = self.table.copy()
        unique, from_end = np.unique(self.rows[::-1], return_index=True)
        result[unique] = self.values[len(self.rows) - 1 - from_end]
        return result


def cases(megabytes: int, width: int, dtype: str) -> Iterator[Case]:
    rng = np.random.default_rng(0)
    count = (megabytes << 20) // (width * np.dtype(dtype).itemsize)
    table = np.resize(rng.random(1_000_003).astype(dtype), (count, width))
    values = -table[: count // 4]
    yield Case("embedding, as many rows as the table", table, rng.integers(0, count, count))
    yield Case("embedding, 8,192 rows", table, rng.integers(0, count, 8192))
    distinct, repeated = rng.permutation(count)[: len(values)], rng.integers(0, count, len(values))
    yield Case("index_put_, in place, distinct rows", table, distinct, values, in_place=True)
    yield Case("index_put_, in place, repeated rows", table, repeated, values, in_place=True)
    yield Case("index_put, copying, distinct rows", table, distinct, values)


def time_ingot(case: Case, device: ingot.Device, runs: int) -> tuple[float, np.ndarray]:
    graph = ingot.Graph(device)
    feeds = [x for x in (case.table, case.rows, case.values) if x is not None]
    table, rows, *values = (graph.input(None, x.shape, x.dtype) for x in feeds)
    graph.output(
        graph.index_put(table, [rows], values[0]) if values else graph.embedding(table, rows)
    )
    runner = graph.compile().runner()
    if case.in_place:
        runner.link(0, 0)
    runner.set_inputs(feeds)
    return median_ms(lambda: runner.run(outputs=()), runs), runner.wait()[0]


def time_torch(case: Case, runs: int) -> float:
    table, rows = torch.from_numpy(case.table).cuda(), torch.from_numpy(case.rows).cuda()
    if case.values is None:
        replay = captured(lambda: torch.nn.functional.embedding(rows, table))
    else:
        values = torch.from_numpy(case.values).cuda()
        put = table.index_put_ if case.in_place else table.index_put
        replay = captured(lambda: put((rows,), values))
    return median_ms(replay, runs)


def compare(case: Case, device: ingot.Device, runs: int) -> Row:
    ms, result = time_ingot(case, device, runs)
    peer_ms = time_torch(case, runs) if torch.cuda.is_available() else float("nan")
    is_right = np.array_equal(result.view(np.uint32), case.expected().view(np.uint32))
    return Row(case.name, ms, peer_ms, is_right)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="vulkan")
    parser.add_argument("--megabytes", type=int, default=1024, help="of the table")
    parser.add_argument("--width", type=int, default=1024, help="elements in a row")
    parser.add_argument("--dtype", default="float32", choices=["float32", "float16"])
    parser.add_argument("--runs", type=int, default=50)
    options = parser.parse_args()
    device = ingot.Device(options.device, cache=False)
    chosen = cases(options.megabytes, options.width, options.dtype)
    title = f"{device.info.name}: {options.megabytes} MiB of {options.dtype} rows"
    return print_rows(title, (compare(case, device, options.runs) for case in chosen))


if __name__ == "__main__":
    sys.exit(main())
