"""Seeded input for the example jobs, and models of what each must write."""

import json
import random
import time
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterator

Record = tuple[int, str]
"""A partition of the input, and a value."""


class Workload(ABC):
    job: str
    input: str
    outputs: tuple[str, ...]

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)

    @abstractmethod
    def more(self) -> Iterator[Record]:
        """A little more input."""

    def closing(self) -> Iterator[Record]:
        """The input after which the job holds nothing back."""
        return iter(())

    @abstractmethod
    def see(self, topic: str, key: str, value: str) -> None:
        """Takes a committed output, and fails if it is wrong whatever may follow."""

    @abstractmethod
    def missing(self) -> int:
        """How much output has still to come."""


class InOrder:
    """For each key, the values that must come, each once and in their order."""

    def __init__(self) -> None:
        self._expected: defaultdict[object, list[object]] = defaultdict(list)
        self._seen: Counter[object] = Counter()

    def expect(self, key: object, value: object) -> None:
        self._expected[key].append(value)

    def see(self, key: object, value: object) -> None:
        place = self._seen[key]
        if (expected := self._expected[key][place : place + 1]) != [value]:
            raise AssertionError(f"output {place} of {key} is {value}; expected {expected}")
        self._seen[key] += 1

    def missing(self) -> int:
        return sum(map(len, self._expected.values())) - self._seen.total()


class Payments(Workload):
    job, input, outputs = "payments", "transfers", ("ledger", "rejected", "payments-dead-letters")

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self._outputs = InOrder()
        self._balances: Counter[tuple[str, str]] = Counter()
        self._ids: set[tuple[str, str]] = set()
        self._sent = 0

    def more(self) -> Iterator[Record]:
        for _ in range(10):
            self._sent += 1
            number = self.random.randrange(24)
            partition, book = number % 4, f"book-{number}"
            if self.random.random() < 0.01:
                garbage = f"{partition} unreadable {self._sent}"
                self._outputs.expect(("payments-dead-letters", str(partition)), garbage)
                yield partition, garbage
                continue
            is_old = self.random.random() < 0.3
            name = f"t{self.random.randint(1, self._sent) if is_old else self._sent}"
            payer, payee = self.random.choices(["bank", "ann", "bob", "cy", "di"], k=2)
            cents = self.random.randint(0, 100)
            self._apply(name, book, payer, payee, cents)
            transfer = {"id": name, "book": book, "from": payer, "to": payee, "cents": cents}
            yield partition, json.dumps(transfer)

    def _apply(self, name: str, book: str, payer: str, payee: str, cents: int) -> None:
        about = {"id": name, "book": book}
        if (book, name) in self._ids:
            self._outputs.expect(("rejected", book), about | {"reason": "duplicate"})
        elif cents <= 0 or payer == payee:
            self._outputs.expect(("rejected", book), about | {"reason": "invalid"})
        elif payer != "bank" and self._balances[book, payer] < cents:
            self._outputs.expect(("rejected", book), about | {"reason": "insufficient_funds"})
        else:
            for account, delta in [(payer, -cents), (payee, cents)]:
                self._balances[book, account] += delta
                balance = self._balances[book, account]
                entry = {**about, "account": account, "delta": delta, "balance": balance}
                self._outputs.expect(("ledger", book), entry)
        self._ids.add((book, name))

    def see(self, topic: str, key: str, value: str) -> None:
        if topic == "payments-dead-letters":
            self._outputs.see((topic, value.split()[0]), value)
        else:
            entry = json.loads(value)
            self._outputs.see((topic, entry["book"]), entry)

    def missing(self) -> int:
        return self._outputs.missing()


class WordCount(Workload):
    job, input, outputs = "word-count", "lines", ("word-counts",)

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self._expected: Counter[str] = Counter()
        self._seen: Counter[str] = Counter()

    def more(self) -> Iterator[Record]:
        for partition in range(4):
            words = [f"w{self.random.randrange(300)}" for _ in range(5)]
            self._expected.update(words)
            yield partition, " ".join(words)

    def see(self, topic: str, key: str, value: str) -> None:
        last, most = self._seen[key], self._expected[key]
        if not last < int(value) <= most:
            raise AssertionError(f"the count of {key} went from {last} to {value}, of {most}")
        self._seen[key] = int(value)

    def missing(self) -> int:
        return self._expected.total() - self._seen.total()


class Sessions(Workload):
    job, input, outputs = "sessions", "clicks", ("sessions", "late-clicks")
    GAP_MS, LATENESS_MS = 30_000, 5_000

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self._outputs = InOrder()
        self._newest = int(time.time() - 3 * 24 * 3600) * 1000
        self._has_begun = False
        self._open: defaultdict[str, list[int]] = defaultdict(list)

    def more(self) -> Iterator[Record]:
        for _ in range(8):
            user = f"user-{self.random.randrange(40)}"
            yield self._click(user, self._newest + self.random.randint(-6_000, 3_000))

    def closing(self) -> Iterator[Record]:
        yield self._click("clock", self._newest + 2 * self.GAP_MS)

    def _click(self, user: str, at: int) -> Record:
        click = {"user": user, "at": at}
        if self._has_begun and at < self._newest - self.LATENESS_MS:
            self._outputs.expect("late-clicks", click)
        else:
            self._open[user] = sorted([*self._open[user], at])
            self._newest = max(self._newest, at) if self._has_begun else at
            self._has_begun = True
            self._close_sessions()
        return 0, json.dumps(click)

    def _close_sessions(self) -> None:
        for user, times in self._open.items():
            while times:
                count = 1
                while count < len(times) and times[count] - times[count - 1] <= self.GAP_MS:
                    count += 1
                if times[count - 1] + self.GAP_MS >= self._newest - self.LATENESS_MS:
                    break
                end = times[count - 1]
                session = {"user": user, "start": times[0], "end": end, "clicks": count}
                self._outputs.expect(("sessions", user), session)
                del times[:count]

    def see(self, topic: str, key: str, value: str) -> None:
        output = json.loads(value)
        self._outputs.see(topic if topic == "late-clicks" else (topic, output["user"]), output)

    def missing(self) -> int:
        return self._outputs.missing()
