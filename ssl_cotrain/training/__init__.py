"""The training loop: state, batches, the train step and inference."""
