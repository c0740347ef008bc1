"""Any Keras 3 model as a backbone: a function of explicit weights and moments, like the built-in ones.

Its batch norm and dropout layers are replaced by ours. The stock ones keep state, cannot tell groups apart,
and have a wrong second derivative.
"""

import contextvars
import dataclasses
import functools
from collections.abc import Callable, Sequence

import keras
import tensorflow as tf

from tfmeta.errors import InputError
from tfmeta.nets import norm
from tfmeta.nets.brightness import scale_pixels
from tfmeta.nets.keras_models import network_for, replace_layers, widened
from tfmeta.nets.noise import dropout
from tfmeta.nets.norm import Moments
from tfmeta.nets.normalization import Normalization, normalize
from tfmeta.settings import Settings

# What hides a dependence from autodiff. IdentityN marks a custom gradient, which may be of first order only.
_OPAQUE = {"StopGradient", "PreventGradient", "IdentityN", "PyFunc", "PyFuncStateless", "EagerPyFunc"}


@dataclasses.dataclass
class _Pass:
    """What the replaced layers need to know about the call in progress, and what they report."""

    how: Normalization
    groups: int
    seed: tf.Tensor | None
    used: dict[int, Moments] = dataclasses.field(default_factory=dict)
    dropouts: int = 0


_PASS: contextvars.ContextVar[_Pass] = contextvars.ContextVar("pass")  # each replica's thread has its own


class _StandIn(keras.layers.Layer):
    def __init__(self, run: Callable[[tf.Tensor], tf.Tensor], name: str) -> None:
        super().__init__(name=name)
        self._run = run

    def compute_output_shape(self, shape: tuple) -> tuple:
        return shape

    def call(self, x: tf.Tensor, mask: None = None, training: bool | None = None) -> tf.Tensor:
        return self._run(x)


