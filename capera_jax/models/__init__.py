"""Holds a folder for each architecture, and the Flax modules that they share."""
