"""A stride-1 convolution with a large kernel, on maps laid out [height, width, batch, channels].

With many channels it is five real matrix products: a DFT, then Gauss's three-product rule. For 5x5 kernels
that is about a quarter of the direct form's arithmetic, and in this layout no step needs a transpose.
Autodiff gives derivatives of every order.
"""

import functools

import numpy as np
import tensorflow as tf

_FEW_CHANNELS = 3
_SPECTRAL_FROM_CHANNELS, _SPECTRAL_FROM_BATCH = 32, 16  # thinner matrix products wait for memory
_SPECTRAL_UP_TO_SHARE = 0.65  # of the direct form's arithmetic
_SMALL_SPECTRUM = 2**26  # values; a larger one must not outweigh the maps


def convolve(x: tf.Tensor, kernel: tf.Tensor, pad: int) -> tf.Tensor:
    """[S, S, N, C] with [K, K, C, D] -> [S', S', N, D], where S' = S + 2 pad - K + 1, and pad is 0 or K // 2."""
    size, _, batch, channels = x.shape
    if not tf.config.list_logical_devices("GPU"):
        if channels <= _FEW_CHANNELS:
            return by_patches(x, kernel, pad)
        if _is_spectral_cheaper(size, batch or 0, kernel.shape, pad):
            return spectral(x, kernel, pad)
    return direct(x, kernel, pad)


def _is_spectral_cheaper(size: int, batch: int, kernel: tf.TensorShape, pad: int) -> bool:
    width, _, channels, filters = kernel
    period, out = size + pad, size + 2 * pad - width + 1
    spectrum = 1.5 * period**2 * channels * filters  # the kernel's, which is kept for the gradient
    if channels < _SPECTRAL_FROM_CHANNELS or batch < _SPECTRAL_FROM_BATCH:
        return False
    if spectrum > max(_SMALL_SPECTRUM, 2 * size**2 * batch * channels):
        return False
    products = 4 * period**2 * (size * channels + out * filters) + spectrum * (1 + width**2 / batch)
    return products <= _SPECTRAL_UP_TO_SHARE * out**2 * width**2 * channels * filters


def direct(x: tf.Tensor, kernel: tf.Tensor, pad: int) -> tf.Tensor:
    y = tf.nn.conv2d(tf.transpose(x, [2, 0, 1, 3]), kernel, 1, "SAME" if pad else "VALID")
    return tf.transpose(y, [1, 2, 0, 3])


def by_patches(x: tf.Tensor, kernel: tf.Tensor, pad: int) -> tf.Tensor:
    width, _, _, filters = kernel.shape
    patches = patches_of(x, width, pad)
    y = tf.matmul(tf.reshape(patches, [patches.shape[0], -1]), tf.reshape(kernel, [-1, filters]), transpose_a=True)
    return tf.reshape(y, [*patches.shape[1:3], -1, filters])


def patches_of(x: tf.Tensor, width: int, pad: int) -> tf.Tensor:
    """[S, S, N, C] -> [K K C, S', S', N]: what each weight of a filter multiplies."""
    out = x.shape[0] + 2 * pad - width + 1
    planes = tf.pad(tf.transpose(x, [3, 0, 1, 2]), [[0, 0], [pad, pad], [pad, pad], [0, 0]])
    return tf.concat([planes[:, i : i + out, j : j + out] for i in range(width) for j in range(width)], 0)


def spectral(x: tf.Tensor, kernel: tf.Tensor, pad: int) -> tf.Tensor:
    size, _, batch, channels = x.shape
    width, _, _, filters = kernel.shape
    rows_in, columns_in, kernel_in, columns_out, rows_out = (tf.cast(m, x.dtype) for m in _transforms(size, width, pad))
    frequencies, out = rows_in.shape[0] // 2, rows_out.shape[0]
    x = tf.reshape(rows_in @ tf.reshape(x, [size, -1]), [-1, batch * channels])
    kernel, rows = tf.reshape(kernel, [width**2, -1]), []
    # One row frequency at a time, so that its spectrum stays in cache.
    for row, taps in zip(tf.split(x, frequencies), tf.split(kernel_in, frequencies), strict=True):
        y = tf.reshape(columns_in @ row, [-1, batch, channels]) @ tf.reshape(taps @ kernel, [-1, channels, filters])
        rows.append(columns_out @ tf.reshape(y, [-1, batch * filters]))
    y = rows_out @ tf.reshape(tf.concat(rows, 0), [2 * frequencies, -1])
    return tf.reshape(y, [out, out, batch, filters])


@functools.cache
def _transforms(size: int, width: int, pad: int) -> list[np.ndarray]:
    period = size + pad + (size + pad) % 2
    # A real input needs half the row frequencies. Shifted by a half, none of them is its own conjugate.
    rows, columns = np.arange(period // 2) + 0.5, np.arange(period)
    inputs, outputs, taps = np.arange(size), np.arange(size + 2 * pad - width + 1), pad - np.arange(width)

    def dft(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.exp(-2j * np.pi * np.outer(a, b) / period)

    f = dft(rows, inputs)
    rows_in = np.stack([f.real, f.imag], 1).reshape(-1, size)
    f = dft(columns, inputs)
    real, imaginary = np.hstack([f.real, -f.imag]), np.hstack([f.imag, f.real])
    columns_in = np.vstack([real + imaginary, real, imaginary])
    f = np.einsum("fi,gj->fgij", dft(rows, taps), dft(columns, taps)).reshape(len(rows), period, -1)
    kernel_in = np.concatenate([f.real, f.imag - f.real, f.real + f.imag], 1).reshape(-1, width**2)
    f = dft(outputs, columns).conj()
    columns_out = np.block([[f.real - f.imag, -f.imag, -f.real], [f.imag + f.real, f.real, -f.imag]])
    f = dft(outputs, rows).conj() * 2 / period**2
    rows_out = np.stack([f.real, -f.imag], 2).reshape(len(outputs), -1)
    return [rows_in, columns_in, kernel_in, columns_out, rows_out]
