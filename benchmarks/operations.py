"""How many operations a device can do, and how many a job needs."""

import torch

from benchmarks.measuring import seconds
from lc_topksd.lm.local.architectures import last_feed_forward
from lc_topksd.torch_products import linear


def matmul_rate(device, dtype, size):
    """Floating-point operations a second in a large product, at its best of ten."""
    matrix = torch.randn(size, size, device=device, dtype=dtype)
    with torch.inference_mode():
        times = [seconds(lambda: linear(matrix, matrix, None)[0, 0].item()) for _ in range(10)]
    return 2 * size**3 / min(times)


def count_operations(model, token_count, logit_count):
    """The weight multiplications for `token_count` tokens, at `logit_count` of which logits are read."""
    embeddings = sum(
        m.weight.numel() for m in model.base_model.modules() if isinstance(m, torch.nn.Embedding)
    )
    last = sum(weight.numel() for weight in last_feed_forward(model).parameters())
    body = model.base_model.num_parameters() - embeddings - last
    return 2 * (token_count * body + logit_count * (last + model.lm_head.weight.numel()))


def count_needed_operations(model, requests):
    """The weight multiplications for each distinct prefix and for the logits that are read."""
    # A trie of its own, so that the count does not depend on the engine's tree.
    nodes, predictors = {}, set()
    for request in requests:
        node = None
        for position, token in enumerate(request.tokens[:-1], start=1):
            node = nodes.setdefault((node, token), len(nodes))
            if position >= request.start:
                predictors.add(node)
    return count_operations(model, len(nodes), len(predictors))
