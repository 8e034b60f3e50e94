# Every target sets up what it needs, in .venv.

PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/installed
# A strict editable install links each file, so it is repeated when a folder's files change.
FOLDERS := $(shell find adapters models service -type d -not -name __pycache__)
FILES := $(shell find $(FOLDERS) -maxdepth 1 -type f | sort | cksum)

.PHONY: install demo docs pictures test test-slow test-long lint bench template migration constraints

install: .venv/dependencies
	@test -d build && grep -qxs "$(FILES)" $(INSTALLED) || { \
		$(BIN)/pip install -q --no-deps -e . --config-settings editable_mode=strict \
		&& echo "$(FILES)" > $(INSTALLED); }

.venv/dependencies: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]' --config-settings editable_mode=strict
	echo "$(FILES)" > $(INSTALLED)
	touch $@

demo: install
	$(BIN)/python -m demo

test: install
	$(BIN)/pytest -n 2 -m "not slow and not long"

test-slow: install
	$(BIN)/pytest -n 2 -m "slow and not long"

test-long: install
	$(BIN)/pytest -m long

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python -m manual.reference
	$(BIN)/mkdocs build

pictures: install
	$(BIN)/python -m manual.pictures

bench: install
	$(BIN)/python -m benchmarks $(ONLY)

# Needs DEJASCAN_TEST_DATA. nilearn's wheel holds the MNI152 brain that fitting starts from.
template: install
	$(BIN)/pip install -q --no-deps --upgrade --target build/nilearn nilearn
	$(BIN)/python -m dejascan.service.learning.build_assets "$(DEJASCAN_TEST_DATA)/volumes.csv" \
		build/nilearn/nilearn/datasets/data/mni_icbm152_t1_tal_nlin_sym_09a_converted.nii.gz \
		models/assets

migration: install
	$(BIN)/python -m dejascan.adapters.db.migrations adapters/db/migrations "$(NAME)"

constraints: install
	$(BIN)/pip freeze --all --exclude pip --exclude-editable | sed 's/+cpu$$//' \
		| grep -Ev '^(cuda-|nvidia-|triton)' > constraints.txt
