#!/usr/bin/env bash
# Installs the last commit from a wheel, an sdist and a git URL, and runs the demo outside the checkout.
set -euo pipefail
repository=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"${PYTHON:-python3}" -m venv "$scratch/venv"
cd "$scratch"
export PATH=$scratch/venv/bin:$PATH FANDHE_CACHE_DIR=$scratch/cache PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_QUIET=1

git clone --quiet "$repository" source
pip install build mypy scikit-learn
python -m build --outdir dist source >build.log 2>&1 || { cat build.log; exit 1; }
cp source/examples/demo.py source/tests/install/{signatures,wheel_check}.py .
rm -rf source
wheel=$(echo dist/*.whl)
echo "$wheel: $(wc -c <"$wheel") bytes"
[ "$(wc -c <"$wheel")" -lt 5000000 ]

run_demo_from() {
    echo "from $1"
    pip uninstall --yes fandhe 2>/dev/null
    pip install "$1"
    python -W error::RuntimeWarning demo.py >demo.log 2>&1 || { cat demo.log; exit 1; }
    grep -E "held-out accuracy: (9[6-9]|100)" demo.log
}

run_demo_from "$wheel"
python -W error wheel_check.py

echo "with no compiler"
CC=no-such-compiler python demo.py >demo.log 2>&1
grep -E "held-out accuracy: (9[6-9]|100)" demo.log
[ "$(grep -c "no C compiler" demo.log)" = 1 ]

mypy --strict signatures.py

if [ "$(uname -m)" = x86_64 ] && command -v qemu-x86_64 >/dev/null; then
    echo "on a processor without AVX, the oldest that NumPy supports"
    # A choice of BLAS kernels in the environment would be for the real processor.
    OPENBLAS_CORETYPE=Nehalem qemu-x86_64 -cpu Nehalem venv/bin/python -c "
import numpy as np, fandhe.numpy as xp
from fandhe.backends.cpu import library
x = xp.ones((300, 300))
assert library.variants() == ['plain'] and np.allclose(xp.tanh(x @ x / 300), np.tanh(1))"
fi

run_demo_from "git+file://$repository"
run_demo_from dist/*.tar.gz
