PYTHON ?= python3
BIN := .venv/bin
UV := .bootstrap/bin/uv

.PHONY: demo test

demo: .venv/.installed
	$(BIN)/pc-osal run data=demo out=runs/demo

test: .venv/.installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(BIN)/pytest

# Any Python can install uv, which finds or downloads the version in .python-version.
# pyenv's python3 obeys that file too, so it runs outside the checkout.
$(UV):
	cd / && $(PYTHON) -m venv "$(CURDIR)/.bootstrap"
	.bootstrap/bin/python -m pip install --quiet uv

# --seed adds pip, which the program's hints about extras use.
.venv/.created: .python-version | $(UV)
	$(UV) venv --quiet --clear --seed .venv
	touch $@

.venv/.installed: pyproject.toml .venv/.created
	$(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --editable .
	touch $@

.venv/.installed-for-tests: pyproject.toml .venv/.created
	$(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[test]'
	touch $@ .venv/.installed
