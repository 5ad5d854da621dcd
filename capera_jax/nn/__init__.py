"""Layers that the architectures share, and the policy on precision."""
