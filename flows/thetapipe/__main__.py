"""`python -m thetapipe` is the command."""

from thetapipe.cli import main

main()
