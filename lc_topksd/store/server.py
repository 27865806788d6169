"""A Chroma server: requests that end in time, and a shelf in one of its collections."""

import base64
import contextlib
import os
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lc_topksd.errors import StoreError, TopKSDError, UnavailableError
from lc_topksd.store.format import new_token
from lc_topksd.store.shelf import WAIT_SECONDS, Shelf
from lc_topksd.threads import in_background

MARKER = "topksd"
"""The key in a collection's metadata that says what lc-topksd keeps there."""

# These keep within Chroma Cloud's quotas: 300 rows a request, and 32 values of 4,096 bytes a row.
REQUEST_ROWS = 300
_VALUE_BYTES = 4096
_VALUES_PER_ROW = 27
_FULL_ROWS_PER_REQUEST = 64


class RefusedError(UnavailableError):
    """The server answered a request with an error."""


def batches[T](items: Sequence[T], size: int = REQUEST_ROWS) -> Iterator[Sequence[T]]:
    """Cut a sequence into pieces."""
    return (items[start : start + size] for start in range(0, len(items), size))


def existing_collection(client: Any, name: str) -> Any:
    """The collection of that name, or None."""
    from chromadb.errors import NotFoundError

    try:
        return client.get_collection(name, embedding_function=None)
    except NotFoundError:
        return None


def foreign(collection: Any, location: str) -> StoreError:
    """The error for a collection that is someone else's."""
    if (collection.metadata or {}).get(MARKER) == "index":
        return StoreError(
            f"The collection {collection.name!r} in {location} is only the index of a store in a directory. "
            "Open that with persist_directory=, or move it to the server with `topksd-eval store copy`."
        )
    return StoreError(
        f"The collection {collection.name!r} in {location} was not made by lc-topksd, and is left as it "
        "is. Choose another collection_name. To copy its examples, see docs/migrating.md."
    )


def server_name(address: str) -> str:
    """A server's name for messages, without a password that its URL may hold."""
    return f"the Chroma server at {re.sub(r'[^/]*@', '', address)}"


class TimeLimited:
    """A Chroma client or collection whose calls end in time. Chroma's own client waits for ever."""

    def __init__(self, plain: Any) -> None:
        self.plain = plain

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.plain, name)

        def call(*arguments: Any, **options: Any) -> Any:
            result = in_background(lambda: member(*arguments, **options)).result(WAIT_SECONDS)
            return TimeLimited(result) if hasattr(result, "upsert") else result

        return call if callable(member) else member


class Server:
    """A client of a Chroma server. It connects again after a fork or a pickle."""

    def __init__(self, client: Any) -> None:
        settings = client.get_settings()
        self._address = settings, client.tenant, client.database
        self._clients = {os.getpid(): TimeLimited(client)}
        host = settings.chroma_server_host
        self.location = server_name(host if "/" in host else f"{host}:{settings.chroma_server_http_port}")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_clients": {}}

    @contextlib.contextmanager
    def client(self) -> Iterator[Any]:
        """The client. Whatever fails inside becomes a `StoreError` that says where."""
        with talking_to(self.location):
            if os.getpid() not in self._clients:
                import chromadb

                self._clients[os.getpid()] = TimeLimited(TimeLimited(chromadb).Client(*self._address))
            yield self._clients[os.getpid()]

    reader = client

    def close(self) -> None:
        """Nothing: the client is the user's."""


@contextlib.contextmanager
def talking_to(location: str) -> Iterator[None]:
    """Tell a server that refuses a request from one that is out of service."""
    from chromadb.errors import ChromaError

    try:
        yield
    except TopKSDError:
        raise
    except TimeoutError as error:
        raise UnavailableError(
            f"Cannot reach {location}: it gave no answer in {WAIT_SECONDS} seconds. "
            "If this was a write, it may still arrive, and it is safe to repeat."
        ) from error
    except Exception as error:
        if isinstance(error, ChromaError):
            raise RefusedError(f"Chroma failed in {location}: {error}") from error
        raise UnavailableError(f"Cannot reach {location}. Is it running? ({error})") from error


