#!/usr/bin/env bash
# Installs a wheel or a git URL into a fresh environment, and uses it outside the checkout.
#
#     scripts/check_install.sh dist/tfc_jax-*.whl [OPTIONS FOR THE DEMO]
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
uv venv --quiet --python "${PYTHON:-$(cat "$root/.python-version")}" "$folder/venv"
uv pip install --quiet --python "$folder/venv/bin/python" --constraint "$root/requirements.txt" "$1"
cd "$folder"
sed -n '/^```python$/,/^```$/{/```/!p}' "$root/README.md" | venv/bin/python - | grep 'founder of'
venv/bin/tfc --config=demo "${@:2}" | grep accuracy
