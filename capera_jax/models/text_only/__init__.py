"""The encoder of a captioner that is trained on captions alone."""
