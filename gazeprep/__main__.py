"""`python -m gazeprep`."""

from gazeprep.cli import main

if __name__ == "__main__":
    main(prog_name="gazeprep")
