"""torch.compile(backend="ingot"). A fallback to PyTorch fails any test that does not expect one."""

import concurrent.futures
import copy
import gc
import weakref

import families
import ingot
import ingot.torch
import numpy as np
import pytest
import torch
from ingot.torch import FallbackWarning, _region
from torch import nn
from torch.nn import functional as F
from torch_support import assert_same

pytestmark = pytest.mark.filterwarnings("error::ingot.torch.FallbackWarning")
PLACES = {"cpu": ("cpu", "cpu"), "vulkan": ("cpu", "vulkan"), "cuda": ("cuda", "auto")}


@pytest.fixture(autouse=True)
def built(monkeypatch):
    """Weak references to the models that the back end makes."""

    class Noted(ingot.Model):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            models.append(weakref.ref(self))

    models = []
    monkeypatch.setattr(_region, "Model", Noted)
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield models


@pytest.fixture(params=PLACES)
def anywhere(request):
    """Compiles for each of Ingot's devices, with PyTorch's tensors on the host or on CUDA."""
    tensors, device = PLACES[request.param]
    if tensors == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch finds no CUDA GPU; set INGOT_REAL_CUDA=1")
    torch.backends.cudnn.allow_tf32 = False
    torch.set_default_device(tensors if tensors != "cpu" else None)
    yield lambda f, **options: compiled(f, device, **options)
    torch.set_default_device(None)


def compiled(function, device="cpu", dynamic=None, **options):
    options = {"device": device, **options}
    return torch.compile(function, backend="ingot", dynamic=dynamic, options=options)


def check(function, *inputs, how=compiled):
    assert_same(how(function)(*inputs), function(*inputs))


def network():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.SiLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(8, 4)).eval()


def picture(batch=2, side=8):
    return torch.randn(batch, 3, side, side)


# ---- Operators ----

