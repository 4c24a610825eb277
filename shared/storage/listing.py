"""The files below a folder, as a table."""

from itertools import islice

import pandas as pd
import pyarrow as pa

from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.storage.store import Store


def list_files(store: Store, folder: str) -> pd.DataFrame:
    """Lists the name, size and stamp of every file that could be data, sorted by name."""
    schema = pa.schema({"name": pa.string(), "size": pa.int64(), "stamp": pa.string()})
    entries, batches = store.list_data(folder), []
    try:
        while chunk := list(islice(entries, 100_000)):
            batches.append(pa.record_batch(list(zip(*chunk, strict=True)), schema=schema))
    except UnicodeEncodeError as error:
        raise EmbryoflowError(f"The name {error.object!r} in {folder} is not UTF-8. Rename it.") from error
    return pa.Table.from_batches(batches, schema).sort_by("name").to_pandas()
