"""Reads other people's caption files into one kind of record, for training and for scoring.

Start with `readers`, whose `FORMATS` lists every format that is read.
"""
