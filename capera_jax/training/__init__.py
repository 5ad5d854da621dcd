"""The step, its objectives, the loop and checkpoints."""