FAMILIES = {
    "shared_elements": families.element_inputs,
    "portable_elements": families.element_inputs,
    "shared_layers": families.layer_inputs,
    "portable_layers": families.layer_inputs,
    "shared_indexing": families.index_inputs,
    "portable_indexing": families.index_inputs,
    "shapes_and_reductions": lambda: (torch.randn(2, 3, 4), torch.randint(-2, 5, (3, 4))),
    "undecomposed": lambda: (torch.randn(1, 4, 4, 6), torch.randint(0, 4, (2, 4, 3))),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_families_of_operators(name, built):
    make = families.layers if name.endswith("layers") else families.Function
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        check(make(getattr(families, name)).eval(), *FAMILIES[name]())
    assert built


def python_forms(x, i):
    """Defaults, Python's numbers and type promotion, as PyTorch's decompositions spell them."""
    rows, ones = x.shape[0], i % 3 + 1
    modes = "nearest", "bilinear", "bicubic", "nearest-exact"
    return {
        "promoted": (i * 0.5, i / 2, i + x, 2 - i, 2**ones, (i > 0) + (i < 3), i == 2.0, i > 0.5),
        "rounded": (i // 2, i % -3, x // 0.7, torch.div(i, 2, rounding_mode="trunc"), x.int()),
        "scaled": (torch.add(x, i, alpha=0.5), torch.rsub(x, 3, alpha=2), x.round(decimals=1)),
        "totals": (x.sum(), i.sum(), (i > 0).sum(1), x.mean(), x.sum(0, dtype=torch.float64)),
        "spread": (x.var(), x.std(0), x.var(1, correction=0), x.norm(), x.logsumexp(1)),
        "extremes": (x.argmax(), x.argmin(1, True), x.max(), x.amin((0, 1)), *x.max(0), i.all(1)),
        "sorted": (*x.sort(), *i.sort(dim=0, descending=True, stable=True), *x.topk(2)),
        "bounded": (x.clamp(min=0), i.clamp(max=1), i.clamp(0.5, 2.5), x.clamp(-x.abs() / 2)),
        "chosen": (torch.where(i > 0, 1, 0), torch.where(x > 0, x, 0.0), x.masked_fill(i > 0, -9)),
        "made": (torch.arange(rows), torch.arange(0.5, rows, 0.75), torch.eye(rows),
                 torch.linspace(0, 1, rows), torch.full((rows,), rows), x.new_ones(rows, 2)),
        "sliced": [view + 0 for view in (
            x[-2:], x[:, 1:-1:2], x[rows // 2], x[-1, None], x[rows:], x[1 - rows :],
            x.narrow(0, -2, 2), x.t().as_strided((2, 2), (1, 3), 1), x.chunk(2, 1)[1])],
        "indexed": (x[ones[:, 0] - 2], x[:, ones[0]], x.gather(1, ones), x.index_add(1, ones[0], x),
                    x.scatter_add(1, ones, x), F.one_hot(ones, 5), x.take(ones)),
        "joined": (torch.cat([x, i]), torch.stack([x, x], -1), x.repeat_interleave(2, 0),
                   x.flip(0, 1), x.roll(1), x.tril(-1), F.pad(x, (1, -1), value=2), x.diag_embed()),
        "active": (F.softplus(x), F.mish(x), F.hardswish(x), F.gelu(x, approximate="tanh"),
                   F.elu(x), F.normalize(x), F.rms_norm(x, [6]), F.logsigmoid(x)),
        "products": (x @ x[0], torch.einsum("ij,kj->ik", x, x), x[0].outer(x[1]), i.cumsum(1)),
        "pooled": (F.max_pool1d(x[None], 2), F.avg_pool1d(x[None], 3, 2, 1),
                   F.conv1d(x[:, None], x[:2, None, :3])),
        "resized": [F.interpolate(x[None, None], scale_factor=1.5, mode=mode) for mode in modes],
    }  # fmt: skip


@pytest.mark.parametrize("is_dynamic", [False, True], ids=["static", "dynamic"])
def test_python_s_forms_of_calls(is_dynamic):
    run = compiled(python_forms)
    for rows in (5, 7) if is_dynamic else (5,):
        x, i = torch.randn(rows, 6), torch.randint(-4, 5, (rows, 6))
        for each in (x, i) if is_dynamic else ():
            torch._dynamo.maybe_mark_dynamic(each, 0)
        assert_same(run(x, i), python_forms(x, i))


def test_attention(anywhere):
    def attend(q, k, v, seen, bias):
        sdpa = F.scaled_dot_product_attention
        return (
            sdpa(q, k, v),
            sdpa(q, k, v, seen, scale=0.3),
            sdpa(q, k, v, bias),
            sdpa(q, k, v, is_causal=True),
            sdpa(q, k[:, :2], v[:, :2], enable_gqa=True),
            sdpa(q[0], k[0], v[0]),
        )

    q, (k, v) = torch.randn(2, 4, 5, 8), torch.randn(2, 2, 4, 7, 8)
    seen = (torch.rand(5, 7) < 0.6) | torch.eye(5, 7, dtype=torch.bool)
    check(attend, q, k, v, seen, torch.randn(2, 1, 5, 7), how=anywhere)


@pytest.mark.parametrize("norm_first", [False, True])
def test_pytorch_s_fused_transformer_layers(norm_first):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=norm_first).eval()
    x, padding = torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]])
    check(lambda x: (layer(x), layer(x, src_key_padding_mask=padding)), x)
    check(lambda x: layer.self_attn(x, x, x, key_padding_mask=padding), x)


