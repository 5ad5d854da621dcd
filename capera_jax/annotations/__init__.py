"""Other people's caption files as one kind of record, for training and for scoring."""
