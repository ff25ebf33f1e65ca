import pytest

from tests.support.commands import saved
from tests.support.nets import chain


class Project:
    """A repository whose models have phi = 6 · scale, with the scale in the second layer."""

    def __init__(self, root):
        self.root, self.baseline = root, root / "baselines.jsonl"

    def train(self, name, scale=1.0):
        return saved(self.root, chain([[1, 2]], [[2 * scale]]), name)

    def configure(self, *lines, models='"models/*.onnx"', name="netcap.toml", table="[[budget]]"):
        (self.root / name).write_text("\n".join([table, f"models = {models}", *lines]))


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path)
    project.train("models/a.onnx")
    project.train("models/b.onnx", 2)
    return project
