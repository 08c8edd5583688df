"""The public interface, held to `interface.txt`. A released line may gain options, and never lose anything."""

import dataclasses
import inspect
import re
from importlib import resources
from pathlib import Path

import pytest

import jaxobc as obc
from jaxobc.cli import main
from tests import reference_page

MODULES = {"obc": obc} | {
    f"obc.{name}": getattr(obc, name)
    for name in ("rules", "estimators", "metrics", "policies", "knowledge", "objectives", "plot", "sklearn", "testing")
}
PUBLIC = {f"{prefix}.{name}": getattr(module, name) for prefix, module in MODULES.items() for name in module.__all__}
CALLABLES = {name: value for name, value in PUBLIC.items() if callable(value)}


def signature(function):
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(parameters))


def described(value):
    if (
        not callable(value)
        or value in (obc.Population, obc.Model, obc.Classifier, obc.Bijector)
        or (inspect.isclass(value) and issubclass(value, Warning))
    ):
        return ""
    return signature(value)


def interface():
    yield from (f"{name}{described(value)}" for name, value in PUBLIC.items())
    for name in ("OptimalBayesianClassifier", "BayesianFeatureSelector"):
        own = [kind for kind in getattr(obc.sklearn, name).__mro__ if kind.__name__ in (name, "Reporting")]
        for member, value in sorted({key: each for kind in own for key, each in vars(kind).items()}.items()):
            if not member.startswith(("_", "set_")):  # scikit-learn adds the setters
                yield f"{name}.{member}{signature(value) if inspect.isfunction(value) else ''}"


def test_names_and_signatures_are_those_pinned():
    assert list(interface()) == Path(__file__).with_name("interface.txt").read_text(encoding="utf-8").splitlines()


def test_the_reference_has_a_line_for_each_name():
    page = reference_page.PAGE.read_text(encoding="utf-8")
    names = {line.partition("(")[0] for line in interface()} - set(MODULES)
    fitted = {name for name in names if re.fullmatch(r"OptimalBayesianClassifier\.\w+_", name)}
    assert sorted(reference_page.ENTRY.findall(page)) == sorted(name.removeprefix("obc.") for name in names - fitted)
    assert [name for name in fitted if f"`{name.partition('.')[2]}`" not in page] == []
    assert page == reference_page.renewed(page), "Run python -m tests.reference_page."


def test_documented_fields_keep_their_names():
    gaussian = obc.gaussian_model(nu=1, m=[[0], [1]], kappa=3, S=1)
    truth = obc.gaussian_population(mean=[[0], [1]], cov=1)
    things = [
        (gaussian, "c alpha nu m kappa dof S Sigma covariance shared classes features"),
        (obc.discrete_model(beta=[[1], [1]]), "c alpha beta classes"),
        (obc.finite_model([truth, truth]), "members weights classes"),
        (truth, "c mean cov classes features"),
        (obc.effective(gaussian), "c mean scale dof"),
        (obc.discrete_population(p=[[1], [1]]), "c p"),
        (obc.quadratic_classifier(1, [1], 0), "A a b classes"),
    ]
    assert [name for thing, names in things for name in names.split() if not hasattr(thing, name)] == []
    assert {"nu", "m", "kappa", "S"} <= {field.name for field in dataclasses.fields(gaussian)}


@pytest.mark.parametrize(
    ("command", "flags"),
    [("run", "--trials --tolerance --seed --start --out --no-cache --plot"), ("merge", "--out --plot"), ("list", "")],
)
def test_flags(command, flags, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert set(re.findall(r"--[\w-]+", capsys.readouterr().out)) >= set(flags.split())


def test_conventions():
    """A key comes first or by keyword; options that many functions share come by keyword; all is documented."""
    for name, value in CALLABLES.items():
        assert value.__doc__, name
        if inspect.isfunction(value):
            parameters = inspect.signature(value).parameters.values()
            positional = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
            assert "key" not in positional[1:] or name == "obc.testing.check", name
            assert not {"loss", "samples", "method", "observed", "sampling", "c", "ax"} & set(positional), name
    assert resources.files("jaxobc").joinpath("py.typed").is_file()
