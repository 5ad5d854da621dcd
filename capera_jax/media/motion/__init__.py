"""Measures from the pixels how the camera travels, and what moves over the ground."""
