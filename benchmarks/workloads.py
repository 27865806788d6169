"""Real 8-shot prompts, and the plain way to score them."""

import numpy as np

from benchmarks.random_models import plain_score
from lc_topksd.lm.scorers.requests import common_prefix_length
from lc_topksd.prompts.scored import ScoredPrompt
from topksd_eval.data import load_task
from topksd_eval.run.models import Models, Resources
from topksd_eval.run.sampling import query_positions
from topksd_eval.run.settings import Settings, Variant
from topksd_eval.run.trial import Trial

TOPK_SD = [Variant("topk-sd", 8, 0.7)]


def trial_of(task, data_dir):
    settings = Settings.of(model=None)
    return Trial(load_task(task, data_dir), settings, 0, Models(settings, Resources()), Resources.progress)


def prompt_groups(trial, count, variants=TOPK_SD):
    """For each variant and each of `count` queries, the prompt of each label."""
    train, test = (
        dict(zip(s.rows, s.entries, strict=True)) for s in (trial.dataset.train, trial.dataset.test)
    )
    return [
        ScoredPrompt.of(trial.prompt)
        .choices(
            [train[row].example for row in p.demonstrations], test[p.index].example, trial.dataset.labels
        )
        .texts
        for p in trial.predict(variants, query_positions(trial.dataset, count, 0))
    ]


def plain_scores(model, tokenizer, prompts):
    sequences = tokenizer(prompts)["input_ids"]
    start = common_prefix_length(min(sequences), max(sequences))
    return np.array([plain_score(model, tokens, start) for tokens in sequences])
