"""A loaded model, and the pipeline that takes files to captions."""
