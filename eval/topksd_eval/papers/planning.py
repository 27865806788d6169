"""What a preset's runs will cost, estimated without embedding a text or downloading any weights."""

import contextlib
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from lc_topksd.errors import ModelError
from lc_topksd.hub import ModelListing, fetch_listing
from lc_topksd.lm.local.scorer import Scorer
from lc_topksd.lm.meter import rough_tokens
from lc_topksd.lm.scorers.base import BaseScorer
from lc_topksd.lm.scorers.requests import Choices
from lc_topksd.prompts.scored import ScoredPrompt
from topksd_eval.run.corpus_level import CorpusLevel, count_held_out
from topksd_eval.run.models import WORKING_MEMORY_FACTOR
from topksd_eval.run.runner import Evaluation
from topksd_eval.run.sampling import query_positions
from topksd_eval.run.trial import Trial

REFERENCE_FLOPS = 500e12
_SAMPLE_PROMPT_COUNT = 32

type _CountTokens = Callable[[Sequence[str]], int]


@dataclass(frozen=True)
class RunCost:
    """The cost of one run's LM. What the Hub does not disclose is None.

    Attributes:
        token_count: An estimate that counts each prompt whole. Shared prefixes and cached scores lower it.
        gpu_bytes: The GPU memory that the run needs.
        hours: The time of its weight multiplications at `REFERENCE_FLOPS`.
    """

    run: str
    model: str
    token_count: int
    gpu_bytes: float | None
    hours: float | None


@dataclass(frozen=True)
class Plan:
    """The cost of each run that has an LM, and the listing of each Hub model, embedders included."""

    runs: list[RunCost]
    listings: dict[str, ModelListing | None]


def estimate_plan(evaluations: Mapping[str, Evaluation], gpu_dtype: str | None) -> Plan:
    """Estimate the runs' costs on a GPU.

    Args:
        evaluations: By the name of the run.
        gpu_dtype: The dtype that the user asked for. None means half precision.
    """
    listings: dict[str, ModelListing | None] = {}
    for evaluation in evaluations.values():
        for name in evaluation.models.hub_names:
            if name not in listings:
                listings[name] = fetch_listing(name)

    runs = []
    for run, evaluation in evaluations.items():
        for scorer in evaluation.models.scorers[:1]:
            token_count = round(sum(_estimate_trial_tokens(evaluation, _choose_token_counter(scorer))))
            gpu_bytes = hours = None
            if parameter_count := _count_parameters(scorer, listings.get(scorer.name)):
                gpu_bytes = parameter_count * (4 if gpu_dtype == "float32" else 2) * WORKING_MEMORY_FACTOR
                hours = 2 * parameter_count * token_count / REFERENCE_FLOPS / 3600
            runs.append(RunCost(run, scorer.name, token_count, gpu_bytes, hours))
    return Plan(runs, listings)


def _count_parameters(scorer: BaseScorer, listing: ModelListing | None) -> int | None:
    """Count from the configuration. That of a gated model is closed, but the Hub may list its count."""
    if not isinstance(scorer, Scorer):
        return None
    from lc_topksd.lm.local.loading import count_parameters

    with contextlib.suppress(ModelError):
        return count_parameters(scorer.name)
    return listing.parameter_count if listing else None


def _choose_token_counter(scorer: BaseScorer) -> _CountTokens:
    """Count with the model's tokenizer, or by the texts' size if that is out of reach."""
    try:
        start_token_count = len(scorer.encode([""])[0])
    except ModelError:
        return rough_tokens
    return lambda texts: sum(len(tokens) - start_token_count for tokens in scorer.encode(texts))


def _estimate_trial_tokens(evaluation: Evaluation, count_tokens: _CountTokens) -> Iterator[float]:
    """Yield the tokens of each task under all of the seeds."""
    settings = evaluation.settings
    variants = settings.variants()
    for task, dataset in enumerate(evaluation.datasets):
        trial = evaluation.build_trial(task, settings.seeds[0])
        lengths = {k: _estimate_prompt_tokens(trial, k, count_tokens) for k in {0, *settings.k}}
        query_count = len(query_positions(dataset, settings.limit, trial.seed))
        token_count = query_count * sum(trial.prompts_per_query(each) * lengths[each.k] for each in variants)
        if any(
            isinstance(each.first, type) and issubclass(each.first, CorpusLevel) for each in settings.methods
        ):
            # These methods validate the same subsets, and a subset's held-out rows share its demonstrations.
            held_out_count = count_held_out(len(trial.pool_positions), settings.limit or len(dataset.train))
            token_count += len(settings.k) * settings.window * held_out_count * lengths[0]
        yield token_count * len(settings.seeds)


def _estimate_prompt_tokens(trial: Trial, k: int, count_tokens: _CountTokens) -> float:
    """Return the mean tokens of a prompt with `k` random demonstrations, over the branches of its labels."""
    source = random.Random(0)
    dataset = trial.dataset
    prompt = ScoredPrompt.of(trial.prompt)
    total = 0
    for _ in range(_SAMPLE_PROMPT_COUNT):
        examples = [entry.example for entry in source.choices(dataset.train.entries, k=k)]
        query = source.choice(dataset.test.entries).example
        labels = dataset.labels or [query[prompt.label_key]]
        choices = Choices.from_texts(prompt.choices(examples, query, labels).texts)
        prefix_count = count_tokens([choices.prefix])
        total += min(prefix_count, trial.settings.max_prompt_tokens or prefix_count)
        # An ending's last token is scored, but does not go through the model.
        total += max(count_tokens(choices.endings) - len(labels), 0)
    return total / _SAMPLE_PROMPT_COUNT
