"""TimeSformer, a video transformer with divided space-time attention."""
