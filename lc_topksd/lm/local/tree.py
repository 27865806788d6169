"""A prefix tree of token sequences, laid out so that a model can run it as one sequence.

A node is one token of a prefix. Prompts with a common prefix share its nodes, so those are computed once.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lc_topksd.arrays import Floats, Ints
from lc_topksd.lm.scorers.requests import Request, Tokens, common_prefix_length
from lc_topksd.pool import rows_by


@dataclass(frozen=True)
class PrefixTree:
    """The nodes in depth-first order. Node q attends to node k if `k <= q < ends[k]`.

    Attributes:
        tokens: Each node's token.
        depths: Each node's position in its own prompt.
        ends: For each node, the first node after all its descendants.
        predictors: For each scored token, the node whose logits predict it, in ascending order.
        targets: The scored tokens, in the same order.
    """

    tokens: Ints
    depths: Ints
    ends: Ints
    predictors: Ints
    targets: Ints

    def __len__(self) -> int:
        return len(self.tokens)

    def find_targets(self, start: int, end: int) -> slice:
        """Return the range of `targets` that the nodes from `start` to `end` predict."""
        return slice(*np.searchsorted(self.predictors, [start, end]))

    def extract_subtree(self, start: int, end: int) -> "PrefixTree":
        """Return the tree that scores the targets of the nodes from `start` to `end`.

        It begins with the ancestors of node `start`, which predict nothing in it.
        """
        ancestors = np.flatnonzero(self.ends[:start] > start)
        nodes = np.concatenate([ancestors, np.arange(start, end)])
        offset = start - len(ancestors)
        scored = self.find_targets(start, end)
        return PrefixTree(
            tokens=self.tokens[nodes],
            depths=self.depths[nodes],
            ends=np.minimum(self.ends[nodes], end) - offset,
            predictors=self.predictors[scored] - offset,
            targets=self.targets[scored],
        )


@dataclass(frozen=True)
class TargetSpans:
    """Maps a tree's targets back to its requests. A span is a run of consecutive scored tokens.

    Attributes:
        target_spans: The span of each target.
        request_spans: Shape (requests, 2). The span in each request's context, which its other labels
            share, and the span in its continuation.
    """

    target_spans: Ints
    request_spans: Ints

    def sum_by_request(self, readings: Floats) -> Floats:
        """Add up the readings of the targets, of shape (targets, 2), to shape (requests, 2)."""
        totals = np.zeros((self.request_spans.max(initial=0) + 1, 2))
        np.add.at(totals, self.target_spans, readings)
        summed: Floats = totals[self.request_spans].sum(axis=1)
        return summed


def build_tree(requests: Sequence[Request]) -> tuple[PrefixTree, TargetSpans]:
    """Merge the requests' contexts, and the continuations of each context."""
    by_context = rows_by(request.context for request in requests)
    builder = _TreeBuilder()
    request_spans = [(0, 0)] * len(requests)
    previous_context: Tokens = ()
    for context in sorted(by_context):
        shared_count = common_prefix_length(previous_context, context)
        builder.add_branch(shared_count, context[shared_count:])
        previous_context = context
        context_spans: dict[int, int] = {}
        previous_inputs: Tokens = ()
        for index in sorted(by_context[context], key=lambda index: requests[index].continuation):
            _, continuation, start = requests[index]
            inputs = continuation[:-1]  # The last token predicts nothing.
            if inputs:
                shared_count = common_prefix_length(previous_inputs, inputs)
                if shared_count < len(inputs):
                    builder.add_branch(len(context) + shared_count, inputs[shared_count:])
                    previous_inputs = inputs
            if start not in context_spans:
                context_spans[start] = builder.add_span(start, context[start:])
            own_start = max(start, len(context))
            own_span = builder.add_span(own_start, continuation[own_start - len(context) :])
            request_spans[index] = context_spans[start], own_span
    return builder.build(request_spans)


class _TreeBuilder:
    """Collects nodes in depth-first order, and the tokens that they predict."""

    def __init__(self) -> None:
        self._path: list[int] = []  # The nodes from the root to the end of the current branch.
        self._tokens: list[int] = []
        self._depths: list[int] = []
        self._closed_nodes: list[int] = []
        self._closed_ends: list[int] = []
        self._predictors: list[int] = []
        self._targets: list[int] = []
        self._span_lengths: list[int] = []

    def add_branch(self, depth: int, tokens: Tokens) -> None:
        """Keep the first `depth` nodes of the current branch, and append a node for each of `tokens`."""
        node_count = len(self._tokens)
        closed = self._path[depth:]
        self._closed_nodes += closed
        self._closed_ends += [node_count] * len(closed)
        self._path[depth:] = range(node_count, node_count + len(tokens))
        self._tokens += tokens
        self._depths += range(depth, depth + len(tokens))

    def add_span(self, start: int, targets: Tokens) -> int:
        """Score `targets`, which begin at depth `start` of the current branch. Return the span's index."""
        self._predictors += self._path[start - 1 : start - 1 + len(targets)]
        self._targets += targets
        self._span_lengths.append(len(targets))
        return len(self._span_lengths) - 1

    def build(self, request_spans: list[tuple[int, int]]) -> tuple[PrefixTree, TargetSpans]:
        """Convert the lists to arrays."""
        ends = np.full(len(self._tokens), len(self._tokens))
        ends[_to_array(self._closed_nodes)] = _to_array(self._closed_ends)
        predictors = _to_array(self._predictors)
        order = predictors.argsort(kind="stable")
        targets = _to_array(self._targets)[order]
        tree = PrefixTree(_to_array(self._tokens), _to_array(self._depths), ends, predictors[order], targets)
        target_spans = np.arange(len(self._span_lengths)).repeat(_to_array(self._span_lengths))
        return tree, TargetSpans(target_spans[order], np.array(request_spans, np.int64).reshape(-1, 2))


def _to_array(values: list[int]) -> Ints:
    return np.fromiter(values, np.int64, len(values))
