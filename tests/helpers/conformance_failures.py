"""The tests of the ONNX suite that are expected to fail, each with its reason.

The list can only shrink: a test that is listed here and passes fails the run.
"""

GENERATOR = "expects the numbers of NumPy's generator, where the specification names none"
NOISE = "expects rounding noise of 2e-7 where the answer is 0, and allows 1e-7"
FRACTIONAL = (
    "aligns corners with a fractional length, where the specification's formula, ONNX Runtime"
    " and PyTorch use the whole number"
)
PICTURES = "ImageDecoder is refused, because the library holds no image codecs"

EXPECTED_FAILURES = {
    "test_bernoulli": GENERATOR,
    "test_bernoulli_double": GENERATOR,
    "test_bernoulli_double_expanded": GENERATOR,
    "test_bernoulli_expanded": GENERATOR,
    "test_bernoulli_seed": GENERATOR,
    "test_bernoulli_seed_expanded": GENERATOR,
    "test_dft_inverse": NOISE,
    "test_dft_inverse_opset19": NOISE,
    "test_image_decoder_decode_bmp_rgb": PICTURES,
    "test_image_decoder_decode_jpeg2k_rgb": PICTURES,
    "test_image_decoder_decode_jpeg_bgr": PICTURES,
    "test_image_decoder_decode_jpeg_grayscale": PICTURES,
    "test_image_decoder_decode_jpeg_rgb": PICTURES,
    "test_image_decoder_decode_png_rgb": PICTURES,
    "test_image_decoder_decode_pnm_rgb": PICTURES,
    "test_image_decoder_decode_tiff_rgb": PICTURES,
    "test_image_decoder_decode_webp_rgb": PICTURES,
    "test_resize_downsample_scales_cubic_align_corners": FRACTIONAL,
    "test_resize_downsample_scales_linear_align_corners": FRACTIONAL,
    "test_training_dropout": GENERATOR,
    "test_training_dropout_default": GENERATOR,
    "test_training_dropout_default_mask": GENERATOR,
    "test_training_dropout_mask": GENERATOR,
}
