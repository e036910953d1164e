"""Install the committed code outside the checkout from a wheel, an sdist and a git URL, and time what a user runs."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
TYPED = "import eigensieve, importlib.resources as r; assert r.files(eigensieve).joinpath('py.typed').is_file()"


def run(*command: object, folder: Path) -> float:
    start = time.perf_counter()
    subprocess.run([str(word) for word in command], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def check(kind: str, source: object, scratch: Path) -> None:
    python, program = scratch / "venv/bin/python", scratch / "venv/bin/eigensieve"
    run(python, "-m", "pip", "install", "--constraint", CHECKOUT / "constraints.txt", source, folder=scratch)
    run(python, "-c", TYPED, folder=scratch)
    run(python, "-m", "eigensieve", "--version", folder=scratch)
    helps = statistics.median(run(program, "--help", folder=scratch) for _ in range(9))
    print(f"from {kind}: --help takes {helps:.2f} s, and the demo {run(program, 'demo', kind, folder=scratch):.1f} s")
    run(python, "-m", "pip", "uninstall", "--yes", "eigensieve", folder=scratch)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        run("git", "clone", "--quiet", CHECKOUT, "clone", folder=scratch)
        run(sys.executable, "-m", "build", "--outdir", "dist", "clone", folder=scratch)
        run(sys.executable, "-m", "venv", "venv", folder=scratch)
        check("wheel", next(scratch.glob("dist/*.whl")), scratch)
        check("sdist", next(scratch.glob("dist/*.tar.gz")), scratch)
        check("git", f"git+{CHECKOUT.as_uri()}", scratch)


if __name__ == "__main__":
    main()
