"""The examples in docs/python.md and docs/models.md."""

import doctest
import re

import pytest

from streamhmm import Model
from tests.support.shared import REPOSITORY_ROOT

MODELS_PAGE = (REPOSITORY_ROOT / "docs/models.md").read_text("utf-8")
MODEL_TEXTS = re.findall(r"```yaml\n(.*?)```", MODELS_PAGE, re.DOTALL)


def test_python_examples_pass_doctest(monkeypatch):
    monkeypatch.chdir(REPOSITORY_ROOT)
    result = doctest.testfile("docs/python.md", module_relative=False, encoding="utf-8")
    assert result.attempted
    assert not result.failed


# With at least one index, a page without examples fails instead of skipping.
@pytest.mark.parametrize("index", range(max(len(MODEL_TEXTS), 1)))
def test_example_model_decodes_its_samples(index, tmp_path):
    model_path = tmp_path / "model.yaml"
    model_path.write_text(MODEL_TEXTS[index])
    model = Model.load(model_path)
    x, states = model.sample(500, seed=1, gap=60)
    assert (model.viterbi(x, range(0, 500 * 60, 60)) == states).mean() > 0.9
