"""The tags and fields under which a study and its parts are pickled and described."""

from jaxobc.storage.tags import RETIRED, pin
from jaxobc.studies.dataset import Dataset
from jaxobc.studies.estimators._bayesian import BayesianEstimator
from jaxobc.studies.estimators._bolstered import Bolstered, BolsteredOnSelected
from jaxobc.studies.estimators._calibrated import Calibrated
from jaxobc.studies.estimators._counting import Resubstitution
from jaxobc.studies.estimators._resampling import Bootstrap, CrossValidation, LeaveOneOut
from jaxobc.studies.gaps import WithGaps
from jaxobc.studies.kernel import Trials
from jaxobc.studies.metrics._auc import AUCDeviation, BayesianAUC, CrossValidatedAUC, EmpiricalAUC, TrueAUC
from jaxobc.studies.metrics._posterior import ConditionalMSE, IntervalCoverage
from jaxobc.studies.metrics._probabilities import BrierScore, LogLoss
from jaxobc.studies.metrics._truth import BayesError, SelectedShare
from jaxobc.studies.policies._classes import BestClassPolicy, RandomPolicy, StratifiedPolicy, UserClassPolicy
from jaxobc.studies.policies._pools import LabelGainPolicy, UncertaintyPolicy, UserPoolPolicy
from jaxobc.studies.policies._stopping import StoppingPolicy
from jaxobc.studies.replay import Replay
from jaxobc.studies.rules._bayesian import OptimalRule, PlugInRule
from jaxobc.studies.rules._discriminants import DiscriminantRule, NearestMeanRule
from jaxobc.studies.rules._filtered import FilteredRule
from jaxobc.studies.rules._gaps import WholeRowsRule
from jaxobc.studies.rules._host import HostRule, SklearnLearner
from jaxobc.studies.rules._transfer import AwaitingPower, AwaitingTransfer, PooledRule
from jaxobc.studies.rules._votes import HistogramRule, NeighboursRule
from jaxobc.studies.sequential import SequentialStudy
from jaxobc.studies.shifts import WithLabelNoise, WithTraining
from jaxobc.studies.study import Study
from jaxobc.studies.two_domains import TwoDomains
from jaxobc.studies.users import UserEstimator, UserMetric, UserRule

BAYES_ERROR = "BayesError"

_STUDY = "truth rules estimators metrics loss sizes sampling samples draw estimate_on _program"

pin(Study, "Study", _STUDY)
pin(SequentialStudy, "SequentialStudy", f"{_STUDY} prior initial pool")
pin(Dataset, "Dataset", "X y bins _counts _is_counts")
pin(WithGaps, "WithGaps", "truth rate")
pin(WithLabelNoise, "WithLabelNoise", "truth recording")
pin(WithTraining, "WithTraining", "truth other")
pin(TwoDomains, "TwoDomains", "target source joint source_counts source_rows")
pin(Replay, "Replay", "population sample classifiers errors estimates metrics failures")
pin(Trials, "Trials", "error error_stderr estimate estimate_stderr metric metric_stderr")

pin(OptimalRule, "OptimalRule", "prior sampling")
pin(PlugInRule, "PlugInRule", "prior sampling")
pin(DiscriminantRule, "DiscriminantRule", "c shrinkage shared diagonal automatic unbiased")
pin(NearestMeanRule, "NearestMeanRule", "c equal")
pin(NeighboursRule, "NeighboursRule", "c k")
pin(HistogramRule, "HistogramRule", "c bins")
pin(FilteredRule, "FilteredRule", "c rule count shared")
pin(HostRule, "HostRule", "c learner")
pin(SklearnLearner, "Learner", "estimator")
pin(WholeRowsRule, "WholeRowsRule", "rule drops")
pin(AwaitingTransfer, "AwaitingTransfer", "relatedness domains draws")
pin(AwaitingPower, "AwaitingPower", "prior weight drift")
pin(PooledRule, "PooledRule", "rule")
pin(UserRule, "UserRule", "function")

pin(BayesianEstimator, "BayesianEstimator", "prior sampling samples")
pin(Resubstitution, "Resubstitution", "c")
pin(Bolstered, "Bolstered", "c samples")
pin(BolsteredOnSelected, "BolsteredOnSelected", "c samples")
pin(Calibrated, "Calibrated", "c shared samples")
pin(LeaveOneOut, "LeaveOneOut", "c")
pin(CrossValidation, "CrossValidation", "c folds repeats")
pin(Bootstrap, "Bootstrap", "c draws weight")
pin(UserEstimator, "UserEstimator", "function")

pin(BayesError, BAYES_ERROR, "samples")
pin(ConditionalMSE, "ConditionalMSE", "prior sampling route draws")
pin(IntervalCoverage, "IntervalCoverage", "prior sampling route draws level")
pin(SelectedShare, "SelectedShare", "features")
pin(TrueAUC, "TrueAUC", "positive samples")
pin(BayesianAUC, "BayesianAUC", "prior sampling positive draws samples")
pin(EmpiricalAUC, "EmpiricalAUC", "positive")
pin(CrossValidatedAUC, "CrossValidatedAUC", "positive folds repeats")
pin(AUCDeviation, "AUCDeviation", "estimate truth")
pin(LogLoss, "LogLoss", "samples")
pin(BrierScore, "BrierScore", "samples")
pin(UserMetric, "UserMetric", "function")

pin(RandomPolicy, "RandomPolicy", "")
pin(StratifiedPolicy, "StratifiedPolicy", "")
pin(BestClassPolicy, "BestClassPolicy", "route draws")
pin(UserClassPolicy, "UserClassPolicy", "function")
pin(UncertaintyPolicy, "PoolUncertainty", "")
pin(LabelGainPolicy, "PoolLabelGain", "sharpness route")
pin(UserPoolPolicy, "PoolFunction", "function")
pin(StoppingPolicy, "StoppingPolicy", "policy rms route draws")

BIASED_POLICIES = {
    "UncertaintyPolicy": UncertaintyPolicy,
    "LabelGainPolicy": LabelGainPolicy,
    "UserPoolPolicy": UserPoolPolicy,
}
"""Their tags while a study's estimates overlooked the choice of points. No sweep may add to results under these."""

RETIRED.update(BIASED_POLICIES)
