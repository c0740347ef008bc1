"""Tables and plots, as pure functions of stored records. Nothing here loads TensorFlow."""
