PYTHON ?= python3
# The newest JAX needs Python 3.12 or later.
NEWER_PYTHON ?= python3.13
BENCHMARKS ?= decoder search encoder metrics compare maxvit dnc siglip vlm input cuts dense warm_start \
	indexing long_flights large_card large_search
PYTEST = HF_HUB_OFFLINE=1 $(<D)/bin/python -m pytest -q -n 2 --dist=loadfile
# Toy models spend their time compiling, not running, unless a test waits for them to learn.
TOY = JAX_DISABLE_MOST_OPTIMIZATIONS=1
MODELS = tests/models tests/decoding/test_search.py tests/training/test_augment.py tests/training/test_step.py
LEARNING = tests/slow/test_demos.py tests/slow/test_dnc_learning.py
TIMM_TEST = tests/parity/test_maxvit.py
BENCHMARK_TEST = tests/parity/test_accelerator_benchmark.py

ENVIRONMENT = .venv/ready
# How the environments other than .venv are filled. uv is faster, for those who have it.
INSTALLER = $(@D)/bin/python -m pip install
DRONE = runs/drone
CAPERA = .venv/bin/python -m capera_jax.main

.PHONY: setup demo caption test test-slow test-newest lint parity bench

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
	$(TOY) $(PYTEST) --ignore=tests/slow --ignore=tests/parity

test-slow: $(ENVIRONMENT)
	$(TOY) $(PYTEST) tests/slow $(LEARNING:%=--ignore=%) --dist=load
	$(PYTEST) $(LEARNING) --dist=load

test-newest: .venv-newest/ready
	$(TOY) $(PYTEST) tests/lowering $(MODELS)

lint: setup
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache --no-logo
	.venv/bin/shellcheck --external-sources --source-path=SCRIPTDIR launch/*.sh .ci/run

parity: .venv-peers/ready .venv-timm/ready
	.venv-peers/bin/python -m pytest -q tests/parity \
		--ignore=$(BENCHMARK_TEST) --ignore=$(TIMM_TEST)
	$(TOY) .venv-peers/bin/python -m pytest -q $(BENCHMARK_TEST)
	.venv-timm/bin/python -m pytest -q $(TIMM_TEST)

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

.venv-%/ready: requirements-%.txt requirements.txt
	$(PYTHON) -m venv $(@D)
	$(INSTALLER) --quiet -r $<
	touch $@
