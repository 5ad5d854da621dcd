"""The index of a folder of footage, and its search."""
