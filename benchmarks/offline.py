"""Times the Python API against other libraries: python -m benchmarks.offline [PART...]"""

import math
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.testing import assert_allclose
from rich.console import Console
from rich.table import Column, Table
from threadpoolctl import threadpool_limits

from benchmarks.numpy_filter import NumpyFilter
from benchmarks.offline_peers import (
    make_dynamax_methods,
    make_gaussian_model,
    make_hmmlearn_methods,
)
from streamhmm import Filter
from streamhmm.hmm.filter_bank import FilterBank
from streamhmm.hmm.output_spec import OutputSpec

REFERENCE_OUTPUTS = {"forecast": [1, 10, 100], "lag": 10, "window": 32}
STATE_COUNTS_BY_STEP_COUNT = {
    100: [2, 4, 16, 64, 256],
    10_000: [2, 4, 16, 64, 256],
    100_000: [64],
    1_000_000: [2, 4, 16],
}


class BankWorkload(NamedTuple):
    run: Callable[[], None]
    step_count: int


def time_calls(*calls):
    """Return each call's minimum CPU seconds, over rounds that alternate between the calls."""
    minima = [math.inf] * len(calls)
    start_time = time.process_time()
    for round_count in range(1, 40):
        for index, call in enumerate(calls):
            call_start_time = time.process_time()
            call()
            minima[index] = min(minima[index], time.process_time() - call_start_time)
        if round_count >= 2 and time.process_time() - start_time > 0.5:
            break
    return minima


def make_table(title, label_header, *value_headers):
    columns = (Column(header, justify="right") for header in value_headers)
    return Table(label_header, *columns, title=title, title_justify="left", box=None)


def benchmark_filter_update():
    title = "Filter.update, 4 states, 3 features, all outputs"
    table = make_table(title, "case", "µs", "numpy µs", "speed-up")
    model = make_gaussian_model(4)
    readings, _ = model.sample(1000, seed=1)
    live_filter = Filter(model, **REFERENCE_OUTPUTS)
    baseline = NumpyFilter.from_model(model, **REFERENCE_OUTPUTS)
    for row in readings:
        step = live_filter.update(row)
        expected = baseline.update(row)
    for name in ("posterior", "smoothed", "viterbi", "loglik"):
        assert_allclose(getattr(step, name), getattr(expected, name), atol=1e-9)
    assert_allclose(list(step.forecast.values()), expected.forecast, atol=1e-9)

    rows = list(readings)
    mappings = [dict(zip(model.features, row, strict=True)) for row in readings.tolist()]

    def read_outputs(step):
        return step.posterior, step.forecast, step.smoothed, step.viterbi, step.loglik

    def run_baseline_on_mappings():
        return [
            baseline.update(np.array([mapping[name] for name in model.features]))
            for mapping in mappings
        ]

    cases = {
        "a mapping": (lambda: list(map(live_filter.update, mappings)), run_baseline_on_mappings),
        "an array row": (
            lambda: list(map(live_filter.update, rows)),
            lambda: list(map(baseline.update, rows)),
        ),
        "a mapping, every output read": (
            lambda: [read_outputs(live_filter.update(mapping)) for mapping in mappings],
            run_baseline_on_mappings,
        ),
    }
    for name, calls in cases.items():
        cost, baseline_cost = (seconds / len(readings) * 1e6 for seconds in time_calls(*calls))
        table.add_row(name, f"{cost:.2f}", f"{baseline_cost:.2f}", f"{baseline_cost / cost:.1f}")
    return table


def compare_sequence_method(method, state_count, step_count):
    """Return the table cells for one size: milliseconds, and the speed-up over each library."""
    model = make_gaussian_model(state_count)
    readings, _ = model.sample(step_count, seed=1)
    run_streamhmm = partial(getattr(model, method), readings)
    run_hmmlearn = partial(make_hmmlearn_methods(model)[method], readings)
    result = run_streamhmm()
    assert np.abs(run_hmmlearn() - result).max() < 1e-9
    calls = [run_streamhmm, run_hmmlearn]
    if dynamax_methods := make_dynamax_methods(model):
        run_dynamax = partial(dynamax_methods[method], readings)
        assert np.abs(run_dynamax() - result).mean() < 1e-6  # dynamax clips small probabilities
        calls.append(run_dynamax)
    seconds, *library_seconds = time_calls(*calls)
    return [f"{seconds * 1e3:.3f}", *(f"{other / seconds:.1f}" for other in library_seconds)]


