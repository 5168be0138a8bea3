"""The commands, their reports and their exit statuses. test_cli_inputs.py covers input files."""

import io
import json
import os
import resource
import signal
import subprocess
import xml.etree.ElementTree as xml

import numpy as np
import pytest
from command_line import AWKWARD_NAME, DIGITS
from PIL import Image
from python_support import PTE
from support import FULL, Net, assert_agrees, reference

MODEL, SEVEN, LABELS = (DIGITS / name for name in ("digits.onnx", "seven.png", "labels.txt"))
# A profile measures the GPU's peak rate with a large matmul, which is slow to interpret.
TESTS_PER_DEVICE = {} if FULL else {"cuda": 0}


def target_options(target):
    limits = ["--limits", target.limits] if target.limits else []
    return ["-d", target.device, *limits, *(["--parametric"] if target.flags else [])]


@pytest.mark.parametrize("precision", ["model", "f16"])
def test_demo_agrees_with_onnx_runtime(ingot, target, precision):
    options = [*target_options(target), "--precision", precision, "--labels", LABELS]
    report = ingot.json("run", MODEL, "-i", SEVEN, "-o", "new/folder", *options)
    pixels = np.asarray(Image.open(SEVEN), np.float32)[None, None] / 255
    (logits,) = reference(MODEL, {"image": pixels})
    assert_agrees(np.load(ingot.folder / "new/folder/logits.npy"), logits, precision == "f16")
    assert report["device"].startswith(target.device)
    assert report["top"][0][0]["label"] == "seven"
    assert report["outputs"][0]["shape"] == [1, 10]


def test_c_example(ingot):
    lines = ingot.start(MODEL, program="run_model").stdout.splitlines()
    stroke = np.zeros((1, 1, 8, 8), np.float32)
    stroke[..., 3:5] = 1
    (logits,) = reference(MODEL, {"image": stroke})
    np.testing.assert_allclose([float(line.split()[1]) for line in lines], logits[0], atol=1e-3)
    assert "absent.onnx" in ingot.start("absent.onnx", program="run_model", status=1).stderr


def test_help_and_version(ingot):
    assert ingot.start("--version").stdout.startswith("ingot 0.")
    assert "inspect" in ingot.start("--help").stdout
    bench_help = ingot.start("bench", "-h").stdout
    assert "--runs" in bench_help
    assert "--labels" not in bench_help
    assert ingot.start("help", "bench").stdout == bench_help
    assert ingot.start("help").stdout == ingot.start("--help").stdout


def test_wrong_usage_points_to_the_help_that_has_the_options(ingot):
    assert "'ingot bench --help'" in ingot.refusal("bench", MODEL, "--rnus", status=2)
    assert "'ingot --help'" in ingot.start("bnech", status=2).stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "give a command"),
        ("walk", "no command 'walk'"),
        ("run", "needs a model"),
        ("run m x.npy", "an input goes after -i"),
        ("devices m", "unexpected argument 'm'"),
        ("run m --fast", "unknown option '--fast'"),
        ("run m -x", "unknown option '-x'"),
        ("run m -i", "--input takes"),
        ("run m --runs 3", "'run' has no option --runs"),
        ("bench m --runs 0", "not '0'"),
        ("bench m --runs 99999999999999999999", "--runs takes"),
        ("bench m --precision int8", "not 'int8'"),
        ("run m --std 1,0,1", "other than 0"),
        ("run m --scale 1/0", "--scale takes"),
        ("run m --resize 3x4x5", "--resize takes"),
        ("inspect m --dot --json", "one of --dot and --json"),
    ],
)
def test_wrong_usage(ingot, words, cause):
    assert cause in ingot.start(*words.split(), status=2).stderr


def test_devices(ingot):
    devices = json.loads(ingot.start("devices", "--json").stdout)["devices"]
    assert {"cpu", "vulkan:0", "opencl:0"} <= {device["id"] for device in devices}
    text = ingot.start("devices").stdout
    assert all(device["name"] in text for device in devices)


def test_auto_never_takes_a_software_driver(ingot):
    devices = json.loads(ingot.start("devices", "--json").stdout)["devices"]
    result = ingot.start("inspect", MODEL, "--json")
    chosen = json.loads(result.stdout)["device"]
    assert chosen in ([device["id"] for device in devices if device["is_gpu"]] or ["cpu"])
    assert chosen in result.stderr


