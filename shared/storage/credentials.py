"""The keys that sign S3 requests: those in the environment, or those of a role or a profile if the site asks."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from minio.credentials import Credentials, Provider, StaticProvider

from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.storage.common import CREDENTIALS, SESSION_TOKEN, S3Access


@contextmanager
def _explained() -> Iterator[None]:
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except (BotoCoreError, ClientError) as error:
        raise EmbryoflowError(f"AWS gave no keys for the site's role or profile: {error}") from error


class AwsProvider(Provider):
    """Finds keys as AWS's own tools do, and renews those that expire."""

    def __init__(self, access: S3Access) -> None:
        from botocore.session import Session

        with _explained():
            session = Session(profile=access.profile)
            if not access.role:  # a profile without keys must not become the machine's role
                for source in ("container-role", "iam-role"):
                    session.get_component("credential_provider").remove(source)
            self.found = session.get_credentials()
        if not self.found:
            raise EmbryoflowError("AWS gave no keys for the site's role or profile.")

    def retrieve(self) -> Credentials:
        with _explained():
            keys = self.found.get_frozen_credentials()
        return Credentials(keys.access_key, keys.secret_key, keys.token)


def provider_for(access: S3Access, endpoint: str) -> Provider:
    if access.role or access.profile:
        return AwsProvider(access)
    if not all(os.environ.get(name) for name in CREDENTIALS):
        raise EmbryoflowError(
            f"Set {' and '.join(CREDENTIALS)} in the environment to use {endpoint}, or `s3.role` or `s3.profile` in "
            "the site. A pod takes them from the Secret that `kubeflow.credentials` names."
        )
    access_key, secret_key = (os.environ[name] for name in CREDENTIALS)
    return StaticProvider(access_key, secret_key, os.environ.get(SESSION_TOKEN))
