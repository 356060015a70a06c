"""The base class of the estimators: fitting, explaining, saving and pickling."""

# ruff: noqa: N803  (scikit-learn calls a table X)

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
)

from xf_runtime._backends import why_no_kernel
from xf_runtime._base import (
    MIN_TRAINING_ROWS,
    Doubles,
    ExcelFormerError,
    Floats,
    InputError,
    path_of,
    require_extra,
    showing_progress,
    speaking,
)
from xf_runtime._format import CARD_FILE, WEIGHTS_FILE, Bundle, Card, GraphFile
from xf_runtime._scoring import Predictor, ScoringOptions
from xf_runtime._tables import (
    Batch,
    ReadOptions,
    Request,
    split_table,
    stored_index,
    to_column,
    to_table,
)
from xf_runtime._tasks import Label, Task
from xf_trainer._reading import Reader, read_table, settings_of
from xf_trainer._report import HISTORY_KEYS
from xf_trainer._settings import (
    Deadline,
    Settings,
    Shape,
    choose_recipe,
)
from xf_trainer._sklearn.display import summary_html
from xf_trainer._sklearn.frames import Frame, several_targets, unused_name
from xf_trainer._sklearn.notices import warn_of_columns
from xf_trainer._sklearn.parameters import as_parameter, to_settings
from xf_trainer._sklearn.saved import frame_of, read_folder
from xf_trainer._sklearn.shap_explanation import as_explanation
from xf_trainer._sklearn.signature import Parameters
from xf_trainer._tracking import logging_run
from xf_trainer._training import NO_REPORT, train
from xf_trainer._workspace import REPORT_FILE, kept_progress, open_workspace

Targets = dict[str, NDArray[Any]]
_PRIVATE_STATE = ("_predictor", "_frame", "_weights", "_files")


