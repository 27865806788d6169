"""How many tokens a second `reproduce` prepares on one core, with the model's time taken out."""

import os
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch
from threadpoolctl import threadpool_limits

from benchmarks.measuring import heading, row, seconds
from benchmarks.random_models import build_random_model
from lc_topksd.cache import cache_path
from lc_topksd.lm.local import attention
from lc_topksd.lm.local.engine import Engine
from topksd_eval.papers.reproduce import Reproduction
from topksd_eval.run.models import Models, Resources
from topksd_eval.run.sampling import query_positions
from topksd_eval.run.settings import DEFAULT_MODEL

TASKS = "sst2", "trec", "agnews", "mnli"
QUERY_COUNTS = {"topksd-table2": 1000, "topksd-table3": 300}


class Timing(NamedTuple):
    seconds: float
    token_count: int
    logit_count: int


def build_null_engine():
    """An engine that lays out chunks of a GPU's length, for a model with no layers and two logits."""
    shape = {"vocab_size": 1 << 18, "hidden_size": 2, "num_attention_heads": 1, "num_hidden_layers": 0}
    model = build_random_model("llama", shape | {"max_position_embeddings": 8192}, "cpu", torch.float32)
    model.lm_head = torch.nn.Linear(2, 2)
    attention.use_tiled_attention(model)
    return Engine(model, 16_384)


def time_preset(preset, overrides, resources, engine):
    """Time a preset's one run with `engine` as its LM, from the embedded texts to the result files.

    No score is cached beforehand. The embeddings come from the user's cache, as they do in a second run.
    The blocks and the tiles are laid out as for a GPU, whatever the engine's device.
    """
    with tempfile.TemporaryDirectory() as directory:
        reproduction = Reproduction(preset, overrides, resources, str(Path(directory, "out")))
        [evaluation] = reproduction.evaluations.values()
        for dataset in evaluation.datasets:
            evaluation.models.embedder.documents([entry.text for entry in dataset.train.entries])
            for seed in evaluation.settings.seeds:
                queries = dataset.test.subset(query_positions(dataset, evaluation.settings.limit, seed))
                evaluation.models.embedder.queries([entry.text for entry in queries.entries])
        [scorer] = evaluation.models.scorers
        scorer.engine = engine
        with mock.patch.dict(os.environ, TOPKSD_CACHE=directory):
            assert not cache_path().exists()
            _ = scorer._cache
        scorer.encode(["Load the tokenizer."])
        token_count, logit_count = engine.computed_tokens, engine.computed_logits
        with (
            mock.patch.object(Models, "uses_only_cuda", True),
            mock.patch.object(attention, "_CPU_TILES", attention._ACCELERATOR_TILES),
        ):
            elapsed = seconds(reproduction.run)
    return Timing(elapsed, engine.computed_tokens - token_count, engine.computed_logits - logit_count)


def main(data_dir, scratch):
    # Affinity covers only the threads that start later, so the existing BLAS and OpenMP pools are limited.
    all_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(all_cores)})
    limits = threadpool_limits(1)
    heading("Tokens a second", *TASKS, "All four")
    try:
        for preset, query_count in QUERY_COUNTS.items():
            overrides = {"model": DEFAULT_MODEL, "embedder": "default", "seeds": [0], "limit": query_count}
            overrides |= {"data_dir": data_dir} if data_dir else {}
            timings = [
                time_preset(preset, overrides | {"tasks": [task]}, Resources("cpu"), build_null_engine())
                for task in TASKS
            ]
            timings.append(Timing(*map(sum, zip(*timings, strict=True))))
            row(preset, *(f"{round(each.token_count / each.seconds, -3):,.0f}" for each in timings))
    finally:
        limits.restore_original_limits()
        os.sched_setaffinity(0, all_cores)
