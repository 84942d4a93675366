"""Filter banks on the default test model."""

import numpy as np

from streamhmm import Model
from streamhmm.hmm.filter_bank import FilterBank
from streamhmm.hmm.output_spec import OutputSpec
from tests.support import configs

FIRST_SLOT = np.zeros(1, np.int64)


def create_bank(output_spec=None, capacity=1, **model_overrides):
    model = Model.from_dict(configs.make_model(**model_overrides))
    return FilterBank(model, output_spec or OutputSpec(), capacity)


def process_readings(bank, readings, gaps=None):
    """Process `readings` in slot 0. The time of each step is ten times its number."""
    last_step = bank.state.counters["step"][0]
    return bank.process_batch(
        slots=FIRST_SLOT.repeat(len(readings)),
        times=10.0 * (last_step + 1 + np.arange(len(readings))),
        values=np.array([readings], float),
        gaps=None if gaps is None else np.array(gaps, float),
    )
