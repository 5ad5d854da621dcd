"""The consecutive differentiable neural computer."""
