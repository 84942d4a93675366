"""Runs every emission family in both kinds of time, and a classifier, to cache their kernels."""

from streamhmm import fit
from streamhmm.engine.engine import Engine
from streamhmm.engine.spec.pipeline import EngineSpec
from streamhmm.hmm.emissions.registry import FAMILY_CLASS_PATHS, load_family

TIMES = {"discrete": {"transition": [[0.9, 0.1], [0.1, 0.9]]}, "continuous": {"dwell": [60, 60]}}


def pipelines() -> dict[str, object]:
    emissions = {
        name: {"type": name, **load_family(name).example_parameters} for name in FAMILY_CLASS_PATHS
    }
    return {
        name: {
            "model": {"states": ["low", "high"], "emissions": emissions, **time},
            "inputs": [{"topic": f"{name}/{{stream}}"}],
            "alerts": {"soon": {"state": "high", "within": "10s" if "dwell" in time else 10}},
        }
        for name, time in TIMES.items()
    }


if __name__ == "__main__":
    engine = Engine(EngineSpec.model_validate({"pipelines": pipelines()}))
    engine.warm_up()
    for pipeline in engine.pipelines.values():
        pipeline.model.sample(2)  # for `streamhmm simulate`
    table = {"x": [1.5, 2.5, 8.5, 9.5], "state": ["low", "low", "high", "high"]}
    fit(table, ["x"], label="state", classifier="on")
