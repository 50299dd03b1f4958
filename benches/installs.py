"""Installs what a peer needs under the build folder, once. This needs the network."""

import filecmp
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from harness import HERE, BenchError, program

# `benches/run` puts the harness's own environment there too.
HOME = Path(sys.prefix).parent
WORKERS = HERE / "workers"


def python(peer: str) -> Path:
    return HOME / peer / "bin/python"


def python_packages(peer: str) -> None:
    wanted = WORKERS / f"{peer}-requirements.txt"
    pip = [python(peer), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    _once(
        peer, wanted, [sys.executable, "-m", "venv", "--clear", HOME / peer], [*pip, "-r", wanted]
    )


def python_version(peer: str) -> str:
    """The version of the package that the peer is named after."""
    found = next((HOME / peer).glob(f"lib/*/site-packages/{peer}-*.dist-info"))
    return found.stem.replace("-", " ")


def node_packages(peer: str) -> None:
    """Copies the worker too, since node looks for packages beside the file that imports them."""
    shutil.copytree(WORKERS / peer, HOME / peer, dirs_exist_ok=True)
    quietly = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
    npm = [program("NPM", "npm"), "ci", "--prefix", HOME / peer, *quietly]
    _once(peer, WORKERS / peer / "package-lock.json", npm)


def node(major: int) -> Path:
    """The user's node if it is new enough, and otherwise conda-forge's."""
    own = program("NODE", "node")
    if int(subprocess.check_output([own, "--version"]).lstrip(b"v").split(b".")[0]) >= major:
        return own
    prefix = HOME / f"node-{major}"
    if not (prefix / "bin/node").exists():
        if not shutil.which("micromamba"):
            raise BenchError(f"node {major} is needed: name it in NODE, or install micromamba")
        _run(["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", f"nodejs={major}"])
    return prefix / "bin/node"


def _once(peer: str, wanted: Path, *commands: Sequence[object]) -> None:
    installed = HOME / peer / "installed"
    if not (installed.exists() and filecmp.cmp(wanted, installed, shallow=False)):
        for command in commands:
            _run(command)
        # The copy is made last, so that an interrupted install is done again.
        shutil.copy(wanted, installed)


def _run(command: Sequence[object]) -> None:
    argv = [str(argument) for argument in command]
    if subprocess.run(argv, stdout=sys.stderr, check=False).returncode:
        raise BenchError(f"this failed: {' '.join(argv)}")
