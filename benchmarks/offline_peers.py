"""Models for the offline benchmark, and the same models in other libraries."""

from importlib.util import find_spec

import numpy as np
from hmmlearn.hmm import GaussianHMM

from streamhmm import Model


def make_gaussian_model(state_count, feature_count=3, continuous=False):
    """The states overlap, and have a mean dwell time of about 10 steps or seconds."""
    rng = np.random.default_rng(state_count)
    transitions = 0.9 * np.eye(state_count) + 0.1 * rng.dirichlet(np.ones(state_count), state_count)
    emissions = {
        f"x{index}": {
            "type": "gaussian",
            "mean": rng.normal(0, 2, state_count),
            "sd": rng.uniform(0.8, 1.2, state_count),
        }
        for index in range(feature_count)
    }
    key = "rates" if continuous else "transition"
    return Model.from_dict(
        {"states": list(range(state_count)), key: transitions, "emissions": emissions}
    )


def _get_means_and_sds(model):
    emissions = model.spec.emissions.values()
    return np.array([(emission.mean, emission.sd) for emission in emissions]).transpose(1, 2, 0)


def make_hmmlearn_methods(model):
    """Return hmmlearn's implementations by the name of Model's method."""
    mean, sd = _get_means_and_sds(model)
    peer = GaussianHMM(len(model.states), "diag", implementation="scaling")
    peer.startprob_ = model.start
    peer.transmat_ = model.transition
    peer.means_ = mean
    peer.covars_ = sd**2
    return {"smooth": peer.predict_proba, "viterbi": peer.predict}


def make_dynamax_methods(model):
    """Return dynamax's implementations, compiled in double precision, if it is installed."""
    if not find_spec("dynamax"):
        return {}
    import jax
    from dynamax.hidden_markov_model import hmm_posterior_mode, hmm_smoother

    jax.config.update("jax_enable_x64", True)
    mean, sd = _get_means_and_sds(model)

    def build_arguments(x):
        densities = jax.scipy.stats.norm.logpdf(x[:, None], mean, sd).sum(axis=2)
        return model.start, model.transition, densities

    smooth = jax.jit(lambda x: hmm_smoother(*build_arguments(x)).smoothed_probs)
    viterbi = jax.jit(lambda x: hmm_posterior_mode(*build_arguments(x)))
    return {"smooth": lambda x: np.asarray(smooth(x)), "viterbi": lambda x: np.asarray(viterbi(x))}
