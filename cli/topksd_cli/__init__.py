"""The `topksd-eval` command: it parses, calls and prints."""
