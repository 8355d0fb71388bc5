import unicodedata

from hypothesis import example, given
from hypothesis import strategies as st

from ssl_cotrain.pipeline.export_labels import NameAllocator


@given(st.lists(st.text(), max_size=5))
@example(["..", ".", "", "/etc", "a\\b", "C:", "nul", "COM1.txt", "a.", "a ", "a\n", "\udce9"])
@example(["Cat", "cat", "cat-2", "é", "e\u0301", "a/b", "a%2Fb", "é" * 300, "é" * 301])
def test_allocated_names_are_distinct_single_path_components(names):
    allocator = NameAllocator()
    allocated = [allocator.allocate_name(name) for name in names]
    assert len({unicodedata.normalize("NFC", name).casefold() for name in allocated}) == len(names)
    for name in allocated:
        assert not name.startswith(".")
        assert not name.endswith((".", " "))
        assert name.partition(".")[0].upper() not in ("NUL", "COM1")
        assert 0 < len(name.encode()) <= 255
        assert not set(name) & set('/\\:*?"<>|\n\0')


def test_ordinary_names_are_unchanged():
    names = ["t-shirt", "crème brûlée", "100%", "St. Bernard", "console"]
    assert list(map(NameAllocator().allocate_name, names)) == names
