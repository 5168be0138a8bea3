"""A model's files may change while it lives, and a save may be cut short."""

import contextlib
import os
import shutil
import signal
import stat
import subprocess
import sys
import threading

import c_api
import ingot
import numpy as np
import onnx
import pytest
from command_line import DIGITS, Shell
from package_support import HEADER, save
from pte_support import built, call, flatbuffer, tensor
from python_support import environment, run_script
from support import Net, read, refusal

MIB = 1 << 20
ROWS, WIDTH = 2048, 256  # 2 MiB: a file of 1 MiB or less is read whole
INDICES = np.int64([0, ROWS // 2, ROWS - 1])
ONES = np.ones((ROWS, WIDTH), np.float32)


def lookup(version):
    """Every result is 101 times the version: 100 from a table, and 1 from a matmul."""
    net = Net()
    rows = net.Gather(100 * version * ONES, net.input(INDICES, shape=["batch"]))
    matmul = net.MatMul(net.Sign(rows), version * ONES[:WIDTH] / WIDTH)
    return net.model(net.Add(rows, matmul))


# These write a version of a model into a folder, and give the path to load.


def write_onnx(folder, version):
    onnx.save(lookup(version), folder / "model.onnx")
    return folder / "model.onnx"


def write_external(folder, version):
    onnx.save(lookup(version), folder / "model.onnx", save_as_external_data=True, location="data")
    return folder / "model.onnx"


def write_package(folder, version):
    return save(lookup(version), folder / "model.ingot")


def multiplication(constant, buffers=()):
    values = [tensor(ONES.nbytes, ONES.shape), constant]
    return built(values, [call(0, 2, 1, 1)], buffers=buffers, input_shape=ONES.shape)


def write_pte(folder, version):
    buffers = [np.uint8([]), (101 * version * ONES).view(np.uint8).ravel()]
    (folder / "model.pte").write_bytes(multiplication(tensor(None, ONES.shape, 1), buffers))
    return folder / "model.pte"


def write_ptd(folder, version):
    kind, fields = tensor(None, ONES.shape)
    (folder / "model.pte").write_bytes(
        multiplication((kind, fields | {9: {1: "w", 2: np.int8(1)}}))
    )
    table = flatbuffer({1: [{1: np.uint64(ONES.nbytes)}], 2: [{0: "w"}]}, b"FT01")
    root, start = int.from_bytes(table[:4], "little") + 40, 40 + len(table)
    header = root.to_bytes(4, "little") + b"FT01FH01" + bytes(20)
    header += np.uint64([start, ONES.nbytes]).tobytes()
    (folder / "model.ptd").write_bytes(header + table[8:] + (101 * version * ONES).tobytes())
    return folder / "model.pte"


def answer(runner, batch=3):
    is_lookup = len(runner._inputs.infos[0].shape) == 1
    return set(np.unique(runner.run([np.resize(INDICES, batch) if is_lookup else ONES])[0]))


def overwrite(old, new):
    """Without a trace in the file's size or its time."""
    before = old.stat()
    assert new.stat().st_size == before.st_size
    with open(old, "r+b") as file:
        file.write(new.read_bytes())
    os.utime(old, ns=(before.st_atime_ns, before.st_mtime_ns))


def truncate(old, new):
    os.truncate(old, 100)


def rename_over(old, new):
    new.replace(old)


@pytest.fixture(params=[write_onnx, write_external, write_package, write_pte, write_ptd])
def versions(request, tmp_path):
    """The path of version 1, and a function that applies a change to each of its files."""
    first, second = tmp_path / "first", tmp_path / "second"
    first.mkdir()
    second.mkdir()
    request.param(second, 2)

    def apply(change):
        for file in first.iterdir():
            change(file, second / file.name)

    return request.param(first, 1), apply


@contextlib.contextmanager
def unless_changed():
    try:
        yield
    except ingot.Error as error:
        assert isinstance(error, ingot.FileError) and "has changed" in str(error), error


@pytest.mark.parametrize("change", [overwrite, truncate])
def test_a_compiled_model_keeps_its_answer(target, versions, change):
    path, apply = versions
    runner = target.runner(path)
    assert answer(runner) == {101}
    apply(change)
    assert answer(runner) == {101}
    with unless_changed():
        assert answer(runner, batch=70) == {101}
    assert answer(runner) == {101}


@pytest.mark.parametrize("change", [overwrite, truncate])
def test_weights_that_changed_before_their_first_use_are_refused(target, versions, change):
    path, apply = versions
    model = read(path)
    apply(change)
    message = refusal(ingot.FileError, lambda: answer(target.runner(model)))
    assert "has changed" in message and str(path.parent) in message


def test_replacing_a_file_or_touching_it_does_no_harm(cpu, versions):
    path, apply = versions
    model = read(path)
    apply(lambda old, new: os.utime(old, (1, 1)))
    apply(rename_over)
    assert answer(cpu.runner(model)) == {101}
    assert answer(cpu.runner(path)) == {202}


@pytest.mark.parametrize("change", [overwrite, truncate])
def test_a_changed_model_is_not_saved(versions, change, tmp_path):
    path, apply = versions
    model = read(path)
    apply(change)
    (tmp_path / "out").mkdir()
    assert "has changed" in refusal(ingot.FileError, save, model, tmp_path / "out" / "saved.ingot")
    assert os.listdir(tmp_path / "out") == []


def test_a_package_is_saved_over_its_own_file(cpu, tmp_path):
    model = read(path := write_package(tmp_path, 1))
    save(model, path, f16=True)
    assert answer(cpu.runner(model)) == answer(cpu.runner(path)) == {101}


def read_part(path, offset):
    with open(path, "rb") as file:
        return c_api.create("model", "model_load_descriptor", file.fileno(), offset, 0, None)


def test_a_part_of_a_file(cpu, tmp_path):
    path = tmp_path / "archive"
    path.write_bytes(bytes(1001) + lookup(1).SerializeToString())
    runner, unused = cpu.runner(read_part(path, 1001)), read_part(path, 1001)
    assert answer(runner) == {101}
    path.write_bytes(bytes(1001) + lookup(2).SerializeToString())
    assert answer(runner) == {101}
    assert "has changed" in refusal(ingot.FileError, lambda: answer(cpu.runner(unused)))


def test_an_exposed_model(tmp_path):
    model = ingot.load(path := write_onnx(tmp_path, 1), "cpu")
    assert set(np.unique(model(INDICES))) == {101}
    write_onnx(tmp_path, 2)
    try:
        total, rows = model.expose(onnx.load(path).graph.node[0].output[0])(INDICES)
    except ingot.FileError as error:
        assert "has changed" in str(error)
    else:
        assert (set(np.unique(total)), set(np.unique(rows))) == ({101}, {100})


def test_a_file_that_changes_in_the_middle_of_calls(cpu, tmp_path):
    path, done = write_onnx(tmp_path, 1), threading.Event()
    contents = [lookup(version).SerializeToString() for version in (2, 1)]
    model = read(path)

    def rewrite():
        while not done.is_set():
            for data in contents:
                path.write_bytes(data)

    (writer := threading.Thread(target=rewrite)).start()
    try:
        for _ in range(60):
            with unless_changed():
                assert answer(cpu.runner(model)) == {101}
    finally:
        done.set()
        writer.join()
    assert answer(cpu.runner(model)) == {101}  # the file is as it was, and no failure has stuck


def test_more_data_files_than_descriptors(tmp_path):
    net, count = Net(), 40
    index = net.input(INDICES)
    tables = [np.full(MIB // 4 + 1, i, np.float32) for i in range(count)]
    model = net.model(net.Sum(*(net.Gather(table, index) for table in tables)))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    script = """
        import os, resource, sys, ingot, numpy as np
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
        os.chdir(sys.argv[1])
        model = ingot.load("m.onnx", "cpu")
        os.chdir("/")
        model.save(sys.argv[1] + "/m.ingot")
        print(ingot.load(sys.argv[1] + "/m.ingot", "cpu")(np.int64([0, 1, 2]))[0])
    """
    assert float(run_script(script, tmp_path)) == sum(range(count))


def test_every_block_of_a_large_package_is_checked(tmp_path):
    """Its weights come from a sparse file of zeros."""
    blocks, path = 520, tmp_path / "large.ingot"
    net = Net()
    model = net.model(net.Gather(np.float32([1, 2]), net.input(INDICES)))
    table = model.graph.initializer[0]
    table.ClearField("raw_data")
    table.dims[0], table.data_location = blocks * MIB // 4, table.EXTERNAL
    table.external_data.add(key="location", value="zeros")
    (tmp_path / "zeros").touch()
    os.truncate(tmp_path / "zeros", blocks * MIB)
    (tmp_path / "large.onnx").write_bytes(model.SerializeToString())
    save(tmp_path / "large.onnx", path)
    with open(path, "r+b", buffering=0) as file:
        start = HEADER.unpack(file.read(HEADER.size))[5]
        for block in 0, 64, blocks - 1:  # an even sample of 512 would pass over 64
            os.pwrite(file.fileno(), b"\1", start + block * MIB + 5000)
            assert f"MiB {block + 1} of the {blocks}" in refusal(ingot.ModelError, read, path)
            os.pwrite(file.fileno(), b"\0", start + block * MIB + 5000)
    path.unlink()


# ---- Saving ----


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_replaced_file_keeps_its_mode(tmp_path, mode):
    path = shutil.copy(DIGITS / "digits.onnx", tmp_path / "digits.ingot")
    path.chmod(mode)
    Shell(tmp_path).start("compile", DIGITS / "digits.onnx", "-o", path)
    assert (path.read_bytes()[4:8], stat.S_IMODE(path.stat().st_mode)) == (b"INGT", mode)


def test_a_new_file_follows_the_umask(tmp_path):
    Shell(tmp_path).start("compile", DIGITS / "digits.onnx", "-o", "new.ingot", umask=0o027)
    assert stat.S_IMODE((tmp_path / "new.ingot").stat().st_mode) == 0o640


def test_a_killed_save_leaves_nothing(tmp_path):
    """A limit on the size of files ends the process, in the middle of writing."""
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_WRONLY))
    except (AttributeError, OSError):
        pytest.skip("this file system has no files without names")
    model, package = write_onnx(tmp_path, 1), tmp_path / "model.ingot"
    package.write_bytes(b"old")
    script = f"""if True:
        import ingot, resource, signal, sys
        model = ingot.load(sys.argv[1], "cpu")
        resource.setrlimit(resource.RLIMIT_FSIZE, ({MIB}, {MIB}))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        model.save(sys.argv[2])
    """
    result = subprocess.run([sys.executable, "-c", script, model, package], env=environment())
    assert result.returncode == -signal.SIGXFSZ
    assert sorted(os.listdir(tmp_path)) == ["model.ingot", "model.onnx"]
    assert package.read_bytes() == b"old"
