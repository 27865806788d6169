"""The prefix tree against one plain pass for each label, subset and candidate. gpt2 in float32."""

import numpy as np
from transformers import AutoModelForCausalLM

from benchmarks.measuring import compared, heading, medians
from benchmarks.random_models import plain_score
from benchmarks.workloads import plain_scores, prompt_groups, trial_of
from lc_topksd import MDL, ConE, Scorer
from lc_topksd.lm.scorers.requests import common_prefix_length
from lc_topksd.methods.pipeline import Pipeline
from lc_topksd.methods.topk_sd import TopKSD
from lc_topksd.prompts.scored import ScoredPrompt
from topksd_eval.run.sampling import query_positions


class PlainScorer(Scorer):
    def __init__(self, name):
        super().__init__(name)
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype="float32").eval()

    def score_endings(self, prompts, rule="sum"):
        return [plain_scores(self.model, self.tokenizer, choices.texts) for choices in prompts]

    def score_continuations(self, pairs):
        encoded = (self.encode([context + rest, context]) for context, rest in pairs)
        return np.array(
            [plain_score(self.model, whole, common_prefix_length(whole, head)) for whole, head in encoded]
        )


def both(work, scorers):
    """Each scorer's time, and then what each gave."""
    found = {}
    times = medians(*(lambda own=own: found.update({id(own): work(own)}) for own in scorers))
    return *times, *found.values()


def main(data_dir, scratch):
    scorers = Scorer("gpt2", device="cpu", dtype="float32"), PlainScorer("gpt2")
    trials = {task: trial_of(task, data_dir) for task in ("sst2", "sst5")}
    heading("Work", "Prefix tree", "Plain passes", "Ratio", "Agreement")
    for task, count in ("sst2", 4), ("sst5", 2):
        groups = prompt_groups(trials[task], count)
        ours, plain, *scores = both(lambda scorer, groups=groups: scorer.score_choices(groups), scorers)
        compared(
            f"Labels of {task}, {count} queries",
            ours,
            plain,
            f"within {np.abs(np.subtract(*scores)).max():.0e}",
        )
    for kind, task, count in (MDL, "sst2", 1), (ConE, "sst2", 1):
        trial = trials[task]
        queries = trial.queries(query_positions(trial.dataset, count, 0))

        def select(scorer, kind=kind, trial=trial, queries=queries):
            selections = Pipeline(reranker=kind(scorer, ScoredPrompt.of(trial.prompt))).select(
                TopKSD(), trial.pool, queries
            )
            return [selection.rows for selection in selections]

        ours, plain, *choices = both(select, scorers)
        compared(
            f"{kind.__name__} on {task}, {count} query",
            ours,
            plain,
            "same choices" if choices[0] == choices[1] else "OTHER CHOICES",
        )
