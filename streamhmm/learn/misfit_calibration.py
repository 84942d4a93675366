"""Choosing each emission's misfit threshold from its surprise on the training data."""

import numpy as np

from streamhmm.common.arrays import FloatArray
from streamhmm.hmm.misfit import SurpriseCalculator, average_in_place
from streamhmm.hmm.model import Model
from streamhmm.learn.data.dataset import Dataset
from streamhmm.learn.decoding import apply_per_stream

# A short glitch in the training data must not set the threshold.
_QUANTILE = 0.999
# Later data is less like the model than the data that it was fitted to.
_MARGIN_FACTOR = 1.5
# At the minimum, Gaussian readings are consistently 1.7 standard deviations off the mean.
_MIN_THRESHOLD = 1.5
_MAX_THRESHOLD = 9.0


def calibrate_misfit(model: Model, dataset: Dataset, values: FloatArray) -> dict[str, float]:
    """Return thresholds by emission that the training `values` (D, N) stay below."""
    names = [
        name
        for name, term in model.joint_density.terms.items()
        if np.isfinite(term.density.compute_expected_log_density()).all()
    ]
    (posteriors,) = apply_per_stream(model, dataset, values, [model.filter])
    surprises = SurpriseCalculator(model.joint_density, names).compute_surprises(values, posteriors)
    for stream_slice in dataset.get_stream_slices():
        average_in_place(surprises[stream_slice])
    thresholds = _MARGIN_FACTOR * np.quantile(surprises, _QUANTILE, axis=0)
    thresholds = thresholds.clip(_MIN_THRESHOLD, _MAX_THRESHOLD).round(2)
    return dict(zip(names, thresholds.tolist(), strict=True))
