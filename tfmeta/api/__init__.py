"""From a user's images to labels, and to a model that runs elsewhere."""
