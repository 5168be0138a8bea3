"""Fourier transforms of every kind of length, against NumPy."""

import numpy as np
import pytest
from support import FULL, Net, assert_agrees, normal

TESTS_PER_DEVICE = {} if FULL else {"vulkan": 2, "opencl": 1, "metal": 0, "cuda": 2}
# Those that one kernel does, those that take two, a matmul's, and those with a large prime factor.
LENGTHS = [2, 13, 1200, 4096, 7 * 11 * 13, 16384, 5 * 7**4, 37, 1031, 2 * 4099]


def parts(z, dtype=np.float32):
    return np.stack([z.real, z.imag], -1).astype(dtype)


def dft(target, x, *length, **attributes):
    net = Net(17)
    y = net.DFT(net.input(x), *map(np.int64, length), **attributes)
    return target.run(net.model(y), net.feeds, f16=True)[0]


@pytest.mark.parametrize("length", LENGTHS)
def test_complex_signals_in_both_directions(target, length):
    x = normal(2, length, 3, 2)
    z = x[..., 0] + 1j * x[..., 1]
    assert_agrees(dft(target, x), parts(np.fft.fft(z, axis=1)))
    assert_agrees(dft(target, x, inverse=1), parts(np.fft.ifft(z, axis=1)))


@pytest.mark.parametrize("length", LENGTHS)
def test_real_signals_that_are_cut_or_padded(cpu, length):
    x = normal(2, 1100, 1)
    spectrum = np.fft.rfft(x[..., 0], length)
    assert_agrees(dft(cpu, x, length, onesided=1), parts(spectrum))
    back = dft(cpu, parts(spectrum), length, onesided=1, inverse=1)
    assert_agrees(back[..., 0], np.float32(np.fft.irfft(spectrum, length)))


@pytest.mark.parametrize("length", [1, 64, 4500, 131])
def test_float64_keeps_its_precision(cpu, length):
    x = np.float64(normal(2, length, 2))
    expected = parts(np.fft.fft(x[..., 0] + 1j * x[..., 1]), np.float64)
    np.testing.assert_allclose(dft(cpu, x), expected, atol=1e-11)


def test_a_changing_batch(target):
    net = Net(17)
    runner = target.runner(net.model(net.DFT(net.input(normal(5, 67, 1), ["n", 67, 1]))))
    for x in normal(5, 67, 1), normal(7, 67, 1), normal(6, 67, 1):
        assert_agrees(runner.run([x])[0], parts(np.fft.fft(x[..., 0])))


def test_long_frames_on_each_device(target):
    x, window, net = normal(1, 3072, 1), np.float32(np.hanning(2048)), Net(17)
    (y,) = target.run(net.model(net.STFT(net.input(x), np.int64(512), window)), net.feeds)
    frames = np.lib.stride_tricks.sliding_window_view(x[0, :, 0], 2048)[::512]
    assert_agrees(y[0], parts(np.fft.rfft(frames * window)))


@pytest.mark.parametrize("samples", [60, "n"])
def test_the_phase_of_an_empty_bin_is_zero(target, samples):
    """As PyTorch exports `angle`, on a signal that starts constant."""
    x, net = np.concatenate([np.full((1, 30, 1), 0.5, np.float32), normal(1, 30, 1)], 1), Net(17)
    y = net.STFT(net.input(x, [1, samples, 1]), np.int64(10), np.ones(16, np.float32))
    real, imaginary = (net.Gather(y, np.int64(part), axis=3) for part in (0, 1))
    (phases,) = target.run(net.model(net.Atan(net.Div(imaginary, real))), net.feeds)
    bins = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(np.float64(x[0, :, 0]), 16)[::10])
    assert (bins[0, 1:] == 0).all()
    assert_agrees(phases[0], np.float32(np.arctan(np.tan(np.angle(bins)))))


def test_any_other_zero_over_zero_stays_nan(cpu):
    net = Net()
    y = net.Atan(net.Div(net.input(np.zeros(3, np.float32)), net.input(np.zeros(3, np.float32))))
    assert np.isnan(cpu.run(net.model(y), net.feeds)[0]).all()
