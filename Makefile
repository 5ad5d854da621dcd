# The supported versions of Python, newest first. `make` takes the first that can make a venv.
VERSIONS = 3.14 3.13 3.12 3.11
usable = $(shell python$(1) -c 'import ensurepip' 2>/dev/null && echo python$(1))
NEWEST_INSTALLED = $(firstword $(foreach version,$(VERSIONS),$(call usable,$(version))) python3)
PYTHON ?= $(NEWEST_INSTALLED)
# The newest JAX needs Python 3.12 or later.
NEWER_PYTHON ?= $(NEWEST_INSTALLED)
# The rehearsal of the offline GPU run needs the Python of its image.
IMAGE_PYTHON ?= python3.12
BENCHMARKS ?= decoder search encoder metrics compare maxvit dnc siglip vlm input cuts dense warm_start \
	openvino openvino_encoder \
	motion confidence indexing long_flights large_card large_search salads_baselines story_position \
	siglip_score shortcuts telemetry large_page idle_index ray_driver
PYTEST = HF_HUB_OFFLINE=1 $(<D)/bin/python -m pytest -q -n 2 --dist=loadfile
# Toy models spend their time compiling, not running, unless a test waits for them to learn.
TOY = JAX_DISABLE_MOST_OPTIMIZATIONS=1
MODELS = tests/nn tests/models --ignore=tests/models/test_importers.py tests/decoding/test_search.py tests/training/test_augment.py tests/training/test_step.py
# test-compile traces every program on the newest JAX, so there a few recipes do for the TPU.
NEWEST_CASES = not test_programs or timesformer_pod or smolvlm-tpu or dense-tpu
LEARNING = tests/slow/test_demos.py tests/slow/test_dnc_learning.py
REHEARSAL = tests/offline/test_rehearsal.py::test_every_part_passes_without_a_network
TIMM_TEST = tests/parity/test_maxvit.py
OPENVINO_TEST = tests/parity/test_openvino.py
PLATFORMS = x86_64-manylinux_2_28 aarch64-manylinux_2_28 aarch64-apple-darwin x86_64-pc-windows-msvc
# Nothing may need a compiler. srt and promise have no wheels, but they are pure Python.
# PyAV's wheels for Apple Silicon need macOS 14.
RESOLVE = MACOSX_DEPLOYMENT_TARGET=14.0 uv pip compile --quiet --no-python-downloads \
	--only-binary=:all: --no-binary=srt --no-binary=promise

ENVIRONMENT = .venv/ready
# How the environments other than .venv are filled. uv is faster, for those who have it.
INSTALLER = $(@D)/bin/python -m pip install
DRONE = runs/drone
CAPERA = .venv/bin/python -m capera_jax.main

.PHONY: setup demo caption test test-slow test-newest test-compile test-offline rehearse lint \
	resolve parity test-openvino bench

setup: $(ENVIRONMENT)

demo: setup
	$(CAPERA) --config=configs/demo.py

# VIDEO and CAPTIONS are read from the environment, so that a name may hold spaces and quotes.
# With CAPTIONS, the text-only recipe is trained on them once, and captions in SmolVLM2's place.
caption:
	@test -e "$$VIDEO" || { echo "No such file: '$$VIDEO'. Use: make caption VIDEO=flight.mp4" >&2; exit 2; }
	@$(MAKE) --no-print-directory --silent setup $${CAPTIONS:+$(DRONE)/config.json} >&2
	@$(CAPERA) caption $${CAPTIONS:+--model=$(DRONE)} -- "$$VIDEO"

$(DRONE)/config.json: | setup
	test -d "$$CAPTIONS" || { echo "No such folder: '$$CAPTIONS'."; exit 2; }
	$(CAPERA) --config=text_only --workdir=$(DRONE)_training --config.data.validation=False \
		--config.train.score_test=False --config.data.source="$$CAPTIONS"
	$(CAPERA) export --model=$(DRONE)_training --output=$(DRONE)

test: $(ENVIRONMENT)
	$(TOY) $(PYTEST) $(addprefix --ignore=tests/,slow parity compile offline)

test-slow: $(ENVIRONMENT)
	$(TOY) $(PYTEST) tests/slow $(LEARNING:%=--ignore=%) --dist=load
	$(PYTEST) $(LEARNING) --dist=load

test-newest: .venv-newest/ready
	$(TOY) $(PYTEST) tests/lowering $(MODELS) -k "$(NEWEST_CASES)"

test-compile: .venv-cuda/ready
	$(PYTEST) tests/compile --dist=loadgroup

test-offline: .venv-image/ready build/wheels/ready
	$(TOY) $(<D)/bin/python -m pytest -q tests/offline --deselect=$(REHEARSAL)

rehearse: .venv-image/ready build/wheels/ready
	$(TOY) $(<D)/bin/python -m pytest -q tests/offline

lint: setup
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache --no-logo
	.venv/bin/shellcheck --external-sources --source-path=SCRIPTDIR launch/*.sh .ci/run

# Checks that `make setup` resolves on the newest Python, and `pip install .` everywhere. It needs uv.
# The first line refreshes uv's cache, so most of the others can do without the network.
resolve:
	$(RESOLVE) --python-version=$(firstword $(VERSIONS)) requirements.txt >/dev/null
	@for platform in $(PLATFORMS); do for version in $(VERSIONS); do \
		echo "Resolving for Python $$version on $$platform"; \
		set -- --python-platform=$$platform --python-version=$$version pyproject.toml; \
		$(RESOLVE) --offline "$$@" >/dev/null 2>&1 || $(RESOLVE) "$$@" >/dev/null || exit; \
	done; done

parity: .venv-peers/ready .venv-timm/ready
	.venv-peers/bin/python -m pytest -q tests/parity --ignore=$(TIMM_TEST) --ignore=$(OPENVINO_TEST)
	.venv-timm/bin/python -m pytest -q $(TIMM_TEST)

test-openvino: .venv-openvino/ready
	$(TOY) $(<D)/bin/python -m pytest -q $(OPENVINO_TEST)

bench: setup
	for name in $(BENCHMARKS); do .venv/bin/python -m benchmarks $$name || exit; done

.venv/ready: requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet -r $<
	touch $@

.venv-newest/ready: requirements.txt
	$(NEWER_PYTHON) -m venv $(@D)
	$(INSTALLER) --quiet -r $<
	touch $@

.venv-cuda/ready: requirements.txt
	$(NEWER_PYTHON) -m venv $(@D)
	$(INSTALLER) --quiet -r $< "jax[cuda13]"
	touch $@

.venv-image/ready: requirements-image.txt
	$(IMAGE_PYTHON) -m venv $(@D)
	$(INSTALLER) --quiet --no-deps -r $<
	touch $@

build/wheels/ready: requirements-bundle.txt | .venv-image/ready
	.venv-image/bin/python -m benchmarks.offline.bundle
	touch $@

.venv-%/ready: requirements-%.txt requirements.txt
	$(PYTHON) -m venv $(@D)
	$(INSTALLER) --quiet -r $<
	touch $@
