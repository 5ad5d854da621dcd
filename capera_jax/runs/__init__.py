"""Workdirs, and what is done in them. The only reader of a ConfigDict."""
