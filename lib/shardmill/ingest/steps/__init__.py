"""The steps across rows. Each costs nothing unless the pipeline names it."""
