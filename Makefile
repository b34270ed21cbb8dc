PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
JAVA_VERSION := 25
JAVA := $(if $(JAVA_HOME),$(JAVA_HOME)/bin/)java
BIN := .venv/bin
READY := .venv/.installed
CONNECTOR := com.linkedin.sparktfrecord:spark-tfrecord_2.13:0.7.0
CONNECTOR_JAR ?= jars/spark-tfrecord_2.13-0.7.0.jar
ROWS ?= 3000000
ROUNDS ?= 3

export PATH := $(CURDIR)/$(BIN):$(PATH)
export CONNECTOR_JAR
# The tests start Python hundreds of times, and uv installs no bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-bounds test-sql test-memory test-connector connector-jar lint bench clean has-python has-java

demo: has-java $(READY)
	$(BIN)/shardmill demo

test: has-java $(READY)
	$(BIN)/pytest -m "not connector and not slow" --numprocesses 2 --dist loadfile

# Spark and the commands call no kernel that the other tests do not.
test-bounds: $(READY)
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -m "not connector and not slow and not spark" --ignore tests/cli

test-sql: has-java $(READY)
	$(BIN)/pytest -m slow tests/conform/test_spark_sql.py

test-memory: has-java $(READY)
	$(BIN)/pytest -m slow tests/ingest/test_memory.py

test-connector: has-java $(READY) $(CONNECTOR_JAR)
	$(BIN)/pytest -m connector

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: has-java $(READY) $(CONNECTOR_JAR)
	$(BIN)/python benchmarks/run.py --rows $(ROWS) --rounds $(ROUNDS) $(CASES)

has-python:
	@$(if $(filter $(PYTHON_VERSION).%,$(shell "$(PYTHON)" --version 2>/dev/null || true)),,\
		$(error shardmill needs Python $(PYTHON_VERSION): install it, or name it in PYTHON))

has-java:
	@$(if $(shell "$(JAVA)" -version 2>&1 | grep 'version "$(JAVA_VERSION)[."]'),,\
		$(error shardmill needs Java $(JAVA_VERSION): install it, or name its folder in JAVA_HOME))

# An environment of another Python is replaced.
$(READY): setup.cfg .python-version | has-python
	test -x $(BIN)/python$(PYTHON_VERSION) || $(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --editable '.[spark,tensorflow,dev]'
	touch $@

# Spark's own resolver fetches a jar, as it does for `spark.jars.packages`.
define fetch-jar
mkdir -p jars && touch jars/nothing.py
SPARK_LOCAL_IP=127.0.0.1 $(BIN)/spark-submit --packages $(1) \
	--conf spark.jars.ivy=$(CURDIR)/jars/ivy jars/nothing.py
cp jars/ivy/jars/*$(@F) $@
endef

connector-jar: $(CONNECTOR_JAR)
jars/spark-tfrecord_2.13-0.7.0.jar: | has-java $(READY)
	$(call fetch-jar,$(CONNECTOR))

include $(wildcard make/*.mk)

clean:
	rm -rf .venv* build dist jars shardmill-demo
