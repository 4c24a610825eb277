"""What the store and its two backends agree on."""

import re
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from embryoflow.shared.settings import Settings

S3 = "s3://"

CREDENTIALS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")

SESSION_TOKEN = "AWS_SESSION_TOKEN"

REQUESTS = 32  # under way at once, so that waiting for one answer holds nothing up

# Hidden files, and what operating systems and file servers keep beside the data.
NOT_DATA = re.compile(
    r"(?i)(?:^|/)(?:\.|~\$|(?:__MACOSX|@eaDir|[#@$]recycle(?:\.bin)?|[#@~]snapshot|lost\+found"
    r"|System Volume Information|Thumbs\.db|desktop\.ini)(?:/|$))"
)


class S3Access(Settings):
    """The keys of a site's [s3] table."""

    role: bool = False  # lets AWS's library look for keys, which may end with asking the machine's metadata service
    profile: str | None = None
    region: str | None = None
    encryption: Literal["AES256", "aws:kms"] | None = None
    kms_key: str | None = None
    proxy: Annotated[str, Field(pattern=r"^https?://[^@/]+/?$")] | None = None

    @property
    def upload_headers(self) -> dict[str, str]:
        headers = {
            "X-Amz-Server-Side-Encryption": "aws:kms" if self.kms_key else self.encryption,
            "X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id": self.kms_key,
        }
        return {name: value for name, value in headers.items() if value}


class Entry(NamedTuple):
    name: str  # relative to the folder that was listed
    size: int
    stamp: str  # changes when the content does: an ETag, or a file's times and inode
