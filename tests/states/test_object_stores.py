import io
import os
import threading
import traceback
from urllib.parse import quote

import boto3
import pyarrow.fs as pafs
import pyarrow.parquet as pq
import pytest
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

import gramfit
from gramfit.errors import StateError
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
def put(address):
    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
    client = boto3.client("s3", REGION, endpoint_url=f"http://{address}", **keys)
    client.create_bucket(Bucket="states")

    def put(name, rows):
        """Tables of one length make objects of one size."""
        body = io.BytesIO()
        pq.write_table(rows, body, compression="none", use_dictionary=False)
        client.put_object(Bucket="states", Key=name, Body=body.getvalue())

    return put


def test_a_replaced_object_is_noticed_even_within_the_second(address, put):
    s3 = pafs.S3FileSystem(
        access_key=KEY, secret_key=SECRET, region=REGION, scheme="http", endpoint_override=address
    )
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
