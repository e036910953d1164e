import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import eigensieve as es
from eigensieve.papers import htru2_data
from eigensieve.papers.htru2_data import load_htru2


def table(others=16_259, pulsars=1_639, ending="\r"):
    return ending.join(["1,2,3,4,5,6,7,-8e-1,0"] * others + ["1,2,3,4,5,6,7,8,1"] * pulsars).encode()


def archive(content, name="HTRU_2.csv"):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as files:
        files.writestr(name, content)
    return stream.getvalue()


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """Takes the archive's place on the loopback interface, and gives its `replies` in turn."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = server.replies.pop(0)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.replies = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(htru2_data, "URL", f"http://127.0.0.1:{server.server_port}/HTRU2.zip")
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    "content",
    [table(), table(ending="\r\n") + b"\r\n", b"\xef\xbb\xbfmean,a,b,c,d,e,f,g,class\r" + table(), archive(table())],
    ids=["as published", "CRLF", "header", "archive"],
)
def test_every_form_of_the_file_is_read(content, tmp_path):
    (path := tmp_path / "data").write_bytes(content)
    found = load_htru2(path)
    assert found.shape == (17_898, 9)
    assert found[0].tolist() == [1, 2, 3, 4, 5, 6, 7, -0.8, 0]


def test_the_download_happens_once(server):
    server.replies = [(200, archive(table())), (500, b"")]
    assert (load_htru2(None) == load_htru2(None)).all()
    assert len(server.replies) == 1


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((404, b""), "Cannot download HTRU2 .*404"),
        ((200, b""), "has 1 rows of 0 columns"),
        ((200, b"<html>Please log in</html>"), "neither"),
        ((200, archive(table())[:-40]), "neither"),
        ((200, archive(table(), "other.csv")), "neither"),
        ((200, archive(table(16_000))), "17,639 rows"),
        ((200, archive(table(16_260, 1_638))), "1,638 of class 1"),
        ((200, archive(table().replace(b"2", b"nan", 1))), "missing or infinite"),
    ],
    ids=["absent", "empty", "a page", "cut short", "another archive", "rows", "classes", "NaN"],
)
def test_a_bad_download_is_refused_and_not_kept(server, tmp_path, reply, message):
    server.replies = [reply]
    with pytest.raises(es.InputError, match=message):
        load_htru2(None)
    assert not (tmp_path / "cache").exists()


def test_offline_the_message_says_where_to_get_the_file(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(es.InputError, match=f"Get {htru2_data.URL} and pass it.*--data"):
        load_htru2(None)
