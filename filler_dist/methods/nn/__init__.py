"""What the neural methods share: devices, batches and an optimiser."""
