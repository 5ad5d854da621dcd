"""Answers questions about events, from the models and from measured motion."""
