"""Finds and reads checkpoints, both other libraries' and our own."""
