# Sourced by the other scripts. `use_environment FILE` puts on PATH a virtual environment with
# FILE's pins and this checkout. It installs only when the pins change, so later runs are offline.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

find_python() {
  for candidate in ${PYTHON:-python3 python3.11 python3.12 python3.13 python}; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  echo "Error: Python 3.11 or later is needed. Install it, or name it in \$PYTHON." >&2
  return 2
}

use_environment() {
  local venv="$root/.venv" python
  local installed="$venv/installed-$1"
  if ! cmp -s "$root/$1" "$installed"; then
    echo "Installing $1 into $venv; this happens once." >&2
    if [ ! -x "$venv/bin/pip" ]; then
      python=$(find_python)
      "$python" -m venv --clear "$venv" >&2
    fi
    "$venv/bin/python" -m pip install --quiet --requirement "$root/$1" >&2
    if nvidia-smi --list-gpus >/dev/null 2>&1; then
      "$venv/bin/python" -m pip install --quiet --constraint "$root/$1" "jax[cuda12]" >&2
    fi
    "$venv/bin/python" -m pip install --quiet --no-deps --editable "$root" >&2
    cp "$root/$1" "$installed"
    echo "Installed." >&2
  fi
  export PATH="$venv/bin:$PATH"
}

# XLA's GPU compiler, which needs no GPU, for the tests and benchmarks that compile for a card. It
# has a folder of its own, since JAX complains at each start of a plugin that finds no driver.
use_gpu_compiler() {
  local folder="$root/.venv-cards" pins="$root/requirements-cards.txt"
  if [ "$(uname -s)" = Linux ] && ! cmp -s "$pins" "$folder/installed"; then
    echo "Installing XLA's GPU compiler (570 MB) into $folder; this happens once." >&2
    rm -rf "$folder"
    python -m pip install --quiet --no-deps --target "$folder" --requirement "$pins" >&2
    cp "$pins" "$folder/installed"
  fi
}
