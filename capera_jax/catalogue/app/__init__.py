"""The local app of a catalogue: a server on loopback, and the page that it serves."""
