"""Has the workers of a Ray cluster read the files of an `index` run."""