class _ExcelFormer(Parameters):
    _task: str
    _task_of_several: str
    _y_type: type | None = None
    _predictor: Predictor
    _files: Callable[[], dict[str, bytes]]
    """A function that makes the model's files. It is lazy, as the report takes some seconds."""

    def __getstate__(self) -> dict[str, Any]:
        """Return only public names, plain values and files, which any later release can load."""
        state = {name: value for name, value in vars(self).items() if name not in _PRIVATE_STATE}
        earlier = self.init_model
        if isinstance(earlier, _ExcelFormer) and earlier is not self:
            state["init_model"] = earlier._without_init_model()
        if hasattr(self, "_predictor"):
            state["model"] = (self._files(), self._predictor, asdict(self._frame))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickle. A parameter that was added since it was made takes its default."""
        self.__dict__.update(vars(type(self)()) | state)
        if "model" in state:
            files, self._predictor, frame = self.__dict__.pop("model")
            self._frame = Frame(**frame)
            self._weights = files[WEIGHTS_FILE]
            self._files = files.copy

    def __sklearn_clone__(self) -> Self:
        """Return an unfitted copy that shares `init_model`, which must stay fitted."""
        copy: Self = BaseEstimator.__sklearn_clone__(self._without_init_model())
        copy.init_model = self.init_model
        return copy

    def _without_init_model(self) -> Self:
        """Return a shallow copy with no `init_model`, which may lead back through many others."""
        copy = object.__new__(type(self))
        copy.__dict__ = vars(self) | {"init_model": None}
        return copy

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, without those of `init_model`, which may be this estimator.

        Args:
            deep: also return the parameters of any other parameter that is an estimator.
        """
        found: dict[str, Any] = BaseEstimator.get_params(self._without_init_model(), deep)
        earlier = self.init_model
        return found | {"init_model": self._without_init_model() if earlier is self else earlier}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.target_tags.multi_output = True
        return tags

    @speaking(as_parameter)
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train a model on the rows of X, and return this estimator.

        Args:
            X: the features, [rows, columns], in any form that the class's docstring lists.
            y: each row's label or value, [rows]; or [rows, targets], which may have gaps.
            sample_weight: each row's weight in the loss and the metrics, [rows].
            X_val: validation rows, for early stopping. By default, a fifth of X is held out.
            y_val: the labels or values of `X_val`.
            sample_weight_val: the weights of `X_val`.
        """
        if (X_val is None) != (y_val is None):
            raise InputError("Give X_val and y_val together.")
        frame, table = Frame.of(X, min_rows=MIN_TRAINING_ROWS)
        targets = self._targets(y, frame)
        is_weighted = sample_weight is not None or sample_weight_val is not None
        weight = (
            unused_name(None, "sample_weight", [*frame.names, *targets]) if is_weighted else None
        )
        settings = self._settings(X, frame, weight, list(targets))
        reading = self._reading()
        recipe = choose_recipe(settings, Shape(max(len(table), 1), len(frame.names)))
        if why_no_kernel() or not (settings.has_student or recipe.architecture(1).suits_kernels):
            require_extra("cpu", "onnxruntime", purpose="Predicting with this network")

        def reader(name: str, table: pa.Table, y: Targets, weights: Any) -> Reader:
            extra = dict(y)
            if weight:
                extra[weight] = np.ones(len(table)) if weights is None else np.asarray(weights)
            for column, values in extra.items():
                if values.shape != (len(table),):
                    raise InputError(
                        f"{name} has {len(table)} rows, but {column} is {values.shape}."
                    )
                table = table.append_column(column, to_column(values))
            source = reading.source(name, is_whole=True)
            source.stored_index = stored_index(X.schema) if isinstance(X, pa.Table) else frozenset()
            return lambda request: split_table(to_table(table, request), source)

        validation = None
        if X_val is not None:
            held = to_table(frame.match(X_val, self), Request([], with_others=True))
            held_targets = self._targets_like(list(targets), y_val, frame, "y_val")
            validation = reader("X_val", held, held_targets, sample_weight_val)
        deadline = Deadline.after(settings.time_limit)
        training = reader("X", table, targets, sample_weight)
        read = read_table(
            training,
            validation,
            list(targets),
            settings,
            self._labels(targets),
            keeps_counters=True,
        )
        with (
            logging_run(settings) as log,
            showing_progress(self.verbose),
            kept_progress(None if self.resume is None else Path(self.resume)) as progress,
        ):
            trained = train(read, progress, deadline)
            self._set_model(trained.graph, frame, settings)
            self._weights, self._files = trained.weights, cache(trained.files)
            self._set_targets(targets, is_update=settings.init_model is not None)
            log(trained, {})
        warn_of_columns(trained.findings.verdicts, settings)
        return self

    @classmethod
    @speaking(as_parameter)
    def load(cls, folder: str | PathLike[str]) -> Self:
        """Return a fitted estimator from a model's folder, written by `save` or by `xf-train`.

        Its parameters state the model's problem: the preset, the loss and the columns' roles.

        Args:
            folder: a path, or a URI in an object store.

        Example:
            >>> from xf_trainer import ExcelFormerRegressor
            >>> X, y = {"area": [30, 50, 70, 90] * 25}, [150, 250, 350, 450] * 25
            >>> ExcelFormerRegressor("fast", epochs=5).fit(X, y).save("prices")
            >>> ExcelFormerRegressor.load("prices").predict({"area": [40, 80]}).shape
            (2,)
        """
        graph, files = read_folder(folder)
        schema, settings = graph.card.schema, settings_of(graph.card)
        estimator = cls(random_state=settings.pop("seed"), **settings)
        if not cls._suits(schema.task):
            other = "Classifier" if schema.task.classes else "Regressor"
            raise InputError(
                f"The target of {folder} is {schema.task.describe()}. Load it with "
                f"ExcelFormer{other}.load."
            )
        estimator._set_model(graph, frame_of(graph.card), Settings())
        estimator._weights, estimator._files = files[WEIGHTS_FILE], files.copy
        labels = {part.target: np.array(part.classes) for part in schema.task.parts}
        estimator._set_targets(labels, is_update=False)
        return estimator

    @property
    def history_(self) -> dict[str, list[float]]:
        check_is_fitted(self)
        stored = self._card.training.get("history", {})  # which an earlier release did not keep
        return {key: list(stored.get(key, ())) for key in HISTORY_KEYS}

    def html_report(self) -> str:
        """Return the page that `xf-train` writes as report.html. The first call takes seconds.

        Example:
            >>> from xf_trainer import ExcelFormerRegressor
            >>> X, y = {"area": [30, 50, 70, 90] * 25}, [150, 250, 350, 450] * 25
            >>> ExcelFormerRegressor("fast", epochs=5).fit(X, y).html_report()[:15]
            '<!doctype html>'
        """
        check_is_fitted(self)
        if REPORT_FILE not in (files := self._files()):
            raise InputError(f"The folder that this model was loaded from had no {REPORT_FILE}.")
        if (page := files[REPORT_FILE].decode()) == NO_REPORT:
            raise ExcelFormerError(f"{NO_REPORT} The log of xf_trainer has the reason.")
        return page

    def _repr_html_inner(self) -> str:
        diagram: str = super()._repr_html_inner()
        return diagram + (summary_html(self._card) if hasattr(self, "_predictor") else "")

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        shown: dict[str, str] = super()._repr_mimebundle_(**options)
        if "text/html" in shown and hasattr(self, "_predictor"):
            shown["text/html"] += summary_html(self._card)
        return shown

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model's folder, as `xf-train --out` does.

        Args:
            folder: where to write the model: a path, or a URI in an object store.
            overwrite: replace a model that is already in the folder.

        Example:
            >>> from xf_runtime import Predictor
            >>> from xf_trainer import ExcelFormerRegressor
            >>> X, y = {"area": [30, 50, 70, 90] * 25}, [150, 250, 350, 450] * 25
            >>> ExcelFormerRegressor("fast", epochs=5).fit(X, y).save("prices")
            >>> with Predictor.load("prices") as predictor:
            ...     predictor.predict({"area": [40, 80]}).shape
            (2,)
        """
        check_is_fitted(self)
        with open_workspace(path_of(folder), overwrite=overwrite) as workspace:
            workspace.publish(self._files())

    def explain(self, X: Any, label: Any = None, effort: float = 1.0) -> pa.Table:
        """Return a table of `base` and each column's Shapley value, with a row for each row of X.

        A row adds up to its log-odds, or its predicted value, as in `Predictor.explain`.

        Args:
            X: the rows to explain, with the columns that `fit` was given.
            label: the class to explain. By default the positive one of two, else the predicted one.
                With several targets, it is the name of the one to explain.
            effort: a factor on the work of sampling. Four times as much halves the error.

        Example:
            >>> from xf_trainer import ExcelFormerRegressor
            >>> X = {"area": [30, 50, 70, 90] * 25, "city": ["Oslo", "Rome"] * 50}
            >>> model = ExcelFormerRegressor("fast", epochs=5).fit(X, [150, 250, 350, 450] * 25)
            >>> model.explain({"area": [40], "city": ["Oslo"]}).column_names
            ['base', 'area', 'city']
        """
        table = self._matched(X)
        return self._predictor.explain(table, label, effort)

    def shap(self, X: Any, label: Any = None, effort: float = 1.0) -> Any:
        """Return what `explain` does as a `shap.Explanation`, with the cells of X as its data.

        It needs the extra [shap].

        Args:
            X: the rows to explain, with the columns that `fit` was given.
            label, effort: as for `explain`.

        Example:
            >>> import shap  # doctest: +SKIP
            >>> from xf_trainer import ExcelFormerRegressor
            >>> X = {"area": [30, 50, 70, 90] * 25, "city": ["Oslo", "Rome"] * 50}
            >>> model = ExcelFormerRegressor("fast", epochs=5).fit(X, [150, 250, 350, 450] * 25)
            >>> shap.plots.waterfall(model.shap(X)[0])  # doctest: +SKIP
        """
        table = self._matched(X)
        require_extra("shap", "shap", purpose="An explanation for shap's plots")
        cells = self._predictor._read(table)
        contributions = self._predictor.explain(cells, label, effort)
        return as_explanation(
            contributions, self._card.schema, Batch(cells, self._predictor._source())
        )

    @property
    def _card(self) -> Card:
        return self._predictor._bundle.graph.card

    def _scored(self, X: Any, y: Any, sample_weight: Any) -> tuple[Task, Doubles, Floats, Doubles]:
        """Return the task, and the rows' targets, outputs and weights, for a `score` of our own."""
        task, matched = self._card.task, self._matched(X)
        table = self._predictor._read(matched, [task.query] if task.query else [])
        names = [part.target for part in task.parts]
        targets = self._targets_like(names, y, self._frame, "y")
        columns = {name: to_column(values) for name, values in targets.items()}
        columns |= {name: table[name] for name in task.target_columns[len(names) :]}
        y_true = task.read_targets(Batch(pa.table(columns), self._reading().source("y")))
        weights = np.ones(len(table)) if sample_weight is None else np.asarray(sample_weight, float)
        check_consistent_length(table, y_true, weights)
        return task, y_true, self._predictor._outputs(table), weights

    def _targets(self, y: Any, frame: Frame) -> Targets:
        """Return each column of y, under a name that X does not have."""
        if (table := several_targets(y)) is None:
            return {unused_name(getattr(y, "name", None), "target", frame.names): self._check_y(y)}
        targets: Targets = {}
        for name, column in zip(table.column_names, table.columns, strict=True):
            targets[unused_name(name, "target", [*frame.names, *targets])] = column.to_numpy()
        return targets

    def _targets_like(self, names: list[str], y: Any, frame: Frame, where: str) -> Targets:
        """Return the columns of `y` as the targets: by name if it has theirs, else in order."""
        found = self._targets(y, frame)
        if len(found) != len(names):
            raise InputError(f"There are {len(names)} target(s), but {where} has {len(found)}.")
        return found if set(found) == set(names) else dict(zip(names, found.values(), strict=True))

    def _check_y(self, y: Any) -> NDArray[Any]:
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if np.ma.is_masked(y):
            raise InputError("y has masked values. Leave those rows out.")
        checked = check_array(y, dtype=self._y_type, ensure_2d=False, input_name="y")
        return np.asarray(column_or_1d(checked, warn=True))

    def _labels(self, targets: Targets) -> tuple[Label, ...]:
        return ()

    def _reading(self) -> ReadOptions:
        return ReadOptions(
            decimal=self.decimal, date_format=self.date_format, time_zone=self.time_zone
        )

    def _settings(self, X: Any, frame: Frame, weight: str | None, targets: list[str]) -> Settings:
        values = self.get_params(deep=False)
        earlier = values["init_model"]
        if isinstance(earlier, _ExcelFormer):
            check_is_fitted(earlier)
            card = earlier._card.to_text().encode()
            values["init_model"] = {CARD_FILE: card, WEIGHTS_FILE: earlier._weights}
        fixed = {"task": self._task if len(targets) == 1 else self._task_of_several}
        fixed |= {"weight": weight} if weight else {}
        return to_settings(values, type(self)().get_params(deep=False), fixed, frame, X, targets)

    @staticmethod
    def _suits(task: Task) -> bool:
        raise NotImplementedError

    def _set_targets(self, targets: Targets, *, is_update: bool) -> None:
        """Set the attributes that describe y, once the model is set."""

    def _set_model(self, graph: GraphFile, frame: Frame, settings: Settings) -> None:
        options = ScoringOptions(
            use_gpu=False,
            threads=settings.threads,
            on_bad_value=settings.on_bad_value,
            reading=self._reading(),
        )
        self._frame = frame
        self._predictor = Predictor(Bundle(graph), options)
        self.n_features_in_ = len(frame.names)
        if frame.given_names is not None:
            self.feature_names_in_ = np.array(frame.given_names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        facts = graph.card.training
        self.metrics_ = dict(facts["metrics"])
        if importances := {c["name"]: c["importance"] for c in facts.get("columns", ())}:
            rises = np.maximum([importances.get(name, 0) for name in frame.names], 0)
            self.feature_importances_ = rises / (rises.sum() or 1)

    def _matched(self, X: Any) -> Any:
        check_is_fitted(self)
        # An error may advise other reading options, so `set_params` changes them with no new fit.
        options = self._predictor._options
        wanted = replace(options, reading=self._reading())
        wanted = replace(wanted, on_bad_value=self.on_bad_value or options.on_bad_value)
        if wanted != options:
            self._predictor = Predictor(self._predictor._bundle, wanted)
        return self._frame.match(X, self)
