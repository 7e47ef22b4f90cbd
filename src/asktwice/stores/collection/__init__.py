"""What every engine without SQL shares. An engine supplies a Collection; drawing, filtering and the rest are here."""

from asktwice.stores.collection.protocol import Collection, Key, Records
from asktwice.stores.collection.store import CollectionStore

__all__ = ["Collection", "CollectionStore", "Key", "Records"]
