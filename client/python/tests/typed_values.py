"""Annotated results that JSON alone would change. Run as a program, it replays them in a new process."""

import collections
import enum
import functools
import ipaddress
import sys
import threading
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import InitVar, dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, NotRequired, TypeVar
from zoneinfo import ZoneInfo

import pydantic
from pydantic import BaseModel, Field, PrivateAttr
from pydantic.alias_generators import to_camel
from typing_extensions import TypeAliasType, TypedDict

import stepkeep

T = TypeVar("T")


class Approved(BaseModel):
    ref: str


class Declined(BaseModel):
    ref: str


class Fraud(Declined):
    pass


class Stolen(Fraud):
    since: date


class Price(BaseModel):
    cents: int = Field(le=1000)

    @pydantic.field_validator("cents")
    @classmethod
    def from_dollars(cls, dollars):
        return dollars * 100


@dataclass(frozen=True, slots=True)
class Fee:
    cents: int

    def __post_init__(self):
        object.__setattr__(self, "cents", self.cents * 100)


@dataclass
class Taxed:
    net: int
    rate: InitVar[int]
    gross: int = field(init=False)

    def __post_init__(self, rate):
        self.gross = self.net + rate
        self.note = f"at {rate}"

    @functools.cached_property
    def lock(self):
        return threading.Lock()


@pydantic.dataclasses.dataclass
class Tip:
    cents: Annotated[int, pydantic.AfterValidator(lambda dollars: dollars * 100)] = Field(alias="dollars")


class Patch(BaseModel, extra="allow", alias_generator=to_camel):
    full_name: str | None = None
    home_phone: str | None = None
    internal: int = Field(0, exclude=True)
    _seen: int = 0
    _price: Price | None = None
    _lock: Any = PrivateAttr(default_factory=threading.Lock)

    @pydantic.computed_field
    @property
    def named(self) -> bool:
        return self.full_name is not None


def patch():
    made = Patch(homePhone=None, internal=7, until=date(2027, 1, 1))
    made._seen, made._price = 3, Price(cents=2)
    return made


class Aliased(BaseModel):
    a: int = Field(validation_alias="in", serialization_alias="b")
    b: int = Field(serialization_alias="a")


class Color(enum.Enum):
    RED = (1, 2)
    BLUE = "blue"


class Size(enum.StrEnum):
    BIG = "big"


class Mode(enum.Flag):
    READ = 1
    WRITE = 2


class Stored(BaseModel, use_enum_values=True):
    size: Size


class File(BaseModel):
    text: bytes
    data: bytes = b""


class Stamped(BaseModel):
    at: datetime
    amount: Decimal

    @pydantic.field_serializer("at", "amount")
    def roughly(self, value):
        return str(value)[:4]


class Flat(BaseModel):
    x: int

    @pydantic.model_serializer
    def as_text(self):
        return "flat"


class Page(BaseModel, Generic[T]):
    items: list[T]


@dataclass
class Box(Generic[T]):
    item: T


@dataclass
class LabelledBox(Box[T]):
    label: str = ""


class Reply(TypedDict):
    verdict: Approved | Declined
    price: NotRequired[Price]


class Renamed(TypedDict):
    price: Annotated[Price, Field(alias="Price")]


class LongReply(Reply):
    at: date


class Pair(NamedTuple):
    left: Approved | Declined
    right: int = 0


class Verdicts(pydantic.RootModel[list[Approved | Declined]]):
    pass


@dataclass
class Node:
    verdict: "Approved | Declined"
    children: "list[Node]"


class Link(BaseModel):
    url: pydantic.HttpUrl
    price: Price


class Money:
    def __init__(self, cents):
        self.cents = cents


class Wallet(BaseModel, arbitrary_types_allowed=True):
    money: Money

    @pydantic.field_validator("money", mode="before")
    @classmethod
    def from_cents(cls, value):
        return value if isinstance(value, Money) else Money(value)

    @pydantic.field_serializer("money")
    def to_cents(self, money):
        return money.cents


class Sku(str):
    def __new__(cls, number):
        return super().__new__(cls, f"sku-{number}")


Tree = TypeAliasType("Tree", "Approved | Declined | list[Tree]")
UserId = NewType("UserId", uuid.UUID)
NO, PARIS = Declined(ref="no"), ZoneInfo("Europe/Paris")
STOLEN = Stolen(ref="s", since=date(2026, 1, 2))

