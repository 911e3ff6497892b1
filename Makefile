PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv

.PHONY: demo test lint wheel install adapter-base adapter-small

demo: install
	$(VENV)/bin/tfc --config=configs/demo.py

test: install
	$(VENV)/bin/pytest --numprocesses=2 --dist=loadfile

lint: install
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

# The demo is cut short here, because the tests run it in full.
wheel: install
	$(VENV)/bin/uv build --quiet --wheel --clear
	PATH="$(abspath $(VENV))/bin:$$PATH" scripts/check_install.sh dist/*.whl --config.train.steps=1 \
		$(foreach part,validation calibration evaluation,--config.$(part).queries=20 '--config.$(part).settings=((5,1),)')

adapter-base adapter-small: adapter-%: install
	$(VENV)/bin/tfc --config=fewrel_plus:$* --workdir=runs/$*
	cp runs/$*/model/* tfc_jax/adapters/$*/

install: $(VENV)/installed

$(VENV)/installed: requirements.txt pyproject.toml .python-version
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet uv
	$(VENV)/bin/uv pip install --quiet --python $(VENV)/bin/python -r requirements.txt -e .
	touch $@
