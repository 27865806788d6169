"""Fits the label estimate, and calibrates it on held-out examples of the same pool.

The estimate is a weighted sum of ten sources of logits:

- on the vectors: ridge regression, and the cosines to each label's centroid, name and description;
- kernel ridge regression, without and with the names and descriptions as further examples;
- on the words: a linear SVM and naive Bayes;
- the nearest neighbours' labels, and the labels' frequencies.

The weights minimise the log-loss in cross-validation, so a useless source gets none.
"""

import itertools
import threading
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from sklearn.svm import LinearSVC

from lc_topksd.arrays import Floats, Ints, entropy, log_softmax, unit
from lc_topksd.errors import InputError
from lc_topksd.estimate.hints import embed_hints
from lc_topksd.estimate.kernel import fit_kernel, kernel_sharpness
from lc_topksd.estimate.model import (
    LabelEstimate,
    kernel_logits,
    neighbour_evidence,
    terms,
    tf_idf_length,
)
from lc_topksd.estimate.neighbours import nearest_rows
from lc_topksd.estimate.novelty import scope_of
from lc_topksd.forking import renewed_after_fork
from lc_topksd.pool import Pool

MOST_LABELS = 2000
_DENSE, _KERNEL, _LEXICAL, _NEIGHBOURS, _PRIOR = slice(0, 4), slice(4, 6), slice(6, 8), 8, 9
_MIX_PENALTY = 5
_BAYES_SMOOTHING = 0.1
_FOLDS = 5
_CALIBRATION_ROWS = 2000
_LEXICAL_WEIGHTS = 2_000_000  # The most terms times labels. It bounds the saved estimate's size.
_SVM_WORK = 60_000_000  # The most terms in the SVM's rows, times labels. That takes about a second.
_FEWEST_SVM_ROWS = 5  # For each label. With fewer, naive Bayes alone reads the words.

# scikit-learn swaps the process's warning filters while it checks its input, and its SVM has one random
# generator for the process. Two fits at once could leave the filters changed, or get different results.
_scikit_learn = renewed_after_fork(threading.Lock)


@dataclass(frozen=True)
class _Linear:
    weights: Floats
    bias: Floats

    def __call__(self, features: Any) -> Floats:
        logits: Floats = features @ self.weights + self.bias
        return logits


