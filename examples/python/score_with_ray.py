"""Scores a data set in bulk on Ray Data. The model is pickled, weights and all, to each worker.

Each .npy file holds rows of the model's input. The result is Parquet, with each row's file, its
number there and its scores.

pip install "ray[data]"
python score_with_ray.py model.onnx inputs/ scores/ --workers 2
"""

import argparse
import contextlib
import os
import site
import tempfile
from collections.abc import Iterator
from pathlib import Path

import ingot
import numpy as np


class Scorer:
    def __init__(self, model: ingot.Model, batch: int) -> None:
        self.model, self.batch = model, batch

    def score(self, rows: np.ndarray) -> np.ndarray:
        """A model with a fixed batch size gets full batches, the last one padded."""
        size = (self.model.inputs[0].shape or (None,))[0]
        if not isinstance(size, int):
            return self.model.run([rows])[0]
        padded = np.resize(rows, (-(-len(rows) // size) * size, *rows.shape[1:]))
        batches = np.split(padded, len(padded) // size)
        return np.concatenate([self.model.run([batch])[0] for batch in batches])[: len(rows)]

    def __call__(self, files: dict[str, np.ndarray]) -> Iterator[dict[str, np.ndarray]]:
        """A worker reads its own files, a batch at a time, so that only scores are sent around."""
        for path in map(Path, files["item"]):
            data = np.load(path, mmap_mode="r")
            for start in range(0, len(data), self.batch):
                scores = self.score(data[start : start + self.batch])
                rows = np.arange(start, start + len(scores))
                yield {"file": np.full(len(rows), path.name), "row": rows, "scores": scores}


@contextlib.contextmanager
def private_ray() -> Iterator[None]:
    """Keeps a Ray that starts inside this to the loopback interface, with no usage reports.

    Even with reports off, Ray asks cloud metadata services where it runs, unless its home folder
    describes the cluster. So it gets a home that does, and its workers keep the real one's packages
    and caches.
    """
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        settings = {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, on Linux too
            "RAY_USAGE_STATS_ENABLED": "0",
            "HOME": home,
            "PYTHONUSERBASE": site.getuserbase(),
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
        }
        os.environ.update(settings)
        yield


def score_files(args: argparse.Namespace) -> None:
    import ray  # it reads its settings as it is imported

    if args.address:
        ray.init(args.address)
    else:
        # One slot more than the workers take, for writing.
        ray.init("local", num_cpus=args.workers + 1, include_dashboard=False)
    try:
        files = [str(path.resolve()) for path in sorted(args.inputs.glob("*.npy"))]
        scores = ray.data.from_items(files, override_num_blocks=len(files)).map_batches(
            Scorer,
            fn_constructor_args=(ingot.load(args.model, args.device), args.batch),
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(size=args.workers),
            num_cpus=1,
        )
        scores.write_parquet(str(args.outputs.resolve()))
    finally:
        ray.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("inputs", type=Path, help="a folder of .npy files")
    parser.add_argument("outputs", type=Path, help="a folder for the Parquet files")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--device", default="auto", help="which each worker opens for itself")
    parser.add_argument(
        "--address", help="of a cluster that shares the folders; else one starts here"
    )
    args = parser.parse_args()
    if not any(args.inputs.glob("*.npy")):
        parser.error(f"{args.inputs} has no .npy files")
    with contextlib.nullcontext() if args.address else private_ray():
        score_files(args)


if __name__ == "__main__":
    main()
