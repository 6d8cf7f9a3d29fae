"""Checks that the repository's paths in backticks in Markdown files exist.

Usage: check-paths.py PAGE...

A path is checked if it starts with a folder at the repository's root, as
`src/lib.rs` does. One that starts with a folder of src/, as `broker/mod.rs` does, is
checked if it ends in `.rs` or `/`, since other such text may be a topic or a route.
`*` and `{a,b}` work as in a shell, and a part in capitals, as in `src/NAME.rs`,
is a placeholder. Fenced code is not checked, and neither is a path that git ignores.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from fnmatch import filter as matching
from pathlib import Path, PurePosixPath

REPOSITORY = Path(__file__).resolve().parent.parent

FENCED_CODE = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
CODE_SPAN = re.compile(r"`([^`]+)`")
PATH = re.compile(r"[\w.-]+/[\w./*{},-]*")
ALTERNATIVES = re.compile(r"\{([^{}]*)\}")
PLACEHOLDER = re.compile(r"/(\.\.\.|[A-Z_]+(/|$|\.(?!md|txt)))")


def git(*arguments: str) -> subprocess.CompletedProcess[str]:
    command = ["git", "-C", str(REPOSITORY), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def repository_paths() -> set[str]:
    """Returns every file that git does not ignore, and every folder with a final `/`."""
    listing = git("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    listing.check_returncode()
    files = set(listing.stdout.split("\0")) - {""}
    folders = {f"{folder}/" for file in files for folder in PurePosixPath(file).parents}
    return files | folders - {"./"}


def quoted_paths(markdown: str) -> Iterator[tuple[int, str]]:
    """Yields each word in backticks that looks like a path, with its line's number."""
    prose = FENCED_CODE.sub(lambda code: "\n" * code[0].count("\n"), markdown)
    for span in CODE_SPAN.finditer(prose):
        for word in span[1].split():
            if PATH.fullmatch(word) and not PLACEHOLDER.search(word):
                yield prose.count("\n", 0, span.start()) + 1, word


def expand(path: str) -> Iterator[str]:
    """Yields the paths that `{a,b}` stands for."""
    if braces := ALTERNATIVES.search(path):
        for choice in braces[1].split(","):
            yield from expand(path[: braces.start()] + choice + path[braces.end() :])
    else:
        yield path


def is_missing(path: str, known: set[str]) -> bool:
    first_folder = path.partition("/")[0] + "/"
    is_in_src = f"src/{first_folder}" in known and path.endswith((".rs", "/"))
    if first_folder not in known and not is_in_src:
        return False
    # A page about one part may leave out the folders above it.
    patterns = [f"{root}{path}{end}" for root in ("", "*/") for end in ("", "/")]
    if any(matching(known, pattern) for pattern in patterns):
        return False
    return all(git("check-ignore", path + end).returncode != 0 for end in ("", "/"))


def main(pages: list[str]) -> int:
    known = repository_paths()
    faults = [
        f"{page}:{line}: there is no {path}"
        for page in pages
        for line, quoted in quoted_paths(Path(page).read_text())
        for path in expand(quoted)
        if is_missing(path, known)
    ]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
