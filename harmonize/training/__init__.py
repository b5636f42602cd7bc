"""Training: its configuration, losses, optimizers, checkpoints and the trainer."""
