"""Installs conda-forge's llama.cpp in a folder: install_server.py FOLDER

rattler is conda's own library, so the machine needs no conda program.
"""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve


async def main(folder: str) -> None:
    packages = await solve(
        ["conda-forge"], ["llama.cpp * cpu*"], virtual_packages=VirtualPackage.detect()
    )
    await install(packages, folder, show_progress=False)


asyncio.run(main(sys.argv[1]))
# rattler's threads can crash the interpreter while it shuts down, after a good install.
os._exit(0)
