"""The LSTM decoder of the DNC paper."""
