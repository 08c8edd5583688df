"""Results as a table for a paper."""

import pickle

import jax
import pandas
import pytest

import jaxobc as obc
from jaxobc.studies.sweeps.tables import rounded

PRIOR = obc.discrete_model(beta=[[3, 1], [1, 3]])
ODD = "a_b & 5% | *c*"


@pytest.fixture(scope="module")
def results():
    def study(my_c):
        rules = {ODD: obc.rules.optimal(PRIOR), "votes": obc.rules.histogram(c=[my_c, 1 - my_c])}
        return obc.Study(truth=PRIOR, rules=rules, sizes=[1, 4, 30], sampling="random")

    with pytest.warns(RuntimeWarning, match="obc.replay"):
        return obc.sweep(jax.random.key(0), study, 500, grid={"my_c": [0.25, 0.5]})


@pytest.mark.parametrize(
    ("value", "stderr", "digits", "text"),
    [
        (0.15923, 0.00031, 1, "0.1592 (0.0003)"),
        (0.15923, 0.00097, 1, "0.159 (0.001)"),
        (0.15923, 0.00097, 2, "0.15923 (0.00097)"),
        (-0.00002, 0.0003, 1, "0.0000 (0.0003)"),
        (1234.5, 26, 1, "1230 (30)"),
        (1.234e-12, 4e-14, 1, "1.23e-12 (4e-14)"),
        (0.25, 0, 1, "0.25 (0)"),
        (0.25, float("nan"), 1, "0.25 (?)"),
    ],
)
def test_a_value_is_rounded_where_its_standard_error_is(value, stderr, digits, text):
    assert rounded(value, stderr, digits) == text


def test_each_cell_is_its_own_and_failures_are_marked(results):
    table, cell = obc.to_table(results, "error"), results.sel(my_c=0.5, rule="votes", n=30)
    assert table.loc[(0.5, 30), "votes"] == rounded(cell["error_mean"].item(), cell["error_stderr"].item(), 1)
    assert table.loc[(0.5, 1), "votes"] == "failed" and table.loc[(0.5, 4), "votes"].endswith(")*")
    assert not table[ODD].str.endswith("*").any()
    assert obc.to_table(cell).values.tolist() == [[table.loc[(0.5, 30), "votes"]]]
    paired = obc.to_table(results.sel(versus="votes"), "error_difference", columns=["my_c", "n"])
    assert paired.shape == (2, 6) and paired.loc[ODD, (0.25, 4)].endswith(")*")
    assert type(pickle.loads(pickle.dumps(table))) is pandas.DataFrame


def test_names_stay_text(results):
    table = obc.to_table(results, "error_sd")
    latex = table.to_latex()
    assert r"a\_b \& 5\% | *c*" in latex and r"my\_c & n" in latex and "0.25 & 1 &" in latex
    heading, _, first = table.to_markdown().splitlines()[:3]
    assert [each.strip() for each in heading.split(" | ")][1:3] == ["n", r"a\_b \& 5% \| \*c\*"]
    assert first.split()[1] == "0.25"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measure": "rms"}, "must be one of 'error'"),
        ({"measure": "estimate_rms"}, "a study with estimators"),
        ({"columns": "rho"}, "must be one of 'my_c', 'rule', 'n'"),
    ],
)
def test_bad_input(results, options, message):
    with pytest.raises(ValueError, match=message):
        obc.to_table(results, **options)
