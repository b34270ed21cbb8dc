"""What a pipeline and its features are. Imports neither Spark nor TensorFlow."""
