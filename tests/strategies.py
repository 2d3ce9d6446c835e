"""Arbitrary input for property tests."""

import itertools

from hypothesis import strategies as st

any_text = st.text(st.characters(exclude_categories=()), max_size=12)
json_values = st.recursive(
    any_text | st.none() | st.booleans() | st.integers() | st.floats(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(any_text, inner, max_size=3),
    max_leaves=6,
)


@st.composite
def splits(draw, whole):
    """`whole`, cut anywhere into pieces that are not empty."""
    cuts = sorted(draw(st.sets(st.integers(0, len(whole)), max_size=12)) | {0, len(whole)})
    return [whole[start:end] for start, end in itertools.pairwise(cuts)]


@st.composite
def mutations(draw, value):
    """`value` with one part of it, at any depth, replaced."""
    if not isinstance(value, dict | list) or not value or draw(st.integers(0, 5)) == 0:
        return draw(json_values)
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    changed = value.copy()
    changed[key] = draw(mutations(value[key]))
    return changed
