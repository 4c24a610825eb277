"""S3's own ways, against MinIO behind a proxy that misbehaves, and against a stand-in for AWS's credential services."""

import json
import os
import ssl
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qs, urlsplit

import certifi
import pytest

from embryoflow.shared.certificates import trusted_authorities
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.storage.common import S3Access
from embryoflow.shared.storage.store import Store
from tests.servers import CREDENTIALS, certificate
from tests.support import write

LARGE = os.urandom(11 * 2**20)  # three parts


class Answering(BaseHTTPRequestHandler):
    def handle_any(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, headers, answer = self.server.respond(self, body)
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(answer), "Content-Type": "application/xml"} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = handle_any


@contextmanager
def server(respond):
    with ThreadingHTTPServer(("127.0.0.1", 0), Answering) as running:
        running.respond = respond
        Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


def forwarded(request, body, minio):
    connection, target = HTTPConnection(urlsplit(minio).netloc), urlsplit(request.path)
    connection.request(request.command, f"{target.path}?{target.query}", body, dict(request.headers))
    answer = connection.getresponse()
    return answer.status, {"ETag": etag} if (etag := answer.getheader("ETag")) else {}, answer.read()


def error(status, code):
    return status, {}, f"<Error><Code>{code}</Code><Message>Try again</Message></Error>".encode()


def stage_of(request):
    if request.command == "POST":
        return "end" if "uploadId" in request.path else "begin"
    return "part" if "partNumber" in request.path else "other"


@pytest.mark.parametrize(
    ("stage", "fault"),
    [
        ("begin", error(503, "SlowDown")),
        ("part", error(400, "RequestTimeout")),
        ("end", error(500, "InternalError")),
        ("end", error(200, "InternalError")),
        ("end", (200, {}, b"  <CompleteMultipartUp")),
        ("end", "lost"),
    ],
)
def test_a_multipart_upload_outlasts_a_passing_fault(minio, tmp_path, stage, fault):
    seen = Counter()

    def respond(request, body):
        seen[stage_of(request)] += 1
        if stage_of(request) != stage or seen[stage] > 1:
            return forwarded(request, body, minio)
        if fault == "lost":  # it was done, and the answer says otherwise
            forwarded(request, body, minio)
        return error(502, "BadGateway") if fault == "lost" else fault

    with server(respond) as endpoint:
        Store(f"s3://study/{tmp_path.name}", endpoint).move_in(write(tmp_path / "large", LARGE), "large")
    assert seen[stage] > (3 if stage == "part" else 1)
    assert Store(f"s3://study/{tmp_path.name}", minio).read("large") == LARGE


def test_an_upload_that_always_ends_in_an_error_is_one_and_the_file_stays(minio, tmp_path):
    def respond(request, body):
        return error(200, "InternalError") if stage_of(request) == "end" else forwarded(request, body, minio)

    with server(respond) as endpoint, pytest.raises(EmbryoflowError, match="failed to join"):
        Store("s3://study", endpoint).move_in(write(tmp_path / "large", LARGE), "never")
    assert (tmp_path / "large").read_bytes() == LARGE


def test_a_proxy_is_used_when_the_site_names_it(minio):
    paths = []
    with server(lambda request, body: paths.append(request.path) or forwarded(request, body, minio)) as proxy:
        Store("s3://study", minio, S3Access(proxy=proxy)).write("proxied", b"value")
    assert f"{minio}/study/proxied" in paths


@pytest.fixture
def bucket():
    """An endpoint that takes any upload, and the headers of each request."""
    requests = []
    with server(lambda request, _: requests.append(request.headers) or (200, {"ETag": "1"}, b"")) as endpoint:
        yield endpoint, requests


def upload(bucket, **access):
    Store("s3://study", bucket[0], S3Access(region="eu-west-1", **access)).write("key", b"value")
    (headers,) = bucket[1]  # with a region, the bucket is not asked for its own
    return headers


