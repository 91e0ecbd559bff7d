"""Every experiment and benchmark, one module each. `python -m experiments --help` lists them."""
