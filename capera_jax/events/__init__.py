"""Finds where events start and end."""
