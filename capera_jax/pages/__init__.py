"""What the HTML pages of captions, catalogues and reports have in common."""
