"""Backs up, restores and moves a store."""

from typing import Any

from lc_topksd.errors import InputError
from lc_topksd.store import DEFAULT_COLLECTION
from lc_topksd.store.commits import until_done
from lc_topksd.store.location import Location, arguments_for
from lc_topksd.store.store import Store


def copy_store(
    source: Any,
    destination: Any,
    *,
    collection_name: str = DEFAULT_COLLECTION,
    new_name: str | None = None,
    replace: bool = False,
) -> int:
    """Copy a store with its settings and vectors, as it was at one moment. Returns how many examples it has.

    Args:
        source: A directory, a server's URL or a chromadb client. Others may write to it meanwhile.
        destination: The same.
        collection_name: The store's name in the source.
        new_name: The copy's name. Default: the same.
        replace: Overwrite a store that is at the destination. Its open selectors follow.
    """
    store = Store(Location.of(**arguments_for(source), collection_name=collection_name))
    store.latest()
    return copy_to(
        store, Location.of(**arguments_for(destination), collection_name=new_name or collection_name), replace
    )


def copy_to(store: Store, destination: Location, replace: bool = False) -> int:
    """Copy a store as of one commit, and return how many examples that held."""
    target = Store(destination)
    store.latest()
    if target.exists() and not replace:
        raise InputError(
            f"{destination.shelf.location} already has a store named {destination.name!r}. "
            "To overwrite it, add --force (in Python: replace=True)."
        )
    target.index.refuse_foreign()
    destination.upgrade()

    def attempt() -> None:
        store.latest(notes=True)
        head, records = store.ledger.records()
        if target.exists() and not replace:
            raise InputError(f"Another process just created a store in {destination.shelf.location}.")
        target.ledger.replace(head.header, records(), head.version, head.edits)

    until_done(attempt)
    for name in {key.partition(".")[2] for key in store.location.shelf.keys("derived")} - {"index"}:
        if arrays := store.location.shelf.arrays(name):
            destination.shelf.save_arrays(name, arrays)
    target.publish()
    return target.count()
