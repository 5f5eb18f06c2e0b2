"""What the site needs beyond its plugins: the page of commands, and the files outside docs/ that pages link to."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from cyclopts import App
from cyclopts.docs.markdown import generate_markdown_docs
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

from fanline.cli import usage
from fanline.cli.commands import add_installed, fanline

ROOT = Path(__file__).parents[1]
LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")
FOR_PLAIN_MARKDOWN = re.compile(r"^This page is generated .*?\n\n", re.MULTILINE | re.DOTALL)
LANGUAGES = {".yaml": "yaml", ".py": "python", ".tf": "terraform", ".toml": "toml", ".sql": "sql"}

origins: dict[str, Path] = {}
"""For each page of the site, the file in the repository that its links are relative to."""


def on_files(files: Files, config: MkDocsConfig) -> None:
    """Give a page to each file or folder that is linked to, and to those that they link to in turn."""
    pages = list(files.documentation_pages())
    origins.update({page.src_uri: ROOT / "docs" / page.src_uri for page in pages})
    for page in pages:
        for link in LINK.findall(page.content_string):
            target = follow(page.src_uri, link)
            if target.exists() and (uri := uri_of(target)) not in files.src_uris:
                origins[uri] = target / "index.md" if target.is_dir() else target
                pages.append(File.generated(config, uri, content=markdown_of(target)))
                files.append(pages[-1])


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    markdown = FOR_PLAIN_MARKDOWN.sub("", markdown)
    here = page.file.src_uri
    folder = posixpath.dirname(here) or "."
    markdown = LINK.sub(lambda link: posixpath.relpath(uri_of(follow(here, link[0])), folder), markdown)
    return markdown.replace("::: commands", commands()) if "::: commands" in markdown else markdown


def follow(uri: str, link: str) -> Path:
    target = (origins[uri].parent / link).resolve()
    return target / "README.md" if (target / "README.md").exists() else target


def uri_of(path: Path) -> str:
    name = posixpath.relpath(path, ROOT)
    return (
        name.removeprefix("docs/")
        if name.startswith("docs/")
        else f"repository/{name.removesuffix('.md')}.md"
    )


def markdown_of(path: Path) -> str:
    title = f"---\nsearch: {{exclude: true}}\n---\n# `{path.relative_to(ROOT)}`\n\n"
    if path.is_dir():
        names = sorted(each.name for each in path.iterdir() if not each.name.startswith((".", "__pycache__")))
        return title + "".join(f"- [`{name}`]({name})\n" for name in names)
    if path.suffix == ".md":
        return path.read_text()
    return f"{title}`````{LANGUAGES.get(path.suffix, 'text')}\n{path.read_text()}\n`````\n"


def commands() -> str:
    """Cyclopts's own page, with the changes that `fanline.cli.usage` makes to --help."""
    add_installed()
    overview = generate_markdown_docs(fanline, recursive=False, generate_toc=False, no_root_title=True)
    for words in paths_of(fanline):
        usage.show_docstring(fanline, words)
    details = generate_markdown_docs(fanline, heading_level=2, generate_toc=False, no_root_title=True)
    page = overview.partition("\n#")[0] + details[details.index("\n#") :]
    page = re.sub(r' \*\[default: (False|\(\)|"")\]\*', "", page)
    for name, text in usage.SHARED.items():
        page = re.sub(rf"^\* `{name}`:(?= *(\*|$))", rf"\g<0> {text}", page, flags=re.MULTILINE)
    return page


def paths_of(app: App) -> Iterator[list[str]]:
    for name in (name for name in app if not name.startswith("-")):
        yield from ([name, *rest] for rest in [[], *paths_of(app[name])])
