# shellcheck shell=bash disable=SC2034,SC2154 # see load in harness.sh
venv=$cache/python
worker=("$venv/bin/python" "$bench/python/worker.py")
workloads=(seq conc)

# The SDK is installed as editable, so what is measured is always this checkout.
setup_worker() {
  local sdk wanted
  sdk=$(realpath "$bench/../client/python")
  wanted=$(echo "$sdk" | cat - "$bench/python/requirements.txt" "$sdk/requirements-dev.txt" "$sdk/pyproject.toml" | sha256sum)
  [[ -f $venv/installed && $(<"$venv/installed") == "$wanted" ]] && return
  python3 -m venv --clear "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check --constraint "$sdk/requirements-dev.txt" \
    --requirement "$bench/python/requirements.txt" --editable "$sdk"
  echo "$wanted" >"$venv/installed"
}

worker_version() {
  [[ $peer != dbos-* ]] || sed -n 's/^dbos==/DBOS for Python /p' "$bench/python/requirements.txt"
}
