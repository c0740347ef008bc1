"""The pixel baseline."""

import keras
import tensorflow as tf

from tfmeta.methods.learner import Learner, State
from tfmeta.methods.protonet import closeness, prototypes_of


def _pixels(images: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tf.cast(images, tf.float32) / 255, [-1, images.shape[1:].num_elements()])


@keras.saving.register_keras_serializable("tfmeta")
class KNN(Learner):
    """ProtoNet without a network. With one shot, that is the nearest neighbour. It has nothing to train."""

    takes_class_numbers = True

    def adapt(self, state: State, support: tf.Tensor, labels: tf.Tensor) -> State:
        return state | {"prototypes": prototypes_of(_pixels(support), labels)}

    def classify(self, state: State, query: tf.Tensor) -> tf.Tensor:
        return closeness(_pixels(query), state["prototypes"])