def benchmark_sequences():
    title = "Whole sequences, 3 features: speed-up over each installed library"
    table = make_table(title, "method", "states", "steps", "ms", "hmmlearn", "dynamax")
    for method in ("smooth", "viterbi"):
        for step_count, state_counts in STATE_COUNTS_BY_STEP_COUNT.items():
            for state_count in state_counts:
                cells = compare_sequence_method(method, state_count, step_count)
                table.add_row(method, str(state_count), f"{step_count:,}", *cells)
    return table


def make_bank_workload(
    state_count=4,
    feature_count=3,
    stream_count=1000,
    round_count=20,
    mean_interval=None,
    is_irregular=False,
    **outputs,
):
    """Steps every stream `round_count` times. With `mean_interval`, time is continuous."""
    continuous = mean_interval is not None
    model = make_gaussian_model(state_count, feature_count, continuous)
    output_spec = OutputSpec(**{"forecast": ["1s"] if continuous else [1]} | outputs)
    bank = FilterBank(model, output_spec, stream_count)
    step_count = stream_count * round_count
    readings, _ = model.sample(step_count, seed=1)
    by_round = readings.reshape(stream_count, round_count, -1).transpose(2, 1, 0)
    values = by_round.reshape(feature_count, -1)
    rng = np.random.default_rng(1)
    batches = []
    for steps in np.array_split(np.arange(step_count), math.ceil(step_count / 1000)):
        intervals = None
        if is_irregular:
            intervals = rng.exponential(mean_interval, len(steps))
        elif continuous:
            intervals = np.full(len(steps), float(mean_interval))
        times = np.zeros(len(steps))
        batches.append((steps % stream_count, times, values[:, steps].copy(), intervals))

    def run():
        for slots, times, batch_values, intervals in batches:
            if is_irregular:
                intervals *= 1.000001  # so that no interval repeats
            bank.process_batch(slots, times, batch_values, intervals)

    for _ in range(math.ceil(max(output_spec.lag, output_spec.window) / round_count)):
        run()  # fills the ring buffers
    return BankWorkload(run, step_count)


def compare_bank_workloads(title, workloads):
    table = make_table(title, "case", "µs per reading", "relative to the first")
    durations = time_calls(*(workload.run for workload in workloads.values()))
    costs = [
        seconds / workload.step_count
        for seconds, workload in zip(durations, workloads.values(), strict=True)
    ]
    for name, cost in zip(workloads, costs, strict=True):
        table.add_row(name, f"{cost * 1e6:.2f}", f"{cost / costs[0]:.2f}")
    return table


def benchmark_continuous_time():
    make_irregular = partial(make_bank_workload, mean_interval=1, is_irregular=True)
    workloads = {
        "discrete": make_bank_workload(),
        "continuous, equal intervals": make_bank_workload(mean_interval=1),
        "continuous, irregular intervals": make_irregular(),
        "irregular, 100,000 streams": make_irregular(stream_count=100_000, round_count=2),
        "irregular, intervals of a day": make_irregular(mean_interval=86400),
    }
    return compare_bank_workloads("1,000 streams, 4 states, default outputs", workloads)


def benchmark_model_sizes():
    make_small = partial(make_bank_workload, stream_count=4, round_count=1000)
    make_large = partial(make_bank_workload, state_count=64, stream_count=2, round_count=500)
    workloads = {
        "4 states, 3 features, lag 5, window 32": make_small(),
        "no segments": make_small(segments=False),
        "lag 1,000": make_small(lag=1000),
        "window 10,000": make_small(window=10_000),
        "window 10,000, no segments": make_small(window=10_000, segments=False),
        "30 features": make_small(feature_count=30),
        "64 states": make_large(),
        "64 states, lag 1,000, 30 features": make_large(feature_count=30, lag=1000),
    }
    return compare_bank_workloads("A filter bank at other sizes", workloads)


def main():
    benchmarks = {
        "update": benchmark_filter_update,
        "sequences": benchmark_sequences,
        "continuous": benchmark_continuous_time,
        "sizes": benchmark_model_sizes,
    }
    console = Console(width=100)
    # Idle BLAS threads spin, which would count against the other libraries.
    with threadpool_limits(1):
        for name in sys.argv[1:] or benchmarks:
            console.print(benchmarks[name](), "")


if __name__ == "__main__":
    main()
