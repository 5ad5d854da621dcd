"""Footage to a model's inputs, and their caches."""
