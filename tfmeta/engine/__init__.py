"""Training, testing and run folders. Nothing here names a method."""
