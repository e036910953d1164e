"""Output that cannot be written whole."""

import errno
import io
import os
import sys

import pytest

import eigensieve as es
from eigensieve.cli import main
from samples import TINY, regressor, table


class Disk(io.FileIO):
    """Takes 100 bytes, and as a real one does, says nothing of the write that it cuts short."""

    def write(self, content):
        if self.tell() >= 100:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return super().write(content[: 100 - self.tell()])


@pytest.fixture
def files(run):
    X, y = table(40)
    X.assign(y=y).to_csv("rows", index=False)
    es.save(regressor(**TINY).fit(X, y), "model")


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize("buffered", [True, False])
@pytest.mark.parametrize("line", ["predict model rows", "evaluate model rows --json", "evaluate model rows", "--help"])
def test_a_full_disk_is_one_message(capsys, monkeypatch, line, buffered):
    with Disk("out", "w") as disk, monkeypatch.context() as patch:
        stream = io.TextIOWrapper(io.BufferedWriter(disk) if buffered else disk, "utf-8", write_through=not buffered)
        patch.setattr(sys, "stdout", stream)
        assert main(line.split()) == 2
    message = f"Error: Cannot write the output: {os.strerror(errno.ENOSPC)}. It is incomplete; send it elsewhere.\n"
    assert capsys.readouterr().err == message


@pytest.mark.usefixtures("files")
def test_closed_output_is_one_message_unless_nothing_goes_there(capsys, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", None)
        assert main(["predict", "model", "rows"]) == 2
        assert main(["predict", "model", "rows", "--out", "out.csv"]) == 0
    assert capsys.readouterr().err.count("Error: Cannot write the output") == 1