CASES = {
    "union": (Approved | Declined, NO),
    "subclass": (Declined, Fraud(ref="f")),
    "subclass with fields": (dict[str, list[Approved | Declined | None]], {"a": [NO, None, STOLEN]}),
    "any model": (BaseModel, STOLEN),
    "union of lists": (list[Approved] | list[Declined], [NO]),
    "dict or model": (Approved | dict[str, str], {"ref": "x"}),
    "validator": (Price, Price(cents=500)),
    "annotated validator": (Annotated[int, pydantic.AfterValidator(lambda n: n * 100)], 5),
    "post init": (list[Fee], [Fee(5), Fee(6)]),
    "init var": (Taxed, Taxed(100, 20)),
    "pydantic dataclass": (Tip, Tip(dollars=5)),
    "unset, extra, excluded and private": (Patch, patch()),
    "aliases": (Aliased, Aliased(**{"in": 1, "b": 2})),
    "constructed": (Price, Price.model_construct(cents=None)),
    "constructed without a field": (Stolen, Stolen.model_construct(ref="s")),
    "enums": (list[Color | Size | Mode | str], [Color.RED, Size.BIG, "big", Mode.READ | Mode.WRITE]),
    "enum for its base": (str, Size.BIG),
    "enum literal": (Literal[Size.BIG], Size.BIG),
    "enum values": (Stored, Stored(size=Size.BIG)),
    "bytes": (File, File(text="é".encode())),
    "bytes that are not UTF-8": (list[File], [File(text=b"abcd", data=b"\xff\xfe\xfb")]),
    "bytes or text": (list[str | bytes], ["YQ==", b"a"]),
    "half a surrogate pair": (list[str], ["\udcff"]),
    "lossy serializers": (Stamped, Stamped(at=datetime(2026, 5, 6, tzinfo=UTC), amount=Decimal("10.250"))),
    "model serializer": (Flat, Flat(x=3)),
    "generic model": (Page[Approved | Declined], Page[Approved | Declined](items=[NO, STOLEN])),
    "generic model without arguments": (Page[Price], Page(items=[Price(cents=1)])),
    "generic dataclass": (Box[Declined], LabelledBox[Declined](STOLEN, "x")),
    "typed dict": (Reply, {"verdict": STOLEN, "price": Price(cents=1)}),
    "typed dict subclass": (list[Reply], [LongReply(verdict=NO, at=date(2026, 1, 1))]),
    "typed dict with an alias": (Renamed, {"price": Price(cents=1)}),
    "checked time": (list[pydantic.FutureDatetime], [datetime(2020, 1, 1, tzinfo=PARIS)]),
    "named tuple": (Pair, Pair(STOLEN, 1)),
    "root model": (Verdicts, Verdicts([NO])),
    "recursive class": (Node, Node(NO, [Node(STOLEN, [])])),
    "recursive alias": (Tree, [[NO], [[STOLEN]]]),
    "URL": (Link, Link(url="https://example.com/a", price=Price(cents=1))),
    "arbitrary class": (Wallet, Wallet(money=5)),
    "subclass of str": (list[str], [Sku(1), "a"]),
    "sequence": (Sequence[Declined], (NO, STOLEN)),
    "iterable": (Iterable[Price], [Price(cents=1)]),
    "tuple": (tuple[Price, Approved | Declined], (Price(cents=1), NO)),
    "sets": (list[set[int] | frozenset[Fee] | list[int]], [{1, 2}, frozenset({Fee(1)}), [1]]),
    "keys": (dict[int | str | Size | date | tuple[int, int], int], {1: 1, "2": 2, Size.BIG: 3, date.min: 4, (1, 2): 5}),
    "mappings": (
        list[Mapping[str, Any]],
        [collections.OrderedDict(a=1), collections.Counter("aab"), collections.defaultdict(list, a=[1])],
    ),
    "deque": (collections.deque[int], collections.deque([1], maxlen=3)),
    "numbers": (list[float | Decimal | str], [1, 1.0, -0.0, Decimal("1.10"), "1.10"]),
    "bool for an int": (list[int], [True, 1]),
    "new type": (UserId | str, uuid.UUID(int=5)),
    "times": (
        list[datetime | date | time | timedelta | str],
        [
            *(datetime(2026, 10, 25, 2, 30, tzinfo=PARIS, fold=1), datetime(1890, 1, 1, tzinfo=PARIS)),
            *(datetime(2026, 1, 1), date(2026, 1, 1), time(1, 2, 3, 4), timedelta(days=-400, microseconds=1)),
            "2026-01-01",
        ],
    ),
    "standard types under Any": (
        dict[str, Any],
        {
            "a": (1, {2}),
            "b": b"\xff",
            "c": Path("/a"),
            "d": Fraction(1, 3),
            "e": ipaddress.ip_address("::1"),
            "f": {1: 2},
        },
    ),
    "a class under Any that is named elsewhere": (tuple[Declined, Any], (NO, STOLEN)),
}


def picture(value):
    """Shows all that a program could tell of a value, apart from the SDK's own idea of equality."""
    cls = type(value)
    if isinstance(value, BaseModel):
        return cls.__name__, picture(value.__dict__), sorted(value.model_fields_set), *hidden(value)
    if isinstance(value, dict):
        return cls.__name__, [(picture(key), picture(part)) for key, part in value.items() if key != "__orig_class__"]
    if isinstance(value, list | tuple):
        return cls.__name__, [picture(item) for item in value]
    if hasattr(value, "__dict__") and not isinstance(value, enum.Enum | str | pydantic.AnyUrl):
        return cls.__name__, picture(vars(value))
    return cls.__name__, "" if cls is type(threading.Lock()) else repr(value)


def hidden(model):
    return picture(model.__pydantic_extra__), picture(model.__pydantic_private__)


def differences(body):
    """Is a workflow that runs a step for each case, and returns the names of those that came back changed."""
    results = {name: stepkeep.run(name, body, name, result_type=kind) for name, (kind, _) in CASES.items()}
    return [name for name, (_, value) in CASES.items() if picture(results[name]) != picture(value)]


if __name__ == "__main__":
    with stepkeep.Client(sys.argv[1]) as client:
        print(client.execute(sys.argv[2], lambda: differences(sys.exit)))
