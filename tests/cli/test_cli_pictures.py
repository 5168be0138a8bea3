"""Pictures as cameras and editors save them, against Pillow."""

import io
import struct
import zlib

import numpy as np
import pytest
from checkout import ROOT
from PIL import Image, ImageOps

SHORT, LONG = 3, 4
# Smooth, so that JPEG keeps it, and unlike any flip or turn of itself.
Y, X = np.mgrid[:16, :24]
PHOTO = Image.fromarray(np.uint8(np.dstack([10 * X, 15 * Y, 250 - 4 * X - 6 * Y])))
ALPHA = Image.fromarray(np.uint8(25 + 10 * X))
UPRIGHT = np.asarray(PHOTO)


def exif(orientation, order="<", kind=SHORT, count=1):
    """Another entry comes first, and a thumbnail's directory with its own orientation follows."""

    def entry(tag, kind, count, value):
        return struct.pack(order + ("HHII" if kind == LONG else "HHIH2x"), tag, kind, count, value)

    head = (b"II" if order == "<" else b"MM") + struct.pack(order + "HIH", 42, 8, 2)
    main = entry(0x100, SHORT, 1, 5) + entry(0x112, kind, count, orientation)
    return head + main + struct.pack(order + "IH", 38, 1) + entry(0x112, SHORT, 1, 3) + bytes(4)


def saved(image, kind, **options):
    stream = io.BytesIO()
    image.save(stream, kind, **{"quality": 100, "subsampling": 0} | options)
    return stream.getvalue()


def chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def app1(data):
    return b"\xff\xe1" + struct.pack(">H", len(data) + 2) + data


def tagged(kind, data, image=PHOTO):
    plain = saved(image, kind)
    if kind == "PNG":
        return plain[:33] + chunk(b"eXIf", data) + plain[33:]
    xmp = app1(b"http://ns.adobe.com/xap/1.0/\0<x/>")
    return plain[:2] + xmp + b"\xff" + app1(b"Exif\0\0" + data) + plain[2:]


def read(ingot, content, channels=3):
    model = ingot.identity([1, channels, "h", "w"])
    pixels, notices = ingot.fed(model, "-i", ingot.save("picture", content), "--scale", 1)
    return pixels[0].transpose(1, 2, 0), notices


def assert_as_in_pillow(ingot, content, mode="RGB", tolerance=3):
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    expected = np.atleast_3d(upright.convert("RGBA").convert(mode))
    pixels, notices = read(ingot, content, len(mode))
    assert pixels.shape == expected.shape
    np.testing.assert_allclose(pixels, expected, atol=tolerance)
    return notices


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation(ingot, kind, order, orientation):
    content = tagged(kind, exif(orientation, order))
    assert assert_as_in_pillow(ingot, content, tolerance=3 if kind == "JPEG" else 0) == ""


def test_other_ways_to_write_the_orientation(ingot):
    plain = saved(PHOTO, "PNG")
    for content in (
        tagged("PNG", exif(6, ">", LONG)),
        tagged("PNG", b"Exif\0\0" + exif(6)),
        plain[:-12] + chunk(b"eXIf", exif(6)) + plain[-12:],  # after the pixels
    ):
        np.testing.assert_array_equal(read(ingot, content)[0], np.rot90(UPRIGHT, -1))
    assert assert_as_in_pillow(ingot, tagged("JPEG", exif(0))) == ""


