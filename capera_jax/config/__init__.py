"""Typed settings, and how they are read from configs and overrides."""
