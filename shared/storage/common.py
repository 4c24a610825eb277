"""What the store and its two backends agree on."""

import re
from typing import NamedTuple

S3 = "s3://"

CREDENTIALS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")

SESSION_TOKEN, CA_FILE = "AWS_SESSION_TOKEN", "SSL_CERT_FILE"

REQUESTS = 32  # under way at once, so that waiting for one answer holds nothing up

# Hidden files, and what operating systems and file servers keep beside the data.
NOT_DATA = re.compile(
    r"(?i)(?:^|/)(?:\.|~\$|(?:__MACOSX|@eaDir|[#@$]recycle(?:\.bin)?|[#@~]snapshot|lost\+found"
    r"|System Volume Information|Thumbs\.db|desktop\.ini)(?:/|$))"
)


class Entry(NamedTuple):
    name: str  # relative to the folder that was listed
    size: int
    stamp: str  # changes when the content does: an ETag, or a file's times and inode