@pytest.fixture
def aws(tmp_path, monkeypatch):
    """Every service that AWS's library might ask is this stand-in, and it has no keys or files to begin with."""
    asked = []

    def respond(request, body):
        asked.append(request.path)
        expires = f"{datetime.now(UTC) + timedelta(minutes=respond.minutes):%Y-%m-%dT%H:%M:%SZ}"
        keys = {"AccessKeyId": f"ROLE{len(asked)}", "SecretAccessKey": "secret", "Expiration": expires}
        if request.command == "POST" and parse_qs(body.decode()).get("WebIdentityToken") == ["the pod's"]:
            fields = "".join(f"<{key}>{value}</{key}>" for key, value in (keys | {"SessionToken": "token"}).items())
            result = "AssumeRoleWithWebIdentityResult"
            return 200, {}, f"<Response><{result}><Credentials>{fields}</Credentials></{result}></Response>".encode()
        if request.path == "/pod" and request.headers["Authorization"] == "the pod's":
            return 200, {}, json.dumps(keys | {"Token": "token"}).encode()
        answers = {"token": b"session", "": b"node", "node": json.dumps(keys | {"Token": "token"}).encode()}
        if respond.has_instance_role and request.path.startswith("/latest/"):
            return 200, {}, answers[request.path.rpartition("/")[2]]
        return 404, {}, b""

    respond.minutes, respond.has_instance_role, respond.asked = 60, False, asked
    with server(respond) as address:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
            monkeypatch.setenv(name, str(write(tmp_path / name, "")))
        for name in ("AWS_ENDPOINT_URL", "AWS_EC2_METADATA_SERVICE_ENDPOINT"):
            monkeypatch.setenv(name, address)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        respond.address, respond.token = address, str(write(tmp_path / "token", "the pod's"))
        yield respond


def give_role(kind, aws, monkeypatch):
    aws.has_instance_role = kind == "instance"
    variables = {
        "service account": {
            "AWS_WEB_IDENTITY_TOKEN_FILE": aws.token,
            "AWS_ROLE_ARN": "arn:aws:iam::0123:role/a",
        },
        "pod identity": {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{aws.address}/pod",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": aws.token,
        },
    }
    for name, value in variables.get(kind, {}).items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize("kind", ["service account", "pod identity", "instance"])
def test_a_role_is_used_only_when_the_site_asks(kind, aws, bucket, monkeypatch):
    give_role(kind, aws, monkeypatch)
    with pytest.raises(EmbryoflowError, match="Set AWS_ACCESS_KEY_ID"):
        upload(bucket)
    assert not aws.asked
    headers = upload(bucket, role=True)
    assert "Credential=ROLE" in headers["Authorization"]
    assert headers["X-Amz-Security-Token"] == "token"


def test_keys_that_are_about_to_expire_are_renewed(aws, bucket, monkeypatch):
    give_role("pod identity", aws, monkeypatch)
    aws.minutes, store = 5, Store("s3://study", bucket[0], S3Access(role=True, region="eu-west-1"))
    for _ in range(2):
        store.write("key", b"")
    assert len({headers["Authorization"].partition("/")[0] for headers in bucket[1]}) == 2


def test_a_profile_wins_over_the_environment_and_one_that_is_missing_is_named(aws, bucket, tmp_path, monkeypatch):
    with pytest.raises(EmbryoflowError, match="AWS gave no keys"):
        upload(bucket, role=True)
    for name, value in CREDENTIALS.items():
        monkeypatch.setenv(name, value)
    write(tmp_path / "AWS_SHARED_CREDENTIALS_FILE", "[lab]\naws_access_key_id = LAB\naws_secret_access_key = secret\n")
    with pytest.raises(EmbryoflowError, match=r"\(clinic\) could not be found"):
        upload(bucket, profile="clinic")
    assert "Credential=LAB/" in upload(bucket, profile="lab")["Authorization"]


def test_a_profile_without_keys_does_not_become_the_machines_role(aws, bucket, tmp_path):
    aws.has_instance_role = True
    write(tmp_path / "AWS_CONFIG_FILE", "[profile lab]\nregion = eu-west-1\n")
    with pytest.raises(EmbryoflowError, match="AWS gave no keys"):
        upload(bucket, profile="lab")
    assert not aws.asked


def test_temporary_keys_and_encryption_reach_the_server(bucket, monkeypatch):
    for name, value in (CREDENTIALS | {"AWS_SESSION_TOKEN": "session"}).items():
        monkeypatch.setenv(name, value)
    headers = upload(bucket, kms_key="alias/embryos")
    assert headers["X-Amz-Security-Token"] == "session"
    assert headers["X-Amz-Server-Side-Encryption"] == "aws:kms"
    assert headers["X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id"] == "alias/embryos"


def test_a_private_authority_is_trusted_beside_the_public_ones(tmp_path, monkeypatch):
    def trusted(file):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(file)
        return set(context.get_ca_certs(binary_form=True))

    monkeypatch.setenv("SSL_CERT_FILE", str(private := certificate(tmp_path / "clinic")))
    assert trusted(both := trusted_authorities()) == trusted(private) | trusted(certifi.where())
    assert os.environ["SSL_CERT_FILE"] == both == trusted_authorities()
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent.pem"))
    with pytest.raises(EmbryoflowError, match=r"SSL_CERT_FILE names .*absent"):
        trusted_authorities()