class KerasNet(keras.layers.Layer):
    def __init__(self, settings: Settings, own: keras.Model | None, context_channels: int = 0) -> None:
        super().__init__()
        self.settings, self.built = settings, True
        try:
            model, self._scale, self._offset = network_for(settings, own)
            self._channels = max(model.inputs[0].shape[-1], settings.channels)  # grey is repeated for an RGB model
            shape = (settings.image_size, settings.image_size, self._channels + context_channels)
            self.model = widened(model, shape) if context_channels else model
            norms: list[keras.Layer] = []
            stateless = replace_layers(self.model, functools.partial(self._stand_in, norms), shape)
        except ValueError as error:
            raise InputError(f"The backbone does not take images of {settings.image_size} pixels: {error}") from error
        self._parts = lambda: (stateless, norms)  # a closure hides them from Keras's tracking and saving
        if len(stateless.outputs) > 1 or len(stateless.outputs[0].shape) not in (2, 3, 4):
            raise InputError("A backbone must have one output: a vector, tokens or a map for each image.")
        if hidden := [v.path for v in stateless.variables if v.name == "moving_mean" and _is_trained(stateless, v)]:
            raise InputError(
                f"The backbone's batch norm {hidden[0].rpartition('/')[0]} is inside a custom layer or model, where "
                "it cannot be adapted. Build that part with the functional or Sequential API, or freeze it."
            )
        self.width, self._shape = stateless.outputs[0].shape[-1], shape

    def draw(self, seed: tf.Tensor | None = None) -> list[tf.Tensor]:
        return [tf.convert_to_tensor(variable) for variable in self.model.trainable_variables]

    def running_moments(self) -> list[Moments]:
        return [Moments(*map(tf.convert_to_tensor, (n.moving_mean, n.moving_variance))) for n in self._parts()[1]]

    def store_moments(self, measured: Sequence[Sequence[Moments]]) -> None:
        for layer, parts in zip(self._parts()[1], zip(*measured, strict=True), strict=True):
            mean, variance = norm.merge(parts)
            layer.moving_mean.assign(mean)
            layer.moving_variance.assign(variance)

    def check_second_derivatives(self) -> None:
        """Raises if differentiating through a gradient step would silently leave terms out."""
        run = tf.function(
            lambda w, x: self._features(w, x, _Pass(Normalization(fused=False), 1, None)), autograph=False
        )
        graph = run.get_concrete_function(self.draw(), tf.TensorSpec([2, *self._shape])).graph.as_graph_def()
        for node in (*graph.node, *(node for function in graph.library.function for node in function.node_def)):
            if node.op in _OPAQUE:
                raise InputError(
                    f"{self.settings.model} needs the backbone's second derivatives, and {node.name} would make them "
                    "wrong. Replace that layer, or for maml and protomaml choose first_order."
                )

    def _inputs(self, images: tf.Tensor) -> tf.Tensor:
        x = scale_pixels(images, tf.float32, self.settings)
        return tf.repeat(x, self._channels // x.shape[-1], -1) * self._scale + self._offset

    def _features(self, weights: Sequence[tf.Tensor], x: tf.Tensor, call: _Pass) -> tuple[tf.Tensor, list[Moments]]:
        """A map is averaged, and of tokens the first is taken."""
        model, norms = self._parts()
        _PASS.set(call)
        with keras.StatelessScope(list(zip(self.model.trainable_variables, weights, strict=True))):
            (y,) = keras.tree.flatten(model(keras.tree.map_structure(lambda _: x, model.input), training=False))
        features = tf.reduce_mean(y, [1, 2]) if y.shape.rank == 4 else y[:, 0] if y.shape.rank == 3 else y
        return features, [call.used[index] for index in range(len(norms))]

    def _stand_in(self, norms: list[keras.Layer], layer: keras.Layer) -> keras.Layer:
        if type(layer) is keras.layers.Dropout and layer.noise_shape is None:
            return _StandIn(functools.partial(self._dropout, layer.rate), layer.name)
        if type(layer) is not keras.layers.BatchNormalization or not layer.trainable:
            return layer
        if layer.axis not in (-1, len(layer.get_build_config()["input_shape"]) - 1):
            raise InputError(f"The backbone's {layer.name} must normalize the last axis.")
        norms.append(layer)
        return _StandIn(functools.partial(self._batch_norm, layer, len(norms) - 1), layer.name)

    def _dropout(self, rate: float, x: tf.Tensor) -> tf.Tensor:
        call = _PASS.get()
        call.dropouts += 1
        return dropout(x, rate, call.seed, call.dropouts)

    def _batch_norm(self, layer: keras.Layer, index: int, x: tf.Tensor) -> tf.Tensor:
        call, channels, places = _PASS.get(), x.shape[-1], x.shape[1:-1].num_elements()
        if index in call.used:
            raise InputError(f"The backbone calls {layer.name} twice. Each place needs a batch norm of its own.")
        gamma = tf.convert_to_tensor(layer.gamma) if layer.scale else tf.ones([channels])
        beta = tf.convert_to_tensor(layer.beta) if layer.center else tf.zeros([channels])
        groups, stored = call.groups if call.how.by_group else 1, call.how.stored[index] if call.how.stored else None
        maps = tf.transpose(tf.reshape(x, [-1, groups, places, channels]), [0, 2, 1, 3])
        maps = tf.reshape(maps, [1, 1, -1, groups, channels])
        maps, call.used[index] = normalize(maps, gamma, beta, stored, call.how, layer.epsilon)
        maps = tf.transpose(tf.reshape(maps, [-1, places, groups, channels]), [0, 2, 1, 3])
        return tf.reshape(maps, [-1, *x.shape[1:]])


class KerasEmbedding(KerasNet):
    """In the place of `Conv4`."""

    def apply(
        self,
        weights: Sequence[tf.Tensor],
        images: tf.Tensor,
        moments: Sequence[Moments] | None = None,
        seed: tf.Tensor | None = None,
        fused: bool = False,
    ) -> tuple[tf.Tensor, list[Moments]]:
        features, used = self._features(
            weights, self._inputs(images), _Pass(Normalization(moments, fused=fused), 1, seed)
        )
        return norm.unit_scale(features[:, None, None])[:, 0, 0] if self.settings.unit_features else features, used


class KerasMaps(KerasNet):
    """In the place of `ConvNet`."""

    def apply(
        self,
        weights: Sequence[tf.Tensor],
        images: tf.Tensor,
        normalization: Normalization,
        seed: tf.Tensor | None = None,
        context: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, list[Moments]]:
        groups, x = images.shape[0], tf.transpose(self._inputs(images), [1, 0, 2, 3, 4])
        if context is not None:
            x = tf.concat([x, tf.zeros_like(x[..., :1]) + tf.transpose(context, [2, 3, 0, 1, 4])], -1)
        features, used = self._features(weights, tf.reshape(x, [-1, *self._shape]), _Pass(normalization, groups, seed))
        return tf.reshape(features, [1, 1, -1, groups, self.width]), used


def _is_trained(model: keras.Model, moving_mean: keras.Variable) -> bool:
    """Whether its batch norm has other weights that train."""
    layer = moving_mean.path.rpartition("/")[0]
    return any(variable.path.rpartition("/")[0] == layer for variable in model.trainable_variables)
