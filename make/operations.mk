EXTRAS ?= s3
SOURCES := setup.cfg $(shell find lib -name '*.py')
UV := .venv-uv/bin/uv
SPARK4 := .venv-spark4/.installed
SPARK35 := .venv-spark35/.installed
TOOLS := build/tools/bin/weed
ARCHIVE := dist/shardmill.tar.gz
SUITE = PATH=$(CURDIR)/build/tools/bin:$$PATH .venv-spark4/bin/pytest -m slow
SUITES := test-faults test-s3 test-cluster test-spark35 test-compose test-schedulers test-install

.PHONY: dist test-operations $(SUITES)

dist: $(ARCHIVE)

$(ARCHIVE): make/dist.py $(SOURCES)
	$(PYTHON) make/dist.py dist $(EXTRAS)

test-operations: $(SUITES)

test-faults: $(SPARK4) $(TOOLS)
	$(SUITE) tests/operations/test_faults.py

test-s3: $(SPARK4) $(TOOLS)
	$(SUITE) tests/operations/test_s3.py

test-cluster: $(SPARK4) $(ARCHIVE)
	$(SUITE) tests/operations/test_cluster.py tests/operations/test_connect.py

test-spark35: $(SPARK35) $(TOOLS) $(ARCHIVE)
	$(subst spark4,spark35,$(SUITE)) tests/operations/test_cluster.py tests/operations/test_jars.py

test-compose: $(SPARK4) $(TOOLS) $(ARCHIVE)
	$(SUITE) tests/operations/test_compose.py

test-schedulers: $(SPARK4) $(ARCHIVE) .venv-airflow/.installed .venv-flyte/.installed
	$(SUITE) tests/operations/test_schedulers.py

test-install: $(SPARK4) $(ARCHIVE)
	$(SUITE) tests/operations/test_install.py

# These cannot share an environment: each pins the others' libraries differently.
spark4_NEEDS := -e '.[spark,s3,tensorflow]' 'pyspark[connect]>=4' pytest hypothesis psutil
spark35_NEEDS := -e '.[spark,s3]' 'pyspark==3.5.*' pytest hypothesis psutil
airflow_NEEDS := 'apache-airflow>=3.2,<4' apache-airflow-providers-apache-spark
flyte_NEEDS := -e '.[tensorflow]' 'flytekit>=1.16,<2'

$(addprefix .venv-,$(addsuffix /.installed,spark4 spark35 airflow flyte)): .venv-%/.installed: setup.cfg | $(UV)
	$(UV) venv --quiet --allow-existing --python .venv-uv/bin/python $(@D)
	$(UV) pip install --quiet --python $(@D) $($*_NEEDS)
	touch $@

$(UV):
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/pip install --quiet uv

$(TOOLS):
	micromamba create --quiet --yes --prefix build/tools --channel conda-forge seaweedfs docker-compose
