"""A task on disk: task.json, with source.csv and target.csv, or with rows.csv, which is split by site or time."""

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
    target: pd.DataFrame | None
    label: str
    kind: str  # "regression", or anything else for classes
    damage: dict[str, float | str] = field(default_factory=dict)  # how tasks.py spoils or splits the rows

    @classmethod
    def read(cls, folder: Path) -> Self:
        spec = json.loads((folder / "task.json").read_text())
        names = ("rows.csv", None) if "site" in spec or "time" in spec else ("source.csv", "target.csv")
        source, target = (name and pd.read_csv(folder / name) for name in names)
        damage = {name: spec[name] for name in ("typos", "sentinels", "site", "time") if name in spec}
        return cls(source, target, spec["label"], spec["kind"], damage)

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {"rows": self.source} if self.target is None else {"source": self.source, "target": self.target}

    @property
    def spec(self) -> dict[str, str | float]:
        return {"label": self.label, "kind": self.kind} | self.damage

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, table in self.tables.items():
            table.to_csv(folder / f"{name}.csv", index=False)
        (folder / "task.json").write_text(json.dumps(self.spec))


def find_tasks(folder: Path) -> list[Path]:
    return sorted(path.parent for path in folder.glob("*/task.json"))