def test_absent_device_is_refused_not_replaced(ingot):
    assert "99" in ingot.refusal("inspect", MODEL, "-d", "vulkan:99", status=3)
    no_driver = dict.fromkeys(["VK_ICD_FILENAMES", "VK_DRIVER_FILES"], "absent.json")
    assert "ulkan" in ingot.refusal("inspect", MODEL, "-d", "vulkan", status=3, env=no_driver)
    assert "99" in ingot.refusal("inspect", MODEL, "-d", "opencl:99", status=3)
    no_driver = {"OCL_ICD_VENDORS": "absent.icd"}
    assert "OpenCL" in ingot.refusal("inspect", MODEL, "-d", "opencl", status=3, env=no_driver)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (MODEL.read_bytes()[:20000], "truncated"),
        (SEVEN.read_bytes(), "ONNX"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 50688\n", "Git LFS"),
    ],
    ids=["missing", "truncated", "foreign", "lfs"],
)
def test_bad_model(ingot, content, cause):
    if content:
        ingot.save("bad.onnx", content)
    message = ingot.refusal("inspect", "bad.onnx")
    assert "bad.onnx" in message
    assert cause in message


def test_output_files_are_named_safely_and_never_shared(ingot):
    names = ["../up", "a/b", "a_b", "a:b", "A_B", "é", "x" * 300]
    stems = [".._up", "a_b_2", "a_b", "a_b_3", "A_B_4", "_", "x" * 200]
    model, x = ingot.identity([2], outputs=names), np.float32([1, 2])
    report = ingot.json("run", model, "-i", ingot.save("x.npy", x), "-o", "out")
    assert [output["file"] for output in report["outputs"]] == [f"out/{s}.npy" for s in stems]
    assert sorted(path.stem for path in (ingot.folder / "out").iterdir()) == sorted(stems)


def test_a_failed_write_keeps_the_old_file(ingot):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    words = ["run", ingot.identity([5000]), "-i", ingot.save("x.npy", np.ones(5000, np.float32))]
    (ingot.folder / "out").mkdir()
    ingot.save("out/y.npy", b"old")
    assert "out/y.npy" in ingot.refusal(*words, "-o", "out", preexec_fn=limit_file_size)
    assert [path.read_bytes() for path in (ingot.folder / "out").iterdir()] == [b"old"]
    assert "Not a directory" in ingot.refusal(*words, "-o", "copy.onnx")
    with open("/dev/full", "w") as full:
        assert "No space" in ingot(*words, stdout=full, status=1).stderr


def test_summary_counts_what_is_not_finite(ingot):
    x = ingot.save("x.npy", np.float32([np.nan, -np.inf, 1, 2, 3, 4, 10]))
    (output,) = ingot.json("run", ingot.identity([7]), "-i", x)["outputs"]
    assert [output[key] for key in ("min", "max", "mean", "not_finite")] == [1, 10, 4, 2]
    assert "NaN or infinite: 2 of 7" in ingot("run", "copy.onnx", "-i", x).stdout


def test_top_classes(ingot):
    scores = np.float32([[1, 3, 3, 0], [0.1, 0.2, 0.05, 0.65], [np.nan, 0, 2, 1]])
    x = ingot.save("x.npy", scores[..., None])
    rows = ingot.json("run", ingot.identity([3, 4, 1]), "-i", x, "--top", 9)["top"]
    assert [[c["index"] for c in row] for row in rows] == [[1, 2, 0, 3], [3, 1, 0, 2], [2, 3, 1, 0]]
    assert rows[0][0]["probability"] == pytest.approx(np.exp(3) / np.exp(scores[0]).sum())
    assert rows[1][0]["probability"] == pytest.approx(0.65)


def classify(ingot, labels):
    x = ingot.save("x.npy", np.float32([3, 2, 1]))
    return "run", ingot.identity([3]), "-i", x, "--labels", ingot.save("labels.txt", labels)


@pytest.mark.parametrize(
    "text", ["a\nb, c\né", "\ufeffa\r\nb, c\r\né\r\n", "a\rb, c\ré\r", " a \nb, c\t\né\n\n \n"]
)
def test_label_files_as_editors_save_them(ingot, text):
    (row,) = ingot.json(*classify(ingot, text.encode()))["top"]
    assert [each["label"] for each in row] == ["a", "b, c", "é"]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (b"name\na\nb\nc\n", "has 4 lines, and the model scores 3 classes"),
        (b"a\nb\n", "has 2 lines"),
        ("a\nb\nc\n".encode("utf-16"), "not UTF-8"),
        ("a\nb\né\n".encode("latin-1"), "not UTF-8"),
    ],
)
def test_bad_label_files(ingot, labels, cause):
    assert cause in ingot.refusal(*classify(ingot, labels))


def test_bench(ingot, target):
    report = ingot.json("bench", MODEL, "--runs", 4, "--profile", *target_options(target))
    assert report["runs"] == 4
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["max_ms"]
    assert len(report["kernels"]) == report["dispatches"]
    assert sum(kernel["microseconds"] for kernel in report["kernels"]) > 0
    assert sum(node["op"] == "Conv" for k in report["kernels"] for node in k["nodes"]) >= 3


