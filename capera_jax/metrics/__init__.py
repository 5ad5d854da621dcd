"""Strings and spans to numbers."""
