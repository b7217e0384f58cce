"""`python -m thetapipe` is the command."""

from thetapipe.command.cli import main

main()
