"""The language model's texts, read from bare clones of public repositories."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from repositories import files

_WIKI_ARTICLE = re.compile(r"<doc [^>]*>\n[^\n]*\n(.*?)</doc>", re.DOTALL)
_PARENTHESES = re.compile(r"\([^()\n]*\)")
_TRANSCRIBER_MARKS = re.compile(r"\{\w+\}")
_CLITIC = re.compile(r" (?=n't\b|'(?:s|m|d|re|ve|ll)\b)|(?<=\bgon) (?=na)|(?<=\bwan) (?=na)")
_BROKEN_WORD = re.compile(r"(?<!\S)(?:[b-z]|th|wh|sh|ch|st)(?!\S)")


@dataclass(frozen=True)
class Collection:
    repository: str
    commit: str
    paths: str  # a regular expression
    documents: Callable[[str], list[str]]  # of one file; a line's end ends a sentence
    every: int = 1  # take one file in so many

    def read(self, clones: Path) -> Iterator[list[str]]:
        """Each file's documents."""
        for _, content in files(clones, self.repository, self.commit, self.paths, self.every):
            yield self.documents(content.decode(errors="replace") + "\n")


def _articles(text: str) -> list[str]:
    """WikiExtractor's output, without headings, list items and asides."""
    return [
        "\n".join(line for line in article.split("\n") if len(line) > 60 and line[-1] in '."')
        for article in _WIKI_ARTICLE.findall(_PARENTHESES.sub("", text))
    ]


def _book(text: str) -> list[str]:
    paragraphs = text.replace("\r", "").split("\n\n")
    return ["\n".join(paragraph.replace("\n", " ") for paragraph in paragraphs)]


def _speech(text: str) -> list[str]:
    return [text]


def _prompts(text: str) -> list[str]:
    return text.splitlines()


def _meeting(text: str) -> list[str]:
    turns = "\n".join(turn["content"] for turn in json.loads(text)["meeting_transcripts"])
    return [_TRANSCRIBER_MARKS.sub("", turns)]


def _dialogues(text: str) -> list[str]:
    return ["\n".join(turn["utterance"] for turn in talk["turns"]) for talk in json.loads(text)]


def _tidy_meeting(text: str) -> list[str]:
    """AMI writes TV as `T_V_`, and both corpora write words that were broken off."""
    return [_BROKEN_WORD.sub("", _CLITIC.sub("", _meeting(text)[0])).replace("_", "")]


def _podcast(text: str) -> list[str]:
    labels_and_asides = r"(?m)^\*\*.*?\*\*|\\\[.*?\\\]|(?<=\])\(http.*?\)"
    return [re.sub(labels_and_asides, "", text).replace("...", ",")]


def _role_play(text: str) -> list[str]:
    turns = (" ".join(turn["UTTERANCES"]) for turn in json.loads(text)["TURNS"])
    return [_PARENTHESES.sub("", "\n".join(turns))]


def _chat(text: str) -> list[str]:
    """TalkBank's CHAT format."""
    turns = "\n".join(re.findall(r"(?m)^\*\w+:\t(.*)", text.replace("\n\t", " ")))
    turns = re.sub(r"\x15.*?\x15|\[.*?\]|\(\.+\)|&\S+|\b(?:0|xxx)\b", "", turns)
    return [_BROKEN_WORD.sub("", _CLITIC.sub("", turns))]


def _earnings_call(text: str) -> list[str]:
    """A table with a word in each row."""
    rows = [line.split("|") for line in text.splitlines()[1:]]
    words = " ".join(row[0] + row[4] for row in rows if len(row) > 4 and row[0][-1:] not in "->")
    return [words.replace("*", " star ")]


def _interview(text: str) -> list[str]:
    return [re.sub(r"(?m)^\s*[DP][:;]", "", text)]


WRITTEN = {
    "wikipedia": [
        Collection(
            "JohanMadsen/02807_Project",
            "acb54d6bfce26289b151b0b1a91ed74acbaf6774",
            r"Data/Dataset1/A./wiki_\d+",
            _articles,
        ),
        Collection(
            "ZhouYii/PatchedDistro",
            "961716d8a5a0df1a6373a4d61e360a0b5d1b85cd",
            r"data/A./wiki_\d+",
            _articles,
        ),
    ],
    "books": [
        Collection(
            "LuEE-C/FewShotAuthorClassificationMetaLearning",
            "4c84f818a17dc19b592dbcd0fa004f2c6df8116a",
            r"Gutenberg/txt/.*\.txt",
            _book,
            every=2,
        ),
    ],
    "prompts": [
        Collection(
            "skanderbenalaya/common-voice",
            "26249db69c2db684e9629e61ef8d5dc353df11f5",
            r"server/data/en/(?!wiki).*\.txt",
            _prompts,
        ),
    ],
    "conversation": [
        Collection(
            "Yale-LILY/QMSum",
            "83d7768c1f2b4dfeb091385d3dc7e239b8e5bb7e",
            r"data/(Product|Academic)/all/.*\.json",
            _meeting,
        ),
        Collection(
            "google-research-datasets/dstc8-schema-guided-dialogue",
            "e852981ae34990f4358979625854259302feaa78",
            r"(train|dev|test)/dialogues_\d+\.json",
            _dialogues,
            every=2,
        ),
        Collection(
            "stdlib-js/datasets-sotu",
            "3fe128bad40ad366f8696b7ca25f825ca36869ef",
            r"data/(19[4-9]|20).*\.txt",
            _speech,
        ),
    ],
}

# The meetings and interviews that are left out by name are in the evaluation sets.
SPOKEN = {
    "podcasts": [
        Collection(
            "thechangelog/transcripts",
            "44a0e16c5919d332e05de481919fbfca90a2c90b",
            r"[a-z][^/]*/.*\d\.md",
            _podcast,
        ),
    ],
    "role-play": [
        Collection(
            "RevanthRameshkumar/CRD3",
            "7fd4515eea411f0f9c5d0a03a8b6b8b2da464e81",
            r"data/cleaned data/.*\.json",
            _role_play,
        ),
    ],
    "everyday": [
        Collection(
            "saulalbert/CABNC",
            "0a28a11e168e312d1b9ad406a3352f31c13b86a2",
            r"data/cabnc_talkbank_chat/.*\.cha",
            _chat,
        ),
    ],
    "meetings": [
        Collection(
            "Yale-LILY/QMSum",
            "83d7768c1f2b4dfeb091385d3dc7e239b8e5bb7e",
            r"data/(Product|Academic)/all/(?!ES200[34]).*\.json",
            _tidy_meeting,
        ),
    ],
    "earnings": [
        Collection(
            "revdotcom/speech-datasets",
            "2f1a8f00bc2bd72e57a459c7ac8dae4041e3e078",
            r"earnings2[12]/transcripts/nlp_references/.*\.nlp",
            _earnings_call,
        ),
    ],
    "assistant": [
        Collection(
            "google-research-datasets/dstc8-schema-guided-dialogue",
            "e852981ae34990f4358979625854259302feaa78",
            r"(train|dev|test)/dialogues_\d+\.json",
            _dialogues,
            every=3,
        ),
    ],
    "interviews": [
        Collection(
            "ovaisq/LLM-MedBillingForecast",
            "08d313667aae14817afce8cf6e87ae2ae97377a1",
            r"MedData/Clean Transcripts/(?!CAR000[12]|GAS0002|MSK0039|RES0091|RES0188).*\.txt",
            _interview,
        ),
    ],
}
