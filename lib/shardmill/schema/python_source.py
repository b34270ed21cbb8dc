"""The user's Python, read without running it: which statements a name depends on."""

import ast
import importlib.metadata
import importlib.util
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any, NamedTuple

type Dotted = tuple[str, ...]
"""A name and the attributes after it. With none, it stands for a whole module."""

_ALWAYS_LIBRARIES = {*sys.stdlib_module_names, "pyspark", "py4j", "shardmill"}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_WITHOUT_EFFECT = re.compile(
    r"if __name__ == '__main__':|if (typing\.)?TYPE_CHECKING:|(print|logging\.\w+|sys\.path\.\w+)\("
)
_first_read: dict[str, tuple[ModuleSpec | None, str]] = {}


class Unknowable(Exception):
    """What a transform does cannot be told from its source."""


class Import(NamedTuple):
    name: str
    """What it is called where it is imported, or `*`."""
    target: Dotted
    is_optional: bool
    loads: Dotted
    """The module that it runs."""


@dataclass(frozen=True, eq=False)
class Module:
    statements: list[ast.stmt]
    package: str

    @cached_property
    def imports(self) -> list[Import]:
        return [each for node in self.statements for each in imports(node, self.package, _in_scope)]

    @cached_property
    def bindings(self) -> dict[str, list[ast.stmt]]:
        """The statements that give each name its value, other than by import."""
        bindings = defaultdict(list)
        for statement in self.statements:
            for name in _bound([statement]):
                bindings[name].append(statement)
        return dict(bindings)


