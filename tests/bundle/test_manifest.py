import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stapes.bundle import Manifest, State
from stapes.errors import ModelError

seeded = settings(max_examples=150, deadline=None, derandomize=True, database=None)

MANIFEST = Manifest(
    name="tiny",
    licence="MIT",
    features={"bins": 3},
    search={"kind": "raw"},
    feature_size=3,
    output_size=2,
    chunk_frames=8,
    output_frames=2,
    states=(State("h", "next_h", (4, 2)),),
)
FIELDS = json.loads(MANIFEST.to_json())

scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
edges = st.sampled_from([-1, 0, 2**31, 10**400, 1e39, "int32", "h", "output", "\ud800"])
values = st.recursive(
    scalars | edges,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner),
    max_leaves=4,
)


def assert_usable_or_refused(text):
    try:
        manifest = Manifest.from_json(text)
    except ModelError as error:
        assert "the manifest" in str(error)
        return
    assert Manifest.from_json(manifest.to_json()) == manifest
    assert manifest.offline_frames(7) >= 7
    assert all(state.initial_value(0).shape == (0, *state.shape) for state in manifest.states)


@seeded
@given(st.sampled_from(sorted(FIELDS)), values)
def test_any_value_of_a_field_is_usable_or_refused(key, value):
    assert_usable_or_refused(json.dumps(FIELDS | {key: value}))


@seeded
@given(st.sampled_from(sorted(FIELDS["states"][0])), values)
def test_any_value_in_a_state_is_usable_or_refused(key, value):
    assert_usable_or_refused(json.dumps(FIELDS | {"states": [FIELDS["states"][0] | {key: value}]}))


@seeded
@given(st.integers(0, len(MANIFEST.to_json())), st.integers(0, 9), st.binary(max_size=3))
def test_any_damage_to_the_bytes_is_usable_or_refused(start, lost, added):
    text = MANIFEST.to_json().encode()
    assert_usable_or_refused(text[:start] + added + text[start + lost :])


@seeded
@given(st.text(alphabet="a./\\:~\0", min_size=1, max_size=6))
def test_no_file_name_leads_out_of_the_folder(name):
    try:
        Manifest.from_json(json.dumps(FIELDS | {"checksums": {name: "0"}}))
    except ModelError:
        return
    assert name[0] == "a" and set(name) <= set("a.")


def test_it_reads_back_and_ignores_unknown_fields():
    assert Manifest.from_json(json.dumps(FIELDS | {"comment": "later"})) == MANIFEST


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps({"version": 3}), "has version 3.*upgrade stapes"),
        (json.dumps(FIELDS | {"output_size": None}), 'lacks "output_size"'),
        (json.dumps(FIELDS | {"chunk_frames": 7}), '"chunk_frames" must be a multiple of 2'),
        (json.dumps(FIELDS | {"name": "two\nlines"}), '"name" must be one line'),
        (json.dumps(FIELDS | {"states": FIELDS["states"] * 2}), "'h' twice"),
        (MANIFEST.to_json().replace("4,", "999999999,"), r'states\[0\]: "shape"'),
        ("[" * 100_000, "not valid JSON"),
        ("[]", "must be a JSON object"),
    ],
    ids=range(8),
)
def test_a_fault_is_named(text, message):
    with pytest.raises(ModelError, match=message):
        Manifest.from_json(text)
