"""The entry point of `python -m hpcembed`."""

from hpcembed.cli.main import main

main()
