"""How the command line turns files and options into a model's inputs."""

import io

import ml_dtypes
import numpy as np
import onnx
import pytest
from PIL import Image
from support import DTYPES, Net, seeds

CUBE = np.arange(24).reshape(2, 3, 4)


def npy_bytes(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, np.asarray(array), version)
    return stream.getvalue()


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: dtype.__name__)
def test_every_type_passes_through(ingot, dtype):
    x = (CUBE - 5).astype(dtype)
    y, notices = ingot.fed(ingot.identity(x.shape, dtype), "-i", ingot.save("x.npy", x))
    assert_same(y.view(dtype) if dtype is ml_dtypes.bfloat16 else y, x)
    assert notices == ""


@pytest.mark.parametrize("shape", [(), (0, 3), (1,) * 16])
def test_unusual_shapes(ingot, shape):
    x = np.full(shape, 7, np.float32)
    assert_same(ingot.fed(ingot.identity(shape), "-i", ingot.save("x.npy", x))[0], x)


@pytest.mark.parametrize(
    ("version", "dtype", "order"), [(1, ">f4", "C"), (2, "<f4", "F"), (3, ">f4", "F")]
)
def test_npy_variants(ingot, version, dtype, order):
    path = ingot.save("é x=1.bin", npy_bytes(CUBE.astype(dtype, order=order), (version, 0)))
    assert_same(ingot.fed(ingot.identity(CUBE.shape), "-i", path)[0], CUBE.astype(np.float32))


HALF_TIES = [0, -0.0, 2**-25, 3 * 2**-25, 2**-14, 1 + 2**-11, 1 + 3 * 2**-11, 2047.9, 65519, np.inf]


@pytest.mark.parametrize(
    ("x", "dtype"),
    [
        (np.float64([0.1, -1e30, np.nan]), np.float32),
        (np.float64([*HALF_TIES, np.nan]), np.float16),
        (np.float16([6e-8, -65504, np.inf]), np.float32),
        (np.int32([-(2**31), 5]), np.int64),
        (np.uint64([2**63 - 1]), np.int64),
        (np.float64([101, -3]), np.int64),
        (np.int64([0, 1]), np.bool_),
    ],
)
def test_conversions_come_with_a_notice(ingot, x, dtype):
    y, notices = ingot.fed(ingot.identity(x.shape, dtype), "-i", ingot.save("x.npy", x))
    assert_same(y, x.astype(dtype))
    assert f"from {x.dtype} to {y.dtype}" in notices


@pytest.mark.parametrize(
    ("x", "dtype", "cause"),
    [
        (np.int64([1, 2**31]), np.int32, "element 1 is 2147483648"),
        (np.int32([2**24 + 1]), np.float32, "16777217"),
        (np.int64([-1]), np.uint64, "-1"),
        (np.float64([0.5]), np.int64, "0.5"),
        (np.float64([np.nan]), np.int64, "nan"),
        (np.float64([1e300]), np.float32, "1e+300"),
        (np.uint8([255]), np.float32, "holds uint8, and the model takes float32"),
    ],
)
def test_conversions_that_would_change_values(ingot, x, dtype, cause):
    model = ingot.identity(x.shape, dtype)
    assert cause in ingot.refusal("run", model, "-i", ingot.save("x.npy", x))


def test_onnx_tensors(ingot):
    x = np.arange(-300, 300).reshape(2, 300)
    raw = onnx.numpy_helper.from_array(x, "any name")
    listed = onnx.helper.make_tensor("", onnx.TensorProto.INT64, x.shape, x.ravel().tolist())
    for tensor in raw, listed:
        model = ingot.identity(x.shape, np.int64)
        assert_same(ingot.fed(model, "-i", ingot.save("input_0.pb", tensor))[0], x)


def encoded(pixels, kind="PNG"):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, kind)
    return stream.getvalue()


def photo(height, width, channels=3):
    """Smooth, with values that differ from pixel to pixel and from channel to channel."""
    y, x, c = np.ogrid[:height, :width, :channels]
    return (127 + 120 * np.sin(y / 7 + c) * np.cos(x / 5 - 2 * c)).astype(np.uint8)