class _Training:
    """A pool's features, in the order of its ids, so that the order of its rows changes nothing."""

    def __init__(self, pool: Pool, descriptions: Mapping[str, str] | None) -> None:
        if len(pool.labels) > MOST_LABELS:
            raise InputError(
                f"The {len(pool):,} examples have {len(pool.labels):,} different labels, and the label "
                f"estimate takes at most {MOST_LABELS:,}. If they are free text and not classes, name "
                "their field with output_key= instead of label_key=."
            )
        self.hints = embed_hints(pool, descriptions)
        self.order = np.argsort(pool.id_order)
        self.vectors, self.codes = pool.vectors[self.order], pool.codes[self.order]
        self.label_count = len(pool.labels)
        self.sharpness = kernel_sharpness(self.vectors)
        self.folds = _assign_folds(pool)[self.order]
        sizes = np.bincount(self.codes)
        self.log_prior = np.log(sizes / sizes.sum())
        bags = [terms(pool.entries[row].text) for row in self.order]
        hashes = np.fromiter(itertools.chain.from_iterable(bags), dtype=np.uint32)
        vocabulary, columns, frequency = np.unique(hashes, return_inverse=True, return_counts=True)
        kept = np.sort(np.argsort(-frequency, kind="stable")[: _LEXICAL_WEIGHTS // self.label_count])
        starts = np.cumsum([0, *map(len, bags)]).astype(np.int32)
        present = sparse.csr_array((np.ones(len(columns)), columns.astype(np.int32), starts))[:, kept]
        self.vocabulary = vocabulary[kept]
        self.idf = (np.log((1 + len(bags)) / (1 + frequency[kept])) + 1).astype(np.float32)
        unknown = np.diff(starts) - present.sum(axis=1)
        lengths = tf_idf_length(present @ self.idf**2, unknown, self.idf.max(initial=1))
        self.words = sparse.csr_array(present * self.idf * (1 / lengths[:, None]))
        self.words.sort_indices()

    def on_vectors(self, rows: Ints) -> list[_Linear]:
        """Ridge regression, and the cosine to each centroid, name and description, fitted on some rows."""
        vectors, members = self.vectors[rows], self._members(rows, np.ones(len(rows), np.float32))
        mean, sizes, sums = vectors.mean(axis=0), members.sum(axis=1), members @ vectors
        vectors -= mean
        scatter = (vectors.T @ vectors).astype(np.float64)
        # The penalty follows the vectors' variance, as some embedders crowd them into a narrow cone.
        scatter[np.diag_indices_from(scatter)] += max(2 * scatter.trace() / len(rows), 1e-4)
        ridge = np.linalg.solve(scatter, (members @ vectors).T).astype(np.float32)
        centroids, no_bias = unit(sums).T.astype(np.float32), np.zeros(self.label_count, np.float32)
        return [
            _Linear(ridge, sizes / len(rows) - mean @ ridge),
            *(_Linear(points, no_bias) for points in (centroids, *self.hints.by_label)),
        ]

    def on_kernel(self, rows: Ints) -> tuple[Floats, Floats]:
        """The landmarks and the two kernel models' weights, fitted on some rows."""
        return fit_kernel(self.vectors[rows], self.codes[rows], self.hints, self.sharpness)

    def on_words(self, rows: Ints) -> list[_Linear]:
        """The SVM and naive Bayes, fitted on some rows."""
        codes, words, seen = self.codes[rows], self.words[rows], np.unique(self.codes[rows])
        svm, bayes = (np.zeros((words.shape[1], self.label_count), dtype=np.float32) for _ in range(2))
        svm_bias = np.full(self.label_count, -1, np.float32)
        affordable = _SVM_WORK * len(rows) // max(words.nnz * len(seen), 1)
        if len(seen) > 1 and affordable >= min(len(rows), _FEWEST_SVM_ROWS * len(seen)):
            some = _first_of_each_label(codes, affordable)
            fitted, signs = _fit_svm(words[some], codes[some]), np.array([-1, 1]) if len(seen) == 2 else 1
            svm[:, seen], svm_bias[seen] = fitted.coef_.T * signs, fitted.intercept_ * signs
        if len(seen) > 1:
            # Naive Bayes favours a label that has few rows, and holding a row out leaves its label one
            # short. So each label is weighted back to its share of the pool, or the answer would leak.
            weights = np.exp(self.log_prior[codes]) * len(rows) / np.bincount(codes)[codes]
            counts = (self._members(rows, weights.round(1)) @ words)[seen].toarray() + _BAYES_SMOOTHING
            likelihoods = np.log(counts / counts.sum(axis=1, keepdims=True))
            bayes[:, seen] = (likelihoods - likelihoods.mean(axis=0)).T
        return [_Linear(svm, svm_bias), _Linear(bayes, np.zeros_like(svm_bias))]

    def held_out(self, limit: int) -> Iterator[tuple[Ints, Floats]]:
        """Cross-validate on about `limit` rows. For each fold, give its rows and each source's logits."""
        for fold in range(_FOLDS):
            held, rest = np.flatnonzero(self.folds == fold)[:limit], np.flatnonzero(self.folds != fold)
            if not len(held) or not len(rest):
                continue
            limit -= len(held)
            vectors, words = self.vectors[held], self.words[held].astype(np.float32)
            dense = [classify(vectors) for classify in self.on_vectors(rest)]
            landmarks, weights = self.on_kernel(rest)
            both = kernel_logits(vectors, landmarks, np.vstack(list(weights)), self.sharpness)
            lexical = [classify(words) for classify in self.on_words(rest)]
            votes = [
                neighbour_evidence(self.codes[rest[near]], self.label_count)
                for near in nearest_rows(self.vectors[rest], vectors)
            ]
            prior = np.broadcast_to(self.log_prior, (len(held), self.label_count))
            yield held, np.array([*dense, *np.hsplit(both, 2), *lexical, votes, prior], np.float32)
            if limit <= len(held) // 4:
                return

    def _members(self, rows: Ints, weights: Floats) -> Any:
        """A sparse matrix that adds up some rows by label. scikit-learn's models would make it dense."""
        places = self.codes[rows], np.arange(len(rows))
        return sparse.csr_array((weights, places), (self.label_count, len(rows)))


def _fit_svm(words: Any, codes: Ints) -> Any:
    """Fit without scikit-learn's warning that labels with under two rows each may not be classes.

    Pools like that are common here. Extra rows of weight zero avoid the warning, and do not affect the fit.
    """
    padding = 0, max(2 * len(np.unique(codes)) - len(codes), 0)
    rows, weights = np.pad(np.arange(len(codes)), padding), np.pad(np.ones(len(codes)), padding)
    with _scikit_learn():
        return LinearSVC(C=0.5, tol=0.1, dual=True, random_state=0).fit(words[rows], codes[rows], weights)


def _assign_folds(pool: Pool) -> Ints:
    """Give each example a fold. Each label is spread evenly, and copies of a text share a fold."""
    assigned = np.empty(len(pool), dtype=np.intp)
    codes, order = pool.codes.tolist(), pool.id_order.tolist()
    groups = sorted(pool.copies.values(), key=lambda rows: min((codes[row], order[row]) for row in rows))
    for number, rows in enumerate(groups):
        assigned[rows] = number % _FOLDS
    return assigned


def fit_estimate(pool: Pool, descriptions: Mapping[str, str] | None = None) -> LabelEstimate:
    """Fit and calibrate on a pool that is not empty."""
    training = _Training(pool, descriptions)
    folds = list(training.held_out(_CALIBRATION_ROWS))
    mix: Floats = np.eye(_PRIOR + 1)[_PRIOR]
    skill = 0.0
    if folds and training.label_count > 1:
        codes = training.codes[np.concatenate([rows for rows, _ in folds])]
        mix, skill = _calibrate(
            np.concatenate([logits for _, logits in folds], axis=1), codes, training.log_prior
        )
    dense = _mixed(training.on_vectors(np.arange(len(pool))), mix[_DENSE])
    lexical = _mixed(training.on_words(np.arange(len(pool))), mix[_LEXICAL])
    landmarks, weights = training.on_kernel(np.arange(len(pool)))
    sample = training.vectors[:256]
    cosines = (sample @ sample.T)[np.triu_indices(len(sample), 1)]
    return LabelEstimate(
        labels=pool.labels,
        dense=dense.weights.astype(np.float32),
        landmarks=landmarks.astype(np.float16),
        landmark_weights=np.tensordot(mix[_KERNEL].astype(np.float32), weights, 1),
        sharpness=training.sharpness,
        vocabulary=training.vocabulary,
        idf=training.idf,
        lexical=lexical.weights.astype(np.float16),
        bias=dense.bias + lexical.bias + mix[_PRIOR] * training.log_prior,
        neighbour_weight=float(mix[_NEIGHBOURS]),
        skill=skill,
        spread=float(cosines.std()) if len(cosines) else 0.0,
        scope=np.array(astuple(scope_of(pool, training.order))),
    )


def held_out_probabilities(pool: Pool, descriptions: Mapping[str, str] | None = None) -> Floats:
    """Each example's label probabilities, from classifiers that saw neither it nor a copy of it."""
    training = _Training(pool, descriptions)
    probabilities = np.tile(np.exp(training.log_prior).astype(np.float32), (len(pool), 1))
    if training.label_count == 1:
        return probabilities
    mix = None
    pending: list[tuple[Ints, Floats]] = []
    for fold in training.held_out(limit=2 * len(pool)):
        pending.append(fold)
        if sum(len(rows) for rows, _ in pending) >= min(_CALIBRATION_ROWS, len(pool)) or mix is not None:
            if mix is None:
                some = slice(2 * _CALIBRATION_ROWS)
                codes = training.codes[np.concatenate([rows for rows, _ in pending])[some]]
                sample = np.concatenate([logits[:, some] for _, logits in pending], axis=1)[:, some]
                mix = _calibrate(sample, codes, training.log_prior)[0].astype(np.float32)
            for rows, logits in pending:
                probabilities[training.order[rows]] = np.exp(log_softmax(np.tensordot(mix, logits, 1)))
            pending = []
    return probabilities


def _calibrate(logits: Floats, codes: Ints, log_prior: Floats) -> tuple[Floats, float]:
    """The sources' weights, and the share of the labels' entropy that they explain."""
    rows = np.arange(len(codes))
    scales = np.maximum(logits.std(axis=2).mean(axis=1), 1e-6)
    scaled = (logits / scales[:, None, None]).reshape(len(logits), -1)

    def loss(weights: Floats) -> tuple[float, Floats]:
        log_probabilities = log_softmax(np.einsum("s,sn->n", weights, scaled).reshape(len(codes), -1))
        errors = np.exp(log_probabilities)
        errors[rows, codes] -= 1
        # The L2 penalty keeps a tiny pool from trusting a source that was right by luck.
        total = -log_probabilities[rows, codes].sum() + _MIX_PENALTY * weights @ weights / 2
        gradient = np.einsum("sn,n->s", scaled, errors.ravel()) + _MIX_PENALTY * weights
        return total / len(codes), gradient / len(codes)

    bounds = [(0, None)] * (len(logits) - 1) + [(None, None)]
    best = minimize(loss, np.zeros(len(logits)), jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-6)
    # The weights were fitted to these very rows, so each one lowers the loss by about 1/2n by chance.
    # The loss keeps one part of the penalty, so that a handful of rows cannot show much skill.
    optimism = np.count_nonzero(best.x) - (_MIX_PENALTY - 1) * best.x @ best.x
    corrected_loss = best.fun + optimism / 2 / len(codes)
    return best.x / scales, max(1 - float(corrected_loss / entropy(np.exp(log_prior))), 0.0)


def _mixed(classifiers: list[_Linear], shares: Floats) -> _Linear:
    weights, biases = [each.weights for each in classifiers], [each.bias for each in classifiers]
    return _Linear(np.tensordot(shares.astype(np.float32), weights, 1), shares @ np.array(biases))


def _first_of_each_label(codes: Ints, limit: int) -> Ints:
    """Choose about `limit` rows at most, with the same cap on each label."""
    each = max(limit // len(np.unique(codes)), 1) if len(codes) > limit else len(codes)
    return np.sort(np.concatenate([np.flatnonzero(codes == code)[:each] for code in np.unique(codes)]))
