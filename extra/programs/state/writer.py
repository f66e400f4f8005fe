"""Put pieces together into a program: state, a jitted step, and calls with changes between them.

    box1 = collections.deque([1], maxlen=2)
    @TinyJit
    def step(y):
        print("the body runs")
        y = y + box1[0]
        return y
    see(step(x)); box1.append(3); see(step(x)); ...

One thing that a replay cannot do makes TinyJit run the whole body, which would hide a second. So
most programs take exactly one such risk. Those that take none must end up replaying.
"""

from __future__ import annotations

import dataclasses
import random
import re
import textwrap
from collections.abc import Callable, Sequence

from extra.programs.state.pieces import SECTIONS, Piece, fill
from extra.programs.state.twice import MARK

INPUTS = ("x", "x", "x", "Tensor([2.0, 0, -1, 1])", "Tensor([0.0, 1, 1, 3])")
CALLS = range(5, 8)
# A section from which to take a piece that need not replay, or a thing for the body to do.
RISKS = ["write"] * 6 + ["holders", "sources", "effects"] * 3
RISKS += ["numbers", "uses", "formulas", "wrappers", "results", "raise"]
ATTEMPT = """\
def attempt(*args):
    try: return step(*args)
    except InterruptedError: return 'interrupted'"""


def renamed(piece: Piece, rename: Callable[[str], str]) -> Piece:
    fields = {
        name: rename(text) if isinstance(text, str) else [*map(rename, text)]
        for name, text in vars(piece).items()
        if name != "repeatable"
    }
    return dataclasses.replace(piece, **fields)  # type: ignore[arg-type]


