"""CPU time per Baum-Welch iteration, compared with hmmlearn's fastest implementation.

    python -m benchmarks.fitting

Both start from the same parameters on the same readings, and must end at the same likelihood.
"""

import logging
import time

import numpy as np
from hmmlearn import hmm
from threadpoolctl import threadpool_limits

from streamhmm.hmm.emissions.estimator import Column
from streamhmm.learn.data.scale import measure_scale
from streamhmm.learn.data.sequences import UNLABELLED, Sequences
from streamhmm.learn.em.baum_welch import ModelEstimate, fit_emissions, run_e_step, run_em_iteration
from streamhmm.learn.em.estimators import create_estimators
from streamhmm.learn.em.transition_estimator import TransitionEstimator

ROUND_COUNT = 5
SYMBOL_COUNT = 6
# family, states, features, steps, sequences
CASES = [
    ("poisson", 3, 1, 100, 1),
    ("gaussian", 2, 1, 100, 1),
    ("gaussian", 4, 3, 1000, 1),
    ("gaussian", 4, 3, 10_000, 100),
    ("gaussian", 2, 1, 200_000, 1),
    ("gaussian", 4, 3, 200_000, 1),
    ("gaussian", 32, 3, 10_000, 1),
    ("multivariate_gaussian", 4, 3, 1000, 1),
    ("multivariate_gaussian", 4, 16, 20_000, 1),
    ("poisson", 3, 1, 200_000, 1),
    ("categorical", 4, 1, 200_000, 1),
]


def generate_readings(family, state_count, feature_count, step_count, rng):
    path = rng.permuted(np.arange(step_count // 10) % state_count).repeat(10)
    if family == "poisson":
        return rng.poisson(5 + 6 * path, (feature_count, step_count)).astype(float), path
    if family == "categorical":
        noise = rng.integers(SYMBOL_COUNT, size=(1, step_count))
        return np.where(rng.random(step_count) < 0.5, path, noise).astype(float), path
    return rng.normal(rng.normal(0, 2, (feature_count, state_count))[:, path]), path


def make_hmmlearn_model(family, estimate, iteration_count):
    shared_options = {
        "n_iter": iteration_count,
        "tol": -np.inf,
        "init_params": "",
        "implementation": "scaling",
    }

    def stack_parameter(key):
        return np.column_stack([emission[key] for emission in estimate.emissions])

    if family == "poisson":
        peer = hmm.PoissonHMM(estimate.state_count, **shared_options)
        peer.lambdas_ = stack_parameter("rate")
    elif family == "categorical":
        peer = hmm.CategoricalHMM(estimate.state_count, **shared_options)
        peer.emissionprob_ = stack_parameter("p")
    else:
        is_full = family != "gaussian"
        peer = hmm.GaussianHMM(
            estimate.state_count, "full" if is_full else "diag", **shared_options
        )
        peer.means_ = stack_parameter("mean")
        peer.covars_ = (
            estimate.emissions[0]["covariance"] if is_full else stack_parameter("sd") ** 2
        )
    peer.startprob_, peer.transmat_ = estimate.chain
    return peer


def measure_iteration_times(family, state_count, feature_count, step_count, sequence_count):
    """Return the minimum seconds per iteration of streamhmm and of hmmlearn."""
    values, path = generate_readings(
        family, state_count, feature_count, step_count, np.random.default_rng(0)
    )
    is_sequence_start = np.arange(step_count) % (step_count // sequence_count) == 0
    data = Sequences(values, is_sequence_start, np.full(step_count, UNLABELLED))
    symbols = tuple(range(SYMBOL_COUNT)) if family == "categorical" else ()
    columns = [
        Column(
            name=f"x{n}",
            requested_name=f"x{n}",
            index=n,
            family=family,
            scale=measure_scale(row),
            symbols=symbols,
        )
        for n, row in enumerate(values)
    ]
    estimators = create_estimators(columns)
    transition_estimator = TransitionEstimator(1e-4, learn_start=True)
    emissions = fit_emissions(estimators, values, np.eye(state_count)[path] + 0.01)
    chain = TransitionEstimator(1, learn_start=False).estimate_from_counts(
        path, state_count, data.transitions
    )
    initial_estimate = ModelEstimate(chain, estimators, emissions)
    readings = values.T.astype(float if "gaussian" in family else int, order="C")
    lengths = [step_count // sequence_count] * sequence_count
    iteration_count = max(3, min(40, 400_000 // (step_count * state_count)))
    streamhmm_seconds = []
    hmmlearn_seconds = []
    for _ in range(ROUND_COUNT):
        peer = make_hmmlearn_model(family, initial_estimate, iteration_count)
        estimate = initial_estimate
        start_time = time.process_time()
        for _ in range(iteration_count):
            estimate = run_em_iteration(estimate, data, transition_estimator)
        switch_time = time.process_time()
        peer.fit(readings, lengths)
        hmmlearn_seconds.append(time.process_time() - switch_time)
        streamhmm_seconds.append(switch_time - start_time)
    np.testing.assert_allclose(
        run_e_step(estimate, data).loglik, peer.score(readings, lengths), rtol=1e-4
    )
    return min(streamhmm_seconds) / iteration_count, min(hmmlearn_seconds) / iteration_count


def main():
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    print(
        "| Emission | States | Features | Steps | Sequences | streamhmm ms | hmmlearn ms | Ratio |"
    )
    print("|---|" + "---:|" * 7)
    for family, *sizes in CASES:
        streamhmm_seconds, hmmlearn_seconds = measure_iteration_times(family, *sizes)
        ratio = f"{hmmlearn_seconds / streamhmm_seconds:.1f}"
        cells = [
            family,
            *(f"{size:,}" for size in sizes),
            f"{streamhmm_seconds * 1e3:.3f}",
            f"{hmmlearn_seconds * 1e3:.3f}",
        ]
        print("|", " | ".join([*cells, ratio]), "|", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