class Dependencies:
    """The statements of the user's own modules that some names need. Libraries are only named."""

    def __init__(self, own_package: str = "", folder: str | None = None) -> None:
        self._own_package, self._folders = own_package, [folder] if folder else []
        self._modules: dict[Dotted, Module] = {}
        self._needed: dict[Module, set[ast.stmt | Import]] = {}
        self._seen: set[tuple[Module, Dotted]] = set()

    def texts(self) -> list[str]:
        """One for each module. Functions and imports may stand in any order."""
        texts = []
        for module, needed in self._needed.items():
            statements = [each for each in module.statements if each in needed]
            definitions = [each for each in statements if isinstance(each, DEFINITIONS)]
            lines = sorted(repr(each[:2]) for each in needed if isinstance(each, Import))
            lines += map(canonical, sorted(definitions, key=lambda each: each.name))
            lines += (canonical(each) for each in statements if each not in definitions)
            texts.append("\n".join(lines))
        return sorted(filter(None, texts))

    def is_library(self, name: str) -> bool:
        top = name.partition(".")[0]
        if top in _ALWAYS_LIBRARIES or top in (self._own_package, "__main__"):
            return top in _ALWAYS_LIBRARIES
        spec = self._find((top,))
        return spec is not None and _is_installed(spec)

    def add_imported(self, target: Dotted, *, is_optional: bool = False) -> None:
        """`target` is a module's full name, and then a name in it."""
        if not target or self.is_library(target[0]):
            return
        for length in range(len(target), 0, -1):
            if module := self._module(target[:length]):
                self.add(module, target[length:])
                # A package may give a name of its own to what one of its modules is called too.
                parent = self._module(target[: length - 1]) if length > 1 else None
                if parent and any(each.name == target[length - 1] for each in parent.imports):
                    self.add(parent, target[length - 1 :])
                return
        if not is_optional:
            raise Unknowable

    def add(self, module: Module, name: Dotted) -> None:
        if (module, name) in self._seen:
            return
        self._seen.add((module, name))
        if module not in self._needed:
            self._needed[module] = set()
            self._add_effects(module)
        if not name or name[0] in ("globals", "eval", "exec"):
            for bound in (*module.bindings, *(each.name for each in module.imports)):
                self.add(module, (bound,))
            return
        for statement in module.bindings.get(name[0], ()):
            self._add_statement(module, statement)
        named = [each for each in module.imports if each.name == name[0]]
        for each in named or (each for each in module.imports if each.name == "*"):
            self._needed[module].add(each)
            rest = name[1:] if named else name
            self.add_imported(each.target + rest, is_optional=each.is_optional)

    def add_local_imports(self, node: ast.AST, package: str) -> None:
        """What the functions in `node` import for themselves."""
        local = set(imports(node, package, ast.walk)) - set(imports(node, package, _in_scope))
        for each in local:
            for name in (name for name in references(node) if name[0] == each.name):
                self.add_imported(each.target + name[1:], is_optional=each.is_optional)

    def _add_statement(self, module: Module, statement: ast.stmt) -> None:
        if statement not in self._needed[module]:
            self._needed[module].add(statement)
            self.add_local_imports(statement, module.package)
            for name in references(statement):
                self.add(module, name)

    def _add_effects(self, module: Module) -> None:
        """What runs on import may change any value, as `RATES.update(...)` or `@register` does."""
        libraries = {each.name for each in module.imports if self.is_library(each.target[0])}
        for statement in module.statements:
            match statement:
                case ast.Import() | ast.ImportFrom():
                    has_effect = False
                case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                    names = (name for each in statement.decorator_list for name in references(each))
                    has_effect = any(name[0] not in libraries for name in names)
                case ast.Assign() | ast.AnnAssign() | ast.TypeAlias():
                    stored = (getattr(node, "ctx", None) for node in _changed(statement))
                    has_effect = any(isinstance(context, ast.Store) for context in stored)
                case _:
                    has_effect = True
            if has_effect:
                self._add_statement(module, statement)
        used = {name[0] for statement in module.statements for name in references(statement)}
        for each in module.imports:  # A module that is never named is imported for its effects.
            is_unnamed = each.name not in (*used, *libraries, "*")
            if is_unnamed and (other := self._module(each.loads)):
                self.add(other, ("__name__",))

    def _module(self, name: Dotted) -> Module | None:
        if name not in self._modules:
            if (spec := self._find(name)) is None:
                return None
            package = name if spec.submodule_search_locations is not None else name[:-1]
            self._modules[name] = parsed(_source(spec, ".".join(name)), ".".join(package))
        return self._modules[name]

    def _find(self, name: Dotted) -> ModuleSpec | None:
        """As `import` would, but without running the packages on the way."""
        if spec := getattr(sys.modules.get(".".join(name)), "__spec__", None):
            return spec  # type: ignore[no-any-return]
        if len(name) > 1:
            folders = getattr(self._find(name[:-1]), "submodule_search_locations", None)
            return PathFinder.find_spec(name[-1], list(folders)) if folders else None
        spec = PathFinder.find_spec(name[0], [*self._folders, *sys.path, ""])
        return spec or (None if name[0] in sys.modules else importlib.util.find_spec(name[0]))


def parsed(source: str | bytes, package: str = "") -> Module:
    try:
        statements = ast.parse(source).body
    except SyntaxError, ValueError:
        raise Unknowable from None
    return Module([each for each in statements if _has_meaning(each)], package)


def canonical(node: Any) -> str:
    """Without comments, docstrings or layout. `ast.dump` changes with Python's version."""
    if isinstance(node, list):
        return f"[{','.join(canonical(each) for each in node if not _is_docstring(each))}]"
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = (f"{name}={canonical(value)}" for name, value in ast.iter_fields(node) if value)
    return f"{type(node).__name__}({','.join(fields)})"


def references(node: ast.AST) -> set[Dotted]:
    """The names that `node` reads from the scope around it."""
    if name := _dotted(node):
        return {name}
    body: list[ast.AST]
    if isinstance(node, _FUNCTIONS):
        body = [*node.body] if isinstance(node.body, list) else [node.body]
        outside = [child for child in ast.iter_child_nodes(node) if child not in body]
        local = _bound(body) | {
            each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)
        }
        local -= {name for each in ast.walk(node) for name in _declared(each)}
    elif isinstance(node, _COMPREHENSIONS):
        body, outside = list(ast.iter_child_nodes(node)), [node.generators[0].iter]
        local = _bound(each.target for each in node.generators)
    else:
        body, outside, local = [], list(ast.iter_child_nodes(node)), set()
    inner = {name for child in body for name in references(child) if name[0] not in local}
    return inner.union(*map(references, outside))


