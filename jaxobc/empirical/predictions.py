"""What a classifier said of rows that it did not see, beside their labels."""

from typing import Any, NamedTuple

import numpy as np
import scipy.special

from jaxobc.empirical.folds import LeftOut
from jaxobc.empirical.left_out_error import decisions
from jaxobc.empirical.measures import positives


def class_numbers(name: str, labels: Any, classes: list[Any]) -> np.ndarray:
    """The place of each label among the classes. `name` is what an error calls the labels."""
    places = {label: place for place, label in enumerate(classes)}
    try:
        return np.array([places[label] for label in np.asarray(labels).tolist()], int)
    except KeyError as error:
        raise ValueError(f"{name} holds the label {error}, which is not among the classes {classes}.") from None
    except TypeError:
        raise ValueError(f"{name} must hold one of the labels {classes} for each row.") from None


def log_odds(log_probabilities: np.ndarray, positive: int) -> np.ndarray:
    """Rounded, so that equal probabilities tie."""
    others = scipy.special.logsumexp(np.delete(log_probabilities, positive, 1), 1)
    return (log_probabilities[:, positive] - others).round(11)


class Predictions(NamedTuple):
    """In the order of the caller's rows, so that two classifiers' can be paired.

    Attributes:
        y: The labels.
        weights: The number of times that each row counts.
        scores: (rows, K), which are higher for a likelier class.
        are_probabilities: Whether the scores are log probabilities.
        called: The class that the classifier names, if it has to name one.
        decided: Its decision, which is a row of `loss`.
        loss: As loss[decision, class].
        effects: Each class's weight for each independent case.
        reweighting: Each class's probability in the population over its share of the rows.
        folds: The number of folds that were left out in turn. None if the rows are new.
    """

    y: np.ndarray
    weights: np.ndarray
    scores: np.ndarray
    are_probabilities: bool
    called: np.ndarray
    decided: np.ndarray
    loss: np.ndarray
    effects: np.ndarray
    reweighting: np.ndarray
    folds: int | None

    @property
    def classes(self) -> int:
        return self.scores.shape[1]

    @property
    def cases(self) -> np.ndarray:
        """The independent cases that each row is worth."""
        return self.weights / self.effects[self.y]

    @property
    def class_ratios(self) -> np.ndarray:
        """What brings the `cases` to the population's class probabilities."""
        return self.effects * self.reweighting

    @property
    def prevalences(self) -> np.ndarray:
        totals = np.bincount(self.y, self.weights, self.classes) * self.reweighting
        return totals / totals.sum()

    def score(self, positive: int) -> np.ndarray:
        return log_odds(self.scores, positive) if self.are_probabilities else self.scores[:, positive]

    def tests(self, positive: int | None) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """The calls and scores of each of the `positives`."""
        places = positives(positive, self.y[self.weights > 0], self.classes)
        return {place: (self.called == place, self.score(place)) for place in places}

    def at_threshold(self, positive: int, threshold: float) -> "Predictions":
        called = called_at(self.scores, self.loss, positive, threshold)
        return self._replace(called=called, decided=called)


def predictions_of(
    y: np.ndarray, weights: np.ndarray, logs: np.ndarray, left_out: LeftOut, loss: np.ndarray, folds: int | None
) -> Predictions:
    """Of the Bayes rule for these log probabilities. `left_out` says what the rows are worth."""
    classes = logs.shape[1]
    logs = np.maximum(logs, -1e12)
    effects = left_out.effects(y, weights)
    called = decisions(logs, loss[:classes])
    return Predictions(y, weights, logs, True, called, decisions(logs, loss), loss, effects, np.ones(classes), folds)


def called_at(log_probabilities: np.ndarray, loss: np.ndarray, positive: int, threshold: float) -> np.ndarray:
    """The positive class where its probability exceeds the threshold, and elsewhere the best of the others."""
    probabilities = np.exp(log_probabilities)
    risks = probabilities @ loss[: loss.shape[1]].T
    risks[:, positive] = np.where(probabilities[:, positive] > threshold, -np.inf, np.inf)
    return risks.argmin(1)
