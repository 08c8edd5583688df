"""The layering of the package, its import, and the examples in its documents."""

import ast
import graphlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import pytest

ROOT = Path(__file__).parent.parent
LAYERS = [
    "base",
    "compiler",
    "numerics",
    "protocols",
    "populations",
    "classifiers",
    "risk",
    "models",
    "inference",
    "storage",
    "studies",
    "tuning",
    "empirical",
    "sklearn",
    "plot",
    "cli",
    "testing",
]
DOCUMENTS = [path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in path.read_text()]


def test_each_layer_imports_only_from_those_above():
    for path in ROOT.glob("jaxobc/**/*.py"):
        layer = path.relative_to(ROOT / "jaxobc").parts[0].removesuffix(".py")
        if layer.startswith("__") or path.parent.name == "builtin":  # those are written as users write theirs
            continue
        allowed = [["jaxobc", name] for name in LAYERS[: LAYERS.index(layer) + 1]]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{path} has a relative import"
                for name in [node.module] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]:
                    assert not name.startswith("jaxobc") or name.split(".")[:2] in allowed, f"{path} imports {name}"
                    assert "._src" not in name, f"{path} imports the private {name}"


def imports():
    """Each module, and those of the package that it imports anywhere in its text."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in ROOT.glob("jaxobc/**/*.py")
    }

    def named(node):
        if isinstance(node, ast.ImportFrom):
            return [
                f"{node.module}.{a.name}" if f"{node.module}.{a.name}" in paths else node.module for a in node.names
            ]
        return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []

    return {
        module: {name for node in ast.walk(ast.parse(path.read_text())) for name in named(node) if name in paths}
        for module, path in paths.items()
    }


def test_no_modules_form_a_cycle():
    graph = imports()
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)


def test_formulas_hold_plain_arrays():
    for layer in ("protocols", "populations", "classifiers", "risk", "models", "inference", "studies", "tuning"):
        for path in ROOT.glob(f"jaxobc/{layer}/**/*.py"):
            assert not re.search("Unrolled|tensors|materialize", path.read_text()), path


def test_import_starts_no_backend_and_changes_no_setting():
    program = (
        "import sys, jax.extend; before = dict(jax.config.values); import jaxobc; assert before == jax.config.values;"
        "assert not {'xarray', 'sklearn', 'scipy.stats', 'optax', 'matplotlib'} & set(sys.modules);"
        "jax.config.update('jax_num_cpu_devices', 3); print(len(jax.devices('cpu')))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "3\n"


@pytest.mark.slow
def test_a_sampled_error_does_not_import_scipy_stats():
    program = (
        "import sys, jax, jaxobc as obc; from jaxobc.numerics.random.sobol import _points;"
        "truth = obc.gaussian_population(mean=[[0, 0], [1, 1]], cov=1);"
        "obc.true_error(truth, obc.function_classifier(lambda x: x.prod()), key=jax.random.key(0));"
        "print(_points.cache_info().currsize > 0, 'scipy.stats' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "True False\n"


@pytest.mark.long
@pytest.mark.parametrize("path", DOCUMENTS, ids=lambda path: path.name)
def test_examples_run(path, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for file in path.parent.glob("*.csv"):
        shutil.copy(file, tmp_path)
    with jax.numpy_dtype_promotion("standard"):  # optax needs it
        exec("\n".join(re.findall(r"```python\n(.*?)```", path.read_text(), re.S)), {})
    assert capsys.readouterr().out
