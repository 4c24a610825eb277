"""The keys that sign S3 requests: those in the environment, or those of a role or a profile if the site asks."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.storage.common import CREDENTIALS, SESSION_TOKEN, S3Access

Keys = tuple[str, str, str | None]  # the key's ID, its secret, and a temporary one's token


@contextmanager
def _explained() -> Iterator[None]:
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except (BotoCoreError, ClientError) as error:
        raise EmbryoflowError(f"AWS gave no keys for the site's role or profile: {error}") from error


def _from_aws(access: S3Access) -> Callable[[], Keys]:
    """Finds keys as AWS's own tools do, and renews those that expire."""
    from botocore.session import Session

    with _explained():
        session = Session(profile=access.profile)
        if not access.role:  # a profile without keys must not become the machine's role
            for source in ("container-role", "iam-role"):
                session.get_component("credential_provider").remove(source)
        found = session.get_credentials()
    if not found:
        raise EmbryoflowError("AWS gave no keys for the site's role or profile.")

    def current() -> Keys:
        with _explained():
            keys = found.get_frozen_credentials()
        return keys.access_key, keys.secret_key, keys.token

    return current


def find_keys(access: S3Access, endpoint: str) -> Callable[[], Keys]:
    """Returns a function that gives the keys for the next request."""
    if access.role or access.profile:
        return _from_aws(access)
    if not all(os.environ.get(name) for name in CREDENTIALS):
        raise EmbryoflowError(
            f"Set {' and '.join(CREDENTIALS)} in the environment to use {endpoint}, or `s3.role` or `s3.profile` in "
            "the site. A pod takes them from the Secret that `kubeflow.credentials` names."
        )
    access_key, secret_key = (os.environ[name] for name in CREDENTIALS)
    token = os.environ.get(SESSION_TOKEN)
    return lambda: (access_key, secret_key, token)