GOOD = npy_bytes(np.ones((1, 3, 4, 4), np.float32))
BAD_FILES = {
    "empty.npy": (b"", "empty"),
    "text.csv": (b"1,2,3\n", "not a .npy"),
    "archive.npz": (b"PK\3\4...", "zip archive"),
    "pointer.npy": (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    "header.npy": (GOOD[:40], "truncated"),
    "data.npy": (GOOD[:-1], "needs 192 bytes of data, and it has 191"),
    "version.npy": (GOOD[:6] + b"\x09" + GOOD[7:], "version 9"),
    "huge.npy": (GOOD.replace(b"4, 4), }" + b" " * 20, b"4294967296, 4294967296), }  "), "limit"),
    "complex.npy": (npy_bytes(np.complex64([1])), "<c8"),
    "shape.npy": (npy_bytes(np.ones((3, 4, 4), np.float32)), "is 3x4x4, and should be 1x3x4x4"),
    "noise.pb": (b"\xff" * 9, "ONNX tensor"),
    "cut.png": (encoded(photo(40, 40))[:300], "truncated"),
    "cut.jpg": (encoded(photo(80, 80), "JPEG")[:1000], "truncated"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_bad_files(ingot, name):
    content, cause = BAD_FILES[name]
    message = ingot.refusal("run", ingot.identity([1, 3, 4, 4]), "-i", ingot.save(name, content))
    assert f"{name}, for input 'x': " in message
    assert cause in message.partition("'x'")[2]


@pytest.mark.parametrize("seed", seeds(4, 200))
def test_damaged_npy_headers_never_crash(ingot, seed):
    random, content = np.random.default_rng(seed), bytearray(GOOD)
    for position in random.integers(8, 75, size=3):
        content[position] = random.choice(list(b"\0\xff(),:'9-}"))
    ingot.refusal("run", ingot.identity([5]), "-i", ingot.save("x.npy", bytes(content)))


def test_inputs_by_name_and_in_order(ingot):
    model = ingot.identity([1], inputs=("a", "b=c", "d"), outputs=("x", "y", "z"))
    one, two, three = (ingot.save(f"{n}.npy", np.float32([n])) for n in (1, 2, 3))
    report = ingot.json("run", model, "-i", one, "-i", three, "-i", f"b=c={two}")
    assert [output["max"] for output in report["outputs"]] == [1, 2, 3]
    assert "'e'" in ingot.refusal("run", model, "-i", f"e={one}")
    assert "input 'b=c' (float32 1) is missing" in ingot.refusal("run", model, "-i", one)
    assert "the model has 3" in ingot.refusal("run", model, *["-i", one] * 4)
    assert "twice" in ingot.refusal("run", model, *["-i", f"a={one}"] * 2, status=2)
    assert "absent.npy: No such file" in ingot.refusal("run", model, "-i", "absent.npy")


def test_dynamic_dimensions(ingot):
    model = ingot.identity(["batch", 256], inputs=("a", "b"), outputs=("x", "y"))
    assert "<batch>x256" in ingot.refusal("run", model)
    assert "taking 1x256" in ingot("inspect", model).stderr
    assert ingot.json("inspect", model)["inputs"][0]["shape"] == ["batch", 256]
    assert ingot("inspect", model, "--shape", "b=64x256").stderr == ""
    assert ingot.json("inspect", model, "--shape", "b=64x256")["io_bytes"] >= 2 * 64 * 256 * 4
    assert "does not fit" in ingot.refusal("inspect", model, "--shape", "a=2x255")
    assert "limit" in ingot.refusal("inspect", model, "--shape", "a=99999999999x256")
    assert "'2x'" in ingot.refusal("inspect", model, "--shape", "a=2x", status=2)


def test_made_up_indices_are_in_range(ingot):
    net, sizes = Net(), {"input_ids": 30, "token_type_ids": 1, "position_ids": 40, "mask": 2}
    rows = [
        net.Gather(np.ones((size, 4), np.float32), net.input(np.zeros((2, 40), np.int64)))
        for size in sizes.values()
    ]
    model = net.model(*rows)
    for name, node, value in zip(sizes, model.graph.node, model.graph.input, strict=True):
        node.input[1] = value.name = name
    assert ingot.json("bench", ingot.save("text.onnx", model), "--runs", 1)["runs"] == 1


def test_picture_layouts_and_types(ingot):
    pixels = photo(6, 9)
    path = ingot.save("photo.png", encoded(pixels))
    channels_first, notices = ingot.fed(ingot.identity(["n", 3, "h", "w"]), "-i", path)
    np.testing.assert_allclose(channels_first, pixels.transpose(2, 0, 1)[None] / 255, rtol=1e-6)
    assert notices == ""
    assert_same(ingot.fed(ingot.identity([6, 9, 3], np.uint8), "-i", path)[0], pixels)


@pytest.mark.parametrize(
    ("pixels", "kind", "mode", "tolerance"),
    [
        (photo(16, 16)[..., 0], "PNG", "RGB", 0),
        (photo(16, 16, 4), "PNG", "RGB", 0),
        (photo(16, 16, 4), "PNG", "RGBA", 0),
        (photo(16, 16), "PNG", "L", 2),  # stb rounds the luma weights to eight bits
        (photo(16, 16), "JPEG", "RGB", 3),  # decoders differ in how they enlarge the chroma
    ],
)
def test_pictures_decode_as_in_pillow(ingot, pixels, kind, mode, tolerance):
    path = ingot.save("picture", encoded(pixels, kind))
    expected = np.atleast_3d(Image.open(ingot.folder / path).convert(mode))
    actual, _ = ingot.fed(ingot.identity([1, *expected.shape]), "-i", path, "--scale", 1)
    np.testing.assert_allclose(actual[0], expected, atol=tolerance)


def test_sixteen_bit_pictures_keep_their_depth(ingot):
    pixels = np.uint16([[0, 1], [40000, 65535]])
    actual, _ = ingot.fed(ingot.identity([1, 2, 2]), "-i", ingot.save("deep.png", encoded(pixels)))
    np.testing.assert_allclose(actual[0], pixels / 65535, rtol=1e-6)


def test_imagenet_preset_matches_pillow(ingot):
    pixels = photo(300, 451)
    resized = np.asarray(Image.fromarray(pixels).resize((384, 256), Image.Resampling.BILINEAR))
    mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    expected = (resized[16:240, 80:304] / 255 - mean) / std
    words = [ingot.identity([1, 3, 224, 224]), "-i", ingot.save("photo.png", encoded(pixels))]
    preset, _ = ingot.fed(*words, "--imagenet")
    # Pillow rounds to eight bits after each direction.
    np.testing.assert_allclose(preset[0].transpose(1, 2, 0), expected, atol=1.01 / 255 / min(std))
    steps = "--resize 256 --crop 224 --scale 1/255 --mean .485,.456,.406 --std .229,.224,.225"
    assert_same(ingot.fed(*words, *steps.split())[0], preset)


@pytest.mark.parametrize("size", [(1, 1), (17, 29), (45, 7), (64, 100)])
def test_resizing_matches_pillow(ingot, size):
    pixels = np.random.default_rng(0).integers(256, size=(20, 30), dtype=np.uint8)
    expected = Image.fromarray(pixels).convert("F").resize(size[::-1], Image.Resampling.BILINEAR)
    path = ingot.save("noise.png", encoded(pixels))
    actual, _ = ingot.fed(ingot.identity([1, *size]), "-i", path, "--scale", 1)
    np.testing.assert_allclose(actual[0], np.asarray(expected), atol=1e-3)


def test_pictures_that_do_not_fit(ingot):
    path = ingot.save("photo.png", encoded(photo(20, 30)))
    words = [ingot.identity([1, 3, 10, 10]), "-i", path]
    assert "from 20x30 to the model's 10x10" in ingot.fed(*words)[1]
    assert "leave the picture 10x15" in ingot.refusal("run", *words, "--resize", 10)
    assert "cannot crop 25x25" in ingot.refusal("run", *words, "--crop", 25)
    assert "each side" in ingot.refusal("run", *words, "--resize", 10**12)
    assert "has 2 values" in ingot.refusal("run", *words, "--crop", 10, "--mean", "1,2")
    assert "1x600" in ingot.refusal("run", ingot.identity([1, 600]), "-i", path)
