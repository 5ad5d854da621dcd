"""Training runs and sweeps: their set-up, the step and the loop, and exports of their models."""
