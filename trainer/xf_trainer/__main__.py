"""`python -m xf_trainer` is `xf-train`, in the form that torchrun starts."""

from xf_trainer._cli import main

main(prog_name="xf-train")
