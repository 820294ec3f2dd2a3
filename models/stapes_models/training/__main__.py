"""Training on a host that has only PyTorch and NumPy. `stapes train` then makes the bundle."""

import argparse
import sys

from stapes_models.training import command
from stapes_models.training.dataset import DataError

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m stapes_models.training", description=__doc__)
    command.add_arguments(parser)
    try:
        command.Run(parser.parse_args()).train()
    except (DataError, OSError) as error:
        sys.exit(f"stapes: {error}")
