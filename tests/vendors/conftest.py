"""Other vendors' compilers. They need downloads, so only `make test-vendors` and CI run these."""

import pytest
from support import Net
from vendor_gpus import distinct_kernels

ROW = "{:<11} {:<19} {:>7} {:>9} {:>8} {:>8} {:>6} {:>12} {:>10} {:>8}"
TITLES = "GPU", "model", "kernels", "matrices", "retries", "spilling", "spills", "instructions"
rows = []


@pytest.fixture(params=[False, True], ids=["fp32", "f16"])
def f16(request):
    return request.param


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """Gives the file of one of the networks in vendor_nets.py."""
    folder = tmp_path_factory.mktemp("nets")

    def save(write):
        path, net = folder / f"{write.__name__}.onnx", Net()
        if not path.exists():
            path.write_bytes(net.model(*write(net)).SerializeToString())
        return path

    return save


@pytest.fixture
def tabulate(gpu_name):
    """Adds a row for some reports to the closing table, and gives their kernels."""

    def add(title, *reports):
        kernels = [kernel for report in reports for kernel in distinct_kernels(report)]
        spills, times = ([x[key] for x in kernels] for key in ("spills", "compile_ms"))
        counts = len(kernels), sum("tensor cores" in x["schedule"] for x in kernels)
        counts += (sum(report["pipelines"] for report in reports) - len(kernels),)
        counts += sum(map(bool, spills)), sum(spills), sum(x["instructions"] for x in kernels)
        rows.append((gpu_name, title, *counts, round(max(times)), round(sum(times))))
        return kernels

    return add


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("what the compilers made, and their CPU time")
    for row in [(*TITLES, "slowest ms", "total ms"), *sorted(rows)]:
        terminalreporter.write_line(ROW.format(*row))
