"""Runs one trial's blocks. On a CUDA card, one batch of blocks is prepared while another is scored."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from topksd_eval.predictions import Prediction
from topksd_eval.run.trial import Trial

# A batch must fill a long chunk in each of its calls, and yet be prepared before the card's queue is empty.
_BLOCKS_PER_BATCH = 6
_CONCURRENT_BATCHES = 2


@dataclass(frozen=True)
class Block:
    """Queries that are saved together. The settings alone decide the blocks, so any process can run any."""

    number: int
    task: int
    seed: int
    positions: Sequence[int]


def predict_blocks(
    trial: Trial, blocks: Sequence[Block], is_pipelined: bool
) -> Iterator[tuple[Block, list[Prediction]]]:
    """Yield each block with its predictions, in order.

    Args:
        trial: The trial that all of `blocks` belong to.
        blocks: At least one.
        is_pipelined: Whether to score several blocks in one call, and two such batches in two threads.
    """
    predict_batch = functools.partial(_predict_batch, trial)
    if not is_pipelined:
        for block in blocks:
            yield from predict_batch([block])
        return
    # The first block runs alone, because it fits the stages and builds the indices that all blocks share.
    yield from predict_batch(blocks[:1])
    workers = ThreadPoolExecutor(_CONCURRENT_BATCHES, "lc-topksd batch")
    try:
        for results in workers.map(predict_batch, itertools.batched(blocks[1:], _BLOCKS_PER_BATCH)):
            yield from results
    finally:
        workers.shutdown(cancel_futures=True)


def _predict_batch(trial: Trial, blocks: Sequence[Block]) -> list[tuple[Block, list[Prediction]]]:
    rows = trial.dataset.test.rows
    results: list[tuple[Block, list[Prediction]]] = [(block, []) for block in blocks]
    by_row = {rows[position]: own for block, own in results for position in block.positions}
    positions = [position for block in blocks for position in block.positions]
    for prediction in trial.predict(trial.settings.variants(), positions):
        by_row[prediction.index].append(prediction)
    return results
