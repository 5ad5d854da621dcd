"""CapERA's GPT-like decoder."""
