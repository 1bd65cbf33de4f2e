"""Whether a value that left PyTorch at one line can arrive at another, going by the names in the source.

Python numbers and text cannot be marked without changing what a program computes, so they are followed on paper. This
is what tells a `.item()` that feeds the loss from one that feeds a log. The order of statements is ignored.
"""

import ast
import linecache
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from tunefork.diagnosis.gradients.sites import Site, Stack

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Scope = dict[str, str]  # from a local name to one that no other function has
_STORES = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault", "put", "push"}


@dataclass(frozen=True, eq=False)
class _Link:
    """What is in any of the names `reads` gets into all of `writes`."""

    reads: frozenset[str]
    writes: frozenset[str]


@dataclass(frozen=True, eq=False)
class _Statement(_Link):
    lines: range
    function: str  # the name of the one that holds it, which also stands for what it returns
    calls: frozenset[str]
    arguments: list[tuple[str, _Link]]  # each after the name of the function that it is given to


class Flow:
    def __init__(self, stacks: Iterable[Stack]) -> None:
        files = {site.file for stack in stacks for site in stack}
        trees = {file: tree for file in files if (tree := _parsed(file))}
        self._signatures: dict[str, list[tuple[ast.arguments, _Scope, set[str]]]] = {}
        for file, tree in trees.items():
            for name, function in _callables(tree):
                filled = {_filled(node, {}) for node in ast.walk(function)}
                self._signatures.setdefault(name, []).append((function.args, _locals(function, file), filled))
        self._files = {file: list(self._statements(tree, file, {}, "")) for file, tree in trees.items()}
        statements = [statement for statements in self._files.values() for statement in statements]
        self._links = [*statements, *(link for statement in statements for _, link in statement.arguments)]
        self._reached: dict[Stack, set[_Link]] = {}

    def connects(self, source: Stack, target: Stack) -> bool:
        """Where there is no source to read, anything may be connected."""
        if not source or not target or None in (self._at(source[0]), self._at(target[0])):
            return True
        if source not in self._reached:
            self._reached[source] = self._spread(source)
        frames = [statement for statement in map(self._at, target) if statement]
        # A function that is called by its name gets values through its parameters. A module's forward is not.
        unnamed = [outer for inner, outer in pairwise(frames) if inner.function not in outer.calls]
        return not self._reached[source].isdisjoint([frames[0], *unnamed])

    def _spread(self, source: Stack) -> set[_Link]:
        reached: set[_Link] = set()
        names: set[str] = set()
        returned_by = ""
        for start in map(self._at, source):
            if start is None:
                break
            found = [start, *(link for function, link in start.arguments if function != returned_by)]
            while found:
                reached.update(found)
                names.update(*(link.writes for link in found))
                found = [link for link in self._links if link not in reached and not link.reads.isdisjoint(names)]
            returned_by = start.function
            if returned_by not in names:  # it does not get to the frame outside
                break
        return reached

    def _at(self, site: Site) -> _Statement | None:
        holding = (statement for statement in self._files.get(site.file, ()) if site.line in statement.lines)
        return min(holding, key=lambda statement: len(statement.lines), default=None)

    def _statements(self, parent: ast.AST, file: str, scope: _Scope, function: str) -> Iterator[_Statement]:
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, _Function):
                yield from self._statements(node, file, scope | _locals(node, file), node.name)
            elif isinstance(node, ast.stmt | ast.ExceptHandler | ast.match_case):
                if isinstance(node, ast.stmt):
                    yield self._statement(node, scope, function)
                yield from self._statements(node, file, scope, function)

    def _statement(self, node: ast.stmt, scope: _Scope, function: str) -> _Statement:
        """Of a compound statement, the head alone."""
        heads = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr | ast.withitem)]
        parts = [part for head in heads for part in ast.walk(head)]
        # What a test decides is decided by what it reads, as in `if guess == answer: right += 1`.
        governed = list(ast.walk(node)) if isinstance(node, ast.If) else [node, *parts]
        writes = {name for part in governed for name in _written(part, scope, function)}
        calls = [part for part in parts if isinstance(part, ast.Call)]
        arguments = [each for call in calls for each in self._arguments(call, scope)]
        called = frozenset(map(_callee, calls)) - {""}
        last = max((getattr(part, "end_lineno", None) or 0 for part in parts), default=0)
        lines = range(node.lineno, max(node.lineno, last) + 1)
        return _Statement(_read(parts, scope), frozenset(writes - {""}), lines, function, called, arguments)

    def _arguments(self, call: ast.Call, scope: _Scope) -> Iterator[tuple[str, _Link]]:
        function = _callee(call)
        unpacks = any(isinstance(value, ast.Starred) for value in call.args)
        for signature, own, filled in self._signatures.get(function, ()):
            everything = [a.arg for a in ast.walk(signature) if isinstance(a, ast.arg) and a.arg != "self"]
            in_order = [a.arg for a in signature.posonlyargs + signature.args if a.arg not in ("self", "cls")]
            given: list[tuple[str | None, ast.expr]] = [(keyword.arg, keyword.value) for keyword in call.keywords]
            given += [(None if unpacks or n >= len(in_order) else in_order[n], a) for n, a in enumerate(call.args)]
            for name, value in given:
                parameters = [name] if name and name in everything else everything
                yield function, _Link(_read(ast.walk(value), scope), frozenset(own[each] for each in parameters))
                if name and name in filled and name in everything and (container := _name(value, scope)):
                    yield function, _Link(frozenset([own[name]]), frozenset([container]))


def _callables(tree: ast.Module) -> Iterator[tuple[str, _Function]]:
    for node in ast.walk(tree):
        if isinstance(node, _Function):
            yield node.name, node
        elif isinstance(node, ast.ClassDef):
            yield from ((node.name, f) for f in node.body if isinstance(f, _Function) and f.name == "__init__")


def _parsed(file: str) -> ast.Module | None:
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):  # a notebook's cell with a magic in it
        return None


def _locals(function: _Function, file: str) -> _Scope:
    nodes = list(ast.walk(function))
    names = {node.arg for node in nodes if isinstance(node, ast.arg)}
    names |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    names -= {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
    return {name: f"{file}:{function.lineno}:{name}" for name in names}


def _name(node: ast.AST, scope: _Scope) -> str:
    """An attribute goes by its own name, whatever object has it, and an element by its container's."""
    if isinstance(node, ast.Subscript | ast.Starred):
        return _name(node.value, scope)
    if isinstance(node, ast.Name):
        return "" if node.id == "self" else scope.get(node.id, node.id)
    return node.attr if isinstance(node, ast.Attribute) else ""


def _callee(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _read(nodes: Iterable[ast.AST], scope: _Scope) -> frozenset[str]:
    return frozenset(_name(node, scope) for node in nodes if isinstance(getattr(node, "ctx", None), ast.Load)) - {""}


def _written(node: ast.AST, scope: _Scope, function: str) -> Iterator[str]:
    if isinstance(getattr(node, "ctx", None), ast.Store):
        yield _name(node, scope)
    elif isinstance(node, ast.Return | ast.Yield | ast.YieldFrom):
        yield function
    else:
        yield _filled(node, scope)


def _filled(node: ast.AST, scope: _Scope) -> str:
    """The container in `rewards[n] = reward` or `rewards.append(reward)`. `bar.set_postfix(loss=loss)` has none."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _STORES:
        return _name(node.func.value, scope)
    return _name(node, scope) if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store) else ""
