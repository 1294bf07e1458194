"""A campaign on disk. Every write is whole or absent, so a kill at any moment leaves it sound."""

import contextlib
import fcntl
import json
import re
import shutil
import uuid
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from refonnx.campaigns.fuzz.causes import Cause
from refonnx.campaigns.fuzz.settings import CampaignSettings
from refonnx.campaigns.fuzz.tasks import Files, OwnFault, read_files, write_files
from refonnx.campaigns.results import Finding
from refonnx.campaigns.stored import build
from refonnx.errors import RefOnnxError
from refonnx.values.documents import DocumentFormat
from refonnx.values.saving import new_folder, replacing_file

MOST_UNCONFIRMED = 20
_FORMATS = {
    "campaign.json": DocumentFormat("refonnx-fuzz-campaign", 1),
    "state.json": DocumentFormat("refonnx-fuzz-state", 1),
    "finding.json": DocumentFormat("refonnx-fuzz-finding", 1),
}
_LOCK = "refonnx.lock"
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


@dataclass(slots=True)
class FindingRecord:
    """A finding, and what the campaign knows about it."""

    cause: Cause
    finding: Finding
    number: int  # of the first case that showed it
    files: list[str] = field(default_factory=list)
    seen: int = 1
    diagnosed: int = 1
    shrunk: bool = False
    flaky: bool = False
    common: bool = False  # whether other operators have shown it too
    now: str = ""  # the verdict, if it has stopped failing


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.state = CampaignState()
        self.records: dict[str, FindingRecord] = {}  # by key

    def load(self) -> None:
        if (path := self.path / "state.json").exists():
            self.state = _read(path, CampaignState)
            if any(len(counts) != 3 for counts in self.state.tallies.values()):
                raise RefOnnxError(f"{path}: each of its tallies must be three numbers")
        found = [
            (_read(x, FindingRecord), x.parent)
            for x in self.path.glob("findings/[!.]*/finding.json")
        ]
        for record, place in sorted(found, key=lambda item: (item[0].number, item[0].shrunk)):
            if place == self.place_of(record):  # and is not a user's copy
                self._supersede(record)

    def save_state(self) -> None:
        faults = {key: asdict(fault) for key, fault in self.state.own_faults.items()}
        document = {name: getattr(self.state, name) for name in CampaignState.__slots__}
        _write(self.path / "state.json", document | {"own_faults": faults}, indent=None)

    # Findings

    def place_of(self, record: FindingRecord) -> Path:
        return self.path / "findings" / (record.cause.file_name + "-unshrunk" * (not record.shrunk))

    def files_of(self, record: FindingRecord) -> Files:
        files = read_files(self.place_of(record))
        return {name: files[name] for name in record.files if name in files}

    def add(self, record: FindingRecord, files: Files) -> None:
        """A shrunk finding gets a new folder, and only then does the old one go."""
        record.files = sorted(files)
        with new_folder(self.place_of(record)) as scratch:
            write_files(scratch, files)
            _write(scratch / "finding.json", asdict(record))
        self._supersede(record)

    def update(self, record: FindingRecord) -> None:
        _write(self.place_of(record) / "finding.json", asdict(record))

    def _supersede(self, record: FindingRecord) -> None:
        old, self.records[record.cause.key] = self.records.get(record.cause.key), record
        if old is None:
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
        with new_folder(self._pending(number)) as scratch:
            write_files(scratch, files)

    def pending_files(self, number: int) -> Files:
        return read_files(self._pending(number))

    def drop_pending(self, number: int) -> None:
        scratch = self.path / "pending" / f".{uuid.uuid4().hex}.partial"
        shutil.rmtree(self._pending(number).rename(scratch))

    def set_aside(self, number: int) -> None:
        """The first few failures that could not be confirmed are kept for a person to look at."""
        self.state.unconfirmed += 1
        place = self.path / "unconfirmed" / str(number)
        if self.state.unconfirmed > MOST_UNCONFIRMED or place.exists():
            self.drop_pending(number)
        else:
            place.parent.mkdir(exist_ok=True)
            self._pending(number).rename(place)

    def _pending(self, number: int) -> Path:
        return self.path / "pending" / str(number)


def check_usable(path: Path, settings: CampaignSettings) -> None:
    """Raises unless the folder is new, empty, or a campaign with these settings."""
    if (path / "campaign.json").exists():
        before, now = _flat(_read(path / "campaign.json", CampaignSettings)), _flat(settings)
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
    for pattern in (".*", "pending/.*", "findings/.*", "findings/*/.*"):
        for scratch in [x for x in path.glob(pattern) if _SCRATCH.fullmatch(x.name)]:
            if scratch.is_dir():
                shutil.rmtree(scratch)
            else:
                scratch.unlink()


def _flat(settings: CampaignSettings) -> dict[str, Any]:
    stored = json.loads(json.dumps(asdict(settings)))
    groups = stored.pop("scope") | stored.pop("tolerances")
    return stored | groups


def _shown(setting: Any) -> str:
    if isinstance(setting, list):
        return ",".join(map(str, setting))
    return "left out" if setting is None else str(setting)


def _read(path: Path, kind: Any) -> Any:
    return build(kind, _FORMATS[path.name].read(path), str(path))


def _write(path: Path, document: dict[str, Any], indent: int | None = 2) -> None:
    stamped = _FORMATS[path.name].stamp(document)
    with replacing_file(path) as scratch:
        scratch.write_text(json.dumps(stamped, indent=indent) + "\n", encoding="ascii")
