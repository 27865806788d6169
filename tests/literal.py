"""Slow, literal statements of the definitions. They share no code with the product."""

import numpy as np


def unit(vector):
    vector = np.asarray(vector, dtype=np.float64)
    length = np.linalg.norm(vector)
    return vector / length if length else vector


def topk_sd_vectors(vectors, labels, lam):
    """Every W_i, and a function from a raw query to W_q."""
    vectors = [unit(vector) for vector in vectors]
    keys = [repr(label) for label in labels]
    centres = {
        key: unit(np.mean([v for v, other in zip(vectors, keys, strict=True) if other == key], axis=0))
        for key in set(keys)
    }
    neutral = unit(np.mean(list(centres.values()), axis=0))
    pulled = np.array(
        [unit(lam * v + (1 - lam) * centres[key]) for v, key in zip(vectors, keys, strict=True)]
    )
    return pulled, lambda query: unit(lam * unit(query) + (1 - lam) * neutral)


def topk_sd_scores(vectors, labels, query, lam):
    pulled, pull_query = topk_sd_vectors(vectors, labels, lam)
    return pulled @ pull_query(query)


def plain_log_probability(model, tokens, start):
    import torch

    with torch.no_grad():
        logits = model(torch.tensor([tokens])).logits[0]
    return sum(logits[i - 1].double().log_softmax(-1)[tokens[i]].item() for i in range(start, len(tokens)))


def plain_label_scores(model, tokenizer, prompts):
    """One forward pass for each label, summed from the first token where the prompts differ."""
    sequences = [tokenizer(prompt)["input_ids"] for prompt in prompts]
    start = next(i for i, column in enumerate(zip(*sequences, strict=False)) if len(set(column)) > 1)
    return np.array([plain_log_probability(model, tokens, start) for tokens in sequences])


def softmax(scores):
    weights = np.exp(scores - np.max(scores))
    return weights / weights.sum()


def entropy(probabilities):
    return -sum(p * np.log(p) for p in probabilities if p > 0)
