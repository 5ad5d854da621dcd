"""C3D, the convolutional backbone of the DNC paper."""
