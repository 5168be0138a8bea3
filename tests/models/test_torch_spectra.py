"""PyTorch's Fourier transforms, with complex tensors inside the graph."""

import ingot
import ingot.torch
import pytest
import torch
from torch import fft
from torch_support import assert_same

pytestmark = pytest.mark.filterwarnings("error::ingot.torch.FallbackWarning")


def spectrogram(x):
    window = torch.linspace(0, 1, 16).sin()
    return torch.stft(x[0], 16, 4, window=window, return_complex=True).abs() ** 2


def global_filter(x):
    weights = torch.view_as_complex(torch.stack([x[0, :, :21], x[1, :, :21]], -1))
    return fft.irfft2(fft.rfft2(x, norm="ortho") * weights, s=x.shape[1:], norm="ortho")


def shifted(x):
    z = fft.fftshift(fft.fft(x, 67) * torch.exp(1j * x[..., :1]), -1)
    return torch.view_as_real(fft.ifft(z.conj() + 2, dim=1, norm="forward"))


def phases(x):
    z = fft.fftn(torch.complex(x, x[0].cos()))
    return (z / (z[:1] + 100j)).angle().cos(), torch.polar(x.abs(), x).sum(1).imag * 2


FUNCTIONS = {
    "spectrogram": spectrogram,
    "global filter": global_filter,
    "shifted": shifted,
    "phases": phases,
    "token mixing": lambda x: fft.fft2(x).real + x,
    "long convolution": lambda x: fft.irfft(fft.rfft(x, 80) * fft.rfft(x[0], 80))[..., :40] * 2,
    "inverse of a real signal": lambda x: fft.ifft(x).reshape(-1, 8).abs(),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@torch.no_grad()
def test_compiled(name):
    torch.manual_seed(0)
    f, x = FUNCTIONS[name], torch.randn(3, 6, 40)
    assert_same(torch.compile(f, backend=ingot.torch.backend, options={"device": "cpu"})(x), f(x))


def test_exported_with_a_changing_batch():
    class Mixer(torch.nn.Module):
        def forward(self, x):
            return fft.irfft(fft.rfft(x).flatten(0, 1) * 1j)

    batch = {"x": {0: torch.export.Dim("batch")}}
    program = torch.export.export(Mixer(), (torch.randn(3, 2, 12),), dynamic_shapes=batch)
    model, x = ingot.load(program, "cpu"), torch.randn(5, 2, 12)
    assert_same(torch.from_numpy(model(x.numpy())), Mixer()(x))