def test_cond():
    branches = compiled(lambda x, y: torch.cond(x.sum() > 0, torch.add, torch.mul, (x, y)))
    for x in torch.ones(3), -torch.ones(3):
        assert_same(branches(x, x * 3), x + x * 3 if x.sum() > 0 else x * x * 3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_types(dtype):
    check(nn.Linear(8, 4).to(dtype), torch.randn(3, 8, dtype=dtype))


def test_autocast():
    with torch.autocast("cpu"):
        check(nn.Sequential(nn.Linear(8, 4), nn.Softmax(1)), torch.randn(3, 8))


def test_the_f16_precision(anywhere):
    model, x = network(), picture()
    y = anywhere(model, precision="f16")(x)
    assert_same(y, model(x), f16=True)


# ---- Shapes and layouts ----


def test_changing_shapes_share_one_model(anywhere, built):
    model = network()
    run = anywhere(model, dynamic=True)
    for batch, side in (2, 8), (4, 11), (5, 6), (4, 11), (2, 8):
        x = picture(batch, side)
        assert_same(run(x), model(x))
    assert len(built) == 1
    assert built[0]().inputs[0].shape[0] != 2 and len(built[0]().inputs) == 1


def test_sizes_and_numbers_as_arguments():
    def f(x, count, factor):
        return x[:count].repeat(x.shape[0] // 2 + 1) * factor, x.shape[0] * count

    run = compiled(f)
    for length, count, factor in (8, 3, 0.5), (10, 4, 1.5), (12, 2, 2.5), (12, 5, 3.5):
        x = torch.randn(length)
        assert_same(run(x, count, factor), f(x, count, factor))


def test_shapes_that_depend_on_data(anywhere):
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        run = anywhere(lambda x: x[x > 0] * 2)
        for x in torch.randn(9), torch.randn(9), -torch.ones(9):
            assert_same(run(x), x[x > 0] * 2)


def test_strides_are_pytorch_s(anywhere):
    model = nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
    x = picture().contiguous(memory_format=torch.channels_last)
    y = anywhere(model)(x)
    assert_same(y, model(x))
    assert y.stride() == model(x).stride()
    for view in x[:, :, ::2], x[0, 0, 0, 0], x[:0], x[:1, :1].expand(2, 3, 8, 8):
        check(lambda x: x * 2, view, how=anywhere)


def test_results_are_ordinary_tensors(anywhere):
    run, x = anywhere(lambda x: x + 1), torch.zeros(4)
    results = [run(x + i) for i in range(4)]
    assert [y[0].item() for y in results] == [1, 2, 3, 4]
    results[-1].resize_(100)
    x.resize_(100)


def test_views_stay_views():
    def f(x):
        y = x + 1
        return y, y.view(2, 2), x[1:]

    x = torch.zeros(4)
    y, folded, tail = compiled(f)(x)
    y[3], x[1] = 7, 8
    assert (folded[1, 1], tail[0]) == (7, 8)


def test_inputs_and_buffers_that_the_function_changes(anywhere, built):
    def body(m, x):
        m.total += x
        return x.mul_(2) + m.total

    model = families.Function(body, total=torch.zeros(3))
    twin, run = copy.deepcopy(model), anywhere(model)
    for x in torch.randn(3, 3):
        ours, theirs = x.clone(), x.clone()
        assert_same((run(ours), ours, model.total), (twin(theirs), theirs, twin.total))
    assert len(built) == 1


# ---- Weights ----


def step(layer):
    layer.weight.grad = torch.ones_like(layer.weight)
    torch.optim.SGD([layer.weight], 0.5).step()


CHANGES = {
    "in place": lambda layer: layer.weight.mul_(2),
    "one element of .data": lambda layer: layer.weight.data[1, 3].add_(5),
    "new .data": lambda layer: setattr(layer.weight, "data", layer.weight * 2),
    "new parameter": lambda layer: setattr(layer, "weight", nn.Parameter(layer.weight * 2)),
    "load_state_dict": lambda layer: layer.load_state_dict(nn.Linear(8, 4).state_dict()),
    "optimiser": step,
}


def test_weights_are_packed_once(anywhere, built):
    model = network()
    run = anywhere(model)
    for _ in range(5):
        x = picture()
        assert_same(run(x), model(x))
        model[0].weight.data_ptr()  # PyTorch must assume that this is for a write
        for _ in range(_region._CALLS_BETWEEN_CHANGES):
            run(x)
    assert [len(m().inputs) for m in built] == [1]


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_weight_is_noticed(anywhere, change):
    model, x = network(), picture()
    first, second = anywhere(model), anywhere(lambda x: -model(x))
    for _ in range(2):
        assert_same((first(x), second(x)), (model(x), -model(x)))
        CHANGES[change](model[-1])
    assert_same((first(x), second(x)), (model(x), -model(x)))


@pytest.mark.parametrize("kind", ["numpy", "inference"])
def test_a_change_to_other_kinds_of_weight_is_noticed(kind):
    with torch.inference_mode() if kind == "inference" else torch.no_grad():
        layer, x = nn.Linear(64, 4), torch.randn(2, 64)
        if kind == "numpy":
            layer.weight.data = torch.from_numpy(np.ones((4, 64), np.float32) / 3)
        run = compiled(layer)
        for change in (lambda w: None), (lambda w: w.data.mul_(1.7)), (lambda w: w[1, 5].add_(3)):
            change(layer.weight)
            assert_same(run(x), layer(x))


def test_watching_a_weight_does_not_move_it():
    layer = nn.Linear(8, 4)
    address = layer.weight.data_ptr()
    compiled(layer)(torch.randn(2, 8))
    layer.weight.add_(1)
    assert layer.weight.data_ptr() == address


def test_a_weight_that_keeps_changing_is_not_packed_each_time(built):
    model, x = network(), picture()
    run = compiled(model)
    for _ in range(12):
        model[-1].bias.add_(1)
        assert_same(run(x), model(x))
    assert len(built) <= 4
    assert len(built[-1]().inputs) == 2


def test_modules_that_share_a_graph_keep_their_own_weights(built):
    run, x = compiled(lambda layer, x: layer(x)), torch.randn(2, 8)
    layers = [nn.Linear(8, 4) for _ in range(3)]
    for index in 0, 1, 2, 0, 1, 2:
        assert_same(run(layers[index], x), layers[index](x))
    assert len(built) == 3
    layers.pop()
    gc.collect()
    assert [m() is None for m in built] == [False, False, True]


def test_threads(anywhere):
    model = network()
    run, inputs = torch.no_grad()(anywhere(model)), [picture() for _ in range(24)]
    # PyTorch cannot trace in one thread while others run. It would trace again for these threads
    # if this one had gone first, because only this one has a default device.
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        pool.submit(run, inputs[0]).result()
        assert_same(list(pool.map(run, inputs)), [model(x) for x in inputs])


# ---- What stays with PyTorch ----


def test_an_unsupported_operator_stays_with_pytorch(anywhere, built):
    def f(x):
        spectrum = torch.fft.rfft((x * 2).t()).tanh().abs()
        return spectrum.reshape(x.shape[1], -1).sum(1) + x.sum(0) * x.shape[0]

    run = anywhere(f, dynamic=True)
    with pytest.warns(FallbackWarning, match="complex64"):
        for x in torch.randn(6, 4), torch.randn(8, 5):
            assert_same(run(x), f(x))
    assert len(built) == 2


def test_what_cannot_be_planned_stays_with_pytorch():
    def f(x):
        return F.interpolate(x, (3, 3), mode="bilinear", align_corners=True, antialias=True)

    with pytest.warns(FallbackWarning, match="aligned corners"):
        check(f, picture())


def test_random_numbers_follow_pytorch_s_seed():
    def f(x):
        return x.exp() + torch.rand(3) + torch.randn_like(x.exp())

    x = torch.randn(3)
    with pytest.warns(FallbackWarning, match="random"):
        run = compiled(f)
        run(x)
    assert_same(*((torch.manual_seed(1), g(x))[1] for g in (run, f)))


def test_gradients_stay_with_pytorch(built):
    model, x = network(), picture()
    twin, run = copy.deepcopy(model), compiled(model)
    with torch.enable_grad(), pytest.warns(FallbackWarning, match="no_grad"):
        run(x).sum().backward()
        twin(x).sum().backward()
    assert_same(model[0].weight.grad, twin[0].weight.grad)
    assert not built
    assert_same(run(x), twin(x))
    assert built


def test_a_function_that_turns_gradients_off_runs_on_ingot(built):
    model = network()
    with torch.enable_grad():
        check(torch.no_grad()(lambda x: model(x)), picture())
    assert built


# ---- Bad input ----


def test_a_bad_index_is_pytorch_s_kind_of_error(anywhere):
    table = nn.Embedding(5, 4)
    run = anywhere(table)
    with pytest.raises(IndexError, match="7"):
        run(torch.tensor([1, 7]))
    assert_same(run(torch.tensor([1, 4])), table.weight[[1, 4]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precison": "f16"}, "no option 'precison'"),
        ({"precision": "int4"}, "precision is 'int4'"),
        ({"device": "abacus"}, "abacus"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(RuntimeError, match=message):
        compiled(torch.neg, **options)(torch.ones(2))


# ---- CUDA ----


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no CUDA GPU")
@pytest.mark.parametrize("is_default", [True, False], ids=["default stream", "side stream"])
def test_a_run_waits_for_pytorch_s_stream(is_default, built):
    run, x = compiled(lambda x: -x, "auto"), torch.zeros(1 << 16, device="cuda")
    ramp = torch.arange(1 << 16, dtype=torch.float32, device="cuda")
    with torch.cuda.stream(torch.cuda.default_stream() if is_default else torch.cuda.Stream()):
        torch.cuda.synchronize()
        run(x), run(x)
        torch.cuda._sleep(200_000_000)
        x.copy_(ramp)
        assert torch.equal(run(x), -ramp)
    assert built[0]().device.id == "cuda:0"
