import io
import os
import pickle
import socket
import threading
import traceback
import uuid
import zipfile

import boto3
import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.fs as pafs
import pyarrow.parquet as pq
import pytest
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import WSGIRequestHandler, make_server

import gramfit
from gramfit.errors import SourceError
from gramfit.sources import Request, open_source, remote

X = Request(("x",))
KEY, SECRET, REGION = "dummy-key", "dummy/secret", "us-east-1"


class Server:
    """moto's S3, which records what it sends and can hang up halfway through an object."""

    def __init__(self):
        self.moto = DomainDispatcherApplication(create_backend_app)
        self.fetches = []
        self.requests = 0
        self.hang_ups = 0

    def __call__(self, environ, start_response):
        self.requests += 1
        body = b"".join(self.moto(environ, start_response))
        if environ["REQUEST_METHOD"] == "GET" and "HTTP_RANGE" in environ:
            self.fetches.append(len(body))
            if self.hang_ups:
                self.hang_ups -= 1
                yield body[: len(body) // 2]
                environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
                return
        yield body


class Quiet(WSGIRequestHandler):
    def log(self, *arguments):
        pass


@pytest.fixture(scope="module")
def server():
    server = Server()
    listener = make_server("127.0.0.1", 0, server, threaded=True, request_handler=Quiet)
    server.address = f"127.0.0.1:{listener.port}"
    threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
    server.client = boto3.client(
        "s3",
        REGION,
        endpoint_url=f"http://{server.address}",
        aws_access_key_id=KEY,
        aws_secret_access_key=SECRET,
    )
    yield server
    listener.shutdown()


@pytest.fixture(scope="module")
def s3(server):
    assert os.environ["AWS_EC2_METADATA_DISABLED"] == "true"
    return pafs.S3FileSystem(
        access_key=KEY,
        secret_key=SECRET,
        region=REGION,
        scheme="http",
        endpoint_override=server.address,
        retry_strategy=pafs.AwsDefaultS3RetryStrategy(max_attempts=2),
    )


@pytest.fixture
def bucket(server):
    name = f"b{uuid.uuid4().hex}"
    server.client.create_bucket(Bucket=name)
    server.fetches.clear()
    server.hang_ups = 0
    return name


def parquet(columns, **options):
    sink = io.BytesIO()
    pq.write_table(pa.table(columns), sink, compression="none", use_dictionary=False, **options)
    return sink.getvalue()


@pytest.fixture
def put(server, bucket):
    return lambda key, body: server.client.put_object(Bucket=bucket, Key=key, Body=body)


@pytest.mark.parametrize("path", ["s3://{}/lake", "{}/lake/", "s3://{}/lake/k=?/*.parquet"])
def test_a_lake_in_a_bucket_reads_as_a_folder_does(s3, bucket, put, read, path):
    for k in (1, 2):
        put(f"lake/k={k}/a.parquet", parquet({"x": [10 * k]}))
    put("lake/_SUCCESS", b"")
    source = open_source(path.format(bucket), filesystem=s3)
    assert read(source, "x", "k") == {"x": [10, 20], "k": [1, 2]}
    first, _ = source.files
    assert first.path == f"s3://{bucket}/lake/k=1/a.parquet"


def test_only_the_columns_used_are_fetched_and_in_few_requests(server, s3, bucket, put, read):
    columns = {name: np.arange(80_000.0) for name in "abcdxyefgh"}
    body = parquet(columns, row_group_size=40_000)
    put("a.parquet", body)
    assert read(f"{bucket}/a.parquet", "x", "y", filesystem=s3)["y"] == list(range(80_000))
    assert len(server.fetches) == 3  # The footer, and one for each row group.
    assert sum(server.fetches) < 0.22 * len(body)


def test_a_row_group_too_large_to_fetch_at_once_is_streamed(server, s3, bucket, put):
    x = np.arange(4_300_000.0)
    put("a.parquet", parquet({"x": x}, row_group_size=len(x)))
    pieces = open_source(bucket, filesystem=s3).pieces(X)
    assert sum(b.data["x"].to_numpy().sum() for piece in pieces for b in piece.batches()) == x.sum()
    assert max(server.fetches) < x.nbytes / 4


def test_a_dropped_connection_is_retried_and_then_is_an_error(server, s3, bucket, put, read):
    put("a.parquet", parquet({"x": range(1_000)}))
    server.hang_ups = 1
    assert read(bucket, "x", filesystem=s3) == list(range(1_000))
    assert server.hang_ups == 0
    server.hang_ups = 100
    with pytest.raises(SourceError, match=f"Cannot read s3://{bucket}/a.parquet"):
        read(bucket, "x", filesystem=s3)


def test_an_object_replaced_in_the_middle_of_a_pass_is_an_error(s3, bucket, put):
    put("a.parquet", parquet({"x": np.zeros(80_000)}, row_group_size=40_000))
    source = open_source(bucket, filesystem=s3)
    first, second = source.pieces(X, portable=True)
    list(first.batches())
    fingerprint = first.portions[0].fingerprint
    put("a.parquet", parquet({"x": np.ones(80_000)}, row_group_size=40_000))  # Of equal size.
    for piece in (second, pickle.loads(pickle.dumps(second))):
        with pytest.raises(SourceError, match="changed or removed"):
            list(piece.batches())
    assert open_source(bucket, filesystem=s3).files[0].fingerprint() != fingerprint


def test_credentials_in_a_uri_are_used_and_never_shown(server, s3, bucket, put, read):
    put("a.parquet", parquet({"x": [1]}))
    put("bad.parquet", b"not Parquet")
    options = f"?region={REGION}&scheme=http&endpoint_override={server.address}"
    uri = f"s3://{KEY}:{SECRET}@{bucket}/{{}}{options}"
    source = open_source(uri.format("a*"))
    assert read(source, "x") == [1]
    shown = [repr(source), repr([piece.portions for piece in source.pieces(X)])]
    for bad in (uri.format("bad.parquet"), uri.format("absent"), "no" + uri):
        with pytest.raises(SourceError, match=bucket) as caught:
            read(bad, "x")
        shown += traceback.format_exception(caught.value)
    assert not [text for text in shown if "dummy" in text or "endpoint_override" in text]


def test_a_delta_table_in_a_bucket_is_refused(s3, bucket, put):
    put("t/a.parquet", parquet({"x": [1]}))
    put("t/_delta_log/0.json", b"{}")
    with pytest.raises(SourceError, match="Delta"):
        open_source(f"{bucket}/t/*.parquet", filesystem=s3)


@pytest.mark.parametrize("log", ["_delta_log/0.json", "metadata/v1.metadata.json"])
def test_a_table_deep_in_a_listed_folder_is_refused(s3, bucket, put, log):
    put("lake/a/t/data/a.parquet", parquet({"x": [1]}))
    put(f"lake/a/t/{log}", b"{}")
    with pytest.raises(SourceError, match=r"lake/a/t is an? \w+ table"):
        open_source(f"{bucket}/lake", filesystem=s3)


def test_listing_costs_no_more_requests_for_more_folders(server, s3, bucket, put):
    for day in range(12):
        put(f"many/2024/{day}/a.parquet", b"")
    put("one/2024/0/a.parquet", b"")

    def requests(folder):
        before = server.requests
        open_source(f"{bucket}/{folder}", filesystem=s3)
        return server.requests - before

    assert requests("many") == requests("one")


def test_a_uri_may_spell_a_key_as_it_is_stored_or_escape_it(server, s3, bucket, put, read):
    put("city=New%20York/a.parquet", parquet({"x": [1]}))
    put("city=San Jose/a.parquet", parquet({"x": [2]}))
    options = f"?region={REGION}&scheme=http&endpoint_override={server.address}"
    for path, x in [("city=New%20York", 1), ("*=New%20York/*", 1), ("city=San%20Jose", 2)]:
        assert read(f"s3://{KEY}:{SECRET}@{bucket}/{path}{options}", "x") == [x]


def test_any_fsspec_filesystem_serves(read):
    memory, root = fsspec.filesystem("memory"), uuid.uuid4().hex
    memory.pipe(f"/{root}/k=1/a.parquet", parquet({"x": range(100_000)}))
    memory.pipe(f"/{root}/k=2/b.csv", b"x\n-1\n")
    for path in (f"memory://{root}", f"{root}/*/*"):
        source = open_source(path, filesystem=memory)
        assert read(source, "x", "k") == {"x": [*range(100_000), -1], "k": [1] * 100_000 + [2]}
    memory.pipe(f"/{root}/k=2/b.csv", b"x\n-2\n")
    with pytest.raises(SourceError, match="changed or removed"):
        read(source, "x")


class SignedUrls(fsspec.AbstractFileSystem):
    """Like HTTP's, it keeps the whole URL as the path, and quotes it in its errors."""

    protocol = "signed"
    body = parquet({"x": [1]})

    @classmethod
    def _strip_protocol(cls, path):
        return path

    def info(self, path):
        return {"name": path, "type": "file", "size": len(self.body)}

    def open(self, path, mode):
        if "expired" in path:
            raise RuntimeError(f"403 for {path}")
        return io.BytesIO(self.body)


def test_a_signed_url_is_named_without_its_signature(read):
    url, filesystem = "signed://me:dummy@host/{}.parquet?token=dummy", SignedUrls()
    source = open_source(url.format("a"), filesystem=filesystem)
    assert read(source, "x") == [1]
    assert source.files[0].path == "signed://host/a.parquet"
    with pytest.raises(SourceError, match="Cannot read signed://host/expired") as caught:
        read(url.format("expired"), "x", filesystem=filesystem)
    assert "dummy" not in repr(source) + "".join(traceback.format_exception(caught.value))


class Exports(SignedUrls):
    """A web server whose query chooses the rows."""

    protocol = "https"

    def open(self, path, mode):
        return io.BytesIO(parquet({"x": [2 if "month=2" in path else 1]}))


def test_a_query_tells_files_apart_and_a_signature_does_not(read):
    def urls(grant):
        return [f"https://host/a.parquet?month={month}&pin=dummy&{grant}" for month in (1, 2)]

    source = open_source(urls("token=dummy"), filesystem=Exports())
    assert read(source, "x") == [1, 2]
    paths = [file.path for file in source.files]
    assert "dummy" not in repr(source)
    for grant in ("X-Amz-Date=1&X-Amz-Signature=2", "se=2030&sp=r&sig=3"):
        assert [file.path for file in open_source(urls(grant), filesystem=Exports()).files] == paths


@pytest.mark.parametrize("kind", ["zip", "zip in memory", "dir"])
def test_one_path_within_two_archives_or_roots_is_two_files(tmp_path, kind):
    def filesystem(month, rows):
        body, place = parquet({"y": range(rows)}), tmp_path / month
        if kind == "dir":
            place.mkdir(exist_ok=True)
            (place / "a.parquet").write_bytes(body)
            return fsspec.filesystem("dir", path=str(place), fs=fsspec.filesystem("file"))
        archive = str(place) if kind == "zip" else io.BytesIO()
        with zipfile.ZipFile(archive, "w") as writer:
            writer.writestr("a.parquet", body)
        return fsspec.filesystem("zip", fo=archive)

    january, february = filesystem("jan", 10), filesystem("feb", 20)
    state = gramfit.Accumulator("y ~ 1", per_file=True)
    for month in (january, february, january):
        state.update("a.parquet", filesystem=month)
    assert state.n == 30
    assert state.remove(state.files[0]).n == 20


def test_a_file_uri_follows_the_rules_of_windows_there(monkeypatch):
    monkeypatch.setattr(remote, "url2pathname", pytest.importorskip("nturl2path").url2pathname)
    _, location = remote.Locator(None, None).locate("file:///C:/my%20data/a.parquet")
    assert location == r"C:\my data\a.parquet"


def test_local_filesystem_objects_give_plain_paths(write, tmp_path):
    path = write("sub/a.parquet", {"x": [1]})
    subtree = pafs.SubTreeFileSystem(str(tmp_path), pafs.LocalFileSystem())
    for filesystem, name in [(subtree, "sub"), (fsspec.filesystem("file"), path)]:
        assert [file.path for file in open_source(name, filesystem=filesystem).files] == [str(path)]
    with pytest.raises(SourceError, match="filesystem="):
        open_source(path, filesystem="s3")
