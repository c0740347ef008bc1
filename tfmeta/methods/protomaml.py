"""ProtoMAML (Triantafillou et al., 2020)."""

import keras
import tensorflow as tf

from tfmeta.methods.learner import State
from tfmeta.methods.maml import MAML, Head
from tfmeta.methods.protonet import prototypes_of


@keras.saving.register_keras_serializable("tfmeta")
class ProtoMAML(MAML):
    """MAML whose head starts as ProtoNet's classifier: weights 2c and bias -|c|^2 for each prototype c.

    The outer gradient flows through the prototypes, with `--first_order` too.
    """

    learns_head = False

    def first_head(self, state: State, support: tf.Tensor, labels: tf.Tensor) -> Head:
        prototypes = prototypes_of(self.read_support(state, support)[1], labels)
        return Head(2 * prototypes, -tf.reduce_sum(tf.square(prototypes), -1))
