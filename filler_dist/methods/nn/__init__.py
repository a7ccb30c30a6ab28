"""What the neural methods share: devices, batches, an optimiser and a training loop."""
