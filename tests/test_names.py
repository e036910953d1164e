import ast
from collections import Counter
from pathlib import Path

import eigensieve


def test_one_name_means_one_class():
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in Path(eigensieve.__file__).parent.rglob("*.py"))
    names = Counter(node.name for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    assert "Posterior" in names
    assert [name for name, count in names.items() if count > 1] == []
