"""Prepared data sets, and the batches that are made from them."""
