"""Turns files into frames, times, places and shots. This package knows nothing of captions."""