class ServerShelf(Shelf):
    """The collection `<name>.topksd`, with each value as base64 in a row's metadata.

    A value too long for one row continues in rows that are written first, so it appears whole.
    """

    def __init__(self, server: Server, name: str) -> None:
        self.location = server.location
        self._server, self._name = server, f"{name}.topksd"
        self._handles: dict[int, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_handles": {}}

    def keys(self, kind: str) -> list[str]:
        """The keys of one kind."""
        keys: list[str] = []
        self._handles.clear()  # The collection may have been made anew.
        with self._collection() as collection:
            while collection and len(keys) % REQUEST_ROWS == 0:
                more = collection.get(where={"kind": kind}, limit=REQUEST_ROWS, offset=len(keys), include=[])
                if not more["ids"]:
                    break
                keys += more["ids"]
        return keys

    def delete(self, keys: Sequence[str]) -> None:
        """Remove values."""
        with self._collection() as collection:
            for some in batches(keys, _FULL_ROWS_PER_REQUEST) if collection else ():
                collection.delete(where={"key": {"$in": list(some)}})

    def _read(self, keys: Sequence[str]) -> Mapping[str, bytes]:
        firsts = self._rows(keys)
        later = {key: [f"{row['rest']}.{n}" for n in range(1, row["rows"])] for key, row in firsts.items()}
        rows = firsts | self._rows([row_id for ids in later.values() for row_id in ids])
        values = {}
        for key, ids in later.items():
            if all(row_id in rows for row_id in ids):  # Otherwise it is being deleted.
                parts = (rows[i].get(f"data{n}", "") for i in (key, *ids) for n in range(_VALUES_PER_ROW))
                try:
                    values[key] = base64.b64decode("".join(parts))
                except ValueError as error:
                    raise self.damaged(f"{key} is not base64") from error
        return values

    def _add(self, values: Mapping[str, bytes]) -> None:
        rows: list[tuple[str, dict[str, Any]]] = []
        for key, data in values.items():
            pieces, rest = list(batches(base64.b64encode(data).decode(), _VALUE_BYTES)), new_token()
            first, *later = (
                {"key": key} | {f"data{n}": piece for n, piece in enumerate(some)}
                for some in batches(pieces, _VALUES_PER_ROW)
            )
            rows += [(f"{rest}.{n}", row) for n, row in enumerate(later, 1)]
            rows.append((key, first | {"kind": key.partition(".")[0], "rows": 1 + len(later), "rest": rest}))
        with self._collection(create=True) as collection:
            for some in batches(rows, _FULL_ROWS_PER_REQUEST):
                ids, metadatas = map(list, zip(*some, strict=True))
                # Chroma wants a vector for each row. It ignores a row whose id is taken.
                collection.add(ids, [[random.Random(row_id).random()] for row_id in ids], metadatas)

    def _rows(self, ids: Sequence[str]) -> dict[str, Any]:
        rows: dict[str, Any] = {}
        with self._collection() as collection:
            for some in batches(ids) if collection else ():
                found = collection.get(ids=list(some), include=["metadatas"])
                rows.update(zip(found["ids"], found["metadatas"], strict=True))
        return rows

    @contextlib.contextmanager
    def _collection(self, create: bool = False) -> Iterator[Any]:
        with self._server.client() as client:
            collection = self._handles.get(os.getpid()) or existing_collection(client, self._name)
            if collection is None and create:
                marker = {MARKER: "ledger"}
                collection = client.get_or_create_collection(
                    self._name, metadata=marker, embedding_function=None
                )
            if collection and (collection.metadata or {}).get(MARKER) != "ledger":
                raise foreign(collection, self.location)
            self._handles[os.getpid()] = collection
            try:
                yield collection
            except Exception:
                self._handles.clear()
                raise
