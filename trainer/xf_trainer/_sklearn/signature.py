"""The estimators' parameters, and the constructor that stores them."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from xf_runtime._tasks import Label
from xf_trainer._settings import Settings

Columns = Sequence[str | int] | str | int | slice | Callable[[Any], Any] | None
ByTarget = Mapping[str, Any] | Sequence[str] | None


class Parameters(BaseEstimator):  # type: ignore[misc]
    """
    X is a pandas or polars dataframe, an Arrow table, a dict of columns or a 2-D array. It may hold
    strings, dates and gaps. A setting that is None is chosen by the preset.

    Args:
        preset: "fast", "default", "best" or "paper".
        random_state: the seed. With the same seed and threads, fits are the same.
        categorical, numeric, drop: columns whose kind is not to be inferred. These and the other
            choices of columns take whatever scikit-learn's ColumnTransformer does.
        max_features: how many of the most useful features to keep. By default, a table with more
            than 64 is screened.
        mix: the mixup: "hidden" (Hidden-Mix), "swap" (Swap-Mix) or "none".
        d_model: the width of a feature's token.
        n_leading: how many of the most informative features go through the attention layers.
        n_layers: the number of attention layers.
        n_blocks: the number of residual blocks in the head.
        epochs: the planned number of passes over the rows. Early stopping may end training sooner.
        batch_size: the number of rows in a training step.
        learning_rate: the peak learning rate of AdamW.
        tune: "mix" to search the mixup's settings, or "full" to search all the settings.
        trials: the number of trials in that search.
        distill: keep a small, fast student of the trained model.
        teacher: an estimator, or a factory of one, whose predictions the network is to learn.
        teacher_column: the columns of X that hold a teacher's out-of-fold predictions.
        time_limit: the seconds that `fit` may take. The schedule is shortened to suit.
        device: where to train: "auto", "cpu" or "cuda". Prediction is on the CPU.
        threads: the number of threads. By default, all the cores that are allowed.
        date_format: a strptime pattern for dates that are text.
        time_zone: the zone of the times that state none, such as "Europe/Oslo".
        decimal: "." or ",", for numbers that are text. By default, as the cells show in `fit`.
        missing: values that stand for a gap, each in every column or as "column=value".
        on_bad_value: "error", or "missing" to take a cell that cannot be read as a gap.
        text: columns of free text to learn from.
        increasing, decreasing: columns with which the prediction may only rise, or only fall.
        trend: numbers or dates along which predictions go on beyond the training range.
        offset: the column of X that is added before the link, such as an older model's log-odds.
        loss: "squared", "absolute", "huber", "poisson", "gamma" or "tweedie".
        exposure: for the last three losses, the column of X that a prediction is proportional to.
        rank_within: for a regressor, the column of X that names the query whose rows are ranked.
        quantiles: the levels that `predict_quantiles` gives. `predict` then gives the median.
        threshold: a probability, "f1", "balanced-accuracy", "precision=0.8" or "recall=0.9".
        positive: of two classes, the one that a threshold, a constraint and metrics are about.
            Like `loss` and `threshold`, it may be a mapping from target to value.
        class_weight: "balanced", or a weight for each label.
        metric: what stopping and tuning watch, such as "auc". By default, the loss.
        split_time, split_group: the column of X whose latest rows are held out, or whose groups
            are kept whole.
        init_model: a model's folder or a fitted estimator, to continue from.
        mlflow: log the settings, curves and metrics to MLflow's active run, or to a new one.
        config: any other settings, as a dict or as the TOML file that `xf-train --config` takes.
        resume: a folder in which to keep progress. The same fit goes on from there if it was
            interrupted.
        verbose: whether to show progress. By default it is shown in a terminal and in Jupyter.

    Attributes:
        feature_importances_: each column's share of the rise in validation loss when it is
            shuffled. It is 0 for a column that was left out.
        metrics_: the metrics on the held-out rows.
        history_: each member's losses by epoch, as a dict of columns for a dataframe.
    """

    def __init__(
        self,
        preset: str = Settings.preset,
        *,
        random_state: int | np.random.RandomState | None = Settings.seed,
        categorical: Columns = None,
        numeric: Columns = None,
        drop: Columns = None,
        max_features: int | None = None,
        mix: str | None = None,
        d_model: int | None = None,
        n_leading: int | None = None,
        n_layers: int | None = None,
        n_blocks: int | None = None,
        epochs: float | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        tune: str | None = None,
        trials: int | None = None,
        distill: bool | None = None,
        teacher: Any = None,
        teacher_column: Columns = None,
        time_limit: float | None = None,
        device: str | None = None,
        threads: int | None = None,
        date_format: str | None = None,
        time_zone: str | None = None,
        decimal: str | None = None,
        missing: Sequence[str | float] | None = None,
        on_bad_value: str | None = None,
        text: Columns = None,
        increasing: Columns = None,
        decreasing: Columns = None,
        trend: Columns = None,
        offset: str | int | None = None,
        loss: str | ByTarget = None,
        exposure: str | int | None = None,
        rank_within: str | int | None = None,
        quantiles: Sequence[float] | str | None = None,
        threshold: float | str | ByTarget = None,
        positive: Label | ByTarget = None,
        class_weight: Mapping[Any, float] | str | None = None,
        metric: str | None = None,
        split_time: str | int | None = None,
        split_group: str | int | None = None,
        init_model: Any = None,
        mlflow: bool | None = None,
        config: Mapping[str, Any] | str | PathLike[str] | None = None,
        resume: str | PathLike[str] | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.preset = preset
        self.random_state = random_state
        self.categorical = categorical
        self.numeric = numeric
        self.drop = drop
        self.max_features = max_features
        self.mix = mix
        self.d_model = d_model
        self.n_leading = n_leading
        self.n_layers = n_layers
        self.n_blocks = n_blocks
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.tune = tune
        self.trials = trials
        self.distill = distill
        self.teacher = teacher
        self.teacher_column = teacher_column
        self.time_limit = time_limit
        self.device = device
        self.threads = threads
        self.date_format = date_format
        self.time_zone = time_zone
        self.decimal = decimal
        self.missing = missing
        self.on_bad_value = on_bad_value
        self.text = text
        self.increasing = increasing
        self.decreasing = decreasing
        self.trend = trend
        self.offset = offset
        self.loss = loss
        self.exposure = exposure
        self.rank_within = rank_within
        self.quantiles = quantiles
        self.threshold = threshold
        self.positive = positive
        self.class_weight = class_weight
        self.metric = metric
        self.split_time = split_time
        self.split_group = split_group
        self.init_model = init_model
        self.mlflow = mlflow
        self.config = config
        self.resume = resume
        self.verbose = verbose