def test_bench_for_people(ingot):
    result = ingot("bench", MODEL, "--runs", 2, "--profile", "--threads", 1)
    assert "the median of 2 runs" in result.stdout
    assert "TFLOP/s" in result.stdout
    assert result.stderr == ""


def test_inspect(ingot):
    report = ingot.json("inspect", MODEL, "-d", "vulkan", "--dump", "kernels/here")
    assert report["inputs"] == [{"name": "image", "type": "float32", "shape": [1, 1, 8, 8]}]
    assert report["host_nodes"] == []
    assert report["split_sums"] == sum(kernel["is_split_sum"] for kernel in report["kernels"])
    assert any(path.suffix == ".spv" for path in (ingot.folder / "kernels/here").iterdir())
    for index, kernel in enumerate(report["kernels"][1:], 1):
        assert kernel["sources"]
        assert max(kernel["sources"]) < index
    unfused = ingot.json("inspect", MODEL, "-d", "vulkan", "--no-fusion")
    assert unfused["dispatches"] > report["dispatches"]


def test_inspect_lists_states(ingot):
    report = ingot.json("inspect", PTE / "buffers.pte")
    assert sorted(state["shape"] for state in report["states"]) == [[3], [6]]
    assert report["state_bytes"] == 4 * (3 + 6)
    assert ingot("inspect", PTE / "buffers.pte").stdout.count("\nstate    ") == 2


def test_a_package_s_report_lists_the_nodes_kept_in_fp32(ingot):
    words = "compile", MODEL, "-o", "digits.ingot", "--precision", "f16", "--fp32", "Conv"
    assert ingot.json(*words)["package"]["fp32_nodes"] == ["Conv"]
    assert "in fp32  Conv" in ingot("inspect", "digits.ingot").stdout


def test_a_pipe_is_written_and_not_replaced(ingot):
    model, pipe = ingot.identity([2]), ingot.folder / "y.npy"
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        ingot("run", model, "-i", ingot.save("x.npy", np.float32([1, 2])), "-o", ".")
        assert np.load(io.BytesIO(reader.read())).tolist() == [1, 2]
    assert pipe.is_fifo()


@pytest.mark.parametrize(
    "words",
    [
        ["bench", "precious", "--trace", "./precious"],
        ["compile", "a.pte", "--data", "precious", "-o", "./precious"],
        ["metal-pack", "a.spv", "precious", "-o", "./precious"],
        ["metal-pack", "a.spv", "--source", "precious", "-o", "./precious"],
        ["metal-pack", "a.spv", "--layout", "precious", "-o", "./precious"],
    ],
)
def test_no_command_writes_over_a_file_that_it_reads(ingot, words):
    ingot.save("precious", MODEL.read_bytes())
    assert "would replace its own input" in ingot.start(*words, status=2).stderr
    assert (ingot.folder / "precious").read_bytes() == MODEL.read_bytes()


def test_verbose_traces_go_to_standard_error(ingot):
    quiet, verbose = ingot("inspect", MODEL), ingot("inspect", MODEL, "-v")
    assert quiet.stdout == verbose.stdout
    assert len(verbose.stderr) > len(quiet.stderr)


def awkward_model(ingot):
    """Its names hold quotes, terminal escapes, a format specifier and a byte that is not UTF-8."""
    net = Net()
    model = net.model(net.Relu(net.input(np.ones(3, np.float32))))
    node = model.graph.node[0]
    node.name = node.output[0] = model.graph.output[0].name = AWKWARD_NAME + "~"
    return ingot.save("awkward.onnx", model.SerializeToString().replace(b"~", b"\xff"))


def test_names_stay_text(ingot):
    model, x = awkward_model(ingot), ingot.save("x.npy", np.ones(3, np.float32))
    assert ingot.json("inspect", model)["outputs"][0]["name"] == AWKWARD_NAME + "?"
    for words in ["inspect"], ["run", "-i", x], ["bench", "--runs", 1, "--profile"]:
        text = ingot(*words, model).stdout
        assert "%s é" in text
        assert text.replace("\n", "").isprintable()


def test_graphviz_draws_the_graph(ingot):
    def drawn(model):
        graph = ingot("inspect", model, "--dot").stdout.encode()
        picture = subprocess.run(["dot", "-Tsvg"], input=graph, capture_output=True, check=True)
        return xml.fromstring(picture.stdout)

    texts = [text.text for text in drawn(awkward_model(ingot)).findall(".//{*}text")]
    assert 'a"b\\N &lt; ?[2J??%s é?' in texts
    clusters = drawn(MODEL).findall(".//*[@class='cluster']")
    assert len(clusters) == ingot.json("inspect", MODEL)["dispatches"]
