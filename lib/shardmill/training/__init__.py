"""Reading datasets for training. The only package that imports tensorflow."""
