"""What every experiment is given, how it resumes, and how it writes its results."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eigensieve.files import write_text
from eigensieve.progress import Progress, silent

Record = dict[str, Any]


@dataclass(frozen=True)
class Run:
    """One invocation of an experiment. An experiment is a function from this to the text that is shown."""

    name: str
    out: Path  # an existing folder
    quick: bool = False
    seeds: int | None = None  # None for the paper's number
    data: Path | None = None
    progress: Progress = silent

    def each_seed(
        self, stage: str, settings: Mapping[str, Any], seeds: int, job: Callable[[int], Record]
    ) -> list[Record]:
        """The job's JSON record for every seed. A seed that finished earlier under these settings is read back."""
        paths = [self.seed_path(settings, seed, ".json") for seed in range(seeds)]
        for seed, path in enumerate(paths):
            self.progress(stage, seed, seeds)
            if not path.exists():
                write_text(path, json.dumps(job(seed)))
        self.progress(stage, seeds, seeds)
        return [json.loads(path.read_text()) for path in paths]

    def seed_path(self, settings: Mapping[str, Any], seed: int, suffix: str) -> Path:
        key = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:12]
        (self.out / "seeds").mkdir(exist_ok=True)
        return self.out / "seeds" / f"{key}-{seed}{suffix}"

    def finish(self, text: str, record: Record) -> str:
        """Write the tables and the JSON, and return the tables."""
        write_text(self.out / f"{self.name}.md", text + "\n")
        write_text(self.out / f"{self.name}.json", json.dumps(record, indent=1))
        return text


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    body = [list(row) for row in rows]
    widths = [max(map(len, column)) for column in zip(header, *body, strict=True)]
    lines = [header, ["-" * width for width in widths], *body]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
