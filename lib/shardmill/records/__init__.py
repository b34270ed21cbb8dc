"""Arrow in, TFRecord bytes out, and back. Needs neither Spark nor TensorFlow."""
