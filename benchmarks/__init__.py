"""Speed and memory beside the peers, and the quality of selections. See docs/speed.md."""
