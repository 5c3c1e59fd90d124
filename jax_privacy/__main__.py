import sys

from jax_privacy.cli import main

sys.exit(main())
