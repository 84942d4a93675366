"""A new family needs only its module and one registry line.

The model schema is built from the registry at import time, so each test uses a new interpreter.
"""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ruamel.yaml import YAML

from tests.learn.simulated import simulate_path
from tests.support.shared import REPOSITORY_ROOT

REGISTRATION = """
from streamhmm.hmm.emissions.registry import FAMILY_CLASS_PATHS
FAMILY_CLASS_PATHS["exponential"] = "tests.hmm.emissions.exponential:Exponential"
"""


def run_with_family(entry_point, *arguments):
    """Register the family, then run the `main` function of the module `entry_point`."""
    script = f"{REGISTRATION}\nfrom {entry_point} import main\nraise SystemExit(main())"
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=REPOSITORY_ROOT)


def run_cli_with_family(*arguments):
    return run_with_family("streamhmm.cli.app", *arguments)


def test_new_family_passes_the_contract_suite():
    suite = Path(__file__).with_name("test_contract.py")
    completed = run_with_family("pytest", suite, "-k", "exponential", "-p", "no:cacheprovider")
    assert completed.returncode == pytest.ExitCode.OK, completed.stdout


def test_new_family_is_listed_in_the_help_text():
    assert "exponential" in run_cli_with_family("fit", "--help").stdout


def test_new_family_is_fitted_reported_saved_and_validated(tmp_path):
    rng = np.random.default_rng(0)
    path = simulate_path(rng, 4000, [[0.95, 0.05], [0.05, 0.95]])
    rates = np.array([5, 0.2])
    data_file = tmp_path / "data.csv"
    model_file = tmp_path / "model.yaml"
    pd.DataFrame({"delay": rng.exponential(1 / rates[path])}).to_csv(data_file, index=False)
    options = ["--features", "delay", "--states", "2", "--emission", "delay=exponential"]

    completed = run_cli_with_family("fit", data_file, *options, "-o", model_file)

    assert completed.returncode == 0, completed.stderr
    assert re.search(r"delay +exponential", completed.stdout)
    document = YAML(typ="safe").load(model_file)
    emission = document["emissions"]["delay"]
    assert emission == {"type": "exponential", "rate": pytest.approx(rates, rel=0.1)}

    emission["rate"] = -1
    YAML().dump(document, model_file)
    completed = run_cli_with_family("decode", model_file, data_file)
    assert completed.returncode == 2
    assert re.search(r"emissions\.delay\.rate: .*greater than 0", completed.stderr)
