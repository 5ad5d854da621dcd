"""Files to frames and times. It knows no caption."""
