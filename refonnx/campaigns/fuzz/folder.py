"""A campaign on disk. Every write is whole or absent, so a kill at any moment leaves it sound."""

import contextlib
import fcntl
import hashlib
import itertools
import json
import re
import shutil
import uuid
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from refonnx.campaigns.fuzz.causes import Cause
from refonnx.campaigns.fuzz.packing import Files, read_files, write_files
from refonnx.campaigns.fuzz.settings import CampaignSettings
from refonnx.campaigns.fuzz.tasks import OwnFault
from refonnx.campaigns.results import Finding
from refonnx.campaigns.stored import build
from refonnx.campaigns.stored_report import StoredReport
from refonnx.differential.comparison import FAULTS, Verdict
from refonnx.errors import RefOnnxError
from refonnx.strategies.options import DEFAULT_NODES
from refonnx.values.documents import DocumentFormat
from refonnx.values.saving import new_folder, replacing_file

MOST_UNCONFIRMED = 20
_FORMATS = {
    "campaign.json": DocumentFormat("refonnx-fuzz-campaign", 1),
    "state.json": DocumentFormat("refonnx-fuzz-state", 1),
    "finding.json": DocumentFormat("refonnx-fuzz-finding", 1),
}
_SHELVES = ("findings", "repeats")
_LOCK = "refonnx.lock"
_FINDING = re.compile(r"[A-Za-z0-9-]*-[0-9a-f]{10}(-unshrunk)?")
_SCRATCH = re.compile(r"\.[0-9a-f]{32}\.partial")


@dataclass(slots=True)
class CampaignState:
    next_number: int = 0  # No case from here on has been handed out.
    cases: int = 0
    seconds: float = 0.0
    unconfirmed: int = 0
    lost_tasks: int = 0
    versions: dict[str, str] = field(default_factory=dict)
    totals: dict[str, int] = field(default_factory=dict)  # by verdict
    counts: dict[str, dict[str, int]] = field(default_factory=dict)  # by operator and verdict
    own_faults: dict[str, OwnFault] = field(default_factory=dict)
    tallies: dict[str, list[int]] = field(default_factory=dict)
    rechecks: list[str] = field(default_factory=list)  # findings that are due to be run again
    judged: int | None = None  # passes and failures on these versions, if they were counted

    def __post_init__(self) -> None:
        if any(len(counts) != 3 for counts in self.tallies.values()):
            raise ValueError("has a tally that is not three numbers")
        rows = [*self.tallies.values(), *(x.values() for x in (self.totals, *self.counts.values()))]
        counts = [self.next_number, self.cases, self.seconds, *(n for row in rows for n in row)]
        if not all(0 <= count < 2**63 for count in counts):
            raise ValueError("has a count that is out of range")
        if any(failed > taken for taken, failed, _ in self.tallies.values()):
            raise ValueError("has a tally with more failures than cases")


