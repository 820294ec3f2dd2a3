"""Average the branches of one run on a pretrained encoder: average.py CHANGES.npz ... OUTPUT.npz"""

import sys

import numpy as np

if __name__ == "__main__":
    *paths, output = sys.argv[1:]
    branches = [np.load(path) for path in paths]
    means = {
        name: np.mean([branch[name] for branch in branches], 0, np.float32).astype(np.float16)
        for name in branches[0]
    }
    np.savez_compressed(output, **means)
