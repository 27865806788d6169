"""python -m benchmarks.gpu [--data-dir DIR] [--tokenizer DIR]"""

import argparse
import os
import sys
import time

from benchmarks.gpu.requirements import ENGINE_PACKAGES, HARNESS_PACKAGES, find_unmet_requirements

_REQUIRED_FREE_BYTES = 22e9


def main():
    parser = argparse.ArgumentParser(description="Check the scorer on a CUDA card, and time it.")
    parser.add_argument("--data-dir", help="DIR/<task>/{train,test}.jsonl. Default: synthetic texts.")
    parser.add_argument("--tokenizer", help="A tokenizer's directory. Default: one trained on the texts.")
    arguments = parser.parse_args()
    if unmet := find_unmet_requirements(ENGINE_PACKAGES):
        sys.exit("\n".join(["Nothing was checked.", *unmet]))
    os.environ.update(HF_HUB_OFFLINE="1", TRANSFORMERS_VERBOSITY="error")
    started = time.monotonic()

    import torch
    import transformers

    from benchmarks.gpu.correctness import find_failures

    if not torch.cuda.is_available():
        sys.exit("There is no CUDA device, so nothing was checked.")
    print(
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}, transformers {transformers.__version__}"
    )
    failures = find_failures()

    torch.cuda.empty_cache()
    if unmet := find_unmet_requirements(HARNESS_PACKAGES):
        print("\nSpeed was not measured.", *unmet, sep="\n")
    elif torch.cuda.mem_get_info()[0] < _REQUIRED_FREE_BYTES:
        print(
            f"\nSpeed was not measured: Llama-3-8B needs {_REQUIRED_FREE_BYTES / 1e9:.0f} GB of free memory."
        )
    else:
        from benchmarks.gpu.speed import measure_speed

        measure_speed(arguments.data_dir, arguments.tokenizer)
    print(f"\nThis took {time.monotonic() - started:.0f} s.")
    sys.exit(f"Failed: {'; '.join(failures)}." if failures else 0)


if __name__ == "__main__":
    main()
