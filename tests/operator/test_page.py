import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kubernetes.client import Configuration

from commval_operator.client import ApiError, Client
from commval_operator.kinds import NODES
from commval_operator.page import Page

TEXT = st.text() | st.sampled_from(["items", "metadata", "continue", '"]}', "[{,:"])
VALUES = st.recursive(
    st.none() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)
ITEMS = [{"metadata": {"name": "a", "continue": "no"}}, {"items": ["é"]}]


def listing(items, token=None):
    return {"kind": "List", "metadata": {"continue": token} if token else {}, "items": items}


@given(
    items=st.none() | st.lists(st.dictionaries(TEXT, VALUES, max_size=3), max_size=3),
    token=st.sampled_from([None, "more"]),
    indent=st.sampled_from([None, 2]),
    items_first=st.booleans(),
)
def test_a_page_gives_what_it_was_made_of(items, token, indent, items_first):
    whole = listing(items, token)
    text = json.dumps(whole, indent=indent, sort_keys=items_first, ensure_ascii=False)
    page = Page(text.encode() + b"\n")
    assert (list(page.items()), page.token) == (items or [], token)


@pytest.mark.parametrize("items_first", [False, True])
def test_a_page_cut_anywhere_is_refused(items_first):
    whole = json.dumps(listing(ITEMS, "more"), sort_keys=items_first, ensure_ascii=False).encode()
    for length in range(len(whole)):
        with pytest.raises(ValueError, match=r"Expecting|no closing brace"):
            list(Page(whole[:length]).items())


@pytest.mark.parametrize(
    ("reply", "flaw"),
    [
        (b"<html>", "no closing brace"),
        (b"body {}", "Expecting '{'"),
        (b'{"items": []}', "not one list"),
        (b'{"metadata": {}, "items": []}{}', "not one list"),
        (b'{"metadata": {}, "items": {"a": 1}}', "not a list"),
        (b'{"metadata": {}, "items": [{} {}]}', "Expecting ','"),
    ],
)
def test_what_is_no_listing_does_not_pass_for_an_empty_one(reply, flaw):
    with pytest.raises(ValueError, match=flaw):
        list(Page(reply).items())


@pytest.fixture
def serve():
    """A client whose server gives these replies in turn, each with the length that it claims."""
    replies, paths = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body, length = replies.pop(0)
            paths.append(self.path)
            self.send_response(200)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def start(*given):
            replies.extend(given)
            return Client(Configuration(f"http://127.0.0.1:{server.server_port}")), paths

        yield start
        server.shutdown()


@pytest.mark.parametrize("missing", [0, 5], ids=["framed as whole", "framed as cut"])
def test_a_listing_follows_its_pages_and_asks_again_for_one_that_broke_off(serve, missing):
    first, empty, last = (
        json.dumps(page).encode()
        for page in (listing(ITEMS[:1], "two"), listing([], "three"), listing(ITEMS[1:]))
    )
    cut = (last[:-5], len(last) - 5 + missing)
    client, paths = serve((first, len(first)), (empty, len(empty)), cut, (last, len(last)))
    assert list(client.items(NODES)) == ITEMS
    assert [path.partition("continue=")[2] for path in paths] == ["", "two", "three", "three"]


def test_a_listing_cut_after_an_item_is_an_api_error(serve):
    cut = json.dumps(listing(ITEMS)).encode()[:-2]
    client, _ = serve((cut, len(cut)))
    with pytest.raises(ApiError, match="reply broke off"):
        list(client.items(NODES))
