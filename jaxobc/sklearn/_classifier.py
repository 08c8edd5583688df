"""The optimal Bayesian classifier as a scikit-learn estimator."""

from typing import Any, ClassVar, Self

import jax
import numpy as np
from sklearn.utils.validation import check_is_fitted

from jaxobc.base import checks
from jaxobc.base.by_class import as_class_probabilities, as_loss
from jaxobc.base.expect import expect
from jaxobc.base.frames import require_same_order
from jaxobc.base.spaces import Space
from jaxobc.empirical.left_out_error import decisions
from jaxobc.empirical.normalising import take_columns
from jaxobc.empirical.predictions import class_numbers
from jaxobc.empirical.ranges import far_limits
from jaxobc.inference.model_check import ModelCheck
from jaxobc.models.monte_carlo import warn_of_poor_draws
from jaxobc.protocols import Model
from jaxobc.sklearn import _checks
from jaxobc.sklearn._columns import as_columns
from jaxobc.sklearn._features import feature_names
from jaxobc.sklearn._fits import Recipe, column_kinds, fitted
from jaxobc.sklearn._inputs import (
    as_groups,
    further_labels,
    in_class_order,
    loss_in_class_order,
    positive_place,
    require_two_classes,
    training_rows,
)
from jaxobc.sklearn._levels import Levels, by_frequency, levels_in, refuse_identifiers, with_new_levels
from jaxobc.sklearn._report import Reporting
from jaxobc.sklearn._selector import was_selected_on
from jaxobc.sklearn._tables import Table

_FLOAT = np.dtype(np.float64)


