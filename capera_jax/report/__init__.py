"""Results as pages, tables and subtitles."""
