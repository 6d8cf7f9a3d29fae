"""Checks the rules of the code's structure that the compiler does not.

1. No folder has a circle of imports, among its files and its subfolders.
2. A protocol uses only `broker::client` of the broker, never the store, and no other protocol.
3. `impl Broker` is in one file.

Tests may import anything. A `pub use` only passes a name on, so it counts as no import.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Module = tuple[str, ...]

REPOSITORY = Path(__file__).resolve().parent.parent
CRATES = [REPOSITORY / "src", REPOSITORY / "client" / "src"]
PROTOCOLS = {"amqp", "grpc", "mqtt", "smqp"}

COMMENT_OR_STRING = re.compile(
    r"""//[^\n]*|r(#*)".*?"\1|b?'(?:\\.|[^\\'])'|"(?:\\.|[^\\"])*\"""", re.DOTALL
)
USE = re.compile(r"(pub(?:\([^)]*\))? +)?\buse +([^;<]+);")
INLINE_PATH = re.compile(r"\b(?:crate|super)(?:::\w+)+")
TEST_MODULE = re.compile(
    r"#\[cfg\((?:all\()?test\b[^\]]*\]\s*(?:pub\S* )?mod (\w+)( \{.*?\n\}|;)", re.DOTALL
)
VISIBILITY = re.compile(r"pub\(in [^)]*\)")


def expand(tree: str) -> Iterator[tuple[Module, str]]:
    """Yields each path of a `use` tree, with the name under which it is imported."""
    prefixes: list[Module] = [()]
    for piece, separator in re.findall(r"([^{},]*)([{},]|$)", tree):
        spelling, _, alias = piece.strip().partition(" as ")
        path = prefixes[-1] + tuple(part for part in spelling.split("::") if part)
        if separator == "{":
            prefixes.append(path)
        elif spelling:
            path = path[:-1] if path[-1] == "self" else path
            yield path, alias or path[-1]
        if separator == "}":
            prefixes.pop()


class Crate:
    """The modules of one crate that are not tests, and what each imports."""

    def __init__(self, root: Path) -> None:
        self.code: dict[Module, str] = {}
        self.files: dict[Module, Path] = {}
        test_modules: list[Module] = []
        for file in root.rglob("*.rs"):
            parts = file.relative_to(root).with_suffix("").parts
            module = parts[:-1] if parts[-1] in ("mod", "lib") else parts
            code = COMMENT_OR_STRING.sub("", file.read_text())
            test_modules += [(*module, name) for name, _ in TEST_MODULE.findall(code)]
            self.code[module] = VISIBILITY.sub("pub", TEST_MODULE.sub("", code))
            self.files[module] = file.relative_to(REPOSITORY)
        for module in list(self.code):
            if any(module[: len(test)] == test for test in test_modules):
                del self.code[module]
        self.exports = {
            (*module, name): self.absolute(module, path)
            for module, code in self.code.items()
            for visibility, tree in USE.findall(code)
            if visibility
            for path, name in expand(tree)
        }

    def absolute(self, module: Module, path: Module) -> Module | None:
        """Returns a path from the crate's root, or None for a path into another crate."""
        if path[0] == "crate":
            return path[1:]
        if path[0] == "super":
            return self.absolute(module[:-1], ("self", *path[1:]))
        if path[0] == "self":
            return (
                self.absolute(module, path[1:])
                if path[1:2] == ("super",)
                else module + path[1:]
            )
        return module + path if (*module, path[0]) in self.code else None

    def imports(self, module: Module) -> Iterator[Module]:
        """Yields the paths that a module names, as it spells them but from the crate's root."""
        code = self.code[module]
        paths = [
            path
            for public, tree in USE.findall(code)
            if not public
            for path, _ in expand(tree)
        ]
        code = USE.sub("", code)
        paths += [tuple(path.split("::")) for path in INLINE_PATH.findall(code)]
        children = [other[-1] for other in self.code if other and other[:-1] == module]
        paths += [
            (child,) for child in children if re.search(rf"(?<![:\w]){child}::", code)
        ]
        for path in paths:
            if (found := self.absolute(module, path)) is not None:
                yield found
        # A module that uses a name which it also passes on does import it.
        for exported, source in self.exports.items():
            if (
                source
                and exported[:-1] == module
                and re.search(rf"\b{re.escape(exported[-1])}\b", code)
            ):
                yield source

    def defining_module(self, path: Module) -> Module:
        length = max(
            length for length in range(len(path) + 1) if path[:length] in self.code
        )
        source = self.exports.get(path[: length + 1])
        return self.defining_module(source) if source else path[:length]


def circles(crate: Crate) -> Iterator[str]:
    folders: dict[Module, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for module in crate.code:
        for target in {
            crate.defining_module(path) for path in crate.imports(module)
        } - {module}:
            source, used = (*module, "mod.rs"), (*target, "mod.rs")
            depth = next(
                depth
                for depth, (a, b) in enumerate(zip(source, used, strict=False))
                if a != b
            )
            folders[module[:depth]][source[depth]].add(used[depth])
    for folder, graph in sorted(folders.items()):
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            circle = " -> ".join(reversed(error.args[1]))
            yield f"{crate.files[folder].parent}/ has a circle of imports: {circle}"


def protocol_faults(crate: Crate) -> Iterator[str]:
    for module in (module for module in crate.code if module[:1] == ("protocol",)):
        for path in crate.imports(module):
            is_inside_broker = path[:1] == ("broker",) and path[1:2] != ("client",)
            other_protocols = PROTOCOLS - set(module[1:2])
            is_other_protocol = path[:1] == ("protocol",) and other_protocols & set(
                path[1:2]
            )
            if is_inside_broker or is_other_protocol or path[:1] == ("store",):
                yield f"{crate.files[module]} uses {'::'.join(path)}; use crate::broker::client"


def broker_faults(crate: Crate) -> Iterator[str]:
    for module, code in crate.code.items():
        if module != ("broker",) and re.search(r"\bimpl Broker\b", code):
            yield f"{crate.files[module]} adds methods to Broker; put them on the part that they use"


def main() -> int:
    crates = [Crate(root) for root in CRATES]
    checks = [circles, protocol_faults, broker_faults]
    faults = [fault for crate in crates for check in checks for fault in check(crate)]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
