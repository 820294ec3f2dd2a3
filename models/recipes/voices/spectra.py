"""Store each voice's power spectra: spectra.py SOURCES HELD_OUT OUTPUT.pt

SOURCES has the folders that ../english/speech_sources.py makes. The speakers of the manifests in
HELD_OUT are left out. Spectra are kept, not features, so that training can move a voice's pitch.
"""

import csv
import json
import random
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from stapes.audio.files import read_audio
from stapes.features import FeatureConfig

FEATURES = FeatureConfig.mel(
    512, 240, bins=80, low_hz=40.0, high_hz=7600.0, edges="snip", preemphasis=0.97,
    preemphasis_over="signal",
)  # fmt: skip
LIBRISPEECH = ("mini-librispeech", "librispeech-part", "dev-clean", "dev-other")
# For each kind of voice, the most seconds to take from one speaker, and its share of a batch.
KINDS = {
    "readers": (110, 0.22),
    "brief readers": (20, 0.2),
    "volunteers": (60, 0.2),
    "unnamed volunteers": (10, 0.24),
    "learners": (24, 0.09),
    "spellers": (20, 0.05),
}
FEWEST_FRAMES = 170
# A volunteer records five clips at a time, so every fifth is more often a new voice.
UNNAMED_EVERY = 5


def recordings(sources: Path) -> Iterator[tuple[str, str, Path]]:
    """The kind of voice, the speaker and the path of each."""
    for corpus in (*LIBRISPEECH, "librispeech-speakers"):
        kind = "readers" if corpus in LIBRISPEECH else "brief readers"
        for path in sorted((sources / corpus).rglob("*.flac")):
            yield kind, path.name.split("-")[0], path
    folder, named = sources / "common-voice/dataset", {}
    for table in ("validated", "invalidated"):
        with (folder / f"{table}.tsv").open() as file:
            rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
            named |= {row["path"]: row["client_id"] for row in rows}
    for index, path in enumerate(sorted(folder.glob("clips/*.mp3"))):
        if path.name in named:
            yield "volunteers", named[path.name], path
        elif index % UNNAMED_EVERY == 0:
            yield "unnamed volunteers", path.name, path
    for path in sorted(sources.glob("speechocean/WAVE/*/*.WAV")):
        yield "learners", path.parent.name, path
    for path in sorted(sources.glob("an4/wav/*/*/*.wav")):
        yield "spellers", path.parent.name, path


def spectrum(path: Path) -> Tensor:
    """[frames, 256] powers, as `FEATURES` has them before its mel filters."""
    samples, size = torch.from_numpy(read_audio(path)), FEATURES.window_length
    samples = samples - FEATURES.preemphasis * functional.pad(samples, (1, -1))
    frames = functional.pad(samples, (0, size)).unfold(0, size, FEATURES.shift)
    values = torch.fft.rfft(frames * torch.hann_window(size))[:, :-1]
    power: Tensor = values.real**2 + values.imag**2
    return power


def without_pauses(power: Tensor) -> Tensor:
    level = power[:, 3:100].sum(1).add(1e-12).log()
    quiet, loud = level.quantile(torch.tensor([0.05, 0.95]))
    is_speech = (level > max(loud - 6, (quiet + loud) / 2)).float()
    return power[functional.avg_pool1d(is_speech[None], 13, 1, 6)[0] > 0.15]


def main(sources: Path, held_out: Path, output: Path) -> None:
    manifests = [path.read_text().splitlines() for path in held_out.glob("*.jsonl")]
    left_out = {json.loads(line)["speaker"] for lines in manifests for line in lines}
    paths = defaultdict(list)
    for kind, speaker, path in recordings(sources):
        if speaker not in left_out:
            paths[kind, speaker].append(path)
    voices, lengths = [], defaultdict(list)
    for (kind, _), files in sorted(paths.items()):
        random.Random(0).shuffle(files)
        parts: list[Tensor] = []
        while files and sum(map(len, parts)) * FEATURES.frame_seconds < KINDS[kind][0]:
            parts.append(without_pauses(spectrum(files.pop())).bfloat16())
        if len(voice := torch.cat(parts)) >= FEWEST_FRAMES:
            voices.append(voice)
            lengths[kind].append(len(voice))
    # Within a kind, a voice with more speech is drawn more often, but not in proportion.
    chances = []
    for kind, counts in lengths.items():
        roots = torch.tensor(counts) ** 0.5
        chances.append(roots / roots.sum() * KINDS[kind][1])
        print(f"{kind}: {len(counts)}, {sum(counts) * FEATURES.frame_seconds / 3600:.2f} hours")
    noises = sorted(sources.glob("esc10/*/*.ogg"))[::4] + sorted(
        sources.glob("background/**/*.wav")
    )
    packed = {
        "speech": torch.cat(voices),
        "lengths": torch.tensor([len(voice) for voice in voices]),
        "chances": torch.cat(chances),
        "noise": torch.cat([spectrum(path).bfloat16() for path in noises]),
    }
    torch.save(packed, output)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
