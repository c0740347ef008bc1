"""Models that adapt to new data, on TensorFlow and Keras 3."""

__version__ = "0.1.0"
