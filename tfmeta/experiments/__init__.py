"""The named experiments, and running what they still lack."""
