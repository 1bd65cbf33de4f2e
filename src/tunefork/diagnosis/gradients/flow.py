"""Whether a value that left PyTorch at one line can arrive at another, going by the names in the source.

Python numbers and text cannot be marked without changing what a program computes, so they are followed on paper. This
is what tells a `.item()` that feeds the loss from one that feeds a log. The order of statements is ignored.
"""

import ast
import linecache
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tunefork.diagnosis.gradients.sites import Site, Stack

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Scope = dict[str, str]  # from a local name to one that no other function has


@dataclass(frozen=True, eq=False)
class _Statement:
    lines: range
    reads: frozenset[str]
    writes: frozenset[str]
    function: str  # the name of the one that holds it, which also stands for what it returns


class Flow:
    def __init__(self, stacks: Iterable[Stack]) -> None:
        files = {site.file for stack in stacks for site in stack}
        trees = {file: tree for file in files if (tree := _parsed(file))}
        self._parameters: dict[str, set[str]] = {}
        for file, tree in trees.items():
            for function in (node for node in ast.walk(tree) if isinstance(node, _Function)):
                own = _locals(function, file)
                named = {own[a.arg] for a in ast.walk(function.args) if isinstance(a, ast.arg) and a.arg != "self"}
                self._parameters.setdefault(function.name, set()).update(named)
        self._files = {file: list(self._statements(tree, file, {}, "")) for file, tree in trees.items()}
        self._reached: dict[Stack, set[_Statement]] = {}

    def connects(self, source: Stack, target: Stack) -> bool:
        """Where there is no source to read, anything may be connected."""
        if not source or not target or None in (self._at(source[0]), self._at(target[0])):
            return True
        if source not in self._reached:
            self._reached[source] = self._spread(source)
        return any(self._at(site) in self._reached[source] for site in target)

    def _spread(self, source: Stack) -> set[_Statement]:
        reached: set[_Statement] = set()
        names: set[str] = set()
        everything = [statement for statements in self._files.values() for statement in statements]
        for start in map(self._at, source):
            if start is None:
                break
            found = [start]
            while found:
                reached.update(found)
                names.update(*(statement.writes for statement in found))
                found = [s for s in everything if s not in reached and not s.reads.isdisjoint(names)]
            if start.function and start.function not in names:  # it is not returned to the frame outside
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
        reads = {_name(part, scope) for part in parts if isinstance(getattr(part, "ctx", None), ast.Load)}
        # What a test decides is decided by what it reads, as in `if guess == answer: right += 1`.
        governed = list(ast.walk(node)) if isinstance(node, ast.If) else [node, *parts]
        writes = {name for part in governed for name in _written(part, scope, function)}
        for call in (part for part in parts if isinstance(part, ast.Call)):
            writes |= self._parameters.get(getattr(call.func, "attr", None) or getattr(call.func, "id", ""), set())
        last = max((getattr(part, "end_lineno", None) or 0 for part in parts), default=0)
        lines = range(node.lineno, max(node.lineno, last) + 1)
        return _Statement(lines, frozenset(reads - {""}), frozenset(writes - {""}), function)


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


def _written(node: ast.AST, scope: _Scope, function: str) -> Iterator[str]:
    if isinstance(getattr(node, "ctx", None), ast.Store):
        yield _name(node, scope)
    elif isinstance(node, ast.Return | ast.Yield | ast.YieldFrom):
        yield function
    elif isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call) and (call.args or call.keywords):
        yield _name(call.func.value, scope) if isinstance(call.func, ast.Attribute) else ""  # `rewards.append(reward)`
