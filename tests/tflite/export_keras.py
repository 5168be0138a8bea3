"""Converts Keras models and TensorFlow functions to TFLite. The weights are random.

Usage: python tests/tflite/export_keras.py FOLDER [NAME...]
"""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers


def chain(shape, *steps, dtype="float32", batch=1):
    return keras.Sequential([keras.Input(shape, batch_size=batch, dtype=dtype), *steps])


def application(kind, **options):
    """Its batch norms see some data first, or else the signal would vanish on its way through."""
    model = kind(
        input_shape=(64, 64, 3), weights=None, classes=10, classifier_activation=None, **options
    )
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    model(np.random.uniform(-1, 1, (32, 64, 64, 3)).astype("float32"), training=True)
    return model


def mobilenet_v2():
    return application(keras.applications.MobileNetV2, alpha=0.35)


def mobilenet_v3():
    return application(keras.applications.MobileNetV3Small, include_preprocessing=False)


def unet():
    x = keras.Input((None, None, 3))
    top = layers.Conv2D(8, 3, padding="same", activation="relu")(x)
    y = layers.SeparableConv2D(16, 3, padding="same", dilation_rate=2)(layers.MaxPool2D()(top))
    y = layers.GroupNormalization(4)(y)
    up = layers.Conv2DTranspose(8, 3, strides=2, padding="same", activation="elu")(y)
    y = layers.Concatenate()([up, top, layers.UpSampling2D(interpolation="bilinear")(y)])
    return keras.Model(x, layers.Conv2D(2, 1, activation="softmax")(y))


def transformer():
    tokens = keras.Input((12,), dtype="int32")
    x = layers.Embedding(50, 32)(tokens)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 8)(x, x, use_causal_mask=True))
    x = x + layers.Dense(32)(layers.Dense(64, activation="gelu")(x))
    return keras.Model(tokens, layers.Dense(5)(layers.GlobalAveragePooling1D()(x)))


def recurrent():
    both = layers.Bidirectional(layers.LSTM(8, return_sequences=True))
    return chain((20, 6), layers.Conv1D(8, 3, padding="causal"), both, layers.GRU(8))


class Stream(tf.Module):
    """Two signatures over one variable, with a branch and a spectrogram."""

    def __init__(self):
        self.total = tf.Variable(tf.ones([7, 33]), name="total")

    @tf.function(input_signature=[tf.TensorSpec([256])])
    def feed(self, sound):
        spectrum = tf.abs(tf.signal.stft(sound, 64, 32))
        loud = tf.reduce_sum(sound) > 0
        self.total.assign_add(tf.cond(loud, lambda: tf.math.log1p(spectrum), lambda: -spectrum))
        return {"total": self.total + 0, "peak": tf.argmax(spectrum, -1)}

    @tf.function(input_signature=[tf.TensorSpec([])])
    def scaled(self, factor):
        return {"total": self.total * factor}


def stream(folder):
    module = Stream()
    tf.saved_model.save(module, folder, {"feed": module.feed, "scaled": module.scaled})
    return tf.lite.TFLiteConverter.from_saved_model(folder).convert()


def convert(model, form="float32"):
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    shape = [1, *model.inputs[0].shape[1:]]
    if form != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if form == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if form in ("int8", "int16"):
        samples = np.random.uniform(-1, 1, (16, *shape)).astype("float32")
        converter.representative_dataset = lambda: ([x] for x in samples)
    if form == "int8":
        converter.inference_input_type = converter.inference_output_type = tf.int8
    if form == "int16":
        ops = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        converter.target_spec.supported_ops = [ops]
    return converter.convert()


MODELS = {
    "mobilenet_v2": (mobilenet_v2, ["float32", "int8", "int16"]),
    "mobilenet_v3": (mobilenet_v3, ["float16", "int8"]),
    "unet": (unet, ["float32"]),
    "transformer": (transformer, ["float32", "hybrid"]),
    "recurrent": (recurrent, ["float32"]),
}


def main():
    folder = Path(sys.argv[1])
    for name in sys.argv[2:] or [*MODELS, "stream"]:
        keras.utils.set_random_seed(0)
        if name == "stream":
            (folder / "keras_stream_float32.tflite").write_bytes(stream(str(folder / "saved")))
            continue
        make, forms = MODELS[name]
        model = make()
        for form in forms:
            (folder / f"keras_{name}_{form}.tflite").write_bytes(convert(model, form))


if __name__ == "__main__":
    main()
