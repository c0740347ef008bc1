"""A stride-1 convolution with a large kernel, on maps laid out [height, width, batch, channels].

With many channels it is five real matrix products: a DFT, then Gauss's three-product rule. For 5x5 kernels
that is about a quarter of the direct form's arithmetic, and in this layout no step needs a transpose.
Autodiff gives derivatives of every order.
"""

import functools
import math

import numpy as np
import tensorflow as tf

_FEW_CHANNELS, _FEW_IMAGES = 3, 4
_SPECTRAL_FROM_CHANNELS, _SPECTRAL_FROM_BATCH = 32, 16  # thinner matrix products wait for memory
_SPECTRAL_UP_TO_SHARE = 0.65  # of the direct form's arithmetic
_LARGEST_TILE = 32
_SMALL_SPECTRUM = 2**26  # values; a larger one must not outweigh the maps


def convolve(x: tf.Tensor, kernel: tf.Tensor, pad: int) -> tf.Tensor:
    """[S, S, N, C] with [K, K, C, D] -> [S', S', N, D], where S' = S + 2 pad - K + 1, and pad is 0 or K // 2."""
    size, _, batch, channels = x.shape
    if not tf.config.list_logical_devices("GPU"):
        if channels <= _FEW_CHANNELS:
            return by_patches(x, kernel, pad)
        tiles, span = _tiling(size, kernel.shape[0], pad)
        if tiles > 1 and not are_few(batch) and _is_spectral_cheaper(span, (batch or 0) * tiles**2, kernel.shape, 0):
            return tiled(x, kernel, pad)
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


def are_few(images: int | None) -> bool:
    """Whether starting an operation on so many costs more than moving their maps through memory."""
    return images is not None and 0 < images <= _FEW_IMAGES


def direct(x: tf.Tensor, kernel: tf.Tensor, pad: int) -> tf.Tensor:
    def moved(maps: tf.Tensor, source: int, target: int) -> tf.Tensor:
        if are_few(x.shape[2]):  # oneDNN's transpose is slow to start
            return tf.stack(tf.unstack(maps, axis=source), target)
        return tf.transpose(maps, [2, 0, 1, 3] if source else [1, 2, 0, 3])

    return moved(tf.nn.conv2d(moved(x, 2, 0), kernel, 1, "SAME" if pad else "VALID"), 0, 2)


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


def _tiling(size: int, width: int, pad: int) -> tuple[int, int]:
    """How many tiles cover a side, and the side of each one's input."""
    out = size + 2 * pad - width + 1
    tiles = math.ceil(out / _LARGEST_TILE)
    return tiles, math.ceil(out / tiles) + width - 1


def tiled(x: tf.Tensor, kernel: tf.Tensor, pad: int) -> tf.Tensor:
    """`spectral` on overlapping tiles, as one larger batch: a DFT's cost for each pixel grows with the side."""
    size, _, batch, channels = x.shape
    width, _, _, filters = kernel.shape
    tiles, span = _tiling(size, width, pad)
    step, out = span - width + 1, size + 2 * pad - width + 1
    side = tiles * step + width - 1
    x = tf.pad(x, [[pad, side - size - pad]] * 2 + [[0, 0]] * 2)
    sources = np.arange(span)[:, None] + step * np.arange(tiles)
    x = tf.gather(tf.reshape(x, [side**2, -1]), sources[:, None, :, None] * side + sources[:, None])
    y = spectral(tf.reshape(x, [span, span, -1, channels]), kernel, 0)
    places = np.arange((step * tiles) ** 2).reshape(step, step, tiles, tiles).transpose(2, 0, 3, 1)
    y = tf.gather(tf.reshape(y, [places.size, -1]), places.reshape(step * tiles, -1)[:out, :out])
    return tf.reshape(y, [out, out, batch, filters])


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
