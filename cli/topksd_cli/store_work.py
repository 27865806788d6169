"""What the `store` commands do. It is imported only once one of them runs."""

import contextlib
import dataclasses
import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from lc_topksd.errors import InputError
from lc_topksd.files.columns import Wanted, folded
from lc_topksd.files.reading import ExampleFile, read_file
from lc_topksd.files.respelling import Action, as_stored, read_for_store
from lc_topksd.progress import Progress, silent
from lc_topksd.selectors.base import ExampleSelector
from lc_topksd.selectors.explanation import Explanation
from lc_topksd.store.editor import Editor
from lc_topksd.store.edits import Report, Scope
from lc_topksd.store.format import FORMAT_VERSION
from lc_topksd.store.location import Location, arguments_for
from lc_topksd.store.store import Store


class StoreWork:
    """The store in a directory or at a URL."""

    def __init__(self, where: str, collection: str, filters: Sequence[str] | None = None) -> None:
        if any("=" not in each for each in filters or ()):
            raise InputError("Write each filter as --where FIELD=VALUE.")
        pairs = (each.partition("=") for each in filters or ())
        # A filter matches its text, and the number or boolean that it spells.
        self._where = {name: list(dict.fromkeys([value, _number(value)])) for name, _, value in pairs}
        self._place: dict[str, Any] = arguments_for(where) | {"collection_name": collection}
        self.store = Store(Location.of(**self._place))

    def build(
        self,
        file: str,
        wanted: Wanted,
        settings: dict[str, Any],
        progress: Progress,
    ) -> dict[str, Any]:
        """Create the store, or take in what has changed in its file."""
        if self.store.exists():
            read = self._read(file, wanted, "build")
        else:
            read = read_file(file, wanted)
            answer_key = "output_key" if wanted.output else "label_key"
            settings |= {"input_keys": read.text_keys, answer_key: read.label_key}
        examples, notes = read.examples, read.notes
        spelled = {folded(key): key for example in examples for key in example}

        def column(name: str) -> str:
            # An existing store may spell the column otherwise than the file does.
            return spelled.get(folded(name)) or read.field(name)

        settings |= {
            "id_key": settings["id_key"] and column(settings["id_key"]),
            "where_keys": list(map(column, settings["where_keys"] or ())) or None,
            "lam": settings["lam"] and _number(settings["lam"]),
        }
        selector = ExampleSelector.from_examples(examples, progress=progress, **settings, **self._place)
        answer, key = (
            ("output", selector.output_key) if selector.output_key else ("label", selector.label_key)
        )
        notes.append(f"The text is in {selector.input_keys}, and the {answer} in {key!r}.")
        return _outcome(selector.build_report, len(selector), notes)

    def apply(
        self,
        file: str,
        wanted: Wanted,
        only_these: bool,
        progress: Progress = silent,
    ) -> dict[str, Any]:
        """Add a file's rows. With `only_these`, then remove all others."""
        editor = Editor(self.store, self._where)
        read = self._read(file, wanted, "sync" if only_these else "add")
        (editor.sync if only_these else editor.add)(read.examples, progress)
        self.store.publish(closing=not only_these)
        return _outcome(editor.report, self.store.count(), read.notes)

    def delete(self, ids: Sequence[str]) -> dict[str, Any]:
        """Remove examples."""
        editor = Editor(self.store, self._where)
        editor.delete(ids)
        self.store.publish(closing=True)
        return _outcome(editor.report, self.store.count(), [])

    def explain(self, texts: Sequence[str], k: int | None, method: str | None) -> Explanation:
        """Select for one query."""
        header = self.store.latest().header
        if len(texts) != len(header.schema.input_keys):
            raise InputError(f"Give one quoted text for each of {list(header.schema.input_keys)}.")
        if missing := [key for key in header.where_keys if key not in self._where]:
            raise InputError(
                f"This store keeps examples apart by {missing[0]!r}. "
                f"Say whose to use with --where {missing[0]}=VALUE."
            )
        selector = ExampleSelector.load(method=method, k=k, where=self._where, where_keys=[], **self._place)
        return selector.explain(dict(zip(header.schema.input_keys, texts, strict=True)))

    def info(self) -> dict[str, Any]:
        """The store's settings and labels."""
        head, sizes = self.store.latest(), Counter(entry.label for entry in self.store.entries())
        header = head.header
        labels = sizes.most_common() if header.schema.label_key else []
        return {
            "examples": sizes.total(),
            "format": 1 if self.store.location.is_old else FORMAT_VERSION,
            "embedder": header.embedder_description,
            "dimensions": header.dimensions,
            "method": header.method and header.method["name"],
            "k": header.k,
            "lam": header.lam,
            **dataclasses.asdict(header.schema) | {"input_keys": list(header.schema.input_keys)},
            "where_keys": header.where_keys,
            "index_is_current": self.store.index.is_current(head),
            "labels": [{"label": json.loads(label), "examples": size} for label, size in labels],
        }

    def _read(self, file: str, wanted: Wanted, action: Action) -> ExampleFile:
        header, scope = self.store.latest().header, Scope(self._where)
        stored = [entry for entry in self.store.entries() if not scope.where or scope.holds(entry.example)]
        read = read_for_store(file, wanted, header.schema, header.where_keys, stored)
        Scope({}, header.where_keys).check(read.examples)  # Before a row can take a stored one's tenant.
        return read if header.schema.id_key else as_stored(read, header.schema, stored, action)


def _outcome(report: Report, examples: int, notes: Sequence[str]) -> dict[str, Any]:
    counts = {name: len(ids) for name, ids in vars(report).items()}
    return counts | {"examples": examples, "ids": vars(report), "notes": notes}


def _number(text: str) -> Any:
    """The number or boolean that a text spells, or else the text."""
    with contextlib.suppress(ValueError):
        return json.loads(text) if text in ("true", "false") or text.isdigit() else float(text)
    return text
