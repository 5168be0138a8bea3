"""Fourier transforms that are long enough to run in steps, against NumPy."""

import numpy as np
import pytest
from support import FULL, Net, assert_agrees, normal

TESTS_PER_DEVICE = {} if FULL else {"vulkan": 1, "opencl": 0, "metal": 0, "cuda": 1}
# A power of two, mixed factors, a prime, and twice a prime.
LENGTHS = [16384, 1200, 1031, 2 * 1031]


def parts(z):
    return np.stack([z.real, z.imag], -1).astype(np.float32)


def dft(target, x, *length, **attributes):
    net = Net(17)
    y = net.DFT(net.input(x), *map(np.int64, length), **attributes)
    return target.run(net.model(y), net.feeds, f16=True)[0]


@pytest.mark.parametrize("length", LENGTHS)
def test_complex_signals_in_both_directions(cpu, length):
    x = normal(2, length, 3, 2)
    z = x[..., 0] + 1j * x[..., 1]
    assert_agrees(dft(cpu, x), parts(np.fft.fft(z, axis=1)))
    assert_agrees(dft(cpu, x, inverse=1), parts(np.fft.ifft(z, axis=1)))


@pytest.mark.parametrize("length", LENGTHS)
def test_real_signals_that_are_cut_or_padded(cpu, length):
    x = normal(2, 1100, 1)
    spectrum = np.fft.rfft(x[..., 0], length)
    assert_agrees(dft(cpu, x, length, onesided=1), parts(spectrum))
    back = dft(cpu, parts(spectrum), length, onesided=1, inverse=1)
    assert_agrees(back[..., 0], np.float32(np.fft.irfft(spectrum, length)))


def test_long_frames_on_each_device(target):
    x, window, net = normal(1, 3072, 1), np.float32(np.hanning(2048)), Net(17)
    (y,) = target.run(net.model(net.STFT(net.input(x), np.int64(512), window)), net.feeds)
    frames = np.lib.stride_tricks.sliding_window_view(x[0, :, 0], 2048)[::512]
    assert_agrees(y[0], parts(np.fft.rfft(frames * window)))