class OptimalBayesianClassifier(Reporting):
    """A scikit-learn classifier for small samples that estimates its own error.

    By default it blends optimal Bayesian classifiers under several Gaussian models, on all features and on the best
    few, whose priors and weights are learned from the sample. That suits tables and gene expression alike, and does
    not depend on the features' units. A table of raw counts is modelled by its logs at a common depth. NaN, NA or a
    mask marks a missing feature, which is integrated out, in training and at prediction.

    Columns of text, categories and booleans need no encoding, unless you give a prior. Text that is all numbers is
    read as numbers, and so is a categorical type of numbers that is ordered or has only two. Text that looks like
    dates, measurements, free text or identifiers is refused, and so are two spellings of one level. A categorical type
    is taken as it is, unless most of its entries occur only once. A frame to predict from must have the columns of the
    fit, in their order.

    The blend is fitted in NumPy. A single model uses JAX, and compiles at the first fit of each rough size. With gaps
    and a general covariance, it compiles for each number of features, and warns if its Gibbs sampler mixes poorly.

    Args:
        prior: Your own model, whose classes are in the order of `classes_`. It takes the place of `c` and `covariance`.
            It keeps every column, even one of row numbers.
        positive: The label of the class that the test looks for, of which the sensitivity and a prevalence speak. It is
            1 by default if the labels are 0 and 1, -1 and 1, or booleans. With others, what needs it asks for it.
        loss: (M, K), as loss[decision, true class] in the order of `classes_`. It guides `predict` and scores `error_`.
            A frame that is indexed by the labels is read by them. Rows beyond the classes are further decisions, such
            as to refer a case. `predict` gives their numbers if the classes are 0 to K - 1, and else their labels in
            the frame. `diagnostics` describes the test that has to name a class.
        c: Known class probabilities: in that order, or a Series or dict by label.
            By default they are learned from the class counts.
        covariance: "general" or "diagonal", for a single Gaussian model in place of the blend. A single model that is
            left at "auto" is general up to 512 features, or 128 if there are gaps. A diagonal one on many features is
            badly overconfident without `select`.
        shared: True or False, for a single model whose classes share one covariance or do not. "auto" then shares it.
        select: The number of features to keep for a single model, by Bayesian filtering. `error_` allows for it.
        sampling: "stratified" says that the class counts were chosen, and say nothing of the class probabilities.
        check_level: Warn with `ModelCheckWarning` if the sample contradicts your own prior at this p-value. None turns
            off `model_check_`, and every such warning but that a column was left out.
        device: Where JAX computes, such as "gpu" or "gpu:1". By default the CPU, unless JAX_PLATFORMS leaves it out.
            `set_params` moves a fitted estimator. A `prior` reaches parallel workers as NumPy arrays.

    Attributes:
        classes_: The labels, sorted.
        error_: The estimate of the error on new points. It rests on each row's score in one of ten refits, which are
            made when it is first read. Under your own prior, on independent rows and with no selection,
            it is the BEE.
        error_rms_: How far the true error may be from `error_`: its posterior standard deviation. Where `error_` is the
            BEE, this and `error_interval` are the BEE's own.
        out_of_fold_proba_: Each training row's class probabilities, from a fit that left it out.
        model_check_: The model check's `p_value`, and its `scores` by aspect, from at most 256 rows and 64 features.
            Your own prior is checked on the complete rows, and this is None if they are too few.
        features_: The indices of the columns that count: those selected, less constant ones and row numbers.
        prior_: The prior on those columns, as a jaxobc model. A fit to raw counts or categories has none.
        posterior_: Its posterior, under which `jaxobc.predict_proba` in float64 is the estimator's. A learned prior is
            chosen to classify and is too wide to describe the data, so its BEE is not `error_`. To study a few
            features, fit again on those. A blend's densities are normalised only roughly, so it has no evidence, and
            its `log_density` is no basis for comparing models. `jaxobc.update` changes its members but keeps their
            features and weights.

    Examples:
        >>> from sklearn.datasets import load_wine
        >>> X, y = load_wine(return_X_y=True)
        >>> classifier = OptimalBayesianClassifier().fit(X[::5], y[::5])
        >>> low, high = classifier.error_interval()
        >>> low < 1 - classifier.score(X[1::5], y[1::5]) < high
        True
    """

    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__partial_fit: ClassVar = {"groups": True}

    def __init__(
        self,
        prior: Model | None = None,
        *,
        positive: Any = None,
        loss: Any = None,
        c: Any = None,
        covariance: str = "auto",
        shared: bool | str = "auto",
        select: int | None = None,
        sampling: str = "random",
        check_level: float | None = 0.01,
        device: str | None = None,
    ) -> None:
        self.prior = prior
        self.positive = positive
        self.loss = loss
        self.c = c
        self.covariance = covariance
        self.shared = shared
        self.select = select
        self.sampling = sampling
        self.check_level = check_level
        self.device = device

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fit")

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle of 0.2.0 or earlier has no `positive`. Its figures are made again, from its out-of-fold scores."""
        super().__setstate__({"positive": None} | state)
        if "positive" not in state and getattr(self, "_table", None) is not None:
            is_sound = self._table.groups is not None or not self._distinct().has_replicates  # type: ignore[union-attr]
            self._cache = {"folds": self._cache["folds"]} if "folds" in self._cache and is_sound else {}

    def __dir__(self) -> list[str]:
        """Without what costs a refit or a compilation, since scikit-learn's HTML view reads all that is listed."""
        costly = {"error_", "error_rms_", "model_check_", "out_of_fold_proba_", "prior_", "posterior_"}
        return [name for name in object.__dir__(self) if name not in costly]

    def _checked(self, labels: np.ndarray, features: int) -> Recipe:
        prior = self.prior
        classes = len(labels)
        c = None if self.c is None else in_class_order("c", self.c, labels)
        if prior is not None:
            checks.require(
                c is None and self.covariance == "auto", "A prior has its own c and covariance: give neither."
            )
            if (expect("prior", prior, Model).classes, prior.space) != (classes, Space((features,))):
                raise ValueError(
                    f"prior has {prior.classes} classes and {prior.space}, but the data have {classes} classes and "
                    f"{features} features of real numbers."
                )
            prior = jax.tree.map(lambda leaf: np.asarray(leaf, _FLOAT), prior)
        if self.check_level is not None:
            level = checks.numbers("check_level", self.check_level)
            checks.require(
                level.ndim == 0 and 0.005 <= level < 1, "check_level must be None, or from 0.005 to below 1."
            )
        select = None if self.select is None else checks.whole_number("select", self.select, 1, 2**63)
        covariance = checks.one_of("covariance", self.covariance, ("auto", "general", "diagonal"))
        shared = checks.one_of("shared", self.shared, ("auto", True, False))
        return Recipe(
            prior,
            None if c is None else np.asarray(as_class_probabilities(c, classes, _FLOAT)),
            checks.one_of("sampling", self.sampling, ("random", "stratified")),
            covariance,
            bool(shared),
            None if select is None or select >= features else select,
            blends=prior is None and select is None and covariance == shared == "auto",
        )

    def _levels_in(self, X: Any, earlier: Table | None = None) -> Levels:
        if self.prior is not None:  # it is of numbers
            return {}
        return levels_in(X) if earlier is None else with_new_levels(X, self._levels, earlier.X)

    def _learn(self, given: Table, classes: np.ndarray, levels: Levels, *, complete: bool, preselected: bool) -> Self:
        """Fit to all the rows so far. They are `complete` unless `partial_fit` may add more."""
        if len(classes) < 2:
            raise ValueError("A classifier needs at least 2 classes, but the sample has 1 class.")
        positive_place(self.positive, classes)
        given, levels = by_frequency(given, levels)
        names = feature_names(self)
        with self._computing():
            loss, named = (None, []) if self.loss is None else loss_in_class_order(self.loss, classes)
            loss = as_loss(loss, len(classes), _FLOAT)
            further = [] if loss is None else further_labels(len(loss), named, classes)
            recipe = self._checked(classes, given.X.shape[1])._replace(preselected=preselected)
            if recipe.prior is None:
                recipe = recipe._replace(**column_kinds(given, [*levels], names))
            order, table = given.in_fixed_order(recipe.ignored)
            fit = fitted(recipe, table)
            if recipe.prior is not None and complete:
                fit.expected_c()  # refuses a posterior that is improper, which more batches might have mended
            if recipe.prior is not None and self.check_level is not None:
                fit.check = _checks.of_given_prior(recipe, table, fit)
        modelled = fit.as_modelled(table.without_zero_weights())
        fit.limits = far_limits(take_columns(modelled.X, fit.selected), modelled.weights)
        self._table = given
        self._order = order
        self._levels = levels
        self._recipe = recipe
        self._fit = fit
        self._loss = 1 - np.eye(len(classes)) if loss is None else np.array(loss)
        self._further = further
        self._cache = {}
        self.classes_ = classes
        self.features_ = fit.columns(len(names))
        if recipe.prior is None:  # the update of any other has warned
            warn_of_poor_draws(fit.posterior)
        if recipe.ignored is not None:
            _checks.warn_of_row_numbers(np.take(names, recipe.ignored).tolist())
        if self.check_level is not None:
            categories: dict[str, Any] = {f"The column {names[place]!r}": known for place, known in levels.items()}
            _checks.advise(table, fit, categories, self.check_level)
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn from a sample.

        Args:
            X: The features, a row for each case: numbers, booleans, text or categories.
            y: The labels.
            sample_weight: The number of times that each row counts, so its scale matters. In the figures a row is at
                most one case. Weights that sum to about 1 get a warning and no figures, so divide relative ones by
                their mean.
            groups: Each row's subject, where a subject was measured more than once. Its rows are left out together,
                so that `error_` and the other figures are for new subjects. Without it, rows that are near replicates
                of each other are taken for one subject. There are no figures unless two classes each span several
                groups.
        """
        self.__dict__.pop("_fit", None)
        require_same_order(X=X, y=y, groups=groups)
        X = as_columns(X)
        levels = self._levels_in(X)
        rows, y, weights = training_rows(self, X, y, sample_weight, levels=levels, ensure_all_finite="allow-nan")
        classes, labels = np.unique(y, return_inverse=True)
        require_two_classes(labels, weights)
        table = Table(rows, labels, weights, len(classes), as_groups(groups, len(y)))
        refuse_identifiers(X, table, levels)
        return self._learn(table, classes, levels, complete=True, preselected=was_selected_on(X))

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Add rows, with the same result as one `fit` on all so far. The first call needs all the `classes`."""
        first = not self.__sklearn_is_fitted__()
        if first and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        known = np.unique(classes) if first else self.classes_
        if classes is not None and not np.array_equal(np.unique(classes), known):
            raise ValueError(f"classes is {classes}, which is not the same as on the first call, {known}.")
        require_same_order(X=X, y=y, groups=groups)
        X = as_columns(X)
        levels = self._levels_in(X, None if first else self._given_rows())
        options = {"levels": levels, "ensure_all_finite": "allow-nan", "reset": first}
        rows, y, weights = training_rows(self, X, y, sample_weight, **options)
        table = Table(rows, class_numbers("y", y, known.tolist()), weights, len(known), as_groups(groups, len(y)))
        table = table if first else self._given_rows().followed_by(table)
        refuse_identifiers(X, table, levels)
        preselected = was_selected_on(X) or (not first and self._recipe.preselected)
        return self._learn(table, known, levels, complete=False, preselected=preselected)

    def predict_log_proba(self, X: Any, *, prevalence: Any = None) -> np.ndarray:
        """The log probability of each class. `prevalence` is as in `predict_proba`."""
        return self._at_rows(self._new_rows(X), np.asarray, prevalence)

    def predict_proba(self, X: Any, *, prevalence: Any = None) -> np.ndarray:
        """The probability of each class.

        Args:
            X: The features.
            prevalence: The class probabilities where the classifier is used, if they are not those of its fit. Give
                them as `c` is given, or for two classes as the probability of the `positive` one.
        """
        return self._at_rows(self._new_rows(X), np.exp, prevalence)

    def predict(self, X: Any, *, prevalence: Any = None) -> np.ndarray:
        """The label of least expected loss. `prevalence` is as in `predict_proba`."""
        places = self._at_rows(self._new_rows(X), lambda logs: decisions(logs, self._loss), prevalence)
        return (np.append(self.classes_, self._further) if self._further else self.classes_)[places]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows that `predict` gets right."""
        require_same_order(X=X, y=y, sample_weight=sample_weight)
        return super().score(X, y, sample_weight)

    @property
    def model_check_(self) -> ModelCheck | None:
        check_is_fitted(self)
        if self._fit.check is not None or self._recipe.prior is not None or self.check_level is None:
            return self._fit.check
        return self._cached("check", lambda: _checks.of_learned_prior(self._recipe, self._rows(), self._fit))

    @property
    def prior_(self) -> Model:
        check_is_fitted(self)
        with self._computing():
            return self._fit.unpadded(self._fit.prior)

    @property
    def posterior_(self) -> Model:
        check_is_fitted(self)
        with self._computing():
            return self._fit.unpadded(self._fit.posterior)
