"""The command line, which turns flags into calls of the package and their results into text.

Each command imports what it needs when it runs, so that `--help` and `score` do not wait for JAX.
"""
