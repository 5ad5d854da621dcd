"""Beam search, sampling and consensus."""
