"""The accuracy of the default `fit` on labelled tasks, beside scikit-learn and the base rate.

    python -m benchmarks.accuracy [TASKS_DIRECTORY]

Each task is a directory with train.csv and test.csv. Their columns are `label`, the features, and
optionally `stream` and `time`. The default directory is ../shared/data/tasks.
"""

import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

import streamhmm

DEFAULT_DIRECTORY = Path(__file__).parents[2] / "shared" / "data" / "tasks"
WINDOW_LENGTHS = (5, 15, 60)
CONFIDENCE_THRESHOLD = 0.99
TIMED_ROW_COUNT = 20_000
TIMED_STEP_COUNT = 1000
TIMING_ROUND_COUNT = 15


class Task:
    def __init__(self, directory):
        self.name = directory.name
        self.train = read_table(directory / "train.csv")
        self.test = read_table(directory / "test.csv")
        self.features = list(self.train.columns.drop(["label", "stream", "time"], errors="ignore"))
        self.states = sorted(self.train["label"].unique())

    def fit_model(self, table, classifier="auto"):
        options = {"label": "label", "stream": "stream", "classifier": classifier}
        return streamhmm.fit(table, self.features, **options).model

    def decode_test(self, model):
        return streamhmm.decode(model, self.test, stream="stream")

    def select_probabilities(self, decoded, method="filtered"):
        return decoded[[f"{method}_{state}" for state in self.states]].to_numpy()

    def compute_brier(self, probabilities):
        is_label = self.test[["label"]].to_numpy() == np.array(self.states)
        return np.square(probabilities - is_label).sum(axis=1).mean() / 2

    def count_changes(self, states):
        previous_states = states.groupby(self.test["stream"]).shift()
        return (previous_states.notna() & (states != previous_states)).sum()


def read_table(path):
    table = pd.read_csv(path, dtype={"label": str})
    return table if "stream" in table else table.assign(stream="all")


def build_window_features(table, features):
    """Return the readings, their trailing statistics within each stream, and the time of day."""
    readings = table[features].astype(float).groupby(table["stream"]).ffill()
    by_stream = readings.groupby(table["stream"])
    columns = [readings, by_stream.diff().fillna(0)]
    for length in WINDOW_LENGTHS:
        windows = by_stream.rolling(length, min_periods=1)
        columns.append(windows.mean().droplevel(0))
        columns.append(windows.std(ddof=0).droplevel(0))
        columns.append(by_stream.diff(length).fillna(0))
    if "time" in table:
        times = pd.to_datetime(table["time"])
        phase = (times - times.dt.normalize()) / pd.Timedelta(days=1) * 2 * np.pi
        columns += [np.sin(phase), np.cos(phase)]
    return pd.concat(columns, axis=1).loc[table.index].to_numpy()


def score_baselines(task):
    frequencies = task.train["label"].value_counts(normalize=True)[task.states].to_numpy()
    scores = {"base rate": task.compute_brier(frequencies)}
    train_columns = build_window_features(task.train, task.features)
    test_columns = build_window_features(task.test, task.features)
    estimators = {
        "boosting": HistGradientBoostingClassifier(
            l2_regularization=1.0, early_stopping=False, random_state=0
        ),
        "extra trees": ExtraTreesClassifier(random_state=0),
    }
    for name, estimator in estimators.items():
        estimator.fit(train_columns, task.train["label"])
        scores[name] = task.compute_brier(estimator.predict_proba(test_columns))
    plain = task.decode_test(task.fit_model(task.train, classifier="off"))
    scores["classifier off"] = task.compute_brier(task.select_probabilities(plain))
    return scores


def score_model(task, model):
    decoded = task.decode_test(model)
    filtered = task.select_probabilities(decoded)
    labels = task.test["label"]
    predicted = pd.Series(np.array(task.states)[filtered.argmax(axis=1)])
    is_confident = filtered.max(axis=1) >= CONFIDENCE_THRESHOLD
    return {
        "Brier": task.compute_brier(filtered),
        "smoothed Brier": task.compute_brier(task.select_probabilities(decoded, "smoothed")),
        "accuracy": (predicted == labels).mean(),
        "Viterbi accuracy": (decoded["viterbi"].astype(str) == labels).mean(),
        "p >= 0.99": is_confident.mean(),
        "their errors": (predicted != labels)[is_confident].mean(),
        "change ratio": task.count_changes(predicted) / task.count_changes(labels),
    }


def measure_step_microseconds(task, model):
    """Return the CPU time of a step in a batch and in `Filter.update`, also without the forest."""
    plain_model = streamhmm.Model.from_dict(model.to_dict() | {"classifier": None})
    rows = task.test[list(model.features)].to_numpy(float)[:TIMED_STEP_COUNT]
    readings = rows.tolist()

    def run_updates(live_filter):
        for reading in readings:
            live_filter.update(reading)

    cases = {
        "batch, plain": partial(plain_model.filter, rows),
        "batch": partial(model.filter, rows),
        "update, plain": partial(run_updates, streamhmm.Filter(plain_model)),
        "update": partial(run_updates, streamhmm.Filter(model)),
    }
    rounds = [
        {name: measure_seconds(function) for name, function in cases.items()}
        for _ in range(TIMING_ROUND_COUNT)
    ]
    return dict(pd.DataFrame(rounds).min() / len(rows) * 1e6)


def measure_seconds(function, *arguments):
    start_time = time.process_time()
    function(*arguments)
    return time.process_time() - start_time


def measure_large_fit(tasks):
    """Fit the task with the most features, on as many of its rows as `TIMED_ROW_COUNT` needs."""
    task = max(tasks, key=lambda task: len(task.features))
    tables = [task.train, task.test] * (TIMED_ROW_COUNT // len(task.train) + 1)
    table = pd.concat(tables).drop(columns="time", errors="ignore")[:TIMED_ROW_COUNT]
    seconds = measure_seconds(task.fit_model, table)
    print(f"\nA fit of {len(table):,} rows of {task.name} takes {seconds:.1f} CPU seconds.")


def print_table(title, table):
    print(f"\n{title}\n{table.to_string(float_format='{:.4f}'.format, na_rep='')}")


def main():
    directory = Path(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_DIRECTORY
    tasks = [Task(path.parent) for path in sorted(directory.glob("*/train.csv"))]
    if not tasks:
        print(f"Skipped: {directory} has no subdirectory with a train.csv.")
        return
    briers = {}
    details = {}
    costs = {}
    for task in tasks:
        model = task.fit_model(task.train)
        details[task.name] = score_model(task, model)
        briers[task.name] = score_baselines(task) | {"default": details[task.name]["Brier"]}
        if model.classifier:
            costs[task.name] = measure_step_microseconds(task, model)
            costs[task.name]["forest KiB"] = len(model.spec.classifier.forest) / 1024

    brier_table = pd.DataFrame(briers).T
    brier_table.loc["geometric mean"] = np.exp(np.log(brier_table).mean())
    print_table("Brier score of the filtered probabilities on test.csv", brier_table)
    detail_table = pd.DataFrame(details).T
    summary = detail_table.agg(["mean", "median"])
    print_table("The default model", pd.concat([detail_table, summary]))
    print_table("Microseconds per step, where the default has a classifier", pd.DataFrame(costs).T)
    measure_large_fit(tasks)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