@dataclass(slots=True)
class FindingRecord:
    """A finding, and what the campaign knows about it."""

    cause: Cause
    finding: Finding
    number: int  # of the first case that showed it
    files: list[str] = field(default_factory=list)
    seen: int = 1
    diagnosed: int = 1
    suspects: list[str] = field(default_factory=list)  # attributes and forms of the diagnosed cases
    shrunk: bool = False
    flaky: bool = False
    common: bool = False  # whether other operators have shown it too
    repeat: bool = False  # whether it seemed to be an earlier finding's bug when it was found
    now: str = ""  # the verdict, if it is no longer that of its cause

    def __post_init__(self) -> None:
        if min(self.number, self.seen, self.diagnosed) < 0:
            raise ValueError("has a negative count")
        if self.cause.verdict not in FAULTS or self.finding.verdict != self.cause.verdict:
            raise ValueError("has a verdict that is no failure, or two that differ")
        if self.now and (self.now == self.cause.verdict or self.now not in set(Verdict)):
            raise ValueError(f'has {self.now!r} for "now", which must be another verdict or ""')


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.state = CampaignState()
        self.records: dict[str, FindingRecord] = {}  # by key
        self.damaged: list[str] = []  # what this run has moved to damaged/

    def load(self) -> None:
        if (path := self.path / "state.json").exists():
            self.state = _read(path, CampaignState)
        places = sorted(x for shelf in _SHELVES for x in self.path.glob(f"{shelf}/[!.]*"))
        paths = (place / "finding.json" for place in places)
        found = [(_read_record(path), path.parent) for path in paths if path.exists()]
        for record, place in sorted(found, key=lambda item: (item[0].number, item[0].shrunk)):
            if place == self.place_of(record):  # and is not a user's copy
                self._supersede(record)
        numbers = [*self.pending(), *(record.number for record in self.records.values())]
        self.state.next_number = max([self.state.next_number, *(n + 1 for n in numbers)])
        ours = {self.place_of(record) for record in self.records.values()}
        for place in sorted(set(places) - ours):
            if _FINDING.fullmatch(place.name) and place.is_dir():
                self._recover(place)

    def _recover(self, place: Path) -> None:
        """A reproducer that has lost its record is still a failure, until it is run again."""
        files = read_files(place)
        if "model.onnx" in files:
            ours = {k: x for k, x in files.items() if k != "finding.json" and k.count("/") < 2}
            self.add_next_pending(ours)
            self._move_aside(place)
        elif not files:  # A kill came just before it was removed.
            shutil.rmtree(place)

    def _move_aside(self, place: Path) -> None:
        (self.path / "damaged").mkdir(exist_ok=True)
        names = (f"{place.name}{f'.{n}' * bool(n)}" for n in itertools.count())
        name = next(name for name in names if not (self.path / "damaged" / name).exists())
        place.rename(self.path / "damaged" / name)
        self.damaged.append(name)

    def save_state(self) -> None:
        faults = {key: asdict(fault) for key, fault in self.state.own_faults.items()}
        document = {name: getattr(self.state, name) for name in CampaignState.__slots__}
        _write(self.path / "state.json", document | {"own_faults": faults}, indent=None)

    # Findings

    def place_of(self, record: FindingRecord) -> Path:
        name = record.cause.file_name + "-unshrunk" * (not record.shrunk)
        return self.path / _SHELVES[record.repeat] / name

    def files_of(self, record: FindingRecord) -> Files:
        files = read_files(self.place_of(record))
        return {name: files[name] for name in record.files if name in files}

    def add(self, record: FindingRecord, files: Files) -> None:
        """A shrunk finding gets a new folder, and only then does the old one go."""
        record.files = sorted(files)
        if self.place_of(record).exists():
            self._move_aside(self.place_of(record))
        with new_folder(self.place_of(record)) as scratch:
            write_files(scratch, files)
            _write(scratch / "finding.json", asdict(record))
        self._supersede(record)

    def update(self, record: FindingRecord) -> None:
        _write(self.place_of(record) / "finding.json", asdict(record))

    def _supersede(self, record: FindingRecord) -> None:
        old, self.records[record.cause.key] = self.records.get(record.cause.key), record
        if old is None or old.shrunk == record.shrunk:
            return
        # File by file, so that whatever a user has put there stays.
        place = self.place_of(old)
        ours = {*old.files, "finding.json"}.intersection(read_files(place))
        for name in sorted(ours, key=lambda name: name == "finding.json"):
            (place / name).unlink()
        for folder in (*place.iterdir(), place):
            with contextlib.suppress(OSError):
                folder.rmdir()

    # Failures that are not yet diagnosed

    def pending(self) -> list[int]:
        names = (path.name for path in self.path.glob("pending/*"))
        return sorted(int(name) for name in names if re.fullmatch(r"0|[1-9][0-9]*", name))

    def add_pending(self, number: int, files: Files) -> None:
        with new_folder(self.pending_place(number)) as scratch:
            write_files(scratch, files)

    def add_next_pending(self, files: Files) -> int:
        """For a failure that no new case gave. Returns the number that it takes."""
        number = self.state.next_number
        self.state.next_number += 1
        self.add_pending(number, files)
        return number

    def pending_files(self, number: int) -> Files:
        return read_files(self.pending_place(number))

    def drop_pending(self, number: int) -> None:
        scratch = self.path / "pending" / f".{uuid.uuid4().hex}.partial"
        shutil.rmtree(self.pending_place(number).rename(scratch))

    def set_aside(self, number: int) -> None:
        """The first few failures that could not be confirmed are kept for a person to look at."""
        self.state.unconfirmed += 1
        place = self.path / "unconfirmed" / str(number)
        if self.state.unconfirmed > MOST_UNCONFIRMED or place.exists():
            self.drop_pending(number)
        else:
            place.parent.mkdir(exist_ok=True)
            self.pending_place(number).rename(place)

    def pending_place(self, number: int) -> Path:
        return self.path / "pending" / str(number)


