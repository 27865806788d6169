"""Lets launchers run the command as a module: `torchrun -m topksd_cli run ...`."""

from topksd_cli.app import main

main()
