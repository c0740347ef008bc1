"""Networks as pure functions of weight tensors, so that an inner loop can differentiate through them."""
