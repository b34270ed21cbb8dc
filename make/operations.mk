EXTRAS ?= s3
SOURCES := setup.cfg $(shell find lib -name '*.py')
UV := .venv-uv/bin/uv
OPERATIONS := has-java .venv-operations/.installed
TOOLS := build/tools/bin/weed
FAKE_GCS := build/go/fake-gcs-server
JAVA21 := build/java21/lib/jvm
ICEBERG := org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0
ICEBERG_JAR := jars/iceberg-spark-runtime-4.1_2.13-1.12.0.jar
DELTA := io.delta:delta-spark_4.1_2.13:4.4.1
DELTA_JAR := jars/delta-spark_4.1_2.13-4.4.1.jar
NOT_FOR_DELTA := io.delta:delta-kernel-defaults,io.delta:delta-kernel-unitycatalog
AVRO := org.apache.spark:spark-avro_2.13:4.3.0
AVRO_JAR := jars/spark-avro_2.13-4.3.0.jar
ARCHIVE := dist/shardmill.tar.gz
SUITE = PATH=$(CURDIR)/build/tools/bin:$$PATH .venv-operations/bin/pytest -m slow
OLDER_SUITE = JAVA_HOME=$(CURDIR)/$(JAVA21) ICEBERG_JAR=$(ICEBERG_JAR) DELTA_JAR=$(DELTA_JAR) \
	.venv-iceberg/bin/pytest -m slow
SUITES := test-faults test-s3 test-gcs test-cluster test-jars test-compose test-schedulers test-install

.PHONY: dist test-operations $(SUITES)

dist: $(ARCHIVE)

$(ARCHIVE): make/dist.py $(SOURCES) | has-python
	$(PYTHON) make/dist.py dist $(EXTRAS)

test-operations: $(SUITES)

test-faults: $(OPERATIONS) $(TOOLS)
	$(SUITE) tests/operations/test_*faults*.py

test-s3: $(OPERATIONS) $(TOOLS)
	$(SUITE) tests/operations/test_s3.py

test-gcs: $(OPERATIONS) $(FAKE_GCS)
	PATH=$(CURDIR)/$(dir $(FAKE_GCS)):$$PATH .venv-operations/bin/pytest -m slow \
		tests/operations/test_gcs.py

test-cluster: $(OPERATIONS) $(ARCHIVE)
	$(SUITE) tests/operations/test_cluster.py tests/operations/test_connect.py

test-jars: $(OPERATIONS) $(TOOLS) .venv-iceberg/.installed $(JAVA21) $(ICEBERG_JAR) $(DELTA_JAR) $(AVRO_JAR)
	AVRO_JAR=$(AVRO_JAR) $(SUITE) tests/operations/test_spark_avro.py
	$(SUITE) tests/operations/test_hadoop_aws.py
	$(OLDER_SUITE) tests/operations/test_iceberg.py
	$(OLDER_SUITE) tests/operations/test_delta_spark.py

test-compose: $(OPERATIONS) $(TOOLS) $(ARCHIVE)
	$(SUITE) tests/operations/test_compose.py

test-schedulers: $(OPERATIONS) $(ARCHIVE) .venv-airflow/.installed .venv-flyte/.installed
	$(SUITE) tests/operations/test_schedulers.py

test-install: $(OPERATIONS) $(ARCHIVE)
	$(SUITE) tests/operations/test_install.py

# These cannot share an environment: each pins the others' libraries differently.
operations_NEEDS := -e '.[spark,s3,gcs,avro,delta,tensorflow,test]' 'pyspark[connect]'
# Iceberg has no jar for a later Spark, nor Delta for 4.3. This Spark does not support pandas 3.
iceberg_NEEDS := -e '.[delta,test]' 'pyspark~=4.1.4' 'pandas~=2.3.3'
airflow_NEEDS := 'apache-airflow>=3.4.1' 'apache-airflow-providers-apache-spark>=6.4.0'
flyte_NEEDS := -e '.[tensorflow]' 'flyte>=2.12.1'

.venv-%/.installed: setup.cfg make/operations.mk make/training.mk $(UV)
	$(UV) venv --quiet --clear --python .venv-uv/bin/python $(@D)
	$(UV) pip install --quiet --python $(@D) $($*_NEEDS)
	touch $@

$(UV): .python-version | has-python
	$(PYTHON) -m venv --clear .venv-uv
	.venv-uv/bin/pip install --quiet 'uv>=0.14.0'

$(TOOLS):
	micromamba create --quiet --yes --prefix build/tools --channel conda-forge seaweedfs docker-compose

$(FAKE_GCS):
	GOBIN=$(CURDIR)/$(@D) go install github.com/fsouza/fake-gcs-server@v1.56.1

# For Iceberg's Spark 4.1, which does not start on Java 25.
$(JAVA21):
	micromamba create --quiet --yes --prefix build/java21 --channel conda-forge openjdk=21

# Fetched with the machine's own Java, which has the machine's certificates.
$(ICEBERG_JAR): | has-java $(READY)
	$(call fetch-jar,$(ICEBERG))

# The tests find the jars that it needs beside it, in Ivy's folder.
$(DELTA_JAR): | has-java $(READY)
	$(call fetch-jar,$(DELTA) --exclude-packages $(NOT_FOR_DELTA))

$(AVRO_JAR): | has-java $(READY)
	$(call fetch-jar,$(AVRO))

bench: $(AVRO_JAR)
