from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.storage.store import Store
from tests.servers import CREDENTIALS, certificate, free_port, minio_server


@pytest.fixture(params=["disk", "s3"])
def store(request, tmp_path):
    if request.param == "disk":
        return Store(str(tmp_path / "store"))
    return Store(f"s3://study/{tmp_path.name}", request.getfixturevalue("minio"))


def test_what_is_written_is_read_whole_or_in_part(store, tmp_path):
    store.write("a/b c+é.bin", b"0123456789")
    assert store.read("a/b c+é.bin") == b"0123456789"
    assert store.fetch("a/b c+é.bin", tmp_path / "copy").read_bytes() == b"0123456789"
    with store.open("a/b c+é.bin", 10) as file:
        file.seek(-3, 2)
        assert file.read(2) == b"78"
        assert file.read() == b"9"


def test_a_missing_file_is_the_same_error_everywhere(store, tmp_path):
    with pytest.raises(FileNotFoundError):
        store.read("nothing")
    with pytest.raises(FileNotFoundError):
        store.fetch("nothing", tmp_path / "copy").read_bytes()
    assert list(store.list("nothing")) == []


def test_listing_goes_past_a_page_and_stays_in_its_folder(store):
    names = {f"deep/{index}" for index in range(1005)}
    for name in [*(f"a/{name}" for name in names), "ab/other"]:
        store.write(name, b"x")
    assert {entry.name for entry in store.list("a")} == names
    assert list(store.folders("a")) == ["deep"]
    store.remove("a")
    assert [entry.name for entry in store.list(store.root)] == ["ab/other"]


def test_a_loop_of_links_is_listed_once(tmp_path):
    (tmp_path / "file").write_text("x")
    (tmp_path / "loop").symlink_to(tmp_path)
    assert [entry.name for entry in Store("/").list(str(tmp_path))] == ["file"]


def test_s3_has_no_default_server():
    with pytest.raises(EmbryoflowError, match="set endpoint"):
        Store("s3://bucket").read("key")


def test_a_missing_bucket_is_named(minio):
    with pytest.raises(EmbryoflowError, match="NoSuchBucket"):
        Store("s3://absent", minio).write("key", b"")


class BreakingOff(BaseHTTPRequestHandler):
    """An S3 server whose one object comes whole only every third time."""

    def do_HEAD(self):
        self.send_response(200)
        self.send_header("Content-Length", "10")
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.server.downloads += "location" not in self.path
        whole = b"<a>ab</a> " if "location" in self.path else b"0123456789"
        self.wfile.write(whole[:4] if self.server.downloads % 3 else whole)


def test_a_download_that_breaks_off_is_begun_again(tmp_path, monkeypatch):
    for name, value in CREDENTIALS.items():
        monkeypatch.setenv(name, value)
    with HTTPServer(("127.0.0.1", 0), BreakingOff) as server:
        server.downloads, store = 0, Store("s3://study", f"http://127.0.0.1:{server.server_port}")
        Thread(target=server.serve_forever, daemon=True).start()
        assert store.read("key") == store.fetch("key", tmp_path / "copy").read_bytes() == b"0123456789"
        server.shutdown()
    assert server.downloads == 6


class StartingUp(BaseHTTPRequestHandler):
    """Answers as MinIO does until it is ready."""

    def do_GET(self):
        self.send_response(503)
        self.send_header("Retry-After", "60")
        self.send_header("Content-Length", "0")
        self.end_headers()


def test_a_server_that_asks_for_a_minute_does_not_get_one_on_every_retry(monkeypatch):
    for name, value in CREDENTIALS.items():
        monkeypatch.setenv(name, value)
    pauses = []
    monkeypatch.setattr("time.sleep", pauses.append)
    with HTTPServer(("127.0.0.1", 0), StartingUp) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        with pytest.raises(EmbryoflowError, match="did not answer"):
            Store("s3://study", f"http://127.0.0.1:{server.server_port}").read("key")
        server.shutdown()
    assert 60 < sum(pauses) < 90


def test_a_private_ca_is_trusted_only_when_it_is_named(minio, tmp_path, monkeypatch):
    authority = certificate(tmp_path / "certs")
    with minio_server(tmp_path, free_port()) as address:
        with pytest.raises(EmbryoflowError, match="CERTIFICATE_VERIFY_FAILED"):
            Store("s3://study", f"https://{address}").require_reachable()
        monkeypatch.setenv("SSL_CERT_FILE", str(authority))
        (store := Store("s3://study", f"https://{address}")).write("key", b"value")
        assert store.read("key") == b"value"


def test_a_file_moved_in_is_as_readable_as_any_other(tmp_path):
    (private := tmp_path / "private").touch(0o600)
    (store := Store(str(tmp_path))).move_in(private, "moved")
    store.write("written", b"")
    assert (tmp_path / "moved").stat().st_mode == (tmp_path / "written").stat().st_mode
