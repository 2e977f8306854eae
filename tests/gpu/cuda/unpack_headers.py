"""Usage: unpack_headers.py FOLDER WHEEL... Copies the wheels' C headers to the folder."""

import sys
import zipfile
from pathlib import Path

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    for wheel in map(zipfile.ZipFile, sys.argv[2:]):
        for name in wheel.namelist():
            if name.endswith(".h"):
                (folder / Path(name).name).write_bytes(wheel.read(name))
