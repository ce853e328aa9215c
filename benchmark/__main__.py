"""`python -m oodarena`, which is also how `torchrun -m` starts it."""

from oodarena.cli.main import main

main(prog_name="bench")
