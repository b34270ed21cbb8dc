"""The steps across rows, one in each module."""
