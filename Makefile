# Each target sets up its own virtual environment. DATABASE_URL moves `demo` and `test` to PostgreSQL.
PYTHON ?= python3
VENV ?= .venv
ARGS ?=

BIN := $(VENV)/bin
# $(WITH)a+b is the stamp that says the extras a and b are installed.
WITH := $(VENV)/.installed-
comma := ,

.PHONY: help demo test neighbours lint bench chaos newcomer upgrade
.PRECIOUS: $(WITH)%
.NOTPARALLEL:

help:
	@echo "make demo      run the demo site and its workers (ARGS=--once checks the outcomes and exits)"
	@echo "make test      run the tests (ARGS go to pytest)"
	@echo "make neighbours  run the tests against django-oscar, simple-history and other packages"
	@echo "make lint      check style, types, import layers and migrations"
	@echo "make bench     run the benchmarks"
	@echo "make chaos     run flows while workers and the database are killed"
	@echo "make newcomer  install the package into new projects, and follow the README and the tutorial"
	@echo "make upgrade   check that each release's stored flows and documented examples still work"

demo: $(WITH)demo$(if $(DATABASE_URL),+postgres)
	@$(BIN)/python manage.py demo $(ARGS)

test: $(WITH)test
	$(BIN)/python -m pytest -n 2 $(ARGS)

neighbours: $(WITH)test+neighbours
	$(BIN)/python -m pytest --ds tests.neighbours.settings tests/neighbours $(ARGS)

lint: $(WITH)lint+demo+metrics+postgres
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python manage.py makemigrations --check --dry-run

bench: $(WITH)bench
	$(BIN)/python -m benchmarks $(ARGS)

chaos: $(WITH)test
	$(BIN)/python -m tests.chaos $(ARGS)

newcomer: $(WITH)test
	$(BIN)/python -m tests.newcomer $(ARGS)

upgrade: $(WITH)test
	$(BIN)/python -m tests.upgrade $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: set PYTHON.")'
	$(PYTHON) -m venv $(VENV)

$(WITH)%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$(subst +,$(comma),$*)]"
	@touch $@
