"""The VAE of ARM's appendix C. Its one latent is a discrete group c.

The decoder is told the label, so c has to explain something else. The encoder is not, so it can group test images.
"""

import keras
import numpy as np
import tensorflow as tf

from tfmeta.nets.mlp import MLP
from tfmeta.nets.noise import subseed
from tfmeta.settings import Settings

_HIDDEN, _TEMPERATURE, _LARGEST_SIDE = 128, 0.5, 32


class GroupVAE(keras.Model):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        random, side = np.random.default_rng([settings.seed, 2]), min(settings.image_size, _LARGEST_SIDE)
        self.image_shape, values = (side, side, settings.channels), side**2 * settings.channels
        self.encoder = MLP([values, _HIDDEN, settings.learn_groups], random)
        self.decoder = MLP([settings.learn_groups + settings.classes, _HIDDEN, values], random)
        self.mean_image = self.add_weight(shape=(values,), initializer="zeros", name="mean_image", trainable=False)
        self.built = True

    def centre_on(self, images: tf.Tensor) -> None:
        """Starts from the mean image. Otherwise the first steps drive all images into a few groups, for good."""
        self.mean_image.assign(tf.reduce_mean(self.flat(images), 0))
        brightness = tf.clip_by_value(self.mean_image, 1e-3, 1 - 1e-3)
        self.decoder.biases[-1].assign(tf.math.log(brightness / (1 - brightness)))

    def encode(self, images: tf.Tensor) -> tf.Tensor:
        """log q(c | x)."""
        return tf.nn.log_softmax(MLP.apply(self.encoder.draw(), self.flat(images) - self.mean_image))

    def decode(self, groups: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """The logits of each pixel's brightness, for one-hot groups and labels."""
        return MLP.apply(self.decoder.draw(), tf.concat([groups, labels], -1))

    def negative_bound(self, images: tf.Tensor, labels: tf.Tensor, kl_weight: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """E_q[-log p(x | c, y)] + KL(q(c | x) | uniform), with c from the Gumbel-softmax relaxation."""
        log_q = self.encode(images)
        gumbel = -tf.math.log(-tf.math.log(tf.random.stateless_uniform(tf.shape(log_q), subseed(seed, 0), 1e-12, 1)))
        logits = self.decode(tf.nn.softmax((log_q + gumbel) / _TEMPERATURE), labels)
        error = tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(self.flat(images), logits), -1)
        kl = tf.reduce_sum(tf.exp(log_q) * (log_q + np.log(log_q.shape[-1])), -1)
        return tf.reduce_mean(error + kl_weight * kl)

    def flat(self, images: tf.Tensor) -> tf.Tensor:
        small = tf.image.resize(images, self.image_shape[:2], "area")
        return tf.reshape(small, [-1, np.prod(self.image_shape)]) / 255
