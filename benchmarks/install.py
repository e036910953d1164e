"""Install the committed code outside the checkout, from a wheel and from a git URL, and time the demo."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]


def run(*command: object, folder: Path) -> None:
    subprocess.run([str(word) for word in command], cwd=folder, check=True, stdout=subprocess.DEVNULL)


def demo_seconds(source: object, folder: Path) -> float:
    folder.mkdir()
    run(sys.executable, "-m", "venv", "venv", folder=folder)
    run(folder / "venv/bin/pip", "install", "--constraint", CHECKOUT / "constraints.txt", source, folder=folder)
    start = time.perf_counter()
    run(folder / "venv/bin/eigensieve", "demo", folder=folder)
    return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        run("git", "clone", "--quiet", CHECKOUT, "clone", folder=scratch)
        run(sys.executable, "-m", "build", "--outdir", "dist", "clone", folder=scratch)
        sources = {"wheel": next(scratch.glob("dist/*.whl")), "git": f"git+{CHECKOUT.as_uri()}"}
        for kind, source in sources.items():
            print(f"installed from {kind}: the demo took {demo_seconds(source, scratch / kind):.1f} s")


if __name__ == "__main__":
    main()
