FRAMEWORKS := .venv-frameworks/.installed

.PHONY: test-training test-distribute test-examples test-frameworks

test-training: test-distribute test-examples test-frameworks

test-distribute: $(READY)
	$(BIN)/pytest -m slow tests/training/test_distribute.py

test-examples: $(READY)
	$(BIN)/pytest -m slow tests/training/test_examples.py

test-frameworks: $(FRAMEWORKS)
	.venv-frameworks/bin/pytest -m slow tests/training/test_frameworks.py

# Neither TensorFlow nor Spark is in here, as on the machines that train with these.
$(FRAMEWORKS): setup.cfg | $(UV)
	$(UV) venv --quiet --allow-existing --python .venv-uv/bin/python $(@D)
	$(UV) pip install --quiet --python $(@D) -e . torch jax pytest hypothesis
	touch $@
