"""Lists the public API from rustdoc's pages, which show re-exports as a user sees them."""

import html
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# What follows these is the same for every type, or another crate's.
FOREIGN = re.compile(r'<h2 id="(blanket-implementations|deref-methods-[^"]*)"')
DECLARATION = re.compile(r'<pre class="rust item-decl">(.*?)</pre>', re.DOTALL)
HEADER = re.compile(r'<h([34]) class="code-header">(.*?)</h\1>', re.DOTALL)
UNPROMISED = re.compile(r"\b(Freeze|UnsafeUnpin|\w*UnwindSafe|StructuralPartialEq) for |^impl.* !")


def plain(markup: str) -> str:
    markup = re.sub(r"<summary.*?</summary>", "", markup).replace("div>", "div> ")
    markup = markup.replace("<div", " <div")
    text = " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).replace("ⓘ", "").split())
    return re.sub(r"\( |,? \)", lambda found: found[0].strip(", "), text).rstrip(",")


def declaration(markup: str) -> Iterator[str]:
    """With a line for each field or variant, so that a new one only adds a line."""
    text = plain(markup)
    head, brace, body = text.partition(" {")
    yield head
    if brace and not re.search(r"\btrait\b", head):
        members = re.split(
            r", (?=pub |/\*|[A-Z]\w*(?:[(,]| =| {|$))", body.removesuffix("}").strip()
        )
        yield from (f"    {it.rstrip(',')}" for it in members if it and not it.startswith("/*"))


def lines(page: str) -> Iterator[str]:
    sections = re.split(r"(?=<h2 id=)", page)
    for markup in DECLARATION.findall(sections[0]):
        yield from declaration(markup)
    for section in sections[1:]:
        if FOREIGN.match(section):
            continue
        is_own, block = True, ""
        provided = "  provided" if section.startswith('<h2 id="provided') else ""
        for level, markup in HEADER.findall(section):
            text = plain(markup)
            if level == "4" and is_own:
                yield f"    {block}{text}{provided}"
            elif level == "3" and text.startswith("impl"):
                is_own = " for " not in text
                block = f"{text}: " if is_own else ""
                if not is_own and not UNPROMISED.search(text):
                    yield f"    {text}"


def main() -> None:
    root = Path(sys.argv[1])
    pages = {
        "::".join([root.name, *path.relative_to(root).parent.parts, path.name.split(".")[1]]): path
        for path in root.rglob("*.*.html")
    }
    for name, path in sorted(pages.items()):
        if found := list(lines(path.read_text())):
            print(name, *(f"  {line}" for line in found), sep="\n")


main()
