"""Other people's caption files as one kind of record, for training and for scoring.

`readers` is the way in. Each form of file has a module of its own, which `readers.FORMS` lists.
"""
