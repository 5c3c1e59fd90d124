"""python run.py --config=configs/quickstart.py; the same as `jax-privacy train`."""

import sys

from jax_privacy.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
