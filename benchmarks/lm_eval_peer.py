"""lm-evaluation-harness as the peer of the scorer."""

import numpy as np
from lm_eval.api.instance import Instance

from benchmarks.measuring import seconds
from lc_topksd.lm.scorers.requests import Choices


def score_with_peer(peer, groups):
    """Send all requests in one call, so that lm-eval shares all that it can."""
    requests = []
    for prompts in groups:
        context = Choices.from_texts(prompts).prefix.rstrip()
        requests += [Instance("loglikelihood", {}, (context, text[len(context) :]), 0) for text in prompts]
    return np.array([score for score, _ in peer.loglikelihood(requests, disable_tqdm=True)])


def tune_batch_size(peer, groups, batch_sizes):
    """Warm the peer up, and give it the fastest of `batch_sizes`."""
    score_with_peer(peer, groups[:2])
    times = {}
    for batch_size in batch_sizes:
        peer.batch_size_per_gpu = batch_size
        times[batch_size] = seconds(score_with_peer, peer, groups)
    peer.batch_size_per_gpu = min(times, key=times.get)
