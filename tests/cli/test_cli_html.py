"""The report of --html: its data, and what a browser makes of it."""

import html
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from command_line import AWKWARD_NAME, CLEAN, DIGITS
from support import FULL, Net, normal

MARKUP = "</script><!--<img src=x onerror=\"document.title='run'\"><script>document.title='run'"
MARKUP += AWKWARD_NAME
LAYERS = 5


def stack(name=None):
    """A stem, equal layers of two kernels, and a head."""
    net = Net()
    x = net.MatMul(net.input(normal(2, 3, 4)), normal(4, 8))
    for _ in range(LAYERS):
        hidden = net.Relu(net.MatMul(x, normal(8, 24)))
        x = net.Tanh(net.MatMul(hidden, normal(24, 8)))
    model = net.model(net.Softmax(x))
    if name:
        for node in model.graph.node:
            node.name = name
        model.graph.input[0].name = model.graph.node[0].input[0] = name
        model.metadata_props.add(key=name, value=name)
    return model


def report(ingot, verb, model, *words, **options):
    ingot(verb, ingot.save("model.onnx", model), "--html", "report.html", *words, **options)
    page = (ingot.folder / "report.html").read_text()
    return page, json.loads(re.search(r'type="application/json">([^<]*)</script>', page)[1])


def test_layers_are_folded_and_have_their_shapes(ingot):
    page, data = report(ingot, "inspect", stack())
    kernels = data["kernels"]
    assert [kernel["drawn_as"] for kernel in kernels] == [0, *[1, 2] * LAYERS, 2 * LAYERS + 1]
    results = {node["op"]: (node["type"], node["shape"]) for k in kernels for node in k["nodes"]}
    assert (results["Relu"], results["Tanh"]) == (("float32", "2x3x24"), ("float32", "2x3x8"))
    assert re.findall(r'<g id="k(\d+)"', data["graph"]) == ["0", "1", "2", str(2 * LAYERS + 1)]
    assert f">{LAYERS} times<" in data["graph"] and ">float32 2x3x24<" in data["graph"]
    assert not re.search(r"\b(src|href)=|url\(|@import", page), "it needs no other file"


def test_the_code_is_what_dump_writes(ingot, device_id):
    _, data = report(ingot, "inspect", stack(), "-d", device_id, "--dump", "code")
    for index, kernel in enumerate(data["kernels"]):
        files = {path.suffix[1:]: path for path in ingot.folder.glob(f"code/{index:03}_*")}
        assert files.keys() == {"ir", kernel["language"]} - {""}
        assert data["listings"][kernel["ir"]] == files["ir"].read_text()
        if kernel["language"] not in ("", "spv"):
            assert data["listings"][kernel["code"]] == files[kernel["language"]].read_text()


def test_names_stay_text(ingot):
    page, data = report(ingot, "inspect", stack(MARKUP))
    assert data["kernels"][0]["nodes"][0]["name"] == data["metadata"][-1]["text"] == MARKUP
    assert "<img" not in page and "<!--" not in page and page.count("</script>") == 2


def test_without_graphviz_the_rest_is_written(ingot):
    words = "inspect", ingot.save("model.onnx", stack()), "--html", "report.html"
    assert "Graphviz" in ingot(*words, env={"PATH": str(ingot.folder)}).stderr
    assert '"graph_error"' in (ingot.folder / "report.html").read_text()


def test_no_input_is_replaced(ingot):
    model, x = ingot.save("model.onnx", stack()), ingot.save("x.npy", normal(2, 3, 4))
    for path in model, x:
        assert "its own input" in ingot.refusal("inspect", model, "-i", x, "--html", path, status=2)
    assert np.load(ingot.folder / x).shape == (2, 3, 4)
    assert "cannot write" in ingot.refusal("inspect", model, "--html", "no/folder.html")


# ---- In a browser ----

# Does what a reader would, and leaves what it saw in the page.
READER = """<script>
const texts = (selector) => [...document.querySelectorAll(selector)].map((e) => e.textContent);
const click = (e) => e.dispatchEvent(new MouseEvent("click"));
const titled = (title) => [...document.querySelectorAll("th")].find((e) => e.textContent == title);
const seen = { boxes: texts("#graph .node"), points: texts("circle").length };
seen.fills = [...document.querySelectorAll("#graph .node path")].map((e) => e.getAttribute("fill"));
seen.height = document.querySelector("#graph svg").getBoundingClientRect().height;
seen.sorted = [0, 1].map(() => (click(titled("arithmetic")), texts("#kernels td:first-child")));
document.getElementById("folds").click();
seen.rows = texts("#kernels tbody tr").length;
click(document.getElementById("k2"));
[seen.name, seen.code, seen.nodes] = ["#kernel-name", "#code", "#nodes td"].map(texts);
seen.about = texts("#about td");
[seen.title, seen.images] = [document.title, document.images.length];
document.body.replaceChildren("SEEN" + JSON.stringify(seen));
</script>"""


def read_in_chromium(folder, page):
    """In a network namespace with nothing in it, so the page can load nothing."""
    alone = ["unshare", "--map-root-user", "--net"]
    if not FULL or not shutil.which("chromium") or subprocess.call([*alone, "true"], env=CLEAN):
        pytest.skip("only `make test-full` starts Chromium, and it needs a network namespace")
    (folder / "read.html").write_text(page.replace("</body>", f"{READER}</body>"))
    flags = ["--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={folder}/profile"]
    words = [*alone, "chromium", *flags, "--dump-dom", (folder / "read.html").as_uri()]
    shown = subprocess.run(words, env=CLEAN, capture_output=True, text=True, timeout=300).stdout
    return json.loads(html.unescape(re.search(r"<body>SEEN([^<]*)", shown)[1]))


@pytest.mark.parametrize("verb", ["inspect", "bench"])
def test_a_browser_draws_sorts_and_runs_nothing_from_the_model(ingot, verb):
    if verb == "bench" and not FULL:
        pytest.skip("measuring the device's limits takes seconds, so only `make test-full` does it")
    page, data = report(ingot, verb, stack(MARKUP), *["--runs", 3] * (verb == "bench"))
    seen, kernels = read_in_chromium(ingot.folder, page), data["kernels"]
    assert len(seen["boxes"]) == 4 and f"{LAYERS} \N{MULTIPLICATION SIGN} " in seen["boxes"][1]
    assert 100 < seen["height"] < 600
    assert seen["points"] == 4 * (verb == "bench")
    cost = "microseconds" if verb == "bench" else "bytes"
    drawn = sorted({kernel["drawn_as"] for kernel in kernels})
    costs = [sum(k[cost] for k in kernels if k["drawn_as"] == index) for index in drawn]
    lightness = [float(re.search(r"([\d.]+)%\)", fill)[1]) for fill in seen["fills"]]
    assert np.argmin(lightness) == np.argmax(costs)
    down, up = ([kernels[int(index)]["flops"] for index in rows] for rows in seen["sorted"])
    assert up == sorted(up) == down[::-1] and len(up) == 4
    assert seen["rows"] == len(kernels)
    assert seen["name"] == [f"#2 {kernels[2]['name']}"]
    assert seen["code"] == [data["listings"][kernels[2]["ir"]]]
    assert MARKUP in seen["nodes"] and (verb == "bench" or MARKUP in seen["about"])
    assert (seen["title"], seen["images"]) == ("model.onnx - Ingot", 0)


def test_the_demo_s_model(ingot):
    ingot("inspect", DIGITS / "digits.onnx", "--html", "digits.html")
    assert (ingot.folder / "digits.html").stat().st_size < 100_000
