"""Turn the language model's sources into numbered words, less the evaluation sets' texts.

Writes NAME.npy and NAME.words for each source, and skips those that are there.
"""

import argparse
from pathlib import Path

import numpy as np
from text_exclusion import Exclusion
from text_sources import SOURCES

from stapes.language.text import BOUNDARY, Tokenizer


def prepare(name: str, clones: Path, excluded_lines: list[str], work: Path) -> None:
    tokenizer = Tokenizer()
    exclusion = Exclusion(excluded_lines, tokenizer)
    pieces, document_count = [], 0
    for collection in SOURCES[name]:
        for documents in collection.read(clones):
            pieces.append(exclusion.filtered([tokenizer.encode(text) for text in documents]))
            document_count += len(documents)
    tokens = np.concatenate(pieces)
    (work / f"{name}.words").write_text("\n".join(tokenizer.words), encoding="utf-8")
    np.save(work / f"{name}.npy", tokens)
    print(
        f"{name}: {np.count_nonzero(tokens != BOUNDARY):,} words. Dropped "
        f"{exclusion.dropped_documents:,} of {document_count:,} documents "
        f"and {exclusion.dropped_sentences:,} sentences.",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--exclude", type=Path, required=True, help="transcripts, one a line")
    parser.add_argument("--clones", type=Path, required=True, help="folder for the repositories")
    parser.add_argument("--work", type=Path, required=True, help="folder for the results")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    excluded_lines = options.exclude.read_text(encoding="utf-8").splitlines()
    for name in reversed(SOURCES):
        if not (options.work / f"{name}.npy").exists():
            prepare(name, options.clones, excluded_lines, options.work)


if __name__ == "__main__":
    main()
