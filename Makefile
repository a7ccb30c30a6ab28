PYTHON ?= python3
LOWEST_PYTHON ?= python3.11
NEWEST_PYTHON ?= python3.12
VENV ?= .venv
BIN = $(VENV)/bin
# The servers that some tests need are installed here, from conda-forge and PyPI.
TOOLS ?= $(CURDIR)/.tools
CONDA ?= micromamba
SUDO = $(shell [ "$$(id -u)" = 0 ] || echo sudo)

S3 = $(TOOLS)/seaweedfs
CONTAINERS = $(TOOLS)/containers
OPERATOR = $(TOOLS)/operator
UV = $(TOOLS)/uv
LOWEST = $(TOOLS)/lowest
NEWEST = $(TOOLS)/newest

PYTEST_OPTIONS ?= --numprocesses 2 --dist loadfile

.PHONY: demo docs gpu-check test test-lowest test-newest test-s3 test-deploy test-slurm lint lowest newest clean

demo: $(VENV)/installed
	$(BIN)/filler demo

docs: $(VENV)/installed
	$(BIN)/mkdocs build --strict

gpu-check: $(VENV)/installed
	$(BIN)/python -m benchmarks.gpu $(GPU_OPTIONS)

test: $(VENV)/installed
	$(BIN)/pytest $(PYTEST_OPTIONS)

test-lowest test-newest: test-%: %
	$(TOOLS)/$*/bin/pytest $(PYTEST_OPTIONS)

test-s3: $(VENV)/installed $(S3)/installed
	PATH="$(S3)/bin:$$PATH" $(BIN)/pytest tests/services/test_s3*.py tests/services/test_tls.py

test-deploy: $(VENV)/installed $(S3)/installed $(CONTAINERS)/installed $(OPERATOR)/installed
	PATH="$(S3)/bin:$(CONTAINERS)/bin:$(OPERATOR)/bin:$$PATH" \
	    $(BIN)/pytest tests/services/test_kubernetes.py tests/services/test_compose.py

# For Debian, as root. srun listens on every interface, so it gets a network with only loopback.
test-slurm: $(VENV)/installed /usr/sbin/slurmctld /usr/sbin/slurmd /usr/sbin/munged /usr/bin/ip
	$(SUDO) unshare --net --uts sh -ec '\
	    ip link set lo up; ip address add 127.0.0.2/8 dev lo; hostname localhost; \
	    $(BIN)/pytest tests/services/test_slurm.py'

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

# What users install is held at the bounds in pyproject.toml. The tools that test it are not.
lowest: $(UV)/installed
	$(UV)/bin/uv venv --quiet --seed --allow-existing --python $(LOWEST_PYTHON) $(LOWEST)
	$(UV)/bin/uv pip compile --quiet --upgrade --python $(LOWEST) --resolution lowest-direct \
	    --extra all pyproject.toml --output-file $(LOWEST)/constraints.txt
	$(UV)/bin/uv pip install --quiet --python $(LOWEST) \
	    --constraints $(LOWEST)/constraints.txt --editable ".[all,dev]"

newest: $(UV)/installed
	$(UV)/bin/uv venv --quiet --seed --allow-existing --python $(NEWEST_PYTHON) $(NEWEST)
	$(UV)/bin/uv pip install --quiet --upgrade --python $(NEWEST) --editable ".[all,dev]"

# pip cannot resolve to the lowest versions.
$(UV)/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --constraint constraints.txt uv
	touch $@

$(S3)/installed: PACKAGES = seaweedfs=4.18
$(CONTAINERS)/installed: PACKAGES = docker-compose=5.5 etcd kubernetes-client=1.34 kubernetes-server=1.34
$(S3)/installed $(CONTAINERS)/installed:
	$(CONDA) create --yes --quiet --prefix $(@D) --channel conda-forge $(PACKAGES)
	touch $@

# Apart from $(VENV), where it would add itself to every `dask` command.
$(OPERATOR)/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --constraint constraints.txt dask-kubernetes==2026.3.0
	touch $@

/usr/sbin/slurmctld /usr/sbin/slurmd /usr/sbin/munged /usr/bin/ip:
	$(SUDO) apt-get update
	$(SUDO) apt-get install --yes --no-install-recommends slurmctld slurmd munge iproute2

clean:
	rm -rf $(VENV) .tools filler-demo site
