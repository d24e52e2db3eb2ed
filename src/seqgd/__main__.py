"""Runs the command line as `python -m seqgd`."""

from seqgd.cli import main

if __name__ == "__main__":
    main()
