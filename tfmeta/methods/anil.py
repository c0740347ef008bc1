"""Almost no inner loop (Raghu, Raghu, Bengio and Vinyals, 2019)."""

import keras

from tfmeta.methods.maml import MAML


@keras.saving.register_keras_serializable("tfmeta")
class ANIL(MAML):
    """MAML whose inner loop changes only the head.

    With `--beta` it is the study's meta-regularized ANIL: one sample of the body per step, a head
    without a prior, and the KL term in the outer loss alone.
    """

    adapts_body = False