def imports(node: ast.AST, package: str, walk: Any) -> Iterator[Import]:
    tried = {each for t in ast.walk(node) if isinstance(t, ast.Try) for each in ast.walk(t)}
    for each in walk(node):
        if isinstance(each, ast.Import):
            for alias in each.names:
                target = tuple(alias.name.split("."))
                name = alias.asname or target[0]
                yield Import(name, target if alias.asname else target[:1], each in tried, target)
        elif isinstance(each, ast.ImportFrom):
            try:
                home = importlib.util.resolve_name("." * each.level + (each.module or ""), package)
            except ImportError:
                raise Unknowable from None
            for alias in each.names:
                target = (*home.split("."), *[alias.name] * (alias.name != "*"))
                yield Import(alias.asname or alias.name, target, each in tried, target)


def _dotted(node: ast.AST) -> Dotted:
    if isinstance(node, ast.Attribute):
        return (*start, node.attr) if (start := _dotted(node.value)) else ()
    return (node.id,) if isinstance(node, ast.Name) else ()


def _declared(node: ast.AST) -> list[str]:
    return node.names if isinstance(node, ast.Global) else []


def _changed(statement: ast.stmt) -> Iterator[ast.AST]:
    return (
        each for each in _in_scope(statement) if isinstance(each, ast.Attribute | ast.Subscript)
    )


def _in_scope(node: ast.AST) -> Iterator[ast.AST]:
    """As `ast.walk`, but it does not enter functions, classes or comprehensions."""
    yield node
    if not isinstance(node, (*_FUNCTIONS, *_COMPREHENSIONS, ast.ClassDef)):
        for child in ast.iter_child_nodes(node):
            yield from _in_scope(child)


def _bound(nodes: Iterable[ast.AST]) -> set[str]:
    inside = [each for node in nodes for each in _in_scope(node)]
    names = {n.id for n in inside if isinstance(n, ast.Name) and not isinstance(n.ctx, ast.Load)}
    return names | {each.name for each in inside if isinstance(each, DEFINITIONS)}


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _has_meaning(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr | ast.If) and not getattr(statement, "orelse", None):
        return not (_is_docstring(statement) or _WITHOUT_EFFECT.match(ast.unparse(statement)))
    return True


def _is_installed(spec: ModuleSpec) -> bool:
    """Whether pip put it there, be that in site-packages or in an archive for the cluster."""
    home = Path(next(iter(spec.submodule_search_locations or ()), spec.origin or ""))
    if home.parent.name in ("site-packages", "dist-packages"):
        return True
    start = re.compile(rf"^{re.escape(home.name)}[/,]", re.MULTILINE)
    beside = importlib.metadata.distributions(path=[str(home.parent)])
    return any(start.search(each.read_text("RECORD") or "") for each in beside)


def _source(spec: ModuleSpec, name: str) -> str:
    if not spec.has_location and spec.submodule_search_locations is not None:
        return ""  # A folder with no __init__.py.
    try:
        is_file = str(spec.origin).endswith(".py") and Path(str(spec.origin)).is_file()
        if is_file:
            source = importlib.util.decode_source(Path(str(spec.origin)).read_bytes())
        else:
            source = spec.loader.get_source(spec.name)  # type: ignore[union-attr]
    except AttributeError, ImportError, OSError, SyntaxError, ValueError:
        raise Unknowable from None
    if source is None:
        raise Unknowable
    # A module that was edited after its import still runs the old code.
    loaded = spec if name in sys.modules else None
    then, first = _first_read.get(str(spec.origin), (None, source))
    is_same_import = loaded is not None and (then is None or then is loaded)
    _first_read[str(spec.origin)] = loaded, first if is_same_import else source
    if is_same_import and first != source:
        raise Unknowable
    return str(source)
