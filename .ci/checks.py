"""What the Python checks share."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", CHECKOUT / "target")).resolve()
CRATES = ["operator-core", "operator-macros"]


def run(command: str, folder: Path = CHECKOUT, environment: Mapping[str, str] = os.environ) -> str:
    """Runs a shell command and returns its standard output. A failure ends the check."""
    print(f"$ {command}", flush=True)
    shell = ["bash", "-euo", "pipefail", "-c", command]
    ended = subprocess.run(shell, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True, check=False)
    if ended.returncode != 0:
        sys.exit(f"{ended.stdout}\nerror: `{command}` ended with {ended.returncode}")
    return ended.stdout


def quoted(path: Path) -> str:
    return shlex.quote(str(path))


@dataclass
class Dev:
    """An operator under `dev`, whose handlers have come to rest."""

    kubectl: Path
    kubeconfig: str
    output: str


@contextmanager
def running_dev(command: str, folder: Path, environment: Mapping[str, str]) -> Iterator[Dev]:
    print(f"$ {command} &", flush=True)
    words = shlex.split(command)
    with subprocess.Popen(
        words, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        assert process.stdout
        output = ""
        try:
            for line in process.stdout:
                output += line
                if re.search(r"kubectl'? --kubeconfig ", line):
                    kubectl, _, kubeconfig, *_ = shlex.split(line)
                    yield Dev(Path(kubectl), kubeconfig, output)
                    return
            sys.exit(f"error: `{command}` ended before it said how to reach its control plane")
        finally:
            process.terminate()
            print(output + process.stdout.read(), flush=True)
