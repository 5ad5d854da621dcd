"""Holds the layers that the architectures share, and the policy on precision."""
