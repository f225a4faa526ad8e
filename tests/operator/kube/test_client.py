"""The client, against a server on loopback that answers badly."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from kubernetes.client import Configuration

from commval_operator.kube.client import ApiError, Client
from commval_operator.kube.kinds import NODES

A, B = {"metadata": {"name": "a"}}, {"metadata": {"name": "b"}}


def page(*items, token=None):
    return json.dumps({"metadata": {"continue": token}, "items": items}).encode()


@pytest.fixture
def serve():
    """A client whose server gives these in turn: a body, a status, or a body and its length."""
    replies, paths = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            paths.append(self.path)
            if isinstance(reply := replies.pop(0), int):
                self.send_error(reply)
                return
            body, length = reply if isinstance(reply, tuple) else (reply, len(reply))
            self.send_response(200)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def start(*given):
            replies.extend(given)
            return Client(Configuration(f"http://127.0.0.1:{server.server_port}")), paths

        yield start
        server.shutdown()


@pytest.mark.parametrize("mishap", [429, 500, (page(B)[:-5], len(page(B)))])
def test_a_listing_follows_its_pages_and_asks_again_for_one_that_failed(serve, mishap):
    client, paths = serve(page(A, token="two"), page(token="three"), mishap, page(B))
    assert list(client.items(NODES)) == [A, B]
    assert [path.partition("continue=")[2] for path in paths] == ["", "two", "three", "three"]


@pytest.mark.parametrize("reply", [page(A, B)[:-2], b"<html>"])
def test_what_is_no_whole_listing_does_not_pass_for_a_short_one(serve, reply):
    client, _ = serve(reply)
    with pytest.raises(ApiError, match="reply broke off"):
        list(client.items(NODES))


def test_a_write_that_may_have_landed_is_not_sent_again(serve):
    client, paths = serve(500, b"{}")
    with pytest.raises(ApiError) as raised:
        client.create(NODES, A)
    assert (raised.value.code, len(paths)) == (500, 1)
