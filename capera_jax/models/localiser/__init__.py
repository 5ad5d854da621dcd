"""The model that finds the events of a long video."""
