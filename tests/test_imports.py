"""The direction of imports between the packages, and what each command loads."""

import ast
import subprocess
import sys
import tomllib
from collections import Counter
from graphlib import TopologicalSorter

import pytest

import netcap
from tests.support.commands import FIXTURES, ROOT, program

# Any package may import these, and they import no package.
BASE = {
    "data_summary",
    "display",
    "errors",
    "files",
    "limits",
    "options",
    "parts",
    "quantity",
    "report",
    "values",
    "version",
}
CORE = {"weights", "engine", "graph"}
WORK = {
    "lipschitz_bounds",
    "predictions",
    *CORE,
    "layering",
    "data",
    "loaders",
    "runtimes",
    "analyzers",
    "certificates",
    "comparison",
    "rewrites",
    "budgets",
}
MAY_IMPORT = {
    "weights": set(),
    "engine": {"weights"},
    "graph": {"weights", "engine"},
    "layering": CORE,
    "relaxation": CORE,
    "data": CORE,
    "predictions": {*CORE, "data"},
    "loaders": {"torch", "huggingface_hub", *CORE, "data", "predictions", "onnx", "google", "safetensors", "ml_dtypes"},
    "runtimes": {"torch", "transformers", *CORE, "data", "predictions", "loaders", "onnx", "google", "onnxruntime"},
    "lipschitz_bounds": {*CORE, "layering", "relaxation", "data"},
    "analyzers": {*CORE, "layering", "lipschitz_bounds", "data", "predictions", "comparison"},
    "certificates": {*CORE, "layering", "relaxation", "data", "predictions", "analyzers"},
    "rewrites": {*CORE, "layering", "loaders", "onnx"},
    "comparison": {"weights", "engine"},
    "budgets": {"engine", "weights", "analyzers", "comparison"},
    "commands": {*WORK, "onnx"},
    "penalty": {*CORE, "layering", "loaders", "analyzers", "torch"},
    "reporters": {
        "lipschitz_bounds",
        "analyzers",
        "certificates",
        "comparison",
        "rewrites",
        "budgets",
        "commands",
        "click",
        "rich",
        "matplotlib",
    },
    "cli": {"analyzers", "budgets", "commands", "reporters", "click", "rich"},
    "__init__": {"analyzers", "commands", "penalty"},
    "__main__": {"cli"},
}


def imported(path):
    """netcap's own packages by their names, and other libraries by theirs."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                first, *rest = (
                    f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                ).split(".")
                yield rest[0] if first == "netcap" else first


def test_imports_point_one_way():
    for path in (ROOT / "netcap").rglob("*.py"):
        package = path.relative_to(ROOT / "netcap").parts[0].removesuffix(".py")
        allowed = {package, "numpy", *BASE, *sys.stdlib_module_names, *(() if package in BASE else MAY_IMPORT[package])}
        assert set(imported(path)) - allowed == set(), path


def modules_imported(path, modules):
    """Also inside functions, and for types alone."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module in modules:
            for alias in node.names:
                yield f"{node.module}.{alias.name}" if f"{node.module}.{alias.name}" in modules else node.module


def test_no_modules_import_each_other_in_a_circle():
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "netcap").rglob("*.py")
    }
    imports = {module: set(modules_imported(path, paths)) for module, path in paths.items()}
    assert "netcap.analyzers.subject" in imports["netcap.analyzers.measures.entry"]
    # This raises an error that names the circle.
    TopologicalSorter(imports).prepare()


def test_no_class_name_is_used_twice():
    nodes = (node for path in (ROOT / "netcap").rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes())))
    uses = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert uses["Graph"] == 1
    assert [name for name, count in uses.items() if count > 1] == []


@pytest.mark.parametrize(
    ("arguments", "unloaded"),
    [
        (["--help"], {"numpy", "rich"}),
        (["check", "--help"], {"numpy", "rich"}),
        (["analyze", FIXTURES / "chain.safetensors"], {"onnx", "ml_dtypes", "matplotlib"}),
        (["analyze", FIXTURES / "chain.onnx"], {"safetensors", "onnxruntime", "torch"}),
    ],
)
def test_a_command_loads_only_what_it_needs(arguments, unloaded):
    command = [sys.executable, "-X", "importtime", "-m", "netcap", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "click" in loaded
    assert loaded & unloaded == set()


def test_version():
    assert program("--version").stdout == f"netcap {netcap.__version__}\n"


def test_no_package_hides_a_public_name():
    """Importing `netcap.lipschitz.x` would replace the function `netcap.lipschitz` by the package."""
    assert {path.stem for path in (ROOT / "netcap").iterdir()}.isdisjoint(netcap.__all__)


def test_installing_netcap_leaves_a_users_onnxruntime_alone():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert "onnxruntime" not in " ".join(project["dependencies"])
    assert "onnxruntime" in " ".join(project["optional-dependencies"]["runtime"])
