"""Label untranscribed recordings with a stapes model: label_with_bundle.py MODEL LIST OUTPUT.jsonl

It is many times quicker than label.py. Only recordings without a doubtful word are kept.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from stapes import Recognizer

LEAST_CONFIDENCE, LEAST_MEAN_CONFIDENCE = 0.35, 0.85


def labels(model: str, paths: list[str]) -> Iterator[dict[str, str]]:
    recognizer = Recognizer(model, threads=1)
    for path in paths:
        heard = recognizer.transcribe(path)
        sure = [word.confidence for word in heard.words] or [0.0]
        if min(sure) >= LEAST_CONFIDENCE and sum(sure) / len(sure) >= LEAST_MEAN_CONFIDENCE:
            yield {"path": path, "text": heard.text}


if __name__ == "__main__":
    with Path(sys.argv[3]).open("w") as output:
        for label in labels(sys.argv[1], Path(sys.argv[2]).read_text().splitlines()):
            print(json.dumps(label), file=output, flush=True)