class Writer:
    def __init__(self, rng: random.Random) -> None:
        self.rng, self.pick = rng, rng.choice
        self.risks = rng.sample(RISKS, self.pick((0, 0, 1, 1, 1, 1, 2)))  # those yet to be taken
        self.is_repeatable = True
        self.count = 0
        self.step = self.pick([SECTIONS["steps"][0]] * 2 + SECTIONS["steps"]).setup
        self.setup: list[str] = []
        self.changes: list[list[str]] = []  # for each piece, what may be done between calls
        self.watched: list[str] = []  # compared after each call
        self.watched_last: list[str] = []

    def one_in(self, odds: int) -> bool:
        return self.rng.randrange(odds) == 0

    def takes(self, risk: str) -> bool:
        if risk not in self.risks:
            return False
        self.risks.remove(risk)
        self.is_repeatable = False
        return True

    def piece(self, section: str) -> Piece:
        is_risky, pieces = self.takes(section), SECTIONS[section]
        if section == "holders" and "self" in self.step and not is_risky and self.one_in(3):
            return self.pick(SECTIONS["attributes"])
        # In a section that marks none of its pieces, each is as good as the others.
        return self.pick([piece for piece in pieces if piece.repeatable != is_risky] or pieces)

    def add(self, piece: Piece, **holes: str) -> Piece:
        """Sets the piece up, under names of its own."""
        self.count += 1
        piece = renamed(piece, lambda text: text.replace("$", str(self.count)))
        self.setup.append(fill(piece.setup, **holes))
        return piece

    def code(self, section: str, **holes: str) -> str:
        """A statement, which reads a new number if it needs one."""
        piece = self.add(self.piece(section), **holes)
        self.changes.append([*piece.between])
        self.watched.append(piece.state)
        statement = self.pick(piece.body)
        return fill(statement, **holes) if holes else self.with_number(statement)

    # Places

    def place(self, template: Piece, values: Sequence[str]) -> tuple[Piece, Piece]:
        """A place that holds each of `values` at times: by its own name, and as the body has it."""
        own = self.add(template, V=values[0])
        box = f"box{self.count}"
        changes = [*own.writes, *own.between]
        self.changes.append([fill(change, V=value) for change in changes for value in values])
        if "box$" not in template.setup or not (self.one_in(3) or "holders" in self.risks):
            return own, own
        boxes = [box]
        if self.one_in(2):
            self.add(template, V=values[-1])
            boxes.append(f"box{self.count}")
        route = self.pick(self.place(self.piece("holders"), boxes)[1].reads)
        return own, renamed(own, lambda text: re.sub(rf"\b{box}\b", lambda _: route, text))

    def held(self, content: Piece, section: str) -> tuple[str, list[str]]:
        """A read of a new place that holds `content`, and the writes that the body makes to it."""
        own, reached = self.place(self.piece(section), content.values)
        read, outside = self.pick(reached.reads), own.reads[0]
        if section == "sources" and not own.state:
            self.watched_last.append(outside)
        else:
            self.watched += [own.state or outside, fill(content.state, IT=outside)]
        self.changes.append([fill(change, IT=outside) for change in content.between])
        if not (reached.writes and self.takes("write")):
            return read, []
        value = fill(self.pick([*content.values[:2], *list(content.writes) * 3]), IT=read)
        return read, [fill(self.pick(reached.writes), V=value)]

    # Statements

    def with_number(self, statement: str, may_be_tensor: bool = False) -> str:
        """Fills N with a read of a new place. The body may also write to that, before or after."""
        if not re.search(r"\bN\b", statement):
            return statement
        risky = [name for name in self.risks if name in ("holders", "numbers", "sources")]
        section = self.pick(risky or ["holders", "holders", "holders", "numbers"])
        content = SECTIONS["contents"][0]
        if section == "holders" and self.one_in(2):
            content = self.pick([c for c in SECTIONS["contents"] if c.reads or may_be_tensor])
        content = self.add(content)
        read, writes = self.held(content, section)
        if content.body:
            statement = fill(self.pick(content.body), IT=read)
        else:
            number = fill(self.pick(content.reads), IT=read)
            if self.one_in(4) or "formulas" in self.risks:
                number = fill(self.pick(self.add(self.piece("formulas")).reads), N=number)
            statement = fill(statement, N=number if " " not in number else f"({number})")
        is_last = "return" in statement
        return "\n".join(
            [*writes, statement] if is_last or self.one_in(2) else [statement, *writes]
        )

    def statement(self) -> str:
        if "effects" in self.risks:
            statement = self.code("effects")
        elif "uses" in self.risks or self.one_in(2):
            statement = self.code("uses")
        else:
            statement = self.with_number("y = y + N", may_be_tensor=True)
        if "wrappers" in self.risks or self.one_in(4):
            return self.code("wrappers", BODY=statement)
        return statement

    def program(self) -> str:
        body, function = [f"print({MARK!r})"], "step"
        if self.takes("raise"):  # first, since a body that raises makes none of its tensor writes
            body.append(self.with_number("if N % 4 == 2: raise InterruptedError"))
            self.setup.append(ATTEMPT)
            function = "attempt"
        later, self.risks = self.risks, []
        statements = [self.statement() for _ in range(self.pick((0, 0, 1, 1, 2)))]
        self.risks = later
        statements.insert(self.rng.randint(0, len(statements)), self.statement())
        result = SECTIONS["results"][0]
        if "results" in self.risks or (function == "step" and self.one_in(3)):
            result = self.add(self.piece("results"))
        self.watched.append(result.state)
        body += [*statements, self.with_number(self.pick(result.body))]

        source = "\n".join([fill(self.step, BODY="\n".join(body)), *self.setup])
        arguments = sorted(set(re.findall(r"\barg\d+", source)))
        calls = self.calls(function, arguments, result.between if function == "step" else ())
        shared = ", ".join(sorted(set(re.findall(r"\bvar\d+", source))))
        is_local = self.one_in(4)  # if so, the step is a closure
        declaration = shared and f"{'nonlocal' if is_local else 'global'} {shared}"
        source = fill(source, PARAMS=", ".join(["y", *arguments]), SHARED=declaration)
        source = "\n".join(line for line in [*source.splitlines(), *calls] if line.strip())
        return f"def main():\n{textwrap.indent(source, '    ')}\nmain()" if is_local else source

    def calls(self, function: str, arguments: list[str], to_result: Sequence[str]) -> list[str]:
        looks = [f"see({state})" for state in dict.fromkeys(self.watched) if state]
        changes = [options for options in self.changes if options]
        lines = ["warnings.simplefilter('error')"] * self.is_repeatable
        lines.append("x = Tensor([1.0, 2, 3, 4])")
        results = [f"r{number}" for number in range(self.pick(CALLS))]
        for result in results:
            given = ", ".join([self.pick(INPUTS), *arguments])
            lines += [f"{result} = {function}({given})", f"see({result})", *looks]
            if to_result and self.one_in(2):
                lines.append(fill(self.pick(to_result), R=result))
            if changes and result != results[0]:
                lines += [self.pick(self.pick(changes)) for _ in range(self.pick((0, 0, 1, 1, 2)))]
        if self.is_repeatable:
            lines += [f"must_replay({', '.join([function, 'x', *arguments])})", *looks]
        return lines + [f"see({state})" for state in [*results[:3], *self.watched_last]]


def program(rng: random.Random) -> str:
    return Writer(rng).program()
