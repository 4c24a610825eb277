"""Reading chosen crops, and only the row groups that hold them."""

from functools import lru_cache

import numpy as np
import pyarrow.parquet as pq

from embryoflow.shared.data.tables import CROPS_PER_GROUP, ROW_BITS, part_number
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.storage.artifact import Artifact

READERS = 8  # threads that keep a network fed. They mostly wait for the store, so they may outnumber the cores


class Crops:
    """Safe to share between threads."""

    def __init__(self, artifact: Artifact) -> None:
        self.store = artifact.store
        self.files = {part_number(name): entry for name, entry in artifact.files.items()}
        self._footer = lru_cache(8)(self._read_footer)

    def _read_footer(self, part: int) -> pq.FileMetaData:
        location, file = self.files[part]
        with self.store.open(location, file.size) as source:
            return pq.read_metadata(source)

    def rows(self, part: int, rows: np.ndarray) -> list[bytes]:
        location, file = self.files[part]
        groups, which = np.unique(rows // CROPS_PER_GROUP, return_inverse=True)
        try:
            with self.store.open(location, file.size) as source:
                table = pq.ParquetFile(
                    source, metadata=self._footer(part), pre_buffer=False, page_checksum_verification=True
                ).read_row_groups(groups.tolist(), use_threads=False)
        except (OSError, ValueError) as error:
            raise EmbryoflowError(f"{self.store.locate(location)} is damaged or cannot be read: {error}") from error
        jpegs = table["jpeg"]
        return [jpegs[index].as_py() for index in (which * CROPS_PER_GROUP + rows % CROPS_PER_GROUP).tolist()]

    def frames(self, frames: np.ndarray) -> list[bytes]:
        """Reads the JPEGs of any frames, in the order asked."""
        unique, which = np.unique(frames, return_inverse=True)
        parts, starts = np.unique(unique >> ROW_BITS, return_index=True)
        wanted = zip(parts.tolist(), np.split(unique % (1 << ROW_BITS), starts[1:]), strict=False)
        jpegs = [jpeg for found in self.store.each(lambda asked: self.rows(*asked), wanted) for jpeg in found]
        return [jpegs[index] for index in which.ravel().tolist()]
