PYTHON ?= python3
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

.PHONY: demo test test-connector connector-jar lint bench clean

demo: $(READY)
	$(BIN)/shardmill demo

test: $(READY)
	$(BIN)/pytest -m "not connector and not slow"

test-connector: $(READY) $(CONNECTOR_JAR)
	$(BIN)/pytest -m connector

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY) $(CONNECTOR_JAR)
	$(BIN)/python benchmarks/run.py --rows $(ROWS) --rounds $(ROUNDS) $(CASES)

$(READY): setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[spark,tensorflow,dev]'
	touch $@

# Spark's own resolver fetches the jar, as it does for `spark.jars.packages`.
connector-jar: $(CONNECTOR_JAR)
jars/spark-tfrecord_2.13-0.7.0.jar: | $(READY)
	mkdir -p jars && touch jars/nothing.py
	SPARK_LOCAL_IP=127.0.0.1 $(BIN)/spark-submit --packages $(CONNECTOR) \
		--conf spark.jars.ivy=$(CURDIR)/jars/ivy jars/nothing.py
	cp jars/ivy/jars/*spark-tfrecord_2.13-0.7.0.jar $@

include $(wildcard make/*.mk)

clean:
	rm -rf .venv* build dist jars shardmill-demo
