import io
import os
import threading
import traceback
from urllib.parse import quote

import boto3
import pyarrow.fs as pafs
import pyarrow.parquet as pq
import pytest
from boto3.s3.transfer import TransferConfig
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

import gramfit
from gramfit.errors import SourceError, StateError
from tests.states.rows import FORMULA, assert_fits, table

# Before any S3 client exists, or it would look for a cloud's metadata service.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
KEY, SECRET, REGION = "dummy-key", "dummy-secret", "us-east-1"


@pytest.fixture(scope="module")
def address():
    server = make_server("127.0.0.1", 0, DomainDispatcherApplication(create_backend_app), True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield f"127.0.0.1:{server.port}"
    server.shutdown()


@pytest.fixture(scope="module")
def s3(address):
    return pafs.S3FileSystem(
        access_key=KEY, secret_key=SECRET, region=REGION, scheme="http", endpoint_override=address
    )


@pytest.fixture(scope="module")
def put(address):
    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
    client = boto3.client("s3", REGION, endpoint_url=f"http://{address}", **keys)
    client.create_bucket(Bucket="states")

    def put(name, rows, in_parts=False):
        """Tables of one length make objects of one size. An upload in parts has another ETag."""
        body = io.BytesIO()
        pq.write_table(rows, body, compression="none", use_dictionary=False)
        config = TransferConfig(multipart_threshold=1 if in_parts else 1 << 30, use_threads=False)
        client.upload_fileobj(io.BytesIO(body.getvalue()), "states", name, Config=config)

    return put


def test_a_replaced_object_is_noticed_even_within_the_second(s3, put):
    plain, rolling = (gramfit.Accumulator(FORMULA, per_file=flag) for flag in (False, True))
    put("lake/a.parquet", table(1))
    put("lake/b.parquet", table(2))
    for state in (plain, rolling, plain, rolling):
        assert state.update("states/lake", filesystem=s3).n == 120
    put("lake/b.parquet", table(3))
    with pytest.raises(StateError, match=r"s3://states/lake/b\.parquet has changed"):
        plain.update("states/lake", filesystem=s3)
    assert_fits(rolling.update("states/lake", filesystem=s3).solve(), table(1), table(3))
    assert_fits(rolling.remove("s3://states/lake/a.parquet").solve(), table(3))


def test_no_credential_reaches_a_state_or_a_message(address, put, tmp_path):
    def uri(name):
        query = f"region={REGION}&scheme=http&endpoint_override={quote(address)}"
        return f"s3://{KEY}:{SECRET}@states/{name}?{query}"

    put("secret/a.parquet", table(1))
    state = gramfit.Accumulator(FORMULA, per_file=True).update(uri("secret"))
    state.save(tmp_path / "state")
    said = [(tmp_path / "state").read_text("latin-1"), state.describe(), repr(state)]
    for mistake in (state.remove, state.save, gramfit.load):
        with pytest.raises(StateError) as caught:
            mistake(uri("secret/b.parquet"))
        said += traceback.format_exception(caught.value)
    assert "s3://states/secret/a.parquet" in said[0]
    assert not any(word in text for text in said for word in (KEY, SECRET, address))
    assert state.remove(uri("secret/a.parquet")).n == 0


@pytest.mark.parametrize("n", [60, 40_000], ids=["hashed whole", "sampled"])
def test_an_object_is_known_by_its_bytes_whatever_its_etag(n, s3, put):
    folder = f"states/moves-{n}"
    put(f"moves-{n}/a.parquet", table(1, n), in_parts=True)
    state = gramfit.Accumulator(FORMULA).update(folder, filesystem=s3)
    s3.move(f"{folder}/a.parquet", f"{folder}/old/b.parquet")
    assert state.update(folder, filesystem=s3).files == (f"s3://{folder}/old/b.parquet",)
    put(f"moves-{n}/copy.parquet", table(1, n), in_parts=True)
    with pytest.raises(StateError, match=r"copy\.parquet has the same contents as .*b\.parquet"):
        state.update(folder, filesystem=s3)
    with pytest.raises(SourceError, match="duplicates="):
        gramfit.fit(FORMULA, folder, filesystem=s3)
    copy = gramfit.Accumulator(FORMULA).update(f"{folder}/copy.parquet", filesystem=s3)
    with pytest.raises(StateError, match="duplicates="):
        state + copy
    assert state.update(folder, filesystem=s3, duplicates="skip").n == n


def test_the_same_bytes_uploaded_again_or_downloaded_are_not_new(s3, put, tmp_path):
    put("again/a.parquet", table(1))
    state = gramfit.Accumulator(FORMULA).update("states/again", filesystem=s3)
    put("again/a.parquet", table(1), in_parts=True)
    assert state.update("states/again", filesystem=s3).n == 60
    (tmp_path / "a.parquet").write_bytes(s3.open_input_file("states/again/a.parquet").read())
    with pytest.raises(StateError, match="same contents as s3://states/again"):
        state.update(tmp_path)


@pytest.mark.parametrize("given", ["", "/*/*.parquet", "/day=2/new.parquet"])
def test_an_overwritten_partition_of_objects_counts_once(given, s3, put):
    name = f"days-{len(given)}"
    for day in (1, 2):
        put(f"{name}/day={day}/old.parquet", table(day))
    state = gramfit.Accumulator(FORMULA, per_file=True).update(f"states/{name}", filesystem=s3)
    s3.delete_file(f"states/{name}/day=2/old.parquet")
    put(f"{name}/day=2/new.parquet", table(3))
    for answer, said in ((None, "have vanished"), ("keep", "new in the partition")):
        with pytest.raises(StateError, match=said):
            state.update(f"states/{name}{given}", filesystem=s3, deleted=answer)
    state.update(f"states/{name}{given}", filesystem=s3, deleted="remove")
    assert_fits(state.solve(), table(1), table(3))


def test_a_large_object_uploaded_again_is_refused_with_a_remedy_that_works(s3, put):
    put("large/a.parquet", table(1, 40_000))
    state = gramfit.Accumulator(FORMULA).update("states/large", filesystem=s3)
    put("large/a.parquet", table(1, 40_000), in_parts=True)
    with pytest.raises(StateError, match=r"uploaded again.*give it another name"):
        state.update("states/large", filesystem=s3)
    s3.move("states/large/a.parquet", "states/large/b.parquet")
    assert state.update("states/large", filesystem=s3).n == 40_000


def test_a_skipped_copy_of_an_object_that_grows_is_refused(s3, put):
    def upload(name, text):
        with s3.open_output_stream(f"states/grows/{name}") as stream:
            stream.write(text)

    for name in ("a.csv", "b.csv"):
        upload(name, b"x,y\n0,1\n1,3\n")
    state = gramfit.Accumulator("y ~ x").update("states/grows", filesystem=s3, duplicates="skip")
    upload("b.csv", b"x,y\n0,1\n1,3\n2,2\n")
    with pytest.raises(StateError, match="since changed"):
        state.update("states/grows", filesystem=s3)
