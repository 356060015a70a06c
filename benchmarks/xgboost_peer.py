"""XGBoost, tuned by Optuna on a table's validation rows."""

from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import xgboost

from benchmarks.harness import Result, remembered
from benchmarks.tables import Table, error

_N_TRIALS = 40
_SECONDS = 60


def arrays(table: Table) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each split, with its categories as whole numbers."""
    splits = {split: table.read(split) for split in ("train", "valid", "test")}
    x, y = (pd.concat({name: pair[i] for name, pair in splits.items()}) for i in range(2))
    for name in x.select_dtypes(exclude="number"):
        x[name] = pd.factorize(x[name], sort=True)[0]
    if table.facts["task"] != "regression":
        y = pd.Series(pd.factorize(y, sort=True)[0], y.index)
    return {
        name: (np.ascontiguousarray(x.loc[name], np.float32), y.loc[name].to_numpy())
        for name in splits
    }


def predict(model: xgboost.XGBModel, x: np.ndarray) -> np.ndarray:
    return getattr(model, "predict_proba", model.predict)(x)


def tuned(table: Table, work: Path) -> xgboost.XGBModel:
    """On one thread. It predicts with the trees up to its best round."""
    kind = xgboost.XGBRegressor if table.facts["task"] == "regression" else xgboost.XGBClassifier
    training, validation, _ = arrays(table).values()
    path = work / f"{table.name}.xgboost.ubj"

    def objective(trial: optuna.Trial) -> float:
        model = kind(
            n_estimators=2_000,
            early_stopping_rounds=50,
            n_jobs=1,
            max_depth=trial.suggest_int("max_depth", 3, 10),
            learning_rate=trial.suggest_float("learning_rate", 0.02, 0.3, log=True),
            min_child_weight=trial.suggest_float("min_child_weight", 0.5, 30, log=True),
            subsample=trial.suggest_float("subsample", 0.5, 1),
            colsample_bytree=trial.suggest_float("colsample_bytree", 0.5, 1),
            reg_lambda=trial.suggest_float("reg_lambda", 0.01, 30, log=True),
        ).fit(*training, eval_set=[validation], verbose=False)
        found = error(validation[1], predict(model, validation[0]))
        if trial.number == 0 or found < trial.study.best_value:
            model.save_model(path)
        return found

    def search() -> Result:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
        study.optimize(objective, n_trials=_N_TRIALS, timeout=_SECONDS)
        return {"trials": len(study.trials), **study.best_params}

    remembered(path.with_suffix(".json"), search)
    model = kind()
    model.load_model(path)
    return model.set_params(n_jobs=1)