@pytest.mark.parametrize(
    ("orientation", "turn"),
    [(3, "ROTATE_180"), (5, "TRANSPOSE"), (6, "ROTATE_90"), (8, "ROTATE_270")],
)
def test_the_demos_seven_as_a_phone_saves_it(ingot, orientation, turn):
    folder = ROOT / "examples" / "digits"
    stored = Image.open(folder / "seven.png").convert("RGB").transpose(Image.Transpose[turn])
    photo = ingot.save("photo.jpg", tagged("JPEG", exif(orientation, ">"), stored))
    ingot("run", folder / "digits.onnx", "-i", photo, "-o", "out")
    (scores,) = (ingot.folder / "out").iterdir()
    assert np.load(scores).argmax() == 7


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_damaged_exif_is_reported_and_ignored(ingot, kind):
    good = exif(6)
    for data in (
        *(good[:size] for size in (0, 3, 7, 9, 21, 33)),
        b"XX" + good[2:],
        good[:4] + b"\xff\xff\xff\xff" + good[8:],
        good[:4] + bytes(4) + good[8:],
        good[:8] + b"\xff\xff" + good[10:22],
        exif(9),
        exif(6, kind=2),
        exif(6, count=2**31),
    ):
        pixels, notices = read(ingot, tagged(kind, data))
        np.testing.assert_allclose(pixels, UPRIGHT, atol=5)
        assert "EXIF data is damaged" in notices


FORMS = {
    "palette": saved(PHOTO.quantize(200), "PNG"),
    "palette of 4 bits": saved(PHOTO.quantize(16), "PNG", bits=4),
    "transparent palette": saved(PHOTO.quantize(16), "PNG", transparency=bytes(range(0, 256, 16))),
    "transparent colour": saved(PHOTO, "PNG", transparency=PHOTO.getpixel((3, 3))),
    "transparent grey": saved(ALPHA, "PNG", transparency=35),
    "1 bit": saved(PHOTO.convert("1"), "PNG"),
    "transparent, grey with alpha": saved(Image.merge("LA", [PHOTO.convert("L"), ALPHA]), "PNG"),
    "opaque alpha": saved(PHOTO.convert("RGBA"), "PNG"),
    "grey JPEG": saved(PHOTO.convert("L"), "JPEG"),
    "progressive JPEG": saved(PHOTO, "JPEG", progressive=True),
    "RGB JPEG": saved(PHOTO, "JPEG", keep_rgb=True),
    "CMYK JPEG": saved(Image.merge("CMYK", [*PHOTO.split(), ALPHA]), "JPEG"),
}


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_pixels(ingot, form, mode):
    notices = assert_as_in_pillow(ingot, FORMS[form], mode)
    assert ("takes no alpha" in notices) == ("transparent" in form and mode != "RGBA")


def png(samples, colour_type, is_apples=False):
    height, width = samples.shape[:2]
    head = struct.pack(">IIBB3x", width, height, 8 * samples.itemsize, colour_type)
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in samples))
    chunks = [chunk(b"CgBI", b"\x50\0\x20\2")] * is_apples + [chunk(b"IHDR", head)]
    chunks += [chunk(b"IDAT", data[2:-4] if is_apples else data), chunk(b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_sixteen_bit_colour(ingot, channels):
    samples = np.random.default_rng(0).integers(0, 65536, (5, 7, 4)).astype(">u2")
    expected = samples[..., :channels] / 257
    if channels == 1:
        expected = samples[..., :3] @ [[0.299], [0.587], [0.114]] / 257
    pixels, _ = read(ingot, png(samples, 6), channels)
    np.testing.assert_allclose(pixels, expected, atol=1 if channels == 1 else 1e-4)


@pytest.mark.parametrize("channels", [3, 4])
def test_apples_png_has_its_colours_in_order(ingot, channels):
    """It stores BGR, multiplied by alpha."""
    stored = np.uint8([[[30, 20, 10, 255], [50, 20, 10, 51]]])
    expected = np.array([[[10, 20, 30, 255], [50, 100, 250, 51]]])[..., :channels]
    np.testing.assert_array_equal(read(ingot, png(stored, 6, True), channels)[0], expected)


def test_four_components_with_no_meaning_are_refused(ingot):
    picture = ingot.save("inks.jpg", FORMS["CMYK JPEG"].replace(b"Adobe", b"Other"))
    assert "four components" in ingot.refusal("run", ingot.identity([3, 16, 24]), "-i", picture)
