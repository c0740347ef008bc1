"""A convolution's kernel, as a point or as a Gaussian posterior."""

import warnings

import keras
import tensorflow as tf


class PointKernel(keras.layers.Layer):
    """An ordinary kernel."""

    def __init__(self, initial: tf.Tensor) -> None:
        super().__init__()
        self.mean = keras.Variable(initial, name="kernel")
        self.built = True

    def draw(self, seed: tf.Tensor | None) -> tf.Tensor:
        return tf.convert_to_tensor(self.mean)


class VariationalKernel(keras.layers.Layer):
    """The kernel of a TFP reparameterization layer: N(mean, softplus(rho)), with the prior N(0, 1).

    TFP's layers are Keras 2 layers, whose weights Keras 3 would silently leave untrained. So the TFP
    layer owns the distributions, and Keras 3 variables share their storage.
    """

    def __init__(self, initial: tf.Tensor, rho: float) -> None:
        import tensorflow_probability as tfp  # takes seconds, so only for --beta

        super().__init__()
        *size, channels, filters = initial.shape
        layer = tfp.layers.Convolution2DReparameterization(filters, size, bias_posterior_fn=None)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about TFP's own use of Keras 2
            layer.build((None, *size, channels))
        mean, untransformed_scale = layer.trainable_variables
        self.mean = keras.Variable(mean, name="kernel")
        self.rho = keras.Variable(untransformed_scale, name="rho")
        self.mean.assign(initial)
        self.rho.assign(tf.fill(initial.shape, float(rho)))
        self._tfp_layer = lambda: layer  # a closure hides it from Keras 3's tracking and saving
        self.built = True

    def draw(self, seed: tf.Tensor | None) -> tf.Tensor:
        """A sample of the posterior, or without a seed its mean."""
        posterior = self._tfp_layer().kernel_posterior
        return posterior.mean() if seed is None else posterior.sample(seed=seed)

    def sigma(self) -> tf.Tensor:
        return self._tfp_layer().kernel_posterior.stddev()

    def kl(self) -> tf.Tensor:
        layer = self._tfp_layer()
        return layer.kernel_posterior.kl_divergence(layer.kernel_prior)
