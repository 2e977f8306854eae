from docs.api import build


def test_the_reference_is_current():
    written = {path.name: path.read_text(encoding="utf-8") for path in build.HERE.glob("*.md")}
    wanted = build.pages()
    stale = [name for name in written | wanted if written.get(name) != wanted.get(name)]
    assert not stale, "Run `make docs`."
