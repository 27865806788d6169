"""`make gpu-check`: is the scorer right and fast on this machine's CUDA card? It needs no network."""
