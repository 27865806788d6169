"""Prints what `reproduce --plan` estimates."""

from topksd_cli import terminal
from topksd_eval.papers.planning import REFERENCE_FLOPS, Plan

_UNKNOWN = "unknown"


def show_plan(plan: Plan) -> None:
    """Print a table of the runs, and one of the models to download."""
    if plan.runs:
        rows = [
            [
                cost.run,
                cost.model,
                f"{cost.token_count:,}",
                _format_gigabytes(cost.gpu_bytes),
                _UNKNOWN if cost.hours is None else f"{cost.hours:,.2f}",
            ]
            for cost in plan.runs
        ]
        notes = [
            "Tokens are estimated from a sample of prompts. Shared prefixes will lower the count.",
            f"Hours assume {REFERENCE_FLOPS / 1e12:.0f} TFLOP/s, the goal for an H100 in half precision.",
        ]
        terminal.show_table("Work", ["run", "model", "tokens", "GPU memory", "hours"], rows, notes)
    if plan.listings:
        rows = [
            [name, _format_gigabytes(listing.download_bytes), "yes" if listing.is_gated else "no"]
            if listing
            else [name, _UNKNOWN, _UNKNOWN]
            for name, listing in plan.listings.items()
        ]
        is_any_gated = any(listing and listing.is_gated for listing in plan.listings.values())
        notes = ["For a gated model, accept its licence on its Hub page, and run `hf auth login`."]
        terminal.show_table("Downloads", ["model", "size", "gated"], rows, notes if is_any_gated else [])


def _format_gigabytes(byte_count: float | None) -> str:
    return _UNKNOWN if byte_count is None else f"{byte_count / 1e9:.1f} GB"
