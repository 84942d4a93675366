"""Growing extremely randomised trees with scikit-learn, and converting them to a `Forest`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamhmm.common.arrays import BoolArray, FloatArray, IntArray
from streamhmm.hmm.classifier.columns import ColumnArray
from streamhmm.hmm.classifier.forest import Forest

_MIN_LEAF_ROWS = 5
_SPLIT_CANDIDATE_FRACTION = 1 / 3
_MAX_SPLIT_CANDIDATES = 64
# Limits the fitting time, which is proportional to the rows times the split candidates.
_MAX_VALUES_PER_LEVEL = 150_000
_MAX_VOTE = 255


class Tree(NamedTuple):
    """One entry per node, in scikit-learn's order."""

    children: IntArray
    """(n, 2): negative for a leaf."""
    columns: IntArray
    thresholds: FloatArray
    is_missing_above: BoolArray
    probabilities: FloatArray
    """(n, K), not normalised."""


def fit_estimator(columns: ColumnArray, labels: IntArray, rng: np.random.Generator) -> Any:
    """Return a scikit-learn tree."""
    # Imported here, because it takes about a second and only fitting with labels needs it.
    from sklearn.tree import ExtraTreeClassifier

    candidate_count = round(columns.shape[1] * _SPLIT_CANDIDATE_FRACTION)
    affordable_count = _MAX_VALUES_PER_LEVEL // len(columns)
    estimator = ExtraTreeClassifier(
        min_samples_leaf=_MIN_LEAF_ROWS,
        max_features=min(candidate_count, affordable_count, _MAX_SPLIT_CANDIDATES),
        random_state=int(rng.integers(2**32)),
    )
    return estimator.fit(columns, labels)


def convert_estimator(
    estimator: Any, state_weights: FloatArray, has_missing: BoolArray, rng: np.random.Generator
) -> Tree:
    """Multiply each state's probability by its entry in `state_weights` (K,).

    `has_missing` (C,) marks the columns that had missing values in training. For the others, a
    missing value follows a random training row, so that the forest averages over that column.
    """
    tree = estimator.tree_
    columns = tree.feature.clip(0)
    above_fractions = tree.n_node_samples[tree.children_right] / tree.n_node_samples
    is_row_above = rng.random(tree.node_count) < above_fractions
    probabilities = np.zeros((tree.node_count, len(state_weights)))
    probabilities[:, estimator.classes_] = tree.value[:, 0]
    return Tree(
        children=np.column_stack([tree.children_left, tree.children_right]),
        columns=columns,
        thresholds=tree.threshold,
        is_missing_above=np.where(has_missing[columns], tree.missing_go_to_left == 0, is_row_above),
        probabilities=probabilities * state_weights,
    )


def build_forest(trees: Sequence[Tree], column_count: int) -> Forest:
    nodes = Tree(*map(np.concatenate, zip(*trees, strict=True)))
    node_counts = np.array([len(tree.columns) for tree in trees])
    roots = node_counts.cumsum() - node_counts
    is_split = nodes.children[:, 0] >= 0
    children = nodes.children + roots.repeat(node_counts)[:, None]
    levels = [roots]
    while len(levels[-1]):
        parents = levels[-1][is_split[levels[-1]]]
        levels.append(children[parents].ravel())
    order = np.concatenate(levels)
    splits = order[is_split[order]]
    leaf_probabilities = nodes.probabilities[order[~is_split[order]]]
    leaf_probabilities /= leaf_probabilities.sum(axis=1, keepdims=True)
    return Forest(
        column_count=column_count,
        is_split=is_split[order],
        columns=nodes.columns[splits].astype(np.uint16),
        thresholds=_round_down(nodes.thresholds[splits]),
        is_missing_above=nodes.is_missing_above[splits],
        leaf_votes=np.rint(leaf_probabilities * _MAX_VOTE).astype(np.uint8),
    )


def _round_down(thresholds: FloatArray) -> NDArray[np.float32]:
    """Rounding down keeps the result of every comparison with a single-precision column."""
    rounded = thresholds.astype(np.float32)
    return np.where(rounded > thresholds, np.nextafter(rounded, np.float32(-np.inf)), rounded)
