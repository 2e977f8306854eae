"""Makes a checkout runnable from `make wheelhouse`, with no network or compiler, and no change to Python."""

import json
import subprocess
import sys
import zipfile


def _only(wheelhouse, package):
    found = list(wheelhouse.resolve().glob(f"{package}-*.whl"))
    if len(found) != 1:
        sys.exit(f"{wheelhouse} has {len(found)} wheels of {package}, not one. Run make wheelhouse again.")
    return found[0]


def install(wheelhouse, scratch, checkout):
    """Returns a folder with the packages that this Python lacks."""
    fandhe, site, plan = _only(wheelhouse, "fandhe"), scratch / "site", scratch / "plan.json"

    def pip_install(*options):
        command = [sys.executable, _only(wheelhouse, "pip") / "pip", "--isolated", "install", "--quiet"]
        command += ["--no-index", "--find-links", wheelhouse, "--root-user-action=ignore", *options]
        if subprocess.run(command).returncode:
            version = ".".join(map(str, sys.version_info[:2]))
            sys.exit(f"{wheelhouse} does not serve this Python {version}. Make it again for this machine.")

    # --target alone would also install what is there, and PyTorch and JAX were built for that NumPy.
    pip_install("--dry-run", "--break-system-packages", "--report", plan, f"{fandhe}[check-gpu]")
    missing = [each for each in json.loads(plan.read_text())["install"] if not each["requested"]]
    if missing:
        pip_install("--no-deps", "--target", site, *(each["download_info"]["url"] for each in missing))

    # The tests run the checkout's own sources, so they need only the parts that a build makes.
    with zipfile.ZipFile(fandhe) as wheel:
        wheel.extractall(checkout, [name for name in wheel.namelist() if name.endswith((".so", "/_abi.py"))])
    return site
