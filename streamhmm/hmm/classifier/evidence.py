"""The classifier of a model: from readings and their history to each state's log-density."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamhmm.common.arrays import FloatArray, IntArray, RecordArray, make_record_dtype
from streamhmm.common.jit import bind_signature, internal_kernel, kernel
from streamhmm.hmm.classifier.columns import (
    ColumnArray,
    ColumnConfig,
    InputHistory,
    allocate_history,
    build_column_config,
    update_columns,
)
from streamhmm.hmm.classifier.forest import Forest, decode_forest
from streamhmm.hmm.classifier.spec import ClassifierSpec
from streamhmm.hmm.features import Feature
from streamhmm.hmm.markov_chain import normalize_rows

MIN_RATIO = 0.01
"""The floor of p / prior, so that a unanimous forest cannot make a state impossible."""

# A node reference is the number of a split, or the bitwise complement of the number of a leaf.
_SPLIT = make_record_dtype(
    threshold=np.float32,
    column=np.uint16,
    is_missing_above=bool,
    below_node=np.int32,
    above_node=np.int32,
)
_NO_GAPS = np.empty(0)


class _KernelContext(NamedTuple):
    config: ColumnConfig
    roots: NDArray[np.int32]
    """(trees,): node references."""
    splits: RecordArray
    leaf_votes: NDArray[np.uint8]
    prior: FloatArray
    weight: float
    columns: ColumnArray
    """Scratch space, like the fields below."""
    nodes: NDArray[np.int32]
    leaves: NDArray[np.int32]


class Classifier:
    def __init__(
        self, spec: ClassifierSpec, features: Sequence[Feature], is_continuous: bool
    ) -> None:
        self.spec = spec
        self._is_discrete = not is_continuous
        forest = decode_forest(spec.forest)
        references = _list_node_references(forest)
        self._context = _KernelContext(
            config=build_column_config(spec.inputs, features, spec.hold),
            roots=references[: forest.tree_count].copy(),
            splits=_build_splits(forest, references),
            leaf_votes=forest.leaf_votes,
            prior=normalize_rows(spec.prior),
            weight=spec.weight,
            columns=np.empty(forest.column_count, np.float32),
            nodes=np.empty(forest.tree_count, np.int32),
            leaves=np.empty(forest.tree_count, np.int32),
        )

    def allocate_history(self, capacity: int) -> InputHistory:
        return allocate_history(len(self.spec.inputs), capacity)

    def apply_evidence(
        self,
        history: InputHistory,
        slots: IntArray,
        values: FloatArray,
        gaps: FloatArray,
        every: float | None,
        log_densities: FloatArray,
    ) -> FloatArray:
        """Step the `history` of `slots` (N,) on `values` (D, N), and return the evidence (N, K).

        `log_densities` (N, K) holds those of the emissions, and is overwritten with those that
        the filter uses. `gaps` (N,) are in seconds; if it is empty, each is `every`. The arrays
        are not checked: they must be C-contiguous.
        """
        step_seconds = (every if self._is_discrete else self.spec.interval) or 0.0
        evidence = np.empty(log_densities.shape)
        self._kernel(
            self._context,
            history,
            slots,
            values,
            gaps,
            every or 0.0,
            step_seconds,
            self._is_discrete,
            log_densities,
            evidence,
        )
        return evidence

    def apply_to_sequence(
        self, values: FloatArray, gaps: FloatArray | None, log_densities: FloatArray
    ) -> FloatArray:
        """Like `apply_evidence`, for the whole of one new stream."""
        return self.apply_evidence(
            history=self.allocate_history(1),
            slots=np.zeros(values.shape[1], np.int64),
            values=np.ascontiguousarray(values, np.float64),
            gaps=_NO_GAPS if gaps is None else np.ascontiguousarray(gaps, np.float64),
            every=None,
            log_densities=log_densities,
        )

    def migrate_history(
        self, old: "Classifier", old_history: InputHistory, history: InputHistory, slots: IntArray
    ) -> None:
        """Copy the history of each input that `old` also has. Other inputs begin without one."""
        old_indexes = {
            (item.feature, item.equals): index for index, item in enumerate(old.spec.inputs)
        }
        for index, item in enumerate(self.spec.inputs):
            old_index = old_indexes.get((item.feature, item.equals))
            if old_index is not None:
                for array, old_array in zip(history, old_history, strict=True):
                    array[slots, index] = old_array[slots, old_index]

    @cached_property
    def _kernel(self) -> Callable[..., None]:
        matrix = np.empty((0, 0))
        return bind_signature(
            _classify_rows,
            self._context,
            self.allocate_history(0),
            np.empty(0, np.int64),
            matrix,
            _NO_GAPS,
            0.0,
            0.0,
            False,
            matrix,
            matrix,
        )


def _list_node_references(forest: Forest) -> NDArray[np.int32]:
    references = np.empty(len(forest.is_split), np.int32)
    references[forest.is_split] = np.arange(len(forest.columns))
    references[~forest.is_split] = ~np.arange(len(forest.leaf_votes))
    return references


def _build_splits(forest: Forest, references: NDArray[np.int32]) -> RecordArray:
    first_children = forest.compute_first_children()
    splits = np.zeros(len(first_children), _SPLIT)
    splits["threshold"] = forest.thresholds
    splits["column"] = forest.columns
    splits["is_missing_above"] = forest.is_missing_above
    splits["below_node"] = references[first_children]
    splits["above_node"] = references[first_children + 1]
    return splits


@kernel
def _classify_rows(
    context: _KernelContext,
    history: InputHistory,
    slots: IntArray,
    values: FloatArray,
    gaps: FloatArray,
    default_gap: float,
    step_seconds: float,
    is_discrete: bool,
    log_densities: FloatArray,
    evidence: FloatArray,
) -> None:
    for row, slot in enumerate(slots):
        gap = gaps[row] if len(gaps) else default_gap
        elapsed_steps = 1.0
        if step_seconds:
            elapsed_steps = gap / step_seconds if gap > 0 else 0.0
        if is_discrete:
            elapsed_steps = max(float(np.rint(elapsed_steps)), 1.0)
        row_evidence = evidence[row]
        for state in range(len(row_evidence)):
            row_evidence[state] = 0.0
        if update_columns(
            context.config, history, slot, values, row, elapsed_steps, context.columns
        ):
            _find_leaves(context)
            vote_total = _count_votes(context, row_evidence)
            for state, prior in enumerate(context.prior):
                ratio = row_evidence[state] / vote_total / prior
                floored_ratio = (1 - MIN_RATIO) * ratio + MIN_RATIO
                row_evidence[state] = context.weight * math.log(floored_ratio)

        # The emissions only set the offset, which is the same for all states. It keeps the
        # log-likelihood a measure of how usual the reading is, as misfit detection requires.
        offset = _compute_log_mean(log_densities[row], context.prior)
        offset -= _compute_log_mean(row_evidence, context.prior)
        for state in range(len(row_evidence)):
            log_densities[row, state] = row_evidence[state] + offset


@internal_kernel
def _find_leaves(context: _KernelContext) -> None:
    """Fill `context.leaves` with the leaf that `context.columns` selects in each tree.

    All trees descend one level at a time and without branches, so that the CPU overlaps their
    memory accesses. Unsigned indexes avoid numba's test for a negative index.
    """
    nodes = context.nodes
    leaves = context.leaves
    for tree, root in enumerate(context.roots):
        nodes[tree] = root
    node_count = len(nodes)
    leaf_count = 0
    while True:
        # Each node is written to both lists, and only one of them advances.
        split_count = 0
        for index in range(node_count):
            node = nodes[index]
            nodes[np.uint64(split_count)] = node
            leaves[np.uint64(leaf_count)] = ~node
            split_count += node >= 0
            leaf_count += node < 0
        if not split_count:
            return
        for index in range(split_count):
            split = context.splits[np.uint32(nodes[index])]
            value = context.columns[split.column]
            is_above = (value > split.threshold) | (math.isnan(value) & split.is_missing_above)
            nodes[index] = split.below_node + is_above * (split.above_node - split.below_node)
        node_count = split_count


@internal_kernel
def _count_votes(context: _KernelContext, votes: FloatArray) -> int:
    """Write the votes (K,) of `context.leaves`, and return their total."""
    vote_total = 0
    for state in range(len(votes)):
        vote_count = 0
        for leaf in context.leaves:
            vote_count += context.leaf_votes[np.uint32(leaf), state]
        votes[state] = vote_count
        vote_total += vote_count
    return vote_total


@internal_kernel
def _compute_log_mean(log_terms: FloatArray, weights: FloatArray) -> float:
    """Return the logarithm of the weighted mean of exp(`log_terms`)."""
    max_log_term = -math.inf
    for log_term in log_terms:
        max_log_term = max(max_log_term, log_term)
    if max_log_term == -math.inf:
        return max_log_term
    total = 0.0
    weight_total = 0.0
    for state, weight in enumerate(weights):
        total += weight * math.exp(log_terms[state] - max_log_term)
        weight_total += weight
    return max_log_term + math.log(total / weight_total)
