"""ingot.load of what torch.export gives."""

import copy
import pickle
import subprocess
import sys

import ingot
import numpy as np
import pytest
import torch
from families import Function
from manual import DOCS, examples
from python_support import environment
from support import assert_agrees, refusal
from torch import nn
from torch.export import Dim, export
from torch.nn import functional as F


@pytest.fixture(autouse=True)
def no_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(20, 8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.register_buffer("scale", torch.tensor(0.5), persistent=False)

    def forward(self, tokens, doubles=False):
        positions = torch.arange(tokens.shape[1])[:, None].sin() * torch.tensor([1.0, 2.0] * 4)
        hidden = self.layer(self.embed(tokens) * self.scale + positions) * (2 if doubles else 1)
        return {"hidden": hidden, "nothing": None, "pooled": hidden.mean(1)}


def encoder():
    module = Encoder().eval()
    shapes = {0: Dim("batch"), 1: Dim("length", max=16)}, None
    return module, export(module, (torch.randint(20, (2, 5)), True), dynamic_shapes=shapes)


def test_names_and_dynamic_shapes(device):
    module, program = encoder()
    model = ingot.load(program, device.device)
    assert [x.name for x in (*model.inputs, *model.outputs)] == ["tokens", "hidden", "pooled"]
    for shape in (2, 5), (3, 16), (1, 1):
        tokens = torch.randint(20, shape)
        outputs, expected = model(tokens=tokens), module(tokens, True)
        for name in outputs.names:
            assert_agrees(outputs[name], expected[name].numpy())
    assert "at most" in refusal(ingot.InputError, model, torch.randint(20, (2, 17)))


def test_the_model_outlives_the_module_and_can_be_saved(tmp_path):
    (module, program), tokens = encoder(), torch.randint(20, (2, 5))
    expected, model = module(tokens, True)["pooled"].numpy(), ingot.load(program, "cpu")
    module.embed.weight.zero_()
    del module, program
    model.save(tmp_path / "model.ingot")
    for each in (
        model,
        ingot.load(tmp_path / "model.ingot", "cpu"),
        pickle.loads(pickle.dumps(model)),
    ):
        assert_agrees(each(tokens)["pooled"], expected)


def test_mutable_buffers_are_states(device):
    def body(m, x):
        m.count += 1
        m.total.add_(x)
        return m.total / m.count

    module = Function(body, total=torch.ones(3), count=torch.tensor(1))
    twin = copy.deepcopy(module)
    model = ingot.load(export(module, (torch.randn(3),)), device.device)
    assert {state.name for state in model.states} == {"total", "count"}
    for x in torch.randn(3, 3):
        assert_agrees(model(x), twin(x).numpy())


def test_cond_and_numbers_read_from_tensors():
    def body(m, x, count):
        n = count.item()
        torch._check(n >= 0)
        torch._check(n <= 4)
        return torch.cond(x.sum() > 0, lambda x: m.layer(x), lambda x: x.cos(), (x,))[:n]

    module = Function(body, layer=nn.Linear(4, 4))
    model = ingot.load(export(module, (torch.ones(4), torch.tensor(2))), "cpu")
    for inputs in (torch.ones(4), torch.tensor(3)), (-torch.ones(4), torch.tensor(1)):
        assert_agrees(model(*inputs), module(*inputs).numpy())


@pytest.mark.parametrize("batch", [(), (3,), (2, 3), (2, 2, 3)])
def test_attention_of_any_rank(batch):
    module = Function(lambda _, *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True))
    inputs = tuple(torch.randn(*batch, 5, 8) for _ in range(3))
    assert_agrees(ingot.load(export(module, inputs), "cpu")(*inputs), module(*inputs).numpy())


def test_a_saved_program_is_read_by_pytorch(tmp_path):
    module, x = nn.Linear(3, 2), torch.randn(4, 3)
    path = tmp_path / "model.pt2"
    torch.export.save(export(module, (x,)), path)
    assert "torch.export.load" in refusal(ingot.ModelError, ingot.load, path)
    assert_agrees(ingot.load(torch.export.load(path), "cpu")(x), module(x).numpy())


REFUSED = {
    "special_bessel_j0.default (1 node)": lambda _, x: torch.special.bessel_j0(x),
    "complex64": lambda _, x: torch.fft.rfft(x),
    "changes its input": lambda _, x: x.add_(1) * 2,
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(message):
    program = export(Function(REFUSED[message]), (torch.randn(4),))
    assert message in refusal(ingot.UnsupportedError, ingot.load, program, "cpu")


def test_weights_with_no_elements_are_refused():
    program = export(nn.Linear(3, 2, device="meta"), (torch.empty(4, 3, device="meta"),))
    assert "weight" in refusal(ingot.UnsupportedError, ingot.load, program, "cpu")


def test_a_wrong_input_is_refused():
    model = ingot.load(export(nn.Linear(3, 2), (torch.randn(4, 3),)), "cpu")
    assert "[4, 3]" in refusal(ingot.InputError, model, np.zeros((5, 3), np.float32))


def test_the_manual_s_examples(tmp_path):
    code = "".join(
        x.code for x in examples(DOCS / "using" / "pytorch.md") if x.language == "python"
    )
    script = f"import ingot.torch\n{code}"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment(), check=True)
    assert ingot.load(tmp_path / "softmax.ingot", "cpu")(torch.ones(3, 8)).shape == (3, 4)
