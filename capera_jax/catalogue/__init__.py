"""Keeps a searchable catalogue of footage, and writes its page, table, maps and subtitles."""
