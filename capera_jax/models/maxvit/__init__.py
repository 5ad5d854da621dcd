"""MaxViT, an image backbone that reads each frame alone."""
