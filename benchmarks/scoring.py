"""The scorer against lm-evaluation-harness: the same models, dtype and prompts, and no disk cache."""

import numpy as np
import torch
from lm_eval.models.huggingface import HFLM

from benchmarks.lm_eval_peer import score_with_peer, tune_batch_size
from benchmarks.measuring import compared, heading, medians
from benchmarks.operations import count_needed_operations, matmul_rate
from benchmarks.workloads import prompt_groups, trial_of
from lc_topksd import Scorer
from lc_topksd.lm.scorers.requests import Choices
from topksd_eval.run.settings import DEFAULT_MODEL, Settings

BATCH_SIZES = (1, 4, 16)
TABLE_2 = Settings(methods=["zero-shot", "random", "votek", "bm25", "topk", "topk-sd"]).variants()
SWEEP = Settings(methods=["topk-sd"], lam=[tenths / 10 for tenths in range(10)]).variants()


def compare(work, scorer, peer, groups, rate):
    found = {}
    ours, theirs = medians(
        lambda: found.update(ours=np.concatenate(scorer.score_choices(groups))),
        lambda: found.update(theirs=score_with_peer(peer, groups)),
    )
    requests = [
        request for texts in groups for request in scorer.build_requests(Choices.from_texts(texts), "sum")[0]
    ]
    share = count_needed_operations(scorer.engine.model, requests) / ours / rate
    gap = np.abs(found["ours"] - found["theirs"]).max()
    compared(f"{work}, {len(groups)} prompt(s)", ours, theirs, f"{gap:.0e}", f"{share:.0%}")


def main(data_dir, scratch):
    sst2, banking = trial_of("sst2", data_dir), trial_of("banking77", data_dir)
    workloads = {
        "Labels of one token (SST-2)": prompt_groups(sst2, 16),
        "77 labels (Banking77)": prompt_groups(banking, 1),
        "Table 2's six methods (SST-2)": prompt_groups(sst2, 3, TABLE_2),
        "Ten values of lam (SST-2)": prompt_groups(sst2, 2, SWEEP),
    }
    rate = matmul_rate("cpu", torch.float32, 2048)
    print(f"Matrix-multiply rate: {rate / 1e9:.0f} GFLOP/s")
    for name in "gpt2", DEFAULT_MODEL:
        scorer, peer = Scorer(name, device="cpu", dtype="float32"), HFLM(name, device="cpu", dtype="float32")
        warm_up = prompt_groups(sst2, 8)
        scorer.score_choices(warm_up[:2])
        tune_batch_size(peer, warm_up, BATCH_SIZES)
        heading(
            name,
            "lc-topksd",
            f"lm-eval, batch size {peer.batch_size}",
            "Ratio",
            "Largest gap",
            "Share of the rate",
        )
        for work, groups in workloads.items():
            compare(work, scorer, peer, groups, rate)