def check_usable(path: Path, settings: CampaignSettings) -> None:
    """Raises unless the folder is new, empty, or a campaign with these settings."""
    if (path / "campaign.json").exists():
        before, now = _flat(_read(path / "campaign.json", CampaignSettings)), _flat(settings)
        if (before["max_nodes"], now["max_nodes"]) == (DEFAULT_NODES, None):
            before["max_nodes"] = None  # Earlier releases stored the default as a number.
        changes = [
            f"--{name.replace('_', '-')} was {_shown(before.get(name))}, "
            f"not {_shown(now.get(name))}"
            for name in before | now
            if before.get(name) != now.get(name)
        ]
        if changes:
            raise RefOnnxError(
                f"{path} holds a campaign with other settings: {'; '.join(changes)}\n"
                "Give the same settings to resume it, or another --out."
            )
    elif path.exists() and not (path.is_dir() and all(map(_is_litter, path.iterdir()))):
        raise RefOnnxError(f"{path} is neither a campaign's folder nor empty: give another --out")


@contextlib.contextmanager
def open_folder(path: Path, settings: CampaignSettings) -> Iterator[Folder]:
    """The system frees the lock when its process ends, however it ends."""
    check_usable(path, settings)
    path.mkdir(parents=True, exist_ok=True)
    with open(path / _LOCK, "ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RefOnnxError(f"{path} is in use by a campaign that is still running") from None
        check_usable(path, settings)
        if not (path / "campaign.json").exists():
            _write(path / "campaign.json", asdict(settings))
        _sweep(path)
        folder = Folder(path)
        folder.load()
        yield folder


def _is_litter(path: Path) -> bool:
    """What a campaign leaves if it is killed before its first write."""
    return path.name == _LOCK or bool(_SCRATCH.fullmatch(path.name))


def _sweep(path: Path) -> None:
    for pattern in (".*", "pending/.*", *(f"{x}/{y}.*" for x in _SHELVES for y in ("", "*/"))):
        for scratch in [x for x in path.glob(pattern) if _SCRATCH.fullmatch(x.name)]:
            if scratch.is_dir():
                shutil.rmtree(scratch)
            else:
                scratch.unlink()


def _flat(settings: CampaignSettings) -> dict[str, Any]:
    stored = json.loads(json.dumps(asdict(settings)))
    groups = stored.pop("scope") | stored.pop("tolerances")
    if regions := groups.pop("regions"):
        digest = hashlib.sha256(json.dumps(regions).encode()).hexdigest()[:8]
        groups["from"] = f"{len(regions)} regions ({digest})"
    return stored | groups


def _shown(setting: Any) -> str:
    if isinstance(setting, list):
        return ",".join(map(str, setting))
    return "left out" if setting is None else str(setting)


def _read(path: Path, kind: Any) -> Any:
    return build(kind, _FORMATS[path.name].read(path), str(path))


def _read_record(path: Path) -> FindingRecord:
    try:
        record = _read(path, FindingRecord)
        build(StoredReport, record.finding.report, f"{path}.finding.report")
    except RefOnnxError as error:
        advice = "If it is damaged, remove that file: its reproducer is then judged anew."
        raise RefOnnxError(f"{error}\n{advice}") from error
    return record


def _write(path: Path, document: dict[str, Any], indent: int | None = 2) -> None:
    stamped = _FORMATS[path.name].stamp(document)
    with replacing_file(path) as scratch:
        scratch.write_text(json.dumps(stamped, indent=indent) + "\n", encoding="ascii")
