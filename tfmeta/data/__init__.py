"""Data sets, episodes and shifts, in NumPy. Nothing here knows a model."""
