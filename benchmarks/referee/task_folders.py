"""A task on disk: a folder with source.csv (training rows), target.csv (deployment rows) and task.json."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import pandas as pd

DATA = Path("benchmark-data")
PULSARS = Path("htru2") / "HTRU_2.csv"  # within the data folder; a plain table, which further_tasks.py splits


@dataclass(frozen=True)
class Task:
    source: pd.DataFrame
    target: pd.DataFrame
    label: str
    kind: str  # "regression", or anything else for classes
    damage: dict[str, float] = field(default_factory=dict)  # what tasks.py does to the rows as it draws them

    @classmethod
    def read(cls, folder: Path) -> Self:
        spec = json.loads((folder / "task.json").read_text())
        source, target = pd.read_csv(folder / "source.csv"), pd.read_csv(folder / "target.csv")
        damage = {name: spec[name] for name in ("typos", "sentinels") if name in spec}
        return cls(source, target, spec["label"], spec["kind"], damage)

    @property
    def spec(self) -> dict[str, str | float]:
        return {"label": self.label, "kind": self.kind} | self.damage

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.source.to_csv(folder / "source.csv", index=False)
        self.target.to_csv(folder / "target.csv", index=False)
        (folder / "task.json").write_text(json.dumps(self.spec))


def find_tasks(folder: Path) -> list[Path]:
    return sorted(path.parent for path in folder.glob("*/task.json"))
