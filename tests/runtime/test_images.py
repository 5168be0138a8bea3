"""Images as inputs and outputs, copies between them and tensors, and the Vulkan example."""

import ctypes as c

import ingot
import numpy as np
import pytest
from c_api import TEMPORARY
from command_line import Shell
from images import FORMATS, TEXEL_TYPES, Copier, Image, ImageShape, bind_image
from support import Net, assert_agrees, load, open_device, reference, refusal

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def frame(height, width, layers=1, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (layers, height, width, 4), np.uint8)


def pack(pictures):
    """[N, C, H, W] as MPSImage lays it out: channels in fours, then slices, then pictures."""
    count, channels, height, width = pictures.shape
    slices = -(-channels // 4)
    texels = np.zeros((count * slices, height, width, 4), pictures.dtype)
    texels[..., 3] = channels < 4
    for n, channel in np.ndindex(count, channels):
        texels[n * slices + channel // 4, :, :, channel % 4] = pictures[n, channel]
    return texels


def assert_bytes_agree(actual, exact, margin=1e-3):
    assert np.abs(actual - np.clip(exact, 0, 255)).max() <= 0.5 + margin


@pytest.mark.parametrize("format", FORMATS)
def test_texels_survive(opened, format):
    texels = frame(3, 5, layers=2).astype(TEXEL_TYPES[FORMATS[format]])
    assert_agrees(Image.of(opened, format, texels).read(), texels)


@pytest.mark.parametrize("channels, format", [(1, "rgba32f"), (3, "rgba16f"), (9, "rgba32f")])
@pytest.mark.parametrize("is_channels_last", [False, True])
def test_any_channel_count_goes_four_to_a_texel(opened, channels, format, is_channels_last):
    pictures = np.random.default_rng(1).integers(-99, 99, (2, channels, 3, 5)).astype(np.float32)
    array = pictures.transpose(0, 2, 3, 1).copy() if is_channels_last else pictures
    texels = pack(pictures).astype(TEXEL_TYPES[FORMATS[format]])
    copier, image = Copier(opened), Image.of(opened, format, texels + 7)
    copier.copy(image, ingot.tensor(array, opened), is_channels_last=is_channels_last)
    assert_agrees(image.read(), texels)
    back = ingot.tensor(np.zeros_like(array), opened)
    assert_agrees(copier.copy(back, image, is_channels_last=is_channels_last).numpy(), array)


def test_bytes_are_exact_both_ways_and_clamp(opened):
    texels = np.arange(256, dtype=np.uint8).reshape(1, 8, 8, 4)
    copier, image = Copier(opened), Image.of(opened, "rgba8", texels)
    for kind, scale in (np.uint8, 1), (np.int32, 1), (np.float32, 255):
        tensor = ingot.tensor(np.zeros((8, 8, 4), kind), opened)
        copier.copy(tensor, image, is_channels_last=True)
        assert_agrees(tensor.numpy(), (texels[0] / scale).astype(kind))
        copier.copy(image.write(texels * 0), tensor, is_channels_last=True)
        assert_agrees(image.read(), texels)
    tensor.write(np.tile(np.float32([-3, 1.5, np.inf, np.nan]), (8, 8, 1)))
    assert (copier.copy(image, tensor, is_channels_last=True).read() == [0, 255, 255, 0]).all()


@pytest.mark.parametrize("format, is_bgr", [("rgba8", False), ("bgra8", False), ("bgra8", True)])
def test_a_model_between_two_frames(opened, format, is_bgr):
    net, texels = Net(), frame(6, 7)
    order = [2, 1, 0] if (format == "bgra8") != is_bgr else [0, 1, 2]
    x = ((texels[..., order] / np.float32(255) - MEAN) / DEVIATION).transpose(0, 3, 1, 2)
    weights = np.random.default_rng(2).standard_normal((3, 3, 3, 3), dtype=np.float32) / 4
    model = net.model(net.Conv(net.input(x), weights, pads=[1] * 4))
    expected = reference(model, net.feeds)[0]

    how = {"mean": MEAN, "deviation": DEVIATION, "is_bgr": is_bgr}
    runner = load(model, opened).runner()
    bind_image(runner, "input", 0, Image.of(opened, format, texels), **how)
    assert_agrees(runner.run()[0], expected)
    result = Image.of(opened, format, texels)
    assert_agrees(bind_image(runner, "output", 0, result, **how).run()[0], result.read())
    exact = 255 * (expected.transpose(0, 2, 3, 1) * DEVIATION + MEAN)
    assert_bytes_agree(result.read()[..., order], exact)
    assert (result.read()[..., 3] == 255).all()
    runner.bind_output(0, None)
    assert_agrees(runner.run([x.copy()])[0], expected)


@pytest.mark.parametrize("f16", [False, True])
def test_conversion_fuses_and_may_work_in_place(opened, f16):
    net, texels = Net(), frame(4, 9)
    model = net.model(net.Sqrt(net.input(np.float32(0), ["n", 4, "height", "width"])))
    image = Image.of(opened, "rgba8", texels)
    runner = load(model, opened, f16).runner()
    for side in "input", "output":
        bind_image(runner, side, 0, image)
    runner.run(outputs=())
    assert_bytes_agree(image.read(), 255 * np.sqrt(texels / 255))
    assert runner._last_plan.dispatches == 1


def test_temporary_images_are_recycled(opened):
    net = Net()
    runner = load(net.model(net.Neg(net.input(np.float32(0), [1, "c", 2, 3]))), opened).runner()
    shape = c.byref(ImageShape(FORMATS["rgba8"], 3, 2))
    for seed in range(3):
        texels = frame(2, 3, seed=seed)
        image = Image("runner_create_image", runner, shape, TEMPORARY).write(texels)
        (result,) = bind_image(runner, "input", 0, image, channels=2).run()
        assert_agrees(result, texels[..., :2].transpose(0, 3, 1, 2) / np.float32(-255))
        if seed == 0:
            first = runner.memory.allocations
    assert (runner.memory.allocations, runner.memory.idle) == (first, 24)
    assert "used it up" in refusal(ingot.InputError, image.read)


def test_images_that_do_not_suit_are_refused(opened):
    net = Net()
    x, flat = np.ones((1, 6, 2, 3), np.float32), np.ones(4, np.float32)
    runner = load(net.model(net.Neg(net.input(x)), net.Neg(net.input(flat))), opened).runner()
    runner.set_inputs(net.feeds)
    single, wide, good = (
        Image.of(opened, "rgba8", frame(*size)) for size in [(2, 3), (2, 4, 2), (2, 3, 2)]
    )
    assert "take 2 layers" in refusal(ingot.InputError, bind_image, runner, "input", 0, single)
    assert "[1, 6, 2, 4]" in refusal(ingot.InputError, bind_image, runner, "input", 0, wide)
    assert "rank 1" in refusal(ingot.InputError, bind_image, runner, "input", 1, single)
    assert "finite" in refusal(
        ingot.UsageError, bind_image, runner, "input", 0, good, mean=[np.nan]
    )
    assert "4 wide" in refusal(ingot.InputError, bind_image(runner, "output", 0, wide).run)
    bind_image(runner, "output", 0, good).run(outputs=())
    refusal(ingot.UsageError, runner.wait, [0], resident=True)
    assert "24 bytes" in refusal(ingot.InputError, single.write, frame(2, 2))
    refusal(ingot.UsageError, single.read, capacity=23)
    refusal(ingot.InputError, Copier(opened).copy, wide, ingot.tensor(x, opened))
    refusal(ingot.InputError, Copier(opened).copy, ingot.tensor(x, opened), wide)
    for shape in ImageShape(9, 1, 1), ImageShape(1, 0, 1):
        refusal(ingot.UsageError, Image, "image_create", opened, c.byref(shape))
    runner.bind_output(0, None)
    assert_agrees(runner.run()[0], -x)


def test_an_image_past_the_gpu_s_limits_is_refused(gpu):
    shape = c.byref(ImageShape(FORMATS["rgba8"], 1 << 24, 1))
    device = open_device(gpu.device, gpu.limits)
    assert "allows" in refusal(ingot.LimitError, Image, "image_create", device, shape)


def read_ppm(path):
    _, size, _, pixels = path.read_bytes().split(b"\n", 3)
    width, height = map(int, size.split())
    return np.frombuffer(pixels, np.uint8).reshape(height, width, 3)


def test_vulkan_example_filters_the_frame_that_it_drew(tmp_path):
    Shell(tmp_path).start("frame.ppm", "result.ppm", program="vulkan_frame")
    drawn, result = read_ppm(tmp_path / "frame.ppm"), read_ppm(tmp_path / "result.ppm")
    assert len(np.unique(drawn.reshape(-1, 3), axis=0)) > 4
    x = np.pad((drawn / 255 - 0.5) / 0.25, [(1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), axis=(0, 1))
    emboss = np.array([[-2, -1, 0], [-1, 1, 1], [0, 1, 2]])
    assert_bytes_agree(result, 255 * (np.tanh((windows * emboss).sum((-2, -1))) * 0.25 + 0.5))
