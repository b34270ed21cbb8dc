.PHONY: test-training test-distribute test-examples test-frameworks

test-training: test-distribute test-examples test-frameworks

test-distribute: $(READY)
	$(BIN)/pytest -m slow tests/training/test_distribute.py

test-examples: has-java $(READY)
	$(BIN)/pytest -m slow tests/training/test_examples.py

test-frameworks: .venv-frameworks/.installed
	.venv-frameworks/bin/pytest -m slow tests/training/test_frameworks.py

# Neither TensorFlow nor Spark is in here, as on the machines that train with these.
frameworks_NEEDS := -e '.[test]' 'torch>=2.16.0' 'jax>=0.12.2'
