"""Tokenizers, vocabularies, and other work on the text of captions."""
